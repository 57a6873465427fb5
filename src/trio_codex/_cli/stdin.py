"""Standard input, read in a thread so that the wait can be cancelled."""

import io
import os
import sys
import termios
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import trio

from .._values.errors import InvalidInputError

_BRACKETED_PASTE_OFF = "\x1b[?2004l"


async def read_all() -> str:
    """Raises `InvalidInputError` unless it is UTF-8."""
    return await _read(lambda: sys.stdin.buffer.read().decode("utf-8-sig"))


async def read_line(prompt: str) -> str | None:
    """A line without its ending, or `None` at the end. Raises as `read_all` does."""
    try:
        return await _read(lambda: input(prompt))
    except EOFError:
        return None


async def _read(read: Callable[[], str]) -> str:
    try:
        return await trio.to_thread.run_sync(read, abandon_on_cancel=True)
    except UnicodeDecodeError as error:
        raise InvalidInputError(f"standard input is not UTF-8 text: {error}") from None


@contextmanager
def line_input() -> Iterator[str]:
    """Prepare for `read_line`, and give its prompt. On a terminal, lines can be edited."""
    assert isinstance(sys.stdin, io.TextIOWrapper)
    sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict", newline=None)
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        yield ""
        return
    takes_escapes = os.environ.get("TERM", "dumb") != "dumb"
    with suppress(ImportError):
        import readline

        if takes_escapes:
            # Otherwise each line of a pasted text would be a prompt of its own.
            readline.parse_and_bind("set enable-bracketed-paste on")
    modes = termios.tcgetattr(sys.stdin)
    try:
        yield "> "
    finally:
        # A cancelled read leaves the terminal as readline had it, unless it has hung up.
        with suppress(termios.error, OSError):
            termios.tcsetattr(sys.stdin, termios.TCSANOW, modes)
            print(_BRACKETED_PASTE_OFF if takes_escapes else "", flush=True)
