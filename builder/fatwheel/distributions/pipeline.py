"""Wheels for `libraries:`, and the last step of every wheel: its audit and delivery."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from email import message_from_bytes
from pathlib import Path

from fatwheel.audit.auditor import Audit, audit_built
from fatwheel.audit.binary import in_order
from fatwheel.audit.record import build_record
from fatwheel.audit.report import size_text
from fatwheel.audit.wheel_rules import python_conflict
from fatwheel.core.errors import BuildError
from fatwheel.core.faults import writing_into
from fatwheel.core.findings import Finding, has_errors
from fatwheel.core.progress import say
from fatwheel.core.storage import remove_partials, replacing
from fatwheel.core.versions import NIGHTLY
from fatwheel.distributions.archive import dist_info_of
from fatwheel.distributions.assembly import Versioning, assemble, merged, with_additions
from fatwheel.distributions.contents import PythonPart, check_packages, source_revision
from fatwheel.distributions.native_files import build_cells
from fatwheel.distributions.report import Report
from fatwheel.facts.torch import torch_requirement
from fatwheel.plan.model import Cell, Wheel
from fatwheel.sources.workspace import Workspace


def build_wheels(
    workspace: Workspace,
    cells: Sequence[Cell],
    own_wheel: PythonPart,
    output: Path,
    versioning: Versioning,
) -> Report:
    plan, report = workspace.plan, Report()
    check_packages(plan, own_wheel)
    wheels = [w for w in plan.wheels_of(cells) if _suits_its_python(w, own_wheel, report)]
    built = build_cells(workspace, [cell for wheel in wheels for cell in wheel.cells], report)
    for wheel in (wheel for wheel in wheels if all(cell.id in built for cell in wheel.cells)):
        source = source_revision(workspace, wheel.cells, own_wheel.source)
        record = build_record(plan, wheel, report.bound, source)
        with packing(workspace, wheel, report) as scratch:
            by_cell = {cell.id: built[cell.id] for cell in wheel.cells}
            # Pure cells differ only in their loaders, of which any serves.
            files = by_cell.popitem()[1] if wheel.is_pure else merged(by_cell, "change `filename:`")
            members, pinned = with_additions(own_wheel, files), _with_its_nightly(wheel, report)
            file = assemble(members, pinned, versioning.of(own_wheel.name, wheel), record, scratch)
            deliver(workspace, file, output, report)
    return report


def _with_its_nightly(wheel: Wheel, report: Report) -> Wheel:
    """The plan cannot know which nightly of torch a build will get."""
    bound = (report.bound[cell.id] for cell in wheel.cells if cell.id in report.bound)
    built_with = next((one.torch_version for one in bound if one.torch_version), None)
    pins = {torch_requirement(NIGHTLY): torch_requirement(NIGHTLY, built_with)}
    return replace(wheel, requires=tuple(pins.get(text, text) for text in wheel.requires))


def _suits_its_python(wheel: Wheel, own_wheel: PythonPart, report: Report) -> bool:
    """The audit would say so too, but only after the compilers."""
    members = own_wheel.members
    metadata = message_from_bytes(members[f"{dist_info_of(members)}/METADATA"].read())
    if conflict := python_conflict(wheel.tag, metadata.get("Requires-Python", "")):
        finding = Finding("wrong-tag", conflict, "change the matrix or `requires-python`")
        report.fail(BuildError(conflict, findings=[finding]), wheel.cells)
    return not conflict


@contextmanager
def packing(workspace: Workspace, wheel: Wheel, report: Report) -> Iterator[Path]:
    """A folder to make one wheel in. What goes wrong there is that wheel's fault alone."""
    with (
        report.recording_errors(wheel.cells),
        writing_into(workspace.folder),
        tempfile.TemporaryDirectory(prefix="wheel-", dir=workspace.folder) as scratch,
    ):
        yield Path(scratch)


def deliver(workspace: Workspace, file: Path, output: Path, report: Report) -> None:
    """Audit a finished wheel. Only a sound one reaches the output folder."""
    if output / file.name in report.files:  # the plan cannot know the tag of a project's own build
        message = f"two cells give {file.name}"
        fix = "drop the `python` axis: this wheel does not depend on the Python version"
        raise BuildError(message, findings=[Finding("name-collision", message, fix)])
    audit = audit_built(file, workspace.plan, offline=workspace.toolchains.store.offline)
    if has_errors(audit.findings):
        raise BuildError(f"{file.name} fails its audit", findings=audit.findings)
    report.findings += audit.findings
    remove_partials(output / file.name)
    with writing_into(output), replacing(output / file.name) as partial:
        shutil.copyfile(file, partial)
    report.files.append(output / file.name)
    say(_sizes(audit))


def _sizes(audit: Audit) -> str:
    """Shares are of the GPU code alone, since targets that are compressed together have no size."""
    file = audit.contents.file
    sizes = sum((binary.device.sizes for binary in audit.contents.binaries), Counter[str]())
    shares = ", ".join(f"{name} {sizes[name] / sizes.total():.0%}" for name in in_order(sizes))
    return f"{file.name}: {size_text(file.stat().st_size)}" + (shares and f"; GPU code: {shares}")
