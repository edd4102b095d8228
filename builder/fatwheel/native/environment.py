"""What a cell's build sees: an ordinary SDK, as on a release builder with no GPU, and no other."""

import json
import os
import re
import shlex
import shutil
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fatwheel.backends import BACKENDS, CPU, arch_named
from fatwheel.compilers import GCC
from fatwheel.compilers.options import Folder, Include, LinkLibrary
from fatwheel.core import process
from fatwheel.core.resources import job_count
from fatwheel.core.storage import fingerprint, write_if_changed, write_script
from fatwheel.native import windows
from fatwheel.native.interpreter import TorchLinks, build_python, torch_links
from fatwheel.native.layout import link
from fatwheel.native.sdk import LAYOUTS, Substitutes, is_cross, layout_of, sdk_folder
from fatwheel.plan.bindings import python_of
from fatwheel.plan.model import Cell, OwnBuild
from fatwheel.platforms import THIS_SYSTEM
from fatwheel.project.pyproject import PYTHON_PART_ONLY, build_system
from fatwheel.project.tree import GIT_PLACES
from fatwheel.provision.model import Need, Toolchain
from fatwheel.provision.python_headers import python_include
from fatwheel.provision.store import Store
from fatwheel.provision.torch import Torch, provide_torch
from fatwheel.sources.bindings import libraries_absent_from_stand_in, stand_in_options
from fatwheel.sources.workspace import Workspace

# What would choose a compiler, or give it the machine's headers. `build-env` can set them again.
_DROPPED = (
    r"CC|CXX|CPP|AR|LD|NM|RANLIB|STRIP|(C|CXX|CPP|LD|AR|ARCH)FLAGS|LD(CXX)?SHARED|_HERE_|_PYPROJECT.*"
    r"|(C|C_INCLUDE_|CPLUS_INCLUDE_|LIBRARY_)PATH|CMAKE_(ARGS|TOOLCHAIN_FILE|\w+_LAUNCHER)"
    rf"|FATWHEEL_(RECORDS|DEFERS|CCACHE)|{PYTHON_PART_ONLY}|{'|'.join(GIT_PLACES)}"
)
_SEARCH_PATHS = ("LD_LIBRARY_PATH", "CMAKE_PREFIX_PATH", "PKG_CONFIG_PATH")
_NO_DEVICE = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_SITE = Path(__file__).with_name("site")


@dataclass(frozen=True)
class Environment:
    cell: Cell
    toolchain: Toolchain
    host: Toolchain  # the same, unless the backend brings a clang
    sdk: Path
    python: Path
    variables: Mapping[str, str]  # all that the build gets
    vendor_folders: tuple[Path, ...]  # whose headers are not the project's
    identity: str  # changes when anything in those may have
    other_sdks: tuple[Path, ...]  # the machine's, which the build must not reach
    torch: Torch | None

    @property
    def own_build(self) -> OwnBuild:
        """With the one placeholder filled that the plan cannot know."""
        own = own_build_of(self.cell)

        def filled(texts: Sequence[str]) -> tuple[str, ...]:
            return tuple(text.replace("{sdk}", self.sdk.as_posix()) for text in texts)

        return replace(
            own,
            variables=dict(zip(own.variables, filled([*own.variables.values()]), strict=True)),
            settings={name: filled(values) for name, values in own.settings.items()},
            before=tuple(map(filled, own.before)),
        )

    @property
    def has_stand_in(self) -> bool:
        return bool(self.torch and not self.torch.fits(self.cell))


def own_build_of(cell: Cell) -> OwnBuild:
    assert cell.own_build, "the matrix has `native: project`"
    return cell.own_build


def cell_environment(
    workspace: Workspace,
    cell: Cell,
    *,
    for_wheel: bool = False,
    isolated: bool = True,
    requires: Sequence[str] = (),
) -> Environment:
    """Only `for_wheel` insists on the cell's very torch. `requires` are the backend's wishes."""
    has_wrappers = cell.platform.is_driven  # which alone can make a stand-in serve
    toolchains, store, own = workspace.toolchains, workspace.toolchains.store, own_build_of(cell)
    toolchain = host = toolchains.get(cell.toolchain, Need.BUILD)
    if cell.backend.has_sdk and has_wrappers:
        plain = replace(cell.toolchain, backend=CPU, version=None, components=(), root=None)
        host = toolchains.get(plain, Need.BUILD)
    torch = provide_torch(cell, store, exact=for_wheel or not has_wrappers) if cell.torch else None
    links = torch_links(torch, store) if torch else None
    wanted = [*build_system(workspace.plan.project).requires, *own.requires, *requires]
    python = build_python(cell, wanted, links, store, isolated=isolated)
    substitutes, headers = _substitutes(cell, torch, python, store)
    if has_wrappers:
        sdk = sdk_folder(store, cell, toolchain, host, substitutes)
    else:
        sdk = windows.sdk_folder(toolchain, store)
    others = _other_sdks(workspace)
    folders = [sdk, *toolchain.roots, *host.roots, *headers, *_python_folders(python)]
    folders += [links.first, links.last, torch.root] if links and torch else []
    stamps = [(folder, folder.stat().st_mtime_ns) for folder in folders if folder.is_dir()]
    environment = Environment(
        cell, toolchain, host, sdk, python, {}, tuple(folders),
        fingerprint(toolchain.identity, stamps), others, torch,
    )  # fmt: skip
    return replace(environment, variables=_variables(workspace, environment, links, isolated))


def _substitutes(
    cell: Cell, torch: Torch | None, python: Path, store: Store
) -> tuple[Substitutes, list[Path]]:
    """With the folders of their headers."""
    found, folders = Substitutes(), list[Path]()
    if torch and not torch.fits(cell):
        options, folders = stand_in_options(cell, torch, store)
        flags = [word for option in options for word in GCC.spell(option)]
        found = Substitutes(flags, sorted(libraries_absent_from_stand_in(cell)))
    if is_cross(cell):
        question = "import sysconfig; print(sysconfig.get_path('include'), end='')"
        ours = process.run([python, "-I", "-c", question]).stdout
        folders.append(theirs := python_include(cell.toolchain, store))
        (flag,) = GCC.spell(Include(Folder("project", str(theirs), system=False)))
        found = replace(found, flags={f"-I{ours}": flag, ours: str(theirs)})
    if cell.toolchain.host_compiler != GCC:  # conda-forge's Python may pass on how gcc built it
        quiet = "-Wno-ignored-optimization-argument"
        found = replace(found, flags={**found.flags, "-flto-partition=none": quiet})
    return found, folders


def _python_folders(python: Path) -> list[Path]:
    """Its headers, and its packages, such as pybind11."""
    sites = python.parents[1].glob("lib/python*/*-packages")
    return [*sites, *python.resolve().parents[1].glob("include/python3*")]


def _other_sdks(workspace: Workspace) -> tuple[Path, ...]:
    """One that is spread over /usr cannot be told from the system."""
    backends = [backend for backend in BACKENDS.values() if backend.usual_root]
    roots = [sdk.root for one in backends for sdk in workspace.toolchains.installed_sdks(one)]
    roots += [Path(backend.usual_root) for backend in backends]
    roots = [root.parents[1] if root.parent.name == "targets" else root for root in roots]
    found = (root.resolve() for root in roots if (root / "include").is_dir())
    return tuple(dict.fromkeys(root for root in found if not (root / "bin/python3").exists()))


def _variables(
    workspace: Workspace, environment: Environment, links: TorchLinks | None, isolated: bool
) -> dict[str, str]:
    cell, sdk, folder = environment.cell, environment.sdk, workspace.folder / "own"
    store = workspace.toolchains.store
    dropped = re.compile("|".join([_DROPPED, *(one.variable_pattern for one in LAYOUTS.values())]))
    variables = {name: value for name, value in os.environ.items() if not dropped.fullmatch(name)}
    for name in variables.keys() & _SEARCH_PATHS:
        entries = map(Path, filter(None, variables[name].split(os.pathsep)))
        variables[name] = _joined(e for e in entries if not _is_in(e, environment.other_sdks))
    machine = [Path(entry) for entry in os.get_exec_path() if entry]
    shadowed = {one: _without_sdk_programs(one, store) for one in machine if _has_sdk_program(one)}
    path = [sdk / "bin", sdk / "tools", environment.python.parent]
    path += [*(shadowed.get(entry, entry) for entry in machine), _ninja_folder(folder)]
    if not cell.platform.is_driven:
        path = windows.search_path(
            path[:3], path[3:], environment.toolchain, environment.other_sdks
        )
    elif cmake := shutil.which("cmake", path=_joined(path)):
        path.insert(2, _cmake_folder(cmake, store))
    python_path = [_SITE, *([links.first] if links else [])]
    python_path += [] if isolated else map(Path, filter(None, [variables.get("PYTHONPATH")]))
    jobs = str(job_count(workspace.jobs))
    variables |= {
        "PATH": _joined(path),
        "PYTHONPATH": _joined(python_path),
        "CC": str(sdk / "tools/gcc"),
        "CXX": str(sdk / "tools/g++"),
        "CMAKE_PREFIX_PATH": _joined(filter(None, [sdk, variables.get("CMAKE_PREFIX_PATH")])),
        "CMAKE_TOOLCHAIN_FILE": _cmake_file(environment, list(shadowed), folder).as_posix(),
        "FATWHEEL_OWN_BUILD": json.dumps(_for_site(environment, links)),
        "FATWHEEL_TREE": f"{workspace.plan.project}/",
        "MAX_JOBS": jobs,
        "CMAKE_BUILD_PARALLEL_LEVEL": jobs,
        # A launcher around the wrappers would keep placeholders as if they were objects.
        "CCACHE_DISABLE": "1",
        "SCCACHE_RECACHE": "1",
        **dict.fromkeys(_NO_DEVICE, ""),
        **layout_of(cell).variables(sdk, cell),
    }
    variables |= _for_setuptools(cell, variables, store)
    if not cell.platform.is_driven:
        variables = windows.with_msvc(variables, environment.toolchain)
    return variables | dict(environment.own_build.variables)


def _for_setuptools(cell: Cell, variables: Mapping[str, str], store: Store) -> dict[str, str]:
    """It would link with the flags that this Python was built with, such as its search path."""
    flags = "-bundle -undefined dynamic_lookup" if cell.platform.has_own_sdk else "-shared"
    if is_cross(cell):  # nor does it know that Windows wants Python's own library
        options = cell.platform.module_link_options(python_of(cell), "", abi3=False)
        for name in (one.name for one in options if isinstance(one, LinkLibrary)):
            library = python_include(cell.toolchain, store).parent / "libs" / f"{name}.lib"
            flags += f" {shlex.quote(str(library))}"
    found = {
        "LDSHARED": f"{shlex.quote(variables['CC'])} {flags}",
        "LDCXXSHARED": f"{shlex.quote(variables['CXX'])} {flags}",
    }
    if is_cross(cell):
        found["SETUPTOOLS_EXT_SUFFIX"] = cell.platform.module_suffix(python_of(cell), abi3=False)
    if cell.toolchain.min_os_version:
        found["MACOSX_DEPLOYMENT_TARGET"] = cell.toolchain.min_os_version
    return found


def _for_site(environment: Environment, links: TorchLinks | None) -> dict[str, object]:
    cell, torch, found = environment.cell, environment.torch, dict[str, object]()
    if torch and links:
        flavour: dict[str, str | None] = {}
        if environment.has_stand_in or torch.backend != cell.backend:
            flavour = dict.fromkeys(("cuda", "hip", "rocm", "xpu"))
            flavour |= layout_of(cell).torch_version(cell, environment.toolchain)
            flavour["__version__"] = f"{torch.release}+{cell.toolkit_variant}"
        found["torch"] = {
            "version": flavour,
            "has_gpu": cell.backend.has_sdk,
            "gpus": list(_gpus(cell)) if cell.target.gpu_visible else [],
            "dependencies": str(links.last),
        }
    if is_cross(cell):
        system = cell.platform.cmake_name
        found["platform"] = dict(system=system, machine=cell.platform.cpu, platform=system.lower())  # noqa: C408
    return found


def _gpus(cell: Cell) -> Iterator[dict[str, object]]:
    """One for each declared target, so that a build which asks them compiles for those."""
    for arch in {arch.base: arch for arch in map(arch_named, cell.archs)}.values():
        found = re.search(layout_of(cell).capability_pattern, arch.base)
        major, minor = map(int, found.groups()) if found else (0, 0)
        yield {"name": arch.base, "gcnArchName": arch.name, "major": major, "minor": minor}


def _cmake_file(environment: Environment, hidden: Sequence[Path], folder: Path) -> Path:
    """CMake also searches folders that PATH does not name."""
    cell, layout = environment.cell, layout_of(environment.cell)
    absent = (one.cmake_when_absent for one in LAYOUTS.values() if one is not layout)
    cache = {name: value for entries in absent for name, value in entries.items()}
    cache |= layout.cmake(environment.sdk, cell)
    lines = [f'set({name} [==[{value}]==] CACHE STRING "")' for name, value in cache.items()]
    lines += [f"list(APPEND CMAKE_IGNORE_PATH [==[{path}]==])" for path in hidden]
    lines += [
        f"list(APPEND CMAKE_IGNORE_PREFIX_PATH [==[{path}]==])" for path in environment.other_sdks
    ]
    if is_cross(cell):
        lines += [
            f"set(CMAKE_SYSTEM_NAME {cell.platform.cmake_name})",
            f"set(CMAKE_SYSTEM_PROCESSOR {cell.platform.cpu})",
        ]
    text = "".join(f"{line}\n" for line in lines).replace(os.sep, "/")
    write_if_changed(file := folder / f"{fingerprint(text)}.cmake", os.fsencode(text))
    return file


def _cmake_folder(cmake: str, store: Store) -> Path:
    """A build's own toolchain file, such as Meson's, displaces ours, so ours fills the cache.

    CMake 4.5 cannot even try its compilers while the environment names another such file.
    """
    script = f"""case " $*" in *" -DCMAKE_TOOLCHAIN_FILE"* | *" --toolchain"*)
  set -- ${{CMAKE_TOOLCHAIN_FILE:+-C "$CMAKE_TOOLCHAIN_FILE"}} "$@"
  unset CMAKE_TOOLCHAIN_FILE
esac
exec {shlex.quote(str(Path(cmake).absolute()))} "$@"
"""
    return store.derive("cmake", script, lambda folder: write_script(folder / "cmake", script))


def _sdk_programs() -> Iterator[str]:
    return (name for layout in LAYOUTS.values() for name in layout.programs)


def _has_sdk_program(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in _sdk_programs())  # noqa: PTH113


def _without_sdk_programs(programs: Path, store: Store) -> Path:
    """A folder such as /usr/local/bin holds other programs too, which the build may need."""

    def fill(shadow: Path) -> None:
        for name in {file.name for file in programs.iterdir()}.difference(_sdk_programs()):
            link(shadow / name, programs.absolute() / name)

    return store.derive("programs", (programs.absolute(), programs.stat().st_mtime_ns), fill)


def _ninja_folder(folder: Path) -> Path:
    """With fatwheel's own Ninja alone, for a machine that has none."""
    import ninja

    name = f"ninja{THIS_SYSTEM.program_suffix}"
    program = Path(ninja.BIN_DIR or sysconfig.get_path("scripts"), name)
    link((holder := folder / f"ninja-{fingerprint(program)}") / name, program)
    return holder


def _is_in(path: Path, roots: Sequence[Path]) -> bool:
    return any(map(path.resolve().is_relative_to, roots))


def _joined(paths: Iterator[Path | str] | Sequence[Path | str]) -> str:
    return os.pathsep.join(dict.fromkeys(map(str, paths)))
