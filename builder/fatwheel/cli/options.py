"""Options that several commands share."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fatwheel.core.errors import InputError
from fatwheel.core.progress import say
from fatwheel.matrix import MATRIX_NAME

if TYPE_CHECKING:
    from fatwheel.plan.model import Cell, Plan
    from fatwheel.sources.workspace import Workspace


def add_command(
    commands: Any, name: str, summary: str, **defaults: object
) -> argparse.ArgumentParser:
    """A command, or an action of one. `commands` is what `add_subparsers` gave."""
    # Abbreviations would become part of the interface, and break when a flag is added.
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=summary, allow_abbrev=False
    )
    parser.set_defaults(**defaults)
    parser.add_argument(
        "-v",
        "--verbose",
        action="store_true",
        default=argparse.SUPPRESS,  # or an action's default would undo its command's flag
        help="show every program that is run",
    )
    return parser


def add_matrix_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-m",
        "--matrix",
        type=Path,
        default=Path(MATRIX_NAME),
        metavar="FILE",
        help="the matrix (default: %(default)s)",
    )


def add_cell_options(parser: argparse.ArgumentParser) -> None:
    add_matrix_option(parser)
    parser.add_argument(
        "--cell",
        action="append",
        default=[],
        metavar="GLOB",
        help="only the cells that match; may repeat (default: every cell)",
    )
    parser.add_argument(
        "--only-here", action="store_true", help="leave out those that need another system"
    )


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_offline_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--offline", action="store_true", help="download nothing; use the cache")


def add_isolation_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-isolation",
        action="store_true",
        help="run the project's own backend in this environment",
    )


def add_workspace_options(parser: argparse.ArgumentParser) -> None:
    add_offline_option(parser)
    parser.add_argument(
        "--build-dir", type=Path, metavar="DIR", help="for objects (default: in the user cache)"
    )
    add_jobs_option(parser)


def add_jobs_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-j", "--jobs", type=_job_count, metavar="N", help="parallel compilers")


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _job_count(text: str) -> int:
    if whole_number(text) == 0:
        raise argparse.ArgumentTypeError("0 jobs would compile nothing")
    return int(text)


def plan_and_cells(arguments: argparse.Namespace) -> tuple[Plan, tuple[Cell, ...]]:
    from fatwheel.plan.planner import load_plan

    plan = load_plan(arguments.matrix)
    cells = plan.select(arguments.cell)
    if arguments.only_here:
        from fatwheel.provision.manager import is_for_another_system

        if others := [cell.id for cell in cells if is_for_another_system(cell)]:
            say(f"left to another system: {', '.join(others)}")
        cells = tuple(cell for cell in cells if cell.id not in others)
    return plan, cells


def only_cell(cells: Sequence[Cell], message: str) -> Cell:
    if len(cells) != 1:
        raise InputError(message, f"pass --cell with one of: {', '.join(c.id for c in cells)}")
    return cells[0]


def open_workspace(plan: Plan, arguments: argparse.Namespace) -> Workspace:
    from fatwheel.sources.workspace import Workspace

    return Workspace(plan, arguments.build_dir, offline=arguments.offline, jobs=arguments.jobs)


def add_optional_matrix(parser: argparse.ArgumentParser) -> None:
    """For the commands that work without a matrix, and know more with one."""
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "-m",
        "--matrix",
        type=Path,
        metavar="FILE",
        help=f"the matrix (default: {MATRIX_NAME}, if it is there)",
    )
    choice.add_argument("--no-matrix", action="store_true", help=f"ignore {MATRIX_NAME}")


def optional_plan(arguments: argparse.Namespace) -> Plan | None:
    if not arguments.matrix and (arguments.no_matrix or not Path(MATRIX_NAME).exists()):
        return None
    # Importing the planner takes longer than auditing a small wheel.
    from fatwheel.plan.planner import load_plan

    return load_plan(arguments.matrix or Path(MATRIX_NAME))
