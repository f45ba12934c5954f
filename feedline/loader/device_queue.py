"""What `device_que` returns: MindSpore's controls, over the same code as `to_device`."""

import collections
import logging
from typing import Annotated, Self

import numpy as np

from feedline.actors.assembler import Row
from feedline.common.checks import INT32_MAX, Rule, between, checked
from feedline.device.backends import Backend
from feedline.device.choice import choose, default_device, require
from feedline.loader.loader import Loader, Origin
from feedline.loader.prefetcher import Prefetcher, Uploader
from feedline.ops.positions import ENDLESS

log = logging.getLogger("feedline")

_Info = tuple[list[np.dtype], list[list[int]]]


def default_backend(device_id: int | None) -> Backend:
    """The accelerator that PyTorch was built for, which must be there. A build for none has the CPU."""
    torch = require("torch")
    if (device := default_device(torch, device_id)) is not None:
        return choose(device, "torch")
    if device_id:
        raise RuntimeError(f"device_que: device {device_id} is missing: PyTorch {torch.__version__} has only the CPU.")
    log.warning("device_que: PyTorch %s is built for no accelerator, so batches stay on the CPU.", torch.__version__)
    return choose("cpu", "torch")


def _info(row: Row) -> _Info:
    return [getattr(value, "dtype", np.dtype(object)) for value in row], [list(np.shape(value)) for value in row]


class DeviceQueue(Loader):
    """A queue of batches on a device. It is an iterator, so after a `break` the next loop continues the epoch."""

    def __init__(self, prefetcher: Prefetcher, origin: Origin, send_epoch_end: bool, keeps_info: bool) -> None:
        super().__init__(prefetcher, origin)
        self._prefetcher, self._send_epoch_end, self._keeps_info = prefetcher, send_epoch_end, keeps_info
        self._infos: collections.deque[_Info] = collections.deque()
        self._paused = False

    @checked
    def send(self, num_epochs: Annotated[int, between(-1, INT32_MAX), Rule(bool, "be -1 or positive")] = -1) -> None:
        """Start sending this many epochs, from the next batch on, or with -1 without end. It returns at once."""
        self._prefetcher.close()
        self._progress.epochs_left, self._paused = ENDLESS if num_epochs == -1 else num_epochs, False
        self._follow_dataset()
        self._start_sending()

    def stop_send(self) -> None:
        """Send no more for now. The batches that are under way can still be taken."""
        self._pause(True)

    def continue_send(self) -> None:
        self._pause(False)

    def _pause(self, paused: bool) -> None:
        self._paused = paused
        if self._prefetcher.uploader is not None:
            self._prefetcher.uploader.pause(paused)

    def _ready_to_send(self) -> None:
        """If no batches are on their way, check that some may be, and have the next ones described."""
        if self._prefetcher.uploader is not None:
            return
        if not self._progress.epochs_left:
            raise RuntimeError("This queue has given all its epochs, or was released. Call send() for more.")
        if self._paused:
            raise RuntimeError("No batch is on its way: sending was stopped.")
        if self._keeps_info:
            infos = self._infos = collections.deque()
            self._prefetcher.on_row = lambda row: infos.append(_info(row))

    def _start_sending(self) -> Uploader:
        self._ready_to_send()
        self._prefetcher.work_up_to(self._prefetcher.epoch + self._progress.epochs_left - 1)
        return self._prefetcher.start()

    def get_data_info(self) -> _Info:
        """The types and the shapes of a batch that was sent: of the first, then of the second, and so on."""
        if not self._keeps_info:
            raise RuntimeError("get_data_info: it needs device_que(create_data_info_queue=True).")
        if not self._infos and not (uploader := self._start_sending()).wait_for(lambda: bool(self._infos)):
            if (failure := uploader.failure) is None:
                raise RuntimeError("get_data_info: it has described every batch sent. Take one first.")
            self._prefetcher.close()
            raise failure
        return self._infos.popleft()

    def __iter__(self) -> Self:
        self._follow_dataset()
        return self

    def __next__(self) -> Row:
        for _ in range(1 if self._send_epoch_end else 2):  # two ends in a row: the dataset is empty
            self._ready_to_send()
            if (row := self._next_row()) is not None:
                return row
            if not self._progress.epochs_left:
                break
        raise StopIteration

    def close(self) -> None:
        """Stop sending, and free the workers and the buffers."""
        self._progress.epochs_left = 0
        super().close()

    def release(self) -> None:
        self.close()
