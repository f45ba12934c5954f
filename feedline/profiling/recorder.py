"""Records a profile: the tallies, the samplers' figures, a timeline and the latest spans, all of bounded size."""

import collections
import os
import threading
import time

from feedline.actors.job import Report
from feedline.actors.scheduler import watch
from feedline.common import limits, settings
from feedline.ops import meter
from feedline.ops.meter import Span
from feedline.profiling.files import FORMAT, VERSION
from feedline.profiling.nodes import HERE, Nodes
from feedline.profiling.outline import Record
from feedline.profiling.tally import Tallies
from feedline.profiling.trace import Event

MOST_SAMPLES = 512
MOST_EVENTS = 50_000
_PROBE = 0.04  # seconds between looks at the GIL
_PLOTTED = ("cpu", "rows", "waited", "clock", "ready", "held", "queue")


class Timeline:
    """Samples of counters that only grow. When it is full every other one goes, which loses detail but no amount."""

    def __init__(self) -> None:
        self._kept: list[Record] = []
        self._latest: Record | None = None
        self._stride, self._count = 1, 0

    def add(self, sample: Record) -> None:
        self._latest = sample
        if self._count % self._stride == 0:
            self._kept.append(sample)
            if len(self._kept) > MOST_SAMPLES:
                self._kept, self._stride = self._kept[::2], 2 * self._stride
        self._count += 1

    def samples(self) -> list[Record]:
        return self._kept + [self._latest] if self._latest and self._latest is not self._kept[-1] else list(self._kept)


class Recorder(Tallies):
    """Records from its creation until `stop`."""

    def __init__(self) -> None:
        self._nodes = Nodes()
        super().__init__()
        self.events: collections.deque[Event] = collections.deque(maxlen=MOST_EVENTS)
        self._started = time.time()
        self._timeline = Timeline()
        self._here = HERE  # Ray's id of this node, once a worker has answered
        self._sampled = self.began
        self._stopping = threading.Event()
        self._sampling = threading.Lock()
        self._timeline.add({"time": 0.0, **self._nodes.totals(), "counts": {}})
        self._thread = threading.Thread(target=self._loop, name="feedline-profiler", daemon=True)
        self._thread.start()
        watch.observers.append(self)

    def stop(self) -> None:
        if self in watch.observers:  # a forked child has the object, but not its thread
            self.releasing_workers()  # no run will tell of that from now on
            watch.observers.remove(self)
            self._stopping.set()
            self._thread.join()
            self.sample(last=True)
            with self.lock:
                self._runs.clear()

    def _loop(self) -> None:
        while not self._stopping.is_set():
            interval, before = settings.current.sampling_interval / 1000, meter.sleeps()
            time.sleep(min(_PROBE, interval))
            held = meter.sleeps() - before > 1  # on waking, this thread had to wait once more: for the GIL
            with self.lock:
                for tally in self.running():
                    tally.add("loop", probes=1, gil=held)
            if time.perf_counter() - self._sampled >= interval:
                self.sample()

    def sample(self, last: bool = False) -> None:
        with self._sampling:
            with self.lock:
                self._sampled = time.perf_counter()
                counts = {
                    f"{tally.number} {part}": {name: values[name] for name in _PLOTTED if name in values}
                    for tally in self.tallies.values()
                    for part, values in tally.counts().items()
                    if not part.startswith("op ")
                }
            self._nodes.sample(last)
            with self.lock:
                self._timeline.add({"time": self._sampled - self.began, **self._nodes.totals(), "counts": counts})

    def releasing_workers(self) -> None:
        """What a process uses after its last sample shows as its parent's, and a short epoch's workers have none."""
        with self._sampling:
            if not self._stopping.is_set():
                self._nodes.sample_here()

    def task_done(self, run: watch.Observed, stage: int, replicas: int, report: Report) -> None:
        if report.host:
            from feedline.actors.executors.ray import pool

            workers = pool.shared()
            self._here, cores = workers.here, 0 if workers.private else len(workers.free_cores())
            with self.lock:
                if (tally := self.tally(run)) is not None:
                    tally.cluster_cores = cores
        super().task_done(run, stage, replicas, report)

    def measured(self, span: Span, step: Record, report: Report | None) -> None:
        node, pid = (report.host, report.pid) if report else (HERE, os.getpid())
        worker, node = pid if node or pid != os.getpid() else None, HERE if node == self._here else node
        self._nodes.worked(node, worker, span.cpu)
        self.events.append(Event(step["name"], node, pid, span.thread, span.start, span.wall, span.cpu, span.rows))

    def waited(self, start: float, seconds: float) -> None:
        self.events.append(Event("wait", HERE, os.getpid(), threading.get_native_id(), start, seconds, 0.0, 0))

    def record(self) -> Record:
        """Everything but the spans, as JSON data."""
        if not self._stopping.is_set():
            self.sample()
        with self.lock:
            return {
                "format": FORMAT,
                "version": VERSION,
                "rank": limits.rank(),
                "world_size": limits.world_size(),
                "started": self._started,
                "seconds": self._sampled - self.began,
                "cores": limits.usable_cores(),
                "pipelines": [tally.record() for tally in self.tallies.values() if tally.steps or tally.seconds],
                "nodes": self._nodes.record(),
                "timeline": self._timeline.samples(),
            }
