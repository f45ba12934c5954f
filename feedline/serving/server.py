"""`serve`: one pipeline for all the ranks of a job."""

import atexit
import contextlib
import logging
import threading
import time
from collections.abc import Callable
from typing import Any, Self

import ray

from feedline.actors.executors.ray import cluster
from feedline.actors.plan.plan import Plan
from feedline.actors.reader import Reader
from feedline.common.errors import OpError
from feedline.common.version import VERSION
from feedline.device.actor import POLL, call, start_here
from feedline.ops.maps import MarkPadding, Select
from feedline.serving.mailbox import Mailbox
from feedline.serving.messages import Heartbeat, ServerInfo, StopNotice, mailbox_name
from feedline.serving.rounds import steps_per_epoch
from feedline.serving.session import GRACE, Member, Session

log = logging.getLogger("feedline")


def _padding_column(plan: Plan) -> str | None:
    """What the column of `mark_padding` is called in the end."""
    name = None
    for op in plan.written.ops():
        if isinstance(op, MarkPadding):
            name = op.column
        elif isinstance(op, Select) and name is not None:
            name = op.renamed.get(name, name)
    return name if name in plan.visible_columns else None


def _disagreement(members: list[Member]) -> str | None:
    def place(member: Member) -> str:
        return "epoch {epoch}, batch {position} with seed {seed}".format(**member.greeting.state)

    first = members[0]
    for other in members:
        if place(other) != place(first):
            return f"{first} is at {place(first)}, and {other} at {place(other)}. Load one state on every rank."
    return None


class Server:
    """Serves on threads of its own until it is closed or its process ends. Ranks may come and go."""

    def __init__(self, name: str, reader: Reader, world_size: int, pad: bool, size: Callable[[], int]) -> None:
        self.name, self.world_size = name, world_size
        self._reader, self._pad, self._size = reader, pad, size
        self._waiting: dict[str, Member] = {}  # by token, oldest first
        self._session: Session | None = None
        self._told: StopNotice | None = None  # the last of the session's notices
        self._news: dict[str, StopNotice] = {}
        self._counting = self._closed = False
        self._failure: Exception | None = None
        self._ended = threading.Event()
        plan, reader.run_options = reader.plan, {"ticket_rows": 1}  # each batch is a unit of its own
        info = ServerInfo(VERSION, world_size, plan.visible_columns, plan.tail, _padding_column(plan), reader.state())
        try:
            self._mailbox = start_here(Mailbox, mailbox_name(name), info)
        except ray.exceptions.ActorAlreadyExistsError:
            raise ValueError(f'serve: this Ray cluster has a server called "{name}" already.') from None
        threading.Thread(target=self._work, name="feedline-server", daemon=True).start()
        atexit.register(self.close)

    def wait(self, timeout: float | None = None) -> bool:
        """Block until the server is closed, and return whether it is. Raises if it has broken down."""
        ended = self._ended.wait(timeout)
        if self._failure is not None:
            raise OpError(f'The server "{self.name}" broke down: {self._failure}') from self._failure
        return ended

    def close(self) -> None:
        """Stop, and give up the name. Ranks that still read get an error."""
        self._closed = True
        self._ended.wait(30)
        atexit.unregister(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _work(self) -> None:
        try:
            while not self._closed:
                self._turn()
        except Exception as error:
            self._failure = error
        try:
            self._end_session()
            if cluster.is_up():
                ray.kill(self._mailbox)
        finally:
            self._ended.set()

    def _turn(self) -> None:
        present = {member.greeting.rank for member in self._waiting.values()}
        news, self._news = self._news, {}
        collecting = call(self._mailbox, "collect", news, [r for r in range(self.world_size) if r not in present])
        while not collecting.done() and not self._closed and cluster.is_up():
            with contextlib.suppress(TimeoutError):
                collecting.exception(POLL)
        if not collecting.done():
            return
        heartbeats, size_wanted = collecting.result()
        if size_wanted and not self._counting:
            self._counting = True
            threading.Thread(target=self._count, name="feedline-count", daemon=True).start()
        self._read(heartbeats)
        if (session := self._session) is not None:
            session.update()
            if (stop := session.stop) is not None and stop is not self._told:
                self._told = self._tell(session.members, stop)
            if all(member.gone for member in session.members):
                self._end_session()
        self._admit()

    def _count(self) -> None:
        size: Any
        try:
            size = steps_per_epoch(self._size(), self.world_size, self._pad)
        except Exception as error:
            size = (TypeError if isinstance(error, TypeError) else OpError)(str(error))
        with contextlib.suppress(OpError):
            call(self._mailbox, "set_size", size)

    def _read(self, heartbeats: list[Heartbeat]) -> None:
        seated = {member.heartbeat.token: member for member in self._session.members} if self._session else {}
        for heartbeat in heartbeats:
            if heartbeat.greeting is not None:
                self._waiting[heartbeat.token] = Member(heartbeat.greeting, heartbeat)
            if (member := seated.get(heartbeat.token) or self._waiting.get(heartbeat.token)) is not None:
                member.heartbeat, member.heard = heartbeat, time.monotonic()

    def _tell(self, members: list[Member], stop: StopNotice) -> StopNotice:
        self._news |= {member.heartbeat.token: stop for member in members}
        return stop

    def _dismiss(self, members: list[Member], message: str) -> None:
        self._tell(members, StopNotice(0, message))
        for member in members:
            self._waiting.pop(member.heartbeat.token, None)

    def _end_session(self) -> None:
        if (session := self._session) is not None:
            self._session = None
            session.close()
            self._dismiss(session.members, session.stop.message if session.stop else "other ranks took over.")

    def _admit(self) -> None:
        """Start a session once every rank is there. One that died while it waited must not be counted in."""
        working = self._session.members if self._session and not self._session.stop else []
        holders = {member.greeting.rank: member for member in working}
        newest: dict[int, Member] = {}
        for member in list(self._waiting.values()):
            holder = holders.get(member.greeting.rank)
            if member.heartbeat.left or time.monotonic() - member.heard > self._reader.plan.settings.node_timeout:
                self._dismiss([member], f"{member} fell silent while it waited for the other ranks.")
            elif holder is not None and holder.heard > member.joined + GRACE:
                self._dismiss([member], f"{holder} is connected already.")
            else:
                holders[member.greeting.rank] = newest[member.greeting.rank] = member
        if working or len(newest) < self.world_size:
            return
        members = [newest[rank] for rank in range(self.world_size)]
        if min(member.heard for member in members) < max(member.joined for member in members):
            return
        if (problem := _disagreement(members)) is not None:
            return self._dismiss(members, problem)
        self._end_session()
        try:
            self._session = Session(self._reader, members, self._pad)
        except (ValueError, OpError) as error:
            return self._dismiss(members, str(error))
        for member in members:
            del self._waiting[member.heartbeat.token]
