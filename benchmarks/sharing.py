"""What sharing one server saves."""

import os

from benchmarks.options import Options
from benchmarks.tables import announce, median, ms, table, times, verdict
from benchmarks.trial import check, run_trial
from trio_codex._load.model import open_model
from trio_codex._load.workload import Workload

_TARGET = 10


async def sharing(options: Options) -> dict[str, str]:
    """Concurrent `run_tool` on one adapter, against one server process per call."""
    calls, sample, repeats = (100, 6, 1) if options.quick else (1000, 20, 3)
    lanes = min(sample, 2 * (os.cpu_count() or 1))
    modes = {
        "shared": ("One adapter", calls, calls),
        "adapter": ("An adapter per call", sample, lanes),
        "bare": ("A bare server per call", sample, lanes),
    }
    workload, trials = Workload(calls=1), {mode: [] for mode in modes}
    announce("run_tool")
    async with open_model(workload) as model:
        for mode in [*modes] * repeats:
            _, count, width = modes[mode]
            job = {"mode": mode, "count": count, "width": width}
            job |= {"base_url": model.base_url, "prompt": workload.prompt}
            trial = await run_trial("benchmarks.programs.extraction", job)
            check("arguments", trial.result, workload.arguments * count)
            trials[mode].append(trial)

    rows, shared = [], median(trials["shared"], "wall") / calls
    for mode, (title, count, width) in modes.items():
        wall, *cpu = (median(trials[mode], f) / count for f in ("wall", "client_cpu", "server_cpu"))
        lead = (
            ""
            if mode == "shared"
            else f"{times(wall / shared)}, {verdict(wall / shared >= _TARGET)}"
        )
        rows.append([title, f"{count:,}", f"{width:,}", *map(ms, (wall, *cpu)), lead])
    per_call = ["Wall ms a call", "Client CPU ms", "Server CPU ms"]
    header = ["Servers", "Calls", "At a time", *per_call, f"One adapter's lead (target {_TARGET}x)"]
    return {"sharing": table(header, rows)}
