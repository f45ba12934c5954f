"""The datasets whose samples are known: an image file, opened by Pillow as RGB and then transformed, and a label."""

import bisect
import copy
import sys
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import ConcatDataset, Subset

Item = Callable[[Any, int], tuple[Any, Any]]


def _listed(dataset: Any, index: int) -> tuple[Any, Any]:
    return dataset._image_files[index], dataset._labels[index]


def _paired(dataset: Any, index: int) -> tuple[Any, Any]:
    return dataset._samples[index]


# A sample's path and label, by the class whose `__getitem__` the dataset has.
_TORCHVISION: dict[str, Item] = {"DatasetFolder": lambda dataset, index: dataset.samples[index]}
_TORCHVISION |= dict.fromkeys(["DTD", "FGVCAircraft", "Flowers102", "Food101", "SUN397"], _listed)
_TORCHVISION |= dict.fromkeys(["Imagenette", "StanfordCars"], _paired)


class Unknown(Exception):
    """Something is not compiled. The message says why."""


def name_of(value: Any) -> str:
    """The module and name of a function or class."""
    return f"{getattr(value, '__module__', '')}.{getattr(value, '__qualname__', '')}"


def _of_timm(dataset: Any) -> Item:
    plain = (
        dataset.input_img_mode == "RGB" and not dataset.load_bytes and not getattr(dataset, "additional_features", 0)
    )
    if name_of(type(dataset.reader)) != "timm.data.readers.reader_image_folder.ReaderImageFolder" or not plain:
        raise Unknown("it does not read a folder of RGB images")
    return lambda dataset, index: dataset.reader.samples[index]


def item_of(dataset: Any) -> Item:
    """How to find a sample's path and label. Raises `Unknown`."""
    method = name_of(getattr(type(dataset), "__getitem__", None))
    module, owner, _ = f".{method}".rsplit(".", 2)
    if getattr(dataset, "__getitems__", None):
        raise Unknown("it has a __getitems__")
    if hasattr(type(dataset), "transform"):  # a property may give another for each sample
        raise Unknown("its class decides its transform")
    if method == "timm.data.dataset.ImageDataset.__getitem__":
        return _of_timm(dataset)
    if not module.startswith(".torchvision.datasets.") or owner not in _TORCHVISION:
        inherits = any(base.__name__ in _TORCHVISION for base in type(dataset).__mro__[1:])
        raise Unknown("it has a __getitem__ of its own" if inherits else "it is not ImageFolder or one of its kin")
    folder = sys.modules["torchvision.datasets.folder"]
    by_pillow = [
        folder.pil_loader,
        *[folder.default_loader] * (sys.modules["torchvision"].get_image_backend() == "PIL"),
    ]
    if getattr(dataset, "loader", None) not in by_pillow:
        raise Unknown("it has a loader of its own")
    return _TORCHVISION[owner]


def leaves(dataset: Any) -> Iterator[Any]:
    """The datasets inside any `Subset` and `ConcatDataset`."""
    if type(dataset) is Subset:
        yield from leaves(dataset.dataset)
    elif type(dataset) is ConcatDataset:
        for part in dataset.datasets:
            yield from leaves(part)
    else:
        yield dataset


def locate(dataset: Any, index: int) -> tuple[Any, int]:
    """The leaf that an index stands for, and the index there."""
    while True:
        if type(dataset) is Subset:
            dataset, index = dataset.dataset, dataset.indices[index]
        elif type(dataset) is ConcatDataset:
            if index < 0:
                raise IndexError(index)
            part = bisect.bisect_right(dataset.cumulative_sizes, index)
            dataset, index = dataset.datasets[part], index - (dataset.cumulative_sizes[part - 1] if part else 0)
        else:
            return dataset, index


def with_leaves(dataset: Any, change: Callable[[Any], Any]) -> Any:
    """A dataset like this one, over other leaves."""
    if type(dataset) is Subset:
        (made := copy.copy(dataset)).dataset = with_leaves(dataset.dataset, change)
    elif type(dataset) is ConcatDataset:
        (made := copy.copy(dataset)).datasets = [with_leaves(part, change) for part in dataset.datasets]
    else:
        made = change(dataset)
    return made
