"""Blocks in Ray's object store."""

import contextlib
import time
from dataclasses import dataclass
from typing import Any

import ray

from feedline.actors.executors.ray import pool
from feedline.actors.job import Lost, Stored
from feedline.blocks.block import Block

# How Ray says that an actor is gone.
DEATHS = (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError, ray.exceptions.ActorUnschedulableError)
_POLL = 0.25


@dataclass(frozen=True)
class RayObject(Stored):
    ref: Any
    host: str  # type: ignore[misc]

    def fetch(self, timeout: float) -> Block:
        """The block is finished, so if it does not arrive in time it is on a dead or frozen node."""
        try:
            with contextlib.suppress(ray.exceptions.GetTimeoutError):
                return ray.get(self.ref, timeout=_POLL)
            return self._wait(time.monotonic() + timeout)
        except ray.exceptions.RayError as error:
            raise Lost(f"a block on node {self.host[:8]} is gone ({type(error).__name__})") from None

    def _wait(self, deadline: float) -> Block:
        arriving, workers = self.ref.future(), pool.shared()
        while time.monotonic() < deadline:
            with contextlib.suppress(TimeoutError):
                return arriving.result(_POLL)
            if workers.is_gone(self.host):
                break
        else:
            workers.avoid(self.host, pool.FROZEN_FOR)
        raise Lost(f"a block on node {self.host[:8]} does not arrive")
