"""What a dataset object remembers between its iterators."""

import secrets
import weakref

from feedline.actors.reader import Reader
from feedline.common import settings
from feedline.ops.batching.gate import Gate

_PARKED_SECONDS = 5.0

# These count the calls that make what a dataset remembers out of date.
seedings = 0
edits = 0


class Epochs:
    """The number of the next epoch, the seed, and the run that one loop left for the next."""

    def __init__(self) -> None:
        self.init_step = 0
        self._next, self._seedings = 0, seedings
        self._seed: int | None = None  # that of the epochs so far, which a loaded state may have brought
        self._entropy = secrets.randbits(32)
        self._parked: tuple[Reader, int] | None = None
        self._readers: weakref.WeakSet[Reader] = weakref.WeakSet()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Epochs, ()

    def _refresh(self) -> None:
        if self._seedings != seedings:  # `set_seed` starts the epochs again
            self._next, self._seedings, self._seed, self._parked = 0, seedings, None, None

    def edited(self) -> None:
        """The dataset has changed in place."""
        global edits
        edits += 1
        self._seed = None

    @property
    def next(self) -> int:
        self._refresh()
        return self._next

    def seed(self, shared: bool) -> int:
        """`shared` says that other processes must come to the same order without being told."""
        self._refresh()
        if self._seed is not None:
            return self._seed
        if settings.current.seed is not None:
            return settings.current.seed
        return settings.DEFAULT_SEED if shared else self._entropy

    def begin(self, reader: Reader) -> None:
        """A reader starts an epoch, or takes one up from a state. The next reader follows on."""
        self._refresh()
        self._seed, self._next = reader.plan.setup.seed, reader.epoch + 1

    def follow(self, reader: Reader) -> Reader:
        self._readers.add(reader)
        return reader

    def reach(self, epoch: int) -> None:
        self._next = max(self.next, epoch)

    def park(self, reader: Reader) -> None:
        if reader.run is not None and reader.run.expire(_PARKED_SECONDS):
            self._parked = reader, edits

    def unpark(self) -> Reader | None:
        epoch = self.next
        if self._parked is None:
            return None
        (reader, edited), self._parked = self._parked, None
        current = edited == edits and reader.epoch == epoch and reader.plan.settings == settings.current
        return reader if current and not self.init_step and reader.run and reader.run.expire(None) else None

    def release(self, condition: str, count: int | None) -> None:
        """Give credit to a gate of the readers under way."""
        for reader in list(self._readers):
            for gate in reader.plan.ops:
                if isinstance(gate, Gate) and gate.condition == condition:
                    gate.release(count)
            if reader.run is not None:
                reader.run.wake()
