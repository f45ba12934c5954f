"""The methods that deliver a dataset to devices, ranks and Arrow consumers."""

import logging
from typing import Any, Literal, cast

from feedline.actors.executors.ray import cluster as ray_start
from feedline.api.pipeline import Node
from feedline.common import settings
from feedline.common.checks import Count, Name, Positive, checked
from feedline.device import backends
from feedline.device.pusher import LocalFeed
from feedline.loader.device_queue import DeviceQueue, default_backend
from feedline.loader.loader import Cursor, Framework, Loader

log = logging.getLogger("feedline")


class Feeding(Node):
    def _feed(self) -> LocalFeed:
        return LocalFeed(self._reader(), self._epochs, cast(Any, self).__len__)

    @checked
    def to_device(self, device: Any, framework: Framework = "torch") -> Loader:
        """An iterable of batches that are on a device before they are asked for. Each `for` loop is one epoch.

        `device` is a name such as "cuda", "npu:1" or "cpu", or the framework's own object; one that is missing is an
        error. Text and objects stay on the host. It has `len`, `state_dict` and `load_state_dict`.
        """
        backend = backends.choose(device, framework)
        return Loader(Cursor(self._feed()), backend)

    @checked
    def device_que(
        self, send_epoch_end: bool = True, create_data_info_queue: bool = False, device_id: Count | None = None
    ) -> DeviceQueue:
        """A queue of PyTorch batches on accelerator `device_id`, by default `LOCAL_RANK`. Iterate it to take them.

        Without `send_epoch_end`, one loop runs through all the epochs that are sent.
        """
        backend, feed = default_backend(device_id), self._feed()
        return DeviceQueue(Cursor(feed), backend, feed.finishes, send_epoch_end, create_data_info_queue)

    @checked
    def serve(self, name: Name, world_size: Positive, *, remainder: Literal["drop", "pad"] = "drop") -> Any:
        """Run this pipeline for ranks that call `connect(name, rank)`. Batch k goes to rank k mod `world_size`.

        An epoch's incomplete last round is dropped, or padded with repeats that `mark_padding` marks. It returns at
        once, with a server that has `wait(timeout=None)` and `close()` and is a context manager.
        """
        budget = settings.current.memory_budget  # half for the run, and half for the rounds on their way
        ray_start.start(settings.current).result()
        if ray_start.is_private():
            log.warning("serve: only this process can connect. For other ranks, set RAY_ADDRESS to their Ray cluster.")
        from feedline.serving.rounds import ParcelReader
        from feedline.serving.server import Server

        reader = cast(ParcelReader, self._reader(ParcelReader, parcel_rows=1, memory_budget=budget and -(-budget // 2)))
        return Server(name, reader, world_size, remainder == "pad", cast(Any, self).__len__)

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        """The next epoch through the Arrow C stream interface, with one Arrow row for each row."""
        from feedline.loader.arrow_stream import BlockReader, export

        reader = cast(BlockReader, self._reader(BlockReader))
        self._epochs.begin(reader)
        return export(reader, requested_schema)
