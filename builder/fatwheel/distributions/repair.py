"""Makes the libraries of a project's own wheel fit to ship: search paths, and the runtimes."""

import os
import posixpath
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from fatwheel.audit.binary import Binary
from fatwheel.audit.contents import installed_path
from fatwheel.core import process
from fatwheel.core.errors import BuildError
from fatwheel.core.storage import build_time
from fatwheel.distributions.archive import Member, dist_info_of, read_wheel, write_wheel
from fatwheel.distributions.native_files import openmp_runtimes
from fatwheel.facts.runtimes import TORCH, backend_of_library, provider_of
from fatwheel.native.environment import Environment
from fatwheel.provision.host import run
from fatwheel.provision.msvc import redistributable_folders

_RELATIVE = ("$ORIGIN", "${ORIGIN}")


def repaired(
    members: Mapping[str, Member],
    binaries: Sequence[Binary],
    environment: Environment,
    patchelf: Callable[[], Path],
    scratch: Path,
) -> dict[str, Member]:
    """Only for ELF files. The audit warns of what a dylib still names."""
    found, inside = dict(members), _by_name(binaries)
    linkers = filter(None, (environment.toolchain.linker, environment.host.linker))
    absent = [file for one in linkers for file in one.bundled_libraries if file.name not in inside]
    for binary in binaries if environment.cell.platform.has_manylinux else ():
        needed = (file for file in absent if file.name in binary.needed)
        runtimes = openmp_runtimes(binary.path, needed, is_torch=needs_torch(binary))
        found |= runtimes
        paths = _search_paths(binary, binaries, bool(runtimes))
        if binary.system and paths != binary.search_paths:
            file = scratch / "library"
            file.write_bytes(members[binary.path].read())
            change = ["--set-rpath", ":".join(paths)] if paths else ["--remove-rpath"]
            run([patchelf(), *change, file], f"repair {binary.path}", "report it to fatwheel")
            found[binary.path] = Member(file.read_bytes(), members[binary.path].executable)
    return found


def with_dlls(
    members: Mapping[str, Member],
    binaries: Sequence[Binary],
    environments: Sequence[Environment],
    tag: str,
    scratch: Path,
) -> Mapping[str, Member]:
    """delvewheel copies in what they need from the build's PATH, and has the package find that.

    What it could not find is left to the audit, since a requirement may have it.
    """
    folders = [f for one in environments for f in redistributable_folders(one.toolchain)]
    folders += [Path(f) for one in environments for f in os.get_exec_path(one.variables)]
    inside = {binary.name.lower() for binary in binaries}
    outside = {name.lower() for binary in binaries for name in binary.needed} - inside
    excluded = {
        name
        for name in outside
        if provider_of(name) or not any(os.path.isfile(f / name) for f in folders)  # noqa: PTH113
    }
    if any(map(needs_torch, binaries)):  # which shares C++ objects with them, so also the runtime
        excluded |= {"msvcp140*", "vcruntime140*", "libiomp5md.dll"}
    file = scratch / "built" / f"{dist_info_of(members).removesuffix('.dist-info')}-{tag}.whl"
    file.parent.mkdir()
    write_wheel(file, members)
    options = ["--analyze-existing", "--ignore-existing", "--with-mangle", "--no-diagnostic"]
    options += [f"--exclude={name}" for name in sorted(excluded)]
    variables = {**os.environ, "PATH": os.pathsep.join(map(str, folders))}
    variables["SOURCE_DATE_EPOCH"] = str(build_time())
    command = [sys.executable, "-m", "delvewheel", "repair", *options, f"-w{scratch}/repaired"]
    if (done := process.run([*command, file], env=variables, merged=True)).status:
        fix = "put the DLL on the build's PATH, or link it statically"
        raise BuildError(f"delvewheel cannot repair {file.name}: {done.tail(1)}", fix)
    return read_wheel(scratch / "repaired" / file.name)


def needs_torch(binary: Binary) -> bool:
    return TORCH in map(provider_of, binary.needed)


def _search_paths(binary: Binary, binaries: Sequence[Binary], has_runtime: bool) -> list[str]:
    """What it found in the build's folders, it must now find within the wheel."""
    here, inside = _installed_folder(binary), _by_name(binaries)
    folders = [_installed_folder(inside[name]) for name in binary.needed if name in inside]
    folders += [here] * has_runtime + ["/torch/lib"] * needs_torch(binary)
    added = (f"$ORIGIN/{posixpath.relpath(folder, here)}".removesuffix("/.") for folder in folders)
    kept = [path for path in binary.search_paths if path.startswith(_RELATIVE)]
    vendors = filter(None, map(backend_of_library, binary.needed))
    beside = (one.runtime_from(here) for one in vendors if one.runtime_search_path)
    return list(dict.fromkeys([*kept, *added, *(f"$ORIGIN/{path}" for path in beside)]))


def _by_name(binaries: Sequence[Binary]) -> dict[str, Binary]:
    return {name: one for one in binaries for name in (one.name, one.soname)}


def _installed_folder(binary: Binary) -> str:
    return posixpath.dirname("/" + installed_path(binary.path))
