"""What a dataset object remembers between its loaders: the next epoch, the seed, and a run left for the next loop."""

import os
import secrets
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from feedline.actors.reader import Reader
from feedline.actors.state import State, at_start_of
from feedline.common import settings

_KEPT_SECONDS = 5.0  # how long a run waits for the next loop


class ChosenEpoch(NamedTuple):
    """A call of `set_epoch`, and the `settings.tick` at which it came."""

    tick: int = 0
    epoch: int = 0


class EpochCounter:
    """Counts a dataset's epochs. `inputs` are the counters of the datasets that it was made from.

    `set_epoch` on any of those, or an edit to one, counts for this one too. `config.set_seed` starts the count again.
    """

    def __init__(self, inputs: Sequence["EpochCounter"] = (), chosen: int | None = None, made_in: int = 0) -> None:
        self._inputs = list(inputs)
        self.made_in = made_in or os.getpid()  # the process that built the dataset, of which this may be a copy
        self._chosen = ChosenEpoch() if chosen is None else ChosenEpoch(settings.tick(), chosen)
        self._edited_at = 0
        self.init_step = 0
        self.last_loop: Any = None  # the `Progress` of the loader that last began an epoch, if the dataset is sharded
        self.looks = 0  # the loops in a row that took one batch and stopped
        self._next, self._current_at = 0, settings.current.seeded_at  # the tick up to which `_next` heeds all calls
        self._seed: int | None = None  # that of the epochs so far, which a loaded state may have brought
        self._seeded_at = settings.current.seeded_at
        self._resized: tuple[State, int] | None = None  # as given to `loaded`
        self._entropy = secrets.randbits(32)
        self._kept: tuple[Reader, int] | None = None
        self._readers: weakref.WeakSet[Reader] = weakref.WeakSet()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts at the epoch that was set, or else at the first."""
        return EpochCounter, (self._inputs, self.chosen.epoch if self.chosen.tick else None, self.made_in)

    def _walk(self) -> Iterator["EpochCounter"]:
        yield self
        for counter in self._inputs:
            yield from counter._walk()

    @property
    def chosen(self) -> ChosenEpoch:
        """The latest `set_epoch` since the last `set_seed`. Its tick is 0 if there is none."""
        latest = max(counter._chosen for counter in self._walk())
        return latest if latest.tick > settings.current.seeded_at else ChosenEpoch()

    def choose(self, epoch: int) -> None:
        self._chosen = ChosenEpoch(settings.tick(), epoch)

    @property
    def is_inherited(self) -> bool:
        """Whether another process built the dataset, or one that it was made from."""
        return any(counter.made_in != os.getpid() for counter in self._walk())

    @property
    def edited_at(self) -> int:
        return max(counter._edited_at for counter in self._walk())

    def edited(self) -> None:
        """The dataset has changed in place."""
        self._edited_at, self._seed, self._resized = settings.tick(), None, None

    def _catch_up(self) -> None:
        if self._seeded_at != (seeded_at := settings.current.seeded_at):
            self._next, self._seed, self._kept, self._resized = 0, None, None, None
            self._seeded_at = self._current_at = seeded_at
        if (chosen := self.chosen).tick > self._current_at:
            self._next, self._current_at = chosen.epoch, chosen.tick

    @property
    def next(self) -> int:
        self._catch_up()
        return self._next

    def seed(self, shared: bool, entropy: int | None = None) -> int:
        """`shared` says that other processes must come to the same order without being told.

        `entropy` stands in for the one that an unseeded dataset draws.
        """
        self._catch_up()
        if self._seed is not None:
            return self._seed
        if settings.current.seed is not None:
            return settings.current.seed
        return settings.DEFAULT_SEED if shared else self._entropy if entropy is None else entropy

    def count(self, epoch: int, seed: int | None) -> None:
        """A loader has used an epoch. With its `seed` it has just started or moved, and the next one follows on."""
        self._catch_up()
        if seed is None:
            self._next = max(self._next, epoch + 1)
        else:
            self._next, self._seed = epoch + 1, seed

    def loaded(self, state: State, first: int) -> None:
        """New loaders of the epochs from `first` on must heed what the ranks before a resize have read of those."""
        self._catch_up()
        self._resized = (state, first) if "rest" in state else None

    @property
    def was_resized(self) -> bool:
        return self._resized is not None

    def begun_earlier(self, epoch: int) -> State | None:
        """The state that a new loader of this epoch starts from, if it needs one."""
        self._catch_up()
        if self._resized is None or epoch < self._resized[1]:
            return None
        return start if "rest" in (start := at_start_of(epoch, self._resized[0])) else None

    def register(self, reader: Reader) -> None:
        self._readers.add(reader)

    def sync_update(self, condition: str, count: int | None) -> None:
        for reader in list(self._readers):
            reader.sync_update(condition, count)

    def keep(self, reader: Reader) -> None:
        """A loop has ended, and its run may be at work on the next epoch already."""
        if (successor := reader.hand_on(_KEPT_SECONDS)) is not None:
            self._kept = successor, self.edited_at

    def take_kept(self) -> Reader | None:
        """The reader that the last loop left, if a new one would give the same rows."""
        epoch = self.next
        if self._kept is None:
            return None
        (reader, edited_at), self._kept = self._kept, None
        unchanged = edited_at == self.edited_at and reader.plan.settings == settings.current
        return reader if unchanged and reader.epoch == epoch and not self.init_step and reader.take_up() else None
