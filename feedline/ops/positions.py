"""How rows are addressed: by lap, and by position within the lap."""

from typing import Any, NamedTuple

ENDLESS = 2**62  # the size of a lap that has no end
Checkpoint = Any  # a JSON value from which ops can carry on in the middle of a lap


class Lap(NamedTuple):
    """One pass over an op's rows. In `rows.repeat(3)`, the second pass of epoch 5 is `Lap(5, (1,))` for `rows`.

    Below a `split`, `frozen` is the split's seed, and orders derive from it instead of from the epoch. Else it is -1.
    """

    epoch: int
    repeats: tuple[int, ...] = ()
    frozen: int = -1

    def repeat(self, index: int) -> "Lap":
        """The lap of a repeat's input, in the pass with this index."""
        return Lap(self.epoch, (*self.repeats, index), self.frozen)

    def within(self, outer: "Lap") -> bool:
        return self.epoch == outer.epoch and self.repeats[: len(outer.repeats)] == outer.repeats


class Size(NamedTuple):
    """How many rows of a lap are known to exist, and whether that is all of them.

    Behind a filter it grows as rows pass: `Size(0, False)`, `Size(40, False)`, and at last `Size(57, True)`.
    """

    known: int
    final: bool


NOT_YET = Size(0, False)
