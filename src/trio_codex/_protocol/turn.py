"""One turn's state machine.

A turn has two sides, which end separately. The server's side is a `Phase`:

    UNSENT -> RUNNING -> OVER          by `turn/completed`, a refusal or a lost connection
                 `-> STOPPING -> OVER  after we have sent `turn/interrupt`

The caller's side is an `Outcome`, and it is settled once. `fail` settles it without waiting for the
server, so that a server which ignores the interrupt cannot make anyone hang.

The turn's id comes with `turn/started` or with the reply to `turn/start`, whichever is first.
Frames that come earlier wait for it, since they may belong to another turn.
"""

import enum
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, TypeAlias

import msgspec

from .._values.errors import (
    CodexError,
    InvalidInputError,
    LimitExceededError,
    ProtocolError,
    TurnFailedError,
    UnavailableError,
)
from .._values.events import ReasoningDelta, Retry, ToolCall, ToolResult
from .._values.items import Item, decode_item
from .._values.tools import DynamicTool
from .._values.usage import Usage
from .calls import Calls
from .failures import turn_failure
from .frames import (
    AboutTurn,
    ErrorNotice,
    Frame,
    TurnError,
    decode_thread_item,
    read_params,
    user_input,
)
from .record import Aside, Input, Message, Output, Record
from .rounds import round_usage
from .router import Reply, Router

Handler: TypeAlias = Callable[[Any, Frame, bytes], None]

_TURN_BOUNDARIES = ("turn/started", "turn/completed")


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


class TurnMachine:
    """Frames go in through `handle`, and events come out through `next_event`."""

    def __init__(self, prompt: Input, tools: Iterable[DynamicTool]) -> None:
        self.record = Record(prompt)
        self.calls = Calls(tools)
        self.phase = Phase.UNSENT
        self.outcome: Outcome | None = None
        self.error: Exception | None = None
        self.usage = Usage()
        self.thread_id = ""
        self.turn_id: str | None = None
        #: Events for the caller. A `Message` stands for its next delta.
        self.queue: deque[Any] = deque()
        #: Called whenever there is an event, or either side has ended.
        self.wake: Callable[[], None] = lambda: None
        self._unsent_steers: list[Callable[[], None]] = []
        self._early: list[bytes] = []
        self._last_error = TurnError()
        self._call_count = 0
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

    def next_event(self) -> Any:
        event = self.queue.popleft()
        return event.next_preview() if type(event) is Message else event

    def answer_all(self, result: ToolResult) -> None:
        """From now on, answer each call with `result` as it arrives, and queue no events."""
        self.queue.clear()
        self.calls.answer_all(result)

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
            self.outcome = None
            self._settle(Outcome.REJECTED, error)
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
        elif self.outcome is not None and frame.method not in _TURN_BOUNDARIES:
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
            self.outcome = None
        self.phase = Phase.OVER
        self._settle(Outcome.REJECTED if self._start.line > written else Outcome.FAILED, error)

    # Frames.

    def _on_started(self, reply: Reply) -> None:
        if isinstance(reply, Exception):
            if self._start.refused and self.turn_id is None:
                self.phase = Phase.OVER
                self._settle(Outcome.REJECTED, reply)
            self.fail(reply)
            return
        try:
            turn_id = msgspec.json.decode(reply, type=AboutTurn).turn.id
        except msgspec.DecodeError:
            # A compaction is a turn too, but only `turn/started` names it.
            return
        self._learn_id(turn_id)
        if turn_id != self.turn_id:
            self.fail(ProtocolError("Codex gave one turn two different ids"))

    def _on_turn_started(self, _: Frame, line: bytes) -> None:
        self._learn_id(read_params(line, AboutTurn).turn.id)

    def _learn_id(self, turn_id: str | None) -> None:
        if self.turn_id is not None or turn_id is None:
            return
        self.turn_id = turn_id
        self._size, self._size_limit = 0, self._limits.max_turn_bytes
        early, self._early = self._early, []
        self._router.route(early)
        self._release_steers()

    def _on_text_delta(self, frame: Frame, _: bytes) -> None:
        params = frame.params
        if params.delta is None:
            raise msgspec.DecodeError("a delta has no text")
        draft = self.record.drafts.get(params.item_id)
        if draft is None:
            self._finish_anonymous_draft()
            draft = self.record.add_draft(params.item_id)
        draft.deltas.append(params.delta)
        self._emit(draft)

    def _on_reasoning_delta(self, frame: Frame, _: bytes) -> None:
        self._emit(ReasoningDelta(frame.params.item_id or "", frame.params.delta or ""))

    def _on_raw_item(self, frame: Frame, _: bytes) -> None:
        record, raw = self.record, bytes(frame.params.item)
        item = decode_item(raw)
        if not record.has_raw_items:
            record.trust_raw_items()
        if item.type == "function_call":
            self._finish_anonymous_draft()
            record.add_raw_call(item, raw)
            self._count_call()
        elif item.type == "function_call_output":
            record.entries.append(Output(raw))
        elif item.type != "message":
            self._on_aside(item.type, raw)
        elif item.role == "assistant":
            self._emit(record.add_message(item.id, item.text, item.phase, raw))
        elif item.role == "user":
            self._check_images(record.add_echo(item, raw), item)

    def _check_images(self, sent: Input | None, echo: Item) -> None:
        """In place of an image that it cannot decode, Codex gives the model an apology."""
        if sent and sent.image_urls:
            kinds = [part.type for part in echo.content or ()]
            if kinds.count("input_image") < len(sent.image_urls) and echo.text != sent.text:
                self.fail(InvalidInputError("Codex cannot decode an image; save it as a plain PNG"))

    def _on_aside(self, kind: str, raw: bytes) -> None:
        self.record.entries.append(Aside(raw))

    def _on_item(self, frame: Frame, line: bytes) -> None:
        item = decode_thread_item(frame.params.item)
        if item.type != "agentMessage":
            self._on_other_item(item.type, frame, line)
        elif frame.method == "item/completed" and not self.record.has_raw_items:
            self._emit(self.record.add_message(item.id, str(item.text or ""), item.phase, None))

    def _on_other_item(self, kind: str, frame: Frame, line: bytes) -> None:
        """`item/started` or `item/completed`, for anything but a message of the model."""

    def _on_call(self, frame: Frame, _: bytes) -> None:
        params = frame.params
        if frame.id is None or self.phase is not Phase.RUNNING:
            self._drop(frame)
            return
        self._finish_anonymous_draft()
        call = self.record.claim_call(params.call_id, params.tool, params.arguments)
        self._emit(self.calls.receive(call, frame.id, params.arguments))
        if call.raw is None:
            self._count_call()

    def _on_round(self, _: Frame, line: bytes) -> None:
        self._add_usage(round_usage(line))

    def _on_error(self, _: Frame, line: bytes) -> None:
        notice = read_params(line, ErrorNotice)
        if not notice.will_retry:
            self._last_error = notice.error
            return
        # The retry writes new items, and the ones that were cut never complete.
        discarded = tuple(draft.id for draft in self.record.drafts.values())
        self.record.drafts.clear()
        self._emit(Retry(self._router.redact(notice.error.reason), discarded))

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
        "turn/started": _on_turn_started,
        "item/agentMessage/delta": _on_text_delta,
        "item/reasoning/summaryTextDelta": _on_reasoning_delta,
        "item/reasoning/textDelta": _on_reasoning_delta,
        "rawResponseItem/completed": _on_raw_item,
        "item/started": _on_item,
        "item/completed": _on_item,
        "item/tool/call": _on_call,
        "rawResponse/completed": _on_round,
        "error": _on_error,
        "turn/completed": _on_turn_completed,
    }

    # The steps that those share.

    def _emit(self, event: object) -> None:
        if self.calls.standing_answer is None:
            self.queue.append(event)
            self.wake()

    def _drop(self, frame: Frame) -> None:
        if frame.id is not None:
            self._router.refuse(frame.id, f"{frame.method} is not served")

    def _add_usage(self, usage: Usage) -> None:
        self.usage += usage
        self._emit(usage)

    def _finish_draft(self, item_id: str | None) -> None:
        draft = self.record.drafts.pop(item_id)
        self._emit(draft.finish("".join(draft.deltas)))

    def _finish_anonymous_draft(self) -> None:
        if None in self.record.drafts:
            self._finish_draft(None)

    def _count_call(self) -> None:
        self._call_count += 1
        if self._call_count > self._limits.max_calls_per_turn:
            self._overflow(f"{self._limits.max_calls_per_turn:,} calls", "max_calls_per_turn")

    def _overflow(self, amount: str, limit: str) -> None:
        self.fail(LimitExceededError(f"the turn went past {amount}; ask for less or raise {limit}"))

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
        # The interrupt goes first, or an answer would start another round. With an empty id it
        # stops whatever runs, so we need not wait to learn the id.
        params = {"threadId": self.thread_id, "turnId": self.turn_id or ""}
        self._router.request("turn/interrupt", params)
        self._close_requests()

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
