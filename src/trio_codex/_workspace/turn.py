"""The caller's end of a workspace's turn."""

from collections.abc import Mapping
from typing import Any

import attrs
import trio

from .._conversation.images import Image
from .._conversation.turn import Turn
from .._protocol.frames import user_input
from .._protocol.record import Input
from .._values.text import check_prompt
from .._values.usage import Usage
from . import requests
from .events import WorkspaceEvent
from .items import Json
from .loader import StoredThreadLoader
from .machine import WorkspaceMachine
from .profile import WorkspaceProfile
from .requests import Approval, CommandApproval, Elicitation, FileChangeApproval, Questions, Request
from .resident import Resident


@attrs.define(eq=False)
class ConversationState:
    """What a conversation shares with its turns."""

    loader: StoredThreadLoader
    thread_id: str
    profile: WorkspaceProfile
    closed: bool = False
    turn: "WorkspaceTurn | None" = None
    usage: Usage = attrs.Factory(Usage)

    def add_usage(self, usage: Usage) -> None:
        self.usage += usage

    def check_open(self) -> None:
        if self.closed:
            raise trio.ClosedResourceError(f"the conversation {self.thread_id} is closed")
        self.loader.actor.check_open()


class WorkspaceTurn(Turn[WorkspaceEvent]):
    """A `Turn` of a `WorkspaceConversation`. However it ends, what it has done stays done.

    Codex waits on a request until it is approved, answered, declined or dismissed, from any task
    and at any time. Those still open when the turn is interrupted or left are declined.

    The four methods return whether the request was still open.
    """

    _machine: WorkspaceMachine

    def __init__(self, state: ConversationState, text: str, images: list[Image]) -> None:
        machine = WorkspaceMachine(Input(None, text), state.profile.tools, state.add_usage)
        super().__init__(machine, images, state.loader.actor.limits)
        self._state = state
        self._resident: Resident | None = None

    @property
    def uncommitted_steers(self) -> list[str]:
        """The texts given to `steer` that Codex has not stored. An interrupt drops them."""
        return self._machine.uncommitted_steers()

    async def approve(self, request: Approval, *, for_session: bool = False) -> bool:
        """Grant it: once or, with `for_session`, for as long as the thread stays loaded.

        Raises `InvalidInputError` unless it is an approval. If this is cancelled, it stays open.
        """
        return await self._resolve(request, requests.approval(request, for_session))

    async def answer(self, request: Questions | Elicitation, values: Mapping[str, Any]) -> bool:
        """Answer questions, by their ids, or fill in a form; `{}` accepts one without fields.

        Questions that do not block are answered by a steer. If the turn has ended by then, send
        `request.as_text(values)` in the next one.

        Raises `InvalidInputError` for an approval, or if `values` do not fit. If this is cancelled,
        the request stays open, unless its steer has been sent.
        """
        result = requests.answer(request, values)
        if isinstance(request, Questions) and not request.blocking:
            text = check_prompt(request.as_text(values), "the answer")
            return await self._resolve(request, result) and await self.steer(text)
        return await self._resolve(request, result)

    async def decline(self, request: Request) -> bool:
        """Say no. The model is told, and the turn goes on.

        Raises `InvalidInputError` unless it is a request. If this is cancelled, it stays open.
        """
        return await self._resolve(request, requests.refusal(request))

    async def dismiss(self, request: Request) -> bool:
        """Close it without a choice. For a command or a file change, that interrupts the turn.

        Raises `InvalidInputError` unless it is a request. If this is cancelled, it stays open.
        """
        was_open = await self._resolve(request, requests.refusal(request, dismissed=True))
        if was_open and isinstance(request, CommandApproval | FileChangeApproval):
            # Codex stops the turn anyway, which must not pass for a failure.
            self.interrupt()
        return was_open

    async def _resolve(self, request: Request, result: Json) -> bool:
        await trio.lowlevel.checkpoint()
        was_open = self._machine.resolve(request, result)
        self._flush()
        return was_open

    def _first_request(self) -> tuple[str, Json]:
        prompt = self._machine.record.prompt
        return "turn/start", {"input": user_input(prompt.text, prompt.image_urls)}

    def _claim(self) -> None:
        state = self._state
        state.check_open()
        state.loader.claim(state.thread_id)
        state.turn = self

    async def _start(self) -> None:
        state = self._state
        self._resident = resident = await state.loader.lease(state.thread_id, state.profile)
        self._connection = resident.connection
        if self._machine.outcome is None:
            resident.run(self._machine, *self._first_request())

    def _release(self, commit: bool) -> None:
        state = self._state
        state.turn = None
        state.loader.unclaim(state.thread_id)
        if resident := self._resident:
            # A thread that is unloaded while it stops does not report its last round.
            resident.when_idle(lambda: state.loader.release(resident, keep=not state.closed))
        elif state.closed:
            state.loader.evict(state.thread_id)


class CompactionTurn(WorkspaceTurn):
    def __init__(self, state: ConversationState) -> None:
        super().__init__(state, "", [])

    def _first_request(self) -> tuple[str, Json]:
        return "thread/compact/start", {}
