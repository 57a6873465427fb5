"""Flow control for the lines that we write.

The server's inbound queue holds 128 messages, and one that meets a full queue can vanish without a
reply. Answers to calls fill it too, and nothing acknowledges those. So after every `WINDOW` lines
of any kind we write a cheap request, the fence, and nothing more until it has its reply.
"""

from collections import deque
from collections.abc import Callable

WINDOW = 100


class Outbox:
    """Lines wait here for the window. They are numbered from 1, in the order of writing."""

    def __init__(self, make_fence: Callable[[], bytes]) -> None:
        self._make_fence = make_fence
        self._waiting: deque[bytes] = deque()
        self._room = WINDOW
        self._batch = memoryview(b"")
        self.queued = 0
        #: The last line that the window has let through.
        self.released = 0
        #: The last line that the server may have seen.
        self.written = 0

    def put(self, line: bytes) -> int:
        """Queue a line, and return its number."""
        self._waiting.append(line)
        self.queued += 1
        return self.queued

    def peek(self) -> memoryview:
        """The bytes to write now, if any. Tell `advance` how many went out."""
        if not self._batch and self._waiting and self._room:
            count = min(len(self._waiting), self._room)
            lines = [self._waiting.popleft() for _ in range(count)]
            self.released += count
            self._room -= count
            if not self._room:
                lines.append(self._make_fence())
            self._batch = memoryview(b"".join(lines))
        return self._batch

    def advance(self, count: int) -> None:
        # An empty slice would keep the whole batch in memory.
        self._batch = self._batch[count:] or memoryview(b"")
        self.written = self.released

    def lift_fence(self) -> None:
        self._room = WINDOW
