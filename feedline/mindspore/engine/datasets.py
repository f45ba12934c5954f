"""`mindspore.dataset.engine.datasets`, which here has the sources too: a subclass of each of feedline's datasets."""

import functools
from types import ModuleType
from typing import Any

import feedline
from feedline.api import dataset as _plain
from feedline.api.sources import python as _python
from feedline.api.sources.image_folder import decoding
from feedline.engine import datasets as _bases
from feedline.mindspore._adapter.classes import as_kind, guarded, subclass
from feedline.mindspore._adapter.datasets import COUNTERPARTS, Dataset, TransferDataset, adapted
from feedline.mindspore._adapter.functions import SourceReader
from feedline.ops.ordering.samplers import IterableSampler, IterSampler


class SourceDataset(_plain.SourceDataset, Dataset):
    """A dataset whose rows a sampler picks."""

    __getitem__ = guarded("__getitem__", _plain.SourceDataset.__getitem__)


class GeneratorDataset(_python.GeneratorDataset, SourceDataset):
    __doc__ = _python.GeneratorDataset.__doc__

    @functools.partial(guarded, "GeneratorDataset")
    @functools.wraps(_python.GeneratorDataset.__init__)
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._op = self._op.replace(reader=as_kind(self._op.reader, SourceReader))  # type: ignore[attr-defined]
        self._batching = list(map(adapted, self._batching))
        if type(self._sampler) is IterableSampler:
            self._sampler = self._first_sampler = as_kind(self._sampler, IterSampler)

    def _indexes(self, dataset: _plain.Dataset, sampled: bool) -> bool:
        """MindSpore can index only these two kinds, and so shuffles them by default."""
        kinds = _python.GeneratorDataset, _python.NumpySlicesDataset, feedline.MindDataset
        return super()._indexes(dataset, sampled or isinstance(dataset, kinds))


class VOCDataset(feedline.VOCDataset, SourceDataset):
    """`feedline.VOCDataset`, but with `decode=True` a `target` is its RGB colours."""

    @functools.partial(guarded, "VOCDataset")
    @functools.wraps(feedline.VOCDataset.__init__)
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._decode = [op.replace(steps=decoding().steps) for op in self._decode]


def _counterparts(plain: ModuleType, module: str) -> dict[str, type]:
    """The adapter's class for each dataset in one of feedline's modules. New ones are made for `module` to hold."""
    classes = {name: one for name, one in vars(plain).items() if isinstance(one, type)}
    kinds = {name: one for name, one in classes.items() if issubclass(one, _plain.Dataset)}
    for kind in set(kinds.values()) - COUNTERPARTS.keys():
        base = SourceDataset if issubclass(kind, _plain.SourceDataset) else Dataset
        COUNTERPARTS[kind] = subclass(kind, module, (kind, base))
    return {name: COUNTERPARTS[kind] for name, kind in kinds.items()}


COUNTERPARTS[_plain.Dataset] = Dataset
COUNTERPARTS.update({kind.__bases__[0]: kind for kind in (SourceDataset, GeneratorDataset, VOCDataset)})
_classes = _counterparts(_plain, __name__) | _counterparts(_bases, __name__) | _counterparts(feedline, __name__)
globals().update(_classes)

__all__ = ["TransferDataset"]
__all__ += list(_classes)
