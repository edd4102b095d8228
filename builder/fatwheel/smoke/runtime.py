"""The vendor runtime that a wheel's libraries are loaded against."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from fatwheel.audit.auditor import Audit
from fatwheel.audit.binary import Binary
from fatwheel.audit.contents import WheelInfo
from fatwheel.audit.expected import Toolkit, toolkit_of_cell
from fatwheel.backends import CPU, Component
from fatwheel.core.versions import version_key
from fatwheel.facts.runtimes import TORCH, backend_of_library, link_name, provider_of
from fatwheel.plan.model import Cell, ToolchainSpec
from fatwheel.platforms import PLATFORMS, Platform, host_platform_name
from fatwheel.platforms.linux import MANYLINUX_POLICIES
from fatwheel.provision import Toolchains
from fatwheel.provision.host import run, subdir_of
from fatwheel.provision.model import Runtime
from fatwheel.provision.packages import conda_request
from fatwheel.provision.store import START_AFRESH, Store
from fatwheel.smoke.interpreter import CannotRunError, Interpreter


def needs_driver(cell: Cell) -> bool:
    """Such a cell's wheel loads only on a machine with the vendor's driver."""
    used = [component for library in cell.built_libraries for component in library.components]
    used += cell.toolchain.components if cell.own_build else ()
    return any(name in cell.backend.driver_libraries for one in used for name in one.libraries)


def stage_without_gpu(cells: Iterable[Cell]) -> str:
    """What a builder can require of `smoke`."""
    return "inspected" if any(map(needs_driver, cells)) else "loaded"


def toolkit_of(audit: Audit) -> Toolkit | None:
    """The one that it was built with, or else one whose runtime has the soname that it needs."""
    wheel, planned = audit.contents.wheel, audit.expected.planned
    cells = planned.cells if planned else wheel.record.cells if wheel and wheel.record else ()
    if cells:
        # Of a combined wheel's, one whose runtime is not linked in.
        needed = {backend_of_library(n) for one in audit.contents.binaries for n in one.needed}
        toolkits = sorted(map(toolkit_of_cell, cells), key=lambda one: one.backend not in needed)
        return toolkits[0]
    labelled = audit.expected.toolkit
    if labelled and (not labelled.backend.has_sdk or "." in (labelled.version or "")):
        return labelled
    return _by_soname(audit.contents.binaries) or labelled


def _by_soname(binaries: Sequence[Binary]) -> Toolkit | None:
    for name in (name for binary in binaries for name in binary.needed):
        backend = backend_of_library(name)
        if backend and link_name(name) in backend.versioned_libraries:
            for version in backend.stand_in_versions:
                if backend.runtime_major(version) == backend.major_in_file_name(name):
                    return Toolkit(backend, version)
    return None


def components_of(sonames: Sequence[str], toolkit: Toolkit | None) -> tuple[Component, ...]:
    """The driver is not among them, since only the machine can have it."""
    if not toolkit:
        return ()
    facts = toolkit.backend
    names = set(map(link_name, sonames)) - set(facts.runtime_libraries)
    return tuple(c for _, c in sorted(facts.components.items()) if names.intersection(c.libraries))


def runtime_for(
    audit: Audit,
    sonames: Sequence[str],
    site: Path,
    emulated: Platform | None,
    toolchains: Toolchains,
) -> Runtime:
    """For loading libraries that need these. What pip has installed comes first."""
    toolkit = toolkit_of(audit) or Toolkit(CPU)
    backends = dict.fromkeys(filter(None, (toolkit.backend, *map(backend_of_library, sonames))))
    globs = (glob for backend in backends for glob in backend.pip_library_folders)
    from_pip = [folder for glob in globs for folder in sorted(site.glob(glob))]
    absent = [
        name
        for name in sonames
        if backend_of_library(name) == toolkit.backend
        and provider_of(name) is not TORCH
        and not any((folder / name).exists() for folder in from_pip)
        and not is_carried_by_torch(name, site)
    ]
    runtime = Runtime()
    if emulated or ((absent or toolkit.backend.runs_on_cpu) and toolkit.version):
        spec = _spec(audit, toolkit, emulated or PLATFORMS[host_platform_name()])
        components = components_of(absent, toolkit)
        shared = toolkit.backend.shared_runtime
        components += (shared,) if shared and shared.name in map(link_name, absent) else ()
        runtime = toolchains.runtime(replace(spec, components=components))
    return replace(runtime, library_folders=(*from_pip, *runtime.library_folders))


def is_carried_by_torch(name: str, site: Path) -> bool:
    """A ROCm build has the runtime under a name that no library asks for; one for Windows, all."""
    names = [f"lib{link_name(name)}.so", *[name] * bool(backend_of_library(name))]
    return any((site / "torch" / "lib" / one).exists() for one in names)


def _spec(audit: Audit, toolkit: Toolkit, platform: Platform) -> ToolchainSpec:
    planned = audit.expected.planned
    for cell in planned.cells if planned else ():
        if cell.platform == platform and toolkit_of_cell(cell) == toolkit:
            return cell.toolchain
    return toolkit.spec(platform)


def with_oldest_glibc(
    runtime: Runtime, wheel: WheelInfo, python: Interpreter, store: Store
) -> tuple[Runtime, Interpreter, str]:
    """With the Python to start, and glibc's version: the tag's, or the next that has a sysroot."""
    promised = min(filter(None, (tag.glibc for tag in wheel.platform_tags)), default=None)
    if not promised:
        raise CannotRunError("it has no manylinux tag, so it promises no glibc")
    versions = [name.replace("_", ".") for name in MANYLINUX_POLICIES]
    if not (version := next((one for one in versions if version_key(one) >= promised), None)):
        raise CannotRunError(f"its tag needs a glibc after {versions[-1]}, which has no sysroot")
    if runtime.loader:
        raise CannotRunError(
            f"the GPU runtime that was downloaded needs a newer glibc than {version}"
        )
    subdir = subdir_of(python.emulated.name if python.emulated else host_platform_name())
    request = conda_request(f"glibc-{version}-{subdir}", f"sysroot_{subdir}={version}", skip=("*",))
    (sysroot,) = store.install(request).folder.glob("*/sysroot")
    # The machine's own libstdc++ would need the machine's glibc.
    cxx = store.install(
        conda_request("cxx-runtime", "libstdcxx", "libgcc", subdir=subdir, skip=("*",))
    )
    folders = (
        sysroot / "lib64",
        cxx.folder / "lib",
        python.program.parents[1] / "lib",
        *runtime.library_folders,
    )
    loader = next(folders[0].glob("ld-linux*.so.?"))
    if version == "2.17" and not python.emulated:
        return Runtime(folders[1:]), _bound_to(loader, python, store), version
    return Runtime(folders, loader, sysroot), python, version


def _bound_to(loader: Path, python: Interpreter, store: Store) -> Interpreter:
    """A copy that names the loader. Run by hand, that of 2.17 leaves a PIE's stdout null."""

    def build(folder: Path) -> None:
        (folder / "bin").mkdir()
        (folder / "lib").symlink_to(python.program.parents[1] / "lib")
        program = shutil.copy(python.program, folder / "bin")
        for change in (
            ["--set-interpreter", loader, "--force-rpath", "--add-rpath", loader.parent],
            ["--add-needed", "librt.so.1"],  # or a library with a RUNPATH gets the machine's
        ):
            command: list[str | Path] = [store.program("patchelf"), *change, program]
            run(command, "prepare a Python for glibc 2.17", START_AFRESH)

    folder = store.derive("python-on-old-glibc", (python.program, loader), build)
    return replace(python, program=folder / "bin" / python.program.name)
