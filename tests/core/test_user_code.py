"""User code runs outside the scheduler's thread and lock, and nothing that it does wrong goes unsaid."""

import threading

import pytest
from support import firsts, flat, numbers, run_script, streamed

import feedline as ds
from feedline.ops.ordering.views import Take


class Hook:
    """Notes the threads that call it, and once `stuck` blocks until the test is over."""

    def __init__(self):
        self.threads, self.stuck, self.over = set(), False, threading.Event()

    def __call__(self, result):
        self.threads.add(threading.current_thread().name)
        if self.stuck:
            self.over.wait()
        return result


class HookedOrder:
    def __init__(self, hook, items):
        self.hook, self.items = hook, items

    def __iter__(self):
        return iter(self.hook(self.items))


PLACES = {
    "batch_size": lambda hook: numbers(6).batch(lambda info: hook(2)),
    "sampler": lambda hook: numbers(6, sampler=HookedOrder(hook, range(6))),
    "batch_sampler": lambda hook: ds.GeneratorDataset(range(6), "x", batch_sampler=HookedOrder(hook, [range(6)])),
    "level": lambda hook: numbers(6).filter(lambda x: hook(True)).level(),
    "mix": lambda hook: ds.mix([numbers(3).filter(lambda x: hook(True)), numbers(6).skip(3)]),
    "map": lambda hook: numbers(6).map(hook),
    "flat_map": lambda hook: numbers(6).flat_map(lambda x: ds.NumpySlicesDataset({"x": [hook(x)]})),
}


@pytest.mark.parametrize("place", PLACES)
def test_the_schedulers_thread_runs_no_user_code(place):
    hook = Hook()
    assert sorted(flat(PLACES[place](hook))) == list(range(6))
    assert hook.threads and "feedline-scheduler" not in hook.threads


@pytest.mark.parametrize("place", PLACES)
def test_stuck_user_code_meets_the_stall_timeout(place):
    hook = Hook()
    ds.config.set_stall_timeout(0.3)
    iterator = PLACES[place](hook).create_tuple_iterator()
    hook.stuck = True
    try:
        with pytest.raises(RuntimeError, match="No batch for"):
            next(iterator)
    finally:
        hook.over.set()


def test_a_stall_names_the_op_the_row_and_the_line(host, tmp_path):
    """The row stays stuck until the warning has named it, so no time limit is in play."""
    script = """
        import logging, pathlib, sys, time
        import feedline as ds

        def stuck(x):
            while x == 3 and not pathlib.Path("named").exists():
                time.sleep(0.01)
            return x

        class Release(logging.Handler):
            def emit(self, record):
                if "on row 3" in record.getMessage():
                    print(record.getMessage())
                    pathlib.Path("named").touch()

        logging.getLogger("feedline").addHandler(Release())
        ds.config.set_executor(sys.argv[1])
        ds.config.set_multiprocessing_timeout_interval(1)
        rows = ds.NumpySlicesDataset(list(range(9)), shuffle=False).map(stuck, python_multiprocessing=True)
        assert [x for (x,) in rows] == list(range(9))
    """
    said = run_script(script, tmp_path, host).stdout
    assert "waiting for stuck (map at script.py:19) on row 3" in said and "in stuck\n" in said


@pytest.mark.falls_back
def test_a_function_that_fails_on_every_block_is_reported_once(caplog):
    def one_row_only(column):
        if len(column) > 1:
            raise MemoryError("too many")
        return column

    assert firsts(numbers(500).map(one_row_only, batched=True)) == list(range(500))
    (warning,) = caplog.messages
    assert "one_row_only" in warning and "too many" in warning


def test_in_finds_text_within_a_row_and_an_item_within_an_array():
    texts = ds.NumpySlicesDataset({"text": ["lorem ipsum", "dolor"]}, shuffle=False)
    assert firsts(texts.filter(lambda text: "lorem" in text)) == ["lorem ipsum"]
    words = ds.NumpySlicesDataset({"words": [["lorem", "a"], ["lorem ipsum", "b"]]}, shuffle=False)
    assert firsts(words.filter(lambda row: "lorem" in row)) == [["lorem", "a"]]


def test_flat_map_starts_no_thread_for_a_row(monkeypatch):
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda thread: (started.append(thread), start(thread)))
    expanded = numbers(100).flat_map(lambda x: streamed(2).filter(lambda y: True).map(lambda y: 2 * x + y))
    assert firsts(expanded) == list(range(200))
    assert len(started) < 10


def test_an_op_cannot_be_changed():
    op = Take(3)
    with pytest.raises(AttributeError, match="frozen"):
        op.count = 4
    assert (op.replace(count=4).count, op.count) == (4, 3)


@pytest.mark.parametrize("loader", ["batches", "batches.create_tuple_iterator()", "batches.to_device('cpu', 'numpy')"])
def test_a_forked_child_carries_on_with_its_parents_loader(tmp_path, loader):
    script = f"""
        import os, signal
        import feedline as ds
        from support import digest, digests

        def build():
            return ds.FakeImageDataset(100, (8, 8, 3)).batch(4)

        ds.config.set_seed(1)
        batches = build()
        expected = [digests(batches) for _ in range(3)]
        batches = build()
        loader = {loader}

        def in_both(check):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                os._exit(not check())
            assert check() and os.waitpid(child, 0)[1] == 0

        digests(loader)
        in_both(lambda: digests(loader) == expected[1])
        loop = iter(loader)
        first = [digest(next(loop)) for _ in range(3)]
        in_both(lambda: first + digests(loop) == expected[2])
    """
    assert run_script(script, tmp_path).returncode == 0
