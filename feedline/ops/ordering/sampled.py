"""From a chain of samplers to views: the one place where a source gets its order and its shard."""

import functools
from typing import Any, Self

import numpy as np

from feedline.blocks.keys import derive
from feedline.common.errors import OpError, user_frames
from feedline.ops.base import RunsIn, View
from feedline.ops.node import Node
from feedline.ops.ordering.file_order import FileOrder
from feedline.ops.ordering.samplers import (
    BaseSampler,
    DistributedSampler,
    Order,
    Population,
    RandomSampler,
    SequentialSampler,
    Shuffle,
)
from feedline.ops.ordering.shard import Shard
from feedline.ops.ordering.views import ShuffleWindows, Take
from feedline.ops.positions import ENDLESS, NOT_YET, Checkpoint, Lap, Size
from feedline.ops.router import Part, Resume, Route, Router, Unread

STREAM_WINDOW = 1024  # rows that can only be read in order are shuffled within windows of this many


class Sampled(View):
    """The rows that one sampler picks from an input of known size. `level` is the sampler's index in its chain."""

    passes_gaps = True

    def __init__(self, sampler: BaseSampler, level: int) -> None:
        self.sampler, self.level = sampler, level
        self.name = type(sampler).__name__
        self.user_code, self.shuffles = sampler._user_code, sampler._shuffles
        self.runs_in = RunsIn.TRAINER if self.user_code else RunsIn.ANY

    def identity(self) -> Any:
        return self.sampler._identity()

    def unobserved(self) -> Self:
        return self.replace(sampler=self.sampler._stand_in())

    def set_epoch(self, epoch: int) -> None:
        self.sampler._set_epoch(epoch)

    def order(self, rows: Population, key: int) -> Order:
        try:
            return self.sampler._order(rows, derive(key, self.level))
        except Exception as error:
            cause = error.with_traceback(user_frames(error.__traceback__))
            raise OpError(f"{self.title} failed: {error}") from cause


class SampledRouter(Router[Sampled], of=Sampled):
    def start(self) -> None:
        self._orders: dict[Lap, Order] = self.per_lap()

    def size(self, lap: Lap, want: int) -> Size:
        if lap not in self._orders:
            source = self.inputs[0]
            known, final = source.size(lap, ENDLESS)
            if not final:
                return NOT_YET
            rows = Population(known, functools.partial(source.labels, lap), source.files())
            make = functools.partial(self.op.order, rows, self.order_key(lap))
            if (order := self.in_background(lap, make) if self.op.user_code else make()) is None:
                return NOT_YET
            self._orders[lap] = order
        return Size(self._orders[lap].size, True)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        return Route([Part(self.inputs[0], lap, self._orders[lap].pick(positions), positions)])

    def unread(self, lap: Lap, position: int) -> list[Unread]:
        return super().unread(lap, 0)

    def restore(self, lap: Lap, checkpoint: Checkpoint, resume: Resume) -> None:
        super().restore(lap, checkpoint, Resume(replay=self.op.title))


def _by_index(sampler: BaseSampler, level: int) -> list[View]:
    """The views for one sampler over rows that can be read in any order."""
    if not isinstance(sampler, DistributedSampler):
        return [Sampled(sampler, level)]
    # The same view as without sharding comes first, so that a row's key does not depend on the world size.
    shuffle = sampler.shuffle if isinstance(sampler.shuffle, Shuffle) else Shuffle.GLOBAL
    order = RandomSampler(shuffle=shuffle) if sampler._shuffles else SequentialSampler()
    shard = Shard(sampler.num_shards, sampler.shard_id, sampler.num_samples or None, sampler.offset)
    return [Sampled(order, level), shard]


def _in_order(sampler: BaseSampler) -> list[View]:
    """The views for one sampler over rows that can only be read in order."""
    views: list[View] = []
    sequential = isinstance(sampler, SequentialSampler) and not sampler.start_index
    if isinstance(sampler, DistributedSampler):
        if sampler.num_shards > 1:
            views.append(Shard(sampler.num_shards, sampler.shard_id, None, sampler.offset))
    elif not sequential and (not isinstance(sampler, RandomSampler) or sampler.replacement):
        raise ValueError(f"{type(sampler).__name__} needs random access, and these rows can only be read in order.")
    if sampler._shuffles:
        views.append(ShuffleWindows(STREAM_WINDOW))
    if sampler.num_samples:
        views.append(Take(sampler.num_samples))
    return views


def sampled(rows: Node, sampler: BaseSampler | None, where: str) -> Node:
    """`rows` read through a chain of samplers. Rows that can be read in any order always end in a `Shard`."""
    chain = sampler._chain() if sampler else []
    indexed = not any(op.sequential for op in rows.ops())
    views: list[View] = [link.view for link in chain if isinstance(link, FileOrder)]
    for level, link in enumerate(chain[len(views) :]):
        views += _by_index(link, level) if indexed else _in_order(link)
    if indexed and not (views and views[-1].share):
        views.append(Shard(1, 0))
    for view in views:
        rows = rows.then(view.replace(where=where))
    return rows
