"""Refusing a loop that a worker of PyTorch's `DataLoader` would get wrong without a word."""

import itertools
import sys
from collections.abc import Sequence

from feedline.common.errors import OpError, warn_once
from feedline.loader.epochs import EpochCounter
from feedline.ops.base import Op

_ADVICE = "Hand the pipeline itself to feedline.torch.DataLoader, or pass num_workers=0."


def _draws(op: Op) -> bool:
    op.numbered(numbers := itertools.count())
    return next(numbers) > 0


def check_dataloader_worker(epochs: EpochCounter, ops: Sequence[Op], sharded: bool) -> None:
    """Each worker iterates its own copy of an iterable dataset, and gets a new copy for each epoch."""
    data = sys.modules.get("torch.utils.data")
    if (
        data is None
        or (worker := data.get_worker_info()) is None
        or not isinstance(worker.dataset, data.IterableDataset)
    ):
        return
    title = ops[0].title
    if not epochs.is_inherited:
        if worker.num_workers > 1 and not sharded:
            warn_once(f"Each DataLoader worker reads all of {title}. Unless their data differs, pass num_shards.")
    elif worker.num_workers > 1:
        raise OpError(f"Each of the {worker.num_workers} DataLoader workers would give every row of {title}. {_ADVICE}")
    elif not epochs.chosen.tick and any(op.shuffles or _draws(op) for op in ops):
        raise OpError(
            f"A DataLoader worker would repeat the first epoch of {title}, unless set_epoch is called. {_ADVICE}"
        )
