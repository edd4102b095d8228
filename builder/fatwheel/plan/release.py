"""What `ci:` and `publish:` mean for a plan, and the faults that only show against it."""

from pathlib import Path

from fatwheel.backends import CPU
from fatwheel.core.errors import InputError
from fatwheel.matrix.model import COMBINED
from fatwheel.matrix.problems import Place, Problems, Text, quoted, suggest
from fatwheel.plan.model import Cell, Plan, Wheel
from fatwheel.project.tree import repository_root

OLDEST_PYTHON = "3.11"  # that runs fatwheel
_DEFAULT_ON_PYPI = (COMBINED, CPU.name)


def bad_setting(plan: Plan, place: Place, message: str, fix: str) -> InputError:
    problems = Problems(plan.matrix_label)
    problems.add("bad-value", place, message, fix)
    return problems.as_error()


def repository_of(plan: Plan) -> Path:
    return (repository_root(plan.matrix_file.parent) or plan.matrix_file.parent).resolve()


def deploying_workflow(plan: Plan) -> Path:
    """The one that the release workflow starts to deploy Pages, by its path in the repository."""
    return Path(f".github/workflows/{plan.matrix.ci.prefix}-deploy-index.yml")


def cells_matching(plan: Plan, pattern: Text) -> tuple[Cell, ...]:
    try:
        return plan.select([pattern])
    except InputError as error:
        raise bad_setting(plan, pattern.place, error.message, error.fix) from None


def pypi_wheels(plan: Plan) -> list[Wheel]:
    """For each platform, the wheels of the first preferred variant that it has."""
    preferred = plan.matrix.publish.pypi
    variants = list(dict.fromkeys(wheel.variant for wheel in plan.wheels))
    for name in preferred or ():
        if name.lower() not in variants:
            message = f"no wheel has the variant {quoted(name)}"
            raise bad_setting(plan, name.place, message, suggest(name, variants))
    chosen: dict[str, str] = {}
    for variant in _DEFAULT_ON_PYPI if preferred is None else map(str.lower, preferred):
        for cell in (c for wheel in plan.wheels if wheel.variant == variant for c in wheel.cells):
            chosen.setdefault(cell.platform.name, variant)
    return [
        wheel
        for wheel in plan.wheels
        if any(chosen.get(cell.platform.name) == wheel.variant for cell in wheel.cells)
    ]
