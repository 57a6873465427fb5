"""A Python module in a process of its own, so that its CPU time is not its parent's."""

import json
import os
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from .._nursery import open_hidden_nursery
from .._servers.process import ServerProcess, open_process
from .._values.errors import UnavailableError

_GRACE_SECONDS = 2.0


class Child:
    """It gets its job as JSON in `sys.argv[1]`, and reports in lines of JSON."""

    def __init__(self, module: str, process: ServerProcess) -> None:
        self.pid = process.pid
        self._module = module
        self._process = process
        self._unread = bytearray()

    async def receive(self) -> Any:
        """The next report. Raises `UnavailableError` if the child ends first."""
        while (end := self._unread.find(b"\n")) < 0:
            if not (data := await self._process.read()):
                await self._process.wait()
                raise UnavailableError(f"{self._module} failed: {self._process.stderr_tail()}")
            self._unread += data
        line, self._unread = self._unread[:end], self._unread[end + 1 :]
        return json.loads(line)

    def resume(self) -> None:
        """Give a line to a child that waits for one."""
        os.write(self._process.stdin, b"\n")


@asynccontextmanager
async def open_child(
    module: str, job: object, env: Mapping[str, str] | None = None
) -> AsyncIterator[Child]:
    """Run `module`. Leaving the block closes its input, and then ends its process group."""
    argv = [sys.executable, "-P", "-m", module, json.dumps(job)]
    async with (
        open_process(argv, env, None, _GRACE_SECONDS) as process,
        open_hidden_nursery() as nursery,
    ):
        nursery.start_soon(process.drain_stderr)
        yield Child(module, process)
