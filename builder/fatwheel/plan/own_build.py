"""What `native: project` gives each cell, and the keys that belong to only one way to build."""

import re
from collections.abc import Mapping

from fatwheel.backends import Backend, Component
from fatwheel.matrix.model import Matrix, Target
from fatwheel.matrix.problems import Problems, quoted
from fatwheel.plan.declarations import check_components
from fatwheel.plan.model import Coordinates, OwnBuild

_PLACEHOLDER = re.compile(r"\{(backend|version|(?:archs|capabilities);?)\}")
_ONLY_FOR_OWN = ("config_settings", "before_build", "build_requires", "uses")
_SHELL_WORDS = ("&&", "||", "|", ">", ">>", "<", "2>&1")


def capability(arch: str) -> str:
    """90a for sm_90a. AMD's targets have no other name."""
    return re.sub(r"^(sm|compute)_", "", arch)


def filled(text: str, cell: Coordinates) -> str:
    """Other braces stay, as in a Python one-liner or a backend's own placeholders."""
    values = {"backend": cell.backend.name, "version": cell.version or ""}
    lists = {"archs": cell.archs, "capabilities": list(dict.fromkeys(map(capability, cell.archs)))}
    for name, items in lists.items():
        values |= {name: ",".join(items), f"{name};": ";".join(items)}
    return _PLACEHOLDER.sub(lambda match: values[match[1]], text)


def plan_own_build(cell: Coordinates, matrix: Matrix) -> OwnBuild | None:
    """A target adds to the top level, and wins where both set one name."""
    if not matrix.is_own_build:
        return None
    variables = {**matrix.build_env, **cell.target.build_env}
    settings = {**matrix.config_settings, **cell.target.config_settings}
    commands = (*matrix.before_build, *cell.target.before_build)
    return OwnBuild(
        variables={str(name): filled(value, cell) for name, value in variables.items()},
        settings={str(k): tuple(filled(v, cell) for v in values) for k, values in settings.items()},
        before=tuple(tuple(filled(word, cell) for word in command) for command in commands),
        requires=tuple(map(str, (*matrix.build_requires, *cell.target.build_requires))),
    )


def own_components(cell: Coordinates, matrix: Matrix) -> tuple[Component, ...]:
    names = [name.lower() for name in (*matrix.uses, *cell.target.uses)]
    names += cell.backend.torch.get("components", ()) if cell.torch else ()
    return cell.backend.with_requirements(names, cell.version or "0")


def check_own_keys(matrix: Matrix, facts: Mapping[str, Backend], problems: Problems) -> None:
    targets = [(facts[name], one) for name, some in matrix.targets.items() for one in some]
    if not matrix.is_own_build:
        _refuse_own_keys(matrix, _ONLY_FOR_OWN, problems)
        for _, target in targets:
            _refuse_own_keys(target, (*_ONLY_FOR_OWN, "build_env"), problems)
        return
    for name in (*list(matrix.libraries)[:1], *filter(None, [matrix.loader])):
        message = "with `native: project` the project's build makes the libraries, and loads them"
        fix = f"remove `{name.place.key.partition('.')[0]}` or `native`"
        problems.add("bad-value", name.place, message, fix)
    _check_block(matrix, [name for one in facts.values() for name in one.components], problems)
    for backend, target in targets:
        _check_block(target, list(backend.components), problems)


def _refuse_own_keys(block: Matrix | Target, names: tuple[str, ...], problems: Problems) -> None:
    for name in names:
        if (values := getattr(block, name)) and not problems.touches("native"):
            first = next(iter(values))
            place = (first[0] if isinstance(first, tuple) else first).place
            message = f"`{name.replace('_', '-')}` is for the project's own build here"
            problems.add("bad-value", place, message, "add `native: project`, or remove it")


def _check_block(block: Matrix | Target, components: list[str], problems: Problems) -> None:
    check_components(block.uses, components, problems)
    for command in block.before_build:
        for word in (word for word in command if word in _SHELL_WORDS):
            fix = "make each command an item of the list, or write `sh -c '...'`"
            problems.add("bad-value", word.place, f"no shell runs this, so {word} is a word", fix)
        if re.match(r"[A-Za-z_]\w*=", command[0]):
            message = f"no shell runs this, so {quoted(command[0])} would be the program"
            problems.add("bad-value", command[0].place, message, "set it in `build-env`")
