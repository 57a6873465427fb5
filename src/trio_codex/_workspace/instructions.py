"""The developer instructions of stored threads.

Codex does not keep them. A resumed thread shows the model only what is in its history, and at the
next compaction replaces that with whatever was passed on resume, even nothing. So we keep a copy,
to pass them again and to know when they have changed.
"""

from pathlib import Path

import trio

from .._values.errors import UnavailableError


def change_notice(instructions: str) -> str:
    if not instructions:
        return "The developer instructions given earlier no longer apply."
    return f"These developer instructions replace those given earlier:\n\n{instructions}"


class InstructionStore:
    """A file for each thread that has any, beside the threads in Codex's home."""

    def __init__(self, codex_home: Path) -> None:
        self._folder = trio.Path(codex_home, "trio-codex-instructions")

    async def read(self, thread_id: str) -> str | None:
        try:
            return (await (self._folder / thread_id).read_bytes()).decode(errors="replace")
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self._unusable(error) from None

    async def write(self, thread_id: str, instructions: str) -> None:
        try:
            await self._folder.mkdir(mode=0o700, exist_ok=True)
            await (self._folder / thread_id).write_bytes(instructions.encode())
        except OSError as error:
            raise self._unusable(error) from None

    def _unusable(self, error: OSError) -> UnavailableError:
        reason = f"cannot keep a thread's instructions in {self._folder}: {error}"
        return UnavailableError(f"{reason}; make that folder writable", retryable=False)
