"""What the gate knows of headers, macros and flags."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fatwheel.core.globs import matches
from fatwheel.facts.tables import load_table
from fatwheel.platforms import Platform


@dataclass(frozen=True)
class PlatformHeaders:
    title: str
    when: Mapping[str, Sequence[str]]  # by `os` or `cpu`
    guard: str
    headers: Sequence[str]
    sdk_only: Sequence[str] = ()

    def covers(self, platform: Platform) -> bool:
        return all(getattr(platform, key) in values for key, values in self.when.items())


def gate_table(name: str) -> Any:
    return load_table("gate")[name]


def row_for(header: str, table: Mapping[str, Any]) -> Any:
    return next((row for pattern, row in table.items() if matches(header, [pattern])), None)


def platform_of(header: str) -> PlatformHeaders | None:
    rows = (PlatformHeaders(**row) for row in gate_table("platform_headers"))
    spellings = (header, header.lower())  # <Windows.h> is as common as <windows.h>
    return next((r for r in rows for s in spellings if matches(s, [*r.headers, *r.sdk_only])), None)
