"""AMD's apt repositories, played by signed ones of the same layouts on loopback.

Their packages have AMD's names and folders, and hold the real HIP files and links to a real clang.
"""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from fatwheel.core.errors import UnavailableError
from fatwheel.provision import Toolchains, rocm, rocm_packages
from fatwheel.provision.channels.apt import Index
from fatwheel.provision.lockfile import render_lock
from fatwheel.provision.model import Need
from support import system_program
from support.repositories import add_deb, serve, sign_suite, signing_key
from support.toolchains import KERNEL, build_library, dynamic_entries, spec_of, started_with

MATRIX = {
    "build_matrix.yaml": """
        schema: 1
        targets:
          rocm: {versions: ["6.4"], archs: [gfx942]}
        libraries:
          demo.ops:
            sources: [a.hip]
        """,
    "a.hip": KERNEL,
}
FROM_THE_DISTRIBUTION = ["libdrm_amdgpu.so.1", "libdrm.so.2", "libnuma.so.1", "libelf.so.1"]


def linked(folder, source, sonames, *flags):
    """A program or library that needs these, as AMD's do."""

    def gcc(text, *words):
        command = [system_program("gcc"), "-xc", "-", "-xnone", "-Wl,--no-as-needed", *words]
        subprocess.run(command, input=text, text=True, cwd=folder, check=True)

    for name in sonames:
        gcc("", "-shared", f"-Wl,-soname,{name}", "-o", name)
    gcc(source, *sonames, *flags, "-o", "linked")
    return (folder / "linked").read_bytes()


def contents(real, folder):
    """Package -> path below /opt/rocm-<release> -> a folder or file to copy, or a link's target."""
    clang = real.compilers["hip"].command
    bitcode = next(root for root in real.roots if root.name == "bitcode")
    main = 'int puts(const char *); int main() { puts("started"); }'
    lld = linked(folder, main, ["libxml2.so.2"], "-Wl,-rpath,$ORIGIN/../lib")
    hsa = linked(folder, "", FROM_THE_DISTRIBUTION, "-shared")
    scanner = str(Path(clang[0]).with_name("clang-scan-deps"))
    return {
        "hip-dev": {part: real.sdk_root / part for part in ("include/hip", "share/hip")},
        "hip-runtime-amd": {
            "lib/libamdhip64.so.6": str(next(real.sdk_root.rglob("libamdhip64.so.6"))),
            "lib/libamdhip64.so": "libamdhip64.so.6",
        },
        "hsa-rocr": {"lib/libhsa-runtime64.so.1": hsa},
        "rocm-core": {"include/rocm-core/rocm_version.h": b""},
        "rocm-device-libs": {"lib/llvm/lib/clang/19/lib/amdgcn/bitcode": bitcode},
        "rocm-llvm": {f"lib/llvm/bin/{name}": clang[0] for name in ("clang", "clang++")}
        | {"lib/llvm/bin/lld": lld},
        "rocm-llvm-dev": {"lib/llvm/bin/clang-scan-deps": scanner, "lib/llvm/lib/libLLVMMC.a": b""},
        "hipblas-dev": {"include/hipblas/hipblas.h": b""},
        "hipblas-common-dev": {"include/hipblas-common/hipblas-common.h": b""},
        "hipblaslt-dev": {
            "include/hipblaslt/hipblaslt.h": b"",
            "lib/libhipblaslt.so": "libhipblaslt.so.0",
        },
    }


def place(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(source, bytes):
        path.write_bytes(source)
        path.chmod(0o755)
    elif isinstance(source, str):
        path.symlink_to(source)
    else:
        shutil.copytree(source, path)


def split_contents(legacy):
    """The same files as the later repositories pack them, each with what it depends on."""
    llvm = {"lib/llvm/amdgcn/bitcode": next(iter(legacy["rocm-device-libs"].values()))}
    blas = {"lib/libhipblaslt.so.1": legacy["hip-runtime-amd"]["lib/libamdhip64.so.6"]}
    return {
        "runtime{}": (legacy["hip-runtime-amd"], "sysdeps{} base{} llvm{}"),
        "runtime-dev{}": (legacy["hip-dev"], "runtime{} llvm-dev{}"),
        "base{}": (legacy["rocm-core"], ""),
        "sysdeps{}": ({"lib/rocm_sysdeps/lib/librocm_sysdeps_numa.so.1": b""}, ""),
        "llvm{}": (legacy["rocm-llvm"] | llvm, "sysdeps{} runtime{}"),
        "llvm-dev{}": ({"lib/llvm/lib/libLLVMMC.a": b""}, "llvm{}"),
        "hipblas-common-dev{}": (legacy["hipblas-common-dev"], ""),
        "blas-dev{}": ({"include/hipblaslt/hipblaslt.h": b""} | legacy["hipblas-dev"], "blas{}"),
        "blas-host{}": (blas | {"lib/libhipblaslt.so": "libhipblaslt.so.1"}, "runtime{}"),
        "blas{}": ({"share/doc/blas": b""}, "blas-host{} blas{}-gfx942"),
        "blas{}-gfx942": ({".kpack/blas_lib_gfx942.kpack": b""}, "blas-host{}"),
    }


def add_legacy_repositories(folder, packages):
    with signing_key() as gpg:
        place(folder / "site/rocm.gpg.key", gpg("--armor", "--export"))
        for name, release in (("6.4", "6.4.0"), ("6.4.2", "6.4.2"), ("6.2.4", "6.2.4")):
            repository, paragraphs = folder / "site/apt" / name, []
            version = f"1.0.0.6040{release[-1]}-120~22.04"
            for package, files in packages.items():
                for path, source in files.items():
                    place(folder / name / package / f"opt/rocm-{release}" / path, source)
                depends = "hsa-rocr (>= 1.0), libc6" if package == "hip-runtime-amd" else ""
                deb = add_deb(repository, folder / name / package, package, version, depends)
                paragraphs.append(deb)
            sign_suite(repository, "jammy", paragraphs, gpg)


def add_rolling_repository(folder, packages, path, key, versions, *export):
    repository, paragraphs = folder / "site" / path, []
    for version in versions:
        series = version.rpartition(".")[0]
        for name, (files, needs) in packages.items():
            package, tree = f"amdrocm-{name.format(series)}", folder / version / name
            for file, source in files.items():
                place(tree / f"opt/rocm/core-{series}" / file, source)
            depends = ", ".join(f"amdrocm-{n.format(series)} (= {version})" for n in needs.split())
            paragraphs.append(add_deb(repository, tree, package, version, depends))
    with signing_key() as gpg:
        place(folder / "site" / key, gpg(*export, "--export"))
        sign_suite(repository, "stable", paragraphs, gpg)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("amd")
    packages = contents(Toolchains(None).get(spec_of("rocm", "6.4"), Need.BUILD), folder)
    add_legacy_repositories(folder, packages)
    add = partial(add_rolling_repository, folder, split_contents(packages))
    top = "packages-multi-arch"
    add(f"{top}/ubuntu2404", f"{top}/gpg/rocm.gpg", ["7.14.0-3", "7.14.1-0"])
    add("core/packages/ubuntu2404", "gpg/packages.gpg", ["10.0.0-4", "10.1.0-3"], "--armor")
    return folder / "site"


@pytest.fixture(scope="module")
def companions():
    """conda-forge's part of AMD's route, which each test borrows from the shared cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FATWHEEL_ROCM_SOURCE", "amd")
        specs = [spec_of("rocm", version) for version in ("6.4", "7.14")]
        requests = [request for spec in specs for request in rocm_packages.system_requests(spec)]
        requests += rocm_packages.lld_requests(specs[0])
    store = Toolchains(None).store
    trees = [store.install(request).folder for request in requests]
    return [*trees, *store.cache.glob("resolved/amd*.json")]


@pytest.fixture
def amd(original, companions, own_cache, tmp_path, monkeypatch):
    for path in companions:
        (own_cache / path.parent.name / path.name).symlink_to(path)
    rocm._say_once.cache_clear()
    with serve(shutil.copytree(original, tmp_path / "site", copy_function=os.link)) as server:
        monkeypatch.setenv("FATWHEEL_AMD_MIRROR", server.url)
        monkeypatch.setenv("FATWHEEL_ROCM_SOURCE", "amd")
        yield server


@pytest.fixture
def on(amd, monkeypatch):
    def distribution(name):
        monkeypatch.delenv("FATWHEEL_ROCM_SOURCE")
        monkeypatch.setattr(platform, "freedesktop_os_release", lambda: {"ID": name})

    return distribution


def overwrite(file, content):
    """The mirror's files are links to those of every test."""
    file.unlink()
    file.write_bytes(content)


def test_ubuntu_builds_with_the_newest_patch_from_amd(on, get, tmp_path, capsys):
    on("ubuntu")
    toolchain = get(spec_of("rocm", "6.4", uses=["hipblaslt"]))
    assert toolchain.origin.startswith("ROCm 6.4.2 from AMD's apt repository; its own clang")
    assert "/opt/rocm-6.4.2/lib/llvm/bin/clang++" in toolchain.compilers["hip"].command[0]
    source = f"#include <hipblaslt/hipblaslt.h>\n{KERNEL}"
    library = build_library(toolchain, tmp_path, {"hip": source}, libraries=["-lhipblaslt"])
    assert {"libamdhip64.so.6", "libhipblaslt.so.0"} < set(dynamic_entries(library, "DT_NEEDED"))
    assert toolchain.tool("clang-scan-deps")
    assert "slower" not in capsys.readouterr().err
    assert not list(toolchain.sdk_homes[0].rglob("libLLVM*.a"))


def test_amds_linker_does_without_the_machines_libxml2(amd, get):
    toolchain = get(spec_of("rocm", "6.4"))
    lld, variables = toolchain.tool("lld"), toolchain.environment
    assert subprocess.check_output([lld], env=variables, text=True) == "started\n"
    loaded = subprocess.check_output([lld], env={"LD_TRACE_LOADED_OBJECTS": "1"}).decode()
    for name in ("libxml2", "libiconv", "liblzma"):
        assert f"{toolchain.sdk_root}/lib/llvm/bin/../lib/" in next(
            line for line in loaded.splitlines() if name in line
        )


@pytest.mark.parametrize(
    ("version", "release"), [("7.14", "7.14.1"), ("7.14.0", "7.14.0"), ("10.0", "10.0.0")]
)
def test_rocm_after_7_2_comes_from_amd_on_debian_too(version, release, on, amd, get, capsys):
    on("debian")
    spec = spec_of("rocm", version, uses=["hipblaslt", "hipblas"])
    assert get(spec, Need.HEADERS).origin.startswith(f"ROCm {release} from AMD's apt repository")
    archives = [path for path in amd.requested if path.endswith(".deb")]
    assert all(f"_{release}-" in path for path in archives)
    assert not [path for path in archives if re.search("gfx|-host|llvm-dev", path)]
    said = capsys.readouterr().err
    assert "Debian has no ROCm" in said
    assert "without clang-scan-deps" in said
    assert said.count("amdrocm-blas from") == 1


def test_rocm_after_7_2_is_locked_built_with_and_loaded(amd, project, tmp_path, capsys):
    matrix = MATRIX["build_matrix.yaml"].replace("6.4", "7.14")
    matrix = matrix.replace("[a.hip]", "[{files: [a.hip], uses: [hipblaslt]}]")
    plan = project.write(MATRIX | {"build_matrix.yaml": matrix}).plan()
    spec, store = plan.cells[0].toolchain, Toolchains(None).store
    pins = {(r.source, r.name): store.resolve(r) for r in rocm_packages.sdk_requests(spec)}
    plan.lock_file.write_text(render_lock(pins))
    amd.requested.clear()
    toolchains = Toolchains(plan.lock_file, strict=False)
    toolchain = toolchains.get(spec, Need.BUILD)
    assert all(path.endswith(".deb") for path in amd.requested)
    assert "/opt/rocm/core-7.14/lib/llvm/bin/clang++" in toolchain.compilers["hip"].command[0]
    source = f"#include <hipblaslt/hipblaslt.h>\n{KERNEL}"
    library = build_library(toolchain, tmp_path, {"hip": source}, libraries=["-lhipblaslt"])
    assert "libamdhip64.so.6" in dynamic_entries(library, "DT_NEEDED")

    own, system = toolchains.runtime(spec).library_folders
    assert (own / "libhipblaslt.so.1").exists()
    assert (own / "rocm_sysdeps").is_dir()
    assert (system / "libatomic.so.1").exists()
    assert not [path for path in amd.requested if "gfx" in path]
    assert "without their GPU kernels" in capsys.readouterr().err


def test_debian_gets_from_amd_the_cells_that_it_lacks_a_component_of(on, amd, get, capsys):
    """torch's CUDAContext.h needs hipblaslt, and torch 2.8 and 2.9 need ROCm 6.4."""
    on("debian")
    assert rocm_packages.source(spec_of("rocm", "6.4", uses=["hipblas"])) == "debian"
    assert rocm_packages.source(spec_of("rocm", "7.2", uses=["hipblaslt"])) == "debian"
    toolchain = get(spec_of("rocm", "6.4", uses=["hipblaslt"]), Need.HEADERS)
    assert (toolchain.sdk_root / "include/hipblaslt/hipblaslt.h").exists()
    assert not (toolchain.sdk_root / "include/hipblas").exists()
    assert "Debian has no hipblaslt for ROCm 6.4, so it comes from AMD" in capsys.readouterr().err


def test_hipblaslt_brings_hipblas_up_to_6_2(amd, get):
    toolchain = get(spec_of("rocm", "6.2", uses=["hipblaslt"]), Need.HEADERS)
    assert (toolchain.sdk_root / "include/hipblas/hipblas.h").exists()


def test_amds_signatures_are_checked_by_gpgv_whatever_apt_prefers(amd, get, tmp_path, monkeypatch):
    """Debian 13's sqv refuses those of 6.4."""
    script = f'#!/bin/sh\ntouch "$0.ran"\nexec {system_program("gpgv")} "$@"\n'
    place(tmp_path / "bin/gpgv", script.encode())
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    get(spec_of("rocm", "6.4.0"), Need.HEADERS)
    assert f'GPGVCommand "{tmp_path}/bin/gpgv"' in next(tmp_path.rglob("apt.conf")).read_text()
    assert (tmp_path / "bin/gpgv.ran").exists()


def test_a_first_release_is_served_under_its_series(amd, get):
    assert get(spec_of("rocm", "6.4.0"), Need.HEADERS).sdk_version == "6.4.0"
    assert "/apt/6.4/dists/jammy/InRelease" in amd.requested


def test_the_runtime_comes_with_what_it_depends_on(amd):
    runtime = Toolchains(None).runtime(spec_of("rocm", "6.4"))
    code = (
        "import ctypes; ctypes.CDLL('libhsa-runtime64.so.1'); print(open('/proc/self/maps').read())"
    )
    loaded = subprocess.check_output(started_with(runtime, sys.executable, "-c", code)).decode()
    for name in FROM_THE_DISTRIBUTION:
        assert str((runtime.library_folders[-1] / name).resolve(strict=True)) in loaded


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (spec_of("rocm", "6.3"), "has no ROCm 6.3"),
        (spec_of("rocm", "6.4", uses=["rocwmma"]), "has no rocwmma-dev"),
        (spec_of("rocm", "7.14.2"), "has no ROCm 7.14.2"),
        (spec_of("rocm", "10.1", uses=["rocwmma"]), "has no amdrocm-ccl-dev10.1"),
    ],
)
def test_what_amd_lacks_is_named(spec, message, amd, get):
    with pytest.raises(UnavailableError, match=message):
        get(spec)


@pytest.mark.parametrize(
    ("version", "key"), [("6.4", "rocm.gpg.key"), ("10.1", "gpg/packages.gpg")]
)
def test_an_index_signed_with_another_key_is_refused(version, key, amd, get):
    with signing_key() as gpg:
        overwrite(amd.folder / key, gpg("--armor", "--export"))
    with pytest.raises(UnavailableError, match="not signed"):
        get(spec_of("rocm", version))
    assert not any(path.endswith(".deb") for path in amd.requested)


def test_an_archive_that_differs_from_the_index_is_refused(amd, get, own_cache):
    archive = next(amd.folder.glob("apt/6.4.2/pool/main/h/hip-dev/*"))
    overwrite(archive, archive.read_bytes() + b"more")
    with pytest.raises(UnavailableError, match=r"hip-dev_.* arrived with sha256"):
        get(spec_of("rocm", "6.4"))
    assert not list(own_cache.glob("trees/rocm*"))


def test_the_lock_file_from_first_pin_to_a_withdrawn_release(amd, project, own_cache):
    def pinned():
        return json.loads(lock.read_text())["sources"]

    lock = project.write(MATRIX).folder / "fatwheel.lock"
    project.run("toolchain", "lock", "--cell", "rocm*", expect=0)
    assert {package["channel"] for package in pinned()["amd"]["rocm-6.4"]} == {"6.4.2"}
    assert "http" not in lock.read_text()
    assert "127.0.0.1" not in lock.read_text()
    assert not any(path.endswith(".deb") for path in amd.requested)

    # Another machine or another matrix may need these.
    entry = pinned()["amd"]["rocm-6.4"]
    sources = pinned() | {"debian": {"rocm-6.4": entry, "rocm-6.1": entry}}
    lock.write_text(json.dumps({"format": 1, "sources": sources}))
    assert "0 new or changed" in project.run("toolchain", "lock", expect=0).out
    assert list(pinned()["debian"]) == ["rocm-6.4", "rocm-6.1"]

    shutil.rmtree(amd.folder / "apt/6.4.2")
    gone = project.run("toolchain", "install", expect=3).err
    assert "no longer serves" in gone
    assert "fatwheel toolchain lock --upgrade" in gone

    project.run("toolchain", "lock", "--upgrade", expect=0)
    assert project.run("toolchain", "list", "--json").json["cells"][0]["state"] == "missing"
    amd.requested.clear()
    assert "ROCm 6.4.0 from AMD" in project.run("toolchain", "install", expect=0).out
    assert not any("dists" in path for path in amd.requested)
    (cell,) = project.run("toolchain", "list", "--json", expect=0).json["cells"]
    assert cell["state"] == "ready"
    assert all(part["locked"] for part in cell["parts"])


def test_the_newest_package_is_the_one_that_dpkg_takes_for_it():
    versions = ["1:6.4-1", "7.2.4-1", "7.2.4-1~exp2", "7.2.3-10"]
    stanzas = [f"Package: a\nVersion: {version}\nSize: 1" for version in sorted(versions)]
    assert [one.version for one in Index("\n\n".join(stanzas), "main").find("a")] == versions
