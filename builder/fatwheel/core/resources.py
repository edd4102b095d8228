"""The cores and memory that this process may use, within a container's limits."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

from fatwheel.core.errors import InputError
from fatwheel.core.storage import read_text

_ROOT = Path("/")
# The limit, the usage, and the line of memory.stat that counts what can be reclaimed: v2, then v1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def job_count(requested: int | None) -> int:
    """The most compilers that run at once: -j, or else MAX_JOBS, or else the cores."""
    text = os.environ.get("MAX_JOBS", "").strip()
    if requested or not text:
        return requested or usable_cores()
    if not text.isdecimal() or int(text) == 0:
        raise InputError(f"MAX_JOBS is {text!r}", "set it to 1 or more, or unset it")
    return int(text)


def usable_cores(root: Path = _ROOT) -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [allowed or 1]
    for group in _control_groups(root, "cpu"):
        files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")  # v2's one, or v1's two
        words = [word for name in files for word in read_text(group / name).split()]
        if len(words) == 2 and all(word.isdecimal() for word in words):
            limits.append(math.ceil(int(words[0]) / int(words[1])))
    return min(limits)


def available_memory(root: Path = _ROOT) -> int:
    """In bytes. Where the system does not say, as on macOS, half of what is installed."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = [_number(root / "proc/meminfo", "MemAvailable:") * 1024 or installed // 2]
    for group in _control_groups(root, "memory"):
        for limit_file, usage_file, reclaimable in _MEMORY_FILES:
            if limit := _number(group / limit_file):
                used = _number(group / usage_file) - _number(group / "memory.stat", reclaimable)
                limits.append(max(limit - used, 0))
    return min(limits)


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """This process's group and all above it. A container sees its own group as the topmost."""
    for line in read_text(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            group = Path(name.lstrip("/"))
            yield from (mount / folder for folder in (group, *group.parents))


def _number(file: Path, label: str | None = None) -> int:
    """The file's first word, or the word after `label`; 0 if that is no number."""
    words = read_text(file).split()
    if label:
        words = words[words.index(label) + 1 :] if label in words else []
    return int(words[0]) if words and words[0].isdecimal() else 0
