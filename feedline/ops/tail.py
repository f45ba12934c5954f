"""The tail: the last steps of a column, which run where the batch is assembled and not in a worker.

A step belongs there if it makes the data larger, as a cast from uint8 to float32 does: the small form crosses
processes, and the step does the work of the loader's one copy. An offloaded step runs later still, on the device.
The worker still checks each row and makes its draws, and then passes it on as a `Deferred`.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from feedline.blocks.deferred import Deferred, Value, leaves


class TailOp(NamedTuple):
    """What a plan says of some steps in its tail."""

    name: str
    offload: bool = False  # whether a device runs them, if the batch goes to one
    held_back: str = ""  # why the steps before them are not offloaded too


Tail = dict[str, list[TailOp]]  # by column, in the order in which they run


def offloaded(tail: Tail) -> set[str]:
    """The columns that a device finishes."""
    return {column for column, ops in tail.items() if any(op.offload for op in ops)}


class TorchDevice(Protocol):
    """What deferred values get to work with on a PyTorch device. Its calls go to the loader's side stream."""

    torch: Any

    def send(self, value: Value) -> Any:
        """A tensor on the device, by way of pinned memory."""

    def send_many(self, arrays: Sequence[np.ndarray]) -> list[Any]:
        """The same for uint8 arrays of any shapes, in one copy."""

    def zeros(self, shape: Sequence[int], dtype: Any) -> Any: ...

    def decode_jpegs(self, files: Sequence[np.ndarray]) -> list[Any] | None:
        """uint8 tensors of (3, height, width), or None if it has no decoder or that refuses one of the files."""

    def constant(self, key: Hashable, array: np.ndarray) -> Any:
        """The array on the device. It is uploaded once for each key."""


class Offloadable(Deferred):
    """A deferred value that a device can make. These methods make many rows, stacked along a first axis."""

    __slots__ = ()

    @classmethod
    def on_torch(cls, rows: Sequence[Self], device: TorchDevice) -> Any:
        raise NotImplementedError

    @classmethod
    def on_jax(cls, rows: Sequence[Self], send: Callable[[Value], Any]) -> Any:
        """By default the host makes them."""
        return None


def _alike(value: Value) -> list[Any]:
    rows = list(leaves(value))
    return rows if isinstance(rows[0], Offloadable) and len(set(map(type, rows))) == 1 else []


def on_torch(value: Value, device: TorchDevice) -> Any:
    rows = _alike(value)
    return rows[0].on_torch(rows, device).reshape(value.shape) if rows else device.send(value)


def on_jax(value: Value, send: Callable[[Value], Any]) -> Any:
    result = rows[0].on_jax(rows, send) if (rows := _alike(value)) else None
    return send(value) if result is None else result.reshape(value.shape)
