"""The headers that a cell of `libraries:` lacks, or has only by luck."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from fatwheel.backends import Backend
from fatwheel.check.model import CellUnit, Evidence
from fatwheel.check.rules.missing_headers import Inquiry
from fatwheel.check.rules.preprocessing import Cause, Fault, preprocessing_findings
from fatwheel.core.findings import Finding
from fatwheel.core.globs import matches
from fatwheel.facts.gate import gate_table, row_for
from fatwheel.facts.header_packages import header_packages
from fatwheel.plan.support import toolkit_name


def header_findings(evidence: Evidence[CellUnit]) -> Iterator[Finding]:
    def cause(unit: CellUnit, fault: Fault) -> Cause | None:
        bound, used = unit.bound, unit.compilation.group.components
        about = (unit.plan, bound.cell, bound.toolchain.sdk_root, used, bound.absent_headers)
        return _MatrixInquiry(evidence, unit, fault, *about).cause()

    yield from preprocessing_findings(evidence, cause)
    yield from _unlisted_components(evidence)


def _unlisted_components(evidence: Evidence[CellUnit]) -> Iterator[Finding]:
    """Those that were found only because another group, or this machine, happens to have them."""
    owners_of = cache(Backend.components_of)
    for unit, reading in evidence.readings.items():
        if not unit.bound.toolchain.sdk_root or unit.compilation.library.kind == "torch":
            continue
        for path in sorted(reading.vendor_headers):
            owners = owners_of(unit.bound.cell.backend, header := path.rpartition("/include/")[2])
            if owners and not any(one in unit.compilation.group.components for one in owners):
                cause = _MatrixInquiry.unlisted(header, owners[0].name)
                chain = evidence.chain_to(unit, path)[:-1]
                yield unit.finding(cause.rule, cause.message, cause.fix, chain)


class _MatrixInquiry(Inquiry[CellUnit]):
    user = "the group"
    leave_out = "move it to a group with `when: {{{}}}`"
    include = "add `include: [{0}]` to the library or the group, which passes -I{0}"

    def apple_only(self) -> Cause | None:
        if (cause := super().apple_only()) and self.header == "omp.h":
            return replace(cause, fix=f"{cause.fix}; for OpenMP, set `openmp: true` on the library")
        return cause

    def own_cause(self) -> Cause | None:
        """The header comes with a setting of the library."""
        if self.is_in_project:
            return None
        for package in header_packages().values():
            if matches(self.header, package.headers):
                return self.unlisted(self.header, package.name)
        setting = row_for(self.header, gate_table("feature_headers"))
        kind = self.unit.compilation.library.kind
        if not setting or setting == f"kind: {kind}":
            return None
        if setting == "kind: python" and kind == "torch":
            message = f"{self.header} is only for modules, and the library has `module: false`"
            fix = "remove that, or include torch/torch.h or torch/library.h, which need no Python"
            return Cause("missing-component", message, fix)
        message = f"{self.header} needs `{setting}`, which the library does not have"
        return Cause("missing-component", message, f"add `{setting}` to the library")

    def moved(self) -> Cause | None:
        if (cause := super().moved()) or not (
            self.sdk and self.cell.backend.has_header(self.header)
        ):
            return cause
        having = {
            toolkit_name(bound.cell): None
            for bound in {id(unit.bound): unit.bound for unit in self.evidence.readings}.values()
            if (other := bound.toolchain.sdk_root) and (other / "include" / self.header).is_file()
        }
        message = f"{toolkit_name(self.cell)} has no {self.header}"
        fix = "narrow the group with `when: {version: ...}`, or guard it with __has_include"
        if having:
            return Cause("header-not-in-version", f"{message}; {' and '.join(having)} has it", fix)
        folder, is_nested, _ = self.header.partition("/")
        if is_nested and not (self.sdk / "include" / folder).is_dir():
            message = f"{self.header} belongs to a component that fatwheel's tables lack"
            fix = f"describe it under `facts: {{{self.cell.backend}: {{components: ...}}}}`"
            return Cause("missing-component", message, f"{fix}, and list it in `uses`")
        return Cause("missing-header", message, f"mend the name, {fix}")
