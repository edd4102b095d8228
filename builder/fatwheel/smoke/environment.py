"""A throw-away virtual environment. Its `python` brings the runtime and the emulator with it."""

import os
import shlex
import signal
import subprocess
import sys
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fatwheel.core import process
from fatwheel.core.faults import raise_if_disk_is_full
from fatwheel.core.storage import make_link, write_script
from fatwheel.facts.runtimes import is_driver
from fatwheel.provision.host import run
from fatwheel.provision.model import Runtime
from fatwheel.provision.store import START_AFRESH
from fatwheel.smoke.interpreter import Interpreter, emulator_for
from fatwheel.smoke.packages import pip_options

_LAST_LINES = 30


@dataclass(frozen=True)
class Outcome:
    failure: str  # empty for success
    output: str

    @property
    def tail(self) -> str:
        return "\n".join(self.output.splitlines()[-_LAST_LINES:])


class Environment:
    programs_folder, site_folder = "bin", "lib/python{version}/site-packages"

    def __init__(self, folder: Path, interpreter: Interpreter, timeout: int) -> None:
        self.folder, self.interpreter, self.timeout = folder, interpreter, timeout
        self.programs = folder / self.programs_folder
        self.python = self.programs / "python"
        self.site = folder / self.site_folder.format(version=interpreter.version)
        self._empty = folder / "work"
        for part in (self.programs, self.site, self._empty):
            part.mkdir(parents=True)

    def install(self, wheel: Path) -> Outcome:
        options = ["--isolated", "--quiet", "--no-deps", "--no-index", "--no-compile"]
        options += ["--target", str(self.site)]
        command = [sys.executable, "-m", "pip", *pip_options(self.interpreter), *options]
        if self.interpreter.emulated:  # its tag may be newer than the platforms that pip is given
            command += [f"--platform={tag}" for tag in wheel.stem.split("-")[-1].split(".")]
        command.append(str(wheel.resolve()))
        done = process.run(command, cwd=self._empty)
        return self._outcome(_failure(done.status), done.stderr)

    def link(self, entries: Iterable[Path]) -> None:
        for entry in entries:
            _merge(entry, self.site / entry.name)

    def start_python_with(self, runtime: Runtime, launcher: Sequence[str]) -> None:
        """Python takes the script for its own path, so processes that it starts get the same."""
        for script in filter(Path.is_file, self.site.glob("bin/*")):
            with script.open("rb") as stream:
                is_script = stream.read(2) == b"#!" and b"python" in stream.read(512)
            self._write_program(script.name, [str(self.python)] * is_script + [str(script)])
        program, emulated = self.interpreter.program, self.interpreter.emulated
        settings = f"home = {program.parent}\ninclude-system-site-packages = false\n"
        (self.folder / "pyvenv.cfg").write_text(settings, encoding="utf-8")
        path = os.pathsep.join(map(str, (*runtime.library_folders, *_driver_folders())))
        real = self.programs / f"python{self.interpreter.version}"
        real.symlink_to(program)
        is_wrapped = not emulated and (launcher or runtime.sysroot)
        variables = {"PYTHONEXECUTABLE": str(self.python)} if is_wrapped else {}
        start = [str(real)]
        if emulated:
            launcher = launcher or [str(emulator_for(emulated))]
            variables["QEMU_LD_PREFIX"] = str(runtime.sysroot)
            variables["QEMU_SET_ENV"] = f"LD_LIBRARY_PATH={path}"
            variables["QEMU_ARGV0"], start = str(self.python), [str(program)]
        elif runtime.loader:
            # --argv0 came with glibc 2.33. Without it, Python reads the variable from 3.11 on.
            named = start if runtime.sysroot else ["--argv0", str(self.python), str(program)]
            start = [str(runtime.loader), "--library-path", path, *named]
        elif path:
            variables["LD_LIBRARY_PATH"] = path
        words = ["env", *(f"{k}={v}" for k, v in variables.items()), *launcher, *start]
        for name in ("python", "python3"):
            self._write_program(name, words)

    def _write_program(self, name: str, words: Sequence[str]) -> None:
        write_script(self.programs / name, f'exec {shlex.join(words)} "$@"')

    def spelled(self, command: Sequence[str]) -> Sequence[str]:
        return command

    def run(self, command: Sequence[str]) -> Outcome:
        unwanted = ("PYTHON", "LD_", "DYLD_", "__PYVENV")
        variables = {k: v for k, v in os.environ.items() if not k.startswith(unwanted)}
        variables["PATH"] = os.pathsep.join((str(self.programs), *os.get_exec_path()))
        variables["VIRTUAL_ENV"] = str(self.folder)
        log, command = self.folder / "output.log", self.spelled(command)
        with log.open("wb") as output:
            try:
                child = process.start(
                    command, cwd=self._empty, env=variables, stdout=output, process_group=0
                )
            except OSError as error:
                return Outcome(f"cannot start: {error.strerror}", "")
            failure = _wait(child, self.timeout or None)
        return self._outcome(failure, log.read_bytes().decode(errors="replace"))

    def _outcome(self, failure: str, text: str) -> Outcome:
        if failure:
            raise_if_disk_is_full(text, self.folder)
        return Outcome(failure, text)


class WindowsEnvironment(Environment):
    """Of a Windows Python, on Windows or under Wine."""

    programs_folder, site_folder = "Scripts", "Lib/site-packages"

    def __init__(self, folder: Path, interpreter: Interpreter, timeout: int) -> None:
        super().__init__(folder, interpreter, timeout)
        self._commands: dict[str, list[str]] = {}

    def start_python_with(self, runtime: Runtime, launcher: Sequence[str]) -> None:
        base = self.interpreter.program
        run([base, "-I", "-m", "venv", "--without-pip", self.folder], f"run {base}", START_AFRESH)
        # Python does not look on PATH for a library's DLLs.
        folders = [str(folder) for folder in runtime.library_folders if folder.is_dir()]
        adding = f"import os; [os.add_dll_directory(os.path.abspath(f)) for f in {folders!a}]\n"
        (self.site / "fatwheel-runtime.pth").write_text(adding, encoding="ascii")
        start = [*launcher, *self.interpreter.wine]
        python = [*start, f"{self.python}.exe"]
        self._commands = {"python": python, "python3": python}
        # pip's launchers name the Python that ran pip. Each is also a zip that any Python can run.
        for file in self.site.glob("bin/*.exe"):
            self._commands[file.stem] = [
                *(python if zipfile.is_zipfile(file) else start),
                str(file),
            ]
        for name, words in self._commands.items() if self.interpreter.wine else ():
            self._write_program(name, words)  # or a shell would find this machine's

    def spelled(self, command: Sequence[str]) -> Sequence[str]:
        name = "python" if command[0] == str(self.python) else command[0].removesuffix(".exe")
        return [*self._commands.get(name, command[:1]), *command[1:]]


def _wait(child: subprocess.Popen[bytes], timeout: int | None) -> str:
    try:
        return _failure(child.wait(timeout))
    except subprocess.TimeoutExpired:
        return f"did not finish in {timeout} seconds"
    finally:
        process.end_group(child)


def _failure(status: int) -> str:
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with {status}" if status else ""


def _merge(source: Path, destination: Path) -> None:
    """Link it. Folders that packages may share, such as nvidia/ and bin/, are joined."""
    if not os.path.lexists(destination):
        make_link(destination, source)
    elif all(one.is_dir() and not (one / "__init__.py").exists() for one in (source, destination)):
        entries = list(source.iterdir())
        if destination.is_symlink():
            entries = [*destination.resolve().iterdir(), *entries]
            destination.unlink()
            destination.mkdir()
        for entry in entries:
            _merge(entry, destination / entry.name)


def _driver_folders() -> list[str]:
    """Containers lead to a GPU's driver through LD_LIBRARY_PATH, of which nothing else is kept."""
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    return [
        folder
        for folder in folders
        if any(is_driver(f.name) for f in Path(folder).glob("lib*.so.1"))
    ]
