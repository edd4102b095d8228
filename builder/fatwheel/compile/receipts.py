"""What each job read and wrote. An output counts only with a receipt, which is written last."""

import json
import posixpath
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from fatwheel.compile.costs import Size
from fatwheel.compile.jobs import Job, Kind
from fatwheel.core.storage import fingerprint, read_memo, write_memo
from fatwheel.sources.inputs import CLOCK, Disk, Inputs, Step
from fatwheel.sources.leading_includes import header_weight

_FORMAT = 4


class Tracker:
    def __init__(self) -> None:
        self.disk = Disk()
        self._step, self._size = cache(self._step_uncached), cache(self._size_uncached)

    def gather(self, job: Job, through_header: Inputs | None) -> Inputs:
        """After the job has run."""
        step, jobs = self._step(job), f"{job.home.folder.parent}/"
        listed = job.compiler.dependencies(job.home.scratch) if job.compiler else []
        listed += [job.subject] * (job.kind is Kind.OBJECT)  # HIP's device side leaves it out
        paths = (posixpath.join(step.folder, name) for name in listed)
        earlier = through_header and _respelled(through_header, job.paths.real)
        inputs = step.inputs((path for path in paths if not path.startswith(jobs)), earlier)
        return _respelled(inputs, job.paths.portable)

    def state(self, job: Job, inputs: Inputs, upstream: Sequence[str]) -> str | None:
        """`upstream` has the digests of the jobs that it needs."""
        state = self._step(job).state(_respelled(inputs, job.paths.real), job.paths.portable)
        holds_time = CLOCK in inputs.names or CLOCK in inputs.vendor_names
        time = holds_time and job.environment["SOURCE_DATE_EPOCH"]
        return state and fingerprint(job.home.key, state, time, upstream)

    def is_settled(self, job: Job, inputs: Inputs) -> bool:
        paths = self._step(job).paths(_respelled(inputs, job.paths.real))
        return all(map(self.disk.is_settled, paths))

    def size(self, job: Job) -> Size:
        """Before it runs: of its source, and of the project's files that this names."""
        if job.kind is not Kind.OBJECT:
            return Size()
        step = self._step(job)
        own = tuple(sorted(folder for folder in step.search if step.is_own(f"{folder}/")))
        return self._size(self.disk.absolute(step.folder, job.subject), own)

    def _size_uncached(self, source: str, folders: Sequence[str]) -> Size:
        texts = [self.disk.text(file) for file in self.disk.chains(source, folders)]
        names = {name for text in texts for _, name in text.mentions if name}
        heaviest = max(map(header_weight, names), default=0)
        return Size(sum(len(text.content) for text in texts), heaviest)

    def _step_uncached(self, job: Job) -> Step:
        paths, jobs = job.paths, f"{job.home.folder.parent}/"

        def is_fixed(path: str) -> bool:
            return paths.is_sealed(path) or path.startswith(jobs)

        return Step(self.disk, str(paths.project), job.options, paths.is_own, is_fixed)


def _respelled(inputs: Inputs, spell: Callable[[str], str]) -> Inputs:
    return replace(inputs, files=frozenset(map(spell, inputs.files)))


@dataclass(frozen=True)
class Receipt:
    inputs: Inputs
    state: str | None  # None if the job must run again
    digest: str  # of the output
    log: str  # with portable paths
    seconds: float
    peak: int  # bytes of memory

    def encode(self) -> bytes:
        fields = {**vars(self), "inputs": vars(self.inputs)}
        return json.dumps([_FORMAT, fields], default=sorted).encode()


def decode_receipt(content: bytes) -> Receipt | None:
    """A damaged receipt, or one from another version, is as good as none."""
    try:
        version, fields = json.loads(content)
        fields["inputs"] = Inputs(**{k: frozenset(v) for k, v in fields["inputs"].items()})
        return Receipt(**fields) if version == _FORMAT else None
    except (ValueError, TypeError, KeyError):
        return None


def read_receipt(job: Job) -> Receipt | None:
    """None also if the output has gone or was changed since."""
    try:
        stamp, _, content = (read_memo(_file(job)) or b"").partition(b"\n")
        return decode_receipt(content) if stamp == _stamp(job.output) else None
    except OSError:
        return None


def write_receipt(job: Job, receipt: Receipt) -> None:
    write_memo(_file(job), _stamp(job.output) + b"\n" + receipt.encode())


def discard_output(job: Job) -> None:
    """Leave the job an empty folder."""
    _file(job).unlink(missing_ok=True)
    shutil.rmtree(job.home.folder, ignore_errors=True)
    job.home.folder.mkdir(parents=True, exist_ok=True)


def _file(job: Job) -> Path:
    return job.home.folder / ".receipt"


def _stamp(file: Path) -> bytes:
    status = file.stat()
    return f"{status.st_size} {status.st_mtime_ns}".encode()
