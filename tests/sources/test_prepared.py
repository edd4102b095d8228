"""Generated sources, third-party headers, probes, OpenMP, relocatable device code and hipify."""

import json

import pytest

from support.projects import PACKAGE
from support.samples import CUDA, ROCM

GPUS = "{cuda: {versions: 12.8, archs: sm_80}, rocm: {versions: 6.4, archs: gfx942}}"
ONLY_ROCM = "{rocm: {versions: 6.4, archs: gfx942}}"
ANSWER = "import ctypes; print(ctypes.CDLL('demo/libops.so').answer())"
GENERATOR = """
    import pathlib, sys
    out, value = pathlib.Path(sys.argv[1]), open("value.txt").read()
    (out / "made.h").write_text("int made(void);")
    (out / "made.c").write_text(f"int made(void) {{ return {value}; }}")
    """


def library(project, body, files, targets="{cpu: }"):
    matrix = f"schema: 1\ntargets: {targets}\nlibraries:\n  demo.ops: {{{body}}}\n"
    return project.write({**PACKAGE, "build_matrix.yaml": matrix.encode(), **files})


def with_generator(project, generator=GENERATOR, pattern="*.c"):
    body = f"""generate: {{command: "python gen.py {{out}}", inputs: value.txt}},
        sources: [csrc/a.c, {{files: "{pattern}", generated: true}}]"""
    source = '#include "made.h"\nint answer(void) { return made(); }'
    return library(project, body, {"gen.py": generator, "value.txt": "5", "csrc/a.c": source})


def test_generated_sources_follow_their_inputs(project, run_from, tmp_path):
    with_generator(project).commit()
    assert run_from(project.build("-o", tmp_path)[0], ANSWER) == "5"
    assert project.git("status", "--porcelain", "--ignored") == ""
    assert "objects: 2 up to date" in project.run("build", "-o", tmp_path, expect=0).err
    assert run_from(project.write({"value.txt": "6"}).build()[0], ANSWER) == "6"


def test_globs_mean_the_same_for_generated_files(project, run_from):
    generator = GENERATOR + '(out / "folder.c").mkdir(), (out / "folder.c/notes").touch()'
    assert run_from(with_generator(project, generator, "**.c").build()[0], ANSWER) == "5"


@pytest.mark.parametrize(
    ("generator", "pattern", "said"),
    [("raise SystemExit('no table')", "*.c", "no table"), (GENERATOR, "*.cpp", "*.cpp")],
    ids=["fails", "writes-other-files"],
)
def test_a_generators_fault_is_named(project, generator, pattern, said):
    result = with_generator(project, generator, pattern).run("build", "--json", expect=1)
    (finding,) = result.json["findings"]
    assert (finding["rule"], finding["file"]) == ("generator-failed", "build_matrix.yaml")
    assert said in result.err


def test_third_party_headers_raise_no_warnings(project, run_from):
    body = "sources: csrc/a.c, system-include: third_party/include, flags: {c: -Wall -Werror}"
    header = "static inline int three(void) { int unused; return 3; }"
    source = "#include <lib.h>\nint answer(void) { return three(); }"
    library(project, body, {"third_party/include/lib.h": header, "csrc/a.c": source})
    assert run_from(project.build()[0], ANSWER) == "3"


def test_probes_ask_each_cells_own_sdk(project):
    body = """sources: csrc/a.cpp, probes: {
        HAS_FP8: hip/hip_fp8.h,
        HAS_ASYNC: {header: cuda_runtime_api.h, symbol: cudaMallocAsync},
        HAS_MACRO: {header: cuda_runtime_api.h, symbol: CUDART_VERSION},
        HAS_NONSENSE: {header: cuda_runtime_api.h, symbol: cudaNonsense},
        HAS_SIZE: {header: cstddef, symbol: "std::size_t"}}"""
    library(project, body, {"csrc/a.cpp": ""}, GPUS)

    def macros(cell):
        (entry,) = json.loads(project.run("flags", "--cell", cell, "--format=compile-commands").out)
        return {word[6:-2] for word in entry["arguments"] if word.startswith("-DHAS_")}

    assert macros(CUDA) == {"ASYNC", "MACRO", "SIZE"}
    assert macros(ROCM) == {"FP8", "SIZE"}


def test_openmp_runs_from_the_runtime_in_the_wheel(project, run_from):
    source = """
        int answer(void) {
          int threads = 0;
        #pragma omp parallel num_threads(3) reduction(+ : threads)
          threads += 1;
          return threads;
        }
        """
    (wheel,) = library(project, "sources: csrc/a.c, openmp: true", {"csrc/a.c": source}).build()
    code = f"{ANSWER}; print('site/demo/libgomp' in open('/proc/self/maps').read())"
    assert run_from(wheel, code).split() == ["3", "True"]


def test_relocatable_device_code_calls_across_files(project):
    prelude = "#ifdef USE_ROCM\n#include <hip/hip_runtime.h>\n#endif\n"
    files = {
        "csrc/a.cu": f"{prelude}__device__ int far();\n__global__ void k(int* p) {{ *p = far(); }}",
        "csrc/b.cu": f"{prelude}__device__ int far() {{ return 4; }}",
    }
    wheels = library(project, "sources: csrc/*.cu, rdc: true", files, GPUS).build()
    audited = project.run("audit", "--json", *wheels, expect=0).json["wheels"]
    assert [wheel["libraries"][0]["archs"] for wheel in audited] == [["sm_80"], ["gfx942"]]


def test_hipify_findings_point_at_the_original(project):
    header = """
        #include <cuda_runtime.h>
        #ifndef USE_ROCM
        inline void guarded() { cudaCtxResetPersistingL2Cache(); }
        #endif
        inline void reset() { cudaCtxResetPersistingL2Cache(); }
        """
    files = {"include/reset.h": header, "csrc/a.cu": "#include <reset.h>\n__global__ void k() {}\n"}
    library(
        project, "include: include, sources: {files: csrc/a.cu, hipify: true}", files, ONLY_ROCM
    )
    findings = project.run("check", "--level", "compile", "--json", expect=1).json["findings"]
    assert {(f["file"], f["line"]) for f in findings} == {("include/reset.h", 5)}
    assert "no-hip-mapping" in [finding["rule"] for finding in findings]
    assert all("cudaCtxResetPersistingL2Cache" in finding["message"] for finding in findings)

    (project.folder / "include/reset.h").unlink()  # its translation must not live on
    (missing,) = project.run("check", "--json", expect=1).json["findings"]
    assert (missing["file"], missing["line"]) == ("csrc/a.cu", 1)
