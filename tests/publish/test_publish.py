"""Every destination here is a server on loopback, and is named explicitly."""

import base64
import ctypes
import json
import os
import shutil
import subprocess
import sys
import tarfile
import threading
from contextlib import ExitStack

import pytest
from pip._internal.models import index
from twine.utils import DEFAULT_REPOSITORY, TEST_REPOSITORY

from fatwheel.publish.pypi import _simple_index_of
from support.github_api import REPOSITORY, GithubApi
from support.releases import (
    CPU_WHEEL,
    CUDA_WHEEL,
    LINUX,
    MAC_WHEEL,
    ROCM_WHEEL,
    SDIST,
    Pypiserver,
    install,
    own_certificate,
    rewritten,
    serve_application,
    with_member_of,
)
from support.repositories import serve
from support.samples import CPU

TOKEN = "s3cr3t-t0ken"
ON_PYPI = ["demo-1.0-py3-none-macosx_11_0_arm64.whl", f"demo-1.0-{LINUX}", SDIST]


class Publisher:
    def __init__(self, release, stack, folder):
        self.release, self._stack, self._folder = release, stack, folder
        self.github = GithubApi(TOKEN)
        self.github.url = stack.enter_context(serve_application(self.github))
        self.start_pypiserver("first")

    def start_pypiserver(self, name, certificate=None, **options):
        self.pypi = Pypiserver(self._folder / name, TOKEN, **options)
        self.url = self._stack.enter_context(serve_application(self.pypi, certificate))

    def configure(self, settings):
        with (self.release.folder / "build_matrix.yaml").open("a") as matrix:
            matrix.write(f"publish: {settings}\n")

    def variables(self, **changes):
        return {
            "TWINE_USERNAME": "__token__",
            "TWINE_PASSWORD": TOKEN,
            "PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring",
            "GITHUB_API_URL": self.github.url,
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_TOKEN": TOKEN,
            "GH_TOKEN": "",
            **changes,
        }

    def run(self, *words, expect, **changes):
        words = ["publish", "--repository-url", self.url, *words]
        result = self.release.run(*words, env=self.variables(**changes), expect=expect)
        assert TOKEN not in result.text
        return result

    def statuses(self, destination, *words, **changes):
        rows = self.run("--json", *words, expect=0, **changes).json["files"]
        return {row["file"]: row["status"] for row in rows if row["destination"] == destination}

    def rules(self, *words):
        return {one["rule"] for one in self.run("--json", *words, expect=1).json["findings"]}

    def assert_nothing_happened(self):
        assert (self.pypi.uploads, self.github.releases) == (0, [])
        assert not (self.release.folder / "site").exists()


@pytest.fixture
def publisher(release, tmp_path):
    with ExitStack() as stack:
        yield Publisher(release, stack, tmp_path)


def kill_during_upload(publisher, number):
    arrived, killed = threading.Event(), threading.Event()

    def stall(count, environ, respond):
        if count == number:
            environ["wsgi.input"].read(200)
            arrived.set()
            killed.wait(60)
            respond("500 Gone", [])
            return [b""]
        return None

    publisher.pypi.before_upload = stall
    command = [sys.executable, "-m", "fatwheel", "publish", "--repository-url", publisher.url]
    variables = os.environ | publisher.variables()
    with subprocess.Popen(command, cwd=publisher.release.folder, env=variables) as process:
        assert arrived.wait(120)
        process.kill()
    killed.set()


def test_an_interrupted_release_resumes_and_both_installers_get_their_variant(
    publisher, site, tmp_path
):
    publisher.configure("{pypi: [cu128, cpu]}")
    kill_during_upload(publisher, 2)
    assert publisher.pypi.files == ON_PYPI[:1]

    second_try = publisher.statuses("pypi", SOURCE_DATE_EPOCH="1700000000")
    assert second_try == dict(zip(ON_PYPI, ["present", "published", "published"], strict=True))
    assert publisher.pypi.files == ON_PYPI
    assert set(publisher.statuses("pypi").values()) == {"present"}
    assert publisher.pypi.uploads == 4

    main_index = ["--index-url", f"{publisher.url}/simple/"]
    with serve(site) as static:
        for installer, flag in (("pip", "--extra-index-url"), ("uv", "--index")):
            for variant in ("rocm6.4", "cpu"):
                target, index = tmp_path / installer / variant, f"{static.url}/{variant}/"
                assert (
                    install(installer, target, "demo", *main_index, flag, index) == f"1.0+{variant}"
                )
                has_hip = b".hip_fatbin" in (target / "demo/libops.so").read_bytes()
                assert has_hip == (variant == "rocm6.4")
    assert ctypes.CDLL(str(tmp_path / "uv/cpu/demo/libops.so")).answer() == 42
    assert install("uv", tmp_path / "plain", "demo", *main_index) == "1.0"
    assert b".nv_fatbin" in (tmp_path / "plain/demo/libops.so").read_bytes()


def test_a_dry_run_says_what_goes_where_and_does_nothing(publisher):
    publisher.configure("{files: github-release}")
    rows = publisher.run("--dry-run", "--json", "--tag", "demo/v1.0.0", expect=0).json["files"]
    assert sorted(row["file"] for row in rows if row["destination"] == "pypi") == ON_PYPI
    assert {"file": ROCM_WHEEL, "destination": "github-release", "status": "planned"} in rows
    publisher.assert_nothing_happened()


def change_in_place(wheel, old, new, member):
    rewritten(wheel, wheel.parent, replace=(old, new), member=member)


def another_version(dist):
    rewritten(dist / ROCM_WHEEL, dist, "1.1")
    (dist / ROCM_WHEEL).unlink()


def cpu_build_labelled_rocm(dist):
    with_member_of(dist / ROCM_WHEEL, dist / CPU_WHEEL, "demo/libops.so")


def sdist_without_sources(dist):
    with tarfile.open(dist / SDIST, "w:gz") as archive:
        archive.add(dist.parent / "pyproject.toml", "demo-1.0/pyproject.toml")


FAULTS = {
    "missing-wheel": lambda dist: (dist / MAC_WHEEL).unlink(),
    "version-mismatch": another_version,
    "duplicate-wheel": lambda dist: rewritten(dist / CUDA_WHEEL, dist, "0.9"),
    "name-collision": lambda dist: shutil.copytree(
        dist, dist / "again", ignore=lambda *_: ["again"]
    ),
    "commit-mismatch": lambda d: change_in_place(
        d / CPU_WHEEL, b'"commit": "', b'"commit": "0', "fatwheel.json"
    ),
    "unplanned-wheel": lambda d: change_in_place(
        d / CUDA_WHEEL, b"cuda12.8-", b"cuda12.6-", "fatwheel.json"
    ),
    "missing-from-sdist": sdist_without_sources,
    "missing-target": cpu_build_labelled_rocm,
}


@pytest.mark.parametrize("rule", FAULTS)
def test_a_faulty_set_is_refused_before_anything_is_sent(publisher, dist, rule):
    FAULTS[rule](dist)
    assert rule in publisher.rules()
    publisher.assert_nothing_happened()


def test_an_sdist_of_another_commit_is_refused(publisher, release):
    release.commit()
    release.build("--sdist-only")
    assert publisher.rules() == {"commit-mismatch"}
    publisher.assert_nothing_happened()


@pytest.mark.parametrize("rebuild", [["--sdist-only"], ["--cell", CPU]], ids=["sdist", "wheel"])
def test_a_file_of_a_dirty_tree_is_refused(publisher, release, rebuild):
    release.write({"demo/__init__.py": "DEBUG = True\n"}).build(*rebuild)
    release.git("checkout", "--", ".")
    assert publisher.rules() == publisher.rules("--dry-run") == {"dirty-tree"}
    publisher.assert_nothing_happened()


def test_a_file_that_names_no_commit_cannot_join_those_that_do(publisher, release):
    shutil.rmtree(release.folder / ".git")
    release.build("--sdist-only")
    assert publisher.rules() == {"commit-mismatch"}


def test_the_tag_must_be_on_the_commit_of_the_files(publisher, release):
    release.git("tag", "-a", "-m", "Release", "v1.0")
    publisher.run("--dry-run", "--tag", "v1.0", expect=0)
    release.commit()
    release.git("tag", "-f", "v1.0")
    assert publisher.rules("--tag", "v1.0") == {"commit-mismatch"}


def test_pages_is_replaced_only_if_it_holds_the_index_or_nothing(publisher, site, tmp_path):
    def complaint(*words, expect=1):
        text = publisher.run("--pages", *words, expect=expect).err
        publisher.assert_nothing_happened()
        return text

    publisher.configure("{files: github-release}")
    github, served = publisher.github, tmp_path / "served"
    with serve(served) as pages:
        assert "has no Pages site" in complaint(expect=2)
        github.pages = {"html_url": f"{pages.url}/", "build_type": "legacy"}
        assert "served from a branch" in complaint(expect=2)
        github.pages |= {"build_type": "workflow", "public": False}
        assert "is private" in complaint(expect=2)
        github.pages["public"] = True
        assert "would replace all of" in complaint("--index-url", f"{pages.url}/whl", expect=2)
        github.deployments = [("v0.9", ["failure"]), ("main", ["success", "queued"])]
        assert "was deployed there from main" in complaint()
        github.deployments.pop()
        publisher.run("--pages", "--first-release=", "--index-url", pages.url, expect=0)
        shutil.move(site, served)
        assert set(publisher.statuses("index", "--pages").values()) == {"present"}
        (served / "index.html").write_text("<h1>The manual</h1>")
        assert "such as docs" in publisher.run("--pages", expect=1).err


def test_an_sdist_with_a_wrong_checksum_is_refused(publisher, dist):
    packed = bytearray((dist / SDIST).read_bytes())
    packed[-8] ^= 1
    (dist / SDIST).write_bytes(packed)
    assert "CRC check failed" in publisher.run(expect=2).err
    publisher.assert_nothing_happened()


def test_the_tag_the_size_limit_and_pypis_own_rules_are_checked(publisher, dist):
    publisher.configure("{pypi-limit: 0}")
    by_address = b"Requires-Dist: x @ https://example.invalid/x.whl\nSummary:"
    change_in_place(dist / CPU_WHEEL, b"Summary:", by_address, "METADATA")
    assert publisher.rules("--tag", "v11.0") == {"version-mismatch", "too-large", "refused-by-pypi"}
    publisher.assert_nothing_happened()


def test_what_pypi_refuses_in_the_metadata_is_found_by_a_dry_run(publisher, dist):
    fields = b"Classifier: Topic :: Kernels\nClassifier: Environment :: GPU\nSummary: " + b"x" * 512
    change_in_place(dist / CPU_WHEEL, b"Summary:", fields, "METADATA")
    change_in_place(
        dist / MAC_WHEEL, b"Summary:", b"Description: See `the manual\nSummary:", "METADATA"
    )
    findings = publisher.run("--dry-run", "--json", expect=1).json["findings"]
    reasons = sorted(one["message"].partition(" has ")[2] for one in findings)
    assert [reason[:32] for reason in reasons] == [
        "a README that does not render as",
        "a summary of more than 512 chara",
        "the classifier 'Topic :: Kernels",
    ]
    change_in_place(
        dist / MAC_WHEEL, b"Name:", b"Description-Content-Type: text/markdown\nName:", "METADATA"
    )
    assert "README" not in publisher.run("--dry-run", expect=1).err


def test_the_preflight_names_all_that_would_fail_the_last_jobs(publisher, release, dist, tmp_path):
    def faults(expect, tag="v1.0"):
        words = ["--preflight", "--pages", "--stage=upload", "--json", f"--tag={tag}"]
        found = publisher.run(*words, expect=expect, GITHUB_ACTIONS="true").json["findings"]
        assert not [one for one in github.requests if one[0] != "GET"]
        assert not publisher.pypi.uploads
        assert not {"site", "upload"} & {one.name for one in release.folder.iterdir()}
        return "\n".join(one["message"] for one in found)

    for wheel in dist.glob("*.whl"):
        wheel.unlink()
    github, deployer = publisher.github, "fatwheel-deploy-index.yml"
    publisher.configure("{files: github-release}")
    release.write({f".github/workflows/{deployer}": ""})
    assert "does not name the version" in faults(1, tag="v1.1")

    (publisher.pypi.folder / SDIST).write_bytes(b"an earlier try")
    others = [(f"old-{number}", "tag") for number in range(100)]
    github.environments = {"pypi": [*others, ("v*", "branch")], "github-pages": [("v*", "tag")]}
    said = faults(2)
    assert "pypi takes no deployment from the tag v1.0" in said
    assert "github-pages takes no deployment from the branch main" in said
    assert f"main lacks {deployer}" in said
    assert "has no Pages site" in said
    assert f"{SDIST} is already on" in said

    publisher.start_pypiserver("empty")
    github.environments = {"pypi": [*others, ("v*", "tag")], "github-pages": [("main", "branch")]}
    with serve(tmp_path / "served") as pages:
        github.pages = {"html_url": pages.url, "build_type": "workflow"}
        github.workflows[deployer] = "disabled_manually"
        published = github.add_release({"tag_name": "v1.0", "immutable": True})
        said = faults(1)
        assert "is disabled" in said
        assert "is immutable" in said
        github.workflows[deployer], published["immutable"] = "active", False
        assert not faults(0)
        github.repository["private"] = True
        assert "installers cannot fetch" in faults(0)


def test_a_site_that_pages_has_no_room_for_is_refused(publisher, dist, site, tmp_path):
    def earlier_release_of(size):
        catalog = json.loads((served / "fatwheel-index.json").read_text())
        catalog["files"][0]["size"] = size
        (served / "fatwheel-index.json").write_text(json.dumps(catalog))

    served = tmp_path / "served"
    old = rewritten(dist / CPU_WHEEL, tmp_path / "old", "0.9")
    publisher.release.run("index", old, "-o", served, expect=0)
    with serve(served) as pages:
        publisher.github.pages = {"html_url": pages.url, "build_type": "workflow"}
        earlier_release_of(600 << 20)
        said = publisher.run("--pages", "--preflight", dist / SDIST, expect=1).err
        assert "would come to 1200 if this release is like the last" in said
        earlier_release_of((1 << 30) - 100)
        assert publisher.rules("--pages") == {"too-large"}
        publisher.assert_nothing_happened()
        publisher.configure("{files: github-release}")
        publisher.run("--pages", "--preflight", dist / SDIST, expect=0)


def test_files_that_cannot_be_uploaded_are_found_before_anything_is_sent(publisher, dist):
    change_in_place(dist / CPU_WHEEL, b"Summary:", b"Colour: blue\nSummary:", "METADATA")
    assert "twine: " in publisher.run(expect=2).err
    content = bytearray((dist / CPU_WHEEL).read_bytes())
    content[content.index(b"demo/libops.so") + 200] ^= 0xFF
    (dist / CPU_WHEEL).write_bytes(content)
    assert "corrupt" in publisher.run(expect=2).err
    publisher.assert_nothing_happened()


def test_the_upload_address_keeps_its_last_slash(publisher):
    """PyPI takes no upload at /legacy."""
    paths = []

    def refuse(_, environ, respond):
        environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
        paths.append(environ["PATH_INFO"])
        respond("400 No", [])
        return [b""]

    publisher.pypi.before_upload = refuse
    publisher.run("--repository-url", f"{publisher.url}/legacy/", expect=1)
    assert paths == ["/legacy/"]


@pytest.mark.parametrize(
    ("upload", "simple"),
    [(DEFAULT_REPOSITORY, index.PyPI.simple_url), (TEST_REPOSITORY, index.TestPyPI.simple_url)],
    ids=["pypi", "test-pypi"],
)
def test_pypis_simple_index_is_known_from_its_upload_address(upload, simple):
    assert _simple_index_of(upload) == simple


def test_a_variant_that_the_matrix_lacks_is_named_with_its_line(publisher):
    publisher.configure("{pypi: [cu182]}")
    (finding,) = publisher.run("--json", expect=2).json["findings"]
    assert (finding["key"], finding["fix"]) == ("publish.pypi[0]", "did you mean `cu128`?")


@pytest.mark.parametrize("hashes", ["sha256", "md5"])
def test_other_bytes_on_pypi_stop_the_whole_release(publisher, hashes):
    publisher.start_pypiserver("lenient", overwrite=True, hash_algo=hashes)
    (publisher.pypi.folder / SDIST).write_bytes(b"an earlier try")
    assert publisher.rules() == {"already-published"}
    publisher.assert_nothing_happened()


def test_a_server_that_redirects_to_another_index_still_gets_the_files(publisher):
    publisher.run(expect=0)
    upstream = f"{publisher.url}/simple/"
    publisher.start_pypiserver("proxy", disable_fallback=False, fallback_url=upstream)
    publisher.run(expect=0)
    assert publisher.pypi.files == ON_PYPI


def test_a_private_index_is_read_with_the_credentials(publisher):
    publisher.start_pypiserver("private", authenticate=["update", "list", "download"])
    publisher.run(expect=0)
    assert set(publisher.statuses("pypi").values()) == {"present"}


def test_an_index_is_read_with_the_authority_that_twine_is_given(publisher, tmp_path):
    publisher.start_pypiserver("private", certificate := own_certificate(tmp_path))
    variables = {"TWINE_CERT": str(certificate), "REQUESTS_CA_BUNDLE": "", "CURL_CA_BUNDLE": ""}
    assert set(publisher.statuses("pypi", **variables).values()) == {"published"}


def test_tokens_are_never_printed(publisher):
    def echo(_, environ, respond):
        environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
        respond(f"500 No {TOKEN}", [])
        return [environ["HTTP_AUTHORIZATION"].encode()]

    publisher.pypi.before_upload = echo
    text = publisher.run("--only", "pypi", "--json", expect=1).text
    assert "500: No *** Basic ***" in text
    assert base64.b64encode(f"__token__:{TOKEN}".encode()).decode() not in text
    publisher.run("--check-url", publisher.url.replace("//", f"//me:{TOKEN}@"), expect=2)
    publisher.configure("{files: github-release}")
    assert "Bearer ***" in publisher.run(expect=1, GITHUB_TOKEN=f"wrong-{TOKEN}").err
    assert "malformed" in publisher.run(expect=2, GITHUB_TOKEN=f"{TOKEN}\n{TOKEN}").err


def test_missing_credentials_are_found_before_anything_is_sent(publisher):
    publisher.configure("{files: github-release}")
    assert "GITHUB_TOKEN is not set" in publisher.run(expect=2, GITHUB_TOKEN="").err
    assert "TWINE_PASSWORD" in publisher.run(expect=2, TWINE_PASSWORD="").err
    publisher.assert_nothing_happened()


def test_staging_sets_pypis_files_apart_and_needs_no_credentials(publisher, release):
    publisher.run("--only", "pypi", "--stage", "upload", expect=0, TWINE_PASSWORD="")
    assert sorted(file.name for file in (release.folder / "upload").iterdir()) == ON_PYPI
    assert "uploaded too" in publisher.run("--stage", "dist", expect=2).err
    release.write({f"mine/{SDIST}": "my own"})
    assert "overwritten" in publisher.run("--stage", "mine", expect=2).err
    assert (release.folder / "mine" / SDIST).read_text() == "my own"
    publisher.assert_nothing_happened()


def test_a_github_release_resumes_and_serves_the_index(publisher, dist, site, tmp_path):
    github = publisher.github
    publisher.configure("{pypi: [], files: github-release}")
    for number in range(100):
        github.add_release({"tag_name": f"v0.{number}"})
    github.fail_on = CUDA_WHEEL
    assert "400" in publisher.run(expect=1).err
    assert github.releases[-1]["draft"]
    assert not site.exists()

    second_try = publisher.statuses("github-release")
    assert (second_try[CPU_WHEEL], second_try[CUDA_WHEEL]) == ("present", "published")
    assert [(r["tag_name"], r["draft"]) for r in github.releases[100:]] == [("v1.0", False)]
    assert github.releases[-1]["target_commitish"] == publisher.release.git("rev-parse", "HEAD")
    assert sorted(github.uploaded) == sorted(second_try)
    assert publisher.pypi.uploads == 0
    assert not list(site.rglob("*.whl"))
    with serve(site) as static:
        index = f"{static.url}/rocm6.4/"
        assert install("pip", tmp_path / "out", "demo", "--index-url", index) == "1.0+rocm6.4"

    shutil.rmtree(site)
    github.has_digests = False
    assert set(publisher.statuses("github-release").values()) == {"present"}
    change_in_place(dist / ROCM_WHEEL, b"A sample", b"Another", "METADATA")
    assert publisher.rules("--site", "fresh") == {"already-published"}
