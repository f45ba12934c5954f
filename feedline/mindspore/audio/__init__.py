"""`mindspore.dataset.audio`."""

from feedline import audio as _plain
from feedline.audio import *  # noqa: F403
from feedline.audio import __all__ as __all__
from feedline.mindspore.audio import transforms as transforms
from feedline.mindspore.audio import utils as utils
from feedline.mindspore.engine.datasets import _counterparts

globals().update(_counterparts(_plain, __name__))
