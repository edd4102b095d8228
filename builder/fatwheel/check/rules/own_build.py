"""A project's own build as a whole: why it failed, and whether it builds what its cell declares."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fatwheel.audit.binary import Binary, in_order
from fatwheel.audit.contents import read_wheel
from fatwheel.audit.wheel_rules import target_findings
from fatwheel.backends import arch_named
from fatwheel.core.errors import UnavailableError
from fatwheel.core.findings import Finding
from fatwheel.core.versions import satisfies
from fatwheel.matrix import MATRIX_NAME
from fatwheel.native.build import Outcome
from fatwheel.native.commands import Command, paths_named
from fatwheel.native.sdk import is_cross
from fatwheel.plan.model import Plan

_LAST_LINES, _LONGEST_LINE = 20, 200
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
# The first that is found counts, and of its matches the last.
_CAUSES = (
    r"CMake Error(?: (?:at|in) (?P<file>.+?)(?::(?P<line>\d+) \(\w+\))?)?:"
    r"\s*(?P<text>.+(?:\n  \S.*)*)",
    r"^(?P<file>.+?)\((?P<line>\d+)(?:,\d+)?\) ?: (?P<text>(?:fatal )?error\b.*)",  # MSVC's
    r"(?P<text>\berror LNK(?!1120).*)",
    r"^(?:\.\./tree/[^/]+/)?(?P<file>\S*meson[\w.]*):(?P<line>\d+):\d+: ERROR: (?P<text>.+)",
    r"(?P<text>^ninja: error: .*)",
    r"(?P<text>^(?!subprocess\.)[\w.]+(?:Error|Exception|Exit)\b.*)",
    r"(?P<text>^.*\b(?:error|ERROR|Error)\b.*)",
    r"(?P<text>^.*\S.*)",
)
_TOOL_FOLDER = re.compile(r"(?m)^/\S*/(?:bin|tools)/")
_TOOLS_FRAME = re.compile(r'(?m)^  File "/.*\n(?:    .*\n)*')  # they would bury the cause
_FRAME = re.compile(r'File "(.+)", line (\d+)')
_NOT_IN_STAND_IN = re.compile(r"torch\._C' has no attribute|lib(torch|c10)_(cuda|hip)\.so")


def failure_finding(plan: Plan, outcome: Outcome) -> Finding:
    """With the cause, the end of its log, and the command that repeats it."""
    failure, copy, cell = outcome.failure, outcome.copy, outcome.cell
    assert failure
    log = _COLOUR.sub("", failure.log)
    log = log.replace(f"{copy.project.as_posix()}/", "")
    log = log.replace(copy.root.as_posix(), copy.tree.root.as_posix())
    log = _TOOL_FOLDER.sub("", log)
    cause, file, line = _cause(log, outcome)
    said = _TOOLS_FRAME.sub("", log).splitlines()
    lines = [text[:_LONGEST_LINE] for text in said if text.strip()][-_LAST_LINES:]
    notes = ["\n".join(f"| {text}" for text in lines)] * bool(lines)
    notes += [f"its whole log is {copy.folder / 'log'}", *_hints(log, outcome)]
    finding = Finding(
        "build-failed",
        f"{failure.step} failed: {cause}",
        f"repeat it with `{_repeating(plan, outcome, failure.command)}`",
        file=file,
        line=line,
        cells=(cell.id,),
        notes=tuple(notes),
    )
    for name in (name for name in copy.tree.empty_submodules if name in log or "ubmodule" in log):
        message = f"the submodule {name} is not checked out: {finding.message}"
        fix = "run `git submodule update --init --recursive`"
        return replace(finding, rule=UnavailableError.rule, message=message, fix=fix)
    if is_cross(cell) and not any(one.source for one in outcome.failed_commands):
        fix = f"run this cell on {cell.platform.name}, and list it under `allow-unchecked` here"
        message = f"the build does not cross-compile: {finding.message}"
        return replace(finding, rule=UnavailableError.rule, message=message, fix=fix)
    if outcome.environment.has_stand_in and _NOT_IN_STAND_IN.search(cause):
        return replace(stand_in_finding(outcome, f"it fails with {cause}"), notes=finding.notes)
    return finding


def _cause(log: str, outcome: Outcome) -> tuple[str, str | None, int | None]:
    project = outcome.copy.tree.project
    if said := next((one.said for one in outcome.failed_commands if one.said), ""):
        said = _TOOL_FOLDER.sub("", _COLOUR.sub("", said))
        lines = said.replace(f"{outcome.copy.project}/", "").splitlines()
        telling = (line for line in lines if re.search("error|cannot find|undefined|fatal", line))
        return next(telling, lines[0]).strip()[-_LONGEST_LINE:], None, None
    for number, pattern in enumerate(_CAUSES):
        if found := [match.groupdict() for match in re.finditer(pattern, log, re.M)]:
            match = found[-1] if number > 2 else found[0]  # those go on after their first error
            frames = [(file.replace("<string>", "setup.py"), n) for file, n in _FRAME.findall(log)]
            places = [(match.get("file") or "", match.get("line") or ""), *reversed(frames)]
            own = (p for p in places if not os.path.isabs(p[0]) and (project / p[0]).is_file())  # noqa: PTH117
            file, line = next(own, (None, ""))
            return (
                " ".join(match["text"].split())[: 2 * _LONGEST_LINE],
                file,
                int(line or 0) or None,
            )
    return "it died without a word", None, None


def _hints(log: str, outcome: Outcome) -> Iterator[str]:
    for name in components_missed(log, outcome):
        yield f"if it needs {name}, add that to `uses`"
    if found := re.search(r"No module named '(\w+)", log):
        yield f"if it needs {found[1]}, add its package to `build-requires`"
    for name in outcome.copy.tree.empty_submodules:
        yield f"the submodule {name} is not checked out"
    if not outcome.failed_commands and re.search("No such file|does not exist|not found", log):
        yield "it runs in a copy of the tree, which lacks the files that git ignores"


def components_missed(log: str, outcome: Outcome) -> list[str]:
    """Those that the cell lacks, and that the log says were looked for."""
    cell = outcome.cell
    asked = re.findall(r'(?:CUDA::|roc::|hip::|provided by\s+"|cannot find -l)([\w-]+)', log)
    wanted = {name.lower().removesuffix("_static").removeprefix("cuda_") for name in asked}
    return [
        one.name
        for one in cell.backend.components.values()
        if wanted & {one.name, *map(str.lower, one.libraries)}
        and one not in cell.toolchain.components
    ]


def _repeating(plan: Plan, outcome: Outcome, command: Sequence[str]) -> str:
    is_here = plan.project == Path.cwd()
    matrix = [] if is_here and plan.matrix_label == MATRIX_NAME else ["-m", str(plan.matrix_file)]
    text = shlex.join(["fatwheel", "run", *matrix, "--cell", outcome.cell.id, "--", *command])
    return text if is_here else f"cd {shlex.quote(str(plan.project))} && {text}"


def stand_in_finding(outcome: Outcome, why: str) -> Finding:
    cell = outcome.cell
    message = f"{outcome.environment.torch} cannot stand in for this build: {why}"
    fix = f"install torch {cell.torch} from {cell.torch_index}, or name it with FATWHEEL_TORCH"
    return Finding(UnavailableError.rule, message, fix, cells=(cell.id,))


def finds_torch_with_cmake(outcome: Outcome) -> bool:
    """The CPU build's TorchConfig.cmake has its GPU part switched off."""
    caches = outcome.copy.folder.rglob("CMakeCache.txt")
    return any(re.search(rb"(?m)^Torch_DIR:\w+=/", cache.read_bytes()) for cache in caches)


def cell_findings(
    outcome: Outcome, default_archs: Callable[[Command], Sequence[str]] = lambda _: ()
) -> Iterator[Finding]:
    """For a build that ran to its end. They lie in no file, so the caller places them."""
    cell, binaries = outcome.cell, read_wheel(outcome.wheel).binaries
    native = [one.path for one in binaries]
    yield from sdk_findings(outcome)
    if cell.target.pure:
        if native:
            message = f"the target is `pure`, but its wheel would hold {', '.join(native[:3])}"
            notes = [f"it compiles {shown(outcome, one.source)}" for one in outcome.compiles[:3]]
            fix = "keep native sources, even empty ones, out of this cell's build"
            yield Finding("not-pure", message, fix, cells=(cell.id,), notes=tuple(notes))
        return
    device, left_out = outcome.device_compiles, outcome.copy.tree.left_out
    if not cell.platform.is_driven and native:  # no command was recorded, and the code is real
        yield from _wheel_findings(outcome, binaries)
    elif cell.backend.device_language and not (device and native):
        yield _no_device_code(outcome, bool(device))
    elif device:
        yield from _target_findings(
            outcome, {one: one.archs or default_archs(one) for one in device}
        )
    elif left_out and not native:
        message = f"the wheel holds no library: {left_out[0]} is neither built here nor committed"
        fix = "have `before-build` make it, or set `pure: true` if this cell needs none"
        yield Finding("library-not-built", message, fix, cells=(cell.id,))
    elif native and not outcome.compiles:
        message = f"no compiler of the cell made {native[0]}, so nothing is known of its sources"
        fix = "build it in `before-build` with $CC and $CXX, or list the cell in `allow-unchecked`"
        yield Finding("unchecked-library", message, fix, cells=(cell.id,))


def _wheel_findings(outcome: Outcome, binaries: Sequence[Binary]) -> Iterator[Finding]:
    cell = outcome.cell
    if cell.backend.device_language and not any(one.device.targets for one in binaries):
        yield replace(_no_device_code(outcome, is_compiled=False), notes=())
    else:
        yield from (replace(one, cells=(cell.id,)) for one in target_findings(cell, binaries))


def _no_device_code(outcome: Outcome, is_compiled: bool) -> Finding:
    cell, count = outcome.cell, len(outcome.compiles)
    message = f"the build compiles no {cell.backend.title} file, so its wheel would be a CPU build"
    fix = "turn its GPU part on with `build-env`, `config-settings` or `before-build`"
    if cell.torch and not cell.target.gpu_visible:
        fix += (
            "; if it asks torch.cuda.is_available(), ask torch.version instead, or set"
            " `gpu-visible: true` if your release builders have a GPU"
        )
    if is_compiled:
        message = f"the build compiles {cell.backend.title} files, but its wheel holds no library"
        fix = "have the backend pack the library, as package data for one"
    notes = (f"in {cell.id} it compiles {count} file{'s' * (count != 1)}",)
    return Finding("no-device-code", message, fix, cells=(cell.id,), notes=notes)


def _target_findings(outcome: Outcome, archs: dict[Command, Sequence[str]]) -> Iterator[Finding]:
    cell, found = outcome.cell, {name for names in archs.values() for name in names}
    if not all(archs.values()):  # the audit of its wheel tells what the compiler chose
        return
    variable = cell.backend.archs_variable
    if missing := [name for name in cell.archs if name not in found]:
        message = f"no file is compiled for {', '.join(missing)}, which the matrix declares"
        fix = f"have the build read {variable}, pass it `{{archs}}`, or change `archs`"
        notes: tuple[str, ...] = (f"{cell.id} compiles for {', '.join(in_order(found))}",)
        yield Finding("missing-target", message, fix, cells=(cell.id,), notes=notes)
    extra = [name for name in in_order(found - set(cell.archs)) if not arch_named(name).virtual]
    known = cell.backend.archs  # the compiler itself refuses one that this version lacks
    extra = [
        n for n in extra if satisfies(cell.version or "0", known.get(arch_named(n).table_name, ""))
    ]
    if extra:
        first = next(one for one, names in archs.items() if extra[0] in names)
        how = "names it" if first.archs else "names no target, so the compiler chooses"
        message = f"the build makes code for {', '.join(extra)}, which the matrix does not declare"
        fix = f"add that to `archs`, or have the build take its targets from {variable}"
        notes = (f"the command for {shown(outcome, first.source)} {how}",)
        yield Finding("undeclared-target", message, fix, cells=(cell.id,), notes=notes)


def sdk_findings(outcome: Outcome) -> Iterator[Finding]:
    """Even where that SDK happens to serve the cell: the next machine has another, or none."""
    environment, driver = outcome.environment, outcome.records / "foreign-driver"
    reached = {f"{os.fsdecode(driver.read_bytes())}/nvcc": ""} if driver.exists() else {}
    for command in outcome.commands:
        for path in paths_named(command):
            if any(map(Path(path).resolve().is_relative_to, environment.other_sdks)):
                is_ours = path.startswith(tuple(f"{f}/" for f in _given_to(outcome)))
                reached |= {} if is_ours or path in reached else {path: command.source}
    variables = outcome.cell.backend.root_variables
    fix = f"take the folder from {variables[0]}" if variables else "leave it out of these cells"
    for path, source in list(reached.items())[:1]:
        message = f"the build reaches {os.path.normpath(path)}, in an SDK of this machine"
        file = shown(outcome, source) if source else None
        yield Finding("machine-sdk", message, fix, file=file, cells=(outcome.cell.id,))


def _given_to(outcome: Outcome) -> list[Path]:
    """CMake follows the links of the SDK folder to where they lead."""
    return [outcome.environment.sdk, *outcome.environment.toolchain.roots]


def shown(outcome: Outcome, path: str) -> str:
    """The project's own name for a file of the copy, or for what hipify made it from."""
    original, tree = outcome.copy.original(outcome.translations.get(path, path)), outcome.copy.tree
    is_inside = Path(path).is_relative_to(outcome.copy.root)
    return os.path.relpath(original, tree.project) if is_inside else path
