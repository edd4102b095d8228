"""The jobs that compile and link the libraries of some cells."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from fatwheel.compile.jobs import Depth, Job, Kind, Purpose
from fatwheel.compile.objects import JobSet, ObjectJobs, Source
from fatwheel.compile.paths import PortablePaths, refuse_unusable_paths
from fatwheel.plan.model import NativeLibrary
from fatwheel.provision.model import Need
from fatwheel.sources.bound import BoundCell, Compilation
from fatwheel.sources.text import Files
from fatwheel.sources.workspace import Workspace


@dataclass(frozen=True)
class Proof:
    """What the gate asks of a cell. The keys are a library's name and a source."""

    depths: Mapping[tuple[str, str], Depth]  # the others are not compiled
    lenders: Mapping[tuple[str, str], str]  # an earlier cell whose jobs serve this one too
    links: bool


class JobGraph(JobSet):
    def __init__(self, workspace: Workspace, files: Files) -> None:
        super().__init__(workspace.folder, files)
        self._workspace = workspace
        self.libraries: dict[tuple[str, str], Job] = {}  # by cell id and library name

    def add_cell(self, bound: BoundCell, proof: Proof | None = None) -> None:
        cell, project = bound.cell, self._workspace.plan.project
        refuse_unusable_paths(bound, project, self.folder)
        # Without Python's and torch's headers, which count only for the objects that read them.
        toolchain = self._workspace.toolchains.get(cell.toolchain, Need.BUILD)
        paths = PortablePaths(toolchain, bound.anchors, project, self.folder)
        maker = ObjectJobs(self, cell, toolchain.identity, toolchain.environment, paths)
        sources = [(_source(bound, one), one.group.declared.build) for one in bound.compilations()]
        # Files that are only checked have no say, as `build` omits them.
        maker.choose_headers((one for one, is_built in sources if is_built), for_proof=bool(proof))
        objects: dict[str, list[Job]] = {library.name: [] for library in cell.libraries}
        for one, is_built in sources:
            jobs = _compile(maker, one, proof) if is_built or proof else []
            objects[one.purpose.library] += jobs[:1] * is_built
        for library in cell.built_libraries if not proof or proof.links else ():
            siblings = [self.libraries[cell.id, name] for name in library.siblings]
            linker = _Links(self, maker, bound, library)
            self.libraries[cell.id, library.name] = linker.link(objects[library.name], siblings)


def _compile(maker: ObjectJobs, one: Source, proof: Proof | None) -> list[Job]:
    if proof is None:
        return maker.compile(one, Depth.REAL)
    key = (one.purpose.library, one.unit.source)
    lender = replace(one.purpose, cell_id=proof.lenders[key]) if key in proof.lenders else None
    return maker.compile(one, proof.depths[key], lender) if key in proof.depths else []


def _source(bound: BoundCell, one: Compilation) -> Source:
    library, label = one.library, bound.original(one.source)
    targets, reads_torch = len(one.unit.archs), library.kind == "torch"
    purpose = Purpose(bound.cell.id, library.name, one.source, label, targets, reads_torch)
    return Source(one.unit, one.program, purpose)


@dataclass(frozen=True)
class _Links:
    graph: JobSet
    maker: ObjectJobs
    bound: BoundCell
    library: NativeLibrary

    def link(self, objects: list[Job], siblings: list[Job]) -> Job:
        """Relocatable device code is packed by the first link that sees it."""
        bound, library, packing = self.bound, self.library, []
        if library.declared.rdc and library.archs:
            program = bound.toolchain.compilers[str(bound.cell.backend.device_language)]
            options = [option for g in library.groups if g.archs for option in g.options]
            packing = self.maker.compression(options, program)
        if bound.device_link_command(library, inputs := _outputs(objects), Path()):

            def device_link(output: Path) -> list[str]:
                return bound.device_link_command(library, inputs, output, output.parent) or []

            objects = [*objects, self._job("device.o", device_link, objects, packing)]
            packing = []
        needs = [*objects, *siblings]
        command = partial(bound.link_command, library, _outputs(needs))
        return self._job(Path(library.path).name, command, needs, packing)

    def _job(
        self, name: str, command: Callable[[Path], list[str]], needs: list[Job], extra: list[str]
    ) -> Job:
        library, home = self.library, self.maker.home([*command(Path(name)), *extra])
        job = Job(
            Kind.LINK,
            library.path,
            home,
            home.folder / name,
            [*command(home.scratch / name), *extra],
            self.maker.environment,
            self.maker.paths,
            self.bound.located(library.link_options),
        )
        purpose = Purpose(self.bound.cell.id, library.name, None, library.path)
        return self.graph.add(replace(job, needs=needs), purpose)


def _outputs(jobs: Iterable[Job]) -> list[Path]:
    return [job.output for job in jobs]
