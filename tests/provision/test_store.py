"""Downloading, verifying and installing, against a conda channel on loopback, with faults."""

import os
import random
import signal
import subprocess
import sys
import time

import pytest

from fatwheel.compile.housekeeping import remove_abandoned_builds
from fatwheel.core.errors import InputError, UnavailableError
from fatwheel.provision import Toolchains, cache_folder
from fatwheel.provision.lockfile import read_lock, render_lock
from fatwheel.provision.model import Need
from fatwheel.provision.packages import Package, Request, conda_request
from fatwheel.provision.store import Store
from support import missing
from support.projects import fatwheel
from support.repositories import add_conda_package, withdraw_conda_package

GET_HELLO = "from fatwheel.provision import Toolchains; print(Toolchains(None).tool('hello'))"
NOISE = random.Random(0).randbytes(300_000)


def add_hello(channel, version="1"):
    files = {"bin/hello": f"#!/bin/sh\necho {version}\n".encode(), "share/noise": NOISE}
    return add_conda_package(channel.folder, "hello", version, files, depends=["extra"])


@pytest.fixture
def hello(channel):
    add_conda_package(channel.folder, "extra", "1", {"bin/extra": b"", "share/extra": b""})
    return add_hello(channel)


def greeting(lock=None, **options):
    program = Toolchains(lock, **options).tool("hello")
    assert (program.parents[1] / "share/noise").read_bytes() == NOISE
    assert program.with_name("extra").exists()
    assert os.access(program, os.X_OK)
    return program.read_text().split()[-1]


def start(script=GET_HELLO):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", script], text=True, **pipes)


def prune(*words):
    return fatwheel("toolchain", "prune", *words, cwd=cache_folder().parents[1], expect=0).out


def forget_trees():
    for tree in cache_folder().glob("trees/*"):
        tree.rename(cache_folder().parent / tree.name)


def write_lock(path):
    request = conda_request("tool-hello", "hello")
    pins = {(request.source, request.name): Toolchains(None).store.resolve(request)}
    path.write_text(render_lock(pins))
    return path


@pytest.mark.quick
def test_a_second_use_asks_the_server_nothing(channel, hello, capsys):
    assert greeting() == "1"
    assert "downloading hello 1 (0.3 MB)" in capsys.readouterr().err
    add_hello(channel, "2")
    channel.requested.clear()
    assert greeting() == "1"
    assert (channel.requested, capsys.readouterr().err) == ([], "")


@pytest.mark.quick
def test_offline_works_from_the_cache_and_only_from_it(channel, hello, monkeypatch):
    monkeypatch.setenv("FATWHEEL_OFFLINE", "1")
    with pytest.raises(UnavailableError, match="not in the cache, and fatwheel is offline"):
        greeting()
    assert channel.requested == []
    monkeypatch.setenv("FATWHEEL_OFFLINE", "0")
    greeting()
    forget_trees()
    channel.requested.clear()
    assert greeting(offline=True) == "1"
    assert channel.requested == []


@pytest.mark.quick
def test_headers_leave_out_what_only_a_build_needs(channel, hello):
    store = Toolchains(None).store
    request = conda_request("parts", "hello", build_only=("extra",))
    folder = store.install(request, Need.HEADERS).folder
    assert not any("extra" in path for path in channel.requested)
    assert store.state(request) == "headers"
    assert store.install(request, Need.BUILD).folder == folder
    assert sorted(path.name for path in folder.glob("bin/*")) == ["extra", "hello"]
    assert store.state(request) == "ready"


def test_an_unknown_package_and_a_dead_server_are_explained(channel, hello):
    with pytest.raises(UnavailableError, match="could not find absent in conda-forge"):
        Toolchains(None).tool("absent")
    with pytest.raises(UnavailableError, match="hello has no goodbye"):
        Toolchains(None).tool("goodbye", "hello")
    (hello.parent / "repodata.json").write_text("{")
    prune("--all")
    with pytest.raises(UnavailableError, match="could not read the index"):
        greeting()


@pytest.mark.quick
def test_a_download_with_the_wrong_hash_is_not_kept(hello):
    good = hello.read_bytes()
    hello.write_bytes(good[:-1])
    with pytest.raises(UnavailableError, match="arrived with sha256"):
        greeting()
    assert not [*cache_folder().glob("trees/*"), *cache_folder().glob("downloads/*/hello*")]
    hello.write_bytes(good)
    assert greeting() == "1"


@pytest.mark.quick
def test_a_corrupt_cached_download_is_fetched_again(hello):
    greeting()
    forget_trees()
    next(cache_folder().glob("downloads/*/hello*")).write_bytes(b"rotten")
    with pytest.raises(UnavailableError, match="damaged in the cache"):
        greeting(offline=True)
    assert greeting() == "1"


@pytest.mark.quick
def test_a_corrupt_record_of_the_last_choice_is_made_again(hello):
    greeting()
    next(cache_folder().glob("resolved/*")).write_text('{"format": 1, "sour')
    assert greeting() == "1"


@pytest.mark.quick
def test_a_withdrawn_package_is_replaced_unless_it_is_locked(channel, hello, tmp_path):
    lock = write_lock(tmp_path / "fatwheel.lock")
    greeting()
    forget_trees()
    next(cache_folder().glob("downloads/*/hello*")).unlink()
    withdraw_conda_package(hello)
    add_hello(channel, "2")
    os.utime(hello.parent / "repodata.json", (time.time() + 9,) * 2)  # the server counts seconds
    with pytest.raises(
        UnavailableError, match=r"no longer serves hello-1-0\.tar\.bz2, and the lock"
    ):
        greeting(lock)
    assert greeting() == "2"


@pytest.mark.parametrize("how", ["SIGKILL", "SIGINT"])
def test_a_process_stopped_while_downloading(how, channel, hello):
    channel.stall_on = hello.name
    # A test run in the background passes an ignored SIGINT on to its children.
    script = f"import signal; signal.signal(2, signal.default_int_handler); {GET_HELLO}"
    with start(script) as process:
        assert channel.stalled.wait(60)
        process.send_signal(signal.Signals[how])
        assert process.wait(20) != 0
    assert not list(cache_folder().glob("trees/*"))
    channel.stall_on = None
    assert greeting() == "1"
    assert not list(cache_folder().glob("scratch/*"))


@pytest.mark.parametrize(
    ("headers_first", "victim"),
    [
        (False, "store._write_receipts"),
        (False, "store._move_into_place"),
        (True, "store.move_into"),
        (True, "store._write_receipts"),
    ],
)
def test_a_process_killed_while_installing(headers_first, victim, hello):
    request = conda_request("tool-hello", "hello", build_only=("extra",))
    store = Toolchains(None).store
    store.install(request, Need.HEADERS if headers_first else Need.BUILD)
    if not headers_first:
        forget_trees()
    script = f"""if True:
        import os
        from fatwheel.provision import Toolchains, store
        from fatwheel.provision.packages import conda_request
        {victim} = lambda *_: os.kill(os.getpid(), 9)
        Toolchains(None).store.install(conda_request("tool-hello", "hello", build_only=("extra",)))
    """
    with start(script) as process:
        assert process.wait(60) == -signal.SIGKILL
    assert store.state(request) != "ready"
    assert (store.install(request).folder / "share/extra").exists()
    assert greeting() == "1"
    assert not list(cache_folder().glob("scratch/*"))


def test_two_processes_share_one_download(channel, hello):
    channel.stall_on = hello.name
    with start() as first:
        assert channel.stalled.wait(60)
        with start() as second:
            assert "waiting for another fatwheel process" in second.stderr.readline()
            channel.resume.set()
            assert first.communicate()[0] == second.communicate()[0] != ""
    assert (first.returncode, second.returncode) == (0, 0)
    assert sum(path.endswith(hello.name) for path in channel.requested) == 1


@pytest.mark.parametrize("kilobytes", [200, 500], ids=["downloading", "unpacking"])
def test_a_full_disk(kilobytes, hello):
    namespace = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*namespace, "true"], capture_output=True).returncode:
        missing("a mount namespace")
    cache_folder().parent.mkdir()
    script = f"""
        mount -t tmpfs -o size={kilobytes}k none "$FATWHEEL_CACHE_DIR" || exit
        "$0" -c "$1" && exit 1
        mount -o remount,size=9m "$FATWHEEL_CACHE_DIR" && "$("$0" -c "$1")"
    """
    command = [*namespace, "sh", "-c", script, sys.executable, GET_HELLO]
    done = subprocess.run(command, capture_output=True, text=True)
    assert f"the disk that holds {cache_folder()} is full" in done.stderr
    assert done.stdout == "1\n"


@pytest.mark.quick
def test_a_cache_that_cannot_be_used_is_named(hello, tmp_path, monkeypatch):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(UnavailableError, match="cannot write the toolchain cache"):
        greeting()
    monkeypatch.setenv("FATWHEEL_CACHE_DIR", str(tmp_path / f"ab{os.pathsep}c"))
    with pytest.raises(InputError, match=f"holds '{os.pathsep}'"):
        greeting()


def test_prune_goes_by_last_use_and_keeps_locked_downloads(hello, tmp_path):
    def age_everything():
        for path in cache_folder().glob("*/**/*"):
            os.utime(path, (time.time() - 40 * 24 * 3600,) * 2)

    greeting()
    age_everything()
    greeting()
    assert "removed" not in prune()
    age_everything()
    assert "removed" not in prune("--days", "60")
    lock = write_lock(tmp_path / "fatwheel.lock")
    assert "removed tool-hello" in prune()
    assert greeting(lock, offline=True) == "1"

    prune("--all")
    left = [path for path in cache_folder().rglob("*") if path.is_file()]
    assert [path.name for path in left if path.parent.name != "locks"] == []


def test_the_users_files_in_the_named_folder_outlive_every_tidying(hello, tmp_path):
    folders = ["builds", "downloads", "python", "ccache", "scratch", "trees", "resolved", "locks"]
    mine = [tmp_path / "cache" / folder / "me@home/notes" for folder in [*folders, "indexes"]]
    for file in mine:
        file.parent.mkdir(parents=True)
        file.write_text("mine")
        os.utime(file.parent, (0, 0))
    greeting()
    remove_abandoned_builds()
    prune()
    assert "removed tool-hello" in prune("--all")
    assert {file.read_text() for file in mine} == {"mine"}


def test_naming_the_folder_that_dir_prints_gives_the_same_cache(tmp_path):
    def folder(named):
        variables = {"FATWHEEL_CACHE_DIR": str(named)}
        return fatwheel("toolchain", "dir", cwd=tmp_path, env=variables, expect=0).out.strip()

    assert folder(tmp_path) == str(tmp_path / "fatwheel-cache")
    for named in (tmp_path, ""):
        assert folder(folder(named)) == folder(named)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "has format 2, and this fatwheel reads format 1"),
        ('"format": 1', '"formal": 1', "lacks 'format'"),
        ('"sources"', "<<<<<<<", "not a lock file"),
        ('"sources"', '"sources": {}, "sources"', "has 'sources' twice"),
        ('"file": "', '"file": "../', "not a plain name"),
        ('"sha256": "', '"sha256": "0', "no valid sha256"),
        ('"name": "hello"', '"name": 7', "not a lock file"),
    ],
)
def test_a_bad_lock_file_is_refused(old, new, message, hello, tmp_path):
    lock = write_lock(tmp_path / "fatwheel.lock")
    lock.write_text(lock.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        read_lock(lock)


@pytest.mark.quick
def test_a_tree_that_headers_need_nothing_of_is_not_damaged(tmp_path):
    package = Package("a", "1", "main", "a.deb", "0" * 64, 1)
    request = Request("debian", "a", ("a",), build_only=("*",))
    store = Store(tmp_path, {("debian", "a"): (package,)}, offline=True)
    assert not store.install(request, Need.HEADERS).folder.exists()
    store.verify()
