"""A source and the maps after it as one source, whose rows are kept by record number."""

import hashlib
import time
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from feedline.blocks import columns
from feedline.blocks.block import RECORD, Block
from feedline.blocks.keys import Rng
from feedline.common.errors import OpError
from feedline.ops.base import Home, Lap, Map, Op, Source, View
from feedline.ops.context import Context
from feedline.ops.maps import Apply, Select, Step
from feedline.ops.sources.arrays import Arrays
from feedline.ops.transform import Function, Transform
from feedline.ops.transforms.vision.fused import fuse

STAMP = 0  # in a stored block's tags, the field of the key holds the state of the row's file


class Segment(NamedTuple):
    """One stored block: its name on the shelf, and its tags."""

    name: str
    tags: np.ndarray


class Shelf(Protocol):
    """Where the blocks of one cache key are kept. No method raises for a lost or damaged block."""

    def added(self) -> list[Segment]:
        """The segments that this object has not reported yet."""

    def open(self, name: str) -> Block | None: ...

    def add(self, block: Block) -> None: ...


class Store(Protocol):
    """A cache's settings. It travels to the workers."""

    spilling: bool

    def _shelf(self, key: str, about: str, inline: bool) -> Shelf: ...


class _Undrawn(Transform):
    """A user's function, which must turn out not to draw."""

    def __init__(self, function: Transform) -> None:
        self.function = function

    @property
    def name(self) -> str:
        return self.function.name

    def nested(self) -> Sequence[Transform]:
        return (self.function,)

    def apply(self, *args: Any) -> Any:
        rng: Rng = args[-1]
        result = self.function.apply(*args)
        if rng.used:
            raise ValueError("it draws random numbers, so its result cannot be cached. Put the cache before it.")
        return result


def _is_random(transform: Transform) -> bool:
    return not isinstance(transform, Function) and (transform.random or any(map(_is_random, transform.nested())))


class _Index:
    """One process's view of a shelf."""

    def __init__(self, shelf: Shelf, size: int) -> None:
        self.shelf = shelf
        self.names = [""]
        self.places = np.zeros((size, 3), np.uint64)  # per record: its stamp, segment (0 for none) and row
        self.next_look: tuple[Lap | None, float] = (None, 0.0)

    def refresh(self, lap: Lap) -> None:
        """Looking may be slow, so within a lap it gets at most a twentieth of the time."""
        start = time.monotonic()
        if lap == self.next_look[0] and start < self.next_look[1]:
            return
        for name, tags in self.shelf.added():
            if len(tags) and tags[:, RECORD].max() < len(self.places):
                rows = np.arange(len(tags), dtype=np.uint64)
                self.names.append(name)
                self.places[tags[:, RECORD]] = np.stack([tags[:, STAMP], rows * 0 + (len(self.names) - 1), rows], 1)
        self.next_look = lap, start + 20 * (time.monotonic() - start)

    def find(self, records: np.ndarray, stamps: np.ndarray) -> dict[int, tuple[Block, int]]:
        """For each index of `records` that is held: the block and the row in it."""
        places, found = self.places[records], {}
        held = np.flatnonzero((places[:, 1] > 0) & (places[:, 0] == stamps))
        for index, (segment, row) in zip(held.tolist(), places[held, 1:].tolist()):
            if (block := self.shelf.open(self.names[segment])) is not None:
                found[index] = block, row
        return found


class Cached(Source):
    name = "cache"

    def __init__(self, source: Source, maps: list[Map], store: Store) -> None:
        self.source, self.maps, self.store = source, maps, store
        parts: list[Op] = [source, *maps]
        self.names, self.about = parts[-1].columns(), ", ".join(op.describe() for op in parts)
        code = [op.signature() for op in maps if isinstance(op, Apply)]
        decides = [(op.name, op.identity()) for op in parts], source.paths(), code
        self.key = hashlib.blake2b(repr(decides).encode(), digest_size=12).hexdigest()
        homes = {op.home for op in parts}
        self.home = next((home for home in (Home.CALLER, Home.WORKER) if home in homes), Home.ANY)
        self.cost, self.user_code = sum(op.cost for op in parts), any(op.user_code for op in parts)
        self.workers = max(filter(None, (op.workers for op in parts)), default=None)
        self.where, self.setup, self.place = parts[-1].where, source.setup, source.place
        self.inputs, self.laps = [], {}
        self.steps: dict[str, list[Step]] = {}  # what has been applied to each column
        self._index: list[_Index] = []

    def __getattr__(self, name: str) -> Any:
        """Views may ask their source for more than every source has."""
        if name.startswith("_") or name == "source":
            raise AttributeError(name)
        return getattr(self.source, name)

    def detached(self) -> Self:
        op = super().detached()
        op.source, op.maps, op._index = self.source.detached(), [one.detached() for one in self.maps], []
        return op

    def __len__(self) -> int:
        return len(self.source)

    def describe(self) -> str:
        return f"cache({self.about})"

    def columns(self) -> list[str]:
        return self.names

    def origin(self, record: int) -> str:
        return self.source.origin(record)

    def paths(self) -> list[str]:
        return self.source.paths()

    def labels(self, lap: Lap, column: str) -> np.ndarray:
        return self.source.labels(lap, column)

    def files(self) -> np.ndarray | None:
        return self.source.files()

    def _stamp(self, record: int) -> int:
        try:
            return self.source.stamp(record)
        except OSError:  # a miss, whose read then names the cause
            return 1

    def read(self, block: Block, records: np.ndarray, context: Context) -> Block:
        with context.meter.span(self.id, "hit") as span:
            if not self._index:
                shelf = self.store._shelf(self.key, self.about, self.setup.settings.executor == "inline")
                self._index.append(_Index(shelf, len(self)))
            index = self._index[0]
            stamps = np.array([self._stamp(record) for record in records.tolist()], np.uint64)
            if len(hits := index.find(records, stamps)) < len(records):
                index.refresh(context.lap)
                hits = index.find(records, stamps)
            span.rows = len(hits)
        missed = np.delete(np.arange(len(records)), list(hits))
        made = self._compute(block.take(missed), records[missed], context) if len(missed) else Block.empty()
        bad = made.bad_places()
        good = np.delete(missed, bad)
        if len(made):
            with context.meter.span(self.id, "miss") as span:
                tags = made.tags.copy()
                tags[:, STAMP], span.rows = stamps[good[: len(made)]], len(made)
                index.shelf.add(Block(made.columns, tags))
        end = len(records) if made.error is None else good[len(made)]
        rows = hits | {place: (made, row) for row, place in enumerate(good[: len(made)].tolist())}
        kept = sorted(place for place in rows if place < end)
        found: dict[str, columns.Column] = {
            name: [columns.row(rows[place][0].columns[name], rows[place][1]) for place in kept] for name in self.names
        }
        return Block(found, block.tags[kept], made.error, np.searchsorted(kept, missed[bad]).tolist())

    def _compute(self, block: Block, records: np.ndarray, context: Context) -> Block:
        block = self.source.read(block, records, context)
        for one in self.maps:
            block = one.apply(block, context) if len(block) else block
        return block


def _fold(top: Op, op: Op, maps: list[Map]) -> Op:
    """The views from `op` down, over one source that does the work of the maps among them."""
    if op is not top and op.cache is not None:
        raise OpError(f"{top.title}: its input is cached already, at {op.title}. Keep one of the two caches.")
    if isinstance(op, Source) and type(op) is not Arrays and not op.user_code:
        return Cached(op, maps[::-1], top.cache)
    if isinstance(op, Apply):
        if random := [step.transform.name for step in op.steps if _is_random(step.transform)]:
            raise OpError(f"{top.title}: the result of {random[0]} is random, so it cannot be cached. Cache before it.")
        if op.offload:
            raise OpError(f"{top.title}: a map with offload=True cannot be cached.")
    if isinstance(op, Apply | Select):
        return _fold(top, op.inputs[0], [*maps, op])
    if not isinstance(op, View) or op.joins or len(op.inputs) != 1:
        raise OpError(
            f"{top.title}: a cache cannot hold what comes from {op.title}. It holds single rows of a file source, "
            "after maps that draw nothing."
        )
    folded = op.linked([_fold(top, op.inputs[0], maps)])
    folded.cache = None
    return folded


def with_caches(op: Op, fusion: bool) -> Op:
    """The tree with a `Cached` source for each op that asks for a cache."""
    if op.cache is None:
        op.inputs = [with_caches(child, fusion) for child in op.inputs]
        return op
    folded = _fold(op, op, [])
    cached = next(folded.walk())
    assert isinstance(cached, Cached)
    for one in cached.maps:
        if isinstance(one, Apply):
            steps = [s._replace(transform=_Undrawn(s.transform)) if s.transform.user_code else s for s in one.steps]
            one.steps = fuse(steps) if fusion else steps
            earlier = cached.steps.get(one.reads[0], [])
            cached.steps = {name: done for name, done in cached.steps.items() if name not in one.reads + one.writes}
            cached.steps[one.writes[0]] = [*earlier, *steps]
        else:
            cached.steps = {}
    return folded
