"""Which wheels the cells give, and under which tags."""

from collections.abc import Sequence

from fatwheel.core.errors import UnavailableError
from fatwheel.core.versions import version_key
from fatwheel.facts.torch import torch_requirement
from fatwheel.matrix.model import COMBINED, Matrix
from fatwheel.matrix.problems import Problems
from fatwheel.plan.bindings import oldest_python, oldest_torch, python_of
from fatwheel.plan.model import Cell, Plan, Wheel

PURE_TAG = "py3-none-any"
_ANY_PYTHON = "*-*"  # the project's own backend decides


def plan_wheels(cells: Sequence[Cell], matrix: Matrix, problems: Problems) -> list[Wheel]:
    for cell in cells:
        _check_purity(cell, problems)
    cells = [cell for cell in cells if _gives_wheel(cell, problems)]
    if matrix.wheels == COMBINED:
        return _combined_wheels(cells, problems)
    sharing: dict[tuple[str, str, str | None], list[Cell]] = {}
    for cell in cells:
        sharing.setdefault((cell.variant, *_identity(wheel_tag(cell), cell)), []).append(cell)
    wheels = [
        Wheel(variant, tag, tuple(members), _requirements(members[0]))
        for (variant, tag, _), members in sharing.items()
    ]
    for wheel in wheels:
        _check_collision(wheel, problems)
    return wheels


def obstacle_to_wheel(cell: Cell) -> tuple[str, str] | None:
    """Why a cell gives no wheel on any machine, and what to change."""
    platform = cell.platform
    needs_torch = cell.torch if cell.own_build else cell.toolchain.shared_cxx_runtime
    if cell.built_libraries and not platform.is_driven:
        fix = f"use `native: project`, or for the CPU {platform.name}-mingw"
        return (
            f"fatwheel does not drive MSVC, which `libraries:` would need on {platform.name}",
            fix,
        )
    if cell.has_native_code and needs_torch and not platform.has_torch_wheels:
        fix = f"use `native: project` on {platform.machine}, or keep torch out of this cell"
        return f"torch is built with MSVC, whose C++ {platform.name} cannot link to", fix
    return None


def _gives_wheel(cell: Cell, problems: Problems) -> bool:
    if obstacle := obstacle_to_wheel(cell):
        message, fix = f"{cell.id} gives no wheel: {obstacle[0]}", obstacle[1]
        problems.add("no-wheel", cell.target.place, message, fix, cell.id, "warning")
    return not obstacle


def require_wheel(plan: Plan, cells: Sequence[Cell]) -> None:
    """Beside cells that give one, the plan's warnings name the others."""
    if cells and not plan.wheels_of(cells) and (obstacle := obstacle_to_wheel(cells[0])):
        raise UnavailableError(f"{cells[0].id} gives no wheel: {obstacle[0]}", obstacle[1])


def _identity(tag: str, cell: Cell) -> tuple[str, str | None]:
    return tag, cell.python if tag.startswith(_ANY_PYTHON) else None


def _combined_wheels(cells: Sequence[Cell], problems: Problems) -> list[Wheel]:
    together: dict[tuple[str, str | None], list[Cell]] = {}
    for cell in cells:
        together.setdefault((cell.platform.name, cell.python), []).append(cell)
    sharing: dict[tuple[str, str | None], list[Cell]] = {}
    for members in together.values():
        _check_combination(members, problems)
        tags = [wheel_tag(cell).rpartition("-") for cell in members if cell.has_native_code]
        tag = f"{narrowest_python_tag([t[0] for t in tags])}-{tags[0][2]}" if tags else PURE_TAG
        earlier = sharing.setdefault(_identity(tag, members[0]), [])
        if earlier and tags:
            message = f"{earlier[0].id} and {members[0].id} would both be in a {tag} wheel"
            fix = "drop the `python` axis: these libraries do not depend on the Python version"
            problems.add("name-collision", members[0].target.place, message, fix)
        earlier += members
    return [
        Wheel(COMBINED, tag, tuple(some), tuple(dict.fromkeys(sum(map(_requirements, some), ()))))
        for (tag, _), some in sharing.items()
    ]


def _check_combination(cells: Sequence[Cell], problems: Problems) -> None:
    native = [cell for cell in cells if cell.has_native_code]
    owners: dict[str, Cell] = {}
    for cell in native:
        first, policy = native[0], wheel_tag(cell).rpartition("-")[2]
        if cell.torch != first.torch and cell.torch and first.torch:
            message = f"one wheel cannot be for torch {first.torch} and for torch {cell.torch}"
            problems.add("name-collision", cell.target.place, message, "keep one version of torch")
        elif not wheel_tag(first).endswith(policy):
            message = f"{first.id} and {cell.id} share a wheel, and differ in its platform tag"
            fix = "give them the same `manylinux` or `min-macos`"
            problems.add("name-collision", cell.target.place, message, fix)
        for library in cell.built_libraries:
            if (other := owners.setdefault(library.path.lower(), cell)) is not cell:
                message = f"{other.id} and {cell.id} would both put {library.path} into one wheel"
                fix = "give the library a `filename:` with {backend} and {version}"
                problems.add("name-collision", library.declared.place, message, fix)


def narrowest_python_tag(tags: Sequence[str]) -> str:
    """Of py3-none, cp310-abi3 and cp312-cp312, the last."""

    def narrowness(tag: str) -> tuple[bool, bool, int]:
        python, _, abi = tag.partition("-")
        return abi not in ("none", "abi3"), abi != "none", int(f"0{python[3:]}")

    return max(tags, key=narrowness)


def wheel_tag(cell: Cell) -> str:
    if not cell.has_native_code:
        return PURE_TAG
    spec = cell.toolchain
    return f"{_python_tag(cell)}-{cell.platform.wheel_tag(spec.manylinux, spec.min_os_version)}"


def _python_tag(cell: Cell) -> str:
    if cell.own_build:
        return _ANY_PYTHON
    floors = [oldest_python(cell, v.declared) for v in cell.built_libraries if v.is_module]
    if not floors:
        return "py3-none"
    if all(floors):
        return f"cp{max(map(str, floors), key=version_key).replace('.', '')}-abi3"
    return tag_of_one_python(python_of(cell))


def tag_of_one_python(python: str) -> str:
    abi = f"cp{python.replace('.', '')}"
    return f"{abi.removesuffix('t')}-{abi}"


def _requirements(cell: Cell) -> tuple[str, ...]:
    floors = [oldest_torch(cell, v.declared) for v in cell.built_libraries if v.kind == "torch"]
    torch = []
    if floors and all(floors):
        torch = [f"torch>={max(map(str, floors), key=version_key)}"]
    elif floors and cell.torch:
        torch = [torch_requirement(cell.torch)]
    return (*torch, *map(str, cell.target.requires))


def _check_purity(cell: Cell, problems: Problems) -> None:
    if cell.target.pure and cell.built_libraries:
        group = next(g for g in cell.built_libraries[0].groups if g.declared.build)
        message = (
            f"the target is `pure`, but {group.files[0]} would make its wheel platform-specific"
        )
        fix = "keep the group out of these cells with `when:`"
        problems.add("not-pure", group.declared.place, message, fix, cell.id)


def _check_collision(wheel: Wheel, problems: Problems) -> None:
    first, *others = wheel.cells
    for cell in others:
        if not wheel.is_pure or _requirements(cell) != wheel.requires:
            message = (
                f"{first.id} and {cell.id} would both be the +{wheel.variant} {wheel.tag} wheel"
            )
            fix = "exclude one of them"
            if cell.python != first.python:
                fix = "drop the `python` axis: these libraries do not depend on the Python version"
            problems.add("name-collision", cell.target.place, message, fix)
