"""One group of ranks at a server, from the state that they agreed on until they have all gone."""

import logging
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import ray

from feedline.actors.reader import Reader
from feedline.actors.recovery import Attempts
from feedline.actors.state import State
from feedline.common.errors import OpError
from feedline.device.actor import NAMESPACE, POLL, call
from feedline.serving.messages import Greeting, Heartbeat, StopNotice
from feedline.serving.rounds import Round, rounds

log = logging.getLogger("feedline")

GRACE = 3.0  # seconds without a heartbeat after which a rank whose device actor is dead counts as lost


@dataclass(eq=False)
class Member:
    """What the server knows of a rank."""

    greeting: Greeting
    heartbeat: Heartbeat
    joined: float = field(default_factory=time.monotonic)
    heard: float = field(default_factory=time.monotonic)
    gone: bool = False
    actor: Any = None
    actor_name: str = ""
    pushed: int = 0  # the step after the last one that its device actor was sent
    probe: Future[Any] | None = None

    def __str__(self) -> str:
        return f"rank {self.greeting.rank} ({self.greeting.process})"

    def find_actor(self) -> None:
        if self.actor_name != self.heartbeat.actor:
            self.actor_name, self.pushed, self.probe = self.heartbeat.actor, 0, None
            try:
                self.actor = ray.get_actor(self.actor_name, NAMESPACE)
            except ValueError:  # dead already; the rank will name another, or fall silent
                self.actor = None

    def is_lost(self, patience: float) -> bool:
        """A device actor dies with its rank. A rank that lives on replaces it and says so."""
        silence = time.monotonic() - self.heard
        dead = self.actor is None or (self.probe is not None and self.probe.done() and self.probe.exception())
        if not dead and silence > 4 * POLL and (self.probe is None or self.probe.done()):
            self.probe = call(self.actor, "status")
        return silence > patience or (bool(dead) and silence > GRACE)


class Session:
    """A thread makes rounds while there is room. Each is kept until every rank has copied its batch."""

    def __init__(self, reader: Reader, members: list[Member], pad: bool) -> None:
        self.members, self._reader, self._pad = members, reader, pad
        self.stop: StopNotice | None = None
        self._rounds: dict[int, Round] = {}
        self._next = self._attempt = 0
        self._redone, self._attempts = 0, Attempts()  # the step that was last made again, and how often
        self._changed = threading.Condition()
        self._making = False
        self._start(members[0].greeting.state)

    def _start(self, state: State) -> None:
        self._reader.seek(state)
        self._reader.start()
        self._making = True
        self._thread = threading.Thread(target=self._make_rounds, args=(state,), name="feedline-rounds", daemon=True)
        self._thread.start()

    def close(self) -> None:
        with self._changed:
            self._making = False
            self._changed.notify_all()
        while self._thread.is_alive():  # it may be starting a run for the next epoch
            if (run := self._reader.run) is not None:
                run.close()
            self._thread.join(POLL)
        self._reader.close()

    def _fail(self, step: int, message: str) -> None:
        with self._changed:
            if self.stop is None or step < self.stop.step:
                self.stop = StopNotice(step, message)

    def _has_room(self) -> bool:
        held = {block: size for one in self._rounds.values() for block, size in one.sizes.items()}
        largest = max((sum(one.sizes.values()) for one in self._rounds.values()), default=0)
        fits = sum(held.values()) + largest <= (run.budget if (run := self._reader.run) else 0)
        return not self._rounds or (fits and len(self._rounds) < max(2, self._reader.plan.settings.prefetch))

    def _make_rounds(self, state: State) -> None:
        try:
            for made in rounds(self._reader, state, len(self.members), self._pad, self._attempt):
                with self._changed:
                    self._rounds[self._next] = made
                    self._next += 1
                    self._push()
                    self._changed.wait_for(lambda: not self._making or self._has_room())
                    if not self._making:
                        return
        except Exception as error:
            if self._making:
                log.error("serve: the pipeline failed.", exc_info=error)
                self._fail(self._next, str(error))

    def _push(self) -> None:
        present = [member for member in self.members if not member.gone]
        for member in present:
            member.find_actor()
            heartbeat, rank = member.heartbeat, member.greeting.rank
            due = range(max(member.pushed, heartbeat.copied), self._next)
            if due and member.actor is not None:
                deliveries = {step: self._rounds[step].deliveries[rank] for step in due}
                call(member.actor, "push", heartbeat.token, heartbeat.copied, deliveries)
                member.pushed = self._next
        floor = min((member.heartbeat.copied for member in present), default=0)
        self._rounds = {step: one for step, one in self._rounds.items() if step >= floor}

    def update(self) -> None:
        """Act on the members' latest heartbeats, and on their silence."""
        with self._changed:
            self._push()
            self._changed.notify_all()
        for member in [member for member in self.members if not member.gone]:
            heartbeat = member.heartbeat
            if heartbeat.fault is not None:
                self._fail(heartbeat.copied, str(self._reader.plan.error(heartbeat.fault)))
            if heartbeat.left:
                member.gone = True
                self._fail(heartbeat.taken, f"{member} has left, so there are no more batches for the other ranks.")
            elif member.is_lost(self._reader.plan.settings.node_timeout):
                member.gone = True
                log.warning("serve: %s was lost.", member)
                self._fail(heartbeat.taken, f"{member} was lost. All ranks can connect again from a saved state.")
            elif (failed := self._rounds.get(heartbeat.copied)) and failed.deliveries[0].attempt < heartbeat.attempt:
                self._redo(heartbeat.copied, failed, member)

    def _redo(self, step: int, failed: Round, member: Member) -> None:
        """A block was lost on its way: make everything from its round on again, as a resumed run would."""
        if self._redone != step:
            self._redone = step
            self._attempts.succeeded()
        try:
            self._attempts.failed(f"A batch was made {{count}} times and never reached {member}.")
        except OpError as error:
            return self._fail(step, str(error))
        log.info("serve: a block did not reach %s, and is made again.", member)
        self.close()
        self._rounds = {earlier: one for earlier, one in self._rounds.items() if earlier < step}
        self._next, self._attempt = step, self._attempt + 1
        for one in self.members:
            one.pushed = min(one.pushed, step)
        self._start(failed.before)
