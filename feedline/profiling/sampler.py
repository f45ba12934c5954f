"""The profiling actor: psutil's view of one node, and of the pipeline's processes on it."""

import collections
import contextlib
import os
import time
from collections.abc import Container
from typing import NamedTuple

import psutil


class Use(NamedTuple):
    """What one process has used since the last sample. `memory` is its resident bytes, less the shared ones."""

    pid: int
    created: float
    role: str
    name: str
    user: float
    system: float
    iowait: float
    switches: int
    memory: int


class NodeSample(NamedTuple):
    """One node since the last sample. `busy` and `iowait` are seconds, summed over its cores."""

    host: str
    cores: int
    seconds: float
    busy: float
    iowait: float
    switches: int
    memory_used: int
    memory_total: int
    processes: list[Use]


class _Tracked:
    def __init__(self, process: psutil.Process) -> None:
        self.process = process
        self.last = [0.0] * 6  # user, system, I/O wait, switches, then user and system of the children that ended
        self.counted = [0.0, 0.0]  # the part of those last two that was seen while the children lived


class NodeSampler:
    """Lives on a thread in the user's process, and in a Ray actor on every other node."""

    def __init__(self, own_tree: bool) -> None:
        self._own_tree = own_tree
        self._older = set(psutil.pids())  # what these used before their first sample does not count
        self._parents: dict[int, int] = {}
        self._tracked: dict[int, _Tracked] = {}
        self._node: tuple[float, float, float, int] | None = None

    @staticmethod
    def _node_counters() -> tuple[float, float, float, int]:
        times = psutil.cpu_times()._asdict()
        busy = sum(times.get(name, 0.0) for name in ("user", "nice", "system", "irq", "softirq"))
        return time.monotonic(), busy, times.get("iowait", 0.0), psutil.cpu_stats().ctx_switches

    def _roles(self, workers: dict[int, float]) -> dict[int, str]:
        """The processes to follow. Only new ones are asked for their parent: a host may have thousands."""
        known, self._parents = self._parents, {}
        children = collections.defaultdict(list)
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error):
                self._parents[pid] = known[pid] if pid in known else psutil.Process(pid).ppid()
                children[self._parents[pid]].append(pid)
        self._older &= self._parents.keys()
        roles: dict[int, str] = {}
        for role, pending in (("worker", list(workers)), ("other", [os.getpid()] * self._own_tree)):
            while pending:
                if (pid := pending.pop()) in self._parents and pid not in roles:
                    roles[pid] = "trainer" if pid == os.getpid() else role
                    pending += children[pid]
        return roles

    def _use(self, pid: int, role: str, known_cpu: float) -> Use:
        first = pid not in self._tracked
        tracked = self._tracked[pid] = _Tracked(psutil.Process(pid)) if first else self._tracked[pid]
        process = tracked.process
        with process.oneshot():
            times, memory, name = process.cpu_times(), process.memory_info(), process.name()
            now = [times.user, times.system, getattr(times, "iowait", 0.0), sum(process.num_ctx_switches())]
            now += [times.children_user, times.children_system]
        if first and pid in self._older:
            tracked.last = [now[0] - known_cpu, *now[1:]]
        user, system, iowait, switches, *ended = (new - old for new, old in zip(now, tracked.last))
        seen = list(map(min, ended, tracked.counted))
        tracked.last, tracked.counted = now, [counted - part for counted, part in zip(tracked.counted, seen)]
        user, system = user + ended[0] - seen[0], system + ended[1] - seen[1]
        private = memory.rss - getattr(memory, "shared", 0)
        return Use(pid, process.create_time(), role, name, user, system, iowait, int(switches), private)

    def _hand_up(self, pid: int, parents: dict[int, int], alive: Container[int]) -> None:
        """An ended process's CPU will show again in that of its nearest living ancestor's children."""
        ended = self._tracked.pop(pid)
        while pid and pid in parents and pid not in alive:  # on macOS, process 0 is its own parent
            pid = parents[pid]
        if (heir := self._tracked.get(pid)) is not None:
            for kind in (0, 1):
                heir.counted[kind] += ended.last[kind] + ended.last[4 + kind] + ended.counted[kind]

    def sample(self, workers: dict[int, float]) -> NodeSample:
        """`workers` has each worker's CPU seconds in ops since the last call, which an older process starts from."""
        parents = self._parents
        roles = self._roles(workers)
        for pid in self._tracked.keys() - roles.keys():
            self._hand_up(pid, parents, roles)
        # While Python code hogs the GIL every read is slow, so the two figures that it moves are read together.
        before, self._node = self._node, self._node_counters()
        seconds, busy, iowait, switches = (new - old for new, old in zip(self._node, before or self._node))
        uses = []
        for pid, role in sorted(roles.items(), key=lambda item: item[1] != "trainer"):
            with contextlib.suppress(psutil.Error):
                uses.append(self._use(pid, role, workers.get(pid, 0.0)))
        memory = psutil.virtual_memory()
        used, cores = memory.total - memory.available, os.cpu_count() or 1
        return NodeSample(os.uname().nodename, cores, seconds, busy, iowait, int(switches), used, memory.total, uses)
