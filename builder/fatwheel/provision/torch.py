"""The torch whose headers and libraries a cell uses. It is read from disk, and never imported."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.specifiers import SpecifierSet

from fatwheel.backends import BACKENDS, CPU, Backend
from fatwheel.core.errors import FatwheelError, InputError, UnavailableError
from fatwheel.core.process import is_set
from fatwheel.core.storage import read_text
from fatwheel.core.versions import NIGHTLY, satisfies, series
from fatwheel.facts.torch import is_nightly, torch_channel, torch_requirement
from fatwheel.plan.bindings import python_of
from fatwheel.plan.model import Cell
from fatwheel.platforms import PLATFORMS, host_platform_name
from fatwheel.provision.host import machine
from fatwheel.provision.packages import Request
from fatwheel.provision.python_headers import installed_package
from fatwheel.provision.store import Store
from fatwheel.provision.wheels import wheel_request

_KEPT = (
    "torch/version.py",
    "torch/include/*",
    "torch/utils/hipify/*",
    "torch/lib/libc10*",
    "torch/lib/libtorch*",
)
_PYBIND11_ID = re.compile(rb"__pybind11_internals_v[0-9]+(_[a-z]+)(_lib[a-z]+)(_cxxabi[0-9]+)")
_PYBIND11_MACROS = ("PYBIND11_COMPILER_TYPE", "PYBIND11_STDLIB", "PYBIND11_BUILD_ABI")


@dataclass(frozen=True)
class Torch:
    root: Path
    version: str  # such as 2.13.0+cpu
    backend: Backend
    toolkit: str | None

    def __str__(self) -> str:
        title = self.backend.title
        return f"torch {self.release} for {title} {self.toolkit or ''}".strip()

    @property
    def release(self) -> str:
        return re.split(r"[^0-9.]", self.version)[0].rstrip(".")

    @property
    def cxx11_abi(self) -> bool | None:
        """Which libstdc++ ABI its symbols are mangled for; None off Linux."""
        library = self.root / "lib" / "libc10.so"
        return b"St7__cxx11" in library.read_bytes() if library.is_file() else None

    @property
    def pybind11_macros(self) -> dict[str, str]:
        """Up to 2.8, a module sees torch's types only if it claims the compiler that built torch.

        torch._C has these values, and so has the key under which its pybind11 keeps those types.
        """
        libraries = (self.root / "lib").glob("libtorch_python.*")
        for library in libraries if satisfies(self.release, "<2.9") else ():
            if found := _PYBIND11_ID.search(library.read_bytes()):
                values = (f'"{value.decode()}"' for value in found.groups())
                return dict(zip(_PYBIND11_MACROS, values, strict=True))
        return {}

    def meets(self, wanted: SpecifierSet) -> bool:
        return wanted.contains(self.release) or (
            is_nightly(self.version) and wanted.contains(self.version, prereleases=True)
        )

    def has_version_of(self, cell: Cell) -> bool:
        if cell.torch == NIGHTLY:
            return is_nightly(self.version)
        return satisfies(self.release, cell.torch or "")

    def fits(self, cell: Cell) -> bool:
        """A CPU cell takes a GPU build too, since that holds the whole CPU build."""
        toolkits = [version and series(version) for version in (self.toolkit, cell.version)]
        same_backend = self.backend == cell.backend and toolkits[0] == toolkits[1]
        return self.has_version_of(cell) and (same_backend or not cell.backend.has_sdk)


def read_torch(root: Path, *, needs_headers: bool = True) -> Torch | None:
    text = read_text(root / "version.py")
    values = dict(re.findall(r"""(?m)^(\w+)(?::[^=]*)? *= *['"]([^'"]+)['"]""", text))
    if "__version__" not in values or (needs_headers and not (root / "include").is_dir()):
        return None
    toolkits = ((backend, backend.toolkit_of_torch(values)) for backend in BACKENDS.values())
    return Torch(root, values["__version__"], *next((p for p in toolkits if p[1]), (CPU, None)))


def installed_torch() -> Torch | None:
    """The one that FATWHEEL_TORCH names, or else the one in the running environment."""
    if pinned := os.environ.get("FATWHEEL_TORCH"):
        torch = read_torch(Path(pinned).resolve())
        if torch is None:
            fix = "name the torch package's folder, which holds version.py and include/"
            raise InputError(f"FATWHEEL_TORCH is {pinned}, and there is no torch", fix)
        return torch
    folder = installed_package("torch")
    return read_torch(folder) if folder else None


def requests(cell: Cell) -> list[Request]:
    """The cell's own torch, and the CPU build that `check` takes in its place."""
    has_torch = any(library.kind == "torch" for library in cell.libraries)
    has_torch |= bool(cell.own_build and cell.torch)
    cell = _where_it_runs(cell)
    variants = (
        (cell.toolkit_variant, CPU.name) if has_torch and cell.platform.has_torch_wheels else ()
    )
    return [_request(cell, variant) for variant in dict.fromkeys(variants)]


def _where_it_runs(cell: Cell) -> Cell:
    """A project's own build imports torch, so it needs this machine's."""
    return (
        replace(cell, platform=PLATFORMS.get(machine(), cell.platform)) if cell.own_build else cell
    )


def provide_torch(cell: Cell, store: Store, *, exact: bool) -> Torch:
    """Unless `exact`, another backend's build of the same version may stand in."""
    cell = _where_it_runs(cell)
    is_locked = store.strict and not is_set("FATWHEEL_PREFER_INSTALLED")
    is_named = bool(os.environ.get("FATWHEEL_TORCH"))
    here = installed_torch() if is_named or not is_locked else None
    module = f"_C.cp*{python_of(cell).replace('.', '')}-*"
    if here and cell.own_build and not any(here.root.glob(module)):  # it is another Python's
        here = None
    if here and (is_named or cell.platform.name == host_platform_name()):
        if here.fits(cell) or (not exact and here.has_version_of(cell)):
            if is_locked:
                _hold_to_pin(here, cell, store)
            return here
        if is_named:
            raise _named_wrongly(here, cell)
    variant = cell.toolkit_variant if exact else CPU.name  # a fraction of a GPU build's size
    try:
        return _downloaded(cell, variant, store, exact)
    except UnavailableError as error:
        if is_locked:
            raise
        found = f"{here} is installed, which contradicts {cell.id}, and " if here else ""
        raise UnavailableError(found + error.message, _install_hint(cell)) from error


def _hold_to_pin(torch: Torch, cell: Cell, store: Store) -> None:
    request = _request(cell, cell.toolkit_variant if torch.fits(cell) else CPU.name)
    store.require_pins([request])
    pinned = store.known_packages(request)[0].version
    # torch's wheels on PyPI lack the local version that their version.py states.
    if pinned not in (torch.version, torch.version.partition("+")[0]):
        raise InputError(
            f"FATWHEEL_TORCH names torch {torch.version}, and the lock file pins {pinned}",
            "unset it, or run `fatwheel toolchain lock --upgrade`",
        )


def _named_wrongly(torch: Torch, cell: Cell) -> FatwheelError:
    if not (cell.own_build and torch.has_version_of(cell)):
        return contradiction(torch, cell)
    message = f"{torch} at {torch.root} can stand in for checking {cell.id}, but not for its wheel"
    return UnavailableError(message, _install_hint(cell))


def contradiction(torch: Torch, cell: Cell) -> InputError:
    return InputError(f"{torch} at {torch.root} contradicts {cell.id}", _install_hint(cell))


def _install_hint(cell: Cell) -> str:
    return f"pip install '{torch_requirement(cell.torch or '')}' --index-url {cell.torch_index}"


def _request(cell: Cell, variant: str) -> Request:
    """Only modules link to its Python part, so for the others any Python's wheel serves."""
    python = f"-py{cell.toolchain.python}" if cell.toolchain.python else ""
    name = f"torch-{cell.torch}-{variant}-{cell.platform.name}{python}"
    wanted = torch_requirement(cell.torch or "")
    channel = f"pytorch/{torch_channel(variant, cell.torch)}"
    name, files = (f"{name}-whole", ("*",)) if cell.own_build else (name, _KEPT)
    return wheel_request(name, wanted, channel, cell.platform, python_of(cell), files)


def _downloaded(cell: Cell, variant: str, store: Store, exact: bool) -> Torch:
    if not cell.platform.has_torch_wheels:
        raise UnavailableError(f"torch has no build for {cell.platform.name} that fatwheel can use")
    if cell.torch == NIGHTLY:
        store.renew(_request(cell, variant))
    tree = store.install(_request(cell, variant))
    torch = read_torch(tree.folder / "torch")
    if torch is None:
        raise UnavailableError(f"{tree.packages[0].file} has no headers")
    if not (torch.fits(cell) if exact else torch.has_version_of(cell)):
        raise contradiction(torch, cell)
    return torch
