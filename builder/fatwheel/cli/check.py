import argparse
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from fatwheel.check.gate import check
from fatwheel.check.merging import as_json, merged
from fatwheel.check.model import COMPILE, LEVELS, Verdict
from fatwheel.check.scope import Scope
from fatwheel.check.shards import Shard
from fatwheel.cli.options import (
    add_cell_options,
    add_isolation_option,
    add_json_option,
    add_workspace_options,
    only_cell,
    open_workspace,
    plan_and_cells,
)
from fatwheel.cli.output import counted, print_json
from fatwheel.core.errors import InputError
from fatwheel.core.findings import Finding
from fatwheel.core.progress import say
from fatwheel.core.storage import replacing
from fatwheel.matrix.loading import MATRIX_NAME
from fatwheel.sources.workspace import Workspace

_MOST_WARNINGS_OF_A_RULE = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="*", type=Path, metavar="FILE", help="only these, and their includers"
    )
    add_cell_options(parser)
    parser.add_argument(
        "--level",
        choices=LEVELS,
        default=COMPILE,
        help="only preprocess, or also compile and link (default: %(default)s)",
    )
    parser.add_argument(
        "--shard", type=_shard, metavar="I/N", help="do one of N shares of the work"
    )
    scope = parser.add_mutually_exclusive_group()
    scope.add_argument("--changed-since", metavar="REV", help="only what the change can reach")
    scope.add_argument(
        "--compile-commands", type=Path, metavar="FILE", help="judge another build's commands"
    )
    scope.add_argument(
        "--merge", nargs="+", type=Path, metavar="FILE", help="join the --json reports of shards"
    )
    add_isolation_option(parser)
    add_workspace_options(parser)
    add_json_option(parser)
    parser.add_argument("--github", action="store_true", help="add annotations and a job summary")
    parser.add_argument("--sarif", type=Path, metavar="FILE", help="also write SARIF")
    parser.add_argument("--junit", type=Path, metavar="FILE", help="also write JUnit XML")


def _shard(text: str) -> Shard:
    number, _, count = text.partition("/")
    if not (number.isdecimal() and count.isdecimal() and 1 <= int(number) <= int(count) <= 1000):
        raise argparse.ArgumentTypeError(f"{text!r} is not one of 1/N to N/N, such as 2/4")
    return Shard(int(number), int(count))


def run(arguments: argparse.Namespace) -> int:
    shown: set[Finding] = set()

    def show_errors(early: Verdict) -> None:
        """Compiling the other cells may take minutes."""
        if errors := [one for one in early.findings if one.severity == "error"]:
            shown.update(errors)
            _show("\n\n".join([*_paragraphs(errors), ""]), arguments)

    try:
        verdict = _verdict(arguments, show_errors)
    except InputError as error:  # a fault in the matrix is worth an annotation too
        label = str(arguments.matrix)
        _export(
            Verdict(arguments.level, (), error.findings, (), Path.cwd(), {label: Path(label)}),
            arguments,
        )
        raise
    _export(verdict, arguments)
    if arguments.json:
        print_json(as_json(verdict, arguments.shard))
    else:
        rest = [finding for finding in verdict.findings if finding not in shown]
        _show("\n\n".join([*_paragraphs(rest), _summary(verdict)]), arguments)
    return verdict.exit_code


def _verdict(arguments: argparse.Namespace, early: Callable[[Verdict], None]) -> Verdict:
    if (arguments.compile_commands or arguments.merge) and (arguments.files or arguments.shard):
        message = "--compile-commands and --merge take no other files, and no --shard"
        raise InputError(message, "leave those out")
    if arguments.compile_commands:
        return _foreign(arguments)
    plan, cells = plan_and_cells(arguments)
    if arguments.merge:
        return merged(plan, arguments.merge)
    for file in (file for file in arguments.files if not file.is_file()):
        raise InputError(f"{file} is not a file", "name sources or headers; for cells, use --cell")
    workspace, change = open_workspace(plan, arguments), None
    if arguments.changed_since is not None:
        from fatwheel.check.changes import Change

        change = Change(workspace, arguments.changed_since)
    scope, isolated = Scope(change, arguments.files, arguments.shard), not arguments.no_isolation
    packed = (
        partial(_packed, workspace, isolated)
        if (plan.project / "pyproject.toml").exists()
        else None
    )
    return check(
        workspace,
        cells,
        arguments.level,
        scope,
        isolated=isolated,
        before_compiling=early,
        packed=packed,
    )


def _packed(workspace: Workspace, isolated: bool) -> Iterator[bytes]:
    from fatwheel.distributions.own_backend import OwnBackend

    return (one.read() for one in OwnBackend(workspace, isolated=isolated).wheel.members.values())


def _foreign(arguments: argparse.Namespace) -> Verdict:
    from fatwheel.check.foreign import check_database

    workspace = cell = None
    if arguments.cell or arguments.matrix != Path(MATRIX_NAME) or arguments.matrix.exists():
        plan, cells = plan_and_cells(arguments)
        if arguments.cell:
            cell = only_cell(cells, "--compile-commands describes one build, so it takes one cell")
        workspace = open_workspace(plan, arguments)
    file, level = arguments.compile_commands, arguments.level
    return check_database(file, level, workspace, cell, arguments.jobs)


def _show(text: str, arguments: argparse.Namespace) -> None:
    text = _inert(_printable(text)) if arguments.github else _printable(text)
    print(text, file=sys.stderr if arguments.json else sys.stdout, flush=True)


def _summary(verdict: Verdict) -> str:
    width = max((len(cell.label) for cell in verdict.cells), default=0)
    id_width = max((len(cell.id) for cell in verdict.cells), default=0)
    rows = [
        f"{cell.label:<{width}}  {cell.id:<{id_width}}  {counted(cell.files, 'file')}"
        for cell in verdict.cells
    ]
    return "\n".join([*(rows or ["This run has no cell."]), *filter(None, [verdict.caveat])])


def _paragraphs(findings: Sequence[Finding]) -> Iterator[str]:
    """Every error in full. A flood of one warning would bury them, so it is cut short."""
    seen: Counter[str] = Counter()
    for finding in findings:
        seen[finding.rule] += finding.severity == "warning"
        if finding.severity == "error" or seen[finding.rule] <= _MOST_WARNINGS_OF_A_RULE:
            yield finding.render()
    for rule, count in seen.items():
        if (more := count - _MOST_WARNINGS_OF_A_RULE) > 0:
            yield f"warning[{rule}]: {more} more, which --json lists"


def _export(verdict: Verdict, arguments: argparse.Namespace) -> None:
    if not (arguments.github or arguments.sarif or arguments.junit):
        return
    from fatwheel.check.reports import github, junit, sarif

    for file, render in ((arguments.sarif, sarif.render), (arguments.junit, junit.render)):
        if file:
            with replacing(file) as partial:
                partial.write_text(render(verdict), encoding="utf-8")
    if arguments.github:
        for line in github.annotations(verdict):
            (say if arguments.json else print)(_printable(line))
        if page := os.environ.get("GITHUB_STEP_SUMMARY"):
            with Path(page).open("a", encoding="utf-8") as stream:
                stream.write(_printable(github.summary(verdict)))


def _inert(text: str) -> str:
    """GitHub's runner would obey a file name or a compiler's message that looks like a command."""
    token = os.urandom(16).hex()
    return f"::stop-commands::{token}\n{text}\n::{token}::"


def _printable(text: str) -> str:
    """A file's name, or a line that a compiler quotes, need not be UTF-8."""
    return text.encode(errors="replace").decode()
