"""The latest spans in the Trace Event format, which Perfetto and chrome://tracing open."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from feedline.profiling.outline import Record


class Event(NamedTuple):
    name: str
    node: str
    pid: int
    thread: int
    start: float
    wall: float
    cpu: float
    rows: int


def trace(record: Record, events: Iterable[Event]) -> Record:
    """Times are microseconds from the start of the profile, each by its own node's clock."""
    found: list[Record] = []
    tracks: dict[tuple[str, int], int] = {}  # numbered afresh, since two nodes may use one process id
    trainer = {one["pid"] for one in record["nodes"][0]["processes"] if one["role"] == "trainer"}
    for event in events:
        if (event.node, event.pid) not in tracks:
            track = tracks[event.node, event.pid] = len(tracks) + 2
            role = "trainer" if not event.node and event.pid in trainer else "worker"
            name = f"{role} {event.pid}" + f" on node {event.node[:8]}" * bool(event.node)
            found.append({"ph": "M", "name": "process_name", "pid": track, "args": {"name": name}})
        start = round((event.start - record["started"]) * 1e6)
        found.append(
            {
                "ph": "X",
                "name": event.name,
                "pid": tracks[event.node, event.pid],
                "tid": event.thread,
                "ts": max(0, start),
                "dur": max(0, int(event.wall * 1e6) + min(0, start)),
                "args": {"cpu_ms": round(event.cpu * 1e3, 3), "rows": event.rows},
            }
        )
    found.append({"ph": "M", "name": "process_name", "pid": 1, "args": {"name": f"rank {record['rank']}"}})
    for before, after in itertools.pairwise(record["timeline"]):
        cores = (after["cpu"] - before["cpu"]) / max(after["time"] - before["time"], 1e-3)
        for name, value in (("cores busy", cores), ("memory MiB", after["memory"] / 2**20)):
            found.append({"ph": "C", "name": name, "pid": 1, "ts": round(before["time"] * 1e6), "args": {"": value}})
    return {"traceEvents": found, "displayTimeUnit": "ms"}
