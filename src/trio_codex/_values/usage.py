"""Token counts."""

from decimal import Decimal
from typing import TYPE_CHECKING

import attrs

if TYPE_CHECKING:
    from .prices import Prices


def _add(left: int | None, right: int | None) -> int | None:
    return left if right is None else right if left is None else left + right


@attrs.frozen
class Usage:
    """The tokens of one model round or, added up with `+`, of many.

    Input includes cached and cache-write tokens, and output includes reasoning. A detail that no
    round reported is `None`. A round that reported nothing at all counts in `unreported_rounds`,
    and the totals are then a lower bound.
    """

    input_tokens: int = 0
    cached_input_tokens: int | None = None
    output_tokens: int = 0
    reasoning_tokens: int | None = None
    rounds: int = 0
    cache_write_tokens: int | None = None
    unreported_rounds: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            _add(self.cached_input_tokens, other.cached_input_tokens),
            self.output_tokens + other.output_tokens,
            _add(self.reasoning_tokens, other.reasoning_tokens),
            self.rounds + other.rounds,
            _add(self.cache_write_tokens, other.cache_write_tokens),
            self.unreported_rounds + other.unreported_rounds,
        )

    def cost(self, prices: "Prices", *, partial: bool = False) -> Decimal:
        """The exact cost at `prices`.

        Raises `InvalidInputError` if a round reported no usage, unless `partial` asks for the
        cost of the rounds that did.
        """
        # Both import this module, by way of the errors.
        from .arguments import check_type
        from .prices import Prices

        return check_type(prices, Prices, "the prices")._cost_of(self, partial=partial)
