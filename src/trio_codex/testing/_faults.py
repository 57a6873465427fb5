"""Steps that only a `ScriptedServer` can play: ways for the server itself to misbehave."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import attrs


@attrs.frozen
class Send:
    """Writes `frame` to stdout: a mapping as JSON, text and bytes as they are.

    `$THREAD` and `$TURN` in it stand for the ids of the turn being played. With `times=None` it
    repeats until the turn is interrupted, while other threads go on.
    """

    frame: Mapping[str, Any] | str | bytes
    newline: bool = attrs.field(default=True, kw_only=True)
    times: int | None = attrs.field(default=1, kw_only=True)


@attrs.frozen
class Exit:
    """The process exits with this code, once it has written the frames of the earlier steps."""

    code: int = 1


@attrs.frozen
class CloseStdin:
    """The process closes its stdin and plays on, so the client's next write fails."""


@attrs.frozen
class Stderr:
    """Writes `size` bytes to stderr. Like the real server, it hangs while nobody drains them."""

    size: int


@attrs.frozen
class Freeze:
    """The process writes the frames of the earlier steps, and never reads or writes again."""


Fault: TypeAlias = Send | Exit | CloseStdin | Stderr | Freeze
