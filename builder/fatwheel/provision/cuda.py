"""CUDA: an installed toolkit, conda-forge's or NVIDIA's wheels, with the cell's gcc."""

import re
from dataclasses import replace
from pathlib import Path

from fatwheel.backends import BACKENDS, Component
from fatwheel.compilers import NVCC
from fatwheel.core.errors import UnavailableError
from fatwheel.core.storage import read_text
from fatwheel.core.versions import series
from fatwheel.plan.model import ToolchainSpec
from fatwheel.platforms import THIS_SYSTEM, host_platform_name
from fatwheel.provision import cuda_wheels, linux
from fatwheel.provision.cache import digest
from fatwheel.provision.host import reported_version, subdir_of
from fatwheel.provision.installed import InstalledSdk, find_sdks
from fatwheel.provision.model import Need, Program, Runtime, Toolchain
from fatwheel.provision.packages import Request, conda_request
from fatwheel.provision.sdk import Sdk, merged_root
from fatwheel.provision.store import Store

TARGET_FOLDERS = {"x86_64": "x86_64-linux", "aarch64": "sbsa-linux"}
_CONDA = "conda-forge"
_NVCC_VERSION = r", V([\d.]+)"
_HEADER = BACKENDS["cuda"].data["main_header"]
_RUNTIME = THIS_SYSTEM.static_library.format("cudart_static")
_LIBRARY_FOLDERS = ("lib64", "lib", "lib64/stubs", "lib/stubs", "lib/x64")


def discover() -> list[InstalledSdk]:
    return find_sdks(inspect, BACKENDS["cuda"], Path("/usr/local/cuda*"))


def inspect(root: Path, found_by: str) -> InstalledSdk:
    nvcc = root / "bin" / f"nvcc{THIS_SYSTEM.program_suffix}"
    # conda keeps the headers under targets/ alone. NVIDIA's installers link them to the top.
    roots = [root, *sorted(root.glob("targets/*"))]
    home = next((folder for folder in roots if (folder / "include" / _HEADER).is_file()), root)
    libraries = tuple(home / name for name in _LIBRARY_FOLDERS)
    sdk = InstalledSdk("cuda", home, found_by, _version(root, home), nvcc, libraries, _RUNTIME)
    return replace(
        sdk, defect=sdk.absence() or _defect(sdk, nvcc), compiler=nvcc if nvcc.is_file() else None
    )


def requests(spec: ToolchainSpec, sdk: InstalledSdk | None) -> list[Request]:
    of_sdk = cuda_wheels.requests if cuda_wheels.serves(spec) else _sdk_requests
    return [*([] if sdk else of_sdk(spec)), *linux.requests(spec)]


def toolchain(spec: ToolchainSpec, sdk: InstalledSdk | None, store: Store, need: Need) -> Toolchain:
    flags = []
    if not sdk and cuda_wheels.serves(spec):
        cuda, nvcc, version = cuda_wheels.provide(spec, store, need)
        # Its profile knows only the folder of its programs.
        flags = ["-isystem", f"{cuda.root}/include", *(f"-L{home}/lib" for home in cuda.homes)]
    else:
        cuda, nvcc, version = installed(sdk) if sdk else _provisioned(spec, store, need)
        if spec.platform.name != host_platform_name():
            flags = ["--target-directory", TARGET_FOLDERS[spec.platform.cpu]]
    host = linux.toolchain(spec, store, need)
    command = (str(nvcc), "-ccbin", host.compilers["c++"].command[0], *flags)
    return cuda.add_to(host, {"cuda": Program(NVCC, version, command)}, [nvcc.parent])


def runtime(spec: ToolchainSpec, sdk: InstalledSdk | None, store: Store) -> Runtime:
    """The CUDA runtime is linked in, which leaves the components. The driver is the machine's."""
    if sdk:
        return Runtime(tuple(f for f in sdk.library_folders if f.is_dir() and f.name != "stubs"))
    if cuda_wheels.serves(spec):
        return cuda_wheels.runtime(spec, store)
    linked = [component for component in spec.components if component.libraries]
    names = [name for component in linked for name in component.packages.get(_CONDA, ())]
    if not names:
        return Runtime()
    subdir = subdir_of(spec.platform.name)
    tree = store.install(_request(spec, f"-runtime-{digest(names)}", names, subdir=subdir))
    return Runtime((tree.folder / "targets" / TARGET_FOLDERS[spec.platform.cpu] / "lib",))


def installed(sdk: InstalledSdk) -> tuple[Sdk, Path, str]:
    nvcc = sdk.compiler or sdk.root / "bin" / "nvcc"
    version = reported_version(nvcc, _NVCC_VERSION)
    found = Sdk(
        root=sdk.root,
        version=_release(sdk.version) or version,
        origin=f"CUDA {sdk.version} (nvcc {version}) installed on the build machine",
        homes=(nvcc.parent.parent,),
        library_folders=sdk.library_folders,
        fingerprint=sdk.fingerprint(),
    )
    return found, nvcc, version


def _provisioned(spec: ToolchainSpec, store: Store, need: Need) -> tuple[Sdk, Path, str]:
    trees = [store.install(request, need) for request in _sdk_requests(spec)]
    targets = [tree.folder / "targets" / TARGET_FOLDERS[spec.platform.cpu] for tree in trees]
    version = trees[0].package("cuda-nvcc-tools").version
    found = Sdk(
        root=merged_root(store, f"cuda-{spec.version}", targets),
        version=_release(spec.version) or version,
        origin=f"CUDA {spec.version} (nvcc {version}) from conda-forge",
        homes=tuple(tree.folder for tree in trees),
        library_folders=tuple(each / name for each in targets for name in ("lib/stubs", "lib")),
    )
    return found, trees[0].folder / "bin" / "nvcc", version


def _sdk_requests(spec: ToolchainSpec) -> list[Request]:
    core = _request(
        spec,
        "",
        BACKENDS["cuda"].data["packages"][_CONDA],
        build_only=("cuda-nvvm-*", "cuda-cudart-static*", "libnvptxcompiler*"),
    )
    packaged = [_component(spec, c) for c in spec.components if c.packages.get(_CONDA)]
    return [core, *dict.fromkeys(packaged)]


def _component(spec: ToolchainSpec, component: Component) -> Request:
    """The development package has headers and a stub. The runtime, of up to 400 MB, stays away."""
    names = list(component.packages[_CONDA])
    part, subdir = f"-{names[0].partition('_')[0]}", subdir_of(spec.platform.name)
    return _request(spec, part, names, skip=("*",), subdir=subdir)


def _request(spec: ToolchainSpec, part: str, names: list[str], **rules: object) -> Request:
    solve_with = [f"cuda-version={series(spec.version or '')}"]
    if release := _release(spec.version):
        solve_with += [f"cuda-compiler={release}", f"cuda-libraries-dev={release}"]
    wants = [name.format(subdir=subdir_of(spec.platform.name)) for name in names]
    name = f"cuda-{spec.version}{part}-{spec.platform.cpu}"
    return conda_request(name, *wants, solve_with=tuple(solve_with), **rules)


def _release(version: str | None) -> str | None:
    """12.8.1 names one release, and 12.8 does not."""
    return version if version != series(version or "") else None


def _version(root: Path, home: Path) -> str | None:
    """The series from the headers, with the patch if version.json agrees with them."""
    header = read_text(home / "include" / _HEADER)
    number = re.search(r"#define\s+CUDART_VERSION\s+(\d+)", header)
    release = re.search(
        r'"cuda"\s*:\s*\{[^}]*"version"\s*:\s*"(\d+\.\d+\.\d{1,2})"',
        read_text(root / "version.json"),
    )
    found = number and f"{int(number[1]) // 1000}.{int(number[1]) % 1000 // 10}"
    return release[1] if release and found in (None, series(release[1])) else found


def _defect(sdk: InstalledSdk, nvcc: Path) -> str:
    if not nvcc.is_file():
        return "it has no bin/nvcc"
    try:
        version = reported_version(nvcc, _NVCC_VERSION)
    except UnavailableError as error:
        return error.message
    if series(version) != series(sdk.version or ""):
        return f"its nvcc is {version}, and its headers are {sdk.version}"
    return ""
