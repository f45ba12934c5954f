"""The examples of training loops, as users run them."""

import hashlib
import os
import re
import runpy
from pathlib import Path

import pytest
import torch
from support import run_script

import feedline as ds

TESTS = Path(__file__).parents[1]
EXAMPLES = TESTS.parent / "examples"

DDP = """
    import contextlib, os, signal, socket, subprocess, sys, time
    from pathlib import Path
    import psutil
    from cluster_support import local_cluster

    example, served = sys.argv[1], sys.argv[2] == "served"

    def torchrun():
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
        command = [sys.executable, *launcher, f"--master-port={port}", example, *["--connect"] * served]
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        process = stack.enter_context(subprocess.Popen(command))
        stack.callback(process.terminate)
        return process

    with contextlib.ExitStack() as stack:
        if served:
            cluster = stack.enter_context(local_cluster([{"num_cpus": 2}], connect=False))
            os.environ["RAY_ADDRESS"] = cluster.address
            server = stack.enter_context(subprocess.Popen([sys.executable, example, "--serve", "2"]))
            stack.callback(server.terminate)
        broken = torchrun()
        while not Path("spirals.pt").exists():
            assert broken.poll() is None
            time.sleep(0.005)
        psutil.Process(broken.pid).children()[-1].send_signal(signal.SIGKILL)
        assert broken.wait() != 0
        assert torchrun().wait() == 0
"""


def environment():
    loopback = "lo" if Path("/sys/class/net/lo").exists() else "lo0"
    return os.environ | {"PYTHONPATH": str(TESTS), "GLOO_SOCKET_IFNAME": loopback}


def unbroken_weights(form):
    """The example's training, with both ranks' gradients worked out in this process from plain iteration."""
    spirals = runpy.run_path(str(EXAMPLES / "torchrun_ddp.py"))["spirals"]
    ds.config.set_seed(0)
    parts = [spirals()] if form == "served" else [spirals(num_shards=2, shard_id=rank) for rank in range(2)]
    batches = (batch for _ in range(8) for step in zip(*parts) for batch in step)
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(2, 64), torch.nn.ReLU(), torch.nn.Linear(64, 3))
    optimizer = torch.optim.SGD(network.parameters(), lr=0.2, momentum=0.9)
    for step in zip(batches, batches):
        optimizer.zero_grad()
        for points, arms in step:
            (torch.nn.functional.cross_entropy(network(torch.tensor(points)), torch.tensor(arms)) / 2).backward()
        optimizer.step()
    return hashlib.sha256(torch.nn.utils.parameters_to_vector(network.parameters()).detach().numpy()).hexdigest()[:16]


@pytest.mark.parametrize("form", ["sharded", "served"])
def test_a_killed_and_resumed_ddp_run_ends_with_the_weights_of_an_unbroken_one(tmp_path, form):
    done = run_script(DDP, tmp_path, EXAMPLES / "torchrun_ddp.py", form, env=environment(), timeout=200)
    [(first, loss, weights)] = re.findall(r"steps (\d+) to 240, loss (\S+), weights (\w+)", done.stdout)
    assert int(first) > 0 and float(loss) < 0.4
    assert weights == unbroken_weights(form)


def test_the_jax_example_learns(capsys):
    runpy.run_path(str(EXAMPLES / "jax_loop.py"))
    assert float(capsys.readouterr().out.split()[-1]) < 0.2
