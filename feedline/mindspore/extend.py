"""`feedline.extend`, with datasets that give `mindspore.Tensor`."""

from feedline import extend as _plain
from feedline.extend import *  # noqa: F403
from feedline.extend import __all__ as __all__
from feedline.mindspore.engine.datasets import _counterparts

globals().update(_counterparts(_plain, __name__))
