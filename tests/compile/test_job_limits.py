"""The job count follows cores and memory, and a compile that memory killed runs again alone."""

import os
import resource
import signal
from collections import namedtuple

import pytest

from fatwheel.compile.costs import Costs
from fatwheel.core.errors import InputError
from fatwheel.core.resources import available_memory, job_count, usable_cores
from support.builds import (
    Barrier,
    compiled,
    jobs_run,
    package,
    read_until,
    running_build,
    the_wheel,
    with_own_mounts,
)

GIB = 1 << 30
V2 = {"proc/self/cgroup": "0::/pod/job\n"}
V1 = {"proc/self/cgroup": "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n"}
NamedJob = namedtuple("NamedJob", "title")


def machine(project, layout, files):
    groups = {f"sys/fs/cgroup/{name}": str(text) for name, text in files.items()}
    meminfo = f"MemTotal: {64 << 20} kB\nMemAvailable: {32 << 20} kB\n"
    return project.write({"proc/meminfo": meminfo, **layout, **groups}).folder


@pytest.mark.parametrize(
    ("layout", "files", "gibibytes"),
    [
        ({}, {}, 32),
        (V2, {"pod/job/memory.max": "max"}, 32),
        (V2, {"pod/job/memory.max": 8 * GIB, "pod/job/memory.current": 3 * GIB}, 5),
        (V2, {"pod/job/memory.max": 8 * GIB, "pod/memory.max": 4 * GIB}, 4),
        (V2, {"memory.max": GIB, "memory.current": GIB, "memory.stat": f"inactive_file {GIB}"}, 1),
        (V1, {"memory/memory.limit_in_bytes": 6 * GIB, "memory/memory.usage_in_bytes": GIB}, 5),
        (V1, {"memory/memory.limit_in_bytes": 9223372036854771712}, 32),
    ],
)
def test_memory_is_the_least_that_any_limit_leaves(project, layout, files, gibibytes):
    assert available_memory(machine(project, layout, files)) == gibibytes * GIB


@pytest.mark.parametrize(
    ("layout", "files", "cores"),
    [
        (V2, {"pod/job/cpu.max": "max 100000"}, 64),
        (V2, {"pod/cpu.max": "250000 100000"}, 3),
        (V1, {"cpu/cpu.cfs_quota_us": 400000, "cpu/cpu.cfs_period_us": 100000}, 4),
        (V1, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_cores_follow_the_containers_quota(project, monkeypatch, layout, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert usable_cores(machine(project, layout, files)) == cores


def test_the_flag_wins_over_max_jobs(monkeypatch):
    assert job_count(None) == usable_cores()
    monkeypatch.setenv("MAX_JOBS", "77")
    assert (job_count(None), job_count(3)) == (77, 3)
    monkeypatch.setenv("MAX_JOBS", "many")
    with pytest.raises(InputError, match="MAX_JOBS is 'many'"):
        job_count(None)


def test_a_first_build_starts_with_the_source_that_includes_the_most(project):
    files = {"csrc/a.cpp": "int a;", "csrc/b.cpp": '#include "big.h"', "csrc/c.cpp": "int c, d;"}
    project.write(package(files | {"csrc/big.h": "extern int b;\n" * 100}))
    said = project.run("build", "-j", "1", env={"FATWHEEL_DISABLE": "ccache"}, expect=0).err
    assert jobs_run(said)[:3] == ["csrc/b.cpp", "csrc/c.cpp", "csrc/a.cpp"]


def test_a_heavy_header_of_the_toolchain_counts_in_the_first_order(project):
    heavy = "#ifdef __x86_64__\n#include <immintrin.h>\n#endif\n"
    project.write(package({"csrc/a.cpp": "extern int a;\n" * 100, "csrc/b.cpp": heavy}))
    said = project.run("build", "-j", "1", env={"FATWHEEL_DISABLE": "ccache"}, expect=0).err
    assert jobs_run(said)[:2] == ["csrc/b.cpp", "csrc/a.cpp"]


@pytest.mark.parametrize(
    ("gibibytes", "total", "large"), [(64, 8, 8), (24, 8, 2), (16, 8, 1), (10, 3, 1), (4, 1, 1)]
)
def test_hungry_files_take_turns_while_the_rest_run(tmp_path, gibibytes, total, large):
    peaks = {NamedJob(f"unit{n}"): (8 if n < 4 else 1) * GIB for n in range(12)}
    costs = Costs(tmp_path)
    for job, peak in peaks.items():
        costs.record(job, 1, peak)
    costs.save()
    limits = Costs(tmp_path).limits(list(peaks), 8, gibibytes * GIB)
    assert (limits.jobs, limits.large_at_once) == (total, large)
    assert limits.large == set(list(peaks)[:4])


def test_a_small_container_holds_jobs_back_until_their_peaks_are_known(project):
    project.write(package({f"csrc/unit{n}.c": f"int unit{n};\n" for n in range(2)}))
    script = """
        mount -t tmpfs none /sys/fs/cgroup
        mkdir /sys/fs/cgroup/memory
        echo 400000000 | tee /sys/fs/cgroup/memory.max >/sys/fs/cgroup/memory/memory.limit_in_bytes
        build -j 2
        echo 'int more;' | sed s/int/static\\ int/ | tee -a csrc/*.c
        build -j 2
    """
    guessing, knowing = with_own_mounts(project, script).split("static int more;")
    assert "memory has room for 1 of 2 jobs at once" in guessing
    assert len(compiled(knowing)) == 2 and "memory has room" not in knowing


def kill(pid, _):
    os.kill(pid, signal.SIGKILL)


def starve(pid, barrier):
    resource.prlimit(pid, resource.RLIMIT_AS, (1 << 20, 1 << 20))
    barrier.lift("int numbers[] = {" + "1," * 2_000_000 + "};\n")


@pytest.mark.parametrize("stop", [kill, starve])
def test_a_compiler_without_memory_runs_again_after_the_others(project, tmp_path, stop):
    large, slow = Barrier(tmp_path / "large.h"), Barrier(tmp_path / "slow.h")
    files = {"csrc/large.c": large.include, "csrc/slow.c": slow.include + "int slow;\n"}
    with running_build(project.write(package(files)), "-j", "2") as process:
        slow.wait_for_compiler()
        stop(large.wait_for_compiler(), large)
        read_until(process, "csrc/large.c was killed, probably for memory")
        large.lift()
        slow.lift()
        said = process.stderr.read()
        assert process.wait() == 0, said
    assert said.index("csrc/slow.c") < said.index("csrc/large.c")
    assert the_wheel(project).exists()


def test_compilers_killed_together_take_turns_and_a_second_kill_is_explained(project, tmp_path):
    barriers = [Barrier(tmp_path / f"{name}.h") for name in "ab"]
    project.write(package({f"csrc/{one.file.stem}.c": one.include for one in barriers}))
    with running_build(project, "-j", "2") as process:
        for barrier in barriers:
            kill(barrier.wait_for_compiler(), barrier)
            read_until(process, "it will run again, alone")
        retried = barriers[0].wait_for_compiler()
        assert barriers[1].compilers() == []
        kill(retried, barriers[0])
        barriers[1].wait_for_compiler()
        barriers[1].lift()
        said = process.stderr.read()
        assert process.wait() == 1
    assert "csrc/a.c does not compile" in said and "although no other job was running" in said
    assert not list(project.folder.glob("dist/*"))


def test_a_source_that_speaks_of_memory_is_not_retried(project):
    said = project.write(package({"csrc/a.c": "#error out of memory\n"})).run("build", expect=1).err
    assert "run again" not in said
