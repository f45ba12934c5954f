"""What a loader reads from: a pipeline of its own, or its share of a served one, with or without a device between."""

from typing import Protocol

from feedline.actors.assembler import Assembler, Row
from feedline.actors.state import State
from feedline.ops.meter import Span
from feedline.ops.tail import Tail


class Feed(Protocol):
    """Batches from a state on, epoch after epoch. Whatever it has worked ahead never shows in its state."""

    @property
    def names(self) -> list[str]: ...

    @property
    def epoch(self) -> int:
        """That of the next `next_row`."""

    @property
    def position(self) -> int: ...

    def work_up_to(self, last_epoch: int) -> None:
        """Work ahead no further than the end of this epoch. A later one can still be asked for."""

    def next_row(self) -> Row | None:
        """The next row, or None once at the end of each epoch. After an error, the same row is tried again."""

    def state(self) -> State:
        """The state after the last row returned. The caller must not change it."""

    def seek(self, state: State | list[State]) -> None:
        """Move to a state, or to this rank's part of what those of all ranks leave.

        One of another pipeline raises `ValueError`, and changes nothing.
        """

    def seek_epoch(self, epoch: int) -> None:
        """Move to the start of an epoch."""

    def close(self) -> None:
        """Stop working ahead, and free what that held. Reading again carries on from the same row."""


class ReadAheadFeed(Feed, Protocol):
    """A feed that another thread can read on the trainer's behalf."""

    @property
    def tail(self) -> Tail: ...

    @property
    def crosses_epochs(self) -> bool:
        """Whether it may be read into an epoch that the trainer has not begun."""

    def attach(self, assembler: Assembler, device: str) -> None:
        """From now on, make rows with this assembler, for this device."""

    def start(self) -> object:
        """Begin to work on the present epoch. Called on the trainer's thread."""

    def drain_spans(self) -> list[Span]:
        """What the profiler is to hear of the rows since the last call."""

    def took(self, rows: int, waited: float, spans: list[Span]) -> None:
        """The trainer is about to get a row, or with 0 an epoch's end. It does not if this raises."""

    def interrupt(self) -> None:
        """From any thread: make `next_row` return or raise soon. It does not block."""
