"""CUDA for Windows: an installed toolkit or NVIDIA's archives, with nvcc driving MSVC."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from fatwheel.backends import BACKENDS, Component
from fatwheel.compilers import NVCC
from fatwheel.core.progress import say
from fatwheel.core.versions import version_key
from fatwheel.facts.tables import by_version, load_table
from fatwheel.plan.model import ToolchainSpec
from fatwheel.provision import cuda, msvc
from fatwheel.provision.cache import digest
from fatwheel.provision.installed import InstalledSdk, find_sdks
from fatwheel.provision.model import Need, Program, Runtime, Toolchain
from fatwheel.provision.packages import Request
from fatwheel.provision.sdk import Sdk
from fatwheel.provision.store import Store

_FACTS = load_table("windows")
_USUAL = r"%PROGRAMFILES%\NVIDIA GPU Computing Toolkit\CUDA\v*"

inspect = cuda.inspect


def discover() -> list[InstalledSdk]:
    return find_sdks(inspect, BACKENDS["cuda"], Path(os.path.expandvars(_USUAL)))


def requests(spec: ToolchainSpec, sdk: InstalledSdk | None) -> list[Request]:
    return [] if sdk else [_request(spec, [*_FACTS["nvidia"]["core"], *_archives(spec.components)])]


def toolchain(spec: ToolchainSpec, sdk: InstalledSdk | None, store: Store, need: Need) -> Toolchain:
    too_new = by_version(_FACTS["msvc"]["too_new"], spec.version or "0", "99")
    host = msvc.toolchain(spec, store, need, too_new)  # first, since no download brings it
    variables, toolset = dict(host.environment), host.compilers["c++"].version
    found, nvcc, version = cuda.installed(sdk) if sdk else _provisioned(spec, store)
    if version_key(toolset) >= version_key(too_new):
        say(f"CUDA {spec.version} takes MSVC below {too_new}, so nvcc is told to accept {toolset}")
        variables["NVCC_APPEND_FLAGS"] = _FACTS["msvc"]["flags_if_too_new"]
    result = found.add_to(host, {"cuda": Program(NVCC, version, (str(nvcc),))})
    return replace(result, environment=variables)


def runtime(spec: ToolchainSpec, sdk: InstalledSdk | None, store: Store) -> Runtime:
    needed = [name for one in spec.components for name in one.requires]
    components = (*spec.components, *spec.backend.with_requirements(needed, spec.version or "0"))
    if not (names := _archives(one for one in components if one.libraries)):
        return Runtime()
    root = sdk.root if sdk else store.install(_request(spec, names)).folder
    return Runtime(tuple(sorted({file.parent for file in root.glob("bin/**/*.dll")})))


def _provisioned(spec: ToolchainSpec, store: Store) -> tuple[Sdk, Path, str]:
    tree = store.install(requests(spec, None)[0])
    compiler = tree.package("cuda_nvcc")
    release = compiler.channel.rpartition("/")[2]
    origin = f"CUDA {release} (nvcc {compiler.version}) from NVIDIA's archives"
    sdk = Sdk(tree.folder, release, origin, homes=(tree.folder,), library_folders=())
    return sdk, tree.folder / "bin" / "nvcc.exe", compiler.version


def _archives(components: Iterable[Component]) -> list[str]:
    packages = (name for one in components for name in one.packages.get("conda-forge", ()))
    names = (re.sub(r"-(dev|static).*", "", name).replace("-", "_") for name in packages)
    return [each for name in names for each in _FACTS["nvidia"]["instead"].get(name, [name])]


def _request(spec: ToolchainSpec, names: list[str]) -> Request:
    wants, version, platform = tuple(sorted(set(names))), spec.version or "", spec.platform.name
    name = f"cuda-{version}-{digest(wants)[:8]}.{platform}"
    return Request("nvidia", name, wants, subdir=platform, version=version)
