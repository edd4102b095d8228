"""What a source file needs, judged by its suffix, its includes and their guards."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from fatwheel.backends import BACKENDS
from fatwheel.core.globs import matches
from fatwheel.facts.header_packages import header_packages
from fatwheel.facts.tables import load_table
from fatwheel.init.hints import inside
from fatwheel.sources.text import Files

_DEVICE_SUFFIXES = {suffix: name for name, one in BACKENDS.items() for suffix in one.suffixes}


@dataclass
class Needs:
    """Of one source file and the project's headers that it reaches."""

    backend: str | None = None  # the one that it cannot do without
    reason: str = "nothing ties these to one backend"
    optional: set[str] = field(default_factory=set)  # backends that it supports under a guard
    headers: set[str] = field(default_factory=set)  # from outside the project
    folders: dict[str, None] = field(default_factory=dict)  # that must be on the include path
    text: str = ""


class SourceReader:
    def __init__(self, project: Path, files: Sequence[str], doubts: list[str]) -> None:
        self._project = project
        self._doubts = doubts
        self._by_name: dict[str, list[str]] = {}
        for file in files:
            self._by_name.setdefault(posixpath.basename(file), []).append(file)
        self._files = Files()

    def needs(self, source: str, folders: Sequence[str]) -> Needs:
        path = self._project / source
        needs = Needs(folders=dict.fromkeys(folders), text=path.read_text(errors="replace"))
        if path.suffix in _DEVICE_SUFFIXES:
            needs.backend, needs.reason = _DEVICE_SUFFIXES[path.suffix], f"{path.suffix} files"
        pending, seen = [(path, False)], {(path, False)}
        while pending:
            found = set(self._visit(*pending.pop(), needs)) - seen
            seen |= found
            pending += sorted(found)
        macros = load_table("drafting")["macros"]
        needs.optional.update(name for name in macros if re.search(macros[name], needs.text))
        return needs

    def _visit(self, file: Path, guarded: bool, needs: Needs) -> Iterator[tuple[Path, bool]]:
        text, guard = self._files.text(str(file)), re.compile(load_table("drafting")["gpu_guard"])
        for line, name in ((one.line, one.header) for one in text.mentions if one.header):
            is_guarded = guarded or any(map(guard.search, text.guards_at(line)))
            if header := self._locate(name, file, needs):
                yield header, is_guarded
                continue
            needs.headers.add(name)
            if (backend := _backend_of(name)) and is_guarded:
                needs.optional.add(backend)
            elif backend and not needs.backend:
                needs.backend = backend
                needs.reason = f"these need {BACKENDS[backend].title} headers"

    def _locate(self, header: str, includer: Path, needs: Needs) -> Path | None:
        folders = [str(self._project / folder) for folder in needs.folders]
        for path in map(Path, self._files.candidates(str(includer), header, folders)):
            return path if inside(self._project, path) else None
        named = self._by_name.get(posixpath.basename(header), ())
        candidates = [file for file in named if f"/{file}".endswith(f"/{header}")]
        if not candidates or _backend_of(header) or "." not in header:
            return None
        if len(candidates) > 1:
            self._doubts.append(f"{header} could be {' or '.join(candidates)}; the first is used.")
        needs.folders[candidates[0].removesuffix(header).rstrip("/") or "."] = None
        return self._project / candidates[0]


@cache
def _backend_of(header: str) -> str | None:
    for backend, patterns in load_table("drafting")["headers"].items():
        if matches(header, patterns) or components_for([header], backend):
            return str(backend)
    return None


def packages_for(headers: set[str], *, is_torch: bool) -> list[str]:
    """torch has a pybind11 of its own."""
    names = {p.name for p in header_packages().values() for h in headers if matches(h, p.headers)}
    return sorted(names - {"pybind11"} if is_torch else names)


def components_for(headers: Iterable[str], backend: str) -> list[str]:
    implied = load_table("drafting")["implied"].get(backend, {})
    names = set()
    for header in headers:
        names |= {component.name for component in BACKENDS[backend].components_of(header)}
        names |= {name for glob in implied if matches(header, [glob]) for name in implied[glob]}
    return sorted(names)
