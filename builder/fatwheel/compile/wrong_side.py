"""Has clang show the errors that precompiling the project's own HIP headers would lose.

In an inline function, clang holds back an error such as a call to the other side, host or GPU,
until a source uses that function. A precompiled header forgets what was held back. So this script
uses a copy of each function's body, and fails if that brings out such an error.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from itertools import count, groupby
from pathlib import Path

# A body cannot be named from outside, so its copy defines a friend function that can.
_HELPERS = """\
struct _Canary { _OTHER void _sings() {} };
struct _Any { template <class... T> constexpr _Any(T&&...) {} };
template <int N> struct _Body { friend _SIDE void _use(_Body); };
template <int N, class F> struct _Copy { friend _SIDE void _use(_Body<N>) { (*(F*)0)(); } };
"""
_COPY = "{{ auto _f = [&] _SIDE () -> _Any {{{1}}}; (void)sizeof(_Copy<{0}, decltype(_f)>); }}"
_CANARY = "_Canary()._sings();"  # if its error is missing, so may others be
# A copy may have other errors, such as for what it returns. They say nothing.
_HELD_BACK = re.compile(rb"(?m)^.*(?:from|in) __(?:host|device)__ (?:__device__ )?function")
_BRACE = re.compile(r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)'|[{};]""")
_OPENS_BODY = re.compile(r"\)(?:\s|&|const|noexcept|override|final)*(?:->.*)?$", re.S)
_LINE_MARKER = re.compile(r'^(?=# \d+ ")', re.M)
# Told that the text is preprocessed, clang would take it for a bundle and find no GPU side in it.
_PARSE = ("-fsyntax-only", "-Wno-everything", "-ferror-limit=0", "-nogpuinc", "-undef", "-x", "hip")


def _bodies(code: str) -> Iterator[tuple[str, int, int]]:
    """Of each function, what declares it and where its body starts and ends."""
    depth, start, head = 0, 0, ""
    for brace in _BRACE.finditer(code):
        if depth:
            depth += (brace[0] == "{") - (brace[0] == "}")
            if not depth:
                yield head, start, brace.start()
                start = brace.end()
        elif len(brace[0]) == 1:
            head, start = code[start : brace.start()], brace.end()
            depth = int(brace[0] == "{" and bool(_OPENS_BODY.search(head)))


def _runs_on(side: str, head: str) -> bool:
    sides = set(re.findall(r"__attribute__\(\((host|device|global)\)\)", head))
    usual = {"host", "device"} if "constexpr" in head else {"host"}
    return side in {name.replace("global", "device") for name in sides or usual}


def _with_copies(code: str, side: str, numbers: Iterator[int]) -> str:
    """A template is left to the sources that use it, and to the bodies that do."""
    for head, start, end in reversed(list(_bodies(code))):
        if _runs_on(side, head) and not re.search(r"template\s*<(?!\s*>)", head):
            copy = _COPY.format(next(numbers), code[start:end])
            code = f"{code[:start]}{copy}{code[start:]}"
    return code


def _is_own(part: str) -> bool:
    return " 3" not in part.partition("\n")[0].rpartition('"')[2]  # 3 marks a system header


def main(side: str, preprocessed: str, marker: str, *command: str) -> int:
    """The headers end at the `marker`, after which the trial repeats them."""
    text = (file := Path(preprocessed)).read_text(encoding="latin-1").partition(marker)[0]
    parts = _LINE_MARKER.split(re.sub(r"(?m)^#(?:define|undef) .*", "", text))
    numbers, new = count(1), [_HELPERS]
    for is_own, some in groupby(parts, _is_own):
        code = "".join(some)
        new.append(_with_copies(code, side, numbers) if is_own else code)
    if (total := next(numbers)) == 1:
        return 0
    uses = " ".join(f"_use(_Body<{number}>());" for number in range(total))
    new += [
        f"inline _SIDE void _first() {_COPY.format(0, _CANARY)}",
        f"_SIDE void _all() {{{uses}}}",
    ]
    file.write_text("\n".join(new), encoding="latin-1")
    other = "device" if side == "host" else "host"
    macros = [f"-D_SIDE=__attribute__(({side}))", f"-D_OTHER=__attribute__(({other}))"]
    done = subprocess.run([*command, *_PARSE, *macros, file], stderr=subprocess.PIPE, check=False)
    return int([b"_sings" in line for line in _HELD_BACK.findall(done.stderr)] != [True])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
