"""Cutting a pipeline's batches into rounds of one per rank."""

import itertools
import logging
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import ray

from feedline.actors.feed import State
from feedline.actors.job import Stored
from feedline.actors.reader import Reader
from feedline.actors.scheduler.run import Run
from feedline.actors.scheduler.scheduler import Parcel
from feedline.blocks.block import Block
from feedline.serving.messages import Delivery

log = logging.getLogger("feedline")

_INLINE = 32 << 10  # a larger block of this process goes through the object store


class Round(NamedTuple):
    deliveries: list[Delivery]  # by rank
    before: State  # the state to make it again from
    sizes: dict[Any, int]  # the bytes of each block. Rounds behind a filter share blocks


class ParcelReader(Reader):
    """Gives each batch as `[parcel]` and reads no block. Its plan has `parcel_rows=1`."""

    def _unpack(self, run: Run, parcel: Parcel, began: float) -> Iterator[list[Any]]:
        self.report(run, parcel.count, time.perf_counter() - began, [])
        return iter([[parcel._replace(handles=list(map(self._sendable, parcel.handles)))]])

    def _sendable(self, handle: Stored | Block) -> Stored | Block:
        if isinstance(handle, Block) and handle.error is not None:
            error = self.plan.error(handle.error)
            raise error from error.__cause__
        if isinstance(handle, Block) and handle.nbytes > _INLINE:
            return Stored(ray.put(handle), ray.get_runtime_context().get_node_id())
        return handle


def _sizes(parcels: list[Parcel]) -> dict[Any, int]:
    handles = [handle for parcel in parcels for handle in parcel.handles]
    known = ray.experimental.get_local_object_locations([one.ref for one in handles if isinstance(one, Stored)])
    sizes = {ref: place["object_size"] or 0 for ref, place in known.items()}
    return sizes | {handle: handle.nbytes for handle in handles if isinstance(handle, Block)}


def steps_per_epoch(batches: int, world_size: int, pad: bool) -> int:
    return (batches + (world_size - 1) * pad) // world_size


def rounds(reader: ParcelReader, state: State, world_size: int, pad: bool, attempt: int) -> Iterator[Round]:
    """The rounds from a state, at which the reader stands, without end. One without batches ends each epoch."""
    resumed, reported = reader.position > 0, False
    while True:
        reader.last_epoch = reader.epoch + 1
        parcels = [row[0] for row in itertools.islice(iter(reader.next_row, None), world_size)]
        count, after = len(parcels), reader.state()
        if 0 < count < world_size and not reported:
            reported = True
            fate = 'filled with repeats (remainder="pad")' if pad else 'dropped (remainder="drop")'
            log.warning("serve: an epoch's last round has %d of %d batches, and is %s.", count, world_size, fate)
        if count == world_size or (count and pad):
            dealt = zip(range(world_size), itertools.cycle(parcels))
            deliveries = [
                Delivery(one.handles, attempt, one.job, one.epoch, after, rank >= count) for rank, one in dealt
            ]
            yield Round(deliveries, state, _sizes(parcels))
            resumed = False
        # A state saved after an epoch's last round resumes at the next epoch.
        if count < world_size and not resumed:
            yield Round([Delivery([], attempt, None, reader.epoch - 1, after)] * world_size, state, {})
        state, resumed = after, False
