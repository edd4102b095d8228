"""Looks at the machine. Nothing is downloaded or changed."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fatwheel.backends import BACKENDS, Gpu, find_gpus
from fatwheel.compilers import identify
from fatwheel.core.process import output_of
from fatwheel.core.storage import read_text
from fatwheel.provision import Toolchains
from fatwheel.provision.installed import InstalledSdk

_PROGRAMS = (
    "gcc",
    "g++",
    "clang++",
    *filter(None, (b.compiler_program for b in BACKENDS.values())),
)
_VARIABLES = ("CC", "CXX", "CUDAHOSTCXX")


@dataclass(frozen=True)
class Wsl:
    drives: tuple[Path, ...]  # where Windows' drives are mounted
    has_dxg: bool  # the device through which Windows lends its GPUs

    def is_on_a_drive(self, path: Path) -> bool:
        real = path.resolve()
        return bool(re.match(r"/mnt/[a-z](/|$)", str(real))) or any(
            map(real.is_relative_to, self.drives)
        )


def _find_wsl(root: Path) -> Wsl | None:
    kernel = read_text(root / "proc/sys/kernel/osrelease").lower()
    if "microsoft" not in kernel and not os.environ.get("WSL_DISTRO_NAME"):
        return None
    mounts = (line.split() for line in read_text(root / "proc/mounts").splitlines())
    drives = (row[1] for row in mounts if len(row) > 3 and "drvfs" in row[2] + row[3])
    return Wsl(tuple(Path(d.replace("\\040", " ")) for d in drives), (root / "dev/dxg").exists())


@dataclass(frozen=True)
class FoundCompiler:
    name: str  # the program, or the variable that names it
    path: Path
    family: str | None
    version: str | None


@dataclass(frozen=True)
class Machine:
    root: Path
    sdks: tuple[InstalledSdk, ...]
    compilers: tuple[FoundCompiler, ...]
    gpus: tuple[Gpu, ...]
    wsl: Wsl | None


def examine(toolchains: Toolchains, root: Path = Path("/")) -> Machine:
    """`root` holds /proc, /sys and /dev."""
    sdks = (sdk for backend in BACKENDS.values() for sdk in toolchains.installed_sdks(backend))
    return Machine(root, tuple(sdks), tuple(_compilers()), tuple(find_gpus(root)), _find_wsl(root))


def _compilers() -> Iterator[FoundCompiler]:
    commands = {name: name for name in _PROGRAMS}
    for name in _VARIABLES:
        if words := [w for w in os.environ.get(name, "").split() if not w.startswith("-")]:
            commands[name] = words[-1]  # after a launcher such as ccache
    for name, command in commands.items():
        if path := shutil.which(command):
            yield FoundCompiler(name, Path(path), *_identified(output_of(path, "--version")))


def _identified(banner: str) -> tuple[str | None, str | None]:
    """A wrapper such as hipcc prints its compiler's lines too, so it comes first."""
    for backend in BACKENDS.values():
        if found := re.search(backend.compiler_banner, banner):
            return backend.compiler_program, found[1]
    known = identify(banner)
    return (known[0].name, known[1]) if known else (None, None)
