"""Drafts `libraries:` from the commands of the project's own build, and compares the two."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path

from fatwheel.audit.binary import Binary
from fatwheel.audit.contents import read_wheel
from fatwheel.check.rules.own_build import shown
from fatwheel.compilers import GCC
from fatwheel.compilers.options import Define, Include, LinkLibrary, parse_options, understood
from fatwheel.init.hints import Hints, Options, flags_key, sort_options
from fatwheel.init.rendering import Block, DraftGroup, DraftLibrary
from fatwheel.init.sources import packages_for
from fatwheel.native.build import Outcome
from fatwheel.native.commands import Command
from fatwheel.plan.model import Cell, Plan
from fatwheel.plan.report import group_flags
from fatwheel.sources.text import Files

_SAID_OTHERWISE = ("-x", "-ccbin", "--compiler-options", "-Xcompiler=-fPIC", "-forward-unknown")


def recorded_libraries(blocks: Sequence[Block], doubts: list[str]) -> list[DraftLibrary]:
    """Each file stays in just the backends that compile it, with that backend's flags."""
    libraries: dict[str, DraftLibrary] = {}
    for block in {block.backend: block for block in blocks if block.outcome}.values():
        outcome = block.outcome
        assert outcome
        for binary in (one for one in read_wheel(outcome.wheel).binaries if one.is_library):
            commands = _commands_of(binary, outcome)
            found = _library(binary, commands, outcome)
            library = libraries.setdefault(found.name, found)
            for command in commands:
                _add(library, command, block, outcome, doubts)
    for library in libraries.values():
        library.groups = _joined(library.groups)
    return [library for library in libraries.values() if library.groups]


def _commands_of(binary: Binary, outcome: Outcome) -> list[Command]:
    links = [one for one in outcome.commands if one.action == "link"]
    ours = [one for one in links if Path(one.output).name == binary.name]

    def inputs(some: Sequence[Command]) -> set[str]:
        return {os.path.normpath(Path(c.folder, w)) for c in some for w in (*c.flags, c.output)}

    direct, anywhere = inputs(ours), inputs(links)
    has_archive = any(path.endswith(".a") for path in direct)
    return [
        one
        for one in outcome.compiles
        if one.output in direct or (has_archive and one.output not in anywhere)
    ]


def _library(binary: Binary, commands: Sequence[Command], outcome: Outcome) -> DraftLibrary:
    """Under the file name that the project's code loads."""
    folder, file = posixpath.split(binary.path)
    stem, flags = file.partition(".")[0], [flag for one in commands for flag in one.flags]
    is_module = ".cpython-" in file or ".abi3." in file
    name = stem if is_module else stem.removeprefix("lib").replace("-", "_")
    is_torch = any(flag.endswith("/torch/include") for flag in flags)
    texts = (Files().text(one.source) for one in commands)
    headers = {one.header for text in texts for one in text.mentions if one.header}
    return DraftLibrary(
        name=".".join([*filter(None, folder.split("/")), name]),
        kind="torch" if is_torch else "python" if is_module else "shared",
        module=is_module,
        openmp="-fopenmp" in flags,
        options=Options(),
        uses=packages_for(headers, is_torch=is_torch),
        groups=[],
        filename=None if is_module or file == f"lib{name}.so" else file,
        abi3=".abi3." in file,
    )


def _add(
    library: DraftLibrary, command: Command, block: Block, outcome: Outcome, doubts: list[str]
) -> None:
    file, copy = shown(outcome, command.source), outcome.copy
    if file.startswith(("/", "../")) or not (copy.tree.project / file).is_file():
        doubts.append(f"The build generates {Path(file).name}: it needs `generate:`.")
        return
    key = flags_key(command.unit)
    options = sort_options(command.unit, key, Path(command.folder), copy.project, Hints())
    for folders in (options.include, options.system_include):
        folders[:] = [name for name in folders if (copy.tree.project / name).is_dir()]
    options.flags = {k: [w for w in words if w != "-fopenmp"] for k, words in options.flags.items()}
    hipify = outcome.translations.get(command.source, command.source) != command.source
    group = DraftGroup(
        [file], (block.backend.name,), hipify, block.uses, "as the build has them", options
    )
    library.groups.append(group)


def _joined(groups: Sequence[DraftGroup]) -> list[DraftGroup]:
    by_file: dict[str, DraftGroup] = {}
    for one in groups:
        same = by_file.setdefault(repr((one.files, one.hipify, one.options)), one)
        same.backends = tuple(dict.fromkeys((*same.backends, *one.backends)))
        same.uses = sorted({*same.uses, *one.uses})
    by_cells: dict[str, DraftGroup] = {}
    for one in by_file.values():
        same = by_cells.setdefault(repr((one.backends, one.hipify, one.options)), one)
        same.files = list(dict.fromkeys([*same.files, *one.files]))
    return list(by_cells.values())


def differences(plan: Plan, blocks: Sequence[Block]) -> Iterator[str]:
    """Between what the draft would run and what the build did."""
    for block in blocks:
        cells = (c for c in plan.cells if (c.backend, c.version) == (block.backend, block.version))
        if (cell := next(cells, None)) and block.outcome:
            for what, names in _compared(cell, block.outcome).items():
                if names:
                    yield f"In {cell.id} the draft {what} {', '.join(sorted(names))}."
        elif cell:
            yield f"{cell.id} is compared with nothing: the project's build did not run there."


def _compared(cell: Cell, outcome: Outcome) -> dict[str, set[str]]:
    groups = {file: g for library in cell.libraries for g in library.groups for file in g.files}
    recorded = {shown(outcome, one.source): one for one in outcome.compiles}
    lacking, added = set(), set()
    vendors = tuple(map(str, outcome.environment.vendor_folders))
    for file in groups.keys() & recorded.keys():
        group, options = groups[file], recorded[file].unit.options
        macros = {one.name for one in understood(options) if isinstance(one, Define)}
        added |= {f"-D{name}" for name in group.defines.keys() - macros}
        ours = {flag for flag, _ in group_flags(group)}
        for option in options:
            words = GCC.spell(option)
            if isinstance(option, Define):
                is_kept = option.name in group.defines or "CUDA_NO_CMAKE" in option.name
            elif isinstance(option, Include):
                inner = shown(
                    outcome, os.path.normpath(Path(recorded[file].folder, option.folder.path))
                )
                is_kept = inner.startswith(vendors) or inner in map(str, group.includes)
            else:
                is_kept = ours.issuperset(words) or words[0].startswith(_SAID_OTHERWISE)
            lacking |= (
                set() if is_kept else {" ".join(words).replace(f"{outcome.copy.project}/", "")}
            )
    linked = {o.name for v in cell.libraries for o in v.link_options if isinstance(o, LinkLibrary)}
    links = (parse_options(one.flags) for one in outcome.commands if one.action == "link")
    wanted = {option.name for some in links for option in some if isinstance(option, LinkLibrary)}
    return {
        "does not compile": recorded.keys() - groups.keys(),
        "also compiles": groups.keys() - recorded.keys(),
        "lacks": lacking,
        "adds": added,
        "does not link": wanted - linked,
    }
