"""Spreads wheels over jobs. A job is one row of a workflow's `strategy.matrix`."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from fatwheel.facts.tables import load_table
from fatwheel.matrix.settings import GpuSmoke
from fatwheel.plan.model import Cell, Plan, Wheel
from fatwheel.plan.own_build import filled
from fatwheel.plan.release import bad_setting, cells_matching
from fatwheel.platforms import DEFAULT_PLATFORM
from fatwheel.smoke.runtime import stage_without_gpu

Row = dict[str, object]


@dataclass(frozen=True)
class Machine:
    labels: tuple[str, ...]
    image: str | None = None
    options: str = ""


@dataclass(frozen=True)
class Job:
    machine: Machine
    cells: Sequence[Cell]  # one for each wheel

    @property
    def name(self) -> str:
        first, *others = self.cells
        return f"{first.id}+{len(others)}" if others else first.id

    def row(self) -> Row:
        first = self.cells[0]
        row: Row = {
            "name": self.name,
            "runner": list(self.machine.labels),
            "cells": " ".join(cell.id for cell in self.cells),
            "toolchain": f"{first.backend}{first.version or ''}-{first.platform.name}",
        }
        if pythons := {cell.toolchain.python for cell in self.cells} - {None}:
            row["pythons"] = " ".join(sorted(map(str, pythons)))
        if self.machine.image:
            row |= {"image": self.machine.image, "options": self.machine.options}
        return row


@dataclass(frozen=True)
class Jobs:
    build: list[Row]
    gpu: list[Row]


def needs_windows(cell: Cell) -> bool:
    """Also to be checked, so its build job does that."""
    return bool(cell.own_build) and not cell.platform.is_driven


def general_runner(plan: Plan) -> tuple[str, ...]:
    return plan.matrix.ci.runner or (hosted_runner(DEFAULT_PLATFORM),)


def plan_jobs(plan: Plan, wheels: Sequence[Wheel], *, pull_request: bool = False) -> Jobs:
    runners = {
        cell.id: labels
        for pattern, labels in reversed(list(plan.matrix.ci.runners.items()))
        for cell in cells_matching(plan, pattern)
    }
    firsts = [(w, next(filter(needs_windows, w.cells), w.cells[0])) for w in wheels]
    builders = [(_builder(plan, w, cell, runners.get(cell.id)), cell) for w, cell in firsts]
    building = list(_sharded(plan, builders))
    held = [[c for w in plan.wheels_of(job.cells) for c in w.cells] for job in building]
    pairs = list(zip(building, held, strict=True))
    build = [job.row() | _for_building(cells) for job, cells in pairs]
    built_by = {cell.id: job.name for job, cells in pairs for cell in cells}
    wanted = [test for test in plan.matrix.ci.gpu_smoke if test.pull_requests or not pull_request]
    testers = [pair for test in wanted for pair in _testers(plan, test, wheels)]
    gpu = [
        job.row() | {"artifacts": _any_of(built_by[cell.id] for cell in job.cells)}
        for job in _sharded(plan, testers)
    ]
    return Jobs(build, gpu)


def _for_building(cells: Sequence[Cell]) -> Row:
    row: Row = {"stage": stage_without_gpu(cells)}
    if any(c.has_native_code and c.platform.builder != c.platform.machine for c in cells):
        row["wine"] = True
    if unchecked := [cell.id for cell in cells if needs_windows(cell)]:
        row["check"] = " ".join(unchecked)
    return row


def _builder(plan: Plan, wheel: Wheel, cell: Cell, labels: tuple[str, ...] | None) -> Machine:
    """As a rule the wheel's own platform, so that the smoke test runs it natively."""
    platform = cell.platform.builder
    if (wheel.is_pure and not needs_windows(cell)) or platform == DEFAULT_PLATFORM:
        return Machine(labels or general_runner(plan))
    return Machine(labels or (hosted_runner(platform),))


def _testers(plan: Plan, test: GpuSmoke, wheels: Sequence[Wheel]) -> Iterator[tuple[Machine, Cell]]:
    wanted = {cell.id for pattern in test.cells for cell in cells_matching(plan, pattern)}
    if not test.runner:
        raise bad_setting(plan, test.place, "`runner` has no label", "name the GPU machine's")
    firsts = (next((c for c in wheel.cells if c.id in wanted), None) for wheel in wheels)
    for cell in filter(None, firsts):
        facts = cell.backend.container
        if facts is None:
            raise bad_setting(plan, test.place, f"{cell.id} runs on no GPU", "narrow `cells`")
        image = test.image and filled(test.image, cell)
        yield Machine(test.runner, image, facts.gpu_options if image else ""), cell


def _sharded(plan: Plan, work: Sequence[tuple[Machine, Cell]]) -> Iterator[Job]:
    """Cells that are neighbours in the plan share a toolchain, so they share a job."""
    groups: dict[Machine, list[Cell]] = {}
    for machine, cell in work:
        groups.setdefault(machine, []).append(cell)
    size = _cells_per_job(plan, [len(cells) for cells in groups.values()])
    for machine, cells in groups.items():
        yield from (
            Job(machine, cells[start : start + size]) for start in range(0, len(cells), size)
        )


def _cells_per_job(plan: Plan, counts: Sequence[int]) -> int:
    settings, most = plan.matrix.ci, load_table("ci")["jobs_per_matrix"]
    if not max(len(counts), 1) <= settings.max_jobs <= most:
        message = f"`max-jobs` is {settings.max_jobs}"
        fix = f"use at least one for each kind of runner ({len(counts)}), and at most {most}"
        raise bad_setting(plan, settings.place, message, fix)
    size = 1
    while sum(math.ceil(count / size) for count in counts) > settings.max_jobs:
        size += 1
    return size


def _any_of(names: Iterable[str]) -> str:
    """As a glob for download-artifact."""
    distinct = list(dict.fromkeys(names))
    return distinct[0] if len(distinct) == 1 else "{" + ",".join(distinct) + "}"


def hosted_runner(platform: str) -> str:
    return str(load_table("ci")["runners"][platform])
