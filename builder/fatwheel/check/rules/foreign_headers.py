"""Why another build system's command cannot find a header. The fix is always a flag."""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

from fatwheel.backends import BACKENDS, Backend
from fatwheel.check.model import Evidence, Unit
from fatwheel.check.rules.missing_headers import off_the_path, other_backends
from fatwheel.check.rules.preprocessing import Cause, Fault, nearest_folder, other_case
from fatwheel.compilers.options import Define, Flag, understood
from fatwheel.core.errors import UnavailableError
from fatwheel.core.findings import Finding
from fatwheel.facts.gate import platform_of
from fatwheel.plan.model import Cell
from fatwheel.provision import Toolchains
from fatwheel.provision.model import Need
from fatwheel.sources.workspace import Workspace


class ForeignInquiry:
    def __init__(self, evidence: Evidence[Unit], workspace: Workspace | None, cell: Cell | None):
        self._evidence = evidence
        self._toolchains = workspace.toolchains if workspace else Toolchains(None, offline=True)
        self._cells = [cell] if cell else workspace.plan.cells if workspace else ()

    def cause(self, unit: Unit, fault: Fault) -> Cause | None:
        if not fault.is_missing:
            return None
        return (
            other_case(self._evidence, unit, fault)
            or self._of_a_backend(unit, fault.header)
            or self._off_the_path(unit, fault)
            or _of_a_platform(fault.header)
        )

    def _of_a_backend(self, unit: Unit, header: str) -> Cause | None:
        owners = [facts for facts in BACKENDS.values() if facts.has_header(header)]
        meant = [facts for facts in owners if _opener(unit, facts)]
        if meant:
            return self._missing_flag(unit, header, meant[0])
        if not owners:
            return None
        title, guard = owners[0].title, owners[0].guards[0]
        flag = self._flag(unit, header, owners[0])
        fix = f"guard it with #ifdef {guard} or leave the file out; if {title} is meant, add {flag}"
        return other_backends(header, owners[0], fix)

    def _missing_flag(self, unit: Unit, header: str, facts: Backend) -> Cause:
        if (row := facts.versioned_header(header)) and "instead" in row:
            message = f"{facts.title} has {header} only in versions {row['versions']}"
            return Cause("header-not-in-version", message, f"include {row['instead']} instead")
        flag = self._flag(unit, header, facts)
        folder = flag.removeprefix("-I")
        if folder in self._evidence.reading(unit).driver.search:
            message = f"{folder} is on the include path, but has no {header}"
            fix = f"install the development packages of {facts.title} there"
            return Cause("sdk-without-headers", message, fix)
        message = f"the command has {_opener(unit, facts)}, but lacks {flag}, which finds {header}"
        return Cause("header-not-on-path", message, f"add {flag} to the command")

    def _flag(self, unit: Unit, header: str, facts: Backend) -> str:
        having = (r for r in self._roots(unit, facts) if (r / "include" / header).is_file())
        return f"-I{next(having, facts.usual_root)}/include"

    def _roots(self, unit: Unit, backend: Backend) -> Iterator[Path]:
        """The SDKs that the command itself, the matrix and the machine know, in that order."""
        yield from map(Path, self._evidence.reading(unit).driver.search)
        for cell in (cell for cell in self._cells if cell.backend == backend):
            try:
                yield self._toolchains.get(cell.toolchain, Need.HEADERS).sdk_root or Path()
            except UnavailableError:
                continue
        yield from (sdk.root for sdk in self._toolchains.installed_sdks(backend))

    def _off_the_path(self, unit: Unit, fault: Fault) -> Cause | None:
        folder = nearest_folder(self._evidence, unit, fault)
        if folder is None:
            return None
        flag = f"-I{(unit.base / folder).resolve()}"
        return off_the_path(fault.header, folder, f"add {flag} to the command")


def other_toolkit_findings(evidence: Evidence[Unit], folders: Sequence[str]) -> Iterator[Finding]:
    """For the headers of an SDK that only the command's own toolkit has, and not the lent one."""
    for unit, reading in evidence.readings.items():
        for path, folder in product(sorted(reading.vendor_headers), dict.fromkeys(folders)):
            header = path.removeprefix(f"{folder}/")
            for owner in (one for one in BACKENDS.values() if one.has_header(header)):
                message = f"{unit.cell_id} has no {header}, which the command finds in {folder}"
                rule, fix = "header-not-in-version", "include another, or guard it by version"
                if parts := owner.components_of(header):
                    rule, fix = "missing-component", f"add `uses: [{parts[0].name}]` to that cell"
                yield unit.finding(rule, message, fix, evidence.chain_to(unit, path)[:-1])


def _opener(unit: Unit, facts: Backend) -> str | None:
    """The part of the command that says it is meant for this backend."""
    options = list(understood(unit.invocation.options))
    macros = {one.name for one in options if isinstance(one, Define)}
    flags = {one.text.partition("=")[0] for one in options if isinstance(one, Flag)}
    targets = facts.device_compiler.target_flags if facts.device_language else ()
    signs = [*(f"-D{g}" for g in facts.guards if g in macros), *(f for f in targets if f in flags)]
    return next(iter(signs), None)


def _of_a_platform(header: str) -> Cause | None:
    if not (row := platform_of(header)):
        return None
    message = f"{header} belongs to {row.title}, and this compiler does not have it"
    return Cause("wrong-platform-header", message, f"guard it with #if {row.guard}")
