"""Fast, exactly repeatable training batches from files, with the API of `mindspore.dataset`."""

import importlib
from typing import Any

from feedline import callback, config, debug, engine, extend, mindrecord, samplers, text, transforms, utils, vision
from feedline.api.cache import DatasetCache
from feedline.api.combined import mix, zip
from feedline.api.dataset import Dataset
from feedline.api.pipeline_json.functions import compare, deserialize, serialize, show
from feedline.api.results import BatchDataset, RepeatDataset
from feedline.api.sources.annotated import CocoDataset, ManifestDataset, VOCDataset
from feedline.api.sources.image_folder import ImageFolderDataset
from feedline.api.sources.mind import MindDataset
from feedline.api.sources.per_file import ImageTableDataset
from feedline.api.sources.public import CelebADataset, CityscapesDataset, CLUEDataset
from feedline.api.sources.python import (
    FakeImageDataset,
    GeneratorDataset,
    NumpySlicesDataset,
    PaddedDataset,
    RandomDataset,
)
from feedline.api.sources.small_images import Cifar10Dataset, Cifar100Dataset, FashionMnistDataset, MnistDataset
from feedline.api.sources.tables import ArrowDataset, ParquetDataset
from feedline.api.sources.text_files import CSVDataset, JsonLinesDataset, TextFileDataset
from feedline.api.sources.tfrecord import TFRecordDataset
from feedline.api.sources.webdataset import WebDataset
from feedline.blocks.keys import rng
from feedline.common.errors import OpError
from feedline.common.settings import ErrorSamplesMode
from feedline.common.version import VERSION
from feedline.loader.connection import connect
from feedline.ops.batching.batch import BatchInfo
from feedline.ops.callbacks import DSCallback, WaitedDSCallback
from feedline.ops.ordering.samplers import (
    DistributedSampler,
    IterSampler,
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
from feedline.profiling import Profile, profile
from feedline.storage.places import StorePath

__version__ = VERSION
__all__ = [
    "ArrowDataset",
    "BatchDataset",
    "BatchInfo",
    "CLUEDataset",
    "CSVDataset",
    "CelebADataset",
    "Cifar10Dataset",
    "Cifar100Dataset",
    "CityscapesDataset",
    "CocoDataset",
    "DSCallback",
    "Dataset",
    "DatasetCache",
    "DistributedSampler",
    "ErrorSamplesMode",
    "FakeImageDataset",
    "FashionMnistDataset",
    "GeneratorDataset",
    "ImageFolderDataset",
    "ImageTableDataset",
    "IterSampler",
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
    "RepeatDataset",
    "Sampler",
    "Schema",
    "SequentialSampler",
    "Shuffle",
    "StorePath",
    "SubsetRandomSampler",
    "SubsetSampler",
    "TFRecordDataset",
    "TextFileDataset",
    "VOCDataset",
    "WaitedDSCallback",
    "WebDataset",
    "WeightedRandomSampler",
    "callback",
    "compare",
    "config",
    "connect",
    "debug",
    "deserialize",
    "engine",
    "extend",
    "mindrecord",
    "mix",
    "profile",
    "rng",
    "samplers",
    "serialize",
    "show",
    "text",
    "transforms",
    "utils",
    "vision",
    "zip",
]


def __getattr__(name: str) -> Any:
    """These modules load on first use, so that `import feedline` stays quick."""
    if name in ("audio", "dataloader", "mindspore", "video"):
        return importlib.import_module(f"feedline.{name}")
    raise AttributeError(f"module 'feedline' has no attribute {name!r}")
