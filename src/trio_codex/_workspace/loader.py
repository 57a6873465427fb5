"""Stored threads on their way into the server's memory, and out of it.

Codex owns the history, so a thread that is not loaded (evicted, closed, or lost with its server)
comes back by `thread/resume`. Each way in returns a `Resident` that holds a slot of the cache.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext

import attrs
import msgspec
import trio

from .._actor.actor import Actor
from .._actor.connection import Connection
from .._actor.threads import load, unload
from .._protocol.frames import Frame
from .._protocol.rounds import Counts
from .._values.errors import InvalidInputError, UnavailableError
from .._values.items import message_item
from .asking import ask, ask_about, concerning, read_thread, reading
from .instructions import Instructions, InstructionStore
from .items import Json
from .meter import Meter
from .profile import WorkspaceProfile, thread_params
from .resident import Resident, Stay

_POLL_SECONDS = 0.01
# Codex stores no thread until it has an item, and could not resume it after an eviction or a crash.
_FIRST_ITEM = "A new conversation begins."
_NO_NEWS = Instructions(None)


@attrs.define
class StoredThreadLoader:
    actor: Actor
    path: str
    instructions: InstructionStore
    on_stray: Callable[[Frame, bytes], None]
    _residents: dict[str, Resident] = attrs.field(factory=dict, init=False)
    _claimed: set[str] = attrs.field(factory=set, init=False)

    def claim(self, thread_id: str) -> None:
        """Several conversations may name one thread, and only one at a time may use it."""
        if thread_id in self._claimed:
            raise trio.BusyResourceError(f"the thread {thread_id} is in a turn already")
        self._claimed.add(thread_id)

    def unclaim(self, thread_id: str) -> None:
        self._claimed.remove(thread_id)

    @contextmanager
    def claiming(self, thread_id: str) -> Iterator[None]:
        self.claim(thread_id)
        try:
            yield
        finally:
            self.unclaim(thread_id)

    async def start(self, profile: WorkspaceProfile) -> Resident:
        # The thread works in the server's folder. Given a `cwd` and a sandbox that can write,
        # Codex would mark the project as trusted in the user's config, and start its MCP servers.
        tools = [tool.specification() for tool in profile.tools]
        params = {**thread_params(profile), "dynamicTools": tools}
        await self.actor.cache.pin(None)
        async with self._filling_slot() as connection:
            thread_id = await load(connection, "thread/start", params)
            resident = self._admit(connection, thread_id, profile, Meter(Counts()))
            return await self._settle_in(resident, Instructions(profile.instructions, _FIRST_ITEM))

    async def fork(self, source_id: str, profile: WorkspaceProfile) -> Resident:
        await self.actor.cache.pin(None)
        async with self._filling_slot() as connection:
            instructions = await self.instructions.choose(source_id, profile.instructions)
            stored = await read_thread(connection, source_id)
            params = await self._revival(connection, stored, profile, instructions)
            with concerning(source_id):
                thread_id = await load(connection, "thread/fork", params)
            resident = self._admit(connection, thread_id, profile, Meter(None))
            return await self._settle_in(resident, instructions)

    async def lease(self, thread_id: str, profile: WorkspaceProfile) -> Resident:
        """The claimed thread, idle and under `profile`. It is resumed if it has to be."""
        if resident := self._residents.get(thread_id):
            await resident.wait_until_idle()
            if resident.profile != profile:
                resident.end()
        if await self.actor.cache.pin(resident.thread if resident else None) and resident:
            return resident
        if resident:
            resident.end()
        async with self._filling_slot() as connection:
            return await self._resume(connection, thread_id, profile)

    def release(self, resident: Resident, *, keep: bool = True) -> None:
        """Give back the slot."""
        if keep and resident.stay is Stay.LOADED:
            self.actor.cache.keep(resident.thread, resident.connection)
        else:
            unload(resident.connection, resident.thread.id)
        self.actor.cache.unpin()

    def evict(self, thread_id: str) -> None:
        """Unload the thread, if it is idle."""
        if resident := self._residents.get(thread_id):
            self.actor.cache.discard(resident.thread)

    @asynccontextmanager
    async def _filling_slot(self) -> AsyncIterator[Connection]:
        try:
            yield await self.actor.connect()
        except BaseException:
            self.actor.cache.unpin()
            raise

    async def _resume(
        self, connection: Connection, thread_id: str, profile: WorkspaceProfile
    ) -> Resident:
        instructions = await self.instructions.choose(thread_id, profile.instructions)
        stored = await read_thread(connection, thread_id)
        params = await self._revival(connection, stored, profile, instructions)
        if (theirs := stored.get("modelProvider")) != params["modelProvider"]:
            raise InvalidInputError(
                f"the thread {thread_id} belongs to the provider {theirs!r}, which this workspace "
                "does not use; fork it to go on here"
            )
        # The thread's total usage comes right behind the reply, so its route must be there first.
        resident = self._admit(connection, thread_id, profile, Meter(None))
        try:
            with concerning(thread_id):
                await self._load_afresh(connection, thread_id, params)
        except BaseException:
            resident.end()
            raise
        # Unchanged instructions are in the store already.
        return await self._settle_in(resident, instructions if instructions.notice else _NO_NEWS)

    async def _load_afresh(self, connection: Connection, thread_id: str, params: Json) -> None:
        """Resuming a thread that is still loaded would ignore the settings, the sandbox too."""
        timeout = self.actor.limits.request_timeout
        deadline = trio.current_time() + timeout
        while trio.current_time() < deadline:
            if (await read_thread(connection, thread_id)).get("status") != {"type": "notLoaded"}:
                unload(connection, thread_id)
            else:
                try:
                    await load(connection, "thread/resume", params)
                    return
                except InvalidInputError as refusal:
                    if "is closing" not in str(refusal):
                        raise
            await trio.sleep(_POLL_SECONDS)
        raise UnavailableError(
            f"Codex did not let go of the thread {thread_id} within {timeout:g} s; try again"
        )

    async def _revival(
        self,
        connection: Connection,
        stored: Json,
        profile: WorkspaceProfile,
        instructions: Instructions,
    ) -> Json:
        """The params that resume or fork a thread. Codex would reset what they left out."""
        reply = await ask(connection, "config/read", {})
        with reading("config/read"):
            provider = reply["config"].get("model_provider") or "openai"
        profile = attrs.evolve(
            profile,
            model=profile.model or stored.get("model"),
            effort=profile.effort or stored.get("reasoningEffort"),
            instructions=instructions.text,
        )
        return {
            **thread_params(profile),
            "threadId": stored.get("id"),
            "cwd": self.path,
            # Left to itself the thread returns to its old provider, with this one's credentials.
            "modelProvider": provider,
            "excludeTurns": True,
        }

    def _admit(
        self, connection: Connection, thread_id: str, profile: WorkspaceProfile, meter: Meter
    ) -> Resident:
        connection.check_alive()
        resident = Resident(connection, thread_id, profile, meter, self.on_stray, self._forget)
        self._residents[thread_id] = resident
        return resident

    async def _settle_in(self, resident: Resident, instructions: Instructions) -> Resident:
        """Give the notice to a thread that has just loaded, and keep the text."""
        connection, thread_id = resident.connection, resident.thread.id
        text, notice = instructions.text, instructions.notice
        try:
            async with (
                nullcontext() if text is None else self.instructions.changing(thread_id, text)
            ):
                if notice is not None:
                    items = [msgspec.Raw(message_item("developer", notice))]
                    await ask_about(connection, "thread/inject_items", thread_id, items=items)
            connection.check_alive()
        except BaseException:
            resident.end()
            unload(connection, thread_id)
            raise
        resident.stay = Stay.LOADED
        return resident

    def _forget(self, resident: Resident) -> None:
        del self._residents[resident.thread.id]
        self.actor.cache.discard(resident.thread)
