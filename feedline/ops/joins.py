"""How the parts of a route become one block. A part that a failure cut short gives the rows before the failure."""

import itertools
from dataclasses import dataclass

import numpy as np

from feedline.blocks import columns, deferred
from feedline.blocks.block import PADDING, SOURCE, Block
from feedline.common.errors import Fault
from feedline.ops.router import Part, Route


@dataclass
class Merge:
    """The parts' rows one after another, or with row i taken from the part `sources[i]`."""

    sources: np.ndarray | None = None

    def __call__(self, blocks: list[Block]) -> Block:
        if self.sources is None:
            return Block.concat(blocks)
        end, error = len(self.sources), None
        for index, block in enumerate(blocks):
            if block.error is not None and (lost := np.flatnonzero(self.sources == index)[len(block)]) < end:
                end, error = int(lost), block.error
        sources = self.sources[:end]
        counts = np.bincount(sources, minlength=len(blocks)).tolist()
        joined = Block.concat([block.take(slice(count)) for block, count in zip(blocks, counts)])
        order = np.empty(end, np.int64)
        order[np.argsort(sources, kind="stable")] = np.arange(end)
        merged = joined.take(order)
        merged.error = error
        return merged


def merged(parts: list[Part], sources: np.ndarray) -> Route:
    """The route for rows that each come from the part `sources[i]`."""
    if len(parts) == 1:
        return Route(parts)
    return Route(parts, Merge(None if (sources[1:] >= sources[:-1]).all() else sources))


def side_by_side(blocks: list[Block]) -> Block:
    """A bad row of one input takes its partners with it."""
    bad = np.unique(np.concatenate([block.bad_places() for block in blocks]))
    if len(bad):
        places = [np.delete(np.arange(len(block) + len(block.gaps)), block.bad_places()) for block in blocks]
        blocks = [block.keep(np.flatnonzero(~np.isin(mine, bad))) for block, mine in zip(blocks, places)]
    shortest = min(blocks, key=len)
    count = len(shortest)
    joined = {name: column[:count] for block in blocks for name, column in block.columns.items()}
    return Block(joined, blocks[0].tags[:count], shortest.error, (bad - np.arange(len(bad))).tolist())


@dataclass
class Flag:
    """Marks some rows as padding, after another join if there is one."""

    padding: np.ndarray
    first: Merge | None = None

    def __call__(self, blocks: list[Block]) -> Block:
        block = blocks[0] if self.first is None else self.first(blocks)
        padding = np.delete(self.padding, block.bad_places())[: len(block)]
        tags = block.tags.copy()
        tags[padding, SOURCE] |= np.uint64(PADDING)
        return Block(block.columns, tags, block.error, block.gaps)


@dataclass
class Group:
    """Stacks runs of rows into batches. A batch keeps the tag of its first row."""

    node: int
    sizes: np.ndarray

    def stack(self, name: str, column: columns.Column) -> object:
        return deferred.stack(name, column)

    def bounds(self, block: Block) -> list[int]:
        """Where each batch starts and the last one ends, for the batches that the block has all the rows of."""
        ends = np.cumsum(self.sizes)
        return [0, *ends[ends <= len(block)].tolist()]

    def fault(self, block: Block, start: int, error: Exception) -> Fault:
        return Fault(self.node, "", block.tag(start), error.with_traceback(None))

    def __call__(self, blocks: list[Block]) -> Block:
        block = blocks[0]
        bounds = self.bounds(block)
        batches, error = [], block.error
        for start, end in itertools.pairwise(bounds):
            try:
                batches.append([self.stack(name, column[start:end]) for name, column in block.columns.items()])
            except ValueError as mismatch:
                error = self.fault(block, start, mismatch)
                break
        made: dict[str, columns.Column] = {name: list(column) for name, column in zip(block.columns, zip(*batches))}
        return Block(made, block.tags[bounds[: len(batches)]], error)
