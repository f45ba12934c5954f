"""The four kinds of op: Source, View, Map and Stream.

A dataset holds ops as descriptions. For each run the planner copies them and links the copies into a tree, so an op
may keep what it learns during a run in `laps`. Sizes, routes and marks are worked out in the scheduler's process;
`read`, `apply`, a cursor's `step` and a route's join run wherever the planner puts them.
"""

import copy
import enum
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from feedline.blocks.block import Block
from feedline.blocks.columns import Column
from feedline.blocks.keys import derive
from feedline.common.settings import Settings

if TYPE_CHECKING:
    from feedline.ops.context import Context

ENDLESS = 2**62
Mark = Any  # a JSON value
Join = Callable[[list[Block]], Block]


class Size(NamedTuple):
    """How many rows there are so far, and whether that is all of them."""

    known: int
    final: bool


class Lap(NamedTuple):
    """One pass over an op's rows. `frozen` is the seed of a `split` that holds the order still, or -1."""

    epoch: int
    repeats: tuple[int, ...] = ()
    frozen: int = -1

    def repeat(self, index: int) -> "Lap":
        return Lap(self.epoch, (*self.repeats, index), self.frozen)

    def within(self, outer: "Lap") -> bool:
        return self.epoch == outer.epoch and self.repeats[: len(outer.repeats)] == outer.repeats


class Home(enum.Enum):
    """Where an op's work may run."""

    ANY = "any"
    MEMORY = "memory"  # anywhere, but its data is in the user's process
    CALLER = "caller"  # only in the user's process
    WORKER = "worker"  # user code for which the user asked for processes


class CannotMove(ValueError):
    """A state cannot be restored exactly on another world size or batch size."""


@dataclass(frozen=True)
class Resume:
    """What the ops further down the pipeline tell an op that is being restored."""

    moved: bool = False  # the world size has changed
    replay: str = ""  # names an op that will read some rows a second time
    shuffles: tuple[tuple[int, int, int, int], ...] = ()  # (key, window, origin, position) of half-read shuffles

    def renumbered(self, op: "Op") -> "Resume":
        """For the inputs of an op whose positions are not its input's."""
        if self.shuffles:
            raise CannotMove(
                f"This state cannot move to another world size: a shuffle follows {op.title}, and it was saved in "
                "the middle of a shuffle window. Shuffle in the source, or use serve()."
            )
        return self


@dataclass(frozen=True)
class Setup:
    """What all the ops of one run share."""

    seed: int
    settings: Settings
    count: Callable[["Op", Lap], int]  # runs a tree of ops for one lap, and gives its number of rows


class Op:
    """A node of a pipeline."""

    name = "op"
    where = ""  # the user's file and line
    home = Home.ANY
    workers: int | None = None
    cost = 0.0  # a rough guess at the seconds per row; it only decides whether Ray is worth starting
    drops_gil = False  # whether its work runs side by side on threads, even when it is light
    user_code = False
    one_to_one = True
    cache: Any = None  # the user's `DatasetCache` for this op's output

    # Set on the copy that takes part in a run.
    inputs: list["Op"]
    setup: Setup
    laps: dict[Lap, Any]
    id = 0
    place = 0  # its number among the ops other than maps, which is what randomness depends on
    split_place = 0  # its number within the input of the nearest split, which all the parts agree on
    gated = False  # whether it lies behind a sync_wait, and so must not run ahead

    def linked(self, inputs: Sequence["Op"]) -> Self:
        """A copy for one run, reading from `inputs`."""
        op = copy.copy(self)
        op.inputs, op.laps = list(inputs), {}
        return op

    def copied(self) -> Self:
        """A fresh copy of the whole tree."""
        return self.linked([child.copied() for child in self.inputs])

    def detached(self) -> Self:
        """A copy without the rest of the plan, to send to a worker."""
        op = self.linked(())
        op.setup = replace(self.setup, count=None)  # type: ignore[arg-type]
        return op

    def walk(self) -> Iterator["Op"]:
        """The ops of this tree, inputs first."""
        for child in self.inputs:
            yield from child.walk()
        yield self

    @property
    def title(self) -> str:
        return f"{self.name} at {self.where}" if self.where else self.name

    def describe(self) -> str:
        """One line for `explain`."""
        return self.name

    def identity(self) -> Any:
        """Whatever decides the op's rows, as a value with a stable `repr`. A state is refused if it differs."""
        return None

    def prepare(self) -> None:
        """Called once per run, in the user's process, before any row is asked for."""

    def for_counting(self) -> "Op":
        """An op with as many rows, which may know their number without running."""
        return self

    def columns(self) -> list[str]:
        return self.inputs[0].columns()

    def size(self, lap: Lap, want: int) -> Size:
        """The rows of a lap. An input that is still growing takes `want` as a request to grow that far."""
        return self.inputs[0].size(lap, want)

    def mark(self, lap: Lap, position: int) -> Mark:
        """Let go of everything before `position`, and return what `restore` needs to carry on from there."""
        return self.inputs[0].mark(lap, position) if self.inputs else None

    def restore(self, lap: Lap, mark: Mark, resume: Resume) -> None:
        if self.inputs:
            self.inputs[0].restore(lap, mark, resume)

    def forget(self, lap: Lap) -> None:
        """Drop what is kept for a finished lap and the laps within it."""
        for inner in [inner for inner in self.laps if inner.within(lap)]:
            del self.laps[inner]
        for child in self.inputs:
            child.forget(lap)

    def stalled(self, seconds: float) -> None:
        """Called while the consumer waits and no work is under way. An op that is the cause may raise."""

    def noted(self, note: Any) -> None:
        """Called in the scheduler with each note that this op's work left in its context. It may raise."""

    def order_key(self, lap: Lap) -> int:
        """The key for a random order."""
        if lap.frozen >= 0:
            return derive(lap.frozen, self.split_place)
        return derive(self.setup.seed, 0, self.place, lap.epoch, *lap.repeats)

    def row_key(self, lap: Lap) -> int:
        """The key that the keys of this op's own rows derive from."""
        return derive(self.setup.seed, 1, self.place, lap.epoch, *lap.repeats)

    def origin(self, record: int) -> str:
        """Where one of this op's own rows comes from, such as a file's name."""
        return ""

    def paths(self) -> list[str]:
        """Local files or folders that a node must be able to see to run this op. A few are enough."""
        return []

    def labels(self, lap: Lap, column: str) -> np.ndarray:
        """The class of every row, for `PKSampler`."""
        raise ValueError(f"PKSampler needs a source that knows its rows' classes, and {self.name} does not.")

    def files(self) -> np.ndarray | None:
        """The number of rows in each file, for the shuffle levels that keep files together."""
        return None


class Source(Op):
    """Rows that can be read in any order. Implement `read_row`, or `read_block` where that is faster.

    Attributes are sent to the workers, so an index belongs in NumPy or Arrow arrays, which they share.
    """

    padding = False  # whether its rows only fill up shards

    def __len__(self) -> int:
        raise NotImplementedError

    def __bool__(self) -> bool:
        return True

    def size(self, lap: Lap, want: int) -> Size:
        return Size(len(self), True)

    def stamp(self, record: int) -> int:
        """64 bits that change with a row's own files, where `identity` does not see that. A cache compares them."""
        return 0

    def read_row(self, record: int) -> Sequence[Any]:
        """One value per column."""
        found = self.read_block(np.array([record]))
        assert found is not None, f"{self.name} implements neither read_row nor read_block"
        return [column[0, ...] if isinstance(column, np.ndarray) else column[0] for column in found]

    def read_block(self, records: np.ndarray) -> Sequence[Column] | None:
        """One column per name. If this raises, the rows are read one by one to find the bad one."""
        return None

    def read(self, block: Block, records: np.ndarray, context: "Context") -> Block:
        """Fill a block that has tags and no columns yet."""
        names = self.columns()
        found = context.whole(self.name, block, lambda: self.read_block(records))
        if found is None:
            numbers = records.tolist()
            results, block = context.each_row(
                self.name, block, lambda i, rng: self.read_row(numbers[i]), user_code=self.user_code
            )
            found = [list(column) for column in zip(*results)]
        return block.with_columns(dict(zip(names, found)))


class Part(NamedTuple):
    """Rows that a view needs from one input. `slots` are the sampler positions that a source's keys come from."""

    input: Op
    lap: Lap
    positions: np.ndarray
    slots: np.ndarray | None = None


class Route(NamedTuple):
    """The parts that make up some rows, and a picklable function that joins them. One part may need none."""

    parts: list[Part]
    join: Join | None = None


class View(Op):
    """Rearranges rows by arithmetic on their positions, and holds none."""

    joins = False  # whether its routes do work on the data
    passes_gaps = False  # whether it may give fewer rows than asked for, where bad ones were left out
    streamed = False  # set by the planner when there is a spool below, whose rows pass by only once

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        """Where the rows at `positions` come from. Only asked for positions that `size` has reported."""
        raise NotImplementedError

    def labels(self, lap: Lap, column: str) -> np.ndarray:
        parts = self.route(lap, np.arange(self.size(lap, ENDLESS).known)).parts
        if self.joins:
            return super().labels(lap, column)
        return parts[0].input.labels(parts[0].lap, column)[parts[0].positions]


class Map(Op):
    """Computes rows from rows, each independently of the others."""

    fallible = True  # whether a bad row can make it fail
    draw: int | None = None  # 0 in a map that draws; the planner then numbers it

    def apply(self, block: Block, context: "Context") -> Block:
        """Never called with an empty block."""
        raise NotImplementedError


class Cursor:
    """One pass of a stream."""

    done = False  # set by a stream without input when it has no more rows

    def step(self, block: Block, rows: int, last: bool, context: "Context") -> Block:
        """Take the next input rows, `last` with the final ones. Without an input, give about `rows` rows."""
        raise NotImplementedError

    def mark(self) -> tuple[int, Mark]:
        """The input position and the extra value with which `open` gives the rows not yet returned."""
        raise NotImplementedError


class Stream(Op):
    """Works through its rows in order, in one place, with state. It has one input or none."""

    one_to_one = False

    def open(self, lap: Lap, position: int, extra: Mark) -> Cursor:
        raise NotImplementedError
