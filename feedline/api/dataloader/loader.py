"""`DataLoader`. Each loop is a `GeneratorDataset` whose rows are finished batches."""

import collections
import contextlib
import copy
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, NamedTuple

import numpy as np

from feedline.actors.reader import Reader
from feedline.api.dataloader.collate import MakeTensor, collate, convert
from feedline.api.dataloader.datasets import IterableDataset
from feedline.api.dataloader.samplers import BatchSampler, RandomSampler, SequentialSampler, batches_of
from feedline.api.sources.python import GeneratorDataset
from feedline.blocks import keys, values
from feedline.blocks.verbatim import Verbatim
from feedline.common.checks import Count, Positive, at_least, checked
from feedline.common.errors import OpError
from feedline.common.settings import ErrorSamplesMode
from feedline.loader.iterators import Iterator as RowIterator
from feedline.ops.base import RunsIn


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


_current = threading.local()


def get_worker_info() -> WorkerInfo | None:
    """The `id`, `num_workers`, `seed` and `dataset` of the worker that calls it, or None without workers.

    Batch k is made by worker k mod `num_workers`, in whichever process it runs.
    """
    return getattr(_current, "info", None)


class _Workers:
    """One loop's workers. Each has a shallow copy of the dataset, and is set up where it is first needed."""

    def __init__(self, loader: "DataLoader") -> None:
        self.dataset, self.count, self.set_up = loader.dataset, loader.num_workers, loader.worker_init_fn
        self.collate_fn, self.batched = loader.collate_fn, (loader.batch_size, loader.batch_sampler) != (None, None)
        # Without workers, the program's own draws from NumPy must stay what they would be without a loader.
        self.seed = int(np.random.randint(2**31)) if self.count else keys.eager_rng().integer(0, 2**31 - 1)
        self._ready: dict[tuple[int, int], WorkerInfo] = {}  # by process and id

    @contextlib.contextmanager
    def acting_as(self, worker: int) -> Iterator[Any]:
        """Gives the worker's dataset."""
        if not self.count:
            yield self.dataset
            return
        key = os.getpid(), worker
        try:
            _current.info = self._ready.get(key) or WorkerInfo(
                worker, self.count, self.seed + worker, copy.copy(self.dataset)
            )
            if key not in self._ready and self.set_up is not None:
                self.set_up(worker)
            self._ready[key] = _current.info
            yield _current.info.dataset
        finally:
            _current.info = None

    def row(self, samples: Any) -> dict[str, Verbatim]:
        if self.collate_fn is not None:
            return {"batch": Verbatim(self.collate_fn(samples))}
        return {"batch": Verbatim(collate(samples, np.asarray) if self.batched else convert(samples, np.array))}


class _Indexed:
    def __init__(self, workers: _Workers, picks: list[Any]) -> None:
        self.workers, self.picks = workers, picks

    def __len__(self) -> int:
        return len(self.picks)

    def __getitem__(self, number: int) -> dict[str, Verbatim]:
        workers, pick = self.workers, self.picks[number]
        with workers.acting_as(number % (workers.count or 1)) as dataset:
            return workers.row([dataset[index] for index in pick] if workers.batched else dataset[pick])


def _in_turn(workers: _Workers, size: int | None, drop_last: bool) -> Iterator[dict[str, Verbatim]]:
    """The batches of an iterable dataset: one from each worker's copy in turn."""

    def rows(dataset: Iterable[Any]) -> Iterator[dict[str, Verbatim]]:
        yield from map(workers.row, dataset if size is None else batches_of(dataset, size, drop_last))

    waiting: collections.deque[tuple[int, Any]] = collections.deque((one, None) for one in range(workers.count or 1))
    while waiting:
        worker, remaining = waiting.popleft()
        with workers.acting_as(worker) as dataset:
            row = next(remaining := remaining or rows(dataset), None)
        if row is not None:
            waiting.append((worker, remaining))
            yield row


class DataLoader:
    """Batches of a dataset of any Python objects, as `mindspore.dataset.dataloader.DataLoader` gives them.

    With `num_workers`, samples by index are read in that many processes, which start anew for each loop and are
    replaced if they die. An `IterableDataset` is read by one thread, which takes each worker's part in turn. Batches
    always come in order, so `in_order` has nothing to do, and neither have `pin_memory`, `persistent_workers` and
    `multiprocessing_context`.
    """

    _tensor: MakeTensor = staticmethod(values.as_tensor)

    @checked
    def __init__(
        self,
        dataset: Any,
        batch_size: Positive | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: Count = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: Annotated[float, at_least(0)] = 0.0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: np.random.Generator | None = None,
        *,
        prefetch_factor: Positive | None = None,
        persistent_workers: bool = False,
        in_order: bool = True,
    ) -> None:
        iterable, sampled = isinstance(dataset, IterableDataset), sampler is not None
        conflicts = {
            "an IterableDataset excludes shuffle and samplers": iterable and (shuffle or sampled or batch_sampler),
            "sampler excludes shuffle": sampled and shuffle,
            "batch_sampler excludes batch_size, shuffle, sampler and drop_last": batch_sampler is not None
            and (batch_size != 1 or shuffle or sampled or drop_last),
            "prefetch_factor and persistent_workers need num_workers": not num_workers
            and (prefetch_factor or persistent_workers),
        }
        for message in filter(conflicts.get, conflicts):
            raise ValueError(f"DataLoader: {message}.")
        self.batch_size = batch_size if batch_sampler is None else None
        if not iterable and not sampled:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if not iterable and self.batch_size is not None:
            batch_sampler = BatchSampler(sampler, self.batch_size, drop_last)
        self.dataset, self.sampler, self.batch_sampler, self.drop_last = dataset, sampler, batch_sampler, drop_last
        self.num_workers, self.collate_fn, self.worker_init_fn = num_workers, collate_fn, worker_init_fn
        self.timeout, self.generator, self.prefetch_factor = timeout, generator, prefetch_factor or 2
        self.pin_memory, self.persistent_workers, self.in_order = pin_memory, persistent_workers, in_order
        self.multiprocessing_context = multiprocessing_context

    @property
    def _picks(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __len__(self) -> int:
        if self._picks is not None:
            return len(self._picks)
        return len(BatchSampler(self.dataset, self.batch_size or 1, self.drop_last and self.batch_size is not None))

    def _rows(self) -> RowIterator:
        workers = _Workers(self)
        if self._picks is None:
            rows = GeneratorDataset(lambda: _in_turn(workers, self.batch_size, self.drop_last), "row")
        else:
            source = _Indexed(workers, list(self._picks))
            rows = GeneratorDataset(source, "row", shuffle=False, num_parallel_workers=self.num_workers or 1)
            rows._op = rows._op.replace(runs_in=RunsIn.WORKER if self.num_workers else RunsIn.TRAINER)
        rows.set_epoch(workers.seed)  # so that transforms and the workers' global generators draw afresh in each loop
        ahead, mode = self.prefetch_factor * (self.num_workers or 1), ErrorSamplesMode.RETURN
        reader = rows._reader(Reader, prefetch=ahead, stall_timeout=self.timeout or None, error_mode=mode)
        return RowIterator(reader, rows._origin(reader), num_epochs=1, output_numpy=True)

    def __iter__(self) -> Iterator[Any]:
        with self._rows() as rows:
            try:
                for (row,) in rows:
                    yield row["batch"] if self.collate_fn else convert(row["batch"], self._tensor)
            except OpError as error:
                if self.num_workers or error.__cause__ is None:
                    raise
                raise error.__cause__ from None
