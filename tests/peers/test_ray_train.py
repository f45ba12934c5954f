import os
from pathlib import Path

import pytest
from support import run_script

TESTS = Path(__file__).parents[1]

SCRIPT = """
    import os, runpy, sys
    from cluster_support import local_cluster

    with local_cluster([{"num_cpus": 3}], connect=False) as cluster:
        os.environ.update(RAY_ADDRESS=cluster.address, HOME=os.getcwd())
        runpy.run_path(sys.argv[1], run_name="__main__")
"""


def test_the_ray_train_example_learns_its_line(tmp_path):
    pytest.importorskip("pandas", reason='it needs "ray[train]"')
    environment = os.environ | {"PYTHONPATH": str(TESTS), "GLOO_SOCKET_IFNAME": "lo"}
    done = run_script(SCRIPT, tmp_path, TESTS.parent / "examples" / "ray_train.py", env=environment)
    assert "epochs 3, weights [1.0, 2.0, 3.0]" in done.stdout
