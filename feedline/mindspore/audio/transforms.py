"""`mindspore.dataset.audio.transforms`."""

from feedline.audio.transforms import *  # noqa: F403
from feedline.audio.transforms import __all__ as __all__
