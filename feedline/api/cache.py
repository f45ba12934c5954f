"""`DatasetCache`."""

from dataclasses import dataclass
from typing import Annotated

from feedline.actors.caches import disk, local, on_ray
from feedline.actors.executors.ray import cluster
from feedline.common import settings
from feedline.common.checks import Count, Name, between, checked
from feedline.ops.cache_index import Store


@dataclass(frozen=True)
class CacheStat:
    num_mem_cached: int
    num_disk_cached: int
    avg_cache_sz: int


class DatasetCache:
    """Keeps the rows of the source or map that is given it as `cache=`. Later ops still shuffle and draw afresh.

    Pipelines with one `session_id`, any number, share what they have in common. `size` is the session's limit in
    MiB, or 0 for half the memory. With `spilling`, rows are kept in files instead, which later runs use too.
    `version` names the state of data that feedline cannot see, such as a database that a Python source reads: rows
    are shared only under one version, and what cannot be hashed is then passed over instead of refused.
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
        *,
        version: Name | None = None,
    ) -> None:
        if any(value is not None for value in (hostname, port, num_connections, prefetch_size)):
            raise ValueError(
                "DatasetCache: there is no cache server. Leave out hostname, port, num_connections and prefetch_size."
            )
        self.session_id, self.size, self.spilling, self.version = session_id, size, spilling, version
        self._root, self._log = settings.cache_folder().absolute(), local.log_of(session_id)

    def __repr__(self) -> str:
        version = "" if self.version is None else f", version={self.version!r}"
        return f"DatasetCache({self.session_id}, size={self.size}, spilling={self.spilling}{version})"

    def _store(self, key: str, about: str, executor: str) -> Store:
        if self.spilling:
            return disk.DiskStore(self._root / disk.FOLDER / str(self.session_id) / key, self.size << 20, about)
        if cluster.is_up() and cluster.is_chosen(executor):
            return on_ray.RayStore(self.session_id, self.size << 20, key, about)
        return local.LocalStore(self._log, self.size << 20, key, about)

    def get_stat(self) -> CacheStat:
        """The session's rows in memory and in this host's files, and their mean size in bytes."""
        held = self._log.usage() + on_ray.usage(self.session_id) + disk.usage(self._root, self.session_id)
        rows = [sum(one.rows for one in held if one.on_disk == on_disk) for on_disk in (False, True)]
        return CacheStat(rows[0], rows[1], sum(one.nbytes for one in held) // max(1, sum(rows)))
