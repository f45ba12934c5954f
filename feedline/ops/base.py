"""The four kinds of op: Source, View, Map and Stream.

An op is a frozen description of one step of a pipeline. It does not know its inputs, and no run changes it, so any
number of datasets and runs share one. The rest of what a step needs lives elsewhere:

- its place in a pipeline is a `Node` (node.py);
- what one run knows of its positions is a `Router` (router.py), in the trainer's process;
- what one process keeps between tasks while it computes rows is a `Kernel`.
"""

import copy
import enum
from collections.abc import Iterator, Sequence, Set
from typing import Any, NamedTuple, Self

import numpy as np

from feedline.blocks.block import Block
from feedline.blocks.columns import Column
from feedline.ops.context import Context
from feedline.ops.positions import Checkpoint, Lap
from feedline.ops.progress import Pending
from feedline.ops.resources import Resources
from feedline.ops.snapshot import Watch
from feedline.storage.requests import concurrently


class RunsIn(enum.Enum):
    """The processes in which an op's work may run."""

    ANY = "any"
    NEAR_DATA = "near data"  # any, but the trainer's process holds its data, so that one is preferred
    TRAINER = "trainer"  # only the trainer's
    WORKER = "worker"  # user code for which the user asked for worker processes


class Share(NamedTuple):
    """The part of its input that a sharding op keeps. `padded` says that every rank is filled up to one length."""

    rank: int
    ranks: int
    padded: bool


class Kernel:
    """Computes an op's rows in one process: it has `read`, `apply` or `open`, as the op's kind says."""

    def set_up(self, context: Context) -> None:
        """Make what it needs, if its op `builds`. Called once, on the thread that then runs its tasks."""

    def leave_thread(self) -> None:
        """Free what it holds for the calling thread, which runs no more tasks."""

    def close(self) -> None:
        """Free what it holds. Called once, after its last task."""


class _FrozenAfterInit(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        op = super().__call__(*args, **kwargs)
        vars(op)["_frozen"] = True
        return op


class Op(Kernel, metaclass=_FrozenAfterInit):
    """One step of a pipeline. The planner knows it only by its kind, and by the traits and methods here."""

    name = "op"
    where = ""  # the user's file and line
    unit = ""  # what a profile calls its rows, if they are neither rows nor batches to the user
    cache: Any = None  # the user's `DatasetCache` for this op's output
    watch: Watch | None = None  # tells a cache of changes to `functions`
    changes = 0  # those that `watch` had seen when the op was resolved

    # Traits that decide where it runs.
    runs_in = RunsIn.ANY
    workers: int | None = None  # the replicas that the user asked for
    cost = 0.0  # a rough guess at the seconds per row; it only decides whether worker processes are worth starting
    drops_gil = False  # whether its work runs side by side on threads, even when it is light
    user_code = False  # whether it calls the user's functions or objects, which may keep state
    third_party = False  # whether it has code from outside feedline, which a new interpreter would lack
    stays_put = False  # whether it keeps rows where it runs, so that it cannot start on threads and move to Ray
    holds_resources = False  # whether its kernel opens something that should be closed by the time its loader is
    builds = False  # whether its kernel has a costly `set_up`, such as loading a model
    resources: Resources | None = None  # what each replica needs. Such an op gets workers of its own

    # Traits that decide how its rows are counted and keyed.
    one_to_one = True  # whether the number of its rows follows from its inputs' sizes, without computing any
    keyed = True  # whether it has a `place`: a number that its random orders and its rows' keys derive from
    rows_per_call: int | None = None  # for a map whose rows are computed in fixed groups of consecutive positions
    shuffles = False
    batches = False  # whether each of its rows is a batch of its input's
    passes: float = 1  # how often it goes through its input in one lap
    holds_order = False  # whether the orders below it are the same in every epoch
    throttles = False  # whether it lets rows through only as the trainer allows
    share: Share | None = None

    # Traits that decide whether the rest of an epoch can be shared out among other ranks.
    resizes = False  # whether its router can trace unread rows back to its input's
    reshares = False  # whether it deals out what earlier ranks have left unread
    cuts_rows = False  # whether one input row can end up in several of its own
    deals_files = False  # whether its `share` is of whole files

    def __setattr__(self, name: str, value: Any) -> None:
        if "_frozen" in vars(self):
            raise AttributeError(f"{type(self).__name__} is frozen. Use replace({name}=...) for a changed copy.")
        super().__setattr__(name, value)

    def replace(self, **changes: Any) -> Self:
        """A copy with other values for some attributes."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    @property
    def title(self) -> str:
        """How messages name it: "map at train.py:41"."""
        return f"{self.name} at {self.where}" if self.where else self.name

    @property
    def sequential(self) -> bool:
        """Whether its rows can be had only in order, from a run, and not one at a time by index."""
        return not self.one_to_one

    def remarks(self) -> list[str]:
        """Why it is slower than it could be, for `explain`."""
        return []

    def describe(self) -> str:
        """Its line in `explain`, or "" for an op that the user did not write."""
        return self.name

    def identity(self) -> Any:
        """Whatever decides its rows, as a value with a stable `repr`. A state is refused if this differs.

        User code counts here by name, and in `functions` by code.
        """
        return None

    def identity_in_any_world(self) -> Any:
        """Its `identity`, less what differs between one rank and several."""
        return self.identity()

    @property
    def identified(self) -> bool:
        """Whether `identity` tells this source's rows from those of any other. If not, it cannot be cached."""
        return self.identity() is not None

    def data_stamps(self, most: int | None) -> list[int]:
        """Numbers that change with its data, where `identity` only samples that. It need look at only `most` rows."""
        return []

    def functions(self) -> list[Any]:
        """The user's functions and objects that it calls."""
        return []

    def cache_scope(self) -> Any:
        """What must be equal, beyond `identity` and `functions`, for two sources to share cached rows."""
        return None

    def prepare(self) -> None:
        """Find the data and check it, in the trainer's process, before each plan. An index is kept for the next."""

    def resolved(self, inputs: Sequence[list[str]]) -> Self:
        """This op with everything filled in that it left open, given the column names of each input."""
        return self if self.watch is None else self.replace(changes=self.watch.changes)

    def without(self, names: Set[str]) -> Self:
        """An op that may leave out these columns, since nothing reads them."""
        return self

    def is_outdated(self) -> bool:
        """Whether `resolved` would now give another op, so that the next epoch needs a new plan."""
        return self.watch is not None and self.watch.has_changed(self.functions(), self.changes)

    def output_columns(self, inputs: Sequence[list[str]]) -> list[str]:
        """Its column names, given those of each input. Raises `OpError` if it cannot work on them."""
        return inputs[0]

    def numbered(self, draws: Iterator[int]) -> Self:
        """This op with the next number of `draws` for each of its steps that draws random numbers."""
        return self

    def unobserved(self) -> "Op | None":
        """The op that stands in where the user only asks about the rows: it calls no hook and uses up nothing.

        None leaves it out of the pipeline.
        """
        return self

    def for_counting(self) -> "Op":
        """An op with as many rows, which may know their number without making them."""
        return self

    def for_rank(self, rank: int) -> Self:
        """This op as another rank has it."""
        return self

    def why_uneven(self) -> str:
        """What gives the ranks different numbers of rows, if this op does so without having been told to."""
        return ""

    def set_epoch(self, epoch: int) -> None:
        """Pass the trainer's `set_epoch` on to the user's objects that have such a method."""

    def kernel(self) -> Any:
        """What computes its rows in one process. An op that keeps nothing between tasks is its own kernel."""
        return self

    def noted(self, note: Any) -> None:
        """Called in the trainer's process with each note that its kernel left in the context."""

    def origin(self, record: int) -> str:
        """Where one of its own rows comes from, such as a file's name."""
        return ""

    def row_name(self, record: int) -> str:
        """How messages name one of its own rows: "row 7 (cats/1.jpg)"."""
        return f"row {record} ({origin})" if (origin := self.origin(record)) else f"row {record}"

    def paths(self) -> list[str]:
        """Local files or folders that a machine must be able to see to run it. A few are enough."""
        return []


class Source(Op):
    """Rows that can be read in any order, by record number. Implement `read_row`, or `read_block` if that is faster.

    A source is sent to the workers, so its index belongs in NumPy or Arrow arrays, which they share.
    """

    padding = False  # whether its rows only fill up shards

    def __len__(self) -> int:
        raise NotImplementedError

    def __bool__(self) -> bool:
        return True

    def columns(self) -> list[str]:
        raise NotImplementedError

    def output_columns(self, inputs: Sequence[list[str]]) -> list[str]:
        return self.columns()

    def labels(self, column: str) -> np.ndarray:
        """The class of every record, for `PKSampler`."""
        raise ValueError(f"PKSampler needs a source that knows its rows' classes, and {self.name} does not.")

    def files(self) -> np.ndarray | None:
        """The number of records in each file, for the shuffle levels that keep files together."""
        return None

    def stamp(self, record: int) -> int:
        """64 bits that change with a record's data, where `identity` does not see that. A cache compares them."""
        return 0

    def data_stamps(self, most: int | None) -> list[int]:
        if type(self).stamp is Source.stamp:
            return []
        return concurrently(self.stamp, range(0, len(self), max(1, len(self) // most) if most else 1))

    def read_row(self, record: int) -> Sequence[Any]:
        """One value per column."""
        found = self.read_block(np.array([record]))
        assert found is not None, f"{self.name} implements neither read_row nor read_block"
        return [column[0, ...] if isinstance(column, np.ndarray) else column[0] for column in found]

    def read_block(self, records: np.ndarray) -> Sequence[Column] | None:
        """One column per name. If this raises, the rows are read one by one to find the bad one."""
        return None

    def read(self, block: Block, records: np.ndarray, context: Context) -> Block:
        """Fill in the columns of a block that has only its tags."""
        found = context.whole(self.name, block, lambda: self.read_block(records))
        if found is None:
            numbers = records.tolist()
            results, block = context.each_row(
                self.name, block, lambda i, rng: self.read_row(numbers[i]), user_code=self.user_code
            )
            found = [list(column) for column in zip(*results)]
        return block.with_columns(dict(zip(self.columns(), found)))


class View(Op):
    """Rearranges rows by arithmetic on their positions, and holds none. Its `Router` does the arithmetic."""

    joins = False  # whether it does work on the data, such as stacking or merging
    stacks = False  # whether that work is only to stack rows, so that the loader's one copy can do it
    passes_gaps = False  # whether it may give fewer rows than asked for, where bad ones were left out
    sums_sizes = False  # whether a position in it depends on how long each of its inputs or passes is
    levels = False  # whether it gives every rank as many rows, whatever its input does
    pairs_rows = False  # whether each of its rows is made of the rows at one position of all its inputs
    ends_early = False  # whether it can end although an input has no end
    batch_rows: int | None = None  # the rows in each of its batches, or -1 if that varies


class Map(Op):
    """Computes rows from rows, each independently of the others."""

    keyed = False
    resizes = True  # one that is not `one_to_one` must give its rows through `recounted`
    fallible = True  # whether a bad row can make it fail
    draw: int | None = None  # 0 in a map that draws; `numbered` then gives it a number of its own

    def numbered(self, draws: Iterator[int]) -> Self:
        return self if self.draw is None else self.replace(draw=next(draws))

    def apply(self, block: Block, context: Context) -> Block:
        """Never called with an empty block."""
        raise NotImplementedError


class Cursor:
    """One lap of a stream, in the process that runs it."""

    done = False  # set by a stream without input when it has no more rows

    def step(self, block: Block, rows: int, last: bool, context: Context) -> Block:
        """Take the next input rows, `last` with the final ones. Without an input, give about `rows` rows."""
        raise NotImplementedError

    def checkpoint(self) -> tuple[int, Checkpoint]:
        """The input position and the extra value with which `open` gives the rows that `step` has yet to return."""
        raise NotImplementedError


class Stream(Op):
    """Works through its rows in order, in one process, with state. It has one input or none."""

    one_to_one = False

    def open(self, lap: Lap, position: int, extra: Checkpoint) -> Cursor:
        raise NotImplementedError

    def joined(self, shares: Sequence[tuple[int, Checkpoint, Pending, int]]) -> Checkpoint:
        """For one that `deals_files`: the extra value with which it gives what all ranks have left.

        Each rank has a position and an extra value to open it with, its unread rows, and the position to stop at.
        """
        raise NotImplementedError
