"""A rank's side of a served pipeline."""

import collections
import os
import socket
import threading
import time
from typing import Any

import ray

from feedline.actors import resizing
from feedline.actors import state as states
from feedline.actors.assembler import Assembler, Failed, Row
from feedline.actors.job import Lost, fetch
from feedline.actors.recovery import StallTimer
from feedline.actors.scheduler import watch
from feedline.actors.state import State
from feedline.common import settings
from feedline.common.errors import Fault, OpError
from feedline.common.version import VERSION
from feedline.device.actor import NAMESPACE, POLL, Delivery, DeviceInbox, call
from feedline.ops.meter import Meter, Span
from feedline.serving.messages import Greeting, Heartbeat, ServedStep, ServerInfo, StopNotice, mailbox_name

_GONE = "it was closed, or its process has ended."


def _find(name: str, timeout: float) -> tuple[Any, ServerInfo]:
    deadline = time.monotonic() + timeout
    while True:
        try:
            mailbox = ray.get_actor(mailbox_name(name), NAMESPACE)
            patience = max(deadline - time.monotonic(), settings.current.node_timeout)
            return mailbox, call(mailbox, "info").result(patience)
        except (ValueError, TimeoutError, ray.exceptions.RayActorError):
            if time.monotonic() >= deadline:
                break
            time.sleep(POLL)
    prefix = mailbox_name("")
    actors = [one["name"] for one in ray.util.list_named_actors(all_namespaces=True) if one["namespace"] == NAMESPACE]
    others = sorted(actor.removeprefix(prefix) for actor in actors if actor.startswith(prefix))
    raise TimeoutError(
        f'connect: no server called "{name}" answered in {timeout:g} s. This cluster has {others or "none"}.'
    )


class ServedFeed:
    """The `ReadAheadFeed` of a rank. `start` joins the other ranks at the server, and `close` leaves them."""

    crosses_epochs = True  # the server decides that; this side only copies

    def __init__(self, name: str, rank: int, timeout: float) -> None:
        self.name, self.rank = name, rank
        self.mailbox, self.info = _find(name, timeout)
        if self.info.version != VERSION:
            raise OpError(f'The server "{name}" has feedline {self.info.version}, and this rank {VERSION}.')
        if rank >= self.info.world_size:
            raise ValueError(f'connect: "{name}" serves the ranks 0 to {self.info.world_size - 1}, got rank {rank}.')
        self.names, self.tail = self.info.names, self.info.tail
        self._state, self.epoch = self.info.state, self.info.state["epoch"]
        self._membership: _Membership | None = None
        self._joined = False

    def error(self, message: str) -> OpError:
        return OpError(f'Server "{self.name}": {message}')

    def size(self) -> int:
        try:
            size = call(self.mailbox, "size").result()
        except ray.exceptions.RayActorError:
            raise self.error(_GONE) from None
        if isinstance(size, Exception):
            raise size
        return size

    @property
    def position(self) -> int:
        return self._state["position"]

    def state(self) -> State:
        return self._state

    def seek(self, state: State | list[State]) -> None:
        if isinstance(state, list):
            state = resizing.the_same(state)
        place = states.read(state).place
        if state["ops"] != self.info.state["ops"]:
            raise ValueError(f'This state is not from the pipeline that "{self.name}" serves, or the data has changed.')
        self.close()
        self._state, self.epoch = state, place.epoch

    def seek_epoch(self, epoch: int) -> None:
        self.seek(states.at_start_of(epoch, self._state))

    def work_up_to(self, last_epoch: int) -> None:
        pass

    def attach(self, assembler: Assembler, device: str) -> None:
        self._assembler, self._device = assembler, device

    def start(self) -> None:
        if not self._joined:
            self._membership, self._joined = _Membership(self, self._state, self._assembler, self._device), True

    def next_row(self) -> Row | None:
        assert self._membership is not None
        step, row = self._membership.next()
        self._state, self.epoch = step.state, step.epoch + (row is None)
        return row

    def drain_spans(self) -> list[Span]:
        return []

    def took(self, rows: int, waited: float, spans: list[Span]) -> None:
        assert self._membership is not None
        self._membership.took(rows)
        for observer in list(watch.observers):
            observer.served(self.name, rows, waited, spans)

    def interrupt(self) -> None:
        if self._membership is not None:
            self._membership.interrupted = True

    def close(self) -> None:
        if self._joined and self._membership is not None:
            self._joined = False
            self._membership.leave()


class _Membership:
    """One stretch of reading, from one state on. A thread sends heartbeats, also while the trainer is busy."""

    def __init__(self, feed: ServedFeed, state: State, assembler: Assembler, device: str) -> None:
        self._feed, self._assembler, self._settings = feed, assembler, settings.current
        self._inbox = DeviceInbox(device)
        self._arrived: collections.deque[Delivery] = collections.deque()
        self._copied = self._taken = self._attempt = 0
        self._fault: Fault | None = None
        self._stop: StopNotice | None = None
        self._missing: list[int] = []
        self.interrupted = self._left = False
        self._news = threading.Event()
        greeting = Greeting(feed.rank, f"process {os.getpid()} on {socket.gethostname()}", state)
        self._thread = threading.Thread(target=self._beat, args=(greeting,), name="feedline-rank", daemon=True)
        self._thread.start()

    def _beat(self, greeting: Greeting | None) -> None:
        inbox, left, patience = self._inbox, False, self._settings.node_timeout
        try:
            while not left:
                self._news.clear()
                left = self._left
                counts = self._copied, self._taken, self._attempt
                heartbeat = Heartbeat(inbox.token, inbox.host.name, *counts, greeting, self._fault, left)
                reply = call(self._feed.mailbox, "post", heartbeat).result(patience)
                if reply.silence > patience:
                    raise TimeoutError
                self._stop, self._missing, greeting = reply.stop, reply.missing, None
                self._news.wait(0 if left else POLL if self._copied else POLL / 5)  # a session starts on fresh beats
        except Exception as error:
            known = {TimeoutError: f"it has not answered for {patience:g} s.", OpError: str(error)}
            self._stop = StopNotice(0, known.get(type(error), _GONE))

    def _cause_of_stall(self, waited: float) -> str:
        absent = self._missing if not self._copied and len(self._missing) < self._feed.info.world_size else []
        cause = f"the ranks {absent} have not begun to read" if absent else "another rank or an op is slow"
        return str(self._feed.error(f"no batch for {waited:.0f} s: {cause}."))

    def _next_delivery(self) -> Delivery:
        stall = StallTimer(self._settings, time.monotonic())
        while not self._arrived:
            if self.interrupted or (self._stop is not None and self._stop.step <= self._copied):
                raise self._feed.error(self._stop.message if self._stop else "this rank has left.")
            if self._fault is not None:  # the server can name the op and the row, and will send a stop notice
                time.sleep(POLL / 5)
                continue
            self._arrived += self._inbox.take(self._copied, self._attempt)
            if not self._arrived:
                stall.check(time.monotonic(), self._cause_of_stall)
        return self._arrived.popleft()

    def _row(self, delivery: Delivery) -> Row | None:
        step: ServedStep = delivery.step
        if step.job is None:
            return None
        row = next(self._assembler.rows(step.job, fetch(delivery.handles, self._settings.node_timeout), Meter()))
        if step.padding and (column := self._feed.info.padding_column) is not None:
            row[self._feed.names.index(column)][...] = True
        return row

    def next(self) -> tuple[ServedStep, Row | None]:
        while True:
            delivery = self._next_delivery()
            try:
                row = self._row(delivery)
            except Lost:
                self._attempt = delivery.attempt + 1
                self._arrived.clear()
            except Failed as failed:
                self._fault = failed.fault
                self._arrived.clear()
            else:
                self._copied += 1
                return delivery.step, row
            finally:
                self._news.set()

    def took(self, rows: int) -> None:
        if rows and self._stop is not None and self._stop.step <= self._taken:
            raise self._feed.error(self._stop.message)
        self._taken += 1

    def leave(self) -> None:
        self._left = True
        self._news.set()
        self._thread.join(2)
        self._arrived.clear()
        self._inbox.close()
