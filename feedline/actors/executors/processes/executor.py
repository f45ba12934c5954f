"""A stage's replicas as local processes, seen from the trainer's process."""

import collections
import contextlib
import pickle
import queue
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from typing import Any

import psutil

from feedline.actors.executors.base import Listener
from feedline.actors.executors.processes import fork_server
from feedline.actors.executors.processes.channel import ARENA, WORKSPACE, Channel, socket_pair
from feedline.actors.executors.processes.fork_server import Starter
from feedline.actors.executors.processes.worker import Request, Shipment
from feedline.actors.executors.surroundings import Surroundings
from feedline.actors.executors.workers import Replica, WorkerDied, WorkerExecutor
from feedline.actors.job import Position, fetch
from feedline.actors.plan.placement import Stage
from feedline.actors.scheduler.tickets import Task, handles
from feedline.blocks.packed import Packed, unpacked
from feedline.blocks.shared import SharedFile
from feedline.common.errors import OpError
from feedline.common.limits import usable_cores


class ProcessReplica(Replica):
    """Two threads talk to the worker, so that neither a large block nor a frozen worker holds the scheduler up.

    A finished block lies in the worker's arena, which this process has mapped, so it outlives the worker.
    """

    def __init__(self, title: str, number: int, server: Starter, files: Sequence[SharedFile], grace: float) -> None:
        super().__init__(number)
        self._grace = grace
        self._title, self.started, self.ended = title, Future(), threading.Event()
        self._process: psutil.Process | None = None
        self._position: Position | None = None
        self._ending = "its process ended."
        self._outbox: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        # The futures that await each kind of answer, in order. Only the sending thread adds to them.
        self._results, self._probes = collections.deque([self.started]), collections.deque[Future[Any]]()
        mine, theirs = socket_pair()
        arena = SharedFile.create(2 * ARENA + WORKSPACE)
        self._channel = Channel(mine, arena, 0)

        def start() -> None:
            with theirs:
                try:
                    server.start_worker(number, [theirs.fileno(), *(file.descriptor for file in (arena, *files))])
                except Exception as error:
                    self._ending = f"{type(error).__name__}: {error}"

        self._outbox.put(start)
        self._receiver = threading.Thread(target=self._receive, name="feedline-receiver", daemon=True)
        self._receiver.start()
        threading.Thread(target=self._send, name="feedline-sender", daemon=True).start()

    @property
    def dead(self) -> bool:
        return self.ended.is_set()

    def _ask(self, request: Request | None, waiting: collections.deque[Future[Any]]) -> Future[Any]:
        def send() -> None:
            try:
                message = Packed(request)
            except Exception as error:
                future.set_exception(OpError(f"{self._title}: its input cannot be sent to a worker process: {error!r}"))
                return
            waiting.append(future)
            with contextlib.suppress(OSError):  # the receiving thread sees the same
                self._channel.send(message)

        future: Future[Any] = Future()
        self._outbox.put(send)
        return future

    def submit(self, task: Task) -> Future[Any]:
        blocks = fetch(handles(task.inputs), 0)
        return self._ask(Request(task.job, blocks, task.profiled, task.deaths > 0), self._results)

    def ask_activity(self) -> Future[Any]:
        return self._ask(None, self._probes)

    def last_position(self, task: Task) -> Position | None:
        return self._position

    def _send(self) -> None:
        while (call := self._outbox.get()) is not None:
            call()
            del call
        self._channel.stop_sending()
        if not self.ended.wait(self._grace if self.started.done() else 0):
            self.kill()
        self._receiver.join()
        self._channel.close()

    def _receive(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                self._take(self._channel.receive())
        self.ended.set()  # a task that is sent from now on is noticed at the executor's next tick
        while self._results:
            self._results.popleft().set_exception(WorkerDied(self._ending))

    def _take(self, data: memoryview) -> None:
        try:
            kind, value = unpacked(data)
        except Exception as error:
            kind, value = "failed", f"its rows cannot be sent from a worker process: {error!r}"
        if kind == "at":
            self._position = value
        elif kind == "activity":
            self._probes.popleft().set_result(value)
        elif kind == "failed":
            failure = OpError(f"{self._title}: {value}") if self.started.done() else WorkerDied(value)
            self._results.popleft().set_exception(failure)
        elif kind == "pid":
            self.pid = value
            with contextlib.suppress(psutil.Error):
                self._process = psutil.Process(value)  # it does not mistake a later process of that id for this
        else:
            self._position = None
            self._results.popleft().set_result(value)

    def kill(self) -> None:
        if self._process is not None:
            with contextlib.suppress(psutil.Error):
                self._process.kill()

    def release(self) -> None:
        self._outbox.put(None)


class ProcessExecutor(WorkerExecutor[ProcessReplica]):
    """Make it on the trainer's thread: a stage with code from outside feedline forks that process there and then."""

    grace = fork_server.GRACE

    def __init__(self, stage: Stage, listener: Listener) -> None:
        super().__init__(stage, listener)
        self.cores, plan = usable_cores(), listener.plan
        self._shipment = Shipment([node.replace(inputs=()) for node in stage.computing], plan.seed, plan.settings, None)
        self._files: list[SharedFile] = []
        self._forked: Future[Starter] | None = None
        self._released: list[ProcessReplica] = []
        if stage.outside_code or (packed := self._packed()) is None:
            self._forked = Future()
            self._forked.set_result(self._fork())
        else:
            self._share(packed)

    def _share(self, packed: Packed) -> None:
        self._files = [SharedFile.create(packed.size), *packed.files]
        packed.write(self._files[0].map())

    def _packed(self) -> Packed | None:
        """None if an argument of a built-in op cannot be pickled. A fork has it without that."""
        try:
            return Packed(self._shipment._replace(surroundings=Surroundings.here(environment=True)))
        except (pickle.PicklingError, TypeError, AttributeError):
            return None

    def _fork(self) -> Starter:
        return fork_server.forked(lambda number, files: self._shipment)

    def _server(self) -> Starter | None:
        """None while the trainer's thread has yet to fork a new one."""
        if self._forked is None:
            return fork_server.spawned()
        if self._forked.done() and not self._forked.result().alive:
            self._forked.result().close()
            self._forked = self._listener.on_consumers_thread(self._fork)
        return self._forked.result() if self._forked.done() else None

    def places(self) -> Sequence[Hashable]:
        return range(self._local_count(self.cores))

    def start_replica(self, place: Any) -> ProcessReplica | None:
        try:
            server = None if self._closed else self._server()
            return None if server is None else ProcessReplica(self._stage.title, place, server, self._files, self.grace)
        except OSError as error:
            if not self._replicas:  # otherwise the system allows no more, and those that there are will do
                self.give_up(error)
            return None

    def froze(self, replica: ProcessReplica) -> None:
        if replica.ready:
            super().froze(replica)
        elif not self._closed:
            if (server := self._server()) is not None:
                server.kill()
            self.give_up(TimeoutError("none has answered."))

    def close(self) -> None:
        self._released += self._replicas
        super().close()
        if self._forked is not None and not self._forked.cancel():
            self._forked.add_done_callback(lambda forked: None if forked.exception() else forked.result().close())
        self._forked, self._files = None, []

    def join(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        if self._stage.holds_resources:
            for replica in self._released:
                replica.ended.wait(deadline - time.monotonic())
