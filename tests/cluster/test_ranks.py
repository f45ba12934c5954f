"""Serving ranks on other nodes."""

from support import run_script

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


def test_ranks_on_gpu_nodes_are_fed_from_cpu_nodes_through_the_loss_of_a_node_and_of_a_rank(tmp_path):
    run_script(NODES, tmp_path)
