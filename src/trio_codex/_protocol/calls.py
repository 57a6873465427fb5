"""A turn's tool calls: each is checked against its schema, and answered exactly once."""

from collections.abc import Iterable
from typing import Any

import msgspec

from .._values.errors import InvalidInputError
from .._values.events import ToolCall, ToolCallRejected, ToolResult
from .._values.tools import DynamicTool
from .frames import RequestId, tool_answer
from .record import Call
from .router import Router

_decode = msgspec.json.Decoder().decode


class Calls:
    def __init__(self, tools: Iterable[DynamicTool]) -> None:
        #: Where answers go. Once the server stops taking them, they are only recorded.
        self.router: Router | None = None
        #: If set, the answer to every valid call, given as it arrives.
        self.standing_answer: ToolResult | None = None
        #: The outbox's number for the latest answer.
        self.last_line = 0
        self._tools = {tool.name: tool for tool in tools}
        self._open: dict[int, tuple[Call, RequestId]] = {}
        self._encoded: tuple[ToolResult | None, bytes] = None, b""

    @property
    def waiting(self) -> bool:
        """Whether the server waits for an answer from the caller."""
        return bool(self._open) and self.router is not None

    def receive(
        self, call: Call, request_id: RequestId, encoded: msgspec.Raw
    ) -> ToolCall | ToolCallRejected:
        arguments: Any = call.arguments
        try:
            arguments = _decode(encoded)
        except (ValueError, RecursionError) as error:
            reason: str | None = str(error)
        else:
            tool = self._tools.get(call.name)
            reason = tool.objection(arguments) if tool else f"there is no tool {call.name!r}"
        if reason is not None:
            refusal = ToolResult(False, f"invalid arguments, so the tool did not run: {reason}")
            self._send(call, request_id, refusal)
            return ToolCallRejected(call.call_id, call.name, arguments, reason, call.index)
        call.event = ToolCall(call.call_id, call.name, arguments, call.index)
        if self.standing_answer is None:
            self._open[call.index] = call, request_id
        else:
            self._send(call, request_id, self.standing_answer)
        return call.event

    def unanswered(self, event: ToolCall) -> Call:
        """Raises `InvalidInputError` unless `event` is an open call of this turn."""
        found = self._open.get(event.index)
        if found is None or found[0].event is not event:
            raise InvalidInputError(
                f"the call {event.call_id!r} has been answered already, or is of another turn"
            )
        return found[0]

    def answer(self, event: ToolCall, result: ToolResult) -> None:
        self._send(self.unanswered(event), self._open.pop(event.index)[1], result)

    def answer_all(self, result: ToolResult) -> None:
        """Answer the open calls, and those to come."""
        self.standing_answer = result
        for call, request_id in self._open.values():
            self._send(call, request_id, result)
        self._open.clear()

    def close(self) -> None:
        if self.router is not None:
            for _, request_id in self._open.values():
                self.router.refuse(request_id, "the turn has ended")
        self.router = None

    def _send(self, call: Call, request_id: RequestId, result: ToolResult) -> None:
        call.result = result
        if self.router is not None:
            # A burst gives every call the same answer, which is then encoded once.
            if result is not self._encoded[0]:
                self._encoded = result, tool_answer(result)
            self.last_line = self.router.answer(request_id, self._encoded[1])
