"""A profile's timeline as charts. matplotlib draws only numbers: names go in HTML legends, where they stay text."""

import io
import itertools
from html import escape
from typing import NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from feedline.profiling.outline import Record

_COLOURS = ("#3d7fd9", "#e8833a", "#2fa37c", "#c75fa8", "#d4b12e", "#7d6be0", "#d9534f", "#3fb2c9")
_GREY = "#98a0ab"
_INK = "#010203"  # stands for the page's text colour, which depends on the reader's theme
_STYLE = {
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.alpha": 0.15,
    "ytick.left": False,
    **dict.fromkeys(("axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color", "grid.color"), _INK),
}


class _Series(NamedTuple):
    name: str
    values: np.ndarray  # one for each interval
    colour: str = ""


class _Timeline:
    def __init__(self, samples: list[Record]) -> None:
        gaps = np.diff([sample["time"] for sample in samples])
        long = gaps > 0.3 * np.median(gaps)  # rates over a sliver of time are noise
        self.samples = [samples[0], *itertools.compress(samples[1:-1], long[1:]), samples[-1]]
        self.edges = np.array([sample["time"] for sample in self.samples])

    def growth(self, part: str, name: str) -> np.ndarray:
        return np.diff([sample["counts"].get(part, {}).get(name, 0.0) for sample in self.samples]).clip(0)

    def rate(self, part: str, name: str) -> np.ndarray:
        return self.growth(part, name) / np.diff(self.edges).clip(1e-6)

    def level(self, pipeline: Record, part: str, name: str) -> np.ndarray:
        """The mean of a gauge, which is kept as its integral over time."""
        number = pipeline["number"]
        return self.growth(f"{number} {part}", name) / self.growth(f"{number} loop", "clock").clip(1e-6)

    def chart(self, title: str, series: list[_Series], wide: bool = False, top: float | None = None) -> str:
        """A wide chart stacks its series."""
        series = [one._replace(colour=one.colour or colour) for one, colour in zip(series, itertools.cycle(_COLOURS))]
        with matplotlib.style.context(["default", _STYLE]):
            figure = Figure((11, 2.1) if wide else (5.4, 1.7), layout="constrained")
            axes, floor = figure.subplots(), np.zeros(len(self.edges) - 1)
            for one in series:
                if wide:
                    axes.stairs(floor + one.values, self.edges, baseline=floor, fill=True, color=one.colour)
                    floor = floor + one.values
                else:
                    axes.stairs(one.values, self.edges, baseline=None, color=one.colour, linewidth=1.8, clip_on=False)
            highest = max([floor.max(), *(one.values.max() for one in series)])
            axes.set(xlim=(0, max(self.edges[-1], 1e-3)), ylim=(0, top or 1.1 * highest or 1))
            axes.xaxis.set_major_formatter("{x:g} s")
            axes.yaxis.set_major_locator(MaxNLocator(4))
            metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            figure.savefig(file := io.StringIO(), format="svg", transparent=True, metadata=metadata)
        svg = file.getvalue()[file.getvalue().index("<svg") :].replace(_INK, "currentColor")
        keys = [f'<li><i style="background:{one.colour}"></i>{escape(one.name)}</li>' for one in series if one.name]
        legend = f'<ul class="legend">{"".join(keys)}</ul>'
        return f'<figure class="{"wide" * wide}"><figcaption>{escape(title)}</figcaption>{svg}{legend}</figure>'


def _cpu(timeline: _Timeline, summary: Record) -> list[_Series]:
    """The costliest ops by name, and the rest as one."""
    ops = sorted(summary["ops"], key=lambda op: -op["cpu_seconds"])
    rates = [timeline.rate(f"{op['pipeline']} step {op['step']}", "cpu") for op in ops]
    several = len(summary["pipelines"]) > 1
    series = [_Series(f"{op['pipeline']}: " * several + op["name"], rate) for op, rate in zip(ops, rates)]
    if len(series) > len(_COLOURS):
        series[len(_COLOURS) - 1 :] = [_Series("other ops", np.sum(rates[len(_COLOURS) - 1 :], axis=0))]
    total = np.diff([sample["cpu"] for sample in timeline.samples]) / np.diff(timeline.edges).clip(1e-6)
    return [*series, _Series("overhead and trainer", (total - np.sum(rates, axis=0)).clip(0), _GREY)]


def charts(record: Record, summary: Record) -> str:
    timeline, pipelines = _Timeline(record["timeline"]), record["pipelines"]
    waits, ready, queues, held = [], [], [], np.zeros(len(timeline.edges) - 1)
    for pipeline in pipelines:
        name = f"pipeline {pipeline['number']} " * (len(pipelines) > 1)
        waited = timeline.growth(f"{pipeline['number']} loop", "waited")
        spans, owed = np.diff(timeline.edges).clip(1e-6), 0.0
        for index in reversed(range(len(waited))):  # a wait is reported at its end, and may cover earlier samples
            owed += waited[index]
            waited[index] = min(owed, spans[index])
            owed -= waited[index]
        waits.append(_Series(name, 100 * waited / spans))
        ready.append(_Series(f"{name}{pipeline['unit']} ready", timeline.level(pipeline, "loop", "ready")))
        for stage in range(len(pipeline["stages"])):
            label = f"{name}blocks queued for stage {stage + 1}"
            queues.append(_Series(label, timeline.level(pipeline, f"stage {stage}", "queue")))
        held += timeline.level(pipeline, "loop", "held")
    memory = np.array([sample["memory"] for sample in timeline.samples[1:]])
    rates = [_Series(wait.name, timeline.rate(f"{one['number']} loop", "rows")) for wait, one in zip(waits, pipelines)]
    return "".join(
        [
            timeline.chart("CPU by op, in cores", _cpu(timeline, summary), wide=True),
            timeline.chart("Trainer's wait, % of the time", waits, top=100),
            timeline.chart(f"Rate, {' or '.join(sorted({one['unit'] for one in pipelines}))}/s", rates),
            timeline.chart("Queues", ready + queues),
            timeline.chart("Memory, MiB", [_Series("processes", memory / 2**20), _Series("blocks", held / 2**20)]),
        ]
    )
