"""The shape that docs/architecture.md describes."""

import ast
import re

import pytest

from fatwheel.backends import BACKENDS
from fatwheel.compilers import COMPILERS, MSVC
from fatwheel.platforms import PLATFORMS
from support import REPOSITORY

pytestmark = pytest.mark.quick

SOURCE = REPOSITORY / "builder/fatwheel"
PAGE = (REPOSITORY / "docs/architecture.md").read_text()
LAYERS = re.findall(r"(?m)^\| `(\w+)/` \|", PAGE)
# These run where fatwheel is not installed.
STANDALONE = {"loader_template.py", "sitecustomize.py", "launch.py", "probe.py", "wrapper.py"}
STANDALONE |= {"wrong_side.py"}


def modules():
    files = (file for file in SOURCE.rglob("*.py") if file.parent != SOURCE)
    return [(file.relative_to(SOURCE), ast.parse(file.read_bytes())) for file in files]


def imported(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_each_package_imports_only_those_above_it_on_the_page():
    assert sorted(LAYERS) == sorted(path.parent.name for path in SOURCE.glob("*/__init__.py"))
    wrong = [
        f"{file} imports {name}"
        for file, tree in modules()
        for name in imported(tree)
        if (parts := name.split("."))[0] == "fatwheel" and parts[1:] and parts[1] in LAYERS
        if LAYERS.index(parts[1]) > LAYERS.index(file.parts[0])
    ]
    assert wrong == []


def test_only_their_own_packages_compare_names_of_backends_compilers_and_platforms():
    names = {*BACKENDS, *PLATFORMS, *(one.os for one in PLATFORMS.values())}
    names |= {one.name for one in (*COMPILERS, MSVC)}
    wrong = [
        f"{file}:{node.lineno}"
        for file, tree in modules()
        if file.parts[0] not in ("backends", "compilers", "platforms")
        and file.name not in STANDALONE
        for node in ast.walk(tree)
        if isinstance(node, ast.Compare)
        for side in (node.left, *node.comparators)
        for value in getattr(side, "elts", [side])
        if isinstance(value, ast.Constant) and value.value in names
    ]
    assert wrong == []


def test_one_module_starts_processes():
    starts = re.compile(r"subprocess\.(run|call|check_\w+|Popen)\(|os\.(system|popen|posix_spawn)")
    starters = {file.name for file, tree in modules() if starts.search(ast.unparse(tree))}
    assert starters - STANDALONE == {"process.py"}
