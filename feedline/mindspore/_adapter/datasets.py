"""The adapter's datasets. Whatever is made from one is one too."""

import dataclasses
import importlib
import inspect
import json
from typing import Any, NoReturn, TypeVar

from feedline.actors.counting import count_rows
from feedline.actors.plan.planner import plan_to_count
from feedline.api import dataset as plain
from feedline.common import settings
from feedline.common.checks import PathLike
from feedline.loader import iterators as plain_iterators
from feedline.mindspore._adapter import iterators
from feedline.mindspore._adapter.classes import as_kind, guarded
from feedline.mindspore._adapter.functions import LenientFilter, PerBatchMap, adapted_steps
from feedline.mindspore._adapter.images import with_conversions
from feedline.mindspore._adapter.orders import with_plain_first_pass
from feedline.ops.base import Op
from feedline.ops.batching.per_batch import PerBatch
from feedline.ops.callbacks import MapWithCallbacks
from feedline.ops.combining.chain import Repeat
from feedline.ops.maps import Apply, Filter
from feedline.ops.node import Node
from feedline.ops.positions import ENDLESS, Lap

T = TypeVar("T")

# The adapter's class for each of feedline's. engine/datasets.py adds those of datasets.
COUNTERPARTS: dict[type, type] = {plain_iterators.Iterator: iterators.Iterator, plain_iterators.Loop: iterators.Loop}


def adapted(op: Op) -> Op:
    """An op that treats the user's functions and PIL images as MindSpore does."""
    if isinstance(op, MapWithCallbacks):
        return op.replace(mapper=adapted(op.mapper))
    if isinstance(op, Apply):  # without sink mode there is no device to offload to
        return op.replace(steps=adapted_steps(with_conversions(op.steps)), offload=False)
    kinds: dict[type, type[Op]] = {PerBatch: PerBatchMap, Filter: LenientFilter}
    return as_kind(op, kinds[type(op)]) if type(op) in kinds else op


def _once(node: Node) -> Node:
    return node.replace(op=Repeat(1)) if isinstance(node.op, Repeat) and node.op.count is None else node


class TransferDataset:
    """What `device_que` gives on the CPU. As in MindSpore, there is no device to send to and nothing to take."""

    queue_name = ""

    def send(self, num_epochs: int = -1) -> None:
        """Has nothing to do."""

    def stop_send(self) -> None:
        """Has nothing to do."""

    continue_send = release = stop_send

    def __iter__(self) -> NoReturn:
        raise RuntimeError("device_que: on the CPU it sends nothing. Iterate the dataset itself.")

    create_dict_iterator = create_tuple_iterator = get_data_info = __iter__


class Dataset(plain.Dataset):
    """A `feedline.Dataset` that gives `mindspore.Tensor`, and that `mindspore.train.Model` takes."""

    input_indexs: tuple[int, ...] = ()
    dataset_size: int | None = None  # a program may set it, so that the rows need not be counted
    _init_step = 0  # as it was set, also once an iterator has started there

    def __init__(self, *args: Any) -> None:
        """Without arguments it is only a base class, for a source that has its own `__getitem__` or `__iter__`."""
        if args:
            super().__init__(*args)

    def _kind(self, kind: type[T]) -> type[T]:
        return COUNTERPARTS[kind]

    def _then(self, op: Op, workers: int | None = None) -> plain.Dataset:
        return super()._then(adapted(op), workers)

    def _tree(self) -> Node:
        tree = super()._tree()
        return with_plain_first_pass(tree) if isinstance(self._op, Repeat) else tree

    def _settings(self, **overrides: Any) -> settings.Settings:
        chosen, modes = super()._settings(**overrides), settings.ErrorSamplesMode
        if chosen.debug:
            return dataclasses.replace(chosen, error_mode=modes.RETURN)
        unlimited = chosen.error_mode != modes.RETURN and not chosen.error_limit_is_set
        return dataclasses.replace(chosen, error_limit=1.0) if unlimited else chosen

    def _reader(self, kind: Any, **overrides: Any) -> Any:
        """An initial step that was set on the way from the source counts for this dataset."""
        below: plain.Dataset = self
        while not self._epochs.init_step and len(below._inputs) == 1:
            below = below._inputs[0]
            self._epochs.init_step, below._epochs.init_step = below._epochs.init_step, 0
        return super()._reader(kind, **overrides)

    def set_init_step(self, init_step: int) -> None:
        super().set_init_step(init_step)
        self._init_step = init_step

    def get_init_step(self) -> int:
        return self._init_step or (self._inputs[0].get_init_step() if len(self._inputs) == 1 else 0)

    def get_dataset_size(self) -> int:
        """The rows of one epoch. A `repeat()` without end counts as one pass."""
        if (size := self._count() if self.dataset_size is None else self.dataset_size) != ENDLESS:
            return size
        return count_rows(plan_to_count(self._tree().rebuilt(_once), self._seed(), self._settings()), Lap(0))

    def __len__(self) -> int:
        return self.get_dataset_size()

    def device_que(  # type: ignore[override]
        self, send_epoch_end: bool = True, create_data_info_queue: bool = False, queue_name: str = ""
    ) -> TransferDataset:
        """The start of sink mode. It is refused on Ascend and GPU, where only MindSpore can fill the queue."""
        if (target := importlib.import_module("mindspore").get_context("device_target")) != "CPU":
            raise RuntimeError(
                f"dataset_sink_mode=True, data_sink and device_que are not supported on {target}: only MindSpore's own "
                "datasets can fill its device queue. Pass dataset_sink_mode=False, or iterate the dataset."
            )
        return TransferDataset()

    def to_json(self, filename: PathLike = "") -> Any:
        """The pipeline as a dict, also written to `filename` if that is given."""
        return json.loads(super().to_json(filename))


for _name, _method in inspect.getmembers(Dataset, inspect.isfunction):
    if not _name.startswith("_") or _name in ("__iter__", "__len__"):
        setattr(Dataset, _name, guarded(_name, _method))
Dataset.__add__ = Dataset.concat  # type: ignore[method-assign]
