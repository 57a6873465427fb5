"""What happened in one turn, in model order.

Raw items come in model order, but the requests for their calls overtake each other and text
overtakes them all. So the raw items lay out the entries, and a request later claims its own.
Where a server sends no raw items, entries are laid out as they arrive.
"""

from collections import defaultdict, deque
from collections.abc import Sequence

import msgspec

from .._values.events import Text, TextDelta, ToolCall, ToolResult
from .._values.items import Item


class _Committable(msgspec.Struct, eq=False, gc=False, kw_only=True):
    # Structs, since a burst makes thousands and the garbage collector need never look at them.
    committed: bool = False


class Entry(_Committable):
    """One item of the history. `raw` is `None` if the server has sent none for it."""

    raw: bytes | None


class Aside(Entry):
    """Reasoning or a search: it belongs with the entry after it."""


class Output(Entry):
    """A call's output, as the server recorded it."""


class Input(Entry):
    """The prompt or a steer."""

    text: str
    image_urls: Sequence[str] = ()


class Message(Entry):
    """A message of the model. It is a draft until it has its `event`."""

    index: int
    id: str
    deltas: list[str]
    #: How many of the deltas the caller has been given.
    shown: int = 0
    event: Text | None = None
    #: The entry that has its deltas, if it had to move.
    draft: "Message | None" = None

    def next_preview(self) -> TextDelta:
        self.shown += 1
        return TextDelta(self.id, self.deltas[self.shown - 1])

    def finish(self, text: str, phase: str | None = None) -> Text:
        self.event = Text(text, phase, self.id, self.index)
        return self.event


class Call(Entry):
    """A call of the model. It has an `event` once its request has come and passed the schema."""

    index: int
    call_id: str
    name: str
    arguments: str
    event: ToolCall | None = None
    result: ToolResult | None = None


def _content_key(call_id: str, name: str, arguments: str) -> tuple[str, str, bytes]:
    try:
        return call_id, name, msgspec.json.encode(msgspec.json.decode(arguments), order="sorted")
    except (msgspec.DecodeError, RecursionError):
        return call_id, name, b""


class Record:
    """The entries of one turn."""

    def __init__(self, prompt: Input) -> None:
        self.prompt = prompt
        self.entries: list[Entry] = [prompt]
        self.steers: list[Input] = []
        #: Messages and calls by their index.
        self.produced: list[Message | Call] = []
        #: Unfinished messages by the id that their deltas carry, if they carry one.
        self.drafts: dict[str | None, Message] = {}
        self.has_raw_items = False
        self.unechoed = [prompt]
        #: Raw calls less raw outputs.
        self.outputs_due = 0
        # Call ids can be empty or repeated. Such an id maps to None, and its calls go by content.
        self._unclaimed: dict[str, Call | None] = {}
        self._by_content: defaultdict[tuple[str, str, bytes], deque[Call]] = defaultdict(deque)

    def add_steer(self, text: str) -> Input:
        """It gets its place among the entries when the server echoes it."""
        steer = Input(None, text)
        self.steers.append(steer)
        self.unechoed.append(steer)
        return steer

    def trust_raw_items(self) -> None:
        """Until now an accepted steer was laid out at once, since no echo might ever come."""
        self.has_raw_items = True
        self.entries = [entry for entry in self.entries if entry not in self.steers]

    def add_echo(self, item: Item, raw: bytes) -> Input | None:
        """What `item` echoes. A user message that we did not send is Codex's own, and stays out."""
        texts = {part.text or "" for part in item.content or ()}
        for sent in self.unechoed:
            if sent.text in texts or not sent.text:
                self.unechoed.remove(sent)
                sent.raw = raw
                if sent is not self.prompt:
                    self.entries.append(sent)
                return sent
        return None

    def add_draft(self, item_id: str | None) -> Message:
        draft = self.drafts[item_id] = self._add_message(item_id)
        return draft

    def add_message(
        self, item_id: str | None, text: str, phase: str | None, raw: bytes | None
    ) -> Text | None:
        """The event for a finished message, unless it has been given already."""
        last = self.entries[-1]
        draft = self.drafts.pop(item_id, None) or self.drafts.pop(None, None)
        if draft is None and isinstance(last, Message):
            if "".join(last.deltas).strip() == text.strip():
                # Some gateways give a message a new id when it is done.
                draft = self.drafts.pop(last.id, None)
            if raw and not last.raw and last.event and last.id == item_id:
                last.raw = raw
                return None
        message = draft
        if message is None or (raw and message is not last):
            # The raw item has the last word on the order, and the draft's place stays empty.
            message = self._add_message(draft.id if draft else item_id)
            message.draft = draft
        message.raw = raw
        return message.finish(text, phase)

    def add_output(self, raw: bytes) -> None:
        self.outputs_due -= 1
        self.entries.append(Output(raw))

    def add_raw_call(self, item: Item, raw: bytes) -> None:
        self.outputs_due += 1
        call = self._add_call(raw, item.call_id or "", item.name or "", str(item.arguments))
        if call.call_id not in self._unclaimed:
            self._unclaimed[call.call_id] = call
            return
        for twin in filter(None, (self._unclaimed[call.call_id], call)):
            self._by_content[_content_key(twin.call_id, twin.name, twin.arguments)].append(twin)
        self._unclaimed[call.call_id] = None

    def claim_call(self, call_id: str, name: str, arguments: msgspec.Raw) -> Call:
        """The entry of the call that a request is for."""
        call = self._unclaimed.get(call_id)
        if call is not None and call.name == name:
            del self._unclaimed[call_id]
            return call
        text = str(arguments, "utf-8")
        if twins := self._by_content.get(_content_key(call_id, name, text)):
            return twins.popleft()
        return self._add_call(None, call_id, name, text)

    def _add_message(self, item_id: str | None) -> Message:
        index = len(self.produced)
        message = Message(None, index, item_id or f"message-{index}", [])
        self.entries.append(message)
        self.produced.append(message)
        return message

    def _add_call(self, raw: bytes | None, call_id: str, name: str, arguments: str) -> Call:
        call = Call(raw, len(self.produced), call_id, name, arguments)
        self.entries.append(call)
        self.produced.append(call)
        return call
