"""ROCm: an installed SDK, AMD's packages or Debian's. What one lacks comes from upstream LLVM."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from fatwheel.backends import BACKENDS
from fatwheel.core.progress import say
from fatwheel.core.storage import read_text
from fatwheel.plan.model import ToolchainSpec
from fatwheel.provision import linux, llvm, rocm_packages
from fatwheel.provision.host import reported_version, run
from fatwheel.provision.installed import InstalledSdk, find_sdks
from fatwheel.provision.model import Need, Runtime, Toolchain
from fatwheel.provision.packages import Request
from fatwheel.provision.sdk import Sdk, merged_root
from fatwheel.provision.store import START_AFRESH, Store

_RUNTIME = "libamdhip64.so*"
# In AMD's folders, the pip SDK's and Debian's.
_LIBRARIES = ("lib/x86_64-linux-gnu", "lib64", "lib")
_BITCODE = (
    "amdgcn/bitcode",
    "lib/amdgcn/bitcode",
    "lib/llvm/amdgcn/bitcode",
    "lib/llvm*/lib/clang/*/lib/amdgcn/bitcode",
    "lib/llvm*/lib/clang/*/amdgcn/bitcode",
)
_say_once = cache(say)  # many cells share an SDK


def discover() -> list[InstalledSdk]:
    # After 7.2, AMD installs each series below /opt/rocm.
    cores = [(root, "its usual folder") for root in sorted(Path("/opt/rocm").glob("core-*"))]
    return find_sdks(inspect, BACKENDS["rocm"], Path("/opt/rocm*"), [*_pip_sdks(), *cores])


def inspect(root: Path, found_by: str) -> InstalledSdk:
    folders = _library_folders([root])
    sdk = InstalledSdk("rocm", root, found_by, _version(root), _own_clang(root), folders, _RUNTIME)
    is_marked = any((root / file).is_file() for file in ("share/hip/version", "bin/.hipVersion"))
    unmarked = "it has no share/hip/version, without which clang does not recognise it"
    return replace(sdk, defect=sdk.absence() or ("" if is_marked else unmarked))


def requests(spec: ToolchainSpec, sdk: InstalledSdk | None) -> list[Request]:
    found = [] if sdk else rocm_packages.sdk_requests(spec)
    from_amd = not sdk and rocm_packages.source(spec) == "amd"
    if not (sdk.compiler if sdk else from_amd):
        found.append(llvm.request(rocm_packages.clang_major(spec)))
    if not (_own_bitcode(sdk.root) if sdk else from_amd):
        found.append(rocm_packages.bitcode_request(spec))
    return [*found, *linux.requests(spec), *llvm.openmp_requests(spec)]


def toolchain(spec: ToolchainSpec, sdk: InstalledSdk | None, store: Store, need: Need) -> Toolchain:
    rocm = _installed(sdk) if sdk else _provisioned(spec, store, need)
    gnu = linux.provide_gcc(spec, store, need)
    clang = _clang(spec, rocm.homes[0], store, need)
    bitcode = _own_bitcode(rocm.homes[0]) or _provisioned_bitcode(spec, store)
    flags = (*gnu.clang_flags, f"--rocm-path={rocm.root}", f"--rocm-device-lib-path={bitcode}")
    if need is Need.BUILD:
        links = _development_links(store, _needing_links(rocm, sdk), gnu.toolchain)
        rocm = replace(rocm, library_folders=(*links, *rocm.library_folders))
    rocm = replace(rocm, homes=(*rocm.homes, bitcode))
    hip = {"hip": clang.compiler("clang++", *flags)}
    return llvm.with_openmp(rocm.add_to(gnu.with_clang(clang), hip), spec, store)


def runtime(spec: ToolchainSpec, sdk: InstalledSdk | None, store: Store) -> Runtime:
    """Debian's runtime needs the glibc of its own suite, so that comes too, with its loader."""
    if sdk:
        return Runtime(sdk.library_folders)
    if rocm_packages.lacks_kernels(spec):
        _say_once(
            f"ROCm {spec.version}'s libraries are downloaded without their GPU kernels, so they"
            " load and no more; to run them on a GPU, install that ROCm"
        )
    home = rocm_packages.home_of(store.install(rocm_packages.runtime_request(spec)))
    system = [store.install(request).folder for request in rocm_packages.system_requests(spec)]
    folders = _library_folders([home, *system])
    loaders = (loader for folder in folders for loader in folder.glob("ld-linux*.so*"))
    return Runtime(folders, next((loader for loader in loaders if loader.is_file()), None))


def _installed(sdk: InstalledSdk) -> Sdk:
    origin = f"ROCm {sdk.version} installed on the build machine"
    return Sdk(sdk.root, sdk.version, origin, (sdk.root,), sdk.library_folders, sdk.fingerprint())


def _provisioned(spec: ToolchainSpec, store: Store, need: Need) -> Sdk:
    core, *components = rocm_packages.sdk_requests(spec)
    if reason := rocm_packages.why_not_debian(spec):
        _say_once(f"{reason}, so it comes from AMD's apt repository")
    core = replace(core, finish=partial(_mend_llvm, spec, store))
    trees = [store.install(request, need) for request in (core, *components)]
    homes = tuple(map(rocm_packages.home_of, trees))
    release = rocm_packages.release_of(spec, trees[0])
    origin = f"ROCm {release} from {rocm_packages.TITLES[rocm_packages.source(spec)]}"
    root = merged_root(store, f"rocm-{spec.version}", homes)
    return Sdk(root, release, origin, homes, _library_folders(homes))


def _mend_llvm(spec: ToolchainSpec, store: Store, stage: Path) -> None:
    """Give AMD's lld its libraries, where its RUNPATH looks, and drop LLVM's own archives.

    Those come with clang-scan-deps, and are most of the SDK's size.
    """
    unlocked = Store(store.cache, {}, offline=store.offline)  # they leave no trace in a wheel
    for folder in stage.glob("opt/rocm-*/lib/llvm/lib"):
        for prefix in ("LLVM", "MLIR", "clang", "lld"):
            for archive in folder.glob(f"lib{prefix}*.a"):
                archive.unlink()
        for request in rocm_packages.lld_requests(spec):
            for library in unlocked.install(request).folder.glob("lib/lib*.so.?"):
                if not (folder / library.name).exists():
                    shutil.copyfile(library, folder / library.name)


def _library_folders(homes: Iterable[Path]) -> tuple[Path, ...]:
    folders = (home / name for home in homes for name in _LIBRARIES)
    return tuple(folder for folder in folders if folder.is_dir())


def _needing_links(rocm: Sdk, sdk: InstalledSdk | None) -> list[Path]:
    """The components' libraries, or a runtime that has only a versioned name, as pip's has."""
    if not sdk:
        return [path for f in _library_folders(rocm.homes[1:]) for path in f.glob("lib*.so*")]
    library = sdk.library(sdk.runtime_library)
    return [library] if library and library.suffix != ".so" else []


def _clang(spec: ToolchainSpec, home: Path, store: Store, need: Need) -> llvm.Clang:
    if program := _own_clang(home):
        version = reported_version(program)
        if not program.with_name("clang-scan-deps").is_file():
            _say_once(
                f"ROCm {spec.version}'s clang comes without clang-scan-deps, so `fatwheel check`"
                " starts a clang for each file, which is about ten times slower"
            )
        return llvm.Clang(program.parent, version, f"its own clang {version}")
    return llvm.provide(rocm_packages.clang_major(spec), store, need)


def _provisioned_bitcode(spec: ToolchainSpec, store: Store) -> Path:
    tree = store.install(rocm_packages.bitcode_request(spec))
    return next(tree.folder.rglob("ocml.bc")).parent


def _development_links(store: Store, libraries: Sequence[Path], gcc: Toolchain) -> list[Path]:
    """The folder, if one is needed, in which -l finds each of these libraries.

    One that is a link to nowhere becomes an empty library with the true soname. The real ones run
    to 350 MB each, and the linker would take nothing from them but that name.
    """

    def build(folder: Path) -> None:
        driver = [*gcc.compilers["c"].command, "-shared", "-nostdlib", "-xc", os.devnull]
        for library in libraries:
            link = folder / f"{library.name.partition('.so')[0]}.so"
            if link.exists():
                continue
            if library.exists():
                link.symlink_to(library)
            else:
                soname = ".".join(library.readlink().name.split(".")[:3])
                command = [*driver, f"-Wl,-soname,{soname}", "-o", str(link)]
                run(command, f"make a stub of {soname}", START_AFRESH, gcc.environment)

    return [store.derive("link-stubs", sorted(libraries), build)] if libraries else []


def _own_clang(root: Path) -> Path | None:
    candidates = (root / folder / "bin" / "clang++" for folder in ("lib/llvm", "llvm"))
    return next((program for program in candidates if program.is_file()), None)


def _own_bitcode(root: Path) -> Path | None:
    found = (path for pattern in _BITCODE for path in sorted(root.glob(f"{pattern}/ocml.bc")))
    return next((path.parent for path in found), None)


def _pip_sdks() -> Iterator[tuple[Path, str]]:
    """The devel folder, which `rocm-sdk init` unpacks, has all that the core folder has."""
    for name in ("_rocm_sdk_devel", "_rocm_sdk_core"):
        roots = (Path(entry) / name for entry in sys.path if entry)
        yield from ((root, "AMD's pip SDK") for root in roots if root.is_dir())


def _version(root: Path) -> str | None:
    """ROCm's release where the folder states it, and otherwise the series of its HIP."""
    if release := re.match(r"\d+\.\d+\.\d+", read_text(root / ".info" / "version")):
        return release[0]
    for file, pattern, parts in (
        ("include/rocm-core/rocm_version.h", r"ROCM_VERSION_(?:MAJOR|MINOR|PATCH) +(\d+)", 3),
        ("include/hip/hip_version.h", r"HIP_VERSION_(?:MAJOR|MINOR) +(\d+)", 2),
    ):
        if len(numbers := re.findall(f"#define +{pattern}", read_text(root / file))) == parts:
            return ".".join(numbers)
    return None
