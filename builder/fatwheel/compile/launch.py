"""What Ninja starts for each job: it runs the commands, and reports their time and memory.

It is a script of its own, and imports next to nothing, because it starts for nearly every object.
"""

import _thread
import marshal
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

REPORT_MARK = "fatwheel-report"
_SIGKILL = 9
_PEAK_UNIT = 1 if sys.platform == "darwin" else 1024

Report = tuple[int, bytes, float, int]  # status, output, seconds, peak memory in bytes


def _die_with_fatwheel(lifeline: int) -> None:
    """The pipe ends when fatwheel does, even by SIGKILL. Ninja gave this job its own group."""
    os.read(lifeline, 1)
    os.killpg(0, _SIGKILL)


def _run(command: list[str], environment: dict[str, str]) -> Report:
    started = time.monotonic()
    reader, writer = os.pipe()
    outputs = [(os.POSIX_SPAWN_DUP2, writer, stream) for stream in (1, 2)]
    try:
        child = os.posix_spawnp(command[0], command, environment, file_actions=outputs)
    except OSError as error:
        return 127, os.fsencode(f"cannot run {command[0]}: {error.strerror}\n"), 0, 0
    os.close(writer)
    with os.fdopen(reader, "rb") as stream:
        output = stream.read()
    _, status, usage = os.wait4(child, 0)
    seconds = time.monotonic() - started
    return os.waitstatus_to_exitcode(status), output, seconds, usage.ru_maxrss * _PEAK_UNIT


def _work(order: "dict[str, Any]") -> Report:
    command, environment = order["command"], order["environment"]
    for step in order["before"]:
        if (report := _run(step, environment))[0]:
            return report
    header = order["header_flags"] if os.access(order["header"], os.F_OK) else []
    if header or order["shortcut"]:
        report = _run([*(order["shortcut"] or command), *header], environment)
        if report[0] == -_SIGKILL or (report[0] == 0 and _is_enough(order)):
            return report
    return _run(command, environment)  # the plain command has the last word on what is wrong


def _is_enough(order: "dict[str, Any]") -> bool:
    if not order["screen"]:
        return True
    command, memo = order["screen"]

    def compiles(text: str) -> bool:
        with open(probe := f"{order['made']}.ll", "w", encoding="latin-1") as stream:  # noqa: PTH123
            stream.write(text)
        return _run([*command, probe, "-o", f"{probe}.o"], order["environment"])[0] == 0

    is_sound = bool(__import__("screen").passes(order["made"], memo, compiles))
    os.truncate(order["made"], 1)  # only the verdict counts, and ccache keeps no empty file
    return is_sound


def _carry_out(home: str) -> bool:
    with open(f"{home}/scratch/.order", "rb") as stream:  # noqa: PTH123
        order = marshal.load(stream)
    os.chdir(order["folder"])
    report = _work(order)
    if is_made := report[0] == 0 and os.access(order["made"], os.F_OK):
        os.replace(order["made"], order["output"])  # noqa: PTH105
    print(REPORT_MARK, os.path.basename(home), marshal.dumps(report).hex())  # noqa: PTH119
    return bool(is_made or order["is_optional"])


def main(lifeline: str, *homes: str) -> int:
    _thread.start_new_thread(_die_with_fatwheel, (int(lifeline),))
    sys.path.append(os.path.dirname(__file__))  # noqa: PTH120
    done = [_carry_out(home) for home in list(map(os.path.abspath, homes))]
    return 0 if all(done) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
