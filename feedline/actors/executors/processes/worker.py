"""A local worker process. Its main thread runs the jobs, and a second one listens to the trainer's process."""

import os
import queue
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from feedline.actors.executors.base import CLOSING
from feedline.actors.executors.op_actor import OpActor, prepare_process
from feedline.actors.executors.processes import inheritance
from feedline.actors.executors.processes.channel import Channel, copied
from feedline.actors.executors.surroundings import Surroundings
from feedline.actors.job import Job, Report
from feedline.actors.runner import Runner
from feedline.blocks import memory
from feedline.blocks.block import Block
from feedline.blocks.packed import Packed, unpacked
from feedline.blocks.shared import SharedFile
from feedline.common.settings import Settings
from feedline.ops.context import Cancelled
from feedline.ops.node import Node

_LAST_ROW = 2.0  # seconds for the row under way and for closing the kernels, once the trainer has hung up
_FIRST_MEASUREMENT = 1.0  # seconds until the memory that it has copied is measured; each later wait is twice as long


class Shipment(NamedTuple):
    """What a worker needs to run a stage. A fork of the trainer has the surroundings already."""

    nodes: list[Node]
    seed: int
    settings: Settings
    surroundings: Surroundings | None


class Request(NamedTuple):
    """A task. The trainer sends these, and None to ask for the worker's activity.

    The worker sends pairs: "pid" with its process id, "started" with a report, "done" with a block and a report,
    "failed" with a message, "at" with the row that it is about to touch if the task is `traced`, and "activity".
    """

    job: Job
    blocks: list[Block]
    profiled: bool
    traced: bool


Load = Callable[[int, Sequence[SharedFile]], Shipment]  # it gets the worker's number, and the files that were sent


def load_shipment(number: int, files: Sequence[SharedFile]) -> Shipment:
    """The first file holds it, so all the stage's workers share one copy of its indexes."""
    shipment: Shipment = unpacked(files[0].map(), files[1:])
    assert shipment.surroundings is not None
    shipment.surroundings.adopt()
    return shipment


class _Worker:
    def __init__(self, channel: Channel, shipment: Shipment) -> None:
        self._channel = channel
        # Code from outside might fork, and its child would then share arrays that it takes for its own.
        if not any(node.op.user_code or node.op.third_party for node in shipment.nodes):
            memory.shared_room = channel.room
        self._actor = OpActor(Runner(shipment.nodes, shipment.seed, shipment.settings, own_process=True), copied)
        self._ends_tidily = any(node.op.holds_resources or node.op.user_code for node in shipment.nodes)
        self._grace = CLOSING if any(node.op.builds for node in shipment.nodes) else _LAST_ROW
        self._requests: queue.SimpleQueue[Request | str | None] = queue.SimpleQueue()  # a str is why one is unreadable
        self._copies = inheritance.CopyMeter()
        self._measured, self._pause = time.monotonic(), _FIRST_MEASUREMENT

    def _say(self, kind: str, value: Any) -> None:
        self._channel.send(Packed((kind, value)))

    def _listen(self) -> None:
        try:
            while True:
                self._take(self._channel.receive())
        except (EOFError, OSError):
            if self._ends_tidily:
                self._actor.cancel()
                self._requests.put(None)
                time.sleep(self._grace)
        finally:
            os._exit(0)

    def _take(self, data: memoryview) -> None:
        try:
            request = unpacked(data)
        except Exception as error:
            request = f"its input cannot be sent to a worker process: {error!r}"
        if request is None:
            self._say("activity", self._actor.activity())
        else:
            self._requests.put(request)

    def work(self) -> None:
        threading.Thread(target=self._listen, name="feedline-listener", daemon=True).start()
        try:
            self._say("started", self._actor.start())
            while (request := self._requests.get()) is not None:
                self._channel.send(Packed(("failed", request)) if isinstance(request, str) else self._run(request))
                del request
        except (Cancelled, ConnectionError):
            pass
        self._actor.close()

    def _run(self, request: Request) -> Packed:
        trail = (lambda position: self._say("at", position)) if request.traced else None
        block, report = self._actor.run(request.job, request.blocks, request.profiled, trail)
        self._advise(report)
        try:
            return Packed(("done", (block, report)))
        except Exception as error:
            return Packed(("failed", f"its rows cannot be sent from a worker process: {error!r}"))

    def _advise(self, report: Report) -> None:
        for fault in filter(None, [report.error, *report.faults]):
            if getattr(fault.cause, "errno", None) in inheritance.CLOSED_ERRORS:
                fault.advice = inheritance.CLOSED_ADVICE
        if time.monotonic() > self._measured + self._pause:
            report.copied = self._copies.copied()
            self._measured, self._pause = time.monotonic(), 2 * self._pause


def main(number: int, descriptors: Sequence[int], load: Load) -> None:
    """The target of a `multiprocessing.Process`. `descriptors` are its socket, its arena, and the files for `load`.

    It returns once the trainer has hung up, so that `multiprocessing` flushes the queues that user code has put to.
    """
    hung_up = False
    try:
        inheritance.use_one_thread()
        prepare_process()
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        (end := socket.socket(fileno=descriptors[0])).setblocking(True)
        arena, *files = map(SharedFile, descriptors[1:])
        channel = Channel(end, arena, 1)
        try:
            channel.send(Packed(("pid", os.getpid())))
            worker = _Worker(channel, load(number, files))
        except ConnectionError:
            return None
        except Exception as error:
            return channel.send(Packed(("failed", f"it cannot be loaded: {error!r}.")))
        worker.work()
        hung_up = True
    except Exception:
        traceback.print_exc()
    finally:
        try:
            sys.stdout.flush()
        finally:
            if not hung_up:
                os._exit(0)
