"""The provisioned toolchains, on real sources."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from macholib.MachO import MachO

from fatwheel.core.errors import UnavailableError
from fatwheel.platforms.manylinux import manylinux_fault
from fatwheel.provision import Toolchains
from fatwheel.provision.model import Need
from fatwheel.provision.packages import conda_request
from support import system_program
from support.toolchains import (
    KERNEL,
    attempt,
    build_library,
    dynamic_entries,
    spec_of,
    started_with,
)

LINUX = {
    "cpu": spec_of("cpu"),
    "arm": spec_of("cpu", platform="linux-aarch64"),
    "cuda12.8": spec_of("cuda", "12.8"),
    "cuda13.0": spec_of("cuda", "13.0"),
    "rocm6.4": spec_of("rocm", "6.4"),
    "rocm7.2": spec_of("rocm", "7.2"),
}
MAC = spec_of("cpu", platform="macos-arm64")
MINGW = spec_of("cpu", platform="windows-x86_64-mingw")
EVERY = {**LINUX, "mac": MAC, "mingw": MINGW}

# Uses parts of the C++ library that are newer than manylinux_2_28's.
MODERN = """
#include <condition_variable>
#include <sstream>
#include <stdexcept>
#include <thread>
#include <vector>
extern "C" int answer(int n) {
  std::ostringstream text;
  std::vector<int> zeros(n);
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable().wait(lock, [&] { return n > 0; });
  std::thread([&] { text << 42 + zeros.at(0); }).join();
  try { throw std::runtime_error(text.str()); }
  catch (const std::exception& error) { return std::stoi(error.what()); }
}
"""
PARALLEL = """
#include <omp.h>
int answer(int n) {
  int sum = 0;
#pragma omp parallel num_threads(n) reduction(+ : sum)
  sum += omp_get_thread_num() + 1;
  return sum;
}
"""


def each(specs):
    return pytest.mark.parametrize("spec", specs.values(), ids=specs)


def policy_fault(library, spec):
    tag = f"manylinux_{spec.manylinux}_{spec.platform.cpu}"
    wheel = library.with_name(f"sample-1-py3-none-{tag}.whl")
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.write(library, library.name)
        archive.writestr("sample-1.dist-info/RECORD", f"{library.name},,\n")
    return manylinux_fault(wheel, tag, ["libamdhip64.so*"])


def answer_of(library, command=(sys.executable,), env=None):
    script = "import ctypes, os, sys; print(ctypes.CDLL(sys.argv[1], os.RTLD_NOW).answer(3))"
    return subprocess.check_output([*command, "-c", script, library], env=env, text=True).strip()


@each(LINUX)
def test_a_library_meets_its_manylinux_tag_and_loads(spec, get, tmp_path):
    toolchain = get(spec)
    device = {language: KERNEL for language in ("cuda", "hip") if language in toolchain.compilers}
    library = build_library(toolchain, tmp_path, {"c++": MODERN, **device})
    assert policy_fault(library, spec) is None
    assert dynamic_entries(library, "DT_RPATH", "DT_RUNPATH") == []
    assert "libstdc++.so.6" not in dynamic_entries(library, "DT_NEEDED")
    if spec.platform.cpu == "x86_64":
        python = started_with(Toolchains(None).runtime(spec), sys.executable)
        assert answer_of(library, python) == "42"


def test_an_arm_program_runs_under_qemu_on_the_runtime(get, tmp_path):
    toolchain, runtime = get(LINUX["arm"]), Toolchains(None).runtime(LINUX["arm"])
    source = "int main() { try { throw 7; } catch (int code) { return code; } }"
    attempt(toolchain, "c++", "-o", tmp_path / "main", source=source, folder=tmp_path)
    path = f"LD_LIBRARY_PATH={':'.join(map(str, runtime.library_folders))}"
    command = [system_program("qemu-aarch64"), "-L", runtime.sysroot, "-E", path, tmp_path / "main"]
    assert subprocess.run(command).returncode == 7


def test_the_shared_runtime_passes_the_policy_and_works_with_gcc_8s_library(get, tmp_path):
    spec = spec_of("cuda", "12.8", shared_cxx_runtime=True)
    source = MODERN.replace("try {", "std::cout << 1.5 << std::flush; try {")
    sources = {"cuda": f"#include <iostream>\n{source}"}
    library = build_library(get(spec), tmp_path, sources, "-std=c++20", shared_runtime=True)
    assert "libstdc++.so.6" in dynamic_entries(library, "DT_NEEDED")
    assert policy_fault(library, spec) is None

    old = Toolchains(None).store.install(
        conda_request("libstdcxx-8", "libstdcxx-ng=8", skip=("*",))
    )
    assert answer_of(library, env={"LD_LIBRARY_PATH": str(old.folder / "lib")}) == "1.542"
    assert answer_of(library) == "1.542"


def test_plain_dynamic_libstdcxx_would_fail_that_policy(get, tmp_path):
    library = build_library(get(LINUX["cpu"]), tmp_path, {"c++": MODERN}, shared_runtime=True)
    assert "GLIBCXX_3.4.30" in policy_fault(library, LINUX["cpu"])


def test_a_mac_library_binds_every_symbol_to_a_library_of_the_system(get, tmp_path):
    toolchain = get(MAC)
    library = build_library(toolchain, tmp_path, {"c++": MODERN})
    needed = {name for _, _, name in MachO(str(library)).headers[0].walkRelocatables()}
    assert needed == {"/usr/lib/libc++.1.dylib", "/usr/lib/libSystem.B.dylib"}
    imports = subprocess.check_output([toolchain.tool("llvm-nm"), "-mu", library], text=True)
    assert "___cxa_throw (from libc++)" in imports
    assert "dynamically looked up" not in imports


def test_what_the_deployment_target_lacks_is_an_error(get, tmp_path):
    source = "#include <charconv>\nvoid print(char* p) { std::to_chars(p, p + 9, 1.5); }"

    def errors(oldest):
        toolchain = get(spec_of("cpu", platform="macos-arm64", min_os_version=oldest), Need.HEADERS)
        return attempt(toolchain, "c++", "-fsyntax-only", source=source, folder=tmp_path).stderr

    assert "introduced in macOS 13.3" in errors("11.0")
    assert errors("14.0") == ""


def test_a_mingw_library_links(get, tmp_path):
    windows = """
    #include <stdio.h>
    #include <windows.h>
    int narrow(char* text) { return sprintf_s(text, 9, "%lu", GetCurrentProcessId()); }
    int wide(void) { return wprintf(L"%d", 1); }
    """
    library = build_library(get(MINGW), tmp_path, {"c++": MODERN, "c": windows})
    assert library.read_bytes().startswith(b"MZ")


@pytest.mark.parametrize(
    ("backend", "version", "platform", "runtime"),
    [
        ("cpu", None, "linux-x86_64", "libgomp.so.1"),
        ("rocm", "7.2", "linux-x86_64", "libomp.so"),
        ("cpu", None, "macos-arm64", "libomp.dylib"),
    ],
)
def test_openmp_links_and_names_the_runtime_to_bundle(
    backend, version, platform, runtime, get, tmp_path
):
    toolchain = get(spec_of(backend, version, platform, openmp=True))
    library = build_library(
        toolchain, tmp_path, {"c": PARALLEL}, "-fopenmp", libraries=["-fopenmp"]
    )
    (bundled,) = toolchain.linker.bundled_libraries
    assert bundled.name == runtime
    assert runtime.encode() in library.read_bytes()
    if platform.startswith("linux"):
        (tmp_path / runtime).write_bytes(bundled.read_bytes())
        assert answer_of(library, env={"LD_LIBRARY_PATH": str(tmp_path)}) == "6"


@each(EVERY)
def test_a_compiler_sees_only_its_own_toolchain(spec, get, tmp_path, monkeypatch):
    monkeypatch.setenv("CPATH", str(tmp_path))
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-DLEAKED")
    toolchain = get(spec, Need.HEADERS)
    assert set(toolchain.environment) <= {"PATH", "LC_ALL", "TMPDIR"}
    source = "".join(
        f"#if __has_include(<{name}>)\n#error sees {name}\n#endif\n"
        for name in ("cuda_runtime.h", "hip/hip_runtime.h", "Python.h", "openssl/ssl.h")
    )
    done = attempt(toolchain, "c++", "-E", "-v", source=source, folder=tmp_path)
    assert done.returncode == 0, done.stderr
    searched = done.stderr.split("<...> search starts here:")[1].split("End of search")[0]
    for folder in searched.strip().splitlines():
        assert any(Path(folder.strip()).resolve().is_relative_to(root) for root in toolchain.roots)


@each(EVERY)
def test_headers_and_build_have_the_same_compilers(spec, get):
    headers, build = get(spec, Need.HEADERS), get(spec, Need.BUILD)
    assert (headers.compilers, headers.sdk_root) == (build.compilers, build.sdk_root)
    assert headers.identity == build.identity
    assert headers.linker is None
    assert "/" not in build.origin


def test_each_toolchain_has_an_identity_of_its_own(get):
    assert len({get(spec, Need.HEADERS).identity for spec in EVERY.values()}) == len(EVERY)


@pytest.mark.parametrize("tool", ["clang-scan-deps", "clang-offload-bundler", "llvm-objdump"])
def test_rocm_has_llvms_companions(tool, get):
    assert "20." in subprocess.check_output(
        [get(LINUX["rocm6.4"]).tool(tool), "--version"], text=True
    )


@pytest.mark.parametrize(
    ("backend", "version", "name", "header", "soname"),
    [
        ("rocm", "7.2", "hipblaslt", "hipblaslt/hipblaslt.h", "libhipblaslt.so.1"),
        ("cuda", "12.8", "cublas", "cublas_v2.h", "libcublas.so.12"),
    ],
)
def test_a_component_is_there_only_when_listed(
    backend, version, name, header, soname, get, tmp_path
):
    toolchain = get(spec_of(backend, version, uses=[name]))
    assert not (get(spec_of(backend, version)).sdk_root / "include" / header).exists()
    flags = [f"-I{toolchain.sdk_root}/include", "-D__HIP_PLATFORM_AMD__"]
    sources = {"c++": f"#include <{header}>\n"}
    library = build_library(toolchain, tmp_path, sources, *flags, libraries=[f"-l{name}"])
    assert soname in dynamic_entries(library, "DT_NEEDED")
    assert not any(next(root.rglob(f"{soname}.*"), None) for root in toolchain.roots)


def test_a_warm_toolchain_needs_no_network_and_no_heavy_import(get):
    for spec in EVERY.values():
        get(spec)
    script = """if True:
        import sys
        from support.toolchains import spec_of
        before = set(sys.modules)
        from fatwheel.provision import Toolchains
        from fatwheel.provision.model import Need
        for words in (["rocm", "6.4"], ["cuda", "12.8"], ["cpu", None, "macos-arm64"]):
            Toolchains(None, offline=True).get(spec_of(*words), Need.BUILD)
        print(*set(sys.modules) - before)
    """
    tests = Path(__file__).parents[1]
    imported = subprocess.check_output([sys.executable, "-c", script], cwd=tests, text=True).split()
    assert "fatwheel.provision.rocm" in imported
    assert not {"rattler", "asyncio", "filelock"} & set(imported)


def test_hipify_translates(tmp_path):
    (tmp_path / "a.cu").write_text("void wait() { cudaDeviceSynchronize(); }\n")
    command = [*Toolchains(None).hipify_perl(LINUX["rocm7.2"]), tmp_path / "a.cu"]
    assert "hipDeviceSynchronize()" in subprocess.check_output(command, text=True)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (spec_of("cpu", platform="windows-x86_64"), "MSVC"),
    ],
)
def test_what_cannot_be_had_is_explained(spec, message, get):
    with pytest.raises(UnavailableError, match=message):
        get(spec)


@pytest.mark.parametrize(
    ("spec", "gcc"),
    [
        (spec_of("cuda", "12.8"), "gcc-13-x86_64-glibc2.28"),
        (spec_of("cuda", "12.1"), "gcc-12-x86_64-glibc2.28"),
        (spec_of("cpu", gcc_version=15, manylinux="2_34"), "gcc-15-x86_64-glibc2.34"),
    ],
)
def test_gcc_follows_the_toolkit_the_pin_and_the_tag(spec, gcc):
    assert Toolchains(None).requests(spec)[-1].name.startswith(gcc)
