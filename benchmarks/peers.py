"""trio-codex beside the other Python clients, on the same work."""

import functools
from collections.abc import Callable, Sequence

import attrs

from benchmarks.chart import bar_chart
from benchmarks.contenders import (
    COMMUNITY,
    FLOOR,
    OFFICIAL,
    OFFICIAL_HTTPS,
    OURS,
    OURS_HTTPS,
    THREAD_RUN,
    TUNED,
    Contender,
    compete,
    open_real_stage,
    open_scripted_stage,
)
from benchmarks.options import Options
from benchmarks.tables import COST_HEADER, announce, cost_cells, median, table, times, verdict
from benchmarks.trial import Trial
from trio_codex._load.workload import Workload

_PEERS = (OFFICIAL, COMMUNITY, THREAD_RUN)
_ON_SCRIPTED = (OURS, *_PEERS, FLOOR)
_ON_REAL = (OURS, OFFICIAL, COMMUNITY, TUNED, FLOOR, OURS_HTTPS, OFFICIAL_HTTPS)


@attrs.frozen
class Row:
    """A piece of work, and by what factor trio-codex is to beat the best of `rivals` at it."""

    title: str
    workload: Workload
    wall_target: float
    cpu_target: float | None = None
    rivals: tuple[Contender, ...] = _PEERS
    repeats: int = 5
    #: Whether the clock starts with the interpreter.
    cold: bool = False


@attrs.frozen
class Race:
    """Every contender's trials of one row."""

    row: Row
    trials: dict[Contender, list[Trial]]

    def lead(self, figure: str, rivals: Sequence[Contender] = _PEERS) -> float | None:
        """The best rival's median over ours, unless none of them ran."""
        medians = [median(self.trials[rival], figure) for rival in rivals if rival in self.trials]
        return min(medians) / median(self.trials[OURS], figure) if medians else None


async def scripted(options: Options) -> dict[str, str]:
    """The clients' own cost, on a server that costs next to nothing."""
    rows = [
        Row("1,000 sequential calls in one turn", Workload(calls=1000), 1.2, 2),
        Row("100 conversations x 100 calls", Workload(conversations=100, calls=100), 5, 5),
        Row("20,000 deltas", Workload(deltas=20_000), 5, 5),
    ]
    races = [await _race(row, open_scripted_stage, _ON_SCRIPTED, options) for row in rows]
    return _blocks("scripted", races)


async def real(options: Options) -> dict[str, str]:
    """The real binary with the scripted model behind it."""
    calls, chats = (100, 20) if options.quick else (1000, 200)
    row = functools.partial(Row, rivals=(OFFICIAL,))
    sequential, parallel = Workload(calls=calls), Workload(calls=1000, parallel=True)
    crowd = Workload(conversations=chats, concurrency=50)
    rows = [
        row(f"{calls:,} sequential calls in one turn", sequential, 2, repeats=3),
        row(f"{chats} new conversations, one turn each", crowd, 3, repeats=3),
        row("1,000 calls in one response", parallel, 1 / 1.1),
        row("Import, open, first answer", Workload(), 1, cold=True),
    ]
    races = [await _race(row, open_real_stage, _ON_REAL, options) for row in rows]
    return _blocks("real", races)


async def _race(
    row: Row, open_stage: Callable, contenders: Sequence[Contender], options: Options
) -> Race:
    announce(row.title)
    if options.without_official:
        contenders = [each for each in contenders if each.program != OFFICIAL.program]
    repeats = row.repeats // 2 if options.quick else row.repeats
    trials = {contender: [] for contender in contenders}
    async with open_stage(row.workload) as stage:
        for lap in range(repeats):
            # Interleaved, and with a new leader each lap, so that a slow minute hits all alike.
            first = lap % len(contenders)
            for contender in (*contenders[first:], *contenders[:first]):
                trials[contender].append(
                    await compete(contender, stage, row.workload, cold=row.cold)
                )
    return Race(row, trials)


def _blocks(name: str, races: list[Race]) -> dict[str, str]:
    details = [
        ["" if n else race.row.title, contender.name, *cost_cells(trials)]
        for race in races
        for n, (contender, trials) in enumerate(race.trials.items())
    ]
    walls = {
        race.row.title: {each.name: median(trials, "wall") for each, trials in race.trials.items()}
        for race in races
    }
    title = f"Wall time on the {name} server (shorter is better)"
    return {
        f"performance-{name}.svg": bar_chart(title, walls, OURS.name),
        f"{name}-details": table(["Work", "Client", *COST_HEADER], details, labels=2),
        f"{name}-targets": table(
            ["Work", "Lead in wall time", "Lead in client CPU", "Target", "Result"],
            map(_target_cells, races),
        ),
    }


def _target_cells(race: Race) -> list[str]:
    row = race.row
    targets = [("wall", "wall", row.wall_target), ("CPU", "client_cpu", row.cpu_target)]
    wanted, results = [], []
    for label, figure, target in targets:
        if target and (lead := race.lead(figure, row.rivals)):
            wanted.append(f"{target:.2g}x {label}")
            results.append(f"{times(lead)} {verdict(lead >= target)}")
    rival = "the faster peer" if row.rivals == _PEERS else row.rivals[0].name
    leads = times(race.lead("wall")), times(race.lead("client_cpu"))
    goal = f"{', '.join(wanted)} over {rival}" if wanted else ""
    return [row.title, *leads, goal, ", ".join(results)]
