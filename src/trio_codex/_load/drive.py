"""Runs a workload through shims, as a chat engine would."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import trio

from .._conversation.adapter import Adapter
from .._nursery import open_hidden_nursery
from .._shim.boxes import JsonCodec
from .._shim.shim import Shim
from .._values.errors import CodexError
from .._values.events import Event, Retry
from .._values.text import MAX_PROMPT_CHARACTERS
from .._values.usage import Usage
from .meter import Cost, Meter
from .report import Percentiles, Report
from .workload import LOOKUP, Workload

_READING_SECONDS = 0.25


async def drive(
    adapter: Adapter, workload: Workload, on_turn: Callable[[], None] = lambda: None
) -> Report:
    """`on_turn` is called as each turn ends. A failed turn is counted, and the run goes on."""
    return await _Run(adapter, workload, on_turn).measure()


def most_calls_with_results(workload: Workload) -> int:
    """How many calls a turn can make, if their results are to fit the next prompt."""
    box = JsonCodec().box_text(_result_of({"call_id": "x" * 64, "name": LOOKUP.name}))
    return (MAX_PROMPT_CHARACTERS - len(workload.prompt)) // (len(box) + 1)


def _result_of(call: dict[str, Any]) -> dict[str, Any]:
    return JsonCodec.result_box(call, {"orders": []})


class _Run:
    def __init__(self, adapter: Adapter, workload: Workload, on_turn: Callable[[], None]) -> None:
        self._adapter = adapter
        self._workload = workload
        self._on_turn = on_turn
        self._first_tokens: list[float] = []
        self._turns: list[float] = []
        self._calls = 0
        self._errors: Counter[str] = Counter()
        self._reasons: dict[str, str] = {}
        self._client = Meter(os.getpid())
        self._servers = {adapter.pid: Meter(adapter.pid)}

    async def measure(self) -> Report:
        for meter in self._client, *self._servers.values():
            meter.reset()
        workload, start = self._workload, trio.current_time()
        numbers = iter(range(workload.conversations))
        async with open_hidden_nursery() as background:
            background.start_soon(self._keep_reading)
            async with trio.open_nursery() as lanes:
                for lane in range(workload.width):
                    lanes.start_soon(self._lane, workload.ramp_up * lane / workload.width, numbers)
        seconds = trio.current_time() - start
        client, server = self._read_meters()
        return Report(
            seconds=seconds,
            turns=len(self._turns),
            calls=self._calls,
            turns_per_second=len(self._turns) / seconds,
            calls_per_second=self._calls / seconds,
            first_token_seconds=Percentiles.of(self._first_tokens),
            turn_seconds=Percentiles.of(self._turns),
            client=client,
            server=server,
            errors=dict(self._errors.most_common()),
            reasons=self._reasons,
        )

    async def _lane(self, delay: float, numbers: Iterator[int]) -> None:
        await trio.sleep(delay)
        for number in numbers:
            async with Shim(self._adapter, f"load-{number}", JsonCodec()) as shim:
                for _ in range(self._workload.turns):
                    await self._turn(shim)
                    self._on_turn()

    async def _turn(self, shim: Shim[dict[str, Any]]) -> None:
        first_token: list[float] = []

        async def on_event(event: Event) -> None:
            if not first_token and not isinstance(event, Retry | Usage):
                first_token.append(trio.current_time() - start)

        start = trio.current_time()
        try:
            output = await shim.infer(self._workload.prompt, on_event=on_event)
        except CodexError as error:
            self._errors[type(error).__name__] += 1
            self._reasons.setdefault(type(error).__name__, str(error))
            shim.recover()
            return
        self._turns.append(trio.current_time() - start)
        self._first_tokens += first_token
        self._calls += len(output.boxes)
        shim.record_boxes(map(_result_of, output.boxes))

    async def _keep_reading(self) -> None:
        """A server that has died cannot be asked what it used."""
        while True:
            await trio.sleep(_READING_SECONDS)
            self._read_meters()

    def _read_meters(self) -> tuple[Cost, Cost]:
        self._servers.setdefault(self._adapter.pid, Meter(self._adapter.pid))
        servers = [meter.read() for meter in self._servers.values()]
        cpu = sum(cost.cpu_seconds for cost in servers)
        return self._client.read(), Cost(cpu, max(cost.peak_memory_bytes for cost in servers))
