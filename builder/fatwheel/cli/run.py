import argparse
import signal

from fatwheel.cli.options import (
    add_cell_options,
    add_isolation_option,
    add_workspace_options,
    only_cell,
    open_workspace,
    plan_and_cells,
)
from fatwheel.core import process
from fatwheel.core.errors import InputError
from fatwheel.core.progress import say
from fatwheel.native.build import CellBuild
from fatwheel.native.copy import Tree


def configure(parser: argparse.ArgumentParser) -> None:
    add_cell_options(parser)
    add_isolation_option(parser)
    add_workspace_options(parser)
    parser.add_argument("words", nargs="+", metavar="COMMAND", help="after `--`; no shell reads it")


def run(arguments: argparse.Namespace) -> int:
    plan, cells = plan_and_cells(arguments)
    if not plan.matrix.is_own_build:
        fix = "add `native: project` to the matrix; for `libraries:`, see `fatwheel flags`"
        raise InputError("`run` gives the environment of a project's own build", fix)
    cell = only_cell(cells, "`run` takes one cell at a time")
    workspace, isolated = open_workspace(plan, arguments), not arguments.no_isolation
    environment = CellBuild(workspace, Tree(plan), cell, isolated=isolated).environment()
    if environment.has_stand_in:
        say(f"{environment.torch} stands in, so what links to it here is not fit to ship")
    inherited = dict.fromkeys(("stdin", "stdout", "stderr"))
    try:
        child = process.start(arguments.words, env=environment.variables, **inherited)
    except OSError as error:
        say(f"cannot run {arguments.words[0]}: {error.strerror}")
        return process.NOT_STARTED
    signal.signal(signal.SIGINT, lambda *_: None)  # the terminal sends it to the command too
    signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    status = child.wait()
    return status if status >= 0 else 128 - status
