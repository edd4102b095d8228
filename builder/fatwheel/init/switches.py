"""Reads a project's build files for how they are run, and for what turns each backend on."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from fatwheel.backends import BACKENDS, Backend
from fatwheel.project.pyproject import MESON, SCIKIT_BUILD, build_system
from fatwheel.project.tree import project_files

_READS = re.compile(r"""(?:getenv\(|environ(?:\.get\(|\[))\s*["'](\w+)["']([^\n]*)""")
_IS_SET = re.compile(r"""["'](\w+)["'] (?:not )?in os\.environ""")
_SKIPS = re.compile(r"SKIP_\w*(BUILD|EXT|CUDA)|NO_?(COMPILE|\w*EXT|CUDA)")
_BUILDS = re.compile(r"USE_CPP|BUILD_\w*EXT\w*")
_OPTION = re.compile(r"""(?i)\boption\s*\(\s*'?(\w+)'?((?:"[^"]*"|'[^']*'|[^)])*)\)""")
_CHOICE = re.compile(r'(?i)\bset\s*\(\s*(\w+)\s+"?(\w*)"?\s+CACHE\s+STRING((?:"[^"]*"|[^)])*)\)')


@dataclass
class Switches:
    variables: dict[str, str] = field(default_factory=dict)
    settings: dict[str, list[str]] = field(default_factory=dict)
    before: list[str] = field(default_factory=list)


class BuildFiles:
    def __init__(self, project: Path, workflows: str) -> None:
        self.project = project
        self.files = [name for name in project_files(project) if (project / name).is_file()]
        self._workflows = workflows
        self.setup = self._text("setup.py")

    @cached_property
    def tool(self) -> str | None:
        """What compiles: the backend itself, CMake that setup.py calls, or a step before it."""
        if not {"pyproject.toml", "setup.py"}.intersection(self.files):
            return None
        system = build_system(self.project)
        if system.is_wrapped or "fatwheel.setuptools" in self.setup:
            return None
        if system.backend in (SCIKIT_BUILD, MESON):
            return system.backend
        if "scikit_build" in system.backend or re.search(
            r"""(?i)skbuild|["']cmake["']""", self.setup
        ):
            return "setup.py with cmake"
        names_sources = re.search(r"""\.(c|cc|cpp|cu|hip|pyx)["']""", self.setup)
        builds = re.search("Extension|ext_modules|build_ext", self.setup)
        if "CMakeLists.txt" in self.files and not (builds and names_sources):
            return "cmake"
        if builds or "ext-modules" in self._text("pyproject.toml"):
            return "setup.py"
        return "make" if re.search(r"nvcc|hipcc|\$\(C(C|XX)\)", self._text("Makefile")) else None

    @cached_property
    def text(self) -> str:
        """All that describes the build, without comments, the top folder's first."""
        wanted = re.compile(r"CMakeLists\.txt|meson\.(build|options)|meson_options\.txt")
        names = [name for name in self.files if wanted.fullmatch(Path(name).name)]
        names = (
            [] if self.tool in ("setup.py", "make") else sorted(names, key=lambda n: n.count("/"))
        )
        names += ["Makefile"] * (self.tool == "make")
        return re.sub(r"(?m)^\s*#.*", "", "\n".join([self.setup, *map(self._text, names)]))

    @property
    def uses_torch(self) -> bool:
        is_required = build_system(self.project).requires_torch
        return is_required or bool(re.search(r"(import|from) torch\b|\(\s*Torch\b", self.text))

    @property
    def has_cpu_build(self) -> bool:
        """Unless all that it builds needs a GPU compiler."""
        top = self._text("meson.build" if self.tool == MESON else "CMakeLists.txt")
        languages = re.search(r"(?i)\bproject\s*\(\s*[^\s)]+[^)]*\b(CUDA|HIP)\b(?![-_])", top)
        if languages and self.tool != "setup.py":
            return False
        uses = re.sub(r"(?s)from \S+ import (\([^)]*\)|[^\n]*)", "", self.setup)
        return "CUDAExtension" not in uses or bool(re.search(r"\b(Cpp)?Extension\b", uses))

    @property
    def names_cpu_build(self) -> bool:
        """Then a CPU build that stops for want of an SDK is broken, and not absent."""
        gpus = (one for one in BACKENDS.values() if one.has_sdk)
        has_switch = any(self._choices(one) or self._variables_of(one) for one in gpus)
        return has_switch or bool(
            re.search(r"(?i)CppExtension|\bcpu\b", self.text + self._workflows)
        )

    def supports(self, backend: Backend) -> bool:
        if any(Path(name).suffix in backend.suffixes for name in self.files):
            return True
        words = rf"torch\.version\.{backend.device_language}|{'|'.join(backend.root_variables)}"
        words += rf"|\b{backend.compiler_program}\b|_language\s*\(\s*{backend.device_language}"
        return bool(re.search(words, self.text, re.I) or self._choices(backend))

    def for_every_cell(self) -> dict[str, str]:
        """FORCE_BUILD keeps flash-attention and its kin from downloading a finished wheel."""
        return {name: on for name, on in self._variables.items() if name.endswith("FORCE_BUILD")}

    def without_native_code(self) -> dict[str, str]:
        off = dict.fromkeys(filter(_BUILDS.fullmatch, self._variables), "0")
        return off | {name: on for name, on in self._variables.items() if _SKIPS.search(name)}

    def of(self, backend: Backend) -> Switches:
        found = Switches(self._variables_of(backend))
        choices = dict.fromkeys(self._on_by_default(backend), "OFF") | self._choices(backend)
        flags = [f"-D{name}={value}" for name, value in choices.items()]
        if self.tool == SCIKIT_BUILD:
            found.settings = {f"cmake.define.{name}": [value] for name, value in choices.items()}
        elif self.tool == MESON and flags:
            found.settings = {"setup-args": [self._for_meson(*pair) for pair in choices.items()]}
        elif self.tool == "cmake":
            configure = " ".join(["cmake -S . -B build -DCMAKE_BUILD_TYPE=Release", *flags])
            found.before = [configure, "cmake --build build"]
        elif self.tool == "make":
            found.before = ["make"]
        elif flags and re.search(
            "CMAKE_ARGS|skbuild|scikit_build", self.setup + self._text("pyproject.toml")
        ):
            found.variables["CMAKE_ARGS"] = " ".join(flags)
        return found

    @cached_property
    def _variables(self) -> dict[str, str]:
        """Those that setup.py reads, each with the value that it takes for yes."""
        found = {}
        for name, rest in _READS.findall(self.setup):
            yes = re.search(r"""(?i)["'](true|on|yes)["']""", rest)
            found[name] = yes[1] if yes else "1"
        return dict.fromkeys(_IS_SET.findall(self.setup), "1") | found

    def _variables_of(self, backend: Backend) -> dict[str, str]:
        if not backend.has_sdk:
            return {}
        names = _names(backend)
        # torch calls ROCm's extensions CUDA's too.
        forcing = (
            "|".join(filter(None, map(_names, BACKENDS.values()))) if backend.hipifies else names
        )
        on = rf"(\w+_)?((USE|WITH|BUILD|ENABLE)_({names})|FORCE_({forcing}))"
        found = {
            name: yes
            for name, yes in self._variables.items()
            if re.fullmatch(on, name) and not _SKIPS.search(name)
        }
        lists = rf"(\w+_)?({names}{'|GPU' * backend.hipifies})_(ARCH|ARCHS|ARCHITECTURES)"
        for name in self._variables.keys() - {backend.archs_variable}:
            if backend.hipifies and re.fullmatch(lists, name):
                is_split = re.search(rf"""(?s){name}.{{0,200}}?split\(["'];""", self.setup)
                found[name] = "{archs;}" if is_split else "{archs}"
        return found

    def _options(self, backend: Backend) -> dict[str, str]:
        pattern = rf"(?i)(\w+_)?({_names(backend)})"
        found = (pair for pair in _OPTION.findall(self.text) if re.fullmatch(pattern, pair[0]))
        return {name: rest for name, rest in found if not re.search(r"(?i)\b(NO|DISABLE)_", name)}

    def _on_by_default(self, backend: Backend) -> list[str]:
        others = (one for one in BACKENDS.values() if one.has_sdk and one != backend)
        options = (pair for one in others for pair in self._options(one).items())
        return [name for name, rest in options if re.search(r"(?i)\b(ON|TRUE|enabled)\W*$", rest)]

    def _choices(self, backend: Backend) -> dict[str, str]:
        """A string that names the backend, or else an option: the one that CI sets, if any."""
        names = _names(backend) or backend.name
        strings = [(name, rest) for name, _, rest in _CHOICE.findall(self.text)]
        # Meson's options may be strings; CMake's are only on or off.
        strings += (
            one for one in _OPTION.findall(self.text) if re.search("'(combo|string)'", one[1])
        )
        for name, rest in strings:
            if re.search("(?i)backend|platform|device|runtime|language|gpu|accel", name):
                compared = re.findall(rf"\b{name}\W*?(?:STREQUAL|MATCHES|==)\s*\S+", self.text)
                if found := re.search(rf"(?i)\b({names})\b", " ".join([*compared, rest])):
                    return {name: found[1]}
        options = sorted(self._options(backend), key=lambda name: name not in self._workflows)
        return dict.fromkeys(options[:1] if backend.has_sdk else (), "ON")

    def _for_meson(self, name: str, value: str) -> str:
        is_feature = "feature" in dict(_OPTION.findall(self.text)).get(name, "")
        words = (
            {"ON": "enabled", "OFF": "disabled"} if is_feature else {"ON": "true", "OFF": "false"}
        )
        return f"-D{name}={words.get(value, value)}"

    def _text(self, name: str) -> str:
        return (self.project / name).read_text(errors="replace") if name in self.files else ""


def _names(backend: Backend) -> str:
    names = dict.fromkeys([backend.name, backend.device_language]) if backend.has_sdk else ()
    return "|".join(str(name).upper() for name in names)
