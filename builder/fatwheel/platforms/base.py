"""What the rest of fatwheel may ask of a platform. Its system is its class."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import ClassVar

from fatwheel.compilers import Compiler
from fatwheel.compilers.options import Option


class OpenSymbols(Enum):
    """Where the linker leaves symbols for the loader to find."""

    ANYWHERE = "anywhere"
    IN_MODULES = "in extension modules"
    NOWHERE = "nowhere"


@dataclass(frozen=True)
class OpenLibrary:
    """A library whose needs the loader is looking for."""

    folder: str
    search_paths: Sequence[str]
    hands_them_down: bool  # to the libraries that it needs, as RPATH does and RUNPATH does not


@dataclass(frozen=True)
class Platform:
    name: str
    cpu: str
    min_os_version: str | None = None

    os: ClassVar[str]
    title: ClassVar[str]
    cmake_name: ClassVar[str]
    library_suffix: ClassVar[str]
    compiler: ClassVar[Compiler]
    provisioner: ClassVar[str]  # the module with its `requests` and `toolchain`
    sdk_provisioners: ClassVar[Mapping[str, str]] = {}  # by backend, in place of its own
    is_driven: ClassVar[bool] = True  # else only a project's own build, on its system, compiles
    own_folder: ClassVar[str] = ""  # how a search path names the library's folder, if it can
    open_symbols: ClassVar[OpenSymbols] = OpenSymbols.NOWHERE
    is_position_independent: ClassVar[bool] = False  # with no flag
    has_manylinux: ClassVar[bool] = False
    links_with_lld: ClassVar[bool] = False
    has_own_sdk: ClassVar[bool] = False  # whose frameworks only its own machines have
    has_torch_wheels: ClassVar[bool] = True  # that fatwheel can link to
    conda_prefix: ClassVar[str] = "."  # where a conda package keeps C libraries
    program_suffix: ClassVar[str] = ""
    static_library: ClassVar[str] = "lib{}.a"  # of an SDK
    linked_library: ClassVar[str] = "lib{}.so"  # what a link takes for an SDK's shared one
    conda_python: ClassVar[str] = "bin/python{version}"
    venv_python: ClassVar[str] = "bin/python"
    program_folders: ClassVar[tuple[str, ...]] = ("/usr/bin", "/bin")  # the system's own
    basic_variables: ClassVar[tuple[str, ...]] = ("TMPDIR",)  # which even a hermetic program gets
    cibuildwheel_name: ClassVar[str] = ""
    builds_in_container: ClassVar[bool] = False
    cpu_spellings: ClassVar[Mapping[str, str]] = {}  # where its tags and binaries have their own
    has_user_emulation: ClassVar[bool] = False  # qemu-user runs its programs for other CPUs
    emulator_title: ClassVar[str] = ""
    markers: ClassVar[Mapping[str, str]]  # for requirements, but for the CPU and the Python
    cpu_features: ClassVar[tuple[str, ...]] = ()  # all its machines have, beyond the first CPUs'
    ignores_case: ClassVar[bool] = False  # in file names
    binds_to_named_library: ClassVar[bool] = True  # and not to the first that has the symbol
    interpreter_libraries: ClassVar[tuple[str, ...]] = ()  # whose symbols every library sees
    cxx_libraries: ClassVar[tuple[str, ...]] = ()  # that any library may have brought
    adds_search_folder: ClassVar[str] = ""  # the call in Python, where there is no search path

    @property
    def machine(self) -> str:
        """The name of the machines that run its wheels."""
        return self.name

    @property
    def builder(self) -> str:
        """And of those on which the workflows build them."""
        return self.name

    def wheel_tag(self, manylinux: str | None, min_os_version: str | None) -> str:
        raise NotImplementedError

    def installable_tags(self) -> list[str]:
        """What to ask pip for."""
        raise NotImplementedError

    def module_suffix(self, python: str, *, abi3: bool) -> str:
        raise NotImplementedError

    def shared_library_flags(self, file_name: str, *, debug: bool) -> list[str]:
        raise NotImplementedError

    def module_link_options(self, python: str, reason: str, *, abi3: bool) -> Iterator[Option]:
        return iter(())

    def thread_options(self) -> list[Option]:
        return []

    def as_needed_options(self) -> list[Option]:
        return []

    def read_tag(self, text: str) -> "PlatformTag | None":
        """If a wheel's platform tag is for this system, on whichever CPU."""
        raise NotImplementedError

    def emulators(self, machine: str) -> tuple[str, ...]:
        """The programs, any of which lets that other kind of machine run its code."""
        return ()

    def machine_name(self, cpu: str) -> str:
        """A tag's CPU, as `platform.machine()` gives it."""
        return cpu

    def markers_for(self, python: str, cpu: str = "") -> dict[str, str]:
        """What requirements may ask of a machine. A series stands for its newest patch."""
        cpu, series = cpu or self.cpu_spellings.get(self.cpu, self.cpu), python.removesuffix("t")
        of_python = {"python_version": series, "python_full_version": f"{series}.99"}
        return {**self.markers, **of_python, "platform_machine": self.machine_name(cpu)}

    def search(self, name: str, chain: Sequence[OpenLibrary]) -> Iterator[str]:
        """The paths that the loader tries for what `chain[0]` needs. Python opened the last."""
        raise NotImplementedError

    def is_in_baseline(self, name: str, tag: "PlatformTag") -> bool:
        """Whether every machine that takes the tag has this library."""
        raise NotImplementedError

    def library_on_this_machine(self, name: str) -> Path | None:
        """Where the system's libraries are files, which show what they define."""
        return None

    def is_system_path(self, path: str) -> bool:
        """Whether a library that is named by this absolute path is on every machine."""
        return False


@dataclass(frozen=True)
class PlatformTag:
    text: str
    system: Platform | None = None  # none for `any`, and for a tag that fatwheel does not know
    cpus: tuple[str, ...] = ()
    glibc: tuple[int, int] | None = None  # the oldest, for manylinux
    is_musl: bool = False
    os_versions: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # the oldest, by CPU

    @property
    def is_local(self) -> bool:
        """Like linux_x86_64, it promises nothing of the machine."""
        return bool(self.system and self.system.has_manylinux and not (self.glibc or self.is_musl))

    def is_for(self, platform: Platform) -> bool:
        cpu = platform.cpu_spellings.get(platform.cpu, platform.cpu)
        return bool(self.system and self.system.os == platform.os and cpu in self.cpus)
