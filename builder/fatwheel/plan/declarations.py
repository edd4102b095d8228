"""Checks of `libraries` and `exclude` that hold whatever the cell."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from fatwheel.backends import BACKENDS, Backend, arch_named
from fatwheel.facts.header_packages import header_packages
from fatwheel.matrix.libraries import Condition, Library, Options
from fatwheel.matrix.model import Matrix
from fatwheel.matrix.problems import Problems, Text, quoted, suggest
from fatwheel.matrix.values import split_range
from fatwheel.plan.files import ProjectFiles


def check_declarations(
    matrix: Matrix, facts: Mapping[str, Backend], files: ProjectFiles, problems: Problems
) -> None:
    archs = {name for table in facts.values() for name in table.archs}
    for targets in matrix.targets.values():
        archs |= {arch_named(name).table_name for target in targets for name in target.archs}
    components = [name for table in facts.values() for name in table.components]
    components += header_packages()
    for rule in matrix.exclude:
        _check_condition(rule, archs, problems)
    for library in matrix.libraries.values():
        for setting in library.settings:
            _check_condition(setting.when, archs, problems)
        for group in library.sources:
            _check_condition(group.when, archs, problems)
            _check_selectors(group.archs, archs, problems)
        _check_generators(library, problems)
        for options in options_of(library):
            check_components(options.uses, components, problems)
            _check_options(options, matrix, problems)
            for folder in (*options.include, *options.system_include):
                files.check_folder(folder)
    for allowance in matrix.allow_unchecked:
        if not (allowance.cell or allowance.header or problems.touches(allowance.place.key)):
            fix = "add `cell:` or `header:`"
            problems.add("missing-key", allowance.place, "this allows nothing", fix)


def options_of(library: Library) -> Iterator[Options]:
    yield library
    yield from library.settings
    yield from library.sources


def _check_generators(library: Library, problems: Problems) -> None:
    for generator in library.generate:
        if not any("{out}" in word for word in generator.command):
            message = "the command does not mention `{out}`, so it would write into the project"
            fix = "pass `{out}` as the folder to write into"
            problems.add("bad-value", generator.place, message, fix)
    for group in library.sources:
        if group.generated and not library.generate and not problems.touches(library.place.key):
            fix = "add `generate:` to the library"
            problems.add("missing-key", group.place, "nothing generates these files", fix)


def _check_condition(condition: Condition, archs: set[str], problems: Problems) -> None:
    if condition.version and not condition.backend and not problems.touches(condition.place.key):
        place = condition.version[0].place
        fix = "add `backend: cuda` or `backend: rocm` beside it"
        problems.add("missing-key", place, "`version` means nothing without `backend`", fix)
    _check_selectors(condition.arch, archs, problems)


def _check_selectors(selectors: tuple[Text, ...], archs: set[str], problems: Problems) -> None:
    for selector in selectors:
        comparison, name = split_range(selector)
        if not comparison and arch_named(name).table_name not in archs:
            message = f"unknown target {quoted(name)}"
            problems.add("unknown-target", selector.place, message, suggest(name, sorted(archs)))


def check_components(names: Iterable[Text], known: Collection[str], problems: Problems) -> None:
    for name in names:
        if name.lower() not in known:
            message = f"unknown component {quoted(name)}"
            problems.add("unknown-component", name.place, message, suggest(name, known))


def _check_options(options: Options, matrix: Matrix, problems: Problems) -> None:
    packages = {library.partition(".")[0] for library in matrix.libraries}
    for name in options.link:
        is_dotted = "." in name and name.partition(".")[0] in packages
        if is_dotted and name not in matrix.libraries and not problems.touches(f"libraries.{name}"):
            message = f"there is no library {quoted(name)} in the matrix"
            problems.add("unknown-library", name.place, message, suggest(name, matrix.libraries))
    for backend in BACKENDS.values():
        for compiler, flags in options.flags.items():
            if compiler == backend.device_flags_key:
                _check_target_flags(flags, backend.device_compiler.target_flags, problems)


def _check_target_flags(
    flags: tuple[Text, ...], banned: tuple[str, ...], problems: Problems
) -> None:
    for flag in flags:
        if flag.partition("=")[0] in banned:
            message = f"{quoted(flag)} names a GPU target behind the plan's back"
            problems.add(
                "target-flag", flag.place, message, "remove it, and list the target in `archs`"
            )
