"""Run a job's loaders in alternating rounds, each in a new process and an environment of its own.

python benchmarks/run.py images --data FOLDER
"""

import argparse
import contextlib
import importlib
import json
import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from environments import python_of
from harness import CORES, loaders

HERE = Path(__file__).resolve().parent


def over_tree(root, measure):
    total = 0
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            total += measure(process)
    return total


def cpu_seconds(process):
    return sum(process.cpu_times()[:4])


def memory(process):
    """Shared pages count once: each process has its share of them."""
    info = process.memory_full_info()
    return getattr(info, "pss", info.uss)


def measure(job, name, environment, work, options):
    reader, writer = os.pipe()
    arguments = [job, name, work, options.warm_up, options.seconds, writer]
    command = [python_of(environment), HERE / "harness.py", *map(str, arguments)]
    with tempfile.TemporaryFile() as log, os.fdopen(reader, "rb", buffering=0) as channel:
        began = time.perf_counter()
        child = psutil.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, pass_fds=[writer])
        os.close(writer)

        def expect(word):
            line = channel.readline().decode().split()
            if line[:1] != [word]:
                log.seek(0)
                raise SystemExit(
                    f"{name} failed with status {child.wait()}:\n{log.read().decode(errors='replace')[-3000:]}"
                )
            return line[1:]

        def peak_until_a_report():
            peak = 0
            while not select.select([channel], [], [], 0.5)[0]:
                peak = max(peak, over_tree(child, memory))
            return peak

        expect("first")
        first, peak = time.perf_counter() - began, peak_until_a_report()
        expect("start")
        cpu = over_tree(child, cpu_seconds)
        if not options.warm_up:  # reading memory takes CPU, so it is read while timing only if there is no other time
            peak = peak_until_a_report()
        rows, seconds = map(float, expect("stop"))
        cpu = over_tree(child, cpu_seconds) - cpu
        peak = max(peak, over_tree(child, memory))
        started = [child, *child.children(recursive=True)]
        child.stdin.close()
        for process in psutil.wait_procs(started, timeout=4)[1]:
            process.kill()
    return {"rate": rows / seconds, "cpu": cpu / rows, "first": first, "memory": peak}


def table(results, environments):
    ours = [name for name in results if environments[name] == "feedline" or name.startswith("feedline")]
    best = max((result["rate"] for name, result in results.items() if name not in ours), default=0)
    lines = [
        "| loader | rows/s | against the best peer | slowest round | CPU µs per row | first batch, s | peak MiB |",
        "|---" * 7 + "|",
    ]
    for name, one in sorted(results.items(), key=lambda item: -item[1]["rate"]):
        ratio = f"{one['rate'] / best:.2f}" if best else ""
        cells = f"{one['rate']:,.0f} | {ratio} | {one['slowest']:,.0f} | {one['cpu'] * 1e6:,.1f} | {one['first']:.1f}"
        lines.append(f"| {name} | {cells} | {one['memory'] >> 20:,} |")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=sorted(path.stem for path in (HERE / "jobs").glob("[a-z]*.py")))
    parser.add_argument("--data", type=Path, help="as the job says, or photographs in class folders; optional")
    parser.add_argument("--only", help="comma-separated loaders")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--warm-up", type=float, default=5, help="seconds after the first batch that are not timed")
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--json", type=Path, help="also write the medians to this file")
    options = parser.parse_args()
    job = importlib.import_module(f"jobs.{options.job}")
    if getattr(job, "RUNS_ONCE", False):
        options.warm_up, options.seconds = 0, 0.001
    environments = {name: function.environment for name, function in loaders(job).items()}
    chosen = options.only.split(",") if options.only else list(environments)
    runs = {name: [] for name in chosen}
    with tempfile.TemporaryDirectory(prefix="feedline-bench-") as folder:
        work = Path(folder)
        if options.data is None and hasattr(job, "default_data"):
            options.data = job.default_data()
        if options.data is None:
            sys.path.append(str(HERE.parent / "examples"))
            options.data = importlib.import_module("made_up").write_photos(work / "made-up")
        job.prepare(work, options.data.resolve())
        for turn in range(options.rounds):
            for name in chosen:
                runs[name].append(measure(options.job, name, environments[name], work, options))
                if hasattr(job, "check"):
                    job.check(work, name)
                print(f"round {turn + 1}: {name}: {runs[name][-1]['rate']:,.0f} rows/s", file=sys.stderr)
    medians = {name: {key: statistics.median(run[key] for run in all) for key in all[0]} for name, all in runs.items()}
    for name, result in medians.items():
        result.update(memory=int(result["memory"]), slowest=min(run["rate"] for run in runs[name]))
    print(f"\n{options.job}: {CORES} cores, medians of {options.rounds} rounds\n\n{table(medians, environments)}")
    if options.json:
        options.json.write_text(json.dumps(medians, indent=1) + "\n")


if __name__ == "__main__":
    main()
