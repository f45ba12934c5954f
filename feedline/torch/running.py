"""One loop's use of the runtime: a `Loader` whose rows become PyTorch's batches on the prefetcher's thread."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch.utils.data._utils.pin_memory import pin_memory

from feedline.actors.assembler import Assembler, Row
from feedline.actors.plan.planner import plan_to_run
from feedline.actors.state import State
from feedline.common import settings
from feedline.common.settings import ErrorSamplesMode, Settings
from feedline.device.backends import Backend
from feedline.device.pusher import PushedReader
from feedline.loader.epochs import EpochCounter
from feedline.loader.loader import Loader, Origin
from feedline.loader.prefetcher import Prefetcher
from feedline.ops.node import Node
from feedline.ops.positions import ENDLESS
from feedline.ops.tail import Tail
from feedline.torch import parcels


class Outcome(NamedTuple):
    """A batch, or the exception in its place. The loop goes on after either. `nbytes` crossed processes for it."""

    batch: Any = None
    nbytes: int = 0
    error: Exception | None = None
    after: Any = None  # for an iterable dataset, the checkpoint after it

    @staticmethod
    def of(make: Callable[[], Any], **fields: Any) -> "Outcome":
        try:
            return Outcome(make(), **fields)
        except Exception as error:
            return Outcome(error=error, **fields)


def pinning(asked: bool) -> Callable[[Any], Any]:
    """What `pin_memory` does to a batch. Any thread may call it, and pins for the device that is current now."""
    if asked and torch.accelerator.is_available() and (kind := torch.accelerator.current_accelerator().type) != "mps":
        index = torch.accelerator.current_device_index()

        def pinned(batch: Any) -> Any:
            torch.accelerator.set_device_index(index)
            return pin_memory(batch, kind)

        return pinned
    if asked:
        warnings.warn("pin_memory is set, but there is no accelerator to pin memory for.", stacklevel=2)
    return lambda batch: batch


class Finishing(Backend):
    """Turns each row into an `Outcome`."""

    framework = "torch"

    def __init__(self, finish: Callable[[Row], Outcome], pin: Callable[[Any], Any]) -> None:
        self._finish, self._pin = finish, pin

    def upload(self, row: Row) -> Row:
        outcome = self._finish(row)
        return [outcome._replace(batch=self._pin(outcome.batch))]


class Offloading(Backend):
    """Has a device's back end make each row, which is then a batch."""

    def __init__(self, inner: Backend) -> None:
        self._inner, self.framework, self.device = inner, inner.framework, inner.device

    def assembler(self, names: Sequence[str], tail: Tail) -> Assembler:
        return self._inner.assembler(names, tail)

    def working(self) -> AbstractContextManager[Any]:
        return self._inner.working()

    def upload(self, row: Row) -> Any:
        return self._inner.upload(row)

    def hand_over(self, uploaded: Any) -> Row:
        batch = self._inner.hand_over(uploaded)
        return [Outcome(batch, batch[0].numel())]


def unpacked(row: Row) -> Outcome:
    """For a row that is one parcel."""
    (parcel,) = row
    if "outcome" in parcel:  # it was made in this process
        return parcel["outcome"][0]
    return Outcome.of(
        lambda: parcels.unpack(parcel), nbytes=parcels.nbytes(parcel), after=parcel.get("after", [None])[0]
    )


def pipeline_settings(timeout: float) -> Settings:
    """For a feedline pipeline: the user's own."""
    return dataclasses.replace(settings.current, stall_timeout=timeout or settings.current.stall_timeout)


def dataset_settings(timeout: float, workers: int, ahead: int) -> Settings:
    """For a PyTorch dataset. The loop bounds the work ahead, and a dataset may hold the GIL for as long as it likes."""
    return dataclasses.replace(
        pipeline_settings(timeout),
        executor="processes" if workers else "inline",
        workers=workers or None,
        prefetch=max(1, ahead),
        memory_budget=settings.current.memory_budget or ENDLESS,
        node_timeout=math.inf,
        error_mode=ErrorSamplesMode.RETURN,
        fusion=True,
        debug=False,
        autotune=False,
    )


class _Reader(PushedReader):
    options: dict[str, Any]

    def attach(self, assembler: Assembler, device: str) -> None:
        super().attach(assembler, device)
        self.run_options |= self.options


class Batches(Loader):
    """One epoch of a tree of ops. `options` go to its `Run`, and `epochs` is that of the pipeline it is made from."""

    def __init__(
        self,
        tree: Node,
        chosen: Settings,
        backend: Backend,
        *,
        seed: int = 0,
        epoch: int = 0,
        position: int = 0,
        epochs: EpochCounter | None = None,
        sharded: bool = False,
        **options: Any,
    ) -> None:
        reader = self.reader = _Reader(lambda seed: plan_to_run(tree, seed, chosen), seed, epoch, position)
        reader.options, counter = options, epochs or EpochCounter()
        counter.register(reader)
        self._prefetcher = Prefetcher(reader, backend)
        origin = Origin(lambda: ENDLESS, counter, reader.plan.written.ops(), lambda: reader.plan.seed, sharded)
        super().__init__(self._prefetcher, origin)
        self._progress.epochs_left = 1

    def start(self) -> None:
        self._prefetcher.work_up_to(self._prefetcher.epoch)
        self._prefetcher.start()

    def place(self) -> State:
        """Its state, which the caller must not change."""
        return self._prefetcher.state()

    def carry_on(self, state: State) -> None:
        """Unlike `load_state_dict`, it stays within the state's epoch."""
        self._seek(state)

    def wake(self) -> None:
        """More batches have been drawn."""
        if (run := self.reader.run) is not None:
            run.wake()

    def take(self) -> Outcome | None:
        """None at the end."""
        row = self._next_row()
        return None if row is None else row[0]

    def stop(self) -> None:
        """Like `close`, but it waits for nothing, so a finalizer may call it."""
        if (uploader := self._prefetcher.uploader) is not None:
            uploader.stop()
