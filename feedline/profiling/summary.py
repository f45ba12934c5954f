"""From a profile's record to the figures that people read, and their table."""

from collections.abc import Sequence

from feedline.profiling.outline import Record
from feedline.profiling.tally import read
from feedline.profiling.verdict import judge

_NOTHING: Record = {
    "bottleneck": None,
    "cause": None,
    "rate": 0.0,
    "expected_rate": None,
    "change": {},
    "verdict": "No pipeline ran while the profile was on.",
}


def flow(pipeline: Record, op: Record) -> tuple[float, float]:
    """The rows and bytes that an op gave. A view that only picks rows gives what its inputs gave."""
    if (given := pipeline["total"].get(f"op {op['id']}")) is not None:
        return given["rows"], given["bytes"]
    return _inflow(pipeline, op["inputs"])


def _inflow(pipeline: Record, inputs: Sequence[int]) -> tuple[float, float]:
    flows = [flow(pipeline, op) for op in pipeline["ops"] if op["id"] in inputs]
    return sum(rows for rows, _ in flows), sum(nbytes for _, nbytes in flows)


def _stage_figures(pipeline: Record, stage: int | None) -> Record:
    """Times are per replica. Idle time is shared out by how often the stage was found without input."""
    clock, used = read(pipeline["total"], "loop")["clock"], read(pipeline["total"], f"stage {stage}")
    idle = clock * max(0.0, 1 - used["busy"] / used["offered"]) if used["offered"] else 0.0
    starved = idle * used["starved"] / clock if clock else 0.0
    known = {"replicas": 1, "remote": False} if stage is None else pipeline["stages"][stage]
    return {
        "replicas": known["replicas"],
        "runs_on": "consumer" if stage is None else "actor" if known["remote"] else "thread",
        "starved_seconds": starved,
        "blocked_seconds": idle - starved,
        "queue_depth": used["queue"] / clock if clock else 0.0,
    }


def _op_figures(pipeline: Record, number: int, step: Record) -> Record:
    used = read(pipeline["total"], f"step {number}")
    op = next((op for op in pipeline["ops"] if op["id"] == step["op"]), None)
    taken = _inflow(pipeline, op["inputs"]) if op else flow(pipeline, pipeline["ops"][-1])
    given = flow(pipeline, op) if op else (used["rows"], taken[1])
    phases = {name.removeprefix("phase "): seconds for name, seconds in used.items() if name.startswith("phase ")}
    system = min(max(used["system"], 0.0), used["cpu"])
    return {
        "name": step["name"],
        "where": step["where"],
        "pipeline": pipeline["number"],
        "step": number,
        "cpu_seconds": used["cpu"],
        "user_seconds": used["cpu"] - system,
        "system_seconds": system,
        "handling_seconds": used["handling"],
        "wall_seconds": used["wall"],
        "asleep_seconds": used["asleep"],
        "device_seconds": used["device"],
        "queued_seconds": used["queued"],
        "phases": {"decode": used["cpu"] - sum(phases.values()), **phases} if phases else {},
        "rows": int(used["rows"]),
        "rows_in": int(taken[0]),
        "rows_out": int(given[0]),
        "bytes_in": int(taken[1]),
        "bytes_out": int(given[1]),
        **_stage_figures(pipeline, step["stage"]),
    }


def _pipeline_figures(pipeline: Record, record: Record) -> Record:
    loop, steps = read(pipeline["total"], "loop"), pipeline["steps"]

    def total(name: str, counter: str) -> float:
        numbers = [number for number, step in enumerate(steps) if step["name"].split(" #")[0] == name]
        return sum(read(pipeline["total"], f"step {number}")[counter] for number in numbers)

    return {
        "number": pipeline["number"],
        "unit": pipeline["unit"],
        "rows": int(loop["rows"]),
        "seconds": loop["seconds"],
        "wait_seconds": loop["waited"],
        "push_seconds": total("push", "wall"),
        "cache_hits": int(total("cache(hit)", "rows")),
        "cache_misses": int(total("cache(miss)", "rows")),
        "trainer_cpu_seconds": loop["cpu"],
        "slowest_rows": [{"op": steps[one["step"]]["name"], "row": one["row"], "seconds": one["seconds"]}
                         for one in pipeline["slowest"]],
        **(judge(pipeline, record) if loop["rows"] else _NOTHING | {"verdict": "The pipeline gave no row."}),
    }  # fmt: skip


def summarize(record: Record) -> Record:
    """The top-level verdict is that of the pipeline that was read longest."""
    pipelines = [_pipeline_figures(pipeline, record) for pipeline in record["pipelines"]]
    ops = [
        _op_figures(pipeline, number, step)
        for pipeline in record["pipelines"]
        for number, step in sorted(enumerate(pipeline["steps"]), key=lambda pair: (pair[1]["op"] < 0, pair[1]["op"]))
    ]
    main = max(pipelines, key=lambda pipeline: pipeline["seconds"], default=_NOTHING)
    total = sum(node["cpu"] for node in record["nodes"])
    overhead = max(0.0, total - sum(op["cpu_seconds"] for op in ops))
    trainer = min(overhead, sum(pipeline["trainer_cpu_seconds"] for pipeline in pipelines))
    return {
        **{name: main[name] for name in _NOTHING},
        "rank": record["rank"],
        "seconds": record["seconds"],
        "cpu_seconds": total,
        "ops": ops,
        "overhead": {"name": "overhead", "cpu_seconds": overhead, "trainer_seconds": trainer},
        "pipelines": pipelines,
        "nodes": record["nodes"],
    }


def runs_on(op: Record) -> str:
    return (
        "consumer" if op["runs_on"] == "consumer" else f"{op['replicas']} {op['runs_on']}{'s' * (op['replicas'] > 1)}"
    )


HEADINGS = ("op", "runs on", "rows", "CPU s", "share", "CPU ms/row", "wall s", "starved s", "blocked s")


def op_rows(summary: Record) -> list[list[str]]:
    """The cells under `HEADINGS`. A name that starts with spaces is a part of the row above."""
    overhead, rows = summary["overhead"], []
    total = sum(op["cpu_seconds"] for op in summary["ops"]) + overhead["cpu_seconds"]

    def cpu(seconds: float, count: int = 0) -> list[str]:
        return [f"{seconds:.2f}", f"{seconds / max(total, 1e-9):.0%}", f"{1e3 * seconds / count:.3f}" if count else ""]

    for op in summary["ops"]:
        name = f"{op['pipeline']}: " * (len(summary["pipelines"]) > 1) + op["name"]
        idle = [f"{op[key]:.2f}" * (op["runs_on"] != "consumer") for key in ("starved_seconds", "blocked_seconds")]
        used = [f"{op['rows']:,}", *cpu(op["cpu_seconds"], op["rows"]), f"{op['wall_seconds']:.2f}"]
        rows.append([name, runs_on(op), *used, *idle])
        rows += [[f"  {phase}", "", "", *cpu(seconds, op["rows"])] for phase, seconds in op["phases"].items()]
        if op["device_seconds"]:
            seconds = next(one["seconds"] for one in summary["pipelines"] if one["number"] == op["pipeline"])
            share = op["device_seconds"] / max(seconds, 1e-9)
            rows.append([f"  on the device, {share:.0%} of the time", *[""] * 5, f"{op['device_seconds']:.2f}"])
        if op["queued_seconds"] >= max(0.01, 0.25 * op["wall_seconds"]):
            rows.append(["  waiting for a core", *[""] * 5, f"{op['queued_seconds']:.2f}"])
    rows.append(["overhead", "", "", *cpu(overhead["cpu_seconds"])])
    rows.append(["  the trainer's thread", "", "", *cpu(overhead["trainer_seconds"])])
    if handling := sum(op["handling_seconds"] for op in summary["ops"]):
        rows.append(["  passing rows to functions", "", "", *cpu(handling)])
    rows.append(["total", "", "", *cpu(total)])
    return [row + [""] * (len(HEADINGS) - len(row)) for row in rows]


def cache_note(pipeline: Record) -> str:
    hits, asked = pipeline["cache_hits"], pipeline["cache_hits"] + pipeline["cache_misses"]
    return f"The cache had {hits:,} of {asked:,} rows ({hits / asked:.0%})." if asked else ""


def table(summary: Record) -> str:
    if not summary["pipelines"]:
        return summary["verdict"]
    rows = [list(HEADINGS), *op_rows(summary)]
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = [
        "  ".join(
            cell.ljust(width) if at < 2 else cell.rjust(width) for at, (cell, width) in enumerate(zip(row, widths))
        )
        for row in rows
    ]
    for one in summary["pipelines"]:
        name = f"Pipeline {one['number']}: " * (len(summary["pipelines"]) > 1)
        taken = f"{one['rows']:,} {one['unit']} in {one['seconds']:.2f} s"
        waited = f"of which the trainer waited {one['wait_seconds']:.2f} s"
        lines += ["", f"{name}{taken}, {waited}. {cache_note(one)}", one["verdict"]]
    return "\n".join(line.rstrip() for line in lines)
