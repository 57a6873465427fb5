"""Where the client's CPU time goes in a burst of calls."""

from collections import Counter

from benchmarks.options import Options
from benchmarks.tables import announce, table
from benchmarks.trial import run_trial

_WORK = {
    "1,000 sequential calls": {"calls": 1000},
    "100 x 100 calls": {"conversations": 100, "calls": 100},
}
_REST = "Routing, usage, order and the transcript"
_PARTS = {
    "trio's scheduler and epoll": ("trio.",),
    "Reading and writing the pipes": ("trio_codex._servers", "trio_codex._actor"),
    "Splitting and decoding frames": (
        "trio_codex._protocol.lines",
        "trio_codex._protocol.router",
        "trio_codex._values.items",
    ),
    "Validating and answering calls": (
        "trio_codex._protocol.calls",
        "trio_codex._protocol.outbox",
        "trio_codex._values.events",
        "trio_codex._values.schemas",
        "trio_codex._values.tools",
    ),
    "Boxes and output": ("trio_codex._shim", "trio_codex._conversation"),
}


async def profile(options: Options) -> dict[str, str]:
    """The share of each part of the client in its CPU time."""
    columns = []
    for title, workload in _WORK.items():
        announce(f"profile: {title}")
        job = {"workload": workload, "seconds": 1 if options.quick else 8}
        parts = Counter()
        for module, count in (await run_trial("benchmarks.programs.sampled", job)).result.items():
            parts[next((p for p, of in _PARTS.items() if module.startswith(of)), _REST)] += count
        columns.append(parts)
    rows = [[part, *(f"{c[part] / c.total():.0%}" for c in columns)] for part in [*_PARTS, _REST]]
    return {"profile": table(["Share of client CPU", *_WORK], rows)}
