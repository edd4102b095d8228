import ctypes
import json
import re
import subprocess
import sys
import tarfile
import textwrap

import pytest
from elftools.elf.elffile import ELFFile

from support.projects import PYPROJECT, Project
from support.samples import CPU_ONLY, ROCM, THREE_BACKENDS
from support.wheels import unpack


def answer_of(wheel, folder):
    return ctypes.CDLL(str(unpack(wheel, folder) / "demo/libops.so")).answer()


def with_library(options):
    return {"build_matrix.yaml": CPU_ONLY["build_matrix.yaml"] + f"    {options}\n"}


def test_a_wheel_installs_and_says_where_it_came_from(project, tmp_path):
    commit = project.write(CPU_ONLY).commit()
    (wheel,) = project.build("-o", tmp_path / "out")
    assert wheel.name == "demo-1.0+cpu-py3-none-manylinux_2_28_x86_64.whl"
    assert project.git("status", "--porcelain", "--ignored") == ""
    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--target", site, wheel]
    subprocess.run(install, check=True)
    assert ctypes.CDLL(str(site / "demo/libops.so")).answer() == 42
    text = (site / "demo-1.0+cpu.dist-info/fatwheel.json").read_text()
    record = json.loads(text)
    assert (record["format"], record["source"]) == (1, {"commit": commit, "dirty": False})
    assert record["cells"][0]["toolchain"]["compilers"]["c"].startswith("gcc ")
    assert '"/' not in text


def test_the_summary_gives_each_targets_share(project):
    said = project.write(THREE_BACKENDS).run("build", "--cell", ROCM, expect=0).err
    shares = re.search(r"GPU code: gfx90a (\d+)%, gfx1100 (\d+)%", said).groups()
    assert sum(map(int, shares)) == pytest.approx(100, abs=1)


def test_a_changed_header_or_python_file_is_picked_up(project, tmp_path):
    project.write(CPU_ONLY).build()
    project.write({"csrc/answer.h": "#define ANSWER 7\n", "demo/new.py": ""})
    assert answer_of(project.build()[0], tmp_path / "site") == 7
    assert (tmp_path / "site/demo/new.py").exists()


def test_a_failed_cell_leaves_no_wheel_and_spares_the_others(project):
    targets = "{cpu: {platforms: [linux-x86_64, linux-aarch64]}}"
    matrix = CPU_ONLY["build_matrix.yaml"].replace("{cpu: }", targets)
    broken = "#ifdef __aarch64__\n#error no Arm\n#endif\n"
    project.write({**CPU_ONLY, "build_matrix.yaml": matrix, "csrc/arm.c": broken})
    result = project.run("build", "--json", expect=1)
    assert [finding["cells"] for finding in result.json["findings"]] == [["cpu-linux-aarch64"]]
    assert "no Arm" in result.err
    assert [file.name[-10:] for file in (project.folder / "dist").iterdir()] == ["x86_64.whl"]


def test_a_missing_toolchain_exits_3_and_builds_nothing_else(project, tmp_path):
    matrix = CPU_ONLY["build_matrix.yaml"].replace(
        "{cpu: }", f"{{rocm: {{versions: 6.4, archs: gfx942, root: {tmp_path}/none}}}}"
    )
    result = project.write({**CPU_ONLY, "build_matrix.yaml": matrix}).run("build", expect=3)
    assert f"{tmp_path}/none" in result.err
    assert not list(project.folder.glob("dist/*"))


def test_a_tag_that_auditwheel_denies_is_refused(project, tmp_path):
    other = Project(tmp_path / "other").write({**CPU_ONLY, **with_library("filename: libx.so")})
    (library,) = other.build("--inplace")
    project.write({**CPU_ONLY, **with_library(f"flags: {{link: [{library}]}}")})
    assert "libx.so" in project.run("build", expect=1).err
    assert not list(project.folder.glob("dist/*"))


def test_a_sibling_is_found_relative_to_the_library(project, tmp_path):
    matrix = """
        schema: 1
        targets: {cpu: }
        libraries:
          demo.ops: {sources: csrc/outer.cpp, link: demo.inner.core}
          demo.inner.core: {sources: csrc/inner.c}
        """
    outer = """
        #include <string>
        extern "C" int inner();
        extern "C" int answer() { return std::stoi(std::to_string(inner())); }
        """
    sources = {"csrc/outer.cpp": outer, "csrc/inner.c": "int inner(void) { return 5; }"}
    project.write({**CPU_ONLY, "build_matrix.yaml": matrix, **sources})
    assert answer_of(project.build()[0], tmp_path / "site") == 5
    with (tmp_path / "site/demo/libops.so").open("rb") as stream:
        tags = list(ELFFile(stream).get_section_by_name(".dynamic").iter_tags())
    paths = [
        getattr(tag, name) for tag in tags for name in ("rpath", "runpath") if hasattr(tag, name)
    ]
    assert paths == ["$ORIGIN/inner"]
    assert not any("stdc++" in getattr(tag, "needed", "") for tag in tags)


def test_users_text_stays_text(project, tmp_path):
    text = "$(touch pwned); `id` $x 'a' #"
    source = "const char* text(void) { return TEXT; }"
    options = f"defines: {{TEXT: {json.dumps(json.dumps(text))}}}"
    project.write({**CPU_ONLY, **with_library(options), "csrc/-a b$.c": source})
    library = ctypes.CDLL(str(unpack(project.build()[0], tmp_path / "site") / "demo/libops.so"))
    library.text.restype = ctypes.c_char_p
    assert library.text().decode() == text


def test_undeclared_native_files_are_refused(project):
    project.write({**CPU_ONLY, "demo/old.so": b"\x7fELF"})
    assert "demo/old.so" in project.run("build", expect=1).err


def test_setuptools_gets_build_env_and_leaves_the_tree_alone(project):
    setup = """
        import os, setuptools
        setuptools.setup(name="demo", version=os.environ["DEMO_VERSION"], packages=["demo"])
        """
    matrix = CPU_ONLY["build_matrix.yaml"].replace("{cpu: }", "{cpu: {requires: numpy>=2}}")
    matrix += "build-env: {DEMO_VERSION: 2.5+gabc}\n"
    project.write({**CPU_ONLY, "setup.py": setup, "build_matrix.yaml": matrix})
    (project.folder / "pyproject.toml").unlink()
    before = set(project.folder.rglob("*"))
    (wheel,) = project.build("-o", "../out", "--dev-release", "7")
    assert set(project.folder.rglob("*")) == before
    assert wheel.name.startswith("demo-2.5.dev7+cpu.gabc-")
    (metadata,) = unpack(wheel, project.folder / "site").glob("*/METADATA")
    assert "Version: 2.5.dev7+cpu.gabc\nRequires-Dist: numpy>=2\n" in metadata.read_text()


@pytest.mark.parametrize(
    ("pyproject", "code", "said"),
    [
        (None, 2, "no pyproject.toml"),
        ("[project", 2, "not valid TOML"),
        (PYPROJECT.replace('version = "1.0"', ""), 1, "could not build the wheel"),
        (PYPROJECT.replace("flit_core.buildapi", "nowhere"), 1, "cannot be imported"),
        ('build-system = "flit"', 2, "is malformed"),
        (PYPROJECT.replace("requires", 'backend-path = ["../out"]\nrequires'), 2, "is malformed"),
    ],
    ids=["none", "bad-toml", "backend-fails", "no-backend", "no-table", "backend-outside"],
)
def test_faults_of_the_project_are_named(project, pyproject, code, said):
    project.write({**CPU_ONLY, "pyproject.toml": pyproject or ""})
    if pyproject is None:
        (project.folder / "pyproject.toml").unlink()
    assert said in project.run("build", expect=code).err


@pytest.mark.parametrize("line", ["project: pkg  # the package", "project:  # below\n  pkg"])
def test_the_sdist_builds_by_itself(project, tmp_path, line):
    files = {f"pkg/{name}": text for name, text in CPU_ONLY.items()}
    matrix = textwrap.dedent(files.pop("pkg/build_matrix.yaml")) + f"{line}\n"
    (sdist,) = project.write({**files, "build_matrix.yaml": matrix}).build("--sdist-only")
    with tarfile.open(sdist) as archive:
        archive.extractall(tmp_path, filter="data")
    assert answer_of(Project(tmp_path / "demo-1.0").build()[0], tmp_path / "site") == 42


def test_a_backend_that_makes_no_sdist_is_named(project):
    pyproject = 'build-system = {requires = [], build-backend = "mine", backend-path = ["."]}'
    backend = """
        class UnsupportedOperation(Exception): ...
        def build_sdist(*_): raise UnsupportedOperation
        """
    project.write(CPU_ONLY | {"pyproject.toml": pyproject, "mine.py": backend})
    assert "mine builds no sdist" in project.run("build", "--sdist-only", expect=1).err
