"""The verdict on planted bottlenecks. How near its predictions come is checked by benchmarks/profiling.py."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from planted import burner, sleeper
from support import numbers, write_photos

import feedline as ds
from feedline import vision
from feedline.common import limits


@pytest.fixture(autouse=True)
def inline_on_four_cores(monkeypatch):
    ds.config.set_executor("inline")
    monkeypatch.setattr(limits, "usable_cores", lambda: 4)


def profiled(dataset, step=0.0):
    with ds.profile() as profile:
        for _ in dataset:
            time.sleep(step)
    assert profile.summary()["verdict"] in str(profile)
    return profile.summary()


def test_slow_storage(photos):
    def read(path):
        time.sleep(0.02)
        return Path(path).read_bytes()

    summary = profiled(ds.ImageFolderDataset(photos, decrypt=read).map(vision.Decode()))
    assert (summary["bottleneck"], summary["cause"]) == ("ImageFolderDataset", "io")
    assert summary["change"]["num_parallel_workers"] > 1 and summary["expected_rate"] > summary["rate"]


@pytest.mark.parametrize("after_user_code", [False, True])
def test_decoding_and_where_a_cache_would_do(tmp_path, monkeypatch, after_user_code):
    monkeypatch.setattr(limits, "usable_cores", lambda: 1)
    photos = ds.ImageFolderDataset(write_photos(tmp_path, 3, size=(600, 800)), num_parallel_workers=1)
    photos = photos.map(sleeper(0, "user_code")) if after_user_code else photos
    summary = profiled(photos.map([vision.Decode(), vision.Resize(32)], num_parallel_workers=1).repeat(40).batch(4))
    assert (summary["bottleneck"], summary["cause"]) == ("map(fused[Decode+Resize])", "cpu")
    assert ("cache=" in summary["verdict"]) != after_user_code


@pytest.mark.parametrize(("threads", "cause"), [(1, "cpu"), (3, "gil")])
def test_python_map(threads, cause):
    dataset = numbers(200).map(burner(0.004, "augment"), num_parallel_workers=threads).batch(5)
    summary = profiled(dataset)
    assert (summary["bottleneck"], summary["cause"]) == ("map(augment)", cause)
    assert "test_verdict.py" in summary["verdict"]


def test_a_function_that_waits_for_the_gil_is_not_blamed_for_it():
    summary = profiled(numbers(200).map(burner(0.004, "hog")).map(sleeper(0.001, "nap")).batch(5))
    assert summary["bottleneck"] == "map(hog)"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells how long a thread waited for a core")
def test_no_more_workers_are_advised_on_a_full_machine(tmp_path):
    """Two other programs share the one core that it may use, while feedline is told that there are four."""
    photos = ds.ImageFolderDataset(write_photos(tmp_path, 3, size=(600, 800)), num_parallel_workers=1)
    dataset = photos.map([vision.Decode(), vision.GaussianBlur(9)], num_parallel_workers=1).repeat(15)
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    rivals = [subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]) for _ in range(2)]
    try:
        summary = profiled(dataset)
    finally:
        os.sched_setaffinity(0, cores)
        for rival in rivals:
            rival.kill()
            rival.wait()
    fused = next(op for op in summary["ops"] if "fused" in op["name"])
    assert fused["queued_seconds"] > fused["cpu_seconds"] / 2 and not summary["change"]
    assert "waited for a core" in summary["verdict"]


def test_serial_generator():
    def slow_rows():
        return map(sleeper(0.005, "wait"), range(100))

    summary = profiled(ds.GeneratorDataset(slow_rows, "x").map(burner(0.0002, "light")).batch(5))
    assert summary["bottleneck"] == "GeneratorDataset(slow_rows)" and "__getitem__" in summary["verdict"]


def test_slow_trainer():
    summary = profiled(numbers(60).map(burner(0.0005, "light")).batch(3), step=0.04)
    assert summary["bottleneck"] == "consumer" and summary["rate"] <= 27 and summary["expected_rate"] >= summary["rate"]


def test_no_pipeline():
    with ds.profile() as profile:
        pass
    assert profile.summary()["bottleneck"] is None and str(profile).startswith("No pipeline ran")
