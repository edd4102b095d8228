"""Names for cached things, the time that they hold, and writes that appear whole or not at all."""

import hashlib
import json
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from fatwheel.core.errors import InputError

EARLIEST_ZIP_TIME, _LATEST_ZIP_TIME = 315532800, 4354819198  # 1980 and 2107


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:20]


def file_digest(path: str | Path) -> str:
    """Empty if the file cannot be read."""
    try:
        with Path(path).open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError:
        return ""


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """Give a hidden path to write, which becomes `file` if the block succeeds."""
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f".{fingerprint(file.name)}.{os.getpid()}.partial")
    try:
        yield partial
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(file: Path) -> None:
    """Those that `replacing` left in processes that were killed."""
    for partial in file.parent.glob(f".{fingerprint(file.name)}.[0-9]*.partial"):
        try:
            if sys.platform == "win32":  # which removes no open file, and takes 0 for Ctrl-C
                partial.unlink(missing_ok=True)
            else:
                os.kill(int(partial.suffixes[-2][1:]), 0)
        except ProcessLookupError:
            partial.unlink(missing_ok=True)
        except PermissionError:  # another user's, and alive
            pass


def make_link(name: Path, target: Path) -> None:
    """Windows keeps symbolic links for administrators, so there each file gets a hard one."""
    if sys.platform != "win32":
        name.symlink_to(target)
    elif target.is_dir():
        link_tree(target, name)
    else:
        _hard_link(str(target), str(name))


def link_tree(source: Path, target: Path) -> None:
    """Files that `target` has already stay."""
    shutil.copytree(
        source, target, copy_function=_hard_link, dirs_exist_ok=True, ignore_dangling_symlinks=True
    )


def _hard_link(old: str, new: str) -> None:
    try:
        os.link(os.path.realpath(old), new)
    except FileExistsError:
        pass
    except OSError:  # another file system, or one without hard links
        shutil.copy2(old, new)


def write_script(file: Path, text: str, shell: str = "/bin/sh") -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.unlink(missing_ok=True)  # it may be a link into a toolchain
    file.write_text(f"#!{shell}\n{text}\n", encoding="utf-8")
    file.chmod(0o755)


def write_if_changed(file: Path, content: bytes) -> None:
    """Leave an equal file alone, so that its time stamp triggers no rebuild."""
    if not file.is_file() or file.read_bytes() != content:
        with replacing(file) as partial:
            partial.write_bytes(content)


def write_folder(contents: Mapping[Path, bytes], folder: Path) -> None:
    """Make one of fatwheel's own folders hold these files, and no others."""
    for path in sorted(folder.rglob("*"), reverse=True):
        if path.is_file() and path not in contents:
            path.unlink()
        elif path.is_dir() and not any(path.iterdir()):
            path.rmdir()
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        write_if_changed(path, content)


def write_memo(file: Path, content: bytes) -> None:
    write_if_changed(file, hashlib.sha256(content).digest() + content)


def read_memo(file: Path) -> bytes | None:
    """A damaged memo is as good as none."""
    stored = file.read_bytes() if file.is_file() else b""
    digest, content = stored[:32], stored[32:]
    return content if digest == hashlib.sha256(content).digest() else None


def build_time() -> int:
    text = os.environ.get("SOURCE_DATE_EPOCH") or "0"
    if not text.isdecimal() or int(text) > _LATEST_ZIP_TIME:
        raise InputError(f"SOURCE_DATE_EPOCH is {text!r}", "set it to seconds since 1970")
    return max(int(text), EARLIEST_ZIP_TIME)


def read_text(path: Path) -> str:
    """Empty if the file cannot be read."""
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def move_into(source: Path, folder: Path) -> None:
    """Merge one folder into another, on the same file system. Each file appears whole."""
    folder.mkdir(parents=True, exist_ok=True)
    for entry in list(source.iterdir()):
        target = folder / entry.name
        if not (target.is_dir() and entry.is_dir()):
            entry.replace(target)
        elif not entry.is_symlink():
            move_into(entry, target)
