"""Nodes that die, freeze and join, under Ray's stock health checks. They are slow, so `make test-cluster` runs them."""

import pytest
from cluster_support import PRELUDE
from support import run_script

THREE_NODES = """
expected = digests(build())
ds.config.set_executor("auto")
with local_cluster([{"num_cpus": 0}, {"num_cpus": 1}, {"num_cpus": 1}], quick_deaths=False) as cluster:
    import ray
    iterator = iter(build())
    got = digests(next(iterator) for _ in range(10))
    assert eventually(lambda: len(nodes_of(iterator)) == 2)
"""


@pytest.mark.parametrize("killed", [1, 2])
@pytest.mark.parametrize("replicas", [None, 2])
def test_killed_nodes_change_no_batch_and_no_timeout_is_waited_for(tmp_path, killed, replicas):
    """The node timeout is an hour, so only noticing the deaths can end the wait."""
    settings = "ds.config.set_node_timeout(3600)\n" + (
        f"ds.config.set_num_parallel_workers({replicas})" * bool(replicas)
    )
    script = f"""
    time.sleep(1)  # it works ahead, so finished blocks lie on the nodes
    for process in [one for node in list(cluster.worker_nodes)[:{killed}] for one in processes_of(node)]:
        process.kill()
    print(got + digests(iterator) == expected)
"""
    assert run_script(PRELUDE + settings + THREE_NODES + script, tmp_path).stdout == "True\n"


def test_a_frozen_node_costs_only_time(tmp_path):
    script = """
    frozen = processes_of(next(iter(cluster.worker_nodes)))
    try:
        for process in frozen:
            process.suspend()
        print(got + digests(iterator) == expected)
    finally:
        for process in frozen:
            process.kill()
"""
    assert run_script(PRELUDE + THREE_NODES + script, tmp_path, timeout=200).stdout == "True\n"


@pytest.mark.parametrize("replicas", [None, 2])
def test_a_node_that_joins_takes_over_from_the_trainers_host(tmp_path, replicas):
    script = f"""
ds.config.set_executor("auto")
with local_cluster([{{"num_cpus": 0}}], quick_deaths=False) as cluster:
    import ray
    rows = numbers(10**6).map(slow, python_multiprocessing=True, num_parallel_workers={replicas})
    iterator = iter(rows)
    got = [int(next(iterator)[0][0])]
    assert nodes_of(iterator) == {{ray.get_runtime_context().get_node_id()}}
    joined = cluster.add_node(num_cpus=1).node_id
    while nodes_of(iterator) != {{joined}}:
        got.append(int(next(iterator)[0][0]))
    assert got == list(range(len(got)))
    print(sum(one["State"] == "PENDING_CREATION" for one in ray._private.state.actors().values()))
"""
    # Only a number that was asked for leaves demand for the autoscaler.
    assert run_script(PRELUDE + script, tmp_path).stdout == ("1\n" if replicas else "0\n")


def test_a_small_head_does_not_keep_the_work_off_the_accelerator_hosts(tmp_path):
    script = """
ds.config.set_executor("auto")
with local_cluster([{"num_cpus": 1}, {"num_cpus": 2, "num_gpus": 1}], quick_deaths=False) as cluster:
    iterator = iter(build())
    next(iterator)
    print(eventually(lambda: len(nodes_of(iterator)) == 2))
"""
    assert run_script(PRELUDE + script, tmp_path).stdout == "True\n"


def test_a_served_epoch_moves_between_world_sizes_while_a_node_dies(tmp_path):
    script = """
import concurrent.futures, itertools

def dataset():
    rows = numbers(240, shuffle=True).map(slow, python_multiprocessing=True)
    return rows.filter(lambda x: len(x) % 3).map(lambda x: x[:9], python_multiprocessing=True).batch(2)

def serve(world_size, state, steps):
    def rank(number):
        with ds.connect(f"world{world_size}", number) as connection:
            if state:
                connection.load_state_dict(state)
            return digests(itertools.islice(connection, steps)), connection.state_dict()

    with dataset().serve(f"world{world_size}", world_size), concurrent.futures.ThreadPoolExecutor(4) as threads:
        batches, states = zip(*threads.map(rank, range(world_size)))
    return [batch for step in zip(*batches, strict=True) for batch in step], states[0]

expected = digests(dataset())
ds.config.set_executor("auto")
with local_cluster([{"num_cpus": 0}, {"num_cpus": 1}, {"num_cpus": 1}], quick_deaths=False) as cluster:
    first, state = serve(3, None, 8)
    for process in processes_of(next(iter(cluster.worker_nodes))):
        process.kill()
    second, state = serve(2, state, 10)
    third, _ = serve(4, state, None)
    print(first + second + third == expected, len(expected))
"""
    assert run_script(PRELUDE + script, tmp_path, timeout=200).stdout == "True 80\n"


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
