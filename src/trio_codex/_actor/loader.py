"""A thread for each turn: the cached one, or a new one made from the transcript.

This one mechanism serves first use, recovery, eviction, crashes and restored snapshots.
"""

from collections.abc import Sequence
from contextlib import suppress

import attrs
import msgspec

from .._protocol.frames import AboutThread, read_result
from .._protocol.threads import injection_pieces, thread_params
from .._values.errors import ProtocolError
from .._values.profile import Profile
from .._values.snapshot import CommittedTurn
from .actor import Actor
from .connection import Connection
from .threads import Thread, ThreadCache, unload


@attrs.frozen
class Lease:
    """A pinned thread."""

    thread: Thread
    connection: Connection


@attrs.define
class ThreadLoader:
    actor: Actor
    cache: ThreadCache
    reinjections: int = 0

    async def lease(
        self, thread: Thread | None, profile: Profile, turns: Sequence[CommittedTurn]
    ) -> Lease:
        """Pin `thread` if it is still loaded, or else a new one that holds `turns`."""
        connection = await self.cache.pin(thread)
        if thread and connection:
            return Lease(thread, connection)
        try:
            return await self._load(await self.actor.connect(), profile, turns)
        except BaseException:
            self.cache.unpin()
            raise

    def release(self, lease: Lease, *, keep: bool) -> None:
        if keep:
            self.cache.keep(lease.thread, lease.connection)
        else:
            unload(lease.connection, lease.thread.id)
        self.cache.unpin()

    async def _load(
        self, connection: Connection, profile: Profile, turns: Sequence[CommittedTurn]
    ) -> Lease:
        def undo(result: msgspec.Raw) -> None:
            with suppress(ProtocolError):
                unload(connection, read_result(result, AboutThread).thread.id)

        result = await connection.request("thread/start", thread_params(profile), undo)
        thread = Thread(read_result(result, AboutThread).thread.id)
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
