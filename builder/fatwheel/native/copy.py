"""A copy of the tree for a build to write in. It also tells what the build read."""

import os
import re
import shutil
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fatwheel.core.errors import UnavailableError
from fatwheel.core.storage import file_digest
from fatwheel.plan.model import Plan
from fatwheel.plan.release import repository_of
from fatwheel.project.tree import (
    OWN_FOLDER,
    git,
    project_files,
    repository_root,
    run_git,
    untracked_files,
)
from fatwheel.sources.predicted import is_native

HISTORY = ".git/HEAD"  # among the files that were read, it stands for the commit and its tags
_OUTPUT_FOLDERS = ("dist", "wheelhouse")
_NEVER_PACKED = (".git", "__pycache__", "node_modules", OWN_FOLDER)
_LIBRARY = re.compile(r"\.(so(\.[0-9]+)*|dylib|pyd|dll)$")
_BUILT = re.compile(rf"{_LIBRARY.pattern}|\.([ao]|pyc|cubin|hsaco)$")


class Tree:
    """The user's tree, as one run sees it. A project may reach all over its repository."""

    def __init__(self, plan: Plan) -> None:
        self.root = repository_of(plan)
        self.project = plan.project
        self._own_files = {plan.matrix_file, plan.lock_file}

    @cached_property
    def untracked(self) -> set[str]:
        return untracked_files(self.root) if repository_root(self.root) else set()

    @cached_property
    def left_out(self) -> list[str]:
        """The libraries in its packages that git does not track."""
        names = set(self._in_packages).difference(self.digests)
        return sorted(name for name in names if _LIBRARY.search(name))

    @cached_property
    def digests(self) -> dict[str, str]:
        """Of every file to copy. The backend decides on what git ignores in a package.

        Not so native files: those are what an earlier build left, and each cell makes its own.
        """
        ignored = (n for n in self._in_packages if not (is_native(n) or _BUILT.search(n)))
        names = sorted({*self._files} - {*filter(self._is_output, self.untracked)} | {*ignored})
        paths = {name: self.root / name for name in names}
        return {
            name: f"link to {path.readlink()}"
            if path.is_symlink()
            else file_digest(path) + "x" * os.access(path, os.X_OK)
            for name, path in paths.items()
        }

    def _is_output(self, name: str) -> bool:
        if (
            name.endswith(".whl")
            or _BUILT.search(name)
            or Path(name).parent.name in _OUTPUT_FOLDERS
        ):
            return True
        return any(
            (folder / "CMakeCache.txt").exists() and not (folder / "CMakeLists.txt").exists()
            for folder in map(self.root.joinpath, Path(name).parents)
        )

    @cached_property
    def _files(self) -> list[str]:
        return project_files(self.root)

    @cached_property
    def _in_packages(self) -> list[str]:
        found: list[str] = []
        marks = (self.root / name for name in self._files if name.endswith("/__init__.py"))
        packages = {
            mark.parent for mark in marks if mark.parent.parent.is_relative_to(self.project)
        }
        for package in (one for one in packages if packages.isdisjoint(one.parents)):
            for top, folders, files in os.walk(package):
                folders[:] = [name for name in folders if not _is_never_packed(Path(top, name))]
                inner = Path(top).relative_to(self.root)
                found += ((inner / name).as_posix() for name in files if name != ".git")
        return found

    @cached_property
    def names(self) -> list[str]:
        """Nobody can see a build ask whether a file exists, so every name counts."""
        return [name for name in self.digests if self.root / name not in self._own_files]

    @property
    def empty_submodules(self) -> list[str]:
        return [name for name in _submodules(self.root) if not any((self.root / name).glob("*"))]

    def state(self, read: Iterable[str]) -> list[str | None]:
        return [self._history if name == HISTORY else self.digests.get(name) for name in read]

    @cached_property
    def _history(self) -> str:
        """`git describe --dirty` would write the index."""
        questions = (["rev-parse", "HEAD"], ["describe", "--tags", "--always"], ["branch"])
        changes = git(self.root, "status", "--porcelain", "--untracked-files=no")
        return repr([bool(changes), *(git(self.root, *question) for question in questions)])


@dataclass(frozen=True)
class Copy:
    tree: Tree
    folder: Path  # which holds the copy, and all else that belongs to one build

    @property
    def root(self) -> Path:
        return self.folder / "tree" / (self.tree.root.name or "project")

    @property
    def project(self) -> Path:
        return self.root / self.tree.project.relative_to(self.tree.root)

    def make(self) -> None:
        self.remove()
        names = self.tree.digests
        copy_repository(self.tree.root, names, self.root, "--shared")
        (self.root.parent / ".gitignore").touch()  # or a backend would find the build folder's
        if (self.root / HISTORY).is_file():
            git(self.root, "update-index", "-q", "--refresh")
        (self.folder / "canary").write_bytes(b"read me")
        for file in (self.folder / "canary", *map(self.root.joinpath, [*names, HISTORY])):
            if file.is_file() and not file.is_symlink():
                os.utime(file, ns=(0, file.stat().st_mtime_ns))

    def files_read(self) -> list[str]:
        """By their access times, which any program leaves. With none kept, that is all of them."""
        (self.folder / "canary").read_bytes()
        is_kept = (self.folder / "canary").stat().st_atime_ns and os.name != "nt"  # an hour late
        names = [*self.tree.digests, *[HISTORY] * (self.root / HISTORY).exists()]
        return [name for name in names if not is_kept or self._was_touched(name)]

    def _was_touched(self, name: str) -> bool:
        try:
            now = (self.root / name).lstat()
            if name == HISTORY or now.st_atime_ns:
                return bool(now.st_atime_ns)
            return now.st_mtime_ns != (self.tree.root / name).lstat().st_mtime_ns
        except OSError:
            return True

    def stamps(self) -> Mapping[str, tuple[int, int]]:
        """Of all that the build has left, so that damage to it is seen."""
        found = {}
        for top in (path for path in self.folder.iterdir() if path.is_dir()):
            for folder, folders, files in os.walk(top):
                folders[:] = [name for name in folders if name != ".git"]
                for path in (f"{folder}/{name}" for name in files):
                    status = os.lstat(path)
                    found[path] = (status.st_size, status.st_mtime_ns)
        return dict(sorted(found.items()))

    def original(self, path: str) -> Path:
        """Where a path of the copy would lie in the user's tree."""
        inside = Path(path).is_relative_to(self.root)
        return self.tree.root / Path(path).relative_to(self.root) if inside else Path(path)

    def remove(self) -> None:
        """Some builds leave read-only folders, and Windows removes no read-only file either."""
        for folder, folders, files in os.walk(self.folder):
            for path in (Path(folder, name) for name in folders + files * (os.name == "nt")):
                if not path.is_symlink() and not os.access(path, os.W_OK | os.X_OK):
                    path.chmod(0o700)
        if self.folder.exists():
            shutil.rmtree(self.folder)


def _is_never_packed(folder: Path) -> bool:
    is_a_tools = any((folder / name).exists() for name in ("CMakeCache.txt", "pyvenv.cfg"))
    return is_a_tools or folder.name in _NEVER_PACKED


def copy_repository(root: Path, names: Collection[str], copy: Path, *git_options: str) -> None:
    """With its history and its submodules', which give a version and a build record."""
    for folder in sorted({Path(), *(up for name in names for up in Path(name).parents)}):
        if (root / folder / ".git").exists():
            _clone(root / folder, copy / folder, *git_options)
        (copy / folder).mkdir(parents=True, exist_ok=True)
    for name in _submodules(root):  # git takes a missing one for a change
        (copy / name).mkdir(parents=True, exist_ok=True)
    copy_files(root, names, copy)


def copy_files(root: Path, names: Iterable[str], folder: Path) -> None:
    for name in names:
        original, copy = root / name, folder / name
        copy.unlink(missing_ok=True)
        if not original.is_symlink():
            shutil.copy2(original, copy)
            continue
        # No link may lead a build back into the user's tree.
        target = Path(os.path.realpath(original))
        if target.is_relative_to(root):
            target = Path(os.path.relpath(target, original.parent))
        copy.symlink_to(target)


def _submodules(root: Path) -> list[str]:
    rows = (git(root, "ls-files", "--stage", "-z") or "").split("\0")
    return [row.partition("\t")[2] for row in rows if row.startswith("160000 ")]


def _clone(original: Path, copy: Path, *options: str) -> None:
    """It takes no setting, so no credential."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    options += ("--quiet", "--no-checkout", "--template=", "--config=core.trustctime=no")
    done = run_git(original, "clone", *options, "--", original, copy)
    if done.status:
        message = f"git cannot copy the history of {original}: {done.tail(3)}"
        raise UnavailableError(message, "repair the checkout")
    git(copy, "remote", "remove", "origin")
    index = git(original, "ls-files", "--stage", "-z") or ""
    run_git(copy, "update-index", "-z", "--index-info", stdin=index)
