"""What a loader has to know of the trainer that holds it.

Lightning rebuilds a loader as its own class, but does not tell it how far training has come, so that is read from the
callers of `iter`.

accelerate, and with it Hugging Face's `Trainer`, builds PyTorch's class from a loader's attributes, and offers no hook.
So one of those attributes is a `Mark`, and accelerate's `DataLoaderAdapter` is wrapped to build feedline's class where
it is given one. Other loaders pass through untouched.
"""

import functools
import sys
import weakref
from typing import Any

from feedline.blocks import keys
from feedline.torch import generators


class Mark(str):
    """A loader's `pin_memory_device`, which accelerate copies to each loader that it makes from that one."""

    build: Any  # the loader's class, with its `compile`
    seed: int | None = None  # once accelerate has prepared it


class Trainer:
    """A loop of the user's own, or one that asks nothing special."""

    counts_epochs = False
    epoch: int | None = None
    skipped = 0  # the batches of the epoch that come before the sampler's first
    round = 1  # how many batches it takes for one step of all ranks

    def seed(self, drawn: int) -> int:
        """That of a new epoch, given the number that was drawn for it."""
        return drawn


class Accelerate(Trainer):
    """It resumes by building another loader, which skips batches, and only then restores the global generator.

    So an epoch's seed is not the one drawn for it, but follows from the epoch and from one that was drawn in `prepare`.
    """

    counts_epochs = True

    def __init__(self, adapter: Any, mark: Mark, sampler: Any) -> None:
        self._adapter, self._mark = weakref.ref(adapter), mark
        self._last, self._repeats = -1, 0  # it counts only the epochs that are read to their end
        self.skipped = getattr(sampler, "skip_batches", 0)

    @property
    def epoch(self) -> int | None:
        return getattr(self._adapter(), "iteration", None)

    @epoch.setter
    def epoch(self, epoch: int | None) -> None:
        self._adapter().iteration = epoch  # type: ignore[union-attr]

    @property
    def round(self) -> int:  # type: ignore[override]
        adapter = getattr(self._adapter(), "__dict__", {})
        return adapter["state"].num_processes if adapter.get("split_batches") is False else 1  # rank 0 reads for all

    def seed(self, drawn: int) -> int:
        if (epoch := self.epoch) is None or self._mark.seed is None:
            return drawn
        self._last, self._repeats = epoch, self._repeats + 1 if epoch == self._last else 0
        return keys.derive(self._mark.seed, epoch, self._repeats) >> 2


def _adopting(original: Any) -> Any:
    @functools.wraps(original)
    def init(
        adapter: Any, dataset: Any, use_stateful_dataloader: bool = False, batch_sampler: Any = None, **kwargs: Any
    ) -> None:
        if not isinstance(given := kwargs.get("pin_memory_device"), Mark):
            return original(adapter, dataset, use_stateful_dataloader, batch_sampler, **kwargs)
        loader = given.build(dataset, batch_sampler=batch_sampler, **kwargs)
        loader.pin_memory_device.seed = generators.draw_seed(None) if given.seed is None else given.seed
        loader._held_by(Accelerate(adapter, loader.pin_memory_device, loader._index_sampler))
        adapter.use_stateful_dataloader, adapter.base_dataloader = use_stateful_dataloader, loader
        adapter.dl_state_dict = loader.state_dict()

    init.adopts = True  # type: ignore[attr-defined]
    return init


def prepare_accelerate() -> None:
    """Call it before a `Mark` is handed out."""
    adapter = getattr(sys.modules.get("accelerate.data_loader"), "DataLoaderAdapter", None)
    if adapter is not None and not hasattr(adapter.__init__, "adopts"):
        adapter.__init__ = _adopting(adapter.__init__)


def _calling(method: str) -> Any:
    """The object whose method of this qualified name is among the callers, or None."""
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code.co_qualname != method:
        frame = frame.f_back
    return None if frame is None else frame.f_locals["self"]


def lightning_reads_ahead() -> bool:
    """Within `iter`: whether this is Lightning's loop over a loader without a length, which is one batch ahead."""
    fetcher = _calling("_PrefetchDataFetcher.__iter__")
    return fetcher is not None and fetcher.length is None and fetcher.prefetch_batches == 1


def state_left_by_lightning(loader: Any) -> dict[str, Any] | None:
    """Within `iter`, once: the loader's state in a checkpoint from an epoch's end, which Lightning does not load.

    Without it the generators would stand where they did before the first epoch, and repeat that.
    """
    loop = _calling("_FitLoop.setup_data")
    if states := getattr(loop, "_combined_loader_states_to_load", None):
        saving = [one for one in loop._combined_loader.flattened if generators.by_state_dict(one)]
        for index, (one, state) in enumerate(zip(saving, states)):
            if one is loader and state:
                states[index] = {}
                return state
    return None
