"""Checks the profiler and autotuning against planted truths. Run it on an idle machine.

python benchmarks/profiling.py attribution|verdicts|overhead|autotune [CASE ...] [--data PHOTOS]
"""

import argparse
import itertools
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
from harness import CORES
from jobs.images import EPOCH, MEAN, STD, link_photos

import feedline as ds
from feedline import vision
from feedline.profiling.recorder import Recorder


def burn(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


def burn_1ms(x):
    burn(0.001)
    return x


def burn_4ms(x):
    burn(0.004)
    return x


def sleep_2ms(x):
    time.sleep(0.002)
    return x


def slow_read(path):
    time.sleep(0.02)
    return Path(path).read_bytes()


def made_in_order():
    return map(burn_4ms, itertools.count())


class MadeByIndex:
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        return burn_4ms(index)


def numbers(count=10**6):
    return ds.NumpySlicesDataset({"x": np.arange(count)}, shuffle=False)


def images(folder, source=None, decode=None, **options):
    chain = [vision.RandomResizedCrop(224), vision.RandomHorizontalFlip(), vision.Normalize(MEAN, STD)]
    rows = ds.ImageFolderDataset(folder, shuffle=True, **(source or {}))
    rows = rows.map(vision.Decode(), "image", **options, **(decode or {}))
    return rows.map([*chain, vision.HWC2CHW()], "image", **options).batch(64)


def read(batches, seconds, step=0.0):
    """Batches per second, for a trainer whose step takes `step` seconds."""
    count, began = 0, time.perf_counter()
    while (took := time.perf_counter() - began) < seconds:
        next(batches)
        count += 1
        if step:
            time.sleep(step)
    return count / took


def running(dataset, warm_up, step=0.0):
    batches = dataset.repeat().create_tuple_iterator(output_numpy=True)
    next(batches)
    read(batches, warm_up, step)
    return batches


def rate(dataset, seconds, warm_up=1.0):
    with running(dataset, warm_up) as batches:
        return read(batches, seconds)


def start_ray():
    """So that no case pays for the start of Ray and its workers."""
    rate(numbers().map(burn_1ms, python_multiprocessing=True), 0.1, 1.5)


def tree_cpu():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def attribution(work, cases, seconds):
    """Functions that burn 1 ms and 4 ms and one that sleeps 2 ms; and the sum against psutil."""
    rows, functions = 400, [burn_1ms, burn_4ms, sleep_2ms]
    for case in cases or ("thread", "fused", "unfused"):
        ds.config.set_fusion(case != "unfused")
        dataset = numbers(rows)
        for operations in functions if case == "unfused" else [functions]:
            dataset = dataset.map(operations, python_multiprocessing=case != "thread")
        before = tree_cpu()
        with ds.profile() as profile:
            for _ in dataset.batch(10):
                pass
        total, summary = tree_cpu() - before, profile.summary()
        ops = {op["name"]: op for op in summary["ops"]}
        each = [1e3 * ops[f"map({function.__name__})"]["cpu_seconds"] / rows for function in functions]
        asleep = 1e3 * ops["map(sleep_2ms)"]["asleep_seconds"] / rows
        accounted = sum(op["cpu_seconds"] for op in summary["ops"]) + summary["overhead"]["cpu_seconds"]
        print(
            f"{case}: CPU ms per row {each[0]:.3f}, {each[1]:.3f}, {each[2]:.3f}; asleep {asleep:.3f}; "
            f"ops and overhead {accounted:.2f} s, psutil {total:.2f} s"
        )


def verdicts(work, cases, seconds):
    """Each case plants a bottleneck, profiles it, takes the advice and measures again."""
    photos, few = work / "photos", work / "few"
    planted = {  # the pipeline as planted, and with the advice taken; the trainer's step
        "storage": (
            lambda: images(photos, {"decrypt": slow_read}),
            lambda change: images(photos, {"decrypt": slow_read, **change}),
            0.0,
        ),
        "decoding": (
            lambda: images(photos, {"num_parallel_workers": 1}, num_parallel_workers=1),
            lambda change: images(photos, {"num_parallel_workers": 1}, **change),
            0.0,
        ),
        "cache": (lambda: images(few), lambda change: images(few, decode={"cache": ds.DatasetCache(1)}), 0.0),
        "map": (
            lambda: numbers().map(burn_4ms).batch(16),
            lambda change: numbers().map(burn_4ms, **change).batch(16),
            0.0,
        ),
        "generator": (
            lambda: ds.GeneratorDataset(made_in_order, "x").batch(16),
            lambda change: ds.GeneratorDataset(MadeByIndex(), "x", **change).batch(16),
            0.0,
        ),
        "trainer": (lambda: images(photos), lambda change: images(photos), 0.1),
    }
    start_ray()
    for case in cases or planted:
        before, after, step = planted[case]
        with running(before(), 1.5, step) as batches, ds.profile() as profile:
            read(batches, seconds, step)
        summary = profile.summary()
        reached = rate(after(summary["change"]), seconds, 1.5)
        error = summary["expected_rate"] / reached - 1
        print(f"{case}: {summary['verdict']}\n  reached {reached:.1f}/s; the prediction was off by {error:+.0%}")


def overhead(work, cases, seconds):
    """The image job: the CPU of the profiler's own code, and the rate with and without it."""
    start_ray()
    for case in cases or ("cpu", "rate"):
        {"cpu": overhead_cpu, "rate": overhead_rate}[case](work, seconds)


def overhead_cpu(work, seconds):
    """Unlike a rate, this does not drift with the machine. It leaves out the workers' reading of their clocks."""
    spent = []

    def clocked(method):
        def call(*args):
            began = time.thread_time()
            method(*args)
            spent.append(time.thread_time() - began)

        return call

    methods = {name: clocked(getattr(Recorder, name)) for name in ("task_done", "consumed", "ticked", "_loop")}
    clocks = mock.patch.multiple(Recorder, **methods)
    with running(images(work / "photos"), 1.0) as batches, clocks, ds.profile() as profile:
        read(batches, 2 * seconds)
    print(f"the profiler's share of all CPU: {sum(spent) / profile.summary()['cpu_seconds']:.2%}")


def overhead_rate(work, seconds):
    """Turns of 1.1 s, with and without a profile, in the order on, off, off, on."""
    ratios = []
    with running(images(work / "photos"), 1.0) as batches:

        def turn(profiled):
            profile = ds.profile().start() if profiled else None
            read(batches, 0.15)  # for the tasks that were under way
            result = read(batches, 1.1)
            if profile is not None:
                profile.stop()
            return result

        for _ in range(max(2, round(2 * seconds))):
            first, second, third, fourth = map(turn, (True, False, False, True))
            ratios += [first / second, fourth / third]
    error = statistics.stdev(ratios) / len(ratios) ** 0.5
    print(f"profiled rate / plain rate: {statistics.mean(ratios):.3f} +- {error:.3f} over {len(ratios)} pairs")


def autotune(work, cases, seconds):
    """A badly set pipeline, the same after 4 s of autotuning, and the best of some settings by hand."""
    photos = work / "photos"
    pipelines = {  # by the number of workers; the bad number, and those to try by hand
        "images": (lambda n: images(photos, {"num_parallel_workers": n}, num_parallel_workers=n), 1, [CORES]),
        "storage": (lambda n: images(photos, {"decrypt": slow_read, "num_parallel_workers": n}), 2, [16, 32, 64]),
    }
    start_ray()
    for case in cases or pipelines:
        build, bad, by_hand = pipelines[case]
        ds.config.set_prefetch_size(1)
        plain = rate(build(bad), seconds / 2)
        ds.config.set_enable_autotune(True)
        tuned = rate(build(bad), seconds, 4.0)
        ds.config.set_enable_autotune(False)
        ds.config.set_prefetch_size(16)
        best = max(rate(build(workers), seconds) for workers in by_hand)
        print(f"{case}: badly set {plain:.1f}/s, autotuned {tuned:.1f}/s, by hand {best:.1f}/s: {tuned / best:.0%}")


def main():
    checks = {check.__name__: check for check in (attribution, verdicts, overhead, autotune)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--data", type=Path, help="photographs in class folders")
    parser.add_argument("--seconds", type=float, default=3.0, help="the length of each measurement")
    arguments = parser.parse_args()
    if arguments.data is None and arguments.check != "attribution":
        parser.error(f"{arguments.check} needs --data")
    with tempfile.TemporaryDirectory() as work:
        if arguments.data is not None:
            link_photos(Path(work, "photos"), arguments.data.resolve(), EPOCH)
            link_photos(Path(work, "few"), arguments.data.resolve(), 640)
        checks[arguments.check](Path(work), arguments.cases, arguments.seconds)


if __name__ == "__main__":
    main()
