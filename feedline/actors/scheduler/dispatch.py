"""The scheduler's lower half: sends tasks to crews once their inputs exist, and retries them."""

import heapq
import time
import uuid
from collections.abc import Callable
from typing import Any

from feedline.actors.executors.threads import DEPTH, Crew
from feedline.actors.job import Call, Receipt
from feedline.actors.plan.placement import Stage
from feedline.actors.plan.planner import Plan
from feedline.actors.scheduler import watch
from feedline.actors.scheduler.tickets import Pace, Task, Ticket
from feedline.common.errors import OpError
from feedline.common.settings import default_budget
from feedline.ops.base import Op, Stream

_MOST_DEATHS = 8  # of workers on one task, when they do not happen at one row
_LARGEST_TASK = 16 << 20


class Dispatcher:
    def __init__(self, plan: Plan, crews: dict[Stage, Crew], on_task: Callable[[Task], None]) -> None:
        self.plan, self.crews, self.on_task = plan, crews, on_task
        self.queues: dict[Stage, list[tuple[int, Task]]] = {stage: [] for stage in crews}
        self.paces: dict[int, Pace] = {}
        self.unfinished = 0  # tickets
        self.held = 0  # the bytes of finished tickets, and those that unfinished ones are expected to take
        self.measure()

    def measure(self) -> None:
        """Size the work to the replicas that there are now."""
        self.replicas = max((crew.replicas for crew in self.crews.values()), default=1)
        self.window = DEPTH * self.replicas + max(0, len(self.crews) - 1)
        self.budget = self.plan.settings.memory_budget or default_budget(self.replicas)
        self.task_seconds = max((crew.task_seconds for crew in self.crews.values()), default=0.02)
        # Where many replicas make tasks long, they may be larger too.
        largest = _LARGEST_TASK * max(1.0, self.task_seconds / 0.1)
        self.task_bytes = min(largest, self.budget / (1.25 * self.window + 4))

    def rows_per_task(self, op: Op, stage: Stage, rows: int) -> int:
        pace, crew = self.paces.setdefault(op.id, Pace()), self.crews[stage]
        if not pace.largest:
            return max(1, min(rows // max(1, crew.replicas), 64))
        return pace.rows(self.task_seconds, self.task_bytes)

    def accept(self, ticket: Ticket) -> None:
        ticket.unfinished = len(ticket.tasks)
        if not ticket.tasks:
            ticket.flow.pace.update(ticket.count, 0.0, ticket.touched)
            return
        ticket.expected = int(ticket.flow.pace.nbytes * ticket.count)
        self.unfinished += 1
        self.held += ticket.expected
        ticket.width = min(ticket.width, max(1, self.window // (len(self.crews) + 1)))  # so that the stages overlap
        ticket.flow.busy += ticket.width
        for task in ticket.tasks:
            if not task.waiting or task.stage.ordered:
                self._enqueue(task)

    def _settle(self, ticket: Ticket) -> None:
        self.unfinished -= 1
        self.held += ticket.nbytes - ticket.expected
        ticket.flow.busy -= ticket.width
        ticket.unfinished, ticket.tasks = 0, []

    def retire(self, ticket: Ticket) -> None:
        """Be done with a ticket, finished or not."""
        if ticket.unfinished:
            self._settle(ticket)
        self.held -= ticket.nbytes
        ticket.dropped, ticket.inputs = True, []

    def close(self) -> None:
        for stage, crew in self.crews.items():
            self.queues[stage].clear()
            crew.close()

    def _enqueue(self, task: Task) -> None:
        heapq.heappush(self.queues[task.stage], (task.number, task))

    def send(self) -> None:
        profiled = bool(watch.observers)
        for stage, queue in self.queues.items():
            crew = self.crews[stage]
            while queue and (queue[0][1].ticket.dropped or (not queue[0][1].waiting and crew.has_room())):
                task = heapq.heappop(queue)[1]
                if not task.ticket.dropped:
                    task.sent = time.monotonic()
                    crew.submit(task, Call(task.job, profiled, uuid.uuid4().hex if task.deaths else ""))

    def finished(self, task: Task, handle: Any, receipt: Receipt) -> None:
        ticket = task.ticket
        if ticket.dropped:
            return
        task.handle, task.receipt, task.inputs, task.job = handle, receipt, [], None
        if not task.deaths:
            self.paces.setdefault(task.op.id, Pace()).update(task.rows, receipt.seconds, receipt.nbytes)
        self.on_task(task)
        try:
            for op, note in receipt.notes:
                self.plan.ops[op].noted(note)
        except OpError as error:
            ticket.error = error
        ticket.faults += receipt.faults
        ticket.seconds += receipt.seconds
        ticket.touched += receipt.nbytes
        if (parent := task.parent) is None:
            ticket.nbytes += receipt.nbytes
        else:
            parent.inputs[parent.inputs.index(task)] = handle
            task.parent = task.handle = None
            parent.waiting -= 1
            if not parent.waiting and not parent.stage.ordered:
                self._enqueue(parent)
        ticket.unfinished -= 1
        if not ticket.unfinished:
            self._settle(ticket)
            unfed = isinstance(task.op, Stream) and not task.op.inputs  # it may give fewer rows than asked for
            ticket.flow.pace.update(receipt.rows if unfed else ticket.count, ticket.seconds, ticket.touched)

    def died(self, task: Task, blamed: bool, at: tuple[int, str, Any] | None) -> None:
        """A task's worker is gone. It is `blamed` if it was running, and `at` is the op, step and row if known."""
        if task.ticket.dropped or task.stage.stateful:  # a stream's crew restarts the run instead
            return
        task.deaths += blamed
        if at is not None and at == task.suspect:
            row = self.plan.row_name(at[2])
            raise OpError(f"{self.plan.step_name(*at[:2])} killed or froze its worker {task.deaths} times on {row}.")
        if task.deaths >= _MOST_DEATHS:
            raise OpError(f"{task.op.title}: its worker died {task.deaths} times on one block. Is memory short?")
        task.suspect = at if blamed else task.suspect
        self._enqueue(task)
