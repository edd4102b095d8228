"""Which cells a pull request must check and build."""

from collections.abc import Iterator

from fatwheel.check.changes import Change
from fatwheel.check.gate import check
from fatwheel.check.model import HEADERS, Verdict
from fatwheel.check.revisions import Base
from fatwheel.check.scope import Scope
from fatwheel.check.shards import shards_worth_starting
from fatwheel.ci.jobs import Row, needs_windows
from fatwheel.ci.rendering import path_of
from fatwheel.core.globs import matches
from fatwheel.plan.model import Cell, Plan
from fatwheel.plan.release import repository_of
from fatwheel.sources.workspace import Workspace


def shard_rows(workspace: Workspace, revision: str | None) -> list[Row]:
    cells = [cell for cell in workspace.plan.cells if not needs_windows(cell)]
    count = max(shards_worth_starting(cells), 1)
    since = revision if revision is not None and not _reaches_all(workspace, revision) else ""
    numbers = range(1, count + 1)
    return [{"name": f"{n}-of-{count}", "shard": f"{n}/{count}", "since": since} for n in numbers]


def cells_to_build(workspace: Workspace, revision: str) -> tuple[Cell, ...]:
    plan = workspace.plan
    if _reaches_all(workspace, revision):
        return plan.cells
    return cells_reached(
        plan, check(workspace, plan.cells, HEADERS, Scope(Change(workspace, revision)))
    )


def cells_reached(plan: Plan, verdict: Verdict) -> tuple[Cell, ...]:
    """A cell that the gate left out may be reached too."""
    spared = {cell.id for cell in verdict.cells}.difference(verdict.build)
    return tuple(cell for cell in plan.cells if cell.id not in spared)


def _reaches_all(workspace: Workspace, revision: str) -> bool:
    root, patterns = repository_of(workspace.plan), list(_reaching_every_cell(workspace.plan))
    changed = (path.relative_to(root).as_posix() for path in Base(workspace, revision).changes)
    return any(matches(name, patterns) for name in changed)


def _reaching_every_cell(plan: Plan) -> Iterator[str]:
    """Not the other workflows: they list the cells, so each new cell changes them."""
    settings = plan.matrix.ci
    yield path_of(settings.prefix, "pull-request")
    for name in settings.rebuild_on:
        pattern = name.replace("**/", "*")
        yield from ["*"] if pattern == "." else [pattern, f"{pattern}/*"]
