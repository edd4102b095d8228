"""The GitHub repository that the environment names, and its releases, through the REST API."""

import itertools
import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar

from fatwheel.core.errors import FatwheelError, InputError, UnavailableError
from fatwheel.core.progress import say
from fatwheel.core.storage import file_digest
from fatwheel.core.web import Client, Refused
from fatwheel.publish.distributions import refuse_changes

Resource = dict[str, Any]
_T = TypeVar("_T")
_PAGE_SIZE = 100
_BYTES = "application/octet-stream"
_WRITES_AN_HOUR = 500  # and a second between two, by GitHub's "Rate limits" and "Best practices"
_PAUSES = (2, 10, 30)  # seconds, before each repetition of a step that broke


class Repository:
    def __init__(self) -> None:
        name = variable(["GITHUB_REPOSITORY"], r"[\w.-]+/[\w.-]+", "owner/name")
        token = variable(["GITHUB_TOKEN", "GH_TOKEN"], r"[!-~]+", "a token for that repository")
        api = os.environ.get("GITHUB_API_URL") or "https://api.github.com"
        self.url = f"{api.rstrip('/')}/repos/{name}"
        self.client = Client(f"Bearer {token}")
        self._writes: deque[float] = deque(maxlen=_WRITES_AN_HOUR)  # when each ended

    def items(self, url: str, below: str = "", **filters: str) -> Iterator[Resource]:
        """`below` is the key that holds the list, if the answer is not the list itself."""
        for page in itertools.count(1):
            found = self.call("GET", url, params={**filters, "per_page": _PAGE_SIZE, "page": page})
            yield from (items := found[below] if below else found)
            if len(items) < _PAGE_SIZE:
                return

    def call(self, method: str, url: str, **options: Any) -> Any:
        """None for "no content", and for a 404 that `missing_ok` lets through."""
        headers = {"Accept": "application/vnd.github+json", **options.pop("headers", {})}
        if is_write := method != "GET":
            self._wait_for_turn()
        try:
            with self.client.open(url, method, headers=headers, **options) as answer:
                has_body = answer.ok and not (is_write and answer.status_code == 204)
                return answer.json() if has_body else None
        finally:
            self._writes.extend([time.monotonic()] * is_write)

    def _wait_for_turn(self) -> None:
        if not self._writes:
            return
        is_spent = len(self._writes) == _WRITES_AN_HOUR
        pause = max(self._writes[-1] + 1, self._writes[0] + 3600 * is_spent) - time.monotonic()
        if pause > 10:
            say(f"GitHub takes {_WRITES_AN_HOUR} writes an hour; waiting {pause:.0f} s")
        time.sleep(max(pause, 0))


def persistently(step: Callable[[], _T], before_repeating: Callable[[], object] = tuple) -> _T:
    """For a write that does no harm twice, once `before_repeating` has seen what became of it."""
    for pause in _PAUSES:
        try:
            return step()
        except (Refused, UnavailableError) as error:
            if isinstance(error, Refused) and error.status < HTTPStatus.INTERNAL_SERVER_ERROR:
                raise
            say(f"{error.message}; trying again in {pause} s")
        time.sleep(pause)
        before_repeating()
    return step()


def variable(names: list[str], pattern: str, meaning: str) -> str:
    value = next(filter(None, map(os.environ.get, names)), "").strip()
    if not re.fullmatch(pattern, value):
        state = "malformed" if value else "not set"
        raise InputError(f"{names[0]} is {state}", f"set it to {meaning}")
    return value


class GithubRelease:
    """A new release stays a draft until it has every file."""

    def __init__(self, tag: str, *, prerelease: bool, commit: str | None) -> None:
        """`commit` is where the tag is made, if the repository lacks it."""
        self._tag = tag
        self._target = {"target_commitish": commit} if commit else {}
        self._prerelease = prerelease
        self._api = Repository()
        self._releases = f"{self._api.url}/releases"
        self._look()

    def lacking(self, files: Mapping[str, Path]) -> list[str]:
        """The names to upload. One that is there with other bytes is an error."""
        whole = [a for name, a in self._known.items() if name in files and a["state"] == "uploaded"]
        published = {asset["name"]: self._hash_of(asset) for asset in whole}
        ours = {name: file_digest(files[name]) for name in published}
        refuse_changes(ours, published, f"in the GitHub release {self._tag}")
        lacking = [name for name in files if name not in published]
        if lacking and self._release and self._release.get("immutable"):
            message = f"the GitHub release {self._tag} is immutable, and lacks {lacking[0]}"
            raise FatwheelError(message, "raise the version, and leave its release a draft")
        return lacking

    def upload(self, name: str, file: Path) -> None:
        persistently(lambda: self._upload(name, file), self._look)

    def finish(self) -> dict[str, str]:
        """Make the release public, and give each asset's address, which a draft lacks."""
        if (release := self._release) and release["draft"]:
            persistently(lambda: self._api.call("PATCH", release["url"], json={"draft": False}))
        return {name: asset["browser_download_url"] for name, asset in self._assets().items()}

    def _look(self) -> None:
        releases = self._api.items(self._releases)  # the look-up by tag does not see drafts
        self._release = next((one for one in releases if one["tag_name"] == self._tag), None)
        self._known = self._assets()

    def _upload(self, name: str, file: Path) -> None:
        if not self.lacking({name: file}):  # it arrived, and the answer was lost
            return
        if self._release is None:
            self._release = self._create()
        if stump := self._known.pop(name, None):  # what a broken upload leaves
            self._api.call("DELETE", stump["url"])
        url = self._release["upload_url"].partition("{")[0]
        options = {"params": {"name": name}, "headers": {"Content-Type": _BYTES}}
        with file.open("rb") as body:
            stored = self._api.call("POST", url, data=body, **options)["name"]
        if stored != name:
            fix = "remove that asset, and set `publish.files: index`"
            raise FatwheelError(f"GitHub renamed {name} to {stored}, which installers reject", fix)

    def _create(self) -> Resource:
        fields = {"tag_name": self._tag, "name": self._tag, "prerelease": self._prerelease}
        release: Resource = self._api.call(
            "POST", self._releases, json={**fields, **self._target, "draft": True}
        )
        return release

    def _assets(self) -> dict[str, Resource]:
        assets = self._api.items(self._release["assets_url"]) if self._release else ()
        return {asset["name"]: asset for asset in assets}

    def _hash_of(self, asset: Resource) -> str:
        algorithm, _, digest = str(asset.get("digest")).partition(":")
        if algorithm == "sha256":
            return digest
        return self._api.client.sha256(asset["url"], headers={"Accept": _BYTES})
