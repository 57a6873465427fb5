import subprocess
import sys

import pytest

from trio_codex import UnavailableError
from trio_codex._load.child import open_child
from trio_codex._load.meter import Meter
from trio_codex._load.report import Percentiles

GROWS_WHEN_TOLD = "print(flush=True); input(); kept = b'x' * 50_000_000; print(flush=True); input()"


def test_percentiles_are_samples():
    assert Percentiles.of(range(200, 0, -1)) == Percentiles(100, 190, 198)
    assert Percentiles.of([7]) == Percentiles(7, 7, 7)
    assert Percentiles.of([]) is None


def test_a_meter_follows_another_process_and_keeps_its_last_reading():
    argv = [sys.executable, "-c", GROWS_WHEN_TOLD]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        child.stdout.readline()
        meter = Meter(child.pid)
        before = meter.reset()
        child.stdin.write(b"\n")
        child.stdout.readline()
        after = meter.read()
        child.kill()
    assert after.peak_memory_bytes - before.peak_memory_bytes > 45_000_000
    assert after.cpu_seconds > before.cpu_seconds
    assert meter.read() == after


async def test_a_child_that_fails_says_why():
    with pytest.raises(UnavailableError, match="No module named absent"):
        async with open_child("absent", None) as child:
            await child.receive()
