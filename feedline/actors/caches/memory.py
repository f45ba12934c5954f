"""Caches in memory: in a Ray actor that outlives the job, or without Ray in the user's process."""

import contextlib
import sys
import threading
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import psutil

from feedline.actors.executors.ray import cluster
from feedline.blocks.block import RECORD, Block
from feedline.ops.cache_index import Segment

_NAMESPACE = "feedline"
_PREFIX = "cache-"
_PATIENCE = 20.0  # seconds; a cache actor that takes longer counts as dead


class Usage(NamedTuple):
    """What one cache key holds."""

    session: int
    key: str
    about: str
    rows: int
    nbytes: int
    on_disk: bool


def distinct_rows(segments: list[Segment]) -> int:
    return len(np.unique(np.concatenate([segment.tags[:, RECORD] for segment in segments]))) if segments else 0


class CacheActor:
    """One session's blocks. On Ray it puts them in the object store itself, so that they outlive their makers."""

    def __init__(self, session: int, on_ray: bool) -> None:
        self._session, self._on_ray = session, on_ray
        self._life = uuid.uuid4().hex
        self._kept: dict[str, list[tuple[Segment, Any]]] = {}
        self._about: dict[str, str] = {}
        self._bytes: dict[str, int] = {}
        self._lock = threading.Lock()
        self._room = psutil.virtual_memory().available // 2
        if on_ray:
            import ray

            here = ray.get_runtime_context().get_node_id()
            self._room = next(n for n in ray.nodes() if n["NodeID"] == here)["Resources"]["object_store_memory"] // 2

    def add(self, key: str, about: str, limit: int, block: Block) -> bool:
        """Keeps as many of the rows as fit. Returns whether all did."""
        with self._lock:
            room = min(limit or self._room, self._room) - sum(self._bytes.values())
            count = min(len(block), max(0, int(room * len(block) // block.nbytes)))
            if count:
                part = block.take(slice(count))
                segment = Segment(uuid.uuid4().hex, part.tags.copy())
                self._kept.setdefault(key, []).append((segment, sys.modules["ray"].put(part) if self._on_ray else part))
                self._about[key], self._bytes[key] = about, self._bytes.get(key, 0) + part.nbytes
            return count == len(block)

    def since(self, key: str, life: str, count: int) -> tuple[str, int, list[tuple[Segment, Any]]]:
        """The segments after the first `count`, or all if the caller last spoke to another actor."""
        kept = list(self._kept.get(key, ()))
        return self._life, len(kept), kept[count if life == self._life else 0 :]

    def usage(self) -> list[Usage]:
        with self._lock:
            rows = {key: distinct_rows([segment for segment, _ in kept]) for key, kept in self._kept.items()}
            return [Usage(self._session, key, self._about[key], rows[key], self._bytes[key], False) for key in rows]


_local: dict[int, CacheActor] = {}


def _actor(session: int) -> Any:
    import ray

    options = {"name": f"{_PREFIX}{session}", "namespace": _NAMESPACE, "lifetime": "detached", "get_if_exists": True}
    return ray.remote(num_cpus=0)(CacheActor).options(**options).remote(session, True)


class MemoryStore:
    def __init__(self, session: int, limit: int, key: str, about: str, inline: bool) -> None:
        self._session, self._limit, self._key, self._about = session, limit, key, about
        self._on_ray = not inline and cluster.is_up()
        self._holder: Any = None
        self._seen = ("", 0)
        self._blocks: dict[str, Any] = {}
        self._full = False

    def _ask(self, method: str, *args: Any) -> Any:
        """None if the actor is dead. The next call starts another."""
        if not self._on_ray:
            holder = _local.get(self._session) or _local.setdefault(self._session, CacheActor(self._session, False))
            return getattr(holder, method)(self._key, *args)
        import ray

        try:
            self._holder = self._holder or _actor(self._session)
            return ray.get(getattr(self._holder, method).remote(self._key, *args), timeout=_PATIENCE)
        except (ray.exceptions.RayError, ValueError):
            self._holder, self._full = None, False
            return None

    def added(self) -> list[Segment]:
        life, count, kept = self._ask("since", *self._seen) or (*self._seen, [])
        self._seen = life, count
        self._blocks |= {segment.name: held for segment, held in kept}
        return [segment for segment, _ in kept]

    def open(self, name: str) -> Block | None:
        held = self._blocks.get(name)
        if held is not None and not isinstance(held, Block):
            import ray

            try:
                held = ray.get(held, timeout=_PATIENCE / 4)
            except ray.exceptions.RayError:  # all of that actor's blocks are gone with it
                held, self._blocks = None, {key: one for key, one in self._blocks.items() if isinstance(one, Block)}
            self._blocks[name] = held
        return held

    def add(self, block: Block) -> None:
        if not self._full:
            self._full = self._ask("add", self._about, self._limit, block) is False


def _each_actor(session: int | None, action: Callable[[Any], Any]) -> list[Any]:
    if not cluster.is_up():
        return []
    import ray

    results = []
    for entry in ray.util.list_named_actors(all_namespaces=True):
        name = entry["name"]
        if (
            entry["namespace"] == _NAMESPACE
            and name.startswith(_PREFIX)
            and session in (None, int(name[len(_PREFIX) :]))
        ):
            with contextlib.suppress(ray.exceptions.RayError, ValueError):
                results.append(action(ray.get_actor(name, _NAMESPACE)))
    return results


def usage(session: int | None) -> list[Usage]:
    """What this process and the Ray that it has joined hold for a session, or for all."""
    found = _each_actor(session, lambda actor: sys.modules["ray"].get(actor.usage.remote(), timeout=_PATIENCE))
    found += [holder.usage() for number, holder in list(_local.items()) if session in (None, number)]
    return [one for some in found for one in some]


def clear(session: int | None) -> None:
    _each_actor(session, lambda actor: sys.modules["ray"].kill(actor))
    for number in [number for number in _local if session in (None, number)]:
        del _local[number]
