"""Run the benchmarks, and print their tables."""

import argparse

import trio

from benchmarks import peers
from benchmarks.options import Options

SECTIONS = {"scripted": peers.scripted, "real": peers.real}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--without-official", action="store_true")
    args = parser.parse_args()
    for name in args.sections or SECTIONS:
        for block in trio.run(SECTIONS[name], Options(args.quick, args.without_official)).values():
            print(block, end="\n\n", flush=True)


if __name__ == "__main__":
    main()
