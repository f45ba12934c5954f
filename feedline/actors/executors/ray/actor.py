"""The Ray actor of a worker. It hosts the op actors of any number of stages, and runs one job at a time."""

import os
import pickle
from typing import Any

import ray
from ray import cloudpickle
from ray.experimental import internal_kv

from feedline.actors.executors.op_actor import OpActor, prepare_process
from feedline.actors.executors.ray import shipping
from feedline.actors.job import Job, Position, Report
from feedline.actors.runner import Activity, Runner
from feedline.blocks.block import Block
from feedline.common.errors import OpError
from feedline.ops.context import Cancelled

_TRAILS = b"feedline"


def pack_task(token: str, job: Job, profiled: bool, trail: str) -> bytes:
    """Ray passes bytes on as they are, which costs the scheduler far less than Ray's own pickling.

    With a `trail`, the worker notes each row under that name before it touches it.
    """
    return pickle.dumps((token, job, profiled, trail), pickle.HIGHEST_PROTOCOL)


def read_trail(trail: str) -> Position | None:
    """The row that a job last began work on, if it got that far."""
    last = internal_kv._internal_kv_get(trail.encode(), namespace=_TRAILS)
    internal_kv._internal_kv_del(trail.encode(), namespace=_TRAILS)
    return pickle.loads(last) if last else None


def _copied(value: Any) -> Any:
    return cloudpickle.loads(cloudpickle.dumps(value))


class WorkerActor:
    """A stage is known by a token. The methods of the group "side" answer while a job runs."""

    def __init__(self) -> None:
        prepare_process()
        self._stages: dict[str, OpActor] = {}
        self._node = ray.get_runtime_context().get_node_id()

    @ray.method(concurrency_group="side")
    def load(self, token: str, shipment: shipping.Shipment) -> Report | str:
        """Returns a report with the node and the process id, or why the ops cannot run here."""
        return self._load(token, shipment, {})

    def build(self, token: str, shipment: shipping.Shipment, variables: dict[str, str]) -> Report | str:
        """As `load`, for a dedicated worker. Models are built on the thread that will call them."""
        if isinstance(report := self._load(token, shipment, variables), Report):
            report = self._stages[token].start()
            report.host = self._node
        return report

    def _load(self, token: str, shipment: shipping.Shipment, variables: dict[str, str]) -> Report | str:
        try:
            nodes = shipping.load(shipment, variables)
        except OpError as error:
            return str(error)
        self._stages[token] = OpActor(Runner(nodes, shipment.seed, shipment.settings, own_process=True), _copied)
        return Report(0, 0, 0.0, pid=os.getpid(), host=self._node)

    @ray.method(concurrency_group="side")
    def cancel(self, token: str) -> None:
        if (actor := self._stages.get(token)) is not None:
            actor.cancel()

    def unload(self, token: str) -> None:
        """On the thread that ran the stage's jobs, and after them."""
        if (actor := self._stages.pop(token, None)) is not None:
            actor.close()

    @ray.method(concurrency_group="side")
    def status(self) -> dict[str, list[Activity]]:
        return {token: actor.activity() for token, actor in list(self._stages.items())}

    @ray.method(num_returns=2)
    def run(self, packed: bytes, *blocks: Block) -> tuple[Block | None, Report | None]:
        token, job, profiled, trail = pickle.loads(packed)

        def note(position: Position) -> None:
            internal_kv._internal_kv_put(trail.encode(), pickle.dumps(position), namespace=_TRAILS)

        try:
            block, report = self._stages[token].run(job, blocks, profiled, note if trail else None)
        except Cancelled:
            return None, None
        if trail:
            read_trail(trail)
        report.host = self._node
        return block, report
