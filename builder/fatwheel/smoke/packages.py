"""The packages that a wheel and its tests need, fetched once and linked into each environment."""

from collections.abc import Iterable, Iterator, Sequence
from importlib import metadata
from pathlib import Path
from platform import machine

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from fatwheel.audit.expected import Toolkit
from fatwheel.audit.index import Index, Target
from fatwheel.core.errors import InputError, UnavailableError
from fatwheel.core.findings import Finding, Severity
from fatwheel.core.versions import series
from fatwheel.platforms import PLATFORMS, THIS_SYSTEM, host_platform_name
from fatwheel.provision.contents import RECEIPTS
from fatwheel.provision.python_env import run_pip
from fatwheel.provision.store import Store
from fatwheel.provision.torch import installed_torch, read_torch
from fatwheel.provision.wheels import platform_options, python_options
from fatwheel.smoke.interpreter import Interpreter


def applicable(texts: Iterable[str], interpreter: Interpreter) -> list[Requirement]:
    """The requirements whose markers hold for the interpreter, without those markers."""
    facts = {"extra": ""}
    if interpreter.emulated:
        facts |= interpreter.emulated.markers_for(interpreter.version)
    elif not interpreter.is_running:
        facts |= THIS_SYSTEM.markers_for(interpreter.version, machine())
    try:
        requirements = [Requirement(text) for text in texts]
    except InvalidRequirement as error:
        raise InputError(f"a requirement is not valid: {error}", "mend it") from error
    kept = [one for one in requirements if not one.marker or one.marker.evaluate(facts)]
    for requirement in kept:
        requirement.marker = None
    return kept


def pip_options(interpreter: Interpreter) -> list[str]:
    """The start of an install for the interpreter. pip runs under Wine, but never under qemu."""
    install = ["install", "--disable-pip-version-check", "--no-warn-conflicts"]
    if interpreter.wine or not interpreter.emulated:
        return (
            install if interpreter.is_running else ["--python", str(interpreter.program), *install]
        )
    platforms = platform_options(interpreter.emulated)
    return [*install, *python_options(interpreter.version), "--only-binary=:all:", *platforms]


def package_entries(
    requirements: Sequence[Requirement],
    interpreter: Interpreter,
    toolkit: Toolkit | None,
    store: Store,
    *,
    isolated: bool,
) -> list[Path]:
    """The files and folders that must appear in site-packages. The first of a name counts."""
    if not isolated and not interpreter.is_running:
        raise UnavailableError("the wheel is not for this Python", "run without --no-isolation")
    borrowed = [
        one
        for one in requirements
        if not isolated or _is_installed_torch(one, interpreter, toolkit)
    ]
    rest = [one for one in requirements if one not in borrowed]
    return [*_installed(borrowed), *(_fetched(rest, interpreter, toolkit, store) if rest else ())]


def _is_installed_torch(wanted: Requirement, python: Interpreter, toolkit: Toolkit | None) -> bool:
    """torch weighs gigabytes, so the one at hand serves if it fits."""
    torch = installed_torch() if wanted.name == "torch" and python.is_running else None
    if not torch or not torch.meets(wanted.specifier):
        return False
    if not toolkit or not toolkit.backend.has_sdk:
        return True
    same_version = f"{torch.toolkit}.".startswith(f"{series(toolkit.version or '')}.")
    return torch.backend == toolkit.backend and (same_version or not toolkit.version)


def _installed(requirements: Sequence[Requirement]) -> Iterator[Path]:
    pending, seen = list(requirements), set()
    for wanted in pending:
        try:
            found = metadata.distribution(wanted.name)
        except metadata.PackageNotFoundError as error:
            fix = "install it, or run without --no-isolation"
            raise UnavailableError(f"{wanted.name} is not installed", fix) from error
        if wanted in requirements and not wanted.specifier.contains(
            found.version, prereleases=True
        ):
            fix = "install that, or run without --no-isolation"
            raise UnavailableError(f"{wanted} is needed, and {found.version} is installed", fix)
        if (key := (canonicalize_name(wanted.name), frozenset(wanted.extras))) not in seen:
            seen.add(key)
            pending += _needs_of(found, wanted.extras)
            tops = {file.parts[0] for file in found.files or ()} - {"..", "__pycache__"}
            yield from (Path(str(found.locate_file(top))) for top in sorted(tops))


def _needs_of(package: metadata.Distribution, extras: Iterable[str]) -> Iterator[Requirement]:
    for one in map(Requirement, package.requires or ()):
        if not one.marker or any(one.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            yield one


def _fetched(
    requirements: Sequence[Requirement], python: Interpreter, toolkit: Toolkit | None, store: Store
) -> list[Path]:
    wanted, options = sorted(map(str, requirements)), pip_options(python)
    if not (named := [one for one in requirements if one.name == "torch"]):
        folder = _install(wanted, options, python, store)
        torch = toolkit_of_torch(folder)  # that another requirement has brought
        named = [Requirement("torch")] if torch and misfit(torch, toolkit) else []
    if named:
        pin, index = _fitting_torch(named, python, toolkit, store.offline)
        folder = _install([*wanted, *pin], [*options, *index], python, store)
    return [entry for entry in sorted(folder.iterdir()) if entry.name != RECEIPTS]


def _install(wanted: list[str], options: list[str], python: Interpreter, store: Store) -> Path:
    def install(folder: Path) -> None:
        run_pip([*options, "--no-compile", "--target", str(folder)], wanted, offline=store.offline)

    return store.derive("smoke-packages", (wanted, options, python.version), install)


def _fitting_torch(
    named: Sequence[Requirement], python: Interpreter, toolkit: Toolkit | None, offline: bool
) -> tuple[list[str], list[str]]:
    """A requirement and pip's options. Unpinned, pip takes the newest torch of any index."""
    wanted = Requirement("torch" + ",".join(str(s) for one in named for s in one.specifier))
    if not toolkit or not (url := toolkit.torch_index(str(wanted))):
        return [], []
    platform = python.emulated or PLATFORMS[host_platform_name()]
    try:
        wheels = Index(url, offline=offline).wheels(wanted, Target.of(platform, python.version))
        reason = f"{url} has no {wanted} for Python {python.version}"
    except UnavailableError as error:
        wheels, reason = [], f"{url}: {error.message}"
    if wheels:
        return [f"torch=={wheels[-1].version}"], [f"--extra-index-url={url}"]
    if toolkit.backend.has_default_torch or not toolkit.backend.has_sdk:
        return [], []
    message = f"there is no torch for {toolkit} to test with: {reason}"
    fix = "install one, or name a mirror of PyTorch's indexes in FATWHEEL_TORCH_INDEX"
    raise UnavailableError(message, fix, [Finding("wrong-torch", message, fix)])


def toolkit_of_torch(site: Path) -> Toolkit | None:
    """Of the torch in that folder, if there is one."""
    torch = read_torch(site / "torch", needs_headers=False)
    return Toolkit(torch.backend, torch.toolkit) if torch else None


def misfit(torch: Toolkit, toolkit: Toolkit | None) -> Severity | None:
    """A CPU wheel takes any torch."""
    if not toolkit or not toolkit.backend.has_sdk:
        return None
    if torch.backend != toolkit.backend:
        return "error"
    majors = {one.backend.runtime_major(one.version) for one in (torch, toolkit) if one.version}
    return "warning" if len(majors) > 1 else None
