"""Faults of every kind are planted, and the gate must fail exactly where the real build does."""

import pytest

from support.gate import (
    ARM,
    CUDA12,
    CUDA13,
    HERMETIC,
    LINUX,
    MAC,
    MINGW,
    ROCM7,
    matrix,
    plain_check,
)
from support.projects import PACKAGE

HIP = '#include "common.h"\n'
COMMON = "#pragma once\n#include <hip/hip_runtime.h>\nstruct Pair { float a; char b; };\n"
FOUR = "using Four = float __attribute__((ext_vector_type(4)));\n"


def kernel(body, before=""):
    return f"{before}\n__global__ void NAME(float* x) {{\n{body}\n}}\n"


def shared(count):
    body = (
        f"__shared__ Pair t[{count}]; t[threadIdx.x].a = *x; __syncthreads(); *x = t[(int)x[1]].a;"
    )
    return f"[[gnu::noinline]] __device__ void NAME_{count}(float* x) {{ {body} }}\n"


# A name that starts with `bad` fails in some cell. The others only look as if they might.
HIP_FILES = {
    "bad_builtin": kernel(
        "*(Four*)x = __builtin_amdgcn_mfma_f32_16x16x4f32(*x, *x, *(Four*)x, 0, 0, 0);", FOUR
    ),
    "bad_instruction": kernel('asm volatile("v_pk_add_f32 %0, %0, %0" : "+v"(*(double*)x));'),
    "bad_operand": kernel('asm volatile("s_nop %0" :: "n"((int)*x));'),
    "bad_offset": kernel('asm volatile("ds_write_b32 %0, %0 offset:%1" :: "v"(*x), "n"(70000));'),
    "bad_ptx": kernel('asm volatile("mov.u32 %0, %%laneid;" : "=r"(*(int*)x));'),
    "bad_label": kernel(
        '#pragma unroll\nfor (int i = 0; i < 4; ++i) asm volatile("again: s_nop 0");'
    ),
    "bad_intrinsic": kernel(
        "*x = lanes(*x, 1, 1, 1, 0, 0);",
        '__device__ int lanes(int, int, int, int, bool, bool) __asm("llvm.amdgcn.permlane16.i32");',
    ),
    "bad_library_call": kernel("*(double*)x = __builtin_sin(*(double*)x);"),
    "bad_scope": kernel('__builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "galaxy");'),
    "bad_function": kernel("*x = elsewhere(*x);", "__device__ float elsewhere(float);"),
    "bad_shared_memory": kernel("NAME_5000(x); NAME_5001(x);", shared(5000) + shared(5001)),
    "bad_stack": kernel("volatile float big[70000]; big[(int)*x] = 1; *x = big[(int)x[1]];"),
    "bad_host_side": "void NAME() {\n#ifndef __HIP_DEVICE_COMPILE__\nundeclared();\n#endif\n}\n",
    "bad_warp_size": kernel("__shared__ float row[warpSize]; row[threadIdx.x] = *x;"),
    "bad_lane_mask": kernel("*x = __shfl_xor_sync(0xffffffffu, *x, 1);"),
    "bad_when_optimized": kernel("#ifdef __OPTIMIZE__\nundeclared();\n#endif"),
    "bad_forbidden_call": kernel(
        "never();",
        '[[gnu::error("no"), gnu::noinline]] __device__ void never() { asm volatile(""); }',
    ),
    "dead_instruction": kernel('bool no = false; if (no) asm volatile("v_nonsense");'),
    "folded_operand": kernel(
        "wait(3);",
        '__forceinline__ __device__ void wait(int n) { asm volatile("s_nop %0" :: "n"(n)); }',
    ),
    "plain": kernel("*x = __shfl_down(sinf(*x), 1); __syncthreads(); atomicAdd(x, 1.f);"),
}
CUDA_FILES = {
    "bad_instruction": kernel('asm volatile("redux.sync.add.u32 %0, %0, -1;" : "+r"(*(int*)x));'),
    "bad_builtin": kernel("*(int*)x = __reduce_add_sync(~0u, *(int*)x);"),
    "bad_shared_memory": kernel(
        "__shared__ float t[13000]; t[threadIdx.x] = *x; __syncthreads(); *x = t[(int)x[1]];"
    ),
    "bad_function": kernel("*x = elsewhere(*x);", "__device__ float elsewhere(float);"),
    "bad_removed_field": "int NAME(cudaDeviceProp p) { return p.clockRate; }\n",
    "dead_instruction": kernel('bool no = false; if (no) asm volatile("nonsense;");'),
}
HEADER_FILES = {
    "bad_backend": "#include <hip/hip_runtime.h>\n",
    "bad_platform": "#include <malloc.h>\n",
    "bad_version": "#ifdef USE_CUDA\n#include <cuda_texture_types.h>\n#endif\n",
    "bad_directive": "#ifdef __APPLE__\n#error\n#endif\n",
    "guarded": "#ifdef USE_ROCM\n#include <hip/hip_runtime.h>\n#endif\n",
}
HOST_FILES = {
    "bad_function": "#include <malloc.h>\nvoid* NAME() { return memalign(64, 64); }\n",
    "bad_braces": "void NAME() {\n#ifdef USE_ROCM\nif (1) {\n#endif\n}\n",
    "braces": "void NAME() {\n#ifdef USE_ROCM\nif (1) {}\n#endif\n}\n",
}


def broken_files(findings):
    errors = (one for one in findings if one["severity"] == "error" and one["file"])
    return {(cell, one["file"]) for one in errors for cell in one["cells"]}


def build(project):
    return project.run("build", "--json", env=HERMETIC).json["findings"]


@pytest.mark.parametrize(
    ("cells", "suffix", "opening", "files"),
    [
        ([ROCM7], "hip", HIP, HIP_FILES),
        ([CUDA12, CUDA13], "cu", "", CUDA_FILES),
        ([LINUX, MAC, CUDA13, ROCM7], "cpp", "", HEADER_FILES),
        ([LINUX, MINGW, ROCM7], "cpp", "", HOST_FILES),
    ],
    ids=["hip", "cuda", "headers", "host"],
)
def test_the_gate_refuses_the_files_that_the_build_does(project, cells, suffix, opening, files):
    sources = {f"{n}.{suffix}": opening + text.replace("NAME", n) for n, text in files.items()}
    library = f"sources: ['*.{suffix}']"
    project.write(matrix(cells, library, gfx="gfx942, gfx1100", sm="sm_75, sm_80"))
    project.write(PACKAGE | sources | {"common.h": COMMON})
    refused = broken_files(build(project))
    assert {file for _, file in refused} == {file for file in sources if file.startswith("bad")}
    assert broken_files(plain_check(project).findings) == refused


BOTH = "__host__ __device__ inline"
HELD_BACK = {
    "a host method": f"{BOTH} int helper(int) {{ return Sides().host(); }}",
    "a GPU method": f"{BOTH} int helper(int) {{ return Sides().gpu(); }}",
    "try": f"{BOTH} int helper(int x) {{ try {{ return x; }} catch (...) {{ return 0; }} }}",
    "constexpr": "constexpr int helper(int x) { return x ? Sides().host() : 0; }",
    "a lambda": "__device__ inline int helper(int) { return [] { return Sides().host(); }(); }",
    "nothing": f"""
        {BOTH} int helper(int x) {{ return [&] {{ return x; }}(); }}
        constexpr int two() {{ return 2; }}
        inline int on_host() {{ return helper(two()) + [] {{ return Sides().host(); }}(); }}
        __device__ inline int on_gpu() {{ return helper(two()) + Sides().gpu(); }}""",
}


@pytest.mark.parametrize("fault", HELD_BACK)
def test_a_precompiled_header_loses_no_error_that_clang_holds_back(project, fault):
    sides = "struct Sides { int host() { return 1; } __device__ int gpu() { return 2; } };\n"
    files = {f"k{n}.hip": HIP for n in range(3)} | {"common.h": COMMON + sides + HELD_BACK[fault]}
    files["k0.hip"] += kernel("*x = helper(*x);")
    files["k0.hip"] += "int f(int x) { return helper(x); }" * (fault == "a GPU method")
    project.write(PACKAGE | matrix([ROCM7], "sources: ['*.hip']", gfx="gfx942") | files)
    checked = plain_check(project, env={"FATWHEEL_DISABLE": "ccache"})
    assert checked.cells("failed") == [ROCM7] * (fault != "nothing")
    assert "precompiled" in checked.progress
    assert checked.progress.count("is not used") == (fault != "nothing")


TWICE = "template <class T> T twice(T);\n"
LINKS = {
    "a template that another file only inlines": (
        TWICE + "int a(int x) { return twice(x); }",
        "template <class T> T twice(T x) { return 2 * x; }\nint b(int x) { return twice(x); }",
    ),
    "a function of one backend": (
        "int b();\nint a() { return b(); }",
        "#ifdef USE_ROCM\nint b() { return 1; }\n#endif",
    ),
    "two definitions": ("int both = 1;", "#ifdef USE_ROCM\nint both = 2;\n#endif"),
    "a call that the optimiser removes": (
        "int b();\nstatic int is_on() { return 0; }\nint a() { return is_on() ? b() : 0; }",
        "",
    ),
}


@pytest.mark.parametrize("fault", LINKS)
def test_the_gate_refuses_the_links_that_the_build_or_its_audit_does(project, fault):
    library = """
        sources:
          - {files: [a.cpp, b.cpp], when: {backend: cpu}}
          - {files: [a.hip, b.hip], when: {backend: rocm}}
    """
    kernel_of = {"a": "", "b": "\n__attribute__((global)) void k() {}\n"}
    for name, text in zip("ab", LINKS[fault], strict=True):
        hip = f"#include <hip/hip_runtime.h>\n{text}{kernel_of[name]}"
        project.write({f"{name}.cpp": text, f"{name}.hip": hip})
    project.write(PACKAGE | matrix([LINUX, ROCM7], library))
    errors = [one for one in build(project) if one["severity"] == "error"]
    refused = sorted({cell for one in errors for cell in one["cells"]})
    assert bool(refused) == ("removes" not in fault)
    assert plain_check(project).cells("failed") == refused


def test_the_gate_refuses_the_flags_that_the_build_does(project):
    library = """
        sources: [a.cpp, {files: [k.hip], when: {backend: rocm}}]
        flags: {cxx: [-mavx2], hipcc: [--expt-relaxed-constexpr]}
    """
    project.write(PACKAGE | matrix([LINUX, ARM, ROCM7], library) | {"a.cpp": "", "k.hip": ""})
    refused = sorted(
        {c for one in build(project) if one["severity"] == "error" for c in one["cells"]}
    )
    assert plain_check(project).cells("failed") == refused == [ARM, ROCM7]


def test_the_optimizers_own_warnings_count_under_werror(project):
    source = HIP + kernel("#pragma unroll\nfor (int i = 0; x[i]; ++i) x[i + 1] *= 2;")
    project.write(matrix([ROCM7], "sources: [k.hip]\nflags: {hipcc: [-Werror]}"))
    project.write(PACKAGE | {"k.hip": source, "common.h": COMMON})
    refused = broken_files(build(project))
    assert broken_files(plain_check(project).findings) == refused == {(ROCM7, "k.hip")}


@pytest.mark.parametrize("edited", ["k0.hip", "common.h"])
def test_an_edit_of_gpu_code_alone_is_seen_by_the_next_check_and_build(project, edited):
    files = {f"k{n}.hip": HIP + kernel("*x = 1;").replace("NAME", f"k{n}") for n in range(3)}
    files["common.h"] = COMMON
    project.write(PACKAGE | matrix([ROCM7], "sources: ['*.hip']") | files)
    assert plain_check(project).is_clean and not build(project)
    project.write({edited: f"{files[edited]}#ifdef __gfx942__\nint a = b;\n#endif\n"})
    assert plain_check(project).cells("failed") == [ROCM7]
    assert broken_files(build(project))
