"""What every dataset has: its op, its inputs, the call that made it, and the way from these to a plan."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

from feedline.actors.plan.planner import Plan
from feedline.actors.reader import Reader, count, make_setup
from feedline.common import settings
from feedline.common.checks import check_call
from feedline.common.errors import user_line
from feedline.loader import epochs
from feedline.ops.base import ENDLESS, Lap, Op, Stream
from feedline.ops.combining.chain import Level
from feedline.ops.ordering.file_order import FileShard
from feedline.ops.ordering.shard import Shard

P = ParamSpec("P")
R = TypeVar("R")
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


class Node:
    _call: Call | None = None

    def __init__(self, op: Op, inputs: Sequence["Node"] = ()) -> None:
        op.where = op.where or user_line()
        self._op, self._inputs = op, list(inputs)
        self._epochs = epochs.Epochs()
        self._size: tuple[Any, int] | None = None

    def __bool__(self) -> bool:
        return True

    def _tree(self) -> Op:
        """Fresh copies of the ops, linked."""
        return self._op.linked([dataset._tree() for dataset in self._inputs])

    def _ops(self) -> list[Op]:
        return list(self._tree().walk())

    def _streamed(self) -> bool:
        """Whether its rows can only be read in order."""
        return any(isinstance(op, Stream) or not op.one_to_one for op in self._ops())

    def _sharded(self) -> bool:
        return any(isinstance(op, Shard) and op.num_shards > 1 for op in self._ops())

    def _seed(self) -> int:
        return self._epochs.seed(shared=self._sharded())

    def _plan(self, seed: int | None = None, counting: bool = False, **overrides: Any) -> Plan:
        """A plan under the current settings, with some of them overridden."""
        chosen = dataclasses.replace(settings.current, **overrides)
        return Plan.of(self._tree(), make_setup(self._seed() if seed is None else seed, chosen), counting)

    def _planner(self, **overrides: Any) -> Callable[[int], Plan]:
        """Makes plans of the pipeline as it is now. It holds no dataset, so a parked run does not keep one alive."""
        tree, chosen = self._tree(), dataclasses.replace(settings.current, **overrides)
        return lambda seed: Plan.of(tree.copied(), make_setup(seed, chosen))

    def _reader(self, kind: type[Reader] = Reader, **overrides: Any) -> Reader:
        """A reader at this dataset's next epoch, or at its initial step."""
        epoch, position = self._epochs.next, 0
        if self._epochs.init_step:
            size = self._count()
            epoch, position = divmod(self._epochs.init_step, size or 1)
            self._epochs.init_step = 0
        reader = kind(self._planner(**overrides), self._seed(), epoch, position)
        if reader.plan.settings.debug:
            log.warning("Debug mode:\n%s", reader.plan.explain())
        _warn_if_uneven(reader.plan)
        return self._epochs.follow(reader)

    def _count(self) -> int:
        """The rows of the first epoch, or `ENDLESS`."""
        key = (epochs.edits, self._seed())
        if self._size is None or self._size[0] != key:
            plan = self._plan(counting=True)
            size = count(plan, Lap(0))
            if not plan.spools:  # it costs nothing to ask again, and a source's length may change
                return size
            self._size = key, size
        return min(self._size[1], ENDLESS)


def _warn_if_uneven(plan: Plan) -> None:
    """Ranks that take different numbers of steps hang a distributed job."""
    if any(isinstance(op, Level) for op in plan.ops):
        return
    skipping = plan.settings.error_mode == settings.ErrorSamplesMode.SKIP
    for op in plan.ops:
        if isinstance(op, FileShard) and len(set(op.lengths())) > 1:
            _warn_once(f"the files of {op.source.title}, unless shard_equal_rows is set")
        recounts = not op.one_to_one or (skipping and op is plan.root)
        if recounts and any(isinstance(inner, Shard) and inner.num_shards > 1 for inner in op.walk()):
            _warn_once("skipping bad rows" if op.one_to_one else op.title)
            return


@functools.cache
def _warn_once(cause: str) -> None:
    log.warning("Ranks may get different numbers of rows from %s. Add level() to even them out.", cause)
