"""`Dataset`: a lazy description of a pipeline, and the two kinds of it that its own methods return."""

import functools
import itertools
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import numpy as np

from feedline.actors.assembler import Assembler
from feedline.actors.direct import RandomAccess
from feedline.actors.executors.ray import cluster
from feedline.actors.plan.planner import plan_to_look
from feedline.actors.reader import Reader
from feedline.api import previewing
from feedline.api.cache import DatasetCache
from feedline.api.mapping import ModelArguments, as_model, as_operations, as_steps, is_model
from feedline.api.pipeline import Call, Pipeline, recorded
from feedline.api.pipeline_json.writing import written
from feedline.api.splitting import split_ops
from feedline.common import checks, settings
from feedline.common.checks import (
    INT32_MAX,
    NOT_EMPTY,
    Count,
    Name,
    Names,
    PathLike,
    Positive,
    Rule,
    as_names,
    at_least,
    between,
    checked,
)
from feedline.common.errors import OpError, user_line, warn_once
from feedline.device.choice import Framework, choose
from feedline.device.pusher import PushedReader
from feedline.loader.device_queue import DeviceQueue, default_backend
from feedline.loader.iterators import Iterator, Loop
from feedline.loader.loader import Loader
from feedline.loader.prefetcher import Prefetcher
from feedline.ops.base import Op
from feedline.ops.batching.batch import Batch, BatchInfo, ComputedBatch
from feedline.ops.batching.bucket import Bucket
from feedline.ops.batching.by_length import BatchByLength
from feedline.ops.batching.gate import Gate
from feedline.ops.batching.packing import Pack
from feedline.ops.batching.padding import as_pad_info
from feedline.ops.batching.per_batch import PerBatch
from feedline.ops.callbacks import DSCallback, MapWithCallbacks, WaitedDSCallback
from feedline.ops.combining.chain import Concat, Level, Repeat
from feedline.ops.combining.mix import Mix
from feedline.ops.combining.same_types import SameTypes
from feedline.ops.combining.zip import Zip
from feedline.ops.flat_map import FlatMap
from feedline.ops.maps import Apply, Filter, MarkPadding, Select, require_columns
from feedline.ops.node import Node
from feedline.ops.ordering.sampled import sampled
from feedline.ops.ordering.samplers import BaseSampler, DistributedSampler, RandomSampler, stacked
from feedline.ops.ordering.shard import Shard
from feedline.ops.ordering.views import ShuffleWindows, Skip, Take
from feedline.ops.positions import ENDLESS
from feedline.ops.transforms.text.sentence_piece import SentencePieceModel, SentencePieceVocab
from feedline.ops.transforms.text.vocab import FrequencyRange, Specials, Vocab

_AllOrSome = Annotated[int, Rule(lambda count: count == -1 or count > 0, "be -1 or positive")]
_Epochs = Annotated[int, between(-1, INT32_MAX), Rule(bool, "be -1 or positive", RuntimeError)]
_SomeNames = Annotated[Names, NOT_EMPTY]
_BatchSize = Positive | Callable[[BatchInfo], int]
_Amount = Annotated[float, between(0, INT32_MAX)]
_RowSize = int | Sequence[int] | None
T = TypeVar("T")
_FLAT_MAP_ROWS = 256  # how many rows of the dataset that `flat_map` gets for a row are made at once

log = logging.getLogger("feedline")
_joins = itertools.count()


class Dataset(Pipeline):
    """A pipeline. Nothing runs until it is iterated. Start one from a source, such as `ImageFolderDataset`."""

    _inputs: list["Dataset"]  # type: ignore[assignment]

    _named: ClassVar[dict[str, type["Dataset"]]] = {}  # the classes of api/results.py, by the name of their op

    def _kind(self, kind: type[T]) -> type[T]:
        """The class to use for a dataset or an iterator that is made from this one. An adapter has its own."""
        return kind

    def _joined(self, op: Op, inputs: Sequence["Dataset"]) -> "Dataset":
        made = object.__new__(self._kind(self._named.get(op.name, Dataset)))
        Pipeline.__init__(made, op, inputs)
        return made

    def _then(self, op: Op, workers: int | None = None) -> "Dataset":
        return self._joined(op.replace(workers=workers), [self])

    def _allows_processes(self, asked: bool) -> bool:
        """Functions after a `sync_wait` stay in this process, whose objects its callback changes."""
        return asked and not self.is_sync()

    # Methods that return a new dataset.

    @recorded
    def map(
        self,
        operations: Any,
        input_columns: Names | None = None,
        output_columns: Names | None = None,
        num_parallel_workers: Positive | None = None,
        *,
        python_multiprocessing: bool = False,
        max_rowsize: _RowSize = None,
        cache: DatasetCache | None = None,
        callbacks: DSCallback | Sequence[DSCallback] | None = None,
        offload: bool | None = None,
        batched: bool = False,
        init_args: Sequence[Any] | None = None,
        init_kwargs: dict[str, Any] | None = None,
        batch_size: Positive | None = None,
        num_cpus: _Amount | None = None,
        num_gpus: _Amount | None = None,
        memory: Count | None = None,
        resources: dict[Name, _Amount] | None = None,
    ) -> "Dataset":
        """Apply transforms and functions in turn to some columns, by default the first.

        As many outputs as inputs take their places; otherwise the outputs come first. A function returns a tuple for
        several columns. Functions run in this process, on `num_parallel_workers` threads or else one, unless
        `python_multiprocessing` sends them to workers. With `batched`, they get whole columns of any number of rows,
        and must treat each row on its own. With `offload`, an image chain runs on the device of `to_device`.

        A class that defines `__call__` is a model. Each of `num_parallel_workers` workers, by default one, builds it
        once from `init_args` and `init_kwargs`, and calls its `close` at the end. With `batch_size`, a model or a
        function gets columns of that many consecutive rows. `num_cpus`, `num_gpus`, `memory` in bytes and Ray's custom
        `resources` are what each of its workers needs.
        """
        operations, reads, writes = as_operations(operations), as_names(input_columns), as_names(output_columns)
        processes = self._allows_processes(python_multiprocessing)
        arguments = ModelArguments(init_args, init_kwargs, batch_size, num_cpus, num_gpus, memory, resources)
        if is_model(operations, arguments):
            others = {"cache": cache, "callbacks": callbacks, "offload": offload, "sync_wait": self.is_sync()}
            if other := next(filter(others.get, others), None):
                raise ValueError(f"map: {arguments.cause} cannot be combined with {other}.")
            return self._then(as_model(operations, reads, writes, arguments, batched, processes), num_parallel_workers)
        op = Apply(as_steps(operations, batched), reads, writes, processes)
        watchers = [callbacks] if isinstance(callbacks, DSCallback) else callbacks
        if watchers and (cache or offload):
            raise ValueError("map: callbacks cannot be combined with cache or offload.")
        op = op.replace(offload=bool(offload), cache=cache)
        if not watchers:
            return self._then(op, num_parallel_workers)
        gates = [one._gate() for one in watchers if isinstance(one, WaitedDSCallback)]
        gated = functools.reduce(Dataset._then, filter(None, gates), self)
        return gated._then(MapWithCallbacks(op, watchers), num_parallel_workers)

    @recorded
    def filter(
        self,
        predicate: Callable[..., Any],
        input_columns: Names | None = None,
        num_parallel_workers: Positive | None = None,
        *,
        python_multiprocessing: bool = False,
        batched: bool = False,
    ) -> "Dataset":
        """Keep the rows for which `predicate`, given some columns or all, is true.

        It runs in this process, unless `python_multiprocessing` sends it to workers. With `batched`, it gets whole
        columns of any number of rows, must judge each row on its own, and returns a bool for each.
        """
        op = Filter(predicate, as_names(input_columns), batched, self._allows_processes(python_multiprocessing))
        return self._then(op, num_parallel_workers)

    @recorded
    def flat_map(self, func: Callable[..., Any]) -> "Dataset":
        """Replace each row by the rows of the dataset that `func` returns for its values. It is tried on one now."""

        def expand(row: list[Any], seed: int) -> list[dict[str, Any]]:
            with _returned(func(*row), "flat_map")._look(seed, _FLAT_MAP_ROWS) as (columns, rows):
                return [dict(zip(columns, values)) for values in rows]

        row = self._first_row()
        names = _returned(func(*row), "flat_map").get_col_names() if row else self.get_col_names()
        return self._then(FlatMap(func, expand, names))

    @recorded
    def project(self, columns: _SomeNames) -> "Dataset":
        """Keep these columns, in this order."""
        return self._then(Select("project", as_names(columns), as_names(columns), others=False))

    @recorded
    def rename(self, input_columns: _SomeNames, output_columns: _SomeNames) -> "Dataset":
        old, new = as_names(input_columns), as_names(output_columns)
        if len(old) != len(new):
            raise ValueError(f"rename: there are {len(old)} input_columns and {len(new)} output_columns.")
        return self._then(Select("rename", old, new, others=True))

    @checked
    def apply(self, apply_func: Callable[[Any], Any]) -> "Dataset":
        """Return `apply_func(self)`, which must be a dataset."""
        return _returned(apply_func(self), "apply")

    @recorded
    def batch(
        self,
        batch_size: _BatchSize,
        drop_remainder: bool = False,
        num_parallel_workers: Positive | None = None,
        *,
        per_batch_map: Callable[..., Any] | None = None,
        input_columns: Names | None = None,
        output_columns: Names | None = None,
        python_multiprocessing: bool = False,
        max_rowsize: _RowSize = None,
    ) -> "Dataset":
        """Stack rows into batches. `batch_size` may be a function of a `BatchInfo`.

        `per_batch_map` gets a list of values for each of `input_columns`, by default all, and then a `BatchInfo`. A
        list that it returns is stacked; an array or a dict is the finished batch. Without it, `output_columns` has
        nothing to do.
        """
        op = _batch_op(batch_size, drop_remainder)
        if per_batch_map is None:
            if input_columns:
                raise ValueError("batch: input_columns needs per_batch_map.")
            return self._then(op, num_parallel_workers)
        reads, processes = as_names(input_columns), self._allows_processes(python_multiprocessing)
        mapper = PerBatch(per_batch_map, reads, as_names(output_columns), processes)
        return self._then(op.replace(listed=reads))._then(mapper, num_parallel_workers)

    @recorded
    def padded_batch(
        self,
        batch_size: _BatchSize,
        drop_remainder: bool = False,
        num_parallel_workers: Positive | None = None,
        pad_info: dict[str, Any] | None = None,
    ) -> "Dataset":
        """Batch rows of different shapes. `pad_info` maps a column to `(shape, value)`; `{}` pads every column.

        None for a shape or a size means the batch's largest, and for a value 0 or "". A fixed size cuts longer rows.
        """
        pad = None if pad_info is None else as_pad_info("padded_batch", pad_info)
        op = _batch_op(batch_size, drop_remainder).replace(name="padded_batch", pad=pad)
        return self._then(op, num_parallel_workers)

    @recorded
    def bucket_batch_by_length(
        self,
        column_names: _SomeNames,
        bucket_boundaries: Annotated[Sequence[Positive], NOT_EMPTY],
        bucket_batch_sizes: Sequence[Positive],
        element_length_function: Callable[..., int] | None = None,
        pad_info: dict[str, Any] | None = None,
        pad_to_bucket_boundary: bool = False,
        drop_remainder: bool = False,
    ) -> "Dataset":
        """Batch rows of like length together, padded. Bucket i holds lengths from boundary i - 1 up to boundary i."""
        name, names, boundaries = "bucket_batch_by_length", as_names(column_names), list(bucket_boundaries)
        if boundaries != sorted(set(boundaries)):
            raise ValueError(f"{name}: bucket_boundaries must increase, got {boundaries}.")
        if len(bucket_batch_sizes) != len(boundaries) + 1:
            raise ValueError(f"{name}: {len(boundaries)} boundaries need {len(boundaries) + 1} bucket_batch_sizes.")
        if element_length_function is None and len(names) != 1:
            raise ValueError(f"{name}: without element_length_function, name exactly one column.")
        pad, sizes = as_pad_info(name, pad_info or {}), list(bucket_batch_sizes)
        op = Bucket(names, boundaries, sizes, element_length_function, pad, pad_to_bucket_boundary, drop_remainder)
        return self._then(op)

    @recorded
    def batch_by_length(
        self,
        total: Positive,
        columns: _SomeNames,
        *,
        window: Positive = 256,
        pad_value: dict[Name, float] | None = None,
    ) -> "Dataset":
        """Batch rows of like length, as many as keep the batch's rows times its greatest length within `total`.

        A length is that of the last axis of the first of `columns`, and a row longer than `total` is a bad row. Each
        `window` rows are held and sorted together. Arrays are padded with 0, or their column's `pad_value`, and each
        of `columns` gets an int32 column `<name>_length`.
        """
        return self._then(BatchByLength(total, as_names(columns), window, pad_value or {}))

    @recorded
    def shuffle(self, buffer_size: Annotated[int, checks.at_least(2)]) -> "Dataset":
        """Shuffle within consecutive windows of `buffer_size` rows. Over an indexed source it holds no rows."""
        if self.is_sync():
            raise RuntimeError("shuffle: it cannot follow sync_wait, which lets rows through one batch at a time.")
        return self._then(ShuffleWindows(min(buffer_size, 2**60)))

    @recorded
    def repeat(self, count: _AllOrSome | None = None) -> "Dataset":
        """Go through the rows `count` times, or without end. Each pass shuffles and draws afresh."""
        return self._then(Repeat(None if count == -1 else count))

    @recorded
    def take(self, count: _AllOrSome = -1) -> "Dataset":
        """The first `count` rows, or with -1 all."""
        return self._then(Skip(0) if count == -1 else Take(count))

    @recorded
    def skip(self, count: Count) -> "Dataset":
        """All but the first `count` rows. To hold rows out, use `split`: behind a shuffle, each epoch skips others."""
        if count and self.is_shuffled():
            warn_once(
                f"skip at {user_line()} follows a shuffle, so each epoch skips other rows, and take() and skip() do "
                "not keep a training and a validation set apart. Use split() for that, or set_init_step() to resume."
            )
        return self._then(Skip(count))

    @recorded
    def level(self, mode: Literal["pad", "drop"] = "pad", rows: Positive | None = None) -> "Dataset":
        """Give every rank the same number of rows, also behind a filter: `rows`, or the most or fewest that any has.

        A short rank reads its shard again, and `mark_padding` marks those rows. Without `rows`, each rank counts
        every shard at the start of an epoch, which runs the filter over them all.
        """
        return self._then(Level(mode, rows))

    @recorded
    def mark_padding(self, column: Name = "is_padding") -> "Dataset":
        """Add a bool column that is True for rows that only even out the ranks. Use it before `batch`."""
        if any(op.batches for op in self._ops()):
            raise RuntimeError("mark_padding: it marks single rows, so it must come before batching.")
        return self._then(MarkPadding(column))

    @recorded
    def sync_wait(
        self, condition_name: str, num_batch: Positive = 1, callback: Callable[[Any], Any] | None = None
    ) -> "Dataset":
        """Let `num_batch` batches through, and more only as `sync_update` allows. Later functions stay in-process."""
        if any(isinstance(op, Gate) and op.condition == condition_name for op in self._ops()):
            raise RuntimeError(f'sync_wait: the name "{condition_name}" is in use already.')
        return self._then(Gate(condition_name, num_batch, callback))

    @recorded
    def pack(
        self,
        length: Positive,
        columns: Names | None = None,
        *,
        pad_value: float | dict[Name, float] = 0,
        split: bool = True,
        drop_remainder: bool = False,
    ) -> "Dataset":
        """Put the vectors of some columns, by default all, end to end into rows of `length` items, in order.

        A sequence that does not fit goes on in the next row; without `split`, it starts there. Spare room is filled
        with `pad_value`, which may be a dict by column, and `drop_remainder` drops a last row that is not full. Other
        columns are dropped and two int32 ones are added: `segment_ids` numbers the sequences of a row from 1, with 0
        for padding, and `position_ids` counts from 0 in each segment.
        """
        return self._then(Pack(length, as_names(columns), pad_value, split, drop_remainder))

    def concat(self, datasets: "Dataset | list[Dataset]") -> "ConcatDataset":
        """This dataset's rows, then those of the others. Also written `a + b`."""
        others = checks.check("concat", "datasets", datasets, Dataset | list[Dataset])
        return self._kind(ConcatDataset)([self, *(others if isinstance(others, list) else [others])])

    __add__ = concat

    def zip(self, datasets: "Dataset | tuple[Dataset, ...]") -> "Dataset":
        """This dataset's columns and the others' side by side, until the shortest one ends."""
        others = checks.check("zip", "datasets", datasets, Dataset | Annotated[tuple[Dataset, ...], NOT_EMPTY])
        zipped = self._joined(Zip(), [self, *(others if isinstance(others, tuple) else [others])])
        zipped._call = Call("zip", {})
        return zipped

    def split(self, sizes: Sequence[float], randomize: bool = True) -> "tuple[SourceDataset, ...]":
        """Disjoint parts of the given sizes or fractions. Each keeps its rows in every epoch, and can be sharded."""
        sizes = checks.check("split", "sizes", sizes, Annotated[Sequence[float], NOT_EMPTY])
        randomize = checks.check("split", "randomize", randomize, bool)
        parts, kind = [], self._kind(SourceDataset)
        for index, op in enumerate(split_ops(self, sizes, randomize)):
            parts.append(part := kind(op, RandomSampler() if self.is_shuffled() else None, inputs=[self]))
            part._call = Call("split", {"sizes": list(sizes), "randomize": randomize, "part": index, "seed": op.seed})
        return tuple(parts)

    # Loaders.

    def __iter__(self) -> Iterator:
        reader = self._epochs.take_kept() or self._reader(Reader)
        return self._kind(Loop)(reader, self._origin(reader))

    def _iterator(self, columns: Sequence[str], num_epochs: int, output_numpy: bool, as_dict: bool) -> Iterator:
        stepped, reader = self._epochs.init_step > 0, self._reader(Reader)
        if columns:
            require_columns(self._op, columns, reader.plan.written.columns)
            reader.names, reader.assembler = list(columns), Assembler(columns)
        if stepped and num_epochs > 0 and (num_epochs := num_epochs - reader.epoch) < 1:
            self._epochs.init_step = 0
            raise OpError(f"The initial step lies in epoch {reader.epoch + 1}, which is past num_epochs.")
        return self._kind(Iterator)(reader, self._origin(reader), num_epochs, output_numpy, as_dict)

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

    @checked
    def to_device(self, device: Any, framework: Framework = "torch") -> Loader:
        """An iterable of batches that are on a device before they are asked for. Each `for` loop is one epoch.

        `device` is a name such as "cuda", "npu:1" or "cpu", or the framework's own object; one that is missing is an
        error. Text and objects stay on the host. It has `len`, `set_epoch`, `state_dict` and `load_state_dict`.
        """
        backend = choose(device, framework)
        reader = self._reader(PushedReader, offload=backend.takes)
        return Loader(Prefetcher(reader, backend), self._origin(reader))

    @checked
    def device_que(
        self, send_epoch_end: bool = True, create_data_info_queue: bool = False, device_id: Count | None = None
    ) -> DeviceQueue:
        """A queue of PyTorch batches on accelerator `device_id`, by default `LOCAL_RANK`. Iterate it to take them.

        Without `send_epoch_end`, one loop runs through all the epochs that are sent.
        """
        backend = default_backend(device_id)
        reader = self._reader(PushedReader, offload=backend.takes)
        return DeviceQueue(Prefetcher(reader, backend), self._origin(reader), send_epoch_end, create_data_info_queue)

    @checked
    def serve(self, name: Name, world_size: Positive, *, remainder: Literal["drop", "pad"] = "drop") -> Any:
        """Run this pipeline for ranks that call `connect(name, rank)`. Batch k goes to rank k mod `world_size`.

        An epoch's incomplete last round is dropped, or padded with repeats that `mark_padding` marks. It returns at
        once, with a server that has `wait(timeout=None)` and `close()` and is a context manager.
        """
        budget = settings.current.memory_budget  # half for the run, and half for the rounds on their way
        cluster.start(settings.current)
        if cluster.is_private():
            log.warning("serve: only this process can connect. For other ranks, set RAY_ADDRESS to their Ray cluster.")
        from feedline.serving.server import Server

        reader = self._reader(Reader, memory_budget=budget and -(-budget // 2), served=True, offload="files")
        self._epochs.init_step = 0
        return Server(name, reader, world_size, remainder == "pad", self._length)

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        """The next epoch through the Arrow C stream interface, with one Arrow row for each row."""
        from feedline.loader.arrow_stream import ArrowStream

        reader = self._reader(Reader)
        return ArrowStream(reader, self._origin(reader)).export(requested_schema)

    @checked
    def set_epoch(self, epoch: Count) -> None:
        """Make the next loop this epoch: over this dataset, over those made from it, and over their loaders.

        Later loops count on from it. A sampler or a source of yours that has a `set_epoch` method gets the call too.
        """
        self._epochs.choose(epoch)
        for op in self._ops():
            op.set_epoch(epoch)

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
        self._epochs.sync_update(condition_name, num_batch)

    def disable_sync(self) -> None:
        """Open every `sync_wait` of this pipeline for good."""
        for op in self._ops():
            if isinstance(op, Gate):
                op.disable()

    def reset(self) -> None:
        """Has nothing to do: a loop that has ended leaves the dataset ready for the next. Trainers call it."""

    # Questions. None of them uses up an epoch or moves a sampler on.

    def explain(self) -> str:
        """The ops, which of them are fused, and where each runs. What is offloaded is shown as for a GPU."""
        return _Text(self._plan(offload="files").explain())

    def get_dataset_size(self) -> int:
        """The rows of one epoch, or -1 if it has no end. Iterables and filters are run through, once."""
        return -1 if (size := self._count()) == ENDLESS else size

    def __len__(self) -> int:
        return self._length()

    def get_col_names(self) -> list[str]:
        return self._column_names()

    @checked
    def output_shapes(self, estimate: bool = False) -> list[list[int | None]]:
        """The shapes of the first row. With `estimate`, those of all rows, with None for a size that varies."""
        if not estimate:
            return [list(getattr(value, "shape", ())) for value in self._first_row()]
        if self._count() == ENDLESS:
            raise RuntimeError("output_shapes: the dataset repeats without end, so not all rows can be seen.")
        shapes: list[list[int | None]] = []
        with self._look() as (_, rows):
            for row in rows:
                seen = [list(getattr(value, "shape", ())) for value in row]
                if shapes and list(map(len, seen)) != list(map(len, shapes)):
                    raise OpError(f"output_shapes: the rows differ in rank: {shapes} and {seen}.")
                shapes = [[a if a == b else None for a, b in zip(old, new)] for old, new in zip(shapes or seen, seen)]
        return shapes

    def output_types(self) -> list[np.dtype]:
        """The dtypes of the first row."""
        return [getattr(value, "dtype", np.dtype(object)) for value in self._first_row()]

    def get_batch_size(self) -> int:
        """The size of the last batch op: 1 without one, -1 if it varies."""
        return next((op.batch_rows for op in self._first_inputs() if isinstance(op, Batch)), 1)

    def get_repeat_count(self) -> int:
        """The count of the last repeat op: 1 without one, -1 if it has no end."""
        return next((op.count or -1 for op in self._first_inputs() if isinstance(op, Repeat)), 1)

    def num_classes(self) -> int | None:
        return self._inputs[0].num_classes() if self._inputs else None

    def get_class_indexing(self) -> dict[str, Any]:
        return self._inputs[0].get_class_indexing() if self._inputs else {}

    def is_shuffled(self) -> bool:
        return any(op.shuffles for op in self._ops())

    def is_sync(self) -> bool:
        """Whether it has a `sync_wait`."""
        return any(op.throttles for op in self._ops())

    def is_sharded(self) -> bool:
        return self._tree().is_sharded

    # Other forms of a dataset.

    @checked
    def save(
        self,
        file_name: PathLike,
        num_files: Annotated[int, between(1, 1000)] = 1,
        file_type: Literal["mindrecord", "parquet", "tfrecord", "jsonl", "tar"] = "mindrecord",
        *,
        overwrite: bool = False,
        resume: bool | Literal["force"] = False,
        rows_per_file: Annotated[int, at_least(1)] | None = None,
        file_size: Annotated[int, at_least(1)] | None = None,
        progress: bool | None = None,
    ) -> list[str]:
        """Write one epoch to `num_files` files of consecutive rows, on the workers. Returns the files' paths.

        In place of `num_files`, a file can end after `rows_per_file` rows or `file_size` bytes before compression.
        The files appear only when all are whole. Several MindRecord files get 0, 1, ... appended to `file_name`, and
        the others are named like `train-00000-of-00004.parquet`. On a cluster, every node must see the folder.

        With `resume`, it carries on from where the same save was stopped, and refuses one whose pipeline or input has
        changed since; "force" accepts changed code and file times. A long save tells its progress on stderr, and
        `progress` makes that always or never.
        """
        from feedline.api.saving.job import Save
        from feedline.api.saving.ledger import Cut
        from feedline.api.saving.target import Target

        if (rows_per_file or file_size) and num_files > 1:
            raise ValueError("save: give either num_files, or rows_per_file and file_size.")
        cut = Cut(0 if rows_per_file or file_size else num_files, rows_per_file, file_size)
        return Save(self, Target(file_name, file_type, cut, overwrite), resume).run(progress)

    @checked
    def to_json(self, filename: PathLike = "") -> str:
        """The pipeline as JSON text, also written to `filename` if that is given. See `serialize`."""
        return written(self, filename)[1]

    @checked
    def preview(
        self,
        path: PathLike | None = None,
        count: Annotated[int, between(1, 1024)] = 16,
        *,
        size: Annotated[int, between(16, 4096)] = 224,
        image_column: Name | None = None,
        box_column: Name | None = None,
        label_column: Name | None = None,
        box_format: Literal["xywh", "xyxy", "cxcywh"] = "xywh",
    ) -> Any:
        """A PIL image of the first `count` images with their boxes and labels, also saved to `path` if that is given.

        Each image's longer side is `size` pixels. Batches are taken apart, files are decoded and `Normalize` is
        undone. Sound is drawn as a spectrogram, and a clip as a strip of frames. Columns that are not named are found
        by their names and shapes. It uses up no epoch.

        >>> ds.FakeImageDataset().batch(8).preview(count=4, size=64).size
        (152, 188)
        """
        columns = image_column, box_column, label_column
        image = previewing.preview(self, count, size, self.get_class_indexing(), columns, box_format)
        if path is not None:
            image.save(path)
        return image

    def build_vocab(
        self,
        columns: Names | None = None,
        freq_range: FrequencyRange = None,
        top_k: int | None = None,
        special_tokens: Specials = None,
        special_first: bool = True,
    ) -> Vocab:
        """`text.Vocab.from_dataset` on this dataset."""
        return Vocab.from_dataset(self, columns, freq_range, top_k, special_tokens, special_first)

    def build_sentencepiece_vocab(
        self,
        columns: list[Name],
        vocab_size: int,
        character_coverage: float,
        model_type: SentencePieceModel,
        params: dict[str, Any],
    ) -> SentencePieceVocab:
        """`text.SentencePieceVocab.from_dataset` on this dataset."""
        return SentencePieceVocab.from_dataset(self, columns, vocab_size, character_coverage, model_type, params)


class SourceDataset(Dataset):
    """A dataset whose rows a sampler picks.

    If they can be read in any order, `dataset[i]` is row i of the first epoch, as a list with a value per column.
    """

    _access: tuple[Any, RandomAccess] | None = None  # what it was made under, and the way to the rows

    def __init__(
        self,
        op: Op,
        sampler: BaseSampler | None,
        num_parallel_workers: int | None = None,
        decode: Iterable[Op] = (),
        cache: DatasetCache | None = None,
        inputs: Sequence[Dataset] = (),
        batching: Iterable[Op] = (),
    ) -> None:
        """`decode` are maps that belong to the source, as `decode=True` asks for. `batching` follows the cache."""
        own = {"workers": num_parallel_workers, "where": user_line()}
        super().__init__(op.replace(**own), inputs)
        self._decode, self._batching = ([one.replace(**own) for one in ops] for ops in (decode, batching))
        self._sampler = self._first_sampler = sampler
        self._cache = cache

    def _tree(self) -> Node:
        tree = sampled(super()._tree(), self._sampler, self._op.where)
        tree = functools.reduce(Node.then, self._decode, tree)
        if self._cache is not None:
            tree = tree.replace(op=tree.op.replace(cache=self._cache))
        return functools.reduce(Node.then, self._batching, tree)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_access": None}

    def __getitem__(self, index: int) -> Any:
        index = checks.check(type(self).__name__, "index", index, int)
        key = (self._epochs.edited_at, self._seed())
        if self._access is None or self._access[0] != key:
            if self._sequential() or self._batching:
                raise OpError(f"{self._op.title}: its rows can only be read in order, so it cannot be indexed.")
            plain = {"executor": "inline", "error_mode": settings.ErrorSamplesMode.RETURN}
            self._access = key, RandomAccess(self._plan(plan_to_look, None, **plain))
        rows = self._access[1]
        if not 0 <= index < len(rows):
            raise OpError(f"{self._op.title}: the index {index} is out of range for {len(rows)} rows.")
        return self._item(rows, index)

    def _item(self, rows: RandomAccess, index: int) -> Any:
        """What indexing gives. A part of a split gives what the whole does."""
        whole = self._inputs[0] if self._inputs else None
        return whole._item(rows, index) if isinstance(whole, SourceDataset) else rows.row(index)

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | {"sampler": self._sampler}

    @checked
    def use_sampler(self, new_sampler: BaseSampler) -> None:
        """Replace this dataset's sampler, in place."""
        sampled(super()._tree(), new_sampler, self._op.where)  # refuses one that these rows do not allow
        self._sampler = new_sampler
        self._epochs.edited()

    @checked
    def add_sampler(self, new_sampler: BaseSampler) -> None:
        """Let another sampler pick from what the present one gives, in place."""
        self.use_sampler(stacked(new_sampler, self._sampler))


class JoinedDataset(Dataset):
    """Rows from several inputs, which must have the same columns and types."""

    def _tree(self) -> Node:
        op, group = self._op, next(_joins)
        inputs = [one._tree().then(SameTypes(op.name, op.where, i, group)) for i, one in enumerate(self._inputs)]
        return Node(op, tuple(inputs))


class ConcatDataset(JoinedDataset):
    """One dataset after another."""

    def __init__(self, datasets: Sequence[Dataset]) -> None:
        plain = [isinstance(dataset, ConcatDataset) and dataset._sampler is None for dataset in datasets]
        flat = [inner for i, dataset in enumerate(datasets) for inner in (dataset._inputs if plain[i] else [dataset])]
        super().__init__(Concat(), flat)
        self._sampler: BaseSampler | None = None
        self._call = Call("concat", {})

    @checked
    def use_sampler(self, sampler: DistributedSampler | RandomSampler) -> None:
        """Deal the joined rows to ranks without padding, or interleave the inputs at random. Changes it in place."""
        if any(isinstance(op, Batch) for op in self._ops()):
            raise TypeError("use_sampler: the inputs are batched; use the sampler first, then batch.")
        unsupported = sampler.replacement if isinstance(sampler, RandomSampler) else sampler.is_shuffled()
        if unsupported or sampler.num_samples or sampler.child_sampler:
            raise ValueError(
                "use_sampler: a concatenation takes DistributedSampler(shuffle=False) or RandomSampler(), "
                "without num_samples or a child."
            )
        self._sampler = sampler
        self._epochs.edited()

    def _tree(self) -> Node:
        tree, sampler, where = super()._tree(), self._sampler, self._op.where
        if isinstance(sampler, DistributedSampler):
            shard = Shard(sampler.num_shards, sampler.shard_id, None, max(sampler.offset, 0))
            return tree.then(shard.replace(where=where))
        return tree if sampler is None else tree.replace(op=Mix(None).replace(where=where))


def _batch_op(batch_size: int | Callable[[BatchInfo], int], drop_remainder: bool) -> Batch:
    return ComputedBatch(batch_size, drop_remainder) if callable(batch_size) else Batch(batch_size, drop_remainder)


def _returned(dataset: Any, owner: str) -> Dataset:
    if not isinstance(dataset, Dataset):
        raise TypeError(f"{owner}: the function must return a dataset, got {type(dataset).__name__}.")
    return dataset


class _Text(str):
    """Shows as itself at a prompt."""

    def __repr__(self) -> str:
        return str(self)
