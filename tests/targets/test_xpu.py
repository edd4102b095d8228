"""SYCL with Intel's real compiler, and its OpenCL driver for CPUs in place of a GPU."""

import shutil
import subprocess
import sys

import pytest

from fatwheel.backends import BACKENDS, find_gpus
from fatwheel.distributions.loader import loader_files
from fatwheel.matrix.loading import MATRIX_NAME
from fatwheel.provision import Toolchains
from fatwheel.provision.model import Need
from support.own_builds import own_matrix, pyproject
from support.projects import PACKAGE, Project
from support.toolchains import spec_of
from support.wheels import unpack

XPU = "xpu2025.3-linux-x86_64"
TARGET = 'xpu: {versions: ["2025.3"]}'
# sycl.hpp takes seconds to parse. This is what its single_task comes down to.
KERNEL = """
    #ifdef __SYCL_DEVICE_ONLY__
    #include "device.h"
    #else
    #define ANSWER 0
    #endif
    template <class Name, class F> __attribute__((sycl_kernel)) void launch(const F& f) { f(); }
    void answer(int* out) { launch<class Answer>([=] { *out = ANSWER; }); }
    """


def sample(project, targets=TARGET, options="", files=None):
    sources = "[csrc/*.cpp, {files: [csrc/*.sycl], when: {backend: xpu}}]"
    matrix = f"schema: 1\ntargets: {{{targets}}}\n"
    matrix += f"libraries: {{demo.ops: {{sources: {sources}, {options}}}}}"
    usual = {"csrc/k.sycl": KERNEL, "csrc/device.h": "#define ANSWER 1\n", "csrc/host.cpp": ""}
    return project.write({**PACKAGE, "build_matrix.yaml": matrix, **usual, **(files or {})})


def errors(result):
    found = (one for one in result.json["findings"] if one["severity"] == "error")
    return [(one["rule"], one["file"], one["line"], one["cells"]) for one in found]


def test_the_example_is_audited_and_its_kernel_runs(example, tmp_path):
    project = example("sycl")
    (wheel,) = project.build()
    assert wheel.name == "saxpy-0.1.0+xpu2025.3-py3-none-manylinux_2_28_x86_64.whl"
    (audited,) = project.run("audit", "--json", "--gpu=intel_gpu_pvc", wheel, expect=0).json[
        "wheels"
    ]
    assert audited["libraries"][0]["archs"] == ["spir64"]
    project.run("audit", "--gpu=sm_90", wheel, expect=1)
    assert "[12.0, 24.0, 36.0] on " in project.run("smoke", "--require=cpu", wheel, expect=0).text

    newer = shutil.copy(wheel, tmp_path / wheel.name.replace("2025.3", "2026.0"))
    said = project.run("audit", "--no-matrix", newer, expect=1).text
    assert "needs libsycl.so.8, but +xpu2026.0 stands for libsycl.so.9" in said

    # Intel's wheels install beside the environment's Python, and no variable leads there.
    (runtime,) = Toolchains(None).runtime(spec_of("xpu", "2025.3")).library_folders
    site = unpack(wheel, tmp_path / "env/lib/python3/site-packages")
    for file in runtime.glob("*.so*"):
        (tmp_path / "env/lib" / file.name).symlink_to(file)
    subprocess.run([sys.executable, "-c", "import saxpy"], cwd=site, env={}, check=True)


def test_the_gate_sees_the_device_side_and_the_other_cells(project):
    faults = {"csrc/device.h": '#include "gone.h"\n', "csrc/host.cpp": "#include <sycl/id.hpp>\n"}
    result = sample(project, f"cpu: , {TARGET}", files=faults).run("check", "--json", expect=1)
    assert sorted(errors(result)) == [
        ("missing-header", "csrc/device.h", 1, [XPU]),
        ("wrong-backend-header", "csrc/host.cpp", 1, ["cpu-linux-x86_64"]),
    ]
    sample(project, files={"csrc/device.h": "#define ANSWER *new int\n"})
    result = project.run("check", "--level=compile", "--json", expect=1)
    assert [error[:2] for error in errors(result)] == [("compile-error", "csrc/k.sycl")]


def test_a_build_is_reproducible_and_follows_a_header_of_the_device_side(project, tmp_path):
    def built(project):
        (wheel,) = project.build(env={"CCACHE_DIR": str(project.folder.parent / "ccache")})
        return (unpack(wheel, project.folder.parent / "site") / "demo/libops.so").read_bytes()

    threads = '#include <omp.h>\nextern "C" int threads() { return omp_get_max_threads(); }'
    choices = {"options": "openmp: true", "files": {"csrc/host.cpp": threads}}
    first = built(sample(project, **choices))
    assert b"libgomp.so.1" in first
    assert first == built(sample(Project(tmp_path / "else/where"), **choices))
    assert "compiled" not in project.run("build", expect=0).err
    assert first != built(project.write({"csrc/device.h": "#define ANSWER 2\n"}))


def test_an_installed_compiler_serves_its_own_version(project):
    root = Toolchains(None).get(spec_of("xpu", "2025.3"), Need.HEADERS).sdk_root
    env = {"CMPLR_ROOT": str(root), "FATWHEEL_IGNORE_INSTALLED": "0"}
    sample(project, 'xpu: {versions: ["2025.3", "2026.0"]}')
    listed = project.run("toolchain", "list", env=env, expect=0).out
    assert "(CMPLR_ROOT): it is version 2025.3.2, not 2026.0" in listed
    (wheel,) = project.build("--cell", XPU, env=env)
    (record,) = unpack(wheel, project.folder.parent / "site").glob("*.dist-info/**/fatwheel.json")
    assert "oneAPI DPC++ 2025.3.2 installed on the build machine" in record.read_text()


def test_the_loader_of_a_combined_wheel_asks_level_zero(project, run_from, tmp_path, monkeypatch):
    matrix = sample(project, f"cpu: , {TARGET}", 'filename: "lib{backend}.so"').folder / MATRIX_NAME
    matrix.write_text(f"{matrix.read_text()}\nwheels: combined\nloader: demo._loader")
    (wheel,) = project.build()
    (runtime,) = Toolchains(None).runtime(spec_of("xpu", "2025.3")).library_folders
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}:{runtime}")
    code = "from demo import _loader; print(_loader.load('demo.ops')._name.rpartition('/')[2])"
    for drivers, file in [(0, "libcpu.so"), (1, "libxpu.so")]:
        text = "int zeInit() { return 0; } int zeDriverGet(int* n) { *n = COUNT; return 0; }"
        command = ["gcc", "-shared", f"-DCOUNT={drivers}", "-xc", "-", "-o", "libze_loader.so.1"]
        subprocess.run(command, input=text, text=True, cwd=tmp_path, check=True)
        assert run_from(wheel, code) == file


def test_a_combined_wheel_tries_intels_gpu_after_the_others(project):
    cuda = 'cuda: {versions: ["12.8", "13.0"], archs: [sm_90]}'
    targets = f'cpu: , {TARGET}, rocm: {{versions: ["7.2"], archs: [gfx942]}}, {cuda}'
    matrix = sample(project, targets, 'filename: "lib{backend}{version}.so"').folder / MATRIX_NAME
    matrix.write_text(f"{matrix.read_text()}\nwheels: combined\nloader: demo._loader")
    plan, loader = project.plan(), {}
    exec(loader_files(plan, plan.cells[0])["demo/_loader.py"], loader)
    toolkits = [build["variant"] for build in loader["_BUILD"]["choices"]]
    assert toolkits == ["cu130", "cu128", "rocm7.2", "xpu2025.3", "cpu"]


def test_a_projects_own_cmake(project):
    cmake = """
        cmake_minimum_required(VERSION 3.24)
        project(demo LANGUAGES CXX)
        add_library(ops SHARED csrc/k.cpp)
        target_compile_options(ops PRIVATE -fsycl)
        target_link_options(ops PRIVATE -fsycl)
        install(TARGETS ops DESTINATION demo)
        """
    project.write(pyproject("scikit_build_core.build", '"scikit-build-core", "cmake"'))
    files = {"CMakeLists.txt": cmake, "csrc/k.cpp": KERNEL, "csrc/device.h": '#include "gone.h"'}
    project.write(files | own_matrix(TARGET)).commit()
    result = project.run("check", "--json", expect=1)
    assert errors(result) == [("missing-header", "csrc/device.h", 1, [XPU])]
    (wheel,) = project.write({"csrc/device.h": "#define ANSWER 1"}).build()
    said = project.run("audit", wheel, expect=0).out
    assert "spir64" in said
    assert "$ORIGIN/../../.." in said
    project.run("smoke", wheel, expect=0)


def test_a_torch_extension_is_checked_against_the_cpu_build(project):
    setup = """
        import torch
        from setuptools import setup
        from torch.utils.cpp_extension import BuildExtension, SyclExtension
        assert torch.version.xpu.startswith("202503") and not torch.cuda._is_compiled()
        ops = SyclExtension("demo.ops", ["csrc/k.sycl"])
        setup(packages=["demo"], ext_modules=[ops], cmdclass={"build_ext": BuildExtension})
        """
    torch = 'torch: ["2.13"]\nfacts: {xpu: {torch: {"2.13": ["2025.3"]}}}'
    source = f"#include <c10/xpu/XPUMacros.h>\n{KERNEL}"
    files = {"setup.py": setup, "csrc/k.sycl": source, "csrc/device.h": "#define ANSWER 1"}
    project.write(pyproject() | files | own_matrix(TARGET, rest=torch)).commit()
    project.run("check", "--level=compile", expect=0)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("target", "options", "said"),
    [
        ('xpu: {versions: ["2025.3"], archs: [intel_gpu_pvc]}', "", "unknown target"),
        (TARGET, "flags: {sycl: [-fsycl-targets=spir64_gen]}", "`archs`"),
        ('xpu: {versions: ["2025.3"], platforms: [linux-aarch64]}', "", "no oneAPI on"),
        ('xpu: {versions: ["2025.3"], manylinux: 2_17}', "", "`manylinux: 2_28`"),
    ],
)
def test_what_it_cannot_build_is_refused(project, target, options, said):
    assert said in sample(project, target, options).run("plan", expect=2).err


@pytest.mark.quick
def test_an_intel_gpu_counts_only_with_its_compute_driver(tmp_path):
    machine = Project(tmp_path)
    for node, vendor in (("renderD128", "0x10de"), ("renderD129", "0x8086")):
        machine.write({f"sys/class/drm/{node}/device/vendor": f"{vendor}\n", f"dev/dri/{node}": ""})
    assert BACKENDS["xpu"].find_gpus(tmp_path) == []
    machine.write({"usr/lib64/libze_intel_gpu.so.1": ""})
    assert [gpu.target for gpu in find_gpus(tmp_path) if "Intel" in gpu.name] == ["intel_gpu"]
