"""The CUDA toolkit for Windows, as the zip files that NVIDIA lists for each release."""

import os
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import requests

from fatwheel.core.errors import FatwheelError, UnavailableError
from fatwheel.core.storage import move_into
from fatwheel.core.versions import series
from fatwheel.core.web import Client
from fatwheel.facts.tables import load_table
from fatwheel.provision.cache import failure
from fatwheel.provision.channels import CHECK_NETWORK, GoneError, Source
from fatwheel.provision.lockfile import checked
from fatwheel.provision.packages import Package, Request

_FACTS = load_table("windows")["nvidia"]
_MOST_UPDATES = 5  # of one series; nothing lists them
_INSTALL = "name a version that it has, or install the toolkit and set CUDA_PATH"


class Nvidia(Source):
    def resolve(self, request: Request) -> list[Package]:
        try:
            release, listed = self._newest_release(request.version)
            found = [name for name in request.wants if request.subdir in listed.get(name, ())]
            packages = [_package(name, release, listed[name], request.subdir) for name in found]
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            doing = f"read NVIDIA's list for CUDA {request.version}"
            raise failure(doing, repr(error), CHECK_NETWORK) from error
        if absent := sorted(set(request.wants).difference(found, _FACTS["in_some_releases"])):
            message = f"NVIDIA's CUDA {release} has no {', '.join(absent)} for {request.subdir}"
            raise UnavailableError(message, _INSTALL)
        return packages

    def download(self, package: Package, target: Path) -> None:
        with _asking(package.file) as answer, target.open("wb") as file:
            shutil.copyfileobj(answer.raw, file)
        if not answer:
            raise GoneError(package, "NVIDIA")

    def unpack(self, request: Request, archives: Sequence[Path], stage: Path, final: Path) -> None:
        """Each holds one folder, and together these give the installer's."""
        for archive in archives:
            with zipfile.ZipFile(archive) as opened:
                opened.extractall(apart := stage.with_name("apart"))
            for top in apart.iterdir():
                move_into(top, stage)
            shutil.rmtree(apart)

    def _newest_release(self, version: str) -> tuple[str, Any]:
        updates = [f"{version}.{update}" for update in range(_MOST_UPDATES, -1, -1)]
        for release in updates if version == series(version) else [version]:
            with _asking(f"redistrib_{release}.json") as answer:
                if answer:
                    return release, answer.json()
        raise UnavailableError(f"NVIDIA lists no CUDA {version}", _INSTALL)


@contextmanager
def _asking(file: str) -> Iterator[requests.Response]:
    """The answer is false for a file that is not there."""
    address = (os.environ.get("FATWHEEL_NVIDIA_MIRROR") or _FACTS["address"]).rstrip("/")
    try:  # a mirror's credentials come from its address or .netrc
        with Client(auth=None).open(f"{address}/{file}", missing_ok=True) as answer:
            yield answer
    except FatwheelError as error:
        raise failure(f"download {file} from NVIDIA", error.message, CHECK_NETWORK) from error


def _package(name: str, release: str, row: dict[str, Any], platform: str) -> Package:
    file, sha256, size = (row[platform][key] for key in ("relative_path", "sha256", "size"))
    return checked(Package(name, row["version"], f"cuda/{release}", file, sha256, int(size)))
