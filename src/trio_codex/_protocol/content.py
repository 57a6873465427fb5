"""What a turn says: its frames become entries of the record, and events for the caller."""

import abc
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, TypeAlias

import msgspec

from .._values.errors import (
    InvalidInputError,
    LimitExceededError,
)
from .._values.events import ReasoningDelta, Retry, ToolResult
from .._values.items import ASIDE_KINDS, Item, decode_item
from .._values.limits import Limits
from .._values.tools import DynamicTool
from .._values.usage import Usage
from .calls import Calls
from .frames import (
    Frame,
    decode_thread_item,
)
from .record import Aside, Input, Message, Record
from .rounds import Counts, read_round, usage_of

Handler: TypeAlias = Callable[[Any, Frame, bytes], None]


class TurnContent(abc.ABC):
    """The part of `TurnMachine` that does not care how the turn starts or ends."""

    _limits: Limits

    def __init__(self, prompt: Input, tools: Iterable[DynamicTool]) -> None:
        self.record = Record(prompt)
        self.calls = Calls(tools)
        #: Events for the caller. A `Message` stands for its next delta.
        self.queue: deque[Any] = deque()
        #: Called whenever there is an event, or either side of the turn has ended.
        self.wake: Callable[[], None] = lambda: None
        self._call_count = 0
        self._usage = Usage()
        # Rounds are added up when somebody asks, which saves a burst a tenth of its time.
        self._rounds: list[Counts | None] = []

    @property
    def usage(self) -> Usage:
        if self._rounds:
            self._usage += usage_of(*self._rounds)
            self._rounds.clear()
        return self._usage

    def next_event(self) -> Any:
        event = self.queue.popleft()
        return event.next_preview() if type(event) is Message else event

    def answer_all(self, result: ToolResult) -> None:
        """From now on, answer each call with `result` as it arrives, and queue no events."""
        self.queue.clear()
        self.calls.answer_all(result)

    @abc.abstractmethod
    def fail(self, error: Exception) -> None: ...

    @abc.abstractmethod
    def _drop(self, frame: Frame) -> None: ...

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
            if record.drafts:
                self._finish_anonymous_draft()
            record.add_raw_call(item, raw)
            self._count_call()
        elif item.type == "function_call_output":
            record.add_output(raw)
        elif item.type != "message":
            self._on_aside(item.type, raw)
        elif item.role == "assistant":
            if text := record.add_message(item.id, item.text, item.phase, raw):
                self._emit(text)
        elif item.role == "user":
            self._check_images(record.add_echo(item, raw), item)

    def _check_images(self, sent: Input | None, echo: Item) -> None:
        """In place of an image that it cannot decode, Codex gives the model an apology."""
        if sent and sent.image_urls:
            kinds = [part.type for part in echo.content or ()]
            if kinds.count("input_image") < len(sent.image_urls) and echo.text != sent.text:
                self.fail(InvalidInputError("Codex cannot decode an image; save it as a plain PNG"))

    def _on_aside(self, kind: str, raw: bytes) -> None:
        if kind in ASIDE_KINDS:
            self.record.entries.append(Aside(raw))

    def _on_item(self, frame: Frame, line: bytes) -> None:
        item = decode_thread_item(frame.params.item)
        if item.type != "agentMessage":
            self._on_other_item(item.type, frame, line)
        elif frame.method == "item/completed" and not self.record.has_raw_items:
            self._emit(self.record.add_message(item.id, str(item.text or ""), item.phase, None))

    @abc.abstractmethod
    def _on_other_item(self, kind: str, frame: Frame, line: bytes) -> None:
        """`item/started` or `item/completed`, for anything but a message of the model."""

    def _on_call(self, frame: Frame, _: bytes) -> None:
        params = frame.params
        if frame.id is None or self.calls.router is None:
            self._drop(frame)
            return
        if self.record.drafts:
            self._finish_anonymous_draft()
        call = self.record.claim_call(params.call_id, params.tool, params.arguments)
        self._emit(self.calls.receive(call, frame.id, params.arguments))
        if call.raw is None:
            self._count_call()

    def _on_round(self, _: Frame, line: bytes) -> None:
        self._rounds.append(counts := read_round(line))
        if self.calls.standing_answer is None:
            self._emit(usage_of(counts))

    def _on_retry(self, reason: str) -> None:
        # The retry writes new items, and the ones that were cut never complete.
        discarded = tuple(draft.id for draft in self.record.drafts.values())
        self.record.drafts.clear()
        self._emit(Retry(reason, discarded))

    handlers: ClassVar[dict[str | None, Handler]] = {
        "item/agentMessage/delta": _on_text_delta,
        "item/reasoning/summaryTextDelta": _on_reasoning_delta,
        "item/reasoning/textDelta": _on_reasoning_delta,
        "rawResponseItem/completed": _on_raw_item,
        "item/started": _on_item,
        "item/completed": _on_item,
        "item/tool/call": _on_call,
        "rawResponse/completed": _on_round,
    }

    def _emit(self, event: object) -> None:
        if self.calls.standing_answer is None:
            self.queue.append(event)
            self.wake()

    def _add_usage(self, usage: Usage) -> None:
        self._usage += usage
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
