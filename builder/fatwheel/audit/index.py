"""Wheels on a package index: which there are, and as little of each as a question needs.

pip could only download whole wheels, and torch's come to gigabytes. Its settings still apply.
"""

import ast
import io
import json
import os
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import Tag, parse_tag, sys_tags
from packaging.utils import canonicalize_name
from packaging.version import Version

from fatwheel.audit.archive import open_zip, open_zip_stream
from fatwheel.audit.contents import allows_python, suits_python
from fatwheel.core import process
from fatwheel.core.errors import InputError, UnavailableError
from fatwheel.core.progress import say
from fatwheel.core.storage import file_digest, fingerprint, read_memo, write_memo
from fatwheel.core.versions import running_python
from fatwheel.platforms import (
    PLATFORMS,
    Platform,
    PlatformTag,
    host_platform_name,
    read_platform_tag,
)
from fatwheel.provision import cache_folder

if TYPE_CHECKING:
    from unearth import PackageFinder

_LAYOUT = 1  # raise it when the same key would give other bytes
_FRESH_SECONDS = 24 * 3600  # of a project's list of files
_SMALLEST_RANGE, _LARGEST_RANGE = 1 << 17, 8 << 20
_CHECK_INDEX = "check the name, pip's index and the network"


def remembered(key: object, make: Callable[[], bytes], seconds: float = float("inf")) -> bytes:
    """From the user cache, unless it is older than that. A read-only cache only costs time."""
    file = cache_folder() / "indexes" / "wheels" / fingerprint(_LAYOUT, key)
    if (content := read_memo(file)) is None or time.time() - file.stat().st_mtime >= seconds:
        content = make()
        with suppress(OSError):
            write_memo(file, content)
            file.touch()
    return content


@dataclass(frozen=True)
class Release:
    """One file of an index."""

    file: str
    version: str
    url: str
    sha256: str
    requires_python: str
    is_yanked: bool

    @property
    def tags(self) -> frozenset[Tag]:
        """None for an sdist."""
        is_wheel = self.file.endswith(".whl")
        return parse_tag("-".join(self.file[:-4].split("-")[-3:])) if is_wheel else frozenset()


@dataclass(frozen=True)
class Target:
    """The kind of machine that wheels are chosen for."""

    platform: PlatformTag
    python: str

    @staticmethod
    def of(platform: Platform, python: str) -> "Target":
        return Target(read_platform_tag(platform.installable_tags()[0]), python)

    def takes(self, release: Release) -> bool:
        """Of any age of its system, since a wheel's users may have a newer one than it asks."""
        own = self.platform
        if not release.tags:
            return allows_python(release.requires_python, self.python)
        return any(
            tag.text == "any"
            or (tag.system == own.system and own.cpus[0] in tag.cpus and tag.is_musl == own.is_musl)
            for tag in (read_platform_tag(one.platform) for one in release.tags)
        ) and suits_python(release.tags, release.requires_python, self.python)

    def needs(self, requirement: Requirement, extras: tuple[str, ...] = ("",)) -> bool:
        assert self.platform.system
        facts = self.platform.system.markers_for(self.python, self.platform.cpus[0])
        marker = requirement.marker
        return not marker or any(marker.evaluate(facts | {"extra": one}) for one in extras)


class Index:
    def __init__(self, url: str = "", *, offline: bool) -> None:
        """Without `url`, those that pip is configured with."""
        self.url, self.offline = url, offline
        self._asked: dict[tuple[str, float], list[Release] | UnavailableError] = {}

    def releases(self, wanted: Requirement, target: Target) -> list[Release]:
        """Oldest first, and of one version the best last. sdists are among them."""
        name, here = canonicalize_name(wanted.name), _tags_of_this_machine()
        is_pinned = any(one.operator in ("==", "===") for one in wanted.specifier)
        for seconds in [float("inf")] if self.offline else [_FRESH_SECONDS, 0]:
            files = self._files(name, seconds)
            near = set(wanted.specifier.filter({one.version for one in files}, prereleases=True))
            files = [one for one in files if one.version in near and target.takes(one)]
            files = [one for one in files if is_pinned or not one.is_yanked]
            admitted = set(wanted.specifier.filter({one.version for one in files}))
            if found := [one for one in files if one.version in admitted]:
                break
        return sorted(
            found, key=lambda r: (Version(r.version), bool(r.tags), bool(r.tags & here), r.file)
        )

    def wheels(self, wanted: Requirement, target: Target) -> list[Release]:
        return [one for one in self.releases(wanted, target) if one.tags]

    def _files(self, name: str, seconds: float) -> list[Release]:
        if (name, seconds) not in self._asked:
            try:
                self._asked[name, seconds] = self._list_files(name, seconds)
            except UnavailableError as error:  # remembered, so that many libraries wait only once
                self._asked[name, seconds] = error
        if isinstance(found := self._asked[name, seconds], UnavailableError):
            raise found
        return found

    def _list_files(self, name: str, seconds: float) -> list[Release]:
        def ask() -> bytes:
            with self._online(f"the list of {name}'s files") as finder:
                packages = finder.find_all_packages(name, allow_yanked=True)
                if not (rows := [astuple(_release(one)) for one in packages]):
                    raise UnavailableError(f"no index that answers has {name}", _CHECK_INDEX)
            return json.dumps(rows).encode()

        names = ("INDEX_URL", "EXTRA_INDEX_URL", "NO_INDEX", "FIND_LINKS", "CONFIG_FILE")
        key = (name, self.url or [os.environ.get(f"PIP_{one}") for one in names])
        return [Release(*row) for row in json.loads(remembered(key, ask, seconds))]

    @contextmanager
    def archive(self, release: Release) -> Iterator[zipfile.ZipFile]:
        """Only the parts that are read are fetched, where the server can give parts."""
        with self._online(release.file) as finder:
            remote = _RemoteFile(finder.session, release.url)
            with (
                open_zip_stream(remote, release.file)
                if remote.size
                else open_zip(self.download(release))
            ) as archive:
                yield archive

    def download(self, release: Release) -> Path:
        file = (
            cache_folder()
            / "downloads"
            / (release.sha256 or fingerprint(release.url))
            / release.file
        )
        if file.is_file() and release.sha256 in (file_digest(file), ""):
            return file
        with self._online(release.file) as finder:
            from unearth import Link
            from unearth.preparer import download_link

            if not (link := Link(release.url)).is_file:
                say(f"downloading {release.file}")
            hashes = {"sha256": [release.sha256]} if release.sha256 else None
            file.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
                got = download_link(finder.session, link, Path(scratch), hashes)
                return got.replace(file) if got.is_relative_to(scratch) else got

    @contextmanager
    def _online(self, what: str) -> Iterator["PackageFinder"]:
        if self.offline:
            raise UnavailableError(f"{what} is not in the cache", "run once without --offline")
        from unearth.errors import UnpackError
        from unearth.preparer import HTTPErrors

        faults: tuple[type[Exception], ...] = (*HTTPErrors, UnpackError, ValueError, InputError)
        try:
            yield self._finder
        except faults as error:
            reason = error.message if isinstance(error, InputError) else str(error)
            raise UnavailableError(f"could not get {what}: {reason}", _CHECK_INDEX) from error

    @cached_property
    def _finder(self) -> "PackageFinder":
        import logging
        import ssl

        from unearth import PackageFinder
        from unearth.auth import MultiDomainBasicAuth
        from unearth.fetchers import PyPIClient

        logging.getLogger("unearth").setLevel(logging.ERROR)  # of each index that lacks a project
        pip = _pip_settings()
        usual = [
            pip.get("index-url", "https://pypi.org/simple"),
            *pip.get("extra-index-url", "").split(),
        ]
        if pip.get("no-index", "").lower() in ("1", "y", "yes", "t", "true", "on"):
            usual = []
        urls, links = ([self.url], []) if self.url else (usual, pip.get("find-links", "").split())
        session: Any = PyPIClient(
            trusted_hosts=pip.get("trusted-host", "").split(),
            verify=ssl.create_default_context(cafile=pip["cert"]) if pip.get("cert") else True,
            proxy=pip.get("proxy") or None,
            timeout=60,
            follow_redirects=True,
        )
        session.auth = MultiDomainBasicAuth(prompting=False, index_urls=urls)
        links = [link for link in links if "://" in link or Path(link).exists()]
        return PackageFinder(session, index_urls=urls, find_links=links, ignore_compatibility=True)


def published_wheel(
    text: str, index: Index, platform: str | None = None, python: str | None = None
) -> Path:
    """The file of NAME==VERSION, by default for this machine and this Python."""
    try:
        wanted = Requirement(text)
    except InvalidRequirement as error:
        raise InputError(f"{text} is neither a file nor NAME==VERSION", "mend it") from error
    platform, python = platform or host_platform_name(), python or running_python()
    if platform not in PLATFORMS:
        raise InputError(f"fatwheel does not know {platform}", "pass --platform")
    if wheels := index.wheels(wanted, Target.of(PLATFORMS[platform], python)):
        return index.download(wheels[-1])
    message = f"the index has no wheel of {wanted} for {platform} and Python {python}"
    raise InputError(message, "name another version, platform or Python")


@cache
def _tags_of_this_machine() -> frozenset[Tag]:
    return frozenset(sys_tags())


def _pip_settings() -> dict[str, str]:
    lines = process.run([sys.executable, "-m", "pip", "config", "list"]).stdout.splitlines()
    rows = dict(line.split("=", 1) for line in lines if "=" in line)
    return {
        key.removeprefix(section): ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")  # the last counts
        for key, value in rows.items()
        if key.startswith(section)
    }


def _release(package: Any) -> Release:
    """Its address is kept without credentials, which the session adds again."""
    link = package.link
    (sha256,) = (link.hash_option or {}).get("sha256", [""])
    is_safe = sha256.isalnum() or not sha256
    if not is_safe or Path(link.filename).name != link.filename:
        raise ValueError(f"{link.filename!r} or its hash is not valid")
    url, is_yanked = link.split_auth()[1].partition("#")[0], link.is_yanked
    return Release(
        link.filename, package.version, url, sha256, link.requires_python or "", is_yanked
    )


class _RemoteFile(io.RawIOBase):
    """Ranges grow for as long as they follow each other. `size` is 0 if the server has none."""

    def __init__(self, session: Any, url: str) -> None:
        self._session, self._url = session, url
        self._position = self._start = 0
        self._window = b""
        with session.get_stream(url, headers={"Range": "bytes=0-0"}) as answer:
            answer.raise_for_status()
            total = answer.headers.get("Content-Range", "").rpartition("/")[2]
        self.size = int(total) if total.isdecimal() else 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = max(0, offset + (0, self._position, self.size)[whence])
        return self._position

    def readinto(self, buffer: Any, /) -> int:
        if self._position >= self.size:
            return 0
        if not 0 <= (within := self._position - self._start) < len(self._window):
            grown = min(2 * within, _LARGEST_RANGE) if within == len(self._window) else 0
            length = max(grown, _SMALLEST_RANGE)
            self._start = min(self._position, max(0, self.size - _SMALLEST_RANGE))
            last = min(self._start + length, self.size) - 1
            answer = self._session.get(self._url, headers={"Range": f"bytes={self._start}-{last}"})
            self._window, within = answer.raise_for_status().content, self._position - self._start
        part = memoryview(self._window)[within : within + len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)
