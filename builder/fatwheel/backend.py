"""A PEP 517 and PEP 660 backend that wraps the project's own. See docs/building.md."""

from collections.abc import Mapping
from pathlib import Path

from fatwheel.audit.record import build_record
from fatwheel.distributions import sdist
from fatwheel.distributions.assembly import Versioning, assemble, with_additions
from fatwheel.distributions.contents import source_revision
from fatwheel.distributions.local import (
    build_in_place,
    files_of,
    local_workspace,
    without_traceback,
)
from fatwheel.distributions.own_backend import OwnBackend
from fatwheel.plan.local import find_matrix
from fatwheel.plan.planner import load_plan
from fatwheel.plan.wheels import require_wheel
from fatwheel.sources.workspace import Workspace

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
]

_Settings = Mapping[str, str | list[str]] | None


@without_traceback()
def get_requires_for_build_wheel(config_settings: _Settings = None) -> list[str]:
    return _own_backend(_whole_workspace()).requirements("wheel")


@without_traceback()
def get_requires_for_build_sdist(config_settings: _Settings = None) -> list[str]:
    return _own_backend(_whole_workspace()).requirements("sdist")


@without_traceback()
def get_requires_for_build_editable(config_settings: _Settings = None) -> list[str]:
    return _own_backend(_whole_workspace()).requirements("editable")


@without_traceback()
def build_wheel(
    wheel_directory: str, config_settings: _Settings = None, metadata_directory: str | None = None
) -> str:
    workspace = _one_cell_workspace(config_settings)
    own, cells = _own_backend(workspace), workspace.plan.cells
    # pip and uv refuse a wheel whose version is not that of the sdist it came from.
    is_sdist = (workspace.plan.project / "PKG-INFO").is_file()
    report = own.wheels(cells, Path(wheel_directory), with_variant=not is_sdist)
    return files_of(report)[0].name


@without_traceback()
def build_editable(
    wheel_directory: str, config_settings: _Settings = None, metadata_directory: str | None = None
) -> str:
    workspace = _one_cell_workspace(config_settings)
    plan = workspace.plan
    report = build_in_place(workspace)
    files_of(report)
    own_wheel, output = _own_backend(workspace).editable, Path(wheel_directory)
    source = source_revision(workspace, plan.cells, own_wheel.source)
    record = build_record(plan, plan.wheels[0], report.bound, source)
    version = Versioning().of(own_wheel.name, plan.wheels[0])
    return assemble(with_additions(own_wheel, {}), plan.wheels[0], version, record, output).name


@without_traceback()
def build_sdist(sdist_directory: str, config_settings: _Settings = None) -> str:
    workspace = _whole_workspace()
    # The front end's environment may lack what a wheel needs.
    own, output = _own_backend(workspace), Path(sdist_directory)
    return sdist.build_sdist(workspace, own, output, try_wheel=False).name


def _whole_workspace() -> Workspace:
    return Workspace(load_plan(find_matrix(Path.cwd())))


def _one_cell_workspace(settings: _Settings) -> Workspace:
    wanted = (settings or {}).get("cell")
    workspace = local_workspace(Path.cwd(), wanted[-1] if isinstance(wanted, list) else wanted)
    require_wheel(workspace.plan, workspace.plan.cells)
    return workspace


def _own_backend(workspace: Workspace) -> OwnBackend:
    return OwnBackend(workspace, isolated=False)  # the front end has made the environment
