"""The folder that cibuildwheel copies into its container.

pyproject.toml    names fatwheel as the backend, and holds cibuildwheel's options
fatwheel-*.whl    this very fatwheel, so the container needs no source for it
own/              the project's own wheel, which only the whole tree can give
source/           what git would commit, and what else the native build reads
"""

import importlib.metadata
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

import tomlkit

from fatwheel import __version__
from fatwheel.backends import BACKENDS
from fatwheel.core.errors import InputError, UnavailableError
from fatwheel.core.versions import satisfies, series
from fatwheel.distributions.archive import Member, write_wheel
from fatwheel.distributions.contents import PythonPart, native_files
from fatwheel.distributions.own_backend import OwnBackend
from fatwheel.distributions.vendoring import toolkit_files
from fatwheel.native.copy import Tree, copy_repository
from fatwheel.plan.model import Cell, Plan
from fatwheel.plan.own_build import filled
from fatwheel.plan.release import OLDEST_PYTHON, bad_setting, repository_of
from fatwheel.project.tree import project_files
from fatwheel.smoke.runtime import stage_without_gpu
from fatwheel.sources.workspace import Workspace

OWN_WHEEL_FOLDER = "own"
_SOURCE = "source"
_TOOLKIT = f"fatwheel-{__version__}-py3-none-any.whl"
_BACKEND = "fatwheel.distributions.cibuildwheel.backend"
NATIVE = "build it with `--engine native`, which needs no container"
_BUILDER_POLICY = "2_28"
# PyTorch's images export their own, and a wheel must have the matrix's.
_TARGET_LISTS = [one.archs_variable for one in BACKENDS.values() if one.archs_variable]


def write_stage(
    plan: Plan,
    cell: Cell,
    folder: Path,
    dev_release: int | None = None,
    jobs: int | None = None,
    own_wheel: PythonPart | None = None,
) -> None:
    if folder.is_file() or any(folder.glob("*")):
        raise InputError(f"{folder} is not an empty folder", "choose another")
    root = repository_of(plan)
    values = {
        "matrix": _SOURCE / plan.matrix_file.relative_to(root),
        "dev-release": dev_release,
        "jobs": jobs,
    }
    settings = {name: str(value) for name, value in values.items() if value is not None}
    document = {
        "build-system": {"requires": [], "build-backend": _BACKEND},
        "tool": {"cibuildwheel": options(plan, cell, _TOOLKIT, settings)},
    }
    workspace = Workspace(plan)
    if not cell.own_build:
        own_wheel = own_wheel or OwnBackend(workspace).wheel
    copy_repository(root, _source_files(workspace, cell, root), folder.resolve() / _SOURCE)
    if own_wheel:
        (folder / OWN_WHEEL_FOLDER).mkdir()
        write_wheel(folder / OWN_WHEEL_FOLDER / own_wheel.name, own_wheel.members)
    _write_toolkit(folder / _TOOLKIT)
    (folder / "pyproject.toml").write_text(tomlkit.dumps(document), encoding="utf-8")


def _source_files(workspace: Workspace, cell: Cell, root: Path) -> list[str]:
    plan = workspace.plan
    needed = (one.file.resolve() for one in native_files(workspace, [cell]).values())
    named = [file for file in needed if file.is_relative_to(root)]
    present = (file for file in [plan.matrix_file, plan.lock_file, *named] if file.is_file())
    names = Tree(plan).digests if cell.own_build else project_files(root)
    return sorted({*names, *(str(file.relative_to(root)) for file in present)})


def _write_toolkit(file: Path) -> None:
    installed = importlib.metadata.distribution("fatwheel")
    metadata = {
        f"fatwheel-{__version__}.dist-info/{name}": Member(
            (installed.read_text(name) or "").encode()
        )
        for name in ("METADATA", "WHEEL", "entry_points.txt")
    }
    write_wheel(file, toolkit_files() | metadata)


def identifier(plan: Plan, cell: Cell) -> str:
    python = cell.python or plan.matrix.ci.python
    if not cell.platform.cibuildwheel_name:
        raise UnavailableError(f"fatwheel runs no cibuildwheel for {cell.platform.name}", NATIVE)
    if not satisfies(python, f">={OLDEST_PYTHON}"):
        message = (
            f"cibuildwheel would run fatwheel on Python {python}, and it needs {OLDEST_PYTHON}"
        )
        raise UnavailableError(message, NATIVE)
    return f"cp{python.replace('.', '')}-{cell.platform.cibuildwheel_name}_{cell.platform.cpu}"


def options(plan: Plan, cell: Cell, toolkit: str, settings: Mapping[str, str]) -> dict[str, object]:
    """`toolkit` is fatwheel's own wheel, and `settings` are for its backend."""
    install = f"python -m pip install {_in_project(toolkit)}"
    smoke = f"python -m fatwheel smoke -m {_in_project(settings['matrix'])} {{wheel}}"
    smoke += f" --require {stage_without_gpu(plan.wheels_of([cell])[0].cells)}"
    return {
        "build": identifier(plan, cell),
        "archs": [cell.platform.cpu],
        **_image(plan, cell),
        "environment": _environment(cell),
        "before-build": f"{install} build",
        "build-frontend": {"name": "build", "args": ["--no-isolation"]},
        "config-settings": {name: _literal(value) for name, value in settings.items()},
        "repair-wheel-command": _repair_command(cell, plan.wheels_of([cell])[0].unbundled),
        "audit-command": "",  # fatwheel audits the result
        # `smoke` makes an environment of its own, so cibuildwheel's can do without torch.
        "test-environment": {"PIP_NO_DEPS": "1"},
        "before-test": f"env -u PIP_NO_DEPS {install}",
        "test-command": f"env -u PIP_NO_DEPS {smoke}",
    }


def _image(plan: Plan, cell: Cell) -> dict[str, str]:
    if not cell.platform.builds_in_container:
        return {}
    image = cell.target.image or _usual_image(plan, cell)
    return {f"manylinux-{cell.platform.cpu}-image": filled(image, cell)}


def _usual_image(plan: Plan, cell: Cell) -> str:
    policy = cell.toolchain.manylinux or _BUILDER_POLICY
    facts = cell.backend.container
    if facts is None:  # cibuildwheel knows these by their short names
        return "manylinux2014" if policy == "2_17" else f"manylinux_{policy}"
    if cell.platform.cpu not in facts.images:
        message = f"PyTorch has no builder image for {cell.id}"
        raise bad_setting(plan, cell.target.place, message, "name one with `image:`")
    return facts.images[cell.platform.cpu].format(series=series(cell.version or ""))


def _environment(cell: Cell) -> dict[str, str]:
    """cibuildwheel expands these values as a shell would, so none is free text."""
    variables = {"FATWHEEL_CELL": cell.id} | dict.fromkeys(_TARGET_LISTS, "")
    if cell.backend.container:
        variables |= {
            cell.backend.root_variables[0]: cell.backend.usual_root,
            "FATWHEEL_PREFER_INSTALLED": "1",
        }
    if cell.toolchain.min_os_version:
        variables["MACOSX_DEPLOYMENT_TARGET"] = cell.toolchain.min_os_version
    return variables


def _repair_command(cell: Cell, unbundled: tuple[str, ...]) -> str:
    """fatwheel's wheels need no repair for macOS or for a plain linux tag."""
    if not cell.toolchain.manylinux:
        return ""
    tag = f"manylinux_{cell.toolchain.manylinux}_{cell.platform.cpu}"
    exclusions = [word for pattern in unbundled for word in ("--exclude", _literal(pattern))]
    words = ["auditwheel", "repair", "--plat", tag, "--only-plat", *exclusions]
    return f"{shlex.join(words)} -w {{dest_dir}} {{wheel}}"


def _in_project(path: str) -> str:
    return f"'{{project}}'/{shlex.quote(_literal(path))}"


def _literal(text: str) -> str:
    """Keep cibuildwheel from filling in what only looks like one of its placeholders."""
    return re.sub(r"\{(project|package|wheel|dest_dir)\}", r"#\g<0>", text)
