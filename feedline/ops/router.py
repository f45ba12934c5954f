"""The state of a run, as the ops see it: a tree of routers, one per node.

A router answers three questions about its node, by asking the routers of its inputs:

- `size`: how many rows does a lap have, as far as is known?
- `route`: which input rows make up these positions?
- `checkpoint`: what must be saved to carry on from this position?

For a change in the number of ranks it also says which input rows are still unread (`progress`), and what all ranks
together have left (`share_out`).

Routers live in the trainer's process and never touch a row's values. Once a run has started they are used only under
its lock, so they must not block: user code and nested pipelines go through `in_background`.
"""

import copy
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from feedline.blocks.block import Block
from feedline.common.settings import Settings
from feedline.ops.base import Op, Source, View
from feedline.ops.node import Node
from feedline.ops.positions import ENDLESS, Checkpoint, Lap, Size
from feedline.ops.progress import Handover, Pending, Progress, Rest

T = TypeVar("T")
OpT = TypeVar("OpT", bound=Op)
Join = Callable[[list[Block]], Block]


class Part(NamedTuple):
    """Rows that a view needs from one input.

    `slots` are the positions at which a sampler gave the rows. A row's key derives from its slot, so a row that a
    sampler gives twice draws afresh each time.
    """

    input: "Router[Any]"
    lap: Lap
    positions: np.ndarray
    slots: np.ndarray | None = None


class Route(NamedTuple):
    """The parts that make up some rows, and a picklable function that joins them. One part may need none."""

    parts: list[Part]
    join: Join | None = None


class Unread(NamedTuple):
    """The first position of an input that is still needed."""

    input: "Router[Any]"
    lap: Lap
    position: int


class CannotMove(ValueError):
    """A state cannot be restored exactly on another world size, batch size or rank."""


class HalfReadShuffle(NamedTuple):
    """A shuffle that was saved at `position`, in the middle of one of its windows, which start at `origin`."""

    key: int
    window: int
    origin: int
    position: int


@dataclass(frozen=True)
class Resume:
    """What the routers further down the pipeline tell a router that is being restored."""

    moved: bool = False  # the world size has changed
    replay: str = ""  # names an op that will read some of its input a second time
    shuffles: tuple[HalfReadShuffle, ...] = ()  # those between here and the consumer, last first

    def renumbered(self, op: Op) -> "Resume":
        """For the inputs of an op whose positions are not its input's."""
        if self.shuffles:
            raise CannotMove(
                f"This state cannot move to another world size: a shuffle follows {op.title}, and it was saved in "
                "the middle of a shuffle window. Shuffle in the source, or use serve()."
            )
        return self


def _call_now(title: str, function: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()
    try:
        future.set_result(function())
    except Exception as error:
        future.set_exception(error)
    return future


class Routing:
    """The routers of one run, and what they share.

    `submit(title, function)` calls a function: at once until a run takes the routers over, and from then on on the
    run's helper thread.
    """

    def __init__(self, root: Node, seed: int, settings: Settings) -> None:
        self.seed, self.settings, self.closed = seed, settings, False
        self.rest = Rest()  # set before any router is used
        self.submit: Callable[[str, Callable[[], Any]], Future[Any]] = _call_now
        self.shared: dict[Any, Any] = {}  # for routers that work together
        self.routers: list[Router[Any]] = []  # by node id
        self.root = self._build(root)

    def count(self, node: Node, lap: Lap) -> int:
        """Run a part of the pipeline for its number of rows in a lap. The runtime's subclass implements it."""
        raise NotImplementedError

    def _build(self, node: Node) -> "Router[Any]":
        inputs = [self._build(child) for child in node.inputs]
        kind = next(Router.registered[base] for base in type(node.op).__mro__ if base in Router.registered)
        self.routers.append(kind(node, inputs, self))
        return self.routers[-1]


class Router(Generic[OpT]):
    """The router of an op that gives its input's rows at the same positions, as a map does.

    An op that does otherwise has a subclass, declared as `class _TakeRouter(Router[Take], of=Take)`.
    """

    registered: ClassVar[dict[type, type["Router[Any]"]]] = {}

    def __init_subclass__(cls, of: type[Op] | None = None) -> None:
        super().__init_subclass__()
        if of is not None:
            Router.registered[of] = cls

    def __init__(self, node: Node, inputs: list["Router[Any]"], routing: Routing) -> None:
        self.node, self.inputs, self.routing = node, inputs, routing
        self.op: OpT = node.op  # type: ignore[assignment]
        self._per_lap: list[tuple[dict[Lap, Any], bool]] = []
        self._background: dict[Lap, Future[Any]] = self.per_lap(outlasts_restart=True)
        self.start()

    def start(self) -> None:
        """Set up what a subclass keeps."""

    def per_lap(self, outlasts_restart: bool = False) -> dict[Lap, Any]:
        """A new dict whose entries go when their lap is over, and by default also when the run restarts."""
        self._per_lap.append(({}, outlasts_restart))
        return self._per_lap[-1][0]

    def in_background(self, lap: Lap, function: Callable[[], T]) -> T | None:
        """The result of `function`, which is called once per lap, or None while it is running.

        A restart keeps the result, since user code need not give the same again. `function` must not use routers.
        """
        if lap not in self._background:
            self._background[lap] = self.routing.submit(self.op.title, function)
        future = self._background[lap]
        return future.result() if future.done() else None

    def order_key(self, lap: Lap) -> int:
        return self.node.order_key(self.routing.seed, lap)

    # Rows.

    def size(self, lap: Lap, want: int) -> Size:
        """The rows of a lap. An input that is still growing takes `want` as the number that it should grow to."""
        return self.inputs[0].size(lap, want)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        """Where the rows at `positions` come from. Asked only of views, for positions that `size` has reported."""
        return Route([Part(self.inputs[0], lap, positions)])

    def labels(self, lap: Lap, column: str) -> np.ndarray:
        """The class of every row, for `PKSampler`."""
        if not isinstance(self.op, View) or self.op.joins:
            raise ValueError(f"PKSampler needs a source that knows its rows' classes, and {self.op.name} does not.")
        (part,) = self.route(lap, np.arange(self.size(lap, ENDLESS).known)).parts
        return part.input.labels(part.lap, column)[part.positions]

    def files(self) -> np.ndarray | None:
        """The number of rows in each file, if the rows are those of a set of files, in order."""
        return None

    def share_before(self, position: int) -> float | None:
        """For a stream without input: about which share of its rows lies before a position, if it can tell."""
        return None

    # Saving, restoring and letting go.

    def unread(self, lap: Lap, position: int) -> list[Unread]:
        """How far each input has been used up once the rows before `position` have."""
        return [Unread(child, lap, position) for child in self.inputs]

    def own_checkpoint(self, lap: Lap, position: int, inputs: list[Checkpoint]) -> Checkpoint:
        """This router's checkpoint, given one for each entry of `unread`. Stored states hold these values."""
        return inputs[0] if inputs else None

    def checkpoint(self, lap: Lap, position: int) -> Checkpoint:
        """What `restore` needs to carry on from `position`. It lets go of nothing."""
        inputs = [child.checkpoint(inner, first) for child, inner, first in self.unread(lap, position)]
        return self.own_checkpoint(lap, position, inputs)

    def restore(self, lap: Lap, checkpoint: Checkpoint, resume: Resume) -> None:
        if self.inputs:
            self.inputs[0].restore(lap, checkpoint, resume)

    def release(self, lap: Lap, position: int, keep_trace: bool = False) -> None:
        """Let go of what only the rows before `position` need. They will not be asked for again.

        A spool that reads ahead of the trainer passes `keep_trace`: blocks go, and what `progress` needs stays until
        a later call without it.
        """
        for child, inner, first in self.unread(lap, position):
            child.release(inner, first, keep_trace)

    def forget(self, lap: Lap, restarting: bool = False) -> None:
        """Drop what is kept for a lap and the laps within it."""
        for kept, outlasts_restart in self._per_lap:
            if not (restarting and outlasts_restart):
                for inner in [inner for inner in kept if inner.within(lap)]:
                    del kept[inner]
        for child in self.inputs:
            child.forget(lap, restarting)

    # Changing the number of ranks. Only the routers from the root down to each `Reshare` are asked.

    def progress(self, lap: Lap, pending: Pending, parts: list[np.ndarray]) -> Progress:
        """Which rows of the shards are read, if these of its own are not. The read parts of rows go to `parts`.

        Raises `CannotMove` if that is not known.
        """
        return self.inputs[0].progress(lap, pending, parts)

    def share_out(self, lap: Lap, ranks: list[Progress], handover: Handover) -> None:
        """Given every rank's `progress`, record what they have left. Routers then begin that lap at position 0."""
        self.inputs[0].share_out(lap, ranks, handover)

    def was_moved(self, lap: Lap) -> bool:
        """For a shard: whether one rank's state has carried the lap over from another world size."""
        return False

    def before_restart(self) -> Self:
        """A copy of this tree that keeps what `forget` is about to drop, so that `progress` still works on it."""
        twin = copy.copy(self)
        vars(twin).update({name: kept.copy() for name, kept in vars(self).items() if isinstance(kept, dict)})
        twin.inputs = [child.before_restart() for child in self.inputs]
        return twin

    # Events.

    def noted(self, note: Any) -> None:
        """Called with each note that the op's kernel left in its context. It may raise `OpError`."""
        self.op.noted(note)

    def sync_update(self, condition: str, count: int | None) -> None:
        """The trainer has called `sync_update`."""

    def stalled(self, seconds: float) -> None:
        """Called while the trainer waits and no task is under way. A router that is the cause may raise."""


Router.registered[Op] = Router


class _SourceRouter(Router[Source], of=Source):
    def size(self, lap: Lap, want: int) -> Size:
        return Size(len(self.op), True)

    def labels(self, lap: Lap, column: str) -> np.ndarray:
        return self.op.labels(column)

    def files(self) -> np.ndarray | None:
        return self.op.files()
