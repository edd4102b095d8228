"""The lock file holds, or the command stops. The wheel indexes here are servers on loopback."""

import hashlib
import json
import os
import sys

import pytest

from fatwheel.core.errors import InputError
from fatwheel.provision import Toolchains
from fatwheel.provision.lockfile import read_lock
from fatwheel.provision.pinning import add_pins, requests_of, requests_of_runners
from fatwheel.provision.python_headers import package_requests
from support.made_wheels import pack
from support.projects import PACKAGE, PYPROJECT
from support.repositories import serve

HEADERS = ("check", "--level", "headers")  # the small torch has no libraries
PYTHON = f"3.{sys.version_info.minor}"
TAG = f"cp3{sys.version_info.minor}-cp3{sys.version_info.minor}-manylinux_2_28_x86_64"


@pytest.fixture
def index(tmp_path, monkeypatch):
    with serve(tmp_path / "index") as server:
        monkeypatch.setenv("FATWHEEL_TORCH_INDEX", server.url)
        monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/simple")
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        for name in ("PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS"):
            monkeypatch.delenv(name, raising=False)
        yield server


def torch_files(version):
    return {
        "torch/version.py": f"__version__ = '{version}'\n",
        "torch/include/release.h": f"#define PATCH {version.partition('+')[0].split('.')[2]}\n",
    }


def add_torch(index, version, **more):
    folder = index.folder / version.partition("+")[2] / "torch"
    return pack(folder, torch_files(version) | more, TAG, version, name="torch")


def write(project, library="", source="", top="", targets="{cpu: }"):
    matrix = f"""
        schema: 1
        {top}
        ci: {{python: "{PYTHON}"}}
        targets: {targets}
        libraries: {{demo.ops: {{sources: ops.cpp, {library}}}}}
        """
    return project.write({**PACKAGE, "build_matrix.yaml": matrix, "ops.cpp": source})


def with_torch(project, patch, **options):
    source = f"#include <release.h>\n#if PATCH != {patch}\n#error another torch\n#endif\n"
    return write(project, "kind: torch, module: false", source, 'torch: "2.13"', **options)


def pins(project):
    return json.loads((project.folder / "fatwheel.lock").read_text())["sources"]


def edit_lock(project, old, new):
    lock = project.folder / "fatwheel.lock"
    assert old in lock.read_text()
    lock.write_text(lock.read_text().replace(old, new))


@pytest.mark.parametrize("command", ["check", "build", "toolchain install"])
def test_pins_for_another_kind_of_machine_stop_the_command(project, command):
    write(project).run("toolchain", "lock", expect=0)
    edit_lock(project, "linux-64", "linux-aarch64")
    assert "lock file does not pin gcc-13" in project.run(*command.split(), expect=3).text
    assert project.run("toolchain", "list", "--json").json["cells"][0]["state"] == "unavailable"
    assert "lock file does not pin gcc-13" in project.run("doctor", expect=0).out


def test_what_the_matrix_gains_later_needs_pins_too(project):
    write(project).run("toolchain", "lock", expect=0)
    write(project, "kind: python", "#include <Python.h>\n")
    assert f"does not pin python-{PYTHON}" in project.run("check", expect=3).text
    project.run("toolchain", "lock", expect=0)
    project.run("check", expect=0)


def test_the_machines_of_the_workflows_are_pinned_for(project):
    platforms = "{cpu: {platforms: [linux-aarch64, macos-arm64]}}"
    plan = write(project, "kind: python", targets=platforms).plan()
    toolchains = Toolchains(None)
    here = {r.name for cell in plan.cells for r in requests_of(plan, cell, toolchains)}
    there = {r.name for cell in plan.cells for r in requests_of_runners(plan, cell, toolchains)}
    assert there - here == {
        "gcc-14-aarch64-glibc2.28.linux-aarch64",
        *(f"tool-ccache.{subdir}" for subdir in ("linux-64", "linux-aarch64", "osx-arm64")),
    }


def test_torch_is_pinned_against_a_newer_release_and_the_installed_one(project, index):
    wheel = add_torch(index, "2.13.1+cpu")
    with_torch(project, 1).run("toolchain", "lock", expect=0)
    ((pin,),) = pins(project)["pytorch"].values()
    assert (pin["version"], pin["file"]) == ("2.13.1+cpu", wheel.name)
    assert pin["sha256"] == hashlib.sha256(wheel.read_bytes()).hexdigest()
    assert "127.0.0.1" not in json.dumps(pins(project))
    add_torch(index, "2.13.2+cpu")
    project.run("toolchain", "install", expect=0)
    project.run(*HEADERS, "--offline", expect=0)
    project.run("toolchain", "lock", "--upgrade", expect=0)
    assert "another torch" in project.run("check", expect=1).text


def test_a_torch_with_other_bytes_than_the_pins_is_refused(project, index, tmp_path):
    add_torch(index, "2.13.1+cpu", unique=str(tmp_path))
    with_torch(project, 1).run("toolchain", "lock", expect=0)
    add_torch(index, "2.13.1+cpu", unique="replaced")
    assert "arrived with sha256" in project.run("build", expect=3).text


def test_a_named_torch_must_be_the_pinned_one(project, index):
    add_torch(index, "2.13.1+cpu")
    with_torch(project, 2).run("toolchain", "lock", expect=0)
    named = {"FATWHEEL_TORCH": str(project.write(torch_files("2.13.2+cpu")).folder / "torch")}
    assert "the lock file pins 2.13.1+cpu" in project.run("build", env=named, expect=2).text
    project.run(*HEADERS, env=named | {"FATWHEEL_PREFER_INSTALLED": "1"}, expect=0)
    with_torch(project, 1).write(torch_files("2.13.1+cpu")).run(*HEADERS, env=named, expect=0)


def test_what_cannot_be_pinned_is_named_and_the_rest_is_kept(project, index):
    add_torch(index, "2.13.1+cpu")
    with_torch(project, 1, targets="{cuda: {versions: 13.0, archs: sm_80}}")
    assert "could not get torch==2.13.*" in project.run("toolchain", "lock", expect=3).err
    assert list(pins(project)["pytorch"]) == ["torch-2.13-cpu-linux-x86_64"]
    elsewhere = {"PIP_FIND_LINKS": str(index.folder / "cpu/torch")}
    assert "pip offers torch-2.13.1+cpu" in project.run("toolchain", "lock", env=elsewhere).err
    add_torch(index, "2.13.1+cu130")
    assert "1 new or changed" in project.run("toolchain", "lock", expect=0).out


def test_a_header_package_is_pinned_until_its_requirement_changes(project, index):
    def add(version):
        files = {"pybind11/include/pybind11/release.h": f"#define RELEASE {version}\n"}
        pack(index.folder / "simple/pybind11", files, "py3-none-any", version, name="pybind11")

    add("1")
    source = "#include <pybind11/release.h>\n#if RELEASE != 1\n#error another one\n#endif\n"
    write(project, "kind: python, uses: pybind11", source).run("toolchain", "lock", expect=0)
    add("2")
    project.run("check", expect=0)
    project.write({"pyproject.toml": PYPROJECT.replace('core"]', 'core", "pybind11>=2"]')})
    assert "does not pin pybind11" in project.run("check", expect=3).text


@pytest.mark.quick
def test_a_header_packages_marker_is_judged_for_the_cell(project):
    both = "\"pybind11<3; sys_platform == 'darwin'\", \"pybind11>=3; sys_platform == 'linux'\""
    targets = "{cpu: {platforms: [linux-x86_64, macos-arm64]}}"
    write(project, "kind: python, uses: pybind11", targets=targets)
    plan = project.write({"pyproject.toml": PYPROJECT.replace('core"]', f'core", {both}]')}).plan()
    wanted = {c.platform.os: package_requests(c, plan.project)[0].wants for c in plan.cells}
    assert wanted == {"linux": ("pybind11>=3",), "macos": ("pybind11<3",)}


@pytest.mark.quick
def test_a_header_packages_requirement_that_is_not_valid(project):
    write(project, "kind: python, uses: pybind11")
    project.write({"pyproject.toml": PYPROJECT.replace('core"]', 'core", "pybind11=>2"]')})
    assert "pybind11=>2" in project.run("toolchain", "lock", "--offline", expect=2).err


def test_two_runs_at_once_keep_each_others_pins(project, tmp_path):
    write(project).run("toolchain", "lock", expect=0)
    lock = project.folder / "fatwheel.lock"
    first, second = read_lock(lock).items()
    shared = lock.rename(tmp_path / "shared.lock")
    lock.symlink_to(shared)
    add_pins(lock, {("debian", "one"): first[1]}, tmp_path)
    add_pins(lock, {("amd", "two"): second[1]}, tmp_path)
    assert set(read_lock(shared)) == {first[0], second[0], ("debian", "one"), ("amd", "two")}
    shared.unlink()
    with pytest.raises(InputError, match="link to nowhere"):
        read_lock(lock)


def test_a_file_that_cannot_be_read_is_not_overwritten(project):
    write(project).write({"fatwheel.lock": "<<<<<<< ours\n"})
    project.run("toolchain", "lock", "--upgrade", expect=2)
    assert (project.folder / "fatwheel.lock").read_text() == "<<<<<<< ours\n"
