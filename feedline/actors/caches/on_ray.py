"""Caches in memory on Ray: in an actor that outlives the job, and in the object store."""

import contextlib
import sys
import uuid
from collections.abc import Callable
from typing import Any

from feedline.actors.caches.usage import Usage, distinct_rows
from feedline.actors.executors.ray import cluster
from feedline.blocks.block import Block
from feedline.ops.cache_index import Segment

_NAMESPACE = "feedline"
_PREFIX = "cache-"
_PATIENCE = 20.0  # seconds; a cache actor that takes longer counts as dead


class CacheActor:
    """One session's blocks. It puts them in the object store itself, so that they outlive their makers."""

    def __init__(self, session: int) -> None:
        import ray

        self._session, self._life = session, uuid.uuid4().hex
        self._kept: dict[str, list[tuple[Segment, Any]]] = {}
        self._about: dict[str, str] = {}
        self._bytes: dict[str, int] = {}
        here = ray.get_runtime_context().get_node_id()
        self._room = next(n for n in ray.nodes() if n["NodeID"] == here)["Resources"]["object_store_memory"] // 2

    def add(self, key: str, about: str, limit: int, block: Block) -> bool:
        """Keeps as many of the rows as fit. Returns whether all did."""
        room = min(limit or self._room, self._room) - sum(self._bytes.values())
        count = min(len(block), max(0, int(room * len(block) // block.nbytes)))
        if count:
            part = block.take(slice(count))
            segment = Segment(uuid.uuid4().hex, part.tags.copy())
            self._kept.setdefault(key, []).append((segment, sys.modules["ray"].put(part)))
            self._about[key], self._bytes[key] = about, self._bytes.get(key, 0) + part.nbytes
        return count == len(block)

    def since(self, key: str, life: str, count: int) -> tuple[str, int, list[tuple[Segment, Any]]]:
        """The segments after the first `count`, or all if the caller last spoke to another actor."""
        kept = list(self._kept.get(key, ()))
        return self._life, len(kept), kept[count if life == self._life else 0 :]

    def usage(self) -> list[Usage]:
        rows = {key: distinct_rows([segment for segment, _ in kept]) for key, kept in self._kept.items()}
        return [Usage(self._session, key, self._about[key], rows[key], self._bytes[key], False) for key in rows]


def _actor(session: int) -> Any:
    import ray

    options = {"name": f"{_PREFIX}{session}", "namespace": _NAMESPACE, "lifetime": "detached", "get_if_exists": True}
    # With no strategy named, the placement group of a Tune trial would capture it, and end it with the trial.
    return ray.remote(num_cpus=0, scheduling_strategy="DEFAULT")(CacheActor).options(**options).remote(session)


class RayStore:
    def __init__(self, session: int, limit: int, key: str, about: str) -> None:
        self._session, self._limit, self._key, self._about = session, limit, key, about
        self._holder: Any = None
        self._seen = ("", 0)
        self._blocks: dict[str, Any] = {}
        self._full = False

    def _ask(self, method: str, *args: Any) -> Any:
        """None if the actor is dead. The next call starts another."""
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
    """What the Ray that this process has joined holds for a session, or for all."""
    found = _each_actor(session, lambda actor: sys.modules["ray"].get(actor.usage.remote(), timeout=_PATIENCE))
    return [one for some in found for one in some]


def clear(session: int | None) -> None:
    _each_actor(session, lambda actor: sys.modules["ray"].kill(actor))
