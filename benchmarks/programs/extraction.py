"""Many `run_tool` calls on the real binary: on one adapter, or each on a server of its own."""

from contextlib import AsyncExitStack, nullcontext

import trio

from benchmarks.stopwatch import measured, read_job, report
from trio_codex import Codex, Limits, Provider, Subprocess, open_adapter, run_tool
from trio_codex._load.workload import LOOKUP, PROFILE


async def main(job):
    server, shared, results = Codex(Provider(job.base_url, retries=0)), None, []

    async def extract(prompts):
        for prompt in prompts:
            async with nullcontext(shared) if shared else open_adapter(PROFILE, server) as adapter:
                results.append((await run_tool(adapter, prompt, LOOKUP)).arguments)

    async with AsyncExitStack() as stack:
        if job.mode == "shared":
            shared = await stack.enter_async_context(open_adapter(PROFILE, server))
        elif job.mode == "bare":
            launch = await stack.enter_async_context(server.launch(PROFILE, Limits()))
            server = Subprocess(launch.argv, launch.env, launch.cwd)
        await extract([job.prompt])
        results.clear()
        prompts = iter([job.prompt] * job.count)
        with measured():
            async with trio.open_nursery() as nursery:
                for _ in range(job.width):
                    nursery.start_soon(extract, prompts)
    report(results)


if __name__ == "__main__":
    trio.run(main, read_job())
