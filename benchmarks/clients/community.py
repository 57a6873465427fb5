"""codex-app-server-client's synchronous client, whose answers cost no task each.

Its low-level callbacks scale better than `Thread.run`, which shows every event to every turn.
"""

import os
import shlex
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from codex_app_server_client import SyncCodexAppServer
from codex_app_server_client.types.common import TextInput
from codex_app_server_client.types.threads import ThreadStartParams, TurnStartParams

from benchmarks.stopwatch import measured, read_job, report


def main(job):
    calls, deltas, tokens, ends = defaultdict(list), defaultdict(list), {}, {}

    def answer(_method, params):
        calls[params["threadId"]].append(params["arguments"])
        return job.answer

    def on_delta(_method, event):
        deltas[event.thread_id].append(event.delta)

    def on_usage(_method, event):
        tokens[event.thread_id] = event.token_usage.total.total_tokens

    def by_callbacks(prompt):
        thread_id = client.thread_start(ThreadStartParams(**job.thread)).thread.id
        ends[thread_id] = threading.Event()
        client.turn_start(TurnStartParams(thread_id=thread_id, input=[TextInput(text=prompt)]))
        ends[thread_id].wait()
        return calls[thread_id], "".join(deltas[thread_id]), tokens[thread_id]

    def by_thread_run(prompt):
        thread = server.start_thread(ThreadStartParams(**job.thread))
        result = thread.run(prompt)
        return calls[thread.id], result.streamed_response, result.usage.total.total_tokens

    converse = by_thread_run if job.high_level else by_callbacks
    # It takes an executable, not a command line.
    wrapper = Path.home() / "codex"
    wrapper.write_text(f"#!/bin/sh\ncd {shlex.quote(job.cwd)}\nexec {shlex.join(job.argv)}\n")
    wrapper.chmod(0o700)
    with SyncCodexAppServer(
        str(wrapper),
        env={**os.environ, **job.env},
        opt_out_notification_methods=job.initialize["capabilities"]["optOutNotificationMethods"],
    ) as server:
        client = server.low_level
        client.on_server_request("item/tool/call", answer)
        if not job.high_level:
            client.on_notification("item/agentMessage/delta", on_delta)
            client.on_notification("thread/tokenUsage/updated", on_usage)
            client.on_notification("turn/completed", lambda _, event: ends[event.thread_id].set())
        for prompt in job.warm_up:
            converse(prompt)
        with ThreadPoolExecutor(job.width) as pool, measured():
            results = list(pool.map(converse, [job.prompt] * job.conversations))
    report(results)


if __name__ == "__main__":
    main(read_job())
