"""Measures and limits each task's memory, apart from what earlier tasks have left in its interpreter."""

import contextlib
import os
import re
import resource
from typing import Iterator, NamedTuple, Optional

MEMORY_MIB = int(os.environ.get("SOAM_BRIDGE_TASK_MEMORY") or 0)

_FIGURES = re.compile(rb"VmHWM:\s*(\d+).*?VmRSS:\s*(\d+).*?VmData:\s*(\d+)", re.DOTALL)
_RESET_PEAK = b"5"


class Reading(NamedTuple):
    """The memory of this process at one moment. `allocated` is what the limit counts."""

    peak: int
    resident: int
    allocated: int


class Memory:
    """This process's memory, in bytes, as Linux counts it."""

    def __init__(self, uncounted: int = 0) -> None:
        """`uncounted` is how much of what it holds now is no part of the interpreter itself."""
        self._status = os.open("/proc/self/status", os.O_RDONLY)
        self._clear_refs = -1
        with contextlib.suppress(OSError):
            self._clear_refs = os.open("/proc/self/clear_refs", os.O_WRONLY)
        self._allocated_at_start = max(0, self.read().allocated - uncounted)

    def read(self) -> Reading:
        match = _FIGURES.search(os.pread(self._status, 2**16, 0))
        return Reading(*(int(kib) * 1024 for kib in (match.groups() if match else (0, 0, 0))))

    def count_as_start(self, before: Reading) -> None:
        """Takes all growth since `before` to be part of the interpreter itself."""
        self._allocated_at_start += max(0, self.read().allocated - before.allocated)

    def reset_peak(self) -> Reading:
        # Linux before 4.0 cannot, and peak_between allows for that.
        with contextlib.suppress(OSError):
            os.write(self._clear_refs, _RESET_PEAK)
        return self.read()

    @contextlib.contextmanager
    def limited(self, before: Optional[Reading] = None, preloaded: int = 0) -> Iterator[None]:
        """Gives a task the room that it would have in a new interpreter, after loading `preloaded` bytes."""
        if not MEMORY_MIB:
            yield
            return
        before = before or self.read()
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        limit = MEMORY_MIB * 2**20 + max(0, before.allocated - self._allocated_at_start - preloaded)
        resource.setrlimit(
            resource.RLIMIT_DATA, (limit if soft == resource.RLIM_INFINITY else min(limit, soft), hard)
        )
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def peak_between(before: Reading, after: Reading) -> int:
    return max(0, (after.peak if after.peak > before.peak else after.resident) - before.resident)


def is_over_limit(reading: Reading) -> bool:
    return 0 < MEMORY_MIB * 2**20 < reading.allocated
