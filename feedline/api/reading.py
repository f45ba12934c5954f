"""The methods that run a dataset or ask about it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, cast

import numpy as np

from feedline.actors.assembler import Assembler
from feedline.actors.reader import Reader
from feedline.api.pipeline import Node
from feedline.common.checks import INT32_MAX, Count, Names, Rule, as_names, between, checked
from feedline.common.errors import OpError
from feedline.loader.iterators import Iterator, Loop
from feedline.ops.base import ENDLESS
from feedline.ops.batching.batch import Batch
from feedline.ops.batching.gate import Gate
from feedline.ops.combining.chain import Repeat
from feedline.ops.maps import require_columns

if TYPE_CHECKING:
    from feedline.api.dataset import Dataset

_Epochs = Annotated[int, between(-1, INT32_MAX), Rule(bool, "be -1 or positive", RuntimeError)]


class Reading(Node):
    def _iterator(self, columns: Sequence[str], num_epochs: int, output_numpy: bool, as_dict: bool) -> Iterator:
        stepped = self._epochs.init_step > 0
        reader = self._reader()
        if columns:
            require_columns(reader.plan.root, columns, reader.plan.names)
            reader.assembler = Assembler(columns, reader.plan.finishes)
        if stepped and num_epochs > 0 and (num_epochs := num_epochs - reader.epoch) < 1:
            raise OpError(f"The initial step lies in epoch {reader.epoch + 1}, which is past num_epochs.")
        return Iterator(cast("Dataset", self), reader, num_epochs, output_numpy, as_dict)

    @checked
    def create_tuple_iterator(
        self, columns: Names | None = None, num_epochs: _Epochs = -1, output_numpy: bool = False, do_copy: bool = False
    ) -> Iterator:
        """An iterator whose rows are lists of arrays. They are always your own copy, whatever `do_copy` says."""
        return self._iterator(as_names(columns), num_epochs, output_numpy, False)

    @checked
    def create_dict_iterator(
        self, num_epochs: _Epochs = -1, output_numpy: bool = False, do_copy: bool = False
    ) -> Iterator:
        """An iterator whose rows are dicts of arrays. They are always your own copy, whatever `do_copy` says."""
        return self._iterator((), num_epochs, output_numpy, True)

    def __iter__(self) -> Iterator:
        return Loop(cast("Dataset", self), self._epochs.unpark() or self._reader())

    @checked
    def set_init_step(self, init_step: Count) -> None:
        """Make the next iterator start at this step, counted over all epochs. Rows before it are not computed."""
        self._epochs.init_step = init_step

    def get_init_step(self) -> int:
        return self._epochs.init_step

    @checked
    def sync_update(self, condition_name: str, num_batch: int | None = None, data: Any = None) -> None:
        """Run the callback of a `sync_wait` with `data`, then let `num_batch` more batches through it."""
        gate = next((op for op in self._ops() if isinstance(op, Gate) and op.condition == condition_name), None)
        if gate is None:
            raise RuntimeError(f'sync_update: no sync_wait has the name "{condition_name}".')
        if num_batch is not None and num_batch < 1:
            raise RuntimeError(f"sync_update: num_batch must be positive, got {num_batch}.")
        if gate.callback is not None:
            gate.callback(data)
        self._epochs.release(condition_name, num_batch)

    def explain(self) -> str:
        """The ops, which of them are fused, and where each runs."""
        return _Text(self._plan().explain())

    def get_dataset_size(self) -> int:
        """The rows of one epoch, or -1 if it has no end. Iterables and filters are run through, once."""
        return -1 if (size := self._count()) == ENDLESS else size

    def __len__(self) -> int:
        if (size := self._count()) == ENDLESS:
            raise TypeError("This dataset repeats without end, so it has no length.")
        return size

    def get_col_names(self) -> list[str]:
        return self._plan(counting=True).visible

    def _peek(self, seed: int | None = None) -> Reader:
        """A reader that needs no Ray, runs no callback, waits at no gate and uses up no epoch."""
        return Reader(self._planner(executor="inline", peeking=True), self._seed() if seed is None else seed, 0)

    def _first_row(self) -> list[Any]:
        reader = self._peek()
        row = reader.next_row()
        reader.close()
        return row or []

    @checked
    def output_shapes(self, estimate: bool = False) -> list[list[int | None]]:
        """The shapes of the first row. With `estimate`, those of all rows, with None for a size that varies."""
        if not estimate:
            return [list(np.shape(value)) for value in self._first_row()]
        if self._count() == ENDLESS:
            raise RuntimeError("output_shapes: the dataset repeats without end, so not all rows can be seen.")
        shapes: list[list[int | None]] = []
        for row in iter(self._peek().next_row, None):
            seen: list[list[int | None]] = [list(np.shape(value)) for value in row]
            if shapes and list(map(len, seen)) != list(map(len, shapes)):
                raise OpError(f"output_shapes: the rows differ in rank: {shapes} and {seen}.")
            shapes = [[a if a == b else None for a, b in zip(old, new)] for old, new in zip(shapes or seen, seen)]
        return shapes

    def output_types(self) -> list[np.dtype]:
        """The dtypes of the first row."""
        return [getattr(value, "dtype", np.dtype(object)) for value in self._first_row()]

    def _last(self, kind: type) -> Any:
        """The last op of a kind along the first inputs."""
        op = self._tree()
        while not isinstance(op, kind) and op.inputs:
            op = op.inputs[0]
        return op if isinstance(op, kind) else None

    def get_batch_size(self) -> int:
        """The size of the last batch op: 1 without one, -1 if it varies."""
        return batch.rows if (batch := self._last(Batch)) else 1

    def get_repeat_count(self) -> int:
        """The count of the last repeat op: 1 without one, -1 if it has no end."""
        return (repeat.count or -1) if (repeat := self._last(Repeat)) else 1

    def num_classes(self) -> int | None:
        return cast(Reading, self._inputs[0]).num_classes() if self._inputs else None

    def get_class_indexing(self) -> dict[str, Any]:
        return cast(Reading, self._inputs[0]).get_class_indexing() if self._inputs else {}

    def is_shuffled(self) -> bool:
        return any(getattr(op, "shuffles", False) for op in self._ops())

    def is_sharded(self) -> bool:
        return self._sharded()


class _Text(str):
    """Shows as itself at a prompt."""

    def __repr__(self) -> str:
        return str(self)
