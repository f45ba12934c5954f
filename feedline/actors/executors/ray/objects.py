"""Blocks in Ray's object store."""

from dataclasses import dataclass
from typing import Any

import ray

from feedline.actors.executors.ray import pool
from feedline.actors.job import Lost, Stored
from feedline.blocks.block import Block

# How Ray says that an actor is gone.
DEATHS = (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError, ray.exceptions.ActorUnschedulableError)


@dataclass(frozen=True)
class RayObject(Stored):
    ref: Any
    host: str  # type: ignore[misc]

    def fetch(self, timeout: float) -> Block:
        """The block is finished, so if it does not arrive in time it is on a dead or frozen node."""
        try:
            return ray.get(self.ref, timeout=timeout)
        except ray.exceptions.RayError as error:
            if isinstance(error, ray.exceptions.GetTimeoutError):
                pool.shared().shun(self.host)
            raise Lost(f"a block on node {self.host[:8]} is gone ({type(error).__name__})") from None
