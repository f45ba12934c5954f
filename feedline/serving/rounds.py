"""Cutting a pipeline's batches into rounds of one per rank. With 3 ranks, batches 0 to 2 are the first round."""

import itertools
import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import ray

from feedline.actors.executors.ray.objects import RayObject
from feedline.actors.job import Handle, fetch
from feedline.actors.reader import Reader
from feedline.actors.scheduler.tickets import Ticket, handles
from feedline.actors.state import State
from feedline.device.actor import Delivery
from feedline.serving.messages import ServedStep

log = logging.getLogger("feedline")

_INLINE = 32 << 10  # a larger block of this process goes through the object store


class Round(NamedTuple):
    deliveries: list[Delivery]  # by rank
    before: State  # the state to make it again from
    sizes: dict[Any, int]  # the bytes of each block. Rounds behind a filter share blocks


def _sendable(reader: Reader, handle: Handle) -> Handle:
    if isinstance(handle, RayObject):
        return handle
    (block,) = fetch([handle], reader.plan.settings.node_timeout)
    if block.error is not None:
        error = reader.plan.error(block.error)
        raise error from error.__cause__
    return RayObject(ray.put(block), ray.get_runtime_context().get_node_id()) if block.nbytes > _INLINE else block


def _next_batch(reader: Reader) -> tuple[Ticket, list[Handle]] | None:
    """The reader's tickets have one row each."""
    if (ticket := reader.next_ticket()) is None:
        return None
    return ticket, [_sendable(reader, handle) for handle in handles(ticket.inputs)]


def _sizes(blocks: list[Any]) -> dict[Any, int]:
    known = ray.experimental.get_local_object_locations([one.ref for one in blocks if isinstance(one, RayObject)])
    sizes = {ref: place["object_size"] or 0 for ref, place in known.items()}
    return sizes | {block: block.nbytes for block in blocks if not isinstance(block, RayObject)}


def steps_per_epoch(batches: int, world_size: int, pad: bool) -> int:
    return -(-batches // world_size) if pad else batches // world_size


def rounds(reader: Reader, state: State, world_size: int, pad: bool, attempt: int) -> Iterator[Round]:
    """The rounds from a state, at which the reader stands, without end. One without batches ends each epoch."""
    reported = False
    while True:
        epoch = reader.epoch
        batches = list(itertools.islice(iter(lambda: _next_batch(reader), None), world_size))
        count, after = len(batches), reader.state()
        if 0 < count < world_size and not reported:
            reported = True
            fate = 'filled with repeats (remainder="pad")' if pad else 'dropped (remainder="drop")'
            log.warning("serve: an epoch's last round has %d of %d batches, and is %s.", count, world_size, fate)
        if count == world_size or (count and pad):
            deliveries = [
                Delivery(blocks, attempt, ServedStep(ticket.job, epoch, after, padding=rank >= count))
                for rank, (ticket, blocks) in zip(range(world_size), itertools.cycle(batches))
            ]
            yield Round(deliveries, state, _sizes([block for _, blocks in batches for block in blocks]))
        if count < world_size:
            yield Round([Delivery([], attempt, ServedStep(None, epoch, after))] * world_size, state, {})
        state = after
