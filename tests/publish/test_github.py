"""Releases and deployments against a GitHub that limits, fails and loses answers."""

import itertools
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from fatwheel.core import web
from fatwheel.core.errors import FatwheelError, UnavailableError
from fatwheel.publish import github as releases
from fatwheel.publish import github_pages
from fatwheel.publish.github import GithubRelease
from support.github_api import REPOSITORY, GithubApi
from support.releases import serve_application
from support.repositories import serve

pytestmark = pytest.mark.quick

UPLOAD = ("POST", "uploads/0")


@pytest.fixture
def clock(monkeypatch):
    """Time passes only in sleeping."""
    clock = SimpleNamespace(now=0, start=int(time.time()))
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    clock.monotonic, clock.time = lambda: clock.now, lambda: clock.start + clock.now
    for module in (releases, github_pages, web):
        monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.fixture
def github(clock, monkeypatch):
    api = GithubApi("token")
    with serve_application(api) as api.url:
        monkeypatch.setenv("GITHUB_API_URL", api.url)
        monkeypatch.setenv("GITHUB_REPOSITORY", REPOSITORY)
        monkeypatch.setenv("GITHUB_TOKEN", "token")
        yield api


@pytest.fixture
def publish(github, tmp_path):
    def run(count=1):
        release = GithubRelease("v1", prerelease=False, commit=None)
        (file := tmp_path / "file").write_bytes(b"whole")
        for number in range(count):
            release.upload(f"{number}.whl", file)
        assert len(release.finish()) == count
        assert [one["draft"] for one in github.releases] == [False]
        assert set(github.assets.values()) == {b"whole"}

    return run


def once(request, answer):
    answers = [answer]
    return lambda *asked: answers.pop() if answers and asked == request else None


def test_writes_keep_a_second_apart_and_within_the_hourly_limit(
    github, clock, publish, monkeypatch
):
    monkeypatch.setattr(releases, "_WRITES_AN_HOUR", 50)
    times = []
    github.answer_first = lambda method, _: times.append(clock.now) if method != "GET" else None
    publish(101)
    assert len(times) == 103
    assert min(later - one for one, later in itertools.pairwise(times)) == 1
    assert {later - one for one, later in zip(times, times[50:], strict=False)} == {3600}


@pytest.mark.parametrize("limited", [UPLOAD, ("GET", "releases")])
@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (403, {"Retry-After": "200"}, 200),
        (429, {"Retry-After": "200"}, 200),
        (403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "{reset}"}, 900),
        (403, {}, 60),
        (429, {"Retry-After": "soon"}, 60),
    ],
)
def test_a_rate_limit_is_waited_out(github, clock, publish, limited, status, headers, seconds):
    headers = {name: text.format(reset=clock.start + 900) for name, text in headers.items()}
    message = {"message": "You have exceeded a secondary rate limit"}
    github.answer_first = once(limited, (status, headers, message))
    publish()
    assert seconds <= clock.now <= seconds + 3


@pytest.mark.parametrize(
    ("answer", "tries"),
    [
        ((403, {}, {"message": "Resource not accessible by integration"}), 1),
        ((429, {"Retry-After": "86400"}, b""), 1),
        ((429, {}, b""), 7),
        ((502, {}, b""), 4),
    ],
)
def test_a_lasting_refusal_ends_in_an_error(github, publish, answer, tries):
    github.answer_first = lambda *asked: asked == UPLOAD and answer
    with pytest.raises(web.Refused, match=str(answer[0])):
        publish()
    assert github.requests.count(UPLOAD) == tries
    assert github.releases[0]["draft"]


@pytest.mark.parametrize("write", [("POST", "releases"), UPLOAD, ("PATCH", "releases/0")])
@pytest.mark.parametrize("when", ["answer_first", "answer_after"])
@pytest.mark.parametrize("answer", [(502, {}, b""), (200, {}, b"")], ids=["failed", "empty"])
def test_a_write_that_breaks_takes_effect_once(github, publish, write, when, answer):
    setattr(github, when, once(write, answer))
    publish()
    assert github.uploaded == ["0.whl"]


def test_the_stump_of_a_broken_upload_is_replaced(github, publish):
    github.fail_on, github.answer_after = "0.whl", once(UPLOAD, (502, {}, b""))
    publish()


@pytest.mark.parametrize("status", [200, 204])
def test_an_empty_answer_is_no_empty_list(github, publish, status):
    github.answer_first = lambda *_: (status, {}, b"")
    with pytest.raises(UnavailableError, match="no whole answer"):
        publish()


def test_a_deployment_passes_only_once_the_new_site_is_served(github, tmp_path, monkeypatch):
    def deploy():
        return github_pages.deploy(Path("deploy.yml"), "site-2", tmp_path)

    monkeypatch.setenv("GITHUB_RUN_ID", "7")
    (tmp_path / "fatwheel-index.json").write_text("new")
    (served := tmp_path / "served/fatwheel-index.json").parent.mkdir()
    served.write_text("old")
    orders = []
    github.workflows, github.on_dispatch = {"deploy.yml": "active"}, orders.append
    with serve(served.parent) as pages:
        github.pages = {"html_url": f"{pages.url}/", "build_type": "workflow"}
        with pytest.raises(FatwheelError, match="does not serve this release"):
            deploy()
        assert orders == [{"ref": "main", "inputs": {"run": "7", "artifact": "site-2"}}]
        served.unlink()
        github.on_dispatch = lambda _: served.write_text("new")
        assert deploy() == f"{pages.url}/"
