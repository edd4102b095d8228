"""From a request to a folder: choose the packages, download, verify, unpack, rename into place."""

import contextlib
import json
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from fatwheel.core.errors import InputError, UnavailableError
from fatwheel.core.globs import matches
from fatwheel.core.progress import say
from fatwheel.core.storage import file_digest, move_into, write_if_changed
from fatwheel.provision.cache import digest, exclusive
from fatwheel.provision.channels import GoneError, Source, open_source
from fatwheel.provision.contents import RECEIPTS, damage_in, record_contents
from fatwheel.provision.lockfile import Entries, read_lock, render_lock
from fatwheel.provision.model import Need
from fatwheel.provision.packages import Package, Request, Tree, program_request

START_AFRESH = "run `fatwheel toolchain prune --all` and try again"
_LAYOUT = 2  # raise it when the same inputs would give a different tree


class Store:
    def __init__(
        self, cache: Path, locked: Entries, *, offline: bool, strict: bool = False
    ) -> None:
        self.cache = cache
        self.locked = locked
        self.offline = offline
        self.strict = strict  # there is a lock file, and only what it pins may be installed
        self._sources: dict[str, Source] = {}
        self._in_use: set[Path] = set()  # each was found whole

    def install(self, request: Request, need: Need = Need.BUILD) -> Tree:
        self.require_pins([request])
        packages = self.known_packages(request) or self._remember(request)
        try:
            return self._install(request, packages, need)
        except GoneError as error:
            if self.is_locked(request):
                raise UnavailableError(
                    f"{error.message}, and the lock file pins it for {request.name}",
                    "run `fatwheel toolchain lock --upgrade` and commit the result",
                ) from error
            return self._install(request, self._remember(request), need)

    def renew(self, request: Request) -> None:
        """For what changes daily: choose again if the last choice is a day old."""
        memo = self._memo(request)
        is_free = not (self.offline or self.is_held_to_lock(request))
        if is_free and memo.exists() and time.time() - memo.stat().st_mtime > 24 * 3600:
            self._remember(request)
            memo.touch()

    def program(self, executable: str, *packages: str) -> Path:
        """A program from conda-forge. `packages` is needed if its package has another name."""
        packages = packages or (executable,)
        program = self.install(program_request(*packages)).folder / "bin" / executable
        if not program.is_file():
            raise UnavailableError(f"conda-forge's {' and '.join(packages)} has no {executable}")
        return program

    def derive(self, name: str, inputs: object, build: Callable[[Path], None]) -> Path:
        """A folder that `build` fills once for each value of `inputs`."""
        folder = self.cache / "trees" / f"{name}-{digest(_LAYOUT, inputs)}"
        if not self._is_whole(folder):
            with self._changing(folder):
                if not folder.exists():
                    _fill(folder, build)
        return self._use(folder)

    def verify(self) -> None:
        """Raise if a tree has been damaged since it was handed out. The next run repairs it."""
        if fault := next(filter(None, map(damage_in, sorted(self._in_use))), ""):
            fix = "run the same command again, which repairs it"
            raise UnavailableError(f"the toolchain cache is damaged: {fault}", fix)

    def is_locked(self, request: Request) -> bool:
        return (request.source, request.name) in self.locked

    def is_held_to_lock(self, request: Request) -> bool:
        """Then nothing that is installed or newer may take its place."""
        return self.strict or self.is_locked(request)

    def require_pins(self, requests: Iterable[Request]) -> None:
        names = [f"{r.name} from {r.source}" for r in requests if not self.is_locked(r)]
        if self.strict and names:
            raise UnavailableError(
                f"the lock file does not pin {', '.join(names)}",
                "run `fatwheel toolchain lock` on this kind of machine, and commit the result",
            )

    def known_packages(self, request: Request) -> tuple[Package, ...]:
        """What the lock file pins, or else what was chosen last time. Empty if neither."""
        key = (request.source, request.name)
        if key in self.locked:
            return self.locked[key]
        try:
            packages = read_lock(self._memo(request)).get(key, ())
            stated = json.loads(self._memo(request).read_bytes()).get("digest")
        except (InputError, OSError):
            return ()
        return packages if stated in (None, digest(packages)) else ()

    def state(self, request: Request) -> str:
        """How much of it is installed: ready, headers or missing."""
        packages = self.known_packages(request)
        is_whole = packages and self._is_whole(self._folder(request, packages))
        if not is_whole or self._missing(request, packages, Need.HEADERS):
            return "missing"
        return "headers" if self._missing(request, packages, Need.BUILD) else "ready"

    def look_over(self, request: Request) -> None:
        if self.state(request) != "missing":
            self._use(self._folder(request, self.known_packages(request)))

    def _missing(self, request: Request, packages: Sequence[Package], need: Need) -> list[Package]:
        receipts = self._folder(request, packages) / RECEIPTS
        left_out = request.build_only if need is Need.HEADERS else ()
        wanted = [package for package in packages if not matches(package.name, left_out)]
        return [package for package in wanted if not (receipts / package.sha256).exists()]

    def resolve(self, request: Request) -> tuple[Package, ...]:
        """Ask the package source what it offers today."""
        is_damaged = self._memo(request).exists() and not self.known_packages(request)
        self._need_network(f"{request.name} is {'damaged' if is_damaged else 'not'} in the cache")
        say(f"resolving {request.name} from {request.source}")
        return tuple(sorted(self._source(request).resolve(request), key=lambda p: p.name))

    def _remember(self, request: Request) -> tuple[Package, ...]:
        memo, before = self._memo(request), self.known_packages(request)
        with exclusive(self.cache, memo.name):
            if (packages := self.known_packages(request)) == before:
                packages = self.resolve(request)
                entries = {(request.source, request.name): packages}
                text = render_lock(entries, digest=digest(packages))
                write_if_changed(memo, text.encode())
        return packages

    def _install(self, request: Request, packages: tuple[Package, ...], need: Need) -> Tree:
        folder = self._folder(request, packages)
        if self._missing(request, packages, need) or not self._is_whole(folder):
            with self._changing(folder) as scratch:
                if missing := self._missing(request, packages, need):
                    self._unpack(request, missing, scratch / "tree", folder)
        # With only packages that headers can do without, there is no folder yet.
        return Tree(self._use(folder) if folder.exists() else folder, packages)

    def _is_whole(self, folder: Path) -> bool:
        return folder in self._in_use or not damage_in(folder)

    def _use(self, folder: Path) -> Path:
        self._in_use.add(folder)
        with contextlib.suppress(OSError):  # a read-only cache still serves
            os.utime(folder / RECEIPTS)
        return folder

    @contextlib.contextmanager
    def _changing(self, folder: Path) -> Iterator[Path]:
        """Hold the tree's lock, and lend a scratch folder. A damaged tree is thrown away."""
        fault = folder.exists() and damage_in(folder)
        try:
            with exclusive(self.cache, folder.name) as scratch:
                # Asked again, since another process may have been in the middle of making it.
                if fault := folder.exists() and damage_in(folder):
                    say(f"repairing the toolchain cache: {fault}")
                    folder.rename(scratch / "damaged")
                yield scratch
        except UnavailableError as error:
            if not fault or isinstance(error, GoneError):
                raise
            message = f"the toolchain cache is damaged: {fault}, and {error.message}"
            raise UnavailableError(message, error.fix) from error

    def _unpack(self, request: Request, packages: list[Package], stage: Path, folder: Path) -> None:
        source = self._source(request)
        archives = [self._archive(source, package) for package in packages]
        say(f"unpacking {request.name}")
        stage.mkdir()
        source.unpack(request, archives, stage, folder)
        if request.finish:
            request.finish(stage)
        if folder.exists():  # it may be in use, and the packages count only with their receipts
            move_into(stage, folder)
            _write_receipts(folder, packages)
        else:
            _write_receipts(stage, packages)
            _move_into_place(stage, folder)

    def _archive(self, source: Source, package: Package) -> Path:
        archive = self.cache / "downloads" / package.sha256 / package.file_name
        with exclusive(self.cache, package.sha256) as scratch:
            if file_digest(archive) == package.sha256:
                return archive
            state = "is damaged in the cache" if archive.exists() else "is not in the cache"
            self._need_network(f"{package.file_name} {state}")
            size = f" ({package.size / 1e6:.1f} MB)" if package.size else ""
            say(f"  downloading {package.name} {package.version}{size}")
            source.download(package, scratch / package.file_name)
            _verify(package, scratch / package.file_name)
            _move_into_place(scratch / package.file_name, archive)
        return archive

    def _need_network(self, reason: str) -> None:
        if self.offline:
            raise UnavailableError(
                f"{reason}, and fatwheel is offline",
                "run `fatwheel toolchain install` once without --offline or FATWHEEL_OFFLINE",
            )

    def _source(self, request: Request) -> Source:
        if request.source not in self._sources:
            self._sources[request.source] = open_source(request.source, self.cache)
        return self._sources[request.source]

    def _memo(self, request: Request) -> Path:
        return self.cache / "resolved" / f"{request.name}-{digest(request)}.json"

    def _folder(self, request: Request, packages: Iterable[Package]) -> Path:
        hashes = sorted(package.sha256 for package in packages)
        return self.cache / "trees" / f"{request.name}-{digest(_LAYOUT, hashes)}"


def _verify(package: Package, archive: Path) -> None:
    if (found := file_digest(archive)) != package.sha256:
        raise UnavailableError(
            f"{package.file_name} arrived with sha256 {found}, not the expected {package.sha256}",
            "try again; if it persists, the mirror or the lock file is wrong",
        )


def _fill(folder: Path, build: Callable[[Path], None]) -> None:
    """In place, since scripts name their own folder. It counts once its contents are listed."""
    folder.mkdir(parents=True)
    try:
        build(folder)
        record_contents(folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _write_receipts(folder: Path, packages: Iterable[Package]) -> None:
    record_contents(folder)
    for package in packages:
        (folder / RECEIPTS / package.sha256).touch()


def _move_into_place(finished: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    finished.replace(destination)
