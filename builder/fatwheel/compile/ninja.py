"""Ninja runs the jobs. Their receipts have already told which are out of date."""

import marshal
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import ninja

from fatwheel.compile import launch
from fatwheel.compile.costs import Limits
from fatwheel.compile.jobs import Job, Kind
from fatwheel.compile.paths import temporary_folder
from fatwheel.core.errors import BuildError, UnavailableError
from fatwheel.core.faults import own_words
from fatwheel.core.process import log, start

# A short compile spends a fifth of its time on page faults. A heap of huge pages halves them.
_TUNABLES = ("hugetlb=1", f"top_pad={16 << 20}", f"mmap_threshold={32 << 20}")
_MALLOC = {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{setting}" for setting in _TUNABLES)}
_SHARES_PER_CORE, _MOST_IN_A_SHARE = 8, 20
# As gcc, clang, nvcc and the shell between them say it.
_OUT_OF_MEMORY = re.compile(
    r"Killed signal terminated|terminated with signal 9|unable to execute command: Killed"
    r"|died due to signal 9|^Killed$|\d Killed  |[Oo]ut of memory|memory exhausted|std::bad_alloc"
    r"|Cannot allocate memory",
    re.M,
)


@dataclass(frozen=True)
class Finished:
    status: int  # negative for a signal
    output: str
    seconds: float
    peak: int  # bytes, of the largest process among the tool and its children


def run_jobs(
    jobs: Sequence[Job], folder: Path, limits: Limits
) -> Generator[tuple[Job, Finished], None, None]:
    """Yield each job as it ends, and go on after failures. Closing this stops the compilers."""
    for job in jobs:
        _write_order(job)
    by_name, remarks = {job.home.folder.name: job for job in jobs}, []
    with _started(jobs, folder, limits) as process:
        for line in map(os.fsdecode, process.stdout or ()):
            if line.startswith(launch.REPORT_MARK):
                _, name, report = line.split()
                status, output, seconds, peak = marshal.loads(bytes.fromhex(report))
                text = output.decode(errors="replace")
                yield by_name.pop(name), Finished(status, text, seconds, peak)
            else:
                remarks.append(line)
        process.wait()
    if process.returncode < 0 or len(by_name) == len(jobs):
        message = f"ninja stopped with status {process.returncode}\n{''.join(remarks[-10:])}"
        raise BuildError(message.rstrip(), "run the same command again")


def _program() -> str:
    """In pip's isolated builds the package does not know its own program, which is on PATH."""
    found = shutil.which("ninja", path=ninja.BIN_DIR) or shutil.which("ninja")
    if found is None:
        raise UnavailableError("the program ninja is not on PATH", "run `pip install ninja`")
    return str(Path(found).absolute())


@contextmanager
def _started(
    jobs: Sequence[Job], folder: Path, limits: Limits
) -> Iterator[subprocess.Popen[bytes]]:
    lifeline, held = os.pipe()
    with os.fdopen(lifeline), os.fdopen(held, "w") as holder:
        launcher = shlex.join([sys.executable, "-I", "-S", launch.__file__, str(lifeline)])
        _write_manifest(folder, _statements(jobs, launcher, limits))
        command = [_program(), "--quiet", "-k", "0", "-j", str(limits.jobs)]
        with start(command, cwd=folder, pass_fds=[lifeline]) as process:
            try:
                yield process
            finally:
                holder.close()
                process.terminate()


def _write_order(job: Job) -> None:
    for file, text in job.files.items():
        file.write_text(text)
    if job.screen:
        job.screen.memo.parent.mkdir(exist_ok=True)
    for command in (*job.before, job.shortcut or job.command):
        log(command, job.paths.project)
    malloc = _MALLOC if job.compiler and job.compiler.works_in_the_heap else {}
    order = {
        "folder": str(job.paths.project),
        "environment": {**malloc, **job.environment, "TMPDIR": temporary_folder(job.home.scratch)},
        "before": [list(step) for step in job.before],
        "command": list(job.command),
        "shortcut": list(job.shortcut),
        "screen": job.screen and (list(job.screen.command), str(job.screen.memo)),
        "header": str(job.header.output) if job.header else "",
        "header_flags": list(job.header_flags),
        "made": str(job.home.scratch / job.output.name),
        "output": str(job.output),
        "is_optional": job.kind is Kind.HEADER,
    }
    (job.home.scratch / ".order").write_bytes(marshal.dumps(order))


def _write_manifest(folder: Path, statements: Iterable[str]) -> None:
    (folder / ".ninja_log").unlink(missing_ok=True)  # it has not heard of cached objects
    (folder / "build.ninja").write_bytes(os.fsencode("\n".join(statements) + "\n"))


def _statements(jobs: Sequence[Job], launcher: str, limits: Limits) -> Iterator[str]:
    yield f"pool large\n  depth = {limits.large_at_once}"
    yield f"rule run\n  command = exec {launcher.replace('$', '$$')} $homes\n  description = $homes"
    present = set(jobs)
    for some in _edges(jobs, limits):
        headers = [job.header for job in some if job.header and job.header in present]
        inputs = dict.fromkeys([*(need for job in some for need in job.needs), *headers])
        yield f"build {' '.join(map(_path, some))}: run {' '.join(map(_path, inputs))}"
        yield f"  homes = {' '.join(_name(job).rpartition('/')[0] for job in some)}"
        if some[0] in limits.large:
            yield "  pool = large"


def _edges(jobs: Sequence[Job], limits: Limits) -> Iterator[list[Job]]:
    """Brief jobs come last, and several share a launcher.

    The shares shrink towards the end, which keeps every core busy whatever the jobs cost.
    """
    # One of each target goes ahead, so that the others find its statements screened.
    alone = {*limits.large, *{job.arch: job for job in limits.brief}.values()}
    small = dict.fromkeys(job for job in limits.brief if job not in alone)
    yield from ([job] for job in jobs if job not in small)
    rest = list(small)
    while rest:
        size = min(1 + len(rest) // (_SHARES_PER_CORE * limits.jobs), _MOST_IN_A_SHARE)
        yield rest[:size]
        del rest[:size]


def _name(job: Job) -> str:
    return "/".join(job.output.parts[-3:])  # from the build folder


def _path(job: Job) -> str:
    return re.sub(r"[$ :]", r"$\g<0>", _name(job))


def ran_out_of_memory(done: Finished) -> bool:
    was_killed = done.status in (-signal.SIGKILL, 128 + signal.SIGKILL)
    return was_killed or bool(done.status and _OUT_OF_MEMORY.search(own_words(done.output)))
