"""A small chat engine to copy from: many users, slow tools, Stop, and restarts that lose nothing.

    python examples/chat_engine.py chats.db [--model gpt-5.6-terra]

Type lines such as these. Without `--model`, a scripted model answers.

    ada: weather in Oslo
    bob: tell me a story
    bob: /stop

Kill it at any time and run it again: unanswered messages and unfinished tools are taken up. A tool
can therefore run twice, so one with side effects should use its job's id as an idempotency key.
"""

import argparse
import json
import re
import sqlite3
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack, closing
from typing import Any

import trio

from trio_codex import (
    Adapter,
    Box,
    Codex,
    CodexError,
    DynamicTool,
    Event,
    JsonCodec,
    Profile,
    Retry,
    Shim,
    Snapshot,
    Text,
    TextDelta,
    open_adapter,
)
from trio_codex.testing import Call, Pause, Round, Say, ScriptedRequest, open_scripted_model

Json = dict[str, Any]

INSTRUCTIONS = "Each line that you get is JSON: a message of the user, or a tool's result."
WEATHER = DynamicTool(
    "weather",
    "Get the forecast for a city",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)


class Store:
    """Snapshots, and the calls that have no result yet. The two always change together."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.executescript("""
            CREATE TABLE IF NOT EXISTS chats (user TEXT PRIMARY KEY, snapshot TEXT);
            CREATE TABLE IF NOT EXISTS jobs (id INTEGER PRIMARY KEY AUTOINCREMENT, user, call);
        """)

    def snapshots(self) -> dict[str, Snapshot]:
        rows = self._database.execute("SELECT user, snapshot FROM chats")
        return {user: Snapshot.from_json(snapshot) for user, snapshot in rows}

    def jobs(self, user: str) -> dict[int, Json]:
        rows = self._database.execute("SELECT id, call FROM jobs WHERE user = ?", [user])
        return {job: json.loads(call) for job, call in rows}

    def save(
        self, shim: Shim, *, started: Sequence[Json] = (), finished: int | None = None
    ) -> None:
        with self._database as database:
            snapshot = shim.snapshot().to_json()
            database.execute("REPLACE INTO chats VALUES (?, ?)", [shim.key, snapshot])
            database.execute("DELETE FROM jobs WHERE id = ?", [finished])
            rows = [(shim.key, json.dumps(call)) for call in started]
            database.executemany("INSERT INTO jobs (user, call) VALUES (?, ?)", rows)


def printable(text: str) -> str:
    """With control characters, the model's text could drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


class Screen:
    """One terminal for all users. A new line begins whenever the speaker changes."""

    def __init__(self) -> None:
        self._speaker: tuple[str, str] | None = None

    def stream(self, user: str, piece: Text | TextDelta) -> None:
        if self._speaker != (user, piece.message_id):
            self.end_line()
            print(f"to {user}: ", end="")
            self._speaker = user, piece.message_id
        print(printable(piece.text), end="", flush=True)

    def note(self, user: str, text: str) -> None:
        self.end_line()
        print(f"to {user}: [{printable(text)}]", flush=True)

    def end_line(self) -> None:
        if self._speaker:
            print(flush=True)
        self._speaker = None


class Engine:
    """What all chats share."""

    def __init__(
        self, adapter: Adapter, store: Store, nursery: trio.Nursery, tool_seconds: float
    ) -> None:
        self.adapter, self.store, self.nursery = adapter, store, nursery
        self.screen = Screen()
        self._tool_seconds = tool_seconds
        self._chats = {user: Chat(self, user, saved) for user, saved in store.snapshots().items()}

    def receive(self, user: str, text: str) -> None:
        if user not in self._chats:
            self._chats[user] = Chat(self, user, Snapshot())
        if text == "/stop":
            self._chats[user].shim.interrupt()
        else:
            self._chats[user].post({"type": "message", "text": text})

    async def run_tool(self, call: Json) -> str:
        await trio.sleep(self._tool_seconds)
        return f"sunny in {call['arguments']['city']}"


class Chat:
    """One user's conversation. Messages are boxes too, so a snapshot holds the unanswered ones."""

    def __init__(self, engine: Engine, user: str, snapshot: Snapshot) -> None:
        self.shim = Shim(engine.adapter, user, JsonCodec(), snapshot=snapshot, launch=self._launch)
        self._engine = engine
        self._user = user
        self._answering = False
        self._last_message = ""
        self._running_jobs: set[int] = set()
        self._start_jobs()
        self._wake()

    def post(self, box: Json, *, finished: int | None = None) -> None:
        self.shim.record_box(box)
        self._engine.store.save(self.shim, finished=finished)
        self._wake()

    def _wake(self) -> None:
        if not self._answering:
            self._answering = True
            self._engine.nursery.start_soon(self._answer)

    async def _answer(self) -> None:
        screen = self._engine.screen
        try:
            while self.shim.pending_box_count:
                output = await self.shim.infer(on_event=self._show)
                self._engine.store.save(self.shim)
                screen.note(self._user, "stopped" if output.interrupted else "done")
        except CodexError as error:
            # The boxes are back in the queue, and go out with the next one. An engine with longer
            # chats would also drop old turns here: see docs/snapshots.md.
            self.shim.recover()
            screen.note(self._user, f"failed: {error}")
        self._answering = False

    async def _show(self, event: Event) -> None:
        # A message can come whole, with no deltas before it.
        whole = isinstance(event, Text) and event.message_id != self._last_message
        if whole or isinstance(event, TextDelta):
            self._last_message = event.message_id
            self._engine.screen.stream(self._user, event)
        elif isinstance(event, Retry):
            self._engine.screen.note(self._user, "starting over")

    async def _launch(self, wave: list[Text | Box[Json]]) -> None:
        # The snapshot has these calls already, so after a restart the model will not repeat them.
        calls = [item.value for item in wave if isinstance(item, Box)]
        self._engine.store.save(self.shim, started=calls)
        self._start_jobs()

    def _start_jobs(self) -> None:
        for job, call in self._engine.store.jobs(self._user).items():
            if job not in self._running_jobs:
                self._running_jobs.add(job)
                self._engine.nursery.start_soon(self._run_job, job, call)

    async def _run_job(self, job: int, call: Json) -> None:
        result = await self._engine.run_tool(call)
        self._running_jobs.remove(job)
        self.post(JsonCodec.result_box(call, result), finished=job)


def script(request: ScriptedRequest) -> Round:
    """Stands in for a model."""
    if request.round:
        yield Say(text="I will let you know.")
        return
    for box in map(json.loads, request.prompt.splitlines()):
        if box["type"] == "tool_result":
            yield Say("It is ", box["result"], ".")
        elif "weather" in box["text"]:
            yield Call("weather", {"city": box["text"].split()[-1]})
        elif "story" in box["text"]:
            for page in range(1, 1000):
                yield from (Say("Once upon a time, ", f"page {page}."), Pause(0.5))
        else:
            count = sum(text.count('"type":"message"') for _, text in request.messages)
            yield Say("You said ", repr(box["text"]), f". Messages so far: {count}.")


async def read_line() -> str:
    """A thread that waits in the buffered `sys.stdin` would hold its lock while Python exits."""
    line = await trio.to_thread.run_sync(sys.stdin.buffer.raw.readline, abandon_on_cancel=True)
    return line.decode(errors="replace")


async def main(options: argparse.Namespace) -> None:
    async with AsyncExitStack() as stack:
        store = Store(stack.enter_context(closing(sqlite3.connect(options.database))))
        if options.model:
            server = Codex()
        else:
            server = (await stack.enter_async_context(open_scripted_model(script))).server()
        profile = Profile(options.model or "scripted", INSTRUCTIONS, [WEATHER])
        adapter = await stack.enter_async_context(open_adapter(profile, server))

        # At the end of the input, the nursery waits for the last tools and answers.
        async with trio.open_nursery() as nursery:
            engine = Engine(adapter, store, nursery, options.tool_seconds)
            while line := await read_line():
                user, _, text = (part.strip() for part in line.partition(":"))
                if user and text:
                    engine.receive(user, text)
                else:
                    print("type USER: TEXT, or USER: /stop", file=sys.stderr)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("database", help="the SQLite file that holds the chats")
    parser.add_argument("--model", help="a real model, reached with your Codex login")
    parser.add_argument("--tool-seconds", type=float, default=3, help="how slow the tool is")
    try:
        trio.run(main, parser.parse_args())
    except* KeyboardInterrupt:
        pass
