"""What a server, its ranks and their device actors say to each other. It all travels in calls to Ray actors."""

from typing import Any, NamedTuple

from feedline.actors.feed import State
from feedline.actors.job import Job
from feedline.common.errors import Fault
from feedline.ops.transforms.vision.finish import Finish

NAMESPACE = "feedline"
POLL = 0.25  # seconds: the longest that anyone waits before looking up, and the beat of a rank's notes


def desk_name(name: str) -> str:
    return f"server/{name}"


class Offer(NamedTuple):
    """What a rank learns when it connects."""

    version: str
    world_size: int
    names: list[str]
    finishes: dict[str, Finish]
    padding_column: str | None
    state: State


class Delivery(NamedTuple):
    """Blocks for a device actor. From a server it is one step of one rank: a batch, or without a job an epoch's end."""

    handles: list[Any]
    attempt: int = 0  # goes up each time that lost blocks are made again
    job: Job | None = None
    epoch: int = 0
    state: State | None = None
    padding: bool = False


class Hello(NamedTuple):
    rank: int
    process: str
    state: State


class Note(NamedTuple):
    """All that a rank has to say, so the latest is enough. Steps are counted from its hello."""

    token: str
    actor: str  # the name of its device actor
    copied: int
    taken: int
    attempt: int  # the lowest that it accepts: the one after that in which it found a block missing
    hello: Hello | None = None  # in the first note
    fault: Fault | None = None  # why it cannot make step `copied`
    left: bool = False


class Verdict(NamedTuple):
    """A rank gets no batch from this step on."""

    step: int
    message: str


class Answer(NamedTuple):
    verdict: Verdict | None
    missing: list[int]  # the ranks that the others wait for before they can start
    silence: float  # seconds since the server last showed life
