"""CUDA from NVIDIA's wheels. Before 13 they lack nvcc and the static runtime, which Debian has."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fatwheel.backends import BACKENDS
from fatwheel.core.storage import move_into
from fatwheel.core.versions import satisfies, series
from fatwheel.plan.model import ToolchainSpec
from fatwheel.platforms import PLATFORMS, Platform
from fatwheel.provision import linux
from fatwheel.provision.host import machine, run
from fatwheel.provision.model import Need, Runtime, Toolchain
from fatwheel.provision.packages import Request
from fatwheel.provision.sdk import Sdk, merged_root
from fatwheel.provision.store import START_AFRESH, Store
from fatwheel.provision.wheels import wheel_request

_DATA = BACKENDS["cuda"].data
_DEBIAN = _DATA["debian"]
_DRIVER = set(BACKENDS["cuda"].driver_libraries)
_ANY_PYTHON = "3.12"
_HEADERS_AND_LIBRARIES = ("nvidia/*/include/*", "nvidia/*/lib/lib*")
_PROGRAMS = ("nvidia/*/bin/*", "nvidia/*/nvvm/*", "nvidia/*/include/fatbinary_section.h")
# Debian's own has absolute paths.
_PROFILE = """\
TOP = $(_HERE_)/..
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(TOP)/nvvm/bin:$(_HERE_):
INCLUDES += "-I$(TOP)/include" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib64/stubs" "-L$(TOP)/lib64"
"""


def serves(spec: ToolchainSpec) -> bool:
    conditions = _DATA["from_wheels"].get(spec.platform.name, ())
    return any(satisfies(spec.version or "0", when) for when in conditions)


def requests(spec: ToolchainSpec) -> list[Request]:
    """nvcc, then the runtime's headers, then the rest."""
    here, target = PLATFORMS.get(machine(), spec.platform), spec.platform
    if _needs_debian(spec):
        core = [
            _from_debian("nvidia-cuda-toolkit", here),
            _wheels(spec, target, ["cudart", "cccl", "nvcc"]),
            _from_debian("nvidia-cuda-dev", target),
        ]
    else:
        core = [
            _wheels(spec, here, ["nvcc"], _PROGRAMS),
            _wheels(spec, target, ["cudart", "cccl", "crt"]),
        ]
    return [*core, *_components(spec)]


def provide(spec: ToolchainSpec, store: Store, need: Need) -> tuple[Sdk, Path, str]:
    """With its nvcc, and that one's version."""
    trees = [store.install(request, need) for request in requests(spec)]
    tools, runtime, *others = (tree.folder for tree in trees)
    version = (
        trees[0]
        .package("nvidia-cuda-toolkit" if _needs_debian(spec) else "nvidia-cuda-nvcc")
        .upstream_version
    )
    homes = [runtime, *others, tools]
    headers = [home for home in homes if (home / "include").is_dir()]
    libraries = [home / "lib" for home in homes]
    if need is Need.BUILD and any(set(c.libraries) & _DRIVER for c in spec.components):
        libraries.append(_driver_stub(runtime, linux.toolchain(spec, store, need), store) / "stubs")
    source = "NVIDIA's wheels" + " and Debian" * _needs_debian(spec)
    found = Sdk(
        root=merged_root(store, f"cuda-{spec.version}", headers),
        version=spec.version if spec.version != series(version) else version,
        origin=f"CUDA {spec.version} (nvcc {version}) from {source}",
        homes=tuple(homes),
        library_folders=tuple(libraries),
    )
    return found, tools / "bin" / "nvcc", version


def runtime(spec: ToolchainSpec, store: Store) -> Runtime:
    return Runtime(tuple(store.install(request).folder / "lib" for request in _components(spec)))


def _needs_debian(spec: ToolchainSpec) -> bool:
    return satisfies(spec.version or "0", _DEBIAN["cuda"])


def _components(spec: ToolchainSpec) -> list[Request]:
    """As one, since they require each other."""
    extras = sorted({name for one in spec.components for name in one.packages.get("pypi", ())})
    return [_wheels(spec, spec.platform, extras)] if extras else []


def _wheels(
    spec: ToolchainSpec,
    platform: Platform,
    extras: Sequence[str],
    files: tuple[str, ...] = _HEADERS_AND_LIBRARIES,
) -> Request:
    """The extras of cuda-toolkit know which version of each wheel belongs to a release."""
    name = f"cuda-{spec.version}-{'_'.join(extras)}-{platform.cpu}"
    wanted = f"cuda-toolkit[{','.join(extras)}]=={spec.version}.*"
    return replace(wheel_request(name, wanted, "pypi", platform, _ANY_PYTHON, files), finish=_merge)


def _merge(tree: Path) -> None:
    """Each wheel has a folder of its own before 13, and none has the names that -l takes."""
    for part in sorted(tree.glob("nvidia/*")):
        move_into(part, tree)
    shutil.rmtree(tree / "nvidia")
    for program in (*tree.glob("bin/*"), *tree.glob("nvvm/bin/*")):
        program.chmod(0o755)
    for library in sorted(tree.glob("lib/lib*.so.*")):
        if not (name := library.with_name(library.name.partition(".so")[0] + ".so")).exists():
            name.symlink_to(library.name)


def _from_debian(package: str, platform: Platform) -> Request:
    layout: dict[str, list[str]] = _DEBIAN["files"][package]
    files = tuple(name.format(cpu=platform.cpu) for names in layout.values() for name in names)

    def lay_out(tree: Path) -> None:
        for folder, names in layout.items():
            (tree / folder).mkdir(parents=True, exist_ok=True)
            for name in (Path(name).name for name in names):
                (tree / name).rename(tree / folder / name)
        if "bin" in layout:
            (tree / "bin/nvcc.profile").write_text(_PROFILE, encoding="ascii")

    wanted = f"{package}:{_DEBIAN['cpus'][platform.cpu]}"
    return Request(
        "debian-pool",
        f"{package}-{platform.cpu}",
        (wanted,),
        build_only=("*-dev",),
        files=files,
        finish=lay_out,
    )


def _driver_stub(runtime: Path, host: Toolchain, store: Store) -> Path:
    """No wheel has one. It defines each name in cuda.h, also in its forms for a thread's stream."""

    def build(folder: Path) -> None:
        header = (runtime / "include/cuda.h").read_text(encoding="utf-8", errors="replace")
        names = set(re.findall(r"\bcu[A-Z]\w+", header))
        forms = sorted({name + form for name in names for form in ("", "_ptds", "_ptsz")})
        source, stub = folder / "stub.c", folder / "stubs/libcuda.so"
        source.write_text("".join(f"void {name}(void) {{}}\n" for name in forms), encoding="ascii")
        stub.parent.mkdir()
        flags = ["-shared", "-fPIC", "-nostdlib", "-Wl,-soname,libcuda.so.1"]
        command: list[str | Path] = [*host.compilers["c"].command, *flags, source, "-o", stub]
        run(command, "make a stub of NVIDIA's driver", START_AFRESH, host.environment)

    return store.derive("cuda-driver-stub", (runtime.name, host.identity), build)
