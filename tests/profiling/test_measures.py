"""What a profile counts. CPU is checked against functions that watch their own thread's clock, so load is no matter."""

import json
import os
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from planted import burner, sleeper
from support import MEAN, STD, digests, numbers, run_script, streamed, use
from test_contract import PIPELINES

import feedline as ds
from feedline import vision
from feedline.actors.scheduler import watch
from feedline.ops import meter
from feedline.profiling import recorder
from feedline.profiling.sampler import NodeSampler


def profiled(dataset):
    with ds.profile() as profile:
        for _ in dataset:
            pass
    return profile.summary()


def by_name(summary):
    return {op["name"]: op for op in summary["ops"]}


def tree_cpu():
    return sum(sum(one.cpu_times()[:4]) for one in [psutil.Process(), *psutil.Process().children(recursive=True)])


@pytest.mark.parametrize("place", ["thread", "fused", "unfused"])
def test_each_function_gets_its_own_cpu(place):
    use({"thread": "inline", "fused": "processes", "unfused": "ray"}[place], fusion=place != "unfused", workers=1)
    functions, dataset = [burner(0.001, "light"), burner(0.004, "heavy"), sleeper(0.002, "nap")], numbers(100)
    for operations in functions if place == "unfused" else [functions]:
        dataset = dataset.map(operations, python_multiprocessing=True)
    summary = profiled(dataset.batch(10))
    light, heavy, nap = (by_name(summary)[f"map({name})"] for name in ("light", "heavy", "nap"))
    assert light["cpu_seconds"] == pytest.approx(0.1, rel=0.05)
    assert heavy["cpu_seconds"] == pytest.approx(0.4, rel=0.05)
    assert nap["cpu_seconds"] < 0.05 and nap["wall_seconds"] >= 0.2 and nap["asleep_seconds"] >= 0.15
    assert heavy["user_seconds"] + heavy["system_seconds"] == pytest.approx(heavy["cpu_seconds"])
    assert [op["rows"] for op in (light, heavy, nap)] == [100] * 3
    assert heavy["runs_on"] == ("thread" if place == "thread" else "actor")
    assert json.loads(json.dumps(summary)) == summary


def test_ops_and_overhead_add_up_to_the_process_tree_with_its_children():
    ds.config.set_monitor_sampling_interval(50)

    def spawn(x):
        subprocess.run([sys.executable, "-c", "import time\nwhile time.process_time() < 0.3: pass"], check=True)
        return x

    dataset = numbers(3).map(spawn).map(burner(0.05, "work"))
    with ds.profile() as profile:
        before = tree_cpu()
        list(dataset)
        total = tree_cpu() - before
    summary = profile.summary()
    assert summary["overhead"]["cpu_seconds"] >= 0.85
    assert sum(op["cpu_seconds"] for op in [*summary["ops"], summary["overhead"]]) == pytest.approx(total, rel=0.1)


def test_a_child_that_ends_with_its_parent_is_not_counted_again():
    """As workers end with their fork server."""
    burn = "import time\nwhile time.process_time() < 1: pass\nprint(flush=True); input()"
    middle = [sys.executable, "-c", f"import subprocess, sys; subprocess.run([sys.executable, '-c', {burn!r}])"]
    with subprocess.Popen(middle, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        (sampler := NodeSampler(own_tree=True)).sample({})
        child.communicate(b"\n")
    (trainer,) = (use for use in sampler.sample({}).processes if use.role == "trainer")
    assert trainer.user + trainer.system < 0.5


@pytest.mark.parametrize("epochs", [1, 3])
def test_workers_that_end_between_two_samples_keep_their_cpu(epochs):
    use("processes", workers=1)
    ds.config.set_monitor_sampling_interval(600_000)
    work = burner(0.01, "work")
    dataset = numbers(20).map(lambda x: (work(x), os.getpid())[1], python_multiprocessing=True)
    with ds.profile() as profile:
        loader = dataset.create_tuple_iterator(num_epochs=epochs, output_numpy=True)
        pids = {int(pid) for _ in range(epochs) for (pid,) in loader}
        while any(map(psutil.pid_exists, pids)):
            time.sleep(0.01)
    workers = [one for one in profile.summary()["nodes"][0]["processes"] if one["role"] == "worker"]
    assert {one["pid"] for one in workers} == pids and len(pids) == epochs
    assert all(one["user"] + one["system"] >= 0.17 for one in workers)


@pytest.mark.parametrize("name", PIPELINES)
def test_every_kind_of_op_is_profiled_and_gives_the_same_batches(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    ds.config.set_executor("inline")
    with ds.profile() as profile:
        batches = digests(PIPELINES[name]())
    assert batches == digests(PIPELINES[name]())
    summary = profile.summary()
    assert summary["pipelines"][0]["rows"] == len(batches)
    assert summary["bottleneck"] in {"consumer", *by_name(summary)} and "overhead" in profile._repr_html_()


def test_two_lambdas_of_one_map_are_told_apart():
    light, heavy = burner(0.001, "light"), burner(0.003, "heavy")
    ops = by_name(profiled(numbers(40).map([lambda x: light(x), lambda x: heavy(x)])))
    assert ops["map(<lambda>)"]["cpu_seconds"] == pytest.approx(0.04, rel=0.1)
    assert ops["map(<lambda>) #2"]["cpu_seconds"] == pytest.approx(0.12, rel=0.1)


def test_rows_and_bytes_in_and_out():
    def widen(x):
        return np.full(1000, x, np.float32)

    def even(x):
        return x[0] % 2 == 0

    summary = profiled(streamed(60).map(widen).filter(even).batch(10))
    ops = by_name(summary)
    assert (ops["filter(even)"]["rows_in"], ops["filter(even)"]["rows_out"]) == (60, 30)
    assert ops["map(widen)"]["bytes_out"] - ops["map(widen)"]["bytes_in"] == 60 * (4000 - 8)
    assert ops["filter(even)"]["bytes_out"] * 2 == ops["filter(even)"]["bytes_in"]
    assert (summary["pipelines"][0]["rows"], summary["pipelines"][0]["unit"]) == (3, "batches")


def test_phases_of_a_fused_kernel(photos):
    chain = [vision.Decode(), vision.Resize((300, 300)), vision.Normalize(MEAN, STD)]
    ops = by_name(profiled(ds.ImageFolderDataset(photos).map(chain, "image").batch(4)))
    fused = ops["map(fused[Decode+Resize])"]
    assert fused["phases"].keys() == {"decode", "resize", "edit"} and min(fused["phases"].values()) > 0
    assert sum(fused["phases"].values()) == pytest.approx(fused["cpu_seconds"])
    assert ops["copy(batch+Normalize)"]["rows"] == 6


def test_slowest_row_is_named_by_its_file(photos):
    def read(path):
        time.sleep(0.3 * path.endswith("007.jpg"))
        return b"x"

    slowest = profiled(ds.ImageFolderDataset(photos, decrypt=read))["pipelines"][0]["slowest_rows"][0]
    assert str(photos / "class1" / "007.jpg") in slowest["row"] and slowest["seconds"] >= 0.3


def test_stages_before_the_bottleneck_are_blocked_and_those_after_it_starved():
    before, slow, after = sleeper(0, "before"), sleeper(0.02, "slow"), sleeper(0, "after")
    ops = by_name(profiled(numbers(50).map(before).map(slow).map(after)))
    assert ops["map(before)"]["blocked_seconds"] > ops["map(before)"]["starved_seconds"]
    assert ops["map(after)"]["starved_seconds"] > ops["map(after)"]["blocked_seconds"]


def test_start_and_stop_in_the_middle_of_a_run():
    ds.config.set_prefetch_size(2)
    rows, profile = iter(numbers(1000).map(sleeper(0.01, "nap"))), ds.profile()
    seen = [next(rows)[0].item() for _ in range(10)]
    profile.start()
    with pytest.raises(RuntimeError, match="running already"):
        profile.start()
    seen += [next(rows)[0].item() for _ in range(40)]
    assert profile.summary()["ops"]
    profile.stop()
    stopped = profile.summary()
    seen += [next(rows)[0].item() for _ in range(10)]
    assert seen == list(range(60)) and profile.summary() == stopped
    assert 25 <= by_name(stopped)["map(nap)"]["rows"] <= 55


def test_epochs_add_up_and_hidden_runs_are_left_out():
    train, other = streamed(20).map(sleeper(0, "nap")), numbers(5)
    with ds.profile() as profile:
        train.get_dataset_size(), train.output_shapes()
        list(train), list(train), list(other)
    assert [one["rows"] for one in profile.summary()["pipelines"]] == [40, 5]
    assert by_name(profile.summary())["map(nap)"]["rows"] == 40


def test_a_worker_may_die(tmp_path):
    use("ray", workers=1)

    def fragile(x):
        if x == 20 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return x

    summary = profiled(numbers(40).map(fragile, python_multiprocessing=True))
    assert (tmp_path / "died").exists() and by_name(summary)["map(fragile)"]["rows"] == 40
    assert any(one["role"] == "worker" for one in summary["nodes"][0]["processes"])


def test_nothing_is_measured_without_a_profile(monkeypatch):
    monkeypatch.setattr(watch, "observers", [])
    monkeypatch.setattr(meter, "time", None)  # reading a clock would raise
    assert len(list(numbers(9).map(sleeper(0, "nap")).batch(3))) == 3
    with pytest.raises(RuntimeError, match="not started"):
        ds.profile().summary()


def test_a_timeline_of_days_stays_small_and_even():
    timeline = recorder.Timeline()
    for second in range(300_000):
        timeline.add({"time": second})
    times = [sample["time"] for sample in timeline.samples()]
    assert recorder.MOST_SAMPLES / 2 <= len(times) <= recorder.MOST_SAMPLES + 1
    assert (times[0], times[-1]) == (0, 299_999) and len(set(np.diff(times[:-1]))) == 1


def test_pipelines_without_end_stay_bounded():
    with ds.profile() as profile:
        for size in range(1, 40):
            list(numbers(4).batch(size))
    assert len(profile.summary()["pipelines"]) == 16


def test_each_node_of_a_cluster_is_sampled(tmp_path):
    source = """
        import json, time
        import feedline as ds
        from cluster_support import local_cluster
        from planted import burner
        from support import numbers

        with local_cluster([{"num_cpus": 0}, {"num_cpus": 1}]):
            with ds.profile() as profile:
                list(numbers(50).map(burner(0.01, "work"), python_multiprocessing=True))
                while not profile.summary()["nodes"][-1]["host"]:
                    time.sleep(0.1)
        print(json.dumps(profile.summary()))
    """
    env = {**os.environ, "PYTHONPATH": os.path.dirname(os.path.dirname(__file__))}
    summary = json.loads(run_script(source, tmp_path, env=env).stdout.splitlines()[-1])
    here, there = summary["nodes"]
    assert there["id"] and there["memory_total"] == psutil.virtual_memory().total
    assert there["op_cpu"] >= 0.5 > here["op_cpu"]
    workers = [one for node in (here, there) for one in node["processes"] if one["role"] == "worker"]
    assert len(workers) == 1 and workers[0]["user"] + workers[0]["system"] >= 0.45


def test_cache_hits(photos):
    ds.config.set_executor("inline")
    decoded = ds.ImageFolderDataset(photos).map(vision.Decode(), "image", cache=ds.DatasetCache(606))
    with ds.profile() as profile:
        for _ in range(3):
            list(decoded.create_tuple_iterator(num_epochs=1))
    pipeline = profile.summary()["pipelines"][0]
    assert (pipeline["cache_hits"], pipeline["cache_misses"]) == (48, 24) and "had 48 of 72 rows" in str(profile)
    assert by_name(profile.summary())["cache(Decode)"]["rows"] == 24


def test_to_device_counts_the_push_and_only_the_trainers_own_wait():
    with ds.profile() as profile:
        for _ in numbers(40).batch(4).to_device("cpu", "numpy"):
            time.sleep(0.03)
    summary = profile.summary()
    assert by_name(summary)["push"]["rows"] == 10 and summary["pipelines"][0]["push_seconds"] > 0
    assert summary["bottleneck"] == "consumer"


def test_a_server_and_its_rank():
    with (
        ds.profile() as profile,
        numbers(60).map(sleeper(0.02, "nap")).batch(4).serve("profiled", 1),
        ds.connect("profiled", 0).to_device("cpu", "numpy") as loader,
    ):
        assert len(list(loader)) == 15
    server, rank = profile.summary()["pipelines"]
    assert server["rows"] >= 15 and by_name(profile.summary())["map(nap)"]["rows"] >= 60
    assert rank["rows"] == 15 and rank["wait_seconds"] > 0 and rank["push_seconds"] > 0
    assert "connect(profiled)" in profile._repr_html_()
