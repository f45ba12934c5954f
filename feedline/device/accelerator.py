"""PyTorch accelerators, through the device-neutral stream API: CUDA, Ascend and the others take this one path.

Two lifetimes matter. A pinned buffer is written again only after the event behind its copy. Device memory belongs
to the side stream, so `record_stream` keeps the allocator from reusing it while the trainer's stream may read it.
"""

import collections
import contextlib
import ctypes
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from feedline.actors.assembler import Assembler, Row
from feedline.blocks.deferred import Value
from feedline.device.backends import converted
from feedline.device.ring import Ring, WideAssembler
from feedline.device.torch_backend import Torch
from feedline.ops import meter
from feedline.ops.tail import Tail, offloaded

_CAPTURE_MODE_RELAXED = 2


class _Upload(NamedTuple):
    row: Row
    tensors: list[Any]
    done: Any  # the event after its copies and its offloaded ops


def require_accelerator_api() -> None:
    if torch.__version__ < "2.7":  # it compares as a version
        raise RuntimeError(f"Batches for an accelerator need PyTorch 2.7 or later, and this is {torch.__version__}.")


def checked_device(device: Any) -> Any:
    """The device with its index. Without one it is the calling thread's current device."""
    require_accelerator_api()
    present = torch.accelerator.current_accelerator(check_available=True)
    if present is None or present.type != device.type:
        found = "no accelerator" if present is None else f'only "{present.type}"'
        raise RuntimeError(f'The device "{device}" is missing: PyTorch {torch.__version__} finds {found} here.')
    index = torch.accelerator.current_device_index() if device.index is None else device.index
    if index >= (count := torch.accelerator.device_count()):
        raise RuntimeError(f'The device "{device}" is missing: PyTorch finds {count} of that kind.')
    return torch.device(device.type, index)


def _ignore_graph_captures() -> None:
    """While any thread captures a CUDA graph, CUDA refuses the others' waits and allocations, unless they opt out."""
    ctypes.CDLL("libcuda.so.1").cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(_CAPTURE_MODE_RELAXED)))


class Accelerator(Torch):
    """Copies each batch on a side stream, where the offloaded ops follow the copy."""

    def __init__(self, device: Any) -> None:
        super().__init__(device)
        self._stream = torch.Stream(device)
        self._ring = Ring(lambda size: torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True))
        self._timed: collections.deque[tuple[Any, Any]] = collections.deque()  # events around batches, in a profile
        self.torch = torch

    def assembler(self, names: Sequence[str], tail: Tail) -> Assembler:
        self._assembler = WideAssembler(names, self._ring, offloaded(tail))
        return self._assembler

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        # All three are per thread. Without the first, pinning memory would open a context on device 0.
        torch.accelerator.set_device_index(self._device.index)
        torch.accelerator.set_stream(self._stream)
        if self._device.type == "cuda" and torch.version.cuda:
            _ignore_graph_captures()
        try:
            yield
        finally:
            self._ring.drain()

    def _staged(self, array: np.ndarray) -> Any:
        host, pinned = torch.from_numpy(array), self._ring.buffer_of(array)
        return host if pinned is None else pinned.view(host.dtype).view(array.shape)  # which PyTorch knows as pinned

    def _copied(self, array: np.ndarray) -> Any:
        host, pinned = self._staged(array), self._ring.buffer_of(array) is not None
        return torch.empty(array.shape, dtype=host.dtype, device=self._device).copy_(host, non_blocking=pinned)

    def _timing_event(self) -> Any:
        (event := torch.Event(self._device, enable_timing=True)).record(self._stream)
        return event

    def upload(self, row: Row) -> _Upload:
        tensors: list[Any] = []

        def uploaded(value: Value) -> Any:
            tensors.append(self._uploaded(value))
            return tensors[-1]

        span = meter.current_span()
        began = span and self._timing_event()
        row = [converted(value, uploaded) for value in row]
        if span is not None:
            self._timed.append((began, self._timing_event()))
            while self._timed and self._timed[0][1].query():
                start, end = self._timed.popleft()
                span.device += start.elapsed_time(end) / 1e3
        done = self._stream.record_event()
        self._ring.advance(done)
        return _Upload(row, tensors, done)

    def hand_over(self, uploaded: _Upload) -> Row:
        trainer = torch.accelerator.current_stream(self._device)
        trainer.wait_event(uploaded.done)
        for tensor in uploaded.tensors:
            tensor.record_stream(trainer)
        return uploaded.row
