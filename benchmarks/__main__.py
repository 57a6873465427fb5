"""Run the benchmarks and print their tables. A wrong output ends the run; a miss does not."""

import argparse
import sys
import time

import trio

from benchmarks import page
from benchmarks.breakdown import profile
from benchmarks.capacity import capacity
from benchmarks.fairness import fairness
from benchmarks.options import Options
from benchmarks.peers import real, scripted
from benchmarks.sharing import sharing
from benchmarks.wide import wide

_SECTIONS = {
    run.__name__: run for run in (scripted, profile, real, sharing, wide, fairness, capacity)
}
_QUICK_NOTE = "_From a `--quick` run._"


def parse_arguments() -> argparse.Namespace:
    summaries = {name: run.__doc__ for name, run in _SECTIONS.items()}
    summaries["peers"] = "Both scripted and real."
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="sections:\n" + "\n".join(f"  {name:10}{text}" for name, text in summaries.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", metavar="SECTION", nargs="*", help="(default: all)")
    parser.add_argument("--quick", action="store_true", help="less work and fewer runs")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--write", action="store_true", help="update docs/performance.md")
    choice.add_argument(
        "--without-official", action="store_true", help="leave out openai-codex, to save time"
    )
    args = parser.parse_args()
    if unknown := set(args.sections) - set(summaries):
        parser.exit(
            2, f"no section is called {min(unknown)!r}; choose from {', '.join(summaries)}\n"
        )
    if "peers" in args.sections:
        args.sections += ["scripted", "real"]
    return args


def main() -> None:
    args = parse_arguments()
    options = Options(args.quick, args.without_official)
    print(page.machine(), end="\n\n", flush=True)
    for name, run in _SECTIONS.items():
        if args.sections and name not in args.sections:
            continue
        start = time.monotonic()
        blocks = trio.run(run, options)
        print(f"  {name} took {time.monotonic() - start:.0f} s\n", file=sys.stderr)
        texts = [block for key, block in blocks.items() if not page.is_chart(key)]
        print(f"## {name}", *texts, sep="\n\n", end="\n\n", flush=True)
        if args.write:
            page.rewrite(page.PAGE, blocks, _QUICK_NOTE if args.quick else "")
            page.rewrite(page.PAGE, {"machine": page.machine()})


if __name__ == "__main__":
    main()
