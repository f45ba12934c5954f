"""The op actors of this process. Starting one takes 0.4 s, so pipelines share them and idle ones are kept a while."""

import threading
import time
from dataclasses import dataclass, field
from typing import Any

import ray

from feedline.actors.executors.ray import cluster
from feedline.actors.executors.ray.op_actor import OpActor
from feedline.common.settings import usable_cores

_IDLE_PRIVATE = 120.0
_IDLE_ON_CLUSTER = 10.0  # there an idle actor holds a CPU that others may want
_STUCK = 2.0  # how long the call of a closed pipeline may keep its actor
_SHUNNED = 120.0
_NODE_LABEL = "ray.io/node-id"

_Actor = ray.remote(concurrency_groups={"side": 3, "closing": 8}, max_restarts=0, max_task_retries=0)(OpActor)


@dataclass(eq=False)
class Worker:
    actor: Any
    node: str = ""  # known once it has answered
    pid: int = 0
    users: int = 0
    idle_since: float = 0.0
    dead: bool = False
    abandoned: list[tuple[float, Any]] = field(default_factory=list)  # calls that closed pipelines left running
    disarm_later: list[tuple[Any, str]] = field(default_factory=list)  # stages that closed while being armed


class Pool:
    def __init__(self) -> None:
        self.private = cluster.is_private()
        self.here = ray.get_runtime_context().get_node_id()
        self.workers: list[Worker] = []
        self._shunned: dict[str, float] = {}
        self._nodes: tuple[float, list[dict[str, Any]]] = (0.0, [])
        self._lock = threading.RLock()
        threading.Thread(target=self._tidy, name="feedline-pool", daemon=True).start()

    def _usable_nodes(self) -> tuple[list[dict[str, Any]], list[str]]:
        """The nodes to work on, and the ids of those to keep off: accelerator hosts, if there are others."""
        now = time.monotonic()
        if now - self._nodes[0] > 1.0:
            self._nodes = now, [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        shunned = [node for node, until in self._shunned.items() if until > now]
        alive = [node for node in self._nodes[1] if node["NodeID"] not in shunned]
        plain = [node for node in alive if not {"GPU", "NPU", "TPU"} & node["Resources"].keys()] or alive
        return plain, shunned + [node["NodeID"] for node in alive if node not in plain]

    def cores(self) -> int:
        if self.private:
            return usable_cores()
        return max(1, int(sum(node["Resources"]["CPU"] for node in self._usable_nodes()[0])))

    def hire(self, count: int, others_than: set[Any], reserve: bool = True) -> list[Worker]:
        """Workers for one more stage: the least used ones, and new ones where there are too few."""
        with self._lock:
            known = [w for w in self.workers if w not in others_than and (reserve or w.node)]
            hired = sorted(known, key=lambda worker: (not worker.node, worker.users))[:count]
            hired += [self._start(reserve) for _ in range(count - len(hired))]
            for worker in hired:
                worker.users += 1
            return hired

    def _start(self, reserve: bool) -> Worker:
        options: dict[str, Any] = {"num_cpus": 0}
        if not self.private:
            options = {"num_cpus": int(reserve), "scheduling_strategy": "SPREAD"}
            if avoided := self._usable_nodes()[1]:
                options["label_selector"] = {_NODE_LABEL: f"!in({','.join(avoided)})"}
        self.workers.append(Worker(_Actor.options(**options).remote()))
        return self.workers[-1]

    def release(self, worker: Worker, running: list[Any]) -> None:
        with self._lock:
            worker.users -= 1
            worker.idle_since = time.monotonic()
            worker.abandoned += [(worker.idle_since, future) for future in running]

    def retire(self, worker: Worker) -> None:
        with self._lock:
            if not worker.dead:
                worker.dead = True
                self.workers.remove(worker)
                ray.kill(worker.actor)

    def shun(self, node: str) -> None:
        """Keep off a node that has stopped answering."""
        if node and node != self.here:
            with self._lock:
                self._shunned[node] = time.monotonic() + _SHUNNED
                for worker in [worker for worker in self.workers if worker.node in (node, "")]:  # "": it may be there
                    self.retire(worker)

    def _tidy(self) -> None:
        keep = _IDLE_PRIVATE if self.private else _IDLE_ON_CLUSTER
        while True:
            time.sleep(0.5)
            if not cluster.is_up() or _pool[1] is not self:
                return
            now = time.monotonic()
            with self._lock:
                for worker in list(self.workers):
                    worker.abandoned = [(since, call) for since, call in worker.abandoned if not call.done()]
                    while worker.disarm_later and worker.disarm_later[0][0].done():
                        worker.actor.disarm.remote(worker.disarm_later.pop(0)[1])
                    stuck = any(now - since > _STUCK for since, _ in worker.abandoned)
                    if stuck or (not worker.users and now - worker.idle_since > keep):
                        self.retire(worker)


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
