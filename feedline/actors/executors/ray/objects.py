"""Reading blocks from Ray's object store."""

from typing import Any

import ray

from feedline.actors.executors.ray import pool
from feedline.actors.job import Lost, Stored
from feedline.blocks.block import Block


def fetch(held: list[Any], timeout: float) -> list[Block]:
    """Every handle is of a finished block, so one that does not arrive in time is on a dead or frozen node."""
    blocks = []
    for handle in held:
        try:
            blocks.append(ray.get(handle.ref, timeout=timeout) if isinstance(handle, Stored) else handle)
        except ray.exceptions.RayError as error:
            if isinstance(error, ray.exceptions.GetTimeoutError):
                pool.shared().shun(handle.node)
            raise Lost(f"a block on node {handle.node[:8]} is gone ({type(error).__name__})") from None
    return blocks
