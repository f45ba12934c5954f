"""Fast, exactly repeatable training batches from files, with the API of `mindspore.dataset`."""

__version__ = "0.1.0"

from feedline import config, mindrecord, text, transforms, vision
from feedline.cache import DatasetCache
from feedline.dataset import Dataset
from feedline.datasets.annotated import (
    Cifar10Dataset,
    Cifar100Dataset,
    CocoDataset,
    CSVDataset,
    JsonLinesDataset,
    ManifestDataset,
    MnistDataset,
    TextFileDataset,
    VOCDataset,
)
from feedline.datasets.combined import mix, zip
from feedline.datasets.image_folder import ImageFolderDataset
from feedline.datasets.python import (
    FakeImageDataset,
    GeneratorDataset,
    NumpySlicesDataset,
    PaddedDataset,
    RandomDataset,
)
from feedline.datasets.records import ArrowDataset, MindDataset, ParquetDataset, TFRecordDataset, WebDataset
from feedline.device import connect
from feedline.ops.batch import BatchInfo
from feedline.ops.callbacks import DSCallback
from feedline.ops.errors import OpError
from feedline.ops.keys import rng
from feedline.ops.samplers import (
    DistributedSampler,
    PKSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    Shuffle,
    SubsetRandomSampler,
    SubsetSampler,
    WeightedRandomSampler,
)
from feedline.ops.schema import Schema
from feedline.ops.settings import ErrorSamplesMode
from feedline.pipeline_json import compare, deserialize, serialize, show
from feedline.profiling import Profile, profile

__all__ = [
    "ArrowDataset",
    "BatchInfo",
    "CSVDataset",
    "Cifar10Dataset",
    "Cifar100Dataset",
    "CocoDataset",
    "DSCallback",
    "Dataset",
    "DatasetCache",
    "DistributedSampler",
    "ErrorSamplesMode",
    "FakeImageDataset",
    "GeneratorDataset",
    "ImageFolderDataset",
    "JsonLinesDataset",
    "ManifestDataset",
    "MindDataset",
    "MnistDataset",
    "NumpySlicesDataset",
    "OpError",
    "PKSampler",
    "PaddedDataset",
    "ParquetDataset",
    "Profile",
    "RandomDataset",
    "RandomSampler",
    "Sampler",
    "Schema",
    "SequentialSampler",
    "Shuffle",
    "SubsetRandomSampler",
    "SubsetSampler",
    "TFRecordDataset",
    "TextFileDataset",
    "VOCDataset",
    "WebDataset",
    "WeightedRandomSampler",
    "compare",
    "config",
    "connect",
    "deserialize",
    "mindrecord",
    "mix",
    "profile",
    "rng",
    "serialize",
    "show",
    "text",
    "transforms",
    "vision",
    "zip",
]
