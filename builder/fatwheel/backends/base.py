"""What the rest of fatwheel may ask of a backend. The fields are its data file's keys."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from fatwheel.compilers import Compiler
from fatwheel.compilers.options import Define, Folder, Include, Option
from fatwheel.core.globs import matches
from fatwheel.core.versions import satisfies, series, version_key
from fatwheel.platforms import Platform


@dataclass(frozen=True)
class Arch:
    """A GPU target."""

    backend: str
    base: str  # sm_90 for sm_90, sm_90a and compute_90; gfx90a for gfx90a:xnack-
    suffix: str
    rank: int  # orders the targets of one backend
    table_name: str  # its row in the backend's `archs`
    virtual: bool = False  # PTX

    @property
    def name(self) -> str:
        return (self.base.replace("sm_", "compute_") if self.virtual else self.base) + self.suffix


@dataclass(frozen=True)
class Component:
    """A part of an SDK that a group asks for with `uses`."""

    name: str
    versions: str = ""  # the toolkit versions that have it, as a condition
    headers: tuple[str, ...] = ()  # patterns, as written in #include
    libraries: tuple[str, ...] = ()  # as given to -l
    symbols: tuple[str, ...] = ()  # prefixes of the symbols that its libraries define
    requires: tuple[str, ...] = ()
    archs: tuple[str, ...] = ()  # the only targets it supports; empty for all
    packages: Mapping[str, Sequence[str]] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Container:
    """PyTorch's builder images, and what a container needs to see a GPU."""

    gpu_options: str
    images: Mapping[str, str]  # by processor


@dataclass(frozen=True)
class Gpu:
    target: str
    name: str
    found_by: str


@dataclass(frozen=True, eq=False, repr=False)
class Backend:
    name: str
    title: str
    platforms: Sequence[str]
    versions: Sequence[str] = ()  # the series that the data describes; none without an SDK
    archs: Mapping[str, str] = field(default_factory=dict)  # with the versions that have each
    default_archs: Sequence[str] = ()  # without them, a target must name its own
    components: Mapping[str, Component] = field(default_factory=dict)
    newest_gcc: Mapping[str, int] = field(default_factory=dict)  # by toolkit versions
    oldest_manylinux: Mapping[str, str] = field(default_factory=dict)  # by toolkit versions
    guards: Sequence[str] = ()  # the macros that every file of its cells gets
    link_libraries: Sequence[str] = ()
    runtime_libraries: Sequence[str] = ()  # as given to -l; never bundled into a wheel
    other_libraries: Sequence[str] = ()  # patterns for the vendor's that no component has
    driver_libraries: Sequence[str] = ()  # patterns for those that only the machine can have
    versioned_libraries: Sequence[str] = ()  # whose file name carries `runtime_major`
    symbol_pattern: str = "(?!)"  # how the symbols of all those start
    stand_in_versions: Sequence[str] = ()  # one for each `runtime_major`, if a wheel names none
    pip_library_folders: Sequence[str] = ()  # globs in site-packages, for the vendor's wheels
    runtime_requirement: str = ""  # that brings a {series}' libraries, if an index has them
    runtime_search_path: str = ""  # from site-packages to those, if every library is to look there
    vendor: str = ""
    compiler_program: str = ""  # what users run
    compiler_banner: str = "(?!)"  # its version in what --version prints, if it wraps another
    headers: Sequence[str] = ()  # patterns, besides those of its components
    versioned_headers: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    usual_root: str = ""
    root_variables: Sequence[str] = ()
    archs_variable: str = ""  # replaces `archs` in a local build
    torch: Mapping[str, Sequence[str]] = field(default_factory=dict)  # what cpp_extension adds
    container: Container | None = None
    data: Mapping[str, Any] = field(default_factory=dict)  # the other keys, for its own code

    provisioner: ClassVar[str]  # the module that finds or fetches its toolchains
    device_language: ClassVar[str | None] = None
    device_compiler: ClassVar[Compiler]
    device_flags_key: ClassVar[str] = ""  # below `flags:` in the matrix
    suffixes: ClassVar[Mapping[str, str]] = {}  # of its sources, with their language
    header_suffixes: ClassVar[Mapping[str, str]] = {}
    accepts: ClassVar[tuple[str, ...]] = ()  # the languages that it compiles as its own
    hipifies: ClassVar[bool] = False
    has_empty_stubs: ClassVar[bool] = False  # which the linker must keep
    bundles_targets: ClassVar[bool] = False  # each target's code can be compiled apart
    is_always_relocatable: ClassVar[bool] = False  # its device code, whatever `rdc` says
    runs_on_cpu: ClassVar[bool] = False  # its provisioned runtime can, with no GPU
    cmake_language: ClassVar[str] = "CXX"  # none if CMake cannot be given its commands
    needs_dxg_runtime: ClassVar[bool] = False  # under WSL, its usual runtime sees no GPU
    runtimes_coexist: ClassVar[bool] = False  # in one process, under different names
    has_default_torch: ClassVar[bool] = False  # PyPI's torch for Linux is its build
    shared_runtime: ClassVar[Component | None] = None  # where fatwheel links it statically
    target_prefixes: ClassVar[tuple[str, ...]] = ()  # of the code that binaries hold
    portable_prefixes: ClassVar[tuple[str, ...]] = ()  # of code that the driver compiles

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        """A project's `facts:` extend a backend, and it stays the same one."""
        return isinstance(other, Backend) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def has_sdk(self) -> bool:
        return bool(self.versions)

    def variant(self, version: str | None) -> str:
        return f"{self.name}{version or ''}"

    def read_label(self, variant: str) -> str | None:
        """The version that anyone's label names, empty for none. None for another backend's."""
        found = re.search(rf"(?<![a-z]){self.name}([0-9]{{1,2}}\.[0-9]{{1,2}})?", variant)
        return (self.has_sdk and found[1]) or "" if found else None

    def find_gpus(self, root: Path) -> list[Gpu]:
        """Without loading the vendor's runtime. `root` holds /sys and /dev."""
        return []

    def compiled_form(self, target: str) -> str | None:
        """The GPU that portable code was written for, if it names one."""
        return None

    def gpu_name(self, arch: Arch) -> str:
        return arch.name

    def host_compiler(self, platform: Platform) -> Compiler:
        return platform.compiler

    def include_folders(self, version: str) -> list[str]:
        return ["include"] if self.has_sdk else []

    def sdk_options(self, version: str | None) -> Iterator[Option]:
        """The guard macros and the headers that they promise, which never come apart."""
        reason = f"every file of a {self.name} cell gets it"
        yield from (Define(macro, reason=reason) for macro in self.guards)
        for path in self.include_folders(version or ""):
            yield Include(Folder(self.name, path), reason=reason)

    def read_archs(self, spelling: str) -> tuple[Arch, ...]:
        """The targets that a spelling in lower case names, if they are this backend's."""
        return ()

    def arch_fault(self, arch: Arch, others: Sequence[Arch]) -> str | None:
        """Why a target that the toolkit knows is still wrong, alone or beside the others."""
        return None

    def target_macros(self) -> list[str]:
        return []

    def rdc_link_options(self, archs: Sequence[str]) -> list[Option]:
        """What relocatable device code adds to the final link."""
        return []

    def compression_flags(self, version: str, compiler_version: str) -> list[str]:
        """Nothing if the cell's runtime could not read the result."""
        return []

    def compression_environment(self, version: str) -> dict[str, str]:
        return {}

    def runtime_major(self, version: str) -> int:
        """The number in the soname of a toolkit version's runtime."""
        return version_key(version)[0]

    def runtime_from(self, folder: str) -> str:
        """`runtime_search_path` from a folder such as /demo, where / is site-packages."""
        return posixpath.normpath(f"{posixpath.relpath('/', folder)}/{self.runtime_search_path}")

    def major_in_file_name(self, file: str) -> int | None:
        """`runtime_major`, as one of the `versioned_libraries` states it."""
        found = re.search(r"(?i)\.so\.([0-9]{1,4})|_([0-9]{1,2})[0-9]?\.dll$", file)
        return int(found[1] or found[2]) if found else None

    def loader_facts(self, version: str) -> dict[str, object]:
        """What the generated loader needs to know."""
        return {"hip_major": None}

    def toolkit_of_torch(self, values: Mapping[str, str]) -> str | None:
        """From the variables of torch/version.py, if that torch is this backend's."""
        return values.get(self.name)

    def knows(self, version: str) -> bool:
        return series(version) in self.versions

    def newest_gcc_for(self, version: str) -> int | None:
        return next(
            (gcc for when, gcc in self.newest_gcc.items() if satisfies(version, when)), None
        )

    def with_requirements(self, names: Iterable[str], version: str) -> tuple[Component, ...]:
        """The named components, and those of their requirements that this version has."""
        found: dict[str, Component] = {}
        pending = list(names)
        while pending:
            component = self.components.get(pending.pop(0))
            if component and component.name not in found and satisfies(version, component.versions):
                found[component.name] = component
                pending += component.requires
        return tuple(found.values())

    def components_of(self, header: str) -> list[Component]:
        """Those that have the header. One that names it exactly comes first."""
        found = [one for one in self.components.values() if matches(header, one.headers)]
        return sorted(found, key=lambda one: header not in one.headers)

    def versioned_header(self, header: str) -> Mapping[str, str] | None:
        rows = self.versioned_headers.items()
        return next((row for pattern, row in rows if matches(header, [pattern])), None)

    def has_header(self, header: str) -> bool:
        """In any version of its SDK, with any component."""
        patterns = (*self.headers, *self.versioned_headers)
        return matches(header, patterns) or bool(self.components_of(header))
