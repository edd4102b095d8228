"""Runs the project's own PEP 517 backend as `python -m build` does: in the tree, and every time."""

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock
from pyproject_hooks import (
    BackendUnavailable,
    BuildBackendHookCaller,
    HookMissing,
    UnsupportedOperation,
)

import fatwheel
from fatwheel.core import process
from fatwheel.core.background import meanwhile
from fatwheel.core.errors import BuildError
from fatwheel.core.faults import raise_if_disk_is_full, writing_into
from fatwheel.core.progress import say
from fatwheel.core.storage import fingerprint, make_link
from fatwheel.distributions.report import Report
from fatwheel.plan.model import Cell
from fatwheel.project.pyproject import PYTHON_PART_ONLY, build_system
from fatwheel.provision import cache_folder
from fatwheel.provision.python_env import python_with
from fatwheel.sources.watching import undoing_writes
from fatwheel.sources.workspace import Workspace

if TYPE_CHECKING:
    from fatwheel.distributions.contents import PythonPart

# What a build needs once it has the Python part. Importing them takes about as long as a backend.
_NEEDED_LATER = ("fatwheel.distributions.pipeline", "auditwheel.wheel_abi", "iced_x86")


class _HookError(Exception):
    """With the end of what the backend printed."""


class OwnBackend:
    def __init__(self, workspace: Workspace, *, isolated: bool = True) -> None:
        self._workspace = workspace
        self._plan = workspace.plan
        self._system = build_system(self._plan.project)
        self.isolated = isolated

    @cached_property
    def wheel(self) -> "PythonPart":
        return self._build("wheel")

    @cached_property
    def sdist(self) -> "PythonPart":
        if self._plan.matrix.is_own_build:
            from fatwheel.distributions.own_wheels import own_sdist

            return own_sdist(self._workspace, isolated=self.isolated)
        return self._build("sdist")

    @cached_property
    def editable(self) -> "PythonPart":
        return self._build("editable")

    def wheels(
        self,
        cells: Sequence[Cell],
        output: Path,
        dev_release: int | None = None,
        *,
        with_variant: bool = True,
    ) -> Report:
        """Finished and audited, whoever compiles their native code."""
        workspace, part = self._workspace, None
        if not self._plan.matrix.is_own_build:
            imports = [partial(import_module, name) for name in _NEEDED_LATER]
            specs = dict.fromkeys(cell.toolchain for cell in cells if cell.built_libraries)
            checks = [partial(workspace.toolchains.look_over, spec) for spec in specs]
            # No compiler may run beside the backend, which can rewrite any source for a while.
            with meanwhile([*imports, *checks]):
                part = self.wheel
        from fatwheel.distributions.assembly import Versioning
        from fatwheel.distributions.pipeline import build_wheels

        versioning = Versioning(dev_release, with_variant)
        if part:
            return build_wheels(workspace, cells, part, output, versioning)
        from fatwheel.distributions.own_wheels import build_own_wheels

        return build_own_wheels(workspace, cells, output, versioning, isolated=self.isolated)

    def requirements(self, kind: str) -> list[str]:
        """What the backend needs for a wheel, sdist or editable, beyond its declared ones."""
        with self._turn() as scratch:
            return self._ask_requirements(kind, scratch)

    def _build(self, kind: str) -> "PythonPart":
        say(f"building the project's own {kind} with {self._system.backend}")
        with self._turn() as scratch:
            requires = [*self._system.requires]
            if self.isolated:
                requires += self._ask_requirements(kind, scratch)
            with self._hooks(kind, requires, scratch) as hooks:
                file = scratch / getattr(hooks, f"build_{kind}")(str(scratch))
            from fatwheel.distributions.contents import read_python_part

            return read_python_part(file, self._plan)

    def _ask_requirements(self, kind: str, scratch: Path) -> list[str]:
        with self._hooks(kind, self._system.requires, scratch) as hooks:
            return list(getattr(hooks, f"get_requires_for_build_{kind}")())

    @contextmanager
    def _turn(self) -> Iterator[Path]:
        """Two backends in one tree would pack each other's scratch files."""
        lock = cache_folder() / "locks" / f"tree-{fingerprint(self._plan.matrix_file.parent)}"
        with (
            writing_into(cache_folder()),
            FileLock(lock),
            tempfile.TemporaryDirectory(prefix="fatwheel-") as scratch,
        ):
            yield Path(scratch)

    @contextmanager
    def _hooks(
        self, kind: str, requires: Sequence[str], scratch: Path
    ) -> Iterator[BuildBackendHookCaller]:
        system, python = self._system, Path(sys.executable)
        if self.isolated:
            python = python_with(requires, offline=self._workspace.offline)
        variables = self._variables(kind, python, scratch)
        sparing = undoing_writes(self._plan.matrix_file.parent, variables)
        try:
            # An editable install works through what it writes into the tree.
            with nullcontext(variables) if kind == "editable" else sparing as variables:
                run, paths = partial(_run, variables), list(system.backend_path)
                yield BuildBackendHookCaller(
                    str(self._plan.project), system.backend, paths, run, str(python)
                )
        except BackendUnavailable as error:
            fix = "list its package in [build-system] requires; with --no-isolation, install it"
            raise BuildError(f"the backend {system.backend} cannot be imported", fix) from error
        except (HookMissing, UnsupportedOperation) as error:
            message = f"the backend {system.backend} builds no {kind}"
            raise BuildError(message, "build a wheel, or change the backend") from error
        except _HookError as error:
            tail = str(error)
            raise_if_disk_is_full(tail, self._plan.project)
            fix = "mend the project; if its own native build ran, turn that off with `build-env:`"
            message = f"{system.backend} could not build the {kind}:\n{tail}"
            raise BuildError(message, fix) from error

    def _variables(self, kind: str, python: Path, scratch: Path) -> Mapping[str, str]:
        # The front end that called fatwheel has left its own backend's path in these.
        variables = {k: v for k, v in os.environ.items() if not k.startswith("_PYPROJECT_HOOKS_")}
        variables["PATH"] = f"{python.parent}{os.pathsep}{os.environ.get('PATH', '')}"
        if self.isolated:
            variables.pop("PYTHONPATH", None)
        if kind == "wheel":
            variables.setdefault("DIST_EXTRA_CONFIG", _fresh_setuptools_folder(scratch))
        variables |= {str(k): str(v) for k, v in self._plan.matrix.build_env.items()}
        search = filter(None, [variables.get("PYTHONPATH"), _fatwheel_alone(scratch)])
        return {**variables, "PYTHONPATH": os.pathsep.join(search), PYTHON_PART_ONLY: "1"}


def _run(
    variables: Mapping[str, str],
    cmd: Sequence[str],
    cwd: str | None = None,
    extra_environ: Mapping[str, str] | None = None,
) -> None:
    variables = {**variables, **(extra_environ or {})}
    if (done := process.run(cmd, cwd=cwd, env=variables, merged=True)).status:
        raise _HookError(done.tail(25))


def _fresh_setuptools_folder(scratch: Path) -> str:
    """setuptools packs whatever an earlier build left in build/, deleted modules too."""
    file = scratch / "setuptools.cfg"
    file.write_text(f"[build]\nbuild_base = {scratch}/build\n".replace("%", "%%"), encoding="utf-8")
    return str(file)


def _fatwheel_alone(scratch: Path) -> str:
    """A folder from which a setup.py can import this fatwheel, and nothing else."""
    link = scratch / "path" / "fatwheel"
    if not link.exists():
        link.parent.mkdir()
        make_link(link, Path(fatwheel.__file__).parent)
    return str(link.parent)
