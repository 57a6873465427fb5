"""What tokens cost."""

from decimal import Context, Decimal, InvalidOperation, localcontext

import attrs

from .errors import InvalidInputError
from .usage import Usage

# The caller's own context may round to a few digits.
_EXACT = Context(prec=100)


def _price(value: Decimal | int | float | str) -> Decimal:
    try:
        # Through `str`, the float 0.1 means one tenth.
        price = Decimal(str(value))
    except InvalidOperation:
        raise InvalidInputError(f"the price {value!r} is not a number") from None
    if not price.is_finite() or price < 0:
        raise InvalidInputError(f"the price {value!r} must be finite and not negative")
    return price


@attrs.frozen(kw_only=True)
class Prices:
    """Prices per million tokens. Cached and cache-write tokens cost `input` unless given a price.

    Raises `InvalidInputError` for a price that is negative or not a number.
    """

    input: Decimal = attrs.field(converter=_price)
    output: Decimal = attrs.field(converter=_price)
    cached_input: Decimal | None = attrs.field(
        default=None, converter=attrs.converters.optional(_price)
    )
    cache_write: Decimal | None = attrs.field(
        default=None, converter=attrs.converters.optional(_price)
    )

    def _cost_of(self, usage: Usage, *, partial: bool) -> Decimal:
        if usage.unreported_rounds and not partial:
            raise InvalidInputError(
                f"the cost is unknown: {usage.unreported_rounds} of {usage.rounds} rounds reported "
                "no usage; pass partial=True for the cost of the others"
            )
        with localcontext(_EXACT):
            total = usage.input_tokens * self.input + usage.output_tokens * self.output
            for tokens, price in (
                (usage.cached_input_tokens, self.cached_input),
                (usage.cache_write_tokens, self.cache_write),
            ):
                if tokens and price is not None:
                    total += tokens * (price - self.input)
            return total / 1_000_000
