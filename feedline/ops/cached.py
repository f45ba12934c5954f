"""`cache=`: a source and the maps after it as one op, whose rows are kept by record number."""

import contextlib
import copy
import hashlib
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from feedline.blocks import columns, values
from feedline.blocks.block import RECORD, Block
from feedline.blocks.keys import derive_many
from feedline.common.errors import OpError, warn_once
from feedline.native._order import tags
from feedline.ops.base import Cursor, Kernel, Map, Op, RunsIn, Source, Stream, View
from feedline.ops.cache_index import STAMP, CacheIndex
from feedline.ops.context import Context
from feedline.ops.maps import Apply, Select
from feedline.ops.node import Node
from feedline.ops.positions import Checkpoint, Lap
from feedline.ops.signature import signature
from feedline.ops.steps import fused
from feedline.ops.transform import Function, Transform

_LAST = 1 << 63  # set in the stamp of a stream's last row


class Cached(Op):
    """Stands for `source` and `maps`."""

    name = "cache"

    def __init__(self, source: Any, maps: Sequence[Map], names: list[str], cache: Any, fusion: bool) -> None:
        parts: list[Op] = [source, *maps]
        self.source, self.names, self.store = source, names, cache
        self.about = ", ".join(op.describe() for op in parts)
        self.key = _key(source, maps, cache.version)
        self.maps = [op.replace(steps=fused(op.steps)) if fusion and isinstance(op, Apply) else op for op in maps]
        places = {op.runs_in for op in parts}
        self.runs_in = next((place for place in (RunsIn.TRAINER, RunsIn.WORKER) if place in places), RunsIn.ANY)
        self.cost, self.drops_gil = sum(op.cost for op in parts), source.drops_gil
        self.user_code, self.third_party = any(op.user_code for op in parts), any(op.third_party for op in parts)
        self.workers = max(filter(None, (op.workers for op in parts)), default=None)
        self.where, self.stays_put = parts[-1].where, not cache.spilling
        self.holds_resources = source.holds_resources

    def describe(self) -> str:
        return f"cache({self.about})"

    def noted(self, note: Any) -> None:
        self.source.noted(note)

    def origin(self, record: int) -> str:
        return self.source.origin(record)

    def paths(self) -> list[str]:
        return self.source.paths()


class CachedSource(Cached, Source):
    @property
    def padding(self) -> bool:  # type: ignore[override]
        return self.source.padding

    def __len__(self) -> int:
        return len(self.source)

    def labels(self, column: str) -> np.ndarray:
        return self.source.labels(column)

    def files(self) -> np.ndarray | None:
        return self.source.files()

    def kernel(self) -> Kernel:
        return _CacheKernel(self, len(self))


class CachedStream(Cached, Stream):
    def kernel(self) -> Kernel:
        return _CacheKernel(self, None)


class _Key:
    """The name under which rows are stored: a hash of all that decides them.

    The user's objects may change between planning and running, so they are hashed again for each run: by its kernel,
    or when they are pickled for the workers, which get the finished name.
    """

    def __init__(self, fixed: str, watched: Sequence[Op] = (), versioned: bool = False) -> None:
        self._fixed, self._versioned = fixed, versioned
        self.watched = [(op, op.watch) for op in watched if op.watch is not None and op.functions()]

    def name(self, again: bool = True) -> str:
        hashes = []
        for op, watch in self.watched:
            hashed, unhashable = watch.look(op.functions(), again)
            has_identity = isinstance(op, Source) and not op.user_code  # one from `feedline.extend` states its own
            if unhashable and not (self._versioned or has_identity):
                problem = (
                    f"{op.title} holds {unhashable}, so a cache cannot tell when its data changes. "
                    'Name the data with DatasetCache(version="..."), and change that name with it.'
                )
                if not isinstance(op, Map):  # released programs cache such maps, and must keep working
                    raise OpError(problem)
                warn_once(problem)
            hashes.append(hashed)
        return _digest((self._fixed, hashes)) if hashes else self._fixed

    def __reduce__(self) -> tuple[Any, ...]:
        return _Key, (self.name(),)


def _digest(value: Any) -> str:
    return hashlib.blake2b(repr(value).encode(), digest_size=12).hexdigest()


def _key(source: Op, maps: Sequence[Map], version: str | None) -> _Key:
    if not source.identified and version is None:
        raise OpError(
            f"{source.title} cannot be cached, since it does not say what its rows depend on. "
            'Give it an identity(), or name its data with DatasetCache(version="...").'
        )
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):  # a transform's identity is its `repr`
        identities = [(op.name, op.identity()) for op in (source, *maps)]
    code = [signature([]) for op in maps if isinstance(op, Apply)]  # a constant, which the stored caches' keys have
    extras = [extra for extra in (source.cache_scope(), version) if extra is not None]
    key = _Key(_digest((identities, source.paths(), code, *extras)), [source, *maps], version is not None)
    key.name(again=False)  # so that what cannot be hashed is refused before any row is read
    return key


def _unshared(value: Any) -> Any:
    """A dict may hold any object, which later ops and the trainer get as it is, and may change."""
    if not isinstance(value, dict):
        return value
    try:
        return {key: item if isinstance(item, np.ndarray) else copy.deepcopy(item) for key, item in value.items()}
    except Exception:  # such as a lock
        return value


class _CacheKernel(Kernel):
    def __init__(self, op: Cached, records: int | None) -> None:
        self.op, self._records, self.source = op, records, op.source.kernel()
        self._index: CacheIndex | None = None
        self._lock = threading.Lock()

    def leave_thread(self) -> None:
        self.source.leave_thread()

    def close(self) -> None:
        self.source.close()

    def index(self, context: Context) -> CacheIndex:
        with self._lock:
            if self._index is None:
                store = self.op.store._store(self.op.key.name(), self.op.about, context.settings.executor)
                self._index = CacheIndex(store, self._records)
            return self._index

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Goes around the calls of the user's code.

        A stream that is left early may carry on from there, so its own changes are excused only at its end.
        """
        with contextlib.ExitStack() as stack:
            for op, watch in self.op.key.watched:
                stack.enter_context(watch.running(op.functions(), excused=self._records is not None))
            yield

    def mapped(self, block: Block, context: Context) -> Block:
        with context.without_draws():
            for op in self.op.maps:
                block = op.apply(block, context) if len(block) else block
        return block

    def _stamp(self, record: int) -> int:
        try:
            return self.op.source.stamp(record)
        except OSError:  # a miss, whose read then names the cause
            return 1

    def read(self, block: Block, records: np.ndarray, context: Context) -> Block:
        def compute(missed: np.ndarray) -> Block:
            with self.running():
                with context.without_draws():
                    rows = self.source.read(block.take(missed), records[missed], context)
                return self.mapped(rows, context)

        return self.read_through(block, lambda: [self._stamp(record) for record in records.tolist()], compute, context)

    def read_through(
        self, block: Block, stamped: Callable[[], Any], compute: Callable[[np.ndarray], Block], context: Context
    ) -> Block:
        """The rows that `block` has the tags of: from the store, or else from `compute`, which gets their indices."""
        records = block.tags[:, RECORD].astype(np.int64)
        with context.meter.span(context.node, "hit") as span:
            index, stamps = self.index(context), np.array(stamped(), np.uint64)
            if len(hits := index.find(records, stamps)) < len(records):
                index.refresh(context.lap)
                hits = index.find(records, stamps)
            span.rows = len(hits)
        missed = np.delete(np.arange(len(records)), list(hits))
        made = compute(missed) if len(missed) else Block.empty()
        bad = made.bad_places()
        good = np.delete(missed, bad)
        if len(made):
            with context.meter.span(context.node, "miss") as span:
                self.store(made, stamps[good[: len(made)]], context)
                span.rows = len(made)
        end = len(records) if made.error is None else good[len(made)]
        rows = hits | {place: (made, row) for row, place in enumerate(good[: len(made)].tolist())}
        kept = sorted(place for place in rows if place < end)
        found = self.gathered([rows[place] for place in kept])
        return Block(found, block.tags[kept], made.error, np.searchsorted(kept, missed[bad]).tolist())

    def gathered(self, rows: Sequence[tuple[Block, int]]) -> dict[str, columns.Column]:
        return {
            name: [_unshared(columns.row(block.columns[name], row)) for block, row in rows] for name in self.op.names
        }

    def store(self, block: Block, stamps: np.ndarray | int, context: Context) -> None:
        stamped = block.tags.copy()
        stamped[:, STAMP] = stamps
        self.index(context).store.add(Block(block.columns, stamped))

    def open(self, lap: Lap, position: int, extra: Checkpoint) -> Cursor:
        return _CachedCursor(self, lap, position)


def _seal(stamps: np.ndarray) -> int:
    """The stamp of a stream's last row, given those of all the rows before it."""
    return _LAST | int(derive_many(stamps, np.arange(len(stamps))).sum())


class _CachedCursor(Cursor):
    """A lap of a cached stream. It is served from the store only if that holds one whole pass.

    Otherwise the stream is read, and each row's stamp is a checksum of what the stream gave, so that the maps are still
    spared. A pass that reaches the end stores its last row again, with a stamp that seals all the others. Rows from
    passes that differ, as those of a stream that shuffles itself do, therefore never make up a pass together.
    """

    def __init__(self, kernel: _CacheKernel, lap: Lap, position: int) -> None:
        self.kernel, self.lap, self.position = kernel, lap, position
        self._stored: np.ndarray | None = None  # the stamps of the stored pass; empty if there is none
        self._stream: Cursor | None = None
        self._stamps: list[np.ndarray] | None = None if position else []  # of this pass, while it may become whole
        self._last_row = Block.empty()

    def _stored_pass(self, context: Context) -> np.ndarray:
        if self._stored is None:
            (index := self.kernel.index(context)).refresh()
            stamps = index.stamps()
            ends = [end for end in np.flatnonzero(stamps >= _LAST).tolist() if stamps[end] == _seal(stamps[:end])]
            self._stored = stamps[: ends[0] + 1 if ends else 0]
        return self._stored

    def step(self, block: Block, rows: int, last: bool, context: Context) -> Block:
        if self._stream is None and len(stored := self._stored_pass(context)):
            records = np.arange(self.position, min(self.position + rows, len(stored)))
            if not len(records):
                self.done = True
                return Block.empty()
            with context.meter.span(context.node, "hit") as span:
                span.rows = len(hits := self.kernel.index(context).find(records, stored[records]))
            if len(hits) == len(records):  # otherwise a block was lost, and the stream takes over from here
                self.position, self._stamps = self.position + len(records), None
                self.done = self.position == len(stored)
                found = self.kernel.gathered(list(hits.values()))
                return Block(found, tags(context.row_key, records, records, context.node))
        with self.kernel.running():
            made = self._read_stream(rows, context)
        if self.done and made.error is None:
            for op, watch in self.kernel.op.key.watched:
                watch.finished(op.functions())
        return made

    def _read_stream(self, rows: int, context: Context) -> Block:
        kernel = self.kernel
        stream = self._stream = self._stream or kernel.source.open(self.lap, self.position, None)
        with context.without_draws():
            read = stream.step(Block.empty(), rows, False, context)
        self.position, self.done = stream.checkpoint()[0], stream.done
        stamps = np.array([values.checksum(row) for row in zip(*map(columns.rows, read.columns.values()))], np.uint64)
        if read.gaps or read.error is not None or not len(read):
            made = kernel.mapped(read, context)
        else:
            made = kernel.read_through(read, lambda: stamps, lambda at: kernel.mapped(read.take(at), context), context)
        if made.gaps or made.error is not None:
            self._stamps = None
        if self._stamps is not None:
            self._stamps.append(stamps)
            if len(made):  # a copy, since the trainer may have changed the row by the time that the stream ends
                self._last_row = Block(kernel.gathered([(made, len(made) - 1)]), made.tags[-1:])
            if self.done and len(self._last_row):
                kernel.store(self._last_row, _seal(np.concatenate(self._stamps)[:-1]), context)
        return made

    def checkpoint(self) -> tuple[int, Checkpoint]:
        return self.position, None


def _is_random(transform: Transform) -> bool:
    return not isinstance(transform, Function) and (transform.random or any(map(_is_random, transform.nested())))


def _fold(top: Node, node: Node, maps: list[Map], fusion: bool) -> Node:
    """The views from `node` down, over one op that does the work of the source and of the maps among them."""
    op, title = node.op, top.op.title
    if node is not top and op.cache is not None:
        raise OpError(f"{title}: its input is cached already, at {op.title}. Keep one of the two caches.")
    if not node.inputs:
        kind = CachedSource if isinstance(op, Source) else CachedStream
        return node.replace(op=kind(op, maps[::-1], top.columns, top.op.cache, fusion), columns=top.columns)
    if isinstance(op, Apply):
        if random := [step.transform.name for step in op.steps if _is_random(step.transform)]:
            raise OpError(f"{title}: the result of {random[0]} is random, so it cannot be cached. Cache before it.")
        if op.offload:
            raise OpError(f"{title}: a map with offload=True cannot be cached.")
    if isinstance(op, Apply | Select):
        return _fold(top, node.inputs[0], [*maps, op], fusion)
    if not isinstance(op, View) or op.joins:
        raise OpError(
            f"{title}: a cache cannot hold what comes from {op.title}. It holds single rows of a source, "
            "after maps that draw nothing."
        )
    below = _fold(top, node.inputs[0], maps, fusion)
    return node.replace(op=op.replace(cache=None), inputs=(below,), columns=top.columns)


def with_caches(node: Node, fusion: bool) -> Node:
    """The tree with a `Cached` op for each op that asks for a cache."""
    if node.op.cache is None:
        return node.replace(inputs=tuple(with_caches(child, fusion) for child in node.inputs))
    return _fold(node, node, [], fusion)
