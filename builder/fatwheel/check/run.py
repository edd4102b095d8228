"""One run of the gate: what it was asked, what it has read so far, and its verdict."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Generic, TypeVar

from fatwheel.check.model import COMPILE, HEADERS, CellVerdict, Evidence, Reading, Unit, Verdict
from fatwheel.check.preprocess.cache import read_units
from fatwheel.check.pythons import lenders_among, lent, tests_python_version
from fatwheel.check.rules.missing_headers import ALLOWED
from fatwheel.check.scope import Scope
from fatwheel.check.shards import Part
from fatwheel.check.verdicts import leaves_unchecked, reported, status_of
from fatwheel.compile.jobs import Depth
from fatwheel.core.errors import FatwheelError, InputError, UnavailableError
from fatwheel.core.findings import Finding, has_errors
from fatwheel.core.globs import matches
from fatwheel.plan.model import Cell
from fatwheel.sources.inputs import Disk
from fatwheel.sources.workspace import Workspace

U = TypeVar("U", bound=Unit)
T = TypeVar("T")


class Run(Generic[U]):
    def __init__(
        self, workspace: Workspace, cells: Sequence[Cell], wanted: Sequence[Cell], scope: Scope
    ) -> None:
        """`wanted` are the cells in which there may be anything to do."""
        self.workspace, self.plan, self.scope = workspace, workspace.plan, scope
        self.parts: Mapping[str, Part] = scope.parts(cells)
        self.cells = [cell for cell in cells if cell.id in self.parts]
        self.wanted = [cell for cell in wanted if cell.id in self.parts]
        self.files = Disk()
        self.findings: list[Finding] = []
        self.counts: Counter[str] = Counter()
        self.reached: set[str] = set()
        self.unlinked: set[str] = set()
        self.twins: dict[U, U] = {}  # see pythons.py
        self.lenders: dict[U, U] = {}
        self._readings: dict[U, Reading] = {}

    def attempt(self, cell: Cell, work: Callable[[], T]) -> list[T]:
        """Nothing if it fails, which stops only this cell."""
        try:
            return [work()]
        except InputError:
            raise
        except FatwheelError as error:
            self.add(cell, unavailable_findings(error, cell.id))
            return []

    def add(self, cell: Cell, findings: Iterable[Finding]) -> None:
        """For a finding that lies in no file, the cell's block in the matrix stands."""
        place, label = cell.target.place, self.plan.matrix_label
        for one in findings:
            located = replace(one, file=label, line=place.line, key=place.key)
            self.findings.append(one if one.file else located)
            self.reached.add(cell.id)

    def read(self, units: Sequence[U]) -> Evidence[U]:
        """No source is preprocessed twice, nor again for a Python that makes no difference."""
        twins = {u: self.twins[u] for u in units if u in self.twins and u not in self._readings}
        self._read_new([*(unit for unit in units if unit not in twins), *twins.values()])
        for unit, twin in lenders_among(twins, self._readings, self.files).items():
            self.lenders[unit], self._readings[unit] = twin, lent(self._readings[twin], twin, unit)
        self._read_new(units)
        return Evidence(self.plan.project, self.files, {u: self._readings[u] for u in units})

    def _read_new(self, units: Iterable[U]) -> None:
        new = [unit for unit in dict.fromkeys(units) if unit not in self._readings]
        readings = read_units(new, self.files, self.workspace.folder, self.workspace.jobs)
        self._readings |= zip(new, readings, strict=True)

    def narrowed(self, evidence: Evidence[U], reaches: Callable[[U, Reading], bool]) -> Evidence[U]:
        """To the sources that this run is for, which it counts."""
        if not self.findings:
            self.scope.refuse_unread_files(evidence)
        readings = {
            unit: reading
            for unit, reading in evidence.readings.items()
            if reaches(unit, reading) and self.scope.holds_named_file(unit, reading)
        }
        self.counts.update(unit.cell_id for unit in readings)
        self.reached.update(self.counts)
        return replace(evidence, readings=readings)

    def portable_libraries(self, units: Iterable[U], key: Callable[[U], object]) -> list[list[U]]:
        """The units of each library whose wheel is meant for other machines too."""
        cells = {cell.id for cell in self.cells if cell.target.manylinux != "none"}
        found: dict[object, list[U]] = {}
        for unit in (unit for unit in units if unit.cell_id in cells):
            found.setdefault((unit.cell_id, key(unit)), []).append(unit)
        return list(found.values())

    def depths(self, chosen: Sequence[U], for_link: Iterable[U]) -> dict[U, Depth]:
        """GPU code is proven for one Python, unless it asks which."""
        proven = set(chosen)

        def is_proven_in_twin(unit: U) -> bool:
            has_twin = self.twins.get(unit) in proven
            return has_twin and not tests_python_version(self._readings[unit], self.files)

        depths = {unit: Depth.LINK if is_proven_in_twin(unit) else Depth.PROOF for unit in chosen}
        order = {cell.id: number for number, cell in enumerate(self.cells)}
        depths |= dict.fromkeys(for_link, Depth.LINK)
        return dict(sorted(depths.items(), key=lambda pair: order[pair[0].cell_id]))

    @staticmethod
    def cut_short(depths: Mapping[U, Depth]) -> set[str]:
        """The cells whose failure to link needs confirming.

        Thrust and CUB put the list of targets into their symbols, so a shortened one can mislead.
        """
        shallow = (unit for unit, depth in depths.items() if depth is Depth.LINK)
        return {u.cell_id for u in shallow if u.invocation.compiler.shortcut([], for_link=True)}

    def lender_of(self, unit: U, depths: Mapping[U, Depth]) -> U | None:
        """The twin whose jobs do all that this one's would."""
        twin = self.lenders.get(unit)
        return (
            twin
            if twin and twin in depths and depths[twin] in (depths[unit], Depth.PROOF)
            else None
        )

    def links(self, cell: Cell) -> bool:
        return not self.scope.files and self.parts[cell.id].index == 0

    def open_cells(self) -> set[str]:
        """Those whose verdict compiling could still change."""
        findings = self._reported()
        return {name for name in self.reached if status_of(name, findings) != "failed"}

    def verdict(self, level: str) -> Verdict:
        change, findings = self.scope.change, self._reported()
        if has_errors(findings):
            self.workspace.toolchains.verify()
        is_all = bool(change and change.alters_every_wheel)
        return replace(
            self._blank,
            level=level,
            cells=[self._cell_verdict(cell, findings, level) for cell in self.cells],
            findings=findings,
            build=[cell.id for cell in self.cells if cell.id in self.reached or is_all],
        )

    @property
    def _blank(self) -> Verdict:
        plan = self.plan
        return Verdict(HEADERS, (), (), (), plan.project, {plan.matrix_label: plan.matrix_file})

    def _reported(self) -> list[Finding]:
        findings = map(self._allowed, (*self._plan_warnings(), *self.findings))
        return reported(findings, self.plan.matrix.check.ignore, self.files, self._blank.path_of)

    def _plan_warnings(self) -> Iterator[Finding]:
        for warning in (one for one in self.plan.warnings if one.rule != "no-wheel"):  # unchecked
            yield from (replace(warning, cells=(c,)) for c in warning.cells if c in self.parts)
            if not warning.cells:
                yield warning

    def _allowed(self, finding: Finding) -> Finding:
        """An allowance of a whole cell covers whatever leaves it unchecked, and never a failure."""
        if leaves_unchecked(finding) and not finding.allowed:
            for one in self.plan.matrix.allow_unchecked:
                if one.cell and not one.header and matches(finding.cells[0], [one.cell.lower()]):
                    text = f"{finding.message} ({ALLOWED}{one.reason})"
                    return replace(finding, message=text, fix="", severity="warning", allowed=True)
        return finding

    def _cell_verdict(self, cell: Cell, findings: Sequence[Finding], level: str) -> CellVerdict:
        status = status_of(cell.id, findings)
        gaps = (one for one in findings if cell.id in one.cells and leaves_unchecked(one))
        return CellVerdict(
            cell.id,
            status,
            allowed=status == "unchecked" and all(one.allowed for one in gaps),
            reached=cell.id in self.reached if self.scope.is_narrowed else None,
            files=self.counts[cell.id],
            unlinked=level == COMPILE and (cell.id in self.unlinked or not self.links(cell)),
        )


def unavailable_findings(error: FatwheelError, cell_id: str) -> Iterator[Finding]:
    for finding in error.findings:
        if isinstance(error, UnavailableError) and not leaves_unchecked(finding):
            finding = replace(finding, rule=UnavailableError.rule)
        yield replace(finding, cells=(cell_id,))
