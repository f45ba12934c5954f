"""`MnistDataset`, `FashionMnistDataset`, `Cifar10Dataset` and `Cifar100Dataset`."""

import functools
from collections.abc import Callable
from typing import Literal

from feedline.api.cache import DatasetCache
from feedline.api.dataset import SourceDataset
from feedline.api.pipeline import recorded
from feedline.api.sources.arguments import SamplerLike, choose_sampler
from feedline.common.checks import Count, PathLike, Positive
from feedline.ops.formats.small_images import Part, SmallImages, load_cifar, load_mnist
from feedline.storage.paths import Location, find_folder


def _constructor(name: str, labels: list[str], load: Callable[[Location, str], list[Part]]) -> Callable[..., None]:
    def __init__(
        self: SourceDataset,
        dataset_dir: PathLike,
        usage: Literal["train", "test", "all"] | None = None,
        num_samples: Count | None = None,
        num_parallel_workers: Positive | None = None,
        shuffle: bool | None = None,
        sampler: SamplerLike | None = None,
        num_shards: Positive | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
    ) -> None:
        op = SmallImages(
            name, ["image", *labels], functools.partial(load, find_folder(name, dataset_dir), usage or "all")
        )
        chosen = choose_sampler(name, sampler, shuffle, num_samples, num_shards, shard_id)
        SourceDataset.__init__(self, op, chosen, num_parallel_workers, cache=cache)

    __init__.__qualname__ = f"{name}.__init__"
    return recorded(__init__)


class MnistDataset(SourceDataset):
    """MNIST's IDX files, gzipped or not: `image` (28, 28, 1) and `label` (uint32). Test rows come before the others."""

    __init__ = _constructor("MnistDataset", ["label"], load_mnist)


class FashionMnistDataset(SourceDataset):
    """Fashion-MNIST, which has the files and the columns of `MnistDataset`."""

    __init__ = _constructor("FashionMnistDataset", ["label"], load_mnist)


class Cifar10Dataset(SourceDataset):
    """The binary version of CIFAR-10: `image` (32, 32, 3) and `label` (uint32)."""

    __init__ = _constructor("Cifar10Dataset", ["label"], functools.partial(load_cifar, classes=(10,)))


class Cifar100Dataset(SourceDataset):
    """The binary version of CIFAR-100: `image` (32, 32, 3), `coarse_label` and `fine_label` (uint32)."""

    __init__ = _constructor(
        "Cifar100Dataset", ["coarse_label", "fine_label"], functools.partial(load_cifar, classes=(20, 100))
    )
