"""Serving, with the ranks as threads of this process. tests/cluster has them as processes on other nodes."""

import concurrent.futures
import itertools
import json
import os
import signal
import time

import numpy as np
import pytest
import torch
from support import MEAN, STD, digests, firsts, numbers, run_script

import feedline as ds
from feedline import vision
from feedline.actors.job import Lost


@pytest.fixture
def name(request):
    return request.node.name


def on_ranks(world_size, work):
    """What `work(rank)` returns or raises on each rank."""
    with concurrent.futures.ThreadPoolExecutor(world_size) as pool:
        futures = [pool.submit(work, rank) for rank in range(world_size)]
        return [future.exception(60) or future.result() for future in futures]


def filtered():
    return numbers(64, shuffle=True).filter(lambda x: x % 3).batch(4)  # 11 batches


def test_batch_k_goes_to_rank_k_mod_world_size_also_behind_a_filter(name, host, caplog):
    def work(rank):
        with ds.connect(name, rank) as connection:
            return [len(connection), firsts(connection), firsts(connection.to_device("cpu", "numpy"))]

    plain = filtered()
    epochs = [firsts(plain), firsts(plain)]
    with filtered().serve(name, 3):
        assert on_ranks(3, work) == [[3, *(epoch[rank:9:3] for epoch in epochs)] for rank in range(3)]
    assert "2 of 3 batches, and is dropped" in caplog.text


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_ranks_make_what_is_offloaded(name, photos, framework):
    def build():
        chain = [vision.Decode(), vision.RandomResizedCrop(64), vision.Normalize(MEAN, STD), vision.HWC2CHW()]
        return ds.ImageFolderDataset(photos).map(chain, "image", offload=True).batch(6)

    def work(rank):
        with ds.connect(name, rank).to_device("cpu", framework) as loader:
            return digests(list(map(np.asarray, row)) for row in loader)

    expected = digests(list(map(np.asarray, row)) for row in build().to_device("cpu", framework))
    assert framework == "torch" or expected == digests(build())
    with build().serve(name, 2):
        assert on_ranks(2, work) == [expected[0::2], expected[1::2]]


def test_padding_is_marked_so_that_each_row_counts_once(name):
    def work(rank):
        with ds.connect(name, rank).to_device("cpu") as loader:
            batches = list(loader)
            assert all(isinstance(x, torch.Tensor) for x, _ in batches)
            return len(loader), [x[~padding].tolist() for x, padding in batches]

    with numbers(7).mark_padding().rename("is_padding", "pad").batch(2).serve(name, 3, remainder="pad"):
        assert on_ranks(3, work) == [(2, [[0, 1], [6]]), (2, [[2, 3], []]), (2, [[4, 5], []])]


def test_ranks_resume_from_a_state_on_another_world_size_and_batch_size(name):
    def build(size):
        return numbers(90, shuffle=True).filter(lambda x: x < 72).batch(size)

    def begin(rank):
        with ds.connect(name, rank) as connection:
            return firsts(itertools.islice(connection, 3)), json.dumps(connection.state_dict())

    def finish(rank):
        with ds.connect(name, rank) as connection:
            connection.load_state_dict(list(map(json.loads, states)) if rank else json.loads(states[0]))
            return firsts(connection)

    expected = firsts(numbers(90, shuffle=True).filter(lambda x: x < 72))
    with build(4).serve(name, 2):
        before, states = zip(*on_ranks(2, begin))
        same_world = on_ranks(2, finish)
    with build(2).serve(name, 3):
        other_world = on_ranks(3, finish)
    assert states[0] == states[1]
    for after in (same_world, other_world):
        assert [x for ranks in (before, after) for step in zip(*ranks) for batch in step for x in batch] == expected


def test_a_state_after_the_last_round_and_a_break_both_lead_to_the_next_epoch(name):
    def work(rank):
        with ds.connect(name, rank) as connection:
            list(itertools.islice(connection, 5))
            connection.load_state_dict(connection.state_dict())
            second = firsts(connection)
            next(iter(connection))
            return second, firsts(connection)

    plain = filtered()
    epochs = [firsts(plain) for _ in range(4)]
    with filtered().serve(name, 2):
        assert on_ranks(2, work) == [(epochs[1][rank:10:2], epochs[3][rank:10:2]) for rank in range(2)]


def test_a_slow_rank_holds_the_others_back_within_the_budget(name):
    ds.config.set_memory_budget(4 << 20)
    made, fast = [], []
    dataset = numbers(120).map(lambda x: made.append(x) or np.full(25_000, x))  # 0.2 MB a row

    def work(rank):
        seen = fast if rank else []
        with ds.connect(name, rank) as connection:
            for (row,) in connection:
                seen.append(int(row[0]))
                if seen == [0]:
                    time.sleep(1)
                    lead = len(fast), len(made)
        return seen if rank else (seen, lead)

    with dataset.serve(name, 2):
        (slow, (ahead, rows)), _ = on_ranks(2, work)
    assert (slow, fast) == (list(range(0, 120, 2)), list(range(1, 120, 2)))
    assert ahead <= 3 + 5 and rows <= 2 * 3 + 21


@pytest.mark.parametrize(
    ("function", "words"),
    [(lambda x: 1 // (9 - int(x)), "failed on .*row 9"), (lambda x: np.ones(x // 9), "padded_batch")],
)
def test_a_pipeline_error_reaches_every_rank(name, host, function, words):
    def work(rank):
        steps = 0
        with pytest.raises(ds.OpError, match=words), ds.connect(name, rank) as connection:
            for _ in connection:
                steps += 1
        return steps

    with numbers(2000).map(function, python_multiprocessing=True).batch(2).serve(name, 2):
        steps = on_ranks(2, work)
    assert steps[0] == 2 and 2 <= steps[1] < 30


def test_a_dead_device_actor_and_a_lost_block_change_no_batch(name, monkeypatch):
    from feedline.device import actor
    from feedline.serving import client as served

    calls, fetch = itertools.count(), served.fetch

    def unreliable(handles, timeout):
        if next(calls) in (5, 6, 31):
            raise Lost("gone")
        return fetch(handles, timeout)

    def work(rank):
        seen = []
        with ds.connect(name, rank) as connection:
            for (batch,) in connection:
                seen.append(batch.tolist())
                if (rank, len(seen)) == (0, 9):
                    os.kill(actor.call(actor.device_actor("cpu").actor, "status").result()["pid"], signal.SIGKILL)
        return seen

    def build():
        return numbers(300, shuffle=True).filter(lambda x: x % 3).shuffle(10).batch(2)

    monkeypatch.setattr(served, "fetch", unreliable)
    expected = firsts(build())
    with build().serve(name, 2):
        assert on_ranks(2, work) == [expected[0::2], expected[1::2]]


def test_a_rank_that_leaves_is_named(name):
    def work(rank):
        with ds.connect(name, rank) as connection:
            return firsts(itertools.islice(connection, 2 if rank else None))

    with numbers(400).serve(name, 2):
        error, seen = on_ranks(2, work)
    assert seen == [1, 3]
    assert isinstance(error, ds.OpError) and f"rank 1 (process {os.getpid()} " in str(error)


def test_mistakes_are_named(name):
    def disagree(rank):
        with ds.connect(name, rank) as connection:
            connection.load_state_dict(connection.state_dict() | {"epoch": rank})
            return firsts(connection)

    with numbers(400).serve(name, 2) as server:
        assert not server.wait(0)
        with pytest.raises(ValueError, match="already"):
            numbers(4).serve(name, 1)
        with pytest.raises(TimeoutError, match=name):
            ds.connect("misspelt", 0, timeout=0)
        with pytest.raises(ValueError, match="ranks 0 to 1"):
            ds.connect(name, 2)
        with pytest.raises(ValueError, match="not from the pipeline"):
            ds.connect(name, 0).load_state_dict(numbers(5).create_tuple_iterator().state_dict())
        with ds.connect(name, 0) as connection, pytest.raises(ValueError, match="Items 0 and 1 of the list"):
            connection.load_state_dict([state := connection.state_dict(), state | {"position": 3}])
        assert all("Load one state on every rank" in str(error) for error in on_ranks(2, disagree))
        ds.config.set_stall_timeout(1)
        with pytest.raises(ds.OpError, match=r"ranks \[1\] have not begun"):
            firsts(ds.connect(name, 0))
    assert server.wait()


def test_a_second_claim_to_a_rank_is_refused_and_a_closed_server_is_an_error(name, monkeypatch):
    monkeypatch.setattr("feedline.serving.server.GRACE", 0.3)
    with numbers(400).serve(name, 1):
        loop = iter(ds.connect(name, 0))
        assert next(loop)[0].asnumpy() == 0
        with pytest.raises(ds.OpError, match=r"rank 0 .* is connected already"):
            firsts(ds.connect(name, 0))
        assert next(loop)[0] == 1
    with pytest.raises(ds.OpError, match="closed"):
        list(loop)


def test_connect_starts_no_ray_of_its_own(tmp_path):
    script = """
        import feedline as ds
        try:
            ds.connect("train", 0)
        except RuntimeError as error:
            print(error)
    """
    assert "RAY_ADDRESS" in run_script(script, tmp_path).stdout
