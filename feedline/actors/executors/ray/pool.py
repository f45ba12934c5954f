"""This process's workers on Ray. Starting one takes 0.4 s, so pipelines share them and idle ones are kept a while."""

import atexit
import collections
import contextlib
import functools
import queue
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import ray
from ray._private.state import available_resources_per_node
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from feedline.actors.executors.ray import cluster
from feedline.actors.executors.ray.actor import WorkerActor
from feedline.actors.scheduler import watch

RESERVED = "reserved"  # as a worker's place: wherever Ray finds a CPU, which it then holds. Any other place is a node
FROZEN_FOR = 120.0  # seconds for which a node that has stopped answering is avoided
_UNREACHABLE_FOR = 20.0  # and one that refuses connections: Ray declares it dead after 15 s
_IDLE_PRIVATE, _IDLE_ON_CLUSTER = 120.0, 10.0
_STUCK = 2.0  # how long the call of a closed pipeline may keep its worker
_BEAT = 0.5  # seconds between looks at the nodes
_LOOKS_KEPT = 6  # a CPU counts as free until this many looks in a row have found it taken
_NODE_LABEL = "ray.io/node-id"
_HEAD = "node:__internal_head__"

_Actor = ray.remote(concurrency_groups={"side": 3}, max_restarts=0, max_task_retries=0)(WorkerActor)


@dataclass(eq=False)
class Worker:
    actor: Any
    place: str
    node: str = ""  # known once it has answered
    users: int = 0
    idle_since: float = 0.0
    dead: bool = False
    calls: collections.deque[Future[Any]] = field(default_factory=collections.deque)  # its tasks, in order
    abandoned: set[Future[Any]] = field(default_factory=set)  # those of closed pipelines
    stuck_since: float | None = None  # since when the first of its calls has been one of those
    unload_later: list[tuple[Future[Any], str]] = field(default_factory=list)  # stages that closed while being loaded


class Pool:
    """Its thread watches the nodes and ends idle workers, so that no scheduler waits for Ray's control service."""

    def __init__(self) -> None:
        self.private = cluster.is_private()
        self.here = ray.get_runtime_context().get_node_id()
        self.workers: list[Worker] = []
        self._avoided: dict[str, float] = {}  # until when
        self._nodes: dict[str, dict[str, float]] = {}  # the resources of those that are alive
        self._free: collections.deque[dict[str, int]] = collections.deque(maxlen=_LOOKS_KEPT)  # CPUs, by node
        self._pings: dict[str, Future[Any]] = {}  # the latest to each node
        self._failures: queue.SimpleQueue[tuple[Worker, BaseException]] = queue.SimpleQueue()  # of pings
        self._lock = threading.RLock()
        self._look_at_nodes()
        threading.Thread(target=self._watch, name="feedline-pool", daemon=True).start()
        atexit.register(watch.close_runs)  # the last to be registered runs first: before Ray's own shutdown

    # Nodes.

    def _look_at_nodes(self) -> None:
        self._nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
        free = collections.Counter(
            {node: int(has.get("CPU", 0)) for node, has in available_resources_per_node().items()}
        )
        with self._lock:
            free.update(worker.node for worker in self.workers if worker.place == RESERVED)
            self._free.append(free)

    def is_gone(self, node: str) -> bool:
        return node != self.here and (self._avoided.get(node, 0.0) > time.monotonic() or node not in self._nodes)

    def _usable_nodes(self) -> list[str]:
        """Accelerator hosts are left to their trainers if there are worker nodes without accelerators."""
        nodes = {node: has for node, has in self._nodes.items() if has.get("CPU") and not self.is_gone(node)}
        plain = [node for node, has in nodes.items() if not {"GPU", "NPU", "TPU"} & has.keys()]
        return sorted(plain if any(_HEAD not in nodes[node] for node in plain) else nodes)

    def free_cores(self) -> list[str]:
        """The node of each CPU that nothing but this pool holds."""
        with self._lock:
            most = {node: max(free.get(node, 0) for free in self._free) for node in self._usable_nodes()}
        return [node for node, count in most.items() for _ in range(count)]

    def avoid(self, node: str, seconds: float) -> None:
        if node not in ("", RESERVED, self.here):
            with self._lock:
                self._avoided[node] = time.monotonic() + seconds
                for worker in list(self.workers):
                    if (worker.node or worker.place) in (node, RESERVED):  # one that has not answered may be there
                        self.retire(worker)

    def failed(self, worker: Worker, error: BaseException) -> None:
        """A call has found a worker gone. If its node had been there to say so, Ray would have called it dead."""
        if isinstance(error, ray.exceptions.ActorUnavailableError) and not worker.dead:
            self.avoid(worker.node, _UNREACHABLE_FOR)
        self.retire(worker)

    def _ping_nodes(self) -> None:
        """A node may die while its workers have no task, and blocks that lie there must not be waited for."""
        while not self._failures.empty():
            self.failed(*self._failures.get())
        for node, worker in {worker.node: worker for worker in self.workers if worker.users}.items():
            if node not in ("", self.here) and (node not in self._pings or self._pings[node].done()):
                self._pings[node] = ping = worker.actor.status.remote().future()
                ping.add_done_callback(functools.partial(self._pinged, worker))

    def _pinged(self, worker: Worker, ping: Future[Any]) -> None:
        if isinstance(error := ping.exception(), ray.exceptions.RayActorError):
            self._failures.put((worker, error))  # this is Ray's own thread, which must not wait for a lock

    # Workers.

    def take(self, place: str, others_than: set[Worker]) -> Worker:
        """A worker for one more stage: the least used one in that place, or else a new one."""
        with self._lock:
            known = [worker for worker in self.workers if worker.place == place and worker not in others_than]
            worker = min(known, key=lambda one: (not one.node, one.users)) if known else self._start(place)
            worker.users += 1
            return worker

    def _start(self, place: str) -> Worker:
        options: dict[str, Any] = {"num_cpus": 1, "scheduling_strategy": "SPREAD"}
        if place != RESERVED:
            options = {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(place, soft=False)}
        elif avoided := {node for node, has in self._nodes.items() if has.get("CPU")} - set(self._usable_nodes()):
            options["label_selector"] = {_NODE_LABEL: f"!in({','.join(avoided)})"}
        self.workers.append(Worker(_Actor.options(**options).remote(), place))
        return self.workers[-1]

    def release(self, worker: Worker, running: list[Future[Any]]) -> None:
        with self._lock:
            worker.users -= 1
            worker.idle_since = time.monotonic()
            worker.abandoned |= set(running) & set(worker.calls.copy())
            if worker.place == RESERVED and not (worker.users or worker.node):
                self.retire(worker)  # while it waits for a CPU, it is the autoscaler's demand

    def retire(self, worker: Worker) -> None:
        with self._lock:
            if not worker.dead:
                worker.dead = True
                self.workers.remove(worker)
                if cluster.is_up():
                    ray.kill(worker.actor)

    def _end_idle_workers(self) -> None:
        now, keep = time.monotonic(), _IDLE_PRIVATE if self.private else _IDLE_ON_CLUSTER
        for worker in list(self.workers):
            while worker.calls and worker.calls[0].done():
                worker.abandoned.discard(worker.calls.popleft())
                worker.stuck_since = None
            if worker.calls and worker.calls[0] in worker.abandoned:
                worker.stuck_since = worker.stuck_since or now
            while worker.unload_later and worker.unload_later[0][0].done():
                worker.actor.unload.remote(worker.unload_later.pop(0)[1])
            stuck = now - (worker.stuck_since or now) > _STUCK
            if stuck or (not worker.users and now - worker.idle_since > keep):
                self.retire(worker)

    def _watch(self) -> None:
        while time.sleep(_BEAT) or (cluster.is_up() and _pool[1] is self):  # type: ignore[func-returns-value]
            with contextlib.suppress(ray.exceptions.RayError):  # it is being shut down, or its head is out of reach
                with self._lock:
                    self._end_idle_workers()
                    self._ping_nodes()
                if not self.private:
                    self._look_at_nodes()


_pool: tuple[Any, Pool | None] = (None, None)
_pool_lock = threading.Lock()


def shared() -> Pool:
    """The pool on the Ray that is up."""
    global _pool
    context = ray.get_runtime_context()
    session = (context.get_node_id(), context.get_job_id())
    with _pool_lock:
        if _pool[0] != session or (pool := _pool[1]) is None:
            _pool = session, (pool := Pool())
        return pool
