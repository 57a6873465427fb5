"""The cache of loaded threads."""

from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress

import attrs
import msgspec
import trio

from .._protocol.frames import AboutThread, read_result
from .._values.errors import ProtocolError
from .connection import Connection


@attrs.frozen(eq=False)
class Thread:
    """A conversation's claim on a thread. It is void once the cache has let the thread go."""

    id: str


async def load(connection: Connection, method: str, params: object) -> str:
    """The id of the thread that the request loads. If this is cancelled, it is unloaded again."""

    def undo(result: msgspec.Raw) -> None:
        with suppress(ProtocolError):
            unload(connection, read_result(result, AboutThread).thread.id)

    return read_result(await connection.request(method, params, undo), AboutThread).thread.id


def unload(connection: Connection, thread_id: str, then: Callable[[], None] = lambda: None) -> None:
    """`then` is called when no more frames of the thread can come."""
    if connection.failure is None:
        connection.router.request("thread/unsubscribe", {"threadId": thread_id}, lambda _: then())
        connection.flush()
    else:
        then()


class ThreadCache:
    """A turn pins a slot. Idle threads fill the slots that are left, and the oldest goes first."""

    def __init__(self, capacity: int) -> None:
        self.pinned = 0
        self.evictions = 0
        self._capacity = capacity
        self._idle: OrderedDict[Thread, Connection] = OrderedDict()
        self._waiters = trio.lowlevel.ParkingLot()
        self._closed = False

    @property
    def loaded(self) -> int:
        # A slot that has just been handed on still holds the thread that its new owner will evict.
        return min(self.pinned + len(self._idle), self._capacity)

    @property
    def waiting(self) -> int:
        return len(self._waiters)

    async def pin(self, thread: Thread | None) -> Connection | None:
        """Wait in line for a slot. If `thread` is still loaded, it is now the turn's: say where."""
        await trio.lowlevel.checkpoint()
        if self.pinned < self._capacity or self._closed:
            self.pinned += 1
        else:
            await self._waiters.park()
        connection = self._idle.pop(thread, None) if thread else None
        if self._idle and self.pinned + len(self._idle) > self._capacity:
            self.evictions += 1
            self.discard(next(iter(self._idle)))
        return connection if connection and connection.is_alive() else None

    def unpin(self) -> None:
        # The slot passes straight to the first in line, so that a newcomer cannot take it.
        if not self._waiters.unpark():
            self.pinned -= 1

    def keep(self, thread: Thread, connection: Connection) -> None:
        if connection.failure is None:
            self._idle[thread] = connection

    def discard(self, thread: Thread) -> None:
        if connection := self._idle.pop(thread, None):
            unload(connection, thread.id)

    def clear(self) -> None:
        """The server has gone, and its threads with it."""
        self._idle.clear()

    def close(self) -> None:
        """Let everyone in line through, to find that the actor is closed."""
        self._closed = True
        self.pinned += len(self._waiters.unpark_all())
