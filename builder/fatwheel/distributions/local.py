"""A build for this machine, into the source tree or for pip and setup.py."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from fatwheel.core.errors import FatwheelError, InputError
from fatwheel.core.findings import merge_across_cells
from fatwheel.core.progress import say
from fatwheel.core.storage import replacing
from fatwheel.core.versions import running_python
from fatwheel.distributions.archive import Member
from fatwheel.distributions.loader import is_generated_loader
from fatwheel.distributions.native_files import build_cells
from fatwheel.distributions.report import Report
from fatwheel.plan.local import choose_cell, find_matrix, local_plan
from fatwheel.plan.model import Cell, Plan
from fatwheel.plan.planner import load_plan
from fatwheel.project.tree import git, project_files
from fatwheel.provision.torch import contradiction, installed_torch
from fatwheel.sources.workspace import Workspace

_USUAL_ROOTS = ("src", ".", "python")


def local_workspace(project: Path, wanted: str | None = None) -> Workspace:
    """A workspace whose plan has exactly one cell."""
    plan = load_plan(find_matrix(project))
    if plan.project != project.resolve():
        fix = "set `project:` in that matrix, or name another with FATWHEEL_MATRIX"
        raise InputError(f"{plan.matrix_file} describes {plan.project}, not {project}", fix)
    return Workspace(plan_for_this_machine(plan, [wanted] if wanted else []), is_local=True)


def plan_for_this_machine(plan: Plan, wanted: Sequence[str]) -> Plan:
    torch = installed_torch()
    fitting = (
        cell.torch for cell in plan.cells if torch and cell.torch and torch.has_version_of(cell)
    )
    cell = choose_cell(plan, wanted, next(fitting, None))
    _check_python(cell)
    if torch and any(v.kind == "torch" for v in cell.built_libraries) and not torch.fits(cell):
        raise contradiction(torch, cell)
    return local_plan(plan, cell)


def _check_python(cell: Cell) -> None:
    if cell.python not in (None, running_python()):
        message = f"{cell.id} is for Python {cell.python}, and this is {running_python()}"
        raise InputError(message, "choose another cell, or use `fatwheel build`")


def files_of(report: Report) -> list[Path]:
    """Say the findings, and stop if the build failed."""
    for finding in merge_across_cells(report.findings):
        say(finding.render())
    if report.exit_code:
        raise SystemExit(report.exit_code)
    return report.files


@contextmanager
def without_traceback() -> Iterator[None]:
    """Front ends show all that a backend prints, and a traceback would bury the cause."""
    try:
        yield
    except FatwheelError as error:
        say(str(error))
        raise SystemExit(error.exit_code) from None


def build_in_place(workspace: Workspace) -> Report:
    """The workspace's plan is a local one, of one cell."""
    if workspace.plan.matrix.is_own_build:
        fix = "use its own way, such as `fatwheel run --cell ID -- python setup.py build_ext -i`"
        raise InputError("with `native: project`, fatwheel does not build in place", fix)
    report = Report()
    project = workspace.plan.project
    for files in build_cells(workspace, workspace.plan.cells, report).values():
        placed = {_import_root(project, path) / path: member for path, member in files.items()}
        for file in placed:
            _refuse_to_replace(file)
        write_files(placed)
        report.files += placed
    return report


def write_files(files: Mapping[Path, Member]) -> None:
    for file, member in files.items():
        with replacing(file) as partial:  # a running process keeps the old file
            partial.write_bytes(member.read())
            partial.chmod(0o755 if member.executable else 0o644)


def _refuse_to_replace(file: Path) -> None:
    """A library that git does not track is an earlier build's, by fatwheel or by setup.py."""
    if not file.exists():
        return
    if file.suffix == ".py":
        is_users = not is_generated_loader(file.read_bytes())
    else:
        is_users = bool(git(file.parent, "ls-files", "--", f":(literal){file.name}"))
    if is_users:
        message = f"{file} is the project's own, and an in-place build would overwrite it"
        raise InputError(message, "remove it, or give the library or loader another name")


def _import_root(project: Path, path: str) -> Path:
    """The folder of the tree that holds the top package of a path inside the wheel."""
    package, has_package, _ = path.partition("/")
    if not has_package:
        return project / "src" if any(project.glob("src/*/__init__.py")) else project
    for root in _USUAL_ROOTS:
        if any((project / root / package).rglob("*.py")):
            return project / root
    for name in project_files(project):
        if name.endswith(f"/{package}/__init__.py"):
            return (project / name).parent.parent
    fix = "name the library after a package of the project, such as mypackage.ops"
    raise InputError(f"there is no Python package `{package}` in {project}", fix)
