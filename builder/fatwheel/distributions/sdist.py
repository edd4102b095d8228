"""The project's own sdist, with the matrix and what the native build reads added."""

import os
import re
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from fatwheel.core.errors import BuildError, InputError
from fatwheel.core.faults import writing_into
from fatwheel.core.findings import Finding, merge_across_cells
from fatwheel.core.progress import say
from fatwheel.core.storage import replacing
from fatwheel.distributions.archive import Member, write_sdist
from fatwheel.distributions.contents import native_files, source_revision
from fatwheel.distributions.own_backend import OwnBackend
from fatwheel.distributions.vendoring import vendored_backend
from fatwheel.matrix.document import decode_text
from fatwheel.matrix.loading import MATRIX_NAME
from fatwheel.matrix.problems import Text
from fatwheel.plan.model import LOCK_NAME, Plan
from fatwheel.plan.planner import load_plan
from fatwheel.plan.release import repository_of
from fatwheel.plan.submodules import require_submodules
from fatwheel.project.pyproject import build_system
from fatwheel.project.tree import files_below, ignored
from fatwheel.sources.generators import Generators
from fatwheel.sources.predicted import GENERATOR_READS, Needed, shippable
from fatwheel.sources.workspace import Workspace

_FIX = (
    "commit what it lacks, and list it under the generator's `inputs` or in the backend's sdist"
    " settings, such as MANIFEST.in"
)


def build_sdist(workspace: Workspace, own: OwnBackend, folder: Path, *, try_wheel: bool) -> Path:
    """Only one that has all that its build needs reaches the folder."""
    for cell in workspace.plan.cells:
        require_submodules(workspace.plan, cell, headers_too=True)
    plan, part = workspace.plan, own.sdist
    needed = native_files(workspace, plan.cells)
    members = _with_files(dict(part.members), plan, shippable(plan, needed))
    _refuse(plan, list(_left_out(members, needed)))
    members[MATRIX_NAME] = Member(_matrix_at_top(plan))
    if plan.lock_file.is_file():
        members[LOCK_NAME] = Member(plan.lock_file)
    if "PKG-INFO" in members and any(wheel.requires for wheel in plan.wheels):
        members["PKG-INFO"] = Member(_with_dynamic_requirements(members["PKG-INFO"].read()))
    system = build_system(plan.project)
    if not (system.is_wrapped or plan.matrix.is_own_build):
        members |= vendored_backend(members.get("pyproject.toml", Member(b"")).read(), system)
    source = source_revision(workspace, plan.cells, part.source)
    # Where `git archive` puts the commit, spelled as `git describe --dirty` does.
    comment = source.commit + "-dirty" * source.dirty if source else None
    with writing_into(folder), replacing(folder / part.name) as partial:
        write_sdist(partial, part.name.removesuffix(".tar.gz"), members, comment)
        _refuse(plan, trial_findings(partial, workspace, own if try_wheel else None))
    return folder / part.name


def _with_files(
    members: dict[str, Member], plan: Plan, names: dict[str, Path]
) -> dict[str, Member]:
    """A link that the backend kept becomes a copy if it leads nowhere, or to files to be added."""
    on_the_way, present = _with_folders(names), _with_folders(members)
    links = {
        name
        for name, member in members.items()
        if member.link
        if name in on_the_way or os.path.normpath(Path(name).parent / member.link) not in present
    }
    top = repository_of(plan)
    links = {name for name in links if (plan.project / name).resolve().is_relative_to(top)}
    behind = {*links, *(f"{link}/{n}" for link in links for n in files_below(plan.project / link))}
    files = {name: file for name in behind if (file := plan.project / name).is_file()}
    private = ignored(plan.project, files.values())
    added = {name: file for name, file in files.items() if file not in private} | names
    kept = {name: member for name, member in members.items() if name not in links}
    return {name: Member(file, os.access(file, os.X_OK)) for name, file in added.items()} | kept


def _with_folders(names: Iterable[str]) -> set[str]:
    return {str(path) for name in names for path in (name, *Path(name).parents)}


def _left_out(members: dict[str, Member], needed: dict[str, Needed]) -> Iterator[Finding]:
    """A generator may only have looked at one, such as .env, so the trial judges those."""
    for name, (_, why) in needed.items():
        if name not in members and why != GENERATOR_READS:
            message = f"the sdist would lack {name}, which {why}: git ignores it"
            fix = "commit it, or have the library's `generate` write it"
            yield Finding("not-in-sdist", message, fix, file=name)


def _refuse(plan: Plan, findings: list[Finding]) -> None:
    if kept := [
        one for one in findings if not any(s.covers(one) for s in plan.matrix.check.ignore)
    ]:
        raise BuildError("the sdist would not build", findings=merge_across_cells(kept))


def _with_dynamic_requirements(metadata: bytes) -> bytes:
    """From metadata 2.2 on, installers trust an sdist's requirements unless told not to."""
    if re.search(
        rb"(?im)^(Dynamic: *Requires-Dist|Metadata-Version: *(1\..|2\.[01]))\s*$", metadata
    ):
        return metadata
    return re.sub(rb"(?m)^Version:.*\n", rb"\g<0>Dynamic: Requires-Dist\n", metadata, count=1)


def _matrix_at_top(plan: Plan) -> bytes:
    """In the sdist the matrix lies in the project, so `project:` must say so."""
    content = plan.matrix_file.read_bytes()
    if not isinstance(plan.matrix.project, Text):
        return content
    lines = decode_text(content).splitlines(keepends=True)
    index = plan.matrix.project.place.line - 1
    value = r"""(?:"[^"]*"|'[^']*'|[^#,}\r\n]*[^#,}\s])"""
    pattern = rf"""(["']?\bproject["']?\s*:(?:\s|#.*)*+){value}"""
    lines[index:] = [re.sub(pattern, r'\1"."', "".join(lines[index:]), count=1)]
    return "".join(lines).encode()


def trial_findings(sdist: Path, workspace: Workspace, own: OwnBackend | None) -> list[Finding]:
    say("trying the sdist")
    with tempfile.TemporaryDirectory(prefix="fatwheel-") as scratch, tarfile.open(sdist) as archive:
        try:
            archive.extractall(Path(scratch, "unpacked"), filter="data")
            (matrix,) = Path(scratch).glob(f"unpacked/*/{MATRIX_NAME}")
            unpacked = Workspace(load_plan(matrix), Path(scratch), offline=workspace.offline)
            if own and unpacked.plan.matrix.is_own_build:
                from fatwheel.distributions.own_wheels import own_sdist_findings

                return own_sdist_findings(workspace, unpacked, isolated=own.isolated)
            if own:
                OwnBackend(unpacked, isolated=own.isolated).wheel  # noqa: B018
            return list(_generated_otherwise(workspace, unpacked, Path(scratch)))
        except (BuildError, InputError, tarfile.FilterError) as error:
            message = "the sdist does not build by itself"
            return [Finding("not-in-sdist", message, _FIX, notes=(str(error),))]


def _generated_otherwise(tree: Workspace, sdist: Workspace, scratch: Path) -> Iterator[Finding]:
    """An output that differs in the tree too, as one with a date does, shows nothing."""
    again = Generators(tree.plan, scratch)
    for cell in tree.plan.cells:
        for library in (one.declared for one in cell.libraries if one.declared.generate):
            ours, theirs = (one.generators.run(cell, library).digests for one in (tree, sdist))
            for name in sorted(
                name for name in {*ours, *theirs} if ours.get(name) != theirs.get(name)
            ):
                if ours.get(name) == again.run(cell, library).digests.get(name):
                    message = f"in the sdist, the generator writes another {name} than it does here"
                    yield Finding("not-in-sdist", message, _FIX, cells=(cell.id,))
