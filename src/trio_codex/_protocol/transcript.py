"""A turn's record as items of the transcript."""

from .._values.items import call_item, message_item, output_item
from .record import Aside, Call, Entry, Input, Message, Output, Record


def whole_items(record: Record) -> list[bytes]:
    """A turn that ran to its end: what the server's thread holds, and what it should hold."""
    items = []
    for entry in record.entries:
        if entry.raw is not None:
            items.append(entry.raw)
        elif isinstance(entry, Call):
            items += (_item(entry), _output(entry))
        elif not isinstance(entry, Message) or entry.event:
            items.append(_item(entry))
    return items


def committed_entries(record: Record) -> list[Entry]:
    """The entries of a turn that did not end, up to the last one that is committed."""
    entries = record.entries
    end = next((n for n in range(len(entries), 0, -1) if entries[n - 1].committed), 0)
    return entries[:end]


def partial_items(record: Record) -> list[bytes]:
    """A turn that did not end: its inputs, and the committed messages and calls with outputs."""
    items: list[bytes] = []
    asides: list[bytes] = []
    outputs: list[bytes] = []
    for entry in committed_entries(record):
        if isinstance(entry, Aside):
            asides.append(_item(entry))
            continue
        if isinstance(entry, Input | Output):
            # The server records a round's outputs together, after its last item.
            items += outputs
            outputs.clear()
        if entry.committed or isinstance(entry, Input):
            # Providers refuse reasoning without the very item that followed it.
            items += asides if entry.raw and not isinstance(entry, Input) else ()
            items.append(_item(entry))
            if isinstance(entry, Call):
                outputs.append(_output(entry))
        asides.clear()
    return items + outputs


def _item(entry: Entry) -> bytes:
    match entry:
        case Input(raw=None):
            return message_item("user", entry.text, entry.image_urls)
        case Message(raw=None) if entry.event:
            return message_item("assistant", entry.event.text)
        case Call(raw=None):
            return call_item(entry.call_id, entry.name, entry.arguments)
    assert entry.raw is not None
    return entry.raw


def _output(call: Call) -> bytes:
    return output_item(call.call_id, call.result.text if call.result else "aborted")
