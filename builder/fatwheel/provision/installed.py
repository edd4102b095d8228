"""SDKs that are already on the machine, and whether one can serve a cell."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fatwheel.backends import BACKENDS, Backend, Component
from fatwheel.core.versions import series
from fatwheel.plan.model import ToolchainSpec
from fatwheel.platforms import THIS_SYSTEM, host_platform_name
from fatwheel.provision.cache import digest

_DEEPER_THAN_ANY_SDK = 16


@dataclass(frozen=True)
class InstalledSdk:
    backend: str
    root: Path
    found_by: str  # a variable, a program on PATH or a usual place; never a local path
    version: str | None = None  # read from its files, not from the folder's name
    compiler: Path | None = None  # nvcc, or AMD's clang++
    library_folders: tuple[Path, ...] = ()
    runtime_library: str = ""  # a pattern for the file that every cell links to
    defect: str = ""  # why it can serve no cell at all

    @property
    def lacks_headers(self) -> bool:
        header = self.root / "include" / BACKENDS[self.backend].data["main_header"]
        return self.root.is_dir() and not header.is_file()

    def absence(self) -> str:
        """Why there is no SDK to speak of. Empty if there is one."""
        backend = BACKENDS[self.backend]
        if self.lacks_headers:
            return (
                f"it has no development headers (include/{backend.data['main_header']}):"
                f" at most {backend.title}'s runtime is there"
            )
        if not self.root.is_dir():
            return "there is no such folder"
        return "" if self.version else "it does not state its version"

    def mismatch(self, spec: ToolchainSpec) -> str:
        """Why it is not the SDK that the cell names. Empty if it is."""
        if self.defect or f"{self.version}.".startswith(f"{spec.version}."):
            return self.defect
        if self.version == series(spec.version or ""):
            return f"it does not say which {self.version} it is, and the cell names {spec.version}"
        return f"it is version {self.version}, not {spec.version}"

    def objection(self, spec: ToolchainSpec) -> str:
        """Why the cell passes it over. Empty if it does not."""
        if reason := self.mismatch(spec):
            return reason
        if spec.platform.name != host_platform_name():
            return f"it is for this machine, and the cell is for {spec.platform.name}"
        if not self.library(self.runtime_library):
            return f"it has no {self.runtime_library}"
        if spec.manylinux and (self.root / "include" / "stdio.h").exists():
            return (
                "its headers and libraries are mixed with this machine's C library, "
                f"so the wheel could not meet manylinux_{spec.manylinux}"
            )
        if absent := [c.name for c in spec.components if not self._has(c)]:
            return f"it lacks the development files of {', '.join(absent)}"
        return ""

    def fingerprint(self) -> str:
        programs = [self.compiler.parent] if self.compiler else []
        shallow = [*programs, *self.library_folders]
        return fingerprint([self.root / "include"]) + fingerprint(shallow, depth=1)

    def library(self, pattern: str) -> Path | None:
        found = (path for folder in self.library_folders for path in sorted(folder.glob(pattern)))
        return next((path for path in found if path.exists()), None)

    def _has(self, component: Component) -> bool:
        include = self.root / "include"
        has_headers = all(any(include.glob(pattern)) for pattern in component.headers[:1])
        files = map(THIS_SYSTEM.linked_library.format, component.libraries)
        return has_headers and all(map(self.library, files))


def find_sdks(
    inspect: Callable[[Path, str], InstalledSdk],
    backend: Backend,
    usual: Path,
    more: Iterable[tuple[Path, str]] = (),
) -> list[InstalledSdk]:
    """Each folder once, under the first name that led to it. The name of `usual` is a glob."""
    found: dict[Path, InstalledSdk] = {}

    def add(root: Path, found_by: str, *, may_be_wrapper: bool = False) -> None:
        if (root := root.resolve()) not in found:
            sdk = inspect(root, found_by)
            if sdk.version or not may_be_wrapper:
                found[root] = sdk

    variables, program = backend.root_variables, backend.compiler_program
    named = [(Path(os.environ[name]), name) for name in variables if os.environ.get(name)]
    for root, found_by in (*named, *more):
        add(root, found_by)
    if path := shutil.which(program):
        add(Path(path).resolve().parent.parent, f"{program} on PATH", may_be_wrapper=True)
    # The unversioned name first, then the newest.
    roots = filter(Path.is_dir, usual.parent.glob(usual.name))
    for root in sorted(roots, key=lambda root: ("-" not in root.name, root), reverse=True):
        add(root, "its usual folder")
    return list(found.values())


def fingerprint(paths: Iterable[Path], depth: int = _DEEPER_THAN_ANY_SDK) -> str:
    """Notices changes to files that fatwheel did not install, and so cannot name by hash."""
    return digest(*(stamp for path in paths for stamp in _stamps(str(path), depth, set())))


def _stamps(path: str, depth: int, seen: set[int]) -> Iterator[tuple[str, int, int]]:
    try:
        status = os.stat(path)  # noqa: PTH116 (tens of thousands of files: pathlib triples the time)
        yield path, status.st_size, status.st_mtime_ns
        if depth and status.st_ino not in seen:
            seen.add(status.st_ino)
            for child in sorted(entry.path for entry in os.scandir(path)):
                yield from _stamps(child, depth - 1, seen)
    except OSError:  # absent, or not a folder
        return
