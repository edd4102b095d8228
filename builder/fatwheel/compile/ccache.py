"""Keeps objects in ccache, and through it in any remote storage that it is given.

Wrapped around the compiler, ccache would miss HIP's bundles and shadowed headers, and would need
a precompiled header to be built before it could answer. So it is shown a stand-in compiler, which
fails on a lookup and hands over the finished object, depfile and receipt on a store. It runs in a
folder of links, where every path is the same for every checkout.
"""

import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from fatwheel.compile.jobs import Job, Speedup
from fatwheel.compile.paths import PortablePaths
from fatwheel.compile.receipts import Receipt, decode_receipt
from fatwheel.core import process
from fatwheel.core.errors import UnavailableError
from fatwheel.core.progress import say
from fatwheel.core.storage import file_digest
from fatwheel.platforms import THIS_SYSTEM
from fatwheel.provision import Toolchains, cache_folder

_STAND_IN = '#!/bin/sh\n[ -n "$FATWHEEL_RECEIPT" ] && exec cat "$FATWHEEL_RECEIPT"\nexit 1\n'
_SETTINGS = (
    "compiler_type=gcc",
    "compiler_check=string:fatwheel",
    "direct_mode=true",
    "depend_mode=true",
    "hash_dir=false",
    "hard_link=false",
    "base_dir=",
    "compiler=",
    "prefix_command=",
    # The receipt covers these, and is checked after every hit.
    "sloppiness=time_macros,include_file_ctime,include_file_mtime",
)
_WITHOUT_REMOTE = ("remote_storage=", "remote_only=false")
_REMOTE_TROUBLE = re.compile(r"^remote_storage_(error|timeout)$", re.M)


class Ccache:
    def __init__(self, program: Path, scratch: Path, paths: Iterable[PortablePaths]) -> None:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        self._program = program
        self._views = {one: _view(scratch / str(index), one) for index, one in enumerate(paths)}
        self._without_remote: tuple[str, ...] = ()
        self._stand_in = scratch / "compiler"
        self._stand_in.write_text(_STAND_IN)
        self._stand_in.chmod(0o755)
        self._environment = {**os.environ, "CCACHE_DIR": str(ccache_folder())}
        self.began_empty = not (any(ccache_folder().glob("*")) or self._has_remote())

    def fetch(self, job: Job, version: str) -> Receipt | None:
        """On a hit, the object is in place. The caller checks that the receipt still holds."""
        receipt = decode_receipt(self._call(job, version, "read_only_direct=true", job.output, {}))
        return receipt if receipt and receipt.digest == file_digest(job.output) else None

    def store(self, job: Job, version: str, receipt: Receipt) -> None:
        """Forcing it drops the objects for other headers, so only a wrong answer is replaced."""
        note, depfile, copy = (self._file(job, suffix) for suffix in (".json", ".d", ".o"))
        note.write_bytes(receipt.encode())
        for mode in ("recache=false", "recache=true"):
            shutil.copyfile(job.output, copy)  # a hit overwrites it
            _write_depfile(depfile, sorted(receipt.inputs.files))
            answer = self._call(job, version, mode, copy, {"FATWHEEL_RECEIPT": str(note)})
            if (stored := decode_receipt(answer)) and stored.state == receipt.state:
                break
        copy.unlink(missing_ok=True)

    def _call(
        self, job: Job, version: str, mode: str, output: Path, variables: Mapping[str, str]
    ) -> bytes:
        """`version` stands in for the source. ccache keeps a short list of headers for each."""
        source, depfile, counters = (self._file(job, suffix) for suffix in (".c", ".d", ".log"))
        source.write_text(version)
        ccache = [str(self._program), *_SETTINGS, mode, *self._without_remote, str(self._stand_in)]
        arguments = ["-c", source.name, "-o", str(output), "-MD", "-MF", depfile.name]
        variables = {**self._environment, **variables, "CCACHE_STATSLOG": str(counters)}
        done = process.run([*ccache, *arguments, "-MT", "output"], cwd=source.parent, env=variables)
        if counters.exists() and _REMOTE_TROUBLE.search(counters.read_text(errors="replace")):
            self._do_without_remote()
        return b"" if done.status else os.fsencode(done.stdout)

    def _file(self, job: Job, suffix: str) -> Path:
        return self._views[job.paths] / f"{job.home.key}{suffix}"

    def _has_remote(self) -> bool:
        asked = [str(self._program), "--get-config", "remote_storage"]
        return bool(process.run(asked, env=self._environment).stdout.strip())

    def _do_without_remote(self) -> None:
        was_in_use, self._without_remote = not self._without_remote, _WITHOUT_REMOTE
        if was_in_use:
            say("ccache's remote storage does not answer; this build goes on without it")


def _write_depfile(file: Path, inputs: Iterable[str]) -> None:
    words = [re.sub(r"([ #:\\])", r"\\\1", name).replace("$", "$$") for name in inputs]
    file.write_bytes(os.fsencode(f"output: {' '.join(words)}\n"))


def _view(folder: Path, paths: PortablePaths) -> Path:
    folder.mkdir()
    for label, target in paths.folders.items():
        (folder / label).symlink_to(target)
    return folder


def ccache_folder() -> Path:
    return Path(os.environ.get("CCACHE_DIR") or cache_folder() / "ccache").absolute()


def find_ccache(toolchains: Toolchains) -> Path | None:
    try:
        is_wanted = Speedup.CCACHE.is_on and THIS_SYSTEM.is_driven
        return toolchains.tool("ccache") if is_wanted else None
    except UnavailableError as error:
        say(f"building without ccache: {error.message}")
        return None
