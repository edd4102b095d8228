"""The C and C++ half of every Linux cell, whatever its backend.

gcc is conda-forge's, on a sysroot as old as the manylinux tag, or the machine's own.
"""

import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from fatwheel.compilers import GCC
from fatwheel.core import process
from fatwheel.core.versions import version_key
from fatwheel.facts.tables import load_table
from fatwheel.plan.model import ToolchainSpec
from fatwheel.provision.host import hermetic_environment, machine, run, subdir_of
from fatwheel.provision.installed import fingerprint
from fatwheel.provision.llvm import Clang
from fatwheel.provision.model import Linker, Need, Program, Runtime, Toolchain
from fatwheel.provision.packages import Request, conda_request
from fatwheel.provision.store import Store

# libgcc.a comes first because the helpers for 16-bit floats are too new for libgcc_s's versions.
# Before glibc 2.34 the other three are libraries of their own.
_SYSTEM_LIBRARIES = (
    "-lgcc",
    "-lpthread",
    "-Wl,--push-state,--as-needed,-ldl,-lrt,--pop-state",
    "-Wl,--exclude-libs,ALL",
)


@dataclass(frozen=True)
class Gcc:
    toolchain: Toolchain
    libraries: Path
    clang_flags: tuple[str, ...]  # point a clang at the same sysroot and libstdc++
    clang_link_flags: tuple[str, ...] = ()
    sysroot: Path = Path("/")

    def with_clang(self, clang: Clang) -> Toolchain:
        """Put a clang on this sysroot and libstdc++. It compiles and links."""
        result = clang.add_to(self.toolchain, clang.host_compilers(*self.clang_flags))
        flags = (
            *self.clang_flags,
            *self.clang_link_flags,
            "--rtlib=libgcc",
            "-fno-rtlib-add-rpath",
        )
        command = clang.compiler("clang++", *flags).command
        return replace(result, linker=result.linker and replace(result.linker, command=command))


def requests(spec: ToolchainSpec) -> list[Request]:
    return [] if _local_compiler(spec) else [_request(spec)]


def toolchain(spec: ToolchainSpec, store: Store, need: Need) -> Toolchain:
    return provide_gcc(spec, store, need).toolchain


def on_another_cpu(runtime: Runtime, spec: ToolchainSpec, store: Store) -> Runtime:
    """conda's gcc keeps libgcc_s and libstdc++ outside the sysroot."""
    gcc = provide_gcc(spec, store, Need.BUILD)
    return Runtime(library_folders=(*runtime.library_folders, gcc.libraries), sysroot=gcc.sysroot)


def provide_gcc(spec: ToolchainSpec, store: Store, need: Need) -> Gcc:
    if compiler := _local_compiler(spec):
        return _local(compiler, need)
    tree = store.install(_request(spec), need)
    triple, version = f"{spec.platform.cpu}-conda-linux-gnu", tree.package("gxx_impl_*").version
    programs = tree.folder / "bin" / triple
    libraries = tree.folder / "lib" / "gcc" / triple / version
    sysroot = tree.folder / triple / "sysroot"
    toolchain = Toolchain().extended(
        f"gcc {version} with glibc {tree.package('sysroot_*').version} from conda-forge",
        [tree.folder],
        compilers=_compilers(f"{programs}-gcc", f"{programs}-g++", version),
        tool_folders=[tree.folder / triple / "bin"],
    )
    if need is Need.BUILD:
        linker = _linker(spec, store, programs, libraries)
        toolchain = replace(toolchain, linker=linker)
    flags = (f"--target={triple}", f"--sysroot={sysroot}", f"--gcc-install-dir={libraries}")
    return Gcc(toolchain, libraries, flags, (f"--ld-path={programs}-ld",), sysroot)


def _request(spec: ToolchainSpec) -> Request:
    defaults = load_table("toolchains")
    major = _allowed_major(spec, defaults["gcc"][spec.platform.cpu])
    glibc = spec.manylinux.replace("_", ".") if spec.manylinux else defaults["local_glibc"]
    target = subdir_of(spec.platform.name)
    return conda_request(
        f"gcc-{major}-{spec.platform.cpu}-glibc{glibc}",
        f"gxx_impl_{target}={major}",
        f"sysroot_{target}={glibc}",
        skip=("tzdata",),
        finish=_forget_prefix,
    )


def _allowed_major(spec: ToolchainSpec, major: int) -> int:
    """The nearest to it that the matrix and the toolkit allow."""
    newest = spec.newest_gcc or spec.backend.newest_gcc_for(spec.version or "0")
    return spec.gcc_version or min(major, newest or major)


def _forget_prefix(prefix: Path) -> None:
    """conda's gcc would write its own folder into the RPATH of all that it links."""
    for specs in prefix.glob("lib/gcc/*/*/specs"):
        text = re.sub(r"%\{!static:-rpath [^}]*\}", "", specs.read_text(encoding="utf-8"))
        specs.unlink()
        specs.write_text(text, encoding="utf-8")


def _compilers(c: str, cxx: str, version: str) -> dict[str, Program]:
    return {"c": Program(GCC, version, (c,)), "c++": Program(GCC, version, (cxx,))}


def _linker(spec: ToolchainSpec, store: Store, programs: Path, libraries: Path) -> Linker:
    shared = ["-lstdc++"]
    if spec.manylinux and spec.shared_cxx_runtime:
        from fatwheel.provision.libstdcxx import archive_of_newer_symbols

        shared.insert(0, str(archive_of_newer_symbols(store, programs, libraries, spec)))
    return Linker(
        command=(f"{programs}-g++",),
        static_runtime=("-static-libstdc++", "-l:libstdc++.a", *_SYSTEM_LIBRARIES),
        shared_runtime=(*shared, *_SYSTEM_LIBRARIES),
        bundled_libraries=(_libgomp(libraries),) if spec.openmp and spec.manylinux else (),
    )


def _libgomp(libraries: Path) -> Path:
    return (libraries / "libgomp.so").resolve().with_name("libgomp.so.1")


def _local_compiler(spec: ToolchainSpec) -> Path | None:
    """The machine's g++, for a wheel that will stay on it."""
    if spec.manylinux or spec.platform.name != machine():
        return None
    for name in (f"g++-{spec.gcc_version}", "g++"):
        if (found := shutil.which(name)) and (version := _gcc_version(Path(found))):
            major = version_key(version)[0]
            if major == _allowed_major(spec, major):
                return Path(found)
    return None


def _gcc_version(compiler: Path) -> str:
    """Empty for a g++ that is broken, or is clang under another name."""
    done = process.run([compiler, "-dumpfullversion"])
    return "" if done.status else done.stdout.strip()


def _local(compiler: Path, need: Need) -> Gcc:
    version = _gcc_version(compiler)
    command: list[str | Path] = [compiler, "-print-libgcc-file-name"]
    libgcc = run(command, f"run {compiler}", "reinstall it", hermetic_environment())
    libraries = Path(libgcc.strip()).resolve().parent
    c_compiler = compiler.with_name(compiler.name.replace("g++", "gcc"))
    toolchain = Toolchain().extended(
        f"gcc {version} of the build machine",
        [libraries, Path("/usr/include")],
        compilers=_compilers(str(c_compiler), str(compiler), version),
        tool_folders=[compiler.parent],
        fingerprint=fingerprint([compiler, libraries, Path("/usr/include")], depth=2),
    )
    runtime = ("-lstdc++", *_SYSTEM_LIBRARIES)
    linker = Linker((str(compiler),), runtime, runtime) if need is Need.BUILD else None
    return Gcc(replace(toolchain, linker=linker), libraries, (f"--gcc-install-dir={libraries}",))
