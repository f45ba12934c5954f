"""A model's map on nodes with resources, on the private Ray and in local processes."""

import psutil
import pytest
from cluster_support import PRELUDE
from journal import Doubler, noted
from support import check_contract, eventually, firsts, numbers, run_script

import feedline as ds

MODELS = f"""{PRELUDE}
import pytest
from journal import Doubler, noted
from support import firsts

def model(rows, journal="journal", seconds=0.0, **options):
    return rows.map(Doubler, init_args=[os.path.abspath(journal), (), seconds], batch_size=8, **options)

ds.config.set_executor("auto")
"""


@pytest.mark.parametrize("spare", [False, True])
def test_a_model_runs_only_by_its_resource_is_built_once_and_survives_the_loss_of_a_node(tmp_path, spare):
    """With a `spare` node the lost replica is built again there. Without, the other one carries on alone."""
    script = f"""
special = {{"num_cpus": 1, "resources": {{"model": 1}}}}
with local_cluster([{{"num_cpus": 0}}, {{"num_cpus": 1}}, *[special] * {2 + spare}], quick_deaths=False) as cluster:
    import ray
    equipped = {{node["NodeID"] for node in ray.nodes() if "model" in node["Resources"]}}
    other = Doubler(os.path.abspath("others"))
    rows = model(numbers(10**6).map(other, python_multiprocessing=True), seconds=0.02, num_parallel_workers=2,
                 resources={{"model": 1}}).map(other, python_multiprocessing=True)
    with rows.create_tuple_iterator() as iterator:
        got = []
        def take_until(condition):
            while got.extend(firsts(next(iterator) for _ in range(40))) or not condition():
                pass
        take_until(lambda: len(set(noted("journal", "called"))) == 2)
        first = noted("journal", "built", "node")
        assert len(first) == len(set(first)) == 2
        for process in processes_of(next(node for node in cluster.worker_nodes if node.node_id == first[0])):
            process.kill()
        enough = len(got) + 1000
        take_until(lambda: len(got) > enough and len(set(noted("journal", "called"))) == {2 + spare})
    assert got == list(range(0, 8 * len(got), 8))
    built = noted("journal", "built")
    assert len(built) == len(set(built)) == {2 + spare} and sorted(noted("journal", "closed")) == sorted(built[1:])
    assert set(noted("journal", "built", "node")) == set(noted("journal", "called", "node")) == equipped
    assert not set(noted("others", "called", "node")) & equipped
    for batch in noted("journal", "called", "rows"):
        assert batch == list(range(batch[0] // 16 * 16, batch[0] + 16, 2))
    assert eventually(lambda: ray.available_resources().get("model") == {1 + spare})
"""
    run_script(MODELS + script, tmp_path, timeout=240)


def test_replicas_get_a_gpu_each_and_what_cannot_be_met_fails(tmp_path):
    script = """
ds.config.set_node_timeout(3)
with local_cluster([{"num_cpus": 1}, {"num_cpus": 2, "num_gpus": 2}]) as cluster:
    for options, message in [
        ({"num_gpus": 1, "num_parallel_workers": 3}, "3 replicas with 1 GPU each, and the cluster has room for 2"),
        ({"num_cpus": 3}, "room for 0: it has 3 CPUs on 2 nodes"),
        ({"memory": 2**50}, "1,048,576 GiB of memory"),
        ({"resources": {"ssd": 1}}, 'it has 0 "ssd"'),
    ]:
        with pytest.raises(ds.OpError, match=message):
            firsts(model(numbers(9), **options))
    assert not noted("journal", "built")
    ds.config.set_node_timeout(60)
    iterator = iter(model(numbers(10**6), num_gpus=1, num_parallel_workers=2))
    next(iterator)
    assert eventually(lambda: len(workers_of(iterator)) == 2)
    assert sorted(noted("journal", "built", "gpus")) == ["0", "1"]
    ds.config.set_node_timeout(3)
    with pytest.raises(ds.OpError, match="other loops or stages hold what there is"):
        firsts(model(numbers(9), num_gpus=1))
    iterator.close()
    iterator = iter(model(numbers(10**6), "later", num_gpus=2, num_cpus=2, memory=2**20))
    next(iterator)
    assert sorted(noted("later", "built", "gpus")[0].split(",")) == ["0", "1"]
    assert noted("later", "built", "threads") == ["2"]
    cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
    with pytest.raises(ds.OpError, match="no node that has that is left"):
        firsts(iterator)
"""
    run_script(MODELS + script, tmp_path, timeout=240)


def test_on_an_autoscaling_cluster_a_replica_waits_for_its_node(tmp_path):
    script = """
import threading
os.environ["RAY_NODE_TYPE_NAME"] = "head"  # as `ray up` and KubeRay set it
with local_cluster([{"num_cpus": 1}]) as cluster:
    import ray, concurrent.futures
    result = concurrent.futures.ThreadPoolExecutor().submit(firsts, iter(model(numbers(9), num_gpus=1)))
    assert eventually(lambda: any(one["State"] == "PENDING_CREATION" for one in ray._private.state.actors().values()))
    joined = cluster.add_node(num_cpus=1, num_gpus=1).node_id
    assert result.result() == list(range(0, 18, 2)) and noted("journal", "built", "node") == [joined]
"""
    assert "wait for the autoscaler" in run_script(MODELS + script, tmp_path).stderr


@pytest.mark.parametrize("executor", ["processes", "ray"])
def test_a_model_in_a_worker_is_closed_however_its_loop_ends(tmp_path, executor):
    script = f"""
ds.config.set_executor("{executor}")
os.environ["CUDA_VISIBLE_DEVICES"] = "4"
iterator = model(numbers(20), num_gpus=1).create_tuple_iterator(num_epochs=2)
assert firsts(iterator) == firsts(iterator) == list(range(0, 40, 2))
assert len(noted("journal", "closed")) == 1 and noted("journal", "built", "gpus") == ["4"]
with pytest.raises(ds.OpError, match="row 6: .*a bad row"):
    firsts(numbers(9).map(Doubler, init_args=["journal", [6]]))
assert len(noted("journal", "closed")) == 2
for _ in model(numbers(10**6)):
    break
assert eventually(lambda: len(noted("journal", "closed")) == 3)
left_open = iter(model(numbers(10**6)))
next(left_open)
"""
    run_script(MODELS + script, tmp_path)
    built = noted(tmp_path / "journal", "built")
    assert len(built) == 4 and noted(tmp_path / "journal", "closed") == built
    assert eventually(lambda: not any(map(psutil.pid_exists, built)))


@pytest.mark.parametrize("executor", ["processes", "ray"])
def test_a_model_that_cannot_be_built_says_why(tmp_path, executor):
    class Crashes(Doubler):
        def __init__(self):
            psutil.Process().kill()

    ds.config.set_executor(executor)
    with pytest.raises(ds.OpError, match=r"Doubler.__init__ \(map at .*\) failed: .*No such file"):
        firsts(numbers(9).map(Doubler, init_args=[tmp_path / "no" / "folder"]))
    with pytest.raises(ds.OpError, match="Does its model crash while it is built"):
        firsts(numbers(9).map(Crashes))


class Centred:
    """Its values show where each batch begins and ends, and what it drew."""

    def __call__(self, x):
        return x - x.mean() + ds.rng().random()


@pytest.mark.parametrize("replicas", [1, 3])
def test_every_executor_gives_the_same_batches(replicas):
    def build():
        rows = numbers(300, shuffle=True).filter(lambda x: x % 3)
        return rows.map(Centred, batch_size=7, num_parallel_workers=replicas).shuffle(10).batch(4)

    check_contract(build, varies=True)
