"""Sends tasks to executors once their inputs exist, and again when a worker dies."""

import heapq
from collections.abc import Callable

from feedline.actors.executors.base import DEPTH, Executor
from feedline.actors.job import Handle, Position, Report
from feedline.actors.plan.placement import Stage
from feedline.actors.plan.plan import Plan
from feedline.actors.recovery import MOST_ATTEMPTS
from feedline.actors.scheduler.tickets import CostEstimate, Task, Ticket
from feedline.common.errors import OpError
from feedline.common.settings import default_budget
from feedline.ops.base import Stream
from feedline.ops.node import Node

_LARGEST_TASK = 16 << 20  # bytes, for a task of 0.1 s


class Dispatcher:
    """Takes a ticket from `accept` to the moment when its last task has finished. It knows nothing of row order.

    A ticket's bytes count in `held_bytes` from `accept` to `retire`: by estimate while it has unfinished tasks, and
    exactly from then on. Each stage's tasks go out oldest first; those of an ordered stage strictly so.
    """

    def __init__(self, plan: Plan, on_report: Callable[[Task], None]) -> None:
        self._plan, self._on_report = plan, on_report
        self.executors: dict[Stage, Executor] = {}
        self.queues: dict[Stage, list[tuple[int, Task]]] = {stage: [] for stage in plan.stages}
        self._costs: dict[int, CostEstimate] = {}  # of each node's tasks
        self.unfinished = 0  # tickets
        self.held_bytes = 0
        self.shortest_task = 0.0  # seconds
        self.measure()

    def assign(self, stage: Stage, executor: Executor) -> None:
        """Give a stage its executor, or between epochs a new one."""
        if stage in self.executors:
            self.executors[stage].close()
        self.executors[stage] = executor

    def measure(self) -> None:
        """Size the work to the replicas that there are now."""
        executors = self.executors.values()
        replicas = max((executor.replicas for executor in executors), default=1)
        self.window = DEPTH * replicas + max(0, len(executors) - 1)  # the tasks that keep every stage busy
        self.budget = self._plan.settings.memory_budget or default_budget(replicas)
        seconds = max((executor.task_seconds for executor in executors), default=0.02)
        self.task_seconds, largest = max(seconds, self.shortest_task), _LARGEST_TASK * max(1.0, seconds / 0.1)
        self.task_bytes = min(largest, self.budget / (1.25 * self.window + 4))  # leaves room for finished ones

    def rows_per_task(self, node: Node, stage: Stage, rows: int) -> int:
        cost = self._costs.setdefault(node.id, CostEstimate())
        if not cost.largest:  # nothing is measured yet, so give every replica a little
            return max(1, min(rows // max(1, self.executors[stage].replicas), 64))
        return cost.rows(self.task_seconds, self.task_bytes)

    def accept(self, ticket: Ticket) -> None:
        ticket.unfinished = len(ticket.tasks)
        if not ticket.tasks:
            ticket.load.cost.update(ticket.count, 0.0, ticket.touched_bytes)
            return
        ticket.expected_bytes = int(ticket.load.cost.nbytes * ticket.count)
        self.unfinished += 1
        self.held_bytes += ticket.expected_bytes
        ticket.width = min(ticket.width, max(1, self.window // (len(self.executors) + 1)))  # so that stages overlap
        ticket.load.replicas += ticket.width
        for task in ticket.tasks:
            if not task.waiting or task.stage.ordered:
                self._enqueue(task)

    def _settle(self, ticket: Ticket) -> None:
        self.unfinished -= 1
        self.held_bytes += ticket.nbytes - ticket.expected_bytes
        ticket.load.replicas -= ticket.width
        ticket.unfinished, ticket.tasks = 0, []

    def retire(self, ticket: Ticket) -> None:
        """Be done with a ticket, finished or not."""
        if ticket.unfinished:
            self._settle(ticket)
        self.held_bytes -= ticket.nbytes
        ticket.dropped, ticket.inputs = True, []

    def close(self) -> None:
        for stage, executor in self.executors.items():
            self.queues[stage].clear()
            executor.close()

    def _enqueue(self, task: Task) -> None:
        heapq.heappush(self.queues[task.stage], (task.number, task))

    def send(self, profiled: bool) -> None:
        for stage, queue in self.queues.items():
            executor = self.executors[stage]
            while queue and (queue[0][1].ticket.dropped or (not queue[0][1].waiting and executor.has_room())):
                task = heapq.heappop(queue)[1]
                if not task.ticket.dropped:
                    task.profiled = profiled
                    executor.submit(task)

    def backlog(self, stage: Stage) -> int:
        """The tasks that wait for nothing but a replica."""
        return sum(not (task.waiting or task.ticket.dropped) for _, task in self.queues[stage])

    def finished(self, task: Task, handle: Handle, report: Report) -> None:
        ticket = task.ticket
        if ticket.dropped:
            return
        task.handle, task.report, task.inputs, task.job = handle, report, [], None
        seconds = report.seconds - report.waited
        if not task.deaths:  # such a task went row by row
            self._costs.setdefault(task.node.id, CostEstimate()).update(task.rows, seconds, report.nbytes)
        self._on_report(task)
        ticket.seconds += seconds
        ticket.touched_bytes += report.nbytes
        if (parent := task.parent) is None:
            ticket.nbytes += report.nbytes
        else:
            parent.inputs[parent.inputs.index(task)] = handle
            task.parent = task.handle = None
            parent.waiting -= 1
            if not parent.waiting and not parent.stage.ordered:
                self._enqueue(parent)
        ticket.unfinished -= 1
        if not ticket.unfinished:
            self._settle(ticket)
            is_source = isinstance(task.node.op, Stream) and not task.node.inputs  # it may give fewer rows than asked
            ticket.load.cost.update(report.rows if is_source else ticket.count, ticket.seconds, ticket.touched_bytes)

    def died(self, task: Task, running: bool, at: Position | None) -> None:
        if task.ticket.dropped or task.stage.stateful:  # a stream's executor restarts the run instead
            return
        if running:
            task.deaths += 1
            if at is not None and at.tag is not None and at == task.suspect:
                step, row = self._plan.step_name(at.node, at.step), self._plan.row_name(at.tag)
                raise OpError(f"{step} killed or froze its worker {task.deaths} times on {row}.")
            if task.deaths >= MOST_ATTEMPTS:
                title = task.node.op.title
                raise OpError(f"{title}: its worker died {task.deaths} times on one block. Is memory short?")
            task.suspect = at
        self._enqueue(task)
