import json

import pytest

pytestmark = pytest.mark.quick

AS_TEXT = ("--libraries", "--no-run")
TREE = {
    "src/pkg/__init__.py": "",
    "include/pkg/common.h": "#ifdef USE_CUDA\n#include <cuda_runtime.h>\n#endif\n",
    "include/pkg/blas.h": "#include <cublas_v2.h>\n",
    "third_party/tiny/include/tiny/tiny.h": "",
    "third_party/tiny/main.cpp": "",
    "csrc/portable.cpp": '#include "pkg/common.h"\n#include <tiny/tiny.h>\n',
    "csrc/through_a_header.cpp": '#include "pkg/blas.h"\n',
    "csrc/amd.cpp": "#include <hip/hip_runtime_api.h>\n",
    "csrc/it's [odd] #1: é.cu": "",
    "csrc/kernel.hip": "",
    "tests/test.cpp": "",
}


def files_by_backend(project):
    return {
        cell.backend.name: {
            f[5:] for v in cell.libraries for group in v.groups for f in group.files
        }
        for cell in project.plan().cells
    }


def test_files_are_sorted_by_suffix_includes_and_guards(project):
    result = project.write(TREE).run("init", expect=0)
    assert files_by_backend(project) == {
        "cpu": {"portable.cpp"},
        "cuda": {"portable.cpp", "through_a_header.cpp", "it's [odd] #1: é.cu"},
        "rocm": {"portable.cpp", "amd.cpp", "kernel.hip"},
    }
    (library,) = project.plan().select(["cuda*"])[0].libraries
    assert (library.name, [used.name for used in library.components]) == ("pkg.ops", ["cublas"])
    assert library.declared.include == ("include",)
    assert library.declared.system_include == ("third_party/tiny/include",)
    assert "unsure: Sources in folders named tests are left out" in result.err
    assert (
        "# Unsure: The name pkg.ops is a guess"
        in (project.folder / "build_matrix.yaml").read_text()
    )


def test_setup_py_can_be_read_without_running_it(project):
    setup = """
        import os
        open("ran", "w")
        SKIP = os.getenv("FAST_SKIP_CUDA_BUILD", "FALSE") == "TRUE"
        flags = {"cxx": ["-O3", "-DFAST=2"], "nvcc": ["--use_fast_math", "--threads", "4"] + more}
        more += ["-gencode", "arch=compute_70,code=sm_70", "arch=compute_89,code=sm_89"]
        CUDAExtension("fast._C", ["csrc/bind.cpp", "csrc/k.cu"], extra_compile_args=flags)
        """
    sources = {
        "csrc/bind.cpp": "#include <torch/extension.h>\n#include <ATen/cuda/CUDAContext.h>\n",
        "csrc/k.cu": "#ifdef USE_ROCM\n#include <hipcub/hipcub.hpp>\n#endif\n",
        "csrc/unlisted.cu": "",
    }
    result = project.write({"setup.py": setup, **sources}).run("init", *AS_TEXT, expect=0)
    assert not (project.folder / "ran").exists()
    assert "has no sm_70" in result.err
    plan = project.plan()
    assert plan.matrix.build_env == {"FAST_SKIP_CUDA_BUILD": "TRUE"}
    assert files_by_backend(project) == {"cuda": {"bind.cpp", "k.cu"}, "rocm": {"bind.cpp", "k.cu"}}
    (library,) = plan.cells[0].libraries
    assert (library.name, library.kind, library.archs) == ("fast._C", "torch", ("sm_89",))
    assert library.declared.flags == {"nvcc": ("--use_fast_math",)}
    assert library.declared.defines == {"FAST": "2"}
    assert all(group.declared.hipify for group in library.groups)


def test_an_extension_described_once_per_backend_is_drafted_once(project):
    setup = 'Extension("pkg.ops", ["csrc/k.cu"]) if cuda else Extension("pkg.ops", computed)'
    result = project.write({"setup.py": setup, "csrc/k.cu": "", "csrc/k.hip": ""}).run(
        "init", *AS_TEXT
    )
    assert files_by_backend(project) == {"cuda": {"k.cu"}}
    assert "describes pkg.ops more than once" in result.err


def test_a_folder_with_its_own_setup_py_is_another_project(project):
    result = project.write({"csrc/a.c": "", "other/setup.py": "", "other/b.c": ""}).run("init")
    assert files_by_backend(project) == {"cpu": {"a.c"}}
    assert "other/ has a setup.py of its own" in result.err


def test_a_compilation_database_gives_files_flags_and_targets(project):
    folder = str(project.folder / "build")
    nvcc = "nvcc -I../include -DTILE=8 -DUSE_CUDA -DONLY=1 -lineinfo"
    nvcc += " -gencode arch=compute_86,code=sm_86"
    entries = [
        {"directory": folder, "file": "../csrc/k.cu", "command": f"{nvcc} -c ../csrc/k.cu -o k.o"},
        {"directory": folder, "file": "../csrc/amd.cpp", "arguments": ["c++", "-D", "TILE=8"]},
        {"directory": "/", "file": "elsewhere.cpp", "command": "c++ -c elsewhere.cpp"},
    ]
    project.write({**TREE, "csrc/k.cu": "", "db.json": json.dumps(entries)})
    result = project.run("init", "--compile-commands", "db.json", expect=0)
    assert files_by_backend(project) == {"cuda": {"k.cu"}, "rocm": {"amd.cpp"}}
    cell = project.run("plan", "--json", expect=0).json["cells"][0]
    flags = set(cell["libraries"][0]["groups"][0]["flags"])
    assert {"-Iinclude", "-DTILE=8", "-lineinfo", "-gencode=arch=compute_86,code=sm_86"} <= flags
    assert "ONLY" in result.err
    assert "elsewhere.cpp" in result.err


@pytest.mark.parametrize(
    ("files", "words", "said"),
    [
        ({**TREE, "build_matrix.yaml": "mine"}, [], "exists already"),
        ({"only.py": ""}, [], "no C, C++, CUDA or HIP source"),
        ({"db.json": "[1]"}, ["--compile-commands", "db.json"], "not a compilation database"),
    ],
)
def test_bad_input_changes_nothing(project, files, words, said):
    assert said in project.write(files).run("init", *words, expect=2).err
    found = {
        f.relative_to(project.folder).as_posix(): f
        for f in project.folder.rglob("*")
        if f.is_file()
    }
    assert {name: file.read_text() for name, file in found.items()} == files


def test_half_of_a_targets_name_is_no_target(project):
    setup = 'flag = "arch=compute_8,code=sm_8" + minor\nExtension("ops", ["k.cu"])'
    project.write({"setup.py": setup, "k.cu": ""}).run("init", *AS_TEXT, expect=0)
    assert project.plan().cells[0].archs == ("sm_80", "sm_90")
