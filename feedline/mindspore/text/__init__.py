"""`mindspore.dataset.text`."""

from feedline.mindspore.text import transforms, utils
from feedline.mindspore.text.transforms import *  # noqa: F403
from feedline.mindspore.text.utils import *  # noqa: F403

__all__ = []
__all__ += transforms.__all__
__all__ += utils.__all__
