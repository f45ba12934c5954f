"""What `device_que` returns: MindSpore's controls, over the same code as `to_device`."""

import collections
import logging
import os
from typing import Annotated, Self

import numpy as np

from feedline.actors.feed import Step
from feedline.common.checks import INT32_MAX, Rule, between, checked
from feedline.device import backends
from feedline.device.backends import Backend, Row
from feedline.loader.loader import Cursor, Loader
from feedline.loader.prefetcher import Stager
from feedline.ops.base import ENDLESS
from feedline.ops.transforms.vision.finish import Finish

log = logging.getLogger("feedline")

_Info = tuple[list[np.dtype], list[list[int]]]


def default_backend(device_id: int | None) -> Backend:
    """The accelerator that PyTorch was built for, which must be there. A build for none has the CPU."""
    torch = backends.require("torch")
    if (kind := torch.accelerator.current_accelerator()) is not None:
        index = int(os.environ.get("LOCAL_RANK", 0)) if device_id is None else device_id
        return backends.choose(f"{kind.type}:{index}", "torch")
    if device_id:
        raise RuntimeError(f"device_que: device {device_id} is missing: PyTorch {torch.__version__} has only the CPU.")
    log.warning("device_que: PyTorch %s is built for no accelerator, so batches stay on the CPU.", torch.__version__)
    return backends.choose("cpu", "torch")


def _info(step: Step, offloaded: list[Finish | None]) -> _Info:
    types, shapes = [], []
    for value, finish in zip(step.row, offloaded):
        shape, dtype = np.shape(value), getattr(value, "dtype", np.dtype(object))
        if finish is not None and dtype == np.uint8:  # the device has yet to do it
            shape, dtype = finish.result(shape)
        types.append(dtype)
        shapes.append(list(shape))
    return types, shapes


class DeviceQueue(Loader):
    """A queue of batches on a device. It is an iterator, so after a `break` the next loop continues the epoch."""

    def __init__(
        self, cursor: Cursor, backend: Backend, finishes: dict[str, Finish], send_epoch_end: bool, keeps_info: bool
    ) -> None:
        super().__init__(cursor, backend)
        self._offloaded = [finishes.get(name) for name in cursor.feed.names]
        self._send_epoch_end, self._keeps_info = send_epoch_end, keeps_info
        self._infos: collections.deque[_Info] = collections.deque()
        self._left = ENDLESS  # epochs
        self._paused = False

    @checked
    def send(self, num_epochs: Annotated[int, between(-1, INT32_MAX), Rule(bool, "be -1 or positive")] = -1) -> None:
        """Start sending this many epochs, from the next batch on, or with -1 without end. It returns at once."""
        self._cursor.stop()
        self._left, self._paused = ENDLESS if num_epochs == -1 else num_epochs, False
        self._sending()

    def stop_send(self) -> None:
        """Send no more for now. The batches that are under way can still be taken."""
        self._pause(True)

    def continue_send(self) -> None:
        self._pause(False)

    def _pause(self, paused: bool) -> None:
        self._paused = paused
        if self._cursor.stager is not None:
            self._cursor.stager.pause(paused)

    def _sending(self) -> Stager:
        if self._cursor.stager is not None:
            return self._cursor.stager
        if not self._left:
            raise RuntimeError("This queue has given all its epochs, or was released. Call send() for more.")
        if self._paused:
            raise RuntimeError("No batch is on its way: sending was stopped.")
        infos = self._infos = collections.deque(maxlen=None if self._keeps_info else 0)
        offloaded = self._offloaded
        return self._cursor.start(self._backend, self._left, lambda step: infos.append(_info(step, offloaded)))

    def get_data_info(self) -> _Info:
        """The types and the shapes of a batch that was sent: of the first, then of the second, and so on."""
        if not self._keeps_info:
            raise RuntimeError("get_data_info: it needs device_que(create_data_info_queue=True).")
        if not self._infos and not (stager := self._sending()).wait_for(lambda: bool(self._infos)):
            if (failure := stager.failure) is None:
                raise RuntimeError("get_data_info: it has described every batch sent. Take one first.")
            self._cursor.stop()
            raise failure
        return self._infos.popleft()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Row:
        ends = 0
        while (step := self._cursor.take(self._sending())) is not None and step.row is None:
            self._left, ends = self._left - 1, ends + 1
            if not self._left:
                self._cursor.stop()
            if self._send_epoch_end or not self._left or ends > 1:  # two in a row: the dataset is empty
                raise StopIteration
        assert step is not None
        return step.row

    def close(self) -> None:
        """Stop sending, and free the workers and the buffers."""
        self._left = 0
        super().close()

    def release(self) -> None:
        self.close()
