"""The caller's end of a turn."""

import abc
from collections.abc import Iterable
from types import TracebackType
from typing import Generic, Self, TypeVar

import trio

from .._actor.connection import Connection
from .._protocol.record import Message
from .._protocol.turn import Outcome, Phase, TurnMachine
from .._values.arguments import check_type
from .._values.errors import CodexError
from .._values.events import ToolCall, ToolResult
from .._values.limits import Limits
from .._values.text import check_prompt
from .._values.usage import Usage
from .images import Image, load_images

E = TypeVar("E", covariant=True)

# A pass through the scheduler costs several times as much as a delta does.
_DELTAS_PER_PASS = 64


class Turn(abc.ABC, Generic[E]):
    """One turn: an async context manager that starts it, and an async iterator of its events.

    Entering raises `trio.BusyResourceError` during another turn of the same conversation.
    Iteration ends when the turn completes and raises a `CodexError` when it fails. Leaving the
    block early, by cancellation too, abandons the turn at once: the server is told to stop.

    Every step of the iteration can be cancelled, and loses no event if it is. In a run of deltas
    that have already arrived, only every 64th step lets other tasks run.
    """

    def __init__(self, machine: TurnMachine, images: list[Image], limits: Limits) -> None:
        self._machine = machine
        self._images = images
        self._limits = limits
        self._connection: Connection | None = None
        self._opening: trio.CancelScope | None = None
        self._waiting = False
        self._deltas = 0
        self._drained = False

    @property
    def usage(self) -> Usage:
        """The sum of the rounds that the server has reported so far."""
        return self._machine.usage

    @property
    def thread_id(self) -> str:
        """The id of Codex's thread, or "" before the turn has one."""
        return self._machine.thread_id

    @property
    def turn_id(self) -> str:
        """Codex's id for the turn, or "" before it has one."""
        return self._machine.turn_id or ""

    @property
    def interrupted(self) -> bool:
        """Whether `interrupt` ended the turn."""
        return self._machine.outcome is Outcome.INTERRUPTED

    @property
    def failed(self) -> bool:
        """Whether iteration will raise, after the events that are ready."""
        return self._machine.error is not None

    @property
    def rejected(self) -> bool:
        """Whether the turn failed in a way that leaves no doubt that it never started."""
        return self._machine.outcome is Outcome.REJECTED

    @property
    def ready(self) -> int:
        """How many events can be taken without waiting."""
        return len(self._machine.queue)

    async def __aenter__(self) -> Self:
        if self._opening is not None:
            raise trio.ClosedResourceError("a turn runs once; ask the conversation for another")
        self._opening = trio.CancelScope()
        self._claim()
        try:
            # An interrupt commits the prompt, so it must not cut the loading of its images.
            urls = await load_images(self._images, self._limits.max_frame_bytes)
            self._machine.record.prompt.image_urls = urls
            with self._opening:
                if self._machine.outcome is None:
                    await self._start()
        except BaseException as error:
            if isinstance(error, Exception):
                self._machine.fail(error)
            self._leave(commit=False)
            raise
        self._flush()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None
    ) -> None:
        self._leave(commit=kind is None and (self._drained or self.interrupted))

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> E:
        machine = self._machine
        if machine.queue and type(machine.queue[0]) is Message and self._deltas < _DELTAS_PER_PASS:
            self._deltas += 1
            await trio.lowlevel.checkpoint_if_cancelled()
        else:
            self._deltas = 0
            await self._wait()
        if machine.queue:
            event: E = machine.next_event()
            return event
        self._finish()
        raise StopAsyncIteration

    async def respond(self, call: ToolCall, result: ToolResult) -> None:
        """Answer a call. If this is cancelled, the call is still open.

        Raises `InvalidInputError` if the call has been answered or is of another turn.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        self.respond_nowait([call], result)
        await trio.lowlevel.cancel_shielded_checkpoint()

    def respond_nowait(self, calls: Iterable[ToolCall], result: ToolResult) -> None:
        """Give several calls the same answer, in one write. Raises as `respond` does."""
        check_type(result, ToolResult, "the result")
        try:
            for call in calls:
                self._machine.calls.answer(check_type(call, ToolCall, "the call"), result)
        finally:
            self._flush()

    async def steer(self, text: str) -> bool:
        """Add input to the turn, and say whether the server took it: an ended turn does not.

        Raises `InvalidInputError` for text that could not be a prompt. Cancellation stops the
        wait for the server's verdict, and does not take the text back.
        """
        self._check_entered()
        verdicts: list[bool] = []
        decided = trio.Event()

        def on_verdict(accepted: bool) -> None:
            verdicts.append(accepted)
            decided.set()

        self._machine.steer(check_prompt(text, "the steer"), on_verdict)
        self._flush()
        await decided.wait()
        return verdicts[0]

    def interrupt(self) -> None:
        """Stop the turn, from any task. Iteration then ends normally. Too late, it does nothing."""
        self._machine.interrupt()
        self._stop_opening()

    def abort(self, error: Exception) -> None:
        """Make the turn fail with `error`, from any task, unless it has ended."""
        self._machine.fail(error)
        self._stop_opening()

    @abc.abstractmethod
    def _claim(self) -> None:
        """Take the conversation, or raise. If this returns, `_release` is called once."""

    @abc.abstractmethod
    async def _start(self) -> None:
        """Get a thread, set `_connection` and start the machine. An interrupt cancels this."""

    @abc.abstractmethod
    def _release(self, commit: bool) -> None:
        """Give back the thread and the conversation."""

    def _leave(self, commit: bool) -> None:
        self._machine.queue.clear()
        if self._machine.outcome is None:
            self._machine.abandon()
        self._release(commit)
        self._flush()

    def _check_entered(self) -> None:
        if self._opening is None:
            raise RuntimeError("enter the turn first: `async with conversation.turn(...) as turn`")

    def _stop_opening(self) -> None:
        if self._opening and self._machine.phase is Phase.UNSENT:
            self._opening.cancel()
        self._flush()

    async def _wait(self) -> None:
        """A checkpoint, after which there is an event or an outcome."""
        machine = self._machine
        self._check_entered()
        if self._waiting:
            raise trio.BusyResourceError("another task is waiting for this turn's events")
        self._waiting = True
        try:
            if machine.queue or machine.outcome is not None:
                await trio.lowlevel.checkpoint()
            while not machine.queue and machine.outcome is None:
                woken = trio.Event()
                machine.wake = woken.set
                await woken.wait()
        finally:
            self._waiting = False

    def _finish(self) -> None:
        error = self._machine.error
        if error is None:
            self._drained = True
            return
        if isinstance(error, CodexError):
            error.usage = self.usage
        raise self._connection.explain(error) if self._connection else error

    def _flush(self) -> None:
        if self._connection:
            self._connection.flush()
