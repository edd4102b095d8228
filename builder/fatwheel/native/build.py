"""Runs a cell's steps in a copy of the tree: `before-build`, then the project's backend."""

import json
import os
import re
import shlex
import subprocess
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from filelock import FileLock
from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller

from fatwheel import __version__
from fatwheel.compile.ccache import ccache_folder, find_ccache
from fatwheel.compilers.base import HOST
from fatwheel.core import process
from fatwheel.core.faults import raise_if_disk_is_full, writing_into
from fatwheel.core.progress import say
from fatwheel.core.storage import fingerprint, read_memo, write_if_changed, write_memo
from fatwheel.native import wrapper
from fatwheel.native.commands import Command, read_commands, read_translations
from fatwheel.native.copy import Copy, Tree, copy_files
from fatwheel.native.environment import Environment, cell_environment
from fatwheel.native.sdk import is_cross
from fatwheel.plan.model import Cell
from fatwheel.project.pyproject import MESON, SCIKIT_BUILD, build_system, read_pyproject
from fatwheel.sources.workspace import Workspace

_SECONDS_BETWEEN_REPORTS = 10
# They differ between two shells or two CI runs, and no build goes by them.
_VOLATILE = re.compile(
    r"_|OLDPWD|PWD|SHLVL|MAX_JOBS|CMAKE_BUILD_PARALLEL_LEVEL|PYTEST_CURRENT_TEST"
)


@dataclass(frozen=True)
class Failure:
    step: str
    command: tuple[str, ...]  # that repeats it under `fatwheel run`
    log: str


@dataclass(frozen=True)
class Outcome:
    environment: Environment
    copy: Copy
    read: Sequence[str]  # the files of the tree that the build read
    failure: Failure | None = None

    @property
    def cell(self) -> Cell:
        return self.environment.cell

    @property
    def records(self) -> Path:
        return self.copy.folder / "records"

    @property
    def wheel(self) -> Path:
        return next((self.copy.folder / "wheel").glob("*.whl"))

    @cached_property
    def commands(self) -> tuple[Command, ...]:
        """Without the probes of a setup.py, which lie among the temporary files or are gone."""
        scratch = f"{self.copy.folder}/tmp/"
        return tuple(
            one
            for one in read_commands(self.records)
            if one.is_deferred
            or (one.action == "link" and not one.output.startswith(scratch))
            or (Path(one.source).is_file() and not one.source.startswith(scratch))
        )

    @property
    def compiles(self) -> list[Command]:
        return [one for one in self.commands if one.source and not one.status]

    @property
    def device_compiles(self) -> list[Command]:
        return [one for one in self.compiles if one.language == self.cell.backend.device_language]

    def default_archs(self, command: Command) -> list[str]:
        """What its compiler chooses where no target is named."""
        compiler, program = self.cell.backend.device_compiler, self.environment.sdk / command.name
        words = [compiler.lists_passes_with, "-c", "-x", command.spelled_language, command.source]
        listing = process.run([program, *words], env=self.environment.variables).stderr
        return [name for name, _ in compiler.passes(listing) if name != HOST]

    @property
    def failed_commands(self) -> list[Command]:
        return [one for one in self.commands if one.status] if self.failure else []

    @cached_property
    def translations(self) -> Mapping[str, str]:
        return read_translations(self.records)

    @property
    def is_in_doubt(self) -> bool:
        """Whether placeholders may be why it failed, or it removed what its commands need."""
        deferred = [one for one in self.compiles if one.is_deferred]
        if self.failure:
            return bool(deferred) and not self.failed_commands and not is_cross(self.cell)
        return any(one.has_lost_files for one in deferred)


class _StepError(Exception):
    pass


class CellBuild:
    """Use it as a context, since two runs must not share its folders."""

    def __init__(self, workspace: Workspace, tree: Tree, cell: Cell, *, isolated: bool = True):
        self._workspace = workspace
        self._cell = cell
        self._isolated = isolated
        self._system = build_system(workspace.plan.project)
        # No backend's name, since builds filter their sources by words in their paths.
        self._folder = workspace.folder / "own" / fingerprint(cell.id)
        self._learning, self._building = (Copy(tree, self._folder / name) for name in "01")
        self._lock = FileLock(self._folder / "lock")

    def __enter__(self) -> "CellBuild":
        with writing_into(self._workspace.folder):
            self._lock.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def environment(self, *, for_wheel: bool = False) -> Environment:
        """With what the backend asked for last time."""
        requires = self._last_wishes()
        with writing_into(self._workspace.folder):
            return cell_environment(
                self._workspace,
                self._cell,
                for_wheel=for_wheel,
                isolated=self._isolated,
                requires=requires,
            )

    def learn(self) -> Outcome:
        """Its commands, with placeholders for their results. Only a success is remembered.

        MSVC has no wrappers, so there this is the real build, and `build` may take its wheel.
        """
        copy, environment = self._learning, self.environment()
        with writing_into(self._workspace.folder):
            if outcome := self._recalled(environment):
                return outcome
            outcome = self._run(copy, environment, defers=self._cell.platform.is_driven)
            if not outcome.failure:
                self._remember(outcome)
            return outcome

    def build(self, *, for_wheel: bool, objects: Mapping[str, Path] | None = None) -> Outcome:
        """It takes `objects`, by the ids of their commands, in place of compiling."""
        if not self._cell.platform.is_driven:
            return self.learn()
        environment = self.environment(for_wheel=for_wheel)
        with writing_into(self._workspace.folder):
            return self._run(self._building, environment, for_wheel=for_wheel, objects=objects)

    def sdist(self) -> Outcome:
        with writing_into(self._workspace.folder):
            return self._run(self._building, self.environment(), kind="sdist")

    def _last_wishes(self) -> list[str]:
        return list(json.loads(read_memo(self._folder / "requires") or b"[]"))

    def _key(self, environment: Environment, read: Sequence[str]) -> str:
        variables = sorted(
            p for p in environment.variables.items() if not _VOLATILE.fullmatch(p[0])
        )
        path = filter(os.path.isdir, os.get_exec_path())
        programs = [Path(folder).stat().st_mtime_ns for folder in path]
        tree = self._learning.tree
        settings = (__version__, environment.identity, variables, self._cell.own_build, programs)
        return fingerprint(settings, tree.project, tree.names, tree.state(read))

    def _remember(self, outcome: Outcome) -> None:
        key, copy = self._key(outcome.environment, outcome.read), outcome.copy
        memo = [key, outcome.read, copy.tree.digests, fingerprint(copy.stamps())]
        write_memo(copy.folder / "memo", json.dumps(memo).encode())

    def _recalled(self, environment: Environment) -> Outcome | None:
        copy = self._learning
        if not (memo := read_memo(copy.folder / "memo")):
            return None
        key, read, digests, stamps = json.loads(memo)
        if key != self._key(environment, read) or stamps != fingerprint(copy.stamps()):
            return None
        outcome = Outcome(environment, copy, read)
        if changed := [name for name, now in copy.tree.digests.items() if digests.get(name) != now]:
            copy_files(copy.tree.root, changed, copy.root)
            self._remember(outcome)
        return outcome

    def _run(
        self,
        copy: Copy,
        environment: Environment,
        *,
        kind: str = "wheel",
        for_wheel: bool = False,
        defers: bool = False,
        objects: Mapping[str, Path] | None = None,
    ) -> Outcome:
        doing = "learning the commands of" if defers else "linking in" if objects else "running"
        say(f"{self._cell.id}: {doing} the project's {kind} build")
        started = time.monotonic()
        copy.make()
        for name in ("records", "tmp", "wheel"):
            (copy.folder / name).mkdir()
        if objects:
            (copy.folder / "records" / wrapper.OBJECTS).write_text(json.dumps(objects, default=str))
        steps = _Steps(copy, self._recording(copy, defers), self._cell)
        failure = None
        try:
            for command in environment.own_build.before if kind == "wheel" else ():
                with steps.named(f"`{shlex.join(command)}`", command):
                    steps.run(environment, command)
            with steps.named(
                f"the backend {self._system.backend}", self._by_hand(environment, kind)
            ):
                environment = self._with_wishes(steps, environment, kind, for_wheel)
                settings = self._settings(copy, environment)
                hook = getattr(self._hooks(steps, environment), f"build_{kind}")
                hook(str(copy.folder / "wheel"), settings)
        except _StepError as error:
            failure = error.args[0]
        outcome = Outcome(environment, copy, copy.files_read(), failure)
        count, seconds = len(outcome.compiles), time.monotonic() - started
        done = f"{count} file{'s' * (count != 1)}" if self._cell.platform.is_driven else "built"
        result = "failed" if failure else done
        say(f"{self._cell.id}: {result} after {seconds:.0f} s")
        return outcome

    def _recording(self, copy: Copy, defers: bool) -> dict[str, str]:
        variables = {
            wrapper.RECORDS: str(copy.folder / "records"),
            "FATWHEEL_TREE": f"{copy.root}/",
            "GIT_CEILING_DIRECTORIES": str(copy.folder),
            "GIT_TERMINAL_PROMPT": "0",
            "PWD": str(copy.project),
            "TMPDIR": str(copy.folder / "tmp"),
            "PYTHONUNBUFFERED": "1",
        }
        if defers:  # by the disk's own clock, which lags behind the system's
            time.sleep(0.02)
            (copy.folder / "started").touch()
            return variables | {
                wrapper.DEFERS: str((copy.folder / "started").stat().st_ctime_ns - 1)
            }
        ccache = find_ccache(self._workspace.toolchains)
        return variables | {wrapper.CCACHE: str(ccache or ""), "CCACHE_DIR": str(ccache_folder())}

    def _with_wishes(
        self, steps: "_Steps", environment: Environment, kind: str, for_wheel: bool
    ) -> Environment:
        """setuptools has none without `setup_requires`, and asking would run all of setup.py."""
        files = map(steps.copy.project.joinpath, ("setup.py", "setup.cfg"))
        text = b"".join(file.read_bytes() for file in files if file.is_file())
        wishes = []
        is_plain = self._system.backend.startswith("setuptools.") and b"setup_requires" not in text
        if self._isolated and not is_plain:
            settings = self._settings(steps.copy, environment)
            wishes = list(
                getattr(self._hooks(steps, environment), f"get_requires_for_build_{kind}")(settings)
            )
        if wishes == self._last_wishes():
            return environment
        write_memo(self._folder / "requires", json.dumps(wishes).encode())
        return self.environment(for_wheel=for_wheel)

    def _hooks(self, steps: "_Steps", environment: Environment) -> BuildBackendHookCaller:
        system, run = self._system, partial(steps.run, environment)
        return BuildBackendHookCaller(
            str(steps.copy.project),
            system.backend,
            list(system.backend_path),
            run,
            str(environment.python),
        )

    def _settings(self, copy: Copy, environment: Environment) -> dict[str, str | list[str]]:
        """A build folder with a steady name lets ccache and the gate's cache answer."""
        backend, given = self._system.backend, environment.own_build.settings
        settings = {name: list(values) for name, values in given.items()}
        declared = read_pyproject(copy.project).get("tool", {}).get("scikit-build", {})
        has_folder = "build-dir" in declared or any("build-dir" in name for name in given)
        if backend in (SCIKIT_BUILD, MESON) and not has_folder:
            settings["build-dir"] = [str(copy.folder / "build")]
        if backend == MESON and is_cross(self._cell):
            file = _meson_cross_file(copy.folder, environment)
            settings.setdefault("setup-args", []).append(f"--cross-file={file}")
        return {
            name: values[0] if len(values) == 1 else values for name, values in settings.items()
        }

    def _by_hand(self, environment: Environment, kind: str) -> list[str]:
        settings = environment.own_build.settings.items()
        options = [f"-C{name}={value}" for name, values in settings for value in values]
        return ["python", "-m", "build", f"--{kind}", "--no-isolation", "-x", *options]


@dataclass(frozen=True)
class _Steps:
    copy: Copy
    variables: Mapping[str, str]
    cell: Cell

    @property
    def log(self) -> Path:
        return self.copy.folder / "log"

    @contextmanager
    def named(self, step: str, command: Sequence[str]) -> Iterator[None]:
        write_if_changed(self.log, b"")
        try:
            with warnings.catch_warnings(action="ignore"):  # the hooks repeat those of the log
                yield
        except (_StepError, BackendUnavailable) as error:
            log = self.log.read_bytes().decode(errors="replace")
            log += str(getattr(error, "traceback", "") or error)
            if os.name == "nt":  # so that what reads it need know one spelling
                log = re.sub(r"\\+", "/", log.replace("\r\n", "\n"))
            raise_if_disk_is_full(log, self.copy.folder)
            raise _StepError(Failure(step, tuple(command), log)) from None

    def run(
        self,
        environment: Environment,
        cmd: Sequence[str],
        cwd: str | None = None,
        extra_environ: Mapping[str, str] | None = None,
    ) -> None:
        variables = {**environment.variables, **self.variables, **(extra_environ or {})}
        with self.log.open("ab") as log:
            try:
                child = process.start(cmd, cwd=self.copy.project, env=variables, stdout=log)
            except OSError as error:
                raise _StepError(f"error: cannot run {cmd[0]}: {error.strerror}") from error
        try:
            status = _wait(child, self._report)
        finally:
            child.kill()
            child.wait()
        if status:
            raise _StepError("")

    def _report(self, seconds: int) -> None:
        count = len(list((self.copy.folder / "records").glob("*.json")))
        with self.log.open("rb") as log:
            log.seek(max(0, self.log.stat().st_size - 4096))
            last = log.read().decode(errors="replace").strip().rpartition("\n")[2]
        last = last.replace(os.sep, "/")
        last = "".join(filter(str.isprintable, re.sub(r"(?<![\w.])/\S*/", "", last)))
        so_far = f", {count} commands so far" * self.cell.platform.is_driven
        say(f"{self.cell.id}: {seconds} s{so_far}: {last[:70]}")


def _wait(child: subprocess.Popen[bytes], report: Callable[[int], None]) -> int:
    seconds = 0
    while True:
        try:
            return child.wait(_SECONDS_BETWEEN_REPORTS)
        except subprocess.TimeoutExpired:
            report(seconds := seconds + _SECONDS_BETWEEN_REPORTS)


def _meson_cross_file(folder: Path, environment: Environment) -> Path:
    platform, tools = environment.cell.platform, environment.sdk / "tools"
    names = {"c": "cc", "cpp": "c++", "ar": "ar", "strip": "strip"}
    cpu = platform.cpu.replace("arm64", "aarch64")
    sections = {
        "binaries": {key: str(tools / name) for key, name in names.items()},
        "host_machine": dict(  # noqa: C408
            system=platform.cmake_name.lower(), cpu_family=cpu, cpu=cpu, endian="little"
        ),
    }
    lines = [
        line
        for name, rows in sections.items()
        for line in (f"[{name}]", *(f"{key} = {value!r}" for key, value in rows.items()))
    ]
    write_if_changed(folder / "cross.ini", "\n".join(lines).encode())
    return folder / "cross.ini"
