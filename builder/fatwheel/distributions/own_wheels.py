"""Wheels for `native: project`: the project's build makes each, and fatwheel finishes it."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fatwheel.audit.binary import Binary
from fatwheel.audit.contents import read_wheel as read_contents
from fatwheel.audit.record import build_record
from fatwheel.check.gate import check
from fatwheel.check.model import HEADERS
from fatwheel.check.rules.own_build import cell_findings, failure_finding
from fatwheel.check.verdicts import leaves_unchecked
from fatwheel.core.errors import BuildError, UnavailableError
from fatwheel.core.findings import Finding
from fatwheel.core.progress import say
from fatwheel.distributions.archive import Member, dist_info_of, read_wheel
from fatwheel.distributions.assembly import Versioning, assemble, merged, with_version
from fatwheel.distributions.contents import PythonPart, read_python_part
from fatwheel.distributions.pipeline import deliver, packing
from fatwheel.distributions.repair import needs_torch, repaired, with_dlls
from fatwheel.distributions.report import Report
from fatwheel.facts.torch import torch_requirement
from fatwheel.native.build import CellBuild, Outcome
from fatwheel.native.copy import Tree
from fatwheel.native.environment import Environment
from fatwheel.native.sdk import is_cross
from fatwheel.plan.bindings import python_of
from fatwheel.plan.model import Cell, Plan, Wheel
from fatwheel.plan.wheels import narrowest_python_tag, tag_of_one_python
from fatwheel.platforms import PLATFORMS, host_platform_name
from fatwheel.project.tree import Revision, revision
from fatwheel.provision.manager import can_compile_here
from fatwheel.sources.bound import BoundCell
from fatwheel.sources.workspace import Workspace

_ONE_PYTHON = re.compile(r"\.cp(?:ython-)?(\d+t?)-[^/]*\.(?:so|pyd)$")
_DATA = re.compile(r"^[^/]+-[^/]+\.data/")  # which is named after the version
# As gcc and as MSVC mangle them. The stable ABI has only C names.
_TORCH_CXX_SYMBOL = re.compile(r"_Z\w*?(3c10|2at|5torch)|\?.*?@(c10|at|torch)@@")


@dataclass(frozen=True)
class _Part:
    """What one cell's build gave."""

    bound: BoundCell
    name: str
    members: Mapping[str, Member]
    binaries: Sequence[Binary]
    reads_untracked: bool
    environment: Environment

    @property
    def python_tag(self) -> str:
        """A library that is packed as data leaves the backend's tag too wide."""
        named = (found[1] for one in self.binaries if (found := _ONE_PYTHON.search(one.path)))
        python, abi = self.name.split("-")[-3:-1]
        own = f"{python.rpartition('.')[2]}-{abi}"
        return narrowest_python_tag([own, *map(tag_of_one_python, named)])


def build_own_wheels(
    workspace: Workspace,
    cells: Sequence[Cell],
    output: Path,
    versioning: Versioning,
    *,
    isolated: bool = True,
) -> Report:
    plan, report, tree = workspace.plan, Report(), Tree(workspace.plan)
    for wheel in plan.wheels_of(cells):
        parts = []
        # Several platforms share a pure wheel, which one of them can build.
        for cell in sorted(wheel.cells, key=_distance)[: 1 if wheel.is_pure else None]:
            with report.recording_errors([cell]):
                parts.append(_part(workspace, tree, cell, isolated))
        if len(parts) == (1 if wheel.is_pure else len(wheel.cells)):
            with packing(workspace, wheel, report) as scratch:
                file = _finished(workspace, wheel, parts, scratch, versioning)
                deliver(workspace, file, output, report)
    return report


def own_sdist(workspace: Workspace, *, isolated: bool) -> PythonPart:
    """Its backend runs in a cell here too, since a setup.py asks for torch and an SDK at once."""
    plan, tree = workspace.plan, Tree(workspace.plan)
    with CellBuild(workspace, tree, _sdist_cell(plan), isolated=isolated) as build:
        outcome = build.sdist()
        if outcome.failure:
            raise BuildError("the sdist failed", findings=[failure_finding(plan, outcome)])
        return read_python_part(next((outcome.copy.folder / "wheel").glob("*.tar.gz")), plan)


def own_sdist_findings(workspace: Workspace, sdist: Workspace, *, isolated: bool) -> list[Finding]:
    """The gate, on the unpacked sdist. It must also compile what the tree does."""
    verdict = check(sdist, sdist.plan.cells, HEADERS, isolated=isolated)
    fix = "list what it lacks in the backend's sdist settings, such as MANIFEST.in"
    findings = [
        replace(one, rule="not-in-sdist", message=f"in the sdist, {one.message}", fix=fix)
        for one in verdict.findings
        if one.severity == "error" and not leaves_unchecked(one)
    ]
    recorded = {cell.id for cell in sdist.plan.cells if cell.platform.is_driven}
    passed = [cell for cell in verdict.cells if cell.status == "passed" and cell.id in recorded]
    cells = workspace.plan.select([cell.id for cell in passed]) if passed else ()
    in_tree = check(workspace, cells, HEADERS, isolated=isolated).cells
    for ours, theirs in zip(in_tree, passed, strict=True):
        if theirs.files < ours.files:
            message = f"the sdist compiles {theirs.files} of the tree's {ours.files} files"
            findings.append(Finding("not-in-sdist", message, fix, cells=(ours.id,)))
    return findings


def _distance(cell: Cell) -> tuple[bool, bool]:
    return not can_compile_here(cell.platform), is_cross(cell)


def _sdist_cell(plan: Plan) -> Cell:
    """setuptools packs the sources of one build. ROCm's would be hipify's output."""
    cells = [cell for cell in plan.cells if can_compile_here(cell.platform)]
    if not cells and (here := PLATFORMS.get(host_platform_name())):  # all are for Windows
        spec = replace(plan.cells[0].toolchain, platform=here, host_compiler=here.compiler)
        cells = [replace(plan.cells[0], platform=here, toolchain=spec)]
    return min(
        cells or plan.cells, key=lambda c: (is_cross(c), c.backend.hipifies, not c.backend.has_sdk)
    )


def _part(workspace: Workspace, tree: Tree, cell: Cell, isolated: bool) -> _Part:
    if is_cross(cell) and cell.torch and not cell.target.pure:
        raise _not_from_here(cell, "its build would link to this machine's torch")
    with CellBuild(workspace, tree, cell, isolated=isolated) as build:
        outcome = build.build(for_wheel=not cell.target.pure)
        _refuse_faults(workspace, outcome)
        binaries, environment = read_contents(outcome.wheel).binaries, outcome.environment
        held = {one.name for one in binaries}
        if absent := [name for name in tree.left_out if Path(name).name not in held]:
            say(f"{cell.id}: not packed, since no build or commit has it: {', '.join(absent[:3])}")
        suffix = cell.platform.module_suffix(python_of(cell), abi3=False)
        for binary in binaries if is_cross(cell) else ():
            if _ONE_PYTHON.search(binary.path) and not binary.path.endswith(suffix):
                raise _not_from_here(cell, f"its build names {binary.path} for this machine")
        members = repaired(
            read_wheel(outcome.wheel),
            binaries,
            environment,
            lambda: workspace.toolchains.tool("patchelf"),
            outcome.copy.folder,
        )
        torch = environment.torch.version if environment.torch else None
        bound = BoundCell(cell, environment.toolchain, {}, torch_version=torch)
        plan = workspace.plan
        read = {tree.root / name for name in outcome.read} | {plan.matrix_file, plan.lock_file}
        reads_untracked = any(tree.root / name in read for name in tree.untracked)
        part = _Part(bound, outcome.wheel.name, members, binaries, reads_untracked, environment)
        outcome.copy.remove()
        return part


def _refuse_faults(workspace: Workspace, outcome: Outcome) -> None:
    if outcome.failure:
        workspace.toolchains.verify()
        finding = failure_finding(workspace.plan, outcome)
        kind = UnavailableError if leaves_unchecked(finding) else BuildError
        raise kind(finding.message, findings=[finding])
    # A library that the project only packs has nothing to check, and the audit judges it.
    if faults := [one for one in cell_findings(outcome) if not leaves_unchecked(one)]:
        raise BuildError(faults[0].message, findings=faults)


def _not_from_here(cell: Cell, why: str) -> UnavailableError:
    fix = f"build it on {cell.platform.name}, as the generated workflows do"
    return UnavailableError(f"{cell.id} cannot be cross-compiled: {why}", fix)


def _finished(
    workspace: Workspace, wheel: Wheel, parts: Sequence[_Part], folder: Path, versioning: Versioning
) -> Path:
    plan, first = workspace.plan, parts[0]
    members = first.members if len(parts) == 1 else _combined(parts)
    if not wheel.is_pure:
        python = narrowest_python_tag([part.python_tag for part in parts])
        wheel = replace(wheel, tag=f"{python}-{wheel.tag.rpartition('-')[2]}")
    built = set(members)
    if not (wheel.is_pure or first.bound.cell.platform.is_driven):  # once, for all its cells
        binaries = [one for part in parts for one in part.binaries]
        environments = [part.environment for part in parts]
        members = with_dlls(members, binaries, environments, wheel.tag, folder)
    pins = {
        torch_requirement(p.bound.cell.torch or "", p.bound.torch_version)
        for p in parts
        if _is_tied_to_torch(p)
    }
    wheel = replace(wheel, requires=(*sorted(pins), *wheel.requires))
    source = revision(plan.project)
    if source and any(part.reads_untracked for part in parts):
        source = Revision(source.commit, dirty=True)
    version = versioning.of(first.name, wheel)
    data = f"{dist_info_of(members).partition('-')[0]}-{version}.data/"
    bound = {part.bound.cell.id: part.bound for part in parts}
    record = json.loads(build_record(plan, wheel, bound, source))
    for row in record["cells"]:
        held = (one for p in parts if p.bound.cell.id == row["id"] for one in p.binaries)
        row["libraries"] = [
            {"name": one.name, "path": _DATA.sub(data, one.path), "archs": one.device.targets}
            for one in held
            if one.system
        ]
    record["cells"][0]["libraries"] += [
        {"name": Path(path).name, "path": _DATA.sub(data, path), "archs": []}
        for path in sorted(members.keys() - built)
        if path.lower().endswith(".dll")
    ]
    return assemble(members, wheel, version, f"{json.dumps(record, indent=2)}\n".encode(), folder)


def _combined(parts: Sequence[_Part]) -> dict[str, Member]:
    """Each cell's build may have given its wheel a local version of its own."""
    by_cell = {}
    for part in parts:
        members = with_version(part.members, part.name.split("-")[1].partition("+")[0])
        rewritten = [f"{dist_info_of(members)}/{name}" for name in ("RECORD", "WHEEL")]
        by_cell[part.bound.cell.id] = {k: v for k, v in members.items() if k not in rewritten}
    return merged(by_cell, "have the build name its libraries after the backend and its version")


def _is_tied_to_torch(part: _Part) -> bool:
    names = (used.name for one in part.binaries if needs_torch(one) for used in one.imports)
    return bool(part.bound.cell.torch) and any(map(_TORCH_CXX_SYMBOL.match, names))
