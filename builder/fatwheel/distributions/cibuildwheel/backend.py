"""The PEP 517 backend of a staged folder. It builds as `fatwheel build` does, whatever backend
the project has, and heeds none of the target lists that builder images export."""

import os
from pathlib import Path

from fatwheel.core.errors import InputError
from fatwheel.distributions.cibuildwheel.stage import OWN_WHEEL_FOLDER
from fatwheel.distributions.contents import read_python_part
from fatwheel.distributions.local import files_of, without_traceback
from fatwheel.distributions.own_backend import OwnBackend
from fatwheel.plan.planner import load_plan
from fatwheel.sources.workspace import Workspace


@without_traceback()
def build_wheel(
    wheel_directory: str, config_settings: dict[str, str], metadata_directory: str | None = None
) -> str:
    settings = config_settings or {}
    cell = os.environ.get("FATWHEEL_CELL")
    if not cell or "matrix" not in settings:
        fix = "unset CIBW_ENVIRONMENT and CIBW_CONFIG_SETTINGS, which replace fatwheel's"
        raise InputError("cibuildwheel did not say which cell to build", fix)
    plan = load_plan(Path(settings["matrix"]))
    jobs, dev_release = (
        int(settings[k]) if k in settings else None for k in ("jobs", "dev-release")
    )
    own = OwnBackend(Workspace(plan, jobs=jobs))
    for staged in Path(OWN_WHEEL_FOLDER).glob("*.whl"):  # none for `native: project`
        own.wheel = read_python_part(staged, plan)
    return files_of(own.wheels(plan.select([cell]), Path(wheel_directory), dev_release))[0].name
