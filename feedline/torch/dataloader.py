"""The `DataLoader`: PyTorch's arguments and attributes, over feedline's loader."""

import copy
import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.utils import data

from feedline.actors.plan.planner import plan_to_run
from feedline.api.dataset import Dataset as Pipeline
from feedline.blocks import keys
from feedline.common import settings
from feedline.common.errors import warn_once
from feedline.device.choice import choose
from feedline.ops.drawn import Draws
from feedline.ops.user_objects import pass_epoch_to
from feedline.torch import generators, pipelines, sampling, trainers, workers
from feedline.torch.compiler.program import Program
from feedline.torch.generators import Stateful
from feedline.torch.iterator import Iterator
from feedline.torch.state import Loaded, Progress, State


class DataLoader(data.DataLoader):
    """`torch.utils.data.DataLoader`, with its arguments, attributes and batches.

    It runs the torchvision transforms of an `ImageFolder` and its kin as feedline's kernels, unless `compile` is False.
    `dataset` may also be a feedline pipeline, which is then sharded by rank once. `offload` names a device, which then
    decodes and edits whole compiled batches, and on which they arrive.

    >>> [batch.tolist() for batch in DataLoader(range(5), batch_size=2)]
    [[0, 1], [2, 3], [4]]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        compile: bool = True,
        offload: str | int | torch.device | None = None,
    ) -> None:
        self.offload = offload
        self.compile, self._shards_pipeline = compile, sampler is None and batch_sampler is None
        if isinstance(dataset, Pipeline):
            given = batch_sampler if sampler is None else sampler
            dataset, rows, drops = pipelines.as_dataset(dataset, batch_size, drop_last, given)
            batch_size, drop_last = (rows, drops) if batch_sampler is None else (batch_size, drop_last)
        if streamed := isinstance(dataset, pipelines.StreamedRows):
            dataset.check_order(shuffle, sampler, batch_sampler)
            sampler, self._shards_pipeline = None, True
        elif isinstance(dataset, pipelines.Rows) and self._shards_pipeline and not shuffle:
            sampler = pipelines.InOrder(dataset)
        positional = (
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            num_workers,
            collate_fn,
            pin_memory,
            drop_last,
            timeout,
        )
        named = {"prefetch_factor": prefetch_factor, "persistent_workers": persistent_workers}
        named |= {"pin_memory_device": pin_memory_device, "in_order": in_order}  # type: ignore[dict-item]
        super().__init__(dataset, *positional, worker_init_fn, multiprocessing_context, generator, **named)
        if streamed:
            self.__dict__["sampler"] = pipelines.InOrder(dataset)
            self._is_accelerate_prepared = dataset.tree.is_sharded  # accelerate then adds no sharding of its own
        self._trainer = trainers.Trainer()
        self._latest = Progress()
        self._loaded: Loaded | None = None
        self._kept: dict[int, tuple[str, workers.Kept]] = {}  # by worker, with what they work on

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no loop under way, and no workers."""
        return vars(self) | {"_latest": Progress(), "_kept": {}, "_compiled": None, "_trainer": trainers.Trainer()}

    @property
    def pin_memory_device(self) -> trainers.Mark:
        trainers.prepare_accelerate()
        mark = vars(self)["pin_memory_device"]
        mark.build = functools.partial(DataLoader, compile=self.compile, offload=self.offload)
        return mark

    @pin_memory_device.setter
    def pin_memory_device(self, name: str) -> None:
        self.__dict__["pin_memory_device"] = trainers.Mark(name)

    def __iter__(self) -> Any:
        if isinstance(self.dataset, data.IterDataPipe):
            return super().__iter__()
        return Iterator(self)

    def __len__(self) -> int:
        if isinstance(self.dataset, pipelines.StreamedRows):
            shares = self._shards_pipeline and not self.dataset.tree.is_sharded
            rows = -(-len(self.dataset) // (pipelines.rank_and_world()[1] if shares else 1))
            return rows // (self.batch_size or 1) if self.drop_last else -(-rows // (self.batch_size or 1))
        if isinstance(self.dataset, pipelines.Rows):
            return len(self._sampler_of_rank((0, 0)))
        return super().__len__()

    def explain(self) -> str:
        """What is compiled to feedline's kernels, and why the rest is not. For a pipeline, its plan."""
        if isinstance(self.dataset, pipelines.Rows):
            return plan_to_run(self.dataset.tree, 0, settings.current).explain()
        if self.offload is None:
            return self._program().explain()
        tree, chosen = (program := self._program()).tree(Draws(), offload=True), copy.copy(settings.current)
        chosen.offload = choose(self.offload, "torch").takes
        return f"{program.explain()}\n{plan_to_run(tree, 0, chosen).explain()}"

    def set_epoch(self, epoch: int) -> None:
        """Call `set_epoch` on the samplers and the dataset, where they have it."""
        self._samplers.set_epoch(epoch)
        pass_epoch_to(self.dataset, epoch)

    def state_dict(self) -> State:
        """The place after the last batch of the latest loop, and what decides the epochs after it."""
        if isinstance(self.dataset, data.IterDataPipe):
            warn_once("DataLoader: PyTorch itself reads a DataPipe, so a state holds no place within it.")
        return copy.deepcopy(self._loaded.state if self._loaded else self._latest.state(self))

    def load_state_dict(self, state_dict: State | Sequence[State]) -> None:
        """Have the next loop carry on from a state. It also puts back the generators that later epochs draw from.

        Given a list with the state of every rank, a feedline pipeline can resume on another number of ranks.
        """
        loaded = Loaded(self, state_dict)
        for _, kept in self._kept.values():
            kept.close()
        self._latest, self._loaded, self._kept = Progress(), loaded, {}

    # For loops.

    @property
    def _samplers(self) -> sampling.Samplers:
        return sampling.Samplers(
            self.sampler if isinstance(self.dataset, data.IterableDataset) else self._index_sampler
        )

    @property
    def _epoch(self) -> int | None:
        return self._trainer.epoch if self._trainer.counts_epochs else self._samplers.epoch

    def _own_generators(self) -> dict[str, Stateful]:
        own = generators.stateful(self.generator)
        return self._samplers.generators() | ({} if own is None else {"generator": own})

    def _program(self) -> Program:
        """It is made anew for each loop, as the dataset's transforms may have changed."""
        self._compiled = Program(self.dataset, self.collate_fn, self._auto_collation, self.worker_init_fn, self.compile)
        return self._compiled

    def _held_by(self, trainer: trainers.Trainer) -> None:
        """accelerate deals the rows out itself."""
        self._trainer, self._shards_pipeline = trainer, False
        if isinstance(getattr(self.dataset, "dataset", None), pipelines.Rows):  # its wrapper reads it in this process
            self.__dict__.update(num_workers=0, persistent_workers=False)

    def _pass_epoch_on(self) -> None:
        """To a pipeline. `InOrder` has done so at each call, and the pipeline counts on from there."""
        if (epoch := self._epoch) is not None and (
            self._trainer.counts_epochs or type(self.sampler) is not pipelines.InOrder
        ):
            self.dataset.set_epoch(epoch)

    def _sampler_of_rank(self, pipeline: tuple[int, int] | None) -> Any:
        """The index sampler. For a pipeline that nobody else shards, with its seed and epoch, this rank's share."""
        rank, world = pipelines.rank_and_world()
        if pipeline is None or not self._shards_pipeline or world == 1:
            return self._index_sampler
        shuffle = isinstance(self.sampler, data.RandomSampler)
        share = data.DistributedSampler(self.dataset, world, rank, shuffle, keys.derive(*pipeline) >> 2)
        return share if self.batch_size is None else data.BatchSampler(share, self.batch_size, self.drop_last)

    def _keeping(self, make: Any, work: str, number: int = 0) -> Any:
        """The executors of a run. With `persistent_workers` they are those of the last run that did the same work."""
        if not self.persistent_workers:
            return make
        if number in self._kept and self._kept[number][0] != work:
            self._kept.pop(number)[1].close()
        if number not in self._kept:
            self._kept[number] = work, (kept := workers.Kept())
            weakref.finalize(self, kept.close)
        return self._kept[number][1].executors(make)
