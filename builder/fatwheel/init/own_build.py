"""Drafts `native: project`: cells for the project's own build, and nothing about its files."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from fatwheel.backends import (
    BACKENDS,
    CPU,
    HEADER_LANGUAGES,
    SOURCE_LANGUAGES,
    Backend,
    arch_named,
    read_archs,
)
from fatwheel.core.versions import satisfies, series, version_key
from fatwheel.facts.tables import load_table
from fatwheel.facts.torch import torch_pairs
from fatwheel.init.rendering import Block, Draft
from fatwheel.init.sources import components_for
from fatwheel.init.switches import BuildFiles, Switches
from fatwheel.init.workflows import Workflows
from fatwheel.provision.torch import installed_torch
from fatwheel.sources.text import Files


def draft_own_build(files: BuildFiles, workflows: Workflows) -> Draft:
    """From the project's text alone."""
    doubts: list[str] = []
    torch = choose_torch(workflows, doubts) if files.uses_torch else None
    blocks = [Block(CPU, switches=files.of(CPU))]
    if not files.has_cpu_build:
        skipping = files.without_native_code()
        blocks = [Block(CPU, switches=Switches(skipping), pure=True)] * bool(skipping)
    headers = _headers(files)
    for backend in (one for one in BACKENDS.values() if one.has_sdk):
        if files.supports(backend) or (torch and workflows.toolkits(backend)):
            uses = sorted({*components_for(headers, backend.name), *_linked(files, backend)})
            for version in _choose_versions(backend, torch, workflows, doubts):
                archs = choose_archs(backend, version, workflows.archs(backend, version), doubts)
                blocks.append(Block(backend, version, archs, list(uses), files.of(backend)))
    return Draft(torch, files.for_every_cell(), blocks, doubts)


def choose_torch(workflows: Workflows, doubts: list[str]) -> str:
    """The installed one needs no download, and is the one that its owner builds with."""
    named = [version for version in workflows.versions("torch") if version in torch_pairs()]
    here = installed_torch()
    usual = named[-1] if named else str(load_table("drafting")["torch"])
    chosen = series(here.release) if here else usual
    if others := [version for version in named if version != chosen]:
        doubts.append(f"The workflows also name torch {', '.join(others)}.")
    return chosen


def _choose_versions(
    backend: Backend, torch: str | None, workflows: Workflows, doubts: list[str]
) -> list[str]:
    """The newest of each major version: a first check should not download them all."""
    paired, named = _paired(backend, torch), workflows.toolkits(backend)
    newest = {version_key(one)[0]: one for one in named if not paired or one in paired}
    chosen = list(newest.values())[-2:] or [usual_version(backend, torch)]
    if others := [version for version in named if version not in chosen]:
        doubts.append(f"The workflows also name {backend.title} {', '.join(others)}.")
    elif not named:
        doubts.append(f"No workflow names a {backend.title} version: list those that you ship for.")
    return chosen


def _paired(backend: Backend, torch: str | None) -> list[str]:
    return [series(one) for one in torch_pairs().get(torch or "", {}).get(backend.name, ())]


def usual_version(backend: Backend, torch: str | None) -> str:
    usual: str = load_table("drafting")["toolkits"].get(backend.name, backend.versions[-1])
    paired = _paired(backend, torch)
    return usual if not paired or usual in paired else paired[-1]


def choose_archs(
    backend: Backend, version: str, named: Sequence[str], doubts: list[str]
) -> list[str]:
    archs = (arch for spelling in dict.fromkeys(named) for arch in read_archs(spelling))
    ours = [arch.name for arch in archs if arch.backend == backend.name]
    kept = [name for name in ours if has_arch(backend, version, name)]
    if dropped := [name for name in ours if name not in kept]:
        doubts.append(f"{backend.title} {version} has no {', '.join(dropped)}: left out.")
    if not kept:
        doubts.append(f"The {backend.title} targets are a guess: list those that you ship for.")
    return kept or list(load_table("drafting")["archs"].get(backend.name, ()))


def has_arch(backend: Backend, version: str | None, name: str) -> bool:
    return satisfies(version or "0", backend.archs.get(arch_named(name).table_name, "<0"))


def _headers(files: BuildFiles) -> set[str]:
    table, disk = load_table("drafting"), Files()
    passed_over = {*table["other_peoples_folders"], *table["unshipped_folders"]}
    return {
        one.header
        for path in map(Path, files.files)
        if path.suffix in SOURCE_LANGUAGES | HEADER_LANGUAGES and passed_over.isdisjoint(path.parts)
        for one in disk.text(str(files.project / path)).mentions
        if one.header
    }


def _linked(files: BuildFiles, backend: Backend) -> Iterator[str]:
    """Those that the build is told to link, which no source need name."""
    names = {name.lower() for name in re.findall(r"(?:CUDA|roc|hip)::(\w+)", files.text)}
    for listed in re.findall(r"libraries\s*=\s*\[([^]]*)", files.setup):
        names.update(re.findall(r"\w+", listed.lower()))
    names |= {"driver"} if "cuda_driver" in names else set()
    return (name for name in backend.components if name in names and name != "rccl")
