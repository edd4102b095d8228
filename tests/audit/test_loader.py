"""The generated loader, in wheels that are unpacked and used by a Python with no other package."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from fatwheel.provision import Toolchains
from fatwheel.provision.model import Runtime
from support.projects import PACKAGE, Project
from support.samples import CPU, CUDA, ROCM
from support.toolchains import spec_of, started_with
from support.wheels import unpack

ROCM_7 = "rocm7.2-linux-x86_64"
PROGRAM = """
import sys
sys.path.insert(0, {site!r})
from demo._loader import LoadError, check_gpu, load
try:
    print({expression})
except LoadError as error:
    print(error)
"""
HIP_COPIES = "{row.split()[-1] for row in open('/proc/self/maps') if 'libamdhip64' in row}"


@pytest.fixture
def site(tmp_path):
    return tmp_path / "site"


@pytest.fixture
def evaluate(demo, site):
    def run(cell, expression, runtime=None, **variables):
        unpack(demo.wheel(cell), site)
        program = PROGRAM.format(site=str(site), expression=expression)
        command = started_with(
            runtime or Runtime(), Path(sys.executable).resolve(), "-IS", "-c", program
        )
        return subprocess.check_output(command, env=variables, text=True).strip()

    return run


@pytest.fixture(scope="module")
def rocm():
    """The real runtime of ROCm 6.4."""
    return Toolchains(None).runtime(spec_of("rocm", "6.4"))


@pytest.fixture
def hip_library(rocm):
    return next(file for f in rocm.library_folders for file in f.glob("libamdhip64.so.6"))


def add_torch(site, hip_version, library):
    """A package that holds and loads its HIP runtime in the way of torch's ROCm wheels."""
    files = {
        "torch/__init__.py": "import ctypes\nctypes.CDLL(__path__[0] + '/lib/libamdhip64.so')\n",
        "torch/version.py": f"from typing import Optional\nhip: Optional[str] = {hip_version!r}\n",
        "torch/lib/libamdhip64.so": library.read_bytes(),
    }
    Project(site).write(files)


def test_it_loads_each_library_once_and_needs_only_python_3_9(evaluate, site):
    assert (
        evaluate(CPU, "load('demo.ops').answer(), load('demo.ops') is load('demo.ops')")
        == "42 True"
    )
    tree = ast.parse((site / "demo/_loader.py").read_text(), feature_version=(3, 9))
    assert "fatwheel" not in {getattr(node, "module", None) for node in ast.walk(tree)}


def test_the_only_hip_runtime_is_torchs(evaluate, site, rocm, hip_library):
    expression = f"load('demo.ops').answer(), {HIP_COPIES}"
    assert evaluate(ROCM, expression, rocm) == f"42 {{'{hip_library.resolve()}'}}"
    add_torch(site, "6.4.43482", hip_library)
    assert evaluate(ROCM, expression, rocm) == f"42 {{'{site}/torch/lib/libamdhip64.so'}}"


def test_a_torch_without_hip_is_not_imported(evaluate, site, rocm, hip_library):
    add_torch(site, None, hip_library)
    assert evaluate(ROCM, "load('demo.ops').answer(), 'torch' in sys.modules", rocm) == "42 False"


def test_a_missing_runtime(evaluate):
    assert evaluate(ROCM, "load('demo.ops')") == (
        "The +rocm6.4 wheel of demo needs libamdhip64.so.6, which is not on this machine: "
        "install ROCm 6.4, or the +cpu wheel of demo."
    )


def test_torch_has_another_rocm_major(evaluate, site, hip_library):
    add_torch(site, "6.4.43482", hip_library)
    assert evaluate(ROCM_7, "load('demo.ops')") == (
        "The +rocm7.2 wheel of demo needs ROCm 7.2 (HIP 7), but torch is built for HIP 6: "
        "install the +rocm6.4 wheel of demo."
    )


def test_the_machine_has_another_rocm_major(evaluate, tmp_path, hip_library):
    (tmp_path / "lib").symlink_to(hip_library.parent)
    assert evaluate(ROCM_7, "load('demo.ops')", ROCM_PATH=tmp_path).endswith(
        "but this machine has HIP 6: install the +rocm6.4 wheel of demo."
    )


def test_the_process_has_loaded_another_rocm_major(evaluate, rocm):
    said = evaluate(ROCM_7, "__import__('ctypes').CDLL('libamdhip64.so.6'), load('demo.ops')", rocm)
    assert "but this process has loaded /" in said
    assert said.endswith("of HIP 6: install the +rocm6.4 wheel of demo.")


@pytest.mark.parametrize(
    ("cell", "gpu", "said"),
    [
        (ROCM, "gfx90a:sramecc+:xnack-", "gfx90a:sramecc+:xnack-"),
        (
            ROCM,
            "gfx1100",
            "has code for gfx90a, not for gfx1100: install the +rocm7.2 wheel of demo.",
        ),
        (CPU, "sm_86", "has code for no GPU, not for sm_86: install the +cu128 wheel of demo."),
        (CUDA, "sm_120", "not for sm_120: build demo from source for that GPU."),
    ],
)
def test_a_gpu_by_name(evaluate, cell, gpu, said):
    assert evaluate(cell, f"check_gpu({gpu!r})").endswith(said)


def test_the_real_runtime_finds_no_gpu(evaluate, rocm):
    assert evaluate(ROCM, "check_gpu(99)", rocm).endswith(
        "finds no GPU 99: install a driver, or the +cpu wheel of demo."
    )


def test_a_gpu_as_hip_describes_it(evaluate, cc, toolchain, tmp_path):
    """The structure is the real header's. The function is a stand-in, found through ROCM_PATH."""
    source = """
        #include <hip/hip_runtime_api.h>
        #include <string.h>
        _Static_assert(sizeof(hipDeviceProp_t) <= 4096, "the loader's buffer");
        hipError_t hipGetDeviceProperties(hipDeviceProp_t* found, int device) {
          strcpy(found->name, "gfx-like name");
          strcpy(found->gcnArchName, device ? "gfx1100" : "gfx90a:xnack-");
          return hipSuccess;
        }
        """
    flags = [f"-I{toolchain('rocm', '6.4').sdk_root}/include", "-D__HIP_PLATFORM_AMD__"]
    stand_in = cc(source, *flags, "-Wl,-soname,libamdhip64.so.6", name="libamdhip64.so.6")
    (tmp_path / "lib").symlink_to(stand_in.parent)
    assert evaluate(ROCM, "check_gpu()", ROCM_PATH=tmp_path) == "gfx90a:xnack-"
    assert "install the +rocm7.2 wheel" in evaluate(ROCM, "check_gpu(1)", ROCM_PATH=tmp_path)


def test_a_gpu_as_the_cuda_driver_describes_it(evaluate, cc, toolchain):
    source = """
        #include <cuda.h>
        CUresult cuInit(unsigned flags) { return CUDA_SUCCESS; }
        CUresult cuDeviceGet(CUdevice* device, int index) { *device = index; return index > 1; }
        CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice device) {
          if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) *value = device ? 7 : 8;
          if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) *value = device ? 5 : 9;
          return CUDA_SUCCESS;
        }
        """
    stand_in = cc(source, f"-I{toolchain('cuda', '12.8').sdk_root}/include", name="libcuda.so.1")
    driver = Runtime((stand_in.parent,))
    assert evaluate(CUDA, "check_gpu(0)", driver) == "sm_89"
    assert "has code for sm_80, sm_90a, not for sm_75" in evaluate(CUDA, "check_gpu(1)", driver)
    assert "finds no GPU 2" in evaluate(CUDA, "check_gpu(2)", driver)


def test_an_unknown_lost_or_damaged_library(evaluate, site):
    assert evaluate(CPU, "load('demo.opz')").endswith("has no library demo.opz: check the name.")
    library = f"__import__('pathlib').Path('{site}/demo/libops.so')"
    assert "has lost" in evaluate(CPU, f"{library}.unlink(), load('demo.ops')")
    assert evaluate(CPU, f"{library}.write_text('x'), load('demo.ops')").endswith("reinstall it.")


def test_an_extension_module_is_imported(project):
    matrix = """
        schema: 1
        targets: {cpu: }
        libraries: {demo.fast: {kind: python, abi3: "3.9", sources: fast.c}}
        loader: demo.native.loader
        smoke:
          command: python -c "from demo.native.loader import load; print(load('demo.fast').__doc__)"
        """
    source = """
        #include <Python.h>
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast", "written in C"};
        PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&module); }
        """
    (wheel,) = project.write({**PACKAGE, "build_matrix.yaml": matrix, "fast.c": source}).build()
    assert "written in C" in project.run("smoke", wheel, expect=0).err
