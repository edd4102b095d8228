"""Takes one wheel as far as this machine can: inspected, loaded, run on the CPU, run on a GPU."""

import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path

from fatwheel.audit.auditor import Audit, audit_file
from fatwheel.audit.contents import WheelInfo
from fatwheel.audit.gpus import fit_of
from fatwheel.backends import Gpu
from fatwheel.core.errors import (
    FAILED,
    OK,
    UNAVAILABLE,
    FatwheelError,
    InputError,
    UnavailableError,
    worst_exit_code,
)
from fatwheel.core.findings import Finding
from fatwheel.core.progress import say
from fatwheel.facts.runtimes import TORCH, provider_of
from fatwheel.matrix.settings import SmokeSettings
from fatwheel.plan.model import Plan
from fatwheel.platforms import THIS_SYSTEM, WINDOWS
from fatwheel.provision import Toolchains
from fatwheel.smoke import packages
from fatwheel.smoke.environment import Environment, WindowsEnvironment
from fatwheel.smoke.interpreter import CannotRunError, choose_interpreter
from fatwheel.smoke.loading import (
    NOT_LOADED,
    Library,
    libraries_of,
    loading_findings,
    packages_of,
)
from fatwheel.smoke.runtime import components_of, runtime_for, toolkit_of, with_oldest_glibc


class Stage(IntEnum):
    INSPECTED = 0
    LOADED = 1
    CPU = 2
    GPU = 3

    @property
    def title(self) -> str:
        return ("inspected", "loaded", "ran on the CPU", "ran on a GPU")[self]


@dataclass(frozen=True)
class Options:
    gpus: Sequence[Gpu]
    isolated: bool = True
    components: bool = True
    oldest_glibc: bool = False
    launcher: Sequence[str] = ()


@dataclass
class Result:
    file: Path
    cells: tuple[str, ...]
    stage: Stage = Stage.INSPECTED
    reason: str = ""  # why it got no further
    emulator: str = ""
    glibc: str | None = None  # where it was not the machine's own
    imported: list[str] = field(default_factory=list)
    loaded: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    exit_code: int = OK

    def add(self, findings: Sequence[Finding], exit_code: int = FAILED) -> None:
        self.findings += [replace(f, file=self.file.name, cells=self.cells) for f in findings]
        if any(finding.severity == "error" for finding in findings):
            self.exit_code = worst_exit_code([self.exit_code, exit_code])


def smoke_test(file: Path, plan: Plan | None, toolchains: Toolchains, options: Options) -> Result:
    audit = audit_file(file, plan) if file.suffix == ".whl" else None
    if not audit or not audit.contents.wheel:
        raise InputError(f"{file} is not a wheel", "name wheels, such as dist/*.whl")
    result = Result(file, audit.expected.cells)
    result.add([finding for finding in audit.findings if finding.severity == "error"])
    try:
        with tempfile.TemporaryDirectory(prefix="fatwheel-smoke-") as folder:
            _SmokeTest(audit, audit.contents.wheel, Path(folder), toolchains, options, result).run()
    except CannotRunError as error:
        result.reason = str(error)
    except FatwheelError as error:
        result.add(error.findings, error.exit_code)
        result.reason = error.message.splitlines()[0].rstrip(":")
    return result


class _SmokeTest:
    def __init__(
        self,
        audit: Audit,
        wheel: WheelInfo,
        folder: Path,
        toolchains: Toolchains,
        options: Options,
        result: Result,
    ) -> None:
        self._audit, self._wheel, self._result = audit, wheel, result
        self._toolchains, self._options = toolchains, options
        self._plan, self._toolkit = audit.expected.plan, toolkit_of(audit)
        self._settings = self._plan.matrix.smoke if self._plan else SmokeSettings()
        self._python = choose_interpreter(
            wheel,
            toolchains.store,
            has_launcher=bool(options.launcher),
            is_portable=options.oldest_glibc,
        )
        system = self._python.emulated or THIS_SYSTEM
        kind = WindowsEnvironment if system.os == WINDOWS.os else Environment
        self._environment = kind(folder, self._python, self._settings.timeout)
        self._gpu_obstacle = self._obstacle_to_gpu()
        result.emulator = system.emulator_title if self._python.emulated else ""

    def run(self) -> None:
        say(f"testing {self._result.file.name}")
        every = libraries_of(self._audit.contents.binaries)
        libraries = [library for library in every if self._is_wanted(library)]
        self._install([name for library in libraries for name in library.needs])
        self._load(libraries)
        if self._settings.command:
            self._run_command(self._settings.command, Stage.CPU)
        elif self._gpu_obstacle:
            where = "the matrix has no `smoke.command`" if self._plan else "no matrix describes it"
            raise CannotRunError(where)
        if self._gpu_obstacle:
            raise CannotRunError(self._gpu_obstacle)
        self._run_command(self._settings.gpu_command, Stage.GPU)

    def _obstacle_to_gpu(self) -> str:
        binaries, gpus = self._audit.contents.binaries, self._options.gpus
        has_code = any(binary.device.sizes for binary in binaries)
        if not has_code and (not self._toolkit or not self._toolkit.backend.has_sdk):
            return "it has no GPU code"
        if self._python.emulated or not gpus:
            return "it is emulated" if self._python.emulated else "this machine has no GPU"
        if has_code and all(fit_of(binaries, gpu.target).runs == "no" for gpu in gpus):
            return f"it has no code for this machine's {gpus[0].target}"
        return "" if self._settings.gpu_command else "the matrix has no `smoke.gpu-command`"

    def _is_wanted(self, library: Library) -> bool:
        names = [component.name for component in components_of(library.needs, self._toolkit)]
        if self._options.components or not names:
            return True
        message = f"{library.binary.path} was not loaded: it needs {', '.join(names)}"
        self._result.add([Finding(NOT_LOADED, message, "run without --no-components", "warning")])
        return False

    def _install(self, sonames: Sequence[str]) -> None:
        environment, python, store = self._environment, self._python, self._toolchains.store
        if (outcome := environment.install(self._result.file)).failure:
            message = f"pip cannot install it:\n{outcome.tail}"
            raise FatwheelError(message, findings=[Finding("install-failed", message)])
        wanted = [*self._wheel.metadata.get("requires-dist", ()), *self._settings.requires]
        wanted += () if self._gpu_obstacle else self._settings.gpu_requires
        requirements = packages.applicable(wanted, python)
        if TORCH in map(provider_of, sonames) and all(r.name != "torch" for r in requirements):
            requirements += packages.applicable(["torch"], python)
        isolated = self._options.isolated
        environment.link(
            packages.package_entries(requirements, python, self._toolkit, store, isolated=isolated)
        )
        self._check_torch()
        site, emulated = environment.site, python.emulated
        runtime = runtime_for(self._audit, sonames, site, emulated, self._toolchains)
        if self._options.oldest_glibc:
            oldest = with_oldest_glibc(runtime, self._wheel, python, store)
            runtime, environment.interpreter, self._result.glibc = oldest
        environment.start_python_with(runtime, self._options.launcher)

    def _check_torch(self) -> None:
        """With --no-isolation the user has chosen it, so that only warns."""
        torch = packages.toolkit_of_torch(self._environment.site)
        if torch and self._toolkit and (severity := packages.misfit(torch, self._toolkit)):
            message = f"it is for {self._toolkit}, and the torch that it got is for {torch}"
            fix = "admit a torch that has a build for its toolkit, and install that"
            finding = Finding(
                "wrong-torch", message, fix, severity if self._options.isolated else "warning"
            )
            if finding.severity == "error":
                raise UnavailableError(message, fix, [finding])
            self._result.add([finding])

    def _load(self, libraries: Sequence[Library]) -> None:
        names = packages_of(self._wheel.actual)
        binaries = self._audit.contents.binaries
        findings = list(loading_findings(names, libraries, binaries, self._environment))
        for finding in findings:
            self._result.add([finding], UNAVAILABLE if finding.rule == NOT_LOADED else FAILED)
        if findings:
            raise CannotRunError(findings[0].message)
        self._result.imported = names
        self._result.loaded = [library.binary.path for library in libraries]
        if not libraries and any(binary.is_library for binary in binaries):
            raise CannotRunError("every library needs a component")
        self._result.stage = Stage.LOADED

    def _run_command(self, command: Sequence[str], stage: Stage) -> None:
        project = str(self._plan.project if self._plan else "")
        outcome = self._environment.run([word.replace("{project}", project) for word in command])
        if outcome.failure:
            message = f"`{shlex.join(command)}` {outcome.failure}"
            fix = "mend the package, or list what the command needs in `smoke.requires`"
            finding = Finding("smoke-failed", message, fix, notes=(outcome.tail,))
            raise FatwheelError(message, findings=[finding])
        if outcome.output:
            say(outcome.output.rstrip())
        self._result.stage = stage
