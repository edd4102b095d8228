"""Provisions and compiles cells, and gathers the files that each adds to the package."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath

from fatwheel.compile.driver import Failure, compile_cells
from fatwheel.core.errors import BuildError
from fatwheel.core.findings import Finding
from fatwheel.distributions.archive import Member
from fatwheel.distributions.loader import loader_files
from fatwheel.distributions.report import Report
from fatwheel.plan.model import Cell, Plan
from fatwheel.provision.model import Need
from fatwheel.sources.bound import BoundCell
from fatwheel.sources.workspace import Workspace

Files = dict[str, Member]  # by their path inside the wheel


def build_cells(workspace: Workspace, cells: Sequence[Cell], report: Report) -> dict[str, Files]:
    """The files of each cell that builds, by cell id. The report hears of the others."""
    files: dict[str, Files] = {cell.id: {} for cell in cells if not cell.built_libraries}
    for cell in (cell for cell in cells if cell.built_libraries):
        with report.recording_errors([cell]):
            report.bound[cell.id] = workspace.bind(cell, Need.BUILD, for_wheel=True)
            report.findings += report.bound[cell.id].findings
    outcome = compile_cells(workspace, list(report.bound.values()))
    if outcome.failures:
        workspace.toolchains.verify()
    for failure in outcome.failures:
        bound = report.bound[failure.purpose.cell_id]
        report.fail(_compile_error(bound, failure), [bound.cell])
    broken = {failure.purpose.cell_id for failure in outcome.failures}
    for name, bound in report.bound.items():
        if name not in broken:
            files[name] = _libraries(bound, outcome.libraries)
    return {
        cell.id: files[cell.id] | _loader(workspace.plan, cell)
        for cell in cells
        if cell.id in files
    }


def _loader(plan: Plan, cell: Cell) -> Files:
    return {path: Member(text) for path, text in loader_files(plan, cell).items()}


def _libraries(bound: BoundCell, linked: Mapping[tuple[str, str], Path]) -> Files:
    files = {}
    runtimes = bound.toolchain.linker.bundled_libraries if bound.toolchain.linker else ()
    for library in bound.cell.built_libraries:
        files[library.path] = file = Member(linked[bound.cell.id, library.name], executable=True)
        if library.declared.openmp:
            named = (one for one in runtimes if one.name.encode() in file.read())
            files |= openmp_runtimes(library.path, named, is_torch=library.kind == "torch")
    return files


def openmp_runtimes(path: str, needed: Iterable[Path], *, is_torch: bool) -> Files:
    """Copies beside a library, since no tag promises one. One for torch shares its libgomp."""
    return {
        str(PurePosixPath(path).with_name(runtime.name)): Member(runtime, executable=True)
        for runtime in needed
        if not (is_torch and runtime.name.startswith("libgomp"))
    }


def _compile_error(bound: BoundCell, failure: Failure) -> BuildError:
    purpose, output = failure.purpose, failure.output
    for translated, original in bound.translations.items():
        output = output.replace(translated, original)
    source = purpose.label if purpose.source else None
    message = f"{source} does not compile" if source else f"{purpose.library} does not link"
    fix = "`fatwheel check` looks for the cause"
    finding = Finding("build-failed", message, fix, file=source, notes=(output,))
    return BuildError(message, findings=[finding])
