"""What a server, its ranks and their device actors say to each other. It all travels in calls to Ray actors."""

from typing import NamedTuple

from feedline.actors.job import Job
from feedline.actors.state import State
from feedline.common.errors import Fault
from feedline.ops.tail import Tail


def mailbox_name(server: str) -> str:
    return f"server/{server}"


class ServerInfo(NamedTuple):
    """What a rank learns when it connects."""

    version: str
    world_size: int
    names: list[str]
    tail: Tail
    padding_column: str | None
    state: State  # where ranks start that load none


class ServedStep(NamedTuple):
    """One step of one rank: the job that makes its batch from the blocks that come with it, or None to end an epoch."""

    job: Job | None
    epoch: int
    state: State  # after this step
    padding: bool = False  # the batch only fills up the last round


class Greeting(NamedTuple):
    """How a rank joins: who it is, and from which state it wants to read."""

    rank: int
    process: str
    state: State


class Heartbeat(NamedTuple):
    """All that a rank has to say, so the latest is enough. Steps are counted from its greeting."""

    token: str  # names this stretch of reading, at the server and at the device actor
    actor: str  # the name of its device actor
    copied: int  # the steps that it has made batches of
    taken: int  # those that its trainer has taken
    attempt: int  # a rank that finds a block of attempt 0 missing asks for attempt 1, and ignores the earlier ones
    greeting: Greeting | None = None  # in the first heartbeat
    fault: Fault | None = None  # why it cannot make step `copied`
    left: bool = False


class StopNotice(NamedTuple):
    """A rank gets no batch from this step on."""

    step: int
    message: str


class Reply(NamedTuple):
    """The mailbox's answer to a heartbeat."""

    stop: StopNotice | None
    missing: list[int]  # the ranks that the others wait for before they can start
    silence: float  # seconds since the server last showed life
