"""What a library's build may read, from the text of its files under every guard.

It takes no toolchain, so sdists and the first step of `--changed-since` can use it anywhere.
`check` holds it against what the compilers read.
"""

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from fatwheel.backends import BACKENDS, HEADER_LANGUAGES, SOURCE_LANGUAGES
from fatwheel.compilers.options import Define, Flag, Folder, Include, Option
from fatwheel.core.globs import matches
from fatwheel.facts.gate import platform_of
from fatwheel.facts.header_packages import header_packages
from fatwheel.matrix.libraries import Library
from fatwheel.plan.declarations import options_of
from fatwheel.plan.model import Plan
from fatwheel.project.tree import files_below, ignored
from fatwheel.sources.inputs import Disk, Step

HEADER_SUFFIXES = frozenset({*HEADER_LANGUAGES, ".inc", ".ipp", ".tcc", ".tpp", ".def"})
NATIVE_SUFFIXES = frozenset({*SOURCE_LANGUAGES, *HEADER_SUFFIXES})

GENERATOR_READS = "a generator reads"

# Each file with the reason why it is read. A path keeps its links and its `..` as they were met.
Reasons = dict[str, str]


class Needed(NamedTuple):
    file: Path
    why: str


class Prediction:
    """For one library, in all its cells at once."""

    def __init__(
        self, plan: Plan, library: Library, disk: Disk, generated: Iterable[Path] = ()
    ) -> None:
        self._plan = plan
        self._library = library
        self._disk = disk
        folders = sorted(generated)
        self.generated_files = [str(p) for f in folders for p in f.rglob("*") if p.is_file()]
        options: list[Option] = [Include(Folder("project", str(folder))) for folder in folders]
        for part in options_of(library):
            options += [
                Include(Folder("project", f)) for f in (*part.include, *part.system_include)
            ]
            options += [Define(name, value) for name, value in part.defines.items()]
            options += [Flag(flag) for flags in part.flags.values() for flag in flags]
        self.step = Step(disk, str(plan.project), options, lambda _: True, lambda _: False)
        self._search = [self._joined(folder) for folder in self.step.arguments.search]
        self._named_in = cache(self._named_in_uncached)
        self._files_below = cache(lambda folder: files_below(Path(folder)))

    @cached_property
    def files(self) -> Reasons:
        plan, groups = self._plan, self._library.sources
        sources = [name for g in groups if not g.generated for name in plan.files[g.place.key]]
        roots = dict.fromkeys(map(self._joined, sources), f"{plan.matrix_label} compiles")
        roots |= dict.fromkeys(self.generated_files, "a generator writes")
        found = self.reached_from(roots)
        shadows = [
            p for p, name in self.headers_on_path if p not in found and _is_vendors_name(name)
        ]
        return self._closure(dict.fromkeys(shadows, "a toolkit's headers include")) | found

    @cached_property
    def headers_on_path(self) -> list[tuple[str, str]]:
        """Those that a vendor's header could find, each with its name."""
        return [
            (f"{folder}/{name}", name)
            for folder in self._search
            if Path(folder).is_relative_to(self._plan.project)
            for name in self._files_below(folder)
            if may_be_header(name)
        ]

    def reached_from(self, roots: Reasons) -> Reasons:
        """With what the flags name."""
        arguments, why = self.step.arguments, f"{self._plan.matrix_label} names"
        folders = [str(self._plan.project), *self._search]
        macros = [name for name in arguments.values if is_native(name)]
        forced = self._locate([*arguments.forced, *macros], folders)
        found = self._closure(dict.fromkeys(forced, why) | roots)
        embedded = self._locate(self.step.embedded(found), folders)
        named = self._locate(arguments.possible_files, folders[:1])
        return dict.fromkeys(embedded, "a source embeds") | dict.fromkeys(named, why) | found

    def _closure(self, roots: Reasons) -> Reasons:
        found, pending = dict(roots), list(roots)
        seen = {os.path.normpath(path) for path in found}
        for file in pending:
            shown = os.path.relpath(file, self._plan.project)
            for path in self._named_in(file):
                if (plain := os.path.normpath(path)) not in seen:
                    seen.add(plain)
                    found[path] = f"{shown} includes"
                    pending.append(path)
        return found

    def _named_in_uncached(self, file: str) -> list[str]:
        text = self._disk.text(file)
        folders = [posixpath.dirname(file), *self._search]
        names = {name for _, name in text.mentions if name}
        quoted = text.strings & names | {name for name in text.macro_values if is_native(name)}
        found = [*self._locate(quoted, folders), *self._locate(names - quoted, self._search)]
        if any(name is None for _, name in text.mentions):  # a macro can name any of them
            found += self._locate([*text.macro_values, *self.step.arguments.values], folders)
            own = [f for f in folders if Path(f).is_relative_to(self._plan.project)]
            found += [f"{f}/{n}" for f in own for n in self._files_below(f) if is_native(n)]
        return found

    def _locate(self, names: Iterable[str], folders: Sequence[str]) -> Iterator[str]:
        paths = (posixpath.join(folder, name) for name in sorted(names) for folder in folders)
        return filter(self._disk.is_file, paths)

    def _joined(self, name: str) -> str:
        return str(self._plan.project / name)


def needed_files(
    plan: Plan, disk: Disk, generated: Callable[[Library], Iterable[Path]] = lambda _: ()
) -> dict[str, Needed]:
    """Those in the project, by their plain names. `generated` gives a library's `{out}` folders."""
    named = (name for names in plan.generator_inputs.values() for name in names)
    found = {str(plan.project / name): GENERATOR_READS for name in named}
    for library in plan.matrix.libraries.values():
        prediction = Prediction(plan, library, disk, generated(library))
        made = set(prediction.generated_files)
        found |= {f: why for f, why in prediction.files.items() if os.path.normpath(f) not in made}
    return in_project(plan, found)


def in_project(plan: Plan, files: Reasons) -> dict[str, Needed]:
    names = {os.path.relpath(path, plan.project): Needed(Path(path), files[path]) for path in files}
    return {name: needed for name, needed in names.items() if not name.startswith("../")}


def shippable(plan: Plan, needed: Mapping[str, Needed]) -> dict[str, Path]:
    """What git ignores may be private, so it is added only as a source that the matrix selects."""
    sources = {name for names in plan.files.values() for name in names}
    private = ignored(plan.project, (one.file for one in needed.values()))
    return {n: one.file for n, one in needed.items() if n in sources or one.file not in private}


def is_native(name: str) -> bool:
    return posixpath.splitext(name)[1] in NATIVE_SUFFIXES


def may_be_header(name: str) -> bool:
    return posixpath.splitext(name)[1] in ("", *HEADER_SUFFIXES)


def _is_vendors_name(name: str) -> bool:
    """A project's own copy of thrust, say, is read by the toolkit's headers."""
    return (
        platform_of(name) is not None
        or any(backend.has_header(name) for backend in BACKENDS.values())
        or any(matches(name, package.headers) for package in header_packages().values())
    )
