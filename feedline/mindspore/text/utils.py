"""`mindspore.dataset.text.utils`."""

from feedline.text.utils import *  # noqa: F403
from feedline.text.utils import __all__ as __all__
