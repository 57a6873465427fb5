"""The file in which a chat is kept."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._values.errors import InvalidInputError
from .._values.snapshot import Snapshot


class SessionFile:
    """Reads the file's `snapshot`, and checks that it can be saved. A new or empty file has none.

    Every failure is an `InvalidInputError` that names the file, and leaves the file as it was.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        # Replacing a link would leave its target behind.
        self._path = Path(os.path.realpath(name))
        with self._failing_to("read"):
            if self._path.exists() and not self._path.is_file():
                raise InvalidInputError("it is not a regular file")
            self._data = self._read()
            self.snapshot = Snapshot.from_json(self._data) if self._data.strip() else None
        with self._failing_to("write"), tempfile.TemporaryFile(dir=self._path.parent):
            if self._path.exists() and not os.access(self._path, os.W_OK):
                raise InvalidInputError("it is read-only")

    def save(self, snapshot: Snapshot) -> None:
        """Replace the file in one step, with one that only its owner can read."""
        if snapshot == self.snapshot:
            return
        data = f"{snapshot.to_json()}\n".encode()
        with self._failing_to("write"):
            if self._read() not in (self._data, b""):
                raise InvalidInputError("another program has changed it; give each chat its own")
            descriptor, draft = tempfile.mkstemp(prefix=".trio-codex-", dir=self._path.parent)
            try:
                with open(descriptor, "wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file)
                os.replace(draft, self._path)
            finally:
                Path(draft).unlink(missing_ok=True)
        self.snapshot, self._data = snapshot, data

    def _read(self) -> bytes:
        try:
            return self._path.read_bytes()
        except FileNotFoundError:
            return b""

    @contextmanager
    def _failing_to(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (OSError, InvalidInputError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise InvalidInputError(f"cannot {verb} the session {self._name}: {cause}") from None
