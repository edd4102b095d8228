"""Turns what the preprocessor refused into findings, at the project's own line."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from fatwheel.check.model import Evidence, Unit
from fatwheel.compilers.diagnostics import Diagnostic, Place
from fatwheel.core.findings import Finding, Severity
from fatwheel.core.globs import matches
from fatwheel.facts.gate import gate_table
from fatwheel.plan import submodules
from fatwheel.plan.model import Plan

U = TypeVar("U", bound=Unit)


@dataclass(frozen=True)
class Cause:
    rule: str
    message: str
    fix: str
    severity: Severity = "error"
    allowed: bool = False


@dataclass(frozen=True)
class Fault:
    """A header that could not be found, or that was found and refused to be used."""

    header: str
    is_missing: bool
    includer: str


def preprocessing_findings(
    evidence: Evidence[U], explain: Callable[[U, Fault], Cause | None]
) -> Iterator[Finding]:
    for unit, reading in evidence.readings.items():
        reported = set()
        for error, passes in reading.errors.items():
            if (
                error.after_gap
                and not error.missing_header
                and not _stands_alone(evidence, unit, error)
            ):
                continue
            whole = [*error.chain, *([error.place] if error.place else [])]
            chain = own_part(unit, whole)
            if (key := (*chain[-1:], *passes)) not in reported or chain == whole:
                reported.add(key)  # one complaint of a vendor's header brings many more
                fault = _fault(evidence, unit, error, chain, whole)
                cause = (fault and explain(unit, fault)) or _unexplained(error)
                notes = [*vendor_notes(whole[len(chain) :]), *_only(unit, passes, evidence)]
                yield unit.finding(
                    cause.rule,
                    cause.message,
                    cause.fix,
                    chain,
                    cause.severity,
                    notes,
                    cause.allowed,
                )


def own_part(unit: Unit, chain: Sequence[Place]) -> list[Place]:
    """Up to the last place that the project can edit."""
    last = max((n for n, place in enumerate(chain) if place.file in unit.invocation), default=-1)
    return list(chain[: last + 1])


def vendor_notes(places: Sequence[Place]) -> list[str]:
    steps = (f"{file.rpartition('/include/')[2]}:{line}" for file, line in places)
    return [f"through {' -> '.join(steps)}"] if places else []


def _fault(
    evidence: Evidence[U],
    unit: U,
    error: Diagnostic,
    chain: list[Place],
    whole: list[Place],
) -> Fault | None:
    if error.missing_header:
        return Fault(error.missing_header, True, whole[-1].file if whole else unit.path)
    if not chain or chain == whole:
        return None
    file, line = chain[-1]
    named = (one.header for one in evidence.files.text(file).mentions if one.line == line)
    return next((Fault(header, False, file) for header in named if header), None)


def _unexplained(error: Diagnostic) -> Cause:
    if header := error.missing_header:
        fix = "mend the name, add the file, or guard the #include"
        return Cause("missing-header", f"{header} is nowhere to be found", fix)
    fix = "mend that line, or keep the file out of these cells"
    return Cause("preprocessor-error", error.text, fix)


def _stands_alone(evidence: Evidence[U], unit: U, error: Diagnostic) -> bool:
    """Whether an error is of a kind that no macro of a missing header could have prevented."""
    if not error.place or error.place.file not in unit.invocation:
        return False
    known = [*gate_table("macros")["real"], *gate_table("macros")["lookalikes"]]
    for file, line in (*error.chain, error.place):
        text = evidence.files.text(file)
        around = (one for one in text.conditionals if line in one.lines)
        macros = {macro for one in around for macro in one.macros} - text.defined
        if any("VERSION" in macro or not matches(macro, known) for macro in macros):
            return False
    return any(one.line == line and one.name == "error" for one in text.directives)


def _only(unit: Unit, passes: Sequence[str], evidence: Evidence[U]) -> list[str]:
    everywhere = len(passes) >= len(evidence.reading(unit).driver.passes)
    return [] if everywhere else [f"only for {', '.join(passes)} in {unit.cell_id}"]


def case_cause(written: str, actual: str) -> Cause:
    message = f"{written} differs only in letter case from {actual}"
    return Cause("header-case", message, f"write {actual}")


def other_case(evidence: Evidence[Unit], unit: Unit, fault: Fault) -> Cause | None:
    folders = [fault.includer.rpartition("/")[0], *evidence.reading(unit).driver.search]
    spellings = (_spelling(Path(folder), fault.header.split("/")) for folder in folders)
    actual = next((found for found in spellings if found and found != fault.header), None)
    return case_cause(fault.header, actual) if actual else None


def nearest_folder(evidence: Evidence[Unit], unit: Unit, fault: Fault) -> str | None:
    """The folder of the project, closest to the includer, that would supply the header."""
    if ".." in fault.header.split("/"):
        return None
    here = Path(unit.shown(fault.includer)).parents

    def closeness(folder: str) -> tuple[int, int]:
        return len({Path(folder), *Path(folder).parents}.intersection(here)), -len(folder)

    return max(evidence.folders_holding(fault.header), key=closeness, default=None)


def in_empty_submodule(
    evidence: Evidence[Unit], unit: Unit, fault: Fault, plan: Plan
) -> Cause | None:
    folders = [fault.includer.rpartition("/")[0], *evidence.reading(unit).driver.search]
    paths = (unit.shown(posixpath.normpath(f"{folder}/{fault.header}")) for folder in folders)
    if not (name := submodules.submodule_of(paths, plan.empty_submodules)):
        return None
    return Cause(submodules.RULE, submodules.message_for(name), submodules.FIX)


def deeper_path(header: str, roots: Iterable[Path]) -> str | None:
    """The name under which a toolkit has a header that used to stand elsewhere."""
    name = header.rpartition("/")[2]
    for root in roots:
        for pattern in (f"*/{header}", name, f"*/{name}"):
            if not set("*?[") & set(header) and not header.startswith(("/", ".")):
                for path in sorted(root.glob(pattern)):
                    return path.relative_to(root).as_posix()
    return None


def _spelling(folder: Path, parts: list[str]) -> str | None:
    if not parts:
        return "" if folder.is_file() else None
    try:
        names = [entry.name for entry in folder.iterdir()] + [".", ".."]
    except OSError:
        return None
    for name in names:
        if name.lower() == parts[0].lower():
            rest = _spelling(folder / name, parts[1:])
            if rest is not None:
                return f"{name}/{rest}".rstrip("/")
    return None
