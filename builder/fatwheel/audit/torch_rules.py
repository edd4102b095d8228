"""A wheel that links to torch: which torch it admits, and whether its label and code agree."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from fatwheel.audit.binary import Binary
from fatwheel.audit.distributions import Distribution, installed, published
from fatwheel.audit.suppliers import Suppliers, requirements_of
from fatwheel.core.errors import UnavailableError
from fatwheel.core.findings import Finding
from fatwheel.core.versions import version_key
from fatwheel.facts.runtimes import TORCH, provider_of
from fatwheel.facts.torch import torch_pairs
from fatwheel.provision.torch import installed_torch

# torch's C++ namespaces, as the Itanium ABI and MSVC mangle them. The stable ABI is plain C.
_UNSTABLE = re.compile(r"_Z[A-Z]*(2at|3c10|4c10d|5torch|6caffe2)|\?.*?@(at|c10d?|torch|caffe2)@@")
_LABELLED_VERSION = re.compile(r"(?:torch|(?<![a-z])pt)\.?([1-9])(\.?)([0-9]{1,2})")
_ABI_NAMES = {True: "the C++11 ABI", False: "the ABI from before C++11"}


class TorchUse:
    def __init__(self, binaries: Sequence[Binary], suppliers: Suppliers) -> None:
        self._suppliers, self._label = suppliers, suppliers.expected.variant
        self._needed = {
            name for one in binaries for name in one.needed if provider_of(name) is TORCH
        }
        self._unstable = [
            (binary, names)
            for binary in binaries
            if (
                names := [
                    one.name
                    for one in binary.imports
                    if _UNSTABLE.match(one.name)
                    and not any(other.defines(one.name) for other in binaries)
                ]
            )
        ]

    @cached_property
    def _required(self) -> SpecifierSet:
        """Its own requirement, or else that of a requirement which it holds to some releases."""
        suppliers = self._suppliers
        wanted = _of_torch(suppliers.requirements)
        for other in suppliers.requirements if _is_open_ended(wanted) else ():
            if any(one.operator in ("==", "===", "~=") for one in other.specifier):
                with suppress(UnavailableError):
                    requires = suppliers.newest(other, for_symbols=True).requires
                    wanted &= _of_torch(requirements_of(requires, suppliers.target))
        return wanted

    @cached_property
    def _labelled(self) -> list[str]:
        """torch210 may be 2.10 or 2.1.0."""
        if not (found := _LABELLED_VERSION.search(self._label)):
            return []
        major, dot, minor = found.groups()
        return list(dict.fromkeys(f"{major}.{one}" for one in [minor, minor if dot else minor[0]]))

    def findings(self) -> Iterator[Finding]:
        asked = f"requires torch{self._required}" if self._required else "admits any torch"
        if self._labelled and not any(_admits(self._required, one) for one in self._labelled):
            message = f"it is labelled +{self._label}, but it {asked}"
            yield Finding("torch-mismatch", message, "require the torch that it was built with")
        labelled_abi = _labelled_abi(self._label)
        for binary, names in self._unstable:
            if _is_open_ended(self._required):
                fault = f"uses torch's C++ ABI, which each series changes, and the wheel {asked}"
                fix = "require its series, such as torch==2.9.*, or use only the stable ABI"
                yield binary.finding("unpinned-torch", fault, fix)
            if labelled_abi is not None and (not labelled_abi) in map(_abi_of, names):
                fault = (
                    f"calls torch by {_ABI_NAMES[not labelled_abi]}, and is labelled +{self._label}"
                )
                yield binary.finding(
                    "torch-mismatch", fault, "label it after the torch that built it"
                )

    def builds(self) -> list[Distribution]:
        """The oldest and newest that it admits. The one at hand serves where none can be had."""
        wanted = self._required
        meant = [one for one in self._labelled if _admits(wanted, one)]
        if self._unstable and len(meant) == 1:
            wanted &= f"=={meant[0]}.*"
        torch = installed_torch() if self._suppliers.is_for_this_machine else None
        if not torch or not torch.meets(wanted):
            return self._published(wanted, None)
        at_hand = installed(f"torch {torch.version}", torch.root / "lib")
        if not os.environ.get("FATWHEEL_TORCH") and self._suppliers.fetching.thorough:
            is_whole = all(map(at_hand.find, self._needed))
            with suppress(UnavailableError):
                return self._published(
                    wanted, (torch.version.partition("+")[0], at_hand) if is_whole else None
                )
        return [at_hand]

    def _published(
        self, wanted: SpecifierSet, at_hand: tuple[str, Distribution] | None
    ) -> list[Distribution]:
        toolkit, target = self._suppliers.expected.toolkit, self._suppliers.target
        url = toolkit.torch_index(str(wanted)) if toolkit else ""
        index = self._suppliers.index(url, for_symbols=True)
        wheels = index.wheels(Requirement(f"torch{wanted}"), target)
        if not (best := list({one.version: one for one in wheels}.values())):
            raise UnavailableError(f"the index has no torch{wanted} for its platform and Python")
        return [
            at_hand[1]
            if at_hand and at_hand[0] == one.version.partition("+")[0]
            else published(index, one)
            for one in dict.fromkeys((best[0], best[-1]))
        ]


def _of_torch(requirements: Sequence[Requirement]) -> SpecifierSet:
    """Without local versions, which name a build and no release."""
    own = (one for one in requirements if canonicalize_name(one.name) == TORCH.title)
    return SpecifierSet(",".join(str(s).partition("+")[0] for one in own for s in one.specifier))


def _is_open_ended(required: SpecifierSet) -> bool:
    """`<3` bounds nothing while torch is at 2."""
    major = max(map(version_key, torch_pairs()))[0]
    return any(required.contains(future) for future in (f"{major}.999", "999"))


def _admits(required: SpecifierSet, series: str) -> bool:
    named = [one.version for one in required if one.version.startswith(f"{series}.")]
    releases = [f"{series}.{patch}" for patch in range(10)] + [v for v in named if "*" not in v]
    return any(required.contains(one, prereleases=True) for one in releases)


def _labelled_abi(label: str) -> bool | None:
    if re.search(r"cxx11\.?abi\.?(false|0)|pre\.?cxx11|cxx98", label):
        return False
    return True if "cxx11" in label else None


def _abi_of(symbol: str) -> bool | None:
    """Whether it has C++11's std::string, or the older `Ss`. None if it has neither."""
    if "St7__cxx11" in symbol or "B5cxx11" in symbol:
        return True
    position = 0
    while found := re.compile(r"[ST][0-9A-Z]*_|L[a-z]n?[0-9]+E|S[a-z]|([0-9]{1,4})").search(
        symbol, position
    ):
        if found[0] == "Ss":
            return False
        position = found.end() + int(found[1] or 0)  # past a name, which may hold any letters
    return None
