"""`mindspore.dataset.dataloader`: `feedline.dataloader` with `mindspore.Tensor`."""

from collections.abc import Sequence
from typing import Any

from feedline import dataloader as _plain
from feedline.api.dataloader.collate import collate, convert
from feedline.dataloader import *  # noqa: F403
from feedline.dataloader import __all__ as __all__
from feedline.mindspore._adapter.iterators import as_tensor


class DataLoader(_plain.DataLoader):  # type: ignore[no-redef]
    __doc__ = _plain.DataLoader.__doc__
    _tensor = staticmethod(as_tensor)


def default_collate(batch: Sequence[Any]) -> Any:  # type: ignore[no-redef]
    """Stack numbers and arrays into tensors. Dicts and sequences are collated item by item."""
    return collate(batch, as_tensor)


def default_convert(data: Any) -> Any:  # type: ignore[no-redef]
    """Make a tensor of each NumPy array or scalar of numbers, within dicts and sequences too."""
    return convert(data, as_tensor)
