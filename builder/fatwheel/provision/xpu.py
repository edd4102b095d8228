"""oneAPI: an installed compiler or conda-forge's, with the cell's sysroot and libstdc++."""

from dataclasses import replace
from pathlib import Path

from fatwheel.backends import BACKENDS
from fatwheel.compilers import DPCPP
from fatwheel.core.errors import UnavailableError
from fatwheel.plan.model import ToolchainSpec
from fatwheel.provision import linux
from fatwheel.provision.host import reported_version
from fatwheel.provision.installed import InstalledSdk, find_sdks
from fatwheel.provision.model import Need, Program, Runtime, Toolchain
from fatwheel.provision.packages import Request, conda_request
from fatwheel.provision.sdk import Sdk
from fatwheel.provision.store import Store

_XPU = BACKENDS["xpu"]
_PACKAGES = _XPU.data["packages"]
# With its own maths and OpenMP libraries, a wheel would need those too. C++ files are gcc's.
_OWN_FLAGS = ("--no-default-config", "-no-intel-lib")
_GCC_OPENMP = ("-fopenmp=libgomp", "-Wno-recommended-option")


def discover() -> list[InstalledSdk]:
    return find_sdks(inspect, _XPU, Path(_XPU.usual_root).with_name("*"))


def inspect(root: Path, found_by: str) -> InstalledSdk:
    icpx = root / "bin" / DPCPP.name
    sdk = InstalledSdk(_XPU.name, root, found_by, None, None, (root / "lib",), "libsycl.so")
    if not icpx.is_file():
        return replace(sdk, defect=f"it has no bin/{DPCPP.name}")
    try:
        sdk = replace(sdk, version=reported_version(icpx, DPCPP.version_pattern), compiler=icpx)
    except UnavailableError as error:
        return replace(sdk, defect=error.message)
    return replace(sdk, defect=sdk.absence())


def requests(spec: ToolchainSpec, sdk: InstalledSdk | None) -> list[Request]:
    return [*([] if sdk else [_compiler_request(spec)]), *linux.requests(spec)]


def toolchain(spec: ToolchainSpec, sdk: InstalledSdk | None, store: Store, need: Need) -> Toolchain:
    if sdk:
        root, version, origin = sdk.root, str(sdk.version), "installed on the build machine"
    else:
        tree = store.install(_compiler_request(spec), need)
        root, version, origin = tree.folder, tree.package("dpcpp*").version, "from conda-forge"
    stamp = sdk.fingerprint() if sdk else ""
    oneapi = Sdk(root, version, f"oneAPI DPC++ {version} {origin}", (root,), (root / "lib",), stamp)
    # Strings and exceptions cross into libsycl, so both must use one libstdc++.
    gcc = linux.provide_gcc(replace(spec, shared_cxx_runtime=True), store, need)
    command = (str(root / "bin" / DPCPP.name), *_OWN_FLAGS, *gcc.clang_flags)
    linker = gcc.toolchain.linker and replace(
        gcc.toolchain.linker,
        command=(*command, *gcc.clang_link_flags, *(_GCC_OPENMP if spec.openmp else ())),
        static_runtime=gcc.toolchain.linker.shared_runtime,
    )
    compilers = {str(_XPU.device_language): Program(DPCPP, version, command)}
    return oneapi.add_to(replace(gcc.toolchain, linker=linker), compilers)


def runtime(spec: ToolchainSpec, sdk: InstalledSdk | None, store: Store) -> Runtime:
    """conda-forge's comes with the OpenCL driver for CPUs, which its libOpenCL finds."""
    if sdk:
        return Runtime(sdk.library_folders)
    wants = (f"{name}={spec.version}" for name in _PACKAGES["runtime"])
    tree = store.install(conda_request(f"oneapi-{spec.version}-runtime", *wants))
    return Runtime((tree.folder / "lib",))


def _compiler_request(spec: ToolchainSpec) -> Request:
    wants = [f"{name}={spec.version}" for name in _PACKAGES["compiler"]]
    wants += _PACKAGES["beside_compiler"]
    return conda_request(f"oneapi-{spec.version}", *wants, skip=("*",))
