"""A stored thread's usage, which Codex reports only as running totals."""

import msgspec

from .._protocol.frames import read_params
from .._protocol.rounds import Counts, usage_of
from .._values.usage import Usage


class _Totals(msgspec.Struct):
    total: Counts
    last: Counts


class _Update(msgspec.Struct, rename="camel"):
    token_usage: _Totals


class Meter:
    """Tells the updates that report a round from those that repeat or estimate one."""

    def __init__(self, total: Counts | None) -> None:
        #: The thread's total so far, if that is known.
        self._total = total

    def read(self, line: bytes, *, model_spoke: bool) -> Usage | None:
        """The round that a `thread/tokenUsage/updated` reports, if it is a new one.

        A resume, a compaction and a failed round all repeat `last`, with the same total. After a
        fork there may be no total to compare with, and then the model's output is the sign.
        """
        update = read_params(line, _Update).token_usage
        is_new = model_spoke if self._total is None else update.total != self._total
        self._total = update.total
        # A context error changes the total too, by wiping it.
        spent = update.last.input_tokens or update.last.output_tokens
        return usage_of(update.last) if is_new and spent else None
