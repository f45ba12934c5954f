"""`mindspore.dataset.samplers`."""

from collections.abc import Sized
from typing import Any

from feedline import samplers as _plain
from feedline.mindspore._adapter.classes import subclass
from feedline.samplers import *  # noqa: F403
from feedline.samplers import __all__ as __all__


class Sampler(_plain.Sampler):  # type: ignore[no-redef]
    """The base class for samplers of your own. If it has `__len__`, an epoch ends after that many indices."""

    def get_num_samples(self) -> int | None:
        return self._most() or super().get_num_samples()

    def _most(self) -> int | None:
        return self.num_samples or (len(self) if isinstance(self, Sized) else None)


class _Counted:
    def get_num_samples(self: Any) -> int | None:
        """The least `num_samples` of this sampler and its children, or of indices that they hold."""
        limits = [self.num_samples, self.child_sampler.get_num_samples() if self.child_sampler else None]
        limits += [len(self.indices)] if isinstance(self, _plain.SubsetSampler) else []
        return min((limit for limit in limits if limit is not None), default=None)


for _name in "Distributed", "PK", "Random", "Sequential", "Subset", "SubsetRandom", "WeightedRandom":
    _kind = getattr(_plain, f"{_name}Sampler")
    globals()[_kind.__name__] = subclass(_kind, __name__, (_Counted, _kind))
