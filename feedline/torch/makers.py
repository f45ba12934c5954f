"""The ways from a sampler's indices to a batch, for one epoch of a map-style dataset."""

import collections
import dataclasses
import logging
from typing import Any

import numpy as np
from torch.utils.data import default_collate, default_convert

from feedline.actors.assembler import Row
from feedline.actors.scheduler import watch
from feedline.blocks import keys
from feedline.common.errors import OpError
from feedline.device.backends import Backend
from feedline.device.choice import choose
from feedline.ops.base import RunsIn
from feedline.ops.drawn import Cells, Draw, Drawn, Draws
from feedline.ops.node import Node
from feedline.torch import generators, pipelines, running, workers
from feedline.torch.compiler.program import Program
from feedline.torch.fetching import Fetch, Recipe
from feedline.torch.running import Batches, Finishing, Outcome

log = logging.getLogger("feedline")

_MOST_IN_TASK = 32  # batches
_TASK_BYTES = 16 << 20  # as the scheduler sizes tasks


class Maker:
    """Is given requests in order, and gives their batches in that order. This one makes each when it is taken."""

    ahead = 0  # how many requests it wants beyond the one whose batch is taken next

    def __init__(self, recipe: Recipe, pin_memory: bool) -> None:
        self._recipe, self._pin = recipe, running.pinning(pin_memory)
        self._requests: collections.deque[tuple[Any, int, bool]] = collections.deque()

    def add(self, indices: Any, seed: int) -> None:
        self._requests.append((indices, seed, False))

    def send(self, final: bool) -> None:
        """Start on the requests so far. `final` says that there will be no more."""

    def take(self) -> Outcome:
        indices, seed, _ = self._requests[0]
        with generators.globals_kept():
            outcome = Outcome.of(lambda: self._pin(self._recipe.fetch(indices, seed)))
        self._requests.popleft()  # only now, so that Ctrl-C loses no batch
        return outcome

    def close(self, wait: bool) -> None:
        pass


class _ByPipeline(Maker):
    """Sends requests to a run. A subclass says what that computes."""

    def __init__(self, loader: Any, recipe: Recipe, follows_training: bool) -> None:
        super().__init__(recipe, loader.pin_memory)
        self._draws, self._taken = Draws(), 0
        self._batches: Batches | None = None
        self._tasks = loader.num_workers * max(1, loader.prefetch_factor or 2)
        self._most_in_task = 1 if follows_training else _MOST_IN_TASK
        self._settings = running.dataset_settings(
            loader.timeout, loader.num_workers, self._tasks - 2 * loader.num_workers
        )
        self._options: dict[str, Any] = {}
        self._tree: Node

    def _draw(self, indices: Any, seed: int) -> Draw | None:
        """None leaves the request to this thread."""
        raise NotImplementedError

    def _finish(self, row: Row) -> Outcome:
        raise NotImplementedError

    def _backend(self) -> Backend:
        return Finishing(self._finish, self._pin)

    def _start(self) -> Batches:
        backend = self._backend()
        self._batches = batches = Batches(
            self._tree, self._settings, backend, position=self._taken, ticket_rows=self._most_in_task, **self._options
        )
        batches.start()
        return batches

    def add(self, indices: Any, seed: int) -> None:
        if (draw := self._draw(indices, seed)) is not None:
            self._draws.add(draw)
        self._requests.append((indices, seed, draw is not None))

    def send(self, final: bool) -> None:
        self._draws.final = final
        if self._draws.count:
            (self._batches or self._start()).wake()

    def take(self) -> Outcome:
        if not self._requests[0][2]:
            return super().take()
        outcome = (self._batches or self._start()).take()
        assert outcome is not None
        self._requests.popleft()
        self._forget_draw()
        in_task = min(self._most_in_task, max(1, _TASK_BYTES // max(1, outcome.nbytes)))
        self.ahead = self._tasks * in_task
        return outcome

    def _forget_draw(self) -> None:
        del self._draws.held[self._taken]
        self._taken += 1

    def close(self, wait: bool) -> None:
        if self._batches is not None:
            if wait and self._draws.final and self._taken == self._draws.count:
                self._batches.take()  # its end, which makes it count as an epoch
            self._batches.close() if wait else self._batches.stop()
        self._batches = None


class _InWorkers(_ByPipeline):
    """The dataset's own code makes each batch. Without workers it runs on a thread, while the trainer waits."""

    def __init__(self, loader: Any, recipe: Recipe, follows_training: bool, program: Program, seed: int) -> None:
        super().__init__(loader, recipe, follows_training)
        fetch = Fetch(recipe)
        if count := loader.num_workers:
            setup = workers.Setup(range(count), count, seed, loader.worker_init_fn, program.adapt)
            make = workers.executors(setup, loader.multiprocessing_context)
            self._options["executors"] = loader._keeping(make, "dataset")
        else:
            fetch = fetch.replace(runs_in=RunsIn.TRAINER)
        self._tree = Node(Cells(self._draws, ["request"])).then(fetch).then(Drawn(self._draws, "row"))
        self.ahead = self._tasks

    def _draw(self, indices: Any, seed: int) -> Draw:
        number = np.array([self._draws.count])
        return Draw(number, number, {"request": [{"indices": indices, "seed": seed}]})

    _finish = staticmethod(running.unpacked)  # type: ignore[assignment]


class _Compiled(_ByPipeline):
    """Built-in ops make each batch. One that they cannot make is left to the dataset, whose error it then is."""

    _has_warned = False

    def __init__(self, loader: Any, recipe: Recipe, follows_training: bool, program: Program) -> None:
        super().__init__(loader, recipe, follows_training)
        self._program = program
        self._tree = program.tree(self._draws, loader.offload is not None).then(Drawn(self._draws, "stacked"))
        self._device = None if loader.offload is None else choose(loader.offload, "torch")
        if (device := self._device) is not None:
            self._settings.offload = device.takes
            self._pin = lambda batch: [tensor.to(device.device) for tensor in batch]  # for one left to the dataset
        if loader.num_workers:
            self._options["executors"] = loader._keeping(workers.Executors, repr((program.steps, loader.offload)))
        elif not follows_training:
            self._tasks = 2
        self.ahead = self._tasks

    def _backend(self) -> Backend:
        return super()._backend() if self._device is None else running.Offloading(self._device)

    def _draw(self, indices: Any, seed: int) -> Draw | None:
        if (found := self._program.files(indices)) is None:
            return None
        slots = keys.derive_many(seed, np.arange(len(indices))).view(np.int64)
        return Draw(np.array(found[0]), slots, {"image": found[1], "label": found[2]})

    def _finish(self, row: Row) -> Outcome:
        images, labels = map(pipelines.as_torch, row)
        return Outcome([images, labels], images.numel())

    def take(self) -> Outcome:
        try:
            return super().take()
        except OpError as error:
            if error.__cause__ is None:  # no row failed: the wait timed out, or workers died
                raise
            cause = error.__cause__
        self.close(wait=True)
        self._forget_draw()
        self._requests[0] = *self._requests[0][:2], False
        if (outcome := super().take()).error is None and not self._has_warned:
            self._has_warned = True
            log.warning("DataLoader: a batch was left to the dataset (%s). If many are, pass compile=False.", cause)
        return outcome


class OfPipeline(_ByPipeline):
    """The sampler picks rows of a feedline pipeline, which has its own workers."""

    def __init__(
        self, loader: Any, recipe: Recipe, follows_training: bool, seed: int, epoch: int, in_order: bool
    ) -> None:
        super().__init__(loader, recipe, follows_training)
        rows: pipelines.Rows = recipe.dataset
        self._length, self._in_order = len(rows), in_order
        self._form = "row" if not recipe.batches else "stacked" if recipe.collate_fn is default_collate else "listed"
        self._tree = rows.tree.then(Drawn(self._draws, self._form))
        self._settings = running.pipeline_settings(loader.timeout)
        sharded = pipelines.rank_and_world()[1] > 1
        self._options = {"seed": seed, "epoch": epoch, "epochs": rows.epochs, "sharded": sharded}
        self.ahead = self._tasks = max(self._tasks, self._settings.prefetch)

    def _draw(self, indices: Any, seed: int) -> Draw:
        """In the pipeline's own order, rows keep the keys that they have without this loader."""
        records = np.array(indices if self._recipe.batches else [indices])
        if (
            records.dtype.kind not in "iu"
            or records.ndim != 1
            or not 0 <= records.min() <= records.max() < self._length
        ):
            raise IndexError(f"The sampler gave {indices!r} for a pipeline of {self._length} rows.")
        slots = None if self._in_order else keys.derive_many(seed, np.arange(len(records))).view(np.int64)
        return Draw(records.astype(np.int64), slots)

    def _finish(self, row: Row) -> Outcome:
        batch = list(map(pipelines.as_torch, row))
        return Outcome(
            batch, sum(getattr(column, "nbytes", 0) for column in batch) if self._form != "listed" else _TASK_BYTES
        )

    def take(self) -> Outcome:
        """The user's `collate_fn` runs on the trainer's thread."""
        seed, collate_fn = self._requests[0][1], self._recipe.collate_fn
        outcome = super().take()
        if collate_fn in (default_collate, default_convert):
            return outcome
        batch = outcome.batch
        samples = list(zip(*(column.values() for column in batch))) if self._form == "listed" else tuple(batch)
        with generators.globals_kept():
            generators.seed_globals(seed)
            return Outcome.of(lambda: self._pin(collate_fn(samples)))


def maker_for(loader: Any, recipe: Recipe, follows_training: bool, seed: int) -> Maker:
    """For a PyTorch dataset. Without workers nothing runs ahead of the loop, unless it is all compiled."""
    program = loader._program()
    if program.is_whole or loader.offload is not None:
        return _Compiled(loader, recipe, follows_training, program)
    if not loader.num_workers:
        recipe = dataclasses.replace(recipe, dataset=program.adapt(recipe.dataset))
        if not watch.observers:  # only a run is profiled
            return Maker(recipe, loader.pin_memory)
    return _InWorkers(loader, recipe, follows_training, program, seed)
