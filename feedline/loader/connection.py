"""`connect`: how a rank reads its share of a served pipeline."""

import os
from typing import Annotated, Any

from feedline.actors.executors.ray import cluster as ray_start
from feedline.common import settings
from feedline.common.checks import Count, Name, at_least, checked
from feedline.device import backends
from feedline.loader.loader import Cursor, Framework, Loader


class Connection(Loader):
    """A rank's batches, as arrays like a dataset's. Every rank gets the same number, and has the same states."""

    def __init__(self, cursor: Cursor, rank: int, world_size: int) -> None:
        super().__init__(cursor, backends.Plain())
        self.rank, self.world_size = rank, world_size

    @checked
    def to_device(self, device: Any, framework: Framework = "torch") -> Loader:
        """The same batches on a device, as from `Dataset.to_device`. It shares its place with this connection."""
        return Loader(self._cursor, backends.choose(device, framework))


@checked
def connect(name: Name, rank: Count, *, timeout: Annotated[float, at_least(0)] = 60.0) -> Connection:
    """Find the server that `dataset.serve(name, world_size)` started on this Ray cluster, waiting `timeout` seconds.

    Batches begin to flow once every rank has begun a loop. To resume, load the same state on each rank before that.
    """
    if not ray_start.is_up() and os.environ.get("RAY_ADDRESS", "local") in ("", "local"):
        raise RuntimeError("connect: name the server's Ray cluster first: set RAY_ADDRESS, or call ray.init(address).")
    ray_start.start(settings.current).result()
    from feedline.serving.client import ServedFeed

    feed = ServedFeed(name, rank, timeout)
    return Connection(Cursor(feed), rank, feed.offer.world_size)
