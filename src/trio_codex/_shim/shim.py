"""The shim: a queue of boxes, and a policy for turns."""

from collections.abc import Awaitable, Callable, Iterable
from operator import attrgetter
from typing import Generic, TypeAlias

import attrs
import trio

from .._conversation.adapter import Adapter
from .._conversation.conversation import ConversationTurn
from .._conversation.images import Image
from .._values.arguments import awaitable
from .._values.errors import InvalidInputError, PoisonedError
from .._values.events import OnEvent, Text, ToolCall, ToolResult
from .._values.profile import Profile
from .._values.snapshot import Snapshot
from .._values.text import check_prompt, check_text, join_sections
from .._values.usage import Usage
from .boxes import B, Box, BoxCodec, ShimOutput

ASYNC_TOOL_ACKNOWLEDGEMENT = (
    "The tool has started. Its result will come in a later message. Do not wait or poll for it."
)
_ACKNOWLEDGED = ToolResult(True, ASYNC_TOOL_ACKNOWLEDGEMENT)

OnWave: TypeAlias = Callable[[list[Text | Box[B]]], Awaitable[object]]


@attrs.define
class _Attempt:
    """A turn that is running or has poisoned the shim, and the boxes in its prompt."""

    turn: ConversationTurn
    boxes: list[str]
    failure: BaseException | None = None

    def uncommitted(self) -> list[str]:
        return [*(() if self.turn.committed else self.boxes), *self.turn.uncommitted_steers]


class Shim(trio.abc.AsyncResource, Generic[B]):
    """Bridges one conversation of a chat engine. It owns its history; `key` only labels it.

    `launch` gets each wave: the texts and call boxes that are ready when a call is. A wave is
    committed just before it is handed over, and its calls are acknowledged when `launch` returns.

    Raises `InvalidInputError` for a bad codec, or a profile that the catalog cannot serve.
    """

    def __init__(
        self,
        adapter: Adapter,
        key: str,
        codec: BoxCodec[B],
        *,
        profile: Profile | None = None,
        snapshot: Snapshot | None = None,
        launch: OnWave[B] | None = None,
    ) -> None:
        if isinstance(codec, type) or not all(
            hasattr(codec, method) for method in ("tool_call_box", "box_text")
        ):
            raise InvalidInputError("the codec must be an object such as JsonCodec(); see BoxCodec")
        self._conversation = adapter.conversation(key, profile=profile, snapshot=snapshot)
        self._codec = codec
        self._launch = launch
        self._pending = list(snapshot.pending) if snapshot else []
        self._attempt: _Attempt | None = None
        self._closed = False

    @property
    def key(self) -> str:
        """The label of this shim in errors and logs."""
        return self._conversation.key

    @property
    def usage(self) -> Usage:
        """Every round that was reported, in failed and cancelled turns too."""
        return self._conversation.usage

    @property
    def poisoned(self) -> bool:
        """Whether `infer` refuses to run until `recover` is called."""
        return self._attempt is not None and self._attempt.failure is not None

    @property
    def pending_box_count(self) -> int:
        """The boxes in the queue. Those that a running or failed turn has reserved are not."""
        return len(self._pending)

    def record_box(self, box: B) -> None:
        """Render a box and queue it for the next turn. Raises as `record_boxes` does."""
        self.record_boxes((box,))

    def record_boxes(self, boxes: Iterable[B]) -> None:
        """Render boxes and queue them all or, if the codec raises, none.

        Raises `InvalidInputError` for invalid text, and `trio.ClosedResourceError` once closed.
        """
        self._check_open()
        self._pending += [check_text(self._codec.box_text(box), "a box's text") for box in boxes]

    def take_pending(self) -> list[str]:
        """Empty the queue, and return its texts."""
        texts, self._pending = self._pending, []
        return texts

    async def infer(
        self, input: str = "", *, images: Iterable[Image] = (), on_event: OnEvent | None = None
    ) -> ShimOutput[B]:
        """Run one turn to its end, on the pending boxes and then `input`.

        Cancellation, or any failure after the turn may have started, interrupts the turn and
        poisons the shim. A definite rejection leaves it ready, with its boxes.

        Raises:
            InvalidInputError: the prompt or an image cannot be sent.
            PoisonedError: the shim is poisoned.
            CodexError: the turn failed.
            trio.BusyResourceError: another `infer` is running.
            trio.ClosedResourceError: the shim or its adapter is closed.
        """
        self._check_ready()
        prompt = join_sections(self._pending, input)
        turn = self._conversation.turn(prompt, images=images)
        self._attempt = attempt = _Attempt(turn, self.take_pending())
        try:
            async with turn:
                items = await self._run(turn, on_event)
        except BaseException as error:
            if turn.rejected and isinstance(error, Exception):
                self._requeue(attempt)
            else:
                attempt.failure = error
            raise
        self._requeue(attempt)
        return ShimOutput(items, turn.usage, turn.interrupted)

    def interrupt(self) -> None:
        """Stop: a running `infer` commits and returns what it has. Otherwise it does nothing."""
        if self._attempt and not self.poisoned:
            self._attempt.turn.interrupt()

    async def steer(self, text: str) -> None:
        """Add input to the running turn. Text that no turn commits is queued for the next.

        Once called, it keeps the text even if it is cancelled. Raises `InvalidInputError` for text
        that could not be a prompt, and `trio.ClosedResourceError` once closed.
        """
        self._check_open()
        if self._attempt and not self.poisoned:
            await self._attempt.turn.steer(text)
        else:
            self._pending.append(check_prompt(text, "the steer"))
            await trio.lowlevel.checkpoint()

    def recover(self) -> bool:
        """Go back to the last commit, and say whether the failed turn's prompt is in the history.

        If it is not, that turn's boxes are queued again and its `input` is the caller's to resend.
        On a healthy shim this does nothing, and returns false.
        """
        attempt = self._attempt
        if attempt is None or attempt.failure is None:
            return False
        self._requeue(attempt)
        return attempt.turn.committed

    def snapshot(self) -> Snapshot:
        """The committed turns, the usage and every box not yet committed, at any time."""
        reserved = self._attempt.uncommitted() if self._attempt else []
        return attrs.evolve(self._conversation.snapshot(), pending=[*reserved, *self._pending])

    async def aclose(self) -> None:
        """Free the thread, even if cancelled. A running `infer` raises `ClosedResourceError`."""
        self._closed = True
        await self._conversation.aclose()

    async def _run(
        self, turn: ConversationTurn, on_event: OnEvent | None
    ) -> tuple[Text | Box[B], ...]:
        boxes: dict[int, Box[B]] = {}

        def item_of(event: Text | ToolCall) -> Text | Box[B]:
            if isinstance(event, Text):
                return event
            if event.index not in boxes:
                boxes[event.index] = Box(self._codec.tool_call_box(event))
            return boxes[event.index]

        if self._launch is None and on_event is None:
            await turn.drain(_ACKNOWLEDGED)
            return tuple(map(item_of, turn.output))

        wave: list[Text | ToolCall] = []
        # Counts down the events that were ready with the wave's first call.
        due: int | None = None
        async for event in turn:
            if isinstance(event, Text | ToolCall):
                wave.append(event)
                if due is None and isinstance(event, ToolCall):
                    due = turn.ready + 1
            if on_event is not None:
                await awaitable(on_event(event), "on_event")
            if due is None or ((due := due - 1) and turn.ready):
                continue
            if self._launch is not None:
                if turn.interrupted or turn.failed:
                    continue
                wave.sort(key=attrgetter("index"))
                items = list(map(item_of, wave))
                turn.commit(wave, _ACKNOWLEDGED)
                await awaitable(self._launch(items), "launch")
            turn.respond_nowait([e for e in wave if isinstance(e, ToolCall)], _ACKNOWLEDGED)
            wave, due = [], None
        return tuple(map(item_of, turn.output))

    def _requeue(self, attempt: _Attempt) -> None:
        self._pending[:0] = attempt.uncommitted()
        self._attempt = None

    def _check_open(self) -> None:
        if self._closed:
            raise trio.ClosedResourceError(f"the shim {self.key!r} is closed")

    def _check_ready(self) -> None:
        self._check_open()
        if self._attempt is None:
            return
        if (cause := self._attempt.failure) is None:
            raise trio.BusyResourceError(f"the shim {self.key!r} is in a turn already")
        raise PoisonedError(
            f"the shim {self.key!r} cannot be reused, since its last turn ended with "
            f"{type(cause).__name__}; call recover() to go back to its last commit"
        ) from cause
