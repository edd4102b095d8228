"""Why a file, flag or target is in a cell, or is not."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from fatwheel.backends import read_archs
from fatwheel.core.errors import InputError
from fatwheel.matrix.problems import Text, quoted, suggest
from fatwheel.plan.conditions import matching_archs, mismatch
from fatwheel.plan.files import matching_files
from fatwheel.plan.model import Cell, Plan, SourceGroup
from fatwheel.plan.report import group_flags, spelled


def explain(plan: Plan, cells: Sequence[Cell], subject: str) -> dict[str, list[str]]:
    """Sentences about the subject, by cell id."""
    if plan.matrix.is_own_build and not read_archs(subject):
        message = "with `native: project`, the project's own build chooses files and flags"
        raise InputError(message, "see its commands with `fatwheel flags --cell ID`")
    explainer = _explainer(plan, subject)
    return {cell.id: list(dict.fromkeys(explainer(cell))) for cell in cells}


def _explainer(plan: Plan, subject: str) -> Callable[[Cell], Iterator[str]]:
    for path in (plan.project / subject, Path(subject).absolute()):
        if os.path.isfile(path):  # noqa: PTH113 (Path raises on a long name)
            file = os.path.relpath(path.parent.resolve() / path.name, plan.project)
            return partial(_explain_file, plan, Path(file).as_posix())
    if archs := read_archs(subject):
        return partial(_explain_target, plan, archs[0].name)
    has_flag = any(any(_flag_reasons(subject, cell)) for cell in plan.cells)
    if has_flag or subject.startswith("-") or subject.isidentifier():
        return partial(_explain_flag, subject)
    known = sorted({file for files in plan.files.values() for file in files})
    message = f"{quoted(subject)} is no file, flag, macro or target of this project"
    raise InputError(message, suggest(subject, known[:200]))


def _groups(cell: Cell) -> Iterator[tuple[str, SourceGroup]]:
    return ((library.name, group) for library in cell.libraries for group in library.groups)


def _explain_file(plan: Plan, file: str, cell: Cell) -> Iterator[str]:
    is_claimed = False
    for name, group in _groups(cell):
        if file in group.files:
            is_claimed = True
            verb = "compiled" if group.declared.build else "only checked"
            targets = f" for {', '.join(group.archs)}" if group.archs else ""
            yield f"in {name}, {verb} as {group.language} by {group.compiler}{targets}"
            yield f"selected by {plan.selected_by(group.declared, file)}"
            yield f"flags: {' '.join(flag for flag, _ in group_flags(group))}"
    for skip in cell.skipped:
        if file in plan.files[skip.declared.place.key]:
            is_claimed = True
            yield f"not in {skip.library} by {plan.selected_by(skip.declared, file)}: {skip.reason}"
    if not is_claimed:
        yield _unclaimed_reason(plan, file)


def _unclaimed_reason(plan: Plan, file: str) -> str:
    for library in plan.matrix.libraries.values():
        for pattern in (pattern for group in library.sources for pattern in group.exclude):
            if file in matching_files(plan.project, pattern):
                return f"not compiled: subtracted by {_said_at(plan, pattern)} ({pattern})"
    return "not compiled: no group's `files` match it"


def _explain_target(plan: Plan, name: str, cell: Cell) -> Iterator[str]:
    declared = matching_archs([name], cell.target.archs)
    for arch in cell.target.archs:
        if arch in declared:
            yield f"{arch} is declared at {_said_at(plan, arch)}"
    whole = replace(cell, archs=cell.target.archs)
    for rule in plan.matrix.exclude:
        if matching_archs(rule.arch, declared) and mismatch(rule, whole) is None:
            yield f"it is excluded at {plan.matrix_label}:{rule.place.line}"
    users = [(lib, group) for lib, group in _groups(cell) if matching_archs([name], group.archs)]
    for library, group in users:
        yield f"in {library} through {plan.selected_by(group.declared, group.files[0])}"
    if not users and not (declared and cell.own_build):
        yield "no source is compiled for it" if declared else "not among this cell's targets"


def _explain_flag(subject: str, cell: Cell) -> Iterator[str]:
    yield from list(_flag_reasons(subject, cell)) or ["in no command"]


def _flag_reasons(subject: str, cell: Cell) -> Iterator[str]:
    for library in cell.libraries:
        for flag, reason in spelled(cell.toolchain.host_compiler, library.link_options):
            if subject in flag:
                yield f"{flag} links {library.name}: {reason}"
        for flag, reason in (pair for group in library.groups for pair in group_flags(group)):
            if subject in flag:
                yield f"{flag} in {library.name}: {reason}"


def _said_at(plan: Plan, text: Text) -> str:
    return f"{plan.matrix_label}:{text.place.line}"
