"""The developer instructions of stored threads.

Codex does not keep them. A resumed thread shows the model only what is in its history, and at the
next compaction replaces that with whatever was passed on resume, even nothing. So we keep a copy,
to pass them again and to know when they have changed.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import attrs
import trio

from .._values.errors import UnavailableError


@attrs.frozen
class Instructions:
    """What a thread is loaded with. `text` is `None` if we never gave it any."""

    text: str | None
    #: A message that the model needs: until a compaction, nothing else tells it of a change.
    notice: str | None = None


def _change_notice(text: str | None) -> str:
    if not text:
        return "The developer instructions given earlier no longer apply."
    return f"These developer instructions replace those given earlier:\n\n{text}"


class InstructionStore:
    """A file for each thread that has any, beside the threads in Codex's home.

    A change is a draft until the model has been told. A draft that is left, by a cancellation or a
    crash, means that the model may or may not have been.
    """

    def __init__(self, codex_home: Path) -> None:
        self._folder = trio.Path(codex_home, "trio-codex-instructions")

    async def choose(self, thread_id: str, wanted: str | None) -> Instructions:
        """What the thread goes on with: `wanted` or, for `None`, what it has."""
        with self._explaining():
            in_doubt = await self._draft(thread_id).exists()
            try:
                known = (await (self._folder / thread_id).read_bytes()).decode(errors="replace")
            except FileNotFoundError:
                known = None
        text = known if wanted is None else wanted
        if in_doubt or text != known:
            return Instructions(text or "", _change_notice(text))
        return Instructions(text)

    @asynccontextmanager
    async def changing(self, thread_id: str, text: str) -> AsyncIterator[None]:
        """Keep `text`, if the block that tells the model of it succeeds."""
        draft = self._draft(thread_id)
        with self._explaining():
            await self._folder.mkdir(mode=0o700, exist_ok=True)
            await draft.write_bytes(text.encode())
        yield
        with self._explaining():
            await draft.replace(self._folder / thread_id)

    def _draft(self, thread_id: str) -> trio.Path:
        return self._folder / f"{thread_id}.draft"

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reason = f"cannot keep a thread's instructions in {self._folder}: {error}"
            raise UnavailableError(
                f"{reason}; make that folder writable", retryable=False
            ) from None
