"""The floor: blocking reads and byte searches. What it takes is the server's time, and the pipe's.

It gets the frames that trio-codex gets, and parses them only once the clock has stopped.
"""

import json
import os
import re
import subprocess
from collections import defaultdict

from benchmarks.stopwatch import measured, read_job, report

_CALL = re.compile(rb'"item/tool/call","id":(\d+)')
_THREAD = re.compile(rb'"result":\{"thread":\{"id":"([^"]+)"')
_END = b'"method":"turn/completed"'


def line(**frame):
    return json.dumps(frame).encode() + b"\n"


def converse(server, job, prompt, count):
    """Run `count` conversations, and return all that the server wrote."""
    start = line(id="thread", method="thread/start", params=job.thread)
    params = {"threadId": "%b", "input": [{"type": "text", "text": prompt}]}
    turn = line(id="turn", method="turn/start", params=params)
    answer = b'{"id":%b,"result":' + json.dumps(job.answer).encode() + b"}\n"
    chunks, rest = [], b""
    started, ended = min(job.width, count), 0
    frames = [start] * started
    while ended < count:
        if frames:
            server.stdin.write(b"".join(frames))
            server.stdin.flush()
        if not (data := server.stdout.read1(1 << 20)):
            raise EOFError("the server has ended")
        chunks.append(data)
        lines, _, rest = (rest + data).rpartition(b"\n")
        ended += lines.count(_END)
        more = min(ended + job.width, count) - started
        started += more
        frames = [answer % id_ for id_ in _CALL.findall(lines)] + [start] * more
        frames += [turn % id_ for id_ in _THREAD.findall(lines)]
    return chunks


def summaries(chunks):
    calls, texts, tokens = defaultdict(list), defaultdict(list), defaultdict(int)
    for frame in map(json.loads, re.findall(rb'(?m)^\{"method".*\n', b"".join(chunks))):
        match frame["method"], frame.get("params"):
            case "item/tool/call", {"threadId": thread, "arguments": arguments}:
                calls[thread].append(arguments)
            case "item/agentMessage/delta", {"threadId": thread, "delta": delta}:
                texts[thread].append(delta)
            case "rawResponse/completed", {"threadId": thread, "usage": usage}:
                tokens[thread] += usage["totalTokens"]
    return [(calls[thread], "".join(texts[thread]), tokens[thread]) for thread in texts]


def main(job):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(job.argv, env={**os.environ, **job.env}, cwd=job.cwd, **pipes) as server:
        server.stdin.write(line(id=0, method="initialize", params=job.initialize))
        server.stdin.flush()
        server.stdout.readline()
        server.stdin.write(line(method="initialized"))
        for prompt in job.warm_up:
            converse(server, job, prompt, 1)
        with measured():
            chunks = converse(server, job, job.prompt, job.conversations)
        server.terminate()
    report(summaries(chunks))


if __name__ == "__main__":
    main(read_job())
