"""`Dataset`: a lazy description of a pipeline. Each method here returns a new one."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from feedline.api.cache import DatasetCache
from feedline.api.describing import Describing
from feedline.api.feeding import Feeding
from feedline.api.pipeline import recorded
from feedline.api.reading import Reading
from feedline.api.saving import Saving
from feedline.api.tokens import Tokens
from feedline.common import checks
from feedline.common.checks import NOT_EMPTY, Count, Name, Names, Positive, as_names, checked
from feedline.ops.base import Home, Op
from feedline.ops.batching.batch import Batch, BatchInfo, ComputedBatch, PerBatch
from feedline.ops.batching.bucket import Bucket
from feedline.ops.batching.gate import Gate
from feedline.ops.batching.padding import as_pad_info
from feedline.ops.callbacks import DSCallback, Watched
from feedline.ops.combining.chain import Level, Repeat
from feedline.ops.flat_map import FlatMap
from feedline.ops.maps import Apply, Batched, Filter, MarkPadding, Select, Step
from feedline.ops.ordering.views import Shuffle, Skip, Take, Zip
from feedline.ops.transform import Function, Transform, as_transform

if TYPE_CHECKING:
    from feedline.api.combined import ConcatDataset
    from feedline.api.sources.arguments import SourceDataset

_AllOrSome = Annotated[int, checks.Rule(lambda count: count == -1 or count > 0, "be -1 or positive")]
_SomeNames = Annotated[Names, NOT_EMPTY]
_BatchSize = Positive | Callable[[BatchInfo], int]
_RowSize = int | Sequence[int] | None


class Dataset(Reading, Feeding, Saving, Describing, Tokens):
    """A pipeline. Nothing runs until it is iterated. Start one from a source, such as `ImageFolderDataset`."""

    def _then(self, op: Op, workers: int | None = None) -> "Dataset":
        op.workers = workers
        if op.home == Home.WORKER and any(isinstance(earlier, Gate) for earlier in self._ops()):
            op.home = Home.CALLER  # a sync_wait's callback changes objects of this process
        return Dataset(op, [self])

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
    ) -> "Dataset":
        """Apply transforms and functions in turn to some columns, by default the first.

        As many outputs as inputs take their places; otherwise the outputs come first. A function returns a tuple for
        several columns. Functions run in this process, on `num_parallel_workers` threads or else one, unless
        `python_multiprocessing` sends them to workers. With `batched`, they get whole columns of any number of rows,
        and must treat each row on its own. With `offload`, a trailing `Normalize` runs on the device of `to_device`.
        """
        steps = []
        for operation in operations if isinstance(operations, list | tuple) else [operations]:
            if not callable(operation) or (isinstance(operation, type) and issubclass(operation, Transform)):
                raise ValueError(f"map: operations must be transforms or functions, got {operation!r}.")
            for transform in as_transform(operation).flattened():
                whole = batched and isinstance(transform, Function)
                steps.append(Step(Batched(transform.function) if whole else transform))  # type: ignore[attr-defined]
        if not steps:
            raise ValueError("map: operations must not be empty.")
        op = Apply(steps, as_names(input_columns), as_names(output_columns), python_multiprocessing)
        op.offload = bool(offload)
        watchers = [callbacks] if isinstance(callbacks, DSCallback) else callbacks
        if watchers and (cache or offload):
            raise ValueError("map: callbacks cannot be combined with cache or offload.")
        op.cache = cache
        return self._then(Watched(op, watchers) if watchers else op, num_parallel_workers)

    @recorded
    def filter(
        self,
        predicate: Callable[..., Any],
        input_columns: Names | None = None,
        num_parallel_workers: Positive | None = None,
    ) -> "Dataset":
        """Keep the rows for which `predicate`, given some columns or all, is true."""
        return self._then(Filter(predicate, as_names(input_columns)), num_parallel_workers)

    @recorded
    def flat_map(self, func: Callable[..., Any]) -> "Dataset":
        """Replace each row by the rows of the dataset that `func` returns for its values. It is tried on one now."""

        def expand(row: list[Any], seed: int) -> Iterator[dict[str, Any]]:
            reader = _returned(func(*row), "flat_map")._peek(seed)
            return (dict(zip(reader.assembler.names, values)) for values in iter(reader.next_row, None))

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
        list that it returns is stacked; an array or a dict is the finished batch.
        """
        op = _batch_op(batch_size, drop_remainder)
        if per_batch_map is None:
            if input_columns or output_columns:
                raise ValueError("batch: input_columns and output_columns need per_batch_map.")
            return self._then(op, num_parallel_workers)
        op.listed = as_names(input_columns)
        mapper = PerBatch(per_batch_map, op.listed, as_names(output_columns), python_multiprocessing)
        return self._then(op)._then(mapper, num_parallel_workers)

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
        op = _batch_op(batch_size, drop_remainder)
        op.name, op.pad = "padded_batch", None if pad_info is None else as_pad_info("padded_batch", pad_info)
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
    def shuffle(self, buffer_size: Annotated[int, checks.at_least(2)]) -> "Dataset":
        """Shuffle within consecutive windows of `buffer_size` rows. Over an indexed source it holds no rows."""
        if any(isinstance(op, Gate) for op in self._ops()):
            raise RuntimeError("shuffle: it cannot follow sync_wait, which lets rows through one batch at a time.")
        return self._then(Shuffle(min(buffer_size, 2**60)))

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
        if any(isinstance(op, Batch | Bucket) for op in self._ops()):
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

    def concat(self, datasets: "Dataset | list[Dataset]") -> "ConcatDataset":
        """This dataset's rows, then those of the others. Also written `a + b`."""
        from feedline.api.combined import ConcatDataset

        others = checks.check("concat", "datasets", datasets, Dataset | list[Dataset])
        return ConcatDataset([self, *(others if isinstance(others, list) else [others])])

    __add__ = concat

    def zip(self, datasets: "Dataset | tuple[Dataset, ...]") -> "Dataset":
        """This dataset's columns and the others' side by side, until the shortest one ends."""
        others = checks.check("zip", "datasets", datasets, Dataset | Annotated[tuple[Dataset, ...], NOT_EMPTY])
        return Dataset(Zip(), [self, *(others if isinstance(others, tuple) else [others])])

    def split(self, sizes: Sequence[float], randomize: bool = True) -> "tuple[SourceDataset, ...]":
        """Disjoint parts of the given sizes or fractions. Each keeps its rows in every epoch, and can be sharded."""
        from feedline.api.combined import split

        sizes = checks.check("split", "sizes", sizes, Annotated[Sequence[float], NOT_EMPTY])
        return split(self, sizes, checks.check("split", "randomize", randomize, bool))


def _batch_op(batch_size: int | Callable[[BatchInfo], int], drop_remainder: bool) -> Batch:
    return ComputedBatch(batch_size, drop_remainder) if callable(batch_size) else Batch(batch_size, drop_remainder)


def _returned(dataset: Any, owner: str) -> Dataset:
    if not isinstance(dataset, Dataset):
        raise TypeError(f"{owner}: the function must return a dataset, got {type(dataset).__name__}.")
    return dataset
