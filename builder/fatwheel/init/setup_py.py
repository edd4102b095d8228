"""Hints from the syntax tree of setup.py. Only what is written out in it can be seen."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from fatwheel.backends import BACKENDS, SOURCE_LANGUAGES
from fatwheel.compilers import NVCC
from fatwheel.init.hints import Extension, Hints, Options, inside, sort_options
from fatwheel.project.pyproject import build_system


def read_setup_py(project: Path) -> Hints:
    hints, file = Hints(), project / "setup.py"
    if not file.is_file():
        return hints
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError, RecursionError) as error:
        hints.doubts.append(f"setup.py could not be read ({error}), so nothing comes from it.")
        return hints
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        if ast.unparse(call.func).endswith("Extension"):
            hints.extensions.append(_extension(call, tree, project, hints))
    hints.archs += re.findall(r"code=((?:sm|compute)_\d+[af]?)", " ".join(_strings(tree)))
    if build_system(project).requires_torch:
        hints.doubts.append(
            "The build requires torch. Where one is installed, `fatwheel build --no-isolation`"
            " spares a download of several GB."
        )
    return hints


def _extension(call: ast.Call, tree: ast.Module, project: Path, hints: Hints) -> Extension:
    given = dict(zip(("name", "sources"), call.args, strict=False))
    given |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    name = next(_strings(given.get("name")), None)
    listed = [inside(project, project / text) for text in _strings(given.get("sources"))]
    files = [
        f for f in listed if f and Path(f).suffix in SOURCE_LANGUAGES and (project / f).is_file()
    ]
    options = Options()
    for compiler, words in _flag_lists(given.get("extra_compile_args"), tree, hints).items():
        found = sort_options(NVCC.parse("", words, "c++"), compiler, project, project, hints)
        options.flags |= found.flags
        options.defines |= found.defines
    if not (
        isinstance(sources := given.get("sources"), ast.List) and len(sources.elts) == len(files)
    ):
        files = []
    if name and not re.fullmatch(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", name, re.ASCII):
        name = None
    for part in ("define_macros", "libraries", "extra_link_args"):
        if part in given:
            hints.doubts.append(f"`{part}` on line {given[part].lineno} of setup.py is not copied.")
    return Extension(name, files, options)


def _flag_lists(node: ast.expr | None, tree: ast.Module, hints: Hints) -> dict[str, list[str]]:
    if node is None:
        return {}
    values = _assigned(node.id, tree) if isinstance(node, ast.Name) else [node]
    hints.doubts.append(
        f"Flags are those written out for `extra_compile_args` (setup.py, line {node.lineno});"
        " any that setup.py computes or adds on a condition are missing."
    )
    last = values[-1] if values else None  # the `else` branch, which is usually the plain one
    if isinstance(last, ast.Dict):
        pairs = zip(last.keys, last.values, strict=True)
        lists = {next(_strings(key), ""): _first_list(value) for key, value in pairs}
        known = {"cxx", *(one.device_flags_key for one in BACKENDS.values() if one.device_language)}
        return {compiler: words for compiler, words in lists.items() if compiler in known}
    return {"cxx": _first_list(last)}


def _assigned(name: str, tree: ast.Module) -> list[ast.expr]:
    assignments = [node for node in ast.walk(tree) if isinstance(node, ast.Assign)]
    ours = [node for node in assignments if name in map(ast.unparse, node.targets)]
    return [node.value for node in sorted(ours, key=lambda node: node.lineno)]


def _first_list(node: ast.expr | None) -> list[str]:
    lists = (inner for inner in ast.walk(node) if isinstance(inner, ast.List)) if node else iter(())
    items = next(lists, ast.List([])).elts
    return [text for item in items if isinstance(item, ast.Constant) for text in _strings(item)]


def _strings(node: ast.AST | None) -> Iterator[str]:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif node and not isinstance(node, ast.JoinedStr):
        for child in ast.iter_child_nodes(node):
            yield from _strings(child)
