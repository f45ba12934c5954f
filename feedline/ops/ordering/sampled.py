"""Samplers as views."""

from typing import Any

import numpy as np

from feedline.blocks.keys import derive
from feedline.common.errors import OpError, user_frames
from feedline.ops.base import ENDLESS, Home, Lap, Mark, Op, Part, Resume, Route, Size, View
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


class Sample(View):
    """The rows that one sampler picks from an input of known size. `laps` holds each lap's order."""

    passes_gaps = True

    def __init__(self, sampler: BaseSampler, level: int) -> None:
        self.sampler, self.level = sampler, level
        self.name = type(sampler).__name__
        self.user_code, self.shuffles = sampler._user_code, sampler._shuffles
        self.home = Home.CALLER if self.user_code else Home.ANY

    def identity(self) -> Any:
        return self.sampler._identity()

    def _order(self, lap: Lap) -> Order:
        if lap not in self.laps:
            child = self.inputs[0]
            rows = Population(child.size(lap, ENDLESS).known, lambda name: child.labels(lap, name), child.files())
            try:
                self.laps[lap] = self.sampler._order(rows, derive(self.order_key(lap), self.level))
            except Exception as error:
                cause = error.with_traceback(user_frames(error.__traceback__))
                raise OpError(f"{self.title} failed: {error}") from cause
        return self.laps[lap]

    def size(self, lap: Lap, want: int) -> Size:
        if self.streamed and not self.inputs[0].size(lap, ENDLESS).final:
            return Size(0, False)
        return Size(self._order(lap).size, True)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        return Route([Part(self.inputs[0], lap, self._order(lap).pick(positions), positions)])

    def mark(self, lap: Lap, position: int) -> Mark:
        return self.inputs[0].mark(lap, 0)

    def restore(self, lap: Lap, mark: Mark, resume: Resume) -> None:
        super().restore(lap, mark, Resume(replay=self.title))


def sampled(rows: Op, sampler: BaseSampler | None, where: str) -> Op:
    """`rows` read through a chain of samplers. The result always ends in a `Shard`."""
    views: list[Op] = []
    chain = sampler._chain() if sampler else []
    for level, link in enumerate(chain):
        if not isinstance(link, DistributedSampler):
            views.append(Sample(link, level))
            continue
        # The same views as without sharding come first, so that a row's key does not depend on the world size.
        level_given = link.shuffle if isinstance(link.shuffle, Shuffle) else Shuffle.GLOBAL
        views.append(Sample(RandomSampler(shuffle=level_given) if link._shuffles else SequentialSampler(), level))
        views.append(Shard(link.num_shards, link.shard_id, link.num_samples or None, link.offset))
    if not views or not isinstance(views[-1], Shard):
        views.append(Shard(1, 0))
    for view in views:
        rows = view.linked([rows])
        rows.where = where
    return rows
