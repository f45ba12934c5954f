"""What lies beneath every dataset: its op, its inputs, the call that made it, and the ways from these to rows."""

import contextlib
import dataclasses
import functools
import inspect
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypeVar

from feedline.actors.assembler import Row
from feedline.actors.counting import count_rows
from feedline.actors.direct import direct_rows
from feedline.actors.plan.plan import Plan
from feedline.actors.plan.planner import plan_to_count, plan_to_look, plan_to_run
from feedline.actors.reader import Reader
from feedline.common import settings
from feedline.common.checks import as_names, check_call
from feedline.common.errors import user_line, warn_once
from feedline.loader.epochs import EpochCounter
from feedline.loader.loader import Origin
from feedline.ops.base import Op, View
from feedline.ops.batching import gate
from feedline.ops.debugging import with_hooks
from feedline.ops.node import Node
from feedline.ops.positions import ENDLESS, Lap

P = ParamSpec("P")
R = TypeVar("R")
ReaderT = TypeVar("ReaderT", bound=Reader)
log = logging.getLogger("feedline")

RECORDED: dict[str, Callable[..., Any]] = {}  # the calls that a pipeline file may name


class Call(NamedTuple):
    """The class or method that made a dataset, and the arguments given, less `self`."""

    name: str
    arguments: dict[str, Any]


def recorded(function: Callable[P, R]) -> Callable[P, R]:
    """For a dataset's constructor, or a function that returns a new dataset: check the arguments and keep them."""
    name = function.__qualname__.removesuffix(".__init__").rpartition(".")[2]

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        bound = check_call(name, function, args, kwargs)
        result = function(*bound.args, **bound.kwargs)
        made: Any = args[0] if result is None else result
        if result is None or not args or result is not args[0]:
            given = {key: one.copy() if type(one) in (list, dict) else one for key, one in bound.arguments.items()}
            made._call = Call(name, {key: value for key, value in given.items() if key != "self"})
        return result

    RECORDED[name] = wrapper
    return wrapper


class Pipeline:
    """The private side of `Dataset`, which is all that saving, previewing and JSON need to know of one."""

    _call: Call | None = None

    def __init__(self, op: Op, inputs: Sequence["Pipeline"] = ()) -> None:
        self._op = op if op.where else op.replace(where=user_line())
        self._inputs = list(inputs)
        self._epochs: EpochCounter = EpochCounter([dataset._epochs for dataset in inputs])
        self._size: tuple[Any, int] | None = None  # what it was counted under, and the count

    def __bool__(self) -> bool:
        return True

    def _arguments(self) -> dict[str, Any]:
        """Those of the call that made it, with the defaults, and `children`, the datasets that it was made from."""
        children = []
        for child in self._inputs:
            while child._call is None and child._inputs:  # one call may add several ops
                child = child._inputs[0]
            children.append(child)
        name, given = self._call or ("", {})
        parameters = inspect.signature(RECORDED[name]).parameters.values() if name in RECORDED else ()
        arguments = {one.name: one.default for one in parameters if one.default is not one.empty} | given
        names = {key: as_names(one) for key, one in arguments.items() if key.endswith(("columns", "column_names"))}
        return arguments | names | {"children": children}

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """Programs read a dataset's arguments from it, as in `dataset.children[0].batch_size`."""
            if name.startswith("_") or name not in (arguments := self._arguments()):
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            return arguments[name]

    def _tree(self) -> Node:
        """The pipeline as it is now: `use_sampler` changes a dataset in place, also under those made from it."""
        return Node(self._op, tuple(dataset._tree() for dataset in self._inputs))

    def _ops(self) -> list[Op]:
        return self._tree().ops()

    def _streamed(self) -> bool:
        """Whether the number of its rows is known only by making them."""
        return not all(op.one_to_one for op in self._ops())

    def _sequential(self) -> bool:
        """Whether its rows can only be read in order."""
        return any(op.sequential for op in self._ops())

    def _first_inputs(self) -> Iterator[Op]:
        """Its last op, the one before that along the first input, and so on to a source."""
        node = self._tree()
        while node.inputs:
            yield node.op
            node = node.inputs[0]

    def _batchings(self) -> int:
        """How many times the rows have been stacked."""
        return sum(op.batches for op in self._first_inputs())

    def _seed(self) -> int:
        return self._epochs.seed(shared=self._tree().is_sharded)

    def _settings(self, **overrides: Any) -> settings.Settings:
        """A copy of the current settings, with some of them overridden."""
        return dataclasses.replace(settings.current, **overrides)

    def _plan(self, planner: Callable[..., Plan] = plan_to_run, seed: int | None = None, **overrides: Any) -> Plan:
        """A plan under the current settings, with some of them overridden."""
        return planner(self._tree(), self._seed() if seed is None else seed, self._settings(**overrides))

    def _reader(self, kind: type[ReaderT], **overrides: Any) -> ReaderT:
        """A reader at this dataset's next epoch, or at its initial step."""
        epoch, position = self._epochs.next, 0
        if self._epochs.init_step:
            epoch, position = divmod(self._epochs.init_step, self._count() or 1)
        # The reader holds the tree and not the dataset, so that a run that the dataset keeps does not keep it alive.
        chosen = self._settings(**overrides)
        tree = with_hooks(self._tree()) if chosen.debug else self._tree()
        reader = kind(lambda seed: plan_to_run(tree, seed, chosen), self._seed(), epoch, position)
        if chosen.debug:
            log.warning("Debug mode:\n%s", reader.plan.explain())
        if cause := _why_uneven(reader.plan):
            warn_once(f"Ranks may get different numbers of rows from {cause}. Add level() to even them out.")
        self._epochs.register(reader)
        gate.readers.add(reader)
        return reader

    def _origin(self, reader: Reader) -> Origin:
        """What a loader of that reader needs to know of this dataset."""
        written = reader.plan.written
        return Origin(self._length, self._epochs, written.ops(), lambda: reader.plan.seed, written.is_sharded)

    @contextlib.contextmanager
    def _look(self, seed: int | None = None, at_once: int = 1) -> Iterator[tuple[list[str], Iterator[Row]]]:
        """The column names, and the first epoch's rows, made on this thread as they are taken. It uses up nothing.

        A map with resources of its own cannot run here, so its pipeline runs as it would in a loop.
        """
        if any(op.resources is not None for op in self._ops()):
            reader = Reader(functools.partial(self._plan, plan_to_look), self._seed() if seed is None else seed, 0)
            with contextlib.closing(reader):
                yield reader.names, iter(reader.next_row, None)
            return
        plan = self._plan(plan_to_look, seed, executor="inline")
        with contextlib.closing(direct_rows(plan, at_once)) as rows:
            yield plan.visible_columns, rows

    def _first_row(self) -> Row:
        with self._look() as (_, rows):
            return next(rows, [])

    def _column_names(self) -> list[str]:
        return self._plan(plan_to_count).visible_columns

    def _count(self) -> int:
        """The rows of the first epoch, or `ENDLESS`."""
        key = (self._epochs.edited_at, self._seed())
        if self._size is None or self._size[0] != key:
            size = count_rows(plan := self._plan(plan_to_count), Lap(0))
            if not plan.has_spools:  # it costs nothing to ask again, and a source's length may change
                return size
            self._size = key, size
        return self._size[1]

    def _length(self) -> int:
        if (size := self._count()) == ENDLESS:
            raise TypeError("This dataset repeats without end, so it has no length.")
        return size


def _why_uneven(plan: Plan) -> str:
    """What may give the ranks different numbers of steps, which hangs a distributed job."""
    written = plan.written
    if any(isinstance(op, View) and op.levels for op in written.ops()):
        return ""
    for node in written.walk():
        if cause := node.op.why_uneven() or (not node.op.one_to_one and node.is_sharded and node.op.title):
            return cause
    skips = plan.settings.error_mode == settings.ErrorSamplesMode.SKIP
    return "skipping bad rows" if skips and written.is_sharded else ""
