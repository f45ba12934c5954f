"""The base classes of datasets, and the classes of what their methods return."""

from feedline.api.dataset import ConcatDataset, Dataset, SourceDataset
from feedline.api.results import (
    BatchDataset,
    BucketBatchByLengthDataset,
    FilterDataset,
    MapDataset,
    PaddedBatchDataset,
    ProjectDataset,
    RenameDataset,
    RepeatDataset,
    ShuffleDataset,
    SkipDataset,
    SyncWaitDataset,
    TakeDataset,
    ZipDataset,
)

MappableDataset = SourceDataset
AudioBaseDataset = TextBaseDataset = UnionBaseDataset = VisionBaseDataset = Dataset  # every dataset has every method

__all__ = [
    "AudioBaseDataset",
    "BatchDataset",
    "BucketBatchByLengthDataset",
    "ConcatDataset",
    "Dataset",
    "FilterDataset",
    "MapDataset",
    "MappableDataset",
    "PaddedBatchDataset",
    "ProjectDataset",
    "RenameDataset",
    "RepeatDataset",
    "ShuffleDataset",
    "SkipDataset",
    "SourceDataset",
    "SyncWaitDataset",
    "TakeDataset",
    "TextBaseDataset",
    "UnionBaseDataset",
    "VisionBaseDataset",
    "ZipDataset",
]
