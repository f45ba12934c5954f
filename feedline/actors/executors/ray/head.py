"""The process that runs the private Ray, so that its variables, patches and signals stay out of the trainer's.

It has a session of its own, which Ctrl-C does not reach, and it stops Ray when the trainer's process has gone.
"""

import contextlib
import logging
import os
import select
import shlex
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from typing import Any

_MAIN = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import main; main(*map(int, sys.argv[1:3]))"
_VARIABLES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this makes the node's address 127.0.0.1
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "FEEDLINE_PROFILE": "",
}
_SYSTEM_CONFIG = {  # Ray refuses a name here that it does not know, and passes the values on to the driver
    "enable_pipe_based_agent_to_parent_health_check": True,
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    "worker_niceness": 0,
    "memory_monitor_refresh_ms": 0,  # it would kill workers for the memory that the trainer takes
    "raylet_report_resources_period_milliseconds": 1000,
}


def launch(cores: int, store_size: int, variables: dict[str, str]) -> subprocess.Popen[str]:
    """A negative `store_size` asks for a store of that many bytes in a file."""
    return subprocess.Popen(
        [sys.executable, "-c", _MAIN, str(cores), str(store_size), *sys.path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=dict(os.environ) | _VARIABLES | variables,
        text=True,
        start_new_session=True,
    )


def address_of(process: subprocess.Popen[str]) -> str:
    """Wait until its Ray is up."""
    said = ["its process ended"]
    for line in process.stdout or ():
        if line.startswith("address "):
            return line.split()[1]
        said.append(line.strip())
    raise RuntimeError(said[-1].rstrip("."))


def main(cores: int, store_size: int) -> None:
    import ray

    trainer = os.getppid()
    folder = tempfile.mkdtemp(prefix="feedline-", dir=os.environ.get("RAY_TMPDIR") or "/tmp")  # short, for sockets
    warnings.simplefilter("ignore")
    try:
        with without_services(folder):
            ray.init(
                address="local",
                num_cpus=cores,
                num_gpus=0,
                resources={"TPU": 0},  # counting TPUs would ask a metadata server
                object_store_memory=abs(store_size),
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                _temp_dir=folder,
                _plasma_directory=folder if store_size < 0 else None,
                _system_config=_SYSTEM_CONFIG,
            )
        print("address", ray.get_runtime_context().gcs_address, flush=True)
        for stream in (1, 2):  # nobody reads them any more
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        while os.getppid() == trainer and not select.select([sys.stdin], [], [], 0.5)[0]:
            pass
    finally:
        ray.shutdown()
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def without_services(folder: str) -> Iterator[None]:
    """Start Ray without its API server, which probes cloud metadata addresses, its monitors and its two agents.

    There is no public switch for any of these. The agents would take 100 MB and outlive a killed driver by a minute.
    In their place a shell waits for the raylet to end, and then removes Ray's temporary folder.
    """
    from unittest import mock

    from ray import _raylet
    from ray._private import node, ray_constants, services

    launch = services.start_ray_process
    stand_in = shlex.join(["/bin/sh", "-c", f"cat >/dev/null; sleep 2; rm -rf {shlex.quote(folder)}"])

    def start_process(command: list[str], process_type: str, *args: Any, **kwargs: Any) -> Any:
        if process_type == ray_constants.PROCESS_TYPE_RAYLET:
            flags = dict(flag.split("=", 1) for flag in command if "=" in flag)
            for port in ("METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN", "RUNTIME_ENV_AGENT"):
                name = getattr(_raylet, f"{port}_PORT_NAME")
                _raylet.persist_port(flags["--session_dir"], flags["--node_id"], name, -1)
            agents = ("--dashboard_agent_command", "--runtime_env_agent_command")
            command = [f"{flag.split('=')[0]}={stand_in}" if flag.startswith(agents) else flag for flag in command]
        return launch(command, process_type, *args, **kwargs)

    def skip(*args: Any, **kwargs: Any) -> None:
        pass

    with (
        mock.patch.multiple(node.Node, start_api_server=skip, start_monitor=skip, start_log_monitor=skip),
        mock.patch.multiple(ray_constants, ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False),
        mock.patch.object(services, "start_ray_process", start_process),
    ):
        yield
