"""The classes of the datasets that methods return, for programs that tell a pipeline's steps apart."""

from collections.abc import Sequence
from typing import Any

from feedline.api.dataset import Dataset


class _Result(Dataset):
    """What one method returns. `BatchDataset(rows, 8)` is `rows.batch(8)`."""

    _method: str

    def __init_subclass__(cls, ops: tuple[str, ...] = ()) -> None:
        """`ops` are the names of the ops that it may end in. The first is also the method's."""
        super().__init_subclass__()
        if ops:
            cls._method = ops[0]
            Dataset._named.update(dict.fromkeys(ops, cls))

    def __init__(self, input_dataset: Dataset, *args: Any, **kwargs: Any) -> None:
        vars(self).update(vars(getattr(input_dataset, self._method)(*args, **kwargs)))


class MapDataset(_Result, ops=("map",)):
    """What `map` returns."""

    def _arguments(self) -> dict[str, Any]:
        """Programs find a pipeline's batch op by looking for `batch_size`, so a map has one only if it was given."""
        return {name: one for name, one in super()._arguments().items() if name != "batch_size" or one is not None}


class FilterDataset(_Result, ops=("filter",)):
    """What `filter` returns."""


class ProjectDataset(_Result, ops=("project",)):
    """What `project` returns."""


class RenameDataset(_Result, ops=("rename",)):
    """What `rename` returns."""


class BatchDataset(_Result, ops=("batch", "per_batch_map")):
    """What `batch` returns."""


class PaddedBatchDataset(_Result, ops=("padded_batch",)):
    """What `padded_batch` returns."""


class BucketBatchByLengthDataset(_Result, ops=("bucket_batch_by_length",)):
    """What `bucket_batch_by_length` returns."""


class ShuffleDataset(_Result, ops=("shuffle",)):
    """What `shuffle` returns."""


class RepeatDataset(_Result, ops=("repeat",)):
    """What `repeat` returns."""


class TakeDataset(_Result, ops=("take",)):
    """What `take` returns."""


class SkipDataset(_Result, ops=("skip",)):
    """What `skip` returns."""


class SyncWaitDataset(_Result, ops=("sync_wait",)):
    """What `sync_wait` returns."""


class ZipDataset(_Result, ops=("zip",)):
    """What `zip` returns."""

    def __init__(self, datasets: Sequence[Dataset]) -> None:
        super().__init__(datasets[0], tuple(datasets[1:]))
