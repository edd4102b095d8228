"""Guards on a macro that is obsolete, or is a near miss of a real one."""

import re
from collections.abc import Iterable, Iterator
from functools import cache, cached_property

from fatwheel.backends import BACKENDS
from fatwheel.check.model import Evidence, Unit
from fatwheel.core.findings import Finding
from fatwheel.core.globs import matches
from fatwheel.facts.gate import gate_table
from fatwheel.sources.text import Directive, tested_macros

_SHORTEST_WITH_TYPOS = 7  # shorter names lie one letter from too many others
_SHORTEST_WORD = 3  # TILE_M and TILE_N are two macros


def guard_findings(evidence: Evidence[Unit], declared: Iterable[str] = ()) -> Iterator[Finding]:
    """`declared` holds the macros that the matrix defines anywhere, in unchecked cells too."""
    judge = _Judge(evidence, declared)
    for unit, file in evidence.first_readers():
        for line, rule, message, fix in judge.faults(file):
            yield unit.finding(rule, message, fix, evidence.chain_to(unit, file, line), "warning")


class _Judge:
    def __init__(self, evidence: Evidence[Unit], declared: Iterable[str]) -> None:
        self._evidence = evidence
        flags = {
            flag
            for invocation in {u.invocation for u in evidence.readings}
            for flag in invocation.flags
        }
        given = {match[1] for flag in flags if (match := re.match(r"(?:-D)?(\w+)", flag))}
        self._given = given | set(declared)
        self._real = [*gate_table("macros")["real"], *_target_macros(), *sorted(declared)]
        self._meant = cache(self._meant_uncached)
        self.faults = cache(lambda file: list(self._faults(file)))

    def _faults(self, file: str) -> Iterator[tuple[int, str, str, str]]:
        for conditional in self._evidence.files.text(file).conditionals:
            for branch in conditional.branches:
                yield from self._faults_of(branch, conditional.macros)

    def _faults_of(
        self, branch: Directive, beside: set[str]
    ) -> Iterator[tuple[int, str, str, str]]:
        for macro in dict.fromkeys(tested_macros(branch)):
            row = gate_table("obsolete_macros").get(macro)
            instead = row["instead"] if row else self._meant(macro)
            if not instead or instead in beside or macro in self._given or macro in self._defined:
                continue
            if row:
                message = f"{macro} is obsolete: {row['why']}"
                yield (
                    branch.line,
                    "obsolete-macro",
                    message,
                    row.get("fix", f"test {instead} instead"),
                )
            else:
                message = f"no cell defines {macro}, which is a near miss of {instead}"
                yield branch.line, "misspelled-macro", message, f"write {instead}"

    def _meant_uncached(self, macro: str) -> str | None:
        if macro in self._real or matches(macro, gate_table("macros")["lookalikes"]):
            return None
        return next((real for real in self._real if _is_near(macro, real)), None)

    @cached_property
    def _defined(self) -> set[str]:
        files = {file for reading in self._evidence.readings.values() for file in reading.files}
        return {macro for file in files for macro in self._evidence.files.text(file).defined}


def _target_macros() -> list[str]:
    return [macro for backend in BACKENDS.values() for macro in backend.target_macros()]


def _is_near(written: str, real: str) -> bool:
    """Equal but for case and underscores, or one slip of a letter apart."""
    left, right = written.strip("_").lower(), real.strip("_").lower()
    if left.replace("_", "") == right.replace("_", ""):
        return True
    if abs(len(left) - len(right)) > 1 or len(real) < _SHORTEST_WITH_TYPOS:
        return False
    words = [(a, b) for a, b in zip(left.split("_"), right.split("_"), strict=False) if a != b]
    if left.count("_") != right.count("_") or len(words) != 1:
        return False
    ((word, meant),) = words
    is_sibling = re.sub(r"\d", "", word) == re.sub(r"\d", "", meant) and not meant.startswith("gfx")
    return len(meant) >= _SHORTEST_WORD and not is_sibling and _one_slip_apart(word, meant)


def _one_slip_apart(left: str, right: str) -> bool:
    while left[:1] == right[:1] and left:
        left, right = left[1:], right[1:]
    swapped = left[1::-1] + left[2:]
    return left[1:] in (right, right[1:]) or right in (left[:1] and swapped, right[:1] + left)
