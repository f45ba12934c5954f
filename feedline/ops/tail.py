"""The tail: the last steps of a column, which run where the batch is assembled and not in a worker.

A step belongs there if it makes the data larger, as a cast from uint8 to float32 does: the small form crosses
processes, and the step does the work of the loader's one copy. An offloaded step runs later still, on the device.
"""

from collections.abc import Hashable, Sequence
from typing import Any, Protocol

import numpy as np

Form = tuple[tuple[int, ...], np.dtype]  # a shape and a type


class TorchDevice(Protocol):
    """What a tail op gets to work with on a PyTorch accelerator. Its calls go to the loader's side stream."""

    torch: Any

    def empty(self, shape: Sequence[int], dtype: Any) -> Any: ...

    def constant(self, key: Hashable, array: np.ndarray) -> Any:
        """The array on the device. It is uploaded once for each key."""


class TailOp:
    """A step of a tail. It cannot fail: whatever could must be checked in a worker, where the row can be named.

    Its input is one row's value, or such values stacked along any number of leading axes.
    """

    offload = False  # whether a device runs it, if the batch goes to one

    @property
    def name(self) -> str:
        return type(self).__name__

    def result(self, shape: tuple[int, ...], dtype: np.dtype) -> Form:
        """The shape and type that it gives for an input of this shape and type."""
        raise NotImplementedError

    def into(self, values: np.ndarray, out: np.ndarray) -> None:
        """Write its result into `out`, on the host."""
        raise NotImplementedError

    def on_torch(self, values: Any, device: TorchDevice) -> Any:
        raise NotImplementedError

    def on_jax(self, values: Any) -> Any:
        raise NotImplementedError


Tail = dict[str, list[TailOp]]  # by column, in the order in which they run


def result_of(ops: Sequence[TailOp], shape: tuple[int, ...], dtype: np.dtype) -> Form:
    for op in ops:
        shape, dtype = op.result(shape, dtype)
    return shape, dtype


def run_into(ops: Sequence[TailOp], values: np.ndarray, out: np.ndarray) -> None:
    """Run a column's tail on the host. Without ops it is a plain copy."""
    if not ops:
        out[...] = values
        return
    for op in ops[:-1]:
        op.into(values, values := np.empty(*op.result(values.shape, values.dtype)))
    ops[-1].into(values, out)


def split_offloaded(tail: Tail) -> tuple[Tail, Tail]:
    """The ops for the host and those for the device, which takes over at each column's first offloaded op."""
    on_host, on_device = {}, {}
    for column, ops in tail.items():
        first = next((index for index, op in enumerate(ops) if op.offload), len(ops))
        if first:
            on_host[column] = ops[:first]
        if first < len(ops):
            on_device[column] = ops[first:]
    return on_host, on_device
