"""A Ray cluster of three nodes that the user started. Each test is a script, since a process joins only one Ray."""

from cluster_support import PRELUDE
from support import run_script


def test_a_killed_worker_and_a_killed_node_change_no_batch(tmp_path):
    script = """
expected = digests(build())
ds.config.set_executor("ray")
with local_cluster([{"num_cpus": 0}, {"num_cpus": 1}, {"num_cpus": 1}]) as cluster:
    import ray
    iterator = iter(build())
    got = digests(next(iterator) for _ in range(10))
    assert eventually(lambda: len(nodes_of(iterator)) == 2)
    os.kill(workers_of(iterator)[0].pid, signal.SIGKILL)
    got += digests(next(iterator) for _ in range(20))
    busy = nodes_of(iterator).pop()
    cluster.remove_node(next(node for node in cluster.worker_nodes if node.node_id == busy), allow_graceful=False)
    assert got + digests(iterator) == expected
"""
    run_script(PRELUDE + script, tmp_path)


def test_nodes_that_join_full_clusters_and_what_a_node_lacks(tmp_path):
    script = """
import importlib, pathlib, shutil, sys
pathlib.Path("lib/beside").mkdir(parents=True)
pathlib.Path("lib/beside/code.py").write_text(
    "def node(x):\\n    from beside import late\\n    return late.node()\\n"
)
pathlib.Path("lib/beside/late.py").write_text(
    "import time, ray\\ndef node():\\n    time.sleep(0.01)\\n    return ray.get_runtime_context().get_node_id()\\n"
)
ds.config.set_executor("ray")
with local_cluster([{"num_cpus": 0}, {"num_cpus": 1}]) as cluster:
    import ray
    sys.path.append("lib")
    import beside.late
    from beside.code import node
    sys.path.remove("lib")  # as on another host, the workers cannot find the file
    iterator = iter(numbers(10**6).map(node, python_multiprocessing=True))
    first = next(iterator)[0].item()
    joined = cluster.add_node(num_cpus=1).node_id
    assert first != joined
    while next(iterator)[0].item() != joined:
        pass

    # The pipeline has reserved nothing, so another job gets its CPUs. It gives way to that job, and asks for no more.
    other = [ray.remote(num_cpus=1)(type("Other", (), {})).remote() for _ in range(2)]
    ray.get([one.__ray_ready__.remote() for one in other])
    here = ray.get_runtime_context().get_node_id()
    while next(iterator)[0].item() != here:
        pass
    assert eventually(lambda: nodes_of(iterator) == {here})
    assert not [one for one in ray._private.state.actors().values() if one["State"] == "PENDING_CREATION"]

    # Every CPU is taken, and yet an unfused pipeline of several actors runs.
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
