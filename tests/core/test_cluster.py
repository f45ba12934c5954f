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
    busy = nodes_of(iterator)  # for a moment, the killed worker's replacement may be on the driver's node
    cluster.remove_node(max(cluster.worker_nodes, key=lambda node: node.node_id in busy), allow_graceful=False)
    assert got + digests(iterator) == expected
"""
    run_script(PRELUDE + script, tmp_path)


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
