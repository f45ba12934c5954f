"""What passes between the scheduler and the process that runs a task: a job one way, a block and a report the other.

A job is a tree that says what to compute, and names nodes by id. Reading records 7 and 2 and decoding them is
`Compute(node=3, input=Read(node=0, records=[7, 2]))`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from feedline.blocks.block import Block
from feedline.blocks.columns import Rows
from feedline.common.errors import Fault
from feedline.ops.meter import Span
from feedline.ops.positions import Checkpoint, Lap
from feedline.ops.router import Join


class Read(NamedTuple):
    """Records of a source. Their keys derive from `slots`: the positions at which the sampler gave them."""

    node: int
    lap: Lap
    records: np.ndarray
    slots: np.ndarray


class Compute(NamedTuple):
    """A map over the result of another job."""

    node: int
    lap: Lap
    input: "Job"


class Combine(NamedTuple):
    """A view's join over the results of other jobs."""

    node: int
    join: Join
    inputs: list["Job"]


class Advance(NamedTuple):
    """One step of a stream. The first step of a lap carries the position and extra value to open it with."""

    node: int
    lap: Lap
    input: "Job | None"
    rows: int
    last: bool
    opening: tuple[int, Checkpoint] | None


class Given(NamedTuple):
    """Rows of the blocks that come with the job: each block's index, and which of its rows are meant."""

    pieces: list[tuple[int, Rows | None]]


Job = Read | Compute | Combine | Advance | Given


class Position(NamedTuple):
    """Where a task is: the node, its transform or function, and the row's tag."""

    node: int
    step: str
    tag: tuple[int, ...] | None


@dataclass(slots=True)
class Report:
    """What the scheduler learns of a finished task. The block itself stays where it is."""

    rows: int
    nbytes: int
    seconds: float
    error: Fault | None = None  # as in the block
    gaps: Sequence[int] = ()  # as in the block
    faults: list[Fault] = field(default_factory=list)  # these three as in the task's `Context`
    fallbacks: list[Fault] = field(default_factory=list)
    notes: list[tuple[int, object]] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)  # while a profile is taken
    checkpoint: tuple[int, Checkpoint] | None = None  # that of a stream's cursor
    done: bool = False  # whether the stream has ended
    printed: tuple[str, str] = ("", "")  # what a worker's stdout and stderr got
    copied: int = 0  # now and then: the bytes of the trainer's memory that a forked worker has had to copy
    waited: float = 0.0  # the part of `seconds` spent waiting for a store, or for a core, whatever the number of rows
    pid: int = 0
    host: str = ""  # the id of the Ray node that it ran on


class Lost(Exception):
    """A finished block or a stream's state is gone. The run restarts from what the consumer has."""


class Stored:
    """A block that lies outside this process, and that can therefore be lost."""

    host = ""  # the id of the Ray node that has it

    def fetch(self, timeout: float) -> Block:
        """Raises `Lost`."""
        raise NotImplementedError


Handle = Block | Stored  # a block in this process is its own handle


def fetch(handles: Sequence[Handle], timeout: float) -> list[Block]:
    """The blocks behind some handles. Raises `Lost`."""
    return [handle.fetch(timeout) if isinstance(handle, Stored) else handle for handle in handles]
