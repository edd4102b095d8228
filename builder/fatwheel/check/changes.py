"""What a change can reach: through a step's inputs, the matrix or the lock file.

The predicted inputs pick the candidates, and need no toolchain. The inputs that the compiler then
reports decide which of them the change does reach.
"""

import os
from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import Path

from fatwheel.check.model import CellUnit, Reading
from fatwheel.check.revisions import Base
from fatwheel.core.globs import matches
from fatwheel.plan.model import Cell, NativeLibrary, SourceGroup
from fatwheel.sources.inputs import Disk, Step
from fatwheel.sources.predicted import Prediction, is_native, may_be_header
from fatwheel.sources.workspace import Workspace


class Change:
    """The difference between the work tree and where it branched from a revision."""

    def __init__(self, workspace: Workspace, revision: str) -> None:
        self._workspace = workspace
        self._plan = plan = workspace.plan
        self._base = Base(workspace, revision)
        self._disk = Disk()
        paths = self._base.changes.keys() - {plan.matrix_file, plan.lock_file}
        self._changed = {os.path.relpath(path, plan.project) for path in paths}
        self._new_or_gone = {str(path) for path in paths if self._base.changes[path]}
        self._is_altered = cache(self._is_altered_uncached)
        self._may_reach = cache(self._may_reach_uncached)
        self._prediction = cache(self._prediction_uncached)
        self._may_reach_any = cache(self._may_reach_any_uncached)
        self._step = cache(lambda invocation: invocation.step(self._disk))
        self._differs = cache(self._differs_uncached)

    def alters(self, cell: Cell) -> bool:
        """Whether the cell's commands, its toolchain or the set of its files differ."""
        return self._is_altered(cell.id)

    def may_reach(self, cell: Cell) -> bool:
        return self.alters(cell) or any(
            self._may_reach(library.name, self._generated(cell, library), file)
            for library in cell.libraries
            for group in library.groups
            for file in group.files
        )

    def may_reach_unit(self, unit: CellUnit) -> bool:
        cell, library = unit.bound.cell, unit.compilation.library
        folder = self._generated(cell, library) if not self.alters(cell) else None
        return self.alters(cell) or self._may_reach(library.name, folder, unit.shown(unit.path))

    def reaches(self, unit: CellUnit, reading: Reading) -> bool:
        """A pass that fails does not say what it read, so a candidate then counts as reached."""
        if reading.errors or self.alters(unit.bound.cell):
            return True
        step = self._step(unit.invocation)
        read = [str(self._plan.project / unit.shown(file)) for file in reading.inputs.files]
        if unit.compilation.group.declared.hipify:  # it looked for its headers in the mirror
            return self._touches(self._prediction(unit.compilation.library.name, None).step, read)
        return any(map(self._differs, read)) or step.looks_for(reading.inputs, self._new_or_gone)

    @property
    def has_files(self) -> bool:
        return bool(self._changed)

    @property
    def moves_files(self) -> bool:
        """A project's own build may ask whether any file exists."""
        return bool(self._new_or_gone)

    def touches(self, file: Path) -> bool:
        return file in self._base.changes

    def concerns(self, file: str) -> bool:
        return file in self._changed or self._plan.matrix_file in self._base.changes

    @cached_property
    def alters_every_wheel(self) -> bool:
        """Whatever is not native code, or lies in a Python package, may be in each wheel."""
        inside = (file for file in self._changed if not file.startswith("../"))
        return any(not is_native(file) or self._is_package_data(file) for file in inside)

    def _is_package_data(self, file: str) -> bool:
        folders = [self._plan.project / folder for folder in Path(file).parents]
        return any((folder / "__init__.py").is_file() for folder in folders)

    def _is_altered_uncached(self, cell_id: str) -> bool:
        (cell,) = (cell for cell in self._plan.cells if cell.id == cell_id)
        return cell_id in self._base.altered_cells or any(
            self._base.generates_otherwise(cell, library.declared)
            or self._flags_name_a_change(library)
            or any(map(self._loses_file, library.groups))
            for library in cell.libraries
        )

    def _flags_name_a_change(self, library: NativeLibrary) -> bool:
        step = self._prediction(library.name, None).step
        paths = (self._disk.absolute(step.folder, name) for name in step.arguments.possible_files)
        return any(path in self._new_or_gone or self._differs(path) for path in paths)

    def _loses_file(self, group: SourceGroup) -> bool:
        globs = [glob.replace("**/", "*") for glob in group.declared.files]
        gone = (file for file in self._changed if not (self._plan.project / file).exists())
        return any(matches(file, globs) or file in globs for file in gone)

    def _generated(self, cell: Cell, library: NativeLibrary) -> Path | None:
        has_any = library.declared.generate and self._base.changes
        return self._workspace.generators.run(cell, library.declared).folder if has_any else None

    def _may_reach_uncached(self, library: str, generated: Path | None, file: str) -> bool:
        if self._may_reach_any(library, generated):
            return True
        prediction = self._prediction(library, generated)
        files = prediction.reached_from({str(self._plan.project / file): ""})
        return self._touches(prediction.step, files)

    def _may_reach_any_uncached(self, library: str, generated: Path | None) -> bool:
        """Through a vendor's header, which may ask for any on the path, or a generated file."""
        prediction = self._prediction(library, generated)
        roots = [path for path, _ in prediction.headers_on_path] + prediction.generated_files
        on_path = tuple(f"{folder}/" for folder in prediction.step.search)
        return any(p.startswith(on_path) and may_be_header(p) for p in self._new_or_gone) or (
            self._touches(prediction.step, prediction.reached_from(dict.fromkeys(roots, "")))
        )

    def _prediction_uncached(self, library: str, generated: Path | None) -> Prediction:
        declared = next(v for name, v in self._plan.matrix.libraries.items() if name == library)
        return Prediction(self._plan, declared, self._disk, filter(None, [generated]))

    def _touches(self, step: Step, read: Iterable[str]) -> bool:
        read = list(read)
        if any(map(self._differs, read)):
            return True
        if not self._new_or_gone:
            return False
        is_open = any(name is None for file in read for _, name in self._disk.text(file).mentions)
        return is_open or step.looks_for(step.inputs(read), self._new_or_gone)

    def _differs_uncached(self, file: str) -> bool:
        """git cannot tell of a file that it does not track, so that one may differ."""
        path = Path(os.path.realpath(file))
        if path.is_relative_to(self._workspace.folder) or not self._disk.is_file(file):
            return False
        return path in self._base.changes or path not in self._base.tracked
