"""A wheel against its own metadata, and against what its plan or build record declares."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name, canonicalize_version

from fatwheel.audit.binary import Binary, in_order, listed, printable
from fatwheel.audit.contents import STRONG_HASHES, Contents, RecordRow, WheelInfo, allows_python
from fatwheel.audit.expected import Expected, has_variant
from fatwheel.backends import backend_of, read_archs
from fatwheel.core.findings import Finding
from fatwheel.facts.runtimes import OPENMP_RUNTIMES, link_name

if TYPE_CHECKING:
    from fatwheel.plan.model import Cell, Plan

_UNLISTED = ("RECORD", "RECORD.jws", "RECORD.p7s")
_REBUILD = "build it again; a wheel cannot be renamed or edited by hand"
_FROM_MATRIX = "build it again from this matrix"


def check(contents: Contents, expected: Expected) -> Iterator[Finding]:
    if wheel := contents.wheel:
        yield from _check_tags(wheel)
        yield from _check_names(wheel, expected.variant)
        yield from _check_record(wheel)
        yield from _check_declared(contents, expected)
        yield from _check_own_build(contents, expected)


def python_conflict(tag: str, requires_python: str) -> str | None:
    """How a tag such as cp310-abi3-linux_x86_64 contradicts `requires-python`, if it does."""
    for minor in re.findall(r"\b[a-z]+3([0-9]{1,2})\b", tag.partition("-")[0]):
        if not allows_python(requires_python, f"3.{minor}"):
            return f"{tag} is for Python 3.{minor}, but requires-python is {requires_python}"
    return None


def _check_tags(wheel: WheelInfo) -> Iterator[Finding]:
    named = sorted(map(str, wheel.tags))
    stated = sorted({tag for text in wheel.wheel_file.get("tag", ()) for tag in _expanded(text)})
    if named != stated:
        message = (
            f"its name says {listed(named)}, but its WHEEL file says {listed(stated) or 'none'}"
        )
        yield Finding("wrong-tag", message, "retag it with `wheel tags`, which changes both")
    if conflict := next(
        filter(None, (python_conflict(t, wheel.requires_python) for t in named)), ""
    ):
        yield Finding("wrong-tag", conflict, "change `requires-python`, or `python` or `abi3`")


def _expanded(text: str) -> list[str]:
    """Some backends write a compressed tag set where there should be one tag."""
    parts = [part.split(".")[:8] for part in text.lower().split("-")]
    if len(parts) != 3:
        return [text]
    return [f"{a}-{b}-{c}" for a in parts[0] for b in parts[1] for c in parts[2]]


def _check_names(wheel: WheelInfo, label: str) -> Iterator[Finding]:
    folder = wheel.dist_info.removesuffix(".dist-info").rpartition("-")
    claims = {
        "its .dist-info folder": (folder[0], folder[2]),
        "its METADATA": tuple(wheel.metadata.get(key, ["?"])[0] for key in ("name", "version")),
    }
    own = (wheel.name, canonicalize_version(wheel.version))
    for source, (name, version) in claims.items():
        if (canonicalize_name(name), canonicalize_version(version[:200])) != own:
            message = (
                f"its name says {wheel.name} {wheel.version}, but {source} says {name} {version}"
            )
            yield Finding("metadata-mismatch", message, _REBUILD)
    if wheel.record and not has_variant(label, wheel.record.variant):
        message = f"it is labelled +{label}, but was built as +{wheel.record.variant}"
        yield Finding("wrong-label", message, _REBUILD)


def _check_record(wheel: WheelInfo) -> Iterator[Finding]:
    if wheel.listed is None:
        yield Finding("bad-record", "its RECORD is missing or unreadable", _REBUILD)
        return
    exempt = {f"{wheel.dist_info}/{name}" for name in _UNLISTED}
    faults: dict[str, list[str]] = {}
    for name in sorted((wheel.actual.keys() | wheel.listed.keys()) - exempt):
        if not name.endswith("/") and (
            fault := _fault(wheel.listed.get(name), wheel.actual.get(name))
        ):
            faults.setdefault(fault, []).append(printable(name))
    for fault, names in faults.items():
        yield Finding("bad-record", f"its RECORD {fault} {listed(names)}", _REBUILD)


def _fault(stated: RecordRow | None, actual: RecordRow | None) -> str:
    if not stated:
        return "does not list"
    if not actual:
        return "lists what it does not hold:"
    if stated.digest.partition("=")[0] not in STRONG_HASHES:
        return "has no hash as strong as sha256 for"
    if stated.digest != actual.digest:
        return "has the wrong hash for"
    return "" if stated.size in (actual.size, "") else "has the wrong size for"


def _check_declared(contents: Contents, expected: Expected) -> Iterator[Finding]:
    if contents.wheel and expected.plan:
        yield from _check_tag(contents.wheel, expected, expected.plan)
    if not expected.source:
        return
    held = {binary.path: binary for binary in contents.binaries if binary.system}
    for path, targets in expected.libraries.items():
        if path in held:
            yield from _check_targets(held.pop(path), targets, expected.source)
        else:
            message = f"it lacks {path}, which {expected.source} declares"
            yield Finding("missing-library", message, _FROM_MATRIX)
    for path in held:
        if link_name(path) not in OPENMP_RUNTIMES:
            message = f"it holds {path}, which {expected.source} does not declare"
            yield Finding("undeclared-library", message, "leave it out, or list it in `libraries`")


def _check_tag(wheel: WheelInfo, expected: Expected, plan: Plan) -> Iterator[Finding]:
    planned, tags = expected.planned, sorted(map(str, wheel.tags))
    if not planned and expected.variant:
        message = f"{plan.matrix_label} plans no +{expected.variant} wheel for {listed(tags)}"
        yield Finding("unplanned-wheel", message, "remove it if it is stale, or pass --no-matrix")
    elif not planned:
        message = f"it has no variant to say which wheel of {plan.matrix_label} it is"
        yield Finding("unplanned-wheel", message, "give it a local version", "warning")
    elif planned.is_pure and planned.tag not in tags:
        message = f"{plan.matrix_label} plans it as pure Python, but it is tagged {listed(tags)}"
        yield Finding("not-pure", message, "keep native sources, even empty ones, out of its build")
    elif not planned.takes(tags):
        message = f"{plan.matrix_label} plans it as {planned.tag}, but it is tagged {listed(tags)}"
        yield Finding("wrong-tag", message, _FROM_MATRIX)


def _check_targets(binary: Binary, declared: Sequence[str], source: str) -> Iterator[Finding]:
    held = binary.device.targets
    for target in declared:
        if target not in held:
            has_ptx = any(backend_of(one).compiled_form(one) == target for one in held)
            fault = f"has {'only PTX' if has_ptx else 'no code'} for {target}"
            fix = _FROM_MATRIX if held else "if its GPU sources hold no kernel, set `language: c++`"
            yield binary.finding("missing-target", f"{fault}, which {source} declares", fix)
    if extra := [target for target in held if target not in declared]:
        fault = f"has code for {listed(extra)}, which {source} does not declare"
        yield binary.finding(
            "undeclared-target", fault, "add it to `archs`, or drop the flag behind it"
        )


def _check_own_build(contents: Contents, expected: Expected) -> Iterator[Finding]:
    """Against its cells, since only the build says which file has what."""
    record = contents.wheel and contents.wheel.record
    files = {cell.id: {v.path for v in cell.libraries} for cell in record.cells} if record else {}
    cells = expected.planned.cells if expected.planned else ()
    for cell in (cell for cell in cells if cell.own_build and not cell.target.pure):
        paths = files.get(cell.id) if len(cells) > 1 else None
        binaries = (one for one in contents.binaries if paths is None or one.path in paths)
        yield from target_findings(cell, binaries)


def target_findings(cell: Cell, binaries: Iterable[Binary]) -> Iterator[Finding]:
    held = in_order(target for binary in binaries for target in binary.device.targets)
    if missing := [name for name in cell.archs if name not in held]:
        message = f"it has no code for {listed(missing)}, which {cell.id} declares"
        yield Finding("missing-target", message, "compile for it, or drop it from `archs`")
    machine_code = (name for name in held if not any(a.virtual for a in read_archs(name)))
    if extra := [name for name in machine_code if name not in cell.archs]:
        message = f"it has code for {listed(extra)}, which {cell.id} does not declare"
        yield Finding("undeclared-target", message, "add it to `archs`, or drop its flag")
