"""Raw model items: the JSON of the Responses API's input, kept as bytes."""

from collections.abc import Sequence

import msgspec

encode = msgspec.json.encode

#: What a transcript holds besides messages, calls and their outputs.
ASIDE_KINDS = ("reasoning", "web_search_call")


class Content(msgspec.Struct, gc=False):
    type: str
    text: str | None = None


class Item(msgspec.Struct, gc=False):
    """The fields that we read, of any kind of item."""

    type: str
    id: str | None = None
    role: str | None = None
    phase: str | None = None
    content: list[Content] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | dict[str, object] | None = None
    output: msgspec.Raw = msgspec.Raw()

    @property
    def text(self) -> str:
        return "".join([part.text or "" for part in self.content or ()])


class _Kind(msgspec.Struct):
    type: str


_decode = msgspec.json.Decoder(Item).decode


def decode_item(raw: bytes) -> Item:
    try:
        return _decode(raw)
    except msgspec.ValidationError:
        # A kind that we do not read may use the same names for other things.
        kind = msgspec.json.decode(raw, type=_Kind).type
        if kind in ("message", "function_call", "function_call_output"):
            raise
        return Item(kind)


def message_item(role: str, text: str, image_urls: Sequence[str] = ()) -> bytes:
    kind = "output_text" if role == "assistant" else "input_text"
    content = [{"type": kind, "text": text}] if text or not image_urls else []
    content += [{"type": "input_image", "image_url": url} for url in image_urls]
    return encode({"type": "message", "role": role, "content": content})


def call_item(call_id: str, name: str, arguments: str) -> bytes:
    return encode(
        {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
    )


def output_item(call_id: str, output: str) -> bytes:
    return encode({"type": "function_call_output", "call_id": call_id, "output": output})
