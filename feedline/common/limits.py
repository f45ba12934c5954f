"""This process's share of its machine, as the container and the launcher have set it."""

import contextlib
import functools
import math
import multiprocessing
import os
import re
import resource
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

ROOT = Path("/")  # below which /proc and /sys lie

# The variables of torchrun, MindSpore, Open MPI, MPICH and srun, in that order.
_RANK = ("RANK", "RANK_ID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
_WORLD_SIZE = ("WORLD_SIZE", "RANK_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_RANKS_HERE = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE")


def _first_set(names: tuple[str, ...]) -> str:
    return next((name for name in names if os.environ.get(name)), "")


def rank() -> int:
    return int(os.environ.get(_first_set(_RANK), 0))


def world_size() -> int:
    return max(rank() + 1, int(os.environ.get(_first_set(_WORLD_SIZE), 1)))


def ranks_here() -> int:
    """The processes of this job on this host."""
    if not (name := _first_set(_RANKS_HERE)):
        return _siblings(os.getpid()) if multiprocessing.parent_process() else 1
    # srun gives every node's count: "4(x2),3" is 4, 4 and 3.
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ[name])
    counts = [int(count) for count, nodes in groups for _ in range(int(nodes or 1))] or [1]
    return max(1, counts[min(int(os.environ.get("SLURM_NODEID", 0)), len(counts) - 1)])


@functools.cache
def _siblings(pid: int) -> int:
    """`torch.multiprocessing.spawn` sets no variable, so count the parent's children that were started as this one."""

    def command(process: psutil.Process) -> str:
        with contextlib.suppress(psutil.Error):
            return re.sub(r"\d+", "", " ".join(process.cmdline()))
        return ""

    mine, parent = command(psutil.Process(pid)), psutil.Process(pid).parent()
    return max(1, sum(command(child) == mine for child in parent.children())) if parent else 1


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of those above it, in cgroup v2 or in a controller of v1."""
    listing = ROOT / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = PurePosixPath(path.lstrip("/"))
            for inner in (group, *group.parents):
                yield ROOT / "sys/fs/cgroup" / (controllers and controller) / inner


def _numbers(folder: Path, *names: str) -> list[int]:
    """Those in such of the files as exist. "max" and -1, which mean no limit, are left out."""
    words = [word for name in names if (folder / name).exists() for word in (folder / name).read_text().split()]
    return [int(word) for word in words if word.isdigit()]


def _core_quota() -> float:
    found = (_numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us") for folder in _cgroups("cpu"))
    return min((numbers[0] / numbers[1] for numbers in found if len(numbers) == 2), default=math.inf)


def _cores_of_all_ranks(mine: frozenset[int]) -> int:
    """A launcher may have bound each rank to cores of its own. What it has itself is what there was to share out."""
    with contextlib.suppress(psutil.Error, AttributeError):  # another user's process, or a system without affinity
        name = _first_set(_RANKS_HERE)
        launcher = next((one for one in psutil.Process().parents() if name not in one.environ()), None)
        return len(mine | set(launcher.cpu_affinity() if launcher else ()))
    return len(mine)


@functools.cache
def _share_of_cores(mine: frozenset[int], ranks: int) -> int:
    shared = min(_cores_of_all_ranks(mine) if ranks > 1 else len(mine), _core_quota())
    return max(1, min(len(mine), math.ceil(shared) // ranks))


def usable_cores() -> int:
    """With 112 cores and 8 ranks it is 14, whether a rank may run on all of them, on one socket's, or on 14."""
    mine = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    return _share_of_cores(frozenset(mine), ranks_here())


def available_memory() -> int:
    """This rank's share of the bytes that the host has available, and that its control groups still allow."""
    room = psutil.virtual_memory().available
    for folder in _cgroups("memory"):
        if (limit := _numbers(folder, "memory.max", "memory.limit_in_bytes")) and (folder / "memory.stat").exists():
            held = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            # The page cache is left out, since it gives way.
            used = sum(int(held.get(name, 0)) for name in ("total_rss", "total_shmem"))
            room = min(room, limit[0] - (used or sum(int(held.get(name, 0)) for name in ("anon", "shmem"))))
    addresses = resource.getrlimit(resource.RLIMIT_AS)[0]  # `ulimit -v`, as some batch systems set it for each process
    unmapped = room if addresses == resource.RLIM_INFINITY else addresses - psutil.Process().memory_info().vms
    return max(0, min(room // ranks_here(), unmapped))
