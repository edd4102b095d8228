"""What a cell asks of a toolchain, and what it gets."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path

from fatwheel.compilers import Compiler
from fatwheel.provision.cache import digest, without_cache_path
from fatwheel.provision.host import hermetic_environment


class Need(Enum):
    HEADERS = "headers"  # enough to preprocess, with the very compilers that BUILD would give
    BUILD = "build"


@dataclass(frozen=True)
class Program:
    """A compiler on this machine."""

    compiler: Compiler
    version: str
    # The executable, and the flags that point it at its own sysroot, target, host compiler and
    # device libraries. The plan adds all the rest: language, targets, macros, SDK include path.
    command: tuple[str, ...]


@dataclass(frozen=True)
class Linker:
    """Links a shared library as: command, flags, objects, libraries, runtime_libraries."""

    command: tuple[str, ...]
    static_runtime: tuple[str, ...] = ()  # C++'s, linked in and hidden, where the OS needs it
    shared_runtime: tuple[str, ...] = ()  # C++'s, shared with torch, within the manylinux tag
    library_folders: tuple[Path, ...] = ()  # where the SDK's libraries are
    # OpenMP's runtime, which has no static form and which no platform tag promises. A wheel must
    # carry each file that its libraries name, under this name, where their RPATH finds it.
    bundled_libraries: tuple[Path, ...] = ()

    def searching(self, folders: Iterable[Path]) -> "Linker":
        present = tuple(folder for folder in folders if folder.is_dir())
        return replace(self, library_folders=(*present, *self.library_folders))


@dataclass(frozen=True)
class Toolchain:
    """It starts empty, and each part is added with `extended`."""

    identity: str = ""  # changes whenever a compiler, header or library of it may have changed
    compilers: Mapping[str, Program] = field(default_factory=dict)  # by language
    linker: Linker | None = None  # None for Need.HEADERS
    sdk_root: Path | None = None  # its include/ holds the runtime's and the components' headers
    sdk_version: str | None = None  # the real one, to the patch
    sdk_homes: tuple[Path, ...] = ()  # where the SDK's parts were installed
    origin: str = ""  # for people and the build record: where each part came from; no local path
    environment: Mapping[str, str] = field(default_factory=dict)  # all that its tools get
    tool_folders: tuple[Path, ...] = ()  # searched for companions such as clang-scan-deps
    roots: tuple[Path, ...] = ()  # every folder that belongs to it

    def tool(self, name: str) -> Path | None:
        return next((f / name for f in self.tool_folders if (f / name).is_file()), None)

    def extended(
        self,
        origin: str,
        roots: Sequence[Path],
        compilers: Mapping[str, Program] | None = None,
        tool_folders: Sequence[Path] = (),
        fingerprint: object = None,
    ) -> "Toolchain":
        """A provisioned root is named after its contents. Others need a fingerprint."""
        folders = tuple(dict.fromkeys((*tool_folders, *self.tool_folders)))
        return replace(
            self,
            identity=digest(self.identity, without_cache_path((roots, compilers)), fingerprint),
            compilers={**self.compilers, **(compilers or {})},
            origin="; ".join(filter(None, (origin, self.origin))),
            environment=hermetic_environment(folders),
            tool_folders=folders,
            roots=tuple(dict.fromkeys((*roots, *self.roots))),
        )


@dataclass(frozen=True)
class Runtime:
    """What a process needs beyond this machine's own libraries to load a cell's libraries."""

    library_folders: tuple[Path, ...] = ()
    loader: Path | None = None  # the ld.so of a newer glibc, where those folders bring one
    sysroot: Path | None = None  # for `qemu-<cpu> -L`, where the cell is for another CPU
