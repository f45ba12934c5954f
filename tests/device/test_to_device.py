import gc
import json
import os
import signal
import threading
import time

import numpy as np
import pytest
import torch
from support import MEAN, STD, digests, firsts, numbers, run_script, streamed

import feedline as ds
from feedline import vision
from feedline.actors.scheduler import watch
from feedline.ops.meter import CONSUMER


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def on_host(dataset):
    return dataset.to_device("cpu", "numpy")


PIPELINES = {
    "indexed": lambda: numbers(22, shuffle=True).batch(4),
    "filter": lambda: numbers(40, shuffle=True).filter(lambda x: x % 3).shuffle(8).batch(4),
    "stream": lambda: streamed(20).map(lambda x: x + ds.rng().random()).batch(4),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_each_loop_is_the_datasets_next_epoch(name, host):
    plain, loader = PIPELINES[name](), on_host(PIPELINES[name]())
    for _ in range(3):
        expected = firsts(plain)
        assert firsts(loader) == expected
        assert len(loader) == len(expected)


@pytest.mark.parametrize("name", PIPELINES)
def test_a_state_counts_only_what_the_trainer_took(name):
    loader = on_host(PIPELINES[name]())
    seen, states = [], []
    for _ in range(3):
        for (batch,) in loader:
            seen.append(batch.tolist())
            states.append(json.loads(json.dumps(loader.state_dict())))
    for step, state in enumerate(states[: len(loader) + 2], 1):
        for resumed in (on_host(PIPELINES[name]()), PIPELINES[name]().create_tuple_iterator()):
            resumed.load_state_dict(state)
            rest = firsts(resumed)
            assert rest == seen[step : (step // len(loader) + 1) * len(loader)]


def test_a_loop_after_a_break_is_a_whole_new_epoch():
    plain, loader = PIPELINES["indexed"](), on_host(PIPELINES["indexed"]())
    epochs = [firsts(plain) for _ in range(4)]
    assert next(iter(loader))[0].tolist() == epochs[0][0]
    assert firsts(loader) == epochs[1]
    old = iter(loader)
    assert [next(old)[0].tolist() for _ in range(len(loader))] == epochs[2]
    assert firsts(loader) == epochs[3]
    with pytest.raises(ds.OpError, match="another loop"):
        next(old)


def test_new_loaders_follow_on_and_leave_nothing_behind():
    plain, dataset = PIPELINES["indexed"](), PIPELINES["indexed"]()
    for _ in range(3):
        assert firsts(on_host(dataset)) == firsts(plain)
    for _ in range(30):
        next(iter(on_host(dataset)))
    gc.collect()
    until(lambda: not any(thread.name == "feedline-prefetcher" for thread in threading.enumerate()))


def test_initial_step_empty_and_endless_datasets():
    dataset = numbers(10).batch(2)
    dataset.set_init_step(8)
    assert firsts(on_host(dataset)) == [[6, 7], [8, 9]]
    empty = on_host(numbers(3).batch(4, drop_remainder=True))
    assert (firsts(empty), firsts(empty), len(empty)) == ([], [], 0)
    endless = on_host(numbers(2).repeat())
    assert [int(x) for _, (x,) in zip(range(5), endless)] == [0, 1, 0, 1, 0]
    with pytest.raises(TypeError, match="without end"):
        len(endless)


def test_built_in_ops_work_ahead_across_an_epochs_end():
    loader = on_host(ds.FakeImageDataset(4, (2, 2, 3)).batch(2))
    loop = iter(loader)
    next(loop), next(loop)
    uploaded = loader._feed.uploader._ready
    until(lambda: any(item.batch is not None for item in list(uploaded)))
    assert (loader.state_dict()["epoch"], loader.state_dict()["position"]) == (1, 0)


def test_an_error_comes_after_the_good_batches_and_the_next_loop_tries_again():
    broken = {5}
    loader = on_host(numbers(8).map(lambda x: 1 // 0 if int(x) in broken else x).batch(2))
    seen = []
    with pytest.raises(ds.OpError, match=r"row 5.*ZeroDivisionError"):
        seen.extend(batch.tolist() for (batch,) in loader)
    broken.clear()
    assert seen + firsts(loader) == [[0, 1], [2, 3], [4, 5], [6, 7]]


def test_a_foreign_state_is_refused_and_loses_nothing():
    loader = on_host(numbers(6).batch(2))
    loop = iter(loader)
    next(loop)
    for state in (on_host(numbers(7).batch(2)).state_dict(), {"epoch": 1}):
        with pytest.raises(ValueError, match="state"):
            loader.load_state_dict(state)
    assert firsts(loop) == [[2, 3], [4, 5]]


def test_sync_wait_holds_the_loader_back():
    offset = [0]
    dataset = numbers(6).sync_wait("step", callback=lambda n: offset.append(n)).map(lambda x: x + offset[-1]).batch(2)
    seen = []
    for step, (batch,) in enumerate(on_host(dataset), 1):
        seen.append(batch.tolist())
        dataset.sync_update("step", data=100 * step)
    assert seen == [[0, 1], [102, 103], [204, 205]]


def mixed():
    def source():
        for i in range(4):
            yield np.full((2, 3), i, np.float16), i, f"row {i}", {"flag": i > 1, "who": {i}}, np.datetime64(i, "D")

    return ds.GeneratorDataset(source, ["half", "int", "text", "dict", "day"]).batch(2)


@pytest.mark.parametrize("framework", ["torch", "jax", "numpy"])
def test_numbers_go_to_the_framework_and_the_rest_stays_on_the_host(framework):
    kind = (
        pytest.importorskip("jax").Array if framework == "jax" else {"torch": torch.Tensor}.get(framework, np.ndarray)
    )
    half, whole, text, inner, day = list(mixed().to_device("cpu", framework))[1]
    assert all(isinstance(value, kind) for value in (half, whole, inner["flag"]))
    assert np.asarray(half).dtype == np.float16
    assert (half[:, 0, 0].tolist(), whole.tolist(), inner["flag"].tolist()) == ([2, 3], [2, 3], [True, True])
    assert (text.tolist(), inner["who"], day.astype(int).tolist()) == (["row 2", "row 3"], [{2}, {3}], [2, 3])


@pytest.mark.parametrize("planes", [False, True])
@pytest.mark.parametrize("framework", ["torch", "jax", "numpy"])
def test_offload_gives_the_values_of_numpy(framework, planes):
    images = np.random.default_rng(0).integers(0, 256, (6, 16, 20, 3), np.uint8)
    expected = (images - np.float32(MEAN)) / np.float32(STD)
    chain = [vision.Normalize(MEAN, STD), vision.HWC2CHW()][: 1 + planes]
    dataset = ds.NumpySlicesDataset({"image": images}, shuffle=False).map(chain, offload=True).batch(4)
    found = np.concatenate([np.asarray(batch) for (batch,) in dataset.to_device("cpu", framework)])
    np.testing.assert_array_equal(found, expected.transpose(0, 3, 1, 2) if planes else expected, strict=True)


def test_held_batches_are_writable_and_never_change(host):
    data = np.arange(50, dtype=np.float32)[:, None].repeat(300_000, axis=1)
    loader = ds.NumpySlicesDataset({"x": data}, shuffle=False).batch(1).to_device("cpu")
    held = [batch.add_(1) for (batch,) in loader]
    assert next(iter(loader))[0].max() == 0
    assert [(batch.min().item(), batch.max().item()) for batch in held] == [(i, i) for i in range(1, 51)]


def test_jax_does_not_wrap_large_integers():
    with pytest.raises(ds.OpError, match=r'"x".*jax_enable_x64'):
        list(ds.NumpySlicesDataset({"x": [2**40]}).to_device("cpu", "jax"))


@pytest.mark.parametrize(
    ("device", "framework", "error", "words"),
    [
        ("cuda:99", "torch", RuntimeError, "cuda:99.*missing"),
        ("meta", "torch", RuntimeError, "missing"),
        ("gpu", "torch", RuntimeError, "no device 'gpu'"),
        (None, "torch", TypeError, "device must be"),
        ("cpu:7", "jax", RuntimeError, "no device"),
        ("abacus", "jax", RuntimeError, "no device"),
        ("cuda", "numpy", ValueError, "alone"),
        ("cpu", "paddle", ValueError, "framework must be"),
    ],
)
def test_a_missing_device_is_an_error(device, framework, error, words):
    with pytest.raises(error, match=words):
        numbers(4).to_device(device, framework)


def test_observers_hear_of_each_batch_from_the_trainers_thread(monkeypatch):
    heard = []

    class Listener(watch.Observer):
        def consumed(self, run, rows, waited, spans):
            heard.append((threading.get_ident(), rows, [span.step for span in spans if span.op == CONSUMER]))

    monkeypatch.setattr(watch, "observers", [Listener()])
    assert len(firsts(numbers(6).batch(2).to_device("cpu"))) == 3
    threads, rows, steps = zip(*heard)
    assert (set(threads), sum(rows)) == ({threading.get_ident()}, 3)
    assert sum(one.count("push") for one in steps) == 3


def test_the_device_actor_holds_blocks_within_the_budget_and_is_replaced():
    import ray

    from feedline.device import actor

    def build():
        return numbers(200, shuffle=True).map(lambda x: np.full(20_000, x), python_multiprocessing=True).batch(2)

    def status():
        return actor.call(actor.device_actor("cpu").actor, "status").result(30)

    ds.config.set_executor("ray")
    ds.config.set_memory_budget(8 << 20)
    expected = digests(build())
    with on_host(build()) as loader:
        loop = iter(loader)
        seen = [next(loop) for _ in range(3)]
        until(lambda: status()["blocks"] > 1)
        first, name = status(), actor.device_actor("cpu").name
        assert first["node"] == ray.get_runtime_context().get_node_id()
        assert first["bytes"] <= 8 << 20
        os.kill(first["pid"], signal.SIGKILL)
        seen += list(loop)
        assert digests(seen) == expected
        until(lambda: next(iter(loader)) and actor.device_actor("cpu").name != name)
        assert status()["pid"] != first["pid"]
    until(lambda: status()["blocks"] == 0)


def test_a_small_pipeline_needs_no_ray_and_a_script_may_end_mid_loop(tmp_path):
    script = """
        import sys
        import feedline as ds
        loop = iter(ds.NumpySlicesDataset(list(range(9999))).batch(2).to_device("cpu", "numpy"))
        next(loop)
        print("ray" in sys.modules)
    """
    done = run_script(script, tmp_path)
    assert (done.stdout, done.stderr) == ("False\n", "")
