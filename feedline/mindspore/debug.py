"""`mindspore.dataset.debug`."""

from feedline.debug import *  # noqa: F403
from feedline.debug import __all__ as __all__
