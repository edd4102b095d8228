"""The vendor headers that files read before anything of their own, and which to precompile.

This only proposes: it stops at whatever it does not understand, and the compiler tries the rest.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from fatwheel.sources.text import Directive, Files

Headers = tuple[str, ...]

_HEADER = re.compile(r'\s*(<[\w./+-]+>|"[\w./+-]+")\s*')
# Rough times to parse, where the wrapper that clang puts before every HIP file takes 1.
_WEIGHTS = (
    (re.compile(r"torch/(extension|all|torch|script|python|types)\.h"), 20.0),
    (re.compile(r"ATen/ATen\.h"), 10.0),
    (re.compile(r"(torch|ATen|c10|pybind11|thrust|rocprim|hipcub|rocwmma|ck|cutlass)/.*"), 2.0),
    (re.compile(r"(imm|x86)intrin\.h"), 0.5),
    (re.compile(r"(hip|hipblas\w*|nanobind)/.*|[a-z_]+"), 0.1),
)
_BYTES_OF_ONE = 500_000  # of the project's own headers
_FIXED_COST = 0.5


@dataclass
class LeadingIncludes:
    headers: list[str] = field(default_factory=list)  # the project's own have absolute paths
    guards: set[str] = field(default_factory=set)  # the project's include guards among them
    # Of an own header, with all that it includes: the weight of each part, and the macros.
    parts: dict[str, Mapping[str, float]] = field(default_factory=dict)
    defines: dict[str, set[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Prefix:
    headers: Headers  # may be empty, where the compiler puts headers of its own first
    guards: tuple[str, ...]


def leading_includes(
    files: Files, source: str, own_folders: Sequence[str], with_own: bool = False
) -> LeadingIncludes:
    """`with_own` goes on through the project's headers that hold code, and lists them too."""
    walk = _Walk(files, tuple(own_folders), with_own)
    walk.follow(source, ())
    return walk.found


class _Walk:
    def __init__(self, files: Files, own_folders: tuple[str, ...], with_own: bool) -> None:
        self._files, self._folders, self._with_own = files, own_folders, with_own
        self.found = LeadingIncludes()
        self._done: dict[str, bool] = {}

    def follow(self, file: str, includers: tuple[str, ...]) -> bool:
        """Whether the file holds nothing but includes, so that its includer may go on."""
        if file in self._done:
            return self._done[file]
        self._done[file] = False
        directives, is_whole = self._files.text(file).opening
        directives, guard = _without_guard(directives, is_whole)
        if guard in self.found.guards:
            return False
        self.found.guards.update(filter(None, [guard]))
        self._done[file] = (
            all(self._passes(one, (*includers, file)) for one in directives) and is_whole
        )
        return self._done[file]

    def _passes(self, directive: Directive, opened: tuple[str, ...]) -> bool:
        if directive.name != "include" or not (header := _HEADER.fullmatch(directive.operand)):
            return False
        name, near = header[1][1:-1], [posixpath.dirname(opened[-1])] * header[1].startswith('"')
        paths = (self._files.absolute(folder, name) for folder in (*near, *self._folders))
        if own := next(filter(self._files.is_file, paths), None):
            return self.follow(own, opened) or (self._with_own and self._take_whole(own, opened))
        self.found.headers += [name] * (name not in self.found.headers)
        return True

    def _take_whole(self, file: str, opened: tuple[str, ...]) -> bool:
        """It cannot come first if it includes one of its own includers."""
        reached, parts, defines = _contents(self._files, file, self._folders)
        if reached.intersection(opened) or not _is_guarded(self._files, file):
            return False
        self.found.headers.append(file)
        self.found.parts[file], self.found.defines[file], self._done[file] = parts, defines, True
        return True


@cache
def _contents(
    files: Files, header: str, own_folders: tuple[str, ...]
) -> tuple[set[str], dict[str, float], set[str]]:
    texts = {file: files.text(file) for file in files.chains(header, own_folders)}
    parts = {
        name: header_weight(name) for text in texts.values() for _, name in text.mentions if name
    }
    parts |= {file: len(text.content) / _BYTES_OF_ONE for file, text in texts.items()}
    return set(texts), parts, {name for text in texts.values() for name in text.defined}


def _is_guarded(files: Files, header: str) -> bool:
    directives = files.text(header).directives
    return len(_without_guard(directives, True)[0]) < len(directives)


def _without_guard(directives: list[Directive], is_whole: bool) -> tuple[list[Directive], str]:
    first = [(one.name, one.operand.strip()) for one in directives[:2]]
    if first[:1] == [("pragma", "once")]:
        return directives[1:], ""
    if len(first) < 2 or first[0][0] != "ifndef" or first[1] != ("define", first[0][1]):
        return directives, ""
    return directives[2 : -1 if is_whole and directives[-1].name == "endif" else None], first[0][1]


def choose_prefixes(
    leading: Mapping[str, LeadingIncludes], base: float, price: float, fewest: int = 1
) -> dict[str, Prefix]:
    """By source. `base` weighs what the compiler puts first. Making one costs `price` parses."""
    users: dict[Headers, list[str]] = {}
    for source, one in leading.items():
        for length in range(len(one.headers) + 1):
            users.setdefault(tuple(one.headers[:length]), []).append(source)
    parts = {header: some for one in leading.values() for header, some in one.parts.items()}

    def weight(headers: Headers) -> float:
        groups = (parts.get(one, {one: header_weight(one)}) for one in headers)
        return base + sum({k: v for group in groups for k, v in group.items()}.values())

    weights = {h: weight(h) for h in sorted(users) if len(users[h]) >= max(fewest, 2)}
    chosen: dict[str, Headers] = {}

    def saved(headers: Headers, source: str) -> float:
        return max(weights[headers] - (weights[chosen[source]] if source in chosen else 0), 0)

    def reward(headers: Headers) -> float:
        cost = price * weights[headers] + _FIXED_COST
        return sum(saved(headers, source) for source in users[headers]) - cost

    while weights and reward(best := max(weights, key=reward)) > 0:
        chosen |= {source: best for source in users[best] if saved(best, source)}
    guards: dict[Headers, set[str]] = {}
    for source, headers in chosen.items():
        inside = (leading[source].defines.get(header, ()) for header in headers)
        guards.setdefault(headers, set()).update(leading[source].guards.difference(*inside))
    prefixes = {h: Prefix(h, tuple(sorted(guards[h]))) for h in guards}
    counts = Counter(chosen.values())
    return {source: prefixes[h] for source, h in chosen.items() if counts[h] >= fewest}


def header_weight(header: str) -> float:
    return next((weight for pattern, weight in _WEIGHTS if pattern.fullmatch(header)), 0.01)
