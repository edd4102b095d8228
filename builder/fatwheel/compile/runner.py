"""Brings each job's output up to date in the cheapest origin: keep, share, fetch, or compile."""

import os
import shutil
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property

from fatwheel.compile import ninja
from fatwheel.compile.ccache import Ccache, find_ccache
from fatwheel.compile.costs import Costs, Limits
from fatwheel.compile.jobs import Job, Kind
from fatwheel.compile.ninja import Finished, ran_out_of_memory
from fatwheel.compile.progress import Origin, Progress
from fatwheel.compile.receipts import Receipt, Tracker, discard_output, read_receipt, write_receipt
from fatwheel.core.faults import raise_if_disk_is_full
from fatwheel.core.progress import say
from fatwheel.core.resources import available_memory, job_count
from fatwheel.core.storage import file_digest
from fatwheel.sources.workspace import Workspace

_STILL_KILLED = (
    "\nThe compiler was killed or ran out of memory, although no other job was running. "
    "Split the file, or build on a machine with more memory.\n"
)


@dataclass(frozen=True)
class Result:
    origin: Origin
    log: str = ""
    receipt: Receipt | None = None  # set when there is an output


class Runner:
    def __init__(
        self, workspace: Workspace, jobs: Sequence[Job], tracker: Tracker, *, quiet: bool
    ) -> None:
        """Each of the jobs follows those that it needs. Precompiled headers are not among them."""
        self._workspace = workspace
        self._jobs = jobs
        self._tracker = tracker
        self._most_jobs = job_count(workspace.jobs)
        self._costs = Costs(workspace.folder, tracker.size)
        self._progress = Progress(len(jobs), quiet=quiet)
        self._cache_calls = ThreadPoolExecutor(self._most_jobs)
        self._links = workspace.folder / "ccache-links"
        self._first_with_key = {job.home.key: job for job in reversed(jobs)}
        self._results: dict[Job, Result] = {}
        self._looked_for: set[Job] = set()

    def run(self) -> dict[Job, Result]:
        """It takes a further round for jobs that waited for a twin, or for a retry."""
        try:
            while self._pending():
                while self._settle_without_compiling():
                    pass
                if batch := self._batch():
                    self._compile(batch)
            self._cache_calls.shutdown()
        finally:
            self._cache_calls.shutdown(cancel_futures=True)
            self._costs.save()
            shutil.rmtree(self._links, ignore_errors=True)
        self._progress.summarize()
        return {job: self._results[job] for job in self._jobs}

    @cached_property
    def _ccache(self) -> Ccache | None:
        program = find_ccache(self._workspace.toolchains)
        paths = {job.paths for job in self._jobs}
        return Ccache(program, self._links, paths) if program else None

    def _pending(self) -> list[Job]:
        return [job for job in self._jobs if job not in self._results]

    def _settle_without_compiling(self) -> bool:
        """Whether there was any job to try it for."""
        ready = [
            job
            for job in self._pending()
            if job not in self._looked_for
            and all(other in self._results for other in self._awaited(job))
            and not self._is_blocked(job)
        ]
        self._looked_for.update(ready)
        for job in ready:
            if not self._keep(job):
                discard_output(job)
                self._share(job)
        self._fetch([job for job in ready if job.kind is Kind.OBJECT and job not in self._results])
        return bool(ready)

    def _awaited(self, job: Job) -> list[Job]:
        twin = self._first_with_key[job.home.key]
        return [*job.needs, *([twin] if twin is not job and job.kind is Kind.OBJECT else [])]

    def _is_blocked(self, job: Job) -> bool:
        return any(need in self._results and not self._results[need].receipt for need in job.needs)

    def _keep(self, job: Job) -> bool:
        if receipt := self._holding(job, read_receipt(job)):
            os.utime(job.home.folder)  # its last use
            self._record_output(job, Origin.KEPT, receipt)
        return receipt is not None

    def _share(self, job: Job) -> None:
        """Another cell's object serves if only unread headers differ, such as another Python's."""
        for twin in set(self._awaited(job)) - set(job.needs):
            if receipt := self._holding(job, self._results[twin].receipt):
                shutil.copyfile(twin.output, job.output)
                self._accept(job, Origin.SHARED, receipt)

    def _fetch(self, jobs: Sequence[Job]) -> None:
        if jobs and self._ccache and not self._ccache.began_empty:
            found = self._cache_calls.map(self._ccache.fetch, jobs, map(self._version, jobs))
            for job, cached in zip(jobs, found, strict=True):
                if receipt := self._holding(job, cached):
                    self._accept(job, Origin.FETCHED, receipt)

    def _batch(self) -> list[Job]:
        """All that can run now, in or after one another, but for those whose twin comes first."""
        batch: dict[Job, None] = {}
        for job in self._pending():
            others = [other for other in self._awaited(job) if other not in self._results]
            if self._is_blocked(job):
                self._record(job, Result(Origin.SKIPPED))
            elif all(other in batch and other in job.needs for other in others):
                batch[job] = None
        return list(batch)

    def _compile(self, batch: list[Job]) -> None:
        headers = dict.fromkeys(job.header for job in batch if job.header)
        due = [job for job in headers if job not in self._results and not self._keep(job)]
        seconds = {job: self._costs.seconds(job) for job in (*due, *batch)}
        jobs = [*due, *sorted(batch, key=seconds.__getitem__, reverse=True)]
        self._progress.expect(seconds)
        limits = self._costs.limits(jobs, self._most_jobs, available_memory())
        if limits.jobs < min(self._most_jobs, len(jobs)):
            say(f"memory has room for {limits.jobs} of {self._most_jobs} jobs at once")
        brief = [job for job in jobs if job.screen and self._costs.is_brief(job)]
        if killed := self._run_ninja(jobs, replace(limits, brief=brief), is_retry=False):
            self._run_ninja(killed, Limits(1), is_retry=True)

    def _run_ninja(self, jobs: list[Job], limits: Limits, *, is_retry: bool) -> list[Job]:
        """Returns the jobs that deserve a retry."""
        for job in jobs:
            discard_output(job)
            job.home.scratch.mkdir()
        killed = []
        with closing(ninja.run_jobs(jobs, self._workspace.folder, limits)) as finishing:
            for job, done in finishing:
                if ran_out_of_memory(done) and not is_retry and job.kind is not Kind.HEADER:
                    say(f"{job.title} was killed, probably for memory; it will run again, alone")
                    killed.append(job)
                else:
                    self._finish(job, done)
                shutil.rmtree(job.home.scratch, ignore_errors=True)
        return killed

    def _finish(self, job: Job, done: Finished) -> None:
        if done.status or not job.output.exists():
            raise_if_disk_is_full(done.output, self._workspace.folder)
            log = done.output or f"{job.command[0]} ended with status {done.status}\n"
            self._record(job, Result(Origin.FAILED, log + _STILL_KILLED * ran_out_of_memory(done)))
            return
        receipt = self._receipt(job, done)
        if not (receipt.state and self._tracker.is_settled(job, receipt.inputs)):
            self._accept(job, Origin.MADE, replace(receipt, state=None))
            return
        self._accept(job, Origin.MADE, receipt)
        if job.kind is Kind.OBJECT and self._ccache:
            self._cache_calls.submit(self._ccache.store, job, self._version(job), receipt)

    def _receipt(self, job: Job, done: Finished) -> Receipt:
        header = (
            self._results.get(job.header, Result(Origin.SKIPPED)).receipt if job.header else None
        )
        inputs = self._tracker.gather(job, header.inputs if header else None)
        state = self._tracker.state(job, inputs, self._digests(job.needs))
        digest = "" if job.kind is Kind.HEADER else file_digest(job.output)  # huge, and unused
        log = (header.log if header else "") + job.paths.portable_text(done.output)
        return Receipt(inputs, state, digest, log, done.seconds, done.peak)

    def _accept(self, job: Job, origin: Origin, receipt: Receipt) -> None:
        write_receipt(job, receipt)
        self._costs.record(job, receipt.seconds, receipt.peak)
        self._record_output(job, origin, receipt)

    def _record_output(self, job: Job, origin: Origin, receipt: Receipt) -> None:
        self._record(job, Result(origin, job.paths.real_text(receipt.log), receipt))

    def _record(self, job: Job, result: Result) -> None:
        self._results[job] = result
        self._progress.count(job, result.origin, result.receipt, result.log)

    def _holding(self, job: Job, receipt: Receipt | None) -> Receipt | None:
        state = receipt and self._tracker.state(job, receipt.inputs, self._digests(job.needs))
        return receipt if receipt and state and receipt.state == state else None

    def _digests(self, jobs: Iterable[Job]) -> list[str]:
        return [receipt.digest for job in jobs if (receipt := self._results[job].receipt)]

    def _version(self, job: Job) -> str:
        source = self._tracker.disk.digest(str(job.paths.project / job.subject))
        return " ".join([source, *self._digests(job.needs)])
