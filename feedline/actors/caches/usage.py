"""How much a cache holds."""

from typing import NamedTuple

import numpy as np

from feedline.blocks.block import RECORD
from feedline.ops.cache_index import Segment


class Usage(NamedTuple):
    """What one cache key holds."""

    session: int
    key: str
    about: str
    rows: int
    nbytes: int
    on_disk: bool


def distinct_rows(segments: list[Segment]) -> int:
    return len(np.unique(np.concatenate([segment.tags[:, RECORD] for segment in segments]))) if segments else 0
