"""The list of every wheel of every release. All the pages of a site are made from it."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any
from urllib.parse import quote

from packaging.version import Version

from fatwheel.audit.index import Target
from fatwheel.audit.suppliers import requirements_of
from fatwheel.core.errors import InputError
from fatwheel.core.versions import running_python
from fatwheel.matrix.settings import URL_PATTERN
from fatwheel.platforms import LINUX, read_platform_tag
from fatwheel.publish.distributions import Distribution, parse_name

CATALOG_NAME = "fatwheel-index.json"
CATALOG_FORMAT = 1
METADATA_SUFFIX = ".metadata"
_VARIANT = re.compile(r"(?!index\.(html|json)$)[a-z0-9]+(\.[a-z0-9]+)*")


@dataclass(frozen=True)
class Support:
    """What one cell of a wheel runs on."""

    platform: str
    backend: str
    version: str | None
    archs: list[str]
    torch: str | None
    python: str | None


@dataclass(frozen=True)
class Entry:
    filename: str
    variant: str
    sha256: str
    size: int
    metadata_sha256: str
    requires_python: str | None
    summary: str
    url: str | None  # None for a wheel that lies in the site
    supports: list[Support]
    torch: str | None = None  # its requirement on torch

    def __post_init__(self) -> None:
        parse_name(self.filename)
        if not _VARIANT.fullmatch(self.variant):
            raise InputError(f"{self.filename} has the variant {self.variant!r}", "build it again")
        if self.url is not None and not re.fullmatch(URL_PATTERN, self.url):
            raise InputError(f"{self.filename} has no plain http or https address", "mend it")

    @property
    def project(self) -> str:
        return parse_name(self.filename)[0]

    @property
    def version(self) -> Version:
        return parse_name(self.filename)[1]

    @property
    def path(self) -> str:
        return f"{self.variant}/{self.project}/{self.filename}"

    @property
    def page(self) -> str:
        return f"{self.variant}/{self.project}/index.html"

    @property
    def files(self) -> dict[str, str]:
        """The hash of each file that a wheel in the site has there, by its path."""
        return {self.path: self.sha256, self.path + METADATA_SUFFIX: self.metadata_sha256}

    @property
    def link(self) -> str:
        """As seen from its project's page."""
        return self.url or quote(self.filename)


def entry_of(wheel: Distribution, url: str | None) -> Entry:
    if not wheel.variant:
        fix = "index the wheels that `fatwheel build` made"
        raise InputError(f"{wheel.path} has no local version, so its variant is unknown", fix)
    cells = wheel.record.cells if wheel.record else ()
    return Entry(
        filename=wheel.name,
        variant=wheel.variant,
        sha256=wheel.sha256,
        size=wheel.size,
        metadata_sha256=hashlib.sha256(wheel.metadata).hexdigest(),
        requires_python=wheel.headers["Requires-Python"],
        summary=wheel.headers["Summary"] or "",
        url=url,
        supports=[
            Support(c.platform, c.backend, c.version, list(c.archs), c.torch, c.python)
            for c in cells
        ],
        torch=_torch_requirement(wheel, (cells[0].python if cells else None) or running_python()),
    )


def _torch_requirement(wheel: Distribution, python: str) -> str | None:
    """The project's own and the build's, as one. Only those for the wheel's platform count."""
    tag = read_platform_tag(wheel.path.stem.rpartition("-")[2].partition(".")[0])
    target = Target(tag, python) if tag.system else Target.of(LINUX, python)
    needed = requirements_of(wheel.headers.get_all("Requires-Dist", []), target)
    own = [one for one in needed if one.name.lower() == "torch" and not one.url]
    clauses = {str(clause) for one in own for clause in one.specifier}
    return "torch" + ",".join(sorted(clauses, reverse=True)) if own else None


def write_catalog(entries: Iterable[Entry]) -> bytes:
    document = {"format": CATALOG_FORMAT, "files": [asdict(entry) for entry in entries]}
    return (json.dumps(document, indent=1) + "\n").encode()


def read_catalog(content: bytes, place: str) -> list[Entry]:
    try:
        document = json.loads(content)
        if document["format"] != CATALOG_FORMAT:
            message = f"{place} has format {document['format']!r}, and this fatwheel reads 1"
            raise InputError(message, "upgrade fatwheel")
        return [_entry(row) for row in document["files"]]
    except (ValueError, KeyError, TypeError) as error:
        fix = "restore it: it is the only list of the earlier releases"
        raise InputError(f"{place} is damaged ({type(error).__name__}: {error})", fix) from None


def _entry(row: dict[str, Any]) -> Entry:
    return Entry(**{**row, "supports": [Support(**cell) for cell in row["supports"]]})
