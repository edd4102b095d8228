"""What Linux does with a cell that needs MSVC, and what it leaves to a Windows runner."""

import json
from base64 import b64encode
from pathlib import Path

import pytest
import yaml

from fatwheel.provision import msvc
from support.projects import PACKAGE
from support.releases import own_certificate, serve_application
from support.repositories import serve
from support.workflows import lint

CPU = "cpu-windows-x86_64"
CUDA = ["cuda12.8-windows-x86_64", "cuda13.0-windows-x86_64"]
ONLY_WINDOWS = """
    schema: 1
    native: project
    wheels: combined
    targets:
      cuda: {versions: ["12.8", "13.0"], archs: [sm_80], platforms: [windows-x86_64]}
      cpu: {platforms: [windows-x86_64]}
    """
BOTH = ONLY_WINDOWS.replace("cpu: {platforms: [", "cpu: {platforms: [linux-x86_64, ")


def jobs_of(project, name):
    file = project.folder / f".github/workflows/fatwheel-{name}.yml"
    return yaml.safe_load(file.read_text())["jobs"]


@pytest.mark.quick
def test_a_windows_runner_checks_every_cell_that_the_gate_leaves_out(project):
    project.write(PACKAGE | {"build_matrix.yaml": BOTH}).run("ci", "generate", expect=0)
    rows = jobs_of(project, "release")["build"]["strategy"]["matrix"]["include"]
    checked = {row["runner"][0]: sorted(row.get("check", "").split()) for row in rows}
    assert checked == {"ubuntu-24.04": [], "windows-2025": [CPU, *CUDA]}
    assert json.loads(project.run("ci", "jobs", expect=0).out.split("\n")[0][6:]) == rows
    for name in ("pull-request", "nightly"):
        assert "--only-here" in str(jobs_of(project, name)["check"])


def test_its_workflows_pass_the_linters(project):
    project.write(PACKAGE | {"build_matrix.yaml": BOTH}).run("ci", "generate", expect=0)
    lint(project.folder)


def test_the_cell_is_unchecked_and_says_where_it_runs(project):
    project.write(PACKAGE | {"build_matrix.yaml": ONLY_WINDOWS})
    report = project.run("check", "--json", expect=3).json
    assert [cell["status"] for cell in report["cells"]] == ["unchecked"] * 3
    assert "run this cell on Windows" in project.run("build", "--cell", CPU, expect=3).text


@pytest.mark.parametrize("command", ["plan", "check", "build"])
def test_only_here_names_what_it_leaves_out(project, command):
    project.write(PACKAGE | {"build_matrix.yaml": ONLY_WINDOWS})
    said = project.run(command, "--only-here", expect=0).err
    assert all(cell in said for cell in (CPU, *CUDA))


def test_the_release_gets_its_sdist_from_linux(project):
    matrix = "{schema: 1, native: project, targets: {cpu: {platforms: [windows-x86_64]}}}"
    (sdist,) = project.write(PACKAGE | {"build_matrix.yaml": matrix}).build("--sdist-only")
    assert sdist.name == "demo-1.0.tar.gz"


def test_flags_says_that_it_has_no_commands(project):
    project.write(PACKAGE | {"build_matrix.yaml": ONLY_WINDOWS})
    assert "records no command of MSVC" in project.run("flags", "--cell", CPU, expect=2).err


def test_a_pull_request_builds_it_although_the_gate_cannot_tell_what_it_reads(project):
    project.write(PACKAGE | {"build_matrix.yaml": ONLY_WINDOWS, "a.h": ""}).commit()
    printed = project.write({"a.h": "1"}).run("ci", "jobs", "--changed-since=HEAD", expect=0).out
    assert "windows-2025" in printed


@pytest.mark.parametrize(
    ("listing", "said"),
    [
        (None, "NVIDIA lists no CUDA 12.8"),
        ("<html>", "redistrib_12.8.1.json from NVIDIA"),
        ('{"cuda_nvcc": {"linux-x86_64": {}}}', "12.8.1 has no cuda_cudart, cuda_nvcc"),
    ],
)
def test_what_nvidia_lacks_is_named(project, tmp_path, listing, said):
    project.write(PACKAGE | {"build_matrix.yaml": ONLY_WINDOWS})
    with serve(tmp_path) as server:
        if listing:
            (server.folder / "redistrib_12.8.1.json").write_text(listing)
        variables = {"FATWHEEL_NVIDIA_MIRROR": server.url}
        result = project.run("toolchain", "lock", "--cell", CUDA[0], env=variables, expect=3)
    assert said in result.text


def test_a_mirror_of_nvidia_with_a_password_and_the_machines_own_authority(project, tmp_path):
    def mirror(environ, respond):
        is_known = environ.get("HTTP_AUTHORIZATION") == f"Basic {b64encode(b'me:word').decode()}"
        respond("404 Not Found" if is_known else "401 Unauthorized", [])
        return [b""]

    project.write(PACKAGE | {"build_matrix.yaml": ONLY_WINDOWS})
    with serve_application(mirror, certificate := own_certificate(tmp_path)) as url:
        variables = {"FATWHEEL_NVIDIA_MIRROR": url.replace("//", "//me:word@")}
        variables |= {"SSL_CERT_FILE": str(certificate)}
        variables |= dict.fromkeys(("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"), "")
        result = project.run("toolchain", "lock", "--cell", CUDA[0], env=variables, expect=3)
    assert "NVIDIA lists no CUDA 12.8" in result.text


@pytest.mark.quick
@pytest.mark.parametrize(
    ("installed", "prompt", "too_new", "chosen"),
    [
        ("14.29 14.44 14.50", "", "99", "14.44"),
        ("14.29 14.44 14.50", "14.50", "99", "14.50"),
        ("14.29 14.44 14.50", "14.50", "14.40", "14.29"),
        ("14.50 14.51", "", "14.40", "14.50"),
    ],
)
def test_the_choice_of_a_toolset(monkeypatch, installed, prompt, too_new, chosen):
    monkeypatch.setenv("VCTOOLSVERSION", prompt)
    toolsets = [msvc._Toolset(Path(), Path(name)) for name in installed.split()]
    assert msvc._chosen(toolsets, too_new).version == chosen
