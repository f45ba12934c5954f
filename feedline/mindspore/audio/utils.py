"""`mindspore.dataset.audio.utils`."""

from feedline.audio.utils import *  # noqa: F403
from feedline.audio.utils import __all__ as __all__
