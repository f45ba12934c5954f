"""`mindspore.dataset.config`: the settings of `feedline.config`, with a seed that follows `mindspore.set_seed`."""

from feedline import config as _plain
from feedline.config import *  # noqa: F403 - for type checkers
from feedline.mindspore._adapter import seed as _seed
from feedline.mindspore._adapter.classes import guarded as _guarded

_functions = {name: one for name, one in vars(_plain).items() if name.startswith(("set_", "get_", "load"))}
globals().update({name: _guarded(name, one) for name, one in (_functions | {"set_seed": _seed.set_seed}).items()})
