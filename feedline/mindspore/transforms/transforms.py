"""`mindspore.dataset.transforms.transforms`."""

from feedline.mindspore._adapter.classes import adapted_names
from feedline.mindspore._adapter.images import Compose as _Compose
from feedline.ops.transform import Transform as TensorOperation  # noqa: F401 - programs test for it
from feedline.transforms import transforms as _plain
from feedline.transforms.transforms import *  # noqa: F403 - for type checkers
from feedline.transforms.transforms import __all__ as __all__

globals().update(adapted_names(_plain, __name__, {"Compose": _Compose}))
