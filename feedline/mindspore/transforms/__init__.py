"""`mindspore.dataset.transforms`."""

from feedline.mindspore.transforms import transforms as transforms
from feedline.mindspore.transforms.transforms import *  # noqa: F403
from feedline.mindspore.transforms.transforms import __all__ as __all__
