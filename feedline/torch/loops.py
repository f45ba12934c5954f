"""One epoch of a loader, for each kind of dataset: how it begins, gives batches, and is saved and carried on."""

import collections
import logging
import zlib
from typing import Any

from torch.utils.data import default_collate, default_convert

from feedline.actors.plan.planner import plan_to_run
from feedline.actors.reader import Reader
from feedline.actors.state import State
from feedline.blocks import keys
from feedline.ops.batching.batch import Batch
from feedline.ops.node import Node
from feedline.ops.ordering.shard import Shard
from feedline.torch import generators, makers, pipelines, running, sampling, workers
from feedline.torch.fetching import END, Iterate, Pass, Recipe, warn_of_other_rows
from feedline.torch.generators import GLOBAL
from feedline.torch.running import Batches, Finishing, Outcome

log = logging.getLogger("feedline")

Saved = dict[str, Any]


class Loop:
    """Making one begins the epoch, or with `saved` carries one on. It must not keep the loader alive."""

    position = 0  # the batches given so far
    drew_from: tuple[str, ...] = ("torch",)  # the global generators that its order or its seed came from

    def take(self) -> Outcome | None:
        """None at the end."""
        raise NotImplementedError

    @property
    def is_at_end(self) -> bool:
        """Whether it is known that no batch is left."""
        return False

    def save(self) -> Saved:
        raise NotImplementedError

    def close(self, wait: bool) -> None:
        """Without `wait`, a finalizer may call it. `save` works afterwards."""
        raise NotImplementedError


def _recipe(loader: Any) -> Recipe:
    return Recipe(loader.dataset, loader.collate_fn, loader._auto_collation, loader.batch_size, loader.drop_last)


class Sampled(Loop):
    """A map-style dataset. A batch's seed follows from the epoch's, its position and its indices.

    The sampler is called on the trainer's thread, a fixed number of batches ahead, so timing changes no draw.
    To resume, it is called again from its start.
    """

    def __init__(self, loader: Any, saved: Saved | None) -> None:
        samplers, own = sampling.Samplers(loader._index_sampler), loader._own_generators()
        self._pipeline = self._pipelines_place(loader, saved)
        sampler, self._offset = loader._sampler_of_rank(self._pipeline), loader._trainer.skipped
        self._coming: collections.deque[int] = collections.deque()  # the checksums of the batches drawn and not taken
        self._checksum, self._final = 0, False
        if saved is None:
            self._order = sampling.Order(sampler, own, loader.generator)
            self._seed = loader._trainer.seed(self._order.seed)
        else:
            with generators.globals_kept():
                generators.restore(GLOBAL | own, saved["began"])
                self._order, self._seed = sampling.Order(sampler, own, loader.generator), saved["seed"]
                self._pass_over(saved)
        self._length, self.drew_from = self._order.length, tuple(GLOBAL.keys() & self._order.began.keys())
        if self._pipeline is None:
            self._maker = makers.maker_for(loader, _recipe(loader), samplers.follow_training, self._seed)
        else:
            in_order = isinstance(loader.sampler, pipelines.InOrder) and loader._shards_pipeline
            self._maker = makers.OfPipeline(
                loader, _recipe(loader), samplers.follow_training, *self._pipeline, in_order
            )
        self._draw()

    @staticmethod
    def _pipelines_place(loader: Any, saved: Saved | None) -> tuple[int, int] | None:
        """The seed and the epoch of a feedline pipeline."""
        if not isinstance(rows := loader.dataset, pipelines.Rows):
            return None
        if saved is not None:
            return saved["pipeline"][0], saved["pipeline"][1]
        loader._pass_epoch_on()
        return rows.seed, rows.epochs.next

    def _count(self, checksum: int) -> None:
        self.position, self._checksum = self.position + 1, zlib.crc32(checksum.to_bytes(4), self._checksum)

    def _pass_over(self, saved: Saved) -> None:
        while self.position < saved["position"] and (indices := self._order.next()) is not END:
            self._count(sampling.checksum(indices))
        if saved["checksum"] not in (None, self._checksum):
            log.warning(
                "DataLoader: the sampler did not repeat the order of the epoch that is being resumed, so some rows of "
                "it may come twice or not at all. Have it draw its order at once when its loop begins, from the global "
                "generators, a generator that is its attribute, or the epoch of set_epoch."
            )

    def _draw(self, at_least: int = 0) -> None:
        while not self._final and len(self._coming) < max(self._maker.ahead, at_least):
            if (indices := self._order.next()) is END:
                self._final = True
            else:
                number = self._offset + self.position + len(self._coming)
                self._coming.append(checksum := sampling.checksum(indices))
                self._maker.add(indices, keys.derive(self._seed, number << 32 | checksum) >> 1)
        self._maker.send(self._final)

    def take(self) -> Outcome | None:
        self._draw(at_least=1)
        if not self._coming:
            return None
        outcome = self._maker.take()
        self._count(self._coming.popleft())
        self._draw(at_least=self.position == self._length)  # a sampler may draw at its end, which Lightning never takes
        return outcome

    @property
    def is_at_end(self) -> bool:
        return self._final and not self._coming

    def save(self) -> Saved:
        pipeline = self._pipeline and list(self._pipeline)
        return {"seed": self._seed, "began": self._order.began, "checksum": self._checksum, "pipeline": pipeline}

    def close(self, wait: bool) -> None:
        self._maker.close(wait)


class IteratedHere(Loop):
    """An iterable dataset without workers. It draws from the trainer's own generators, as under PyTorch."""

    def __init__(self, loader: Any, saved: Saved | None) -> None:
        self._pass = Pass(_recipe(loader), None if saved is None else saved["passes"][0])
        self._pin = running.pinning(loader.pin_memory)
        if saved is None:
            generators.draw_seed(loader.generator)
            self._pass.open()
        else:
            with generators.globals_kept():
                self._pass.open()
            if not self._pass.repeats_itself:
                warn_of_other_rows(type(loader.dataset).__name__)

    def take(self) -> Outcome | None:
        outcome = Outcome.of(lambda: self._pin(self._pass.next()))
        self.position = self._pass.position
        return None if outcome.batch is END else outcome

    def save(self) -> Saved:
        return {"seed": 0, "passes": [self._pass.checkpoint()], "turns": [0]}

    def close(self, wait: bool) -> None:
        pass


class IteratedInWorkers(Loop):
    """An iterable dataset, of which each worker reads a copy. They take turns, and one that has ended drops out.

    Each is a run of its own, so one that dies is replaced and read again without the others.
    """

    def __init__(self, loader: Any, saved: Saved | None) -> None:
        count, pin = loader.num_workers, running.pinning(loader.pin_memory)
        self._seed = saved["seed"] if saved else loader._trainer.seed(generators.draw_seed(loader.generator))
        afresh: Saved = {"passes": [None] * count, "turns": range(count)}
        by_worker = saved if saved and saved["turns"] is not None else afresh
        self._passes, self._turns = list(by_worker["passes"]), collections.deque(by_worker["turns"])
        self.position = by_worker.get("position", 0)
        chosen = running.dataset_settings(loader.timeout, 1, loader.prefetch_factor)
        self._runs: dict[int, Batches] = {}
        for number in self._turns:
            setup = workers.Setup(range(number, number + 1), count, self._seed, loader.worker_init_fn)
            make = loader._keeping(workers.executors(setup, loader.multiprocessing_context), "dataset", number)
            tree, backend = Node(Iterate(_recipe(loader), self._passes[number])), Finishing(running.unpacked, pin)
            self._runs[number] = Batches(tree, chosen, backend, epoch=int(saved is None), ticket_rows=1, executors=make)
            self._runs[number].start()
        while saved and self.position < saved["position"] and self.take() is not None:  # another rank's state
            pass

    def take(self) -> Outcome | None:
        while self._turns:
            if (outcome := self._runs[number := self._turns[0]].take()) is not None:
                self._turns.rotate(-1)
                self._passes[number], self.position = outcome.after, self.position + 1
                return outcome
            del self._runs[self._turns.popleft()]
        return None

    def save(self) -> Saved:
        return {"seed": self._seed, "passes": list(self._passes), "turns": list(self._turns)}

    def close(self, wait: bool) -> None:
        for run in self._runs.values():
            run.stop()
        while wait and self._runs:
            self._runs.popitem()[1].close()


class Streamed(Loop):
    """A feedline pipeline that is read in order. Its own state is the loop's."""

    def __init__(self, loader: Any, saved: Saved | None) -> None:
        rows: pipelines.Rows = loader.dataset
        self._recipe, self._pin = _recipe(loader), running.pinning(loader.pin_memory)
        self._is_plain = loader.collate_fn in (default_collate, default_convert)
        tree = self.tree(loader)
        if saved is None:
            loader._pass_epoch_on()
        backend = Finishing(lambda row: Outcome(list(map(pipelines.as_torch, row))), self._pin)
        epochs, chosen = rows.epochs, running.pipeline_settings(loader.timeout)
        place: Any = {"seed": rows.seed, "epoch": epochs.next, "epochs": epochs, "sharded": tree.is_sharded}
        self._batches = Batches(tree, chosen, backend, **place)
        self._epoch, self._is_over = epochs.next, False
        rows.pipeline._epochs.register(self._batches.reader)  # for `sync_update`
        if saved is not None:
            self._batches.carry_on(saved["state"])
            self.position, self._epoch = saved["position"], saved["pipeline"][1]

    @staticmethod
    def tree(loader: Any) -> Node:
        tree, (rank, world) = loader.dataset.tree, pipelines.rank_and_world()
        if loader._shards_pipeline and world > 1 and not tree.is_sharded:
            tree = tree.then(Shard(world, rank))
        if loader.batch_size is not None and loader.collate_fn is default_collate:
            tree = tree.then(Batch(loader.batch_size, loader.drop_last))
        return tree

    @classmethod
    def combined(cls, loader: Any, states: list[State]) -> State:
        """The pipeline's state for this rank, given those of all earlier ranks."""
        tree, chosen = cls.tree(loader), running.pipeline_settings(loader.timeout)
        reader = Reader(lambda seed: plan_to_run(tree, seed, chosen), loader.dataset.seed, 0)
        reader.seek(states)
        return reader.state()

    def _rows(self, count: int) -> list[tuple[Any, ...]]:
        rows: list[tuple[Any, ...]] = []
        while len(rows) < count and not self._is_over:
            if (outcome := self._batches.take()) is None:
                self._is_over = True
            else:
                rows.append(tuple(outcome.batch))
        return rows

    def take(self) -> Outcome | None:
        recipe = self._recipe
        size = 1 if self._is_plain else recipe.batch_size or 1
        if not (rows := self._rows(size)) or (recipe.drop_last and len(rows) < size):
            return None
        self.position += 1
        if self._is_plain:
            return Outcome(list(rows[0]))
        return Outcome.of(lambda: self._pin(recipe.collate_fn(rows if recipe.batches else rows[0])))

    @property
    def is_at_end(self) -> bool:
        return self._batches.place()["epoch"] > self._epoch

    def save(self) -> Saved:
        state = self._batches.state_dict()
        return {"state": state, "pipeline": [state["seed"], self._epoch]}

    def close(self, wait: bool) -> None:
        self._batches.close() if wait else self._batches.stop()
