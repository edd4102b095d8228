"""Windows through MinGW-w64: upstream clang, with conda-forge's runtime and libstdc++.

The headers must be of the runtime's own release: between two, even the values of <fenv.h> differ.
"""

from dataclasses import replace

from fatwheel.core.versions import is_free_threaded
from fatwheel.facts.tables import load_table
from fatwheel.plan.model import ToolchainSpec
from fatwheel.provision import llvm
from fatwheel.provision.model import Linker, Need, Toolchain
from fatwheel.provision.packages import Request, conda_request
from fatwheel.provision.store import Store

_TRIPLE = "x86_64-w64-mingw32"
# No Windows has these runtimes. winpthreads comes after libstdc++ and libgcc, which call it.
_RUNTIME = ("-static-libgcc", "-static-libstdc++", "-Wl,-Bstatic,-lwinpthread,-Bdynamic")


def requests(spec: ToolchainSpec) -> list[Request]:
    return [llvm.request(llvm.usual_major()), _runtime_request(), *llvm.openmp_requests(spec)]


def toolchain(spec: ToolchainSpec, store: Store, need: Need) -> Toolchain:
    clang = llvm.provide(llvm.usual_major(), store, need)
    tree = store.install(_runtime_request(), need)
    mingw, version = (tree.package(name).upstream_version for name in ("*-headers-*", "libstdcxx*"))
    gcc = tree.folder / "lib" / "gcc" / _TRIPLE / version
    target = (f"--target={_TRIPLE}", f"--sysroot={tree.folder / _TRIPLE}/sysroot/usr")
    # gcc built this libstdc++, and keeps thread-local variables such as std::call_once's that way.
    flags = [*target, "-femulated-tls"]
    if spec.python:  # up to 3.11, pyconfig.h would take a pointer for 4 bytes
        flags.append("-DMS_WIN64=")
    if spec.is_for_own_build and is_free_threaded(spec.python or ""):  # it runs on Linux's Python
        flags.append("-DPy_GIL_DISABLED=1")
    libstdcxx = (f"-isystem{gcc}/include/c++{sub}" for sub in ("", f"/{_TRIPLE}"))
    compilers = {
        "c": clang.compiler("clang", *flags),
        "c++": clang.compiler("clang++", *libstdcxx, *flags),
    }
    origin = f"MinGW-w64 {mingw.rstrip('.')} and libstdc++ {version} from conda-forge"
    result = clang.add_to(Toolchain().extended(origin, [tree.folder]), compilers)
    if need is Need.BUILD:
        linker = clang.compiler("clang++", *target, "-fuse-ld=lld", f"-B{gcc}", f"-L{gcc}")
        result = replace(result, linker=Linker(linker.command, _RUNTIME, _RUNTIME))
    return llvm.with_openmp(result, spec, store)


def _runtime_request() -> Request:
    major = load_table("toolchains")["mingw_gcc"]
    return conda_request(
        f"mingw-{major}",
        f"libstdcxx-devel_win-64={major}",
        f"libgcc-devel_win-64={major}",
        *(f"mingw-w64-ucrt-x86_64-{part}-git" for part in ("headers", "crt", "winpthreads")),
        skip=("*",),
        build_only=("*-crt-git",),
    )
