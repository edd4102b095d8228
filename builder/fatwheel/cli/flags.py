import argparse
import json
import shlex

from fatwheel.cli.options import (
    add_cell_options,
    add_workspace_options,
    only_cell,
    open_workspace,
    plan_and_cells,
)
from fatwheel.cli.output import say_findings
from fatwheel.compile.export import Export
from fatwheel.core.errors import OK, BuildError, InputError
from fatwheel.plan.model import Cell
from fatwheel.provision.model import Need
from fatwheel.sources.workspace import Workspace


def configure(parser: argparse.ArgumentParser) -> None:
    add_cell_options(parser)
    parser.add_argument(
        "--format", choices=("shell", "json", "cmake", "compile-commands"), default="shell"
    )
    add_workspace_options(parser)


def run(arguments: argparse.Namespace) -> int:
    plan, cells = plan_and_cells(arguments)
    cell = only_cell(cells, "`flags` exports one cell at a time")
    say_findings(plan.warnings)
    workspace = open_workspace(plan, arguments)
    if cell.own_build:
        print(_own_commands(workspace, cell, arguments.format))
        return OK
    bound = workspace.bind(cell, Need.BUILD, for_wheel=True)
    export = Export(bound, plan.project, workspace.folder / "exported" / cell.id)
    print(export.render(arguments.format))
    return OK


def _own_commands(workspace: Workspace, cell: Cell, form: str) -> str:
    """As they were recorded, so with paths in the copy of the tree."""
    from fatwheel.check.rules.own_build import failure_finding
    from fatwheel.native.build import CellBuild
    from fatwheel.native.copy import Tree

    if form not in ("shell", "compile-commands"):
        fix = "pass --format compile-commands, or use `fatwheel run`"
        raise InputError(f"the project's own build has no {form} form", fix)
    if not cell.platform.is_driven:
        fix = "see them by running the build under `fatwheel run`"
        raise InputError(f"fatwheel records no command of MSVC, which {cell.id} uses", fix)
    with CellBuild(workspace, Tree(workspace.plan), cell) as build:
        outcome = build.learn()
    if outcome.failure:
        raise BuildError("the build failed", findings=[failure_finding(workspace.plan, outcome)])
    sdk = outcome.environment.sdk
    commands = {
        one: [str(sdk / one.name), *one.flags, "-c", "-x", one.spelled_language, one.source]
        for one in outcome.compiles
    }
    if form == "shell":
        return "\n".join(
            f"cd {shlex.quote(c.folder)} && {shlex.join(w)}" for c, w in commands.items()
        )
    rows = [{"directory": c.folder, "file": c.source, "arguments": w} for c, w in commands.items()]
    return json.dumps(rows, indent=2)
