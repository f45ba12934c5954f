"""`mindspore.dataset.vision.utils`."""

from feedline.vision.utils import *  # noqa: F403
from feedline.vision.utils import __all__ as __all__
