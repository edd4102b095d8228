"""Other distributions' libraries. Only what each defines and needs is kept, in the user cache."""

import json
import re
import tempfile
from array import array
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from fatwheel.audit.archive import blocks_of, dist_info_of
from fatwheel.audit.binary import Binary, MalformedError
from fatwheel.audit.contents import headers_of, read_binary, read_library
from fatwheel.audit.index import Index, Release, remembered
from fatwheel.core.errors import InputError, UnavailableError
from fatwheel.core.progress import say

_LIBRARY = re.compile(r"(?i)\.(so(\.[0-9a-z]+)*|dylib|dll|pyd)$|\.framework/")


@dataclass(frozen=True)
class Distribution:
    title: str  # its name and version
    libraries: Mapping[str, int]  # their paths, with the bytes to fetch for each
    read: Callable[[str], Binary] = field(compare=False)
    requires: tuple[str, ...] = ()

    def find(self, name: str) -> str | None:
        """In any folder, since importing a distribution loads its libraries or adds their folder.

        A wheel has no links, so libfoo.so.1.2 may be all that there is of libfoo.so.1.
        """
        wanted = name.rpartition("/")[2].lower()
        files = sorted((path.rpartition("/")[2].lower(), path) for path in self.libraries)
        return next((path for file, path in files if f"{file}.".startswith(f"{wanted}.")), None)


def published(index: Index, release: Release) -> Distribution:
    title, key = (
        f"{release.file.partition('-')[0]} {release.version}",
        release.sha256 or release.url,
    )

    def list_files() -> bytes:
        with index.archive(release) as archive:
            metadata = headers_of(archive, f"{dist_info_of(archive)}/METADATA")
            entries = (one for one in archive.infolist() if _LIBRARY.search(one.filename))
            sizes = {one.filename: one.compress_size for one in entries}
        return json.dumps([sizes, metadata.get("requires-dist", [])]).encode()

    def fetch(path: str) -> Binary:
        with index.archive(release) as archive, tempfile.TemporaryFile() as copy:
            say(f"fetching {path} of {title} ({sizes[path] / 1e6:,.1f} MB)")
            copy.writelines(blocks_of(archive, archive.getinfo(path)))
            if not (binary := read_binary(copy, path)):
                raise MalformedError(f"{path} is no library")
            return binary

    sizes, requires = json.loads(remembered(key, list_files))
    return Distribution(
        title, sizes, lambda path: kept((key, path), partial(fetch, path)), tuple(requires)
    )


def installed(title: str, folder: Path) -> Distribution:
    sizes = {
        str(file): file.stat().st_size for file in folder.glob("*") if _LIBRARY.search(file.name)
    }

    def read(path: str) -> Binary:
        key = (path, sizes[path], Path(path).stat().st_ctime_ns)
        return kept(key, partial(read_file, Path(path)))

    return Distribution(title, sizes, read)


def read_file(file: Path) -> Binary:
    try:
        return read_library(file).binaries[0]
    except InputError as error:  # and no fault of the wheel
        raise UnavailableError(error.message) from error


def kept(key: object, read: Callable[[], Binary]) -> Binary:
    def describe() -> bytes:
        one = read()
        versions = list(one.export_versions.items())
        header = [one.path, one.soname, one.needed, versions, one.lists_all_exports]
        return json.dumps(header).encode() + b"\n" + array("q", one.exports).tobytes()

    header, _, exports = remembered(key, describe).partition(b"\n")
    path, soname, needed, versions, is_whole = json.loads(header)
    return Binary(
        path,
        0,
        soname=soname,
        needed=needed,
        exports=array("q", exports),
        export_versions=dict(versions),
        lists_all_exports=is_whole,
    )
