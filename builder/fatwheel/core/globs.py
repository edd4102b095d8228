import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache


def matches(name: str, patterns: Iterable[str]) -> bool:
    """The tables have hundreds of globs, and compiling them all would take a tenth of a second."""
    return any(name.startswith(_start(one)) and fnmatchcase(name, one) for one in patterns)


@cache
def _start(pattern: str) -> str:
    return re.split(r"[*?[]", pattern)[0]
