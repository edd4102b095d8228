"""Which packages make up a ROCm version, in Debian's archive and in AMD's repository."""

import os
import platform
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fatwheel.backends import BACKENDS, Component
from fatwheel.core.errors import InputError, UnavailableError
from fatwheel.core.globs import matches
from fatwheel.core.versions import satisfies, series
from fatwheel.facts.tables import by_version
from fatwheel.plan.model import Cell, ToolchainSpec
from fatwheel.provision import llvm
from fatwheel.provision.cache import digest
from fatwheel.provision.installed import InstalledSdk
from fatwheel.provision.packages import Request, Tree, conda_request, program_request
from fatwheel.provision.store import Store

TITLES = {"debian": "Debian", "amd": "AMD's apt repository"}
_FACTS = BACKENDS["rocm"].data
# What Debian's and AMD's runtimes depend on for the sake of compiling, or of their scripts.
_NOT_LOADED = (
    *("*-dev", "*-base", "*-data", "*-extra", "clang*", "lld*", "llvm*", "python*", "perl*"),
    *("rocm-llvm", "rocm-device-libs*", "rocminfo", "hipcc"),
)
_AMDROCM_HEADERS = "amdrocm-*-dev*"  # they depend on the kernels of every GPU, which are gigabytes


def source(spec: ToolchainSpec) -> str:
    usual = "debian" if _on_debian() and not _absent_from_debian(spec) else "amd"
    chosen = os.environ.get("FATWHEEL_ROCM_SOURCE") or usual
    if chosen not in TITLES:
        raise InputError(f"FATWHEEL_ROCM_SOURCE is {chosen!r}", "set it to amd or debian")
    return chosen


def why_not_debian(spec: ToolchainSpec) -> str:
    """Empty unless this machine would have taken Debian's packages."""
    return _absent_from_debian(spec) if _on_debian() and source(spec) == "amd" else ""


def _absent_from_debian(spec: ToolchainSpec) -> str:
    version, since = series(spec.version or ""), _FACTS["debian_since"]
    if version not in _FACTS["debian_versions"]:
        return f"Debian has no ROCm {version}"
    names = [c.name for c in spec.components if satisfies(version, f"<{since.get(c.name, 0)}")]
    return f"Debian has no {', '.join(names)} for ROCm {version}" if names else ""


def sdk_requests(spec: ToolchainSpec) -> list[Request]:
    """The HIP runtime, then each component."""
    core = _request(spec, "", _listed(spec, "packages"))
    parts = {_part(spec, c): c.packages[_naming(spec)] for c in _packaged(spec)}
    version = _library_version(spec)
    requests = [_request(spec, part, names, version) for part, names in parts.items()]
    return [
        replace(core, build_only=("libamdhip64-[0-9]*",)),
        *(replace(one, build_only=("*-host*",)) if _is_split(spec) else one for one in requests),
    ]


def runtime_request(spec: ToolchainSpec) -> Request:
    """A component's development package brings its runtime, as a dependency."""
    names = [name for c in _packaged(spec) if c.libraries for name in c.packages[_naming(spec)]]
    names = [name for name in dict.fromkeys(names) if not matches(name, [_AMDROCM_HEADERS])]
    part = f"runtime-{digest(names)}" if names else "runtime"
    request = _request(spec, part, [*_listed(spec, "runtime_packages"), *names])
    return replace(request, skip=_NOT_LOADED)


def lacks_kernels(spec: ToolchainSpec) -> bool:
    """Whether the runtime's components can be loaded, and no more."""
    return _is_split(spec) and any(one.libraries for one in _packaged(spec))


def system_requests(spec: ToolchainSpec) -> list[Request]:
    """What AMD's runtime loads and its repository does not have."""
    names = _FACTS["system_packages"].get(_naming(spec))
    return [conda_request(f"{_naming(spec)}-system", *names, skip=("*",))] if names else []


def lld_requests(spec: ToolchainSpec) -> list[Request]:
    """What AMD's lld loads and not every distribution has."""
    wants = source(spec) == "amd" and by_version(_FACTS["amd"], spec.version or "").get("for_lld")
    return [conda_request("amd-lld", *wants, skip=("libgcc*",))] if wants else []


def hipify_requests(cell: Cell) -> list[Request]:
    groups = (group for library in cell.libraries for group in library.groups)
    if not cell.backend.hipifies or not any(group.declared.hipify for group in groups):
        return []
    perl = [] if shutil.which("perl") else [program_request("perl")]
    return [_hipify_request(cell.toolchain), *perl]


def hipify_command(spec: ToolchainSpec, sdk: InstalledSdk | None, store: Store) -> tuple[str, ...]:
    script = sdk and sdk.root / "bin" / "hipify-perl"
    if not script or not script.is_file():
        script = home_of(store.install(_hipify_request(spec))) / "bin" / "hipify-perl"
    if not script.is_file():
        message = f"{TITLES[source(spec)]} has no hipify-perl for ROCm {spec.version}"
        raise UnavailableError(message, "install a ROCm that has it, and set ROCM_HOME")
    return shutil.which("perl") or str(store.program("perl")), str(script)


def _hipify_request(spec: ToolchainSpec) -> Request:
    return _request(spec, "hipify", _listed(spec, "hipify_packages"), _library_version(spec))


def bitcode_request(spec: ToolchainSpec) -> Request:
    """Device libraries, which must come from a clang no newer than the one that reads them."""
    version = series(spec.version or "")
    if by_version(_FACTS["device_libraries"], version) == "conda-forge":
        wants = f"rocm-device-libs={version}"
        return conda_request(f"rocm-{version}-device-libs", wants, skip=("*",))
    name = _FACTS["bitcode_packages"][_naming(spec)].format(clang=clang_major(spec))
    return _request(spec, "device-libs", [name], version)


def clang_major(spec: ToolchainSpec) -> int:
    return int(by_version(_FACTS["upstream_clang"], spec.version or "", llvm.usual_major()))


def home_of(tree: Tree) -> Path:
    """AMD's packages unpack to opt/rocm-7.2.4 or opt/rocm/core-7.14, and Debian's to usr."""
    homes = (home for glob in ("opt/rocm-*", "opt/rocm/core-*") for home in tree.folder.glob(glob))
    return next(homes, tree.folder / "usr")


def release_of(spec: ToolchainSpec, tree: Tree) -> str:
    first = tree.packages[0]
    return first.channel if source(spec) == "amd" else first.upstream_version


def _request(spec: ToolchainSpec, part: str, names: Sequence[str], version: str = "") -> Request:
    version = version or spec.version or ""
    name = "-".join(filter(None, ("rocm", version, part)))
    wants = tuple(one + series(version) if _is_split(spec) else one for one in names)
    return Request(source(spec), name, wants, skip=("*",), version=version)


def _naming(spec: ToolchainSpec) -> str:
    """The key under which the tables list the packages of its repository."""
    repository = by_version(_FACTS["amd"], spec.version or "")
    return str(repository["names"]) if source(spec) == "amd" else "debian"


def _is_split(spec: ToolchainSpec) -> bool:
    """Into headers, host libraries and each GPU's kernels, each for a family of components."""
    return _naming(spec) == "amdrocm"


def _part(spec: ToolchainSpec, component: Component) -> str:
    """Components that share their packages share a folder."""
    first = component.packages[_naming(spec)][0]
    return first.removesuffix("-dev") if _is_split(spec) else component.name


def _listed(spec: ToolchainSpec, table: str) -> list[str]:
    return list(_FACTS[table][_naming(spec)])


def _packaged(spec: ToolchainSpec) -> list[Component]:
    return [component for component in spec.components if component.packages.get(_naming(spec))]


def _library_version(spec: ToolchainSpec) -> str:
    """Debian's libraries do not all follow its runtime to the patch."""
    return (spec.version or "") if source(spec) == "amd" else series(spec.version or "")


def _on_debian() -> bool:
    try:
        return platform.freedesktop_os_release()["ID"] == "debian"
    except OSError:
        return False
