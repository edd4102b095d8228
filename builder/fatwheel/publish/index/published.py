"""The copy of a site that is being served. A 404 alone never shows that it is empty."""

import re
import secrets
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from packaging.version import Version

from fatwheel.core.errors import FatwheelError, UnavailableError
from fatwheel.core.findings import Finding
from fatwheel.core.progress import say
from fatwheel.core.web import Client
from fatwheel.publish.index.catalog import CATALOG_NAME, Entry, read_catalog
from fatwheel.publish.index.pages import LANDING_PAGE, is_landing_page, refuse_dropping
from fatwheel.publish.tags import release_tags

# Given the releases of the new site, yields the reasons to think that there was an older one.
History = Callable[[Collection[Version]], Iterable[str]]

_LONGEST_WAIT_SECONDS = 660  # GitHub Pages lets a cache keep a file for 600


@dataclass
class PublishedSite:
    url: str
    history: History
    first_release: Version | None = None  # the user says that the site starts with this version
    is_replaced_whole: bool = False
    room: int | None = None  # in bytes
    _start: float = field(default_factory=time.monotonic)

    @cached_property
    def entries(self) -> list[Entry] | None:
        content = self._fresh(CATALOG_NAME)
        return None if content is None else read_catalog(content, self.address(CATALOG_NAME))

    def address(self, path: str) -> str:
        return f"{self.url.rstrip('/')}/{quote(path)}"

    def check(
        self, new: Sequence[Entry], kept: Collection[Entry], releases: Collection[Version]
    ) -> None:
        """Raises unless a site of the `kept` wheels, `new` among them, can take its place.

        `releases` are those being added, whose wheels may be yet to be built.
        """
        projects = sorted({entry.page for entry in new}) if self.entries is None else []
        found = {path: self._fresh(path) for path in (LANDING_PAGE, *projects)}
        pages = {path: page for path, page in found.items() if page is not None}
        for path, page in pages.items():
            refuse_dropping(page, kept, self.address(path))
        if self.first_release in releases:
            return
        is_taken = LANDING_PAGE in pages and not is_landing_page(pages[LANDING_PAGE])
        override = f"pass --first-release {min(releases)} (in a workflow, set the"
        override += " repository variable FATWHEEL_FIRST_RELEASE to that)"
        if is_taken and (self.entries is None or self.is_replaced_whole):
            message = f"{self.url} serves another site, such as docs, which the index would replace"
            fix = f"serve the index elsewhere; or, to give that site up, {override}"
            raise FatwheelError(message, fix)
        if self.entries is None and LANDING_PAGE not in pages:  # no whole list of the wheels
            versions = {*releases, *(Version(entry.version.public) for entry in kept)}
            if reason := next(iter(self.history(versions)), None):
                message = f"{self.address(CATALOG_NAME)} does not exist, but {reason}"
                fix = f"mend the address or the site; or, if nothing was there, {override}"
                raise FatwheelError(message, fix)
            say(f"{self.url} has no index, so this is the first release there")

    def check_room(self, kept: Collection[Entry], releases: Collection[Version]) -> None:
        """A release that is yet to be built counts as large as the newest one."""
        sizes = Counter[Version]()
        for entry in (entry for entry in kept if entry.url is None):
            sizes[Version(entry.version.public)] += entry.size
        guess = sizes[max(sizes)] if sizes and not sizes.keys() >= set(releases) else 0
        if self.room and (size := sizes.total() + guess) > self.room:
            message = f"{self.url} may hold {self.room >> 20} MiB, and its wheels would come to"
            message += f" {size / (1 << 20):.0f}" + " if this release is like the last" * bool(
                guess
            )
            fix = "set `publish.files: github-release`; the earlier wheels stay where they are"
            raise FatwheelError(message, fix, [Finding("too-large", message, fix)])

    def _fresh(self, path: str) -> bytes | None:
        """A cache that ignores the query gives its copy's age, and is then waited out."""
        url = self.address(path)
        while True:
            with Client().open(f"{url}?fresh={secrets.token_hex(8)}", missing_ok=True) as answer:
                content = answer.content if answer.ok else None
            age, lifetime = _cache_times(answer.headers)
            waited = time.monotonic() - self._start
            if age <= waited + 1:  # an age is rounded to seconds
                return content
            pause = max(lifetime - age, 0) + 1
            if not lifetime or waited + pause > _LONGEST_WAIT_SECONDS:
                message = f"{url} comes from a cache, and is {age} seconds old"
                raise UnavailableError(message, "purge the cache, or give its origin's address")
            say(f"{url} comes from a cache; waiting {pause} s for a fresh copy")
            time.sleep(pause)


def tag_history(matrix_file: Path, patterns: Sequence[str]) -> History:
    def reasons(versions: Collection[Version]) -> Iterator[str]:
        for tag, version in release_tags(matrix_file, patterns or ["v*"]):
            if version not in versions and version.release <= max(versions).release:
                yield f"the release {tag} is tagged"

    return reasons


def _cache_times(headers: Mapping[str, str]) -> tuple[int, int]:
    """How long a shared cache has had a copy, and may have it (RFC 9111). 0 if that is not said."""

    def seconds(header: str, pattern: str) -> int:
        return int(found[1]) if (found := re.search(pattern, headers.get(header, ""))) else 0

    lifetime = seconds("Cache-Control", r"s-maxage=(\d+)") or seconds(
        "Cache-Control", r"max-age=(\d+)"
    )
    return seconds("Age", r"^\s*(\d+)"), lifetime
