"""Local processes for a stage with resources of its own.

They come from a new interpreter, since a fork of the trainer could use neither CUDA nor more than one of OpenMP's
threads once the trainer has. So the user's code is pickled for them, as it is for Ray's workers.
"""

from collections.abc import Hashable, Sequence

from feedline.actors.executors import capacity
from feedline.actors.executors.base import CLOSING, Listener
from feedline.actors.executors.processes import fork_server, worker
from feedline.actors.executors.processes.executor import ProcessExecutor
from feedline.actors.executors.ray import cluster
from feedline.actors.plan.placement import Stage
from feedline.blocks.packed import Packed, unpacked
from feedline.blocks.shared import SharedFile


def _load(number: int, files: Sequence[SharedFile]) -> worker.Shipment:
    from feedline.actors.executors.ray import shipping

    shipment, variables = unpacked(files[0].map(), files[1:])
    return worker.Shipment(shipping.load(shipment, variables[number]), shipment.seed, shipment.settings, None)


def main() -> None:
    fork_server.serve_standard_input(_load, CLOSING)


class DedicatedProcesses(ProcessExecutor):
    """A replica's place is its number, so one that replaces another gets the same GPUs."""

    grace = CLOSING

    def __init__(self, stage: Stage, listener: Listener) -> None:
        self._variables = capacity.local_variables(listener.plan.stages, stage)
        with cluster.process_left_as_it_is():  # the pickler is Ray's
            from feedline.actors.executors.ray import shipping
        packed = Packed((shipping.pack(stage, listener.plan, other_hosts=False), self._variables))
        super().__init__(stage, listener)
        self._share(packed)

    def _fork(self) -> fork_server.Starter:
        assert self._stage.resources is not None
        return fork_server.launch(__name__, capacity.thread_variables(self._stage.resources.threads))

    def places(self) -> Sequence[Hashable]:
        return range(len(self._variables))
