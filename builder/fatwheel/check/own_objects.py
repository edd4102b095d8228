"""Compiles the recorded commands of a project's own build, with the speed-ups of `libraries:`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from fatwheel.check.own_units import OwnUnit, compiler_of
from fatwheel.check.rules.compiling import error_findings, warning_findings
from fatwheel.check.run import Run
from fatwheel.compile.driver import Failure, run_jobs
from fatwheel.compile.jobs import Depth, Job, Purpose
from fatwheel.compile.objects import JobSet, ObjectJobs, Source
from fatwheel.compile.paths import PortablePaths
from fatwheel.compilers.options import CompileUnit, Flag
from fatwheel.core.storage import fingerprint


@dataclass
class Objects:
    """Of one cell."""

    files: dict[str, Path] = field(default_factory=dict)  # by the id of their command
    digests: list[str] = field(default_factory=list)


def compile_commands(run: Run[OwnUnit], depths: Mapping[OwnUnit, Depth]) -> dict[str, Objects]:
    """By cell id. What fails goes to the run's findings."""
    made: dict[OwnUnit, list[Job]] = {}

    def add_jobs(jobs: JobSet) -> None:
        for units in _by_place(depths).values():
            maker, sources = _maker(jobs, units[0]), {unit: _source(unit) for unit in units}
            maker.choose_headers(sources.values(), for_proof=True)
            for unit, source in sources.items():
                lender = _source(twin).purpose if (twin := run.lender_of(unit, depths)) else None
                made[unit] = maker.compile(source, depths[unit], lender)

    outcome, evidence = run_jobs(run.workspace, add_jobs, quiet=True), run.read(list(depths))
    units = {(unit.cell_id, unit.command.id): unit for unit in depths}

    def explained(said: Failure) -> tuple[OwnUnit, str]:
        unit = units[said.purpose.cell_id, said.purpose.library]
        return unit, said.output.replace((run.lender_of(unit, depths) or unit).root, unit.root)

    for said in outcome.failures:
        unit, output = explained(said)
        if evidence.reading(unit).is_sound:  # or else the header level has said why
            run.findings += error_findings(evidence, unit, output, said.arch)
    for said in outcome.warnings:
        run.findings += warning_findings(evidence, *explained(said))
    objects: dict[str, Objects] = {}
    for unit, (job, *_) in made.items():
        if job in outcome.digests:
            objects.setdefault(unit.cell_id, Objects()).files[unit.command.id] = job.output
            objects[unit.cell_id].digests.append(outcome.digests[job])
    return objects


def _by_place(depths: Mapping[OwnUnit, Depth]) -> Mapping[object, Sequence[OwnUnit]]:
    found: dict[object, list[OwnUnit]] = {}
    for unit in depths:
        command = unit.command
        found.setdefault(
            (unit.cell_id, command.name, command.folder, command.variables), []
        ).append(unit)
    return found


def _maker(jobs: JobSet, unit: OwnUnit) -> ObjectJobs:
    outcome, command = unit.outcome, unit.command
    toolchain, _ = compiler_of(outcome, command)
    vendors = (f for f in outcome.environment.vendor_folders if f not in toolchain.roots)
    anchors = {f"vendor{n}": folder for n, folder in enumerate(vendors)}
    anchors["copy"] = outcome.copy.folder
    paths = PortablePaths(toolchain, anchors, Path(command.folder), jobs.folder)
    identity = fingerprint(
        toolchain.identity, paths.portable_command(dict(command.variables).values())
    )
    return ObjectJobs(jobs, outcome.cell, identity, unit.invocation.environment, paths)


def _source(unit: OwnUnit) -> Source:
    """Its flags stay, but for the targets that can be compiled apart, and for debug information,
    which Python's own flags ask for and which changes no code."""
    command, cell = unit.command, unit.outcome.cell
    _, program = compiler_of(unit.outcome, command)
    pairs = pairwise(["", *unit.invocation.flags[:-2]])
    flags = [flag for before, flag in pairs if flag != "-g" or before.startswith(("-X", "--"))]
    apart = [flag for flag in flags if flag.startswith(program.compiler.target_flags)]
    archs = tuple(dict.fromkeys(a for flag in apart for a in flag.partition("=")[2].split(",")))
    if not cell.backend.bundles_targets or set(archs) != set(command.unit.archs):
        archs, apart = (), []
    options = tuple(Flag(flag) for flag in flags if flag not in apart)
    label, reads_torch = unit.shown(unit.path), bool(cell.torch)
    purpose = Purpose(cell.id, command.id, unit.source, label, len(command.archs), reads_torch)
    return Source(CompileUnit(unit.source, command.language, options, archs), program, purpose)
