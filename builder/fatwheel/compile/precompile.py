"""Has the compiler show that precompiling some headers changes nothing.

As a script: do they, preprocessed twice with -dD, add no code and no macro the second time? A
source still includes the headers that were precompiled for it, so they must not.
"""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

# These put text or state before the file's first line, or change where includes are found.
UNSAFE_FLAGS = ("-include", "--include", "-imacros", "-iquote", "-Xpreprocessor", "-Wp,", "@")
_MARKER = "fatwheel_includes_them_again"
_MACRO = re.compile(r"^#(define|undef) (\w+).*", re.M)
_NO_CODE = re.compile(r"^#(define|undef| \d).*", re.M)


def header_text(headers: Sequence[str]) -> str:
    return "".join(f"#include <{name}>\n" for name in headers)


def trial_text(headers: Sequence[str], guards: Sequence[str]) -> str:
    """Fails to preprocess if a guard of the project is set, or matters to these headers."""
    poison, text = "#ifdef {0}\n#error\n#endif\n#pragma GCC poison {0}\n", header_text(headers)
    return "".join(map(poison.format, guards)) + f"{text}{_MARKER}\n{text}"


def trial_steps(flags: Sequence[str], trial: Path, side: str | None) -> list[list[str]]:
    """`side` is that of HIP code in the project's own headers, if there are any among them."""
    preprocessed, python = str(trial.with_suffix(".i")), [sys.executable, "-I", "-S"]
    steps = [
        [*flags, "-w", "-E", "-dD", str(trial), "-o", preprocessed],
        [*python, __file__, preprocessed],
    ]
    script = str(Path(__file__).with_name("wrong_side.py"))
    return [*steps, [*python, script, side, preprocessed, _MARKER, *flags]] if side else steps


def adds_nothing(preprocessed: str) -> bool:
    first, _, second = preprocessed.partition(_MARKER)
    once = _macros(first)
    is_unchanged = all(once.get(name) == text for name, text in _macros(second).items())
    return is_unchanged and not _NO_CODE.sub("", second).strip()


def _macros(text: str) -> dict[str, str | None]:
    return {line[2]: line[0] if line[1] == "define" else None for line in _MACRO.finditer(text)}


if __name__ == "__main__":
    sys.exit(0 if adds_nothing(Path(sys.argv[1]).read_text(errors="replace")) else 1)
