"""The state machine of a turn in which Codex uses its own tools. It has no I/O."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import msgspec

from .._protocol.content import Handler
from .._protocol.frames import Frame, RequestId, encode, read_params
from .._protocol.record import Input
from .._protocol.turn import Phase, TurnMachine
from .._values.events import Retry
from .._values.items import decode_item
from .._values.tools import DynamicTool
from .._values.usage import Usage
from .events import RawEvent, ServerWarning, Started, Withdrawn, read_notification
from .items import MISSHAPEN, Compaction, FileChange, FileEdit, Json, read_item
from .meter import Meter
from .requests import REQUEST_METHODS, Request, questions_in, read_request, refusal

# The caller wrote the one, and gets the other as a `ToolCall`.
_ECHOES = ("userMessage", "dynamicToolCall")


class WorkspaceMachine(TurnMachine):
    def __init__(
        self, prompt: Input, tools: Iterable[DynamicTool], on_usage: Callable[[Usage], None]
    ) -> None:
        super().__init__(prompt, tools)
        #: The requests that the caller has yet to deal with. Codex waits on those with an id.
        self._open: dict[Request, RequestId | None] = {}
        self._edits: dict[str, tuple[FileEdit, ...]] = {}
        self._model_spoke = False
        self._on_usage = on_usage

    def resolve(self, request: Request, result: Json) -> bool:
        """Give a request its one answer, and say whether it was still open."""
        if request not in self._open:
            return False
        if (request_id := self._open.pop(request)) is not None:
            self._router.answer(request_id, encode(result))
        return True

    def count_usage(self, meter: Meter, line: bytes) -> None:
        """Count a round, even if the caller has left: it is paid for all the same."""
        if usage := meter.read(line, model_spoke=self._model_spoke):
            self._add_usage(usage)
            self._on_usage(usage)

    def hear_of_command(self, frame: Frame, line: bytes) -> None:
        """Take a command's frame, whichever turn began the command."""
        if frame.params.turn_id != self.turn_id:
            frame = Frame(frame.method, msgspec.structs.replace(frame.params, turn_id=None))
            # It is no sign of life from this turn.
            self._size_at_tick += len(line)
        self.handle(frame, line)

    def uncommitted_steers(self) -> list[str]:
        return [sent.text for sent in self.record.unechoed if sent is not self.record.prompt]

    def disconnect(self, error: Exception) -> None:
        for request in self._blocking():
            self._withdraw(request)
        super().disconnect(error)

    def _on_item_completed(self, frame: Frame, line: bytes) -> None:
        self._on_item(frame, line)
        item = msgspec.json.decode(frame.params.item, type=dict[str, Any])
        if item["type"] == "userMessage":
            raw = bytes(frame.params.item)
            self.record.add_echo(decode_item(raw), raw)
        elif item["type"] == "agentMessage":
            try:
                questions = questions_in(item)
            except MISSHAPEN:
                # The message's text has the questions too.
                return
            if questions:
                self._open[questions] = None
                self._emit(questions)

    def _on_other_item(self, kind: str, frame: Frame, line: bytes) -> None:
        if kind in _ECHOES:
            return
        item = read_item(msgspec.json.decode(frame.params.item))
        if isinstance(item, FileChange):
            self._edits[item.id] = item.edits
        self._emit(Started(item) if frame.method == "item/started" else item)

    def _on_request(self, frame: Frame, line: bytes) -> None:
        if frame.id is None or frame.method is None:
            return
        try:
            request = read_request(frame.method, read_params(line, dict), self._edits)
        except MISSHAPEN as error:
            raise msgspec.DecodeError(f"{frame.method} cannot be read: {error!r}") from None
        if self.phase is Phase.RUNNING:
            self._open[request] = frame.id
            self._emit(request)
        else:
            self._router.answer(frame.id, encode(refusal(request)))

    def _on_resolved(self, _: Frame, line: bytes) -> None:
        resolved = read_params(line, dict).get("requestId")
        for request in self._blocking():
            if self._open[request] == resolved:
                self._withdraw(request)

    def _on_unknown(self, frame: Frame, line: bytes) -> None:
        if frame.id is None and frame.method is not None:
            event = read_notification(frame.method, read_params(line, dict))
            if isinstance(event, ServerWarning):
                # A warning about a failed connection quotes the provider's refusal.
                event = ServerWarning(self._router.redact(event.message))
            self._emit(event)
        else:
            self._drop(frame)

    handlers: ClassVar[dict[str | None, Handler]] = {
        **TurnMachine.handlers,
        **dict.fromkeys(REQUEST_METHODS, _on_request),
        "item/completed": _on_item_completed,
        "serverRequest/resolved": _on_resolved,
    }

    def _emit(self, event: object) -> None:
        match event:
            case RawEvent() | ServerWarning() | Retry() | Started(Compaction()):
                pass
            case _:
                self._model_spoke = True
        super()._emit(event)

    def _awaits_caller(self) -> bool:
        return bool(self._blocking()) or super()._awaits_caller()

    def _close_requests(self) -> None:
        super()._close_requests()
        for request in self._blocking():
            self._withdraw(request)

    def _blocking(self) -> list[Request]:
        return [request for request, id in self._open.items() if id is not None]

    def _withdraw(self, request: Request) -> None:
        self.resolve(request, refusal(request))
        self._emit(Withdrawn(request))
