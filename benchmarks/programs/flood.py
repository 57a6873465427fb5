"""A quiet conversation and an idle task, beside a conversation that floods their adapter."""

import gc
import time

import trio

from benchmarks.stopwatch import measured, read_job, report
from benchmarks.trial import check
from trio_codex import JsonCodec, Shim, Subprocess, ToolCall, ToolResult, open_adapter
from trio_codex._load.workload import PROFILE, Workload
from trio_codex.testing import ScriptedServer

_NAP_SECONDS = 0.001


async def ignore(_):
    pass


async def flood(adapter, workload, variant):
    while True:
        launch = ignore if variant == "launch" else None
        async with Shim(adapter, "flood", JsonCodec(), launch=launch) as shim:
            output = await shim.infer("flood", on_event=ignore if variant == "on_event" else None)
        check("the flood", (len(output.boxes), output.text), (workload.calls, workload.text))


async def oversleep(delays):
    while True:
        due = time.perf_counter() + _NAP_SECONDS
        await trio.sleep(_NAP_SECONDS)
        delays.append(time.perf_counter() - due)


async def converse_quietly(adapter):
    """The time from each answer to the next call's event, of which the frame's way is a part."""
    delays, answered = [], None
    async with adapter.conversation("quiet").turn("quiet") as turn:
        async for event in turn:
            if isinstance(event, ToolCall):
                if answered:
                    delays.append(time.perf_counter() - answered)
                await trio.sleep(_NAP_SECONDS)
                answered = time.perf_counter()
                await turn.respond(event, ToolResult(True, "ok"))
    return delays


async def main(job):
    workload, host = Workload(**job.flood), []
    script = {"flood": workload.rounds(), "quiet": Workload(calls=job.samples + 1).rounds()}
    with ScriptedServer(script, record=False) as server:
        del script
        async with open_adapter(PROFILE, Subprocess(server.argv)) as adapter:
            if job.variant == "freeze":
                gc.freeze()
            with measured():
                async with trio.open_nursery() as nursery:
                    if job.flood:
                        nursery.start_soon(flood, adapter, workload, job.variant)
                    nursery.start_soon(oversleep, host)
                    quiet = await converse_quietly(adapter)
                    nursery.cancel_scope.cancel()
    check("samples", len(quiet), job.samples)
    report({"quiet": quiet, "host": host})


if __name__ == "__main__":
    trio.run(main, read_job())
