"""Extensions and a build_ext command that build the plan's libraries."""

from pathlib import Path
from typing import Any

from setuptools import Extension
from setuptools.command.build_ext import build_ext

from fatwheel.distributions.contents import native_files
from fatwheel.distributions.local import (
    build_in_place,
    files_of,
    local_workspace,
    without_traceback,
    write_files,
)
from fatwheel.distributions.native_files import build_cells
from fatwheel.distributions.report import Report
from fatwheel.plan.model import NativeLibrary, Plan
from fatwheel.plan.planner import load_plan
from fatwheel.sources.predicted import shippable
from fatwheel.sources.workspace import Workspace


def setup_arguments(cell: str | None) -> dict[str, Any]:
    with without_traceback():
        workspace = local_workspace(Path.cwd(), cell)
    libraries = workspace.plan.cells[0].built_libraries
    return {
        "ext_modules": [_Planned(library, workspace.plan) for library in libraries],
        "cmdclass": {"build_ext": type("build_ext", (_BuildExt,), {"workspace": workspace})},
    }


class _Planned(Extension):
    def __init__(self, library: NativeLibrary, plan: Plan) -> None:
        files = [file for group in library.groups for file in group.files]
        super().__init__(str(library.name), [f for f in files if (plan.project / f).is_file()])
        self.path = library.path


class _BuildExt(build_ext):
    """Builds the plan's libraries with fatwheel, and any other extension as usual."""

    workspace: Workspace

    def run(self) -> None:
        every = self.extensions
        self.extensions = [one for one in every if not isinstance(one, _Planned)]
        super().run()
        self.extensions = every
        with without_traceback():
            files_of(self._build_planned())

    def _build_planned(self) -> Report:
        if self.inplace:
            return build_in_place(self.workspace)
        report = Report()
        for files in build_cells(self.workspace, self.workspace.plan.cells, report).values():
            write_files({Path(self.build_lib) / path: member for path, member in files.items()})
        return report

    def get_ext_filename(self, fullname: str) -> str:
        planned = {one.name: one.path for one in self.extensions if isinstance(one, _Planned)}
        return planned.get(fullname) or str(build_ext.get_ext_filename(self, fullname))  # type: ignore[no-untyped-call]

    def get_source_files(self) -> list[str]:
        """For the sdist, which must serve every cell."""
        plan = self.workspace.plan
        with without_traceback():
            plan = load_plan(plan.matrix_file)
            needed = native_files(Workspace(plan), plan.cells)
        extra = [plan.project / name for name in shippable(plan, needed)]
        extra += [plan.matrix_file, plan.lock_file]
        inside = [f for f in extra if f.is_file() and f.is_relative_to(plan.project)]
        return [*super().get_source_files(), *(str(f.relative_to(plan.project)) for f in inside)]
