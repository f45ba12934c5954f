"""The feed of a pipeline that runs from the trainer's own process."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from feedline.actors.feed import State, Step
from feedline.actors.job import Stored
from feedline.actors.reader import Reader, tell_observers
from feedline.actors.scheduler.run import Run
from feedline.actors.scheduler.scheduler import Parcel
from feedline.device.backends import Backend
from feedline.ops.meter import Span

if TYPE_CHECKING:
    from feedline.device.actor import Shelf


class Pusher:
    """Keeps a run's finished parcels in the device actor, and so on this host. The run's budget bounds them.

    The run owns the blocks, so an actor that dies loses none. Blocks that are in this process need no actor.
    """

    def __init__(self, device: str) -> None:
        self._device = device
        self._shelf: Shelf | None = None
        self._pushed: dict[int, tuple[int, Parcel]] = {}  # by id: its number, and itself so that the id stays its own
        self._count = 0

    def turn(self, run: Run) -> None:
        from_ray = [
            parcel
            for parcel in run.issuer.ready
            if isinstance(parcel, Parcel) and any(isinstance(handle, Stored) for handle in parcel.handles)
        ]
        if not from_ray:
            self._pushed = {}
            return
        if self._shelf is None:
            from feedline.device.actor import Shelf

            self._shelf = Shelf(self._device)
        if self._shelf.mend():
            self._pushed = {}
        new = dict(enumerate([parcel for parcel in from_ray if id(parcel) not in self._pushed], self._count))
        self._count += len(new)
        self._pushed |= {id(parcel): (number, parcel) for number, parcel in new.items()}
        self._pushed = {id(parcel): self._pushed[id(parcel)] for parcel in from_ray}
        if new:
            floor = self._pushed[id(from_ray[0])][0] - 1  # the one before may be in the stager's hands
            self._shelf.push(floor, {number: parcel.handles for number, parcel in new.items()})

    def close(self) -> None:
        if self._shelf is not None:
            self._shelf.close()


class LocalFlow:
    def __init__(self, reader: Reader, device: str, epochs: int, reach: Callable[[int], None]) -> None:
        self._reader, self._left, self._reach = reader, epochs, reach
        self._pusher = Pusher(device)
        # Only the trainer's own wait counts, so the reader's spans travel on with the steps.
        spans = self._spans = list[Span]()
        reader.report = lambda run, rows, waited, more: spans.extend(more)
        reader.last_epoch = reader.epoch + (epochs > 1)
        self._run = reader.start()
        self._run.on_turn = self._pusher.turn

    def next(self) -> Step | None:
        reader = self._reader
        if not self._left:
            return None
        reader.last_epoch = reader.epoch + (self._left > 1)
        row = reader.next_row()
        spans, self._spans[:] = self._spans.copy(), []
        self._left -= row is None
        return Step(reader.epoch - (row is None), reader.state(), row, spans)

    def took(self, step: Step, waited: float) -> None:
        self._reach(step.epoch + 1)
        tell_observers(self._run, int(step.row is not None), waited, step.spans)

    def interrupt(self) -> None:
        self._run.close()

    def close(self) -> None:
        self._reader.close()
        self._pusher.close()


class LocalFeed:
    """`counter` is the dataset's count of its epochs."""

    def __init__(self, reader: Reader, counter: Any, size: Callable[[], int]) -> None:
        self._reader, self._counter, self._size = reader, counter, size
        self.names, self.finishes, self.first_state = reader.plan.visible, reader.plan.finishes, reader.state()

    def __len__(self) -> int:
        return self._size()

    def check(self, state: State) -> None:
        self._reader.load(state)

    def open(self, state: State, backend: Backend, epochs: int) -> LocalFlow:
        self._reader.load(state)
        self._reader.assembler = backend.assembler(self.names, self.finishes)
        self._counter.begin(self._reader)
        return LocalFlow(self._reader, backend.device, epochs, self._counter.reach)
