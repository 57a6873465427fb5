"""The CPU time and the memory of a process."""

import sys
import time
from contextlib import suppress
from pathlib import Path

import attrs
import psutil


@attrs.frozen
class Cost:
    """What a process has used since its meter was reset."""

    cpu_seconds: float
    peak_memory_bytes: int


class Meter:
    """Watches one process from its start. If the process ends, the last reading stands.

    Linux keeps the peak of memory itself. Elsewhere it is the highest of the readings.
    """

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._zero = 0.0
        self._cost = Cost(0.0, 0)

    def reset(self) -> Cost:
        """Count from now, and return the first reading: no time, and the present memory."""
        self._zero += self.read().cpu_seconds
        self._cost = Cost(0.0, 0)
        with suppress(OSError):
            Path(f"/proc/{self._pid}/clear_refs").write_text("5")
        return self.read()

    def read(self) -> Cost:
        with suppress(OSError, psutil.Error):
            peak = max(_memory(self._pid), self._cost.peak_memory_bytes)
            self._cost = Cost(_cpu_seconds(self._pid) - self._zero, peak)
        return self._cost


if sys.platform == "linux":

    def _cpu_seconds(pid: int) -> float:
        # psutil counts in ticks of 10 ms. This is the clock that clock_getcpuclockid(3) names.
        return time.clock_gettime(~pid << 3 | 2)

    def _memory(pid: int) -> int:
        _, _, rest = Path(f"/proc/{pid}/status").read_bytes().partition(b"VmHWM:")
        return int(rest.split()[0]) << 10 if rest else 0

else:

    def _cpu_seconds(pid: int) -> float:
        times = psutil.Process(pid).cpu_times()
        return times.user + times.system

    def _memory(pid: int) -> int:
        return psutil.Process(pid).memory_info().rss
