"""One `trio-codex` command, from its imports to its end."""

import io
from contextlib import redirect_stdout, suppress

from benchmarks.stopwatch import measured, read_job, report

if __name__ == "__main__":
    output = io.TextIOWrapper(io.BytesIO(), write_through=True)
    with measured(), redirect_stdout(output), suppress(SystemExit):
        from trio_codex._cli import main

        main(read_job().argv)
    report(output.buffer.getvalue().decode())
