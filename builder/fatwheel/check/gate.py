"""The gate over a matrix: first every source's headers, then its code and its library's link."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from fatwheel.check.model import COMPILE, HEADERS, CellUnit, Evidence, Invocation, Verdict
from fatwheel.check.pythons import twins_among
from fatwheel.check.rules.headers import header_findings
from fatwheel.check.rules.portability import baseline_findings, device_link_findings
from fatwheel.check.rules.shipping import (
    Packed,
    run_time_findings,
    sdist_findings,
    third_party_folders,
    unclaimed_findings,
)
from fatwheel.check.rules.sources import source_findings
from fatwheel.check.run import Run
from fatwheel.check.scope import Scope
from fatwheel.core.findings import Finding
from fatwheel.plan.declarations import options_of
from fatwheel.plan.model import Cell, Plan
from fatwheel.provision.model import Need
from fatwheel.sources.bound import BoundCell
from fatwheel.sources.workspace import Workspace

_EVERYTHING = Scope()


def check(
    workspace: Workspace,
    cells: Sequence[Cell],
    level: str,
    scope: Scope = _EVERYTHING,
    *,
    isolated: bool = True,
    before_compiling: Callable[[Verdict], None] = lambda _: None,
    packed: Packed | None = None,
) -> Verdict:
    """`before_compiling` gets the verdict on the headers, if there is more to do."""
    if workspace.plan.matrix.is_own_build:
        from fatwheel.check import own_build

        return own_build.check(workspace, cells, level, scope, isolated, before_compiling)
    change = scope.change
    wanted = [cell for cell in cells if cell.libraries and (not change or change.may_reach(cell))]
    run = Run[CellUnit](workspace, cells, wanted, scope)
    units = _units(run)
    chosen = scope.candidates(units, run.parts)
    evidence = run.read([unit for unit in chosen if not change or change.may_reach_unit(unit)])
    evidence = run.narrowed(evidence, change.reaches if change else lambda *_: True)
    run.reached |= {c.id for c in run.cells if (change.alters(c) if change else not scope.files)}
    built = (unit for unit in units if unit.compilation.group.declared.build)
    run.findings += baseline_findings(evidence, run.portable_libraries(built, lambda u: u.key[0]))
    run.findings += _findings(run, evidence)
    open_cells = run.open_cells() & {unit.cell_id for unit in units}
    if level == COMPILE and (due := [c for c in run.wanted if c.id in open_cells]):
        from fatwheel.check.compile_level import compile_and_link

        before_compiling(run.verdict(HEADERS))
        for found in run.attempt(
            due[0], lambda: [*run_time_findings(evidence, packed)] if packed else []
        ):
            run.findings += found
        compile_and_link(run, due, units, evidence)
    return run.verdict(level)


def _units(run: Run[CellUnit]) -> list[CellUnit]:
    invocations: dict[Any, Invocation] = {}
    units: list[CellUnit] = []
    for cell in run.wanted:
        for bound in run.attempt(cell, partial(run.workspace.bind, cell, Need.HEADERS)):
            run.add(cell, bound.findings)
            units += _units_of(run.plan, bound, invocations)
    run.twins = twins_among(run.wanted, units, _apart_from_python)
    return units


def _units_of(plan: Plan, bound: BoundCell, known: dict[Any, Invocation]) -> Iterator[CellUnit]:
    """Cells with equal commands share an invocation, and so their readings."""
    toolchain = bound.toolchain
    vendors = tuple(f"{form}/" for root in toolchain.roots for form in {root, root.resolve()})
    by_group: dict[int, Invocation] = {}
    for one in bound.compilations():
        if id(one.group) not in by_group:
            program, words = one.program, tuple(one.flags())
            invocation = Invocation(
                program.compiler, program.command, words[len(program.command) :], one.unit.options,
                str(plan.project), toolchain.environment, vendors, toolchain.identity,
            )  # fmt: skip
            by_group[id(one.group)] = known.setdefault((toolchain.identity, words), invocation)
        invocation = by_group[id(one.group)]
        yield CellUnit(bound.cell.id, invocation, one.source, plan.project, plan, bound, one)


def _apart_from_python(unit: CellUnit) -> object:
    """A group's options name Python's folders by their anchor, and not by their path."""
    group = unit.compilation.group
    own = tuple(unit.bound.locate(folder) for folder in group.includes if not folder.system)
    return unit.key, unit.compilation.program.command, group.options, group.archs, own


def _findings(run: Run[CellUnit], evidence: Evidence[CellUnit]) -> Iterator[Finding]:
    plan, change = run.plan, run.scope.change
    yield from header_findings(evidence)
    yield from device_link_findings(evidence)
    yield from sdist_findings(evidence, run.workspace)
    options = [part for library in plan.matrix.libraries.values() for part in options_of(library)]
    declared = {str(macro) for part in options for macro in (*part.defines, *part.probes)}
    foreign = third_party_folders(plan)
    yield from source_findings(evidence, declared, lambda file: file.startswith(foreign))
    for warning in () if run.scope.files else unclaimed_findings(evidence, plan):
        if not change or change.concerns(str(warning.file)):
            yield warning
