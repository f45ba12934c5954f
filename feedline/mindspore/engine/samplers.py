"""`mindspore.dataset.engine.samplers`."""

from feedline.mindspore.samplers import *  # noqa: F403
from feedline.mindspore.samplers import __all__ as __all__
