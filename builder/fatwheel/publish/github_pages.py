"""The repository's Pages site, which each deployment replaces whole."""

import secrets
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from packaging.version import Version

from fatwheel.core.errors import FatwheelError, InputError, UnavailableError
from fatwheel.core.progress import say
from fatwheel.core.web import Client, Refused
from fatwheel.publish.github import Repository, Resource, persistently, variable
from fatwheel.publish.index.catalog import CATALOG_NAME
from fatwheel.publish.index.published import PublishedSite

ENVIRONMENT = "github-pages"
_ELSEWHERE = "set `ci.pages: false` and serve the index elsewhere"
_LARGEST_SITE = 1 << 30
# A deployment may take ten minutes, after waiting for a runner, and caches keep a file for ten.
_LOOKS, _SECONDS_BETWEEN_LOOKS = 180, 10


def pages_site(index_url: str | None, first_release: Version | None) -> PublishedSite:
    repository = Repository()
    url = str(_settings(repository)["html_url"])
    if index_url and _place(index_url) != _place(url):
        message = f"the index is said to be at {index_url}, but it would replace all of {url}"
        raise InputError(message, f"remove `publish.index-url`, or {_ELSEWHERE}")

    def history(_: Collection[Version]) -> Iterator[str]:
        for one in repository.items(f"{repository.url}/deployments", environment=ENVIRONMENT):
            states = {status["state"] for status in repository.items(one["statuses_url"])}
            if states & {"success", "inactive"}:
                yield f"a site was deployed there from {one['ref']}"

    return PublishedSite(url, history, first_release, is_replaced_whole=True, room=_LARGEST_SITE)


def deploy(workflow: Path, artifact: str, site: Path) -> str:
    """Have the workflow deploy this run's artifact of the site. Gives the address, once served.

    Pages reports success for a tag's deployment of a commit that it has seen, and keeps the old
    site (actions/deploy-pages#383). A branch's is always served, so the default branch's does it.
    """
    if not (site / CATALOG_NAME).is_file():
        raise InputError(f"{site} has no {CATALOG_NAME}", "run `fatwheel publish --pages` first")
    repository, catalog = Repository(), (site / CATALOG_NAME).read_bytes()
    url = str(_settings(repository)["html_url"])
    if _serves(url, catalog):
        return url
    run = variable(["GITHUB_RUN_ID"], "[0-9]+", "the run that has the artifact")
    branch = repository.call("GET", repository.url)["default_branch"]
    dispatches = f"{repository.url}/actions/workflows/{workflow.name}/dispatches"
    order = {"ref": branch, "inputs": {"run": run, "artifact": artifact}}
    persistently(lambda: repository.call("POST", dispatches, json=order))
    say(f"started {workflow.name} on {branch}; waiting until {url} serves this release")
    for _ in range(_LOOKS):
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        if _serves(url, catalog):
            return url
    fix = f"see the last run of {workflow.name}, then re-run this job"
    raise FatwheelError(f"{url} does not serve this release", fix)


def _serves(url: str, catalog: bytes) -> bool:
    address = f"{url.rstrip('/')}/{CATALOG_NAME}?fresh={secrets.token_hex(8)}"
    with suppress(Refused, UnavailableError), Client().open(address) as answer:
        return answer.content == catalog
    return False


def _settings(repository: Repository) -> Resource:
    settings: Resource | None = repository.call("GET", f"{repository.url}/pages", missing_ok=True)
    if settings is None:
        fix = f"set the source of Pages to GitHub Actions, or {_ELSEWHERE}"
        raise InputError("the repository has no Pages site", fix)
    url = settings["html_url"]
    if settings.get("build_type") != "workflow":
        message = f"{url} is served from a branch, and the index would replace it"
        fix = f"{_ELSEWHERE}; or, to give that site up, set the source of Pages to GitHub Actions"
        raise InputError(message, fix)
    if settings.get("public") is False:
        message = f"{url} is private, so neither installers nor the next release could read it"
        raise InputError(message, f"make it public, or {_ELSEWHERE}")
    return settings


def _place(url: str) -> str:
    return url.partition("://")[2].rstrip("/").lower()
