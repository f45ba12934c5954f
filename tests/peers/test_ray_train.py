import os
import secrets
import tempfile
from pathlib import Path

import pytest
from support import run_script

EXAMPLE = Path(__file__).parents[2] / "examples" / "ray_train.py"

# Ray Train needs the agent for runtime environments, which `local_cluster` leaves out. The API server, which would
# probe cloud metadata addresses, stays off here too.
SCRIPT = """
    import os, runpy, sys
    from unittest import mock
    import ray
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    with mock.patch.multiple(Node, start_api_server=mock.DEFAULT, start_monitor=mock.DEFAULT):
        head = {"num_cpus": 3, "resources": {"TPU": 0}, "include_dashboard": False}
        cluster = Cluster(initialize_head=True, head_node_args=head)
    try:
        os.environ["RAY_ADDRESS"] = cluster.address
        runpy.run_path(sys.argv[1], run_name="__main__")
    finally:
        ray.shutdown()
        cluster.shutdown()
"""


def test_the_ray_train_example_learns_its_line(tmp_path):
    pytest.importorskip("pandas", reason='it needs "ray[train]"')
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short:
        loopback = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "GLOO_SOCKET_IFNAME": "lo",
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        private = {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_TMPDIR": short,
            "HOME": short,
        }
        done = run_script(SCRIPT, tmp_path, EXAMPLE, env=os.environ | loopback | private)
    assert "epochs 3, weights [1.0, 2.0, 3.0]" in done.stdout + done.stderr
