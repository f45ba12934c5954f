"""A Ray cluster of three nodes that the user started. Each test is a script, since a process joins only one Ray."""

from support import run_script

PRELUDE = """
import os, signal, time
import numpy as np, psutil
import feedline as ds
from cluster_support import local_cluster
from support import digest, digests, executors_of, numbers

def slow(x):
    time.sleep(0.01)
    return np.full(20_000 + x % 3, x + ds.rng().random())  # too large to travel inside a reply

def build():
    rows = numbers(240, shuffle=True).map(slow, python_multiprocessing=True).shuffle(8)
    return rows.bucket_batch_by_length("x", [20_001], [3, 4]).map(np.sum, python_multiprocessing=True)

def workers(iterator):
    on_ray = [one._workers for stage, one in executors_of(iterator).items() if stage.remote]
    return [worker for executor in on_ray for worker in list(executor._replicas) if worker.node]

ds.config.set_seed(1)
ds.config.set_prefetch_size(2)
ds.config.set_executor("inline")
"""


def test_a_killed_worker_and_a_killed_node_change_no_batch(tmp_path):
    script = """
expected = digests(build())
ds.config.set_executor("ray")
with local_cluster([{"num_cpus": 0}, {"num_cpus": 1}, {"num_cpus": 1}]) as cluster:
    import ray
    iterator = iter(build())
    got = digests(next(iterator) for _ in range(10))
    while len({worker.node for worker in workers(iterator)}) < 2:
        time.sleep(0.1)
    assert ray.available_resources().get("CPU", 0) == 0
    os.kill(workers(iterator)[0].pid, signal.SIGKILL)
    got += digests(next(iterator) for _ in range(20))
    busy = workers(iterator)[0].node
    cluster.remove_node(next(node for node in cluster.worker_nodes if node.node_id == busy), allow_graceful=False)
    assert got + digests(iterator) == expected
"""
    run_script(PRELUDE + script, tmp_path)


def test_a_frozen_node_costs_only_time(tmp_path):
    script = """
expected = digests(build())
ds.config.set_executor("ray")
ds.config.set_node_timeout(2)
with local_cluster([{"num_cpus": 0}, {"num_cpus": 1}, {"num_cpus": 1}], quick_deaths=False) as cluster:
    iterator = iter(build())
    got = digests(next(iterator) for _ in range(10))
    busy = next(node for node in cluster.worker_nodes if node.node_id == workers(iterator)[0].node)
    raylet = psutil.Process(busy.all_processes["raylet"][0].process.pid)
    frozen = [raylet, *raylet.children(recursive=True)]
    try:
        for process in frozen:
            process.suspend()
        assert got + digests(iterator) == expected
    finally:
        for process in frozen:
            process.kill()
"""
    run_script(PRELUDE + script, tmp_path)


def test_nodes_that_join_full_clusters_and_what_a_node_lacks(tmp_path):
    script = """
import importlib, pathlib, shutil, sys
pathlib.Path("lib/beside").mkdir(parents=True)
pathlib.Path("lib/beside/code.py").write_text(
    "import time, ray\\ndef node(x):\\n    time.sleep(0.01)\\n    return ray.get_runtime_context().get_node_id()\\n"
)
ds.config.set_executor("ray")
with local_cluster([{"num_cpus": 0}, {"num_cpus": 1}]) as cluster:
    import ray
    sys.path.append("lib")
    from beside.code import node
    sys.path.remove("lib")  # as on another host, the workers cannot find the file
    iterator = iter(numbers(10**6).map(node, python_multiprocessing=True))
    first = next(iterator)[0].item()
    joined = cluster.add_node(num_cpus=1).node_id
    assert first != joined
    while next(iterator)[0].item() != joined:
        pass

    # Every CPU is reserved now, and yet an unfused pipeline of several actors runs.
    ds.config.set_fusion(False)
    assert len(list(numbers(4).batch(2))) == 2
    ds.config.set_fusion(True)
    iterator.close()

    from support import write_photos
    photos = ds.ImageFolderDataset(write_photos(pathlib.Path("photos"), 2))
    len(photos)
    shutil.rmtree("photos")
    try:
        list(photos)
    except ds.OpError as error:
        print(error)
"""
    assert "cannot see" in run_script(PRELUDE + script, tmp_path).stdout


def test_a_node_without_feedline_says_so(tmp_path):
    script = """
import pathlib
pathlib.Path("bare").mkdir()
pathlib.Path("bare/sitecustomize.py").write_text(
    "import sys\\n"
    "class Absent:\\n"
    "    def find_spec(self, name, *rest):\\n"
    "        if name == 'feedline':\\n"
    "            raise ModuleNotFoundError(\\"No module named 'feedline'\\")\\n"
    "sys.meta_path.insert(0, Absent())\\n"
)
ds.config.set_executor("ray")
with local_cluster([{"num_cpus": 0}]) as cluster:
    os.environ["PYTHONPATH"] = os.path.abspath("bare")
    cluster.add_node(num_cpus=1)
    try:
        list(numbers(4))
    except ds.OpError as error:
        print(error)
"""
    assert "lacks feedline" in run_script(PRELUDE + script, tmp_path).stdout
