"""What a build has made, and what stood in the way of the rest."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from fatwheel.core.errors import OK, FatwheelError, worst_exit_code
from fatwheel.core.findings import Finding
from fatwheel.plan.model import Cell
from fatwheel.sources.bound import BoundCell


@dataclass
class Report:
    files: list[Path] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    bound: dict[str, BoundCell] = field(default_factory=dict)  # by cell id
    exit_code: int = OK

    def fail(self, error: FatwheelError, cells: Sequence[Cell]) -> None:
        ids = tuple(cell.id for cell in cells)
        self.findings += [replace(one, cells=one.cells or ids) for one in error.findings]
        self.exit_code = worst_exit_code([self.exit_code, error.exit_code])

    def add(self, other: "Report") -> None:
        self.files += other.files
        self.findings += other.findings
        self.exit_code = worst_exit_code([self.exit_code, other.exit_code])

    @contextmanager
    def recording_errors(self, cells: Sequence[Cell]) -> Iterator[None]:
        """One cell's trouble does not stop the others."""
        try:
            yield
        except FatwheelError as error:
            self.fail(error, cells)
