"""A stage's replicas on Ray: starting them, sending them tasks, and noticing when they die or freeze."""

import contextlib
import logging
import os
import sys
import time
import uuid
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import ray

from feedline.actors.executors.base import DEPTH, Listener
from feedline.actors.executors.ray import cluster, pool, shipping
from feedline.actors.executors.ray.objects import DEATHS, RayObject
from feedline.actors.executors.ray.op_actor import pack_task, read_trail
from feedline.actors.job import Lost
from feedline.actors.plan.placement import Stage
from feedline.actors.plan.plan import Plan
from feedline.actors.runner import Activity
from feedline.actors.scheduler.tickets import Task, handles
from feedline.common.errors import OpError

log = logging.getLogger("feedline")

_CALL_SECONDS = 1e-3  # of the scheduler's time
_OVERDUE = 0.5  # a call older than this is asked how it is doing
_UNPLACED = 3.0  # how long a stage waits for a free CPU before it takes an actor that reserves none
_START_TIMEOUTS = 8  # node timeouts that a stage waits for its first actor, which may import much
_MOST_FAILED_STARTS = 12


@dataclass(eq=False)
class _Replica:
    worker: pool.Worker
    arming: Any
    ready: bool = False
    leaving: bool = False
    calls: dict[Task, tuple[str, Any]] = field(default_factory=dict)  # in order: the trail and the future
    heard: float = 0.0
    probe: tuple[float, Any] | None = None
    seen_working: float = 0.0
    activity: list[Activity] = field(default_factory=list)


def put_stage(stage: Stage, plan: Plan) -> Any:
    """Put a stage's ops into the object store, from where each of its workers gets them."""
    return ray.put(shipping.pack(stage, plan, other_hosts=not pool.shared().private))


class RayExecutor:
    """Keeps a stage at its number of replicas, each an actor from the pool that is armed with the stage's ops.

    A replica gets up to `DEPTH` tasks, the least loaded one first. When it dies or stops answering, its tasks go back
    to the scheduler and another takes its place. `in_use` are the workers of all the stages of this run.
    """

    def __init__(self, stage: Stage, listener: Listener, shipment: Any, in_use: set[Any], wanted: int | None) -> None:
        self._stage, self._listener, self._in_use, self._wanted = stage, listener, in_use, wanted
        self._pool = pool.shared()
        self._token = uuid.uuid4().hex
        self._shipment = shipment
        self._replicas: dict[pool.Worker, _Replica] = {}
        self._by_load: list[dict[_Replica, None]] = [{} for _ in range(DEPTH)]  # the replicas that have room
        self.replicas = self._failed_starts = 0
        self._empty_since = time.monotonic()
        self._spare = 0
        self.tick()

    @property
    def task_seconds(self) -> float:
        """Long enough for a call to cost 1% of the work, and for the scheduler to keep up with every replica."""
        return max(0.1, 2.5 * _CALL_SECONDS * self.replicas)

    def resize(self, replicas: int) -> None:
        self._wanted = replicas

    @property
    def cores(self) -> int:
        """On a cluster, this rank's share."""
        return max(1, self._pool.cores() // (1 if self._pool.private else int(os.environ.get("WORLD_SIZE", 1))))

    def _target(self) -> int:
        cores = self.cores
        if self._wanted is None:
            return cores
        # User code may wait for I/O, so more processes than cores can help. On a cluster, the excess is demand.
        return min(self._wanted, cores * (4 if self._stage.user_code else 1)) if self._pool.private else self._wanted

    def _match_target(self) -> None:
        staying = [replica for replica in self._replicas.values() if not replica.leaving]
        taken = self._in_use if self._stage.exclusive else set(self._replicas)
        missing = self._target() + self._spare - len(staying)
        hired = self._pool.hire(missing, taken) if missing > 0 else []
        if (
            not (self.replicas or self._spare or self._pool.private)
            and time.monotonic() - self._empty_since > _UNPLACED
        ):
            if ray.available_resources().get("CPU", 0) < 1 or time.monotonic() - self._empty_since > 3 * _UNPLACED:
                self._spare = 1
                hired += self._pool.hire(1, taken | set(hired), reserve=False)
        for worker in hired:
            self._in_use.add(worker)
            replica = self._replicas[worker] = _Replica(
                worker, worker.actor.arm.remote(self._token, self._shipment).future()
            )
            replica.arming.add_done_callback(lambda future, one=replica: self._listener.post(self._armed, one, future))
        for replica in sorted(staying, key=lambda replica: replica.ready)[: max(0, -missing)]:
            replica.leaving = True
            self._file(replica)

    def _armed(self, replica: _Replica, future: Future[Any]) -> None:
        if self._replicas.get(replica.worker) is not replica:
            return
        if (error := future.exception()) is not None:
            self._failed_starts += 1
            self._lose(replica)
            if "No module named 'feedline'" in str(error):
                raise OpError("A node of the Ray cluster lacks feedline. Install the same version on every node.")
            if not isinstance(error, DEATHS) or self._failed_starts > _MOST_FAILED_STARTS + len(self._replicas):
                raise OpError(f"No worker could start for {self._stage.title}: {error}")
            return
        replica.worker.node, replica.worker.pid, problem = future.result()
        if problem:
            raise OpError(problem)
        replica.ready, self._failed_starts = True, 0
        self.replicas += 1
        self._file(replica)

    def _file(self, replica: _Replica) -> None:
        for replicas in self._by_load:
            replicas.pop(replica, None)
        if replica.leaving and not replica.calls:
            self._dismiss(replica)
        elif replica.ready and not replica.leaving and len(replica.calls) < DEPTH:
            self._by_load[len(replica.calls)][replica] = None

    def _dismiss(self, replica: _Replica) -> None:
        del self._replicas[replica.worker]
        self._in_use.discard(replica.worker)
        for replicas in self._by_load:
            replicas.pop(replica, None)
        self.replicas -= replica.ready
        if replica.ready and not self.replicas:
            self._empty_since, self._spare = time.monotonic(), 0
        worker, token = replica.worker, self._token
        if not worker.dead and cluster.is_up():
            if replica.arming.done():
                worker.actor.disarm.remote(token)
            else:
                worker.disarm_later.append((replica.arming, token))
        self._pool.release(worker, [future for _, future in replica.calls.values()])

    def has_room(self) -> bool:
        return any(self._by_load)

    def submit(self, task: Task) -> None:
        trail = uuid.uuid4().hex if task.deaths else ""
        replica = next(iter(next(replicas for replicas in self._by_load if replicas)))
        blocks = [handle.ref if isinstance(handle, RayObject) else handle for handle in handles(task.inputs)]
        block, report = replica.worker.actor.run.remote(pack_task(self._token, task.job, task.profiled, trail), *blocks)
        future = report.future()
        if not replica.calls:
            replica.heard = replica.seen_working = time.monotonic()
        replica.calls[task] = (trail, future)
        self._file(replica)
        future.add_done_callback(lambda done: self._listener.post(self._returned, replica, task, block, done))

    def _returned(self, replica: _Replica, task: Task, block: Any, future: Future[Any]) -> None:
        if self._replicas.get(replica.worker) is not replica:
            return
        error = future.exception()
        if isinstance(error, DEATHS):
            self._lose(replica)
            return
        del replica.calls[task]
        replica.heard = replica.seen_working = time.monotonic()
        replica.activity = []
        self._file(replica)
        if error is None:
            report = future.result()
            for stream, text in zip((sys.stdout, sys.stderr), report.printed):
                if text:
                    stream.write(text)
            self._listener.finished(task, RayObject(block, report.host), report)
        elif not task.ticket.dropped:
            cause = getattr(error, "cause", error)
            if isinstance(cause, (ray.exceptions.ObjectLostError, *DEATHS)):
                raise Lost(f"the input of {task.node.op.title} is gone")
            raise OpError(f"{task.node.op.title} failed in its worker: {cause!r}")

    def _lose(self, replica: _Replica) -> None:
        """Replace a worker, and hand its tasks back."""
        calls, replica.calls = replica.calls, {}
        if calls and not replica.worker.dead:
            log.warning("Worker %d died or froze. Its rows are made again elsewhere.", replica.worker.pid)
        self._pool.retire(replica.worker)
        self._dismiss(replica)
        for index, (task, (trail, _)) in enumerate(calls.items()):
            self._listener.died(task, index == 0, read_trail(trail) if trail else None)
        self._match_target()
        if replica.ready and self._stage.stateful:
            raise Lost(f"the worker of {self._stage.title} died")

    def tick(self) -> None:
        if not cluster.is_up():
            raise OpError("Ray was shut down while a pipeline was running on it.")
        now = time.monotonic()
        for replica in list(self._replicas.values()):
            if self._replicas.get(replica.worker) is not replica:
                continue
            if replica.worker.dead:
                self._lose(replica)
            elif replica.calls and now - replica.heard > _OVERDUE + 2 * (self.task_seconds - 0.1):
                self._check_on(replica, now)
        if not self.replicas and now - self._empty_since > _START_TIMEOUTS * self._listener.plan.settings.node_timeout:
            self._empty_since, self._spare = now, 0  # they may have been placed on a node that then froze
            for replica in list(self._replicas.values()):
                self._pool.shun(replica.worker.node)
                if self._replicas.get(replica.worker) is replica:
                    self._lose(replica)
        self._match_target()

    def _check_on(self, replica: _Replica, now: float) -> None:
        """Ray reports no error for a frozen node, so a worker that stops answering is given up on."""
        task = next(iter(replica.calls))
        patience = self._listener.plan.settings.node_timeout * 2**task.deaths
        if replica.probe is None:
            replica.probe = now, replica.worker.actor.status.remote().future()
        elif replica.probe[1].done():
            with contextlib.suppress(ray.exceptions.RayError):  # a death also fails the call itself
                status = replica.probe[1].result()
                replica.activity = status.get(self._token, [])
                replica.seen_working = now if any(status.values()) else replica.seen_working
            replica.probe, replica.heard = None, now
            inputs = [handle for handle in handles(task.inputs) if isinstance(handle, RayObject)]
            if inputs and now - replica.seen_working > patience:  # alive and idle: an input does not arrive
                for node in {handle.host for handle in inputs} - {replica.worker.node}:
                    self._pool.shun(node)
                self._lose(replica)
                raise Lost(f"the input of {task.node.op.title} did not arrive")
        elif now - max(replica.probe[0], replica.heard) > patience:
            self._pool.shun(replica.worker.node)
            self._lose(replica)
            if replica.worker.node != self._pool.here:
                raise Lost(f"node {replica.worker.node[:8]} stopped answering")

    def activity(self) -> list[Activity]:
        return [one for replica in self._replicas.values() for one in replica.activity]

    def close(self) -> None:
        for replica in list(self._replicas.values()):
            self._dismiss(replica)
        self._shipment = None

    def join(self, timeout: float) -> None:
        pass
