"""A stage's replicas on Ray: where they go, and what Ray's errors mean."""

import concurrent.futures
import logging
import time
import uuid
from collections.abc import Hashable, Sequence
from concurrent.futures import Future
from typing import Any

import ray

from feedline.actors.executors.base import Listener
from feedline.actors.executors.ray import cluster, pool, shipping
from feedline.actors.executors.ray.actor import pack_task, read_trail
from feedline.actors.executors.ray.objects import DEATHS, RayObject
from feedline.actors.executors.workers import Replica, WorkerDied, WorkerExecutor
from feedline.actors.job import Handle, Lost, Position, Report
from feedline.actors.plan.placement import Stage
from feedline.actors.runner import Activity
from feedline.actors.scheduler.tickets import Task, handles
from feedline.common import limits
from feedline.common.errors import OpError

log = logging.getLogger("feedline")

_CALL_SECONDS = 1e-3  # of the scheduler's time
_INLINE = 64 << 10  # bytes up to which a stage's ops travel within the call that loads them
_UNREPLACED = 1.5  # how long a stage that has lost its last replica waits before it takes one on this host
_UNPLACED = 3.0  # how long a stage waits for the CPUs that it reserves before it takes a worker that reserves none


class RayReplica(Replica):
    """A stage, loaded into a worker of the pool under a token. A dedicated worker gets environment `variables`."""

    def __init__(
        self,
        title: str,
        workers: pool.Pool,
        worker: pool.Worker,
        shipment: Any,
        variables: dict[str, str] | None = None,
    ) -> None:
        super().__init__(worker.place)
        self._title, self._pool, self.worker, self._token = title, workers, worker, uuid.uuid4().hex
        self._calls: dict[Task, tuple[Any, str]] = {}  # each task's block and the name of its trail
        if variables is None:
            self.started = worker.actor.load.remote(self._token, shipment).future()
        else:
            self.started = worker.actor.build.remote(self._token, shipment, variables).future()
        self.seen_working = 0.0  # when its worker last had any job
        self.unloaded: Future[None] | None = None

    @property
    def dead(self) -> bool:
        return self.worker.dead

    def submit(self, task: Task) -> Future[Any]:
        trail = uuid.uuid4().hex if task.deaths else ""
        blocks = [handle.ref if isinstance(handle, RayObject) else handle for handle in handles(task.inputs)]
        block, report = self.worker.actor.run.remote(pack_task(self._token, task.job, task.profiled, trail), *blocks)
        self._calls[task] = block, trail
        if not self.tasks:
            self.seen_working = time.monotonic()
        self.worker.calls.append(future := report.future())
        return future

    def _result(self, future: Future[Any]) -> Any:
        if (error := future.exception()) is None:
            return future.result()
        if "No module named 'feedline'" in str(error):
            raise OpError("A node of the Ray cluster lacks feedline. Install the same version on every node.")
        if isinstance(error, DEATHS):
            self._pool.failed(self.worker, error)
            raise WorkerDied(str(error))
        cause = getattr(error, "cause", error)
        if isinstance(cause, (ray.exceptions.ObjectLostError, *DEATHS)):
            raise Lost(f"the input of {self._title} is gone")
        raise OpError(f"{self._title} failed in its worker: {cause!r}")

    def confirm_start(self) -> Report:
        if isinstance(report := self._result(self.started), str):
            raise OpError(report)
        self.pid = report.pid
        self._pool.answered(self.worker, report.host)
        return report

    def outcome(self, task: Task) -> tuple[Handle, Report]:
        try:
            report = self._result(self.tasks[task])
        except (Lost, OpError):
            del self._calls[task]
            raise
        self.seen_working = time.monotonic()
        return RayObject(self._calls.pop(task)[0], report.host), report

    def ask_activity(self) -> Future[Any]:
        return self.worker.actor.status.remote().future()

    def read_activity(self, answer: Any) -> list[Activity]:
        if any(answer.values()):
            self.seen_working = time.monotonic()
        return answer.get(self._token, [])

    def last_position(self, task: Task) -> Position | None:
        return read_trail(self._calls[task][1])

    def kill(self) -> None:
        self._pool.retire(self.worker)

    def _closed(self, unloaded: Future[None]) -> None:
        if isinstance(error := unloaded.exception(), ray.exceptions.RayTaskError):
            log.error("%s failed to close: %r", self._title, error.cause)

    def release(self) -> None:
        worker = self.worker
        if not worker.dead and cluster.is_up():
            if self.started.done():
                if self.tasks:
                    worker.actor.cancel.remote(self._token)
                self.unloaded = worker.unloaded = worker.actor.unload.remote(self._token).future()
                self.unloaded.add_done_callback(self._closed)
            else:
                worker.unload_later.append((self.started, self._token))
        self._pool.release(worker, list(self.tasks.values()))


class RayExecutor(WorkerExecutor[RayReplica]):
    """On a cluster, a stage that asks for no number of replicas takes this rank's share of the CPUs that are free.

    It reserves none of them, so it keeps no other job waiting, and gives way to one that comes. A stage that asks for a
    number reserves a CPU for each, and those that cannot be placed are the autoscaler's demand. Beside a stage
    that needs CPUs of its own it does not, or that one might never start. `in_use` are the workers of this run.
    """

    def __init__(self, stage: Stage, listener: Listener, in_use: set[pool.Worker]) -> None:
        super().__init__(stage, listener)
        self._pool, self._in_use = pool.shared(), in_use
        shipment = shipping.pack(stage, listener.plan, other_hosts=not self._pool.private)
        self._shipment = shipment if shipment.nbytes < _INLINE else ray.put(shipment)
        self._released: list[RayReplica] = []
        self._yields = any(one.resources and "CPU" in one.resources.amounts(True) for one in listener.plan.stages)

    @property
    def task_seconds(self) -> float:
        """Long enough for a call to cost 1% of the work, and for the scheduler to keep up with every replica."""
        return max(0.1, 2.5 * _CALL_SECONDS * self.replicas)

    def _share(self) -> list[str]:
        """With 5 free CPUs and 2 ranks, rank 1 has the second and the fourth. Each rank has at least one."""
        free = self._pool.free_cores()
        rank, ranks = (0, 1) if self._listener.plan.settings.served else (limits.rank(), limits.world_size())
        return free[rank::ranks] or [free[rank % len(free)] if free else self._pool.here]

    @property
    def cores(self) -> int:
        return limits.usable_cores() if self._pool.private else len(self._share())

    def places(self) -> Sequence[Hashable]:
        if self._pool.private:
            return [self._pool.here] * self._local_count(self.cores)
        reserves = self._wanted is not None and not self._yields
        places = [pool.RESERVED] * (self._wanted or 0) if reserves else self._share()[: self._wanted]
        return places if self.replicas else [*places, *self._stand_in(places)]

    def _stand_in(self, places: list[str]) -> list[str]:
        """Where a stage that has no replica at work takes one, until it has another."""
        waited = time.monotonic() - self._empty_since
        if self._has_worked and waited > _UNREPLACED and self._pool.here not in places:
            return [self._pool.here]  # elsewhere, Ray may be trying for half a minute to fetch the ops from a dead node
        is_unplaced = pool.RESERVED in places and (waited > _UNPLACED or not self._pool.free_cores())
        return self._share()[:1] if is_unplaced else []

    def start_replica(self, place: Any) -> RayReplica:
        taken = self._in_use if self._stage.exclusive else {replica.worker for replica in self._replicas}
        self._in_use.add(worker := self._pool.take(place, taken))
        return RayReplica(self._stage.title, self._pool, worker, self._shipment)

    def _dismiss(self, replica: RayReplica) -> None:
        self._in_use.discard(replica.worker)
        super()._dismiss(replica)

    def _lose(self, replica: RayReplica) -> None:
        super()._lose(replica)
        if replica.ready and self._pool.is_gone(node := replica.worker.node):
            for other in [other for other in self._replicas if other.dead]:
                super()._lose(other)
            raise Lost(f"node {node[:8]} is gone, and with it the blocks that it made")

    def froze(self, replica: RayReplica) -> None:
        self._pool.avoid(replica.worker.node or replica.worker.place, pool.FROZEN_FOR)
        self._lose(replica)

    def heard_from(self, replica: RayReplica, patience: float) -> None:
        """A worker that has a task and no job is waiting for an input."""
        task = next(iter(replica.tasks))
        hosts = {handle.host for handle in handles(task.inputs) if isinstance(handle, RayObject)}
        if hosts and (idle := time.monotonic() - replica.seen_working) > 1.0:
            if idle > patience:
                for node in hosts - {replica.worker.node}:
                    self._pool.avoid(node, pool.FROZEN_FOR)
            if idle > patience or any(map(self._pool.is_gone, hosts)):
                self._lose(replica)  # its later calls would wait behind this one
                raise Lost(f"the input of {task.node.op.title} did not arrive")

    def tick(self) -> None:
        if not (self._closed or cluster.is_up()):
            raise OpError("Ray was shut down while a pipeline was running on it.")
        super().tick()

    def close(self) -> None:
        self._released += self._replicas
        super().close()
        self._shipment = None

    def join(self, timeout: float) -> None:
        if self._stage.holds_resources:
            concurrent.futures.wait([one.unloaded for one in self._released if one.unloaded is not None], timeout)
