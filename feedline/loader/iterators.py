"""The loaders that are iterators: `create_tuple_iterator`, `create_dict_iterator` and `for` on a dataset."""

from typing import Any, Self

from feedline.actors.assembler import Row
from feedline.actors.reader import Reader
from feedline.blocks.values import as_tensor
from feedline.common.errors import BadRow, OpError
from feedline.loader.loader import Loader, Origin
from feedline.ops.positions import ENDLESS


class Iterator(Loader):
    """Gives a dataset's rows. Each `for` loop is one epoch; after a `break`, the next loop continues it."""

    __len__ = None  # type: ignore[assignment]  # `list(iterator)` would ask, and counting may run the pipeline

    def __init__(
        self, reader: Reader, origin: Origin, num_epochs: int = -1, output_numpy: bool = False, as_dict: bool = False
    ) -> None:
        super().__init__(reader, origin)
        self._reader, self._output_numpy, self._as_dict = reader, output_numpy, as_dict
        self._progress.epochs_left = ENDLESS if num_epochs == -1 else num_epochs
        self._closed = False

    def __iter__(self) -> Self:
        self._follow_dataset()
        return self

    def __next__(self) -> Any:
        if self._closed:
            raise OpError("This iterator is closed.")
        if not self._progress.epochs_left:
            raise OpError("This iterator has given all its epochs. Pass a larger num_epochs, or -1 for no limit.")
        if (row := self._next_row()) is None:
            raise StopIteration
        if not self._output_numpy:
            row = list(map(as_tensor, row))
        return dict(zip(self._reader.names, row)) if self._as_dict else row

    @property
    def bad_rows(self) -> list[BadRow]:
        """The rows skipped or replaced so far, each with `epoch`, `op`, `origin` and `cause`."""
        return self._reader.bad_rows

    def close(self) -> None:
        """Stop the work and free the workers. Dropping the iterator does the same."""
        self._closed = True
        super().close()

    stop = release = close


class Loop(Iterator):
    """`iter(dataset)`: one epoch. If its run may cross into the next, the dataset keeps that for its next loop."""

    _over = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._over:
            raise StopIteration
        return super().__next__()

    def _end_epoch(self) -> Row | None:
        if (row := super()._end_epoch()) is None and not self._over:
            self._over = True
            if self._reader.crosses_epochs:
                self._origin.epochs.keep(self._reader)
            self._reader.close()
        return row

    def _moved(self, resumed: bool) -> None:
        super()._moved(resumed)
        self._over = False
