"""The notes with which an op that drops, adds or groups rows says where each of its rows is from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from feedline.blocks.block import Block
from feedline.ops.context import Context


class Counts(NamedTuple):
    """How many rows a map made of each one in a block. A bad row keeps its place, and counts 1."""

    counts: np.ndarray


def recounted(block: Block, counts: np.ndarray, context: Context) -> Block:
    """A block with each row as many times as `counts` says."""
    context.note(Counts(np.insert(counts, block.gaps, 1) if block.gaps else counts))
    return block.keep(np.flatnonzero(counts) if counts.dtype == bool else np.repeat(np.arange(len(block)), counts))


class Grouped(NamedTuple):
    """A stream has given a batch of the input positions `members`. Of those before `stop`, it still holds `waiting`."""

    members: Sequence[int]
    waiting: np.ndarray
    stop: int
