"""One group of ranks at a server, from the state that they agreed on until they have all gone."""

import logging
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import ray

from feedline.actors.feed import State
from feedline.device.actor import call
from feedline.serving.messages import NAMESPACE, POLL, Hello, Note, Verdict
from feedline.serving.rounds import ParcelReader, Round, rounds

log = logging.getLogger("feedline")

GRACE = 3.0  # seconds without a note after which a rank whose device actor is dead counts as lost
_MOST_ATTEMPTS = 8  # at one step


@dataclass(eq=False)
class Member:
    """What the server knows of a rank."""

    hello: Hello
    note: Note
    joined: float = field(default_factory=time.monotonic)
    heard: float = field(default_factory=time.monotonic)
    gone: bool = False
    actor: Any = None
    actor_name: str = ""
    pushed: int = 0  # the step after the last one that its device actor was sent
    probe: Future[Any] | None = None

    def __str__(self) -> str:
        return f"rank {self.hello.rank} ({self.hello.process})"

    def find_actor(self) -> None:
        if self.actor_name != self.note.actor:
            self.actor_name, self.pushed, self.probe = self.note.actor, 0, None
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

    def __init__(self, reader: ParcelReader, members: list[Member], pad: bool) -> None:
        self.members, self._reader, self._pad = members, reader, pad
        self.verdict: Verdict | None = None
        self._rounds: dict[int, Round] = {}
        self._next = self._attempt = 0
        self._retries = (0, 0)  # the step that was last made again, and how often
        self._changed = threading.Condition()
        self._dealing = False
        self._start(members[0].hello.state)

    def _start(self, state: State) -> None:
        self._reader.load(state)
        self._run, self._dealing = self._reader.start(), True
        self._dealer = threading.Thread(target=self._deal, args=(state,), name="feedline-dealer", daemon=True)
        self._dealer.start()

    def close(self) -> None:
        with self._changed:
            self._dealing = False
            self._changed.notify_all()
        self._run.close()
        self._dealer.join()
        self._reader.close()

    def _fail(self, step: int, message: str) -> None:
        with self._changed:
            if self.verdict is None or step < self.verdict.step:
                self.verdict = Verdict(step, message)

    def _has_room(self) -> bool:
        held = {block: size for one in self._rounds.values() for block, size in one.sizes.items()}
        largest = max((sum(one.sizes.values()) for one in self._rounds.values()), default=0)
        fits = sum(held.values()) + largest <= self._run.dispatcher.budget
        return not self._rounds or (fits and len(self._rounds) < max(2, self._run.settings.prefetch))

    def _deal(self, state: State) -> None:
        try:
            for made in rounds(self._reader, state, len(self.members), self._pad, self._attempt):
                with self._changed:
                    self._rounds[self._next] = made
                    self._next += 1
                    self._push()
                    self._changed.wait_for(lambda: not self._dealing or self._has_room())
                    if not self._dealing:
                        return
        except Exception as error:
            if self._dealing:
                log.error("serve: the pipeline failed.", exc_info=error)
                self._fail(self._next, str(error))

    def _push(self) -> None:
        present = [member for member in self.members if not member.gone]
        for member in present:
            member.find_actor()
            note, rank = member.note, member.hello.rank
            due = range(max(member.pushed, note.copied), self._next)
            if due and member.actor is not None:
                deliveries = {step: self._rounds[step].deliveries[rank] for step in due}
                call(member.actor, "push", note.token, note.copied, deliveries)
                member.pushed = self._next
        floor = min((member.note.copied for member in present), default=0)
        self._rounds = {step: one for step, one in self._rounds.items() if step >= floor}

    def update(self) -> None:
        """Act on the members' latest notes, and on their silence."""
        with self._changed:
            self._push()
            self._changed.notify_all()
        for member in [member for member in self.members if not member.gone]:
            note = member.note
            if note.fault is not None:
                self._fail(note.copied, str(self._reader.plan.error(note.fault)))
            if note.left:
                member.gone = True
                self._fail(note.taken, f"{member} has left, so there are no more batches for the other ranks.")
            elif member.is_lost(self._run.settings.node_timeout):
                member.gone = True
                log.warning("serve: %s was lost.", member)
                self._fail(note.taken, f"{member} was lost. All ranks can connect again from a saved state.")
            elif (failed := self._rounds.get(note.copied)) and failed.deliveries[0].attempt < note.attempt:
                self._redo(note.copied, failed, member)

    def _redo(self, step: int, failed: Round, member: Member) -> None:
        """A block was lost on its way: make everything from its round on again, as a resumed run would."""
        self._retries = step, 1 + self._retries[1] * (self._retries[0] == step)
        if self._retries[1] > _MOST_ATTEMPTS:
            return self._fail(step, f"A batch was made {_MOST_ATTEMPTS} times and never reached {member}.")
        log.info("serve: a block did not reach %s, and is made again.", member)
        self.close()
        self._rounds = {earlier: one for earlier, one in self._rounds.items() if earlier < step}
        self._next, self._attempt = step, self._attempt + 1
        for one in self.members:
            one.pushed = min(one.pushed, step)
        self._start(failed.before)
