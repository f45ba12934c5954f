"""Placement, the private Ray, budgets, stalls, dying workers and clean-up."""

import gc
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time

import numpy as np
import psutil
import pytest
from support import MEAN, STD, digests, executors_of, firsts, numbers, run_script, script_environment, streamed, use

import feedline as ds
from feedline import vision
from feedline.actors.scheduler import watch


def image_job(root):
    chain = [vision.Decode(), vision.RandomResizedCrop(32), vision.RandomHorizontalFlip()]
    return ds.ImageFolderDataset(root).map([*chain, vision.Normalize(MEAN, STD), vision.HWC2CHW()]).batch(4)


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def test_explain(photos):
    assert "Ray" not in image_job(photos).explain()
    use("ray")
    assert image_job(photos).explain().splitlines() == [
        "stage 1: 2 Ray actors",
        "  ImageFolderDataset",
        "  RandomSampler",
        "  map(fused[Decode+RandomResizedCrop+RandomHorizontalFlip]) on image",
        "consumer: the loop that takes the batches",
        "  batch(4)",
        "  Normalize+HWC2CHW on image, fused with the copy",
    ]
    mixed = ds.ImageFolderDataset(photos).map([vision.Decode(), lambda image: image]).explain()
    assert "map(Decode) on image\nstage 2: 1 thread in this process\n  map(<lambda>)" in mixed
    use("ray", fusion=False)
    assert image_job(photos).explain().count("1 Ray actor\n") == 3


def test_without_fusion_each_op_has_an_actor_of_its_own(photos):
    def pid(pids):
        return np.append(pids, os.getpid())

    def build():
        dataset = numbers(4)
        for _ in range(3):
            dataset = dataset.map(pid, num_parallel_workers=1, python_multiprocessing=True)
        return {len(set(row[1:])) for row in firsts(dataset)}

    use("ray")
    assert build() == {1}
    use("ray", fusion=False)
    validation = iter(image_job(photos))
    next(validation)
    assert build() == {3}
    assert len(list(validation)) == 5


def test_more_workers_than_cores(photos):
    use("ray", workers=64)
    assert len(digests(image_job(photos))) == 6


def test_leaving_loops_early_leaves_nothing_behind(photos):
    from feedline.actors.executors.ray import pool

    use("ray")
    dataset = image_job(photos).repeat()
    next(iter(dataset))
    threads, workers = threading.active_count(), len(pool.shared().workers)
    for _ in range(200):
        for _ in dataset:
            break
    gc.collect()
    assert eventually(lambda: not watch.runs and not any(worker.users for worker in pool.shared().workers))
    assert eventually(lambda: threading.active_count() <= threads)
    assert len(pool.shared().workers) <= workers


def test_rows_larger_than_the_budget_still_come(host):
    ds.config.set_memory_budget(1000)
    dataset = streamed(12).map(lambda x: np.full(10_000, x), python_multiprocessing=True).filter(np.any).shuffle(5)
    assert sorted(row[0][0] for row in dataset) == list(range(1, 12))


def test_a_thousand_short_epochs_keep_nothing():
    iterator = streamed(6).shuffle(4).repeat(2).batch(4).create_tuple_iterator(num_epochs=1001)
    assert sum(len(firsts(iterator)) for _ in range(1000)) == 3000
    scheduler = iterator._reader.run._scheduler
    assert sum(len(kept) for router in scheduler.routing.routers for kept, _ in router._per_lap) < 30
    assert len(scheduler._epoch_sizes) < 4


def test_a_slow_row_does_not_idle_the_other_replicas():
    others = threading.Event()

    def work(x):
        time.sleep(0.002)
        if x == 400:
            others.set()
        return others.wait(30) if x == 20 else True

    assert all(firsts(numbers(500).map(work, num_parallel_workers=2)))


@pytest.mark.parametrize("how", [os._exit, sys.exit])
def test_a_worker_that_exits_once_changes_no_batch(tmp_path, how):
    def fragile(x):
        if x == 50 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            how(1)
        return x

    dataset = numbers(99).map(fragile, python_multiprocessing=True).batch(9)
    assert firsts(dataset) == np.arange(99).reshape(-1, 9).tolist()
    assert (tmp_path / "died").exists()


def test_a_row_that_always_kills_its_worker_is_named():
    def fatal(x):
        return os._exit(1) if x == 50 else x

    with pytest.raises(RuntimeError, match=r"fatal \(map at .*worker 3 times on row 50"):
        firsts(numbers(99).map(fatal, python_multiprocessing=True))


def test_a_streams_worker_dies():
    def build():
        lengths = numbers(300, shuffle=True).map(lambda x: np.full(x % 9 + 1, x), python_multiprocessing=True)
        return lengths.bucket_batch_by_length("x", [3, 6], [2, 3, 4])

    expected = digests(build())
    use("ray")
    ds.config.set_prefetch_size(1)
    iterator = iter(build())
    got = digests(next(iterator) for _ in range(3))
    for worker in next(one for stage, one in executors_of(iterator).items() if stage.stateful)._workers._replicas:
        os.kill(worker.pid, signal.SIGKILL)
    assert got + digests(iterator) == expected


def test_a_small_pipeline_needs_no_ray_and_importing_loads_nothing_heavy(tmp_path, photos):
    script = """
        import sys
        import feedline as ds
        assert not {"ray", "torch", "jax", "pyarrow", "matplotlib"} & sys.modules.keys()
        assert len(list(ds.ImageFolderDataset(sys.argv[1], decode=True))) == 24
        assert "ray" not in sys.modules
    """
    run_script(script, tmp_path, photos)


def test_a_large_pipeline_starts_on_threads_and_moves_to_ray(tmp_path):
    script = """
        import sys
        import feedline as ds
        from feedline import vision
        from support import digest, executors_of

        def build():
            return ds.FakeImageDataset(10**6, (64, 64, 3)).map(vision.RandomResizedCrop(8)).batch(100)

        ds.config.set_seed(1)
        iterator = iter(build())
        got = [digest(next(iterator))]
        assert "ray" not in sys.modules
        (executor,) = executors_of(iterator).values()
        while executor._threads.replicas:
            got.append(digest(next(iterator)))
        got += [digest(next(iterator)) for _ in range(60)]
        ds.config.set_executor("inline")
        late = build()
        late.set_init_step(len(got) - 200 if len(got) > 200 else 0)
        assert got[-200:] == [digest(row) for _, row in zip(got[-200:], late)]
    """
    run_script(script, tmp_path)


def test_the_private_ray_is_quiet_closed_and_leaves_the_process_alone(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "mine.py").write_text("def shout(x):\n    print('row', x)\n    return x\n")
    script = """
        import ipaddress, os, signal, sys, time
        import psutil
        import feedline as ds
        sys.path.append("lib")
        import mine

        caught = []
        signal.signal(signal.SIGTERM, lambda *_: caught.append(1))
        before = sys.excepthook, signal.getsignal(signal.SIGINT), {k for k in os.environ if "AUTH" in k}
        assert len(list(ds.NumpySlicesDataset([7]).map(mine.shout, python_multiprocessing=True))) == 1
        assert before == (sys.excepthook, signal.getsignal(signal.SIGINT), {k for k in os.environ if "AUTH" in k})
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.2)
        assert caught
        tree = [psutil.Process(), *psutil.Process().children(recursive=True)]
        assert not any("dashboard.py" in word or "agent.py" in word for p in tree for word in p.cmdline())
        ends = [end.ip for p in tree for link in p.net_connections() for end in (link.laddr, link.raddr) if end]
        assert ends and all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in ends), ends
        assert next(p for p in tree if p.name() == "raylet").environ()["RAY_AUTH_MODE"] == "token"
    """
    done = run_script(script, tmp_path, env={**os.environ, "HOME": str(tmp_path)})
    assert (done.stdout, done.stderr) == ("row 7\n", "")
    assert not (tmp_path / ".ray").exists()


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_nothing_outlives_the_trainer(tmp_path, signal_name):
    script = """
        import signal, time
        import feedline as ds
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs inherit it ignored
        rows = ds.NumpySlicesDataset(list(range(999))).map(lambda x: time.sleep(0.05) or x, python_multiprocessing=True)
        for row in rows:
            print(flush=True)
    """
    shared = set(os.listdir("/dev/shm"))
    command = [sys.executable, "-c", textwrap.dedent(script)]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=script_environment()) as trainer:
        trainer.stdout.readline()
        started = trainer.children(recursive=True)
        raylet = next(process for process in started if process.name() == "raylet")
        folder = next(word for word in raylet.cmdline() if word.startswith("--temp_dir=")).partition("=")[2]
        trainer.send_signal(getattr(signal, signal_name))

        def running(process):
            try:
                return process.status() != psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return False

        assert eventually(lambda: not any(map(running, [trainer, *started])) and not os.path.exists(folder), 10)
    assert not [name for name in set(os.listdir("/dev/shm")) - shared if "plasma" in name]


def test_a_small_dev_shm_gets_one_warning(tmp_path):
    script = """
        import numpy as np
        import feedline as ds
        rows = ds.NumpySlicesDataset(list(range(40))).map(lambda x: np.ones(1 << 20), python_multiprocessing=True)
        print(sum(row[0].sum() for row in rows) // 2**20)
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    small = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=64m none /dev/shm && "$@"',
        "-",
    ]
    if sys.platform != "linux" or subprocess.run([*small, "true"], capture_output=True).returncode:
        pytest.skip("this needs a mount namespace")
    done = subprocess.run([*small, sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert done.stdout == "40.0\n", done.stderr
    assert done.stderr.count("\n") == 1 and "/dev/shm has 64 MiB" in done.stderr
