"""Making batches from a PyTorch dataset as its own loader does: in this process, or as an op in a worker."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.blocks import keys
from feedline.blocks.block import Block
from feedline.common.errors import warn_once
from feedline.native._order import tags
from feedline.ops.base import Cursor, Map, Op, RunsIn, Stream
from feedline.ops.context import Context
from feedline.ops.positions import Checkpoint, Lap
from feedline.torch import generators, parcels
from feedline.torch.generators import GLOBAL
from feedline.torch.running import Outcome

END: Any = object()


@dataclass
class Recipe:
    """How samples become batches. Each worker has a copy, which it sets up before its first batch."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    batches: bool  # whether samples are grouped, and not passed to `collate_fn` one by one
    batch_size: int | None
    drop_last: bool
    worker: int = 0
    failure: Exception | None = None  # of `worker_init_fn`

    def fetch(self, indices: Any, seed: int) -> Any:
        """A batch of a map-style dataset. It leaves the global generators as the dataset did."""
        generators.seed_globals(seed)
        outer = keys.active.rng, keys.active.generator
        keys.active.rng, keys.active.generator = keys.Rng(seed, 0), None
        try:
            if not self.batches:
                return self.collate_fn(self.dataset[indices])
            if many := getattr(self.dataset, "__getitems__", None):
                return self.collate_fn(many(indices))
            return self.collate_fn([self.dataset[index] for index in indices])
        finally:
            keys.active.rng, keys.active.generator = outer

    def parcel(self, make: Callable[[], Any], copy: bool) -> parcels.Parcel | None:
        """In a worker: what `make` gives or raises, ready to be sent. None for `END`."""
        try:
            if self.failure is not None:
                raise self.failure
            return None if (batch := make()) is END else parcels.pack(batch, copy)
        except Exception as error:
            return parcels.pack_error(error, self.worker)


class Pass:
    """One pass over an iterable dataset, from the start or from a `checkpoint`.

    A dataset with `state_dict` and `load_state_dict` is put back through those. Any other is read again up to the
    position, with the global generators as they were when the pass began.
    """

    def __init__(self, recipe: Recipe, saved: dict[str, Any] | None = None) -> None:
        self._recipe, self._own_state = recipe, generators.by_state_dict(recipe.dataset)
        self._saved = saved
        self._samples: Any = None
        self.position, self.done, self.repeats_itself = 0, False, True
        self._began: dict[str, Any] = {}
        self._first = 0  # the checksum of the first batch

    @property
    def is_open(self) -> bool:
        return self._samples is not None

    def open(self) -> None:
        saved = self._saved
        if saved is not None:
            generators.restore(GLOBAL, saved["generators"])
            if "dataset" in saved and self._own_state is not None:
                self._own_state.set(saved["dataset"])
                self.position, self.done = saved["position"], saved["done"]
        self._began = generators.states_of(GLOBAL)
        self._samples = iter(())  # an `__iter__` that raises ends the pass
        self._samples = iter(self._recipe.dataset)
        if saved is not None and not self.position:
            while self.position < saved["position"] and not self.done:
                with contextlib.suppress(Exception):  # the trainer has had it
                    self.next()
            self.repeats_itself = saved.get("first") in (None, self._first)

    def next(self) -> Any:
        """The next batch, or `END`."""
        if not self.is_open:
            self.open()
        self.position += 1
        if (batch := END if self.done else self._collated()) is END:
            self.position, self.done = self.position - 1, True
        elif self.position == 1:
            self._first = parcels.checksum(batch)
        return batch

    def _collated(self) -> Any:
        recipe = self._recipe
        samples = list(itertools.islice(self._samples, size := recipe.batch_size or 1))
        self.done = len(samples) < size
        if not samples or (self.done and recipe.drop_last):
            return END
        return recipe.collate_fn(samples if recipe.batches else samples[0])

    def checkpoint(self) -> dict[str, Any] | None:
        if not self.is_open:
            return self._saved
        if self._own_state is None:
            return {"position": self.position, "generators": self._began, "first": self._first}
        now = {"generators": generators.states_of(GLOBAL), "dataset": self._own_state.get()}
        return {"position": self.position, "done": self.done, **now}


def warn_of_other_rows(title: str) -> None:
    warn_once(
        f"{title} was read again from its start, to carry on where it stood, and began with other rows. So some rows "
        "of this epoch may come twice or not at all. Give the dataset state_dict and load_state_dict methods."
    )


class _Reading(Op):
    """What the two ops that call a dataset share. They give one column, of parcels."""

    user_code = holds_resources = True
    runs_in = RunsIn.WORKER

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.name = recipe, type(recipe.dataset).__name__

    def output_columns(self, inputs: Sequence[list[str]]) -> list[str]:
        return ["batch"]


class Fetch(_Reading, Map):
    """A batch for each row, whose "request" is a dict with the sampler's indices and a seed."""

    def apply(self, block: Block, context: Context) -> Block:
        requests, recipe = block.columns["request"], self.recipe

        def one_batch(index: int, rng: keys.Rng) -> Any:
            def fetch() -> Any:
                return recipe.fetch(**requests[index])

            if context.own_process:
                return recipe.parcel(fetch, copy=index < len(requests) - 1)
            with generators.globals_kept():
                return {"outcome": [Outcome.of(fetch)]}

        made, block = context.each_row(self.name, block, one_batch)
        return block.with_columns({"batch": made})


class Iterate(_Reading, Stream):
    """The batches of one worker's copy of an iterable dataset. The first lap carries on from `saved`.

    Each parcel holds the checkpoint "after" it. A step gives one batch, however many are wanted: the next may wait
    for something that the trainer does with this one.
    """

    def __init__(self, recipe: Recipe, saved: dict[str, Any] | None) -> None:
        super().__init__(recipe)
        self.saved = saved

    def open(self, lap: Lap, position: int, extra: Checkpoint) -> Cursor:
        return _Batches(self, Pass(self.recipe, extra or (None if lap.epoch else self.saved)), position)

    def noted(self, note: Any) -> None:
        warn_of_other_rows(self.title)


class _Batches(Cursor):
    def __init__(self, op: Iterate, batches: Pass, position: int) -> None:
        self._op, self._batches, self._position, self._after = op, batches, position, batches.checkpoint()

    def step(self, block: Block, rows: int, last: bool, context: Context) -> Block:
        batches, number = self._batches, np.array([self._position])
        block = Block({}, tags(context.row_key, number, number, context.node))
        made, block = context.each_row(
            self._op.name, block, lambda index, rng: self._op.recipe.parcel(batches.next, False)
        )
        if not batches.repeats_itself:
            context.note(None)
            batches.repeats_itself = True
        if (parcel := made[0]) is None:
            self.done = True
            return Block.empty()
        self._position, self._after = self._position + 1, batches.checkpoint()
        return block.with_columns({"batch": [parcel | {"after": [self._after]}]})

    def checkpoint(self) -> tuple[int, Checkpoint]:
        return self._position, self._after
