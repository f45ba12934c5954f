"""Following `mindspore.set_seed`. It has no hook, but it sets the seed of MindSpore's datasets, which can be read."""

import random
import sys

import numpy as np

from feedline import config
from feedline.common.settings import DEFAULT_SEED

_seen: tuple[int | None, int] = (None, DEFAULT_SEED)  # MindSpore's global seed and its datasets' seed


def _theirs() -> tuple[int | None, int]:
    if "mindspore.dataset" not in sys.modules:
        return _seen
    return sys.modules["mindspore"].get_seed(), sys.modules["mindspore.dataset"].config.get_seed()


def follow_seed() -> None:
    """Take over a seed that was given to MindSpore since the last call."""
    global _seen
    if (theirs := _theirs()) != _seen:
        _seen = theirs
        config.set_seed(theirs[1])


def set_seed(seed: int) -> None:
    """`feedline.config.set_seed`, which here also seeds `random` and `numpy.random`."""
    global _seen
    config.set_seed(seed)
    random.seed(seed := config.get_seed())
    np.random.seed(seed)
    if "mindspore.dataset" in sys.modules:  # so that a later `mindspore.set_seed` shows, whatever its value
        sys.modules["mindspore.dataset"].config.set_seed(seed)
    _seen = _theirs()
