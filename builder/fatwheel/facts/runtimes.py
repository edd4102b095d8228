"""The vendors' and torch's libraries, which stay outside a wheel."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from fatwheel.backends import BACKENDS, Backend
from fatwheel.core.globs import matches
from fatwheel.facts.tables import load_table

_TABLE = load_table("runtimes")
OPENMP_RUNTIMES = ("gomp", "omp")


@dataclass(frozen=True)
class Provider:
    """Who ships a family of libraries."""

    title: str
    libraries: tuple[str, ...]  # patterns, as given to -l
    symbols: str  # how theirs start
    backend: Backend | None = None


def _of_backend(one: Backend) -> Provider:
    of_components = (name for part in one.components.values() for name in part.libraries)
    names = (*one.runtime_libraries, *one.other_libraries, *one.driver_libraries, *of_components)
    return Provider(one.title, names, one.symbol_pattern, one)


TORCH, _ONEAPI, DRIVERS = (
    Provider(name, tuple(_TABLE["libraries"][name]), _TABLE["symbols"][name])
    for name in ("torch", "oneapi", "drivers")
)
_PROVIDERS = (*map(_of_backend, BACKENDS.values()), TORCH, _ONEAPI, DRIVERS)


def matches_any(name: str, patterns: Iterable[str]) -> bool:
    return matches(name.lower(), map(str.lower, patterns))


def link_name(file: str) -> str:
    """As given to -l: cudart for libcudart.so.12, libcudart-1a2b3c4d.so.12 and cudart64_12.dll."""
    stem = file.rpartition("/")[2].partition(".")[0]
    if file.lower().endswith(".dll"):
        return re.sub(
            r"^lib|(?<!hip)64_[0-9_]+$|_[0-9]+$", "", re.sub(r"-[0-9a-f]{32}$", "", stem)
        ).replace("nvcuda", "cuda")
    return re.sub(r"^lib|-[0-9a-f]{8}$", "", stem)


@cache
def provider_of(file: str) -> Provider | None:
    if not re.search(r"(?i)(^|/)lib[^/]*$|\.dll$", file):
        return None  # such as a Python module that is named after the library it wraps
    name = link_name(file)
    return next((one for one in _PROVIDERS if matches_any(name, one.libraries)), None)


def backend_of_library(file: str) -> Backend | None:
    """Also of torch's own parts for one, such as libc10_hip.so."""
    if (provider := provider_of(file)) is TORCH:
        name = link_name(file)
        owners = [one for one in BACKENDS.values() if name in one.torch.get("libraries", ())]
        return owners[0] if len(owners) == 1 else None
    return provider.backend if provider else None


def is_driver(file: str) -> bool:
    backend = backend_of_library(file)
    return bool(backend and matches_any(link_name(file), backend.driver_libraries))


def is_carrier(distribution: str) -> bool:
    return matches_any(distribution, _TABLE["carriers"])


def unlisted_libraries(distribution: str) -> list[str] | None:
    """Patterns for what it supplies, if it is known to have no wheel that would show them."""
    rows = (row for row in _TABLE["unlisted"] if matches_any(distribution, row["distributions"]))
    return next((row["libraries"] for row in rows), None)


def symbol_pattern(family: str) -> str:
    return str(_TABLE["symbols"][family])


def compatibility_facts() -> dict[str, Any]:
    """The data that fatwheel.facts.compatibility needs."""
    return {"generic": _TABLE["generic_targets"], "integrated": _TABLE["cuda"]["integrated"]}
