"""What `iter` gives for a `DataLoader`."""

from typing import Any, Self

from torch.utils.data import IterableDataset

from feedline.torch import loops, pipelines, trainers
from feedline.torch.state import Progress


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

    def __init__(self, loader: Any) -> None:
        self._progress = loader._latest = Progress()
        self._loader, self._just_resumed = loader, False
        self._is_iterable = isinstance(loader.dataset, IterableDataset)
        self._lags, self._round = self._is_iterable and trainers.caller_reads_ahead(), loader._trainer.round
        if loader.num_workers and loader._loaded is None:
            self._begin()

    def _begin(self) -> None:
        loader, progress, saved = self._loader, self._progress, None
        if (loaded := loader._loaded) is not None:
            saved, progress.exhausted = loaded.use(loader)
        if not progress.exhausted:
            epoch = loader._epoch
            progress.begin(loader, _loop_class(loader)(loader, saved), epoch)
        loader._latest, loader._loaded, self._just_resumed = progress, None, saved is not None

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
        try:
            return outcome.taken()
        finally:
            del outcome  # its exception's traceback would keep this iterator and its workers alive

    def __del__(self) -> None:
        if (loop := self._progress.loop) is not None:
            loop.close(wait=False)
