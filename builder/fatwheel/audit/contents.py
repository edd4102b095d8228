"""What a wheel or a library holds, read in one pass."""

import base64
import csv
import hashlib
import io
import re
import tempfile
import zipfile
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import IO

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from fatwheel.audit import device_code, elf, macho, pe
from fatwheel.audit.archive import (
    blocks_of,
    check_exists,
    dist_info_of,
    open_zip,
    read_text,
    refusing_damage,
)
from fatwheel.audit.binary import Binary, Image, MalformedError, Region, printable
from fatwheel.audit.record import BuildRecord, record_in
from fatwheel.audit.startup import cpu_uses
from fatwheel.core.errors import InputError
from fatwheel.core.versions import running_python, version_key
from fatwheel.platforms import PlatformTag, read_platform_tag

Headers = Mapping[str, list[str]]  # by their name in lower case
Reader = Callable[[Region, Binary], list[Image] | None]

_LONGEST_HEADERS = 1 << 20
_MOST_ROWS = 400_000
_MOST_MEMORY = 150 << 20
PYTHONS = (*(f"3.{n}" for n in range(9, 20)), *(f"3.{n}t" for n in range(13, 20)))
STRONG_HASHES = ("sha256", "sha384", "sha512")
_LIBRARY_NAME = re.compile(r"\.(so(\.[0-9]+)*|dylib|pyd)$")
_LINKER_SCRIPT = re.compile(rb"\b(INPUT|GROUP) ?\(")


@dataclass(frozen=True)
class RecordRow:
    digest: str
    size: str


@dataclass(frozen=True)
class WheelInfo:
    name: str  # normalised; this and the next two come from the file's name
    version: Version
    tags: frozenset[Tag]
    dist_info: str
    metadata: Headers
    wheel_file: Headers
    listed: Mapping[str, RecordRow] | None  # by RECORD
    record: BuildRecord | None
    actual: dict[str, RecordRow] = field(default_factory=dict)

    @property
    def requires_python(self) -> str:
        return self.metadata.get("requires-python", [""])[0]

    @property
    def pythons(self) -> list[str]:
        """The versions of CPython that can take it, the running one first."""
        versions = dict.fromkeys((running_python(), *PYTHONS))
        return [one for one in versions if suits_python(self.tags, self.requires_python, one)]

    @cached_property
    def platform_tags(self) -> list[PlatformTag]:
        return [read_platform_tag(text) for text in self.platforms]

    @property
    def platforms(self) -> list[str]:
        return sorted({tag.platform for tag in self.tags})


@dataclass(frozen=True)
class Contents:
    file: Path
    binaries: tuple[Binary, ...] = ()
    wheel: WheelInfo | None = None


@cache
def allows_python(requires_python: str, python: str) -> bool:
    """Whether any release of that Python meets it. Like pip, this ignores an invalid one."""
    try:
        allowed = SpecifierSet(requires_python)
    except InvalidSpecifier:
        return True
    return any(f"{python.removesuffix('t')}.{patch}" in allowed for patch in range(100))


@cache
def _python_tags(python: str) -> set[tuple[str, str]]:
    version, abi = version_key(python), f"cp{python.replace('.', '')}"
    name = abi.removesuffix("t")
    tags = (*cpython_tags(version, [abi], ["any"]), *compatible_tags(version, name, ["any"]))
    return {(tag.interpreter, tag.abi) for tag in tags}


def suits_python(tags: Iterable[Tag], requires_python: str, python: str) -> bool:
    has_tag = any((tag.interpreter, tag.abi) in _python_tags(python) for tag in tags)
    return has_tag and allows_python(requires_python, python)


def installed_path(member: str) -> str:
    """From site-packages."""
    path = re.sub(r"^[^/]+\.data/(plat|pure)lib/", "", member)
    return re.sub(r"^[^/]+\.data/(data/|(?=scripts/))", "../../../", path)


def calls_in_python(file: Path, names: Iterable[str]) -> set[str]:
    """Those of the names that stand in a wheel's Python code."""
    with open_zip(file) as archive:
        sources = (one for one in archive.infolist() if one.filename.endswith((".py", ".pth")))
        blocks = (block for source in sources for block in blocks_of(archive, source))
        return {name for block in blocks for name in names if name.encode() in block}


def read_library(file: Path) -> Contents:
    check_exists(file)
    with refusing_damage(file), file.open("rb") as stream:
        if binary := read_binary(stream, file.name):
            return Contents(file, (binary,))
    fix = "name a .whl or .tar.gz file, or an ELF, Mach-O or DLL file"
    raise InputError(f"{file} is not a wheel, an sdist or a shared library", fix)


def read_wheel(file: Path) -> Contents:
    with open_zip(file) as archive, ThreadPoolExecutor(1) as helper:
        wheel = _read_info(archive, file)
        binaries, memory = [], 0
        for entry in (entry for entry in archive.infolist() if not entry.is_dir()):
            with refusing_damage(f"{printable(entry.filename)} in {file}"):
                binary = _read_member(archive, entry, wheel, helper)
            if binary:
                binaries.append(binary)
                if (memory := memory + binary.memory) > _MOST_MEMORY:
                    raise MalformedError("its libraries name implausibly many symbols")
    return Contents(file, tuple(binaries), wheel)


def _read_info(archive: zipfile.ZipFile, file: Path) -> WheelInfo:
    try:
        name, version, _, tags = parse_wheel_filename(file.name)
    except InvalidWheelFilename as error:
        raise InputError(
            str(error), "give the wheel back the name that it was built with"
        ) from error
    folder = dist_info_of(archive)
    metadata, wheel_file = (headers_of(archive, f"{folder}/{n}") for n in ("METADATA", "WHEEL"))
    listed = _listing(read_text(archive, f"{folder}/RECORD"))
    record = record_in(archive, file)
    return WheelInfo(name, version, tags, folder, metadata, wheel_file, listed, record)


def headers_of(archive: zipfile.ZipFile, name: str) -> Headers:
    if (text := read_text(archive, name)) is None:
        raise MalformedError(f"it has no {name}")
    headers: dict[str, list[str]] = {}
    block = re.split(r"\r?\n\r?\n", text, maxsplit=1)[0][:_LONGEST_HEADERS]
    for key, value in re.findall(r"(?m)^([\w-]+):(.*)", block):
        headers.setdefault(key.lower(), []).append(printable(value.strip()))
    return headers


def _listing(text: str | None) -> dict[str, RecordRow] | None:
    if text is None:
        return None
    if text.count("\n") + text.count("\r") > _MOST_ROWS:
        raise MalformedError("its RECORD is implausibly long")
    try:
        rows = ([*row, "", ""] for row in csv.reader(io.StringIO(text, newline="")) if row)
        return {row[0]: RecordRow(row[1].rstrip("="), row[2]) for row in rows}
    except csv.Error:
        return None


def _read_member(
    archive: zipfile.ZipFile, entry: zipfile.ZipInfo, wheel: WheelInfo, helper: ThreadPoolExecutor
) -> Binary | None:
    """Notes its hash. A native file goes through a nameless scratch file, to be parsed."""
    listed = (wheel.listed or {}).get(entry.filename)
    algorithm = listed.digest.partition("=")[0] if listed else ""
    digest = hashlib.new(algorithm if algorithm in STRONG_HASHES else "sha256")
    blocks = blocks_of(archive, entry)
    reader = _reader_for(entry.filename, first := next(blocks, b""))
    with tempfile.TemporaryFile() if reader else io.BytesIO() as copy:
        consumers = (digest.update, copy.write) if reader else (digest.update,)
        _overlap(first, blocks, lambda block: [each(block) for each in consumers], helper)
        path, follow = printable(entry.filename), not all(t.is_local for t in wheel.platform_tags)
        binary = read_binary(copy, path, follow_code=follow) if reader else None
    text = base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
    wheel.actual[entry.filename] = RecordRow(f"{digest.name}={text}", str(entry.file_size))
    return binary


def _overlap(
    first: bytes,
    rest: Iterator[bytes],
    consume: Callable[[bytes], object],
    helper: ThreadPoolExecutor,
) -> None:
    """The helper consumes each block while the next is unpacked. Neither step holds the GIL."""
    consume(first)
    block = next(rest, b"")
    while block:
        consuming = helper.submit(consume, block)
        try:
            block = next(rest, b"")
        finally:
            consuming.result()


def _reader_for(path: str, start: bytes) -> Reader | None:
    if start.startswith(elf.MAGIC):
        return elf.read_elf
    if macho.is_macho(start):
        return macho.read_macho
    if start.startswith(pe.MAGIC) and path.lower().endswith((".dll", ".pyd")):
        return pe.read_pe
    if start.startswith(device_code.FATBIN):
        return lambda file, binary: device_code.read_fatbins(file, binary.device)
    if start.startswith((device_code.PLAIN, device_code.COMPRESSED)):
        return lambda file, binary: device_code.read_bundles(file, binary.device)
    if _LIBRARY_NAME.search(path) and not _LINKER_SCRIPT.search(start[:1024]):
        raise MalformedError("it is named like a library, and has no ELF, Mach-O or PE header")
    return None


def read_binary(stream: IO[bytes], path: str, *, follow_code: bool = False) -> Binary | None:
    """None for a file that is not native."""
    size = stream.seek(0, io.SEEK_END)
    if not (reader := _reader_for(path, Region(stream, 0, size).peek(0, 1024))):
        return None
    binary = Binary(path, size)
    images = reader(Region(stream, 0, size), binary) or []
    if follow_code and binary.is_library:
        binary.cpu_uses = [use for image in images for use in cpu_uses(image)]
    binary.exports = array("q", sorted(binary.exports))
    binary.imports = list(dict.fromkeys(binary.imports))
    return binary
