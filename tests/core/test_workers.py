"""What workers see of the trainer's process, and what becomes of a pipeline when they fail."""

import contextlib
import logging
import multiprocessing
import os
import signal
import socket
import sys

import numpy as np
import psutil
import pytest
from PIL import ImageFile
from support import digests, encode, executors_of, firsts, numbers, picture, run_script, use, workers_of

import feedline as ds
from feedline import vision


@pytest.fixture(params=["processes", "ray"])
def workers(request):
    ds.config.set_executor(request.param)
    return request.param


def in_workers(function, count=2):
    return firsts(numbers(count).map(function, python_multiprocessing=True, num_parallel_workers=2))


def test_workers_run_todays_code_with_todays_globals(workers, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    source = tmp_path / f"recipe_{workers}.py"
    source.write_text("SCALE = 1\ndef shift(x): return x * SCALE + 1\n")
    recipe = __import__(source.stem)

    def imports_it_by_name(x):
        return __import__(source.stem).shift(x)

    try:
        assert in_workers(recipe.shift) == in_workers(imports_it_by_name) == [1, 2]
        source.write_text("SCALE = 1\ndef shift(x): return x * SCALE + 1000\n")
        __import__("importlib").reload(recipe)
        assert in_workers(recipe.shift) == in_workers(imports_it_by_name) == [1000, 1001]
        recipe.SCALE = 10
        assert in_workers(recipe.shift) == [1000, 1010]
    finally:
        del sys.modules[source.stem]


def test_workers_have_the_environment_and_the_folder_of_the_moment(workers, tmp_path, monkeypatch):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        monkeypatch.setenv("RECIPE", name)
        assert in_workers(lambda x: os.environ["RECIPE"] + os.getcwd(), 1) == [name + os.getcwd()]
    monkeypatch.delenv("RECIPE")
    assert in_workers(lambda x: "RECIPE" in os.environ) == [False, False]


def test_pillows_switches_act_alike_everywhere(host, tmp_path, monkeypatch):
    (tmp_path / "cat").mkdir()
    (tmp_path / "cat" / "cut.jpg").write_bytes(encode(picture(64, 64))[:-20])
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert [image.shape for image, _ in ds.ImageFolderDataset(tmp_path, decode=True)] == [(64, 64, 3)]
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", False)
    with pytest.raises(RuntimeError, match=r"cut\.jpg"):
        firsts(ds.ImageFolderDataset(tmp_path, decode=True))


class Seeking:
    """Reads through one open file, which every worker inherits."""

    def __init__(self, file):
        self.file = file

    def __len__(self):
        return 3000

    def __getitem__(self, index):
        self.file.seek(8 * index)
        os.sched_yield()
        return np.frombuffer(self.file.read(8), np.int64)[0]


@pytest.mark.parametrize("mode", ["rb", "r+b", "a+b"])
def test_each_worker_has_its_own_position_in_an_open_file(tmp_path, mode):
    np.arange(3000).tofile(tmp_path / "rows")
    with open(tmp_path / "rows", mode, buffering=0) as file:
        file.seek(16)
        assert firsts(ds.GeneratorDataset(Seeking(file), "x", shuffle=False, num_parallel_workers=3)) == [*range(3000)]
        assert file.tell() == 16


def test_a_worker_neither_uses_the_trainers_socket_nor_keeps_it_open():
    mine, theirs = socket.socketpair()
    with mine, theirs:
        with pytest.raises(RuntimeError, match="Connect on first use in the worker"):
            in_workers(lambda x: mine.send(b"x"))
        loop = iter(numbers(10**6).map(abs, python_multiprocessing=True))
        next(loop)
        mine.close()
        theirs.settimeout(60)
        assert theirs.recv(1) == b""


@pytest.mark.parametrize("kind", ["Queue", "SimpleQueue", "Pipe", "Manager"])
def test_a_worker_reaches_the_trainer_through_multiprocessing(kind):
    with contextlib.ExitStack() as stack:
        if kind == "Pipe":
            get, put = map(getattr, multiprocessing.Pipe(), ("recv", "send"))
        else:
            maker = stack.enter_context(multiprocessing.Manager()) if kind == "Manager" else multiprocessing
            queue = maker.SimpleQueue() if kind == "SimpleQueue" else maker.Queue()
            get, put = queue.get, queue.put
        put(-1)
        assert get() == -1  # this process has used it, and has a thread or a connection for it
        for _ in range(2):
            told = numbers(20).map(lambda x: put(int(x)) or x, num_parallel_workers=2, python_multiprocessing=True)
            assert firsts(told) == [*range(20)]
            assert sorted(get() for _ in range(20)) == [*range(20)]


def test_what_a_worker_logs_reaches_the_trainer(workers, capsys):
    def logs(x):
        if not (log := logging.getLogger(f"recipe.{workers}")).handlers:
            log.addHandler(logging.StreamHandler())
        return log.warning("row %d", x) or x

    in_workers(logs, 40)
    assert sorted(capsys.readouterr().err.splitlines()) == sorted(f"row {x}" for x in range(40))


def test_an_exception_of_a_local_class_is_the_cause(workers):
    class Refused(Exception):
        pass

    def refuse(x):
        raise Refused(x.item())

    with pytest.raises(RuntimeError, match="Refused") as caught:
        in_workers(refuse)
    assert type(caught.value.__cause__) is Refused


def test_code_that_would_hang_or_fail_in_a_fork_gets_new_interpreters(monkeypatch):
    import jax.numpy as jnp
    import torch

    class Model:
        def __init__(self, device):
            self.layers = {"device": torch.device(device)}

        def __call__(self, x):
            return x

    def on_ray(function):
        return "Ray actor" in numbers(2).map(function, python_multiprocessing=True).explain()

    assert jnp.ones(3).sum() == 3
    assert in_workers(lambda x: np.asarray(jnp.square(x + 2))) == [4, 9]
    assert not any(map(on_ray, [abs, Model("cuda"), lambda x: torch.tensor(x).cuda()]))
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    assert all(map(on_ray, [Model("cuda:1"), lambda x: torch.tensor(x).cuda(), lambda x: x.to("cuda")]))
    assert not any(map(on_ray, [Model("cpu"), lambda x: torch.tensor(x)]))


def test_a_users_subclass_of_a_built_in_transform_runs_in_workers(workers):
    class Thumbnail(vision.Resize):
        def __init__(self):
            super().__init__((2, 2))

    for chain in ([Thumbnail(), vision.RandomHorizontalFlip()], ds.transforms.RandomApply([Thumbnail()], 1.0)):
        assert [image.shape for image, _ in ds.FakeImageDataset(2, (8, 8, 3)).map(chain)] == [(2, 2, 3)] * 2


def test_rows_that_cannot_be_sent_are_an_error_that_names_the_op():
    with pytest.raises(RuntimeError, match=r"map at .*cannot be sent from a worker process"):
        in_workers(lambda x: {"rows": (row for row in [x])})


def test_a_memory_map_is_not_copied(workers, tmp_path, caplog):
    with open(tmp_path / "tokens", "wb") as file:
        file.truncate(1 << 30)
    tokens = np.memmap(tmp_path / "tokens", np.uint16, "r").reshape(-1, 2048)

    def private_mib(x):
        memory = psutil.Process().memory_info()
        return tokens[x].sum() + (memory.rss - memory.shared >> 20)

    assert max(in_workers(private_mib)) < max(in_workers(lambda x: psutil.Process().memory_info().rss >> 20)) + 200
    assert not caplog.text


def test_the_cost_of_a_copy_for_each_ray_worker_is_reported(monkeypatch, caplog):
    use("ray")
    in_workers(abs)
    monkeypatch.setattr("feedline.actors.executors.ray.shipping._WORTH_A_WORD", 1 << 20)
    table = np.ones(3 << 20, np.uint8)
    assert in_workers(lambda x: table[x]) == [1, 1]
    assert "each Ray worker gets a copy of 3 MiB" in caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="it is measured through /proc")
def test_the_cost_of_reading_python_objects_in_a_fork_is_reported(monkeypatch, caplog):
    monkeypatch.setattr("feedline.actors.scheduler.reports._WORTH_A_WORD", 30 << 20)
    monkeypatch.setattr("feedline.actors.executors.processes.worker._FIRST_MEASUREMENT", 0)
    array, objects = np.ones(60 << 20, np.uint8), [bytes([number % 256]) * 1000 for number in range(60_000)]
    assert in_workers(lambda x: array.max(), 1) == [1] and not caplog.text
    assert in_workers(lambda x: sum(map(len, objects)), 1) == [60_000_000]
    assert "MiB of this process's memory" in caplog.text


def test_without_fusion_each_op_has_a_process_of_its_own(workers, photos):
    def processes():
        dataset = numbers(4)
        for _ in range(3):
            dataset = dataset.map(lambda x: np.append(x, os.getpid()), None, None, 1, python_multiprocessing=True)
        return {len(set(row[1:])) for row in firsts(dataset)}

    assert processes() == {1}
    ds.config.set_fusion(False)
    validation = iter(ds.ImageFolderDataset(photos).map(vision.Decode()))
    next(validation)
    assert processes() == {3}
    assert len(list(validation)) == 23


@pytest.mark.parametrize("how", [os._exit, sys.exit])
def test_a_worker_that_exits_once_changes_no_batch(workers, tmp_path, how):
    def fragile(x):
        if x == 50 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            how(1)
        return x

    assert in_workers(fragile, 99) == list(range(99))
    assert (tmp_path / "died").exists()


def test_a_row_that_always_kills_its_worker_is_named(workers):
    def fatal(x):
        return os._exit(1) if x == 50 else x

    with pytest.raises(RuntimeError, match=r"fatal \(map at .*worker 3 times on row 50"):
        in_workers(fatal, 99)


def test_a_frozen_worker_is_replaced(tmp_path):
    def freezing(x):
        if x == 5 and not (tmp_path / "froze").exists():
            (tmp_path / "froze").write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGSTOP)
        return x

    ds.config.set_node_timeout(0.5)
    assert in_workers(freezing, 9) == list(range(9))
    with contextlib.suppress(psutil.NoSuchProcess):
        psutil.Process(int((tmp_path / "froze").read_text())).wait(30)


def test_a_streams_worker_dies(workers):
    def build():
        lengths = numbers(300, shuffle=True).map(lambda x: np.full(x % 9 + 1, x), python_multiprocessing=True)
        return lengths.bucket_batch_by_length("x", [3, 6], [2, 3, 4])

    expected = digests(build())
    ds.config.set_prefetch_size(1)
    iterator = iter(build())
    got = digests(next(iterator) for _ in range(3))
    for replica in next(one for stage, one in executors_of(iterator).items() if stage.stateful)._replicas:
        os.kill(replica.pid, signal.SIGKILL)
    assert got + digests(iterator) == expected


def test_the_trainer_outlives_all_its_helpers_dying_at_once(tmp_path):
    script = """
        import contextlib, psutil, numpy as np
        import feedline as ds
        from feedline import vision
        from support import digest, digests, use

        def build():
            images = ds.FakeImageDataset(120, (80, 80, 3), cache=ds.DatasetCache(1)).map(vision.RandomCrop(64))
            return images.map(lambda image: image + 1, python_multiprocessing=True, num_parallel_workers=3).batch(2)

        ds.config.set_seed(1)
        ds.config.set_memory_budget(100_000)
        use("processes")
        got = []
        for batch in build():
            got.append(digest(batch))
            for helper in psutil.Process().children(recursive=True) if len(got) in (10, 40) else []:
                with contextlib.suppress(psutil.NoSuchProcess):
                    helper.kill()
        use("inline")
        print(got == digests(build()))
    """
    assert run_script(script, tmp_path).stdout == "True\n"


def test_threads_carry_on_where_no_worker_can_start(tmp_path):
    script = """
        import logging.handlers, sys
        import feedline as ds
        from feedline import vision

        sys.executable = "/missing/python"
        logging.getLogger("feedline").addHandler(said := logging.handlers.BufferingHandler(99))
        loop = iter(ds.FakeImageDataset(10**6, (64, 64, 3)).map(vision.RandomResizedCrop(8)))
        while not said.buffer:
            next(loop)
        print(len([next(loop) for _ in range(900)]), said.buffer[0].getMessage().endswith("threads of this process."))
        ds.config.set_executor("processes")
        try:
            list(ds.FakeImageDataset(3))
        except ds.OpError as error:
            print(error)
    """
    assert run_script(script, tmp_path).stdout.startswith("900 True\nNo worker could start")


def test_a_large_pipeline_starts_on_threads_and_moves_to_processes():
    def build():
        return ds.FakeImageDataset(10**6, (64, 64, 3)).map(vision.RandomResizedCrop(8)).batch(100)

    iterator = iter(build())
    got = digests([next(iterator)])
    (executor,) = executors_of(iterator).values()
    while executor.threads.replicas:
        got += digests([next(iterator)])
    got += digests(next(iterator) for _ in range(40))
    assert workers_of(iterator)
    use("inline")
    (late := build()).set_init_step(max(0, len(got) - 60))
    assert got[-60:] == digests(row for _, row in zip(got[-60:], late))
