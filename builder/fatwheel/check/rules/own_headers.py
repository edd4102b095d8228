"""Why a command of the project's own build cannot find a header."""

from pathlib import Path

from fatwheel.check.model import Evidence
from fatwheel.check.own_units import OwnUnit
from fatwheel.check.rules.missing_headers import Inquiry
from fatwheel.check.rules.preprocessing import Cause, Fault
from fatwheel.facts.tables import load_table
from fatwheel.plan.model import Plan


def own_cause(plan: Plan, evidence: Evidence[OwnUnit], unit: OwnUnit, fault: Fault) -> Cause | None:
    cell, environment = unit.outcome.cell, unit.outcome.environment
    absent = load_table("torch")["stand_in"]["absent"] if environment.has_stand_in else ()
    about = (plan, cell, environment.sdk, cell.toolchain.components, absent)
    inquiry = _OwnInquiry(evidence, unit, fault, *about)
    return inquiry.lacks_flag() or inquiry.cause()


class _OwnInquiry(Inquiry[OwnUnit]):
    user = "the target"
    leave_out = "keep the file out of the build in these cells"
    include = "add -I{0} to the command"

    def lacks_flag(self) -> Cause | None:
        backend, sdk = self.cell.backend, self.unit.outcome.environment.sdk
        folders = backend.include_folders(self.cell.version or "0") if self.fault.is_missing else ()
        if not (folder := next((f for f in folders if (sdk / f / self.header).is_file()), None)):
            return None
        flag = f"-I${next(iter(backend.root_variables), 'SDK')}/{folder}"
        message = f"{self.header} is in {backend.title}'s headers, and the command lacks {flag}"
        fix = "add it; torch adds it to a CUDAExtension, and not to a CppExtension"
        return Cause("header-not-on-path", message, fix if self.cell.torch else "add it")

    def other_backend(self) -> Cause | None:
        return None if self._is_ignored() else super().other_backend()  # its own cuda_utils.h, say

    def own_cause(self) -> Cause | None:
        if not self._is_ignored():
            return None
        message = f"git ignores {self.header}, so a clean checkout lacks it"
        return Cause("missing-header", message, "commit it, or write it in `before-build`")

    def _is_ignored(self) -> bool:
        """Whether the same search would find it in the user's own tree."""
        search = self.evidence.reading(self.unit).driver.search
        folders = map(
            self.unit.outcome.copy.original, [str(Path(self.fault.includer).parent), *search]
        )
        return any((folder / self.header).is_file() for folder in folders)
