"""The fork server: a process with one thread, from which workers are forked on request.

A worker then starts in milliseconds and shares the server's memory, and a replacement starts from the same state as
the worker that it replaces. A server comes in three kinds:

- `spawned` is a new interpreter with feedline loaded. It serves every stage of built-in ops, and knows nothing of the
  trainer's threads, devices or memory.
- `forked` is a fork of the trainer, for one stage with the user's code. Its workers have the modules, globals, closures
  and memory maps as they were at that moment, so nothing is pickled and no `__main__` guard is needed.
- `launch` gives a new interpreter to one stage with resources of its own; see dedicated.py.

The trainer's process never waits for one: a server leads a process group, and ends it once its socket closes.
"""

import contextlib
import multiprocessing
import multiprocessing.connection
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from typing import NoReturn, Protocol

from feedline.actors.executors.capacity import thread_variables
from feedline.actors.executors.processes import inheritance, worker
from feedline.actors.executors.processes.channel import socket_pair

GRACE = 3.0  # seconds that workers get to close their kernels
_MOST_FILES = 250  # in one request
_REQUEST = 4  # bytes, which hold the worker's number
_MAIN = "import sys; sys.path[:] = sys.argv[1:]; from {} import main; main()"


class Starter(Protocol):
    """Whatever starts a stage's worker processes."""

    @property
    def alive(self) -> bool: ...

    def start_worker(self, number: int, descriptors: Sequence[int]) -> None:
        """Have a process call `worker.main`. `number` tells it from the stage's other workers."""

    def kill(self) -> None:
        """End it, with all its workers."""

    def close(self) -> None: ...


class ForkServer:
    """The trainer's handle on one."""

    def __init__(self, pid: int, control: socket.socket) -> None:
        self.pid, self._control = pid, control
        self._ended = threading.Event()
        threading.Thread(target=self._reap, name="feedline-reaper", daemon=True).start()

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):  # the program has waited for it
            os.waitpid(self.pid, 0)
        self._ended.set()

    @property
    def alive(self) -> bool:
        return not self._ended.is_set()

    def start_worker(self, number: int, descriptors: Sequence[int]) -> None:
        """Have it fork a worker, which gets the descriptors. If it is dead, they are closed unread."""
        try:
            socket.send_fds(self._control, [number.to_bytes(_REQUEST)], descriptors)
        except OSError:
            self._ended.wait(1)

    def kill(self) -> None:
        if self.alive:
            for kill in (os.killpg, os.kill):  # it may not have come as far as to lead a group
                with contextlib.suppress(ProcessLookupError):
                    kill(self.pid, signal.SIGKILL)
            self._ended.wait(1)

    def close(self) -> None:
        self._control.close()


_spawned: dict[int, ForkServer] = {}  # by the process that it serves


def spawned() -> ForkServer:
    """This process's server for built-in ops. Requests wait in its socket while it starts."""
    if (server := _spawned.get(os.getpid())) is not None and server.alive:
        return server
    unset = {name: value for name, value in thread_variables(1).items() if name not in os.environ}
    server = _spawned[os.getpid()] = launch(__name__, unset)
    return server


def launch(module: str, variables: Mapping[str, str]) -> ForkServer:
    """A new interpreter with some more environment variables. The module's `main` must call `serve_standard_input`."""
    mine, theirs = socket_pair()
    with theirs:
        command = [sys.executable, "-c", _MAIN.format(module), *sys.path]
        as_input = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)]
        pid = os.posix_spawn(command[0], command, {**os.environ, **variables}, file_actions=as_input, setpgroup=0)
    return ForkServer(pid, mine)


def serve_standard_input(load: worker.Load, grace: float) -> NoReturn:
    _serve(socket.socket(fileno=os.dup(0)), load, grace=grace)


def main() -> None:
    import PIL.Image  # noqa: F401 - loaded once, for all the workers

    serve_standard_input(worker.load_shipment, GRACE)


def forked(load: worker.Load, keep_connections: bool = False) -> ForkServer:
    """Call it on the trainer's thread, which then cannot be in the middle of anything that a fork would break."""
    mine, theirs = socket_pair()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()  # or the fork would write the same text again
    with theirs, theirs.dup() as inherited:
        if not (pid := os.fork()):
            _serve(inherited, load, keep_connections)
    server = ForkServer(pid, mine)
    multiprocessing.connection.wait([mine], GRACE)  # until then it shares the positions of the trainer's files
    return server


def _serve(control: socket.socket, load: worker.Load, keep_connections: bool = False, grace: float = GRACE) -> NoReturn:
    try:
        trainer, context = os.getppid(), multiprocessing.get_context("fork")
        inheritance.detach_from_trainer(control.fileno(), keep_connections)
        control.send(b".")
        while os.getppid() == trainer:
            multiprocessing.active_children()  # this reaps those that have ended
            if multiprocessing.connection.wait([control], 0.5):
                request, descriptors, _, _ = socket.recv_fds(control, _REQUEST, _MOST_FILES)
                if not request:
                    break
                arguments = control, int.from_bytes(request), descriptors, load
                with contextlib.suppress(OSError):  # the trainer sees that this worker's socket has closed
                    context.Process(target=_work, args=arguments, name="feedline").start()
                for descriptor in descriptors:
                    os.close(descriptor)
    finally:
        _end_group(grace)


def _work(control: socket.socket, number: int, descriptors: Sequence[int], load: worker.Load) -> None:
    control.close()
    inheritance.take_own_file_positions()
    worker.main(number, descriptors, load)


def _end_group(grace: float) -> NoReturn:
    try:
        deadline = time.monotonic() + grace
        for child in multiprocessing.active_children():
            if child.name == "feedline":  # the others are the trainer's
                child.join(max(0.0, deadline - time.monotonic()))
        os.killpg(os.getpid(), signal.SIGKILL)
    finally:
        os._exit(1)
