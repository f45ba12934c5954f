"""Ray actors for a stage with resources of its own. They serve no other stage, and end with this one."""

import concurrent.futures
import time
from collections.abc import Hashable, Sequence
from typing import Any

from feedline.actors.executors import capacity
from feedline.actors.executors.base import Listener
from feedline.actors.executors.ray import pool
from feedline.actors.executors.ray.executor import RayExecutor, RayReplica
from feedline.actors.plan.placement import Stage
from feedline.common.errors import OpError, warn_once


class DedicatedActors(RayExecutor):
    """Ray places them. The private Ray knows of no GPU, so there they get what local processes would."""

    def __init__(self, stage: Stage, listener: Listener, in_use: set[pool.Worker]) -> None:
        assert stage.resources is not None
        workers, stages = pool.shared(), listener.plan.stages
        self._asked = {} if workers.private else stage.resources.amounts(on_cluster=True)
        if workers.private:
            self._variables = capacity.local_variables(stages, stage)
        else:
            self._variables = [capacity.thread_variables(stage.resources.threads)] * stage.wanted
            if problem := capacity.shortfall(stages, workers.known_nodes(), on_cluster=True):
                if not workers.autoscales:
                    raise OpError(problem)
                warn_once(f"{problem} The other replicas wait for the autoscaler to add nodes.")
        super().__init__(stage, listener, in_use)
        self._had_room = time.monotonic()
        self._pool.keep_clear(self, stage.resources.custom)

    def places(self) -> Sequence[Hashable]:
        return range(len(self._variables))

    def start_replica(self, place: Any) -> RayReplica:
        worker = self._pool.take_dedicated(self._asked)
        replica = RayReplica(self._stage.title, self._pool, worker, self._shipment, self._variables[place])
        replica.place = place
        return replica

    def froze(self, replica: RayReplica) -> None:
        """Its node is not avoided, since that may be the only one with the resources."""
        self._lose(replica)

    def tick(self) -> None:
        super().tick()
        now, patience = time.monotonic(), self._listener.plan.settings.node_timeout
        if self._closed or self.replicas or self._pool.autoscales or not (obstacle := self._obstacle()):
            self._had_room = now
        elif now - self._had_room > patience:
            raise OpError(f"{self._stage.asks(on_cluster=True)}, and {obstacle}.")

    def _obstacle(self) -> str:
        """Why waiting would not bring even one replica, or "". Other programs may let go of what they hold."""
        if not capacity.room_for(self._asked, self._pool.left_by([])):
            return "no node that has that is left in the cluster"
        mine = {replica.worker for replica in self._replicas}
        others = [worker for worker in list(self._pool.workers) if worker.users and worker not in mine]
        if not capacity.room_for(self._asked, self._pool.left_by(others)):
            return "this program's other loops or stages hold what there is. Close those loops, or ask for less"
        return ""

    def close(self) -> None:
        self._pool.keep_clear(self, ())
        super().close()

    def join(self, timeout: float) -> None:
        concurrent.futures.wait(filter(None, (one.unloaded for one in self._released)), timeout)
        for replica in self._released:
            self._pool.retire(replica.worker)
