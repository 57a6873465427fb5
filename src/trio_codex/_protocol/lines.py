"""Bytes into lines."""

import io

_HEAD_BYTES = 512


class Oversized(bytes):
    """The head of a line that is past the limit. The rest of it is thrown away as it comes."""


class LineBuffer:
    """Splits a stream at newlines. It scans each byte once, and keeps no more than `limit`."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        # Unlike a bytearray, it becomes bytes without a copy.
        self._partial = io.BytesIO()
        self._skipping = False

    def feed(self, data: bytes) -> list[bytes]:
        """The lines that `data` completes, each with its newline, which counts toward the limit."""
        if self._skipping:
            _, newline, data = data.partition(b"\n")
            self._skipping = not newline
        may_overflow = self._partial.tell() + len(data) > self._limit
        # Unlike `split`, this finds newlines with memchr, which is several times faster.
        lines = io.BytesIO(data).readlines()
        rest = lines.pop() if lines and not data.endswith(b"\n") else b""
        if lines and self._partial.tell():
            self._partial.write(lines[0])
            lines[0] = self._take_partial()
        self._partial.write(rest)
        if may_overflow:
            if self._partial.tell() > self._limit:
                lines.append(self._take_partial())
                self._skipping = True
            lines = [
                Oversized(line[:_HEAD_BYTES]) if len(line) > self._limit else line for line in lines
            ]
        return lines

    def _take_partial(self) -> bytes:
        partial, self._partial = self._partial, io.BytesIO()
        return partial.getvalue()
