"""The keys below `audit:`, `smoke:`, `check:`, `ci:`, `publish:` and `facts:`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from fatwheel.core.findings import Finding
from fatwheel.core.globs import matches
from fatwheel.core.rules import rules_of
from fatwheel.matrix.problems import Place, Problems, Text
from fatwheel.matrix.readers import (
    EMPTY,
    REQUIRED,
    Arguments,
    Boolean,
    Choice,
    Integer,
    ListOf,
    MapOf,
    Pattern,
    Record,
    String,
    key,
    not_valid,
    words,
)
from fatwheel.matrix.values import (
    PLAIN_NAME,
    TORCH_VERSION,
    VERSION,
    VERSION_CONDITION,
    Archs,
    InnerPath,
    PythonVersion,
)

SIZE_EXAMPLE = "a size such as 100MB or 1.5GiB"
# A missing target for a --gpu is an answer, and no fault to accept.
RULES = sorted(rules_of("audit", "declared").keys() - {"unsupported-gpu"})
URL_PATTERN = r"https?://[^\s/@?#]+(/[^\s?#]*)?"
_URL = Pattern(URL_PATTERN, "an http or https address with no password, query or fragment")
_LABELS = ListOf(Pattern(r"[\w.:=/@+ -]+", "a runner label, such as ubuntu-24.04"))
_CRON = Pattern(r"off|[\w*/,-]+( [\w*/,-]+){4}", 'five cron fields, such as "17 3 * * *", or off')


def read_size(text: str) -> int | None:
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) ?(?:([kmg])(i?))?b?", text.strip().lower())
    if not match:
        return None
    power = " kmg".index(match[2] or " ")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


class _Size(String):
    def convert(self, text: Text, problems: Problems) -> int | None:
        if (size := read_size(text)) is None:
            not_valid(text, problems, SIZE_EXAMPLE)
        return size


@dataclass(frozen=True, kw_only=True)
class AuditSettings:
    """Settings of `audit`, which `build` applies too."""

    place: Place = Place()
    max_size: int | None = key(_Size(), f"the budget of each file: {SIZE_EXAMPLE}")
    allow: tuple[Text, ...] = key(
        words(Choice("rule", RULES)), "rules whose errors count as warnings", ()
    )


@dataclass(frozen=True, kw_only=True)
class SmokeSettings:
    """Settings of `smoke`. In a command, `{project}` stands for the project's folder."""

    place: Place = Place()
    command: tuple[Text, ...] = key(Arguments(), "tests the installed wheel, with no GPU", ())
    requires: tuple[Text, ...] = key(ListOf(String()), "packages that the commands need", ())
    gpu_command: tuple[Text, ...] = key(
        Arguments(), "runs where there is a GPU, and must fail unless it used one", ()
    )
    gpu_requires: tuple[Text, ...] = key(ListOf(String()), "more packages for `gpu-command`", ())
    timeout: int = key(Integer(), "seconds that each step may take", 600)


class _SilenceableRule(Choice):
    def convert(self, text: Text, problems: Problems) -> Text | None:
        if text in rules_of("breaks", "unchecked"):
            message = f"`{text}` cannot be silenced: the cell would pass, and might not build"
            fix = "keep the file out of those cells with `when:`, or use `allow-unchecked`"
            problems.add("bad-value", text.place, message, fix)
            return None
        name: Text | None = super().convert(text, problems)
        return name


@dataclass(frozen=True, kw_only=True)
class Silence:
    """Silences rules, everywhere or in some files and cells."""

    place: Place
    rule: tuple[Text, ...] = key(
        words(_SilenceableRule("rule", rules_of("silenceable"))), "one rule, or a list", REQUIRED
    )
    files: tuple[Text, ...] = key(ListOf(InnerPath()), "only in these files, folders or globs", ())
    cell: tuple[Text, ...] = key(ListOf(String()), "only in these cells, by id or glob", ())

    def covers(self, finding: Finding) -> bool:
        files = [
            form for glob in self.files for form in (glob, f"{glob}/*", glob.replace("**/", ""))
        ]
        cells = [glob.lower() for glob in self.cell]
        return (
            finding.rule in self.rule
            and matches(finding.file or "", files or ["*"])
            and all(matches(cell, cells or ["*"]) for cell in finding.cells or [""])
        )


@dataclass(frozen=True, kw_only=True)
class CheckSettings:
    """Settings of the gate."""

    place: Place = Place()
    ignore: tuple[Silence, ...] = key(
        ListOf(Record(Silence, shorthand="rule")), "rules to silence", ()
    )


@dataclass(frozen=True, kw_only=True)
class GpuSmoke:
    """Jobs that run `smoke --require-gpu` on your own machines."""

    place: Place
    cells: tuple[Text, ...] = key(words(String()), "cell ids or globs", REQUIRED)
    runner: tuple[Text, ...] = key(_LABELS, "the labels of a runner with such a GPU", REQUIRED)
    image: Text | None = key(String(), "a container to run in; `{version}` stands for the cell's")
    pull_requests: bool = key(Boolean(), "run for pull requests too, but never for forks", False)


@dataclass(frozen=True, kw_only=True)
class CiSettings:
    """Settings of the generated workflows."""

    place: Place = Place()
    install: Text | None = key(
        String(), "where fatwheel is installed from: a git URL, a wheel's URL or a path"
    )
    python: str = key(PythonVersion(), "the Python that runs fatwheel", "3.12")
    runner: tuple[Text, ...] = key(_LABELS, "labels for the jobs that build no cell", ())
    runners: Mapping[Text, tuple[Text, ...]] = key(
        MapOf(String(), _LABELS), "labels by cell glob; the first match counts", EMPTY
    )
    gpu_smoke: tuple[GpuSmoke, ...] = key(ListOf(Record(GpuSmoke)), "tests on real GPUs", ())
    max_jobs: int = key(Integer(), "beyond this many build jobs, cells share them", 256)
    rebuild_on: tuple[Text, ...] = key(
        ListOf(InnerPath("the repository")),
        "files, folders or globs of the repository whose change reaches every cell",
        (),
    )
    nightly: str = key(_CRON, "when the nightly runs, in UTC, or `off`", "17 3 * * *")
    tags: tuple[Text, ...] = key(ListOf(String()), "the tags that release; default `v*`", ())
    pages: bool = key(
        Boolean(), "deploy the indexes as the repository's whole GitHub Pages site", True
    )
    attest: bool | None = key(
        Boolean(), "sign the build provenance of a release; default: if the repository is public"
    )
    environment: str = key(PLAIN_NAME, "the GitHub environment that PyPI trusts", "pypi")
    templates: Text | None = key(
        InnerPath("the matrix's folder"), "a folder of templates that replace or extend fatwheel's"
    )
    prefix: str = key(
        Pattern(r"[a-z0-9_]+", "lower-case letters, digits and _"),
        "starts the generated files' names",
        "fatwheel",
    )


@dataclass(frozen=True, kw_only=True)
class PublishSettings:
    """Settings of `publish`."""

    place: Place = Place()
    pypi: tuple[Text, ...] | None = key(
        words(PLAIN_NAME),
        "variants by preference: each platform's first goes to PyPI; default `cpu`, `[]` for none",
    )
    pypi_limit: int = key(Integer(), "the largest file that PyPI takes from you, in MiB", 100)
    repository_url: Text | None = key(_URL, "where to upload in place of PyPI")
    check_url: Text | None = key(
        _URL, "the simple index of that repository; default `<repository-url>/simple`"
    )
    files: str = key(
        Choice("destination", ("index", "github-release")),
        "where the indexes' wheels are kept: `index` or `github-release`",
        "index",
    )
    index_url: Text | None = key(
        _URL, "where the indexes are served; earlier releases are read there"
    )


@dataclass(frozen=True, kw_only=True)
class ComponentFacts:
    """An SDK component that `uses` can then name."""

    place: Place
    versions: str = key(VERSION_CONDITION, "the toolkit versions that have it; default all", "")
    headers: tuple[Text, ...] = key(ListOf(String()), "its headers, such as `rccl/*`", ())
    libraries: tuple[Text, ...] = key(words(PLAIN_NAME), "what to link, as given to `-l`", ())
    symbols: tuple[Text, ...] = key(words(PLAIN_NAME), "prefixes of the symbols it defines", ())
    requires: tuple[Text, ...] = key(words(PLAIN_NAME), "components that it needs", ())
    archs: tuple[Text, ...] = key(words(Archs()), "the only targets that it supports", ())
    packages: Mapping[str, tuple[Text, ...]] = key(
        MapOf(PLAIN_NAME, words(PLAIN_NAME)), "its packages, by package source", EMPTY
    )


@dataclass(frozen=True, kw_only=True)
class ExtraFacts:
    """Additions to one backend's tables. They win over the built-in rows."""

    place: Place
    versions: tuple[Text, ...] = key(words(VERSION), "more toolkit series to treat as known", ())
    archs: Mapping[tuple[Text, ...], Text] = key(
        MapOf(Archs(), VERSION_CONDITION), 'targets and their toolkits: `{gfx950: ">=6.4"}`', EMPTY
    )
    components: Mapping[Text, ComponentFacts] = key(
        MapOf(PLAIN_NAME, Record(ComponentFacts)), "more components, by name", EMPTY
    )
    newest_gcc: Mapping[Text, int] = key(
        MapOf(VERSION_CONDITION, Integer()), "the newest gcc, by toolkit version", EMPTY
    )
    torch: Mapping[Text, tuple[Text, ...]] = key(
        MapOf(TORCH_VERSION, words(VERSION)), "more toolkit versions, by torch series", EMPTY
    )
