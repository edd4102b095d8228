"""Symbols that a library uses and nothing defines, and other failures of a link."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from fatwheel.backends import Component
from fatwheel.check.model import CellUnit, Evidence, Unit
from fatwheel.check.rules.absent_libraries import absent_libraries, component_of
from fatwheel.check.rules.compiling import lines_naming
from fatwheel.compilers.diagnostics import Place
from fatwheel.core import process
from fatwheel.core.findings import Finding
from fatwheel.facts.gate import gate_table
from fatwheel.plan.model import NativeLibrary
from fatwheel.platforms.base import OpenSymbols
from fatwheel.sources.bound import BoundCell

U = TypeVar("U", bound=Unit)
_UNDEFINED = re.compile(
    r"undefined reference to [`'](.+?)'|undefined (?:hidden |protected )?symbol: (.+)"
    r"|Unresolved extern function '(.+?)'|Undefined reference to '(.+?)'"
    r'|^ +"(.+)", referenced from',
    re.M,
)
_DUPLICATE = re.compile(r"multiple definition of [`'](.+?)'|duplicate symbol:? '?([^'\n]+)")
_LOOKED_UP = re.compile(r"\(undefined\) external _?(.+) \(dynamically looked up\)")
_DECLARATION = r'^\s*+(?!return\b|else\b)(?:extern "C" )?[\w:<>,*&\s]*[\w>][\s*&]+(?:\w+::)*'
_OF_PYTHON = tuple(gate_table("absent_libraries")["python"]["prefixes"])
_LONGEST_OUTPUT = 1500


def undefined_in(output: str) -> list[str]:
    return list(dict.fromkeys("".join(groups) for groups in _UNDEFINED.findall(output)))


def first_use(evidence: Evidence[U], units: Sequence[U], name: str) -> tuple[U, Place | None]:
    """The first line that names a symbol, with a use preferred to a declaration."""
    word, readers = rf"\b{re.escape(name)}\b", _readers(evidence, units)
    for pattern in (rf"^(?!{_DECLARATION}{word}[^{{]*$)(?!\s*#).*{word}", word):
        if place := next(lines_naming(evidence, readers, pattern), None):
            return readers[place.file], place
    return units[0], None


def _readers(evidence: Evidence[U], units: Sequence[U]) -> dict[str, U]:
    """Each of their files, sources first, with the first unit that reads it."""
    found = {unit.path: unit for unit in units}
    for unit in units:
        found |= dict.fromkeys(sorted(evidence.reading(unit).files - found.keys()), unit)
    return found


@dataclass(frozen=True)
class Link:
    """One library of one cell."""

    evidence: Evidence[CellUnit]
    bound: BoundCell
    library: NativeLibrary
    units: Sequence[CellUnit]
    has_lent_objects: bool  # which were compiled for another Python

    @cached_property
    def by_source(self) -> Mapping[str, CellUnit]:
        return {unit.source: unit for unit in self.units}

    def failure_findings(self, output: str) -> Iterator[Finding]:
        symbols = undefined_in(output)
        duplicates = dict.fromkeys("".join(groups) for groups in _DUPLICATE.findall(output))
        yield from (*map(self.undefined, symbols), *map(self._duplicate, duplicates))
        if not symbols and not duplicates:
            yield Finding(
                rule="link-error",
                message=f"{self.library.name} does not link",
                fix="see the linker's message",
                file=self.units[0].plan.matrix_label,
                line=self.library.declared.place.line,
                cells=(self.bound.cell.id,),
                key=self.library.declared.place.key,
                notes=(output.strip()[:_LONGEST_OUTPUT],),
            )

    def unresolved_findings(self, built: Mapping[str, Path], scratch: Path) -> Iterator[Finding]:
        """A shared library may link with symbols left open, and then fail to load."""
        where = self.bound.cell.platform.open_symbols
        if where is OpenSymbols.ANYWHERE:
            symbols = self._unresolved_in_elf(built, scratch)
        else:
            is_open = where is OpenSymbols.IN_MODULES and self.library.is_module
            symbols = self._looked_up(built[self.library.name]) if is_open else []
        return self._judge_open(symbols)

    def undefined(self, symbol: str) -> Finding:
        name = plain_name(symbol)
        unit, place = first_use(self.evidence, self.units, name)
        shown = name if symbol.startswith("_Z") else symbol
        message = f"{self.library.name} uses {shown}, which nothing in these cells defines"
        chain = self.evidence.chain_to(unit, *place) if place else ()
        return unit.finding("undefined-symbol", message, self._fix(symbol, name), chain)

    def _duplicate(self, symbol: str) -> Finding:
        readers = _readers(self.evidence, self.units)
        places = list(self._definitions(readers, plain_name(symbol)))
        unit = readers[places[0].file] if places else self.units[0]
        message = f"{self.library.name} defines {symbol} more than once"
        also = tuple(f"{unit.shown(file)}:{line}" for file, line in places[1:])
        chain = self.evidence.chain_to(unit, *places[0]) if places else ()
        fix = "keep one definition in these cells, or make it static or inline"
        return replace(unit.finding("link-error", message, fix, chain), also=also)

    def _definitions(self, files: Iterable[str], name: str) -> Iterator[Place]:
        pattern = rf"(?!\s*extern [^\"]){_DECLARATION}{re.escape(name)}\b(?![^{{=]*\)\s*;\s*$)"
        return lines_naming(self.evidence, files, pattern)

    def _unresolved_in_elf(self, built: Mapping[str, Path], scratch: Path) -> list[str]:
        """Link again, against the library, and let the linker judge what it leaves open."""
        file = built[self.library.name]
        others = [built[name] for name in self.library.siblings]
        linker = self.bound.toolchain.linker
        assert linker is not None
        command = [*linker.command, "-shared", "-Wl,--no-allow-shlib-undefined,--no-as-needed"]
        command += [*map(str, (file, *others)), *self.bound.link_flags(self.library)]
        output = self._run([*command, "-o", str(scratch / f"{id(self)}.so")])
        found = undefined_in("\n".join(line for line in output.split("\n") if f"{file}:" in line))
        return [symbol for symbol in found if "@" not in symbol]  # a library gave it a version

    def _looked_up(self, file: Path) -> list[str]:
        toolchain = self.bound.toolchain
        program = toolchain.tool("llvm-nm") or toolchain.tool("nm") or "nm"
        return _LOOKED_UP.findall(self._run([str(program), "-u", "-m", "--demangle", str(file)]))

    def _run(self, command: Sequence[str]) -> str:
        invocation = self.units[0].invocation
        return process.run(
            command, cwd=invocation.folder, env=invocation.environment, merged=True
        ).stdout

    def _judge_open(self, symbols: Iterable[str]) -> Iterator[Finding]:
        search = {f for unit in self.units for f in self.evidence.reading(unit).driver.search}
        absent = list(absent_libraries(self.bound, self.library, sorted(search)))
        for symbol in symbols:
            claimants = [one for one in absent if one.claims(symbol)]
            if any(one.exports(symbol) for one in claimants):
                continue
            is_doubtful = self.has_lent_objects and symbol.startswith(_OF_PYTHON)
            if is_doubtful and not first_use(self.evidence, self.units, symbol)[1]:
                continue  # a vendor's header uses it under that other Python
            finding = self.undefined(symbol)
            if claimants and self._component(symbol) in (None, *self.library.components):
                owner = claimants[0].title
                message = (
                    f"{symbol} is named like a symbol of {owner}, whose headers do not export it"
                )
                fix = "define it, or use a public function in its place"
                finding = replace(finding, rule="unchecked-symbol", message=message, fix=fix)
            yield finding

    def _component(self, symbol: str) -> Component | None:
        return component_of(symbol, self.bound.cell.backend.components.values())

    def _fix(self, symbol: str, name: str) -> str:
        if component := self._component(symbol):
            return f"add `uses: [{component.name}]` to the library"
        plan = self.units[0].plan
        built = {unit.shown(unit.path) for unit in self.units}
        others = {file for files in plan.files.values() for file in files} - built
        paths = [posixpath.join(plan.project, file) for file in sorted(others)]
        if place := next(self._definitions(paths, name), None):
            where = f"{self.units[0].shown(place.file)}:{place.line} defines it"
            return f"{where}, but is not built here: widen its `when`, or guard the use"
        if not self.library.declared.rdc and self._is_device_function(name):
            return "set `rdc: true` on the library, so that kernels may call into other files"
        return "define it in these cells too, name its library in `link:`, or guard the use"

    def _is_device_function(self, name: str) -> bool:
        places = self._definitions((unit.path for unit in self.units), name)
        return any("__device__" in self.evidence.files.text(file).line(n) for file, n in places)


def plain_name(symbol: str) -> str:
    """`scale` for `void demo::scale<float>(float*)`, and for _Z5scalePf."""
    if mangled := re.match(r"_ZN?(\d+)(.*)", symbol):
        return mangled[2][: int(mangled[1])]
    return next(iter(re.findall(r"\w+", re.split(r"[(<\[@]", symbol)[0])[::-1]), symbol)
