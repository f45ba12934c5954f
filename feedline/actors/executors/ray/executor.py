"""A stage's replicas on Ray: hiring them, sending them tasks, and noticing when they die or freeze."""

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

from feedline.actors.executors import shipping
from feedline.actors.executors.ray import cluster as ray_start
from feedline.actors.executors.ray import pool
from feedline.actors.executors.ray.op_actor import pack_call, read_trail
from feedline.actors.executors.threads import DEPTH, Foreman
from feedline.actors.job import Call, Lost, Stored
from feedline.actors.plan.placement import Stage
from feedline.actors.runner import Activity
from feedline.actors.scheduler.tickets import Task, handles
from feedline.common.errors import OpError

log = logging.getLogger("feedline")

_DEATHS = (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError, ray.exceptions.ActorUnschedulableError)
_CALL_SECONDS = 1e-3  # of the scheduler's time
_OVERDUE = 0.5  # a call older than this is asked how it is doing
_UNPLACED = 3.0  # how long a stage waits for a free CPU before it takes an actor that reserves none
_START_TIMEOUTS = 8  # node timeouts that a stage waits for its first actor, which may import much
_MOST_FAILED_STARTS = 12


@dataclass(eq=False)
class _Member:
    worker: pool.Worker
    arming: Any
    ready: bool = False
    leaving: bool = False
    calls: dict[Task, tuple[str, Any]] = field(default_factory=dict)  # in order: the trail and the future
    heard: float = 0.0
    probe: tuple[float, Any] | None = None
    seen_working: float = 0.0
    activity: list[Activity] = field(default_factory=list)


class RayCrew:
    def __init__(self, stage: Stage, foreman: Foreman, colleagues: set[Any], wanted: int | None) -> None:
        self._stage, self._foreman, self._colleagues, self._wanted = stage, foreman, colleagues, wanted
        self._pool = pool.shared()
        self._token = uuid.uuid4().hex
        self._shipment = ray.put(shipping.pack(stage.ops, other_hosts=not self._pool.private))
        self.members: dict[pool.Worker, _Member] = {}
        self._by_load: list[dict[_Member, None]] = [{} for _ in range(DEPTH)]  # the members that have room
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

    def _target(self) -> int:
        cores = self._pool.cores()
        if self._wanted is None:
            ranks = 1 if self._pool.private else int(os.environ.get("WORLD_SIZE", 1))
            return max(1, cores // ranks)
        # User code may wait for I/O, so more processes than cores can help. On a cluster, the excess is demand.
        return min(self._wanted, cores * (4 if self._stage.user_code else 1)) if self._pool.private else self._wanted

    def _staff(self) -> None:
        staying = [member for member in self.members.values() if not member.leaving]
        taken = self._colleagues if self._stage.exclusive else set(self.members)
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
            self._colleagues.add(worker)
            member = self.members[worker] = _Member(
                worker, worker.actor.arm.remote(self._token, self._shipment).future()
            )
            member.arming.add_done_callback(lambda future, one=member: self._foreman.post(self._armed, one, future))
        for member in sorted(staying, key=lambda member: member.ready)[: max(0, -missing)]:
            member.leaving = True
            self._file(member)

    def _armed(self, member: _Member, future: Future[Any]) -> None:
        if self.members.get(member.worker) is not member:
            return
        if (error := future.exception()) is not None:
            self._failed_starts += 1
            self._lose(member)
            if "No module named 'feedline'" in str(error):
                raise OpError("A node of the Ray cluster lacks feedline. Install the same version on every node.")
            if not isinstance(error, _DEATHS) or self._failed_starts > _MOST_FAILED_STARTS + len(self.members):
                raise OpError(f"No worker could start for {self._stage.ops[-1].title}: {error}")
            return
        member.worker.node, member.worker.pid, problem = future.result()
        if problem:
            raise OpError(problem)
        member.ready, self._failed_starts = True, 0
        self.replicas += 1
        self._file(member)

    def _file(self, member: _Member) -> None:
        for members in self._by_load:
            members.pop(member, None)
        if member.leaving and not member.calls:
            self._dismiss(member)
        elif member.ready and not member.leaving and len(member.calls) < DEPTH:
            self._by_load[len(member.calls)][member] = None

    def _dismiss(self, member: _Member) -> None:
        del self.members[member.worker]
        self._colleagues.discard(member.worker)
        for members in self._by_load:
            members.pop(member, None)
        self.replicas -= member.ready
        if member.ready and not self.replicas:
            self._empty_since, self._spare = time.monotonic(), 0
        worker, token = member.worker, self._token
        if not worker.dead and ray_start.is_up():
            if member.arming.done():
                worker.actor.disarm.remote(token)
            else:
                worker.disarm_later.append((member.arming, token))
        self._pool.release(worker, [future for _, future in member.calls.values()])

    def has_room(self) -> bool:
        return any(self._by_load)

    def submit(self, task: Task, call: Call) -> None:
        member = next(iter(next(members for members in self._by_load if members)))
        blocks = [handle.ref if isinstance(handle, Stored) else handle for handle in handles(task.inputs)]
        block, receipt = member.worker.actor.run.remote(pack_call(self._token, call), *blocks)
        future = receipt.future()
        if not member.calls:
            member.heard = member.seen_working = time.monotonic()
        member.calls[task] = (call.trail, future)
        self._file(member)
        future.add_done_callback(lambda done: self._foreman.post(self._returned, member, task, block, done))

    def _returned(self, member: _Member, task: Task, block: Any, future: Future[Any]) -> None:
        if self.members.get(member.worker) is not member:
            return
        error = future.exception()
        if isinstance(error, _DEATHS):
            self._lose(member)
            return
        del member.calls[task]
        member.heard = member.seen_working = time.monotonic()
        member.activity = []
        self._file(member)
        if error is None:
            receipt = future.result()
            for stream, text in zip((sys.stdout, sys.stderr), receipt.printed):
                if text:
                    stream.write(text)
            self._foreman.finished(task, Stored(block, receipt.node), receipt)
        elif not task.ticket.dropped:
            cause = getattr(error, "cause", error)
            if isinstance(cause, (ray.exceptions.ObjectLostError, *_DEATHS)):
                raise Lost(f"the input of {task.op.title} is gone")
            raise OpError(f"{task.op.title} failed in its worker: {cause!r}")

    def _lose(self, member: _Member) -> None:
        """Replace a worker, and hand its tasks back."""
        calls, member.calls = member.calls, {}
        if calls and not member.worker.dead:
            log.warning("Worker %d died or froze. Its rows are made again elsewhere.", member.worker.pid)
        self._pool.retire(member.worker)
        self._dismiss(member)
        for index, (task, (trail, _)) in enumerate(calls.items()):
            self._foreman.died(task, index == 0, read_trail(trail) if trail else None)
        self._staff()
        if member.ready and self._stage.stateful:
            raise Lost(f"the worker of {self._stage.ops[-1].title} died")

    def tick(self) -> None:
        if not ray_start.is_up():
            raise OpError("Ray was shut down while a pipeline was running on it.")
        now = time.monotonic()
        for member in list(self.members.values()):
            if self.members.get(member.worker) is not member:
                continue
            if member.worker.dead:
                self._lose(member)
            elif member.calls and now - member.heard > _OVERDUE + 2 * (self.task_seconds - 0.1):
                self._check_on(member, now)
        if not self.replicas and now - self._empty_since > _START_TIMEOUTS * self._foreman.settings.node_timeout:
            self._empty_since, self._spare = now, 0  # they may have been placed on a node that then froze
            for member in list(self.members.values()):
                self._pool.shun(member.worker.node)
                if self.members.get(member.worker) is member:
                    self._lose(member)
        self._staff()

    def _check_on(self, member: _Member, now: float) -> None:
        """Ray reports no error for a frozen node, so a worker that stops answering is given up on."""
        task = next(iter(member.calls))
        patience = self._foreman.settings.node_timeout * 2**task.deaths
        if member.probe is None:
            member.probe = now, member.worker.actor.status.remote().future()
        elif member.probe[1].done():
            with contextlib.suppress(ray.exceptions.RayError):  # a death also fails the call itself
                status = member.probe[1].result()
                member.activity = status.get(self._token, [])
                member.seen_working = now if any(status.values()) else member.seen_working
            member.probe, member.heard = None, now
            inputs = [handle for handle in handles(task.inputs) if isinstance(handle, Stored)]
            if inputs and now - member.seen_working > patience:  # alive and idle: an input does not arrive
                for node in {handle.node for handle in inputs} - {member.worker.node}:
                    self._pool.shun(node)
                self._lose(member)
                raise Lost(f"the input of {task.op.title} did not arrive")
        elif now - max(member.probe[0], member.heard) > patience:
            self._pool.shun(member.worker.node)
            self._lose(member)
            if member.worker.node != self._pool.here:
                raise Lost(f"node {member.worker.node[:8]} stopped answering")

    def activity(self) -> list[Activity]:
        return [one for member in self.members.values() for one in member.activity]

    def close(self) -> None:
        for member in list(self.members.values()):
            self._dismiss(member)
        self._shipment = None
