"""Serving on a cluster of several nodes, and the examples, as users run them."""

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

NODES = """
    import os, signal, time
    import numpy as np
    from cluster_support import local_cluster
    import feedline as ds

    def prepare(x):
        import ray
        return np.full(40_000, x), ray.get_runtime_context().get_node_id()

    class Rank:
        def start(self, rank):
            self.loader = ds.connect("train", rank).to_device("cpu", "numpy")
            self.loop = iter(self.loader)
            return ray.get_runtime_context().get_node_id(), os.getpid()

        def read(self, count=None):
            try:
                rows = [next(self.loop) for _ in range(count)] if count else list(self.loop)
            except ds.OpError as error:
                return str(error)
            return [(x[:, 0].tolist(), set(nodes.tolist())) for x, nodes in rows]

        def again(self, state=None):
            if state:
                self.loader.load_state_dict(state)
            self.loop = iter(self.loader)
            return self.loader.state_dict()

        def device_actor(self):
            from feedline.device import actor
            while (status := ray.get(actor.device_actor("cpu").actor.status.remote()))["blocks"] < 3:
                time.sleep(0.05)
            return status["node"]

    def batches(ranks):
        return [batch for step in zip(*ranks, strict=True) for batch, _ in step]

    gpu = {"num_cpus": 1, "num_gpus": 1}
    with local_cluster([{"num_cpus": 0}, {"num_cpus": 1}, gpu, gpu]) as cluster:
        import ray
        spare = cluster.add_node(num_cpus=1)
        cpu_nodes = {node["NodeID"] for node in ray.nodes() if "GPU" not in node["Resources"]}
        ds.config.set_seed(3)
        source = lambda: ds.NumpySlicesDataset({"x": np.arange(240)})
        plain = source().batch(2)
        epochs = [[x.tolist() for (x,) in plain] for _ in range(2)]
        mapped = source().map(prepare, output_columns=["x", "node"], python_multiprocessing=True)
        server = mapped.batch(2).serve("train", 2)

        Trainer = ray.remote(num_gpus=1, num_cpus=0)(Rank)
        ranks = [Trainer.remote() for _ in range(2)]
        places = ray.get([one.start.remote(rank) for rank, one in enumerate(ranks)])
        head = ray.get([one.read.remote(20) for one in ranks])
        assert len({node for node, _ in places} - cpu_nodes) == 2
        assert ray.get([one.device_actor.remote() for one in ranks]) == [node for node, _ in places]

        cluster.remove_node(spare, allow_graceful=False)
        tail = ray.get([one.read.remote() for one in ranks])
        assert batches(head) + batches(tail) == epochs[0]
        used = set().union(*(nodes for rank in head + tail for _, nodes in rank))
        assert used <= cpu_nodes, (used, cpu_nodes)

        ray.get([one.again.remote() for one in ranks])
        head = ray.get([one.read.remote(5) for one in ranks])
        state = ray.get(ranks[0].__ray_call__.remote(lambda self: self.loader.state_dict()))
        os.kill(places[1][1], signal.SIGKILL)
        error = ray.get(ranks[0].read.remote(), timeout=14)  # sooner than the timeout for a frozen rank
        assert f"rank 1 (process {places[1][1]} " in error and "was lost" in error, error

        ranks[1] = Trainer.remote()
        ranks[1].start.remote(1)
        ray.get([one.again.remote(state) for one in ranks])
        assert batches(head) + batches(ray.get([one.read.remote() for one in ranks])) == epochs[1]
        server.close()
"""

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


def test_ranks_on_gpu_nodes_are_fed_from_cpu_nodes_through_the_loss_of_a_node_and_of_a_rank(tmp_path):
    run_script(NODES, tmp_path, env=environment())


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
