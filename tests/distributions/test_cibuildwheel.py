"""No container starts here. The real cibuildwheel goes as far as it can without one."""

import json
import shlex
import subprocess
import sys
import tomllib
import zipfile
from importlib.resources import files

import jsonschema
import pytest

from fatwheel.distributions.cibuildwheel import driver
from fatwheel.distributions.cibuildwheel.stage import write_stage
from fatwheel.distributions.own_backend import OwnBackend
from fatwheel.provision.model import Need
from fatwheel.sources.workspace import Workspace
from support.cibuildwheel_host import HostAsImage, resolved_options
from support.own_builds import BEFORE, PREBUILT, own_matrix
from support.projects import PACKAGE, Project
from support.releases import CPU_WHEEL, CUDA_WHEEL, ROCM_WHEEL, copy_of_release, with_member_of
from support.samples import CPU, CUDA, ROCM, THREE_BACKENDS

EVERY_KIND = """
schema: 1
targets:
  cpu: {platforms: [linux-aarch64, macos-arm64]}
  cuda: {versions: ["12.8"], archs: [sm_80], python: ["3.10", "3.13"], torch: ["2.9"]}
  rocm:
    - {versions: ["6.4.3"], archs: [gfx942], engine: cibuildwheel}
    - {versions: ["7.2"], archs: [gfx942], image: "example.invalid/rocm:{version}"}
libraries:
  demo.ops:
    sources:
      - files: [csrc/*.cpp]
      - {files: [csrc/*.hip], when: {backend: rocm}, uses: [hipblaslt]}
  demo.ext:
    kind: torch
    sources: [{files: [csrc/*.cu], when: {backend: cuda}}]
"""
DOCKER = """\
#!/bin/sh
echo "$*" >> "$0.log"
case $1 in
  info) ;;
  --version|version) echo '{"Client": {"ApiVersion": "1.50"}, "Server": {"ApiVersion": "1.50"}}' ;;
  *) exit 1 ;;
esac
"""


@pytest.fixture
def every_kind(project):
    return project.write(THREE_BACKENDS | {"build_matrix.yaml": EVERY_KIND})


def only_programs(folder, **scripts):
    """Variables under which no engine of this machine can be found."""
    folder.mkdir()
    for name, text in scripts.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    return {"PATH": str(folder), "CIBW_CONTAINER_ENGINE": ""}


@pytest.mark.parametrize(
    ("cell", "identifier", "image", "exclusions"),
    [
        ("cpu-linux-aarch64", "cp312-manylinux_aarch64", "quay.io/pypa/manylinux_2_28_aarch64", []),
        ("cpu-macos-arm64", "cp312-macosx_arm64", None, None),
        (
            "cuda*-cp313",
            "cp313-manylinux_x86_64",
            "pytorch/manylinux2_28-builder:cuda12.8",
            ["libcuda.so*", "libtorch*.so*"],
        ),
        (
            "rocm6.4*",
            "cp312-manylinux_x86_64",
            "pytorch/manylinux2_28-builder:rocm6.4",
            ["libamdhip64.so*", "libhipblaslt.so*"],
        ),
        ("rocm7.2*", "cp312-manylinux_x86_64", "example.invalid/rocm:7.2", ["libamdhip64.so*"]),
    ],
)
def test_cibuildwheel_accepts_and_resolves_each_kind_of_cell(
    every_kind, tmp_path, cell, identifier, image, exclusions
):
    stage, plan = tmp_path / "stage", every_kind.plan()
    (planned,) = plan.select([cell])
    write_stage(plan, planned, stage)
    schema = json.loads((files("cibuildwheel") / "resources/cibuildwheel.schema.json").read_text())
    jsonschema.validate(
        tomllib.loads((stage / "pyproject.toml").read_text())["tool"]["cibuildwheel"], schema
    )
    command = [sys.executable, "-m", "cibuildwheel", "--print-build-identifiers", "--platform"]
    printed = subprocess.check_output([*command, planned.platform.os], cwd=stage, text=True)
    assert printed.split() == [identifier]

    options = resolved_options(stage, identifier)
    variables = options.environment.as_dictionary({"PYTORCH_ROCM_ARCH": "gfx900;gfx906"})
    assert variables["FATWHEEL_CELL"] == planned.id
    assert variables["PYTORCH_ROCM_ARCH"] == variables["TORCH_CUDA_ARCH_LIST"] == ""
    assert (variables.get("ROCM_HOME") == "/opt/rocm") == (planned.backend.name == "rocm")
    if image:
        assert options.manylinux_images[planned.platform.cpu].startswith(image)
        assert set(exclusions) <= set(shlex.split(options.repair_command))
    else:
        assert (options.repair_command, variables["MACOSX_DEPLOYMENT_TARGET"]) == ("", "11.0")


def image_with_rocm(workspace, tmp_path, monkeypatch):
    """It takes the container's place in the driver."""
    (cell,) = workspace.plan.select([ROCM])
    folders = {"/opt/rocm": str(workspace.toolchains.get(cell.toolchain, Need.BUILD).sdk_root)}
    (tmp_path / "image").mkdir()
    image = HostAsImage(tmp_path / "image", {"PYTORCH_ROCM_ARCH": "gfx900;gfx906"}, folders)
    monkeypatch.setattr(driver, "_prerequisites", lambda *_, **__: {})
    monkeypatch.setattr(
        driver, "_run_cibuildwheel", lambda stage, name, _: image.build(stage, name)
    )
    return image


def test_the_resolved_commands_build_repair_and_test_a_rocm_wheel(project, tmp_path, monkeypatch):
    inner = Project(project.folder / "it's {project}; $HOME").write(THREE_BACKENDS)
    commit = project.commit()
    workspace = Workspace(inner.plan(), tmp_path / "objects")
    cells = workspace.plan.select([ROCM])
    image = image_with_rocm(workspace, tmp_path, monkeypatch)
    own = OwnBackend(workspace)
    report = driver.build_with_cibuildwheel(workspace, cells, own, tmp_path / "dist", 7)

    name = ROCM_WHEEL.replace("1.0", "1.0.dev7")
    assert (report.files, report.exit_code) == ([tmp_path / "dist" / name], 0), report.findings
    assert f"{name}: loaded" in image.log
    with zipfile.ZipFile(report.files[0]) as wheel:
        record = json.loads(wheel.read("demo-1.0.dev7+rocm6.4.dist-info/fatwheel.json"))
        assert [n for n in wheel.namelist() if ".so" in n] == ["demo/libops.so"]
    assert record["source"] == {"commit": commit, "dirty": False}
    assert record["cells"][0]["archs"] == ["gfx90a", "gfx1100"]
    assert "installed on the build machine" in record["cells"][0]["toolchain"]["origin"]
    flags = ["flags", "-m", workspace.plan.matrix_file, "--cell", ROCM, "--format", "json"]
    printed = image.run(["python", "-m", "fatwheel", *flags], image.variables)
    assert f"{image.variables['ROCM_HOME']}/include" in printed
    here = image.run(["python", "-c", "import fatwheel; print(fatwheel.__file__)"], image.variables)
    assert here.startswith(str(tmp_path))


def test_the_resolved_commands_run_a_projects_own_rocm_build(project, tmp_path, monkeypatch):
    rocm = 'rocm: {versions: ["6.4"], archs: [gfx90a]}'
    project.write(PREBUILT | own_matrix(rocm, rest=BEFORE) | {".gitignore": "_made.py"}).commit()
    project.write({"demo/_made.py": ""})
    workspace = Workspace(project.plan(), tmp_path / "objects")
    image = image_with_rocm(workspace, tmp_path, monkeypatch)
    cells, own = workspace.plan.cells, OwnBackend(workspace)
    report = driver.build_with_cibuildwheel(workspace, cells, own, tmp_path / "dist")
    assert (report.files, report.exit_code) == ([tmp_path / "dist" / ROCM_WHEEL], 0)
    assert f"{ROCM_WHEEL}: loaded" in image.log
    with zipfile.ZipFile(report.files[0]) as wheel:
        assert "demo/_made.py" in wheel.namelist()


def test_what_comes_back_is_audited(tmp_path, monkeypatch):
    release = copy_of_release(tmp_path / "release")
    wheel = release.folder / "dist" / CUDA_WHEEL
    with_member_of(wheel, wheel.with_name(CPU_WHEEL), "demo/libops.so")
    monkeypatch.setattr(driver, "_prerequisites", lambda *_, **__: {})
    monkeypatch.setattr(driver, "_run_cibuildwheel", lambda *_: wheel)
    workspace = Workspace(release.plan(), tmp_path / "objects")
    cells = workspace.plan.select([CUDA])
    own = OwnBackend(workspace)
    report = driver.build_with_cibuildwheel(workspace, cells, own, tmp_path / "out")
    assert (report.files, report.exit_code) == ([], 1)
    assert "missing-target" in {finding.rule for finding in report.findings}


def test_a_targets_engine_makes_the_real_cibuildwheel_ask_for_its_image(every_kind, tmp_path):
    variables = only_programs(tmp_path / "bin", docker=DOCKER)
    result = every_kind.run("build", "--cell", "rocm6.4*", env=variables, expect=1)
    asked = (tmp_path / "bin/docker.log").read_text().splitlines()
    (creation,) = [line for line in asked if line.startswith("create")]
    assert "pytorch/manylinux2_28-builder:rocm6.4" in creation
    assert "cibuildwheel gave no wheel" in result.err
    assert not result.out


def test_without_an_engine_the_native_one_is_named(every_kind, tmp_path):
    variables = only_programs(tmp_path / "bin", podman="#!/bin/sh\necho refused >&2; exit 1\n")
    words = ["build", "--engine", "cibuildwheel", "--cell", "rocm7.2*", "--cell", "*macos*"]
    complaint = every_kind.run(*words, env=variables, expect=3).err
    assert "docker is not installed; podman does not work (refused)" in complaint
    assert "only on macOS" in complaint
    assert "--engine native" in complaint


def test_a_pure_wheel_needs_no_container(project):
    project.write(PACKAGE | {"build_matrix.yaml": "schema: 1\ntargets: {cpu: {pure: true}}\n"})
    (wheel,) = project.build("--engine", "cibuildwheel", "--cell", CPU)
    assert wheel.name == "demo-1.0+cpu-py3-none-any.whl"


def test_the_folder_can_be_written_for_running_cibuildwheel_by_hand(every_kind, tmp_path):
    def stage(cell, expect):
        return every_kind.run("ci", "cibuildwheel", "--cell", cell, "-o", folder, expect=expect)

    folder = tmp_path / "stage"
    assert "takes one cell" in stage("rocm*", 2).err
    assert "needs 3.11" in stage("cuda*-cp310", 3).err
    stage("rocm7.2*", 0)
    assert sorted(path.name for path in folder.iterdir())[1:] == ["own", "pyproject.toml", "source"]
    assert "not an empty folder" in stage("rocm7.2*", 2).err


def test_the_staged_repository_is_as_clean_as_the_users(every_kind, tmp_path):
    (every_kind.folder / "vendor/idle").mkdir(parents=True)
    every_kind.git("init", "-q")
    every_kind.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor/idle")
    every_kind.commit()
    plan = every_kind.plan()
    write_stage(plan, *plan.select(["rocm7.2*"]), tmp_path / "stage")
    every_kind.folder.rename(tmp_path / "out-of-reach")
    assert Project(tmp_path / "stage/source").git("status", "--porcelain") == ""


def test_a_second_wheel_of_one_name_is_refused(project, tmp_path, monkeypatch):
    project.write(PREBUILT | own_matrix("cpu: ", rest=f"python: [3.12, 3.13]\n{BEFORE}"))
    (wheel,) = Project(tmp_path / "once").write(PREBUILT | own_matrix("cpu: ", rest=BEFORE)).build()
    monkeypatch.setattr(driver, "_prerequisites", lambda *_, **__: {})
    monkeypatch.setattr(driver, "_run_cibuildwheel", lambda *_: wheel)
    workspace = Workspace(project.plan(), tmp_path / "objects")
    cells, own = workspace.plan.cells, OwnBackend(workspace)
    report = driver.build_with_cibuildwheel(workspace, cells, own, tmp_path / "out")
    assert (len(report.files), report.exit_code) == (1, 1), report.findings
    assert "name-collision" in {finding.rule for finding in report.findings}
