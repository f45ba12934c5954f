"""What `iter` gives for a `DataLoader`."""

from typing import Any, Self

from torch.utils.data import IterableDataset

from feedline.torch import loops, pipelines, trainers
from feedline.torch.compiler.program import only_seeds
from feedline.torch.state import KEY, Progress


def _check_arguments(loader: Any) -> None:
    """Trainers set some of these after they have made the loader."""
    if loader.offload is not None and isinstance(loader.dataset, pipelines.Rows | IterableDataset):
        raise ValueError("DataLoader: offload is for torchvision's datasets. For a pipeline, use its to_device.")
    if not isinstance(loader.dataset, pipelines.Rows):
        if loader.timeout and not loader.num_workers:
            raise ValueError("DataLoader: a timeout needs num_workers above 0.")
    elif not only_seeds(loader.worker_init_fn):
        raise ValueError("DataLoader: a pipeline has workers of its own, which call no worker_init_fn.")


def _loop_class(loader: Any) -> Any:
    if isinstance(loader.dataset, pipelines.StreamedRows):
        return loops.Streamed
    if not isinstance(loader.dataset, IterableDataset):
        return loops.Sampled
    return loops.IteratedInWorkers if loader.num_workers else loops.IteratedHere


class Iterator:
    """One loop. With workers it begins at once, as PyTorch's does. Without, or to resume, it waits for a `next`.

    Lightning makes its iterator before it sets the epoch that it resumes, and may then make another in its place.
    """

    _progress = Progress()  # for `__del__`, if `__init__` raises

    def __init__(self, loader: Any) -> None:
        if KEY in (state := trainers.state_left_by_lightning(loader) or {}):
            loader.load_state_dict(state | {"ended": True, "loop": None})
        self._progress = loader._latest = Progress()
        self._loader, self._just_resumed = loader, False
        _check_arguments(loader)
        self._is_iterable = isinstance(loader.dataset, IterableDataset)
        self._lags, self._round = self._is_iterable and trainers.lightning_reads_ahead(), loader._trainer.round
        if loader.num_workers and loader._loaded is None:
            self._begin()

    def _begin(self) -> None:
        loader, progress, saved = self._loader, self._progress, None
        if (loaded := loader._loaded) is not None:
            saved, progress.exhausted = loaded.use(loader)
        if not progress.exhausted:
            epoch = loader._epoch
            progress.begin(loader, _loop_class(loader)(loader, saved), epoch)
        loader._latest, loader._loaded, self._just_resumed = progress, None, bool(saved and saved["position"])

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        progress = self._progress
        if progress.loop is None and not progress.exhausted:
            self._begin()
        if progress.exhausted or (loop := progress.loop) is None:
            raise StopIteration
        if self._lags or (self._round > 1 and not loop.position % self._round):
            progress.earlier = None
            progress.earlier = progress.state(self._loader)
        outcome, just_resumed, self._just_resumed = loop.take(), self._just_resumed, False
        if outcome is None:
            loop.close(wait=True)
            if just_resumed and self._is_iterable:  # the state did not know that its epoch was over
                progress.loop = None
                return next(self)
            progress.exhausted = True
            raise StopIteration
        if self._round > 1 and not loop.position % self._round:
            progress.earlier = None
        if outcome.error is not None:
            raise outcome.error
        return outcome.batch

    def __del__(self) -> None:
        if (loop := self._progress.loop) is not None:
            loop.close(wait=False)
