"""Chooses the packages to import and the libraries to load, and has the probe do it."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fatwheel.audit.binary import Binary
from fatwheel.audit.contents import installed_path
from fatwheel.backends import find_gpus
from fatwheel.core.findings import Finding
from fatwheel.facts.runtimes import TORCH, backend_of_library, is_driver, provider_of
from fatwheel.provision.packages import closure
from fatwheel.smoke.environment import Environment
from fatwheel.smoke.runtime import is_carried_by_torch

NOT_LOADED = "not-loaded"  # for want of something that the wheel rightly leaves out


@dataclass(frozen=True)
class Library:
    binary: Binary
    needs: list[str]  # from outside the wheel, directly or not

    @property
    def installed_path(self) -> str:
        return installed_path(self.binary.path)

    @property
    def module(self) -> str:
        name = re.sub(r"\.[^/]*$", "", self.installed_path).replace("/", ".")
        return name if self.binary.is_module else ""


def packages_of(members: Iterable[str]) -> list[str]:
    """The outermost packages and modules. What lies within a package is for it to import."""
    sources = {path for path in map(installed_path, members) if path.endswith(".py")}
    names = set()
    for parts in (path.removesuffix(".py").split("/") for path in sources):
        outer = (parts[:depth] for depth in range(1, len(parts)))
        name = next((one for one in outer if f"{'/'.join(one)}/__init__.py" in sources), parts)
        if all(part.isidentifier() and not part.endswith("__") for part in name):
            names.add(".".join(name))
    return sorted(names)


def libraries_of(binaries: Sequence[Binary]) -> list[Library]:
    """Copies that auditwheel or delocate made are bound along with the library that needs them."""
    needed = {name.rpartition("/")[2] for binary in binaries for name in binary.needed}
    inside = _by_name(binaries)
    return [
        Library(binary, _needed_from_outside(binary, inside))
        for binary in binaries
        if binary.is_library
        and not (binary.name in needed and re.search(r"\.(dy)?libs/", binary.path))
    ]


def loading_findings(
    packages: Sequence[str],
    libraries: Sequence[Library],
    binaries: Sequence[Binary],
    environment: Environment,
) -> Iterator[Finding]:
    folders = {(environment.site / installed_path(one.path)).parent for one in binaries}
    needs = {name for library in libraries for name in library.needs}
    is_carried = any(is_carried_by_torch(name, environment.site) for name in needs)
    request = {
        "packages": packages,
        "torch": TORCH in map(provider_of, needs) or is_carried,
        "folders": sorted(map(str, filter(Path.is_dir, folders))),
        "libraries": [
            {"module": library.module, "file": str(environment.site / library.installed_path)}
            for library in libraries
        ],
    }
    files = (environment.folder / "request.json", environment.folder / "results.json")
    files[0].write_text(json.dumps(request), encoding="utf-8")
    probe = Path(__file__).with_name("probe.py")
    outcome = environment.run([str(environment.python), "-I", str(probe), *map(str, files)])
    if outcome.failure:
        message = f"the process that loads its libraries {outcome.failure}"
        yield Finding("load-failed", message, "see its output", notes=(outcome.tail,))
        return
    results = files[1].read_text(encoding="utf-8")
    failures = [text.replace(f"{environment.site}{os.sep}", "") for text in json.loads(results)]
    for library, failure in zip(libraries, failures[len(packages) :], strict=True):
        if failure:
            fix = "`fatwheel audit` shows what it needs"
            yield _finding(library.binary.path, failure, fix, library.needs)
    for name, failure in zip(packages, failures, strict=False):
        if failure:
            fix = "mend the package, or add what it imports to the project's dependencies"
            yield _finding(f"the package {name}", failure, fix, needs)


def _finding(subject: str, failure: str, fix: str, needs: Iterable[str]) -> Finding:
    found = re.search(r"(lib[^\s:/]+): cannot open shared", failure)
    absent = found[1] if found else ""
    if re.search("DLL load failed|Could not find module", failure) and not find_gpus():
        absent = next(filter(is_driver, needs), "")  # Windows does not say which is missing
    if (backend := backend_of_library(absent)) and is_driver(absent):
        message = f"{subject} was not loaded: it needs {backend.vendor}'s driver"
        return Finding(NOT_LOADED, message, "test it on a machine with a GPU", "warning")
    if provider_of(absent):
        message = f"{subject} was not loaded: fatwheel found no {absent}"
        return Finding(NOT_LOADED, message, "install it, or list its package in `smoke.requires`")
    return Finding("load-failed", f"{subject} does not load: {failure}", fix)


def _by_name(binaries: Sequence[Binary]) -> dict[str, Binary]:
    """Under the names that another library may ask for."""
    return {name.rpartition("/")[2]: one for one in binaries for name in (one.path, one.soname)}


def _needed_from_outside(binary: Binary, inside: Mapping[str, Binary]) -> list[str]:
    """The libraries beyond the wheel that it needs, by itself or through those within."""

    def needs(name: str) -> list[str]:
        return held.needed if (held := inside.get(name.rpartition("/")[2])) else []

    names = closure(binary.needed, needs)
    return [name for name in names if name.rpartition("/")[2] not in inside]
