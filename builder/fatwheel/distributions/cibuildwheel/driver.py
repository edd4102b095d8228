"""Runs cibuildwheel on a staged folder for each cell, and audits what comes back."""

import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from fatwheel.core import process
from fatwheel.core.errors import BuildError, UnavailableError
from fatwheel.core.progress import say
from fatwheel.distributions.cibuildwheel.stage import NATIVE, identifier, write_stage
from fatwheel.distributions.own_backend import OwnBackend
from fatwheel.distributions.pipeline import deliver
from fatwheel.distributions.report import Report
from fatwheel.plan.model import Cell
from fatwheel.platforms import is_on_own_system
from fatwheel.sources.workspace import Workspace

_ENGINES = ("docker", "podman")
_ENGINE_VARIABLE = "CIBW_CONTAINER_ENGINE"
_ANSWER_SECONDS = 30


def build_with_cibuildwheel(
    workspace: Workspace,
    cells: Sequence[Cell],
    own: OwnBackend,
    output: Path,
    dev_release: int | None = None,
) -> Report:
    plan, report = workspace.plan, Report()
    wheels = plan.wheels_of(cells)
    if pure := [wheel.cells[0] for wheel in wheels if wheel.is_pure]:  # cibuildwheel refuses these
        report = own.wheels(pure, output, dev_release)
    for wheel in (wheel for wheel in wheels if not wheel.is_pure):
        cell = wheel.cells[0]
        with report.recording_errors(wheel.cells), tempfile.TemporaryDirectory() as scratch:
            variables = _prerequisites(cell, offline=workspace.offline)
            part = None if cell.own_build else own.wheel
            stage = Path(scratch, "stage")
            write_stage(plan, cell, stage, dev_release, workspace.jobs, part)
            file = _run_cibuildwheel(stage, identifier(plan, cell), variables)
            deliver(workspace, file, output, report)
    return report


def _prerequisites(cell: Cell, *, offline: bool) -> dict[str, str]:
    """The variables that tell cibuildwheel what was found."""
    if offline:
        raise UnavailableError("cibuildwheel cannot work with --offline", NATIVE)
    if not (cell.platform.builds_in_container or is_on_own_system(cell.platform)):
        title = cell.platform.title
        raise UnavailableError(f"cibuildwheel builds {title} wheels only on {title}", NATIVE)
    variables = {_ENGINE_VARIABLE: _container_engine()} if cell.platform.builds_in_container else {}
    if not find_spec("cibuildwheel"):
        fix = f"run `pip install cibuildwheel`, or {NATIVE}"
        raise UnavailableError("cibuildwheel is not installed beside fatwheel", fix)
    return variables


def _container_engine() -> str:
    chosen = os.environ.get(_ENGINE_VARIABLE)
    faults = []
    for engine in [chosen] if chosen else _ENGINES:
        program = engine.partition(";")[0].strip()
        if not (fault := _fault_of(program)):
            return engine
        faults.append(f"{program} {fault}")
    message = f"cibuildwheel needs a container engine, and there is none: {'; '.join(faults)}"
    raise UnavailableError(message, f"start Docker or Podman, or {NATIVE}")


@cache
def _fault_of(program: str) -> str:
    if not shutil.which(program):
        return "is not installed"
    done = process.run([program, "info"], timeout=_ANSWER_SECONDS)
    reason = done.stderr.strip().partition("\n")[0]
    return f"does not work ({reason})" if done.status else ""


def _run_cibuildwheel(stage: Path, build: str, variables: dict[str, str]) -> Path:
    output = stage.with_name("wheelhouse")
    command = [sys.executable, "-m", "cibuildwheel", "--only", build, "--output-dir", str(output)]
    # Its log is progress, and stdout is for results.
    with process.start(command, cwd=stage, env=os.environ | variables) as done:
        for line in done.stdout or ():
            say(line.decode(errors="replace").rstrip("\n"))
    wheels = list(output.glob("*.whl"))
    if done.returncode or len(wheels) != 1:
        message = f"cibuildwheel gave no wheel, and ended with status {done.returncode}"
        raise BuildError(message, f"read its log above, or {NATIVE}")
    return wheels[0]
