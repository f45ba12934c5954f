"""Back ends: what a row's arrays become. This file has those that need no streams."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline.actors.assembler import Assembler, Row
from feedline.blocks import values
from feedline.blocks.deferred import Deferred
from feedline.ops.tail import Tail


def is_numeric(dtype: np.dtype) -> bool:
    """Whether frameworks have this type. Text, dates, objects and long doubles stay on the host."""
    return dtype.kind in "biufc" and dtype.char not in "gG"


def converted(value: Any, convert: Callable[[Any], Any]) -> Any:
    """A value with its numeric arrays converted, also inside dicts."""
    if isinstance(value, dict):
        return {key: converted(item, convert) for key, item in value.items()}
    return convert(value) if isinstance(value, np.ndarray | Deferred) and is_numeric(value.dtype) else value


class Backend:
    """NumPy arrays. `hand_over` runs on the trainer's thread; `upload` and the assembler run ahead, on another."""

    framework = "numpy"
    device = "cpu"

    @property
    def takes(self) -> str:
        """What it can do of an offloaded chain, as `Settings.offload` has it."""
        return ""

    def assembler(self, names: Sequence[str], tail: Tail) -> Assembler:
        """What it leaves deferred, `upload` makes."""
        return Assembler(names)

    def working(self) -> contextlib.AbstractContextManager[Any]:
        """Surrounds all the work of the thread that uploads."""
        return contextlib.nullcontext()

    def upload(self, row: Row) -> Any:
        return row

    def hand_over(self, uploaded: Any) -> Row:
        return uploaded


class Plain(Backend):
    """The arrays that iterating a dataset gives."""

    framework = "feedline"

    def upload(self, row: Row) -> Row:
        return list(map(values.as_tensor, row))
