"""The one class that hands batches to a trainer, and the rules for epochs that all its adapters share."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from feedline.actors.assembler import Row
from feedline.actors.feed import Feed
from feedline.actors.state import State
from feedline.common import settings
from feedline.common.checks import Count, checked
from feedline.common.errors import OpError, warn_once
from feedline.loader.epochs import EpochCounter
from feedline.loader.torch_workers import check_dataloader_worker
from feedline.ops.base import Op
from feedline.ops.positions import ENDLESS

_MOST_LOOKS = 2  # in a row, before a warning


class Origin(NamedTuple):
    """What a loader knows of the dataset that it reads."""

    size: Callable[[], int]
    epochs: EpochCounter
    ops: list[Op]
    seed: Callable[[], int]  # that of the feed, which a loaded state changes
    sharded: bool = False

    @property
    def shuffles(self) -> bool:
        return any(op.shuffles for op in self.ops)

    @property
    def streamed(self) -> bool:
        """Whether its size is known only by running it."""
        return not all(op.one_to_one for op in self.ops)


@dataclass
class Progress:
    """How far the trainer has come. A connection and its `to_device` share one."""

    loops: int = 0  # begun so far
    epochs_left: int = ENDLESS
    # The epoch that the trainer is in, from its first `next` until it has seen the end.
    epoch: int | None = None
    taken: int = 0  # batches
    unfinished: bool = False  # stays True if its loop is left early
    began_at: State | None = None  # if that was not the epoch's start
    # Until the next epoch begins:
    moved: bool = True  # the feed is new, or was sent somewhere
    resumed: bool = False  # it stands where a state or an initial step put it
    may_be_at_end: bool = False  # that state may have been saved after its epoch's last batch
    nothing_left: bool = False  # `set_epoch` has asked for the epoch that such a state had finished
    chosen_at: int = 0  # the tick of the latest `set_epoch` or state, which outdates earlier calls on the dataset
    epoch_was_set: bool = False
    holds_init_step: bool = False  # the dataset keeps its initial step until this loader has done more than look


class Loader:
    """Batches, each a list with a value per column. Every `for` loop is one epoch, and after a `break` a new one.

    Keep it for the whole run: a pipeline of built-in ops works ahead across the ends of epochs. One that reads your
    own functions, objects or arrays starts on an epoch only when its loop does.
    """

    def __init__(self, feed: Feed, origin: Origin, progress: Progress | None = None) -> None:
        check_dataloader_worker(origin.epochs, origin.ops, origin.sharded)
        self._feed, self._origin = feed, origin
        chosen, stepped = origin.epochs.chosen, origin.epochs.init_step > 0
        self._progress = progress or Progress(resumed=stepped, chosen_at=chosen.tick, epoch_was_set=chosen.tick > 0)
        if self._looks_are_free:
            self._progress.holds_init_step = stepped
        else:
            origin.epochs.init_step = 0
        if not feed.position and (begun := origin.epochs.begun_earlier(feed.epoch)):
            feed.seek(begun)

    def __len__(self) -> int:
        return self._origin.size()

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        progress = self._progress
        progress.loops = loop = progress.loops + 1
        self._begin_loop()
        while (row := self._next_row()) is not None:
            yield row
            del row
            if progress.loops != loop:
                raise OpError("This loop is over: its loader was closed, or another loop has begun on it.")

    def get_col_names(self) -> list[str]:
        return list(self._feed.names)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that you took, as a small JSON value. Any loader of the pipeline loads it."""
        return copy.deepcopy(self._feed.state())

    def load_state_dict(self, state: dict[str, Any] | Sequence[dict[str, Any]]) -> None:
        """Carry on from a state of the same pipeline. The worker count, batch size, rank and world size may differ.

        Behind a filter or `pack`, a change of world size needs a list with the state of every earlier rank, and the
        same list on each new one. Each unread row and token then comes once.
        """
        self._seek(copy.deepcopy(list(state) if isinstance(state, list | tuple) else state))  # type: ignore[arg-type]
        progress = self._progress
        progress.may_be_at_end, progress.unfinished = self._feed.position > 0, False
        progress.chosen_at = settings.tick()

    @checked
    def set_epoch(self, epoch: Count) -> None:
        """Make the next loop this epoch. Later loops count on from it.

        Straight after `load_state_dict`, the state's own epoch carries on where it was saved. A sampler or a source of
        yours that has a `set_epoch` method gets the call too.
        """
        self._go_to(epoch)
        self._progress.chosen_at = settings.tick()
        for op in self._origin.ops:
            op.set_epoch(epoch)

    def close(self) -> None:
        """Stop the work and free the workers and buffers. Dropping the loader does the same."""
        self._progress.loops += 1
        self._feed.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # Moving between epochs.

    def _seek(self, state: State | list[State]) -> None:
        self._feed.seek(state)
        self._origin.epochs.loaded(self._feed.state(), self._feed.epoch + 1)
        self._moved(resumed=True)

    def _moved(self, resumed: bool) -> None:
        progress = self._progress
        progress.epoch, progress.moved, progress.resumed = None, True, resumed
        progress.may_be_at_end = progress.nothing_left = False

    def _go_to(self, epoch: int) -> None:
        progress, feed = self._progress, self._feed
        progress.epoch_was_set, progress.may_be_at_end = True, False
        progress.nothing_left = progress.resumed and (feed.epoch, feed.position) == (epoch + 1, 0)
        if not (progress.nothing_left or (progress.resumed and feed.epoch == epoch)):
            self._seek_epoch(epoch)

    def _seek_epoch(self, epoch: int) -> None:
        if self._has_taken_all() and self._progress.epoch == epoch - 1:
            self._next_row()  # only the end was left, and taking it keeps what has been worked ahead
        self._feed.seek_epoch(epoch)
        self._moved(resumed=False)

    def _has_taken_all(self) -> bool:
        return self._progress.epoch is not None and self._feed.state()["epoch"] > self._progress.epoch

    def _follow_dataset(self) -> bool:
        """Heed a `set_epoch` that was called on the dataset. Returns whether there was one."""
        chosen = self._origin.epochs.chosen
        if is_new := chosen.tick > self._progress.chosen_at:
            self._progress.chosen_at = chosen.tick
            self._go_to(chosen.epoch)
        return is_new

    def _begin_loop(self) -> None:
        """If the last loop was left early, this one is the next epoch, or after a look the same one again."""
        progress = self._progress
        if self._follow_dataset() or (epoch := progress.epoch) is None:
            return
        if not self._is_a_look():
            self._seek_epoch(epoch + 1)
        elif progress.began_at is None:
            self._feed.seek_epoch(epoch)
            self._moved(resumed=False)
        else:
            self._feed.seek(progress.began_at)
            self._moved(resumed=True)

    # Counting epochs.

    @property
    def _looks_are_free(self) -> bool:
        """Whether a loop that takes one batch and stops uses up no epoch.

        One rank may look at a batch to log a picture. If that moved it on, its shard would be of another order than
        the other ranks', and would overlap theirs.
        """
        return self._progress.epoch_was_set or self._origin.sharded

    def _is_a_look(self) -> bool:
        return self._progress.taken < 2 and self._looks_are_free

    def _count_epoch(self) -> None:
        progress, origin = self._progress, self._origin
        assert progress.epoch is not None
        origin.epochs.count(progress.epoch, origin.seed() if progress.moved else None)
        if progress.holds_init_step:
            origin.epochs.init_step = 0
        progress.moved = progress.holds_init_step = False

    def _begin_epoch(self) -> None:
        progress, feed = self._progress, self._feed
        if self._origin.sharded and self._origin.shuffles:
            self._warn_of_unfinished_loops()
        progress.epoch, progress.taken, progress.resumed, progress.unfinished = feed.epoch, 0, False, True
        within_epoch = feed.position or self._origin.epochs.was_resized
        progress.began_at = feed.state() if within_epoch and self._looks_are_free else None
        feed.work_up_to(feed.epoch + progress.epochs_left - 1)
        if not self._is_a_look():
            self._count_epoch()

    def _warn_of_unfinished_loops(self) -> None:
        """No rank can tell what the others did, so say what was assumed of the dataset's last loop."""
        epochs, origin = self._origin.epochs, self._origin
        last, epochs.last_loop = epochs.last_loop, self._progress
        left_early = last is not None and last.unfinished and not self._progress.epoch_was_set
        epochs.looks = epochs.looks + 1 if left_early and last.taken < 2 else 0
        if epochs.looks > _MOST_LOOKS:
            warn_once(
                f"Several loops in a row took one batch of {origin.ops[-1].title} and stopped. On a sharded dataset "
                "that uses up no epoch, so each got the same batch. Keep one iterator, or call set_epoch."
            )
        if left_early and last.taken > 1 and (origin.streamed or last.taken < origin.size()):
            warn_once(
                f"A loop over {origin.ops[-1].title} was left early, and counts as an epoch. Unless every rank left "
                "one, the shards now overlap. Call set_epoch before each loop to keep the ranks in step."
            )

    def _next_row(self) -> Row | None:
        """The next batch, or None once at the end of each epoch. After an error the same batch is tried again."""
        progress = self._progress
        if progress.epoch is None:
            self._follow_dataset()
            if progress.nothing_left:
                progress.nothing_left = progress.resumed = False
                return None
            self._begin_epoch()
        try:
            row = self._feed.next_row()
        except Exception:
            progress.epoch, progress.unfinished = None, False
            raise
        if row is None:
            return self._end_epoch()
        progress.taken += 1
        if progress.taken == 2:
            self._count_epoch()
        return row

    def _end_epoch(self) -> Row | None:
        progress = self._progress
        self._count_epoch()
        saved_at_end = progress.may_be_at_end and not progress.taken
        progress.epoch, progress.may_be_at_end, progress.unfinished = None, False, False
        if saved_at_end:  # the state did not know that its epoch was over, and resumes at the next
            return self._next_row()
        progress.epochs_left -= 1
        if not progress.epochs_left:
            self._feed.close()
        return None
