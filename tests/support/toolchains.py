"""Toolchain specs made by hand, and compiling with them directly."""

import subprocess

from elftools.elf.elffile import ELFFile

from fatwheel.backends import BACKENDS
from fatwheel.plan.model import ToolchainSpec
from fatwheel.platforms import PLATFORMS

KERNEL = """
#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif
__global__ void sine(float* data) { data[threadIdx.x] = sinf(data[0]); }
extern "C" void launch(float* data) { sine<<<1, 1>>>(data); }
"""
_DEVICE = {
    "hip": (["-xhip", "--offload-arch=gfx942", "-fPIC"], "-lamdhip64"),
    "cuda": (["-arch=sm_80", "-Xcompiler=-fPIC"], "-lcudart_static"),
}


def spec_of(backend, version=None, platform="linux-x86_64", uses=(), **changes):
    facts = PLATFORMS[platform]
    values = {
        "manylinux": "2_28" if facts.os == "linux" else None,
        "min_os_version": facts.min_os_version,
        "host_compiler": BACKENDS[backend].host_compiler(facts),
        "components": BACKENDS[backend].with_requirements(uses, version or "0"),
    }
    return ToolchainSpec(BACKENDS[backend], version, facts, **values | changes)


def attempt(toolchain, language, *flags, source, folder):
    """Run one of the toolchain's compilers on some text."""
    file = folder / {"c": "unit.c", "c++": "unit.cpp"}.get(language, "unit.cu")
    file.write_text(source)
    command = [*toolchain.compilers[language].command, *flags, file]
    return subprocess.run(command, env=toolchain.environment, capture_output=True, text=True)


def build_library(toolchain, folder, sources, *flags, libraries=(), shared_runtime=False):
    """Compile {language: text} and link it, as a build does."""
    inputs = []
    for language, source in sources.items():
        own_flags, runtime = _DEVICE.get(language, (["-fPIC"], None))
        output = folder / f"{language}.o"
        arguments = [*own_flags, "-O1", *flags, "-c", "-o", output]
        done = attempt(toolchain, language, *arguments, source=source, folder=folder)
        assert done.returncode == 0, done.stderr
        inputs = [output, *inputs, *filter(None, [runtime])]
    linker, library = toolchain.linker, folder / "libsample.so"
    command = [*linker.command, "-shared", "-o", library, *inputs, *libraries]
    command += [f"-L{each}" for each in linker.library_folders]
    command += linker.shared_runtime if shared_runtime else linker.static_runtime
    done = subprocess.run(command, env=toolchain.environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return library


def dynamic_entries(library, *tags):
    with library.open("rb") as stream:
        entries = ELFFile(stream).get_section_by_name(".dynamic").iter_tags()
        return [getattr(e, e.entry.d_tag[3:].lower()) for e in entries if e.entry.d_tag in tags]


def started_with(runtime, program, *arguments):
    """The command that runs an executable for this machine against a cell's runtime."""
    path = ":".join(map(str, runtime.library_folders))
    if runtime.loader:
        return [str(runtime.loader), "--library-path", path, str(program), *arguments]
    variables = ["env", f"LD_LIBRARY_PATH={path}"] if path else []
    return [*variables, str(program), *arguments]
