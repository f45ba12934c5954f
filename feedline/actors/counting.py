"""Counting a pipeline's rows, for `len` and for the ops that must know a size before they can start."""

import contextlib
from collections.abc import Callable

from feedline.actors.plan.plan import Plan
from feedline.actors.plan.planner import plan_to_count_part
from feedline.actors.scheduler.run import Run
from feedline.actors.scheduler.spool import CountRouter
from feedline.common.errors import OpError
from feedline.ops.node import Node
from feedline.ops.positions import ENDLESS, Lap
from feedline.ops.progress import Rest
from feedline.ops.router import Routing

_POLL = 0.2


class PlanRouting(Routing):
    """Fresh routers for a plan. A router counts a part of it through a run of its own, which ends with this one."""

    def __init__(self, plan: Plan, rest: Rest | None = None) -> None:
        super().__init__(plan.root, plan.seed, plan.settings)
        self.rest = rest or Rest()

    def count(self, node: Node, lap: Lap) -> int:
        return count_rows(plan_to_count_part(node, self.seed, self.settings), lap, lambda: self.closed, self.rest)


def count_rows(plan: Plan, lap: Lap, cancelled: Callable[[], bool] = lambda: False, rest: Rest | None = None) -> int:
    """The rows in one lap of a plan that was made for counting, or `ENDLESS`. Without spools it is arithmetic."""
    routing = PlanRouting(plan, rest)
    counter = routing.root
    assert isinstance(counter, CountRouter)
    if not plan.has_spools:
        counter.size(lap, 1)
        return min(counter.rows, ENDLESS)
    with contextlib.closing(Run(plan, routing, lap, 0, lap.epoch, observed=False)) as run:
        while not cancelled():
            with contextlib.suppress(TimeoutError):
                run.take(_POLL)
                return min(counter.rows, ENDLESS)
    raise OpError("The pipeline was closed.")
