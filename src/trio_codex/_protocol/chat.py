"""A turn whose history we own: it can be cut short or committed in part, and is locked down."""

from collections.abc import Iterable
from typing import ClassVar

from .._values.errors import InvalidInputError, ProtocolError, TurnFailedError
from .._values.events import Text, ToolCall, ToolResult
from .._values.profile import Profile
from .._values.usage import Usage
from .content import Handler
from .frames import Frame, read_params
from .record import Call, Input, Message
from .rounds import usage_of
from .transcript import committed_entries, partial_items, whole_items
from .turn import Outcome, TurnMachine

# Items that only Codex's own tools and habits produce: raw kinds, then those of `item/started`.
_BUILT_IN = frozenset({
    "local_shell_call", "custom_tool_call", "tool_search_call", "image_generation_call",
    "web_search_call", "compaction", "context_compaction",
    "commandExecution", "fileChange", "mcpToolCall", "collabAgentToolCall", "imageView",
    "imageGeneration", "webSearch", "contextCompaction",
})  # fmt: skip
_BUILT_IN_BUT_SEARCH = _BUILT_IN - {"web_search_call", "webSearch"}


class ChatMachine(TurnMachine):
    def __init__(self, prompt: Input, profile: Profile) -> None:
        super().__init__(prompt, profile.tools)
        self._forbidden = _BUILT_IN_BUT_SEARCH if profile.web_search else _BUILT_IN
        self._whole = False

    def interrupt(self) -> None:
        """End the turn now, at what the caller has seen.

        Codex would keep neither partial text nor, for certain, the last answers. So we do not wait
        for it, and the thread is not used again.
        """
        usage = [event for event in self.queue if type(event) is Usage]
        if self.outcome is Outcome.INTERRUPTED or (self.outcome and len(usage) == len(self.queue)):
            return
        unseen = {event.index for event in self.queue if type(event) is Text}
        self.queue.clear()
        self.queue.extend(usage)
        if self.error is not None:
            return
        drafts = set(self.record.drafts.values())
        for message in self.record.produced:
            if not isinstance(message, Message) or message.committed:
                continue
            if message in drafts or message.index in unseen:
                # A caller who takes no events is given all that has come.
                draft = message.draft or message
                text = "".join(draft.deltas[: None if self.calls.standing_answer else draft.shown])
                message.raw = message.event = None
                if text:
                    self._emit(message.finish(text))
        self._overrule(Outcome.INTERRUPTED)
        self._stop_server()

    def output(self) -> list[Text | ToolCall]:
        """The messages and accepted calls that the ended turn stands for, in model order."""
        entries: Iterable[Message | Call] = self.record.produced
        if self.outcome is Outcome.INTERRUPTED:
            entries = [entry for entry in entries if isinstance(entry, Message) or entry.result]
        return [entry.event for entry in entries if entry.event]

    def commit(self, events: Iterable[Text | ToolCall], result: ToolResult | None = None) -> None:
        """Commit the prompt and `events`. Calls that have no answer yet get `result`."""
        entries = [self._entry_of(event) for event in events]
        self.record.prompt.committed = True
        for entry in entries:
            entry.committed = True
            if isinstance(entry, Call):
                entry.result = entry.result or result

    def commit_output(self) -> None:
        self._whole = self.outcome is not Outcome.INTERRUPTED and not self.record.outputs_due
        self.commit(() if self._whole else self.output())

    def committed_items(self) -> list[bytes]:
        return whole_items(self.record) if self._whole else partial_items(self.record)

    def uncommitted_steers(self) -> list[str]:
        if not self.record.steers:
            return []
        committed = set(self.record.entries if self._whole else committed_entries(self.record))
        return [steer.text for steer in self.record.steers if steer not in committed]

    def matches_thread(self) -> bool:
        """Whether the server's thread holds exactly what is committed."""
        record = self.record
        if not self._whole or self.uncommitted_steers():
            return False
        return not record.has_raw_items or all(e.raw for e in record.produced if e.event)

    def _entry_of(self, event: Text | ToolCall) -> Message | Call:
        for entry in self.record.produced[event.index : event.index + 1]:
            if entry.event is event:
                return entry
        raise InvalidInputError(f"{type(event).__name__} {event.index} is not of this turn")

    def _settle(self, outcome: Outcome, error: Exception | None = None) -> None:
        if outcome is Outcome.COMPLETED and self.outcome is None and not self.usage.rounds:
            # A server without raw events reports no round, which is not the same as no cost.
            self._add_usage(usage_of(None))
        super()._settle(outcome, error)

    def _on_aside(self, kind: str, raw: bytes) -> None:
        super()._on_aside(kind, raw)
        self._forbid(kind)

    def _on_other_item(self, kind: str, frame: Frame, line: bytes) -> None:
        self._forbid(kind)

    def _forbid(self, kind: str) -> None:
        if kind in self._forbidden:
            reason = f"the turn used a built-in feature of Codex ({kind}) that it was not given"
            self.fail(ProtocolError(f"{reason}; run `trio-codex doctor`"))

    def _on_reroute(self, _: Frame, line: bytes) -> None:
        notice = read_params(line, dict)
        models = f"from {notice.get('fromModel')} to {notice.get('toModel')}"
        reason = f"the turn was rerouted {models} ({notice.get('reason')})"
        self.fail(TurnFailedError(f"{reason}; choose that model yourself if you accept it"))

    handlers: ClassVar[dict[str | None, Handler]] = {
        **TurnMachine.handlers,
        "model/rerouted": _on_reroute,
    }
