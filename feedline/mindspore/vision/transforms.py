"""`mindspore.dataset.vision.transforms`."""

from feedline.mindspore._adapter.classes import adapted_names
from feedline.mindspore._adapter.images import MIXINS
from feedline.vision import transforms as _plain
from feedline.vision.transforms import *  # noqa: F403 - for type checkers
from feedline.vision.transforms import __all__ as __all__

globals().update(adapted_names(_plain, __name__, MIXINS))
