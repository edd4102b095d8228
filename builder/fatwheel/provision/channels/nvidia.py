"""The CUDA toolkit for Windows, as the zip files that NVIDIA lists for each release."""

import os
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter

from fatwheel.core.errors import UnavailableError
from fatwheel.core.storage import move_into
from fatwheel.core.versions import series
from fatwheel.facts.tables import load_table
from fatwheel.provision.cache import failure
from fatwheel.provision.channels import CHECK_NETWORK, GoneError, Source
from fatwheel.provision.lockfile import checked
from fatwheel.provision.packages import Package, Request

_FACTS = load_table("windows")["nvidia"]
_RETRIES = urllib3.Retry(total=3, backoff_factor=0.5, status_forcelist=[429, 500, 502, 503, 504])
_SECONDS = 60
_MOST_UPDATES = 5  # of one series; nothing lists them
_INSTALL = "name a version that it has, or install the toolkit and set CUDA_PATH"


class Nvidia(Source):
    def __init__(self, cache: Path) -> None:
        super().__init__(cache)
        self._address = (os.environ.get("FATWHEEL_NVIDIA_MIRROR") or _FACTS["address"]).rstrip("/")
        self._session = requests.Session()
        self._session.mount(self._address, HTTPAdapter(max_retries=_RETRIES))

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
        with self._asking(package.file) as answer, target.open("wb") as file:
            if not answer:
                raise GoneError(package, "NVIDIA")
            file.writelines(answer.iter_content(1 << 20))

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
            with self._asking(f"redistrib_{release}.json") as answer:
                if answer:
                    return release, answer.json()
        raise UnavailableError(f"NVIDIA lists no CUDA {version}", _INSTALL)

    @contextmanager
    def _asking(self, file: str) -> Iterator[requests.Response | None]:
        """None for a file that is not there."""
        url = f"{self._address}/{file}"
        try:
            with self._session.get(url, stream=True, timeout=_SECONDS) as answer:
                if answer.status_code != requests.codes.not_found:
                    answer.raise_for_status()
                yield answer if answer.ok else None
        except requests.RequestException as error:
            raise failure(f"download {file} from NVIDIA", error, CHECK_NETWORK) from error


def _package(name: str, release: str, row: dict[str, Any], platform: str) -> Package:
    file, sha256, size = (row[platform][key] for key in ("relative_path", "sha256", "size"))
    return checked(Package(name, row["version"], f"cuda/{release}", file, sha256, int(size)))
