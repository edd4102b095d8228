"""A cell's plain commands, in the forms that other tools take."""

import json
import shlex
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from fatwheel.compilers.options import CompileUnit
from fatwheel.core.errors import InputError
from fatwheel.core.storage import fingerprint
from fatwheel.plan.model import NativeLibrary, SourceGroup
from fatwheel.sources.bound import BoundCell, Compilation

_HEADER = """\
# Made by `fatwheel flags --format cmake`, for CMake 3.20 or later. Include it before
#     project(<name> LANGUAGES ${FATWHEEL_LANGUAGES})
# and give a target a library's sources and flags with
#     fatwheel_target(<target> <library name>)"""
_HOST_LANGUAGES = {"c": "C", "c++": "CXX"}


class Export:
    """Commands that run in `project` and write below `folder`."""

    def __init__(self, bound: BoundCell, project: Path, folder: Path) -> None:
        self.bound = bound
        self.project = project
        self.folder = folder

    def render(self, form: str) -> str:
        renderers: dict[str, Callable[[], str]] = {
            "shell": self._shell,
            "json": lambda: json.dumps(self._json(), indent=2),
            "cmake": lambda: cmake_module(self.bound, self.project),
            "compile-commands": lambda: json.dumps(self._database(), indent=2),
        }
        for folder in self._folders():  # so that the commands run as printed
            folder.mkdir(parents=True, exist_ok=True)
        return renderers[form]()

    def _folders(self) -> list[Path]:
        outputs = [self.folder / library.path for library in self.bound.cell.built_libraries]
        return list(dict.fromkeys([self.folder, *(output.parent for output in outputs)]))

    def _object(self, unit: Compilation) -> Path:
        return (
            self.folder
            / f"{Path(unit.source).stem}-{fingerprint(unit.library.name, unit.source)[:8]}.o"
        )

    def _built(self, library: NativeLibrary) -> list[Compilation]:
        return [unit for unit in self.bound.compilations(library) if unit.group.declared.build]

    def _device_object(self, library: NativeLibrary) -> Path:
        return self.folder / f"{library.name}.dlink.o"

    def _device_link(self, library: NativeLibrary) -> list[str] | None:
        objects = [self._object(unit) for unit in self._built(library)]
        return self.bound.device_link_command(library, objects, self._device_object(library))

    def _link(self, library: NativeLibrary) -> list[str]:
        siblings = [one for one in self.bound.cell.libraries if one.name in library.siblings]
        inputs = [
            *map(self._object, self._built(library)),
            *([self._device_object(library)] if self._device_link(library) else []),
            *(self.folder / s.path for s in siblings),
        ]
        return self.bound.link_command(library, inputs, self.folder / library.path)

    def _commands(self, library: NativeLibrary) -> Iterator[list[str]]:
        yield from (unit.command(self._object(unit)) for unit in self._built(library))
        yield from filter(None, [self._device_link(library), self._link(library)])

    def _shell(self) -> str:
        commands = [["cd", str(self.project)], ["mkdir", "-p", *map(str, self._folders())]]
        for library in self.bound.cell.built_libraries:
            commands += self._commands(library)
        return "\n".join(["set -e", *map(shlex.join, commands)])

    def _entry(self, unit: Compilation) -> dict[str, object]:
        output = self._object(unit)
        return {
            "directory": str(self.project),
            "file": str(self.project / unit.source),
            "arguments": unit.command(output),
            "output": str(output),
        }

    def _database(self) -> list[dict[str, object]]:
        return [self._entry(unit) for unit in self.bound.compilations()]

    def _json(self) -> dict[str, object]:
        root = self.bound.toolchain.sdk_root
        libraries = [
            {
                "name": library.name,
                "output": str(self.folder / library.path),
                "compile": [
                    {
                        **self._entry(unit),
                        "language": unit.group.language,
                        "archs": unit.group.archs,
                    }
                    for unit in self._built(library)
                ],
                "device_link": self._device_link(library),
                "link": self._link(library),
            }
            for library in self.bound.cell.built_libraries
        ]
        return {"cell": self.bound.cell.id, "sdk_root": root and str(root), "libraries": libraries}


def cmake_module(bound: BoundCell, project: Path) -> str:
    if not bound.cell.backend.cmake_language:
        message = f"CMake has no language for {bound.cell.backend.title}'s sources"
        raise InputError(message, "use another --format, or `native: project`")
    lines = [_HEADER, *_compilers(bound), "", "function(fatwheel_target target library)"]
    for library in bound.cell.built_libraries:
        lines.append(f"  if(library STREQUAL {_quoted(library.name)})")
        lines += [f"    {line}" for line in _library(bound, library, project)]
        lines += ["    return()", "  endif()"]
    lines.append('  message(FATAL_ERROR "${FATWHEEL_CELL} has no library ${library}")')
    return "\n".join([*lines, "endfunction()"])


def _compilers(bound: BoundCell) -> Iterator[str]:
    used = {group.language for library in bound.cell.built_libraries for group in library.groups}
    languages = {_language(bound, name): name for name in sorted(used)} | {"CXX": "c++"}
    languages = dict(sorted(languages.items(), key=lambda pair: pair[1]))
    yield f"set(FATWHEEL_CELL {_quoted(bound.cell.id)})"
    yield f"set(FATWHEEL_LIBRARIES {' '.join(_quoted(v.name) for v in bound.cell.built_libraries)})"
    yield f"set(FATWHEEL_LANGUAGES {' '.join(languages)})"
    yield f"set(CMAKE_SYSTEM_NAME {bound.cell.platform.cmake_name})"
    yield f"set(CMAKE_SYSTEM_PROCESSOR {bound.cell.platform.cpu})"
    yield "set(CMAKE_CUDA_ARCHITECTURES OFF)\nset(CMAKE_CUDA_RUNTIME_LIBRARY None)"
    for name, language in languages.items():
        executable, *flags = bound.toolchain.compilers[language].command
        yield f"set(CMAKE_{name}_COMPILER {_quoted(executable)})"
        yield f"set(CMAKE_{name}_FLAGS_INIT {_quoted(shlex.join(flags))})"
    if linker := bound.toolchain.linker:
        for kind in ("EXE", "SHARED", "MODULE"):
            yield f"set(CMAKE_{kind}_LINKER_FLAGS_INIT {_quoted(shlex.join(linker.command[1:]))})"


def _library(bound: BoundCell, library: NativeLibrary, project: Path) -> Iterator[str]:
    for index, group in enumerate(group for group in library.groups if group.declared.build):
        objects = f"${{target}}_fatwheel{index}"
        files = " ".join(_quoted(str(project / file)) for file in group.files)
        yield f"add_library({objects} OBJECT {files})"
        language = _language(bound, group.language)
        yield f"set_source_files_properties({files} PROPERTIES LANGUAGE {language})"
        yield f"target_compile_options({objects} PRIVATE {_shell(_flags(bound, group, project))})"
        yield f"target_sources(${{target}} PRIVATE $<TARGET_OBJECTS:{objects}>)"
    yield "set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX)"
    flags = " ".join(_quoted(shlex.quote(flag)) for flag in bound.link_flags(library))
    yield f"target_link_libraries(${{target}} PRIVATE {flags})"


def _language(bound: BoundCell, language: str) -> str:
    return _HOST_LANGUAGES.get(language, bound.cell.backend.cmake_language)


def _flags(bound: BoundCell, group: SourceGroup, project: Path) -> list[str]:
    """CMake passes the -x, except for device code that it takes for C++."""
    program, options = (
        bound.toolchain.compilers[group.language],
        bound.located(group.options, project),
    )
    compiler = program.compiler
    if group.archs and _language(bound, group.language) == "CXX":
        unit = CompileUnit("", group.language, options, group.archs)
        return [*program.command[1:], *compiler.flags(unit)]
    return [
        *(w for option in options for w in compiler.spell(option)),
        *compiler.arch_flags(group.archs),
    ]


def _shell(flags: Iterable[str]) -> str:
    """One option that CMake neither de-duplicates nor reads as a generator expression."""
    escaped = ('"' + flag.replace("\\", "\\\\").replace('"', '\\"') + '"' for flag in flags)
    text = " ".join(escaped).replace("$<", "$<1:$><").replace(";", "\\$<SEMICOLON>")
    return _quoted(f"SHELL:{text}")


def _quoted(text: str) -> str:
    for special in '\\"$':
        text = text.replace(special, f"\\{special}")
    return f'"{text}"'
