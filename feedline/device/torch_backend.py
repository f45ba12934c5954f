"""PyTorch devices without streams, and what all PyTorch devices share."""

import functools
import itertools
import time
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch

from feedline.actors.assembler import Assembler, Row
from feedline.blocks.deferred import Deferred, Value
from feedline.blocks.runs import ends_of
from feedline.common.errors import warn_once
from feedline.device.backends import Backend, converted
from feedline.ops import meter
from feedline.ops.tail import Tail, offloaded, on_torch


@functools.cache
def _jpeg_decoder() -> Any:
    """torchvision's, which on CUDA is nvJPEG, or None. An installation that does not fit PyTorch fails in many ways."""
    try:
        from torchvision.io import ImageReadMode, decode_jpeg
    except Exception:
        return None
    return functools.partial(decode_jpeg, mode=ImageReadMode.RGB)


class Torch(Backend):
    """Plain copies, for the CPU and for a device such as Apple's. It is the `TorchDevice` of what is offloaded."""

    framework = "torch"

    def __init__(self, device: Any) -> None:
        self._device, self.device = device, str(device)
        self._constants: dict[Hashable, Any] = {}
        self.torch = torch

    @property
    def takes(self) -> str:
        """On the CPU without torchvision, feedline's own decoder stands for the device's."""
        return "files" if self._device.type == "cpu" or self._decodes() else "edits"

    def _decodes(self) -> bool:
        return self._device.type in ("cpu", "cuda") and _jpeg_decoder() is not None

    def assembler(self, names: Sequence[str], tail: Tail) -> Assembler:
        self._assembler = Assembler(names, left=offloaded(tail))
        return self._assembler

    def _staged(self, array: np.ndarray) -> Any:
        """An array of the assembler's as a tensor on the host."""
        return torch.from_numpy(array)

    def _copied(self, array: np.ndarray) -> Any:
        return self._staged(array).to(self._device)

    def send(self, value: Value) -> Any:
        return self._copied(self._assembler.copy(value))

    def _joined(self, arrays: Sequence[np.ndarray]) -> tuple[np.ndarray, list[slice]]:
        places = list(itertools.starmap(slice, itertools.pairwise(ends_of(one.size for one in arrays).tolist())))
        joined = self._assembler.room((places[-1].stop,), np.dtype(np.uint8))
        for array, place in zip(arrays, places):
            joined[place].reshape(array.shape)[...] = array
        return joined, places

    def send_many(self, arrays: Sequence[np.ndarray]) -> list[Any]:
        if not arrays:
            return []
        joined, places = self._joined(arrays)
        sent = self._copied(joined)
        return [sent[place].view(array.shape) for array, place in zip(arrays, places)]

    def decode_jpegs(self, files: Sequence[np.ndarray]) -> list[Any] | None:
        if not self._decodes():
            return None
        joined, places = self._joined(files)
        staged = self._staged(joined)
        try:
            return _jpeg_decoder()([staged[place] for place in places], device=self._device)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            warn_once(f"The decoder of {self.device} refused a batch, so the host decoded it: {error}")
            return None

    def zeros(self, shape: Sequence[int], dtype: Any) -> Any:
        return torch.zeros(shape, dtype=dtype, device=self._device)

    def constant(self, key: Hashable, array: np.ndarray) -> Any:
        if key not in self._constants:
            self._constants[key] = self._copied(array.copy())  # one that came from a worker is read-only
        return self._constants[key]

    def _uploaded(self, value: Value) -> Any:
        return on_torch(value, self).contiguous() if isinstance(value, Deferred) else self._copied(value)

    def upload(self, row: Row) -> Any:
        began, offloads = time.perf_counter(), any(isinstance(value, Deferred) for value in row)
        row = [converted(value, self._uploaded) for value in row]
        if offloads and (span := meter.current_span()) is not None:
            span.device = time.perf_counter() - began
        return row
