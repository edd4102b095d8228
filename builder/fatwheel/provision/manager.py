"""Decides where each toolchain comes from: the matrix, the lock file, the machine, a download."""

from collections.abc import Iterable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from fatwheel.backends import Backend
from fatwheel.core.errors import UnavailableError
from fatwheel.core.process import is_set
from fatwheel.core.progress import say
from fatwheel.plan.model import Cell, ToolchainSpec
from fatwheel.platforms import (
    PLATFORMS,
    THIS_SYSTEM,
    WINDOWS,
    Platform,
    host_platform_name,
    is_on_own_system,
)
from fatwheel.provision import linux, python_headers
from fatwheel.provision.cache import cache_folder
from fatwheel.provision.host import machine
from fatwheel.provision.installed import InstalledSdk
from fatwheel.provision.lockfile import read_lock
from fatwheel.provision.model import Need, Runtime, Toolchain
from fatwheel.provision.packages import Request
from fatwheel.provision.store import Store

_OUTRANKED = "the lock file outranks it, unless FATWHEEL_PREFER_INSTALLED=1"


class Provisioner(Protocol):
    """The module that a backend names as its `provisioner`."""

    def discover(self) -> list[InstalledSdk]: ...

    def inspect(self, root: Path, found_by: str) -> InstalledSdk: ...

    def requests(self, spec: ToolchainSpec, sdk: InstalledSdk | None) -> list[Request]:
        """All that `toolchain` may install. The SDK, if it is among them, comes first."""

    def toolchain(
        self, spec: ToolchainSpec, sdk: InstalledSdk | None, store: Store, need: Need
    ) -> Toolchain: ...

    def runtime(self, spec: ToolchainSpec, sdk: InstalledSdk | None, store: Store) -> Runtime: ...


class Toolchains:
    def __init__(
        self, lock_file: Path | None, *, offline: bool = False, strict: bool = True
    ) -> None:
        """Unless `strict`, what the lock file lacks is got as if there were none."""
        self.lock_file = lock_file
        self.store = Store(
            cache_folder(),
            read_lock(lock_file) if lock_file else {},
            offline=offline or is_set("FATWHEEL_OFFLINE"),
            strict=strict and bool(lock_file and lock_file.exists()),
        )
        self._made: dict[tuple[ToolchainSpec, Need], Toolchain | UnavailableError] = {}
        self._installed: dict[Backend, list[InstalledSdk]] = {}

    def get(self, spec: ToolchainSpec, need: Need) -> Toolchain:
        if (spec, need) not in self._made:
            try:
                self._made[spec, need] = self._make(spec, need)
            except UnavailableError as error:  # remembered, so that many cells wait only once
                self._made[spec, need] = error
        made = self._made[spec, need]
        if isinstance(made, UnavailableError):
            raise made
        return made

    def look_over(self, spec: ToolchainSpec) -> None:
        """Check what the cache holds of it, so that `get` need not. This installs nothing."""
        for request in self.requests(spec):
            self.store.look_over(request)

    def tool(self, executable: str, *packages: str) -> Path:
        """A program from conda-forge. `packages` is needed if its package has another name."""
        return self.store.program(executable, *packages)

    def runtime(self, spec: ToolchainSpec) -> Runtime:
        """For loading the cell's libraries with no GPU. Components cost up to 400 MB each."""
        provisioner = _provisioner(spec.backend, spec.platform)
        vendors = provisioner.runtime(spec, self.chosen_sdk(spec), self.store)
        if spec.platform.has_manylinux and spec.platform.name != host_platform_name():
            return linux.on_another_cpu(vendors, spec, self.store)
        return vendors

    def hipify_perl(self, spec: ToolchainSpec) -> tuple[str, ...]:
        """The command that runs AMD's CUDA-to-HIP translator, for a ROCm cell."""
        from fatwheel.provision.rocm_packages import hipify_command

        return hipify_command(spec, self.chosen_sdk(spec), self.store)

    def verify(self) -> None:
        """For after a failure: raise if the cache was damaged while this run was using it."""
        self.store.verify()

    def installed_sdks(self, backend: Backend) -> list[InstalledSdk]:
        """All that are on this machine, usable or not, in the order in which they are tried."""
        if backend not in self._installed:
            self._installed[backend] = _provisioner(backend, THIS_SYSTEM).discover()
        return self._installed[backend]

    def chosen_sdk(self, spec: ToolchainSpec) -> InstalledSdk | None:
        """The pinned or installed SDK that serves the cell. None if it is to be provisioned."""
        if not spec.version:
            return None
        if spec.root:
            return _pinned(spec, spec.root)
        if is_set("FATWHEEL_IGNORE_INSTALLED"):
            return None
        if not is_set("FATWHEEL_PREFER_INSTALLED") and self._locks_sdk(spec):
            return None
        return next((s for s in self.installed_sdks(spec.backend) if not s.objection(spec)), None)

    def passed_over(self, spec: ToolchainSpec) -> list[str]:
        """Each installed SDK that cannot serve the cell, with the reason."""
        is_outranked = self.store.strict and not (spec.root or is_set("FATWHEEL_PREFER_INSTALLED"))
        otherwise = _OUTRANKED if is_outranked else ""
        sdks = self.installed_sdks(spec.backend)
        reasons = ((sdk, sdk.objection(spec) or otherwise) for sdk in sdks)
        return [f"{sdk.root} ({sdk.found_by}): {why}" for sdk, why in reasons if why]

    def requests(self, spec: ToolchainSpec, *, for_lock: bool = False) -> list[Request]:
        """A lock file serves other machines too, so it ignores what is installed here."""
        _check_platform(spec)
        sdk = None if for_lock and not spec.root else self.chosen_sdk(spec)
        return [
            *_provisioner(spec.backend, spec.platform).requests(spec, sdk),
            *python_headers.requests(spec),
        ]

    def _locks_sdk(self, spec: ToolchainSpec) -> bool:
        first = _provisioner(spec.backend, spec.platform).requests(spec, None)[:1]
        return self.store.strict or any(map(self.store.is_locked, first))

    def _make(self, spec: ToolchainSpec, need: Need) -> Toolchain:
        _check_platform(spec)
        sdk = self.chosen_sdk(spec)
        try:
            toolchain = _provisioner(spec.backend, spec.platform).toolchain(
                spec, sdk, self.store, need
            )
        except UnavailableError as error:
            if sdk or not spec.version:
                raise
            notes = [f"passed over {why}" for why in self.passed_over(spec)]
            raise _because_of(self.installed_sdks(spec.backend), error, notes) from error
        if self.store.strict:  # the user asked for these, or as with Apple's SDK none can be had
            for root in (r for r in toolchain.roots if not r.is_relative_to(self.store.cache)):
                say(f"using this machine's {root}, which no lock file can pin")
        return toolchain


def _provisioner(backend: Backend, platform: Platform) -> Provisioner:
    name = platform.sdk_provisioners.get(backend.name, backend.provisioner)
    return cast(Provisioner, import_module(name))


def can_compile_here(platform: Platform) -> bool:
    """MSVC runs only on Windows, and fatwheel's own compilers anywhere else."""
    return platform.is_driven != is_on_own_system(WINDOWS, machine())


def is_for_another_system(cell: Cell) -> bool:
    """Which can check and build it, where this one cannot."""
    is_possible = cell.platform.is_driven or bool(cell.own_build)
    return cell.needs_toolchain and is_possible and not can_compile_here(cell.platform)


def _check_platform(spec: ToolchainSpec) -> None:
    name = spec.platform.name
    if not (spec.platform.is_driven or spec.is_for_own_build):
        raise UnavailableError(
            f"fatwheel cannot drive MSVC, which {name} needs",
            f"use `native: project` or {name}-mingw, or list the cell under `allow-unchecked`",
        )
    if not can_compile_here(spec.platform):
        builder = PLATFORMS[spec.platform.builder].title
        raise UnavailableError(
            f"the compilers for {name} do not run on {machine()}",
            f"run this cell on {builder}, as the workflows do; --only-here leaves it out",
        )


def _pinned(spec: ToolchainSpec, root: Path) -> InstalledSdk:
    sdk = _provisioner(spec.backend, spec.platform).inspect(root.resolve(), "the matrix")
    if reason := sdk.mismatch(spec):
        title = f"{spec.backend.title} {spec.version}"
        error = UnavailableError(
            f"the matrix pins {root} for {title}, but {reason}",
            f"install the development packages of {title} there, or remove `root`",
        )
        raise _because_of([sdk], error)
    return sdk


def _because_of(
    sdks: Iterable[InstalledSdk], error: UnavailableError, notes: Iterable[str] = ()
) -> UnavailableError:
    rule = "sdk-without-headers" if any(sdk.lacks_headers for sdk in sdks) else error.rule
    findings = [replace(one, rule=rule, notes=(*one.notes, *notes)) for one in error.findings]
    return UnavailableError(error.message, error.fix, findings)
