"""HTTP for indexes, releases and downloads. No message from here holds a secret."""

import hashlib
import itertools
import re
import shutil
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter

from fatwheel import __version__
from fatwheel.core.credentials import MASK, masked_message
from fatwheel.core.errors import FatwheelError, UnavailableError
from fatwheel.core.progress import say

_RESUME = "mend that and run the same command again; it goes on where it stopped"
_SECONDS = 120
_LONGEST_REASON = 400
_MARKUP = re.compile(r"<style.*?</style>|<!DOCTYPE[^>]*>|</?\w+>|[\x00-\x1f]", re.S)
_HEADERS = {
    "User-Agent": f"fatwheel/{__version__}",
    "Cache-Control": "no-cache",
    "Accept-Encoding": "identity",  # files are hashed as they arrive
}
# A write that may have arrived is not repeated here: its sender looks what became of it.
_RETRIES = urllib3.Retry(
    total=3, other=0, backoff_factor=0.5, allowed_methods=["GET"], respect_retry_after_header=False
)
_PASSING_FAULTS = (500, 502, 503, 504)
_RETRIES_AFTER_FAULT, _RETRIES_AT_LIMIT = 3, 6  # from a minute, six doublings outlast an hour
_LONGEST_PAUSE_SECONDS = 3700


class Refused(FatwheelError):
    """The server answered, with an error."""

    rule = "refused"

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message, _RESUME)
        self.status = status


class Client:
    """Its methods pass their options on to requests."""

    def __init__(self, authorization: str = "", password: str = "", **options: Any) -> None:
        """The options are for every request."""
        self._options = {"auth": self._authorize, "stream": True, "timeout": _SECONDS, **options}
        self._authorization = authorization
        self._secrets = [one for one in (authorization.partition(" ")[2], password) if one]

    @contextmanager
    def open(
        self, url: str, method: str = "GET", *, missing_ok: bool = False, **options: Any
    ) -> Iterator[requests.Response]:
        if not url.startswith(("http://", "https://")):
            raise FatwheelError(f"{url!r} is not an http or https address", "mend the index")
        options = self._options | options
        with self.talking_to(url), _session() as session:
            for tries in itertools.count():
                with session.request(method, url, **options) as response:
                    if (pause := _pause_after(response, tries)) is None:
                        if not (missing_ok and response.status_code == HTTPStatus.NOT_FOUND):
                            self.require_success(response, f"{method} {url}")
                        yield response
                        return
                say(f"{url} answered with {response.status_code}; trying again in {pause:.0f} s")
                time.sleep(pause)
                if "data" in options:
                    options["data"].seek(0)

    def sha256(self, url: str, **options: Any) -> str:
        with self.open(url, **options) as response:
            stream: Any = response.raw
            return hashlib.file_digest(stream, "sha256").hexdigest()

    def download(self, url: str, file: Path) -> None:
        with self.open(url) as response, file.open("wb") as output:
            shutil.copyfileobj(response.raw, output)

    @contextmanager
    def talking_to(self, url: str) -> Iterator[None]:
        try:
            yield
        except (requests.RequestException, urllib3.exceptions.HTTPError, UnicodeError) as error:
            message = f"no whole answer from {url}: {self._safe(str(error))}"
            raise UnavailableError(message, _RESUME) from None

    def require_success(self, response: requests.Response, doing: str) -> None:
        if not HTTPStatus.OK <= (status := response.status_code) < HTTPStatus.MULTIPLE_CHOICES:
            detail = self._safe(f"{response.reason} {response.content.decode(errors='replace')}")
            raise Refused(status, f"{doing} was answered with {status}: {detail}")

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """As `auth`, it outranks .netrc, and is dropped on a redirect to another server."""
        if self._authorization:
            request.headers["Authorization"] = self._authorization
        return request

    def _safe(self, text: str) -> str:
        """Servers echo requests, and logs are public."""
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        return " ".join(_MARKUP.sub(" ", masked_message(text)).split())[:_LONGEST_REASON]


def _pause_after(response: requests.Response, tries: int) -> float | None:
    """Seconds until the request may be repeated, by GitHub's "Best practices". None for never.

    One that met a rate limit was not carried out, so it is repeated even if it is a write.
    """
    status, headers = response.status_code, response.headers
    is_spent = headers.get("X-RateLimit-Remaining") == "0"
    is_limited = status == HTTPStatus.TOO_MANY_REQUESTS or (
        status == HTTPStatus.FORBIDDEN
        and (is_spent or "Retry-After" in headers or b"rate limit" in response.content.lower())
    )
    is_passing = status in _PASSING_FAULTS and response.request.method == "GET"
    if tries >= (_RETRIES_AT_LIMIT if is_limited else _RETRIES_AFTER_FAULT * is_passing):
        return None
    pause = (60.0 if is_limited else 0.5) * 2.0**tries
    with suppress(ValueError, urllib3.exceptions.InvalidHeader):
        if "Retry-After" in headers:
            pause = _RETRIES.parse_retry_after(headers["Retry-After"])
        elif is_spent:
            pause = max(int(headers.get("X-RateLimit-Reset", "")) - time.time(), 0) + 1
    return pause if pause <= _LONGEST_PAUSE_SECONDS else None


def _session() -> requests.Session:
    session = requests.Session()
    session.headers.update(_HEADERS)
    trusted = ssl.get_default_verify_paths()  # the machine's, where a company's own authority is
    session.verify = trusted.cafile or trusted.capath or True
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=_RETRIES))
    return session
