"""One turn's state machine.

A turn has two sides, which end separately. The server's side is a `Phase`:

    UNSENT -> RUNNING -> OVER          by `turn/completed`, a refusal or a lost connection
                 `-> STOPPING -> OVER  after we have sent `turn/interrupt`

The caller's side is an `Outcome`, and the first one stands unless it is overruled by name. `fail`
settles it without waiting for the server, so that one which ignores the interrupt hangs nobody.

The turn's id comes with `turn/started` or with the reply to `turn/start`, whichever is first.
Frames that come earlier wait for it, since they may belong to another turn.
"""

import enum
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import msgspec

from .._values.errors import (
    CodexError,
    ProtocolError,
    TurnFailedError,
    UnavailableError,
)
from .._values.events import ToolCall
from .._values.tools import DynamicTool
from .content import Handler, TurnContent
from .failures import turn_failure
from .frames import (
    AboutTurn,
    ErrorNotice,
    Frame,
    TurnError,
    read_params,
    user_input,
)
from .record import Input
from .router import Reply, Router, ignore

# What still matters once the caller has an outcome. A late round is paid for all the same.
_AFTERMATH = ("turn/started", "turn/completed", "rawResponse/completed")


class Phase(enum.Enum):
    UNSENT = enum.auto()
    RUNNING = enum.auto()
    STOPPING = enum.auto()
    OVER = enum.auto()


class Outcome(enum.Enum):
    COMPLETED = enum.auto()
    INTERRUPTED = enum.auto()
    FAILED = enum.auto()
    #: It failed, and the server certainly did not start it.
    REJECTED = enum.auto()


class TurnMachine(TurnContent):
    """Frames go in through `handle`, and events come out through `next_event`."""

    def __init__(self, prompt: Input, tools: Iterable[DynamicTool]) -> None:
        super().__init__(prompt, tools)
        self.phase = Phase.UNSENT
        self.outcome: Outcome | None = None
        self.error: Exception | None = None
        self.thread_id = ""
        self.turn_id: str | None = None
        self._announced = False
        self._unsent_steers: list[Callable[[], None]] = []
        self._early: list[bytes] = []
        self._last_error = TurnError()
        self._size = 0
        self._size_at_tick = 0
        self._silence = 0.0

    # What the caller does.

    def start(self, router: Router, thread_id: str, method: str, params: dict[str, Any]) -> None:
        """Take over the thread's frames, and send the request that starts the turn."""
        self._router = self.calls.router = router
        self._limits = router.limits
        # Until the turn has an id, the echo of an injected transcript counts too.
        self._size_limit = self._limits.max_turn_bytes + self._limits.max_frame_bytes
        self.thread_id = thread_id
        self._start = router.request(method, {"threadId": thread_id, **params}, self._on_started)
        self.phase = Phase.RUNNING
        router.attach(thread_id, self)

    def steer(self, text: str, on_verdict: Callable[[bool], None]) -> None:
        """Add input. `on_verdict` learns whether the server accepted it."""
        steer = self.record.add_steer(text)

        def on_reply(reply: Reply) -> None:
            accepted = not isinstance(reply, Exception)
            if accepted and not self.record.has_raw_items and self.outcome is None:
                self.record.entries.append(steer)
            on_verdict(accepted)

        def send() -> None:
            if self.outcome is None and self.phase is Phase.RUNNING:
                params = {"threadId": self.thread_id, "expectedTurnId": self.turn_id}
                self._router.request("turn/steer", {**params, "input": user_input(text)}, on_reply)
            else:
                on_verdict(False)

        if self.turn_id is None and self.outcome is None:
            self._unsent_steers.append(send)
        else:
            send()

    def interrupt(self) -> None:
        """Ask the server to stop. The turn goes on until the server says that it has ended."""
        if self.phase is Phase.UNSENT:
            self._settle(Outcome.INTERRUPTED)
        self._stop_server()

    def fail(self, error: Exception) -> None:
        """End the turn for the caller now, and stop the server's side of it."""
        if self.phase is Phase.UNSENT:
            self._overrule(Outcome.REJECTED, error)
        self._settle(Outcome.FAILED, error)
        self._stop_server()

    def abandon(self) -> None:
        """The caller has left before the end."""
        self._settle(Outcome.FAILED, TurnFailedError("the turn's block was left before its end"))
        self._stop_server()

    def detach(self) -> None:
        """Take no more frames, whether or not the server has ended the turn."""
        if self.thread_id:
            self._router.detach(self.thread_id, self)

    # What the router does.

    def handle(self, frame: Frame, line: bytes) -> None:
        turn_id = frame.params.turn_id
        if turn_id != self.turn_id and turn_id is not None:
            if self.turn_id is not None or self.outcome is not None:
                self._drop(frame)
                return
            self._early.append(line)
        elif self.outcome is not None and frame.method not in _AFTERMATH:
            self._drop(frame)
            return
        elif handler := self.handlers.get(frame.method):
            handler(self, frame, line)
        else:
            self._on_unknown(frame, line)
        self._size += len(line)
        if self._size > self._size_limit:
            self._overflow(f"{self._limits.max_turn_bytes:,} bytes", "max_turn_bytes")

    def lose(self, frame: Frame, error: CodexError) -> None:
        ours = frame.params.turn_id in (None, self.turn_id) or self.turn_id is None
        if ours and frame.method in self.handlers:
            self.fail(error)

    def tick(self, seconds: float) -> None:
        if self._size != self._size_at_tick or self._awaits_caller():
            self._size_at_tick, self._silence = self._size, 0.0
            return
        self._silence += seconds
        if self._silence >= self._limits.stall_timeout:
            reason = f"the turn was silent for {self._limits.stall_timeout:g} s"
            self.fail(UnavailableError(f"{reason}; try again, or raise stall_timeout"))

    def disconnect(self, error: Exception) -> None:
        written = self._router.outbox.written
        if self.outcome is Outcome.COMPLETED and self.calls.last_line > written:
            # The model never got our answers, whatever the server went on to claim.
            self._overrule(Outcome.FAILED, error)
        self.phase = Phase.OVER
        self._settle(Outcome.REJECTED if self._start.line > written else Outcome.FAILED, error)

    # Frames.

    def _on_started(self, reply: Reply) -> None:
        # Without this cycle, a turn's memory is freed at its end and not at the next collection.
        self._start.on_reply = ignore
        if isinstance(reply, Exception):
            if self._start.refused and self.turn_id is None:
                self.phase = Phase.OVER
                self._settle(Outcome.REJECTED, reply)
            self.fail(reply)
            return
        try:
            turn_id = msgspec.json.decode(reply, type=AboutTurn).turn.id
        except msgspec.DecodeError:
            turn_id = None
        if turn_id is None:
            # A compaction is a turn too, but only `turn/started` names it.
            if self.turn_id is None and self._start.method == "turn/start":
                self.fail(ProtocolError("Codex started a turn and did not say its id"))
            return
        self._learn_id(turn_id)
        if turn_id != self.turn_id:
            self.fail(ProtocolError("Codex gave one turn two different ids"))

    def _on_turn_started(self, _: Frame, line: bytes) -> None:
        self._announced = True
        self._learn_id(read_params(line, AboutTurn).turn.id)

    def _learn_id(self, turn_id: str | None) -> None:
        if self.turn_id is not None or turn_id is None:
            return
        self.turn_id = turn_id
        self._size, self._size_limit = 0, self._limits.max_turn_bytes
        early, self._early = self._early, []
        self._router.route(early)
        self._release_steers()

    def _on_error(self, _: Frame, line: bytes) -> None:
        notice = read_params(line, ErrorNotice)
        if notice.will_retry:
            self._on_retry(self._router.redact(notice.error.reason))
        else:
            self._last_error = notice.error

    def _on_turn_completed(self, _: Frame, line: bytes) -> None:
        turn = read_params(line, AboutTurn).turn
        if turn.id not in (None, self.turn_id):
            if self.turn_id is None:
                self._early.append(line)
            return
        stopping, self.phase = self.phase is Phase.STOPPING, Phase.OVER
        self._router.turns_ended += 1
        self._close_requests()
        if turn.status == "completed":
            for item_id in list(self.record.drafts) if self.outcome is None else ():
                self._finish_draft(item_id)
            self._settle(Outcome.COMPLETED)
        elif turn.status != "interrupted":
            self._settle(Outcome.FAILED, turn_failure(turn.error or self._last_error))
        elif stopping:
            self._settle(Outcome.INTERRUPTED)
        else:
            error = TurnFailedError("Codex interrupted the turn unasked; try again", retryable=True)
            self._settle(Outcome.FAILED, error)

    def _on_unknown(self, frame: Frame, line: bytes) -> None:
        """A frame of this turn whose method has no handler."""
        self._drop(frame)

    handlers: ClassVar[dict[str | None, Handler]] = {
        **TurnContent.handlers,
        "turn/started": _on_turn_started,
        "error": _on_error,
        "turn/completed": _on_turn_completed,
    }

    # The steps that those share.

    def _drop(self, frame: Frame) -> None:
        if frame.id is not None:
            self._router.refuse(frame.id, f"{frame.method} is not served")

    def _awaits_caller(self) -> bool:
        return self.calls.waiting

    def _release_steers(self) -> None:
        steers, self._unsent_steers = self._unsent_steers, []
        for send in steers:
            send()

    def _close_requests(self) -> None:
        """Give the server an answer to each request that the caller has left open."""
        self.calls.close()

    def _stop_server(self) -> None:
        if self.phase is not Phase.RUNNING:
            return
        self.phase = Phase.STOPPING
        # The interrupt goes first, or an answer would start another round. Until `turn/started`,
        # Codex refuses one that names the turn. With an empty id it stops whatever runs.
        params = {"threadId": self.thread_id, "turnId": (self._announced and self.turn_id) or ""}
        self._router.request("turn/interrupt", params)
        self._close_requests()

    def _overrule(self, outcome: Outcome, error: Exception | None = None) -> None:
        self.outcome = None
        self._settle(outcome, error)

    def _settle(self, outcome: Outcome, error: Exception | None = None) -> None:
        if self.outcome is None:
            self.outcome, self.error = outcome, error
            if error is not None:
                # Nobody should run a tool for a turn that is known to have failed.
                self.queue = deque(event for event in self.queue if type(event) is not ToolCall)
            early, self._early = self._early, []
            if early:
                self._router.route(early)
            self._release_steers()
        self.wake()
