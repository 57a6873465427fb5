import os
import signal

import pytest

from trio_codex import Subprocess, open_adapter
from trio_codex._load.drive import drive
from trio_codex._load.workload import PROFILE, Workload
from trio_codex.testing import ScriptedServer


@pytest.mark.parametrize(
    ("calls", "parallel", "steps"), [(0, True, [1]), (3, False, [1, 1, 1, 1]), (3, True, [3, 1])]
)
def test_calls_share_a_round_only_if_parallel(calls, parallel, steps):
    assert list(map(len, Workload(calls=calls, parallel=parallel).rounds())) == steps


def test_the_latency_comes_before_every_round():
    assert [steps[0].until for steps in Workload(calls=2, latency=1.5).rounds()] == [1.5] * 3


async def test_it_keeps_to_the_concurrency_and_sends_results_in_the_next_turn():
    workload, loaded = Workload(conversations=7, turns=2, calls=1, concurrency=3), []
    with ScriptedServer(workload.rounds()) as server:
        async with open_adapter(PROFILE, Subprocess(server.argv)) as adapter:
            report = await drive(
                adapter, workload, lambda: loaded.append(adapter.statistics().loaded_threads)
            )
        starts = [frame for frame in server.received() if frame.get("method") == "turn/start"]
    assert (report.turns, report.calls, len(loaded), max(loaded)) == (14, 14, 14, 3)
    assert sum("tool_result" in start["params"]["input"][0]["text"] for start in starts) == 7


async def test_it_goes_on_after_the_server_dies():
    workload, killed = Workload(turns=4), []

    def kill_once():
        if not killed:
            killed.append(adapter.pid)
            os.kill(adapter.pid, signal.SIGKILL)

    with ScriptedServer(workload.rounds()) as server:
        async with open_adapter(PROFILE, Subprocess(server.argv)) as adapter:
            report = await drive(adapter, workload, kill_once)
            assert adapter.statistics().restarts == 1
    # The turn after the kill fails or not, as the death is noticed before or after its start.
    assert (report.turns, report.errors) in [(4, {}), (3, {"UnavailableError": 1})]
