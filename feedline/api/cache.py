"""`DatasetCache`."""

from dataclasses import dataclass
from typing import Annotated

from feedline.actors.caches import disk as spill
from feedline.actors.caches import memory as shelves
from feedline.common import settings
from feedline.common.checks import Count, between, checked
from feedline.ops.cached import Shelf


@dataclass(frozen=True)
class CacheStat:
    num_mem_cached: int
    num_disk_cached: int
    avg_cache_sz: int


class DatasetCache:
    """Keeps the rows of the source or map that is given it as `cache=`. Later ops still shuffle and draw afresh.

    Pipelines with one `session_id`, any number, share what they have in common. `size` is the session's limit in
    MiB, or 0 for half the memory. With `spilling`, rows are kept in files instead, which later runs use too.
    There is no server, so the arguments that would reach one are refused.
    """

    @checked
    def __init__(
        self,
        session_id: Annotated[int, between(0, 2**32 - 1)],
        size: Count = 0,
        spilling: bool = False,
        hostname: str | None = None,
        port: int | None = None,
        num_connections: int | None = None,
        prefetch_size: int | None = None,
    ) -> None:
        if any(value is not None for value in (hostname, port, num_connections, prefetch_size)):
            raise ValueError(
                "DatasetCache: there is no cache server. Leave out hostname, port, num_connections and prefetch_size."
            )
        self.session_id, self.size, self.spilling = session_id, size, spilling
        self._root = settings.cache_folder().absolute()

    def __repr__(self) -> str:
        return f"DatasetCache({self.session_id}, size={self.size}, spilling={self.spilling})"

    def _shelf(self, key: str, about: str, inline: bool) -> Shelf:
        if self.spilling:
            return spill.FileShelf(self._root / spill.FOLDER / str(self.session_id) / key, self.size << 20, about)
        return shelves.MemoryShelf(self.session_id, self.size << 20, key, about, inline)

    def get_stat(self) -> CacheStat:
        """The session's rows in memory and in this host's files, and their mean size in bytes."""
        held = shelves.holdings(self.session_id) + spill.holdings(self._root, self.session_id)
        memory, disk = (sum(one.rows for one in held if one.on_disk == on_disk) for on_disk in (False, True))
        return CacheStat(memory, disk, sum(one.nbytes for one in held) // max(1, memory + disk))
