"""The counters of each pipeline, which reports and autotuning both read. They only grow, so any two give a window."""

import collections
import heapq
import os
import threading
import time
from collections.abc import Callable, Iterator

from feedline.actors.job import Report
from feedline.actors.plan.plan import Plan
from feedline.actors.scheduler import watch
from feedline.actors.scheduler.watch import Observed, Snapshot
from feedline.ops.meter import Span
from feedline.profiling import outline
from feedline.profiling.outline import Record

# By "loop", "stage N", "step N" or "op N", and then by what is counted.
Counts = dict[str, dict[str, float]]

_MOST_PIPELINES = 16
_MOST_SETUPS = 4096
_SLOWEST = 20
_STEADY = 1.0  # seconds that make a window worth judging


def since(counts: Counts, earlier: Counts) -> Counts:
    return {
        part: {name: value - earlier.get(part, {}).get(name, 0) for name, value in values.items()}
        for part, values in counts.items()
    }


def read(counts: Counts, part: str) -> dict[str, float]:
    """One part's counters, with 0 for those that never moved."""
    return collections.defaultdict(float, counts.get(part, {}))


class Tally:
    """One pipeline, over all its runs."""

    def __init__(self, key: str, number: int, shape: Record) -> None:
        self.key, self.number = key, number
        self.unit, self.ops, self.stages = shape["unit"], shape["ops"], shape["stages"]
        self.steps: list[Record] = []
        self.cluster_cores = 0
        self._counts: Counts = collections.defaultdict(lambda: collections.defaultdict(float))
        self._numbers: dict[tuple[int, str, int | None], int] = {}
        self._slowest: list[tuple[float, int, str]] = []
        self._setups: set[tuple[int, ...]] = set()
        self._changed = True
        self._marks: list[Counts] = []  # at the first row, and at the first rows after the latest changes of workers

    def add(self, part: str, **amounts: float) -> None:
        counters = self._counts[part]
        for name, amount in amounts.items():
            counters[name] += amount

    def counts(self) -> Counts:
        return {part: dict(values) for part, values in self._counts.items()}

    @property
    def seconds(self) -> float:
        return self._counts["loop"]["seconds"]

    def charge(self, plan: Plan | None, spans: list[Span]) -> Iterator[tuple[Span, Record]]:
        """Add spans to their steps, and yield each with its step."""
        turns: collections.Counter[tuple[int, str]] = collections.Counter()
        for span in spans:
            if span.output is not None:
                self.add(f"op {span.op}", rows=span.output[0], bytes=span.output[1])
            if not span.start:
                continue
            places = outline.namesakes(plan, span.op, span.step)
            index = places[turns[span.op, span.step] % len(places)] if places else None
            turns[span.op, span.step] += span.rows > 0  # an attempt at the whole block may come before the rows
            number = self._numbers.setdefault((span.op, span.step, index), len(self.steps))
            if number == len(self.steps):
                step = outline.step(plan, span.op, span.step, index)
                twins = sum(other["name"].split(" #")[0] == step["name"] for other in self.steps)
                self.steps.append(step | {"name": step["name"] + f" #{twins + 1}" * (twins > 0)})
            phases = {f"phase {name}": seconds for name, seconds in span.phases.items()}
            asleep = max(0.0, span.wall - span.cpu - span.queued)
            cpu = span.called if span.called and self.steps[number].get("function") else span.cpu
            self.add(f"step {number}", cpu=cpu, handling=span.cpu - cpu, system=span.system, rows=span.rows)
            self.add(f"step {number}", wall=span.wall, queued=span.queued, asleep=asleep, device=span.device, **phases)
            for seconds, tag in span.slowest:
                if plan is not None and (len(self._slowest) < _SLOWEST or seconds > self._slowest[0][0]):
                    self._note_slow(seconds, number, plan.row_name(tag))
            yield span, self.steps[number]

    def _note_slow(self, seconds: float, step: int, row: str) -> None:
        seconds = max([seconds, *(known[0] for known in self._slowest if known[1:] == (step, row))])
        others = [known for known in self._slowest if known[1:] != (step, row)]
        self._slowest = heapq.nlargest(_SLOWEST, [*others, (seconds, step, row)])[::-1]

    def worked(self, stage: int, replicas: int, pid: int, remote: bool) -> None:
        """Note who works for a stage. A worker or a number of them that is new starts a new steady window."""
        self.stages[stage] |= {"replicas": replicas, "remote": remote}
        if (stage, replicas, pid) not in self._setups:
            self._changed = True
            if len(self._setups) >= _MOST_SETUPS:
                self._setups.clear()
            self._setups.add((stage, replicas, pid))

    def delivered(self) -> None:
        if self._changed:
            self._changed = False
            self._marks = [*self._marks[:1], *self._marks[1:][-6:], self.counts()]

    def record(self) -> Record:
        """`steady` leaves out the start: the wait for the first row and for workers."""
        total = self.counts()
        windows = [since(total, mark) for mark in self._marks]
        windows = [window for window in windows if window["loop"]["rows"] >= 2]
        enough = min(_STEADY, self.seconds / 2)
        steady = [window for window in windows if window["loop"]["seconds"] >= enough][-1:] or windows[:1] or [total]
        return {
            "number": self.number,
            "unit": self.unit,
            "cluster_cores": self.cluster_cores,
            "ops": self.ops,
            "stages": [dict(stage) for stage in self.stages],
            "steps": list(self.steps),
            "total": total,
            "steady": steady[0],
            "slowest": [{"seconds": took, "step": step, "row": row} for took, step, row in self._slowest[::-1]],
        }


class _Counting:
    """Where the counting of one run stands."""

    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self.ticked = time.perf_counter()
        self.consumed: tuple[float, int, float] | None = None  # when, on which thread, and that thread's CPU clock
        self.ready: int | None = None


class Tallies(watch.Observer):
    """Counts every run that gives rows to a user."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # taken after a run's own lock, never before
        self.tallies: dict[str, Tally] = {}
        self.began = time.perf_counter()
        self._runs: dict[Observed, _Counting] = {}
        self._served: dict[str, _Counting] = {}
        self._seen = 0

    def _tally(self, key: str, shape: Callable[[], Record]) -> Tally:
        if key not in self.tallies:
            if len(self.tallies) >= _MOST_PIPELINES:
                running = self.running()
                least = min(self.tallies.values(), key=lambda one: (one in running, one.seconds))
                del self.tallies[least.key]
                self._served.pop(least.key, None)
            self._seen += 1
            self.tallies[key] = Tally(key, self._seen, shape())
        return self.tallies[key]

    def _progress(self, run: Observed) -> _Counting | None:
        if run not in self._runs:
            if run.closed:
                return None
            self._runs[run] = _Counting(self._tally(outline.key(run.plan), lambda: outline.of_plan(run.plan)))
        return self._runs[run]

    def tally(self, run: Observed) -> Tally | None:
        return None if (progress := self._progress(run)) is None else progress.tally

    def running(self) -> set[Tally]:
        return {progress.tally for progress in self._runs.values()}

    def measured(self, span: Span, step: Record, report: Report | None) -> None:
        """Called for each span, with its task's report unless it is the consumer's."""

    def waited(self, start: float, seconds: float) -> None:
        """Called for each wait of the trainer, on its thread."""

    def task_done(self, run: Observed, stage: int, replicas: int, report: Report) -> None:
        with self.lock:
            if not report.spans or (tally := self.tally(run)) is None:
                return
            tally.worked(stage, replicas, report.pid, report.pid != os.getpid() or bool(report.host))
            tally.add(f"stage {stage}", busy=report.seconds)
            for span, step in tally.charge(run.plan, report.spans):
                self.measured(span, step, report)

    def consumed(self, run: Observed, rows: int, waited: float, spans: list[Span]) -> None:
        with self.lock:
            if (progress := self._progress(run)) is not None:
                self._took(progress, run, rows, waited, spans)

    def served(self, name: str, rows: int, waited: float, spans: list[Span]) -> None:
        with self.lock:
            if name not in self._served:
                self._served[name] = _Counting(self._tally(name, lambda: outline.of_server(name)))
            self._took(self._served[name], None, rows, waited, spans)

    def _took(self, progress: _Counting, run: Observed | None, rows: int, waited: float, spans: list[Span]) -> None:
        """The consumer's spans are `working` on the trainer's thread, and `staging` on the thread of `to_device`."""
        now, thread, cpu = time.perf_counter(), threading.get_native_id(), time.thread_time()
        tally, ready = progress.tally, run.ready_rows if run else 0
        own = [span for span in spans if span.thread == thread]
        working = sum(span.wall for span in own)
        last = progress.consumed or (max(self.began, now - waited - working), 0, 0.0)
        if waited := min(waited, now - last[0]):
            self.waited(time.time() - working - waited, waited)
        for span, step in tally.charge(run.plan if run else None, spans):
            self.measured(span, step, None)
        own_cpu = max(0.0, cpu - last[2] - sum(span.cpu for span in own)) if last[1] == thread else 0.0
        made = rows + ready - (ready if progress.ready is None else progress.ready)
        tally.add("loop", seconds=now - last[0], waited=waited, rows=rows, made=made, cpu=own_cpu, working=working)
        tally.add("loop", queued=sum(span.queued for span in own), staging=sum(span.wall for span in spans) - working)
        progress.consumed, progress.ready = (now, thread, cpu), ready
        tally.delivered()

    def ticked(self, run: Observed, snapshot: Snapshot) -> None:
        with self.lock:
            if (progress := self._progress(run)) is None:
                return
            tally, now = progress.tally, time.perf_counter()
            took, progress.ticked = now - progress.ticked, now
            tally.add("loop", clock=took, ready=took * snapshot.ready_rows, held=took * snapshot.held_bytes)
            for number, stage in enumerate(snapshot.stages):
                later = any(number in it["after"] and one.backlog for it, one in zip(tally.stages, snapshot.stages))
                starved = bool(tally.stages[number]["after"]) and not (snapshot.ready_tickets or later)
                amounts = {"offered": stage.replicas, "queue": stage.backlog, "starved": starved}
                tally.add(f"stage {number}", **{name: took * amount for name, amount in amounts.items()})

    def closed(self, run: Observed, snapshot: Snapshot) -> None:
        with self.lock:
            if run in self._runs:
                Tallies.ticked(self, run, snapshot)
                del self._runs[run]
