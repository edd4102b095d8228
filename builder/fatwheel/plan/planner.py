"""Gives each cell its libraries: their groups, their place in the wheel, and how they link."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from fatwheel.matrix.loading import read_matrix
from fatwheel.matrix.model import Matrix
from fatwheel.matrix.problems import Problems, Text
from fatwheel.plan.bindings import check_binding, python_of, wheel_path
from fatwheel.plan.cells import expand_cells
from fatwheel.plan.declarations import check_declarations
from fatwheel.plan.files import ProjectFiles
from fatwheel.plan.groups import GroupPlanner, check_unserved_targets, layers_of, skip_reason
from fatwheel.plan.model import (
    Cell,
    Coordinates,
    NativeLibrary,
    Plan,
    SkippedGroup,
    SourceGroup,
    ToolchainSpec,
)
from fatwheel.plan.options import link_options
from fatwheel.plan.own_build import check_own_keys, filled, own_components, plan_own_build
from fatwheel.plan.support import check_support, project_facts
from fatwheel.plan.wheels import plan_wheels


def load_plan(matrix_file: Path, content: bytes | None = None) -> Plan:
    """Or raise InputError with every fault of the matrix. `content` stands for the file's."""
    problems = Problems(str(matrix_file))
    return make_plan(read_matrix(matrix_file, problems, content), matrix_file, problems)


def make_plan(matrix: Matrix, matrix_file: Path, problems: Problems) -> Plan:
    folder = matrix_file.parent.resolve()
    project = _project_folder(matrix, folder, problems)
    facts = project_facts(matrix)
    finder = ProjectFiles(project, problems)
    check_declarations(matrix, facts, finder, problems)
    check_own_keys(matrix, facts, problems)
    groups = [group for library in matrix.libraries.values() for group in library.sources]
    files = {group.place.key: finder.of_group(group) for group in groups}
    generators = [one for library in matrix.libraries.values() for one in library.generate]
    inputs = {generator.place.key: finder.of_generator(generator) for generator in generators}
    planner = GroupPlanner(files, problems)
    cells = [
        _plan_cell(coordinates, matrix, folder, planner, problems)
        for coordinates in expand_cells(matrix, facts, problems)
    ]
    wheels = plan_wheels(cells, matrix, problems)
    if problems.has_errors:
        raise problems.as_error()
    return Plan(
        matrix=matrix,
        matrix_file=folder / matrix_file.name,
        matrix_label=problems.file,
        project=project,
        cells=tuple(cells),
        wheels=tuple(wheels),
        files=files,
        generator_inputs=inputs,
        warnings=problems.findings(),
        empty_submodules=finder.empty_submodules,
    )


def _project_folder(matrix: Matrix, folder: Path, problems: Problems) -> Path:
    if isinstance(matrix.project, Text):
        ProjectFiles(folder, problems).check_folder(matrix.project)
    if problems.touches("project"):  # no glob could be judged
        raise problems.as_error()
    return (folder / matrix.project).resolve()


def _plan_cell(
    cell: Coordinates, matrix: Matrix, folder: Path, planner: GroupPlanner, problems: Problems
) -> Cell:
    check_support(cell, matrix, problems)
    libraries, skipped = plan_libraries(cell, matrix, planner, problems)
    spec = _toolchain_spec(cell, libraries, folder)
    if own := plan_own_build(cell, matrix):
        spec = replace(
            spec,
            components=tuple(sorted(own_components(cell, matrix), key=lambda one: one.name)),
            shared_cxx_runtime=True,
            is_for_own_build=True,
            openmp=cell.platform.has_manylinux,  # as with the system's own compiler
            python=python_of(cell),
        )
    return Cell(
        **vars(cell),
        libraries=tuple(libraries),
        skipped=tuple(skipped),
        toolchain=spec,
        own_build=own,
    )


def _toolchain_spec(
    cell: Coordinates, libraries: list[NativeLibrary], folder: Path
) -> ToolchainSpec:
    target, platform = cell.target, cell.platform
    root = target.root and filled(target.root, cell)
    components = {used.name: used for library in libraries for used in library.components}
    has_policy = platform.has_manylinux and target.manylinux != "none"
    return ToolchainSpec(
        backend=cell.backend,
        version=cell.version and str(cell.version),
        platform=platform,
        manylinux=str(target.manylinux) if has_policy else None,
        min_os_version=platform.min_os_version and str(target.min_macos or platform.min_os_version),
        host_compiler=cell.backend.host_compiler(platform),
        components=tuple(components[name] for name in sorted(components)),
        root=folder / Path(root).expanduser() if root else None,
        gcc_version=int(target.gcc) if target.gcc else None,
        newest_gcc=cell.backend.newest_gcc_for(cell.version or "0"),
        shared_cxx_runtime=any(library.kind == "torch" for library in libraries),
        openmp=any(library.declared.openmp for library in libraries),
        python=python_of(cell) if any(library.is_module for library in libraries) else None,
    )


def plan_libraries(
    cell: Coordinates, matrix: Matrix, planner: GroupPlanner, problems: Problems
) -> tuple[list[NativeLibrary], list[SkippedGroup]]:
    libraries: dict[str, NativeLibrary] = {}
    skipped = []
    for name, library in matrix.libraries.items():
        chosen = []
        for group in library.sources:
            check_unserved_targets(group, cell, problems)
            if reason := skip_reason(group, cell):
                skipped.append(SkippedGroup(name, group, reason))
            elif planner.is_sound(group):
                chosen.append(group)
        if groups := planner.plan(cell, name, library, chosen):
            libraries[name] = _library(cell, matrix, name, groups, problems)
    _check_paths(cell, list(libraries.values()), problems)
    return _in_link_order(cell, libraries, problems), skipped


def _library(
    cell: Coordinates, matrix: Matrix, name: Text, groups: Sequence[SourceGroup], problems: Problems
) -> NativeLibrary:
    library = matrix.libraries[name]
    built = [group for group in groups if group.declared.build]
    by_key = {o.place.key: o for group in built for o in layers_of(library, group.declared, cell)}
    layers = list(by_key.values())
    siblings = dict.fromkeys(n for layer in layers for n in layer.link if n in matrix.libraries)
    check_binding(cell, library, layers, problems)
    path = wheel_path(cell, name, library)
    unlinked = NativeLibrary(name, tuple(groups), path, (), tuple(siblings), library)
    sibling_paths = [wheel_path(cell, other, matrix.libraries[other]) for other in siblings]
    arguments = link_options(cell, unlinked, layers, sibling_paths, problems)
    return replace(unlinked, link_options=arguments)


def _check_paths(cell: Coordinates, libraries: Sequence[NativeLibrary], problems: Problems) -> None:
    owners: dict[str, str] = {}
    for library in libraries:
        first = owners.setdefault(library.path.lower(), library.name)
        if first != library.name:
            message = f"{library.name} and {first} would both be {library.path}"
            fix = "rename one, or give it another `filename:`"
            problems.add("name-collision", library.declared.place, message, fix, cell.id)


def _in_link_order(
    cell: Coordinates, libraries: Mapping[str, NativeLibrary], problems: Problems
) -> list[NativeLibrary]:
    for library in libraries.values():
        for name in library.siblings:
            is_missing = name not in libraries or not libraries[name].is_built
            if is_missing and not problems.touches(f"libraries.{name}"):
                message = f"{library.name} links to {name}, which has no source in these cells"
                fix = "move `link:` into `settings:` with the same `when:` as those sources"
                problems.add("unknown-library", library.declared.place, message, fix, cell.id)
    try:
        order = list(
            TopologicalSorter({n: v.siblings for n, v in libraries.items()}).static_order()
        )
    except CycleError as error:
        cycle = error.args[1]
        message = f"libraries link to each other in a circle: {' -> '.join(cycle)}"
        place = libraries[cycle[0]].declared.place
        problems.add("link-cycle", place, message, "move the shared code to a third one", cell.id)
        order = list(libraries)
    return [libraries[name] for name in order if name in libraries]
