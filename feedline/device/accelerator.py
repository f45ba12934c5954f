"""PyTorch accelerators, through the device-neutral stream API: CUDA, Ascend and the others take this one path.

Two lifetimes matter. A pinned buffer is written again only after the event behind its copy. Device memory belongs
to the side stream, so `record_stream` keeps the allocator from reusing it while the trainer's stream may read it.
"""

import contextlib
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from feedline.actors.assembler import Assembler, Row
from feedline.blocks.deferred import Deferred, Value
from feedline.device.backends import Backend, converted
from feedline.device.ring import Ring, WideAssembler
from feedline.ops.tail import Tail, offloaded, on_torch


class _Upload(NamedTuple):
    row: Row
    tensors: list[Any]
    done: Any  # the event after its copies and its offloaded ops


def _checked(device: Any) -> Any:
    """The device with its index. Without one it is the calling thread's current device."""
    present = torch.accelerator.current_accelerator(check_available=True)
    if present is None or present.type != device.type:
        found = "no accelerator" if present is None else f'only "{present.type}"'
        raise RuntimeError(f'The device "{device}" is missing: PyTorch {torch.__version__} finds {found} here.')
    index = torch.accelerator.current_device_index() if device.index is None else device.index
    if index >= (count := torch.accelerator.device_count()):
        raise RuntimeError(f'The device "{device}" is missing: PyTorch finds {count} of that kind.')
    return torch.device(device.type, index)


class Accelerator(Backend):
    """Copies each batch on a side stream, and is the `TorchDevice` of the offloaded ops that follow the copy."""

    framework = "torch"

    def __init__(self, device: Any) -> None:
        self._device = _checked(device)
        self.device = str(self._device)
        self._stream = torch.Stream(self._device)
        self._ring = Ring(lambda size: torch.empty(size, dtype=torch.uint8, pin_memory=True))
        self._constants: dict[Hashable, Any] = {}
        self.torch = torch

    def assembler(self, names: Sequence[str], tail: Tail) -> Assembler:
        self._assembler, self._constants = WideAssembler(names, self._ring, offloaded(tail)), {}
        return self._assembler

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        # Both are per thread. Without the first, pinning memory would open a context on device 0.
        torch.accelerator.set_device_index(self._device.index)
        torch.accelerator.set_stream(self._stream)
        try:
            yield
        finally:
            self._ring.drain()

    def _copied(self, array: np.ndarray) -> Any:
        host = torch.from_numpy(array)
        if (pinned := self._ring.buffer_of(array)) is not None:  # PyTorch knows its own tensor to be pinned
            host = pinned.view(host.dtype).view(array.shape)
        return torch.empty(array.shape, dtype=host.dtype, device=self._device).copy_(
            host, non_blocking=pinned is not None
        )

    def send(self, value: Value) -> Any:
        return self._copied(self._assembler.copy(value))

    def constant(self, key: Hashable, array: np.ndarray) -> Any:
        if key not in self._constants:
            self._constants[key] = self._copied(array.copy())  # one that came from a server is read-only
        return self._constants[key]

    def upload(self, row: Row) -> _Upload:
        tensors: list[Any] = []

        def uploaded(value: Value) -> Any:
            tensors.append(on_torch(value, self) if isinstance(value, Deferred) else self._copied(value))
            return tensors[-1]

        row = [converted(value, uploaded) for value in row]
        done = self._stream.record_event()
        self._ring.advance(done)
        return _Upload(row, tensors, done)

    def hand_over(self, uploaded: _Upload) -> Row:
        trainer = torch.accelerator.current_stream(self._device)
        trainer.wait_event(uploaded.done)
        for tensor in uploaded.tensors:
            tensor.record_stream(trainer)
        return uploaded.row
