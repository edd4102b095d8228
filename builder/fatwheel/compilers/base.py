"""What the rest of fatwheel may ask of a compiler. The defaults are GCC's spellings."""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from fatwheel.compilers.options import (
    CompileUnit,
    Define,
    Enable,
    Feature,
    Flag,
    ForcedInclude,
    Include,
    LibraryFolder,
    LinkLibrary,
    Option,
    Standard,
    parse_options,
)
from fatwheel.core.storage import build_time

HOST = "host"  # the pass that is for no GPU target
_DEPFILE_WORD = re.compile(r"(?:\\[ #:]|[^ \t\r\n])+")


@dataclass(frozen=True)
class Steadying:
    """What keeps folders, dates and process numbers out of an object."""

    flags: Sequence[str]
    files: Mapping[Path, str] = field(default_factory=dict)  # that the flags name


class Compiler:
    name: ClassVar[str]
    version_pattern: ClassVar[str]  # in what --version prints; it also tells the families apart
    features: ClassVar[Mapping[Feature, str]] = {
        Feature.OPTIMIZE: "-O3",
        Feature.POSITION_INDEPENDENT: "-fPIC",
        Feature.OPENMP: "-fopenmp",
    }
    target_flags: ClassVar[tuple[str, ...]] = ()  # those that `archs` replaces
    lists_passes_with: ClassVar[str] = ""  # none where the driver runs just one
    precompiling_cost: ClassVar[float] = 0  # in parses of the header; 0 where it cannot
    has_own_openmp: ClassVar[bool] = True
    works_in_the_heap: ClassVar[bool] = True  # malloc's
    # By role, the text that a path cannot hold: the working folder, a source, an option's value.
    unusable_in_paths: ClassVar[Mapping[str, tuple[str, ...]]] = {}

    def __repr__(self) -> str:
        return self.name

    def flags(self, unit: CompileUnit) -> list[str]:
        """All but the source and the output."""
        words = [word for option in unit.options for word in self.spell(option)]
        return [*words, *self.language_flags(unit.language), *self.arch_flags(unit.archs)]

    def spell(self, option: Option) -> list[str]:
        match option:
            case Include(folder):  # nvcc takes -isystem only as two words
                return ["-isystem", str(folder)] if folder.system else [f"-I{folder}"]
            case ForcedInclude(header):
                return ["-include", header]
            case Define(name, value):
                return [f"-D{name}" if value is None else f"-D{name}={value}"]
            case Standard(name):
                return [f"-std={name}"]
            case Enable(feature):
                return [self.features[feature]]
            case LibraryFolder(folder):
                return [f"-L{folder}"]
            case LinkLibrary(name):
                return [f"-l{name}"]
            case Flag():
                return list(map(str, option.words))
        raise TypeError(option)

    def language_flags(self, language: str) -> list[str]:
        return ["-x", language]

    def arch_flags(self, archs: Sequence[str]) -> list[str]:
        return []

    def parse(self, source: str, words: Sequence[str], language: str) -> CompileUnit:
        """`language` is what the source's suffix says."""
        options, archs = [], []
        for option in parse_options(words):
            text = "=".join(option.words) if isinstance(option, Flag) else ""
            if text.startswith(self.target_flags):
                archs += re.findall(r"(?:sm|compute)_\w+|gfx[\w:+-]+", text.rpartition("code=")[2])
            elif chosen := re.fullmatch("-x=?(.+)", text):
                language = chosen[1]
            else:
                options.append(option)
        return CompileUnit(source, language, tuple(options), tuple(archs))

    def passes(self, listing: str) -> Iterator[tuple[str, list[str]]]:
        """From what `lists_passes_with` prints: each preprocessor's target, and its command."""
        return iter(())

    def dependency_flags(self, language: str, scratch: Path) -> list[str]:
        return ["-MD", "-MF", str(scratch / "depfile"), "-MT", "output"]

    def dependencies(self, scratch: Path) -> list[str]:
        """The files that a run with those flags has read."""
        return read_depfile(os.fsdecode((scratch / "depfile").read_bytes()))

    def steadying(
        self, unit: CompileUnit, unit_id: str, maps: Sequence[str], scratch: Path
    ) -> Steadying:
        """`maps` are -ffile-prefix-map flags, and `unit_id` tells a library's objects apart."""
        raise NotImplementedError

    def shortcut(self, command: Sequence[str], *, for_link: bool) -> list[str]:
        """A quicker one that gives the same host code, and fails wherever this would; or nothing.

        With `for_link` it need not fail for the GPU code's sake.
        """
        return []

    def steady_environment(self) -> dict[str, str]:
        return {}

    def precompiling_flags(self, language: str) -> list[str]:
        raise NotImplementedError

    def precompiled_flags(self, header: Path, precompiled: Path) -> list[str]:
        raise NotImplementedError

    def device_link_flags(self, archs: Sequence[str], scratch: Path | None = None) -> list[str]:
        """For one that links relocatable device code in a step of its own."""
        return []


def read_depfile(text: str) -> list[str]:
    """The prerequisites of its rules. nvcc puts a space before the colon."""
    rules = (line.partition(":")[2] for line in text.replace("\\\n", " ").split("\n"))
    words = (
        w
        for rule in rules
        for w in (_DEPFILE_WORD.findall(rule) if "\\" in rule else rule.split(" "))
    )
    return [
        re.sub(r"\\([ #:])|\$(\$)", r"\1\2", w) if "\\" in w or "$" in w else w for w in words if w
    ]


def timestamp() -> str:
    """gcc takes __TIMESTAMP__ from the file's time, whatever SOURCE_DATE_EPOCH says."""
    return f'"{time.asctime(time.gmtime(build_time()))}"'
