"""Times `fatwheel build` beside plain Ninja, CMake and torch's cpp_extension.

All get the same sources, compilers, flags and job count. fatwheel makes an audited wheel, and the
peers stop at the libraries. Needs cmake, and torch for CUDA. Exits 1 if a target is missed.
"""

import argparse
import compileall
import json
import os
import resource
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[1]
FATWHEEL = [sys.executable, "-m", "fatwheel"]
ROCM, CUDA, CPU = "rocm6.4-linux-x86_64", "cuda12.8-linux-x86_64", "cpu-linux-x86_64"

PLAIN, CMAKE, TORCH = "plain Ninja", "CMake with Ninja", "torch cpp_extension"
COLD, UNCHANGED, FRESH = "fatwheel, cold", "fatwheel, nothing changed", "fatwheel, fresh checkout"
REST = "the backend and the audit, alone"

PYPROJECT = """\
[build-system]
requires = ["flit_core"]
build-backend = "flit_core.buildapi"
[project]
name = "sample"
version = "1.0"
description = "Small kernels under large headers"
"""
MATRIX = """\
schema: 1
targets:
  cuda: {versions: ["12.8"], archs: [sm_80, sm_90]}
  rocm: {versions: ["6.4"], archs: [gfx90a, gfx942]}
libraries:
  sample.ops:
    sources:
      - {files: [csrc/*.cu], when: {backend: cuda}}
      - {files: [csrc/*.hip], when: {backend: rocm}}
"""
HEADERS = {"hip": ("hip/hip_runtime.h", "hip/hip_fp16.h"), "cu": ("cuda_runtime.h", "cuda_fp16.h")}
KERNEL = """\
#include <{0}>
#include <{1}>

__global__ void scale{n}(const __half* in, float* out, int count) {{
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) out[i] = sinf(__half2float(in[i])) * {n}.5f;
}}

extern "C" void launch{n}(const __half* in, float* out, int count) {{
  scale{n}<<<(count + 255) / 256, 256>>>(in, out, count);
}}
"""
CMAKE_LISTS = """\
cmake_minimum_required(VERSION 3.20)
include(cell.cmake)
project(peer LANGUAGES ${FATWHEEL_LANGUAGES})
foreach(name IN LISTS FATWHEEL_LIBRARIES)
  add_library(${name} SHARED)
  fatwheel_target(${name} ${name})
endforeach()
"""
# The audit of a build. `fatwheel audit` leaves out auditwheel's verdict on the tag.
AUDIT = """\
import gc, pathlib, sys
from fatwheel.audit.auditor import audit_built
from fatwheel.plan.planner import load_plan

audit_built(pathlib.Path(sys.argv[1]), load_plan(pathlib.Path("build_matrix.yaml")))
gc.freeze()
"""
# A CPU build of torch has no CUDA_HOME, and lacks the libraries that CUDAExtension links.
SETUP = """\
from setuptools import Extension, setup
from torch.utils import cpp_extension

cpp_extension.CUDA_HOME = {home!r}
cpp_extension.COMMON_NVCC_FLAGS.clear()  # these would forbid conversions of half
commands = dict(build_ext=cpp_extension.BuildExtension)
setup(name="peer", ext_modules=[Extension("peer", **{extension!r})], cmdclass=commands)
"""


@dataclass(frozen=True)
class Timing:
    wall: float
    cpu: float


def run(command: Sequence[str | Path], folder: Path, **variables: str) -> str:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, **variables}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{shlex.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def timed(folder: Path, *commands: Sequence[str | Path], **variables: str) -> Timing:
    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started, used = time.perf_counter(), cpu()
    for command in commands:
        run(command, folder, **variables)
    return Timing(time.perf_counter() - started, cpu() - used)


class Round:
    """One build by each contender, from nothing, below an empty folder."""

    def __init__(self, checkout: Path, cell: str, folder: Path, jobs: int) -> None:
        self._checkout, self._cell, self._folder, self._jobs = checkout, cell, folder, str(jobs)

    def times(self) -> Iterator[tuple[str, Timing]]:
        yield PLAIN, self._plain()
        yield COLD, self._fatwheel(self._checkout, "first")
        yield UNCHANGED, self._fatwheel(self._checkout, "first")
        yield REST, self._rest()
        copy = shutil.copytree(self._checkout, self._folder / "fresh", copy_function=shutil.copy)
        yield FRESH, self._fatwheel(copy, "second")
        yield CMAKE, self._cmake()
        if self._cell == CUDA:
            yield TORCH, self._torch()

    def _fatwheel(self, checkout: Path, name: str) -> Timing:
        folders = ["--build-dir", f"{self._folder}/{name}", "-o", f"{self._folder}/{name}-dist"]
        command = [*FATWHEEL, "build", "--cell", self._cell, "-j", self._jobs, *folders]
        cache = {"CCACHE_DIR": str(self._folder / "ccache"), "CCACHE_REMOTE_STORAGE": ""}
        return timed(checkout, command, **cache)

    def _rest(self) -> Timing:
        """What plain Ninja leaves to be done."""
        project = next(self._checkout.rglob("pyproject.toml")).parent
        backend = [sys.executable, "-m", "build", "-wn", "-o", f"{self._folder}/pure", str(project)]
        (wheel,) = self._folder.glob("first-dist/*.whl")
        return timed(self._checkout, backend, [sys.executable, "-c", AUDIT, wheel])

    def _export(self, form: str) -> str:
        options = ["--cell", self._cell, "--format", form, "--build-dir", f"{self._folder}/plain"]
        return run([*FATWHEEL, "flags", *options], self._checkout)

    @cached_property
    def _libraries(self) -> list[dict[str, Any]]:
        return list(json.loads(self._export("json"))["libraries"])

    def _plain(self) -> Timing:
        lines = ["rule run", "  command = $line"]
        for library in self._libraries:
            units = library["compile"]
            steps = [(unit["output"], "", unit["arguments"]) for unit in units]
            steps += [(library["output"], " ".join(step[0] for step in steps), library["link"])]
            for output, inputs, words in steps:
                line = f"cd {shlex.quote(units[0]['directory'])} && {shlex.join(words)}"
                lines += [f"build {output}: run {inputs}", f"  line = {line.replace('$', '$$')}"]
        folder = self._with_files("plain", {"build.ninja": "\n".join([*lines, ""])})
        return timed(folder, ["ninja", "-j", self._jobs])

    def _cmake(self) -> Timing:
        files = {"cell.cmake": self._export("cmake"), "CMakeLists.txt": CMAKE_LISTS}
        configure = ["cmake", "-G", "Ninja", "-B", "build"]
        build = ["ninja", "-C", "build", "-j", self._jobs]
        return timed(self._with_files("cmake", files), configure, build)

    def _torch(self) -> Timing:
        (library,) = self._libraries
        units = {unit["language"]: unit for unit in library["compile"]}
        nvcc, _, host, *_ = units["cuda"]["arguments"]
        flags = {"nvcc": _flags(units["cuda"]), "cxx": _flags(units.get("c++"))}
        extension = {
            "sources": [unit["file"] for unit in library["compile"]],
            "extra_compile_args": flags,
            "extra_link_args": [word for word in library["link"] if word[:2] in ("-L", "-l")],
        }
        setup = SETUP.format(home=str(Path(nvcc).parents[1]), extension=extension)
        variables = {"CC": host, "CXX": host, "CFLAGS": "", "MAX_JOBS": self._jobs}
        command = [sys.executable, "setup.py", "build_ext"]
        return timed(self._with_files("torch", {"setup.py": setup}), command, **variables)

    def _with_files(self, name: str, files: dict[str, str]) -> Path:
        return write(self._folder / name, files)


def _flags(unit: dict[str, Any] | None) -> list[str]:
    """Without the compiler and `-c SOURCE -o OBJECT`, for use in another folder."""
    if unit is None:
        return []
    words = unit["arguments"][1:-4]
    return [f"-I{Path(unit['directory'], w[2:])}" if w.startswith("-I") else w for w in words]


def write(folder: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def write_sample(folder: Path, count: int) -> Path:
    sources = {
        f"csrc/scale{n}.{suffix}": KERNEL.format(*headers, n=n)
        for suffix, headers in HEADERS.items()
        for n in range(count)
    }
    package = {"pyproject.toml": PYPROJECT, "sample/__init__.py": "", "build_matrix.yaml": MATRIX}
    return write(folder, package | sources)


def copy_kernels(folder: Path, _: int) -> Path:
    shutil.copytree(REPOSITORY / "kernels", folder / "kernels")
    for name in ("build_matrix.yaml", "fatwheel.lock"):
        if (REPOSITORY / name).exists():
            shutil.copy(REPOSITORY / name, folder)
    return folder


@dataclass(frozen=True)
class Case:
    lay_out: Callable[[Path, int], Path]
    cell: str
    targets: Sequence[tuple[str, str, float]] = ()  # ours, the peer, the least ratio


CASES = {
    "hip": Case(
        write_sample, ROCM, [(COLD, PLAIN, 2.5), (UNCHANGED, PLAIN, 20), (FRESH, PLAIN, 10)]
    ),
    "cuda": Case(write_sample, CUDA, [(COLD, CMAKE, 1), (COLD, TORCH, 1)]),
    "kernels-rocm": Case(copy_kernels, ROCM),
    "kernels-cuda": Case(copy_kernels, CUDA),
    "kernels-cpu": Case(copy_kernels, CPU),
}


def provision(checkout: Path, cell: str, scratch: Path) -> None:
    """The toolchain, ccache and the environments of the project's backend, outside the timings."""
    tiny = write_sample(scratch / "tiny", 1)
    folders = ["--build-dir", f"{scratch}/warm", "-o", f"{scratch}/warm-dist"]
    run([*FATWHEEL, "build", "--cell", CUDA if cell == CUDA else ROCM, *folders], tiny)
    run([*FATWHEEL, "build", "--sdist-only", *folders], checkout)
    run([*FATWHEEL, "toolchain", "install", "--cell", cell], checkout)


def measure(case: Case, files: int, jobs: int, rounds: int) -> dict[str, Timing]:
    """The contenders take turns, so that drift touches all alike."""
    timings: dict[str, list[Timing]] = {}
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        checkout = case.lay_out(scratch / "checkout", files)
        provision(checkout, case.cell, scratch)
        for index in range(rounds):
            for who, timing in Round(checkout, case.cell, scratch / str(index), jobs).times():
                timings.setdefault(who, []).append(timing)
    return {
        who: Timing(statistics.median(t.wall for t in ts), statistics.median(t.cpu for t in ts))
        for who, ts in timings.items()
    }


def report(case: Case, medians: dict[str, Timing]) -> bool:
    print("| build | seconds | CPU seconds | against plain Ninja |\n|---|---|---|---|")
    for who, timing in medians.items():
        gain = medians[PLAIN].wall / timing.wall
        print(f"| {who} | {timing.wall:.2f} | {timing.cpu:.1f} | {gain:.2f}x |")
    extra, rest = medians[COLD].wall - medians[PLAIN].wall, medians[REST].wall
    met = [extra <= rest]
    print(f"{COLD}: {extra:+.2f} s on {PLAIN}; at most {rest:.2f} s{'' if met[0] else ' MISSED'}")
    for ours, peer, target in case.targets:
        gain = medians[peer].wall / medians[ours].wall
        met.append(gain >= target)
        print(f"{ours}: {gain:.2f}x {peer}; target {target}x{'' if met[-1] else ' MISSED'}")
    return all(met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="default: all")
    parser.add_argument("--files", type=int, default=24, help="in the hip and cuda cases")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    compileall.compile_dir(REPOSITORY / "builder", quiet=1)  # as an install does
    met = []
    for name in options.case or CASES:
        print(f"\n{name}: {CASES[name].cell}, {options.jobs} jobs, {options.rounds} rounds")
        medians = measure(CASES[name], options.files, options.jobs, options.rounds)
        met.append(report(CASES[name], medians))
        sys.stdout.flush()
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
