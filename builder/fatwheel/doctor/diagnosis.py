"""Known ways in which a machine misleads a build."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from fatwheel.backends import BACKENDS, Backend
from fatwheel.compilers import GCC
from fatwheel.core.findings import Finding
from fatwheel.core.storage import read_text
from fatwheel.core.versions import series, version_key
from fatwheel.doctor.machine import Machine, Wsl
from fatwheel.plan.model import Cell
from fatwheel.provision.installed import InstalledSdk

_LARGEST_WRAPPER = 4096
_COMPILERS = ("hipcc", "hipcc.bin", "nvcc", "clang", "clang++", "gcc", "g++", "cl")
_FOLDER_VARIABLES = ("TMPDIR", "TEMP", "TMP", "FATWHEEL_CACHE_DIR")
_WINDOWS_PATH = re.compile(r"[A-Za-z]:[\\/]|\\\\")


def diagnose(machine: Machine, cells: Sequence[Cell], folders: Mapping[str, Path]) -> list[Finding]:
    findings = [_defect(sdk) for sdk in machine.sdks if sdk.defect]
    findings += [found for backend in BACKENDS.values() for found in _conflicts(backend)]
    findings += [*_host_compilers(machine, cells), *_device_access(machine.root)]
    if machine.wsl:
        findings += _wsl_paths(machine.wsl, folders)
        sdks = [sdk for sdk in machine.sdks if BACKENDS[sdk.backend].needs_dxg_runtime]
        if sdks or any(cell.backend.needs_dxg_runtime for cell in cells):
            findings += _wsl_gpus(machine.wsl, sdks, bool(machine.gpus))
    return findings


def _defect(sdk: InstalledSdk) -> Finding:
    title = BACKENDS[sdk.backend].title
    where = f"{title} at {sdk.root} ({sdk.found_by})"
    if sdk.lacks_headers and sdk.library(f"lib{BACKENDS[sdk.backend].runtime_libraries[0]}.so*"):
        message = f"{where} is a runtime only: it can run kernels, and has no headers to build them"
        fix = f"install {title}'s development packages, or let fatwheel download its own"
        return Finding("runtime-only-sdk", message, fix, "warning")
    fix = "repair or remove it; until then fatwheel passes it over"
    return Finding("unusable-sdk", f"{where} is unusable: {sdk.defect}", fix, "warning")


def _conflicts(backend: Backend) -> Iterator[Finding]:
    variables, program = backend.root_variables, backend.compiler_program
    named = {name: Path(os.environ[name]).resolve() for name in variables if os.environ.get(name)}
    if not named:
        return
    (first, root), *others = named.items()
    rivals = [f"{name} is {other}" for name, other in others if other != root]
    if (found := shutil.which(program)) and not _belongs_to(Path(found), root, os.environ[first]):
        rivals.append(f"the {program} on PATH is {Path(found).resolve()}")
    if rivals:
        message = f"{first} is {root}, but {' and '.join(rivals)}: builds may mix the two"
        yield Finding("conflicting-sdks", message, "point them all at one installation", "warning")


def _belongs_to(program: Path, root: Path, spelling: str) -> bool:
    is_small = program.stat().st_size <= _LARGEST_WRAPPER
    wraps_it = is_small and any(f"{name}/bin/" in read_text(program) for name in (root, spelling))
    return wraps_it or program.resolve().is_relative_to(root)


def _host_compilers(machine: Machine, cells: Sequence[Cell]) -> Iterator[Finding]:
    toolkits = [(BACKENDS[sdk.backend], sdk.version) for sdk in machine.sdks]
    toolkits += [(cell.backend, cell.version) for cell in cells]
    hosts = {c.version: c for c in machine.compilers if c.family == GCC.name and c.version}
    for backend, toolkit in dict.fromkeys((one, series(v)) for one, v in toolkits if v):
        for version, compiler in hosts.items():
            if (newest := backend.newest_gcc_for(toolkit)) and version_key(version)[0] > newest:
                limit = f"{backend.title} {toolkit} takes {newest} at most"
                message = f"{compiler.path} is gcc {version}, and {limit}"
                fix = f"give nvcc `-ccbin g++-{newest}`; fatwheel downloads a gcc that fits"
                yield Finding("unsupported-host-compiler", message, fix, "warning")


def _device_access(root: Path) -> Iterator[Finding]:
    device = root / "dev/kfd"
    if device.exists() and not os.access(device, os.R_OK | os.W_OK):
        message = "this user may not open /dev/kfd, so ROCm will see no GPU"
        yield Finding("gpu-access", message, "join the group that owns it, often render", "warning")


def _windows_compilers(wsl: Wsl) -> list[Path]:
    """On a Windows drive even a file without a suffix is Windows' own, such as hipcc."""
    found = []
    for folder in map(Path, filter(None, dict.fromkeys(os.get_exec_path()))):
        suffixes = (".exe", ".bat", "") if wsl.is_on_a_drive(folder) else (".exe", ".bat")
        files = (folder / f"{name}{suffix}" for name in _COMPILERS for suffix in suffixes)
        with suppress(PermissionError):
            found += [file for file in files if file.is_file()][:1]
    return found


def _wsl_paths(wsl: Wsl, folders: Mapping[str, Path]) -> Iterator[Finding]:
    """`folders` are those that a compiler must open, by what they are for."""
    compilers = _windows_compilers(wsl)
    for compiler in compilers:
        message = f"{compiler} is a Windows compiler on PATH, and cannot build a Linux wheel"
        fix = "take its folder off PATH, or set appendWindowsPath = false in /etc/wsl.conf"
        yield Finding("wsl-windows-compiler", message, fix, "warning")
    yield from _windows_folders(folders)
    for purpose, folder in folders.items():
        if compilers and not wsl.is_on_a_drive(folder):
            message = f"only Linux sees the {purpose} folder {folder}; {compilers[0].name} cannot"
            fix = "use Linux compilers only, as fatwheel does"
            yield Finding("wsl-one-sided-folder", message, fix, "warning")


def _windows_folders(folders: Mapping[str, Path]) -> Iterator[Finding]:
    named = {name: os.environ.get(name, "") for name in _FOLDER_VARIABLES}
    named |= {f"the {purpose} folder": str(folder) for purpose, folder in folders.items()}
    for name, value in named.items():
        if _WINDOWS_PATH.match(value):
            message = f"{name} is {value}, a folder that only Windows can open"
            fix = "write it as Linux sees it, which `wslpath` prints"
            yield Finding("wsl-one-sided-folder", message, fix, "warning")


def _wsl_gpus(wsl: Wsl, sdks: Sequence[InstalledSdk], has_gpu: bool) -> Iterator[Finding]:
    if not wsl.has_dxg:
        message = "this WSL has no /dev/dxg, so no GPU is within reach"
        yield Finding("wsl-rocm", message, "use WSL 2, with the GPU's Windows driver", "warning")
    elif not any(map(_speaks_dxg, sdks)):
        message = "ROCm reaches GPUs through /dev/dxg here, and no ROCm that can do so is installed"
        fix = "to run kernels, install AMD's ROCm for WSL; checking and building need none"
        yield Finding("wsl-rocm", message, fix, "warning")
    elif not has_gpu:
        message = "ROCm reaches GPUs through /dev/dxg here, and rocminfo lists none"
        fix = "update AMD's Windows driver; with librocdxg, try HSA_ENABLE_DXG_DETECTION=1"
        yield Finding("wsl-rocm", message, fix, "warning")


def _speaks_dxg(sdk: InstalledSdk) -> bool:
    """Newer releases add librocdxg, and older ones have an HSA runtime of their own."""
    runtime = sdk.library("libhsa-runtime64.so*")
    return bool(sdk.library("librocdxg.so*") or (runtime and b"libdxcore" in runtime.read_bytes()))
