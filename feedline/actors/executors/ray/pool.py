"""This process's workers on Ray. Starting one takes 0.4 s, so pipelines share them and idle ones are kept a while."""

import atexit
import collections
import contextlib
import functools
import queue
import threading
import time
from collections.abc import Collection, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import ray
from ray._private.state import available_resources_per_node
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from feedline.actors.executors.base import CLOSING
from feedline.actors.executors.ray import cluster
from feedline.actors.executors.ray.actor import WorkerActor
from feedline.actors.scheduler import watch

RESERVED = "reserved"  # as a worker's place: wherever Ray finds a CPU, which it then holds
_DEDICATED = "dedicated"  # wherever Ray finds the resources of its one stage. Any other place is a node
FROZEN_FOR = 120.0  # seconds for which a node that has stopped answering is avoided
_UNREACHABLE_FOR = 20.0  # and one that refuses connections: Ray declares it dead after 15 s
_IDLE_PRIVATE, _IDLE_ON_CLUSTER = 120.0, 10.0
_STUCK = 2.0  # how long the call of a closed pipeline may keep its worker
_BEAT = 0.5  # seconds between looks at the nodes
_LOOKS_KEPT = 6  # a CPU counts as free until this many looks in a row have found it taken
_NODE_LABEL = "ray.io/node-id"
_GROUP_LABEL = "ray.io/node-group"  # on the nodes of KubeRay and of `ray up`, where autoscaler v2 needs it
_HEAD = "node:__internal_head__"

_Actor = ray.remote(concurrency_groups={"side": 3}, max_restarts=0, max_task_retries=0)(WorkerActor)


@dataclass(eq=False)
class Worker:
    actor: Any
    place: str
    node: str = ""  # known once it has answered
    holds: Mapping[str, float] = field(default_factory=dict)  # the resources that it has reserved
    users: int = 0
    idle_since: float = 0.0
    dead: bool = False
    calls: collections.deque[Future[Any]] = field(default_factory=collections.deque)  # its tasks, in order
    abandoned: set[Future[Any]] = field(default_factory=set)  # those of closed pipelines
    stuck_since: float | None = None  # since when the first of its calls has been one of those
    unload_later: list[tuple[Future[Any], str]] = field(default_factory=list)  # stages that closed while being loaded
    unloaded: Future[Any] | None = None  # the latest call that closes a stage


class Pool:
    """Its thread watches the nodes and ends idle workers, so that no scheduler waits for Ray's control service."""

    def __init__(self) -> None:
        self.private = cluster.is_private()
        self.here = ray.get_runtime_context().get_node_id()
        self.workers: list[Worker] = []
        self._avoided: dict[str, float] = {}  # until when
        self._nodes: dict[str, dict[str, float]] = {}  # the resources of those that are alive
        self._known: dict[str, dict[str, float]] = {}  # and of those that have died since the pool began
        self._kept_clear: dict[object, Collection[str]] = {}  # custom resources, by the executor that needs them
        self.autoscales = False
        self._free: collections.deque[dict[str, int]] = collections.deque(maxlen=_LOOKS_KEPT)  # CPUs, by node
        self._pings: dict[str, Future[Any]] = {}  # the latest to each node
        self._failures: queue.SimpleQueue[tuple[Worker, BaseException]] = queue.SimpleQueue()  # of pings
        self._lock = threading.RLock()
        self._look_at_nodes()
        threading.Thread(target=self._watch, name="feedline-pool", daemon=True).start()
        atexit.register(watch.close_runs)  # the last to be registered runs first: before Ray's own shutdown

    # Nodes.

    def _look_at_nodes(self) -> None:
        alive = [node for node in ray.nodes() if node["Alive"]]
        self._nodes = {node["NodeID"]: node["Resources"] for node in alive}
        self._known = self._known | self._nodes
        self.autoscales = any(_GROUP_LABEL in node["Labels"] for node in alive)
        free = collections.Counter(
            {node: int(has.get("CPU", 0)) for node, has in available_resources_per_node().items()}
        )
        with self._lock:
            free.update(worker.node for worker in self.workers if worker.place == RESERVED)
            self._free.append(free)

    def left_by(self, holders: Collection[Worker]) -> list[dict[str, float]]:
        """The resources of each live node, less those that some workers hold."""
        nodes = {node: dict(has) for node, has in self._nodes.items()}
        for worker in holders:
            for name, amount in worker.holds.items() if worker.node in nodes else ():
                nodes[worker.node][name] -= amount
        return list(nodes.values())

    def known_nodes(self) -> list[dict[str, float]]:
        """With those that have died, so that a later epoch carries on with fewer replicas, as the one under way did."""
        self._look_at_nodes()
        return list(self._known.values())

    def keep_clear(self, user: object, custom: Collection[str]) -> None:
        """Treat the nodes that have these resources as accelerator hosts, until the same user names none."""
        with self._lock:
            self._kept_clear = {one: names for one, names in (self._kept_clear | {user: custom}).items() if names}

    def is_gone(self, node: str) -> bool:
        return node != self.here and (self._avoided.get(node, 0.0) > time.monotonic() or node not in self._nodes)

    def _usable_nodes(self) -> list[str]:
        """Accelerator hosts are left to their trainers and models if there are worker nodes without accelerators."""
        nodes = {node: has for node, has in self._nodes.items() if has.get("CPU") and not self.is_gone(node)}
        scarce = {"GPU", "NPU", "TPU"}.union(*self._kept_clear.values())
        plain = [node for node, has in nodes.items() if not scarce & has.keys()]
        return sorted(plain if any(_HEAD not in nodes[node] for node in plain) else nodes)

    def free_cores(self) -> list[str]:
        """The node of each CPU that nothing but this pool holds."""
        with self._lock:
            most = {node: max(free.get(node, 0) for free in self._free) for node in self._usable_nodes()}
        return [node for node, count in most.items() for _ in range(count)]

    def avoid(self, node: str, seconds: float) -> None:
        if node not in ("", RESERVED, _DEDICATED, self.here):
            with self._lock:
                self._avoided[node] = time.monotonic() + seconds
                for worker in list(self.workers):
                    if (worker.node or worker.place) in (node, RESERVED):  # one that has not answered may be there
                        self.retire(worker)

    def answered(self, worker: Worker, node: str) -> None:
        """Ray may have put a dedicated worker on a node that is being avoided, which has then shown that it works."""
        worker.node = node
        if worker.place == _DEDICATED and not worker.dead:
            self._avoided.pop(node, None)

    def failed(self, worker: Worker, error: BaseException) -> None:
        """A call has found a worker gone. If its node had been there to say so, Ray would have called it dead."""
        if isinstance(error, ray.exceptions.ActorUnavailableError) and not worker.dead:
            self.avoid(worker.node, _UNREACHABLE_FOR)
        elif isinstance(error, ray.exceptions.ActorUnschedulableError):  # its node has died since the last look
            self.avoid(worker.place, _UNREACHABLE_FOR)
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

    def take_dedicated(self, amounts: Mapping[str, float]) -> Worker:
        """A new worker that holds some resources until it is released and has closed its stage."""
        custom = dict(amounts)
        options = {
            "num_cpus": custom.pop("CPU", 0),
            "num_gpus": custom.pop("GPU", 0),
            "memory": custom.pop("memory", 0),
        }
        actor = _Actor.options(**options, resources=custom, scheduling_strategy="SPREAD").remote()
        with self._lock:
            self.workers.append(worker := Worker(actor, _DEDICATED, holds=amounts, users=1))
        return worker

    def _start(self, place: str) -> Worker:
        options: dict[str, Any] = {"num_cpus": 1, "scheduling_strategy": "SPREAD"}
        if place != RESERVED:
            options = {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(place, soft=False)}
        elif avoided := {node for node, has in self._nodes.items() if has.get("CPU")} - set(self._usable_nodes()):
            options["label_selector"] = {_NODE_LABEL: f"!in({','.join(avoided)})"}
        holds = {"CPU": 1.0} if place == RESERVED else {}
        self.workers.append(Worker(_Actor.options(**options).remote(), place, holds=holds))
        return self.workers[-1]

    def release(self, worker: Worker, running: list[Future[Any]]) -> None:
        with self._lock:
            worker.users -= 1
            worker.idle_since = time.monotonic()
            worker.abandoned |= set(running) & set(worker.calls.copy())
            if worker.place in (RESERVED, _DEDICATED) and not (worker.users or worker.node or worker.unloaded):
                self.retire(worker)  # while it waits for resources, it is the autoscaler's demand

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
            idle = 0.0 if worker.users else now - worker.idle_since
            if worker.place != _DEDICATED:
                is_over = stuck or idle > keep
            else:
                is_over = idle > CLOSING or (worker.unloaded is not None and worker.unloaded.done())
            if is_over:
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
