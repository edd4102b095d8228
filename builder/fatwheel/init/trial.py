"""Runs each drafted cell's build with placeholders, for what only running it can tell.

It gives a build what its owner's machines must have had. No cell is dropped or changed because its
sources are broken: that is for `check` to report.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from fatwheel.audit.binary import in_order
from fatwheel.audit.contents import read_wheel
from fatwheel.backends import CPU, arch_named
from fatwheel.check.gate import check
from fatwheel.check.rules.own_build import components_missed, failure_finding
from fatwheel.core.errors import InputError, UnavailableError
from fatwheel.facts.tables import load_table
from fatwheel.init.own_build import has_arch, usual_version
from fatwheel.init.rendering import Block, Draft, render
from fatwheel.init.switches import BuildFiles, Switches
from fatwheel.init.workflows import Workflows
from fatwheel.native.build import CellBuild, Outcome
from fatwheel.native.copy import Tree
from fatwheel.plan.planner import load_plan
from fatwheel.project.pyproject import read_pyproject
from fatwheel.sources.workspace import Workspace

_FIRST = ("cmake", "make")  # whose libraries the backend may have failed to pack


@dataclass
class Trial:
    draft: Draft
    files: BuildFiles
    workflows: Workflows
    matrix_file: Path
    offline: bool
    jobs: int | None

    def run(self) -> None:
        drafted = self.draft.blocks
        kept = self._cpu([block for block in drafted if block.backend == CPU])
        for backend in dict.fromkeys(block.backend for block in drafted if block.backend != CPU):
            kept += self._gpu([block for block in drafted if block.backend == backend])
        self.draft.blocks = kept

    def _cpu(self, drafted: list[Block]) -> list[Block]:
        """The build as it is comes first, since skipping its native code may hide a break."""
        plain = Block(CPU, switches=self.files.of(CPU))
        if not (outcome := self._try(plain)):
            return drafted
        if not outcome.failure:
            plain.pure = not read_wheel(outcome.wheel).binaries and self.files.tool not in _FIRST
            return [plain]
        finding = failure_finding(self._workspace(plain).plan, outcome)
        if finding.rule == UnavailableError.rule and drafted == self.draft.blocks:
            raise UnavailableError(finding.message, finding.fix)  # the GPU code may lie in it
        last_words = " ".join([finding.message, *outcome.failure.log.splitlines()[-3:]])
        wants_gpu = re.search(r"(?i)cuda|nvcc|\bhip|rocm", last_words)
        if self.files.has_cpu_build and (self.files.names_cpu_build or not wants_gpu):
            return [plain]
        if skipping := self.files.without_native_code():
            return [Block(CPU, switches=Switches(skipping), pure=True)]
        self.draft.doubts.append(f"There is no CPU cell, since there {finding.message}")
        return []

    def _gpu(self, drafted: list[Block]) -> list[Block]:
        """A version that cannot be had here would leave the first verdict open."""
        backend = drafted[0].backend
        kept = [block for block in drafted if self._try(block)]
        usual = usual_version(backend, self.draft.torch)
        if not kept and all(block.version != usual for block in drafted):
            archs = [name for name in drafted[-1].archs if has_arch(backend, usual, name)]
            other = replace(drafted[-1], version=usual, archs=archs)
            kept = [other] if self._try(other) else []
        if self.draft.torch:
            kept = [self._with_gpu(one) if _lacks_device_code(one) else one for one in kept]
        for block in kept:
            if _lacks_device_code(block):
                self.draft.doubts.append(f"As drafted, the build compiles no {backend.title} file.")
            elif block.outcome:
                self._take_targets(block, block.outcome)
        return kept or drafted

    def _with_gpu(self, blind: Block) -> Block:
        """Not if it hides a fault that a builder with no GPU would meet."""
        faults = self._faults(blind)
        seeing = replace(blind, sees_gpu=True)
        is_better = self._try(seeing) and not _lacks_device_code(seeing)
        if is_better and not (faults and faults - self._faults(seeing)):
            self.draft.doubts.append(
                "The build compiles its kernels only where torch sees a GPU, so `gpu-visible` is"
                " set. Any other builder with no GPU would ship none."
            )
            return seeing
        self._try(blind)  # the two share a folder
        return blind

    def _faults(self, block: Block) -> set[tuple[object, ...]]:
        workspace = self._workspace(block)
        findings = check(workspace, workspace.plan.cells, "headers").findings
        errors = (f for f in findings if f.severity == "error" and f.rule != "no-device-code")
        return {(one.rule, one.file, one.line) for one in errors}

    def _take_targets(self, block: Block, outcome: Outcome) -> None:
        """A build that names none, where the workflows do, has a fault and keeps it."""
        backend, device = block.backend, outcome.device_compiles
        found = [name for one in device for name in one.archs]
        doubt = f"The build sets these {backend.title} targets itself."
        if not found and not self.workflows.archs(backend, block.version or ""):
            found = outcome.default_archs(device[0])
            doubt = (
                f"The build names no {backend.title} target, so these are its compiler's choice."
                " To ship others, pass it `{archs}` or `{capabilities}`."
            )
        code = [n for n in _machine_code(in_order(found)) if has_arch(backend, block.version, n)]
        if code and set(code) != set(_machine_code(block.archs)):
            block.archs = code
            self.draft.doubts.append(doubt)

    def _try(self, block: Block) -> Outcome | None:
        try:
            outcome = self._learn(block)
            while outcome.failure and self._supply(block, outcome, outcome.failure.log):
                outcome = self._learn(block)
        except UnavailableError as error:
            name = f"{block.backend.title} {block.version or ''}".strip()
            self.draft.doubts.append(f"The {name} build could not be tried: {error.message}")
            return None
        block.outcome = None if outcome.failure else outcome
        return outcome

    def _supply(self, block: Block, outcome: Outcome, log: str) -> bool:
        """Add what the log says is lacking, and say whether any of that is new."""
        draft, variables = self.draft, block.switches.variables
        before = (set(block.uses), len(variables), len(draft.requires))
        block.uses = sorted({*block.uses, *components_missed(log, outcome)})
        # Only a build that was written for a distribution's SDK misses the runtime itself.
        missed = re.findall(r"(?:cannot find|unable to find library) -l(\w+)", log)
        if set(missed) & set(block.backend.runtime_libraries[:1]):
            variables.setdefault("LDFLAGS", "-L{sdk}/lib")
            draft.doubts.append("The build expects the SDK on the linker's path: see LDFLAGS.")
        # These are built with no isolation as a rule, so nothing tests what they declare.
        if draft.torch or "build-system" not in read_pyproject(self.files.project):
            known = load_table("drafting")["build_packages"]
            modules = known.keys() & re.findall(r"No module named '(\w+)", log)
            draft.requires = sorted({*draft.requires, *map(known.get, modules)})
        return before != (set(block.uses), len(variables), len(draft.requires))

    def _learn(self, block: Block) -> Outcome:
        workspace = self._workspace(block)
        with CellBuild(workspace, Tree(workspace.plan), workspace.plan.cells[0]) as build:
            return build.learn()

    def _workspace(self, block: Block) -> Workspace:
        text = render(replace(self.draft, blocks=[block]), self.files.project)
        try:
            plan = load_plan(self.matrix_file, text.encode())
        except InputError as error:
            raise UnavailableError(error.findings[0].message) from error
        return Workspace(plan, offline=self.offline, jobs=self.jobs)


def _lacks_device_code(block: Block) -> bool:
    return bool(block.outcome and not block.outcome.device_compiles)


def _machine_code(archs: list[str]) -> list[str]:
    return [name for name in archs if not arch_named(name).virtual]
