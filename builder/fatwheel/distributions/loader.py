"""Generates the module that `loader:` names: the template, the GPU rules and this build's facts."""

import inspect
import pprint
import re
from pathlib import Path
from typing import Any

from fatwheel.backends import BACKENDS
from fatwheel.core.versions import version_key
from fatwheel.facts import compatibility
from fatwheel.facts.runtimes import compatibility_facts
from fatwheel.plan.model import Cell, Plan
from fatwheel.project.pyproject import read_pyproject

_RULES_IMPORT = "from fatwheel.facts.compatibility import runs_on as _runs_on\n"
_FIRST_LINE = b'"""Opens this package\'s native libraries. fatwheel generated this file'
_PLACEHOLDER = "_BUILD: dict[str, Any] = {}\n"


def loader_files(plan: Plan, cell: Cell) -> dict[str, bytes]:
    """By path inside the wheel. Empty if the matrix asks for no loader."""
    if not (module := plan.matrix.loader):
        return {}
    template = Path(__file__).with_name("loader_template.py").read_text(encoding="utf-8")
    facts = pprint.pformat(_facts(plan, cell, module), width=100, compact=True, sort_dicts=False)
    text = template.replace(f"{_RULES_IMPORT}\n", "") + "\n\n" + _rules()
    text = text.replace(_PLACEHOLDER, _PLACEHOLDER.replace("{}", f"(\n{facts}\n)"))
    return {f"{module.replace('.', '/')}.py": text.encode()}


def is_generated_loader(content: bytes) -> bool:
    return content.startswith(_FIRST_LINE)


def _rules() -> str:
    source = inspect.getsource(compatibility)
    return re.sub(r"\bruns_on\b", "_runs_on", source[source.index("def runs_on") :])


def _facts(plan: Plan, cell: Cell, module: str) -> dict[str, Any]:
    """A combined wheel tries its cells by backend, the newest toolkit first and the CPU last.

    The order of the backends puts the GPU that is built into an Intel or AMD processor late.
    """
    wheel = next((one for one in plan.wheels_of([cell]) if one.is_combined), None)
    if not wheel:
        return _build(plan, cell, module)
    cells = sorted(wheel.cells, key=lambda one: version_key(one.version or "0"), reverse=True)
    cells.sort(key=lambda one: (not one.version, list(BACKENDS).index(one.backend.name)))
    return {"choices": [_build(plan, one, module) | {"is_combined": True} for one in cells]}


def _build(plan: Plan, cell: Cell, module: str) -> dict[str, Any]:
    name = read_pyproject(plan.project).get("project", {}).get("name") or module.partition(".")[0]
    libraries = {
        str(library.name): {
            "path": str(library.path),
            "is_module": library.is_module,
            "needs_torch": library.kind == "torch",
        }
        for library in cell.built_libraries
    }
    return _summary(cell) | {
        "name": str(name),
        "toolkit": cell.version and f"{cell.backend.title} {cell.version}",
        "depth": module.count("."),
        "libraries": libraries,
        "others": list(map(_summary, _alternatives(plan, cell))),
        "facts": compatibility_facts(),
    }


def _summary(cell: Cell) -> dict[str, Any]:
    libraries = cell.built_libraries
    return {
        "variant": str(cell.variant),
        "backend": str(cell.backend),
        **cell.backend.loader_facts(cell.version or "0"),
        "archs": list(dict.fromkeys(str(arch) for library in libraries for arch in library.archs)),
        "libraries": [str(library.name) for library in libraries],
    }


def _alternatives(plan: Plan, cell: Cell) -> list[Cell]:
    """One cell of each other variant that installs where this one does."""
    return list(
        {
            other.variant: other
            for wheel in plan.wheels
            for other in wheel.cells
            if other.variant != cell.variant
            and other.platform == cell.platform
            and (other.python == cell.python or not (other.python and cell.python))
        }.values()
    )
