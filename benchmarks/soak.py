"""Many conversations on the real binary, with random cancellations and `kill -9`.

    python benchmarks/soak.py [--conversations 10000] [--active 1000] [--kills 10]

It prints its figures, and exits with 1 if one misses its bound. All kills fall in the first half
of the run: a restart resets the server's memory, so only a long life can show that it is flat.
"""

import argparse
import gc
import json
import math
import os
import random
import signal
import sys
import tracemalloc
from collections import deque
from contextlib import suppress
from typing import NamedTuple

import psutil
import trio

from trio_codex import (
    Adapter,
    Box,
    DynamicTool,
    JsonCodec,
    Limits,
    Profile,
    Shim,
    UnavailableError,
    open_adapter,
)
from trio_codex.testing import Call, Round, Say, ScriptedRequest, open_scripted_model

PROFILE = Profile("gpt-5.6-terra", "Be brief.", [DynamicTool("book", "Book", {"type": "object"})])
TURNS = 3
TURN_WITH_CALL = 1
SHIMS_TO_WEIGH = 200
SETTLING_SECONDS = 30

MAX_SERVER_MB = 600
# The cap sets the server's memory, and the default of 1,024 does not fit that budget.
THREADS_IN_BUDGET = 256
MAX_GROWTH_PERCENT = 10
MAX_IDLE_SHIM_BYTES = 5000


class Figure(NamedTuple):
    name: str
    value: float
    bound: float = math.inf


def prompt_of(key: str, turn: int) -> str:
    """A turn's box, as `JsonCodec` renders it, and then its input."""
    return f'{{"box":{turn}}}\n{key} {turn}'


class Witness:
    """The model's script. It checks that each request holds every earlier prompt exactly once."""

    def __init__(self) -> None:
        self.wrong_histories = 0

    def __call__(self, request: ScriptedRequest) -> Round:
        key, turn = request.prompt.split()[-2:]
        prompts = [text for role, text in request.messages if role == "user"]
        self.wrong_histories += prompts != [prompt_of(key, n) for n in range(int(turn) + 1)]
        if int(turn) == TURN_WITH_CALL and request.round == 0:
            return Call("book")
        return Say("answer ", turn)


class Chat:
    """A shim, and an engine's own account of what it must remember."""

    def __init__(self, adapter: Adapter, key: str) -> None:
        self.shim = Shim(adapter, key, JsonCodec(), launch=self._launch)
        self.turns = 0
        self.messages: list[tuple[str, str]] = []
        self.call_ids: list[str] = []

    async def _launch(self, wave: list) -> None:
        self.call_ids += [item.value["call_id"] for item in wave if isinstance(item, Box)]

    def is_intact(self) -> bool:
        snapshot = self.shim.snapshot()
        items = [json.loads(item) for turn in snapshot.turns for item in turn.items]
        messages = [message for turn in snapshot.turns for message in turn.messages]
        call_ids = [item["call_id"] for item in items if item["type"] == "function_call"]
        return (messages, call_ids, snapshot.pending) == (self.messages, self.call_ids, ())


class Soak:
    def __init__(self, adapter: Adapter, options: argparse.Namespace) -> None:
        self.adapter = adapter
        self.options = options
        self.random = random.Random(options.seed)
        self.turns = self.cancelled = self.failed = self.kills = 0
        self.latency = 0.1
        #: The server's megabytes, each with the share of the run that was done by then.
        self.memory: list[tuple[float, float]] = []

    async def run(self, chats: list[Chat]) -> None:
        async with trio.open_nursery() as watchers:
            watchers.start_soon(self._watch_and_kill, len(chats) * TURNS)
            await self.talk(chats)
            watchers.cancel_scope.cancel()

    async def talk(self, chats: list[Chat]) -> None:
        line = deque(chats)

        async def work() -> None:
            while line:
                chat = line.popleft()
                await self._take_turn(chat)
                if chat.turns < TURNS:
                    # At the front it finds its thread loaded, and at the back evicted.
                    self.random.choice([line.appendleft, line.append])(chat)

        async with trio.open_nursery() as workers:
            for _ in range(self.options.active):
                workers.start_soon(work)

    async def _take_turn(self, chat: Chat) -> None:
        shim = chat.shim
        shim.record_box({"box": chat.turns})
        answer = await self._attempt(chat)
        while answer is None and not shim.recover():
            answer = await self._attempt(chat)
        chat.messages.append(("user", prompt_of(shim.key, chat.turns)))
        chat.messages += [("assistant", answer)] if answer else []
        chat.turns += 1
        self.turns += 1

    async def _attempt(self, chat: Chat) -> str | None:
        doomed = self.random.random() < self.options.cancel
        start = trio.current_time()
        with trio.move_on_after(self.random.uniform(0, self.latency) if doomed else math.inf):
            try:
                output = await chat.shim.infer(f"{chat.shim.key} {chat.turns}")
            except UnavailableError:
                self.failed += 1
                return None
            self.latency = trio.current_time() - start
            return output.text
        self.cancelled += 1
        return None

    async def _watch_and_kill(self, total_turns: int) -> None:
        turns_at_kill = 0
        while True:
            await trio.sleep(0.05)
            done = self.turns / total_turns
            with suppress(psutil.NoSuchProcess, ProcessLookupError):
                self.memory.append((done, psutil.Process(self.adapter.pid).memory_info().rss / 1e6))
                due = min(int(2 * done * self.options.kills), self.options.kills)
                restarted = self.adapter.statistics().restarts == self.kills
                if self.kills < due and restarted and self.turns > turns_at_kill:
                    os.kill(self.adapter.pid, signal.SIGKILL)
                    self.kills += 1
                    turns_at_kill = self.turns

    def peak_memory(self, start: float = 0, end: float = 1) -> float:
        return max((size for done, size in self.memory if start <= done <= end), default=math.nan)


async def weigh_idle_shim(soak: Soak) -> float:
    """The bytes that each further conversation adds to this process, less its transcript."""
    gc.collect()
    tracemalloc.start()
    chats = [Chat(soak.adapter, f"weighed-{n}") for n in range(SHIMS_TO_WEIGH)]
    for chat in chats:
        await soak.talk([chat])
    gc.collect()
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    for chat in chats:
        size -= sum(len(item) for turn in chat.shim.snapshot().turns for item in turn.items)
        await chat.shim.aclose()
    return size / SHIMS_TO_WEIGH


def count_resources(adapter: Adapter) -> dict[str, int]:
    server = psutil.Process(adapter.pid)
    return {
        "client descriptors": psutil.Process().num_fds(),
        # Its files are SQLite's, whose small pools fill under load and stay full.
        "server sockets and pipes": server.num_fds() - len(server.open_files()),
        "tasks": trio.lowlevel.current_statistics().tasks_living,
    }


async def resources_gained(adapter: Adapter, before: dict[str, int]) -> dict[str, int]:
    """The server closes a thread's connections some time after it is told to unload it."""
    with trio.move_on_after(SETTLING_SECONDS):
        while True:
            gained = {name: now - before[name] for name, now in count_resources(adapter).items()}
            if max(gained.values()) <= 0:
                break
            await trio.sleep(0.1)
    return gained


async def measure(options: argparse.Namespace) -> list[Figure]:
    witness = Witness()
    limits = Limits(max_loaded_threads=options.max_loaded_threads)
    async with (
        open_scripted_model(witness, record=False) as model,
        open_adapter(PROFILE, model.server(), limits=limits) as adapter,
    ):
        before = count_resources(adapter)
        soak = Soak(adapter, options)
        chats = [Chat(adapter, f"chat-{n}") for n in range(options.conversations)]
        start = trio.current_time()
        await soak.run(chats)
        statistics = adapter.statistics()
        growth = soak.peak_memory(0.85, 1) / soak.peak_memory(0.5, 0.75) - 1
        figures = [
            Figure("seconds", trio.current_time() - start),
            Figure("turns committed", soak.turns),
            Figure("turns cancelled", soak.cancelled),
            Figure("turns failed", soak.failed),
            Figure("kills", soak.kills),
            Figure("restarts", statistics.restarts, soak.kills),
            Figure("evictions", statistics.evictions),
            Figure("reinjections", statistics.reinjections),
            Figure("requests with a wrong history", witness.wrong_histories, 0),
            Figure("conversations not intact", sum(not chat.is_intact() for chat in chats), 0),
            Figure("server peak, MB", soak.peak_memory(), MAX_SERVER_MB),
            Figure("server growth after the last kill, %", 100 * growth, MAX_GROWTH_PERCENT),
        ]
        for chat in chats:
            await chat.shim.aclose()
        gained = await resources_gained(adapter, before)
        figures += [Figure(f"{name} gained", count, 0) for name, count in gained.items()]
        weight = await weigh_idle_shim(soak)
        return [*figures, Figure("idle shim less transcript, bytes", weight, MAX_IDLE_SHIM_BYTES)]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--conversations", type=int, default=10_000)
    parser.add_argument("--active", type=int, default=1000, help="turns at a time")
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--cancel", type=float, default=0.1, help="share of turns to cancel")
    parser.add_argument("--max-loaded-threads", type=int, default=THREADS_IN_BUDGET)
    parser.add_argument("--seed", type=int, default=0)
    missed = False
    for name, value, bound in trio.run(measure, parser.parse_args()):
        verdict = "ok" if value <= bound else "MISSED"
        missed |= verdict != "ok"
        remark = f"  {verdict} (at most {bound:,})" if bound < math.inf else ""
        print(f"{name:<38}{value:>9,.0f}{remark}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
