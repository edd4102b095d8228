"""The jobs that compile sources, whether the plan or a project's own build asks for them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fatwheel import __version__
from fatwheel.compile import precompile
from fatwheel.compile.jobs import Depth, Job, JobFolder, Kind, Purpose, Screen, Speedup
from fatwheel.compile.paths import PortablePaths
from fatwheel.compilers.clang import (
    DEVICE_SIDE,
    EMPTY_BUNDLE,
    HOST_SIDE,
    UNOPTIMIZED_IR,
    Bundler,
    embedding_flags,
    find_bundler,
    ir_flags,
)
from fatwheel.compilers.options import CompileUnit, Flag, Include, Option, understood
from fatwheel.core.storage import build_time, fingerprint
from fatwheel.facts.gate import gate_table
from fatwheel.plan.model import Cell
from fatwheel.provision.model import Program
from fatwheel.sources.leading_includes import (
    LeadingIncludes,
    Prefix,
    choose_prefixes,
    leading_includes,
)
from fatwheel.sources.text import Files

JOBS_FOLDER, SCREENED_FOLDER = "jobs", "screened"
_REVISION = 3  # raise it when the same key would give a different output


@dataclass(frozen=True, eq=False)
class Source:
    unit: CompileUnit
    program: Program
    purpose: Purpose

    def flags(self, archs: Sequence[str] | None = None) -> list[str]:
        unit = self.unit if archs is None else replace(self.unit, archs=tuple(archs))
        return [*self.program.command, *self.program.compiler.flags(unit)]


class JobSet:
    """Equal jobs are one, with several purposes."""

    def __init__(self, folder: Path, files: Files) -> None:
        self.folder = folder
        self.files = files
        self.jobs: dict[JobFolder, Job] = {}
        self.compiled: dict[Purpose, list[Job]] = {}
        self.bundlers: dict[tuple[str, ...], Bundler | None] = {}

    def add(self, job: Job, purpose: Purpose) -> Job:
        job = self.jobs.setdefault(job.home, job)
        job.purposes.append(purpose)
        return job


class ObjectJobs:
    """For the sources that one toolchain compiles in one folder."""

    def __init__(
        self,
        jobs: JobSet,
        cell: Cell,
        identity: str,
        environment: Mapping[str, str],
        paths: PortablePaths,
    ) -> None:
        self._set, self._cell, self._identity, self.paths = jobs, cell, identity, paths
        self._maps = paths.prefix_maps()
        self.environment = {
            **environment,
            **cell.backend.compression_environment(cell.version or "0"),
            "SOURCE_DATE_EPOCH": str(build_time()),
            "ZERO_AR_DATE": "1",
        }
        self._prefixes: dict[Source, Prefix] = {}

    def compile(self, one: Source, depth: Depth, lender: Purpose | None = None) -> list[Job]:
        """The job whose object a link takes, and then those that only give a verdict.

        The jobs of a `lender`, the same source for another Python, serve if it has any.
        """
        jobs = (lender and self._set.compiled.get(lender)) or self._new_jobs(one, depth)
        self._set.compiled[one.purpose] = [self._set.add(job, one.purpose) for job in jobs]
        return self._set.compiled[one.purpose]

    def _new_jobs(self, one: Source, depth: Depth) -> list[Job]:
        flags = one.flags()
        whole = [*flags, *self.compression(one.unit.options, one.program) * bool(one.unit.archs)]
        bundler = self._bundler(one, whole)
        depth = depth if self._can_skip_optimizer(one) else Depth.REAL
        if not bundler:  # a precompiled header serves one side only
            return [self._object(one, whole, depth, precompiled=not self._is_device(one))]
        if depth is Depth.REAL:
            return [self._bundled(one, bundler)]
        archs = bundler.archs if depth is Depth.PROOF else ()
        return [self._host_side(one), *(self._screened(one, arch) for arch in archs)]

    def choose_headers(self, sources: Iterable[Source], *, for_proof: bool) -> None:
        """The choice rests on the sources alone, and never on what is out of date, so that a
        commit always compiles the same way."""
        alike: dict[tuple[str, ...], list[Source]] = {}
        for one in sources if Speedup.PCH.is_on else ():
            if one.unit.language != "c" and one.program.compiler.precompiling_cost:
                alike.setdefault(tuple(one.flags()), []).append(one)
        for flags, some in alike.items():
            is_device, price = self._is_device(some[0]), some[0].program.compiler.precompiling_cost
            with_own = for_proof and self._can_skip_optimizer(some[0])
            if not any(flag.startswith(precompile.UNSAFE_FLAGS) for flag in flags):
                leading = {one.unit.source: self._leading(one, with_own) for one in some}
                found = choose_prefixes(leading, float(is_device), price)
                self._prefixes |= {s: found[s.unit.source] for s in some if s.unit.source in found}

    def compression(self, options: Iterable[Option], program: Program) -> list[str]:
        """Nothing if the user has chosen."""
        has_chosen = any(isinstance(one, Flag) and "-compress" in one.text for one in options)
        if has_chosen or not Speedup.COMPRESS.is_on:
            return []
        return self._cell.backend.compression_flags(self._cell.version or "0", program.version)

    def home(self, words: Sequence[str], detail: object = None) -> JobFolder:
        settled = (_REVISION, __version__, self._identity, detail)
        key = fingerprint(settled, self.paths.portable_command(words))
        name = fingerprint(key, words, self.paths.project)
        return JobFolder(self._set.folder / JOBS_FOLDER / name, key)

    def _is_device(self, one: Source) -> bool:
        return one.unit.language == self._cell.backend.device_language

    def _can_skip_optimizer(self, one: Source) -> bool:
        """Host code never does, since inlining decides which symbols a link finds."""
        if not (Speedup.SHORTCUTS.is_on and self._is_device(one)):
            return False
        matters = re.compile("|".join(gate_table("optimizer")["matters_under"]))
        return not any(map(matters.search, one.flags()))

    def _bundler(self, one: Source, flags: list[str]) -> Bundler | None:
        if not (one.unit.archs and self._cell.backend.bundles_targets and Speedup.SPLIT.is_on):
            return None
        if (key := tuple(flags)) not in self._set.bundlers:
            found = find_bundler(flags, one.unit.archs, self.paths.project, self.environment)
            self._set.bundlers[key] = found
        return self._set.bundlers[key]

    def _bundled(self, one: Source, bundler: Bundler) -> Job:
        sides = (
            self._object(one, [*one.flags([arch]), *DEVICE_SIDE], arch=arch)
            for arch in bundler.archs
        )
        devices = [self._set.add(job, one.purpose) for job in sides]
        host = self._object(one, [*one.flags(), *HOST_SIDE], also=bundler.words)
        bundle = host.home.scratch / "bundle"
        step = bundler.command([job.output for job in devices], bundle)
        command = [*host.command, *embedding_flags(bundle)]
        return replace(host, command=command, needs=devices, before=[step])

    def _host_side(self, one: Source) -> Job:
        """It links as the real object does, and holds no GPU code."""
        host = self._object(one, [*one.flags(), *HOST_SIDE], also=["no GPU code"])
        bundle = host.home.scratch / "bundle"
        command = [*host.command, *embedding_flags(bundle)]
        return replace(host, command=command, files={**host.files, bundle: EMPTY_BUNDLE})

    def _screened(self, one: Source, arch: str) -> Job:
        flags = [*one.flags([arch]), *DEVICE_SIDE]
        job = self._object(one, flags, arch=arch, also=UNOPTIMIZED_IR)
        memo = self._set.folder / SCREENED_FOLDER / self.home(flags).key
        screen = Screen([*one.program.command, *ir_flags(arch)], memo)
        return replace(job, shortcut=[*job.command, *UNOPTIMIZED_IR], screen=screen)

    def _object(
        self,
        one: Source,
        flags: list[str],
        depth: Depth = Depth.REAL,
        *,
        arch: str | None = None,
        precompiled: bool = True,
        also: Sequence[str] = (),
    ) -> Job:
        compiler, source = one.program.compiler, one.unit.source
        prefix = self._prefixes.get(one) if precompiled else None
        quick = depth is not Depth.REAL and compiler.shortcut(flags, for_link=depth is Depth.LINK)
        headers = prefix and tuple(self.paths.portable_command(prefix.headers))
        home = self.home([*flags, *also, *(quick or ()), source], headers)
        steady = compiler.steadying(one.unit, self._unit_id(one), self._maps, home.scratch)
        job = self._compiler_job(one, home, "object.o", [*flags, *steady.flags], ["-c", source])
        shortcut = [*quick, *job.command[len(flags) :]] if quick else ()
        job = replace(job, arch=arch, files=steady.files, shortcut=shortcut)
        if prefix is None:
            return job
        header = self._set.add(replace(self._header(one, flags, prefix), arch=arch), one.purpose)
        using = compiler.precompiled_flags(header.output.with_suffix(""), header.output)
        return replace(job, header=header, header_flags=[*using, _header_map(header.home)])

    def _header(self, one: Source, flags: list[str], prefix: Prefix) -> Job:
        compiler, text = one.program.compiler, precompile.trial_text(prefix.headers, prefix.guards)
        home = self.home(flags, text)
        if known := self._set.jobs.get(home):
            return known
        header, trial = home.folder / "prefix.h", home.scratch / "trial.h"
        maps = [*self._maps, _header_map(home)]
        steady = compiler.steadying(replace(one.unit, language="c++"), "header", maps, home.scratch)
        making = [*flags, *steady.flags, *compiler.precompiling_flags(one.unit.language)]
        first = prefix.headers[0] if prefix.headers else "HIP runtime"
        has_own = any(Path(name).is_absolute() for name in prefix.headers)
        side = ("host" if HOST_SIDE[0] in flags else "device") if has_own else None
        return replace(
            self._compiler_job(one, home, "prefix.h.gch", making, [str(header)]),
            kind=Kind.HEADER,
            subject=f"precompiled {Path(first).name if Path(first).is_absolute() else first}",
            files={header: precompile.header_text(prefix.headers), trial: text},
            before=precompile.trial_steps(flags, trial, side) if prefix.headers else (),
        )

    def _compiler_job(
        self, one: Source, home: JobFolder, name: str, flags: list[str], inputs: list[str]
    ) -> Job:
        compiler = one.program.compiler
        listing = compiler.dependency_flags(one.unit.language, home.scratch)
        command = [*flags, *listing, *inputs, "-o", f"{home.scratch}/{name}"]
        return Job(
            Kind.OBJECT,
            one.unit.source,
            home,
            home.folder / name,
            command,
            self.environment | compiler.steady_environment(),
            self.paths,
            one.unit.options,
            compiler,
        )

    def _leading(self, one: Source, with_own: bool) -> LeadingIncludes:
        files, folder = self._set.files, str(self.paths.project)
        options = (o for o in understood(one.unit.options) if isinstance(o, Include))
        paths = [files.absolute(folder, o.folder.path) for o in options if not o.folder.system]
        own = [path for path in paths if self.paths.is_own(f"{path}/")]
        return leading_includes(files, files.absolute(folder, one.unit.source), own, with_own)

    def _unit_id(self, one: Source) -> str:
        """Tells a library's objects apart. It ignores the targets, so that one can be added."""
        words = [word for option in one.unit.options for word in one.program.compiler.spell(option)]
        return fingerprint(self.paths.portable_command([*words, one.unit.source]))


def _header_map(home: JobFolder) -> str:
    return f"-ffile-prefix-map={home.folder}=precompiled"
