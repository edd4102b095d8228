"""ROCm from Debian or AMD, through an apt that needs no root and leaves the machine's lists alone.

apt verifies each index against the repository's key, and the index gives each archive's hash.
"""

import fnmatch
import os
import platform
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, cmp_to_key
from pathlib import Path
from typing import Any

from fatwheel.backends import BACKENDS
from fatwheel.core import process
from fatwheel.core.errors import InputError, UnavailableError
from fatwheel.core.globs import matches
from fatwheel.core.versions import VERSION_PATTERN, series, version_key
from fatwheel.facts.tables import by_version
from fatwheel.provision.cache import digest, exclusive, failure
from fatwheel.provision.channels import CHECK_NETWORK, GoneError, Source
from fatwheel.provision.host import run
from fatwheel.provision.packages import Package, Request, closure
from fatwheel.provision.store import Store

_HELPER = "/usr/lib/apt/apt-helper"
# The cache is private to the user, where apt's own account could not write.
_OPTIONS = ("-oAPT::Sandbox::User=root", "-oAcquire::Retries=2")
_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_SUITES = ("experimental", "unstable", "testing", "stable")  # the newest packages first
_OTHER_WAYS = "set FATWHEEL_ROCM_SOURCE=amd for AMD's repository, or install ROCm and set ROCM_HOME"
_HIGHEST_PATCH = 9
_INSTALL_IT = "install that ROCm yourself, with AMD's packages or pip SDK, and set ROCM_HOME"


class Index:
    """The packages of one suite.

    A stanza is read only when it is asked for. On a Debian suite of 77,000 that takes 0.4 s, where
    python-debian, which is also under the GPL, takes 0.2 ms for each of them.
    """

    def __init__(self, text: str, channel: str) -> None:
        self._channel = channel
        self._stanzas: dict[str, list[str]] = {}
        for stanza in text.split("\n\n"):
            if name := _field(stanza, "Package"):
                self._stanzas.setdefault(name, []).append(stanza)

    def find(self, pattern: str) -> list[Package]:
        """Every version of every package whose name matches, the newest first."""
        names = fnmatch.filter(self._stanzas, pattern) if "*" in pattern else [pattern]
        found = [self._package(stanza) for name in names for stanza in self._stanzas.get(name, ())]
        return sorted(found, key=cmp_to_key(_newer_first))

    def of_release(self, release: str) -> "Index":
        """Of a suite that holds several."""
        stanzas = (text for each in self._stanzas.values() for text in each)
        pattern = rf"{re.escape(release)}\b"
        kept = [text for text in stanzas if re.match(pattern, _field(text, "Version"))]
        return Index("\n\n".join(kept), release)

    def dependencies(self, package: Package) -> list[str]:
        """The first of each set of alternatives. Empty for a package of another suite."""
        stanzas = self._stanzas.get(package.name, ())
        stanza = next((text for text in stanzas if package.sha256 in text), "")
        return re.findall(r"(?:^|,)\s*([a-z0-9][a-z0-9.+-]*)", _field(stanza, "Depends"))

    def _package(self, stanza: str) -> Package:
        return Package(
            name=_field(stanza, "Package"),
            version=_field(stanza, "Version"),
            channel=self._channel,
            file=_field(stanza, "Filename").removeprefix("./"),
            sha256=_field(stanza, "SHA256"),
            size=int(_field(stanza, "Size")),
        )


class AptSource(Source):
    sdk = ("ROCm", "ROCM_HOME")  # and the variable that names an installed one

    def __init__(self, cache: Path) -> None:
        sdk, variable = self.sdk
        if not (shutil.which("apt-get") and shutil.which("dpkg-deb") and Path(_HELPER).exists()):
            raise UnavailableError(
                f"fatwheel downloads {sdk} with apt-get and dpkg-deb, which this machine lacks",
                f"install them, or install {sdk} and set {variable}",
            )
        super().__init__(cache)
        self._indexes: dict[tuple[str, str], Index] = {}

    def settings(self) -> dict[str, object]:
        return {}

    def index(self, url: str, suite: str, keyring: Path, channel: str) -> Index:
        if (url, suite) not in self._indexes:
            state = self.cache / "indexes" / f"apt-{digest(url, suite)}"
            with exclusive(self.cache, state.name):
                text = _update(state, f"{url} {suite}", keyring, self.settings())
            self._indexes[url, suite] = Index(text, channel)
        return self._indexes[url, suite]

    def with_dependencies(
        self, request: Request, wanted: list[Package], indexes: Sequence[Index]
    ) -> list[Package]:
        """Add what these need and the indexes have, taking each from the first that has it."""
        chosen = {package.name: package for package in wanted}

        def needs(name: str) -> Iterator[str]:
            for needed in (n for index in indexes for n in index.dependencies(chosen[name])):
                offers = (package for index in indexes for package in index.find(needed))
                if not matches(needed, request.skip) and (found := next(offers, None)):
                    yield chosen.setdefault(needed, found).name

        return [chosen[name] for name in closure(list(chosen), needs)]

    def unpack(self, request: Request, archives: Sequence[Path], stage: Path, final: Path) -> None:
        for archive in archives:
            run(["dpkg-deb", "--extract", archive, stage], f"unpack {archive.name}", "try again")


def fetch(url: str, target: Path) -> bool:
    """Download with apt's own proxies, credentials and transports. False if it is not there."""
    command: process.Command = [_HELPER, *_OPTIONS, "download-file", url, target]
    done = process.run(command, env={**os.environ, "LC_ALL": "C"})
    if done.status and not re.search(r"\b404 +\w|File not found", done.stderr):
        raise failure(f"download {url}", done.stderr or done.stdout, CHECK_NETWORK)
    return not done.status


def _update(state: Path, suite: str, keyring: Path, more: Mapping[str, object]) -> str:
    for folder in ("lists/partial", "keys", "empty"):
        (state / folder).mkdir(parents=True, exist_ok=True)
    shutil.copyfile(keyring, state / "keys" / f"key{keyring.suffix}")
    (state / "sources.list").write_text(f"deb [arch=amd64] {suite} main\n", encoding="utf-8")
    (state / "apt.conf").write_text(_private_configuration(state, more), encoding="utf-8")
    private: list[str | Path] = ["apt-get", "-c", state / "apt.conf", *_OPTIONS]
    doing = f"read the index of {suite}"
    run([*private, "update"], doing, CHECK_NETWORK)
    listing = [*private, "indextargets", "--format=$(FILENAME)", "Identifier: Packages"]
    lists = run(listing, doing, CHECK_NETWORK).splitlines()
    return run([_HELPER, "cat-file", *lists], doing, CHECK_NETWORK)


def _private_configuration(state: Path, more: Mapping[str, object]) -> str:
    settings: Mapping[str, object] = {
        "Dir::Etc::SourceList": state / "sources.list",
        "Dir::Etc::SourceParts": state / "empty",
        "Dir::Etc::PreferencesParts": state / "empty",
        "Dir::Etc::Trusted": state / "empty" / "trusted.gpg",
        "Dir::Etc::TrustedParts": state / "keys",  # this repository's key, and no other
        "Dir::State::Lists": state / "lists",
        "Dir::State::status": os.devnull,
        "Dir::Cache": state,
        "Dir::Cache::pkgcache": "",
        "Dir::Cache::srcpkgcache": "",
        "Acquire::Languages": "none",
        "Acquire::PDiffs": "false",
        "Acquire::AllowReleaseInfoChange": "true",  # "testing" gets a new code name now and then
        "Acquire::AllowInsecureRepositories": "false",
        "APT::Update::Error-Mode": "any",
        **more,
    }
    # The machine's hooks are meant for its own lists.
    unwanted = ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success")
    lines = [f"#clear APT::Update::{hook};" for hook in unwanted]
    return "\n".join([*lines, *(f'{key} "{value}";' for key, value in settings.items()), ""])


def _field(stanza: str, name: str) -> str:
    found = re.search(rf"^{name}: *(.*)", stanza, re.MULTILINE)
    return found[1] if found else ""


class Debian(AptSource):
    """From the mirror that this machine already uses."""

    def resolve(self, request: Request) -> Iterable[Package]:
        first, *others = request.wants
        wanted = [self._pick(first, request.version)]
        wanted += [self._pick(name, series(request.version)) for name in others]
        if "*" in request.skip:
            return wanted
        suites = [package.channel for package in wanted]
        suites += ["unstable"] if "experimental" in suites else []  # which builds on it
        return self.with_dependencies(request, wanted, [*map(self._index, dict.fromkeys(suites))])

    def download(self, package: Package, target: Path) -> None:
        if not fetch(f"{self._mirror}/{package.file}", target):
            raise GoneError(package, "Debian")

    def _pick(self, pattern: str, version: str) -> Package:
        any_version = pattern in BACKENDS["rocm"].data["debian_any_version"]
        offered = []
        for package in self._offers(pattern, _SUITES[:2] if any_version else _SUITES):
            if f"{package.upstream_version}.".startswith(f"{version}."):
                return package
            offered.append(package)
        if offered and any_version:
            newer = [p for p in offered if version_key(p.upstream_version) > version_key(version)]
            return newer[-1] if newer else offered[0]
        versions = ", ".join(dict.fromkeys(p.upstream_version for p in offered)) or "none"
        raise UnavailableError(
            f"Debian has no {pattern} for ROCm {version} (it has: {versions})", _OTHER_WAYS
        )

    def _offers(self, pattern: str, suites: Iterable[str]) -> Iterator[Package]:
        for suite in suites:
            yield from self._index(suite).find(pattern)

    def _index(self, suite: str) -> Index:
        return self.index(self._mirror, suite, _KEYRING, channel=suite)

    @cached_property
    def _mirror(self) -> str:
        return _configured_mirror()


def _configured_mirror() -> str:
    """The address from which the machine takes its own release, as opposed to its updates."""
    release = platform.freedesktop_os_release()
    own_suites = {release.get("VERSION_CODENAME"), "sid", *_SUITES}
    fields = "$(RELEASE) $(COMPONENT) $(REPO_URI)"
    command = ["apt-get", "indextargets", "--no-release-info", "--format", fields]
    rows = [line.split() for line in run(command, "list apt's sources", _OTHER_WAYS).splitlines()]
    urls = [row[2] for row in rows if len(row) == 3 and row[0] in own_suites and row[1] == "main"]
    if release.get("ID") != "debian" or not urls or not _KEYRING.exists():
        raise UnavailableError("this machine's apt sources name no Debian mirror", _OTHER_WAYS)
    # A third party's repository may be named after the release too.
    return min(urls, key=lambda url: "debian" not in url.rstrip("/").rpartition("/")[2]).rstrip("/")


class Amd(AptSource):
    """From the repository that rocm.toml names for the version. A channel is a release."""

    def __init__(self, cache: Path) -> None:
        super().__init__(cache)
        self._by_version: dict[str, Index] = {}

    def settings(self) -> dict[str, object]:
        """Debian 13's apt would use sqv, which refuses a signature older than the key's renewal.

        That is AMD's before 7.1. gpgv is what Ubuntu checks them with.
        """
        store = Store(self.cache, {}, offline=False)
        return {"APT::Key::GPGVCommand": shutil.which("gpgv") or store.program("gpgv", "gnupg")}

    def resolve(self, request: Request) -> list[Package]:
        if request.version not in self._by_version:
            self._by_version[request.version] = self._index(request.version)
        index = self._by_version[request.version]
        found = {name: index.find(name) for name in request.wants}
        if absent := [name for name, packages in found.items() if not packages]:
            message = f"AMD's repository has no {', '.join(absent)} for ROCm {request.version}"
            raise UnavailableError(message, _INSTALL_IT)
        return self.with_dependencies(request, [each[0] for each in found.values()], [index])

    def download(self, package: Package, target: Path) -> None:
        if not fetch(f"{_amd_url(package.channel)}/{package.file}", target):
            raise GoneError(package, "AMD's repository")

    def _index(self, version: str) -> Index:
        facts = _amd_facts(version)
        with exclusive(self.cache, "amd") as scratch:
            if not fetch(_amd_url(version, "key"), key := scratch / "key.gpg"):
                message = f"{_amd_url(version, 'key')} does not exist"
                raise UnavailableError(message, "correct or unset FATWHEEL_AMD_MIRROR")
            if b"-----BEGIN PGP" in key.read_bytes():  # apt goes by the name, and AMD does not
                key = key.rename(key.with_suffix(".asc"))
            if "{release}" not in facts["path"]:
                index = self.index(_amd_url(version), facts["suite"], key, channel="")
                runtime = BACKENDS["rocm"].data["runtime_packages"][facts["names"]][0]
                for release in (p.upstream_version for p in index.find(runtime + series(version))):
                    if f"{release}.".startswith(f"{version}."):
                        return index.of_release(release)
            else:
                patches = [f"{version}.{patch}" for patch in range(_HIGHEST_PATCH, -1, -1)]
                for release in patches if version == series(version) else [version]:
                    url = _amd_url(release)
                    if fetch(f"{url}/dists/{facts['suite']}/Release", scratch / release):
                        return self.index(url, facts["suite"], key, channel=release)
        raise UnavailableError(f"AMD's repository has no ROCm {version}", _INSTALL_IT)


def _amd_facts(version: str) -> Mapping[str, Any]:
    if not re.fullmatch(VERSION_PATTERN, version):
        message = f"the lock file names the ROCm release {version!r}"
        raise InputError(message, "run `fatwheel toolchain lock --upgrade`")
    row: Mapping[str, Any] = by_version(BACKENDS["rocm"].data["amd"], version)
    return row


def _amd_url(release: str, part: str = "path") -> str:
    """In a path, 6.4 is the name of release 6.4.0."""
    facts = _amd_facts(release)
    root = os.environ.get("FATWHEEL_AMD_MIRROR") or facts["url"]
    return f"{root.rstrip('/')}/{facts[part].format(release=release.removesuffix('.0'))}"


def _newer_first(one: Package, other: Package) -> int:
    is_newer = (
        process.run(["dpkg", "--compare-versions", one.version, "gt", other.version]).status == 0
    )
    return -1 if is_newer else 1
