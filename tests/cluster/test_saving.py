"""Saves that lose a node, their driver or their store."""

import pytest
from cluster_support import PRELUDE
from s3_support import s3_server  # noqa: F401
from save_support import fail_each_request
from support import run_script


@pytest.mark.parametrize(("files", "old_files"), [(2, 2), (1, 1), (2, 0), (1, 3)])
@pytest.mark.parametrize(("fate", "lasting"), [("refused", False), ("unanswered", False), ("unanswered", True)])
def test_no_failed_request_loses_the_old_and_the_new_files(s3_server, fate, lasting, files, old_files):  # noqa: F811
    fail_each_request(s3_server, fate, lasting, files, old_files)


def test_a_node_and_then_the_driver_die(tmp_path):
    (tmp_path / "job.py").write_text(
        PRELUDE
        + """
import sys
ds.config.set_executor(sys.argv[1])
numbers(1200, shuffle=True).map(slow, python_multiprocessing=True).filter(lambda x: len(x) % 3).map(
    lambda x: x[:2000], python_multiprocessing=True
).save(f"{sys.argv[1]}/a", file_type="parquet", rows_per_file=50, resume=True)
"""
    )
    script = """
import pathlib, subprocess, sys

def written():
    return len(list(pathlib.Path("ray").glob(".a*/files/*")))

subprocess.run([sys.executable, "job.py", "inline"], check=True)
with local_cluster([{"num_cpus": 0}, {"num_cpus": 1}, {"num_cpus": 1}], connect=False, quick_deaths=False) as cluster:
    command, env = [sys.executable, "job.py", "ray"], os.environ | {"RAY_ADDRESS": cluster.address}
    with subprocess.Popen(command, env=env) as driver:
        assert eventually(lambda: written() > 2, 90)
        for process in processes_of(next(iter(cluster.worker_nodes))):
            process.kill()
        assert eventually(lambda: written() > 9, 90)
        driver.kill()
    assert written()
    subprocess.run(command, env=env, check=True)
"""
    run_script(PRELUDE + script, tmp_path, timeout=300)
    resumed, unbroken = (
        {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()} for name in ("ray", "inline")
    )
    assert len(unbroken) == 16
    assert resumed == unbroken
