"""The measured process's side of a trial. It imports next to nothing."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace


def read_job() -> SimpleNamespace:
    return SimpleNamespace(**json.loads(sys.argv[1]))


def report(value: object) -> None:
    """Tell the harness, and stand still until it has read its meters."""
    print(json.dumps(value), flush=True)
    sys.stdin.readline()


@contextmanager
def measured() -> Iterator[None]:
    """The part of the program that counts."""
    report("ready")
    yield
    report("done")
