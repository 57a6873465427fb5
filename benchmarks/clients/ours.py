"""trio-codex, through `Shim.infer`."""

import trio

from benchmarks.stopwatch import measured, read_job, report
from trio_codex import (
    Codex,
    DynamicTool,
    JsonCodec,
    Profile,
    Provider,
    Shim,
    Subprocess,
    open_adapter,
)


async def main(job):
    (tool,) = job.thread["dynamicTools"]
    tools = [DynamicTool(tool["name"], tool["description"], tool["inputSchema"])]
    profile = Profile(job.thread["model"], job.thread["baseInstructions"], tools)
    if job.base_url:
        server = Codex(Provider(job.base_url, retries=0), env=job.env)
    else:
        server = Subprocess(job.argv)
    outputs = []

    async def converse(prompts):
        for prompt in prompts:
            outputs.append(await Shim(adapter, "bench", JsonCodec()).infer(prompt))

    async with open_adapter(profile, server) as adapter:
        await converse(job.warm_up)
        outputs.clear()
        prompts = iter([job.prompt] * job.conversations)
        with measured():
            async with trio.open_nursery() as nursery:
                for _ in range(job.width):
                    nursery.start_soon(converse, prompts)
    report([summary(output) for output in outputs])


def summary(output):
    tokens = output.usage.input_tokens + output.usage.output_tokens
    return [box["arguments"] for box in output.boxes], output.text, tokens


if __name__ == "__main__":
    trio.run(main, read_job())
