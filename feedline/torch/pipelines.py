"""A feedline pipeline where PyTorch and its trainers expect a dataset.

One that can be read in any order appears as a map-style dataset, so whatever shards and pads those does so here too,
once. Any other, and one that is sharded already, appears as an iterable dataset, to which trainers add no sampler.
"""

import os
import weakref
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
import torch
import torch.distributed
from torch.utils.data import Dataset, IterableDataset, SequentialSampler

from feedline.api.dataset import Dataset as Pipeline
from feedline.common import settings
from feedline.device.backends import is_numeric
from feedline.loader.epochs import EpochCounter
from feedline.ops.batching.batch import Batch
from feedline.ops.node import Node
from feedline.ops.positions import ENDLESS
from feedline.torch.sampling import Samplers

_epochs: "weakref.WeakKeyDictionary[Pipeline, EpochCounter]" = weakref.WeakKeyDictionary()


def rank_and_world() -> tuple[int, int]:
    joined = torch.distributed.is_available() and torch.distributed.is_initialized()
    return (torch.distributed.get_rank(), torch.distributed.get_world_size()) if joined else (0, 1)


def as_torch(value: Any) -> Any:
    """A column's value as PyTorch's collation gives it: numbers as a tensor, and text as strings."""
    if isinstance(value, dict):
        return {key: as_torch(item) for key, item in value.items()}
    if not isinstance(value, np.ndarray):
        return value
    return torch.from_numpy(value) if is_numeric(value.dtype) else value.tolist()


class Rows:
    """What the two appearances share."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline

    @property
    def tree(self) -> Node:
        return self.pipeline._tree()

    @property
    def epochs(self) -> EpochCounter:
        """Those of its DataLoaders. It follows `set_epoch` on the pipeline, but not a loop that one rank runs on it."""
        return _epochs.setdefault(self.pipeline, EpochCounter([self.pipeline._epochs]))

    @property
    def seed(self) -> int:
        """Without one of feedline's, a lone process takes PyTorch's. Ranks, whose own may differ, take a constant."""
        shared = rank_and_world()[1] > 1 or os.environ.get("WORLD_SIZE", "1") != "1" or self.tree.is_sharded
        return self.epochs.seed(shared, torch.initial_seed() % 2**32)

    def set_epoch(self, epoch: int) -> None:
        self.pipeline.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self.pipeline)


class IndexedRows(Rows, Dataset):
    """Index i stands for the row that the pipeline gives at position i of the present epoch."""

    def __getitem__(self, index: Any) -> NoReturn:
        raise TypeError("Only feedline.torch.DataLoader can read a feedline pipeline by a sampler's indices.")


class StreamedRows(Rows, IterableDataset):
    def check_order(self, shuffle: bool | None, sampler: Any, batch_sampler: Any) -> None:
        if shuffle or batch_sampler is not None or not isinstance(sampler, SequentialSampler | None):
            raise ValueError(
                "DataLoader: this pipeline is read in order, as it is sharded, batched, filtered or streamed, or "
                "maps a model. Shuffle within it, and pass neither shuffle nor a sampler."
            )

    def __len__(self) -> int:
        if self.pipeline._streamed():
            raise TypeError("The length of this pipeline is known only by running it.")
        return super().__len__()

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        """For a trainer that wraps it in a dataset of its own."""
        return (tuple(map(as_torch, row)) for row in self.pipeline.create_tuple_iterator(None, 1, True))


def _is_indexable(pipeline: Pipeline) -> bool:
    tree = pipeline._tree()
    drops_bad_rows = settings.current.error_mode != settings.ErrorSamplesMode.RETURN
    in_order = any(op.batches or op.throttles or op.sequential for op in tree.ops())
    return not (tree.is_sharded or drops_bad_rows or in_order) and pipeline._count() < ENDLESS


def as_dataset(
    pipeline: Pipeline, batch_size: int | None, drop_last: bool, sampler: Any
) -> tuple[Rows, int | None, bool]:
    """The dataset, batch size and `drop_last` of a loader. A last plain `batch` becomes the loader's own."""
    if pipeline.get_init_step():
        raise ValueError("DataLoader: a pipeline's set_init_step has no meaning here. Use load_state_dict.")
    if pipeline._batchings():
        last = pipeline._op
        plain = type(last) is Batch and last.stacks and last.cache is None and _is_indexable(pipeline._inputs[0])
        if batch_size not in (None, 1, getattr(last, "batch_rows", None)):
            raise ValueError(f"DataLoader: batch_size is {batch_size}, and the pipeline makes batches itself.")
        if not plain:
            return StreamedRows(pipeline), None, drop_last
        sampled = (value for one in Samplers(sampler).all for value in getattr(one, "__dict__", {}).values())
        if sampler is not None and not any(isinstance(value, Rows) for value in sampled):  # as a trainer's is
            raise ValueError("DataLoader: a sampler picks rows, so give it a pipeline that does not end in batch.")
        return _Unbatched(pipeline), last.batch_rows, drop_last or last.drop_remainder  # type: ignore[attr-defined]
    return (IndexedRows if _is_indexable(pipeline) else StreamedRows)(pipeline), batch_size, drop_last


class _Unbatched(IndexedRows):
    """The rows of a pipeline that ends in `batch`, before that."""

    @property
    def tree(self) -> Node:
        return super().tree.inputs[0]

    def __len__(self) -> int:
        return len(self.pipeline._inputs[0])


class InOrder(SequentialSampler):
    """The sampler of a pipeline that was given none. Trainers that call `set_epoch` on samplers reach it."""

    epoch: int | None = None

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch
        self.data_source.set_epoch(epoch)
