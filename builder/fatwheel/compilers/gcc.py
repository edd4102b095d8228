from collections.abc import Sequence
from pathlib import Path

from fatwheel.compilers.base import Compiler, Steadying, timestamp
from fatwheel.compilers.options import CompileUnit


class Gcc(Compiler):
    name = "gcc"
    version_pattern = r"(?m)^\S*(?:gcc|g\+\+|cc|c\+\+)\S* \(.*?\) ([0-9]+(?:\.[0-9]+)*)"
    precompiling_cost = 5.2  # it instantiates templates again, so it takes six files to pay
    works_in_the_heap = False  # its collector maps its own pages

    def steadying(
        self, unit: CompileUnit, unit_id: str, maps: Sequence[str], scratch: Path
    ) -> Steadying:
        stamp = [f"-D__TIMESTAMP__={timestamp()}", "-Wno-builtin-macro-redefined"]
        return Steadying([*maps, f"-frandom-seed={unit_id}", *stamp])

    def precompiling_flags(self, language: str) -> list[str]:
        return ["-c", "-x", "c++-header"]

    def precompiled_flags(self, header: Path, precompiled: Path) -> list[str]:
        return ["-include", str(header)]
