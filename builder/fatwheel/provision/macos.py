"""macOS: Apple's clang on a Mac, and upstream clang with ziglang's headers anywhere else."""

import shutil
from dataclasses import replace
from pathlib import Path

from fatwheel.compilers import CLANG
from fatwheel.core.storage import move_into
from fatwheel.plan.model import ToolchainSpec
from fatwheel.platforms import is_on_own_system
from fatwheel.provision import llvm
from fatwheel.provision.host import machine, reported_version, run, subdir_of
from fatwheel.provision.installed import fingerprint
from fatwheel.provision.model import Linker, Need, Program, Toolchain
from fatwheel.provision.packages import Request, conda_request
from fatwheel.provision.store import Store

_INSTALL_XCODE = "install Apple's command line tools with `xcode-select --install`"
# The form in which Apple's own SDK describes a library.
_LIBCXX_STUB = """\
--- !tapi-tbd
tbd-version: 4
targets: [ {cpu}-macos ]
install-name: '/usr/lib/libc++.1.dylib'
exports:
  - targets: [ {cpu}-macos ]
    symbols: [ {symbols} ]
...
"""
# What libc++'s build would have written into __config_site. zig passes these as flags.
_LIBCXX_SITE = {
    "ABI_VERSION": "1",
    "ABI_NAMESPACE": "__1",
    "HAS_THREADS": "1",
    "HAS_MONOTONIC_CLOCK": "1",
    "HAS_TERMINAL": "1",
    "HAS_MUSL_LIBC": "0",
    "HAS_FILESYSTEM": "1",
    "HAS_RANDOM_DEVICE": "1",
    "HAS_LOCALIZATION": "1",
    "HAS_UNICODE": "1",
    "HAS_WIDE_CHARACTERS": "1",
    "HAS_TIME_ZONE_DATABASE": "0",
    "HAS_VENDOR_AVAILABILITY_ANNOTATIONS": "1",  # what the deployment target lacks is an error
    "PSTL_BACKEND_SERIAL": "",
    "HARDENING_MODE_DEFAULT": "_LIBCPP_HARDENING_MODE_NONE",
}
# Where ziglang's wheel has them, and where clang expects them in a sysroot.
_HEADER_FOLDERS = {
    "ziglang/lib/libc/include/any-darwin-any": "usr/include",
    "ziglang/lib/libc/darwin": "usr/lib",
    "ziglang/lib/libcxx/include": "usr/include/c++/v1",
    "ziglang/lib/libcxxabi/include": "usr/include/c++/v1",
}


def requests(spec: ToolchainSpec) -> list[Request]:
    if _is_native(spec):
        return []
    always = [llvm.request(llvm.usual_major()), _headers_request(), _libcxx_request(spec)]
    return [*always, *_builtins_requests(spec), *llvm.openmp_requests(spec)]


def toolchain(spec: ToolchainSpec, store: Store, need: Need) -> Toolchain:
    return _native(spec, need) if _is_native(spec) else _cross(spec, store, need)


def _is_native(spec: ToolchainSpec) -> bool:
    """Apple's clang refuses -fopenmp."""
    return is_on_own_system(spec.platform, machine()) and not spec.openmp


def _target(spec: ToolchainSpec) -> str:
    oldest = spec.min_os_version or spec.platform.min_os_version
    return f"--target={spec.platform.cpu}-apple-macos{oldest}"


def _native(spec: ToolchainSpec, need: Need) -> Toolchain:
    def ask(*question: str) -> str:
        return run(["xcrun", "--sdk", "macosx", *question], "run xcrun", _INSTALL_XCODE).strip()

    programs, sdk = Path(ask("--find", "clang++")).parent, Path(ask("--show-sdk-path"))
    version = reported_version(programs / "clang++")
    compilers = {
        language: Program(CLANG, version, (str(programs / name), _target(spec), f"-isysroot{sdk}"))
        for language, name in (("c", "clang"), ("c++", "clang++"))
    }
    result = Toolchain().extended(
        f"Apple clang {version} with the macOS {ask('--show-sdk-version')} SDK",
        [sdk, programs.parent],
        compilers=compilers,
        tool_folders=[programs],
        fingerprint=fingerprint([programs, sdk], depth=1),
    )
    linker = Linker(compilers["c++"].command)
    return replace(result, linker=linker if need is Need.BUILD else None)


def _cross(spec: ToolchainSpec, store: Store, need: Need) -> Toolchain:
    clang = llvm.provide(llvm.usual_major(), store, need)
    headers = store.install(_headers_request())
    libcxx = store.install(_libcxx_request(spec), need)
    flags = (_target(spec), f"-isysroot{headers.folder}")
    origin = f"macOS headers from ziglang {headers.packages[0].version}"
    base = Toolchain().extended(origin, [headers.folder, libcxx.folder])
    result = clang.add_to(base, clang.host_compilers(*flags))
    if need is Need.BUILD:
        stubs = _libcxx_stub(spec, store, libcxx.folder, clang)
        command = clang.compiler("clang++", *flags, "-fuse-ld=lld", f"-L{stubs}").command
        trees = [store.install(request) for request in _builtins_requests(spec)]
        builtins = tuple(str(a) for tree in trees for a in tree.folder.rglob("libclang_rt.osx.a"))
        result = replace(result, linker=Linker(command, builtins, builtins))
    return llvm.with_openmp(result, spec, store)


def _headers_request() -> Request:
    files = tuple(f"{folder}/*" for folder in _HEADER_FOLDERS)
    return Request("pypi", "macos-headers", ("ziglang",), files=files, finish=_arrange_sysroot)


def _arrange_sysroot(sysroot: Path) -> None:
    for old, new in _HEADER_FOLDERS.items():
        move_into(sysroot / old, sysroot / new)
    shutil.rmtree(sysroot / "ziglang")
    config, guard = sysroot / "usr/include/c++/v1/__config", "#define _LIBCPP___CONFIG\n"
    site = "".join(f"#define _LIBCPP_{key} {value}\n" for key, value in _LIBCXX_SITE.items())
    config.write_text(config.read_text("utf-8").replace(guard, guard + site), "utf-8")


def _builtins_requests(spec: ToolchainSpec) -> list[Request]:
    """__builtin_cpu_supports reads a table that only the compiler's own library defines."""
    if spec.platform.cpu != "x86_64":
        return []
    wants = f"compiler-rt{llvm.usual_major()}_osx-64"
    return [conda_request("compiler-rt", wants, subdir="osx-64", skip=("*",), build_only=("*",))]


def _libcxx_request(spec: ToolchainSpec) -> Request:
    subdir = subdir_of(spec.platform.name)
    return conda_request("libcxx", "libcxx", subdir=subdir, skip=("*",), build_only=("*",))


def _libcxx_stub(spec: ToolchainSpec, store: Store, prefix: Path, clang: llvm.Clang) -> Path:
    """Link to the libc++ that every Mac has, taking its symbols from conda-forge's build of it.

    That build is newer, but the headers refer only to what the deployment target has.
    """

    def build(folder: Path) -> None:
        listing: list[str | Path] = [clang.bin / "llvm-nm", "-gUj", *prefix.glob("lib/*.1.dylib")]
        words = run(listing, "list the symbols of libc++", "try again").split()
        symbols = ",\n      ".join(f"'{word}'" for word in sorted(set(words)) if word[0] == "_")
        stub = _LIBCXX_STUB.format(cpu=spec.platform.cpu, symbols=symbols)
        (folder / "libc++.tbd").write_text(stub, encoding="utf-8")

    return store.derive("libcxx-stub", prefix, build)
