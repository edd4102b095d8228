"""conda-forge, through py-rattler."""

import asyncio
import atexit
import os
import re
import shutil
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path

import rattler
from rattler.exceptions import SolverError
from rattler.package_streaming import download_to_path, extract

from fatwheel.core.globs import matches
from fatwheel.provision.cache import failure
from fatwheel.provision.channels import CHECK_NETWORK, GoneError, Source
from fatwheel.provision.host import host_subdir
from fatwheel.provision.packages import Package, Request, closure

_CHANNEL = "conda-forge"
_LONGEST_DOWNLOAD_SECONDS = 1800
_LONGEST_HANDOVER_SECONDS = 5
_MOST_SOLVER_LINES = 3  # it goes on to list every version that does not fit


class CondaForge(Source):
    def __init__(self, cache: Path) -> None:
        super().__init__(cache)
        self._channel = rattler.Channel(os.environ.get("FATWHEEL_CONDA_MIRROR") or _CHANNEL)
        self._client = rattler.Client.default_client(timeout=_LONGEST_DOWNLOAD_SECONDS)
        self._gateway = rattler.Gateway(cache / "indexes" / _CHANNEL, client=self._client)

    def resolve(self, request: Request) -> list[Package]:
        records = {record.name.normalized: record for record in self._solve(request)}

        def followed(name: str) -> list[str]:
            names = map(_name, records[name].depends)
            return [name for name in names if name in records and not matches(name, request.skip)]

        return [_package(records[name]) for name in closure(map(_name, request.wants), followed)]

    def download(self, package: Package, target: Path) -> None:
        subdir = package.channel.rpartition("/")[2]
        url = f"{self._channel.base_url.rstrip('/')}/{subdir}/{package.file}"
        try:
            asyncio.run(download_to_path(self._client, url, target))
        except Exception as error:  # rattler's errors have no common base
            if "(404 " in str(error):
                raise GoneError(package, _CHANNEL) from error
            raise failure(f"download {package.file}", error, CHECK_NETWORK) from error

    def unpack(self, request: Request, archives: Sequence[Path], stage: Path, final: Path) -> None:
        try:
            if request.subdir == host_subdir():
                asyncio.run(_link(archives, stage, final))
            else:  # files to link against, which will never run here
                for archive in archives:
                    extract(archive, stage)
        except Exception as error:
            raise failure(f"unpack {request.name}", error, "try again") from error

    def _solve(self, request: Request) -> list[rattler.RepoDataRecord]:
        specs = [*request.wants, *request.solve_with]
        solving = rattler.solve(
            [self._channel],
            specs,
            gateway=self._gateway,
            platforms=[rattler.Subdir(request.subdir), rattler.Subdir("noarch")],
            virtual_packages=_virtual_packages(request.subdir),
        )
        try:
            return asyncio.run(solving)
        except SolverError as error:
            fix = "choose a version that it has, or for CUDA install the toolkit and set CUDA_HOME"
            gist = "\n  ".join(str(error).splitlines()[:_MOST_SOLVER_LINES])
            raise failure(f"find {' '.join(specs)} in {_CHANNEL}", gist, fix) from error
        except Exception as error:
            raise failure(f"read the index of {_CHANNEL}", error, CHECK_NETWORK) from error


@atexit.register
def _let_workers_finish() -> None:
    """rattler's own threads hand over each result, and crash a Python that ends meanwhile."""
    deadline = time.monotonic() + _LONGEST_HANDOVER_SECONDS
    while time.monotonic() < deadline and len(sys._current_frames()) > threading.active_count():
        time.sleep(0.001)


async def _link(archives: Sequence[Path], stage: Path, final: Path) -> None:
    await rattler.install(
        [await rattler.RepoDataRecord.from_package_archive(archive) for archive in archives],
        stage,
        cache_dir=stage.parent / "extracted",
        execute_link_scripts=False,
        show_progress=False,
        alternative_target_prefix=final,
    )
    # Now, since dropping these hard links changes the times by which the tree is checked.
    shutil.rmtree(stage.parent / "extracted")


def _virtual_packages(subdir: str) -> list[rattler.GenericVirtualPackage]:
    """What the solver may assume of the machine. Its GPU is no part of that."""
    if subdir == host_subdir():
        found = [package.into_generic() for package in rattler.VirtualPackage.detect()]
        return [package for package in found if not package.name.normalized.startswith("__cuda")]
    newest, build = rattler.Version("99"), rattler.BuildString("0")
    names = map(rattler.PackageName, ("__unix", "__osx", "__win", "__glibc"))
    return [rattler.GenericVirtualPackage(name, newest, build) for name in names]


def _name(match_spec: str) -> str:
    return re.split(r"[\s=<>!~\[]", match_spec, maxsplit=1)[0].lower()


def _package(record: rattler.RepoDataRecord) -> Package:
    if not record.sha256:
        raise failure(f"verify {record.file_name}", "the index has no sha256", "use another mirror")
    return Package(
        name=record.name.normalized,
        version=str(record.version),
        channel=f"{_CHANNEL}/{record.subdir}",
        file=record.file_name,
        sha256=record.sha256.hex(),
        size=record.size or 0,
    )
