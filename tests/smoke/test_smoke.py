"""`smoke`, against the real runtimes. Where a test needs a GPU, a script plays nvidia-smi."""

import os
import platform
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from fatwheel.audit.contents import read_wheel
from fatwheel.platforms import LINUX, WINDOWS
from fatwheel.provision.model import Runtime
from fatwheel.provision.store import Store
from fatwheel.smoke.interpreter import CannotRunError, Interpreter
from fatwheel.smoke.loading import packages_of
from fatwheel.smoke.packages import applicable
from fatwheel.smoke.runtime import with_oldest_glibc
from support import REPOSITORY, missing, system_program
from support.made_wheels import pack
from support.package_index import requiring
from support.projects import fatwheel
from support.samples import ARM, CPU, CUDA, MAC, ROCM
from support.wheels import kernels_wheel

COMMAND = '''python -c "from demo import _loader; assert _loader.load('demo.ops').answer() == 42"'''
OPS = "fatwheel_kernels/libops.so"


def outcome(result):
    (wheel,) = result.json["wheels"]
    return wheel["stage"], wheel["reason"]


@pytest.fixture
def with_gpu(tmp_path):
    def variables(capability):
        program = tmp_path / "programs" / "nvidia-smi"
        program.parent.mkdir(exist_ok=True)
        program.write_text(
            f"#!/bin/sh\necho 'A card, {capability}'\n" if capability else "#!/bin/sh\n"
        )
        program.chmod(0o755)
        return {"PATH": f"{program.parent}{os.pathsep}{os.environ['PATH']}"}

    return variables


@pytest.mark.parametrize("cell", [ARM, CUDA, ROCM, "rocm7.2-linux-x86_64"])
def test_our_wheels_load_and_run(cell, with_gpu):
    if cell == ARM and platform.machine() != "aarch64":
        system_program("qemu-aarch64")
    words = ["smoke", kernels_wheel(cell), "--json", "--require", "cpu", "--no-components"]
    result = fatwheel(*words, cwd=REPOSITORY, env=with_gpu(None), expect=0)
    (wheel,) = result.json["wheels"]
    assert (wheel["stage"], wheel["loaded"], wheel["cells"]) == ("cpu", [OPS], [cell])
    assert wheel["emulated"] == (cell == ARM)
    assert ("neon on the CPU" in result.err) == (cell == ARM)
    skipped = {finding["message"].partition(" ")[0] for finding in result.json["findings"]}
    routes = {OPS.replace("ops", name) for name in ("blaslt", "sparselt")}
    assert skipped == (routes if "7.2" in cell else set())


def test_a_wheel_for_another_system_is_only_inspected(demo):
    stage, reason = outcome(demo.run("smoke", demo.wheel(MAC), "--json", expect=3))
    assert (stage, reason) == (
        "inspected",
        "it is for macos-arm64, and this machine is linux-x86_64",
    )
    assert "stage-not-reached" in demo.run("smoke", demo.wheel(MAC), expect=3).out
    demo.run("smoke", demo.wheel(MAC), "--require", "inspected", expect=0)


def test_nox_skips_the_session_of_a_wheel_that_cannot_load_here(demo, tmp_path):
    noxfile = {"noxfile.py": "import fatwheel.nox\nfatwheel.nox.add_sessions()\n"}
    project = demo.edited(tmp_path).write(noxfile)
    command = [sys.executable, "-m", "nox", "-s", f"smoke({MAC})"]
    done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True, check=True)
    assert "skipped: the wheel was built and audited, but not loaded" in done.stderr


def test_an_arm_wheel_without_qemu(tmp_path):
    result = fatwheel(
        "smoke", kernels_wheel(ARM), "--json", cwd=tmp_path, env={"PATH": ""}, expect=3
    )
    assert outcome(result) == (
        "inspected",
        "it is for linux-aarch64, and qemu-aarch64 (qemu-user) is not installed",
    )


def test_anyones_rocm_wheel_loads_with_no_matrix(hipcc, tmp_path):
    wheel = pack(tmp_path, {"demo/libops.so": hipcc("6.4")})
    result = fatwheel("smoke", wheel, "--json", cwd=tmp_path, expect=0)
    assert outcome(result) == ("loaded", "no matrix describes it")


def test_the_source_tree_and_this_environment_are_out_of_reach(demo, tmp_path):
    project = demo.edited(tmp_path, (COMMAND, "python {project}/tests/check.py"))
    check = """
        import importlib.util, os, demo
        assert "site-packages" in demo.__file__ and not os.listdir(), demo.__file__
        assert not any(map(importlib.util.find_spec, ["pytest", "fatwheel", "stray"]))
        """
    project.write({"tests/check.py": check, "stray.py": ""})
    result = project.run("smoke", demo.wheel(CPU), env={"PYTHONPATH": str(tmp_path)}, expect=0)
    assert result.out.endswith(".whl: ran on the CPU (it has no GPU code)\n")


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ('''python -c "exit('$HOME; wrong' + ' answer')"''', "$HOME; wrong answer"),
        ("sleep 1000\n      timeout: 2", "did not finish in 2 seconds"),
        ("no-such-program", "cannot start"),
    ],
    ids=["fails", "hangs", "absent"],
)
def test_the_projects_command_goes_wrong(demo, tmp_path, command, said):
    result = demo.edited(tmp_path, (COMMAND, command)).run("smoke", demo.wheel(CPU), expect=1)
    assert said in result.out


@pytest.mark.quick
def test_a_crash_and_a_missing_library_are_told_apart(cc, tmp_path):
    absent = cc("int other;", "-Wl,-soname,libabsent.so.1")
    files = {
        "demo/libcrash.so": cc("void abort(); __attribute__((constructor)) void f() { abort(); }"),
        "demo/libneedy.so": cc("int f;", "-Wl,--no-as-needed", absent),
        "demo/libsound.so": cc("int f;"),
    }
    wheel = pack(tmp_path, files, "py3-none-linux_x86_64")
    crash, needy = fatwheel("smoke", wheel, "--json", cwd=tmp_path, expect=1).json["findings"]
    assert crash["message"] == "demo/libcrash.so does not load: it ends the process with signal 6"
    assert "libabsent.so.1: cannot open" in needy["message"]


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("from demo import forgotten", "ImportError: cannot import name 'forgotten'"),
        ("import pytest", "No module named 'pytest'"),
        ("import os; os._exit(0)", "it ends the process with status 0"),
    ],
)
def test_a_package_that_cannot_be_imported(source, said, tmp_path):
    wheel = pack(tmp_path, {"demo/__init__.py": source}, "py3-none-any")
    result = fatwheel("smoke", wheel, "--require", "inspected", "--json", cwd=tmp_path, expect=1)
    (finding,) = result.json["findings"]
    assert finding["message"].startswith("the package demo does not load")
    assert said in finding["message"]


@pytest.mark.quick
def test_the_outermost_packages_are_imported():
    members = ["a/__init__.py", "a/optional/__init__.py", "space/b/__init__.py", "space/b/c.py"]
    members += ["space/d.py", "space/__main__.py", "e.py", "data/table.txt"]
    members += ["x-1.data/purelib/f/__init__.py", "x-1.data/scripts/run.py"]
    assert packages_of(members) == ["a", "e", "f", "space.b", "space.d"]


def test_a_python_that_is_not_on_path_is_fetched(tmp_path):
    minor = 12 if sys.version_info.minor != 12 else 13
    files = {"demo.py": f"import sys; assert sys.version_info.minor == {minor}"}
    wheel = pack(tmp_path, files, "py3-none-any", metadata=f"Requires-Python: ==3.{minor}.*\n")
    bare = {"PATH": str(tmp_path / "programs")}
    (tmp_path / "programs").mkdir()
    (tmp_path / "programs/env").symlink_to(system_program("env"))
    result = fatwheel("smoke", wheel, "--json", cwd=tmp_path, env=bare, expect=0)
    assert result.json["wheels"][0]["imported"] == ["demo"]
    empty = bare | {"FATWHEEL_CACHE_DIR": str(tmp_path)}
    result = fatwheel("smoke", wheel, "--offline", cwd=tmp_path, env=empty, expect=3)
    assert f"it needs Python 3.{minor}" in result.out


def test_a_library_that_needs_an_absent_driver_is_not_passed(cc, tmp_path):
    driver = cc("int other;", "-Wl,-soname,libcuda.so.99")
    files = {
        "demo/libops.so": cc("int f;", "-Wl,--no-as-needed", driver),
        "demo/__init__.py": "import ctypes; ctypes.CDLL(__path__[0] + '/libops.so')",
    }
    wheel = pack(tmp_path, files, "py3-none-linux_x86_64")
    assert "it needs NVIDIA's driver" in fatwheel("smoke", wheel, cwd=tmp_path, expect=3).out
    fatwheel("smoke", wheel, "--require", "inspected", cwd=tmp_path, expect=0)


def test_a_full_disk_is_not_the_wheels_fault(tmp_path):
    namespace = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*namespace, "true"], capture_output=True).returncode:
        missing("a mount namespace")
    wheel = pack(tmp_path, {"demo/table.bin": bytes(2_000_000)}, "py3-none-any")
    script = """mkdir small && mount -t tmpfs -o size=1m none small &&
        TMPDIR="$PWD/small" "$0" -m fatwheel smoke "$1" """
    command = [*namespace, "sh", "-c", script, sys.executable, wheel]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "is full" in done.stdout) == (3, True), done.stdout + done.stderr


@pytest.mark.quick
def test_a_module_is_imported_with_every_symbol_bound(cc, tmp_path):
    source = """
        #include <Python.h>
        int absent(void);
        int never_called(void) { return absent(); }
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast"};
        PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&module); }
        """
    files = {"demo/fast.abi3.so": cc(source, "-Wl,-z,lazy")}
    wheel = pack(tmp_path, files, "cp39-abi3-linux_x86_64")
    assert (
        "ImportError: demo/fast.abi3.so: undefined symbol: absent"
        in fatwheel("smoke", wheel, cwd=tmp_path, expect=1).out
    )


@pytest.mark.parametrize(
    ("capability", "command", "code", "expected"),
    [
        (None, "'true'", 1, ("cpu", "this machine has no GPU")),
        ("7.5", "'true'", 1, ("cpu", "it has no code for this machine's sm_75")),
        ("8.9", "'false'", 1, ("cpu", "`false` exited with 1")),
        ("8.9", "'true'", 0, ("gpu", None)),
    ],
)
def test_require_gpu(demo, tmp_path, with_gpu, capability, command, code, expected):
    project = demo.edited(tmp_path, ("smoke:", f"smoke:\n      gpu-command: {command}"))
    words = ["smoke", demo.wheel(CUDA), "--require-gpu", "--json"]
    assert outcome(project.run(*words, env=with_gpu(capability), expect=code)) == expected


def test_a_requirement_that_cannot_be_had_is_unchecked(tmp_path):
    wheel = pack(tmp_path, {"demo.py": ""}, "py3-none-any", metadata="Requires-Dist: absent-one\n")
    result = fatwheel("smoke", wheel, "--no-isolation", "--json", cwd=tmp_path, expect=3)
    assert outcome(result) == ("inspected", "absent-one is not installed")


def test_this_environments_package_must_be_of_the_required_version(tmp_path):
    wheel = pack(tmp_path, {"demo.py": ""}, "py3-none-any", metadata="Requires-Dist: pytest<1\n")
    result = fatwheel("smoke", wheel, "--no-isolation", cwd=tmp_path, expect=3)
    assert "pytest<1 is needed" in result.out


def test_a_library_that_links_to_torch_gets_the_torch_at_hand(cc, tmp_path):
    folder = Path(find_spec("torch").origin).with_name("lib")
    source = "namespace c10 { void initLogging(); } auto f = c10::initLogging;"
    library = cc(source, f"-L{folder}", "-lc10", language="c++")
    wheel = pack(tmp_path, {"demo/libops.so": library}, metadata=requiring("torch==2.13.*"))
    result = fatwheel("smoke", wheel, "--offline", "--json", cwd=tmp_path, expect=0)
    assert (outcome(result)[0], result.json["findings"]) == ("loaded", [])


def torch_files(version, cuda=None, hip=None):
    return {
        "torch/__init__.py": "",
        "torch/version.py": f"__version__ = {version!r}\n{cuda=}\n{hip=}\n",
    }


@pytest.mark.parametrize("requirement", ["torch", "engine"])
def test_a_rocm_wheel_gets_rocms_torch_though_a_newer_one_is_offered(index, tmp_path, requirement):
    pure = {"tag": "py3-none-any"}
    index.add("engine", "1.0", {}, "torch", **pure)
    index.add("torch", "2.14.0", torch_files("2.14.0", cuda="13.0"), **pure)
    files = {"demo.py": "import torch.version; assert torch.version.hip"}
    wheel = pack(tmp_path, files, "py3-none-any", "1.0+rocm7.2", requiring(requirement))
    assert (
        "error[wrong-torch]: there is no torch for ROCm 7.2"
        in fatwheel("smoke", wheel, cwd=tmp_path, expect=3).out
    )
    index.add(
        "torch",
        "2.13.0+rocm7.2",
        torch_files("2.13.0+rocm7.2", hip="7.2.0"),
        below="rocm7.2",
        **pure,
    )
    assert outcome(fatwheel("smoke", wheel, "--json", cwd=tmp_path, expect=0))[0] == "loaded"


def test_pips_own_torch_is_refused_if_it_is_another_backends(index, tmp_path):
    index.add("torch", "2.14.0", torch_files("2.14.0", cuda="13.0"), tag="py3-none-any")
    wheel = pack(tmp_path, {"demo.py": ""}, "py3-none-any", "1.0+rocm7.2", requiring("torch"))
    said = fatwheel("smoke", wheel, cwd=tmp_path, env={"FATWHEEL_TORCH_INDEX": "pip"}, expect=3).out
    assert "it is for ROCm 7.2, and the torch that it got is for CUDA 13.0" in said


def test_the_oldest_glibc_of_the_tag(cc, tmp_path):
    child = "import os; assert os.confstr('CS_GNU_LIBC_VERSION') == 'glibc 2.28'"
    package = (
        f"{child}; import subprocess, sys; subprocess.check_call([sys.executable, '-c', {child!r}])"
    )
    files = {
        "demo/__init__.py": package,
        "demo/libops.so": cc("int f;", "-Wl,--no-as-needed", "-lstdc++"),
    }
    report = fatwheel(
        "smoke", pack(tmp_path, files), "--oldest-glibc", "--json", cwd=tmp_path, expect=0
    ).json
    assert (report["wheels"][0]["stage"], report["wheels"][0]["glibc"]) == ("loaded", "2.28")
    newer = cc("void mallinfo2(); void f() { mallinfo2(); }", "-nostdlib")
    wheel = pack(tmp_path, {"demo/libops.so": newer})
    assert (
        "undefined symbol: mallinfo2"
        in fatwheel("smoke", wheel, "--oldest-glibc", cwd=tmp_path, expect=1).out
    )


@pytest.mark.quick
def test_no_glibc_that_is_older_than_the_tag_stands_in(tmp_path):
    wheel = read_wheel(pack(tmp_path, {"demo.py": ""}, "py3-none-manylinux_2_41_x86_64")).wheel
    store = Store(tmp_path / "cache", {}, offline=True)
    with pytest.raises(CannotRunError, match=r"after 2\.39"):
        with_oldest_glibc(Runtime(), wheel, Interpreter("3.12", Path()), store)


def test_a_launcher_starts_python(cc, tmp_path):
    source = '__attribute__((constructor)) void f() { __asm__("vzeroupper"); }'
    wheel = pack(tmp_path, {"demo/libops.so": cc(source)}, "py3-none-linux_x86_64")
    launcher = f"--launcher={system_program('qemu-x86_64')} -cpu "
    fatwheel("smoke", wheel, launcher + "max", cwd=tmp_path, expect=0)
    assert (
        "with signal 4"
        in fatwheel("smoke", wheel, launcher + "Nehalem", cwd=tmp_path, expect=1).out
    )
    assert (
        "does not start with a program"
        in fatwheel("smoke", wheel, "--launcher=absent", cwd=tmp_path, expect=2).err
    )


@pytest.mark.quick
def test_markers_are_those_of_the_python_that_runs_the_wheel():
    texts = ["new; python_full_version >= '3.10.2'", "old; python_full_version < '3.10.2'"]
    texts += ["native; sys_platform != 'win32'", "windows; platform_machine == 'AMD64'"]
    for emulated, name in ((LINUX, "native"), (WINDOWS, "windows")):
        python = Interpreter("3.10", Path("python"), emulated)
        assert [one.name for one in applicable(texts, python)] == ["new", name]
    assert [one.name for one in applicable(texts[:2], Interpreter("3.10", Path()))] == ["new"]
