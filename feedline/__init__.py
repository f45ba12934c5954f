"""Fast, exactly repeatable training batches from files, with the API of `mindspore.dataset`."""

__version__ = "0.1.0"

from feedline import config as config
from feedline import mindrecord as mindrecord
from feedline import text as text
from feedline import transforms as transforms
from feedline import vision as vision
from feedline.cache import DatasetCache as DatasetCache
from feedline.dataset import Dataset as Dataset
from feedline.datasets.annotated import *  # noqa: F403
from feedline.datasets.combined import mix as mix
from feedline.datasets.combined import zip as zip
from feedline.datasets.image_folder import ImageFolderDataset as ImageFolderDataset
from feedline.datasets.python import FakeImageDataset as FakeImageDataset
from feedline.datasets.python import GeneratorDataset as GeneratorDataset
from feedline.datasets.python import NumpySlicesDataset as NumpySlicesDataset
from feedline.datasets.python import PaddedDataset as PaddedDataset
from feedline.datasets.python import RandomDataset as RandomDataset
from feedline.datasets.records import *  # noqa: F403
from feedline.device import *  # noqa: F403
from feedline.ops.batch import BatchInfo as BatchInfo
from feedline.ops.callbacks import DSCallback as DSCallback
from feedline.ops.errors import OpError as OpError
from feedline.ops.keys import rng as rng
from feedline.ops.samplers import DistributedSampler as DistributedSampler
from feedline.ops.samplers import PKSampler as PKSampler
from feedline.ops.samplers import RandomSampler as RandomSampler
from feedline.ops.samplers import Sampler as Sampler
from feedline.ops.samplers import SequentialSampler as SequentialSampler
from feedline.ops.samplers import Shuffle as Shuffle
from feedline.ops.samplers import SubsetRandomSampler as SubsetRandomSampler
from feedline.ops.samplers import SubsetSampler as SubsetSampler
from feedline.ops.samplers import WeightedRandomSampler as WeightedRandomSampler
from feedline.ops.schema import Schema as Schema
from feedline.ops.settings import ErrorSamplesMode as ErrorSamplesMode
from feedline.pipeline_json import *  # noqa: F403
from feedline.profiling import *  # noqa: F403
