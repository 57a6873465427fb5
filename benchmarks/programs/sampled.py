"""`Shim.infer` on the scripted server, under a sampler of CPU time."""

import signal
import time
from collections import Counter

import trio

from benchmarks.stopwatch import measured, read_job, report
from benchmarks.trial import check
from trio_codex import JsonCodec, Shim, Subprocess, open_adapter
from trio_codex._load.workload import PROFILE, Workload
from trio_codex.testing import ScriptedServer


async def main(job):
    workload, samples = Workload(**job.workload), Counter()

    async def converse():
        output = await Shim(adapter, "profile", JsonCodec()).infer(workload.prompt)
        check("calls", len(output.boxes), workload.calls)

    def sample(_, frame):
        while frame and not frame.f_globals.get("__name__", "").startswith("trio"):
            frame = frame.f_back
        samples[frame.f_globals["__name__"] if frame else "trio"] += 1

    with ScriptedServer(workload.rounds(), record=False) as server:
        async with open_adapter(PROFILE, Subprocess(server.argv)) as adapter:
            signal.signal(signal.SIGPROF, sample)
            signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
            end = time.process_time() + job.seconds
            with measured():
                while time.process_time() < end:
                    async with trio.open_nursery() as nursery:
                        for _ in range(workload.conversations):
                            nursery.start_soon(converse)
            signal.setitimer(signal.ITIMER_PROF, 0)
    report(samples)


if __name__ == "__main__":
    trio.run(main, read_job())
