"""The machine that fatwheel runs on."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from fatwheel.core import process
from fatwheel.core.errors import UnavailableError
from fatwheel.facts.tables import load_table
from fatwheel.platforms import THIS_SYSTEM, host_platform_name
from fatwheel.provision.cache import failure

_MACHINE = ContextVar("machine", default="")


def machine() -> str:
    """The platform that the compilers are to run on."""
    return _MACHINE.get() or host_platform_name()


@contextmanager
def as_machine(platform_name: str) -> Iterator[None]:
    """For listing the requests that another kind of machine would make."""
    token = _MACHINE.set(platform_name)
    try:
        yield
    finally:
        _MACHINE.reset(token)


def subdir_of(platform_name: str) -> str:
    subdirs: dict[str, str] = load_table("toolchains")["subdirs"]
    if platform_name not in subdirs:
        raise UnavailableError(
            f"fatwheel provisions no compilers on {platform_name}", "run it on Linux, WSL or macOS"
        )
    return subdirs[platform_name]


def host_subdir() -> str:
    return subdir_of(machine())


def hermetic_environment(tool_folders: Iterable[Path] = ()) -> dict[str, str]:
    path = [*map(str, tool_folders), *map(os.path.expandvars, THIS_SYSTEM.program_folders)]
    kept = {name: os.environ[name] for name in THIS_SYSTEM.basic_variables if name in os.environ}
    return kept | {"PATH": os.pathsep.join(dict.fromkeys(path)), "LC_ALL": "C"}


def run(
    command: Sequence[str | Path], doing: str, fix: str, env: Mapping[str, str] | None = None
) -> str:
    """The output of a program that provisioning cannot do without."""
    done = process.run(command, env={**os.environ, "LC_ALL": "C"} if env is None else env)
    if done.status:
        raise failure(doing, done.stderr or done.stdout or f"exit status {done.status}", fix)
    return done.stdout


def reported_version(compiler: str | Path, pattern: str = r"version (\d+(?:\.\d+)+)") -> str:
    fix = "repair or remove that installation"
    text = run([compiler, "--version"], f"run {compiler}", fix, hermetic_environment())
    found = re.search(pattern, text)
    return found[1] if found else "0"
