"""The gate on a project's own build, in a CPU cell."""

import os
import re
import shlex
import signal
import subprocess
import sys

from support.gate import ARM, LINUX, MAC, at, check, edit
from support.own_builds import CPU, EXTENSION, own_matrix, pyproject, untouched


def is_learned_anew(project):
    return "learning" in project.run("check", "--build-dir", project.folder.with_name("b")).err


def test_a_globbed_file_is_judged_and_the_tree_stays_as_it_was(project):
    amd = {"csrc/amd.cpp": "// AMD\n#include <hip/hip_runtime.h>\n"}
    secret = {".gitignore": ".env\n", ".env": "TOKEN=sesame"}
    project.write(EXTENSION | amd | secret).commit()
    report = check(project)
    assert report.places == [at("wrong-backend-header", "csrc/amd.cpp", 2, LINUX)]
    assert project.git("status", "--porcelain", "--ignored") == "!! .env"
    assert list(project.folder.with_name("build").rglob("amd.cpp"))
    assert not list(project.folder.with_name("build").rglob(".env"))


def test_learning_is_skipped_until_something_that_the_build_read_changes(project):
    read_by_a_shell = own_matrix(CPU, rest="before-build: ['cp flags.txt csrc/flags.h']")
    project.write(EXTENSION | read_by_a_shell | {"flags.txt": "", "notes.txt": ""}).commit()
    assert is_learned_anew(project)
    project.write({"notes.txt": "more", "csrc/ops.h": '#include "flags.h"\n#include "gone.h"\n'})
    result = project.run("check", "--build-dir", project.folder.with_name("b"), expect=1)
    assert "learning" not in result.err
    assert "csrc/ops.h:2" in result.out
    assert is_learned_anew(project.write({"flags.txt": "// other"}))
    assert is_learned_anew(project.write({"csrc/new.cpp": ""}))


def test_a_change_reaches_a_cell_through_a_header_or_the_build(project):
    project.write(EXTENSION | {"notes.txt": ""}).commit()

    def is_reached(file):
        (project.folder / file).write_text((project.folder / file).read_text() + "\n")
        (cell,) = check(project, "--changed-since", "HEAD").document["cells"]
        project.git("checkout", "--", file)
        return cell["reached"]

    assert list(map(is_reached, ["notes.txt", "csrc/ops.h", "setup.py"])) == [False, True, True]
    project.write({"csrc/ops.h": "#define ANSWER 1"})
    assert LINUX in project.run("ci", "jobs", "--changed-since", "HEAD", expect=0).out


def test_a_failed_build_gives_its_cause_and_a_command_that_repeats_it(project):
    project.write(EXTENSION)
    edit(project, "setup.py", "setup(p", 'print("looking")\nraise OSError("no widget")\nsetup(p')
    report = check(project)
    assert (report.code, report.places) == (1, [at("build-failed", "setup.py", 6, LINUX)])
    assert "OSError: no widget" in report.findings[0]["message"]
    assert "| looking" in report.words
    again = project.run(*shlex.split(re.search("`fatwheel (run .*)`", report.words)[1]), expect=1)
    assert "OSError: no widget" in again.text
    assert project.run("run", "--", "sh", "-c", "exit 7").code == 7


def test_an_interrupt_leaves_the_tree_as_it_was(project):
    stop = "before-build: [[sh, -c, 'rm setup.py; touch new; kill -INT $PPID; exec sleep 60']]"
    project.write(EXTENSION | own_matrix(CPU, rest=stop)).commit()
    done = subprocess.run(
        [sys.executable, "-m", "fatwheel", "check", "--build-dir", project.folder.with_name("b")],
        cwd=project.folder,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert done.returncode == 130
    assert untouched(project)


def test_a_pure_cell_may_hold_no_native_code(project):
    project.write(EXTENSION | own_matrix("cpu: {pure: true}"))
    report = check(project)
    assert report.places == [at("not-pure", "build_matrix.yaml", 4, LINUX)]
    assert "it compiles csrc/ops.cpp" in report.words


def test_a_probe_of_setup_py_gets_a_true_answer(project):
    probe = """
        import os, subprocess, tempfile
        from setuptools import Extension, setup

        def compiles(text):
            with tempfile.TemporaryDirectory() as folder:
                open(f"{folder}/probe.c", "w").write(text)
                command = [os.environ["CC"], "-c", "probe.c", "-o", "probe.o"]
                return not subprocess.call(command, cwd=folder)

        assert compiles("#include <stdio.h>") and not compiles("#include <absent.h>")
        setup(packages=["demo"], ext_modules=[Extension("demo.ops", ["ops.c"])])
        """
    project.write(pyproject() | own_matrix(CPU) | {"setup.py": probe, "ops.c": "int one;"})
    assert check(project).is_clean


def test_a_build_that_loads_its_library_is_run_for_real(project):
    load = "import ctypes; assert ctypes.CDLL('demo/libops.so').answer() == 42"
    steps = [["cc", "-shared", "ops.c", "-o", "demo/libops.so"], ["python", "-c", load]]
    project.write(pyproject() | own_matrix(CPU, rest=f"before-build: {steps}"))
    assert check(project.write({"ops.c": "int answer(void) { return 42; }"})).is_clean


def test_the_compile_level_names_the_line_and_the_missing_symbol(project):
    project.write(EXTENSION | {"csrc/bad.cpp": "//\nint broken() { return nothing; }\n"})
    report = check(project, "--level", "compile")
    assert at("compile-error", "csrc/bad.cpp", 2, LINUX) in report.places
    project.write({"csrc/bad.cpp": "int absent();\nint broken() { return absent(); }\n"})
    report = check(project, "--level", "compile")
    assert (report.code, [one["rule"] for one in report.findings]) == (1, ["undefined-symbol"])


def test_other_platforms_get_their_compilers_and_their_branch_of_setup_py(project):
    project.write(EXTENSION | own_matrix("cpu: {platforms: [macos-arm64, linux-aarch64]}"))
    branch = '+ ["mac.cpp"] * (__import__("sys").platform == "darwin"))])'
    edit(project, "setup.py", '.cpp")))])', f'.cpp")) {branch}')
    arm = "#include <Python.h>\n#ifndef __aarch64__\n#error\n#endif\n"
    report = check(project.write({"mac.cpp": "#include <malloc.h>\n", "csrc/arm.cpp": arm}))
    assert report.places == [at("wrong-platform-header", "mac.cpp", 1, MAC)]
    assert report.cells("passed") == [ARM]
    project.write(own_matrix("cpu: {platforms: [macos-arm64]}", rest="before-build: [xcodebuild]"))
    assert check(project).cells("unchecked") == [MAC]


def test_the_machines_own_sdk_is_hidden_and_a_fixed_path_to_it_is_a_finding(project, tmp_path):
    old = tmp_path / "old"
    for name in ("bin/nvcc", "bin/helper", "include/cuda_runtime_api.h"):
        (old / name).parent.mkdir(parents=True, exist_ok=True)
        (old / name).write_text("#!/bin/sh\n")
        (old / name).chmod(0o755)
    machine = {"CUDA_HOME": str(old), "CUDAARCHS": "75", "PATH": f"{old}/bin:{os.environ['PATH']}"}
    project.write(EXTENSION | own_matrix(CPU, rest='build-env: {OURS: "{sdk}/tools/gcc"}'))
    script = 'helper && ! command -v nvcc && test "$CUDA_HOME$CUDAARCHS$OURS" = "$CC"'
    project.run("run", "--", "sh", "-c", script, env=machine, expect=0)
    edit(project, "setup.py", '.cpp")))', f'.cpp")), include_dirs=["{old}/include"])')
    assert check(project, env=machine).places == [at("machine-sdk", "csrc/ops.cpp", None, LINUX)]


def test_a_git_hooks_variables_do_not_lead_git_back_to_the_users_repository(project):
    """In a linked worktree, git gives its hooks these two."""
    project.write(EXTENSION).commit()
    project.git("remote", "add", "origin", "../elsewhere")
    folder = project.folder / ".git"
    project.run(
        "check", env={"GIT_DIR": str(folder), "GIT_INDEX_FILE": f"{folder}/index"}, expect=0
    )
    assert project.git("remote") == "origin"
