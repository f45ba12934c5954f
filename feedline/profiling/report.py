"""The report: one HTML page with no script and nothing to fetch."""

import importlib.util
import time
from collections.abc import Iterable, Sequence
from html import escape
from importlib import resources
from pathlib import Path

from feedline.profiling import files
from feedline.profiling.graph import graph, size
from feedline.profiling.outline import Record
from feedline.profiling.summary import HEADINGS, cache_note, op_rows, summarize
from feedline.profiling.verdict import figure

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_MOST_PROCESSES = 24
_MOST_SLOW_ROWS = 15


def _table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]], texts: int, note: str = "") -> str:
    """The first `texts` columns are words, and the rest are numbers."""

    def line(tag: str, cells: Sequence[object]) -> str:
        shown = (f"<{tag}{' class=text' * (at < texts)}>{escape(str(cell))}</{tag}>" for at, cell in enumerate(cells))
        return f"<tr>{''.join(shown)}</tr>"

    if not (body := "".join(line("td", row) for row in rows)):
        return ""
    table = f'<div class="table"><table>{line("th", headings)}{body}</table></div>'
    return f"<h2>{title}</h2>{table}" + f'<p class="note">{note}</p>' * bool(note)


def _main(summary: Record) -> Record:
    return max(summary["pipelines"], key=lambda pipeline: pipeline["seconds"])


def _waiting(summary: Record) -> float:
    return _main(summary)["wait_seconds"] / max(_main(summary)["seconds"], 1e-9) if summary["pipelines"] else -1.0


def _ranks(summaries: list[Record]) -> str:
    rows = []
    for summary in (one for one in summaries if one["pipelines"]):
        main = _main(summary)
        names = [summary["rank"], summary["nodes"][0]["host"], main["bottleneck"] or ""]
        times = [f"{main['wait_seconds']:.2f}", f"{_waiting(summary):.0%}", f"{main['push_seconds']:.2f}"]
        rows.append([*names, f"{figure(main['rate'])} {main['unit']}/s", *times])
    return _table("Ranks", ("rank", "host", "bottleneck", "rate", "wait s", "wait", "push to device s"), rows, 3)


def _nodes(nodes: list[Record]) -> str:
    rows, processes = [], []
    for node in nodes:
        name, seconds = f"{node['host']} {node['id']}".strip(), max(node["seconds"], 1e-9)
        capacity = seconds * max(node["cores"], 1)
        loads = [f"{node[key] / capacity:.0%}" for key in ("busy", "iowait")]
        memory = f"{size(node['memory_peak'])} of {size(node['memory_total'])}"
        rows.append(
            [name, node["cores"], f"{node['op_cpu']:.2f}", *loads, f"{node['switches'] / seconds:,.0f}", memory]
        )
        processes += [(name, process) for process in node["processes"]]
    headings = ("node", "cores", "CPU in ops s", "busy", "I/O wait", "switches/s", "peak memory")
    busiest = sorted(processes, key=lambda pair: -pair[1]["user"] - pair[1]["system"])[:_MOST_PROCESSES]
    lines = [
        [name, one["role"], one["name"], one["pid"] or "", *(f"{one[key]:.2f}" for key in ("user", "system", "iowait")),
         f"{one['switches']:,}", size(one["memory_peak"])]
        for name, one in busiest
    ]  # fmt: skip
    columns = ("node", "role", "name", "pid", "user s", "system s", "I/O wait s", "switches", "peak private memory")
    note = "Busy, I/O wait, switches and memory are the whole node's, other programs included."
    return _table("Nodes", headings, rows, 1, note) + _table("Processes", columns, lines, 3)


def _slowest(summary: Record) -> str:
    found = [row for pipeline in summary["pipelines"] for row in pipeline["slowest_rows"]]
    found = sorted(found, key=lambda row: -row["seconds"])[:_MOST_SLOW_ROWS]
    rows = [[row["row"], row["op"], f"{1e3 * row['seconds']:,.1f}"] for row in found]
    return _table("Slowest rows", ("row", "op", "ms"), rows, 2)


def _over_time(record: Record, summary: Record) -> str:
    if importlib.util.find_spec("matplotlib") is None:
        return '<p class="note">For charts, run <code>pip install "feedline[report]"</code> and report again.</p>'
    from feedline.profiling.charts import charts

    return f'<div class="charts">{charts(record, summary)}</div>'


def _sections(record: Record, summary: Record, summaries: list[Record]) -> list[str]:
    if not summary["pipelines"]:
        return [f'<p class="verdict">{escape(summary["verdict"])}</p>']
    several, verdicts, graphs = len(summary["pipelines"]) > 1, [], []
    for pipeline, figures in sorted(zip(record["pipelines"], summary["pipelines"]), key=lambda two: -two[1]["seconds"]):
        name = f"Pipeline {pipeline['number']:d}" if several else "Pipeline"
        verdicts.append(f'<p class="verdict">{f"{name}: " * several}{escape(figures["verdict"])}</p>')
        graphs.append(f"<h2>{name}</h2>{graph(pipeline, summary)}<p class=note>{cache_note(figures)}</p>")
    note = (
        "Starved is idle for want of input, and blocked is idle because later stages have enough; both are per "
        "replica. Overhead is the processes' CPU outside ops: the trainer, the scheduler, moving rows and starting up."
    )
    ops = _table("Ops", HEADINGS, op_rows(summary), 2, note)
    over_time = "<h2>Over time</h2>" + _over_time(record, summary)
    return [*verdicts, *graphs, over_time, ops, _ranks(summaries), _nodes(summary["nodes"]), _slowest(summary)]


def page(records: list[Record]) -> str:
    """The page shows the rank that waited most, since the others wait for it, and lists them all."""
    summaries = [summarize(record) for record in records]
    record, summary = max(zip(records, summaries), key=lambda pair: _waiting(pair[1]))
    started = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(record["started"]))
    about = f"{started}, {record['seconds']:,.1f} s on {record['nodes'][0]['host']}"
    about += f". Rank {record['rank']}, which waited most of {len(records)}." * (len(records) > 1)
    style = resources.files("feedline.profiling").joinpath("report.css").read_text(encoding="utf-8")
    body = "\n".join(_sections(record, summary, summaries))
    return f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><link rel="icon" href="data:,">
<title>feedline profile</title><style>{style}</style></head>
<body><main><h1>feedline profile</h1><small>{escape(about)}</small>
{body}
</main></body></html>
"""


def write(folder: Path) -> Path:
    """Draw the report of the profile in a folder."""
    try:
        text = page(files.load(folder))
    except (LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"A profile in {folder} is damaged: {error!r}.") from error
    return files.write(folder / files.REPORT, text)
