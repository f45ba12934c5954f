"""`mindspore.dataset.callback`. `WaitedDSCallback` is a `mindspore.train.Callback`, so using it imports MindSpore."""

import functools
import importlib
from typing import Any

from feedline import callback as _plain
from feedline.callback import DSCallback as DSCallback


@functools.cache
def __getattr__(name: str) -> Any:
    if name != "WaitedDSCallback":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    bases = _plain.WaitedDSCallback, importlib.import_module("mindspore.train").Callback
    return type(name, bases, {"__module__": __name__, "__doc__": _plain.WaitedDSCallback.__doc__})
