"""Libraries that come from other distributions, on a loopback index. torch is one of them."""

import random
from importlib.util import find_spec
from pathlib import Path

import pytest

from fatwheel.audit.auditor import audit_file
from fatwheel.audit.suppliers import Fetching
from support.made_wheels import WINDOWS, findings_of, pack, rules_of
from support.package_index import requiring
from support.projects import fatwheel

ONLINE, OFFLINE = Fetching(offline=False, thorough=True), Fetching(offline=True, thorough=True)
OLD_STRING = "_ZN3c106detail14torchCheckFailEPKcS2_jRKSs"
NEW_STRING = OLD_STRING[:-2] + "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
GROW = "_ZN3c1015SmallVectorBaseIjE8grow_podEPKvmm"
quick = pytest.mark.quick


@pytest.fixture(scope="module")
def library(cc):
    def build(soname, *symbols):
        return cc("".join(f"void {one}() {{}}" for one in symbols), f"-Wl,-soname,{soname}")

    return build


@pytest.fixture
def user(cc, library, tmp_path):
    """A wheel that uses a symbol of a library which it does not hold."""

    def build(soname, symbol, *requires, version="1.0", more=""):
        files = {
            "demo/libops.so": cc(
                f"void {symbol}(); void f() {{ {symbol}(); }}", library(soname, symbol)
            )
        }
        return pack(tmp_path, files, version=version, metadata=more + requiring(*requires))

    return build


@quick
def test_only_what_is_needed_is_fetched_and_it_is_kept(index, library, user):
    bulk = {"base/lib/libbulk.so": random.Random(0).randbytes(4_000_000)}
    index.add("base", "2.0", {"base/lib/libleaf.so.1": library("libleaf.so.1", "leaf")} | bulk)
    index.add("meta", "1.0", {}, "base; extra == 'gpu'", "absent; sys_platform == 'win32'")
    wheel = user("libleaf.so.1", "leaf", "meta[gpu]")
    (unchecked,) = findings_of(wheel, fetching=OFFLINE)
    assert unchecked.startswith("warning[unchecked-library]: demo/libops.so needs libleaf.so.1")
    assert index.sent == 0
    audit = audit_file(wheel, fetching=ONLINE)
    assert (audit.findings, list(audit.resolution.sources)) == ((), ["base 2.0"])
    assert (sent := index.sent) < 1_000_000
    assert findings_of(wheel, fetching=ONLINE) == findings_of(wheel, fetching=OFFLINE) == []
    assert index.sent == sent
    assert rules_of(user("libleaf.so.1", "gone", "meta[gpu]"), fetching=OFFLINE) == [
        "error[undefined-symbol]"
    ]
    assert rules_of(user("libleaf.so.1", "leaf", "meta"), fetching=OFFLINE) == [
        "error[external-library]"
    ]


@quick
def test_the_release_that_pip_would_take_is_read(index, library, user):
    index.has_ranges = False
    index.add("base", "1.0", {"base/libleaf.so.1": library("libleaf.so.1", "leaf")})
    index.add("base", "2.0", {"base/libleaf.so.2": library("libleaf.so.2", "leaf")})
    index.add("base", "3.0", {"base/libleaf.so.1": ""}, tag=WINDOWS)
    assert rules_of(user("libleaf.so.1", "leaf", "base<2"), fetching=ONLINE) == []
    assert rules_of(user("libleaf.so.1", "leaf", "base"), fetching=OFFLINE) == [
        "warning[unchecked-library]"
    ]
    assert rules_of(user("libleaf.so.1", "leaf", "base"), fetching=ONLINE) == [
        "error[external-library]"
    ]


@quick
def test_what_cannot_be_looked_at_is_unchecked(index, user):
    (index.add("script", "1.0", {}).parent / "script-2.0.tar.gz").write_bytes(b"sdist")
    (finding,) = findings_of(user("libleaf.so.1", "leaf", "script"), fetching=ONLINE)
    assert finding.startswith("warning") and finding.endswith("script has no wheel to look at")
    index.add("broken", "1.0", {"broken/libleaf.so.1": b"\x7fELF"})
    audit = audit_file(user("libleaf.so.1", "leaf", "broken"), fetching=ONLINE)
    assert not audit.findings and "is corrupt" in audit.resolution.unchecked["libleaf.so.1"]
    assert rules_of(user("libnvinfer.so.10", "infer", "tensorrt-cu12")) == []
    assert rules_of(user("libleaf.so.1", "leaf", "tensorrt-cu12")) == ["error[external-library]"]


@quick
def test_a_cuda_label_names_nvidias_wheels(index, library, user):
    index.add("cuda-toolkit", "12.8.1", {}, "nvidia-runtime==12.8; extra == 'all'")
    for version, symbols in (("12.8", ["cudaOld"]), ("12.9", ["cudaOld", "cudaNew"])):
        index.add(
            "nvidia-runtime",
            version,
            {"nvidia/libcudart.so.12": library("libcudart.so.12", *symbols)},
        )
    for symbol, expected in (("cudaOld", []), ("cudaNew", ["error[undefined-symbol]"])):
        assert (
            rules_of(user("libcudart.so.12", symbol, version="1.0+cu128"), fetching=ONLINE)
            == expected
        )


@quick
def test_a_requirement_that_brings_another_toolkit(index, library, user):
    index.add(
        "nvidia-runtime", "13.0", {"nvidia/libcudart.so.13": library("libcudart.so.13", "cudaFree")}
    )
    assert findings_of(user("libcudart.so.12", "cudaFree", "nvidia-runtime"), fetching=ONLINE) == [
        "warning[runtime-mismatch]: demo/libops.so needs libcudart.so.12, "
        "but of its requirements nvidia_runtime 13.0 has libcudart.so.13"
    ]


@quick
def test_torch_is_judged_at_both_ends_and_from_the_labels_index(index, library, user):
    symbols = {"1.1.0": ["torch_old"], "1.2.0": [], "1.3.0": ["torch_new"]}
    for version, names in symbols.items():
        index.add("torch", version, {"torch/lib/libc10.so": library("libc10.so", *names)})
    index.add(
        "torch",
        "1.3.0+cpu",
        {"torch/lib/libc10.so": library("libc10.so", "torch_old")},
        below="cpu",
    )
    for symbol, version in (("torch_old", "1.3.0"), ("torch_new", "1.1.0")):
        (finding,) = findings_of(user("libc10.so", symbol, "torch>=1.1"), fetching=ONLINE)
        assert finding.startswith("error[undefined-symbol]") and finding.endswith(
            f"with torch {version}"
        )
    assert rules_of(user("libc10.so", "torch_new", "torch>=1.3"), fetching=ONLINE) == []
    assert (
        rules_of(user("libc10.so", "torch_old", "torch==1.3.*", version="1.0+cpu"), fetching=ONLINE)
        == []
    )


@quick
@pytest.mark.parametrize(
    ("symbol", "requirement", "label", "expected"),
    [
        (GROW, "torch==1.4.*", "", []),
        (GROW, "torch>=1.4,<1.6", "", []),
        (GROW, "torch==1.4.1+cpu", "+torch1.4", []),
        (GROW, "torch>=1.4", "", ["unpinned-torch"]),
        (GROW, "torch>=1.4,<3", "", ["unpinned-torch"]),
        (GROW, "numpy", "", ["unpinned-torch"]),
        ("aoti_torch_get_dim", "torch>=1.4", "", []),
        (GROW, "torch==1.4.*", "+pt15", ["torch-mismatch"]),
        (GROW, "torch==1.4.*", "+torch141", []),
        (OLD_STRING, "torch==1.4.*", "+torch1.4cxx11abifalse", []),
        (OLD_STRING, "torch==1.4.*", "+torch1.4cxx11abitrue", ["torch-mismatch"]),
        (NEW_STRING, "torch==1.4.*", "+torch1.4cxx11abifalse", ["torch-mismatch"]),
        ("_ZN3c104isSsEv", "torch==1.4.*", "+cxx11", []),
    ],
)
def test_torchs_abi_against_requirement_and_label(
    user, monkeypatch, symbol, requirement, label, expected
):
    monkeypatch.setattr("fatwheel.audit.torch_rules.installed_torch", lambda: None)
    wheel = user("libc10.so", symbol, requirement, version=f"1.0{label}")
    assert [r for r in rules_of(wheel) if "undefined" not in r] == [
        f"error[{rule}]" for rule in expected
    ]


@quick
def test_a_pinned_requirement_may_bound_torch(index, user):
    index.add("engine", "1.0", {}, "torch==1.4.0")
    audit = audit_file(user("libc10.so", GROW, "engine==1.0"), fetching=ONLINE)
    assert not audit.findings and "has torch" in audit.resolution.unchecked["libc10.so"]


def test_the_real_torch_at_hand(user, monkeypatch):
    monkeypatch.setenv("FATWHEEL_TORCH", str(Path(find_spec("torch").origin).parent))
    assert rules_of(user("libc10.so", NEW_STRING, "torch==2.13.*")) == []
    assert rules_of(user("libtorch.so", GROW, "torch==2.13.*")) == []  # which needs libc10.so
    (finding,) = findings_of(user("libc10.so", OLD_STRING, "torch==2.13.*"))
    assert finding.startswith(f"error[undefined-symbol]: demo/libops.so uses {OLD_STRING}")


@quick
def test_a_published_wheel_by_name(index, cc, tmp_path):
    def audit(*words, expect):
        return fatwheel("audit", "--json", *words, cwd=tmp_path, expect=expect).json

    here = index.add("demo", "1.0", {"demo/libops.so": cc("int f;")})
    other = index.add("demo", "1.0", {"demo.py": ""}, tag="cp313-cp313-win_amd64")
    index.add("demo", "2.0", {"demo.py": ""})
    assert audit("demo==1.0", "--gpu", "sm_89", expect=1)["wheels"][0]["file"].endswith(here.name)
    assert audit("demo==1.0", "--offline", expect=0)["findings"] == []
    chosen = audit("demo==1.0", "--platform", "windows-x86_64", "--python", "3.13", expect=0)
    assert chosen["wheels"][0]["file"].endswith(other.name)
    index.appended = b"changed on the way"
    report = audit("demo==2.0", "demo==9", "absent==1", "no name==1", expect=2)
    for finding, said in zip(
        report["findings"],
        ("ash", "no wheel of demo==9", "has absent", "neither a file"),
        strict=True,
    ):
        assert said in finding["message"]


@quick
def test_pips_no_index_keeps_it_from_every_index(index, library, user, monkeypatch, tmp_path):
    index.add("base", "2.0", {})
    files = {"base/libleaf.so.1": library("libleaf.so.1", "leaf")}
    monkeypatch.setenv("PIP_FIND_LINKS", str(pack(tmp_path / "links", files, name="base").parent))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    assert (rules_of(user("libleaf.so.1", "leaf", "base"), fetching=ONLINE), index.sent) == ([], 0)
