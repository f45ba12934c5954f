"""`feedline.video`, with datasets that give `mindspore.Tensor`."""

from feedline import video as _plain
from feedline.mindspore.engine.datasets import _counterparts
from feedline.video import *  # noqa: F403
from feedline.video import __all__ as __all__

globals().update(_counterparts(_plain, __name__))
