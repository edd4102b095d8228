"""The gate for `native: project`: learn each cell's commands from its build, and judge those.

To link, the build runs once more, and is handed each object in place of compiling it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from fatwheel.check.model import COMPILE, HEADERS, Evidence, Reading, Verdict
from fatwheel.check.own_objects import Objects, compile_commands
from fatwheel.check.own_units import OwnUnit, apart_from_python, units_of
from fatwheel.check.pythons import twins_among
from fatwheel.check.rules.compiling import error_findings
from fatwheel.check.rules.own_build import (
    cell_findings,
    failure_finding,
    finds_torch_with_cmake,
    sdk_findings,
    stand_in_finding,
)
from fatwheel.check.rules.own_headers import own_cause
from fatwheel.check.rules.own_symbols import open_symbol_findings
from fatwheel.check.rules.portability import baseline_findings
from fatwheel.check.rules.preprocessing import preprocessing_findings
from fatwheel.check.rules.sources import source_findings
from fatwheel.check.run import Run
from fatwheel.check.scope import Scope
from fatwheel.check.verdicts import status_of
from fatwheel.compilers.base import HOST
from fatwheel.core.findings import Finding
from fatwheel.core.progress import say
from fatwheel.core.storage import file_digest, fingerprint, read_memo, write_memo
from fatwheel.facts.tables import load_table
from fatwheel.native.build import CellBuild, Outcome
from fatwheel.native.copy import Tree
from fatwheel.native.sdk import is_cross
from fatwheel.plan.model import Cell
from fatwheel.sources.workspace import Workspace


def check(
    workspace: Workspace,
    cells: Sequence[Cell],
    level: str,
    scope: Scope,
    isolated: bool,
    before_compiling: Callable[[Verdict], None],
) -> Verdict:
    change, tree = scope.change, Tree(workspace.plan)
    wanted = [cell for cell in cells if not change or change.alters(cell) or change.has_files]
    run = Run[OwnUnit](workspace, cells, wanted, scope)
    with ExitStack() as stack:
        builds = {
            cell.id: stack.enter_context(CellBuild(workspace, tree, cell, isolated=isolated))
            for cell in run.wanted
        }
        gate = _Gate(run, builds)
        open_cells = run.open_cells()
        due = [outcome for outcome in gate.learned if outcome.cell.id in open_cells]
        in_doubt = [outcome.cell for outcome in due if outcome.is_in_doubt]
        if in_doubt or (due and level == COMPILE):
            before_compiling(run.verdict(HEADERS))
        for cell in in_doubt:
            say(f"{cell.id}: its commands alone give no verdict, so it is built for real")
            gate.build_for_real(cell)
        if level == COMPILE:
            gate.compile_and_link([one for one in due if not (one.is_in_doubt or one.failure)])
    return run.verdict(level)


class _Gate:
    def __init__(self, run: Run[OwnUnit], builds: Mapping[str, CellBuild]) -> None:
        """Learns the commands, and judges their headers."""
        self._run, self._builds, self._change = run, builds, run.scope.change
        self.learned = [one for c in run.wanted for one in self._attempt(c, builds[c.id].learn)]
        self._units = [
            unit
            for outcome in self.learned
            for unit in units_of(outcome, (c for c in outcome.compiles if not c.has_lost_files))
        ]
        run.twins = twins_among(run.wanted, self._units, apart_from_python)
        self._wholly = {outcome.cell.id for outcome in self.learned if self._reaches(outcome)}
        evidence = run.read(run.scope.candidates(self._units, run.parts))
        self._chosen = run.narrowed(evidence, self._reaches_unit)
        run.reached |= set() if run.scope.files else self._wholly
        run.findings += self._header_findings(self._chosen)
        run.findings += baseline_findings(evidence, run.portable_libraries(self._units, type))
        defaults = {
            unit.command: [one.name for one in reading.driver.passes if one.name != HOST]
            for unit, reading in evidence.readings.items()
        }
        for outcome in self.learned:
            if outcome.failure and not outcome.is_in_doubt:
                self._judge_failure(outcome)
            elif not outcome.failure and outcome.cell.id in run.reached:
                run.add(outcome.cell, cell_findings(outcome, lambda one: defaults.get(one, ())))

    def compile_and_link(self, outcomes: Sequence[Outcome]) -> None:
        run, ids = self._run, {outcome.cell.id for outcome in outcomes}
        # Off its own platform, the build finds only this machine's torch to link to.
        run.unlinked |= {o.cell.id for o in outcomes if is_cross(o.cell) and o.cell.torch}
        linked = {o.cell.id for o in outcomes if run.links(o.cell)} - run.unlinked
        chosen = [unit for unit in self._chosen.readings if unit.cell_id in ids]
        others = [u for u in self._units if u.cell_id in linked and u not in self._chosen.readings]
        run.findings += filter(_is_error, self._header_findings(run.read(others)))
        depths = {u: d for u, d in run.depths(chosen, others).items() if u.command.is_deferred}
        objects = compile_commands(run, depths) if depths else {}
        for outcome in outcomes:
            cell = outcome.cell
            is_whole = cell.id in linked and status_of(cell.id, run.findings) == "passed"
            if is_whole and outcome.compiles:
                self._link(
                    outcome, objects.get(cell.id, Objects()), cell.id in run.cut_short(depths)
                )

    def _link(self, learned: Outcome, objects: Objects, is_cut_short: bool) -> None:
        """A pass is remembered until the tree or an object changes."""
        cell, folder = learned.cell, learned.copy.folder
        key = fingerprint(file_digest(folder / "memo"), sorted(objects.digests)).encode()
        if read_memo(folder.with_name("linked")) == key:
            return
        build = partial(self._builds[cell.id].build, for_wheel=False, objects=objects.files)
        for outcome in self._attempt(cell, build):
            findings = [] if outcome.failure else list(self._open_symbols(outcome))
            if outcome.failure or (findings and is_cut_short):
                say(f"{cell.id}: it does not link, so it is built for real, to be sure")
                self.build_for_real(cell)
                continue
            self._run.add(cell, findings)
            outcome.copy.remove()
            if not findings:
                write_memo(folder.with_name("linked"), key)

    def build_for_real(self, cell: Cell) -> None:
        for outcome in self._attempt(cell, partial(self._builds[cell.id].build, for_wheel=False)):
            if not self._run.counts[cell.id]:
                self._run.counts[cell.id] = len(outcome.compiles) + len(outcome.failed_commands)
            if outcome.failure:
                self._judge_failure(outcome)
            else:
                self._run.add(cell, (*cell_findings(outcome), *self._open_symbols(outcome)))
                outcome.copy.remove()

    def _open_symbols(self, outcome: Outcome) -> Iterator[Finding]:
        units = [unit for unit in self._units if unit.cell_id == outcome.cell.id]
        return open_symbol_findings(outcome, self._run.read(units))

    def _attempt(self, cell: Cell, build: Callable[[], Outcome]) -> list[Outcome]:
        """Nothing, if the build could not be run or can give no true verdict."""
        for outcome in self._run.attempt(cell, build):
            if not (outcome.environment.has_stand_in and finds_torch_with_cmake(outcome)):
                return [outcome]
            why = "CMake's find_package(Torch) gives other flags for it"
            self._run.add(cell, [stand_in_finding(outcome, why)])
        return []

    def _judge_failure(self, outcome: Outcome) -> None:
        evidence = self._run.read(units_of(outcome, outcome.failed_commands))
        causes = list(self._header_findings(evidence))
        for unit, reading in evidence.readings.items():
            causes += error_findings(evidence, unit, unit.command.said) if reading.is_sound else ()
        self._run.add(outcome.cell, (*causes, *sdk_findings(outcome)))
        # A header that cannot be had here leaves the cell unchecked, and has not broken it.
        if status_of(outcome.cell.id, causes) != "unchecked":
            self._run.add(outcome.cell, [failure_finding(self._run.plan, outcome)])

    def _header_findings(self, evidence: Evidence[OwnUnit]) -> Iterator[Finding]:
        foreign = set(load_table("drafting")["other_peoples_folders"])
        yield from preprocessing_findings(evidence, partial(own_cause, self._run.plan, evidence))
        yield from source_findings(evidence, (), lambda f: not foreign.isdisjoint(Path(f).parts))

    def _reaches(self, outcome: Outcome) -> bool:
        """Whether the change may have altered the commands themselves."""
        if not (change := self._change) or outcome.failure:
            return True
        read = (str(outcome.copy.root / name) for name in outcome.read)
        return change.alters(outcome.cell) or change.moves_files or self._differs(outcome, read)

    def _reaches_unit(self, unit: OwnUnit, reading: Reading) -> bool:
        is_reached = unit.cell_id in self._wholly or not reading.is_sound
        return is_reached or self._differs(unit.outcome, reading.inputs.files)

    def _differs(self, outcome: Outcome, files: Iterable[str]) -> bool:
        originals = (outcome.copy.original(str(Path(file).resolve())) for file in files)
        return bool(self._change and any(map(self._change.touches, originals)))


def _is_error(finding: Finding) -> bool:
    return finding.severity == "error"
