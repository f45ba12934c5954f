"""A job: the work of one call, as a tree that names ops by id."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from feedline.blocks.columns import Rows
from feedline.common.errors import Fault
from feedline.ops.base import Join, Lap, Mark
from feedline.ops.meter import Span


class Read(NamedTuple):
    op: int
    lap: Lap
    records: np.ndarray
    slots: np.ndarray


class Compute(NamedTuple):
    op: int
    lap: Lap
    input: "Job"


class Combine(NamedTuple):
    op: int
    join: Join
    inputs: list["Job"]


class Advance(NamedTuple):
    """One step of a stream. The first step of a lap carries the position and extra value to open it with."""

    op: int
    lap: Lap
    input: "Job | None"
    rows: int
    last: bool
    opening: tuple[int, Mark] | None


class Given(NamedTuple):
    """Blocks that come with the call: each one's index, and which of its rows are meant."""

    pieces: list[tuple[int, Rows | None]]


Job = Read | Compute | Combine | Advance | Given


class Call(NamedTuple):
    job: Job
    profiled: bool = False
    trail: str = ""  # where to note each row before it is touched, for a job that has killed a worker


@dataclass(slots=True)
class Receipt:
    """What the scheduler learns of a finished call. The block itself stays where it is."""

    rows: int
    nbytes: int
    seconds: float
    error: Fault | None
    gaps: Any
    faults: list[Fault]
    notes: list[tuple[int, Any]]
    spans: list[Span] = field(default_factory=list)
    mark: tuple[int, Mark] | None = None
    done: bool = False
    printed: tuple[str, str] = ("", "")
    pid: int = 0
    node: str = ""


class Stored(NamedTuple):
    """A block in Ray's object store, and the node that made it. A block in this process is its own handle."""

    ref: Any
    node: str


class Lost(Exception):
    """A finished block or a stream's state is gone. The run restarts from what the consumer has."""
