"""Adds wheels to a site on disk, and keeps what it and its published copy already have."""

import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from fatwheel.core.errors import FatwheelError, InputError
from fatwheel.core.progress import say
from fatwheel.core.storage import file_digest, replacing, write_if_changed
from fatwheel.core.web import Client
from fatwheel.provision.cache import locked
from fatwheel.publish.distributions import Distribution, refuse_changes
from fatwheel.publish.index.catalog import (
    CATALOG_NAME,
    METADATA_SUFFIX,
    Entry,
    entry_of,
    read_catalog,
    write_catalog,
)
from fatwheel.publish.index.pages import (
    LANDING_PAGE,
    is_landing_page,
    refuse_dropping,
    site_pages,
)
from fatwheel.publish.index.published import PublishedSite

_LOCK_NAME = ".fatwheel-index.lock"
_JEKYLL_FILES = ("index.md", "_config.yml")


@dataclass
class Site:
    folder: Path
    published: PublishedSite | None = None

    def check(self, files: Sequence[Distribution], *, linked: bool) -> None:
        """Writes nothing, and raises if adding the wheels among the files would lose anything."""
        new = [entry_of(file, None) for file in files if file.is_wheel]
        with self._locked() if (self.folder / _LOCK_NAME).exists() else nullcontext():
            entries = self._merged(new)
        if self.published:
            releases = {Version(file.version.public) for file in files}
            self.published.check(new, entries, releases)
            if not linked:
                self.published.check_room(entries, releases)

    def add(self, wheels: Sequence[Distribution], urls: Mapping[str, str]) -> list[Entry]:
        """Call `check` first. Wheels with an address in `urls` are linked, and the rest copied."""
        new = {wheel.name: wheel for wheel in wheels}
        with self._locked():  # another run may have added to the folder since `check`
            entries = self._merged(entry_of(wheel, urls.get(wheel.name)) for wheel in wheels)
            for entry in entries:
                if entry.url is None:
                    self._store(entry, new.get(entry.filename))
            write_if_changed(self.folder / CATALOG_NAME, write_catalog(entries))
            for path, text in site_pages(entries):
                write_if_changed(self.folder / path, text.encode())
            if not (switch := self.folder / ".nojekyll").exists():
                switch.touch()  # Pages, served from a branch, would otherwise run Jekyll
        return entries

    def names(self) -> set[str]:
        return {entry.filename for entry in (*self._served(), *self._on_disk())}

    def _locked(self) -> AbstractContextManager[object]:
        return locked(self.folder / _LOCK_NAME, f"another run that writes {self.folder}")

    def _merged(self, new: Iterable[Entry]) -> list[Entry]:
        on_disk, merged = self._on_disk(), dict[str, Entry]()
        for entry in (*self._served(), *on_disk, *new):
            first = merged.setdefault(entry.filename, entry)
            refuse_changes(
                {entry.filename: entry.sha256}, {first.filename: first.sha256}, "in the index"
            )
        entries = sorted(merged.values(), key=lambda e: (e.variant, e.version, e.filename))
        for path in self._others_files(entries, on_disk) if entries else ():
            message = f"{self.folder / path} is something else than a file of fatwheel's index"
            raise InputError(message, "move it away, or choose another folder")
        return entries

    def _served(self) -> list[Entry]:
        return (self.published and self.published.entries) or []

    def _on_disk(self) -> list[Entry]:
        if self.folder.is_file():
            raise InputError(f"{self.folder} is a file", "choose a folder")
        file = self.folder / CATALOG_NAME
        return read_catalog(file.read_bytes(), str(file)) if file.is_file() else []

    def _others_files(self, entries: Sequence[Entry], on_disk: Collection[Entry]) -> Iterator[str]:
        """Those that the site of `entries` would displace. The folder's catalog gives our own."""
        ours = {path for path, _ in site_pages(list(on_disk))} if on_disk else set()
        if not on_disk:  # a site that Jekyll makes, which ours would hide
            yield from (name for name in _JEKYLL_FILES if (self.folder / name).exists())
        for path, text in site_pages(entries):
            file = self.folder / path
            if file.exists() and (found := file.read_bytes()) != text.encode():
                if not (is_landing_page(found) if path == LANDING_PAGE else path in ours):
                    yield path
                refuse_dropping(found, entries, str(file))
        stored = {entry.filename for entry in on_disk if entry.url is None}
        for entry in entries:
            if entry.url is None and entry.filename not in stored:
                for path, sha256 in entry.files.items():
                    if (self.folder / path).exists() and file_digest(self.folder / path) != sha256:
                        yield path

    def _store(self, entry: Entry, wheel: Distribution | None) -> None:
        file = self.folder / entry.path
        if wheel:
            write_if_changed(self.folder / f"{entry.path}{METADATA_SUFFIX}", wheel.metadata)
            if file_digest(file) != entry.sha256:
                with replacing(file) as partial:
                    shutil.copyfile(wheel.path, partial)
        else:
            for path, sha256 in entry.files.items():
                self._keep(path, sha256)

    def _keep(self, path: str, sha256: str) -> None:
        file = self.folder / path
        if file_digest(file) == sha256:
            return
        if not self.published:
            fault = "has changed" if file.is_file() else "is missing"
            fix = "put it back, or name the published site, so that it is fetched from there"
            raise InputError(f"{file}, of an earlier release, {fault}", fix)
        url = self.published.address(path)
        say(f"keeping {path}")
        with replacing(file) as partial:
            Client().download(url, partial)
            if file_digest(partial) != sha256:
                message = f"{url} does not have the hash that its index gives"
                raise FatwheelError(message, "try again; if it stays so, restore that file")
