"""Lets code from a new gcc share an old libstdc++.so, as a torch extension must.

Red Hat's toolsets link the few symbols that the old library lacks statically. This makes the same
kind of archive from any gcc's libstdc++.a: every symbol that the manylinux policy lets a library
import is turned from a definition into a reference. So there is still one std::cout, one locale
and one set of exception types in the process.
"""

import io
import re
import struct
from collections.abc import Iterator
from pathlib import Path

from fatwheel.plan.model import ToolchainSpec
from fatwheel.platforms import read_platform_tag
from fatwheel.platforms.manylinux import policy_of
from fatwheel.provision.host import hermetic_environment, run
from fatwheel.provision.store import START_AFRESH, Store

_ARCHIVE = "libstdc++_nonshared.a"
_SYMBOL = struct.Struct("<IBBHQQ")  # name, binding and type, visibility, section, value, size
_GLOBAL = 0x10
_AR_MAGIC_SIZE, _AR_HEADER_SIZE = 8, 60


def archive_of_newer_symbols(
    store: Store, programs: Path, libraries: Path, spec: ToolchainSpec
) -> Path:
    """`programs` is what the names of gcc's binutils start with."""

    def tool(name: str, *arguments: str | Path) -> str:
        command = [f"{programs}-{name}", *arguments]
        return run(command, "prepare libstdc++", START_AFRESH, hermetic_environment())

    def build(folder: Path) -> None:
        exports = tool("nm", "--dynamic", "--defined-only", _find(libraries, "libstdc++.so"))
        policy = policy_of(read_platform_tag(spec.platform.wheel_tag(spec.manylinux, None)))
        versioned = re.findall(r"(\S+)@@((?:GLIBCXX|CXXABI)_[\d.]+)$", exports, re.M)
        importable = {name.encode() for name, one in versioned if policy.allows_version(one)}
        archive = bytearray(_find(libraries, "libstdc++.a").read_bytes())
        for member in _members(memoryview(archive)):
            _undefine(member, importable)
        (folder / _ARCHIVE).write_bytes(archive)
        tool("ranlib", "-D", folder / _ARCHIVE)

    return store.derive(f"libstdcxx-{spec.manylinux}", libraries, build) / _ARCHIVE


def _find(libraries: Path, name: str) -> Path:
    """Older packages and cross compilers keep it beside the sysroot."""
    target = libraries.parents[3] / libraries.parent.name
    folders = (libraries, target / "lib", target / "lib64", target / "sysroot" / "lib")
    return next((f / name for f in folders if (f / name).exists()), libraries / name)


def _members(archive: memoryview) -> Iterator[memoryview]:
    offset = _AR_MAGIC_SIZE
    while offset < len(archive):
        size = int(bytes(archive[offset + 48 : offset + 58]))
        member = archive[offset + _AR_HEADER_SIZE :][:size]
        if bytes(member[:4]) == b"\x7fELF":
            yield member
        offset += _AR_HEADER_SIZE + size + size % 2


def _undefine(member: memoryview, names: set[bytes]) -> None:
    from elftools.elf.elffile import ELFFile

    elf = ELFFile(io.BytesIO(member))
    for table in elf.iter_sections("SHT_SYMTAB"):
        strings = elf.get_section(table["sh_link"]).data()
        for offset in range(
            table["sh_offset"], table["sh_offset"] + table["sh_size"], _SYMBOL.size
        ):
            name, info, _, section, _, _ = _SYMBOL.unpack_from(member, offset)
            if section and info >= _GLOBAL and strings[name : strings.index(0, name)] in names:
                _SYMBOL.pack_into(member, offset, name, _GLOBAL | info & 0xF, 0, 0, 0, 0)
