"""Joining the user's Ray, or starting a private one that listens on loopback alone and contacts nothing."""

import contextlib
import logging
import os
import secrets
import shutil
import signal
import subprocess
import sys
import threading
import warnings
from collections.abc import Iterator

from feedline.actors.executors.ray import head
from feedline.common.errors import OpError
from feedline.common.limits import available_memory, ranks_here, usable_cores
from feedline.common.settings import Settings, default_budget

log = logging.getLogger("feedline")

_SMALLEST_STORE = 80 << 20
_LARGEST_FILE_STORE = 9 << 30  # Ray refuses a larger store outside /dev/shm
_LARGEST_MAC_STORE = 2 << 30  # and a larger one on macOS

_starting = threading.Lock()
_joining = False  # Ray calls itself initialized a little before it can be used
_head: subprocess.Popen[str] | None = None  # the process that runs the private Ray
_private: str | None = None  # that Ray's address
_had_ray_at_fork = False
_inherited = False  # whether this process is a fork of one that had joined a Ray, whose connections it cannot use


def _is_initialized() -> bool:
    return getattr(sys.modules.get("ray"), "is_initialized", bool)()


def _before_fork() -> None:
    global _had_ray_at_fork
    _had_ray_at_fork = _inherited or _joining or _is_initialized()


def _after_fork() -> None:
    global _inherited, _starting
    _inherited, _starting = _had_ray_at_fork, threading.Lock()


os.register_at_fork(before=_before_fork, after_in_child=_after_fork)


def is_up() -> bool:
    return not (_inherited or _joining) and _is_initialized()


def is_private() -> bool:
    """Whether the Ray that is up is feedline's own."""
    return _private is not None and sys.modules["ray"].get_runtime_context().gcs_address == _private


def named_address() -> str:
    return "" if (address := os.environ.get("RAY_ADDRESS", "")) == "local" else address


def is_chosen(executor: str) -> bool:
    """Whether workers are Ray actors under this setting. "auto" takes only a Ray that is the program's own."""
    if executor != "auto" or _inherited:
        return executor == "ray"
    return not is_private() if is_up() else bool(named_address())


def start(settings: Settings) -> None:
    """Have Ray up. It works on the caller's thread, since Ray sets variables that other threads may be reading."""
    global _joining
    if _inherited:
        raise OpError(
            "This process is a fork of one that had joined Ray, so it cannot use Ray. Start it with "
            'spawn, or call config.set_executor("processes").'
        )
    with _starting:
        is_client = _is_initialized() and sys.modules["ray"].util.client.ray.is_connected()
        if is_client or (not _is_initialized() and named_address().startswith("ray://")):
            raise OpError("Ray Client (ray://) is not supported. Run the program on a node of the cluster.")
        if _is_initialized():
            return
        try:
            _joining = True
            with process_left_as_it_is():
                _join(named_address()) if named_address() else _start_private(settings)
        except Exception as cause:
            raise OpError(f'Ray did not start: {cause}. config.set_executor("processes") runs without it.') from cause
        finally:
            _joining = False


@contextlib.contextmanager
def process_left_as_it_is() -> Iterator[None]:
    """Undo what importing and joining Ray do to the environment, the hooks and the warning filters."""
    environment, hook, on_term = dict(os.environ), sys.excepthook, signal.getsignal(signal.SIGTERM)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield
    finally:
        for name in os.environ.keys() - environment.keys():
            if name.startswith("RAY_") or name == "PYTHONBREAKPOINT":  # Ray points `breakpoint()` at its debugger
                del os.environ[name]
        os.environ.update({name: value for name, value in environment.items() if os.environ.get(name) != value})
        sys.excepthook = hook
        if on_term is not None and signal.getsignal(signal.SIGTERM) is not on_term:
            signal.signal(signal.SIGTERM, on_term)


def _join(address: str) -> None:
    from unittest import mock

    import ray

    with mock.patch("ray._private.ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True):  # it would take SIGTERM
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)


def _store_size(settings: Settings) -> int:
    """Room for two pipelines at their budget, and for caches. Negative if it must be a file."""
    most = max(_SMALLEST_STORE, available_memory() // 2)  # Ray refuses a store that the container could not hold
    size = min(most, max(_SMALLEST_STORE, 2 * (settings.memory_budget or default_budget(usable_cores()))))
    if not os.path.isdir("/dev/shm"):
        return min(size, _LARGEST_MAC_STORE)
    if size <= 0.95 * (free := shutil.disk_usage("/dev/shm").free) / ranks_here():
        return max(size, min(free // 2 // ranks_here(), most))  # only written pages count
    log.warning(
        "/dev/shm has %d MiB free and Ray wants %d MiB, so blocks go through a file, which is slower. Enlarge it "
        '(docker run --shm-size), or call config.set_executor("processes"), which needs none.',
        free >> 20,
        size * ranks_here() >> 20,
    )
    return -min(size, _LARGEST_FILE_STORE)


def _start_private(settings: Settings) -> None:
    from unittest import mock

    global _head, _private
    if _head is not None:  # the program has shut the last one down
        _head.communicate()
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32)}
    _head = head.launch(usable_cores(), _store_size(settings), token)
    os.environ.update(token)
    import ray  # meanwhile

    address = head.address_of(_head)
    with (
        mock.patch.multiple(ray._private.ray_constants, ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False),
        mock.patch("ray._private.worker.listen_error_messages", lambda *args: None),  # feedline reports deaths
    ):
        _join(address)
    _private = ray.get_runtime_context().gcs_address
