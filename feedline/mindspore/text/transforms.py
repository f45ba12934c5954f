"""`mindspore.dataset.text.transforms`."""

from feedline.mindspore._adapter.classes import adapted_names
from feedline.mindspore._adapter.texts import MIXINS
from feedline.text import transforms as _plain
from feedline.text.transforms import *  # noqa: F403 - for type checkers
from feedline.text.transforms import __all__ as __all__

globals().update(adapted_names(_plain, __name__, MIXINS))
