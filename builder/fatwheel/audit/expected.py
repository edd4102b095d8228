"""What a wheel is meant to hold: by the plan, else by its build record, and by its label."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from fatwheel.audit.contents import Contents, WheelInfo
from fatwheel.audit.record import RecordedCell
from fatwheel.backends import BACKENDS, Backend
from fatwheel.core.versions import series
from fatwheel.facts.torch import torch_build, torch_channel, torch_pinned_by
from fatwheel.project.pyproject import read_pyproject

if TYPE_CHECKING:
    from fatwheel.plan.model import Cell, Plan, ToolchainSpec, Wheel
    from fatwheel.platforms import Platform


@dataclass(frozen=True)
class Toolkit:
    backend: Backend
    version: str | None = None

    def __str__(self) -> str:
        return f"{self.backend.title} {self.version or ''}".strip()

    def torch_index(self, requirement: str) -> str:
        """That of its builds of the required torch. Empty for pip's own."""
        from fatwheel.provision.wheels import index_url

        if self.backend.has_sdk and "." not in (self.version or ""):
            return ""
        torch = torch_pinned_by(requirement)
        channel = torch_channel(torch_build(self.backend, self.version, torch), torch)
        return index_url(f"pytorch/{channel}")

    def spec(self, platform: Platform) -> ToolchainSpec:
        """For asking for its runtime."""
        from fatwheel.plan.model import ToolchainSpec

        version = self.version and series(self.version)
        return ToolchainSpec(self.backend, version, platform, "2_28", None, platform.compiler)


@dataclass(frozen=True)
class Expected:
    variant: str = ""  # the local version, or what the build record remembers of it
    toolkit: Toolkit | None = None
    source: str = ""  # what declares the libraries; empty if nothing does
    libraries: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # targets, by path
    cells: tuple[str, ...] = ()
    plan: Plan | None = None  # if the wheel is that project's
    planned: Wheel | None = None


def expected_of(contents: Contents, plan: Plan | None) -> Expected:
    if not (wheel := contents.wheel):
        return Expected()
    variant = _variant_of(wheel)
    expected = Expected(variant, _toolkit_of(variant))
    if wheel.record:
        expected = _declared(expected, "its build record", wheel.record.cells)
    if not plan or not is_of_project(plan, wheel.name, variant if wheel.record else None):
        return expected
    if planned := _planned_wheel(plan, wheel, variant):
        declared = _declared(expected, plan.matrix_label, planned.cells)
        if plan.matrix.is_own_build:  # only its record knows its libraries
            declared = replace(declared, source=expected.source, libraries=expected.libraries)
        expected = declared
    return replace(expected, plan=plan, planned=planned)


def project_name(plan: Plan) -> str | None:
    name = read_pyproject(plan.project).get("project", {}).get("name")
    return canonicalize_name(name) if isinstance(name, str) else None


def is_of_project(plan: Plan, name: str, recorded_variant: str | None = None) -> bool:
    """A project with only a setup.py states no name, which leaves the build record to go by."""
    if own := project_name(plan):
        return own == canonicalize_name(name)
    return any(has_variant(recorded_variant or "", wheel.variant) for wheel in plan.wheels)


def has_variant(local: str, variant: str) -> bool:
    return f"{local}.".startswith(f"{variant}.")


def _variant_of(wheel: WheelInfo) -> str:
    """A wheel built from an sdist has only the project's own local version, such as a commit."""
    local = wheel.version.local or ""
    if not wheel.record or _toolkit_of(local) or has_variant(local, wheel.record.variant):
        return local
    return wheel.record.variant


def _toolkit_of(variant: str) -> Toolkit | None:
    backends = sorted(BACKENDS.values(), key=lambda one: not one.has_sdk)
    found = ((one, one.read_label(variant)) for one in backends)
    return next(
        (Toolkit(one, version or None) for one, version in found if version is not None), None
    )


def toolkit_of_cell(cell: Cell | RecordedCell) -> Toolkit:
    return Toolkit(BACKENDS[str(cell.backend)], cell.version)


def _declared(expected: Expected, source: str, cells: Sequence[Cell | RecordedCell]) -> Expected:
    libraries = {
        library.path: library.archs
        for cell in cells
        for library in (cell.libraries if isinstance(cell, RecordedCell) else cell.built_libraries)
    }
    toolkits = set(map(toolkit_of_cell, cells))  # a combined wheel has several
    return replace(
        expected,
        toolkit=expected.toolkit or (toolkits.pop() if len(toolkits) == 1 else None),
        source=source,
        libraries=libraries,
        cells=tuple(cell.id for cell in cells),
    )


def _planned_wheel(plan: Plan, wheel: WheelInfo, variant: str) -> Wheel | None:
    """The one with this very tag, or else the one that this wheel was meant to be."""
    named = [one for one in plan.wheels if not variant or has_variant(variant, one.variant)]
    longest = max((len(one.variant) for one in named), default=0)
    named = [one for one in named if not variant or len(one.variant) == longest]
    tags = wheel.platform_tags
    exact = [one for one in named if one.takes(list(map(str, wheel.tags)))]
    recorded = {cell.id for cell in wheel.record.cells} if wheel.record else set()
    exact.sort(key=lambda one: one.cells[0].id not in recorded)
    near = [
        one
        for one in named
        if any(t.text == "any" or t.is_for(c.platform) for c in one.cells for t in tags)
    ]
    pythons = {tag.interpreter for tag in wheel.tags}
    nearer = [one for one in near if one.tag.partition("-")[0] in pythons]
    candidates = exact or nearer or near
    return candidates[0] if candidates and (variant or len(candidates) == 1) else None
