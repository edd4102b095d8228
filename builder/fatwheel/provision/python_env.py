"""Cached virtual environments, in which a project's own build backend runs.

Those of `build` are removed after one use, so each unchanged rebuild would run pip again.
"""

import sys
from collections.abc import Iterable
from pathlib import Path

from fatwheel.core.errors import UnavailableError
from fatwheel.core.progress import say
from fatwheel.platforms import THIS_SYSTEM
from fatwheel.provision.cache import cache_folder
from fatwheel.provision.host import run
from fatwheel.provision.store import START_AFRESH, Store
from fatwheel.provision.wheels import pip


def python_with(requirements: Iterable[str], *, offline: bool, base: Path | None = None) -> Path:
    """An interpreter like `base` or the running one, with these requirements and no others."""
    wanted, python = sorted(set(requirements)), THIS_SYSTEM.venv_python

    def make(folder: Path) -> None:
        start = base or sys.executable
        run([start, "-m", "venv", "--without-pip", folder], f"run {start}", START_AFRESH)
        if wanted:
            run_pip(["--python", str(folder / python), "install"], wanted, offline=offline)

    store = Store(cache_folder(), {}, offline=offline)
    return (
        store.derive("environment", (base or sys.base_prefix, sys.version, wanted), make) / python
    )


def run_pip(options: list[str], requirements: list[str], *, offline: bool) -> None:
    names = ", ".join(requirements)
    if offline:
        raise UnavailableError(f"{names}: not in the cache", "run once without --offline")
    say(f"fetching {names} with pip")
    pip([*options, "--quiet"], requirements)  # a second time, which drops its warnings
