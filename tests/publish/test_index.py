import hashlib
import json
import shutil
import subprocess
import sys
import zipfile
from urllib.parse import quote

import pytest

from support.package_index import requiring
from support.releases import (
    CPU_WHEEL,
    MAC_WHEEL,
    ROCM_WHEEL,
    install,
    rewritten,
    serve_application,
)
from support.repositories import serve

JSON_TYPE = "application/vnd.pypi.simple.v1+json"


def listed(site, variant):
    page = json.loads((site / variant / "demo/index.json").read_text())
    return [file["filename"] for file in page["files"]]


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_each_variant_has_its_own_index_with_hashes_and_metadata(release, dist, site):
    release.run("index", expect=0)
    assert sorted(f.name for f in site.iterdir() if f.is_dir()) == ["cpu", "cu128", "rocm6.4"]
    assert listed(site, "cpu") == [MAC_WHEEL, CPU_WHEEL]
    metadata = zipfile.ZipFile(dist / ROCM_WHEEL).read("demo-1.0+rocm6.4.dist-info/METADATA")
    assert (site / f"rocm6.4/demo/{ROCM_WHEEL}.metadata").read_bytes() == metadata
    wheel_hash = hashlib.sha256((dist / ROCM_WHEEL).read_bytes()).hexdigest()
    page = (site / "rocm6.4/demo/index.html").read_text()
    assert f'href="{quote(ROCM_WHEEL)}#sha256={wheel_hash}"' in page
    assert f'data-core-metadata="sha256={hashlib.sha256(metadata).hexdigest()}"' in page
    assert 'data-requires-python="&gt;=3.9"' in page
    before = snapshot(site)
    release.run("index", expect=0)
    assert snapshot(site) == before


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_installers_read_the_json_pages_and_the_metadata_files(release, site, tmp_path, installer):
    release.run("index", expect=0)
    requested = []

    def only_json(environ, respond):
        path = environ["PATH_INFO"].lstrip("/")
        requested.append(path)
        is_page = path.endswith("/")
        content = (site / path / "index.json" if is_page else site / path).read_bytes()
        kind = JSON_TYPE if is_page else "application/octet-stream"
        respond("200 OK", [("Content-Type", kind), ("Content-Length", str(len(content)))])
        return [content]

    with serve_application(only_json) as url:
        version = install(installer, tmp_path / "out", "demo", "--index-url", f"{url}/rocm6.4/")
    assert version == "1.0+rocm6.4"
    assert f"rocm6.4/demo/{ROCM_WHEEL}.metadata" in requested


def test_a_new_release_keeps_the_earlier_ones(release, dist, site, tmp_path):
    release.run("index", expect=0)
    newer = rewritten(dist / ROCM_WHEEL, tmp_path / "newer", "1.1")
    shutil.rmtree(dist)
    release.run("index", newer, expect=0)
    assert listed(site, "rocm6.4") == [ROCM_WHEEL, newer.name]
    assert listed(site, "cpu") == [MAC_WHEEL, CPU_WHEEL]


def test_earlier_releases_are_fetched_from_the_published_site(release, dist, site, tmp_path):
    newer = rewritten(dist / ROCM_WHEEL, tmp_path / "newer", "1.1")
    site.mkdir()
    with serve(site) as published:
        assert "first release" in release.run("index", "--index-url", published.url, expect=0).err
        with (release.folder / "build_matrix.yaml").open("a") as matrix:
            matrix.write(f'publish: {{index-url: "{published.url}"}}\n')
        release.run("index", newer, "-o", "next", expect=0)
        (site / "cpu/demo" / CPU_WHEEL).write_bytes(b"damaged")
        result = release.run("index", newer, "-o", "third", "--index-url", published.url, expect=1)
    assert listed(release.folder / "next", "rocm6.4") == [ROCM_WHEEL, newer.name]
    kept = release.folder / "next/cpu/demo" / CPU_WHEEL
    assert kept.read_bytes() == (dist / CPU_WHEEL).read_bytes()
    assert "does not have the hash" in result.err
    assert not list((release.folder / "third").rglob("index.html"))


def test_a_damaged_earlier_wheel_is_named_or_fetched_again(release, dist, site, tmp_path):
    release.run("index", expect=0)
    newer = rewritten(dist / ROCM_WHEEL, tmp_path / "newer", "1.1")
    with serve(shutil.copytree(site, tmp_path / "published")) as published:
        (site / "cpu/demo" / CPU_WHEEL).write_bytes(b"damaged")
        assert "of an earlier release, has changed" in release.run("index", newer, expect=2).err
        release.run("index", newer, "--index-url", published.url, expect=0)
    assert (site / "cpu/demo" / CPU_WHEEL).read_bytes() == (dist / CPU_WHEEL).read_bytes()


def test_a_published_site_that_cannot_be_read_is_not_taken_for_empty(release, site):
    def broken(environ, respond):
        respond("503 Service Unavailable", [])
        return [b""]

    with serve_application(broken) as url:
        assert "503" in release.run("index", "--index-url", url, expect=1).err
    assert not site.exists()


@pytest.fixture
def newer(dist, tmp_path):
    return rewritten(dist / ROCM_WHEEL, tmp_path / "newer", "1.1")


@pytest.mark.parametrize(
    "lost", [["*.json"], ["*.json", "index.html"], ["cpu/demo/*.whl"], ["cpu/demo/*.metadata"]]
)
def test_a_404_for_a_part_of_the_site_loses_no_release(release, site, newer, lost):
    release.run("index", expect=0)
    for file in [file for pattern in lost for file in site.glob(pattern)]:
        file.unlink()
    with serve(site) as published:
        words = ["--index-url", published.url, "--first-release", "1.1"]
        assert "demo-1.0" in release.run("index", newer, "-o", "next", *words, expect=1).err
    assert not list((release.folder / "next").rglob("index.*"))


def test_a_lost_or_old_catalog_is_noticed_and_made_again_from_the_wheels(release, site, newer):
    release.run("index", expect=0)
    old = (site / "fatwheel-index.json").read_bytes()
    release.run("index", newer, expect=0)
    (site / "fatwheel-index.json").write_bytes(old)
    assert f"lists {newer.name}" in release.run("index", expect=1).err
    with serve(site) as published:
        words = ["-o", "next", "--index-url", published.url]
        assert f"lists {newer.name}" in release.run("index", *words, expect=1).err
        (site / "fatwheel-index.json").unlink()
        release.run("index", "dist", newer, *words, expect=0)
    assert listed(release.folder / "next", "rocm6.4") == [ROCM_WHEEL, newer.name]


def test_an_empty_address_is_doubted_once_a_release_is_tagged(release, site, newer, tmp_path):
    tree = release.git("hash-object", "-w", "-t", "tree", "/dev/null")
    release.git("tag", "v0.5", release.git("commit-tree", "-m", "Before the matrix", tree))
    for tag in ("v1.0", "other-0.9"):
        release.git("tag", tag)
    with serve(tmp_path / "nothing") as mistyped:
        words = ["--index-url", mistyped.url]
        release.run("index", "-o", "first", *words, expect=0)
        for wrong in ([], ["--first-release", "1.0"]):
            assert "v1.0 is tagged" in release.run("index", newer, *words, *wrong, expect=1).err
        assert not site.exists()
        release.run("index", newer, "-o", "first", *words, expect=0)  # the folder has 1.0
        release.run("index", newer, *words, "--first-release", "v1.1", expect=0)
    assert listed(site, "rocm6.4") == [newer.name]


def test_an_address_that_serves_docs_is_not_taken_for_empty(release, site):
    with serve(release.write({"docs/index.html": "The manual"}).folder / "docs") as docs:
        assert "such as docs" in release.run("index", "--index-url", docs.url, expect=1).err
        assert not site.exists()
        release.run("index", "--index-url", docs.url, "--first-release", "1.0", expect=0)


@pytest.mark.parametrize(("lifetime", "code"), [(500, 0), (86400, 3)])
def test_a_cached_answer_is_waited_out_or_refused(release, site, newer, lifetime, code):
    release.run("index", expect=0)
    cached = {"/fatwheel-index.json", "/index.html"}

    def cache(environ, respond):
        if (path := environ["PATH_INFO"]) in cached:
            cached.remove(path)
            respond("404 Not Found", [("Age", "500"), ("Cache-Control", f"max-age={lifetime}")])
            return [b""]
        respond("200 OK", [])
        return [(site / path[1:]).read_bytes()]

    with serve_application(cache) as url:
        result = release.run("index", newer, "-o", "next", "--index-url", url, expect=code)
    assert "comes from a cache" in result.err
    assert code or listed(release.folder / "next", "rocm6.4") == [ROCM_WHEEL, newer.name]


def test_two_runs_at_once_keep_each_others_wheels(release, dist, site, newer, tmp_path):
    def start(wheel, url):
        command = [sys.executable, "-m", "fatwheel", "index", wheel, "--index-url", url]
        return subprocess.Popen(command, cwd=release.folder, stderr=subprocess.PIPE, text=True)

    release.run("index", "-o", "served", expect=0)
    newest = rewritten(dist / ROCM_WHEEL, tmp_path / "newest", "1.2")
    with serve(release.folder / "served") as published:
        published.stall_on = ".whl"
        with start(newer, published.url) as slow:
            assert published.stalled.wait(60)
            with start(newest, published.url) as second:
                first_words = second.stderr.readline()
                published.resume.set()
                assert (slow.wait(), second.wait()) == (0, 0)
    assert "waiting for another run" in first_words
    assert listed(site, "rocm6.4") == [ROCM_WHEEL, newer.name, newest.name]


@pytest.mark.parametrize(
    "name", ["index.md", "cpu/index.html", "cpu/demo/index.json", f"cpu/demo/{CPU_WHEEL}"]
)
def test_a_file_of_the_users_is_never_displaced(release, site, name):
    before = snapshot(release.write({f"site/{name}": "mine"}).folder)
    assert f"{name} is something else" in release.run("index", expect=2).err
    assert snapshot(release.folder) == before


def test_the_users_files_stay_beside_the_index(release, dist, site, newer):
    mine = {"site/CNAME": "mine", "site/.nojekyll": "mine", f"dist/{CPU_WHEEL}.metadata": "mine"}
    release.write(mine).run("index", expect=0)
    words = ["-o", "linked", "--files-url", "https://example.invalid/files"]
    assert "something else" in release.run("index", *words, expect=2).err
    mine["site/index.html"] = "mine"
    assert "something else" in release.write(mine).run("index", newer, expect=2).err
    assert {(release.folder / name).read_text() for name in mine} == {"mine"}


def test_a_wheel_is_never_replaced_by_other_bytes(release, dist, site, tmp_path):
    release.run("index", expect=0)
    before = snapshot(site)
    other = rewritten(dist / ROCM_WHEEL, tmp_path / "other", replace=(b"A sample", b"Another"))
    newer = rewritten(dist / CPU_WHEEL, tmp_path / "other", "1.1")
    assert "already-published" in release.run("index", newer, other, expect=1).err
    assert snapshot(site) == before


def test_wheels_kept_elsewhere_are_linked(release, dist, site, tmp_path):
    with serve(release.folder) as server:
        release.run("index", "--files-url", f"{server.url}/dist", expect=0)
        index = f"{server.url}/site/cu128/"
        assert install("uv", tmp_path / "out", "demo", "--index-url", index) == "1.0+cu128"
    assert not list(site.rglob("*.whl"))


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"format": 1', '"format": 2', "upgrade fatwheel"),
        ('"files"', '"fils"', "is damaged"),
        ('"variant": "cpu"', '"variant": "../up"', "variant '../up'"),
        ('"url": null', '"url": "javascript:alert(1)"', "no plain http"),
    ],
)
def test_a_catalog_that_is_not_understood_is_left_alone(release, site, old, new, complaint):
    release.run("index", expect=0)
    catalog = site / "fatwheel-index.json"
    catalog.write_text(catalog.read_text().replace(old, new))
    before = snapshot(release.folder)
    assert complaint in release.run("index", expect=2).err
    assert snapshot(release.folder) == before


def test_bad_input_is_named(release, dist):
    release.write({"docs/index.html": "mine", f"cut/{CPU_WHEEL}": b"PK\x03\x04", "empty/a": ""})
    assert "something else" in release.run("index", "-o", "docs", expect=2).err
    assert (release.folder / "docs/index.html").read_text() == "mine"
    assert "corrupt" in release.run("index", "cut", expect=2).err
    assert "no wheel in empty" in release.run("index", "empty", expect=2).err
    assert "does not exist" in release.run("index", "nowhere", expect=2).err
    (dist / CPU_WHEEL).rename(dist / CPU_WHEEL.replace("1.0", "2.0"))
    assert "says inside" in release.run("index", expect=2).err


def test_a_wheels_torch_is_the_one_for_its_platform(release, dist, site, tmp_path):
    needs = requiring(
        "torch<2.3; sys_platform == 'darwin'",
        "torch[optree]>=2.8; sys_platform == 'linux'",
        "torch==2.9; extra == 'old'",
    )
    change = (b"Requires-Python", f"{needs}Requires-Python".encode())
    wheels = [rewritten(dist / name, tmp_path, replace=change) for name in (CPU_WHEEL, MAC_WHEEL)]
    release.run("index", *wheels, expect=0)
    rows = json.loads((site / "fatwheel-index.json").read_text())["files"]
    found = {row["filename"]: row["torch"] for row in rows}
    assert found == {CPU_WHEEL: "torch>=2.8", MAC_WHEEL: "torch<2.3"}
