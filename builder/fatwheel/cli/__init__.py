"""Arguments and rendering.

A command is a module of this package, listed in `_COMMANDS`, with `configure(parser)` and
`run(arguments) -> exit code`. Only the module of the command that runs is imported.
"""

import argparse
import atexit
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from fatwheel import __version__
from fatwheel.cli.options import add_command
from fatwheel.cli.output import print_json
from fatwheel.core.errors import FAILED, FatwheelError, InputError
from fatwheel.core.progress import VERBOSE, say

_COMMANDS = {
    "plan": "show the cells, their targets and their sources",
    "explain": "say why a file, flag or target is in a cell or is not, or what a rule finds",
    "flags": "export a cell's commands for another build system or for clangd",
    "check": "find each cell's build breaks, with no GPU",
    "build": "build wheels",
    "run": "run a command in a cell's environment, such as make or a shell",
    "audit": "see whether a wheel holds what its name says",
    "smoke": "install a wheel in a clean environment, load it and test it",
    "ci": "write or verify the GitHub workflows",
    "index": "write a static package index for each variant",
    "publish": "verify a release and upload it",
    "init": "draft a matrix for this project",
    "doctor": "say what this machine can check, build and run",
    "toolchain": "list, install, lock or prune toolchains",
    "schema": "print the JSON Schema of the matrix",
}
_INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message, f"see `{self.prog} --help`")


def main(argv: Sequence[str] | None = None) -> int:
    words = _command_first(list(sys.argv[1:] if argv is None else argv))
    atexit.register(gc.freeze)  # a last collection would add a tenth to a run with nothing to do
    for stream in (sys.stdout, sys.stderr) if sys.platform == "win32" else ():
        if isinstance(stream, io.TextIOWrapper):  # into a pipe, Windows would write a code page
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    try:
        return _run(words)
    except FatwheelError as error:
        return _report(error, words)
    except BrokenPipeError:
        # Python would otherwise complain again when it flushes stdout at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except OSError as error:
        from fatwheel.core.faults import disk_fault

        other = FatwheelError(str(error), "check the path and its permissions")
        return _report(disk_fault(error) or other, words)
    except KeyboardInterrupt:
        say("interrupted")
        return _INTERRUPTED


def _run(words: list[str]) -> int:
    parser = _Parser(prog="fatwheel", description="GPU kernel wheels from one build matrix.")
    parser.add_argument("--version", action="version", version=f"fatwheel {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        command = add_command(commands, name, summary)
        if words[:1] == [name]:
            module = importlib.import_module(f"fatwheel.cli.{name}")
            module.configure(command)
    arguments = parser.parse_args(words)
    if getattr(arguments, "verbose", False):
        VERBOSE.set()
    return int(module.run(arguments))


def _command_first(words: list[str]) -> list[str]:
    """Accept `fatwheel -m FILE plan` as well as `fatwheel plan -m FILE`."""
    if words[:1] in (["-m"], ["--matrix"]) and len(words) > 2:
        end = words.index("--") if "--" in words else len(words)
        return [*words[2:end], *words[:2], *words[end:]]
    return words


def _report(error: FatwheelError, words: list[str]) -> int:
    say(str(error))
    if "--json" in words and words[:1] != ["run"]:
        print_json({"findings": [finding.to_json() for finding in error.findings]})
    return error.exit_code
