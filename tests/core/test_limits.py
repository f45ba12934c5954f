"""Cores and memory as containers and launchers limit them. The control groups are files in a made-up root."""

import os
import subprocess
import sys

import psutil
import pytest
from support import run_script

from feedline.common import limits

GIB = 1 << 30


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """112 cores. Call it with the files below the root, the cores that this rank is bound to, and variables."""

    def set_up(files=None, bound=112, **variables):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(bound)), raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    monkeypatch.setattr(limits, "ROOT", tmp_path)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda process: list(range(112)), raising=False)
    limits._share_of_cores.cache_clear()
    yield set_up
    limits._share_of_cores.cache_clear()


V1 = {"proc/self/cgroup": "5:memory:/pod/job\n3:cpu,cpuacct:/pod/job\n1:name=systemd:/"}
V2 = {"proc/self/cgroup": "0::/pod/job"}
CPU, MEMORY = "sys/fs/cgroup/cpu/", "sys/fs/cgroup/memory/"


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 112),
        (V2 | {"sys/fs/cgroup/cpu.max": "max 100000"}, 112),
        (V2 | {"sys/fs/cgroup/cpu.max": "250000 100000"}, 3),
        (V2 | {"sys/fs/cgroup/pod/cpu.max": "400000 100000", "sys/fs/cgroup/pod/job/cpu.max": "800000 100000"}, 4),
        (V1 | {CPU + "cpu.cfs_quota_us": -1, CPU + "cpu.cfs_period_us": 100000}, 112),
        (V1 | {CPU + "cpu.cfs_quota_us": 400000, CPU + "cpu.cfs_period_us": 100000}, 4),
        (V1 | {CPU + "pod/job/cpu.cfs_quota_us": 50000, CPU + "pod/job/cpu.cfs_period_us": 100000}, 1),
    ],
)
def test_a_quota_of_cores(machine, files, cores):
    machine(files)
    assert limits.usable_cores() == cores


@pytest.mark.parametrize(
    "variables",
    [
        {"LOCAL_WORLD_SIZE": 8},
        {"LOCAL_WORLD_SIZE": 8, "SLURM_STEP_TASKS_PER_NODE": "1(x4)"},  # srun starts one torchrun per node
        {"OMPI_COMM_WORLD_LOCAL_SIZE": 8},
        {"MPI_LOCALNRANKS": 8},
        {"SLURM_STEP_TASKS_PER_NODE": "4(x2),8,2", "SLURM_NODEID": 2},
    ],
)
@pytest.mark.parametrize("bound", [112, 56, 14])
def test_ranks_share_the_cores_once(machine, variables, bound):
    machine(bound=bound, **variables)
    assert limits.usable_cores() == 14


def test_ranks_share_a_quota_and_a_batch_script_has_all_of_it(machine):
    machine(V2 | {"sys/fs/cgroup/cpu.max": "1600000 100000"}, SLURM_TASKS_PER_NODE=8, SLURM_NTASKS=8)
    assert (limits.usable_cores(), limits.world_size()) == (16, 1)
    machine(LOCAL_WORLD_SIZE=8)
    assert limits.usable_cores() == 2


@pytest.mark.parametrize(
    "files",
    [
        V2
        | {"sys/fs/cgroup/pod/memory.max": GIB, "sys/fs/cgroup/pod/memory.stat": f"anon {GIB // 2}\nfile {GIB // 2}"},
        V1 | {MEMORY + "memory.limit_in_bytes": GIB, MEMORY + "memory.stat": f"rss 9\ntotal_rss {GIB // 2}"},
    ],
)
def test_memory_is_the_containers(machine, files):
    machine(files, LOCAL_WORLD_SIZE=2)
    assert limits.available_memory() == GIB // 4


def test_a_private_rays_store_fits_a_container_and_a_mac(machine, monkeypatch):
    from feedline.actors.executors.ray import cluster
    from feedline.common.settings import Settings

    monkeypatch.setattr(os.path, "isdir", lambda path: False)
    monkeypatch.setattr(cluster, "available_memory", lambda: 64 * GIB)
    machine()
    assert cluster._store_size(Settings()) == 2 * GIB
    monkeypatch.undo()
    monkeypatch.setattr(cluster, "available_memory", lambda: GIB)
    assert abs(cluster._store_size(Settings())) == GIB // 2


@pytest.mark.parametrize(
    "variables",
    [{"SLURM_PROCID": 2, "SLURM_STEP_NUM_TASKS": 4}, {"OMPI_COMM_WORLD_RANK": 2, "OMPI_COMM_WORLD_SIZE": 4}],
)
def test_the_rank_under_srun_and_mpirun(machine, variables):
    machine(**variables)
    assert (limits.rank(), limits.world_size()) == (2, 4)


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_ranks_that_multiprocessing_started_find_each_other(tmp_path, method):
    script = """
        import multiprocessing, sys
        from feedline.common import limits

        def rank(barrier):
            barrier.wait()
            count = limits.ranks_here()
            barrier.wait()
            sys.stdout.write(str(count))

        if __name__ == "__main__":
            context = multiprocessing.get_context(sys.argv[1])
            barrier = context.Barrier(3)
            for process in (ranks := [context.Process(target=rank, args=(barrier,)) for _ in range(3)]):
                process.start()
            for process in ranks:
                process.join()
    """
    assert run_script(script, tmp_path, method).stdout == "333"


@pytest.mark.skipif(len(getattr(os, "sched_getaffinity", lambda pid: [])(0)) < 2, reason="needs two cores")
def test_a_rank_that_is_really_bound_is_not_divided_again():
    """This process is the launcher of two ranks, and binds one of them to half of its cores."""
    cores = sorted(os.sched_getaffinity(0))
    half = cores[: len(cores) // 2]
    code = f"import os; os.sched_setaffinity(0, {half}); from feedline.common import limits as l; "
    code += "print(l._cores_of_all_ranks(frozenset(os.sched_getaffinity(0))))"
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | {"LOCAL_WORLD_SIZE": "2"}, capture_output=True)
    assert int(done.stdout) == len(cores)
