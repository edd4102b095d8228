import pytest

from fatwheel.compilers import GCC
from fatwheel.core.versions import satisfies
from fatwheel.plan.planner import load_plan
from fatwheel.plan.report import group_flags
from support import REPOSITORY
from support.samples import THREE_BACKENDS

pytestmark = pytest.mark.quick


def flags_by_file(cell):
    groups = [group for library in cell.libraries for group in library.groups]
    return {
        file: [flag for flag, _ in group_flags(group)] for group in groups for file in group.files
    }


def test_our_own_matrix():
    plan = load_plan(REPOSITORY / "build_matrix.yaml")
    assert [(wheel.cells[0].id, wheel.variant, wheel.tag) for wheel in plan.wheels] == [
        ("cpu-linux-x86_64", "cpu", "py3-none-manylinux_2_28_x86_64"),
        ("cpu-linux-aarch64", "cpu", "py3-none-manylinux_2_28_aarch64"),
        ("cpu-macos-arm64", "cpu", "py3-none-macosx_11_0_arm64"),
        ("cpu-windows-x86_64-mingw", "cpu", "py3-none-win_amd64"),
        ("cuda12.8-linux-x86_64", "cu128", "py3-none-manylinux_2_28_x86_64"),
        ("cuda13.0-linux-x86_64", "cu130", "py3-none-manylinux_2_28_x86_64"),
        ("rocm6.4-linux-x86_64", "rocm6.4", "py3-none-manylinux_2_28_x86_64"),
        ("rocm7.2-linux-x86_64", "rocm7.2", "py3-none-manylinux_2_28_x86_64"),
    ]
    assert ["gfx950" in cell.archs for cell in plan.select(["rocm*"])] == [False, True]


def test_ao2044_cannot_be_planned(project):
    """Every command has USE_ROCM and the ROCm include path, or neither."""
    plans = [project.write(THREE_BACKENDS).plan(), load_plan(REPOSITORY / "build_matrix.yaml")]
    for cell in (cell for plan in plans for cell in plan.cells):
        for flags in flags_by_file(cell).values():
            is_rocm = cell.backend.name == "rocm"
            assert ("-DUSE_ROCM" in flags) == ("-isystem<rocm>/include" in flags) == is_rocm


@pytest.mark.parametrize(
    "option",
    [
        "defines: {USE_ROCM: 1}",
        "flags: {cxx: -DUSE_ROCM=1}",
        "flags: {gcc: [-D, USE_ROCM]}",
        "settings: {when: {os: linux}, defines: USE_ROCM}",
    ],
)
def test_ao2044_cannot_be_written_by_hand(errors_of, option):
    (error,) = errors_of(f"""
        targets: {{cpu: , rocm: {{versions: 6.4, archs: gfx942}}}}
        libraries: {{demo.ops: {{sources: csrc/a.cpp, {option}}}}}
        """)
    assert (error.rule, error.cells) == ("reserved-macro", ("cpu-linux-x86_64",))


@pytest.mark.parametrize(
    ("version", "condition", "expected"),
    [
        ("7.10", ">7.2", True),
        ("7.10", "7.1", False),
        ("7.2", "7", True),
        ("7.2", "<=7", True),
        ("6.4", ">=6.4.1", True),
        ("6.4.0", ">=6.4.1", False),
        ("6.4.3", ">6.4", False),
        ("7.0", ">=6.4,<7", False),
    ],
)
def test_a_condition_compares_at_its_own_precision(version, condition, expected):
    assert satisfies(version, condition) is expected


@pytest.mark.parametrize(
    ("selectors", "expected"),
    [
        ("sm_90a", ("sm_90a", "compute_90a")),
        ("sm_80 gfx942", ("sm_80",)),
        ("compute_90", ("compute_90",)),
        ("'>= sm_80'", ("sm_80", "sm_90", "compute_90")),
        ("'>=8.0,<9.0'", ("sm_80",)),
        ("[sm_75, '>sm_80']", ("sm_75", "sm_90", "compute_90")),
        ("sm_100", None),
    ],
)
def test_group_targets(plan_of, selectors, expected):
    (cell,) = plan_of(f"""
        targets: {{cuda: {{versions: 12.8, archs: 7.5 8.0 9.0+PTX}}}}
        libraries: {{demo.ops: {{sources: {{files: csrc/k.cu, archs: {selectors}}}}}}}
        """).cells
    assert [library.archs for library in cell.libraries] == ([expected] if expected else [])
    assert bool(cell.skipped) == (expected is None)


def test_options_reach_the_right_files(plan_of):
    cuda, rocm = plan_of("""
        targets:
          cuda: {versions: 13.0, archs: 9.0a}
          rocm: {versions: 7.2, archs: [gfx90a:xnack-, gfx1100]}
        libraries:
          demo.ops:
            defines: {TILE: 16}
            flags: {nvcc: -lineinfo, hipcc: -ffast-math, cxx: -O1, gcc: -fipa-pta}
            settings:
              - {when: {arch: gfx90a}, defines: {TILE: 64}}
            sources:
              - {files: "csrc/**/*.cpp", exclude: csrc/b.cpp, uses: [cublas, hipblaslt]}
              - {files: [csrc/k.cu, csrc/c.c], defines: {TILE: 8}}
        """).cells
    on_cuda, on_rocm = flags_by_file(cuda), flags_by_file(rocm)
    assert set(on_cuda) == {"csrc/a.cpp", "csrc/deep/d.cpp", "csrc/k.cu", "csrc/c.c"}
    assert {"-DTILE=16", "-O1", "-fipa-pta", "-DUSE_CUDA"} <= set(on_cuda["csrc/a.cpp"])
    assert "-isystem<cuda>/include/cccl" in on_cuda["csrc/a.cpp"]
    assert not {"-O3", "-lineinfo"} & set(on_cuda["csrc/a.cpp"])
    assert {"-gencode=arch=compute_90a,code=sm_90a", "-lineinfo"} <= set(on_cuda["csrc/k.cu"])
    assert "-std=c++17" not in on_cuda["csrc/c.c"]
    assert "-DTILE=64" in on_rocm["csrc/a.cpp"]
    assert "-fipa-pta" not in on_rocm["csrc/a.cpp"]
    assert {"hip", "--offload-arch=gfx90a:xnack-", "-DTILE=8"} <= set(on_rocm["csrc/k.cu"])
    links = [word for one in rocm.libraries[0].link_options for word in GCC.spell(one)]
    assert {"-lhipblaslt", "-lamdhip64"} <= set(links)
    assert "-lcublas" not in links


def test_cells_without_native_code_share_a_pure_wheel(plan_of):
    plan = plan_of("""
        targets:
          cpu: {platforms: [linux-x86_64, macos-arm64], pure: true}
          rocm: {versions: 7.2, archs: gfx942, torch: 2.13}
        libraries:
          demo.ops: {sources: {files: csrc/k.hip, when: {backend: rocm}}}
          demo.jit: {sources: {files: csrc/a.cpp, build: false}}
        """)
    assert [(w.variant, w.tag, [cell.id for cell in w.cells]) for w in plan.wheels] == [
        ("cpu", "py3-none-any", ["cpu-linux-x86_64", "cpu-macos-arm64"]),
        ("rocm7.2.torch2.13", "py3-none-manylinux_2_28_x86_64", ["rocm7.2-linux-x86_64-torch2.13"]),
    ]


@pytest.mark.parametrize("name", ["newlib", "NewLib"])
def test_a_project_extends_the_facts(plan_of, name):
    (cell,) = plan_of(
        """
        targets: {rocm: {versions: 9.0, archs: gfx1300, torch: 2.13}}
        facts:
          rocm:
            versions: 9.0
            archs: {gfx1300: ">=9"}
            torch: {2.13: 9.0}
            components: {newlib: {libraries: new}}
        libraries: {demo.ops: {sources: csrc/a.cpp, uses: newlib}}
        """.replace("newlib", name)
    ).cells
    assert ["-lnew"] in map(GCC.spell, cell.libraries[0].link_options)


def test_planning_needs_no_toolchain(project, tmp_path):
    bare = {"PATH": "", "FATWHEEL_CACHE_DIR": str(tmp_path / "cache")}
    cells = project.write(THREE_BACKENDS).run("plan", "--json", env=bare, expect=0).json["cells"]
    assert {"id", "backend", "version", "platform", "archs"} <= set(cells[0])
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("subject", "said"),
    [
        ("csrc/fill.hip", "compiled as hip by clang for gfx90a, gfx1100"),
        ("csrc/fill.hip", "build_matrix.yaml:19 (csrc/*.hip): backend is cpu, not rocm"),
        ("csrc/include/answer.h", "no group's `files` match it"),
        ("9.0a", "sm_90a is declared at build_matrix.yaml:7"),
        ("TILE", "-DTILE=16 in demo.ops: build_matrix.yaml:14"),
        ("-ffast-math", "in no command"),
    ],
)
def test_explain(project, subject, said):
    assert said in project.write(THREE_BACKENDS).run("explain", "--", subject, expect=0).out


@pytest.mark.parametrize("pattern", ["csrc/deep/**", "csrc/deep/**.cpp"])
def test_explain_names_the_glob_that_subtracts_a_file(project, plan_of, pattern):
    group = f'{{files: "csrc/**/*.cpp", exclude: "{pattern}"}}'
    plan_of(f"targets: {{cpu: }}\nlibraries: {{demo.ops: {{sources: [{group}]}}}}")
    said = project.run("explain", "csrc/deep/d.cpp", expect=0).out
    assert f"subtracted by build_matrix.yaml:3 ({pattern})" in said
