"""PyTorch accelerators, through the device-neutral stream API: CUDA, Ascend and the others take this one path.

Two lifetimes matter. A pinned buffer is written again only after the event behind its copy. Device memory belongs
to the side stream, so `record_stream` keeps the allocator from reusing it while the trainer's stream may read it.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from feedline.actors.assembler import Assembler
from feedline.device.backends import Backend, Row, converted, split_offloaded
from feedline.device.ring import Ring, WideAssembler
from feedline.ops.transforms.vision.finish import Finish


class _Upload(NamedTuple):
    row: Row
    tensors: list[Any]
    done: Any  # the event after its copies and its normalising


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
    framework = "torch"

    def __init__(self, device: Any) -> None:
        self._device = _checked(device)
        self.device = str(self._device)
        self._stream = torch.Stream(self._device)
        self._ring = Ring(lambda size: torch.empty(size, dtype=torch.uint8, pin_memory=True))
        self._tables: dict[tuple[Finish, int], Any] = {}

    def assembler(self, names: Sequence[str], finishes: dict[str, Finish]) -> Assembler:
        on_host, offloaded = split_offloaded(finishes)
        self._finishes, self._tables = [offloaded.get(name) for name in names], {}
        return WideAssembler(names, on_host, self._ring)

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
        tensor = torch.empty(array.shape, dtype=host.dtype, device=self._device)
        return tensor.copy_(host, non_blocking=pinned is not None)

    def _finished(self, images: Any, finish: Finish) -> Any:
        key = finish, images.shape[-1]
        if key not in self._tables:
            table = finish.normalize.per_channel(images.shape[-1]).copy()  # a server's is read-only
            self._tables[key] = [self._copied(row[:, None, None] if finish.planes else row) for row in table]
        mean, std = self._tables[key]
        source = images.movedim(-1, -3) if finish.planes else images
        result = torch.empty(source.shape, dtype=torch.float32, device=self._device)
        return torch.sub(source, mean, out=result).div_(std)

    def upload(self, row: Row) -> _Upload:
        tensors = []

        def send(array: np.ndarray, finish: Finish | None = None) -> Any:
            tensor = self._copied(array)
            tensors.append(tensor if finish is None else self._finished(tensor, finish))
            return tensors[-1]

        row = [send(value, finish) if finish else converted(value, send) for value, finish in zip(row, self._finishes)]
        done = self._stream.record_event()
        self._ring.advance(done)
        return _Upload(row, tensors, done)

    def hand_over(self, uploaded: _Upload) -> Row:
        trainer = torch.accelerator.current_stream(self._device)
        trainer.wait_event(uploaded.done)
        for tensor in uploaded.tensors:
            tensor.record_stream(trainer)
        return uploaded.row
