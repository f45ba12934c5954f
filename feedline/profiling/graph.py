"""A pipeline as nested HTML boxes, from its sources on the left to the trainer, each step coloured by its CPU."""

from html import escape

from feedline.profiling.outline import Record
from feedline.profiling.summary import flow, runs_on


def size(nbytes: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if nbytes < 1024:
            return f"{nbytes:,.0f} {unit}" if nbytes >= 10 or unit == "B" else f"{nbytes:.1f} {unit}"
        nbytes /= 1024
    return f"{nbytes:,.1f} TiB"


def _name(text: str) -> str:
    """Escaped, with places to break a long one."""
    return escape(text).replace("+", "+<wbr>").replace("(", "(<wbr>")


class _Graph:
    def __init__(self, pipeline: Record, summary: Record) -> None:
        self.pipeline, self.ops = pipeline, {op["id"]: op for op in pipeline["ops"]}
        self.figures = next(one for one in summary["pipelines"] if one["number"] == pipeline["number"])
        self.steps = [op for op in summary["ops"] if op["pipeline"] == pipeline["number"]]
        self.cpu = max(sum(step["cpu_seconds"] for step in self.steps), 1e-9)

    def _steps_of(self, op_id: int) -> list[Record]:
        return [step for step in self.steps if self.pipeline["steps"][step["step"]]["op"] == op_id]

    def _box(self, name: str, detail: str, share: float, limits: bool) -> str:
        look = f'class="step{" limit" * limits}" style="--heat:{80 * share**0.7:.0f}%"'
        return f"<div {look}><b>{_name(name)}</b><span>{detail}</span></div>"

    def _step(self, step: Record) -> str:
        share, asleep = step["cpu_seconds"] / self.cpu, step["asleep_seconds"] / max(step["wall_seconds"], 1e-9)
        detail = f"{share:.0%} of the ops' CPU" + f", asleep {asleep:.0%}" * (asleep >= 0.25)
        return self._box(step["name"], detail, share, step["name"] == self.figures["bottleneck"])

    def _after(self, inputs: list[int], node: str) -> str:
        trees = "".join(map(self._tree, inputs))
        return f'<div class="tree">{f"<div class=inputs>{trees}</div>" * bool(inputs)}{node}</div>'

    def _tree(self, op_id: int) -> str:
        op, steps = self.ops[op_id], self._steps_of(op_id)
        if not steps:
            return self._after(op["inputs"], f'<div class="view">{_name(op["name"])}</div>')
        stage = f"stage {op['stage'] + 1:d}, " if op["stage"] is not None else ""
        note = escape(f"{stage}{runs_on(steps[0])}, gave {size(flow(self.pipeline, op)[1])}")
        boxes = "".join(map(self._step, steps))
        return self._after(op["inputs"], f'<div class="op">{boxes}<small>{note}</small></div>')

    def html(self) -> str:
        waiting = self.figures["wait_seconds"] / max(self.figures["seconds"], 1e-9)
        boxes = [self._step(step) for step in self.steps if self.pipeline["steps"][step["step"]]["op"] < 0]
        boxes.append(self._box("trainer", f"waited {waiting:.0%}", 0.0, self.figures["bottleneck"] == "consumer"))
        consumer = f'<div class="op">{"".join(boxes)}<small>consumer</small></div>'
        return f'<div class="graph">{self._after([self.pipeline["ops"][-1]["id"]], consumer)}</div>'


def graph(pipeline: Record, summary: Record) -> str:
    return _Graph(pipeline, summary).html()
