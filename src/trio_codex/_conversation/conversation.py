"""A conversation is its transcript. A thread of Codex is only a cache of it."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

import attrs
import trio

from .._actor.loader import Lease, ThreadLoader
from .._actor.threads import Thread
from .._protocol.chat import ChatMachine
from .._protocol.frames import user_input
from .._protocol.record import Input
from .._values.arguments import check_type
from .._values.errors import InvalidInputError
from .._values.events import Event, Text, ToolCall, ToolResult
from .._values.profile import Profile
from .._values.schemas import compile_schema
from .._values.snapshot import CommittedTurn, Snapshot
from .._values.text import check_prompt
from .._values.usage import Usage
from .images import Image, image_list
from .turn import Turn

log = logging.getLogger("trio_codex")


@attrs.define(eq=False)
class _State:
    """What a conversation shares with its turns."""

    loader: ThreadLoader
    key: str
    profile: Profile
    turns: list[CommittedTurn]
    usage: Usage
    thread: Thread | None = None
    turn: "ConversationTurn | None" = None
    #: Turns whose usage is not yet in `usage`, since the server may still report a round of them.
    unsettled: list[ChatMachine] = attrs.Factory(list)
    closed: bool = False

    def check_open(self) -> None:
        if self.closed:
            raise trio.ClosedResourceError(f"the conversation {self.key!r} is closed")
        self.loader.actor.check_open()

    def log(self, level: int, message: str, *values: object) -> None:
        log.log(level, f"%r: {message}", self.key, *values, extra={"conversation": self.key})


class Conversation(trio.abc.AsyncResource):
    """A history, and one turn at a time to add to it. Made by `Adapter.conversation`.

    A turn that fails or is abandoned leaves the history at its last commit, and the conversation
    ready for another.
    """

    def __init__(
        self, loader: ThreadLoader, key: str, profile: Profile, snapshot: Snapshot
    ) -> None:
        self._state = _State(loader, key, profile, list(snapshot.turns), snapshot.usage)
        self._pending = snapshot.pending

    @property
    def key(self) -> str:
        """The label of this conversation in errors and logs."""
        return self._state.key

    @property
    def profile(self) -> Profile:
        """What the model sees besides the messages."""
        return self._state.profile

    @property
    def usage(self) -> Usage:
        """Every round that was reported, in failed and abandoned turns too."""
        return sum((machine.usage for machine in self._state.unsettled), self._state.usage)

    def turn(
        self,
        input: str = "",
        *,
        images: Iterable[Image] = (),
        output_schema: Mapping[str, Any] | None = None,
    ) -> "ConversationTurn":
        """A turn to enter with `async with`. An image is a path, bytes or a data URL.

        Raises `InvalidInputError`, here or on entering, before anything is sent.
        """
        state = self._state
        state.check_open()
        images = image_list(images)
        check_prompt(input, f"the prompt of {self.key!r}", may_be_empty=bool(images))
        model = state.loader.actor.latest.models.get(self.profile.model)
        if images and model and "image" not in model.input_kinds:
            raise InvalidInputError(f"the model {model.name!r} takes no images; use another model")
        options = {}
        if output_schema is not None:
            options["outputSchema"] = compile_schema(output_schema, "the output schema").document
        return ConversationTurn(state, input, images, options)

    def snapshot(self) -> Snapshot:
        """What is committed, at any time. Pending boxes of the first snapshot are passed on."""
        state = self._state
        running = state.turn._committed_part() if state.turn else []
        return Snapshot([*state.turns, *running], self.usage, self._pending)

    def close(self) -> None:
        """Free the thread. A running turn and later ones raise `trio.ClosedResourceError`."""
        state = self._state
        state.closed = True
        if state.turn:
            state.turn.abort(trio.ClosedResourceError(f"the conversation {self.key!r} was closed"))
        if state.thread:
            state.loader.actor.cache.discard(state.thread)

    async def aclose(self) -> None:
        """`close`, and a checkpoint. It closes even if it is cancelled."""
        self.close()
        await trio.lowlevel.checkpoint()


class ConversationTurn(Turn[Event]):
    """A `Turn` of a `Conversation`.

    It commits as its block is left without an exception, after the last event or an `interrupt`.
    An interrupted turn commits its prompt, the text that it has given out and the answered calls.
    """

    _machine: ChatMachine

    def __init__(
        self, state: _State, text: str, images: list[Image], options: dict[str, Any]
    ) -> None:
        machine = ChatMachine(Input(None, text), state.profile)
        super().__init__(machine, images, state.loader.actor.limits)
        self._state = state
        self._options = options
        self._lease: Lease | None = None

    @property
    def committed(self) -> bool:
        """Whether the prompt is in the history."""
        return self._machine.record.prompt.committed

    @property
    def uncommitted_steers(self) -> list[str]:
        """The texts given to `steer` that are not in the history."""
        return self._machine.uncommitted_steers()

    @property
    def output(self) -> list[Text | ToolCall]:
        """The messages and the accepted calls, in model order. Complete once iteration ends."""
        return self._machine.output()

    def commit(self, events: Iterable[Text | ToolCall], result: ToolResult) -> None:
        """Put the prompt and `events` in the history now, whatever becomes of the turn.

        If it fails, a call among them that has no answer is remembered with `result`.
        Raises `InvalidInputError` for an event of another turn.
        """
        if self._state.turn is not self:
            raise trio.ClosedResourceError("a turn commits only inside its `async with` block")
        self._machine.commit(events, check_type(result, ToolResult, "the result"))

    def _committed_part(self) -> list[CommittedTurn]:
        """This turn as the history has it: one `CommittedTurn`, or none."""
        return [CommittedTurn(tuple(self._machine.committed_items()))] if self.committed else []

    async def drain(self, result: ToolResult) -> None:
        """Wait for the end without taking events, and answer every call with `result`.

        The actor gives the answers as it reads the calls, which is the fastest way through a burst.
        Raises as iteration does. If it is cancelled, the answers go on until the block is left.
        """
        self._machine.answer_all(check_type(result, ToolResult, "the result"))
        self._flush()
        await self._wait()
        self._finish()

    def _claim(self) -> None:
        state = self._state
        state.check_open()
        if state.turn is not None:
            raise trio.BusyResourceError(f"the conversation {state.key!r} is in a turn already")
        state.turn = self
        state.unsettled.append(self._machine)

    async def _start(self) -> None:
        state, prompt = self._state, self._machine.record.prompt
        self._lease = lease = await state.loader.lease(state.thread, state.profile, state.turns)
        self._connection = lease.connection
        if lease.thread is not state.thread:
            state.log(logging.INFO, "loaded %d turns into %s", len(state.turns), lease.thread.id)
        state.thread = lease.thread
        if self._machine.outcome is None:
            state.log(logging.DEBUG, "starting a turn with %.200r", prompt.text)
            params = {"input": user_input(prompt.text, prompt.image_urls), **self._options}
            self._machine.start(lease.connection.router, lease.thread.id, "turn/start", params)

    def _release(self, commit: bool) -> None:
        state, machine = self._state, self._machine
        if commit:
            machine.commit_output()
        state.turns += self._committed_part()
        state.turn = None

        def settle() -> None:
            machine.detach()
            state.unsettled.remove(machine)
            state.usage += machine.usage

        if self._lease:
            keep = machine.matches_thread() and not state.closed
            state.loader.release(self._lease, keep=keep, then=settle)
        else:
            settle()
            if state.thread and self.committed:
                state.loader.actor.cache.discard(state.thread)
        if not commit:
            # An error's message can quote the prompt.
            state.log(logging.INFO, "a turn ended early (%s)", type(machine.error).__name__)
