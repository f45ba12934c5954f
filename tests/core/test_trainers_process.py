"""The trainer's process is the user's: feedline never ends it, keeps it from ending, or changes it."""

import os
import signal
import subprocess
import sys
import textwrap

import psutil
import pytest
from support import eventually, run_script, script_environment

# One stage of built-in ops, and one with the user's function.
EPOCH = """
import feedline as ds

def epoch():
    rows = ds.FakeImageDataset(2).map(lambda image: 7, python_multiprocessing=True, num_parallel_workers=2)
    return [x.item() for x, _ in rows]
"""


def run(script, folder, *arguments, **options):
    return run_script(EPOCH + textwrap.dedent(script), folder, *arguments, **options)


def test_importing_loads_nothing_heavy_and_no_pipeline_loads_ray(tmp_path, photos):
    script = """
        import sys
        assert not {"ray", "torch", "jax", "pyarrow", "matplotlib"} & sys.modules.keys()
        ds.config.set_executor("processes")
        cache = ds.DatasetCache(1)
        with ds.profile() as profile:
            images = ds.ImageFolderDataset(sys.argv[1], decode=True, cache=cache)
            assert len(list(images.to_device("cpu", "numpy"))) == cache.get_stat().num_mem_cached == 24
            assert epoch() == [7, 7]
        roles = {process["role"] for process in profile._started().record()["nodes"][0]["processes"]}
        print("ray" in sys.modules, "worker" in roles)
    """
    assert run(script, tmp_path, photos).stdout == "False True\n"


@pytest.mark.parametrize("executor", ["processes", "ray"])
def test_the_process_is_left_as_it_was_and_survives_an_interrupt(tmp_path, executor):
    """Ctrl-C signals the whole process group."""
    script = """
        import ipaddress, os, signal, sys, time, warnings
        import psutil, pyarrow

        def state():
            handlers = [signal.getsignal(number) for number in signal.valid_signals()]
            return dict(os.environ), handlers, sys.excepthook, list(warnings.filters), os.getcwd()

        os.setsid()
        caught = []
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, lambda *_: caught.append(1))
        ds.config.set_executor(sys.argv[1])
        before = state()
        assert epoch() == [7, 7]
        assert [old for old, new in zip(before, state()) if old != new] == []
        os.kill(os.getpid(), signal.SIGTERM)
        try:
            for _ in ds.NumpySlicesDataset([0, 99]).map(lambda x: x, python_multiprocessing=True).repeat():
                os.killpg(os.getpid(), signal.SIGINT)
        except KeyboardInterrupt:
            print(epoch(), caught)

        tree = [psutil.Process(), *psutil.Process().children(recursive=True)]
        ends, raylets = [], []
        for process in tree:
            try:
                assert not any("dashboard.py" in word or "agent.py" in word for word in process.cmdline())
                ends += [end.ip for link in process.net_connections() for end in (link.laddr, link.raddr) if end]
                raylets += [process.environ()["RAY_AUTH_MODE"]] if process.name() == "raylet" else []
            except psutil.NoSuchProcess:
                pass
        assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in ends), ends
        print(bool(ends), raylets)
    """
    # What an earlier test's Ray has set in this process would hide the same change in the script.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "PYTHONBREAKPOINT"))}
    done = run(script, tmp_path, executor, env=env | {"HOME": str(tmp_path)})
    network = "True ['token']" if executor == "ray" else "False []"
    assert (done.stdout, done.stderr) == (f"[7, 7] [1]\n{network}\n", "")
    assert not (tmp_path / ".ray").exists()


def test_a_notebooks_stop_button_and_its_cells(tmp_path):
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel(cwd=str(tmp_path), env=script_environment() | {"IPYTHONDIR": str(tmp_path)})

    def cell(code, stop_at=None):
        shown = []

        def show(message):
            shown.append(message["content"].get("text", ""))
            if stop_at and stop_at in shown[-1]:
                manager.interrupt_kernel()

        reply = client.execute_interactive(code, output_hook=show, timeout=120)["content"]
        return reply.get("ename") or "".join(shown)

    loop = "for (x,) in ds.NumpySlicesDataset([0, 1], shuffle=False).map(step, python_multiprocessing=True):\n"
    try:
        cell(EPOCH + "import time\nds.config.set_executor('processes')\ndef step(x): return time.sleep(600 * x) or x")
        assert cell(loop + "  print('began', flush=True)", stop_at="began") == "KeyboardInterrupt"
        assert cell("def step(x): return print('row', x) or x\n" + loop + "  pass").split() == ["row", "0", "row", "1"]
        assert cell("print(epoch())") == "[7, 7]\n"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_forked_and_daemon_children_run_pipelines(tmp_path):
    script = """
        import multiprocessing, sys
        ds.config.set_executor("processes")

        def rank():
            print(epoch(), flush=True)

        if __name__ == "__main__":
            rank()
            for method in ("fork", "spawn"):
                child = multiprocessing.get_context(method).Process(target=rank, daemon=True)
                child.start()
                child.join()
            rank()
    """
    assert run(script, tmp_path).stdout == "[7, 7]\n" * 4


def test_the_program_can_start_its_own_ray_later_and_fork_from_it(tmp_path):
    script = """
        import os
        from cluster_support import local_cluster

        def where():
            return ds.NumpySlicesDataset([1]).map(abs, python_multiprocessing=True).explain().count("Ray actor")

        print(epoch(), where())
        with local_cluster([{"num_cpus": 2}]):
            print(epoch(), where(), flush=True)
            if not os.fork():
                print(epoch(), where())
                ds.config.set_executor("ray")
                try:
                    epoch()
                except ds.OpError as error:
                    print(error, flush=True)
                os._exit(0)
            os.wait()
    """
    *lines, refusal = run(script, tmp_path).stdout.splitlines()
    assert lines == ["[7, 7] 0", "[7, 7] 1", "[7, 7] 0"] and "is a fork" in refusal


def test_ray_client_is_refused(tmp_path):
    script = """
        try:
            epoch()
        except ds.OpError as error:
            print(error)
    """
    assert "not supported" in run(script, tmp_path, env=os.environ | {"RAY_ADDRESS": "ray://127.0.0.1:9"}).stdout


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("executor", "ending"), [("processes", name) for name in ("SIGINT", "SIGTERM", "SIGKILL")] + [("ray", "SIGKILL")]
)
def test_nothing_outlives_the_trainer(executor, ending):
    """The workers are in the middle of rows that never end, and local ones have started processes of their own."""
    script = """
        import signal, subprocess, sys, time
        import feedline as ds
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs inherit it ignored
        ds.config.set_executor(sys.argv[1])

        def stuck(image):
            if ds.config.get_executor() == "processes":
                subprocess.Popen(["sleep", "600"])
            return time.sleep(600 * next(rows)) or 0

        rows = iter([0, 1, 1])
        for row in ds.FakeImageDataset(999).map(stuck, python_multiprocessing=True, num_parallel_workers=1):
            print(flush=True)
    """
    shared = set(os.listdir("/dev/shm"))
    command = [sys.executable, "-c", textwrap.dedent(script), executor]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=script_environment()) as trainer:
        trainer.stdout.readline()
        started = trainer.children(recursive=True)
        words = [word for process in filter(is_running, started) for word in process.cmdline()]
        folders = [word.partition("=")[2] for word in words if word.startswith("--temp_dir=")]
        assert len(started) > 3 and bool(folders) == (executor == "ray")
        trainer.send_signal(getattr(signal, ending))
        assert eventually(
            lambda: not any(map(is_running, [trainer, *started])) and not any(map(os.path.exists, folders))
        )
    assert not [name for name in set(os.listdir("/dev/shm")) - shared if "plasma" in name]


@pytest.mark.parametrize(("executor", "warnings"), [("processes", 0), ("ray", 1)])
def test_a_small_and_full_dev_shm(tmp_path, executor, warnings):
    script = """
        import contextlib, numpy as np
        import feedline as ds
        with contextlib.suppress(OSError), open("/dev/shm/other", "wb", buffering=0) as other:
            while other.write(bytes(1 << 20)):
                pass
        rows = ds.NumpySlicesDataset(list(range(40))).map(lambda x: np.ones(1 << 20), python_multiprocessing=True)
        print(sum(row[0].sum() for row in rows) // 2**20)
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    mount = 'mount -t tmpfs -o size=64m none /dev/shm && "$@"'
    small = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "-"]
    if sys.platform != "linux" or subprocess.run([*small, "true"], capture_output=True).returncode:
        pytest.skip("this needs a mount namespace")
    env = script_environment() | {"FEEDLINE_EXECUTOR": executor}
    done = subprocess.run([*small, sys.executable, tmp_path / "script.py"], capture_output=True, text=True, env=env)
    assert done.stdout == "40.0\n", done.stderr
    assert done.stderr.count("\n") == done.stderr.count("/dev/shm has 0 MiB") == warnings


@pytest.mark.parametrize("loop", ["rows", "rows.to_device('cpu', framework='numpy')"])
def test_an_interrupt_that_another_thread_gets_ends_the_wait(tmp_path, loop):
    script = f"""
        import signal, threading, time
        import feedline as ds
        from support import numbers

        def stuck(x):
            time.sleep(0.1)
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)
            freed.wait()
            return x

        signal.signal(signal.SIGINT, signal.default_int_handler)
        ds.config.set_executor("inline")
        freed, rows = threading.Event(), numbers(1).map(stuck)
        try:
            next(iter({loop}))
        except KeyboardInterrupt:
            freed.set()
            print("interrupted")
    """
    assert run_script(script, tmp_path, timeout=60).stdout == "interrupted\n"
