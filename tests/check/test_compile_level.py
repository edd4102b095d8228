"""What the compile level excuses, where it lays the blame, and what `build` reuses."""

from support.builds import jobs_run
from support.gate import (
    CUDA12,
    CUDA13,
    HERMETIC,
    LINUX,
    MAC,
    ROCM7,
    assert_clean,
    at,
    check,
    edit,
    matrix,
)
from support.projects import PACKAGE

MATRIX = "build_matrix.yaml"
NO_CCACHE = {"FATWHEEL_DISABLE": "ccache"}
COMPILE = ("--level", "compile")


def test_the_interpreters_symbols_may_stay_open_and_no_others(project):
    source = """
        #include <Python.h>
        int helper();
        PyMODINIT_FUNC PyInit_ops() {
          return PyLong_FromLong(helper());
        }
    """
    project.write(matrix([LINUX, MAC], "kind: python\nsources: [{files: [a.cpp]}]"))
    report = check(project.write({"a.cpp": source}), *COMPILE)
    assert report.places == [at("undefined-symbol", "a.cpp", 4, LINUX, MAC)]
    assert "PyLong" not in report.words


def test_the_symbols_of_declared_libraries_may_stay_open(project):
    source = """
        extern "C" int hipblasLtCreate(void**);
        int base();
        int start(void** handle) {
          return hipblasLtCreate(handle) + base();
        }
    """
    library = "link: [demo.base]\nsources: [{files: [a.cpp]}]"
    project.write(matrix([ROCM7], library, rest="  demo.base: {sources: [{files: [b.cpp]}]}"))
    report = check(project.write({"a.cpp": source, "b.cpp": "int base() { return 0; }"}), *COMPILE)
    assert report.places == [at("undefined-symbol", "a.cpp", 4, ROCM7)]
    assert "uses: [hipblaslt]" in report.words
    edit(project, MATRIX, "[a.cpp]", "[a.cpp], uses: [hipblaslt]")
    assert_clean(project, *COMPILE)


def test_a_symbol_that_is_only_named_like_a_vendors_is_not_taken_on_trust(project):
    source = """
        #include <hipblaslt/hipblaslt-version.h>
        extern "C" int hipblasLtMyOwnHelper();
        int start() {
          return hipblasLtMyOwnHelper();
        }
    """
    project.write(matrix([ROCM7], "sources: [{files: [a.cpp], uses: [hipblaslt]}]"))
    report = check(project.write({"a.cpp": source}), *COMPILE)
    assert (report.code, report.places) == (3, [at("unchecked-symbol", "a.cpp", 4, ROCM7)])


def test_a_stand_in_torch_vouches_only_for_what_its_headers_export(project):
    source = """
        #include <c10/cuda/CUDAStream.h>
        namespace c10::cuda {
        int madeUp();
        }
        void* start() {
          c10::cuda::madeUp();
          return c10::cuda::getCurrentCUDAStream().stream();
        }
    """
    library = "kind: torch\nmodule: false\nsources: [{files: [a.cpp]}]"
    project.write(matrix([CUDA13], library, rest="torch: [2.13]") | {"a.cpp": source})
    report = check(project, *COMPILE)
    assert report.places == [at("unchecked-symbol", "a.cpp", 6, f"{CUDA13}-torch2.13")]


def test_the_compile_level_passes_on_warnings_and_compiles_what_is_only_checked(project):
    library = "sources: [{files: [a.cpp]}, {files: [jit.h], build: false}]"
    project.write(matrix([LINUX], library) | {"a.cpp": "int f() {}\n", "jit.h": "int a = b;\n"})
    assert check(project, *COMPILE).places == [
        at("compile-error", "jit.h", 1, LINUX),
        at("compiler-warning", "a.cpp", 1, LINUX),
    ]


def test_build_reuses_the_host_objects_of_the_compile_level(project):
    kernel = "#include <hip/hip_runtime.h>\n__global__ void k(int* a) { *a = 1; }\n"
    library = "sources: [{files: [a.cpp]}, {files: [k.hip], when: {backend: rocm}}]"
    project.write(
        matrix([LINUX, ROCM7], library) | PACKAGE | {"a.cpp": "int a;\n", "k.hip": kernel}
    )
    assert_clean(project, *COMPILE)
    words = ("build", "--build-dir", project.folder.with_name("build"))
    said = project.run(*words, env=HERMETIC | NO_CCACHE, expect=0).err
    assert {job for job in jobs_run(said) if "libops" not in job} == {"k.hip", "k.hip (gfx942)"}


def test_openmps_symbols_are_defined(project):
    source = "#include <omp.h>\nint count() { return omp_get_max_threads(); }\n"
    project.write(matrix([LINUX, ROCM7], "openmp: true\nsources: [{files: [a.cpp]}]"))
    assert_clean(project.write({"a.cpp": source}), *COMPILE)


def test_a_symbol_that_is_defined_twice(project):
    files = {"a.c": "extern int x;\nint x = 1;\n", "b.c": "int x = 2;\n"}
    project.write(matrix([LINUX, MAC], "sources: [{files: [a.c, b.c]}]") | files)
    report = check(project, *COMPILE)
    assert report.places == [at("link-error", "a.c", 2, LINUX, MAC)]
    assert report.findings[0]["also"] == ["b.c:1"]


def test_a_device_function_in_another_file(project):
    caller = "__device__ int helper(int);\n__global__ void k(int* a) {\n  *a = helper(1);\n}\n"
    project.write(matrix([CUDA12], "sources: [{files: [a.cu, b.cu]}]") | {"a.cu": caller})
    report = check(project.write({"b.cu": "__device__ int helper(int a) { return a; }"}), *COMPILE)
    assert report.places == [at("undefined-symbol", "a.cu", 3, CUDA12)]
    assert "rdc: true" in report.words


def test_an_error_inside_a_vendors_template_is_laid_at_the_projects_line(project):
    source = "#include <vector>\nvoid f() {\n  std::vector<int&> v;\n}\n"
    project.write(matrix([LINUX, CUDA12, ROCM7], "sources: [{files: [a.src], language: c++}]"))
    groups = "c++, when: {backend: cpu}}, {files: [a.cu], when: {backend: [cuda, rocm]}}"
    edit(project, MATRIX, "c++}", groups)
    assert check(project.write({"a.src": source, "a.cu": source}), *COMPILE).places == [
        at("compile-error", "a.cu", 3, CUDA12, ROCM7),
        at("compile-error", "a.src", 3, LINUX),
    ]
