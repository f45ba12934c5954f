"""What happens while the consumer waits and nothing arrives."""

import logging

from feedline.actors.scheduler.dispatch import Dispatcher
from feedline.common.errors import OpError

log = logging.getLogger("feedline")

_FIRST_WARNING = 30.0


def _report(dispatcher: Dispatcher, waited: float) -> str:
    plan = dispatcher.plan
    busy = [one for crew in dispatcher.crews.values() for one in crew.activity()]
    if not busy:
        queued = [stage.ops[-1].title for stage, queue in dispatcher.queues.items() if queue]
        return f"No batch for {waited:.0f} s. " + (f"No worker is ready for {queued[0]}." if queued else "No op runs.")
    slowest = max(busy, key=lambda one: one.seconds)
    row = f" on {plan.row_name(slowest.tag)}" if slowest.tag else ""
    step = plan.step_name(slowest.op, slowest.step)
    return f"No batch for {waited:.0f} s: waiting for {step}{row}, which is at\n{slowest.stack}".rstrip()


def check(dispatcher: Dispatcher, waited: float, warned: float) -> float:
    """Warn or raise if it is time to. Returns how far into this wait the last warning came."""
    settings = dispatcher.plan.settings
    if not dispatcher.unfinished:
        for op in dispatcher.plan.ops:
            op.stalled(waited)
    if settings.stall_timeout is not None and waited > settings.stall_timeout:
        raise OpError(_report(dispatcher, waited))
    if waited < (warned + settings.stall_interval if warned else min(settings.stall_interval, _FIRST_WARNING)):
        return warned
    log.warning(_report(dispatcher, waited))
    return waited
