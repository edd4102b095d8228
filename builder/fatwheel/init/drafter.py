"""Turns hints and sources into a draft."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from fatwheel.backends import BACKENDS, CPU, SOURCE_LANGUAGES
from fatwheel.core.credentials import MASK, holds_credentials
from fatwheel.core.errors import InputError
from fatwheel.core.globs import matches
from fatwheel.facts.tables import load_table
from fatwheel.init.hints import Extension, Hints, read_database
from fatwheel.init.own_build import choose_archs, choose_torch, draft_own_build, usual_version
from fatwheel.init.recorded import differences, recorded_libraries
from fatwheel.init.rendering import Block, Draft, DraftGroup, DraftLibrary, render
from fatwheel.init.setup_py import read_setup_py
from fatwheel.init.sources import Needs, SourceReader, components_for, packages_for
from fatwheel.init.switches import BuildFiles
from fatwheel.init.trial import Trial
from fatwheel.init.workflows import Workflows
from fatwheel.plan.planner import load_plan
from fatwheel.project.tree import repository_root

_ENTRY_POINT = re.compile(r"(?:PYBIND11_MODULE|NB_MODULE)\s*\(\s*(\w+)|\bPyInit_(\w+)", re.ASCII)


def draft_text(
    file: Path,
    database: Path | None,
    *,
    as_libraries: bool,
    may_run: bool,
    offline: bool,
    jobs: int | None,
) -> tuple[str, list[str]]:
    """The matrix, and the doubts that its comments hold."""
    project = file.parent.resolve()
    workflows = Workflows(repository_root(project) or project)
    files = BuildFiles(project, workflows.text)
    if database or not files.tool or (as_libraries and not may_run):
        draft = _from_text(files, workflows, database)
    else:
        draft = draft_own_build(files, workflows)
        if may_run:
            Trial(draft, files, workflows, file, offline, jobs).run()
        if as_libraries:
            draft = _from_recording(draft, files, workflows, file)
    return render(draft, project), list(dict.fromkeys(draft.doubts))


def _from_recording(own: Draft, files: BuildFiles, workflows: Workflows, file: Path) -> Draft:
    if libraries := recorded_libraries(own.blocks, own.doubts):
        blocks = {one.backend: Block(one.backend, one.version, one.archs) for one in own.blocks}
        variables = _off_switches(files, own.doubts)
        draft = Draft(own.torch, variables, list(blocks.values()), own.doubts, libraries)
    else:
        draft = _from_text(files, workflows, None)
        draft.doubts[:0] = own.doubts
    try:
        plan = load_plan(file, render(draft, files.project).encode())
        draft.doubts += differences(plan, own.blocks)
    except InputError:
        draft.doubts.append("It has faults, so it was not compared with the project's build.")
    return draft


def _off_switches(files: BuildFiles, doubts: list[str]) -> dict[str, str]:
    """What turns the native build of setup.py off, which fatwheel takes over."""
    if "Extension" not in files.setup:
        return {}
    variables = files.for_every_cell() | files.without_native_code()
    doubts.append(
        f"Going by their names, these leave the native code to fatwheel: {', '.join(variables)}."
        if variables
        else "setup.py builds extensions itself. Before `fatwheel build`, remove its `ext_modules`,"
        " or leave them out when FATWHEEL_PYTHON_PART_ONLY is set."
    )
    return variables


def _from_text(build: BuildFiles, workflows: Workflows, database: Path | None) -> Draft:
    project, files = build.project, build.files
    hints = read_setup_py(project)
    if database:
        hints = _with_database(hints, read_database(database, project))
    reader = SourceReader(project, files, hints.doubts)
    extensions = _with_files(hints, files, project)
    needs = [{f: reader.needs(f, one.options.include) for f in one.files} for one in extensions]
    backends = _backends([need for by_file in needs for need in by_file.values()])
    package = _top_package(files, project)
    libraries = [
        _library(extension, by_file, backends, package, hints.doubts)
        for extension, by_file in zip(extensions, needs, strict=True)
    ]
    if any(holds_credentials(word) for one in extensions for word in one.options.words):
        hints.doubts.append(f"An address in the flags holds a secret, which is written as {MASK}.")
    is_torch = any(library.kind == "torch" for library in libraries)
    torch = choose_torch(workflows, hints.doubts) if is_torch else None
    blocks = [Block(BACKENDS[name]) for name in backends]
    if torch or backends != [CPU.name]:
        hints.doubts.append("The versions are a starting point: list those that you ship for.")
    for block in (one for one in blocks if one.backend != CPU):
        block.version = usual_version(block.backend, torch)
        block.archs = choose_archs(block.backend, block.version, hints.archs, hints.doubts)
    return Draft(torch, _off_switches(build, hints.doubts), blocks, hints.doubts, libraries)


def _with_database(from_setup: Hints, hints: Hints) -> Hints:
    """The commands say how to compile; setup.py still knows the name."""
    if len(from_setup.extensions) == 1:
        hints.extensions[0].name = from_setup.extensions[0].name
    return hints


def _with_files(hints: Hints, files: Sequence[str], project: Path) -> list[Extension]:
    """The extensions that list their sources, and one more for the rest if some do not."""
    listed = _listed(hints)
    unlisted = [one for one in hints.extensions if not one.files and one.name not in listed]
    if listed and not unlisted:
        return list(listed.values())
    taken = {file for one in listed.values() for file in one.files}
    rest = unlisted[0] if unlisted else Extension()
    rest.files = [file for file in _own_sources(files, hints.doubts) if file not in taken]
    if not rest.files and not listed:
        fix = "run it in the project's folder, or pass --compile-commands"
        raise InputError(f"there is no C, C++, CUDA or HIP source in {project}", fix)
    if len(unlisted) > 1:
        hints.doubts.append(
            "setup.py computes the sources of several extensions: here they are one."
        )
    return [*listed.values(), *([rest] if rest.files else [])]


def _listed(hints: Hints) -> dict[str | None, Extension]:
    listed: dict[str | None, Extension] = {}
    for extension in (one for one in hints.extensions if one.files):
        listed.setdefault(extension.name, extension)
    names = [one.name for one in hints.extensions]
    hints.doubts += [
        f"setup.py describes {name or 'an extension'} more than once, perhaps once per backend. The"
        " first with a plain list of sources is used: add the others as groups with `when:`."
        for name in listed
        if names.count(name) > 1
    ]
    return listed


def _own_sources(files: Sequence[str], doubts: list[str]) -> list[str]:
    table = load_table("drafting")
    passed_over = {*table["other_peoples_folders"], *table["unshipped_folders"]}
    nested = tuple(file.removesuffix("setup.py") for file in files if file.endswith("/setup.py"))
    sources = []
    for file in (file for file in files if posixpath.splitext(file)[1] in SOURCE_LANGUAGES):
        if folders := passed_over.intersection(file.split("/")[:-1]):
            doubts.append(f"Sources in folders named {min(folders)} are left out.")
        elif folder := next(filter(file.startswith, nested), None):
            doubts.append(f"{folder} has a setup.py of its own, so it is left out.")
        else:
            sources.append(file)
    return sources


def _backends(needs: Sequence[Needs]) -> list[str]:
    gpus = {backend for need in needs for backend in (need.backend, *need.optional) if backend}
    entries = [need for need in needs if _ENTRY_POINT.search(need.text)] or needs
    has_cpu_build = any(need.backend is None for need in entries)
    return [*([CPU.name] if has_cpu_build else []), *sorted(gpus)]


def _top_package(files: Sequence[str], project: Path) -> str:
    pattern = re.compile(r"(?:src/|python/)?([A-Za-z_]\w*)/__init__\.py", re.ASCII)
    names = [match[1] for file in files if (match := pattern.fullmatch(file))]
    names = [name for name in names if name not in load_table("drafting")["unshipped_folders"]]
    return (
        names[0] if names else re.sub(r"\W|^(?=\d)", "_", project.name, flags=re.ASCII) or "package"
    )


def _library(
    extension: Extension,
    needs: Mapping[str, Needs],
    backends: Sequence[str],
    package: str,
    doubts: list[str],
) -> DraftLibrary:
    headers = {header for need in needs.values() for header in need.headers}
    text = "\n".join(need.text for need in needs.values())
    entry = _ENTRY_POINT.search(text)
    kind = "python" if entry else "shared"
    if any(matches(header, load_table("drafting")["torch_headers"]) for header in headers):
        kind = "torch"
    last = (entry[1] or entry[2]).replace("TORCH_EXTENSION_NAME", "_C") if entry else "ops"
    if not extension.name:
        doubts.append(f"The name {package}.{last} is a guess: it must be what Python code loads.")
    _sort_folders(extension, [folder for need in needs.values() for folder in need.folders])
    return DraftLibrary(
        name=extension.name or f"{package}.{last}",
        kind="python" if kind == "shared" and extension.name else kind,
        # setuptools names every extension's file as a module's, and the project's code loads that.
        module=bool(entry or extension.name) or bool({"torch/extension.h", "Python.h"} & headers),
        openmp="#pragma omp" in text,
        options=extension.options,
        uses=packages_for(headers, is_torch=kind == "torch"),
        groups=_groups(needs, backends, doubts),
    )


def _sort_folders(extension: Extension, folders: Sequence[str]) -> None:
    options, foreign = extension.options, set(load_table("drafting")["other_peoples_folders"])
    options.include = [f for f in dict.fromkeys(folders) if not foreign.intersection(f.split("/"))]
    options.system_include += [f for f in dict.fromkeys(folders) if f not in options.include]


def _groups(
    needs: Mapping[str, Needs], backends: Sequence[str], doubts: list[str]
) -> list[DraftGroup]:
    # With guards for ROCm and no source of its own, the ROCm build must come from the CUDA one.
    own = {need.backend for need in needs.values()}
    translating = [name for name in backends if BACKENDS[name].hipifies and name not in own]
    if translating and any(own):
        doubts.append("The sources mention ROCm but none is HIP, so the CUDA ones are hipified.")
    groups: dict[str, DraftGroup] = {}
    for file, need in needs.items():
        is_hipified = bool(translating and need.backend)
        cells = (need.backend, *translating) if need.backend else ()
        group = groups.setdefault(need.reason, DraftGroup([], cells, is_hipified, [], need.reason))
        group.files.append(file)
        gpus = [backend for backend in cells or need.optional if backend in backends]
        found = [name for backend in gpus for name in components_for(need.headers, backend)]
        group.uses = sorted({*group.uses, *found})
    return list(groups.values())
