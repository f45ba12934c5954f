"""A rank's side of a served pipeline."""

import collections
import logging
import os
import socket
import threading
import time
from typing import Any

import ray

import feedline
from feedline.actors import state as states
from feedline.actors.assembler import Failed
from feedline.actors.executors.threads import fetch
from feedline.actors.feed import State, Step
from feedline.actors.job import Lost
from feedline.actors.scheduler import watch
from feedline.common import settings
from feedline.common.errors import Fault, OpError
from feedline.device.actor import Shelf, call
from feedline.device.backends import Backend, Row
from feedline.ops.meter import Meter
from feedline.serving.messages import NAMESPACE, POLL, Delivery, Hello, Note, Offer, Verdict, desk_name

log = logging.getLogger("feedline")

_WARN_EVERY = 30.0
_GONE = "it was closed, or its process has ended."


def _find(name: str, timeout: float) -> tuple[Any, Offer]:
    deadline = time.monotonic() + timeout
    while True:
        try:
            desk = ray.get_actor(desk_name(name), NAMESPACE)
            return desk, call(desk, "offer").result(max(deadline - time.monotonic(), settings.current.node_timeout))
        except (ValueError, TimeoutError, ray.exceptions.RayActorError):
            if time.monotonic() >= deadline:
                break
            time.sleep(POLL)
    prefix = desk_name("")
    actors = [one["name"] for one in ray.util.list_named_actors(all_namespaces=True) if one["namespace"] == NAMESPACE]
    others = sorted(actor.removeprefix(prefix) for actor in actors if actor.startswith(prefix))
    raise TimeoutError(
        f'connect: no server called "{name}" answered in {timeout:g} s. This cluster has {others or "none"}.'
    )


class ServedFeed:
    def __init__(self, name: str, rank: int, timeout: float) -> None:
        self.name, self.rank = name, rank
        self.desk, self.offer = _find(name, timeout)
        if self.offer.version != feedline.__version__:
            raise OpError(
                f'The server "{name}" has feedline {self.offer.version}, and this rank {feedline.__version__}.'
            )
        if rank >= self.offer.world_size:
            raise ValueError(f'connect: "{name}" serves the ranks 0 to {self.offer.world_size - 1}, got rank {rank}.')
        self.names, self.first_state = self.offer.names, self.offer.state

    def error(self, message: str) -> OpError:
        return OpError(f'Server "{self.name}": {message}')

    def __len__(self) -> int:
        try:
            size = call(self.desk, "size").result()
        except ray.exceptions.RayActorError:
            raise self.error(_GONE) from None
        if isinstance(size, Exception):
            raise size
        return size

    def check(self, state: State) -> None:
        states.read(state)
        if state["ops"] != self.first_state["ops"]:
            raise ValueError(f'This state is not from the pipeline that "{self.name}" serves, or the data has changed.')

    def open(self, state: State, backend: Backend, epochs: int) -> "ServedFlow":
        return ServedFlow(self, state, backend)


class ServedFlow:
    """Takes deliveries from the device actor. A thread keeps the server told, also while the trainer is busy."""

    def __init__(self, feed: ServedFeed, state: State, backend: Backend) -> None:
        self._feed, self._settings = feed, settings.current
        self._assembler = backend.assembler(feed.names, feed.offer.finishes)
        self._shelf = Shelf(backend.device)
        self._arrived: collections.deque[Delivery] = collections.deque()
        self._copied = self._taken = self._attempt = 0
        self._fault: Fault | None = None
        self._verdict: Verdict | None = None
        self._missing: list[int] = []
        self._interrupted = self._left = False
        self._news = threading.Event()
        hello = Hello(feed.rank, f"process {os.getpid()} on {socket.gethostname()}", state)
        self._teller = threading.Thread(target=self._tell, args=(hello,), name="feedline-rank", daemon=True)
        self._teller.start()

    def _tell(self, hello: Hello | None) -> None:
        shelf, left, patience = self._shelf, False, self._settings.node_timeout
        try:
            while not left:
                self._news.clear()
                left = self._left
                counts = self._copied, self._taken, self._attempt
                note = Note(shelf.token, shelf.host.name, *counts, hello, self._fault, left)
                answer = call(self._feed.desk, "post", note).result(patience)
                if answer.silence > patience:
                    raise TimeoutError
                self._verdict, self._missing, hello = answer.verdict, answer.missing, None
                self._news.wait(0 if left else POLL if self._copied else POLL / 5)  # a session starts on fresh notes
        except Exception as error:
            known = {TimeoutError: f"it has not answered for {patience:g} s.", OpError: str(error)}
            self._verdict = Verdict(0, known.get(type(error), _GONE))

    def _await(self) -> Delivery:
        began, warned = time.monotonic(), 0.0
        while not self._arrived:
            if self._interrupted or (self._verdict is not None and self._verdict.step <= self._copied):
                raise self._feed.error(self._verdict.message if self._verdict else "this rank has left.")
            if self._fault is not None:  # the server can name the op and the row
                time.sleep(POLL / 5)
                continue
            self._arrived += self._shelf.take(self._copied, self._attempt)
            waited, limit = time.monotonic() - began, self._settings.stall_timeout
            if not self._arrived and (waited > warned + _WARN_EVERY or (limit is not None and waited > limit)):
                absent = self._missing if not self._copied and len(self._missing) < self._feed.offer.world_size else []
                cause = f"the ranks {absent} have not begun to read" if absent else "another rank or an op is slow"
                error = self._feed.error(f"no batch for {waited:.0f} s: {cause}.")
                if limit is not None and waited > limit:
                    raise error
                log.warning("%s", error)
                warned = waited
        return self._arrived.popleft()

    def _row(self, delivery: Delivery) -> Row | None:
        if delivery.job is None:
            return None
        blocks = fetch(delivery.handles, self._settings.node_timeout)
        row = next(self._assembler.rows(delivery.job, blocks, Meter()))
        if delivery.padding and (column := self._feed.offer.padding_column) is not None:
            row[self._feed.names.index(column)][...] = True
        return row

    def next(self) -> Step:
        while True:
            delivery = self._await()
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
                assert delivery.state is not None
                return Step(delivery.epoch, delivery.state, row, [])
            finally:
                self._news.set()

    def took(self, step: Step, waited: float) -> None:
        if step.row is not None and self._verdict is not None and self._verdict.step <= self._taken:
            raise self._feed.error(self._verdict.message)
        self._taken += 1
        for observer in list(watch.observers):
            observer.served(self._feed.name, int(step.row is not None), waited, step.spans)

    def interrupt(self) -> None:
        self._interrupted = True

    def close(self) -> None:
        self._left = True
        self._news.set()
        self._teller.join(2)
        self._arrived.clear()
        self._shelf.close()
