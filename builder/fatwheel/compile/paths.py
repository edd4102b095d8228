"""Paths in commands: the same on every machine, and none that a compiler would misread."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path

from fatwheel.compilers.options import Include
from fatwheel.core.errors import InputError
from fatwheel.provision import cache_folder
from fatwheel.provision.model import Toolchain
from fatwheel.sources.bound import BoundCell, Compilation

_PLAIN = re.compile(r"[\w./+@-]+")


class PortablePaths:
    """A portable path begins with the label of a folder, such as `torch/include/ATen/ATen.h`."""

    def __init__(
        self, toolchain: Toolchain, anchors: Mapping[str, Path], project: Path, build: Path
    ) -> None:
        user_cache = cache_folder()
        roots = toolchain.roots
        installed = [root for root in roots if not root.is_relative_to(user_cache)]
        self.project = project
        self.folders = {
            **{f"toolchain{index}": root for index, root in enumerate(installed)},
            **{re.sub(r"\W", "-", name): folder for name, folder in anchors.items()},
            "cache": user_cache,
            "build": build,
            "project": project,
        }
        self._labels = {str(folder): label for label, folder in self.folders.items()}
        longest_first = "|".join(map(re.escape, sorted(self._labels, key=len, reverse=True)))
        self._pattern = re.compile(f"(?:{longest_first})(?=/|$)")
        self._sealed = tuple(f"{root}/" for root in roots if root not in installed)
        generated = [f"{k}/" for k, folder in self.folders.items() if folder.is_relative_to(build)]
        self._own = ("project/", "/", *generated)
        self.portable, self.is_own = cache(self._portable), cache(self._is_own)
        self._portable_word = cache(self.portable_text)

    def _portable(self, path: str) -> str:
        """`path` is absolute, or relative to the project."""
        if not path.startswith("/"):
            return f"project/{path}"
        found = self._pattern.match(path)
        return self._labels[found[0]] + path[found.end() :] if found else path

    def real(self, portable: str) -> str:
        label, slash, rest = portable.partition("/")
        return f"{self.folders.get(label, label)}{slash}{rest}"

    def portable_command(self, words: Iterable[str]) -> list[str]:
        """A path in a macro's value stays, because the program sees it."""
        return [word if word.startswith("-D") else self._portable_word(word) for word in words]

    def portable_text(self, text: str) -> str:
        return self._pattern.sub(lambda found: f"<{self._labels[found[0]]}>", text)

    def real_text(self, text: str) -> str:
        return re.sub(r"<([\w-]+)>(?=/)", lambda at: str(self.folders.get(at[1], at[0])), text)

    def is_sealed(self, path: str) -> bool:
        """A provisioned toolchain never changes, and its identity stands for all its files."""
        return f"{path}/".startswith(self._sealed)

    def _is_own(self, path: str) -> bool:
        """Whether the file is the project's, or made from it, and not a vendor's."""
        return not self.is_sealed(path) and self.portable(path).startswith(self._own)

    def prefix_maps(self) -> list[str]:
        """Flags that keep these folders out of __FILE__ and debug information. The last wins."""
        names = {**self._labels, str(self.project): "."}
        return [f"-ffile-prefix-map={folder}={names[folder]}" for folder in sorted(names, key=len)]


def refuse_unusable_paths(bound: BoundCell, project: Path, build: Path) -> None:
    cell = bound.cell
    for one in bound.compilations():
        compiler = one.program.compiler
        for path, role, fix in _paths_of(one, project, build) if compiler.unusable_in_paths else ():
            _refuse(path, compiler.unusable_in_paths[role], compiler.name, fix)
        if cell.platform.links_with_lld or (one.unit.archs and cell.backend.bundles_targets):
            # LLVM fills each % in the path of a temporary file with a random digit.
            _refuse(build, ("%",), "lld", "pass another --build-dir")


def temporary_folder(scratch: Path) -> str:
    """`nvcc --threads` gives this one to a shell unquoted, and clang trips over `%` and `$`."""
    folders = (str(scratch), tempfile.gettempdir())
    return next(filter(_PLAIN.fullmatch, folders), "/tmp")


def _refuse(path: Path, unusable: tuple[str, ...], tool: str, fix: str) -> None:
    if found := next((text for text in unusable if text in str(path)), None):
        raise InputError(f"the path {str(path)!r} holds {found!r}, which {tool} cannot take", fix)


def _paths_of(one: Compilation, project: Path, build: Path) -> Iterator[tuple[Path, str, str]]:
    yield project, "folder", "rename or move the project's folder"
    yield build, "option", "pass another --build-dir"
    yield Path(one.source), "source", "rename it"
    for option in one.unit.options:
        if isinstance(option, Include):
            yield Path(option.folder.path), "option", "rename or move that folder"
