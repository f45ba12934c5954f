"""What a trainer reads from: a pipeline of its own, or its share of a served one."""

from typing import Any, NamedTuple, Protocol

from feedline.device.backends import Backend
from feedline.ops.meter import Span

State = dict[str, Any]


class Step(NamedTuple):
    """A batch, or without a row the end of an epoch. It carries the state after it, so prefetching never shows."""

    epoch: int
    state: State
    row: Any
    spans: list[Span]


class Flow(Protocol):
    """The steps from one state on."""

    def next(self) -> Step | None:
        """Make the next step, on the stager's thread. None follows the last epoch."""

    def took(self, step: Step, waited: float) -> None:
        """The trainer is about to get a step, on its own thread. It does not if this raises."""

    def interrupt(self) -> None:
        """Make `next` return or raise soon. It does not block."""

    def close(self) -> None: ...


class Feed(Protocol):
    """It has at most one flow at a time."""

    names: list[str]
    first_state: State

    def __len__(self) -> int: ...

    def check(self, state: State) -> None:
        """Raise `ValueError` for a state of something else."""

    def open(self, state: State, backend: Backend, epochs: int) -> Flow: ...
