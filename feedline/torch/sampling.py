"""A loader's samplers: the epoch that they were given, the generators behind their order, and calling them."""

import array
import zlib
from collections.abc import Iterator
from typing import Any

from feedline.torch import generators, parcels
from feedline.torch.fetching import END
from feedline.torch.generators import GLOBAL, Stateful

_INNER = ("batch_sampler", "sampler", "_sampler")  # where the wrappers of PyTorch and of trainers keep a sampler
_INDIFFERENT = ("builtins", "torch.utils.data.", "accelerate.", "feedline.")


class Samplers:
    """A sampler and those that it wraps, outermost first."""

    def __init__(self, outermost: Any) -> None:
        self.all = [outermost]
        for sampler in self.all:
            for inner in map(getattr(sampler, "__dict__", {}).get, _INNER):
                if inner is not None and all(inner is not known for known in self.all):
                    self.all.append(inner)

    @property
    def follow_training(self) -> bool:
        """Whether what they give may depend on what the loop has done so far. That of PyTorch's own does not."""
        return any(isinstance(one, Iterator) or not type(one).__module__.startswith(_INDIFFERENT) for one in self.all)

    def _with_epochs(self) -> list[Any]:
        return [sampler for sampler in self.all if callable(getattr(sampler, "set_epoch", None))]

    @property
    def epoch(self) -> int | None:
        epochs = (getattr(sampler, "epoch", None) for sampler in self._with_epochs())
        return next((epoch for epoch in epochs if type(epoch) is int), None)

    def set_epoch(self, epoch: int) -> None:
        for sampler in self._with_epochs():
            sampler.set_epoch(epoch)

    def generators(self) -> dict[str, Stateful]:
        """Their own random generators and states, by names that are the same in a new process."""
        found = {}
        for depth, sampler in enumerate(self.all):
            found[f"{depth}"] = generators.by_state_dict(sampler)
            for name, value in getattr(sampler, "__dict__", {}).items():
                found[f"{depth}.{name}"] = generators.stateful(value)
        return {name: one for name, one in found.items() if one is not None}


def checksum(indices: Any) -> int:
    """32 bits from what a sampler gave for one batch."""
    if isinstance(indices, list | tuple):
        try:
            return zlib.crc32(array.array("q", indices))
        except (TypeError, OverflowError):
            pass
    return parcels.checksum(indices)


class Order:
    """One epoch of a sampler. Making it draws from the global generator what PyTorch's loader would, in that order.

    `began` holds the states of the generators that the order comes from. Putting those back repeats it.
    """

    def __init__(self, sampler: Any, own: dict[str, Stateful], generator: Any) -> None:
        before = generators.states_of(GLOBAL)
        self.began = generators.states_of(own)
        self._sampler, self._indices = sampler, iter(sampler)
        self.seed = generators.draw_seed(generator)
        self._first = [self._pull()]
        self.began |= {name: state for name, state in before.items() if state != GLOBAL[name].get()}

    def _pull(self) -> Any:
        indices = next(self._indices, END)
        return indices.copy() if type(indices) is list else indices  # a sampler may fill one list again and again

    def next(self) -> Any:
        """The indices of the next batch, or `END`."""
        return self._first.pop() if self._first else self._pull()

    @property
    def length(self) -> int | None:
        try:
            return len(self._sampler)
        except (TypeError, NotImplementedError, OverflowError):
            return None
