"""openai-codex, through `CodexClient`: its only interface that answers dynamic calls."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from openai_codex.client import CodexClient, CodexConfig
from openai_codex.models import InitializeResponse

from benchmarks.stopwatch import measured, read_job, report


def main(job):
    calls = defaultdict(list)

    def answer(_method, params):
        calls[params["threadId"]].append(params["arguments"])
        return job.answer

    def converse(prompt):
        thread_id = client.thread_start(job.thread).thread.id
        turn_id = client.turn_start(thread_id, prompt).turn.id
        deltas, tokens = [], 0
        while (event := client.next_turn_notification(turn_id)).method != "turn/completed":
            if event.method == "item/agentMessage/delta":
                deltas.append(event.payload.delta)
            elif event.method == "thread/tokenUsage/updated":
                tokens = event.payload.token_usage.total.total_tokens
        client.unregister_turn_notifications(turn_id)
        return calls[thread_id], "".join(deltas), tokens

    config = CodexConfig(launch_args_override=tuple(job.argv), env=job.env, cwd=job.cwd)
    with CodexClient(config, approval_handler=answer) as client:
        if job.initialize:
            client.request("initialize", job.initialize, response_model=InitializeResponse)
            client.notify("initialized")
        else:
            client.initialize()
        for prompt in job.warm_up:
            converse(prompt)
        with ThreadPoolExecutor(job.width) as pool, measured():
            results = list(pool.map(converse, [job.prompt] * job.conversations))
    report(results)


if __name__ == "__main__":
    main(read_job())
