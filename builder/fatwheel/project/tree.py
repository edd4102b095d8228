"""Which files belong to a project, and which commit they come from."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fatwheel.core import process

OWN_FOLDER = ".fatwheel-build"  # what fatwheel makes in a folder that the user names
# git gives these to its hooks. They would lead a command in any folder to that one repository.
GIT_PLACES = ("GIT_DIR", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "GIT_PREFIX")
_NEVER_SOURCE = ("__pycache__", "node_modules")
_OUTPUT_FOLDERS = ("build", "dist", "wheelhouse")


@dataclass(frozen=True)
class Revision:
    commit: str
    dirty: bool


def git(folder: Path, *arguments: str) -> str | None:
    """The output of a git command, or None where git or the repository is missing."""
    done = run_git(folder, *arguments)
    return None if done.status else done.stdout


def run_git(folder: Path, *arguments: str | Path, stdin: str = "") -> process.Finished:
    variables = {name: text for name, text in os.environ.items() if name not in GIT_PLACES}
    command: process.Command = ["git", "--no-optional-locks", "-C", folder, *arguments]
    return process.run(command, env=variables, stdin=stdin)


def repository_root(folder: Path) -> Path | None:
    """The repository that tracks the folder. A folder that it ignores is not part of it."""
    top = git(folder, "rev-parse", "--show-toplevel")
    if top is None or git(folder, "check-ignore", "-q", ".") is not None:
        return None
    return Path(top.removesuffix("\n"))


def revision(folder: Path) -> Revision | None:
    commit = git(folder, "rev-parse", "HEAD") if repository_root(folder) else None
    changes = git(folder, "status", "--porcelain", "--untracked-files=no")
    return Revision(commit.strip(), bool(changes)) if commit else None


def project_files(folder: Path) -> list[str]:
    """What git would commit, submodules included; outside git, all but caches and outputs."""
    return sorted(_git_files(folder) if repository_root(folder) else _walked_files(folder))


def untracked_files(folder: Path) -> set[str]:
    """Those that git does not ignore."""
    listing = git(folder, "ls-files", "-z", "--others", "--exclude-standard") or ""
    names = filter(None, listing.split("\0"))
    return {f"{name}{inner}" for name in names for inner in _inside_clone(folder, name)}


def ignored(folder: Path, files: Iterable[Path]) -> set[Path]:
    """Those that git would not commit, whatever links lead to them. None outside git."""
    if not (root := repository_root(folder)):
        return set()
    known = {root / name for name in project_files(root)}
    return {file for file in files if file.resolve() not in known}


def files_below(folder: Path) -> list[str]:
    """As `project_files`, where a link to a folder of the repository stands for the files in it."""
    found = []
    for name in project_files(folder) if folder.is_dir() else ():
        link = folder / name
        if link.is_file():
            found.append(name)
        elif link.is_dir() and not any(
            up.resolve().is_relative_to(link.resolve()) for up in link.parents
        ):
            found += [f"{name}/{inner}" for inner in files_below(link)]
    return found


def _inside_clone(folder: Path, name: str) -> list[str]:
    """git lists another repository as its folder alone."""
    return project_files(folder / name) if name.endswith("/") else [""]


def _git_files(folder: Path) -> Iterator[str]:
    listing = git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard") or ""
    for name in {entry.rstrip("/") for entry in listing.split("\0") if entry}:
        path = folder / name
        if path.is_symlink() or path.is_file():
            yield name
        elif (path / ".git").exists():
            yield from (f"{name}/{inner}" for inner in _git_files(path))


def _walked_files(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        here = Path(parent)
        links = [name for name in folders if (here / name).is_symlink()]
        folders[:] = [name for name in folders if _may_hold_source(here / name, here == folder)]
        yield from ((here / name).relative_to(folder).as_posix() for name in files + links)


def _may_hold_source(path: Path, at_top: bool) -> bool:
    name = path.name
    if name.startswith(".") or name.endswith(".egg-info") or name in _NEVER_SOURCE:
        return False
    return not (at_top and name in _OUTPUT_FOLDERS) and not (path / "pyvenv.cfg").exists()
