"""A turn's events, as a person reads them."""

from .._values.events import Event, Retry, Text, TextDelta
from .terminal import remark, show


class ReplyPrinter:
    """Prints a turn's messages: `streamed`, or else each one when it is finished.

    A preview can turn out to be wrong. A person can be told so, but a pipe cannot.
    """

    def __init__(self, *, streamed: bool) -> None:
        self._streamed = streamed
        self._previews: dict[str, list[str]] = {}
        self._in_line = False

    async def on_event(self, event: Event) -> None:
        match event:
            case TextDelta() if self._streamed:
                self._previews.setdefault(event.message_id, []).append(event.text)
                await self._write(event.text)
            case Text():
                preview = "".join(self._previews.pop(event.message_id, ()))
                if not event.text.startswith(preview):
                    await self.note("the model has revised that message")
                await self._write(event.text.removeprefix(preview))
                await self.end_line()
            case Retry():
                void = [self._previews.pop(message_id, None) for message_id in event.discarded]
                action = "discarding that text and retrying" if any(void) else "retrying"
                await self.note(f"{action}: {event.reason}")

    async def note(self, text: str) -> None:
        """Say something that is not the model's, on a line of its own."""
        await self.end_line()
        await remark(f"[{text}]")

    async def end_line(self) -> None:
        if self._in_line:
            await self._write("\n")

    async def _write(self, text: str) -> None:
        if text:
            self._in_line = not text.endswith("\n")
            await show(text, end="")
