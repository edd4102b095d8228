"""A draft as commented YAML. PyYAML writes no comments."""

import glob
import json
import posixpath
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fatwheel.backends import Backend
from fatwheel.core.credentials import masked
from fatwheel.init.hints import Options
from fatwheel.init.switches import Switches
from fatwheel.matrix.model import SCHEMA_VERSION
from fatwheel.native.build import Outcome

_WIDTH = 98


@dataclass
class DraftGroup:
    files: list[str]
    backends: tuple[str, ...]  # empty for every backend
    hipify: bool
    uses: list[str]
    reason: str
    options: Options = field(default_factory=Options)


@dataclass
class DraftLibrary:
    name: str
    kind: str
    module: bool
    openmp: bool
    options: Options
    uses: list[str]
    groups: list[DraftGroup]
    filename: str | None = None
    abi3: bool = False


@dataclass
class Block:
    """One cell."""

    backend: Backend
    version: str | None = None
    archs: list[str] = field(default_factory=list)
    uses: list[str] = field(default_factory=list)
    switches: Switches = field(default_factory=Switches)
    pure: bool = False
    sees_gpu: bool = False
    outcome: Outcome | None = field(default=None, compare=False)  # if its build was tried


@dataclass
class Draft:
    torch: str | None
    variables: dict[str, str]  # for the project's own backend
    blocks: list[Block]
    doubts: list[str]
    libraries: list[DraftLibrary] = field(default_factory=list)  # none for `native: project`
    requires: list[str] = field(default_factory=list)


def render(draft: Draft, project: Path) -> str:
    lines = ["# Drafted by `fatwheel init`. Next: `fatwheel check`."]
    for doubt in dict.fromkeys(draft.doubts):
        printable = "".join(letter if letter.isprintable() else "?" for letter in masked(doubt))
        lines += textwrap.wrap(
            printable, _WIDTH, initial_indent="# Unsure: ", subsequent_indent="#   "
        )
    lines += [f"schema: {SCHEMA_VERSION}", *["native: project"] * (not draft.libraries)]
    lines += _list_lines("torch", [draft.torch] if draft.torch else [], 0)
    lines += _list_lines("build-requires", draft.requires, 0)
    lines += [*_build_env(draft.variables), "targets:"]
    windows = "windows-x86_64-mingw" if draft.libraries else "windows-x86_64"
    for backend in dict.fromkeys(block.backend for block in draft.blocks):
        lines.append(f"  {backend}:")
        lines += _target_lines([one for one in draft.blocks if one.backend == backend], windows)
    lines += ["", "libraries:"] * bool(draft.libraries)
    for library in draft.libraries:
        lines += _library(library, project)
    return masked("\n".join(lines) + "\n")


def _target_lines(blocks: list[Block], windows: str) -> Iterator[str]:
    """Versions that are built alike share a block."""
    alike: dict[tuple[str, ...], list[str]] = {}
    for block in blocks:
        alike.setdefault(tuple(_block_lines(block)), []).extend(filter(None, [block.version]))
    for rest, versions in alike.items():
        first = f"platforms: [linux-x86_64]  # also linux-aarch64, macos-arm64, {windows}"
        lines = [*(_list_lines("versions", versions, 0) or [first]), *rest]
        marks = ["- ", *["  "] * len(lines)] if len(alike) > 1 else [""] * len(lines)
        yield from (f"    {mark}{line}" for mark, line in zip(marks, lines, strict=False))


def _block_lines(block: Block) -> Iterator[str]:
    switches = block.switches
    yield from [*_list_lines("archs", block.archs, 0), *_list_lines("uses", block.uses, 0)]
    yield from ["pure: true"] * block.pure + ["gpu-visible: true"] * block.sees_gpu
    yield from _build_env(switches.variables)
    yield from ["config-settings:"] * bool(switches.settings)
    for name, values in switches.settings.items():
        yield from (
            _list_lines(name, values, 2) if values[1:] else [f"  {name}: {_quoted(values[0])}"]
        )
    yield from _list_lines("before-build", switches.before, 0)


def _build_env(values: dict[str, str]) -> list[str]:
    entries = ", ".join(f"{name}: {_quoted(value)}" for name, value in values.items())
    return [f"build-env: {{{entries}}}"] * bool(values)


def _library(library: DraftLibrary, project: Path) -> Iterator[str]:
    yield f"  {_scalar(library.name)}:"
    yield f"    kind: {library.kind}"
    if library.kind == "torch" and not library.module:
        yield "    module: false  # no PYBIND11_MODULE, so it is loaded and not imported"
    if library.openmp:
        yield "    openmp: true"
    if library.abi3:
        yield "    abi3: true"
    if library.filename:
        yield f"    filename: {_scalar(library.filename)}"
    yield from _list_lines("uses", library.uses, 4)
    yield from _options(library.options, 4)
    yield "    sources:"
    for group in library.groups:
        yield from _group(group, project)


def _options(options: Options, indent: int) -> Iterator[str]:
    yield from _list_lines("include", dict.fromkeys(options.include), indent)
    yield from _list_lines("system-include", dict.fromkeys(options.system_include), indent)
    yield from _list_lines("defines", map("=".join, options.defines.items()), indent)
    flags = [line for pair in options.flags.items() for line in _list_lines(*pair, indent + 2)]
    yield from [f"{' ' * indent}flags:", *flags] if flags else []


def _group(group: DraftGroup, project: Path) -> Iterator[str]:
    first, *rest = _list_lines("files", _as_globs(group.files, project), 8)
    yield from (f"      # {group.reason}", f"      - {first.lstrip()}", *rest)
    if group.backends:
        yield f"        when: {{backend: [{', '.join(group.backends)}]}}"
    if group.hipify:
        yield "        hipify: true"
    yield from _list_lines("uses", group.uses, 8)
    yield from _options(group.options, 8)


def _as_globs(files: Sequence[str], project: Path) -> list[str]:
    """A glob for each folder whose files of one suffix are all here."""
    kinds: dict[tuple[str, str], list[str]] = {}
    for file in files:
        kinds.setdefault((posixpath.dirname(file), posixpath.splitext(file)[1]), []).append(file)
    patterns = []
    for (folder, suffix), members in kinds.items():
        is_all = 1 < len(members) == len(list((project / folder).glob(f"*{suffix}")))
        patterns += [posixpath.join(glob.escape(folder), f"*{suffix}")] if is_all else members
    return patterns


def _list_lines(key: str, values: Iterable[str], indent: int) -> list[str]:
    items, margin = [_scalar(value) for value in values], " " * indent
    one_line = f"{margin}{key}: [{', '.join(items)}]"
    if len(one_line) <= _WIDTH:
        return [one_line] if items else []
    return [f"{margin}{key}:", *(f"{margin}  - {item}" for item in items)]


def _scalar(text: str) -> str:
    is_plain = (
        re.fullmatch(r"-{0,2}[A-Za-z_][\w./*=+-]*", text, re.ASCII) and text.lower() != "null"
    )
    return text if is_plain else json.dumps(text, ensure_ascii=not text.isprintable())


def _quoted(text: str) -> str:
    """Other readers of YAML would take ON and TRUE for booleans."""
    return f'"{text}"' if _scalar(text) == text else _scalar(text)
