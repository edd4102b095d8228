"""Python.h for a cell, and the header packages that extension modules build on."""

import importlib.util
import sysconfig
from pathlib import Path
from typing import TYPE_CHECKING

from fatwheel.core.errors import InputError, UnavailableError
from fatwheel.core.versions import running_python, version_key
from fatwheel.facts.header_packages import header_packages
from fatwheel.plan.bindings import python_of
from fatwheel.plan.model import Cell, ToolchainSpec
from fatwheel.platforms import THIS_SYSTEM, host_platform_name
from fatwheel.project.pyproject import read_pyproject
from fatwheel.provision.cache import digest
from fatwheel.provision.host import subdir_of
from fatwheel.provision.packages import Request, conda_request
from fatwheel.provision.store import Store
from fatwheel.provision.wheels import wheel_request

if TYPE_CHECKING:  # slow to import, and most cells do without
    from packaging.requirements import Requirement

_NOT_FOR_BUILDS = ("ld_impl_*", "pip", "tk", "tzdata")


def requests(spec: ToolchainSpec) -> list[Request]:
    if not spec.python:
        return []
    wants, subdir = _match_spec(spec.python), subdir_of(spec.platform.name)
    return [conda_request(f"python-{spec.python}", wants, subdir=subdir, skip=("*",))]


def _match_spec(python: str) -> str:
    """From 3.13 on, the build string tells free threading apart."""
    build = f"cp{python.replace('.', '')}" if version_key(python) >= (3, 13) else "cpython"
    return f"python {python.removesuffix('t')}.* *{build}"


def python_include(spec: ToolchainSpec, store: Store) -> Path:
    """The running interpreter's headers if they fit and nothing is locked; else conda-forge's."""
    (request,) = requests(spec)
    if spec.platform.name == host_platform_name() and _is_at_hand(spec.python, request, store):
        return Path(sysconfig.get_path("include"))
    return next(store.install(request).folder.glob("include/**/Python.h")).parent


def interpreter_request(version: str, subdir: str | None = None) -> Request:
    name = f"python-{version}-runtime"
    return conda_request(name, _match_spec(version), subdir=subdir, skip=_NOT_FOR_BUILDS)


def interpreter(version: str, store: Store) -> Path | None:
    """For a project's own build, chosen as the headers are. None for the running one."""
    if _is_at_hand(version, request := interpreter_request(version), store):
        return None
    return store.install(request).folder / THIS_SYSTEM.conda_python.format(version=version)


def _is_at_hand(version: str | None, request: Request, store: Store) -> bool:
    """Debian's pyconfig.h only forwards to /usr/include, which a cell does not see."""
    if version != running_python() or store.is_held_to_lock(request):
        return False
    config = Path(sysconfig.get_path("include"), "pyconfig.h")
    is_usual_build = not sysconfig.get_config_var("Py_DEBUG")
    return is_usual_build and config.is_file() and b"SIZEOF_VOID_P" in config.read_bytes()


def installed_package(name: str) -> Path | None:
    """The folder of a package in the running environment, found without importing it."""
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def package_requests(cell: Cell, project: Path) -> list[Request]:
    return [_package_request(wanted, cell) for wanted in _wanted_packages(cell, project)]


def package_folders(cell: Cell, project: Path, store: Store) -> dict[str, Path]:
    """The cell's header packages, by name."""
    return {one.name: _package_folder(one, cell, store) for one in _wanted_packages(cell, project)}


def _wanted_packages(cell: Cell, project: Path) -> list["Requirement"]:
    """Each at the versions that the project's build requirements allow."""
    groups = (group for library in cell.libraries for group in library.groups)
    used = {folder.anchor for group in groups for folder in group.includes}
    names = sorted(used & header_packages().keys())
    if not names:
        return []
    from packaging.requirements import InvalidRequirement, Requirement

    wanted = {name: Requirement(name) for name in names}
    facts = cell.platform.markers_for(python_of(cell))
    texts = read_pyproject(project).get("build-system", {}).get("requires", [])
    try:
        stated = [Requirement(t) for t in map(str, texts) if t.lower().startswith(tuple(names))]
    except InvalidRequirement as error:
        raise InputError(f"`requires` in pyproject.toml is not valid: {error}", "mend it") from None
    for one in stated:
        if one.name.lower() in wanted and (not one.marker or one.marker.evaluate(facts)):
            wanted[one.name.lower()].specifier &= one.specifier
    return list(wanted.values())


def _package_request(wanted: "Requirement", cell: Cell) -> Request:
    """Its name follows the requirement, so that no pin outlives a change of that."""
    python, files = python_of(cell), (f"{wanted.name}/*",)
    name = f"{wanted.name}-{cell.platform.name}-py{python}-{digest(str(wanted))[:8]}"
    return wheel_request(name, str(wanted), "pypi", cell.platform, python, files)


def _package_folder(wanted: "Requirement", cell: Cell, store: Store) -> Path:
    from importlib.metadata import version

    request = _package_request(wanted, cell)
    folder = None if store.is_held_to_lock(request) else installed_package(wanted.name)
    if folder and wanted.specifier.contains(version(wanted.name), prereleases=True):
        return folder
    folder = store.install(request).folder / wanted.name
    if not folder.is_dir():
        raise UnavailableError(f"the {wanted} that pip found has no folder {wanted.name}")
    return folder
