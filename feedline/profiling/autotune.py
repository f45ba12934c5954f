"""Moves replicas and prefetch toward the bottleneck while a pipeline runs.

It only resizes stages, which changes no batch. User code with one worker may keep state, so it keeps that one.
"""

import collections
import json
import logging
import math
import time
from dataclasses import dataclass, field
from pathlib import Path

from feedline.actors.plan.placement import Stage
from feedline.actors.scheduler import watch
from feedline.actors.scheduler.watch import Observed, Snapshot
from feedline.common import limits, settings
from feedline.profiling import files
from feedline.profiling.tally import Counts, Tallies, Tally, read, since

log = logging.getLogger("feedline")

FORMAT, VERSION = "feedline-autotune", 1
_WINDOW = 0.6  # seconds between decisions
_FED = 0.03  # a trainer that waits less than this share of its time needs nothing
_BUSY, _IDLE = 0.6, 0.2
_MOST_THREADS = 32
_MOST_PREFETCH = 1024
_RESIZING = 10.0  # how long to wait for new replicas
_PATIENCE = 30.0  # how long a stage keeps its size after growing did not help


class _Sizing:
    """Chooses the replicas of one stage."""

    def __init__(self) -> None:
        self._idle = 0  # windows in a row
        self._trial: tuple[int, float] | None = None  # the size and capacity before it grew past the cores
        self._held_until = 0.0

    def next(self, size: int, load: float, capacity: float, useful: int, cores: int) -> int:
        """`capacity` is the rows per second that it could do. Unlike the rate, no other stage changes it."""
        trial, self._trial = self._trial, None
        if trial is not None and capacity < 1.1 * trial[1]:  # the new replicas only queue, for the GIL or the disk
            self._held_until = time.monotonic() + _PATIENCE
            return trial[0]
        self._idle = self._idle + 1 if load < _IDLE else 0
        if self._idle >= 5:  # up to this machine's cores, an idle replica takes nothing from other stages
            return min(size, max(limits.usable_cores(), size // 2))
        if load < _BUSY or time.monotonic() < self._held_until:
            return size
        wanted = min(useful, max(cores, 4 * size))
        if wanted > max(size, cores):
            self._trial = size, capacity
        return wanted if useful <= cores else max(size, wanted)


@dataclass
class _Found:
    """What is known of one pipeline. Its next run starts from this."""

    prefetch: int
    replicas: dict[int, int] = field(default_factory=dict)
    sizing: dict[int, _Sizing] = field(default_factory=lambda: collections.defaultdict(_Sizing))
    mark: Counts = field(default_factory=dict)
    resizing_until: float = 0.0
    filled: bool = False  # whether prefetch has held work back


def _useful(stage: Stage, steps: list[dict[str, float]], cores: int) -> int:
    """The replicas that would fill the cores. Only user code that sleeps needs more than one for each."""
    cpu, asleep = sum(step["cpu"] + step["handling"] for step in steps), sum(step["asleep"] for step in steps)
    if not stage.user_code or asleep < cpu / 4:
        return cores
    return min(math.ceil(cores * (cpu + asleep) / max(cpu, 1e-9)), 4 * cores if stage.remote else _MOST_THREADS)


class Tuner(Tallies):
    def __init__(self) -> None:
        super().__init__()
        self._found: dict[Tally, _Found] = {}

    def tally(self, run: Observed) -> Tally | None:
        return super().tally(run) if run.plan.settings.autotune and not run.plan.settings.debug else None

    def ticked(self, run: Observed, snapshot: Snapshot) -> None:
        with self.lock:
            if (tally := self.tally(run)) is None:
                return
            super().ticked(run, snapshot)
            if tally not in self._found:
                self._found = {one: found for one, found in self._found.items() if one.key in self.tallies}
                self._found[tally] = _Found(snapshot.prefetch)
                self._save(run)
            found = self._found[tally]
            found.filled |= snapshot.ready_rows >= snapshot.prefetch
            before = found.prefetch, dict(found.replicas)
            if (window := self._window(run, snapshot, tally, found)) is not None:
                self._decide(run, snapshot, tally, found, window)
            run.tune(found.prefetch, found.replicas)
            if before != (found.prefetch, found.replicas):
                log.info("Autotune: prefetch %d, replicas by stage %s.", found.prefetch, found.replicas)
                found.resizing_until = time.monotonic() + _RESIZING
                self._save(run)

    def _window(self, run: Observed, snapshot: Snapshot, tally: Tally, found: _Found) -> Counts | None:
        """The counts since the last decision took effect, once there are enough for the next."""
        counts, stages = tally.counts(), snapshot.stages
        resizing = time.monotonic() < found.resizing_until
        if resizing and all(stages[number].replicas == replicas for number, replicas in found.replicas.items()):
            found.resizing_until = 0.0
        window = since(counts, found.mark)
        loop, batches = read(window, "loop"), run.plan.settings.autotune_interval
        if resizing or not read(found.mark, "loop")["rows"]:
            found.mark = counts
        elif loop["rows"] >= batches if batches else loop["rows"] >= 2 and loop["seconds"] >= _WINDOW:
            found.mark = counts
            return window
        return None

    def _decide(self, run: Observed, snapshot: Snapshot, tally: Tally, found: _Found, window: Counts) -> None:
        loop = read(window, "loop")
        seconds = max(loop["seconds"], 1e-9)
        if loop["waited"] / seconds < _FED:
            return
        if found.filled and found.prefetch < _MOST_PREFETCH and 2 * snapshot.ready_bytes <= snapshot.budget:
            found.prefetch, found.filled = min(_MOST_PREFETCH, 4 * found.prefetch), False
        for number, stage in enumerate(run.plan.stages):
            size, cores, _ = snapshot.stages[number]
            steps = [read(window, f"step {at}") for at, step in enumerate(tally.steps) if step["stage"] == number]
            if stage.ordered or stage.resources or not size or not any(step["rows"] for step in steps):
                continue
            busy = read(window, f"stage {number}")["busy"]
            load, capacity = busy / seconds / size, size * max(step["rows"] for step in steps) / busy
            useful = _useful(stage, steps, cores)
            if (wanted := found.sizing[number].next(size, load, capacity, useful, cores)) != size:
                found.replicas[number] = wanted

    def _save(self, run: Observed) -> None:
        if run.plan.settings.autotune_prefix is None:
            return
        pipelines = [
            {
                "prefetch_size": found.prefetch,
                "stages": [
                    {
                        "ops": [
                            {"name": op["name"], "where": op["where"]} for op in tally.ops if op["stage"] == number
                        ],
                        "num_parallel_workers": found.replicas.get(number, stage["replicas"]),
                    }
                    for number, stage in enumerate(tally.stages)
                ],
            }
            for tally, found in self._found.items()
        ]
        path = Path(f"{run.plan.settings.autotune_prefix}_{limits.rank()}.json")
        try:
            files.write(path, json.dumps({"format": FORMAT, "version": VERSION, "pipelines": pipelines}, indent=2))
        except OSError as error:  # no reason to stop the training
            log.warning("Autotune could not write %s: %s", path, error)


def switch(enable: bool) -> None:
    """Start or stop tuning. Runs keep the sizes that they have reached."""
    prefix = settings.current.autotune_prefix
    watch.observers[:] = [observer for observer in watch.observers if not isinstance(observer, Tuner)]
    if enable and prefix is not None and not Path(f"{prefix}_").parent.is_dir():
        settings.current.autotune, settings.current.autotune_prefix = False, None
        raise RuntimeError(f"set_enable_autotune: the folder of filepath_prefix {prefix!r} does not exist.")
    if enable:
        watch.observers.append(Tuner())
