"""One sampler on each node that works for this process, and the sums of what they report."""

import concurrent.futures
import threading
import time
from typing import Any

from feedline.actors.executors.ray import cluster
from feedline.profiling.outline import Record
from feedline.profiling.sampler import NodeSample, NodeSampler

HERE = ""
_LAST_WORD = 3.0  # how long the end of a profile waits for other nodes
_FORGET = 60.0  # a node without work for this long loses its actor
_MOST_ENDED = 32  # processes per node that keep a row of their own after they end
_SUMS = ("user", "system", "iowait", "switches")


class _Node:
    def __init__(self, name: str) -> None:
        self.totals: Record = {"id": name[:8], "host": "", "cores": 0, "memory_total": 0, "memory_peak": 0}
        self.totals |= dict.fromkeys(("seconds", "busy", "iowait", "switches", "cpu", "op_cpu", "memory"), 0)
        self.processes: dict[tuple[int, float], Record] = {}
        self.workers: dict[int, float] = {}  # their CPU seconds in ops since the last sample
        self.worked = time.monotonic()
        self.actor: Any = None
        self.asked: concurrent.futures.Future[NodeSample] | None = None

    def add(self, sample: NodeSample, counted: dict[tuple[int, float], Record]) -> None:
        """`counted` are the processes that another sampler on the same host follows."""
        totals = self.totals
        totals |= {"host": sample.host, "cores": sample.cores, "memory_total": sample.memory_total, "memory": 0}
        totals["memory_peak"] = max(totals["memory_peak"], sample.memory_used)
        for name in ("seconds", "busy", "iowait", "switches"):
            totals[name] += getattr(sample, name)
        for use in sample.processes:
            if (shared := counted.get(use[:2])) is not None:
                shared["role"] = use.role
                continue
            process = self.processes.pop(use[:2], None) or {"pid": use.pid, "role": use.role, "memory_peak": 0}
            process |= {name: process.get(name, 0) + getattr(use, name) for name in _SUMS}
            process |= {"name": use.name, "memory_peak": max(process["memory_peak"], use.memory)}
            process["role"] = "worker" if use.role == "worker" else process["role"]
            self.processes[use[:2]] = process  # so the ones that have ended come first
            totals["cpu"] += use.user + use.system
            totals["memory"] += use.memory
        ended = [key for key in list(self.processes)[: -len(sample.processes) or None] if key[0]]
        for key in ended[:-_MOST_ENDED]:
            old = self.processes.pop(key)
            rest = self.processes.setdefault((0, old["role"] == "worker"), old | dict.fromkeys(_SUMS, 0))
            rest |= {"pid": 0, "name": "ended", **{name: rest[name] + old[name] for name in _SUMS}}
        alive = {use.pid for use in sample.processes}
        self.workers = {pid: cpu for pid, cpu in self.workers.items() if cpu or pid in alive}


class Nodes:
    def __init__(self) -> None:
        self._lock = threading.Lock()  # guards the sums, and is never held while sampling
        self._nodes = {HERE: _Node(HERE)}
        self._sampler = NodeSampler(own_tree=True)
        self.sample()

    def worked(self, name: str, pid: int | None, cpu: float) -> None:
        """An op has used CPU on a node, in a worker or in this process."""
        with self._lock:
            node = self._nodes.get(name) or self._nodes.setdefault(name, _Node(name))
            node.totals["op_cpu"] += cpu
            node.worked = time.monotonic()
            if pid is not None:
                node.workers[pid] = node.workers.get(pid, 0.0) + cpu

    def _workers(self, node: _Node) -> dict[int, float]:
        with self._lock:
            workers, node.workers = node.workers, dict.fromkeys(node.workers, 0.0)
        return workers

    def sample_here(self) -> None:
        """Sample this node. One thread at a time, here and in `sample`."""
        here = self._nodes[HERE]
        sample = self._sampler.sample(self._workers(here))
        with self._lock:
            here.add(sample, {})

    def sample(self, last: bool = False) -> None:
        """Sample this node and ask the others. Only the last sample waits for their answers."""
        self.sample_here()
        with self._lock:
            others = {name: node for name, node in self._nodes.items() if name != HERE}
        deadline = time.monotonic() + _LAST_WORD
        for _ in range(1 + last):
            for name, node in others.items():
                self._collect(node)
                self._ask(name, node)
            if last:
                asked = [node.asked for node in others.values() if node.asked is not None]
                concurrent.futures.wait(asked, max(0.0, deadline - time.monotonic()))
        for node in others.values() if last else ():
            self._collect(node)
            node.actor = node.asked = None  # an actor ends with its last handle

    def _collect(self, node: _Node) -> None:
        if node.asked is None or not node.asked.done():
            return
        asked, node.asked = node.asked, None
        if asked.exception() is not None:  # the next work on this node brings a new actor
            node.actor, node.worked = None, -_FORGET
            node.totals["memory"] = 0
            return
        sample, here = asked.result(), self._nodes[HERE]
        with self._lock:
            node.add(sample, here.processes if sample.host == here.totals["host"] else {})

    def _ask(self, name: str, node: _Node) -> None:
        if not cluster.is_up() or time.monotonic() - node.worked > _FORGET:
            node.actor = node.asked = None
            return
        if node.actor is None:
            import ray
            from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

            there = NodeAffinitySchedulingStrategy(name, soft=False)
            node.actor = ray.remote(NodeSampler).options(num_cpus=0, scheduling_strategy=there).remote(own_tree=False)
        if node.asked is None:
            node.asked = node.actor.sample.remote(self._workers(node)).future()

    def totals(self) -> dict[str, float]:
        """The sums over all nodes, for the timeline."""
        with self._lock:
            return {name: sum(node.totals[name] for node in self._nodes.values()) for name in ("cpu", "memory")}

    def record(self) -> list[Record]:
        with self._lock:
            nodes = self._nodes.values()
            return [node.totals | {"processes": [dict(one) for one in node.processes.values()]} for node in nodes]
