"""Which op limits a pipeline, why, what to change, and the rate to expect afterwards.

The model: a pipeline runs at the lowest of what each stage's replicas, the cores, the GIL and the trainer allow.
"""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from feedline.profiling.outline import Record
from feedline.profiling.tally import Counts, read

_FED = 0.1  # a trainer that waits less than this share of its time is the limit itself
_BUSY = 0.5  # the share of its time below which a stage is no limit
_GIL_HELD = 0.6
_CROWDED = 0.25  # the share of their time from which ops that wait for a core show that the machine is full
_WORTH = 1.15  # the gain that makes a change worth advising
_OVERHEAD = 1.08  # CPU in all, per CPU second in ops
_MOST_WAITERS = 16
_DECODED = 6  # a guess at a decoded image's bytes per byte of its file
_CACHE_SPEED = 1e9  # bytes per CPU second
_CAUSES = {"cpu": "by CPU", "io": "by waiting for I/O", "gil": "by the GIL"}


def figure(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"


@dataclass(frozen=True)
class _Cost:
    """One step's seconds for each row that the pipeline gives."""

    step: Record = field(compare=False)
    cpu: float
    asleep: float
    queued: float
    later_phases: float

    @property
    def time(self) -> float:
        return self.cpu + self.asleep


@dataclass(frozen=True)
class _Model:
    costs: list[_Cost]
    replicas: dict[int, int]
    cores: float
    loop_time: float  # per row, as are the next two
    loop_cpu: float
    gil: float

    def stage_time(self, stage: int | None) -> float:
        return sum(cost.time for cost in self.costs if cost.step["stage"] == stage)

    def cpu(self) -> float:
        return _OVERHEAD * sum(cost.cpu for cost in self.costs) + self.loop_cpu

    def rate(self) -> float:
        stages = [self.stage_time(stage) / replicas for stage, replicas in self.replicas.items()]
        return 1 / max(self.cpu() / self.cores, self.loop_time, self.stage_time(None), self.gil, *stages, 1e-9)

    def but(self, **changes: Any) -> "_Model":
        return dataclasses.replace(self, **changes)

    def with_replicas(self, stage: int, count: int) -> "_Model":
        return self.but(replicas=self.replicas | {stage: count})


class _Advice(NamedTuple):
    text: str
    rate: float | None
    change: dict[str, Any]  # arguments for the op, where that is all it takes


def _arguments(change: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in change.items())


class _Judge:
    def __init__(self, pipeline: Record, record: Record) -> None:
        self.pipeline, self.stages = pipeline, pipeline["stages"]
        self.counts: Counts = pipeline["steady"]
        self.loop = loop = read(self.counts, "loop")
        self.seconds, rows = max(loop["seconds"], 1e-9), max(loop["rows"], 1)
        self.rate, self.waiting = loop["rows"] / self.seconds, loop["waited"] / self.seconds
        self.gil_held = loop["gil"] / loop["probes"] if loop["probes"] else 0.0
        self.here = record["nodes"][0]
        self.cores = pipeline["cluster_cores"] or record["cores"]
        # Where most rows were made before the window began, the window says little of what a row costs.
        self.priced: Counts = self.counts if loop["made"] >= rows / 2 else pipeline["total"]
        self.made = max(read(self.priced, "loop")["made"], 1)
        costs = [self._cost(number, step) for number, step in enumerate(pipeline["steps"])]
        self.local = [cost for cost in costs if self._is_local(cost.step["stage"])]
        holding = sum(cost.cpu + cost.queued for cost in self.local) * self.rate
        self.gil_bound = self.gil_held >= _GIL_HELD and holding >= _BUSY
        if self.gil_bound:  # most of what looked like sleep was a wait for the GIL
            awake = [dataclasses.replace(cost, asleep=cost.asleep * (1 - self.gil_held)) for cost in self.local]
            costs, self.local = awake + [cost for cost in costs if not self._is_local(cost.step["stage"])], awake
        self.foreign = max(0.0, self.here["busy"] - self.here["cpu"]) / max(self.here["seconds"], 1e-9)
        used = sum(cost.cpu for cost in costs) * self.rate
        free = self.cores if pipeline["cluster_cores"] else min(self.cores, self.here["cores"] - self.foreign)
        queued = sum(cost.queued for cost in costs if cost.step["stage"] is not None)
        self.queueing = queued / max(queued + sum(cost.time for cost in costs), 1e-12)
        self.full = self.queueing >= _CROWDED and not self.gil_bound
        in_process = sum(cost.cpu for cost in self.local) + loop["cpu"] / rows
        self.model = _Model(
            costs,
            {number: stage["replicas"] for number, stage in enumerate(self.stages)},
            max(free, used, 0.1),
            max(self.seconds - loop["waited"] - loop["queued"], 0.0) / rows,
            loop["cpu"] / rows,
            min(self.gil_held * self.seconds / rows, in_process),
        )

    def _is_local(self, stage: int | None) -> bool:
        return stage is not None and not self.stages[stage]["remote"]

    def _cost(self, number: int, step: Record) -> _Cost:
        counts, rows = (self.counts, max(self.loop["rows"], 1)) if step["stage"] is None else (self.priced, self.made)
        used = read(counts, f"step {number}")
        phases = sum(seconds for name, seconds in used.items() if name.startswith("phase "))
        cpu = used["cpu"] + used["handling"]
        return _Cost(step, cpu / rows, used["asleep"] / rows, used["queued"] / rows, phases / rows)

    def _load(self, stage: int) -> float:
        return read(self.priced, f"stage {stage}")["busy"] / self.made * self.rate / self.stages[stage]["replicas"]

    def verdict(self) -> Record:
        staged = [cost for cost in self.model.costs if cost.step["stage"] is not None]
        if self.waiting < _FED:
            return self._in_the_loop()
        if self.loop["staging"] / self.seconds > max([_BUSY, *map(self._load, range(len(self.stages)))]):
            return self._delivery()
        if not staged:
            name = self.pipeline["ops"][0]["name"]
            text = "the profile saw none of its work; if it is served, profile the process that calls serve"
            return self._say(
                name, "idle", f"{name} limits the rate to {self._speed(self.rate)}", _Advice(text, None, {})
            )
        stage = max({cost.step["stage"] for cost in staged}, key=self._load)
        worst = max((cost for cost in staged if cost.step["stage"] == stage), key=lambda cost: cost.time)
        cause = "io" if worst.asleep > worst.cpu else "cpu"
        if self.gil_bound and self._is_local(stage):
            worst = max(self.local, key=lambda cost: cost.cpu)
            stage = worst.step["stage"]
            rivals = sum(cost.cpu for cost in self.local if cost.step["stage"] != stage) + self.model.loop_cpu
            cause = "gil" if self.stages[stage]["replicas"] > 1 or rivals > 0.15 * worst.cpu else "cpu"
        elif self._load(stage) < _BUSY:
            text = (
                "if rows come in bursts, raise config.set_prefetch_size and config.set_memory_budget; "
                "if they are tiny, use larger batches; a sampler or a sync_wait may also hold them back"
            )
            opening = f"No op is busy even half the time, {worst.step['name']} the most, at {self._speed(self.rate)}"
            return self._say(worst.step["name"], "idle", opening, _Advice(text, None, {}))
        remedies = list(self._remedies(worst, cause))
        if self.full and cause == "cpu":  # more workers would only wait as well
            remedies = [one for one in remedies if "num_parallel_workers" not in one.change]
        worthwhile = [one for one in remedies if (one.rate or 0) >= _WORTH * max(self.rate, self.model.rate())]
        spare_cores = _WORTH * self.model.cpu() * self.rate < self.model.cores
        advice = worthwhile or (spare_cores and remedies) or [self._last_resort(worst, cause)]
        return self._blame(worst, cause, advice[0])

    def _delivery(self) -> Record:
        """The consumer's own copy or push is the limit."""
        worst = max((cost for cost in self.model.costs if cost.step["stage"] is None), key=lambda cost: cost.time)
        text = "one thread does it, so send fewer bytes, or the same in fewer batches"
        text = "pass offload=True to the map of the images and use to_device" if worst.step.get("offloads") else text
        return self._blame(worst, "io" if worst.asleep > worst.cpu else "cpu", _Advice(text, None, {}))

    def _in_the_loop(self) -> Record:
        own = [cost for cost in self.model.costs if cost.step["stage"] is None]
        if own and self.loop["working"] > (self.seconds - self.loop["waited"]) / 2:
            return self._delivery()
        alone = self.model.but(loop_time=0.0, loop_cpu=0.0, gil=0.0)
        opening = (
            f"The consumer limits the rate to {self._speed(self.rate)}, and waits for data {self.waiting:.0%} of the "
            "time"
        )
        most = max(alone.rate(), self.rate) if len(own) < len(self.model.costs) else None
        advice = _Advice("leave the pipeline as it is and speed up the training step", most, {})
        return self._say("consumer", "consumer", opening, advice, "up to")

    def _remedies(self, worst: _Cost, cause: str) -> Iterator[_Advice]:
        """Changes to the op, the least intrusive first."""
        step, model = worst.step, self.model
        stage, scaling = step["stage"], step["scaling"]
        user_code, local = self.stages[stage]["user_code"], self._is_local(stage)
        moves = scaling in ("processes", "indexing") and (not local or cause != "io" or self.gil_held >= _GIL_HELD)
        if moves and local:  # and the stage's work leaves this process
            model = model.but(gil=max(0.0, model.gil - sum(c.cpu for c in self.local if c.step["stage"] == stage)))
        count, held = self.cores, self.gil_bound and local  # threads do nothing for code that holds the GIL
        if cause == "io" and user_code:
            most = min(_MOST_WAITERS, 4 * self.cores) if moves else max(_MOST_WAITERS, 2 * model.replicas[stage])
            needed = model.with_replicas(stage, most).rate() * model.stage_time(stage)
            count = min(most, math.ceil(1.25 * needed))
        change: dict[str, Any] = {"num_parallel_workers": count}
        if scaling in ("processes", "indexing") and local:
            change["python_multiprocessing"] = moves
        rate = model.with_replicas(stage, count).rate()
        if scaling == "indexing":
            text = f"one thread reads an iterable, so give it __getitem__ and __len__ and pass {_arguments(change)}"
            yield _Advice(text, rate, change)
        elif scaling != "nothing" and ((moves and local) or (count > model.replicas[stage] and not held)):
            yield _Advice(f"pass {_arguments(change)} to it", rate, change)
        if step["cacheable"]:
            yield from self._caching(worst)

    def _caching(self, worst: _Cost) -> Iterator[_Advice]:
        step, total = worst.step, self.pipeline["total"]
        split = step["cacheable"] == "decode"
        given = read(total, f"op {step['below'][0] if split else step['op']}")
        nbytes = given["bytes"] * (_DECODED if split else 1)
        size = nbytes / max(given["rows"], 1) * step["source_rows"]
        if not 0 < size < self.here["memory_total"] / 2:
            return
        order = [cost.step for cost in self.model.costs]
        saved = [one for one in order[: order.index(step) + 1] if one["op"] in step["below"]]
        reading = nbytes / max(read(total, "loop")["made"], 1) / _CACHE_SPEED + worst.later_phases * split
        costs = [cost for cost in self.model.costs if cost.step not in saved] + [_Cost(step, reading, 0.0, 0.0, 0.0)]
        place = "put Decode in a map of its own, pass cache=DatasetCache(1) to that" if split else ""
        text = f"{place or 'pass cache=DatasetCache(1) to it'} (about {size / 2**20:,.0f} MiB, filled by one epoch)"
        yield _Advice(text, self.model.but(costs=costs).rate(), {})

    def _last_resort(self, worst: _Cost, cause: str) -> _Advice:
        stage, model = worst.step["stage"], self.model
        if cause == "io":
            costs = [dataclasses.replace(cost, asleep=0.0) if cost is worst else cost for cost in model.costs]
            return _Advice(
                "take away the wait, as by moving its data to a local disk", model.but(costs=costs).rate(), {}
            )
        if worst.step["scaling"] == "nothing" or (self.gil_bound and worst.step["scaling"] == "workers"):
            return _Advice("it cannot use more cores, so move its work into a map that can", None, {})
        cores = 2 * self.cores
        wider = model.but(cores=2 * model.cores, gil=0.0)
        gain = wider.but(replicas=model.replicas | {stage: cores}).rate() / model.rate()
        text = f"it has all the cores that it can get, so run it on {cores}, of a larger machine or a Ray cluster"
        return _Advice(text, self.rate * gain, {})

    def _speed(self, rate: float) -> str:
        return f"{figure(rate)} {self.pipeline['unit']}/s"

    def _blame(self, worst: _Cost, cause: str, advice: _Advice) -> Record:
        name, where = worst.step["name"], worst.step["where"]
        opening = f"{name}{f' at {where}' * bool(where)} limits the rate to {self._speed(self.rate)}, {_CAUSES[cause]}"
        return self._say(name, cause, opening, advice)

    def _say(self, name: str, cause: str, opening: str, advice: _Advice, about: str = "about") -> Record:
        expect = f", and expect {about} {self._speed(advice.rate)}" if advice.rate else ""
        aside = ""
        if self.full and cause != "consumer":
            aside += f" The ops waited for a core {self.queueing:.0%} of their time, so more workers would not help."
        if self.model.cores < 0.75 * self.cores and cause != "consumer":
            aside += f" Other programs kept {self.foreign:.1f} of this node's cores busy."
        return {
            "bottleneck": name,
            "cause": cause,
            "rate": self.rate,
            "expected_rate": advice.rate,
            "change": advice.change,
            "verdict": f"{opening}: {advice.text}{expect}.{aside}",
        }


def judge(pipeline: Record, record: Record) -> Record:
    """The verdict on one pipeline of a profile's record."""
    return _Judge(pipeline, record).verdict()
