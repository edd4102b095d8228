"""What pyproject.toml says about the project's own build backend."""

import os
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fatwheel.core.errors import InputError

WRAPPER = "fatwheel.backend"
PYTHON_PART_ONLY = "FATWHEEL_PYTHON_PART_ONLY"  # set for the backend; a setup.py may test it
SCIKIT_BUILD, MESON = "scikit_build_core.build", "mesonpy"
_LEGACY_BACKEND = "setuptools.build_meta:__legacy__"


@dataclass(frozen=True)
class BuildSystem:
    backend: str
    requires: tuple[str, ...]
    backend_path: tuple[str, ...]
    is_wrapped: bool  # front ends call fatwheel's backend, which calls this one

    @property
    def requires_torch(self) -> bool:
        return any(re.match(r"torch\b(?![-_])", text) for text in self.requires)


def read_pyproject(project: Path) -> dict[str, Any]:
    file = project / "pyproject.toml"
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig")) if file.is_file() else {}
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{file} is not valid TOML: {error}", "mend it") from error


def build_system(project: Path) -> BuildSystem:
    """The backend that builds the Python part, looking through fatwheel's own wrapper."""
    if not any((project / name).is_file() for name in ("pyproject.toml", "setup.py")):
        fix = "add one, or point `project:` in the matrix at its folder"
        raise InputError(f"{project} has no pyproject.toml, so there is no wheel to build", fix)
    document = read_pyproject(project)
    outer = document.get("build-system", {"requires": ["setuptools"]})
    is_wrapped = isinstance(outer, dict) and outer.get("build-backend") == WRAPPER
    table = document.get("tool", {}).get("fatwheel", {}) if is_wrapped else outer
    if not (isinstance(table, dict) and _is_well_formed(table, outer.get("requires", []))):
        fix = (
            "make `build-backend` a string, `requires` a list of strings,"
            " and `backend-path` a list of folders inside the project"
        )
        raise InputError(f"[build-system] in {project / 'pyproject.toml'} is malformed", fix)
    requires = outer.get("requires", [])
    return BuildSystem(
        backend=table.get("build-backend", _LEGACY_BACKEND),
        requires=tuple(item for item in requires if not re.match(r"(?i)fatwheel(?![\w.-])", item)),
        backend_path=tuple(table.get("backend-path", ())),
        is_wrapped=is_wrapped,
    )


def _is_well_formed(table: dict[str, Any], requires: object) -> bool:
    folders = table.get("backend-path", [])
    return (
        isinstance(requires, list)
        and isinstance(folders, list)
        and all(isinstance(v, str) for v in [table.get("build-backend", ""), *requires, *folders])
        and not any(re.match(r"(\.\.|\w:)?([/\\]|$)", os.path.normpath(one)) for one in folders)
    )
