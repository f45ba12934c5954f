"""How far a run has come in a lap whose length may not be known yet."""

from typing import Any

from feedline.actors.scheduler.spool import SpoolRouter
from feedline.ops.base import View
from feedline.ops.positions import ENDLESS, Lap
from feedline.ops.router import Router


def extent(router: Router[Any], lap: Lap, position: int) -> tuple[int | None, float | None]:
    """A lap's number of rows, and about which share of them lies before a position. Each is None if it is unknown.

    Behind a filter the share is that of the filter's input, as if the rest were to pass at the same rate.
    """
    if (size := router.size(lap, 0)).final and size.known < ENDLESS:
        return size.known, position / max(1, size.known)
    if isinstance(router, SpoolRouter):
        if router.upstream is None:
            return None, router.inputs[0].share_before(position)
        latest = router.laps[lap].restart_points[-1] if lap in router.laps else None
        share = extent(router.upstream, lap, latest.input)[1] if latest and latest.output else None
        return None, share and latest and min(1.0, share * position / latest.output)
    if isinstance(router.op, View) and (router.op.sums_sizes or router.op.ends_early):
        return None, None
    return None, next((extent(*unread)[1] for unread in router.unread(lap, position)), None)
