"""Expands globs, once for all cells, and keeps them inside the project."""

import glob
import os
import posixpath
from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path

from fatwheel.matrix.libraries import Generator, Group
from fatwheel.matrix.problems import Problems, Text, quoted, suggest
from fatwheel.plan.submodules import empty_submodules, submodule_of


def matching_files(folder: Path, pattern: str) -> list[str]:
    """What a path or glob of the matrix names there."""
    if _is_file(folder, pattern):
        return [pattern]
    # "**.cu" is a common slip for "**/*.cu", and would silently miss the subfolders.
    found = glob.iglob(pattern.replace("**.", "**/*."), root_dir=folder, recursive=True)  # noqa: PTH207
    return sorted({path.replace(os.sep, "/") for path in found if _is_file(folder, path)})


def _is_file(folder: Path, path: str) -> bool:
    return os.path.isfile(f"{folder}/{path}")  # noqa: PTH113 (speed)


class ProjectFiles:
    def __init__(self, project: Path, problems: Problems) -> None:
        self._project = project
        self._problems = problems
        # An sdist has only what the build reads, so no excluded file and no idle include folder.
        self._is_sdist = (project / "PKG-INFO").is_file()
        self.empty_submodules = empty_submodules(project)
        self._glob = cache(partial(matching_files, project))
        self._is_inside = cache(lambda path: (project / path).resolve().is_relative_to(project))

    def of_group(self, group: Group) -> dict[str, Text]:
        """Each file of the group, with the first pattern that matches it."""
        if group.generated:  # its globs can be expanded only after the generator has run
            return {f"<generated>/{pattern}": pattern for pattern in group.files}
        files: dict[str, Text] = {}
        for pattern in group.files:
            for path in self.expand(pattern):
                files.setdefault(path, pattern)
        dropped = {path for pattern in group.exclude for path in self._unread(pattern)}
        if files and dropped >= files.keys():
            message = "`exclude` leaves this group no file"
            self._problems.add("no-match", group.exclude[0].place, message, "narrow it")
        return {path: pattern for path, pattern in files.items() if path not in dropped}

    def of_generator(self, generator: Generator) -> tuple[str, ...]:
        """Its declared inputs, and the files of the project that its command names."""
        declared = [path for pattern in generator.inputs for path in self._unread(pattern)]
        named = [posixpath.normpath(w) for w in generator.command if _is_file(self._project, w)]
        return tuple(dict.fromkeys([*filter(self._is_inside, named), *declared]))

    def check_folder(self, path: Text) -> None:
        if not os.path.isdir(self._project / path):  # noqa: PTH112 (Path raises on a long name)
            if self._is_sdist or submodule_of([path], self.empty_submodules):
                return
            message = f"{quoted(path)} is not a folder of the project"
            self._problems.add("no-match", path.place, message, self._nearest(path))
        elif not self._is_inside(path):
            self._report_escape(path, path)

    def expand(self, pattern: Text) -> Iterator[str]:
        if submodule_of([pattern], self.empty_submodules):
            yield pattern  # it stands for its files, so that their cells still have a library
            return
        paths = self._glob(str(pattern))
        if not paths:
            message = f"{quoted(pattern)} matches no file"
            self._problems.add("no-match", pattern.place, message, self._nearest(pattern))
        for path in paths:
            is_link = os.path.islink(f"{self._project}/{path}")  # noqa: PTH114 (speed)
            if self._is_inside(path if is_link else posixpath.dirname(path)):
                yield path
            else:
                self._report_escape(pattern, path)
                return

    def _unread(self, pattern: Text) -> Iterable[str]:
        return self.expand(pattern) if self._glob(str(pattern)) or not self._is_sdist else ()

    def _report_escape(self, pattern: Text, path: str) -> None:
        message = f"{quoted(path)} leaves the project through a symbolic link"
        fix = "copy the files into the project, since an sdist could not hold them"
        self._problems.add("path-outside-project", pattern.place, message, fix)

    def _nearest(self, pattern: str) -> str:
        folder = self._project
        for part in pattern.split("/"):
            names = sorted(entry.name for entry in folder.iterdir() if entry.name[0] != ".")
            if part not in names or not (folder / part).is_dir():
                shown = folder.relative_to(self._project.parent)
                if not names:
                    return f"{shown}/ is empty"
                hint = suggest(part, names)
                return f"in {shown}/, {hint}" if len(hint) < 200 else f"compare it with {shown}/"
            folder /= part
        return f"it is a folder: write {pattern}/*.cpp or the like"
