"""Adds libraries, tag, version, requirements and build record to the project's own wheel."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from fatwheel import __version__
from fatwheel.audit.record import RECORD_NAME
from fatwheel.core.errors import BuildError, InputError
from fatwheel.core.findings import Finding
from fatwheel.distributions.archive import Member, dist_info_of, write_wheel
from fatwheel.distributions.contents import PythonPart
from fatwheel.plan.model import Wheel

_BINARY_NAME = re.compile(r"\.(so(\.[0-9]+)*|dylib|pyd|dll)$")
_NATIVE_MAGIC = (b"\x7fELF", b"\xcf\xfa\xed\xfe")


class Versioning(NamedTuple):
    dev_release: int | None = None
    with_variant: bool = True

    def of(self, own_wheel_name: str, wheel: Wheel) -> str:
        own = Version(own_wheel_name.split("-")[1])
        public = own.public
        if self.dev_release is not None:
            public = f"{public.partition('.dev')[0]}.dev{self.dev_release}"
        local = ".".join(filter(None, [wheel.variant if self.with_variant else "", own.local]))
        return str(Version(f"{public}+{local}" if local and not wheel.is_combined else public))


def merged(by_cell: Mapping[str, Mapping[str, Member]], fix: str) -> dict[str, Member]:
    """The files of the cells that share a wheel. They may share only equal ones."""
    found: dict[str, tuple[str, Member]] = {}
    for cell, members in by_cell.items():
        for path, member in members.items():
            first, other = found.setdefault(path, (cell, member))
            if first != cell and other.read() != member.read():
                message = f"{first} and {cell} give different files for {path}"
                raise BuildError(message, findings=[Finding("name-collision", message, fix)])
    return {path: member for path, (_, member) in found.items()}


def with_additions(own_wheel: PythonPart, additions: Mapping[str, Member]) -> dict[str, Member]:
    """For `libraries:`, where all native code is fatwheel's."""
    members = own_wheel.members
    if native := [name for name, member in members.items() if _is_native(name, member)]:
        raise BuildError(
            f"the project's own wheel holds undeclared native files: {', '.join(native)}",
            "turn its native build off with `build-env:`, or keep stale files out of the package",
        )
    if taken := sorted(members.keys() & additions.keys()):
        message = f"the project has a {taken[0]} of its own, which fatwheel's would replace"
        raise InputError(message, "rename one of them")
    return {**members, **additions}


def assemble(
    members: Mapping[str, Member], wheel: Wheel, version: str, record: bytes, folder: Path
) -> Path:
    members = with_version(members, version)
    dist_info = dist_info_of(members)
    metadata = members[f"{dist_info}/METADATA"].read()
    members[f"{dist_info}/METADATA"] = Member(_with_requirements(metadata, wheel.requires))
    members[f"{dist_info}/WHEEL"] = Member(_wheel_file(wheel))
    members[f"{dist_info}/{RECORD_NAME}"] = Member(record)
    file = folder / f"{dist_info.removesuffix('.dist-info')}-{wheel.tag}.whl"
    write_wheel(file, members)
    return file


def with_version(members: Mapping[str, Member], version: str) -> dict[str, Member]:
    """The same wheel under another version, in its folder names and its metadata."""
    old = dist_info_of(members).removesuffix(".dist-info")
    new = f"{old.rpartition('-')[0]}-{version}"
    versioned = (f"{old}.dist-info/", f"{old}.data/")
    renamed = {
        new + name.removeprefix(old) if name.startswith(versioned) else name: member
        for name, member in members.items()
    }
    metadata = renamed[f"{new}.dist-info/METADATA"].read()
    line = f"Version: {version}".encode()
    renamed[f"{new}.dist-info/METADATA"] = Member(
        re.sub(rb"(?m)^Version:[^\r\n]*", line, metadata, count=1)
    )
    return renamed


def _is_native(name: str, member: Member) -> bool:
    return bool(_BINARY_NAME.search(name)) or member.read().startswith(_NATIVE_MAGIC)


def _with_requirements(metadata: bytes, requirements: Sequence[str]) -> bytes:
    try:
        lines = "".join(f"Requires-Dist: {Requirement(text)}\n" for text in requirements).encode()
    except InvalidRequirement as error:
        raise InputError(f"`requires` in the matrix is not valid: {error}", "mend it") from error
    return re.sub(rb"(?m)^Version:.*\n", lambda match: match[0] + lines, metadata, count=1)


def _wheel_file(wheel: Wheel) -> bytes:
    lines = [
        "Wheel-Version: 1.0",
        f"Generator: fatwheel {__version__}",
        f"Root-Is-Purelib: {str(wheel.is_pure).lower()}",
        f"Tag: {wheel.tag}",
    ]
    return "".join(f"{line}\n" for line in lines).encode()
