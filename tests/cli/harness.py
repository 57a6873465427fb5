"""Three ways to run a command: in this process, in another, and in a pseudo-terminal."""

import os
import subprocess
import sys
from contextlib import asynccontextmanager, closing

import trio

from trio_codex._cli import parse

COMMAND = [sys.executable, "-m", "trio_codex"]
CTRL_C, CTRL_D = "\x03", "\x04"

_IN_A_TERMINAL = (
    "import os, sys; os.login_tty(0); from trio_codex._cli import main; sys.exit(main())"
)


async def call(*argv):
    """The quick way. Output goes to `capsys`, and errors are raised."""
    args = parse(list(map(str, argv)))
    assert await args.run(args) == 0


async def run(*argv, stdin=b""):
    """The status, stdout and stderr."""
    done = await trio.run_process(
        [*COMMAND, *argv], stdin=stdin, capture_stdout=True, capture_stderr=True, check=False
    )
    return done.returncode, done.stdout.decode(), done.stderr.decode()


@asynccontextmanager
async def start(*argv, command=COMMAND, stream=subprocess.PIPE):
    process = await trio.lowlevel.open_process(
        [*command, *argv], stdin=stream, stdout=stream, stderr=stream
    )
    try:
        yield process
    finally:
        process.terminate()
        with trio.CancelScope(shield=True):
            await process.wait()
            for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                await pipe.aclose()


class Terminal:
    def __init__(self, process, stream):
        self.process = process
        self.stream = stream
        self._unread = b""

    async def type(self, keys):
        await self.stream.send_all(keys.encode())

    async def read_to(self, text):
        """What appears from here to the end of `text`."""
        while text.encode() not in self._unread:
            self._unread += await self.stream.receive_some()
        before, found, self._unread = self._unread.partition(text.encode())
        return (before + found).decode().replace("\r\n", "\n")


@asynccontextmanager
async def open_terminal(*argv):
    ours, theirs = os.openpty()
    command = [sys.executable, "-c", _IN_A_TERMINAL]
    with open(theirs), closing(trio.lowlevel.FdStream(ours)) as stream:
        async with start(*argv, command=command, stream=theirs) as process:
            yield Terminal(process, stream)


def stand_in(path, script):
    """An executable to use in place of Codex."""
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path
