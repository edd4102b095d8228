"""Every program that fatwheel starts goes through here, which is what `--verbose` logs."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fatwheel.core.progress import say_if_verbose

Command = Sequence[str | Path]
NOT_STARTED = 127  # as a shell says it


@dataclass(frozen=True)
class Finished:
    """Bytes that are not text survive in it as they do in file names."""

    status: int  # negative for a signal
    stdout: str
    stderr: str

    def tail(self, lines: int) -> str:
        return "\n".join((self.stdout + self.stderr).splitlines()[-lines:])


def run(
    command: Command,
    *,
    cwd: str | Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    merged: bool = False,
    timeout: float | None = None,
) -> Finished:
    """Wait for a program. With `merged`, all that it prints is in `stdout`, in order."""
    log(command, cwd)
    try:
        done = subprocess.run(
            _located(command, cwd, env),
            cwd=cwd,
            env=env,
            input=os.fsencode(stdin),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if merged else subprocess.PIPE,
            timeout=timeout,
        )
    except OSError as error:
        return Finished(NOT_STARTED, "", f"cannot run {command[0]}: {error.strerror}")
    except subprocess.TimeoutExpired:
        return Finished(NOT_STARTED, "", f"{command[0]} does not answer")
    return Finished(done.returncode, _text(done.stdout), _text(done.stderr or b""))


def _text(output: bytes) -> str:
    return output.decode(sys.getfilesystemencoding(), "surrogateescape").replace(os.linesep, "\n")


def _located(command: Command, cwd: str | Path | None, env: Mapping[str, str] | None) -> Command:
    """Windows would look for the program from this process's folder and PATH, not the child's."""
    if sys.platform == "win32":
        folder, name = os.path.split(command[0])
        places = [Path(cwd or "", folder)] if folder else map(Path, os.get_exec_path(env))
        endings = [""] * bool(Path(name).suffix) + [".exe", ".cmd", ".bat"]
        files = (place / f"{name}{ending}" for place in places for ending in endings)
        return [next(filter(os.path.isfile, files), command[0]), *command[1:]]
    return command


def output_of(program: str | None, *arguments: str) -> str:
    """For asking about the machine. Empty if the program is absent, fails or hangs."""
    done = run([program, *arguments], timeout=30) if program else None
    return done.stdout if done and not done.status else ""


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() not in ("", "0", "false", "no", "off")


def find_program(name: str, usual_folder: Path) -> str | None:
    return shutil.which(name) or shutil.which(name, path=usual_folder)


def start(command: Command, **options: Any) -> subprocess.Popen[bytes]:
    """For a program whose merged output is read while it runs. The options are Popen's."""
    log(command, options.get("cwd"))
    streams: dict[str, Any] = {
        "stdin": subprocess.DEVNULL,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
    }
    command = _located(command, options.get("cwd"), options.get("env"))
    return subprocess.Popen(command, **(streams | options))


def end_group(child: subprocess.Popen[bytes]) -> None:
    """End a program that was started with `process_group=0`, and all that it has started."""
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
    elif child.poll() is None:
        run(["taskkill", "/f", "/t", "/pid", str(child.pid)])
        child.kill()
    child.wait()


def log(command: Command, cwd: str | Path | None) -> None:
    folder = f"cd {shlex.quote(str(cwd))} && " if cwd else ""
    say_if_verbose(f"$ {folder}{shlex.join(map(str, command))}")
