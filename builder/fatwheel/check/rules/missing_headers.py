"""Why a cell lacks a header, whoever wrote its commands. Subclasses add causes, and advice."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Generic

from fatwheel.backends import Backend, Component
from fatwheel.check.model import Evidence
from fatwheel.check.rules.preprocessing import (
    Cause,
    Fault,
    U,
    deeper_path,
    in_empty_submodule,
    nearest_folder,
    other_case,
)
from fatwheel.core.globs import matches
from fatwheel.core.versions import satisfies
from fatwheel.facts.gate import platform_of
from fatwheel.plan.model import Cell, Plan
from fatwheel.plan.support import project_facts, toolkit_name
from fatwheel.platforms import is_on_own_system

ALLOWED = "allowed by the matrix: "


def other_backends(header: str, owner: Backend, fix: str) -> Cause:
    message = f"{header} belongs to {owner.title}, but this file is compiled without {owner.title}"
    return Cause("wrong-backend-header", message, fix)


def off_the_path(header: str, folder: str, fix: str) -> Cause:
    message = f"{header} is in {folder}/, which is not on the include path"
    return Cause("header-not-on-path", message, fix)


@dataclass(frozen=True)
class Inquiry(Generic[U]):
    evidence: Evidence[U]
    unit: U
    fault: Fault
    plan: Plan
    cell: Cell
    sdk: Path | None
    components: Sequence[Component]  # that the source may use
    absent: Iterable[str]  # globs of what a stand-in for torch lacks

    user: ClassVar[str]  # what has the key `uses`
    leave_out: ClassVar[str]  # how to keep a file to the cells that meet `{}`
    include: ClassVar[str]  # how to put the folder `{0}` on the path

    def cause(self) -> Cause | None:
        """The first that fits."""
        if not self.fault.is_missing:
            return self._other_platform()
        return (
            other_case(self.evidence, self.unit, self.fault)
            or self._not_in_stand_in()
            or self.other_backend()
            or self._other_platform()
            or self._allowed()
            or self.apple_only()
            or self._other_version()
            or self._component()
            or self._in_submodule()
            or self.own_cause()
            or self._off_the_path()
            or self.moved()
        )

    @property
    def header(self) -> str:
        return self.fault.header

    @property
    def is_in_project(self) -> bool:
        return bool(self.evidence.folders_holding(self.header))

    def own_cause(self) -> Cause | None:
        raise NotImplementedError

    @classmethod
    def unlisted(cls, header: str, component: str) -> Cause:
        message = f"{header} belongs to {component}, which {cls.user} does not list in `uses`"
        return Cause("missing-component", message, f"add `uses: [{component}]` to {cls.user}")

    def other_backend(self) -> Cause | None:
        facts = project_facts(self.plan.matrix).values()
        owners = [one for one in facts if one.has_header(self.header)]
        if not owners or self.cell.backend in owners:
            return None
        fix = self.leave_out.format(f"backend: {owners[0].name}")
        fix += f", or guard it with #ifdef {owners[0].guards[0]}"
        return other_backends(self.header, owners[0], fix)

    def apple_only(self) -> Cause | None:
        row, platform = platform_of(self.header), self.cell.platform
        is_apples = self.header == "omp.h" or (row is not None and row.covers(platform))
        if is_apples and platform.has_own_sdk and not is_on_own_system(platform):
            return self._unchecked("can be had only on a Mac", "check this cell on a Mac")
        return None

    def moved(self) -> Cause | None:
        is_of_sdk = self.cell.backend.has_header(self.header)
        path = self.sdk and is_of_sdk and deeper_path(self.header, [self.sdk / "include"])
        return self._has_moved(path) if path else None

    def _other_platform(self) -> Cause | None:
        row = platform_of(self.header)
        if not row or row.covers(self.cell.platform):
            return None
        if self.fault.is_missing and self.is_in_project:
            return None  # the project's own io.h, say
        when = ", ".join(f"{key}: [{', '.join(values)}]" for key, values in row.when.items())
        message = f"{self.header} belongs to {row.title}, but this file is compiled for others too"
        fix = f"guard it with #if {row.guard}, or {self.leave_out.format(when)}"
        return Cause("wrong-platform-header", message, fix)

    def _allowed(self) -> Cause | None:
        for one in self.plan.matrix.allow_unchecked:
            cells = (one.cell or "*").lower()
            if matches(self.header, [one.header or ""]) and matches(self.cell.id, [cells]):
                message = f"{self.header} is not here, so its includers are unchecked"
                message += f" ({ALLOWED}{one.reason})"
                return Cause("unchecked-header", message, "", "warning", allowed=True)
        return None

    def _not_in_stand_in(self) -> Cause | None:
        if not matches(self.header, self.absent):
            return None
        cause = self._unchecked("is only in a GPU build of torch", "install that build")
        return self._allowed() or cause

    def _unchecked(self, where: str, advice: str) -> Cause:
        message = f"{self.header} {where}, so its includers are unchecked"
        fix = f"{advice}, or list `header: {self.header}` under `allow-unchecked`"
        return Cause("unchecked-header", message, fix, "warning")

    def _other_version(self) -> Cause | None:
        row = self.cell.backend.versioned_header(self.header)
        if not row or satisfies(self.cell.version or "0", row["versions"]):
            return None
        if instead := row.get("instead"):
            return self._has_moved(instead + self.header.rpartition("/")[2] * instead.endswith("/"))
        return self._needs_version(row["versions"])

    def _component(self) -> Cause | None:
        if not (owners := self.cell.backend.components_of(self.header)):
            return None
        owner, toolkit = owners[0], toolkit_name(self.cell)
        if not satisfies(self.cell.version or "0", owner.versions):
            return self._needs_version(owner.versions)
        if not any(one in self.components for one in owners):
            return self.unlisted(self.header, owner.name)
        if self.sdk and any(any(self.sdk.glob(f"include/{glob}")) for glob in owner.headers):
            return None
        message = f"{toolkit} in {self.sdk} has no development headers of {owner.name}"
        packages = " or ".join(names[0] for names in owner.packages.values() if names)
        fix = f"install {packages or 'them'} there, or let fatwheel provision the SDK"
        return Cause("sdk-without-headers", f"{message}, such as {self.header}", fix)

    def _in_submodule(self) -> Cause | None:
        if self.is_in_project:
            return None
        return in_empty_submodule(self.evidence, self.unit, self.fault, self.plan)

    def _off_the_path(self) -> Cause | None:
        folder = nearest_folder(self.evidence, self.unit, self.fault)
        return off_the_path(self.header, folder, self.include.format(folder)) if folder else None

    def _has_moved(self, path: str) -> Cause:
        message = f"{toolkit_name(self.cell)} has no {self.header}: it has moved to {path}"
        return Cause("header-not-in-version", message, f"write #include <{path}>")

    def _needs_version(self, versions: str) -> Cause:
        message = f"{toolkit_name(self.cell)} has no {self.header}, which needs version {versions}"
        fix = self.leave_out.format(f'backend: {self.cell.backend}, version: "{versions}"')
        return Cause("header-not-in-version", message, f"{fix}, or guard it with __has_include")
