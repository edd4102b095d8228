"""Runs each library's `generate` commands.

Nothing can know all that a program reads, so they run in every check and build. What they write
then decides, by its content, what is compiled again.
"""

import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path

from filelock import FileLock

from fatwheel.core import process
from fatwheel.core.errors import BuildError
from fatwheel.core.faults import raise_if_disk_is_full, writing_into
from fatwheel.core.findings import Finding
from fatwheel.core.progress import say
from fatwheel.core.storage import fingerprint, write_folder
from fatwheel.matrix.libraries import Generator, Library
from fatwheel.matrix.problems import Place
from fatwheel.plan.files import matching_files
from fatwheel.plan.model import Cell, Plan, SourceGroup
from fatwheel.plan.options import generated_folder
from fatwheel.plan.own_build import filled
from fatwheel.sources.bound import BoundCell
from fatwheel.sources.watching import watching


@dataclass(frozen=True)
class Generated:
    folder: Path
    digests: Mapping[str, str]  # by name
    read: frozenset[str]  # the project's files that the generators were seen to read


class Generators:
    """Cells whose commands are equal share one run."""

    def __init__(self, plan: Plan, build_folder: Path) -> None:
        self._plan = plan
        self._folder = build_folder / "generated"
        self._done: dict[str, Generated] = {}

    def bind(self, bound: BoundCell) -> BoundCell:
        anchors = {
            generated_folder(library.declared).anchor: self.run(bound.cell, library.declared).folder
            for library in bound.cell.libraries
            if library.declared.generate
        }
        located = replace(bound, anchors={**bound.anchors, **anchors})
        return located.with_groups(lambda _, group: _with_real_files(located, group, self._plan))

    def of_cells(self, cells: Iterable[Cell], library: Library) -> list[Generated]:
        users = [cell for cell in cells if any(v.declared is library for v in cell.libraries)]
        return [self.run(cell, library) for cell in users] if library.generate else []

    def run(self, cell: Cell, library: Library) -> Generated:
        key = fingerprint(self._plan.project, [_filled(one, cell, "") for one in library.generate])
        if key not in self._done:
            with writing_into(self._folder):
                self._folder.mkdir(parents=True, exist_ok=True)
                with FileLock(self._folder / f"{key}.lock"):
                    self._done[key] = self._generate(cell, library, self._folder / key)
        return self._done[key]

    def _generate(self, cell: Cell, library: Library, folder: Path) -> Generated:
        """Not straight into the folder, where another build may be reading equal files."""
        fresh = folder.with_suffix(".fresh")
        shutil.rmtree(fresh, ignore_errors=True)
        fresh.mkdir()
        with watching(self._plan.project, {**os.environ, "PYTHONHASHSEED": "0"}) as watch:
            for generator in library.generate:
                command = _filled(generator, cell, str(fresh))
                self._start(command, generator.place, watch.variables)
            read = frozenset(watch.files_read())
        paths = [Path(top, n) for top, _, names in os.walk(fresh, followlinks=True) for n in names]
        contents = {str(path.relative_to(fresh)): path.read_bytes() for path in paths}
        write_folder({folder / name: content for name, content in contents.items()}, folder)
        own_path = os.fsencode(fresh)
        digests = {
            name: sha256(text.replace(own_path, b"")).hexdigest() for name, text in contents.items()
        }
        return Generated(folder, digests, read)

    def _start(self, command: list[str], place: Place, variables: Mapping[str, str]) -> None:
        say(f"running {shlex.join(command)}")
        program = sys.executable if command[0] in ("python", "python3") else command[0]
        done = process.run(
            [program, *command[1:]], cwd=self._plan.project, env=variables, merged=True
        )
        if done.status:
            raise_if_disk_is_full(done.stdout, self._folder)
            message = done.stderr or f"{command[0]} exited with status {done.status}"
            raise _failure(self._plan, place, message, "mend the generator", done.tail(20))


def _filled(generator: Generator, cell: Cell, out: str) -> list[str]:
    return [filled(word, cell).replace("{out}", out) for word in generator.command]


def _with_real_files(bound: BoundCell, group: SourceGroup, plan: Plan) -> SourceGroup:
    if group.root is None:
        return group
    root = bound.locate(group.root)
    dropped = {path for pattern in group.declared.exclude for path in matching_files(root, pattern)}
    files: dict[str, None] = {}
    for pattern in (file.partition("/")[2] for file in group.files):
        if not (found := matching_files(root, pattern)):
            fix = f"compare the glob with the files in {root}"
            raise _failure(plan, group.declared.place, f"nothing generated matches {pattern}", fix)
        files |= dict.fromkeys(str(root / path) for path in found if path not in dropped)
    return replace(group, files=tuple(files), root=None)


def _failure(plan: Plan, place: Place, message: str, fix: str, *notes: str) -> BuildError:
    finding = Finding(
        "generator-failed", message, fix, file=plan.matrix_label, line=place.line, key=place.key
    )
    return BuildError(message, findings=[replace(finding, notes=notes)])
