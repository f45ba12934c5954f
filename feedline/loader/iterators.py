"""The iterators that a dataset makes."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from feedline.actors.reader import Reader
from feedline.blocks.values import as_tensor
from feedline.common.errors import BadRow, OpError
from feedline.ops.base import ENDLESS

if TYPE_CHECKING:
    from feedline.api.dataset import Dataset


class Iterator:
    """Gives a dataset's rows. Each `for` loop is one epoch; after a `break`, the next loop continues it."""

    def __init__(self, dataset: "Dataset", reader: Reader, num_epochs: int, output_numpy: bool, as_dict: bool) -> None:
        self._dataset, self._reader = dataset, reader
        self._names = reader.assembler.names
        self._output_numpy, self._as_dict = output_numpy, as_dict
        self._left = ENDLESS if num_epochs == -1 else num_epochs
        # User code may expect changes between epochs, so it runs ahead only into epochs that were asked for.
        self._ahead = num_epochs > 1 or not reader.plan.calls_user
        self._closed = self._begun = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        reader = self._reader
        if not self._begun:
            self._begin_epoch()
        row = reader.next_row()
        if row is None:
            self._end_epoch()
            raise StopIteration
        if not self._output_numpy:
            row = list(map(as_tensor, row))
        return dict(zip(self._names, row)) if self._as_dict else row

    def _begin_epoch(self) -> None:
        if self._closed:
            raise OpError("This iterator is closed.")
        if self._left <= 0:
            raise OpError("This iterator has given all its epochs. Pass a larger num_epochs, or -1 for no limit.")
        self._begun = True
        self._reader.last_epoch = self._reader.epoch + (self._ahead and self._left > 1)
        self._dataset._epochs.begin(self._reader)

    def _end_epoch(self) -> None:
        self._begun = False
        self._left -= 1
        self._dataset._epochs.reach(self._reader.epoch)
        if not self._left:
            self._reader.close()

    def get_col_names(self) -> Sequence[str]:
        return list(self._names)

    def state_dict(self) -> dict[str, Any]:
        """Where this iterator is, as a small JSON value. Rows that are only prefetched count as unread."""
        return copy.deepcopy(self._reader.state())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Carry on from a state of the same pipeline. The worker count, batch size and world size may differ."""
        self._reader.load(state)
        self._begun = False

    @property
    def bad_rows(self) -> list[BadRow]:
        """The rows skipped or replaced so far, each with `epoch`, `op`, `origin` and `cause`."""
        return self._reader.bad_rows

    def close(self) -> None:
        """Stop the work and free the workers. Dropping the iterator does the same."""
        self._closed, self._begun = True, False
        self._reader.close()

    stop = release = close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Loop(Iterator):
    """`iter(dataset)`: one epoch. A pipeline without user code works on into the next, for the next loop to take up."""

    def __init__(self, dataset: "Dataset", reader: Reader) -> None:
        super().__init__(dataset, reader, -1, False, False)
        self._keeps = not reader.plan.calls_user and not any(op.user_code for op in reader.plan.ops)
        self._ahead = self._keeps
        self._final: tuple[dict[str, Any], list[BadRow]] | None = None

    def __next__(self) -> Any:
        if self._final is not None:
            raise StopIteration
        return super().__next__()

    def _end_epoch(self) -> None:
        super()._end_epoch()
        self._final = self.state_dict(), self.bad_rows
        if self._keeps:
            self._dataset._epochs.park(self._reader)
        else:
            self._reader.close()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() if self._final is None else copy.deepcopy(self._final[0])

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self._final is not None:
            self._reader, self._final = self._dataset._reader(), None
        super().load_state_dict(state)

    @property
    def bad_rows(self) -> list[BadRow]:
        return super().bad_rows if self._final is None else self._final[1]

    def close(self) -> None:
        if self._final is None:
            super().close()

    stop = release = close
