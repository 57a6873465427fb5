"""A nursery for the inside of context managers."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio


@asynccontextmanager
async def open_hidden_nursery() -> AsyncIterator[trio.Nursery]:
    """Open a nursery whose tasks end with the block, and whose block's exception is not grouped.

    Do not cancel its own scope: the block's `Cancelled` would be raised outside of it.
    """
    failure: BaseException | None = None
    try:
        async with trio.open_nursery() as nursery:
            try:
                yield nursery
            except BaseException as error:
                failure = error
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        # A task that crashed is our own fault, and must be seen.
        if failure is None or group.split(trio.Cancelled)[1] is not None:
            raise
    if failure is not None:
        raise failure
