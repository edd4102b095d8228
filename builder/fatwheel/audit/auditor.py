"""Audits a wheel, an sdist or a shared library. None of its code runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from fatwheel.audit import binary_rules, linking, wheel_rules
from fatwheel.audit.contents import Contents, read_library, read_wheel
from fatwheel.audit.expected import Expected, expected_of, is_of_project
from fatwheel.audit.gpus import Fit, findings_of, fit_of
from fatwheel.audit.resolver import Resolution
from fatwheel.audit.suppliers import Fetching
from fatwheel.core.findings import Finding, has_errors
from fatwheel.platforms import read_platform_tag
from fatwheel.platforms.manylinux import manylinux_fault

if TYPE_CHECKING:
    from fatwheel.plan.model import Plan

_NOTHING = Fetching()
_PYPI_LIMIT = 100 << 20


@dataclass(frozen=True)
class Audit:
    contents: Contents
    expected: Expected
    findings: tuple[Finding, ...]
    resolution: Resolution
    fits: tuple[Fit, ...] = ()


def audit_file(
    file: Path,
    plan: Plan | None = None,
    *,
    gpus: Sequence[str] = (),
    max_size: int | None = None,
    fetching: Fetching = _NOTHING,
) -> Audit:
    """The plan applies only to its own project's files. A corrupt file raises InputError."""
    if file.name.endswith(".tar.gz"):
        from fatwheel.audit.sdist import sdist_findings

        own = plan if plan and is_of_project(plan, file.name.rpartition("-")[0]) else None
        contents, expected, resolution, gpus = Contents(file), Expected(plan=own), Resolution(), ()
        findings = sdist_findings(file, own)
    else:
        contents = read_wheel(file) if file.suffix == ".whl" else read_library(file)
        expected = expected_of(contents, plan)
        resolution = linking.resolve(contents, expected, fetching)
        findings = [*wheel_rules.check(contents, expected), *binary_rules.check(contents, expected)]
    fits = tuple(fit_of(contents.binaries, gpu) for gpu in gpus)
    findings += [*resolution.findings, *_size_findings(contents, expected, max_size)]
    findings += [finding for fit in fits for finding in findings_of(fit)]
    placed = tuple(_placed(finding, file, expected) for finding in dict.fromkeys(findings))
    return Audit(contents, expected, placed, resolution, fits)


def audit_built(file: Path, plan: Plan, *, offline: bool = True) -> Audit:
    """For a wheel that was just built, which auditwheel must pass as well.

    An index is asked only about a library that would otherwise be missing.
    """
    audit = audit_file(file, plan, fetching=Fetching(offline))
    planned, tag = audit.expected.planned, file.stem.rpartition("-")[2]
    if not planned or not read_platform_tag(tag).glibc or has_errors(audit.findings):
        return audit
    unbundled = audit.resolution.external.union(*(cell.unbundled for cell in planned.cells))
    if not (fault := manylinux_fault(file, tag, unbundled)):
        return audit
    fix = "link that library statically, or set `manylinux:` on the target"
    finding = Finding("wrong-tag", f"{tag} would be a false tag: {fault}", fix)
    return replace(audit, findings=(*audit.findings, _placed(finding, file, audit.expected)))


def _size_findings(contents: Contents, expected: Expected, budget: int | None) -> Iterator[Finding]:
    size = contents.file.stat().st_size
    if budget is None and expected.plan:
        budget = expected.plan.matrix.audit.max_size
    fix = "drop targets or split it into variants; `fatwheel audit` shows each target's size"
    if budget is not None and size > budget:
        yield Finding("over-budget", f"it has {size:,} bytes, and the budget is {budget:,}", fix)
    elif (
        budget is None
        and size > _PYPI_LIMIT
        and contents.wheel
        and not contents.wheel.version.local
    ):
        message = f"it has {size:,} bytes, and PyPI's usual limit is {_PYPI_LIMIT:,}"
        yield Finding("over-budget", message, fix, "warning")


def _placed(finding: Finding, file: Path, expected: Expected) -> Finding:
    is_allowed = expected.plan and finding.rule in expected.plan.matrix.audit.allow
    severity = "warning" if is_allowed else finding.severity
    return replace(finding, file=file.name, cells=expected.cells, severity=severity)
