"""`mindspore.dataset.utils`."""

from feedline.utils import *  # noqa: F403
from feedline.utils import __all__ as __all__
