"""The inputs of one run of a compiler or linker, and whether they have changed.

The compiler lists the files that it found. A new file can change the result too, by shadowing one
of them or by flipping __has_include, so the names that were looked for are inputs as well.
"""

import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

from fatwheel.compilers.options import (
    Define,
    Flag,
    ForcedInclude,
    Include,
    LibraryFolder,
    LinkLibrary,
    Option,
    understood,
)
from fatwheel.core.storage import fingerprint
from fatwheel.sources.text import Files

# Two marks stand among the names. No header can be called so.
UNKNOWN = "<a macro gives the name that __has_include asks for>"
CLOCK = "<the result holds the time of the build>"

# Apart, each has a literal start to search for, which is three times as quick.
_VENDOR_NAMES = [
    re.compile(start + rb'[ \t(]*[<"]([^<>"\n\0]{1,200})[>"]')
    for start in (rb"include\w*+", rb"INCLUDE\w*+", rb"define[ \t]++\w++")
]
_TIME_MACRO = re.compile(rb"__(?:DATE|TIME|TIMESTAMP)__")
_FILE_FLAG = re.compile(
    r"(?:(?P<response>@|--options-file|-optf)|(?P<header>--?imacros)|-T)=?(.+)", re.S
)
_RESPONSE_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\S)+""")


@dataclass
class Named:
    """Paths are as they were written, so most are relative to the step's folder."""

    search: list[str] = field(default_factory=list)
    forced: list[str] = field(default_factory=list)  # headers, as -include names them
    values: list[str] = field(default_factory=list)  # of macros, without their quotes
    library_folders: list[str] = field(default_factory=list)
    libraries: list[str] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)  # any other word, such as a linker script

    @property
    def possible_files(self) -> list[str]:
        """Besides headers. Most do not exist."""
        forms = ("lib{}.a", "lib{}.so", "lib{}.dylib")
        names = [name[1:] for name in self.libraries if name.startswith(":")]
        names += [form.format(name) for name in self.libraries for form in forms]
        return [*self.paths, *(f"{top}/{name}" for top in self.library_folders for name in names)]


@dataclass(frozen=True)
class Inputs:
    files: frozenset[str] = frozenset()  # whose content counts
    names: frozenset[str] = frozenset()  # that the project looks for, under any guard
    vendor_names: frozenset[str] = frozenset()  # that a toolchain's headers look for


class Disk(Files):
    """Adds what every step of a run may share."""

    def __init__(self) -> None:
        super().__init__()
        self.vendor_names = cache(self._vendor_names)
        self.union = cache(frozenset[str].union)  # a thousand sources then share one large set
        self.existing = cache(self._existing)
        self._names_in = cache(_names_in_vendor_file)
        self._by_head = cache(_by_head)
        self._entries = cache(_entries)

    def _vendor_names(self, files: frozenset[str]) -> frozenset[str]:
        return frozenset().union(*map(self._names_in, files))

    def _existing(self, folders: frozenset[str], names: frozenset[str]) -> list[str]:
        by_head = self._by_head(names)
        return [
            path
            for folder in folders
            for head in by_head.keys() & self._entries(folder)
            for name in by_head[head]
            if self.is_file(path := self.absolute(folder, name))
        ]


@dataclass(frozen=True, eq=False)
class Step:
    """One way to run a compiler or linker. All paths that it takes and gives are absolute."""

    disk: Disk
    folder: str  # where it runs
    options: Sequence[Option]
    is_own: Callable[[str], bool]  # the project's file, or made from one
    is_fixed: Callable[[str], bool]  # something else stands for it, such as a toolchain's identity

    @cached_property
    def arguments(self) -> Named:
        return named_by(self.options, self.folder, self.disk)

    @cached_property
    def search(self) -> frozenset[str]:
        folders = (self.disk.absolute(self.folder, name) for name in self.arguments.search)
        return frozenset(folder for folder in folders if not self.is_fixed(f"{folder}/"))

    @cached_property
    def named(self) -> Inputs:
        """By the arguments alone."""
        paths = {self.disk.absolute(self.folder, n): n for n in self.arguments.possible_files}
        own = {p: name for p, name in paths.items() if self.is_own(p) and not self.is_fixed(p)}
        names = [*own.values(), *self.arguments.forced, *self.arguments.values]
        relative = frozenset(name for name in names if name and not name.startswith("/"))
        return Inputs(frozenset(filter(self.disk.is_file, own)), relative)

    def inputs(self, read: Iterable[str], earlier: Inputs | None = None) -> Inputs:
        """From the files that the compiler says it read, added to those of an earlier pass."""
        read = frozenset(read)
        own = frozenset(filter(self.is_own, read))
        texts = [self.disk.text(file) for file in own]
        names = {name for text in texts for _, name in text.mentions if name}
        names.update(name for text in texts for name in text.macro_values)
        if any(name is None for text in texts for _, name in text.mentions):
            names.update(os.path.relpath(file, folder) for file in own for folder in self.search)
        names.update(UNKNOWN for text in texts if text.asks_by_macro)
        names.update(CLOCK for text in texts if _TIME_MACRO.search(text.content))
        embedded = self.embedded(own)
        files = {file for file in read if not self.is_fixed(file)}
        files.update(self.disk.existing(self.search | {self.folder}, embedded))
        found = Inputs(frozenset(files), embedded | names, self.disk.vendor_names(read - own))
        parts = [found, self._twins(found, own), self.named, earlier or Inputs()]
        return Inputs(
            frozenset().union(*(part.files for part in parts)),
            frozenset().union(*(part.names for part in parts)),
            self.disk.union(found.vendor_names, parts[-1].vendor_names),
        )

    def embedded(self, files: Iterable[str]) -> frozenset[str]:
        """The names that `.incbin` may take. Where a macro gives one, any string may be it."""
        texts = [self.disk.text(file) for file in files]
        names = {name for text in texts for name in text.embedded}
        if None in names:
            names.update(self.arguments.values, *(text.strings for text in texts))
        return frozenset(filter(None, names))

    def state(self, inputs: Inputs, spell: Callable[[str], str] = str) -> str | None:
        """Equal states give equal results. None where the inputs cannot be known."""
        if UNKNOWN in inputs.names:
            return None
        contents = sorted((spell(file), self.disk.digest(file)) for file in inputs.files)
        return fingerprint(contents, sorted(map(spell, self._found(inputs))))

    def paths(self, inputs: Inputs) -> set[str]:
        """If one changes during the run, nobody knows which version the compiler saw."""
        return {*inputs.files, *self._found(inputs), *filter(os.path.isdir, self._folders(inputs))}

    def looks_for(self, inputs: Inputs, paths: Collection[str]) -> bool:
        """Whether it matters that one of these files exists, or does not."""
        if UNKNOWN in inputs.names:
            return bool(paths)
        wanted = set(map(posixpath.basename, paths))
        return any(
            self.disk.absolute(folder, name) in paths
            for folders, names in self._lookups(inputs)
            for name in names
            if name.rpartition("/")[2] in wanted
            for folder in folders
        )

    def _twins(self, inputs: Inputs, own: frozenset[str]) -> Inputs:
        """gcc neither enters nor lists a copy of a `#pragma once` file that it has read."""
        unread = {file for file in self._found(inputs) - own if self.is_own(file)}
        digests = set(map(self.disk.digest, own)) if unread else set()
        return Inputs(frozenset(file for file in unread if self.disk.digest(file) in digests))

    def _found(self, inputs: Inputs) -> set[str]:
        paths = (path for pair in self._lookups(inputs) for path in self.disk.existing(*pair))
        return {path for path in paths if not self.is_fixed(path)}

    def _lookups(self, inputs: Inputs) -> Iterator[tuple[frozenset[str], frozenset[str]]]:
        yield self._folders(inputs) | {self.folder}, inputs.names
        yield self.search, inputs.vendor_names

    def _folders(self, inputs: Inputs) -> frozenset[str]:
        return self.search | {file.rpartition("/")[0] for file in filter(self.is_own, inputs.files)}


def _names_in_vendor_file(file: str) -> frozenset[str]:
    """A quick scan that errs on the side of more, since a source reads thousands of these."""
    content = Files.read(file)
    found = (name for pattern in _VENDOR_NAMES for name in pattern.findall(content))
    names = {*map(os.fsdecode, found), file.rpartition("/")[2]}
    return frozenset(names | {CLOCK} if _TIME_MACRO.search(content) else names)


def _by_head(names: frozenset[str]) -> dict[str, list[str]]:
    by_head: dict[str, list[str]] = {}
    for name in names:
        by_head.setdefault(name.partition("/")[0], []).append(name)
    return by_head


def _entries(folder: str) -> set[str]:
    try:
        return {"", ".", "..", *(entry.name for entry in os.scandir(folder))}
    except OSError:
        return set()


def named_by(options: Iterable[Option], folder: str, files: Files) -> Named:
    found, pending = Named(), [options]
    for option in (option for some in pending for option in understood(some)):
        match option:
            case Include(place):
                found.search += _listed(place.path)
            case LibraryFolder(place):
                found.library_folders += _listed(place.path)
            case ForcedInclude(header):
                found.forced += _listed(header)
            case Define(_, value):
                found.values.append((value or "").strip('"<>'))
            case LinkLibrary(name):
                found.libraries.append(name)
            case Flag():
                for response in _add_flag(option, found):
                    text = os.fsdecode(files.text(files.absolute(folder, response)).content)
                    pending.append(
                        [Flag(re.sub("[\"']", "", w)) for w in _RESPONSE_WORD.findall(text)]
                    )
    return found


def _add_flag(flag: Flag, found: Named) -> list[str]:
    """Returns the response files that it names, and that are new."""
    if not (match := _FILE_FLAG.fullmatch("=".join(flag.words))):
        found.paths += [w.rpartition("=")[2] if w.startswith("-") else w for w in flag.words]
        return []
    new = [name for name in _listed(match[3]) if name not in found.paths]
    (found.forced if match["header"] else found.paths).extend(new)
    return new if match["response"] else []


def _listed(value: str) -> list[str]:
    """nvcc takes several with commas between."""
    return list(dict.fromkeys([value, *value.split(",")]))
