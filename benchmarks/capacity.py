"""How many active conversations one adapter carries, as `trio-codex load` finds it."""

import json

from benchmarks.options import Options
from benchmarks.tables import announce, mb, ms, table
from benchmarks.trial import check, run_trial

_LATENCY_SECONDS = 2
_MOST_P95_SECONDS = 2.5
_STEPS = (100, 200, 400, 600, 800, 1200, 1600, 2400, 3200)


async def capacity(options: Options) -> dict[str, str]:
    """More and more conversations at a model latency of 2 s, until their turns slow down."""
    steps, turns, ramp_up = (_STEPS[:1], 1, 1) if options.quick else (_STEPS, 4, 4)
    rows, carried = [], 0
    for count in steps:
        announce(f"{count:,} conversations")
        argv = f"load --json --conversations {count} --turns {turns} --calls 0".split()
        argv += f"--latency {_LATENCY_SECONDS} --ramp-up {ramp_up}".split()
        trial = await run_trial("benchmarks.programs.command", {"argv": argv})
        report = json.loads(trial.result)
        check("whether any turn completed", report["turns"] > 0, True)
        rows.append(_cells(count, report))
        if report["errors"] or report["turn_seconds"]["p95"] > _MOST_P95_SECONDS:
            break
        carried = count
    header = ["Conversations", "Turn p50 ms", "p95", "p99", "Client CPU ms a turn"]
    header += ["Server CPU ms a turn", "Client MB", "Server MB", "Errors"]
    bound = "at least " if carried == steps[-1] else ""
    summary = (
        f"One adapter carried **{bound}{carried:,} active conversations** with no error and a p95 "
        f"turn of at most {_MOST_P95_SECONDS} s."
    )
    return {"capacity": f"{summary}\n\n{table(header, rows, labels=0)}"}


def _cells(count: int, report: dict) -> list[str]:
    costs = report["client"], report["server"]
    return [
        f"{count:,}",
        *map(ms, report["turn_seconds"].values()),
        *(ms(cost["cpu_seconds"] / report["turns"]) for cost in costs),
        *(mb(cost["peak_memory_bytes"]) for cost in costs),
        f"{sum(report['errors'].values()):,}",
    ]
