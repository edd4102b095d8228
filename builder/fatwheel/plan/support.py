"""Holds each cell against the facts, with the matrix's additions: toolkit, targets, gcc, torch."""

from collections.abc import Sequence
from dataclasses import replace

from fatwheel.backends import BACKENDS, Arch, Backend, Component, arch_named
from fatwheel.core.versions import satisfies, series
from fatwheel.facts.torch import is_built_for, toolkits_of
from fatwheel.matrix.model import Matrix
from fatwheel.matrix.problems import Place, Problems, Text, suggest
from fatwheel.matrix.settings import ComponentFacts, ExtraFacts
from fatwheel.plan.model import Coordinates


def check_support(cell: Coordinates, matrix: Matrix, problems: Problems) -> None:
    if cell.version is None:
        return
    if not cell.backend.knows(cell.version):
        message = f"{toolkit_name(cell)} is not in fatwheel's tables, so its compiler will judge"
        fix = f"check the number (known: {', '.join(cell.backend.versions)}), or add it to `facts:`"
        problems.add("unknown-version", _place(cell.version), message, fix, cell.id, "warning")
    archs = [arch_named(name) for name in cell.archs]
    for name, arch in zip(cell.archs, archs, strict=True):
        exclusion = f'- {{backend: {cell.backend}, version: "{cell.version}", arch: "{name}"}}'
        check_arch(arch, archs, cell, _place(name), f"add to `exclude:` {exclusion}", problems)
    _check_gcc(cell, cell.version, problems)
    if cell.torch:
        _check_torch(cell, cell.torch, matrix, problems)


def toolkit_name(cell: Coordinates) -> str:
    return f"{cell.backend.title} {cell.version}"


def check_arch(
    arch: Arch,
    beside: Sequence[Arch],
    cell: Coordinates,
    place: Place,
    fix: str,
    problems: Problems,
) -> None:
    """Report a target that the cell cannot have. `fix` is for one that other versions do have."""
    versions = cell.backend.archs.get(arch.table_name)
    if arch.backend != cell.backend.name:
        message = f"{arch.name} is not a {cell.backend.title} target"
        problems.add("unknown-target", place, message, f"move it to the `{arch.backend}` block")
    elif fault := cell.backend.arch_fault(arch, beside):
        problems.add("unknown-target", place, fault, "change or remove the part after the colon")
    elif not cell.backend.knows(cell.version or ""):
        return
    elif versions is None:
        hint = suggest(arch.table_name, cell.backend.archs)
        problems.add("unknown-target", place, f"unknown target {arch.name!r}", hint)
    elif not satisfies(cell.version or "", versions):
        message = f"{toolkit_name(cell)} has no {arch.name}, which needs version {versions}"
        problems.add("unsupported-target", place, message, fix, cell.id)


def _check_gcc(cell: Coordinates, version: str, problems: Problems) -> None:
    newest = cell.backend.newest_gcc_for(version)
    if cell.target.gcc and newest and int(cell.target.gcc) > newest:
        message = f"{toolkit_name(cell)} takes gcc up to {newest}, not {cell.target.gcc}"
        fix = f"write `gcc: {newest}`, or remove the key"
        problems.add("unsupported-compiler", cell.target.gcc.place, message, fix, cell.id)


def _check_torch(cell: Coordinates, torch: str, matrix: Matrix, problems: Problems) -> None:
    toolkits = toolkits_for_torch(matrix, cell.backend.name, torch)
    rule = f'backend: {cell.backend}, version: "{cell.version}", torch: "{torch}"'
    lacking = f"torch {torch} has no build for {toolkit_name(cell)}"
    if toolkits is None:
        message = (
            f"fatwheel's tables do not say which {cell.backend.title} torch {torch} is built for"
        )
        fix = "check the number, or add it to `facts:`"
        problems.add("unknown-version", _place(torch), message, fix, cell.id, "warning")
    elif not is_built_for(cell.toolkit_variant, torch, cell.platform.os):
        message = f"{lacking} on {cell.platform.title}"
        fix = f"add to `exclude:` - {{{rule}, os: {cell.platform.os}}}"
        problems.add("unsupported-torch", _place(torch), message, fix, cell.id)
    elif series(cell.version or "") not in map(series, toolkits):
        message, fix = f"{lacking}, only {', '.join(toolkits)}", f"add to `exclude:` - {{{rule}}}"
        problems.add("unsupported-torch", _place(torch), message, fix, cell.id)


def _place(value: str) -> Place:
    return value.place if isinstance(value, Text) else Place()


def project_facts(matrix: Matrix) -> dict[str, Backend]:
    return BACKENDS | {name: _extend(BACKENDS[name], extra) for name, extra in matrix.facts.items()}


def toolkits_for_torch(matrix: Matrix, backend: str, torch: str) -> list[str] | None:
    """The toolkit versions that a torch has wheels for; None for a torch in no table."""
    row = toolkits_of(torch)
    extras = [extra.torch for name, extra in matrix.facts.items() if name == backend]
    added = [v for table in extras for key, vs in table.items() if key == series(torch) for v in vs]
    if backend not in (row or {}) and not added:
        return None
    return [*(row or {}).get(backend, ()), *added]


def _extend(facts: Backend, extra: ExtraFacts) -> Backend:
    archs = {arch_named(name).table_name: v for names, v in extra.archs.items() for name in names}
    components = {k.lower(): _component(k.lower(), row) for k, row in extra.components.items()}
    newest_gcc = {str(when): gcc for when, gcc in extra.newest_gcc.items()}
    return replace(
        facts,
        versions=(*facts.versions, *map(series, extra.versions)),
        archs={**facts.archs, **archs},
        components={**facts.components, **components},
        newest_gcc={**newest_gcc, **facts.newest_gcc, **newest_gcc},  # first in order, and winning
    )


def _component(name: str, row: ComponentFacts) -> Component:
    values = {key: value for key, value in vars(row).items() if key != "place"}
    return replace(Component(name, **values), requires=tuple(map(str.lower, row.requires)))
