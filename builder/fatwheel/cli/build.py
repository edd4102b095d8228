import argparse
from pathlib import Path

from fatwheel.cli.options import (
    add_cell_options,
    add_isolation_option,
    add_json_option,
    add_workspace_options,
    open_workspace,
    plan_and_cells,
    whole_number,
)
from fatwheel.cli.output import print_json, say_findings
from fatwheel.core.errors import InputError
from fatwheel.core.findings import merge_across_cells
from fatwheel.distributions.own_backend import OwnBackend
from fatwheel.distributions.report import Report
from fatwheel.plan.model import Cell
from fatwheel.plan.wheels import require_wheel
from fatwheel.sources.workspace import Workspace


def configure(parser: argparse.ArgumentParser) -> None:
    add_cell_options(parser)
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("dist"), metavar="DIR", help="default: dist"
    )
    product = parser.add_mutually_exclusive_group()
    product.add_argument("--sdist", action="store_true", help="build the sdist too")
    product.add_argument("--sdist-only", action="store_true", help="build the sdist and no wheel")
    product.add_argument(
        "--inplace", action="store_true", help="put one cell's libraries into the source tree"
    )
    parser.add_argument(
        "--dev-release", type=whole_number, metavar="N", help="give wheels the version X.Y.devN"
    )
    add_isolation_option(parser)
    parser.add_argument(
        "--engine",
        choices=("native", "cibuildwheel"),
        help="default: each target's `engine`, or native",
    )
    add_workspace_options(parser)
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    plan, cells = plan_and_cells(arguments)
    if arguments.inplace:
        from fatwheel.distributions.local import build_in_place, plan_for_this_machine

        local = plan_for_this_machine(plan, arguments.cell)
        report = build_in_place(open_workspace(local, arguments))
    else:
        report = _build_distributions(open_workspace(plan, arguments), cells, arguments)
    findings = merge_across_cells([*plan.warnings, *report.findings])
    say_findings(findings)
    if arguments.json:
        files = [str(file) for file in report.files]
        print_json({"files": files, "findings": [finding.to_json() for finding in findings]})
    else:
        print(*report.files, sep="\n", end="\n" if report.files else "")
    return report.exit_code


def _build_distributions(
    workspace: Workspace, cells: tuple[Cell, ...], arguments: argparse.Namespace
) -> Report:
    if arguments.output.exists() and not arguments.output.is_dir():
        raise InputError(f"{arguments.output} is not a folder", "pass another with -o")
    if arguments.dev_release is not None and (arguments.sdist or arguments.sdist_only):
        message = "--dev-release cannot apply to an sdist, which rebuilds to the project's version"
        raise InputError(message, "leave the sdist out, or change the version in the project")
    own = OwnBackend(workspace, isolated=not arguments.no_isolation)
    report = Report()
    if arguments.sdist or arguments.sdist_only:  # first, so that it cannot hold this run's wheels
        own.sdist  # noqa: B018
    if not arguments.sdist_only:
        require_wheel(workspace.plan, cells)
        report = _build_by_engine(workspace, cells, own, arguments)
    if arguments.sdist or arguments.sdist_only:
        from fatwheel.distributions.sdist import build_sdist

        with report.recording_errors(()):
            report.files.append(build_sdist(workspace, own, arguments.output, try_wheel=True))
    return report


def _build_by_engine(
    workspace: Workspace, cells: tuple[Cell, ...], own: OwnBackend, arguments: argparse.Namespace
) -> Report:
    output, dev_release = arguments.output, arguments.dev_release
    firsts = [wheel.cells[0] for wheel in workspace.plan.wheels_of(cells)]
    native = [cell for cell in firsts if (arguments.engine or cell.target.engine) == "native"]
    report = own.wheels(native, output, dev_release) if native else Report()
    if others := [cell for cell in firsts if cell not in native]:
        from fatwheel.distributions.cibuildwheel.driver import build_with_cibuildwheel

        report.add(build_with_cibuildwheel(workspace, others, own, output, dev_release))
    return report
