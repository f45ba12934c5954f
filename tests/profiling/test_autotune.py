"""What autotuning changes, and what it must not. The rates that it reaches are checked by benchmarks/profiling.py."""

import itertools
import json
import os
import threading
import time
from pathlib import Path

import pytest
from planted import sleeper
from support import digests, firsts, numbers

import feedline as ds
from feedline import vision
from feedline.common.limits import usable_cores


@pytest.fixture(autouse=True)
def tuning(fresh_settings, tmp_path):
    ds.config.set_enable_autotune(True, str(tmp_path / "tuned"))
    ds.config.set_autotune_interval(4)
    yield
    ds.config.set_enable_autotune(False)


def found(tmp_path):
    return json.loads((tmp_path / "tuned_0.json").read_text())["pipelines"][-1]


def workers(tmp_path):
    return found(tmp_path)["stages"][-1]["num_parallel_workers"]


def read_until(rows, done):
    seen = []
    while not done(seen):
        seen.append(next(rows))
    return seen


def test_waiting_code_gets_threads_in_this_process_and_the_next_run_starts_with_them(tmp_path):
    threads = set()

    def fetch(x):
        threads.add(threading.get_ident())
        time.sleep(0.01)
        return x, os.getpid(), ds.rng().random()

    def build():
        return numbers(10**5).map(fetch, "x", ["x", "pid", "draw"], num_parallel_workers=2).batch(2)

    with iter(build()) as rows:
        seen = read_until(rows, lambda seen: len(threads) > 4)
    assert workers(tmp_path) > 4 and {row[1][0] for row in seen} == {os.getpid()}
    with iter(build()) as rows:
        next(rows)
        assert max(stage.replicas for stage in rows._reader.run.snapshot().stages) > 4
    ds.config.set_enable_autotune(False)
    assert digests(itertools.islice(build(), len(seen))) == digests(seen)


@pytest.mark.skipif(usable_cores() < 2, reason="needs two cores")
def test_built_in_ops_grow_to_the_cores_and_give_the_same_batches(photos, tmp_path, host):
    def build():
        ds.config.set_num_parallel_workers(1)
        chain = [vision.Decode(), vision.Resize(900), vision.RandomResizedCrop(16)]
        return ds.ImageFolderDataset(photos, shuffle=True).map(chain, "image").batch(6).repeat()

    with iter(build()) as rows:
        seen = read_until(rows, lambda seen: seen and workers(tmp_path) > 1)
        seen += itertools.islice(rows, 8)
    assert workers(tmp_path) == usable_cores()
    ds.config.set_enable_autotune(False)
    assert digests(itertools.islice(build(), len(seen))) == digests(seen)


def test_code_with_one_worker_may_keep_state_and_is_left_alone(tmp_path):
    counter, nap = itertools.count(), sleeper(0.01, "nap")
    assert firsts(numbers(100).map(lambda x: next(counter) + 0 * nap(x))) == list(range(100))
    assert workers(tmp_path) == 1


def test_prefetch_grows_for_a_trainer_that_takes_rows_in_bursts(tmp_path):
    ds.config.set_prefetch_size(1)
    with iter(numbers(10**5).map(sleeper(0.005, "nap"))) as rows:
        while next(rows) and found(tmp_path)["prefetch_size"] == 1:
            time.sleep(0.3)
            list(itertools.islice(rows, 40))
    stored = json.loads((Path(__file__).parents[1] / "data" / "profile-v1" / "autotune_0.json").read_text())
    written = json.loads((tmp_path / "tuned_0.json").read_text())
    assert written["version"] == stored["version"] and found(tmp_path).keys() == stored["pipelines"][0].keys()
    assert found(tmp_path)["prefetch_size"] > 1


def test_a_missing_folder_is_refused(tmp_path):
    with pytest.raises(RuntimeError, match="does not exist"):
        ds.config.set_enable_autotune(True, str(tmp_path / "missing" / "tuned"))
    assert not ds.config.get_enable_autotune()
