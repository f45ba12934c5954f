"""A Ray cluster of several nodes on loopback. Use it in a script of its own, since a process joins only one Ray."""

import contextlib
import os
import secrets
import shutil
import tempfile
from unittest import mock

import psutil

# The start of a test's script.
PRELUDE = """
import os, signal, time
import numpy as np, psutil
import feedline as ds
from cluster_support import local_cluster, processes_of
from support import digest, digests, eventually, numbers, workers_of

def slow(x):
    time.sleep(0.01)
    return np.full(20_000 + x % 3, x + ds.rng().random())  # too large to travel inside a reply

def build():
    rows = numbers(240, shuffle=True).map(slow, python_multiprocessing=True).shuffle(8)
    return rows.bucket_batch_by_length("x", [20_001], [3, 4]).map(np.sum, python_multiprocessing=True)

def nodes_of(iterator):
    return {replica.worker.node for replica in workers_of(iterator)}

ds.config.set_seed(1)
ds.config.set_prefetch_size(2)
ds.config.set_executor("inline")
"""

_QUICK_DEATHS = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 200,
    "health_check_timeout_ms": 2000,
    "health_check_failure_threshold": 3,
}


def processes_of(node):
    """A node's raylet and workers."""
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    return [raylet, *raylet.children(recursive=True)]


@contextlib.contextmanager
def local_cluster(nodes, connect=True, quick_deaths=True):
    """`nodes` are arguments of `Cluster.add_node`, the head first. Child processes can join `cluster.address`."""
    folder = tempfile.mkdtemp(prefix="fl-", dir="/tmp")
    os.environ.update(
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # every listener on 127.0.0.1
        RAY_USAGE_STATS_ENABLED="0",
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(16),
        RAY_TMPDIR=folder,
        RAY_worker_niceness="0",
        RAY_enable_worker_prestart="0",
    )
    import ray
    from ray.cluster_utils import Cluster

    from feedline.actors.executors.ray import head as private_ray

    def options(node):
        return {"object_store_memory": 200 << 20, "resources": {"TPU": 0, **node.pop("resources", {})}, **node}

    # The same protection as the private Ray: no API server, so no metadata probe.
    with private_ray.without_services(os.path.join(folder, "unused")):
        head = {**options(dict(nodes[0])), "include_dashboard": False}
        head["_system_config"] = _QUICK_DEATHS if quick_deaths else {}
        cluster = Cluster(initialize_head=True, head_node_args=head)
        add_node = cluster.add_node
        try:
            with mock.patch.object(cluster, "add_node", lambda **node: add_node(**options(node))):
                for node in nodes[1:]:
                    cluster.add_node(**node)
                if connect:
                    ray.init(address=cluster.address, logging_level="ERROR", log_to_driver=False)
                yield cluster
        finally:
            from feedline.actors.scheduler import watch

            watch.close_runs()
            ray.shutdown()
            cluster.shutdown()
            shutil.rmtree(folder, ignore_errors=True)
