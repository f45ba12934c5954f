"""The device actor, which fetches blocks to the trainer's host and holds them there until they are read."""

import asyncio
import collections
import contextlib
import os
import threading
import uuid
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from feedline.actors.executors.ray import cluster
from feedline.actors.executors.ray.objects import DEATHS, RayObject
from feedline.actors.recovery import Attempts
from feedline.common.errors import OpError

NAMESPACE = "feedline"
POLL = 0.25  # seconds: the longest that anyone waits before looking up, and the beat of a rank's heartbeats
_CLOSED_KEPT = 1024  # closed feeds that are remembered, since a push may arrive after the close that followed it


class Delivery(NamedTuple):
    """Blocks for a device actor to hold. From a server they come with a `step`, which says what to make of them."""

    handles: list[Any]
    attempt: int = 0  # goes up each time that lost blocks are made again
    step: Any = None


def start_here(kind: type, name: str, *arguments: Any) -> Any:
    """An actor on this process's node, which ends with this process. It reserves nothing, so it never waits."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    options = {"name": name, "namespace": NAMESPACE, "num_cpus": 0, "num_gpus": 0, "scheduling_strategy": here}
    return ray.remote(kind).options(**options).remote(*arguments)


def call(actor: Any, method: str, *arguments: Any) -> Future[Any]:
    """Ray would start itself anew for a call after its shutdown, and a thread inside `ray.get` would not survive it."""
    if not cluster.is_up():
        raise OpError("Ray was shut down while batches were on their way through it.")
    return getattr(actor, method).remote(*arguments).future()


@dataclass
class _Held:
    floor: int = 0
    steps: dict[int, tuple[Delivery, list[Any]]] = field(default_factory=dict)  # each with its blocks' futures


class DeviceActor:
    """Holds numbered deliveries for any number of feeds. Calls may overtake each other: the numbers give the order."""

    def __init__(self) -> None:
        self._feeds: dict[str, _Held] = collections.defaultdict(_Held)
        self._closed: collections.deque[str] = collections.deque(maxlen=_CLOSED_KEPT)
        self._arrived = asyncio.Condition()

    async def push(self, token: str, floor: int, deliveries: dict[int, Delivery]) -> None:
        """Fetch and hold some deliveries, and let go of those below `floor`."""
        if token in self._closed:
            return
        held = self._feeds[token]
        held.floor = max(held.floor, floor)
        for number, delivery in deliveries.items():
            if number >= held.floor and (number not in held.steps or held.steps[number][0].attempt < delivery.attempt):
                fetching = [handle.ref.future() for handle in delivery.handles if isinstance(handle, RayObject)]
                held.steps[number] = delivery, fetching
        held.steps = {number: step for number, step in held.steps.items() if number >= held.floor}
        async with self._arrived:
            self._arrived.notify_all()

    async def take(self, token: str, first: int, attempt: int) -> list[Delivery]:
        """The deliveries from number `first` on, as far as they have come. After a short wait it gives []."""

        def run() -> list[Delivery]:
            steps, found = self._feeds.get(token, _Held()).steps, list[Delivery]()
            while (step := steps.get(first + len(found))) is not None and step[0].attempt >= attempt:
                found.append(step[0])
            return found

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(POLL), self._arrived:
                await self._arrived.wait_for(run)
        return run()

    async def close(self, token: str) -> None:
        self._closed.append(token)
        self._feeds.pop(token, None)

    async def status(self) -> dict[str, Any]:
        """Where it runs, and the blocks that it holds."""
        held = [future for feed in self._feeds.values() for _, futures in feed.steps.values() for future in futures]
        blocks = [future.result() for future in held if future.done() and not future.exception()]
        node = ray.get_runtime_context().get_node_id()
        return {"node": node, "pid": os.getpid(), "blocks": len(blocks), "bytes": sum(one.nbytes for one in blocks)}


class Named(NamedTuple):
    name: str
    actor: Any


_actors: dict[tuple[str, str, str], Named] = {}
_lock = threading.Lock()


def device_actor(device: str, dead: Named | None = None) -> Named:
    """This process's actor for a device. Its pipelines share it, and it stays for the next, like the op actors."""
    context = ray.get_runtime_context()
    key = context.get_node_id(), context.get_job_id(), device
    with _lock:
        if key not in _actors or _actors[key] is dead:
            if dead is not None:
                ray.kill(dead.actor)
            name = f"device/{device}/{uuid.uuid4().hex}"
            _actors[key] = Named(name, start_here(DeviceActor, name))
        return _actors[key]


class DeviceInbox:
    """One feed's part of a device actor. It replaces an actor that has died."""

    def __init__(self, device: str) -> None:
        self._device, self.token = device, uuid.uuid4().hex
        self.host = device_actor(device)
        self._last: Future[Any] | None = None
        self._attempts = Attempts()

    def mend(self) -> bool:
        """Replace the actor if the last call found it dead. Returns whether what it held must be pushed again."""
        if self._last is None or not self._last.done():
            return False
        error, self._last = self._last.exception(), None
        if error is None:
            self._attempts.succeeded()
            return False
        giving_up = f'The device actor of "{self._device}" keeps failing: {error}'
        if not isinstance(error, DEATHS) or not cluster.is_up():
            raise OpError(giving_up)
        self._attempts.failed(giving_up)
        self.host = device_actor(self._device, self.host)
        return True

    def push(self, floor: int, tickets: dict[int, list[Any]]) -> None:
        stored = {number: [one for one in held if isinstance(one, RayObject)] for number, held in tickets.items()}
        pushed = call(self.host.actor, "push", self.token, floor, {n: Delivery(held) for n, held in stored.items()})
        self._last = self._last or pushed

    def take(self, first: int, attempt: int) -> list[Delivery]:
        """Waits briefly. The same call is taken up again if it has not come back by then."""
        self._last = self._last or call(self.host.actor, "take", self.token, first, attempt)
        try:
            error = self._last.exception(2 * POLL)
        except TimeoutError:
            return []
        deliveries = [] if error else self._last.result()
        self.mend()
        return deliveries

    def close(self) -> None:
        if cluster.is_up():
            call(self.host.actor, "close", self.token)
