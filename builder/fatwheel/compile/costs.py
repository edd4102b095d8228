"""In which order jobs run, and how many at once: by what each source took last."""

import json
import math
import statistics
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fatwheel.compile.jobs import Job
from fatwheel.core.storage import write_if_changed

_FORMAT = 1
_GIB = 1 << 30
_BYTES_OF_A_SMALL_FILE = 10_000
_SECONDS_OF_A_BRIEF_JOB = 0.5


class Size(NamedTuple):
    own_bytes: int = 0
    heaviest_header: float = 0  # as header_weight gives it


@dataclass(frozen=True)
class Limits:
    jobs: int
    large: Collection[Job] = ()
    large_at_once: int = 1
    brief: Collection[Job] = ()  # several of these may share a launcher


class Costs:
    def __init__(self, folder: Path, size: Callable[[Job], Size] = lambda _: Size()) -> None:
        self._size = size
        self._file = folder / "costs.json"
        self._known: dict[str, tuple[float, int]] = {}
        with suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
            stored = json.loads(self._file.read_bytes())
            if stored["format"] == _FORMAT:
                self._known = {k: (float(s), int(p)) for k, (s, p) in stored["jobs"].items()}

    def record(self, job: Job, seconds: float, peak: int) -> None:
        self._known[job.title] = (round(seconds, 2), peak)

    def limits(self, jobs: Sequence[Job], most_jobs: int, memory: int) -> Limits:
        """As many jobs as fit in the worst case, with fewer at once of those above the median."""
        peaks = {job: self._peak(job) for job in jobs}
        largest = sorted(peaks.values(), reverse=True)
        usual = statistics.median_low(largest)

        def fits(large: int, total: int) -> bool:
            return sum(largest[:large]) + (total - large) * usual <= memory

        total = max((n for n in range(1, min(most_jobs, len(jobs)) + 1) if fits(1, n)), default=1)
        at_once = max((n for n in range(1, total + 1) if fits(n, total)), default=1)
        return Limits(total, {job for job in jobs if peaks[job] > usual}, at_once)

    def _peak(self, job: Job) -> int:
        return self._known[job.title][1] if job.title in self._known else _usual_peak(job)

    def seconds(self, job: Job) -> float:
        """With no record, only the order matters: much code, for many targets, takes longest."""
        if job.title in self._known:
            return self._known[job.title][0]
        passes = 1 + (1 if job.arch else job.purposes[0].targets)
        size = self._size(job)
        headers = 0 if job.header else size.heaviest_header  # unless they come precompiled
        return passes * (math.sqrt(1 + size.own_bytes / _BYTES_OF_A_SMALL_FILE) + headers)

    def is_brief(self, job: Job) -> bool:
        """Whether starting it is a good part of its cost."""
        if job.title in self._known:
            return self._known[job.title][0] < _SECONDS_OF_A_BRIEF_JOB
        is_small = self._size(job).own_bytes < _BYTES_OF_A_SMALL_FILE
        return is_small and not job.purposes[0].reads_torch

    def save(self) -> None:
        with suppress(OSError):  # a full disk has been reported already
            content = json.dumps({"format": _FORMAT, "jobs": self._known}, sort_keys=True)
            write_if_changed(self._file, content.encode())


def _usual_peak(job: Job) -> int:
    purpose = job.purposes[0]
    return 2 * _GIB if purpose.reads_torch else _GIB if purpose.targets else _GIB // 4
