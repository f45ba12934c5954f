"""`connect`: how a rank reads its share of a served pipeline."""

from collections.abc import Iterator
from typing import Annotated, Any

from feedline.actors.executors.ray import cluster
from feedline.common import settings
from feedline.common.checks import Count, Name, at_least, checked
from feedline.device.backends import Backend, Plain
from feedline.device.choice import Framework, choose
from feedline.loader.epochs import EpochCounter
from feedline.loader.loader import Loader, Origin, Progress
from feedline.loader.prefetcher import Prefetcher


class _RankLoader(Loader):
    """One of the loaders that share a rank's place, each with its own back end."""

    def __init__(self, prefetcher: Prefetcher, origin: Origin, backend: Backend, progress: Progress | None) -> None:
        super().__init__(prefetcher, origin, progress)
        self._prefetcher, self._backend = prefetcher, backend

    def __iter__(self) -> Iterator[Any]:
        self._prefetcher.use(self._backend)
        yield from super().__iter__()


class Connection(_RankLoader):
    """A rank's batches, as arrays like a dataset's. Every rank gets the same number, and has the same states."""

    def __init__(self, prefetcher: Prefetcher, origin: Origin, rank: int, world_size: int) -> None:
        super().__init__(prefetcher, origin, Plain(), None)
        self.rank, self.world_size = rank, world_size

    @checked
    def to_device(self, device: Any, framework: Framework = "torch") -> Loader:
        """The same batches on a device, as from `Dataset.to_device`. It shares its place with this connection."""
        return _RankLoader(self._prefetcher, self._origin, choose(device, framework), self._progress)


@checked
def connect(name: Name, rank: Count, *, timeout: Annotated[float, at_least(0)] = 60.0) -> Connection:
    """Find the server that `dataset.serve(name, world_size)` started on this Ray cluster, waiting `timeout` seconds.

    Batches begin to flow once every rank has begun a loop. To resume, load the same state on each rank before that.
    """
    if not (cluster.is_up() or cluster.named_address()):
        raise RuntimeError("connect: name the server's Ray cluster first: set RAY_ADDRESS, or call ray.init(address).")
    cluster.start(settings.current)
    from feedline.serving.client import ServedFeed

    feed = ServedFeed(name, rank, timeout)
    origin = Origin(feed.size, EpochCounter(), [], lambda: feed.state()["seed"])
    return Connection(Prefetcher(feed, Plain()), origin, rank, feed.info.world_size)
