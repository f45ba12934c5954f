"""Datasets from Python objects, from arrays, and from random values."""

import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any

import numpy as np

from feedline.actors.direct import RandomAccess
from feedline.api.cache import DatasetCache
from feedline.api.dataset import Dataset, SourceDataset
from feedline.api.pipeline import recorded
from feedline.api.sources.arguments import SamplerLike, choose_sampler
from feedline.blocks import values
from feedline.common import limits, settings
from feedline.common.checks import NOT_EMPTY, Count, Names, PathLike, Positive, as_dtype, as_names, length
from feedline.ops.base import Op
from feedline.ops.batching.batch import SampledBatch
from feedline.ops.batching.per_batch import PerBatch
from feedline.ops.ordering.samplers import PKSampler, SequentialSampler
from feedline.ops.schema import Schema, as_schema, type_name
from feedline.ops.sources.arrays import Arrays, FakeImages, Made, as_column
from feedline.ops.sources.python import Indexed, Iterated, Recording, RowReader


def _is_indexed(source: Any) -> bool:
    """An iterable dataset of PyTorch or Hugging Face has a `__getitem__` that does not give rows."""
    iterable_dataset = any(base.__name__ == "IterableDataset" for base in type(source).__mro__)
    return hasattr(type(source), "__getitem__") and not iterable_dataset


def _runs_once(source: Any) -> bool:
    """An iterator, unless its `__iter__` does more than return it, as one that starts it again does."""
    return isinstance(source, Iterator) and not getattr(getattr(source.__iter__, "__code__", None), "co_names", ())


def _type_of(dtype: Any) -> str:
    return type_name(as_dtype("GeneratorDataset", dtype))


def _row_reader(names: list[str], types: Sequence[Any] | None, schema: Schema | None) -> RowReader:
    kinds = None if types is None else [None if one is None else _type_of(one) for one in types]
    if schema is not None:
        declared = {column["name"]: column["type"] for column in schema.columns}
        names = names if names and declared.keys() >= set(names) else list(declared)
        kinds = [declared[name] for name in names]
    if not names:
        raise ValueError("GeneratorDataset: give column_names or a schema.")
    if kinds and len(kinds) < len(names):
        raise ValueError(f"GeneratorDataset: there are {len(names)} column_names and {len(kinds)} column_types.")
    return RowReader(names, kinds)


class GeneratorDataset(SourceDataset):
    """Rows from a Python object: one with `__getitem__` and `__len__`, an iterable, or a function that returns one.

    A tuple or list is one value per column. A dict is read by column name if there are several, and is otherwise one
    column. A random-access source is shuffled unless `shuffle=False`, and is read in worker processes if
    `num_parallel_workers` is above 1; `python_multiprocessing=False` makes those threads. Any other source is read by
    one thread in order, and `shuffle=True` mixes it within windows of 1,024 rows.

    A dataset as the source is iterated, unless there is a sampler. `dataset[i]` is the source's item as it gave it.
    With `cache`, the source must give the same row for an index every time, and an iterable the same rows.
    """

    @recorded
    def __init__(
        self,
        source: Any,
        column_names: Names | None = None,
        column_types: Sequence[Any] | None = None,
        schema: Schema | PathLike | None = None,
        num_samples: Count | None = None,
        num_parallel_workers: Positive | None = 1,
        shuffle: bool | None = None,
        sampler: SamplerLike | None = None,
        num_shards: Positive | None = None,
        shard_id: int | None = None,
        python_multiprocessing: bool = True,
        max_rowsize: int | None = None,
        batch_sampler: Iterable[Iterable[int]] | None = None,
        collate_fn: Callable[..., Any] | None = None,
        *,
        cache: DatasetCache | None = None,
    ) -> None:
        name, indexed = "GeneratorDataset", _is_indexed(source)
        if isinstance(source, Dataset) and hasattr(source, "_op"):  # and not a subclass with rows of its own
            indexed = indexed and self._indexes(source, sampled=sampler is not None or batch_sampler is not None)
        if not (indexed or callable(source) or isinstance(source, Iterable)):
            raise TypeError(f"{name}: source must be random-access, iterable or callable, got {type(source).__name__}.")
        if indexed and not hasattr(source, "__len__"):
            raise RuntimeError(f"{name}: a source with __getitem__ also needs __len__.")
        if not indexed and (sampler is not None or batch_sampler is not None):
            raise ValueError(f"{name}: a sampler needs a source with __getitem__ and __len__.")
        if isinstance(sampler, PKSampler):
            raise ValueError(f"{name}: PKSampler needs a source that knows its rows' classes.")
        reader = _row_reader(as_names(column_names), column_types, None if schema is None else as_schema(schema))
        workers = num_parallel_workers or settings.current.workers or limits.usable_cores()
        processes = python_multiprocessing and workers > 1
        op: Op = Indexed(source, reader, processes)
        if not indexed:
            op, shuffle = Iterated(Recording(source) if _runs_once(source) else source, reader), bool(shuffle)
        batching: list[Op] = []
        if batch_sampler is not None:
            if any(given is not None for given in (sampler, shuffle, num_samples, num_shards, shard_id)):
                raise ValueError(f"{name}: batch_sampler excludes sampler, shuffle, num_samples and sharding.")
            lists = list(batch_sampler) if isinstance(batch_sampler, Iterator) else batch_sampler
            batch, shuffle = SampledBatch(lists, listed=None if collate_fn is None else ()), False
            batching = [batch] if collate_fn is None else [batch, PerBatch(collate_fn, (), (), processes, True)]
        elif collate_fn is not None:
            raise ValueError(f"{name}: collate_fn needs batch_sampler.")
        chosen = choose_sampler(name, sampler, shuffle, num_samples, num_shards, shard_id, ValueError, True)
        super().__init__(op, chosen, workers, cache=cache, batching=batching)
        self._sizes = {"source_len": len(source) if indexed else -1}

    def _indexes(self, dataset: Dataset, sampled: bool) -> bool:
        """Whether a dataset that is the source is read by index."""
        return sampled and not dataset._sequential()

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | self._sizes

    def _item(self, rows: RandomAccess, index: int) -> Any:
        return self._op.source[rows.record(index)]  # type: ignore[attr-defined]


class NumpySlicesDataset(SourceDataset):
    """Slices data along its first axis. A list or array is one column, a tuple or dict one column per item.

    A pandas frame has its own columns. Numeric arrays are used where they are, without a copy.
    """

    @recorded
    def __init__(
        self,
        data: Any,
        column_names: Names | None = None,
        num_samples: Count | None = None,
        num_parallel_workers: Positive | None = 1,
        shuffle: bool | None = None,
        sampler: SamplerLike | None = None,
        num_shards: Positive | None = None,
        shard_id: int | None = None,
        *,
        cache: DatasetCache | None = None,
    ) -> None:
        name = "NumpySlicesDataset"
        if hasattr(data, "iloc"):  # pandas would look rows up by label
            data = {key: data[key].to_numpy() for key in data.columns} if data.ndim == 2 else data.to_numpy()
        parts = list(data.values()) if isinstance(data, Mapping) else list(data) if isinstance(data, tuple) else [data]
        for part in parts:
            if isinstance(part, str | bytes) or not hasattr(part, "__len__") or getattr(part, "ndim", 1) == 0:
                raise TypeError(f"{name}: data must be a list, an array, or a tuple or dict of them, got {part!r}.")
        lengths = [len(part) for part in parts]
        if not any(lengths) or len(set(lengths)) > 1:
            raise ValueError(f"{name}: every column needs the same number of rows, and at least one; got {lengths}.")
        default = list(map(str, data)) if isinstance(data, Mapping) else [f"column_{i}" for i in range(len(parts))]
        names = as_names(column_names) or default
        if len(names) != len(parts):
            raise ValueError(f"{name}: there are {len(names)} column_names for {len(parts)} columns.")
        chosen = choose_sampler(name, sampler, shuffle, num_samples, num_shards, shard_id, ValueError, True)
        workers = None if num_parallel_workers == 1 else num_parallel_workers
        super().__init__(Arrays(name, dict(zip(names, map(as_column, parts)))), chosen, workers, cache=cache)

    def _item(self, rows: RandomAccess, index: int) -> Any:
        return tuple(rows.row(index))


class PaddedDataset(SourceDataset):
    """Rows given as dicts, to append to a dataset so that it divides evenly. `mark_padding` marks them."""

    @recorded
    def __init__(self, padded_samples: Annotated[list[dict], NOT_EMPTY]) -> None:
        names = list(padded_samples[0])
        if not names or any(not sample.keys() >= padded_samples[0].keys() for sample in padded_samples):
            raise ValueError("PaddedDataset: every sample needs the columns of the first, and at least one.")
        op = Arrays("PaddedDataset", {n: [values.as_value(sample[n]) for sample in padded_samples] for n in names})
        super().__init__(op.replace(padding=True), SequentialSampler())


class RandomDataset(SourceDataset):
    """Rows of random values that follow a schema. The size and the schema are random where they are not given."""

    @recorded
    def __init__(
        self,
        total_rows: Count | None = None,
        schema: Schema | PathLike | None = None,
        columns_list: Names | None = None,
        num_samples: Count | None = None,
        num_parallel_workers: Positive | None = None,
        cache: DatasetCache | None = None,
        shuffle: bool | None = None,
        num_shards: Positive | None = None,
        shard_id: int | None = None,
    ) -> None:
        name, names, seed = "RandomDataset", as_names(columns_list), settings.current.seed
        seed = seed if seed is not None else settings.DEFAULT_SEED if num_shards else secrets.randbits(32)
        rng = np.random.default_rng(seed)
        if schema is None:
            schema = Schema()
            for column in names or [f"c{i}" for i in range(rng.integers(1, 5))]:
                kind = rng.choice(["bool", "int8", "uint8", "int32", "int64", "float32", "float64"])
                schema.add_column(column, kind, rng.integers(1, 17, rng.integers(1, 4)).tolist())
        schema = as_schema(schema)
        specs = {column["name"]: dict(column) for column in schema.columns}
        if not specs or not specs.keys() >= set(names):
            raise RuntimeError(f"{name}: the schema has the columns {list(specs)}, and columns_list is {names}.")
        rows = total_rows or schema.num_rows or int(rng.integers(1, 1025))
        chosen = choose_sampler(name, None, shuffle, num_samples, num_shards, shard_id)
        op = Made(name, rows, seed, [specs[column] for column in names or specs])
        super().__init__(op, chosen, num_parallel_workers, cache=cache)


class FakeImageDataset(SourceDataset):
    """Random uint8 images with a uint32 `label`. Each is fixed by `base_seed` and its index."""

    @recorded
    def __init__(
        self,
        num_images: Positive = 1000,
        image_size: Annotated[Sequence[Positive], length(3, error=ValueError)] = (224, 224, 3),
        num_classes: Positive = 10,
        base_seed: int = 0,
        num_samples: Count | None = None,
        num_parallel_workers: Positive | None = None,
        shuffle: bool | None = None,
        sampler: SamplerLike | None = None,
        num_shards: Positive | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
    ) -> None:
        chosen = choose_sampler("FakeImageDataset", sampler, shuffle, num_samples, num_shards, shard_id)
        op = FakeImages(num_images, image_size, num_classes, base_seed)
        super().__init__(op, chosen, num_parallel_workers, cache=cache)
        self._classes = num_classes

    def num_classes(self) -> int:
        return self._classes
