"""Uploads through twine, which knows PyPI's address, .pypirc, keyrings and trusted publishing."""

import base64
import contextlib
import io
import logging
import os
from collections.abc import Iterator, Sequence
from functools import partial
from http import HTTPStatus
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

import requests
from twine.exceptions import NonInteractive, TwineException
from twine.package import PackageFile
from twine.repository import TEST_WAREHOUSE, WAREHOUSE, WAREHOUSE_WEB
from twine.settings import Settings
from unearth.collector import IndexHTMLParser

from fatwheel.core.errors import InputError
from fatwheel.core.web import Client, Refused
from fatwheel.publish.distributions import Distribution, refuse_changes

_CREDENTIALS = "set TWINE_PASSWORD to an API token, and TWINE_USERNAME for another server than PyPI"


class PackageIndex:
    def __init__(self, upload_url: str | None, check_url: str | None) -> None:
        with _twine_errors():
            self._settings = Settings(
                repository_name=os.environ.get("TWINE_REPOSITORY") or "pypi",
                repository_url=upload_url or os.environ.get("TWINE_REPOSITORY_URL"),
                username=os.environ.get("TWINE_USERNAME") or None,
                password=os.environ.get("TWINE_PASSWORD") or None,  # an unset secret is empty
                cacert=os.environ.get("TWINE_CERT"),
                non_interactive=True,
                disable_progress_bar=True,
            )
        self._url = _without_password(str(self._settings.repository_config["repository"]))
        self._simple = (check_url or _simple_index_of(self._url)).rstrip("/")
        is_one_host = urlsplit(self._simple).hostname == urlsplit(self._url).hostname
        private = partial(Client, verify=self._settings.cacert, cert=self._settings.client_cert)
        self._client = private if is_one_host else partial(Client)

    def lacking(self, files: Sequence[Distribution]) -> list[Distribution]:
        """The files to upload. One that is there with other bytes is an error."""
        with _twine_errors():  # metadata that twine refuses must not stop an upload halfway
            for file in files:
                PackageFile.from_filename(str(file.path), None)
        page = f"{self._simple}/{files[0].project}/"
        reader, links = self._links(page)
        published = {
            f.name: _hash_at(links[f.name], page, reader) for f in files if f.name in links
        }
        refuse_changes({file.name: file.sha256 for file in files}, published, f"on {page}")
        return [file for file in files if file.name not in published]

    def log_in(self) -> Client:
        with _twine_errors():
            user, password = self._settings.username or "", self._settings.password or ""
        encoded = base64.b64encode(f"{user}:{password}".encode()).decode()
        return self._client(f"Basic {encoded}", password)

    def upload(self, file: Distribution) -> None:
        client = self.log_in()
        with (
            _twine_errors(),
            client.talking_to(self._url),
            contextlib.closing(self._settings.create_repository()) as repository,
        ):
            response = repository.upload(PackageFile.from_filename(str(file.path), None))
        client.require_success(response, f"the upload of {file.name}")

    def _links(self, page: str) -> tuple[Client, dict[str, str]]:
        """A private index wants the credentials for reading too."""
        reader = self._client()
        try:
            return reader, _read_links(page, reader)
        except Refused as error:
            if error.status not in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise
        reader = self.log_in()
        return reader, _read_links(page, reader)


def _read_links(page: str, reader: Client) -> dict[str, str]:
    parser, hooks = IndexHTMLParser(), {"response": _stay_on_server}
    with reader.open(page, missing_ok=True, headers={"Accept": "text/html"}, hooks=hooks) as answer:
        parser.feed(answer.content.decode(errors="replace") if answer.ok else "")
    urls = [urljoin(answer.url, one["href"]) for one in parser.anchors if one.get("href")]
    return {unquote(urlsplit(url).path.rpartition("/")[2]): url for url in urls}


def _stay_on_server(response: requests.Response, **_: object) -> None:
    """Some servers answer for a project that they lack with a redirect to PyPI's."""
    target = urljoin(response.url, response.headers.get("Location", ""))
    if response.is_redirect and urlsplit(target).netloc != urlsplit(response.url).netloc:
        response.status_code = HTTPStatus.NOT_FOUND


def _hash_at(link: str, page: str, reader: Client) -> str:
    url, fragment = urldefrag(link)
    if fragment.startswith("sha256="):
        return fragment.removeprefix("sha256=").lower()
    return (reader if urlsplit(url)[:2] == urlsplit(page)[:2] else Client()).sha256(url)


def _simple_index_of(upload_url: str) -> str:
    for upload_host, web_host in ((WAREHOUSE, WAREHOUSE_WEB), (TEST_WAREHOUSE, TEST_WAREHOUSE)):
        if upload_url.startswith(upload_host):
            return f"{web_host}simple"
    return f"{upload_url.rstrip('/')}/simple"


def _without_password(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


@contextlib.contextmanager
def _twine_errors() -> Iterator[None]:
    """twine also prints and logs what servers say, which is not ours to pass on unseen."""
    logging.getLogger("twine").setLevel(logging.CRITICAL)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    except NonInteractive:
        raise InputError("there are no credentials for the upload", _CREDENTIALS) from None
    except TwineException as error:
        raise InputError(f"twine: {error}", "mend that and run the command again") from None
