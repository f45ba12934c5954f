"""Joining the user's Ray, or starting a private one that listens on loopback alone and contacts nothing."""

import atexit
import concurrent.futures
import contextlib
import logging
import os
import queue
import secrets
import shlex
import shutil
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import psutil

from feedline.actors.scheduler import watch
from feedline.common.errors import OpError
from feedline.common.settings import Settings, default_budget, usable_cores

log = logging.getLogger("feedline")

_SMALLEST_STORE = 80 << 20
_LARGEST_FILE_STORE = 9 << 30  # Ray refuses a larger store outside /dev/shm

_requests: "queue.SimpleQueue[tuple[Settings, concurrent.futures.Future[None]]]" = queue.SimpleQueue()
_starting = threading.Lock()
_thread_lock = threading.Lock()
_thread: threading.Thread | None = None
_private: str | None = None  # the address of the private Ray


def is_up() -> bool:
    return not _starting.locked() and "ray" in sys.modules and getattr(sys.modules["ray"], "is_initialized", bool)()


def is_private() -> bool:
    """Whether the Ray that is up is feedline's own."""
    import ray

    return ray.get_runtime_context().gcs_address == _private


def start(settings: Settings) -> "concurrent.futures.Future[None]":
    """Have Ray up soon. Ray's processes die with the thread that started them, so that thread never ends."""
    global _thread
    future: concurrent.futures.Future[None] = concurrent.futures.Future()
    if is_up():
        future.set_result(None)
        return future
    with _thread_lock:
        if _thread is None:
            _thread = threading.Thread(target=_serve, name="feedline-ray", daemon=True)
            _thread.start()
    _requests.put((settings, future))
    return future


def _serve() -> None:
    while True:
        settings, future = _requests.get()
        failure = None
        with _starting:
            try:
                _connect(settings)
            except Exception as cause:
                failure = OpError(f'Ray did not start: {cause}. config.set_executor("inline") runs without it.')
                failure.__cause__ = cause
        future.set_exception(failure) if failure else future.set_result(None)


@contextlib.contextmanager
def _environment(**variables: str) -> Iterator[None]:
    """Ray's processes inherit these. The user's later subprocesses do not."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})


def _import_ray() -> Any:
    hook = sys.excepthook
    import ray

    sys.excepthook = hook
    ray._private.ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER = True  # it would print a stack trace at SIGTERM
    return ray


def _connect(settings: Settings) -> None:
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        return
    if os.environ.get("RAY_ADDRESS", "local") not in ("", "local"):
        _import_ray().init(address=os.environ["RAY_ADDRESS"], logging_level=logging.ERROR, log_to_driver=False)
    else:
        _start_private(settings)
    atexit.register(_stop)


def _store_size(settings: Settings) -> int:
    """Room for two pipelines at their budget, and for caches. Negative if it must be a file."""
    size = max(_SMALLEST_STORE, 2 * (settings.memory_budget or default_budget(usable_cores())))
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if not os.path.isdir("/dev/shm"):
        return size
    if size * ranks <= 0.95 * (free := shutil.disk_usage("/dev/shm").free):
        return max(size, min(free, psutil.virtual_memory().available) // 2 // ranks)  # only written pages count
    log.warning(
        "/dev/shm has %d MiB free and feedline wants %d MiB, so blocks go through a file, which is slower. "
        "Enlarge it (docker run --shm-size), or lower config.set_memory_budget.",
        free >> 20,
        size * ranks >> 20,
    )
    return -min(size, _LARGEST_FILE_STORE)


def _start_private(settings: Settings) -> None:
    from unittest import mock

    global _private
    folder = tempfile.mkdtemp(prefix="feedline-", dir=os.environ.get("RAY_TMPDIR") or "/tmp")  # short, for sockets
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    size = _store_size(settings)
    with _environment(
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on any system, this makes the node's address 127.0.0.1
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
        RAY_enable_pipe_based_agent_to_parent_health_check="1",
        RAY_enable_metrics_collection="0",
        RAY_task_events_report_interval_ms="0",
        RAY_worker_niceness="0",
        RAY_memory_monitor_refresh_ms="0",  # it would kill workers for the memory that the trainer takes
        RAY_raylet_report_resources_period_milliseconds="1000",
    ):
        ray = _import_ray()
        with (
            without_services(folder),
            mock.patch("ray._private.worker.listen_error_messages", lambda *args: None),  # feedline reports deaths
            warnings.catch_warnings(action="ignore", category=FutureWarning),
        ):
            ray.init(
                address="local",
                num_cpus=usable_cores(),
                num_gpus=0,
                resources={"TPU": 0},  # counting TPUs would ask a metadata server
                object_store_memory=abs(size),
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                _temp_dir=folder,
                _plasma_directory=folder if size < 0 else None,
            )
    _private = ray.get_runtime_context().gcs_address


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


def _stop() -> None:
    watch.close_runs()
    sys.modules["ray"].shutdown()


@atexit.register
def _finish_starting() -> None:
    """A program that ends while Ray starts waits for it, so that Ray can be stopped whole."""
    if _starting.acquire(timeout=30) and _private is not None:
        _stop()
