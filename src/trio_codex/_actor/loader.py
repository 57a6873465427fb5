"""A thread for each turn: the cached one, or a new one made from the transcript.

This one mechanism serves first use, recovery, eviction, crashes and restored snapshots.
"""

from collections.abc import Callable, Sequence

import attrs

from .._protocol.threads import injection_pieces, thread_params
from .._values.profile import Profile
from .._values.snapshot import CommittedTurn
from .actor import Actor
from .connection import Connection
from .threads import Thread, load, unload


@attrs.frozen
class Lease:
    """A pinned thread."""

    thread: Thread
    connection: Connection


@attrs.define
class ThreadLoader:
    actor: Actor
    reinjections: int = 0

    async def lease(
        self, thread: Thread | None, profile: Profile, turns: Sequence[CommittedTurn]
    ) -> Lease:
        """Pin `thread` if it is still loaded, or else a new one that holds `turns`."""
        connection = await self.actor.cache.pin(thread)
        if thread and connection:
            return Lease(thread, connection)
        try:
            return await self._load(await self.actor.connect(), profile, turns)
        except BaseException:
            self.actor.cache.unpin()
            raise

    def release(self, lease: Lease, *, keep: bool, then: Callable[[], None]) -> None:
        """`then` is called when the turn can get no more frames."""
        if keep:
            self.actor.cache.keep(lease.thread, lease.connection)
            then()
        else:
            unload(lease.connection, lease.thread.id, then)
        self.actor.cache.unpin()

    async def _load(
        self, connection: Connection, profile: Profile, turns: Sequence[CommittedTurn]
    ) -> Lease:
        thread = Thread(await load(connection, "thread/start", thread_params(profile)))
        try:
            for piece in injection_pieces(item for turn in turns for item in turn.items):
                params = {"threadId": thread.id, "items": piece}
                await connection.request("thread/inject_items", params)
            connection.check_alive()
        except BaseException:
            unload(connection, thread.id)
            raise
        self.reinjections += bool(turns)
        return Lease(thread, connection)
