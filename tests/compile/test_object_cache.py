"""ccache across checkouts, and a real Redis as its remote storage."""

import socket
import subprocess
from contextlib import contextmanager

import pytest

from fatwheel.provision import cache_folder
from support import system_program
from support.builds import compiled, package, the_wheel, wait_until, with_own_mounts
from support.projects import Project
from support.samples import CPU_ONLY, CUDA, ROCM, THREE_BACKENDS

MANY = package({f"csrc/unit{n}.c": f"int unit{n};\n" for n in range(4)})


def build(folder, files, *words, **env):
    """The progress and the wheel of a build in a new checkout."""
    project = Project(folder).write(files)
    said = project.run("build", *words, env=env, expect=0).err
    return said, the_wheel(project).read_bytes()


@pytest.mark.parametrize(("cell", "objects"), [(ROCM, 4), (CUDA, 2)])
def test_another_checkout_compiles_nothing(tmp_path, cell, objects):
    said, wheel = build(tmp_path / "one", THREE_BACKENDS, "--cell", cell)
    assert len(compiled(said)) == objects
    said, again = build(tmp_path / "deeper/in é two", THREE_BACKENDS, "--cell", cell)
    assert (compiled(said), again) == ([], wheel)
    assert f"{objects} from ccache" in said

    # Another machine keeps its toolchains in another folder, too.
    script = f"""
        mkdir ../fatwheel-cache && mount --bind '{cache_folder()}' ../fatwheel-cache
        FATWHEEL_CACHE_DIR=../fatwheel-cache build --cell {cell} --build-dir ../build
    """
    elsewhere = Project(tmp_path / "three").write(THREE_BACKENDS)
    assert f"{objects} from ccache" in with_own_mounts(elsewhere, script)
    assert the_wheel(elsewhere).read_bytes() == wheel


def test_a_checkout_with_another_header_gets_its_own_object(tmp_path):
    _, first = build(tmp_path / "one", CPU_ONLY)
    said, second = build(tmp_path / "two", {**CPU_ONLY, "csrc/answer.h": "#define ANSWER 7\n"})
    assert compiled(said) == ["csrc/answer.c"] and second != first
    said, third = build(tmp_path / "three", CPU_ONLY)
    assert (compiled(said), third) == ([], first)


def test_an_object_that_a_new_header_outdates_is_replaced(tmp_path):
    source = '#if __has_include("new.h")\nint with_new;\n#endif\nint always;\n'
    files = package({"csrc/unit.c": source})
    _, first = build(tmp_path / "one", files)
    said, second = build(tmp_path / "two", {**files, "csrc/new.h": ""})
    assert compiled(said) == ["csrc/unit.c"] and second != first
    said, third = build(tmp_path / "three", {**files, "csrc/new.h": ""})
    assert (compiled(said), third) == ([], second)


def test_an_empty_cache_is_filled_without_being_asked(tmp_path):
    first, _ = build(tmp_path / "one", MANY, "--verbose")
    second, _ = build(tmp_path / "two", MANY, "--verbose")
    assert [said.count("read_only_direct=true") for said in (first, second)] == [0, 4]
    assert "4 from ccache" in second


def test_ccache_is_pinned_like_a_compiler(project):
    project.write(CPU_ONLY).run("toolchain", "install", expect=0)
    project.run("toolchain", "lock", "--offline", expect=0)
    assert '"name": "ccache"' in (project.folder / "fatwheel.lock").read_text()


def test_a_damaged_cache_only_costs_time(tmp_path):
    _, wheel = build(tmp_path / "one", CPU_ONLY)
    for file in (tmp_path / "ccache").rglob("*"):
        if file.is_file():
            content = file.read_bytes()
            file.write_bytes(content[:-20] + bytes(20))
    said, again = build(tmp_path / "two", CPU_ONLY)
    assert (compiled(said), again) == (["csrc/answer.c"], wheel)


@contextmanager
def own_port():
    """Nothing else can take the port meanwhile, and nobody answers on it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder, holder.getsockname()[1]


@pytest.fixture
def redis(tmp_path):
    log = tmp_path / "redis.log"
    log.touch()
    with own_port() as (_, port):
        options = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", "--logfile", log]
        with subprocess.Popen([system_program("redis-server"), *options], cwd=tmp_path) as server:
            try:
                wait_until(lambda: "Ready to accept" in log.read_text() or server.poll())
                yield server, f"redis://127.0.0.1:{port}"
            finally:
                server.kill()


def test_machines_share_objects_through_redis_until_it_dies(tmp_path, redis):
    server, address = redis

    def build_on(machine):
        local = str(tmp_path / f"{machine}-ccache")
        # The usual tenth of a second to connect is too little on a busy machine.
        remote = f"{address} connect-timeout=30000"
        return build(tmp_path / machine, MANY, CCACHE_DIR=local, CCACHE_REMOTE_STORAGE=remote)

    said, wheel = build_on("first")
    assert len(compiled(said)) == 4
    said, again = build_on("second")
    assert (compiled(said), again) == ([], wheel)
    assert "does not answer" not in said
    server.kill()
    server.wait()
    said, again = build_on("third")
    assert (len(compiled(said)), again) == (4, wheel)
    assert said.count("remote storage does not answer") == 1


def test_a_server_that_never_answers_is_given_up(tmp_path):
    with own_port() as (holder, port):
        holder.listen(100)
        remote = f"redis://127.0.0.1:{port} operation-timeout=200"
        said, _ = build(tmp_path / "one", MANY, "-j", "1", CCACHE_REMOTE_STORAGE=remote)
        holder.setblocking(False)
        holder.accept()[0].close()
        with pytest.raises(BlockingIOError):  # one wait, and not one for each file
            holder.accept()
    assert len(compiled(said)) == 4
    assert "remote storage does not answer" in said
