"""What is asked of a package source, and what comes back."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from fatwheel.core.errors import InputError
from fatwheel.provision.host import host_subdir


@dataclass(frozen=True)
class Package:
    """One archive. It names no host, so that a lock file works with any mirror."""

    name: str
    version: str
    channel: str  # a conda channel and subdir, an apt suite, a ROCm release, or a wheel index
    file: str  # relative to the repository
    sha256: str
    size: int  # 0 where the index does not say

    @property
    def file_name(self) -> str:
        return self.file.rpartition("/")[2]

    @property
    def upstream_version(self) -> str:
        """7.2.4 for Debian's 1:7.2.4+dfsg-1~exp1."""
        return re.sub(r"^\d+:|[^\d.:].*", "", self.version)


@dataclass(frozen=True)
class Request:
    """Packages that are chosen together, locked together and unpacked into one folder."""

    source: str  # conda-forge, debian, amd, pypi or pytorch
    name: str  # its key in the lock file
    wants: tuple[str, ...]  # match specs for conda, name patterns for apt, a requirement for pip
    skip: tuple[str, ...] = ()  # dependencies that are not followed; "*" for all
    build_only: tuple[str, ...] = ()  # packages that preprocessing can do without
    solve_with: tuple[str, ...] = ()  # steer the choice: conda's specs, or pip's options
    subdir: str = ""  # conda: the platform that the packages are built for; pip: the channel
    version: str = ""  # apt: the ROCm series or release
    files: tuple[str, ...] = ()  # pypi: the members to unpack
    finish: Callable[[Path], None] | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Tree:
    """A request, installed."""

    folder: Path
    packages: tuple[Package, ...]

    def package(self, pattern: str) -> Package:
        for package in self.packages:
            if fnmatchcase(package.name, pattern):
                return package
        raise InputError(
            f"the packages pinned for {self.folder.name.rpartition('-')[0]} lack {pattern}",
            "run `fatwheel toolchain lock --upgrade`",
        )


def closure(names: Iterable[str], dependencies: Callable[[str], Iterable[str]]) -> list[str]:
    """The names and all that they depend on, each once, in the order met."""
    found = list(dict.fromkeys(names))
    seen = set(found)
    for name in found:
        new = [one for one in dict.fromkeys(dependencies(name)) if one not in seen]
        found += new
        seen.update(new)
    return found


def conda_request(name: str, *wants: str, **options: Any) -> Request:
    subdir = options.pop("subdir", None) or host_subdir()
    return Request("conda-forge", f"{name}.{subdir}", wants, subdir=subdir, **options)


def program_request(*packages: str) -> Request:
    name = re.sub(r"[^\w.-]", "-", "_".join(packages))
    return conda_request(f"tool-{name}", *packages)
