"""The Ray actor that hosts ops. It is armed with any number of stages, and runs one job at a time."""

import contextlib
import io
import os
import pickle
import threading
import traceback
from typing import Any

import ray
from ray import cloudpickle
from ray.experimental import internal_kv

from feedline.actors.executors.ray import shipping
from feedline.actors.job import Job, Report
from feedline.actors.runner import Activity, Runner
from feedline.blocks import arrow, memory  # noqa: F401 - arrow is loaded now, so that the first job does not pay for it
from feedline.blocks.block import Block
from feedline.common.errors import Fault, OpError
from feedline.ops.context import Cancelled, Context

_TRAILS = b"feedline"


def pack_task(token: str, job: Job, profiled: bool, trail: str) -> bytes:
    """Ray passes bytes on as they are, which costs the scheduler far less than Ray's own pickling.

    With a `trail`, the worker notes each row under that name before it touches it.
    """
    return pickle.dumps((token, job, profiled, trail), pickle.HIGHEST_PROTOCOL)


def read_trail(trail: str) -> Any:
    """The op, step and row that a job last began work on, if it got that far."""
    last = internal_kv._internal_kv_get(trail.encode(), namespace=_TRAILS)
    internal_kv._internal_kv_del(trail.encode(), namespace=_TRAILS)
    return last and pickle.loads(last)


def _make_portable(fault: Fault) -> None:
    """Frames do not pickle, so they travel as a note. Nor does every exception."""
    cause = fault.cause
    frames = "".join(traceback.format_tb(cause.__traceback__))
    try:
        cloudpickle.loads(cloudpickle.dumps(cause))
    except Exception:
        cause = fault.cause = RuntimeError(f"{type(cause).__name__}: {cause}")
    if frames:
        cause.add_note(f"In a worker process (most recent call last):\n{frames.rstrip()}")
    cause.__traceback__ = None


class OpActor:
    def __init__(self) -> None:
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # the workers already fill the cores
        memory.keep_freed_memory()
        self._runners: dict[str, Runner] = {}
        self._running = threading.Lock()  # held during a job, so that no kernel is closed under it
        self._node = ray.get_runtime_context().get_node_id()

    @ray.method(concurrency_group="side")
    def arm(self, token: str, shipment: shipping.Shipment) -> tuple[str, int, str]:
        """Returns the node, the process id, and why the ops cannot run here if they cannot."""
        try:
            self._runners[token] = shipping.unpack(shipment)
        except OpError as error:
            return self._node, os.getpid(), str(error)
        return self._node, os.getpid(), ""

    @ray.method(concurrency_group="closing")
    def disarm(self, token: str) -> None:
        if (runner := self._runners.pop(token, None)) is not None:
            runner.cancel()
            with self._running:
                runner.close()

    @ray.method(concurrency_group="side")
    def status(self) -> dict[str, list[Activity]]:
        return {token: runner.activity() for token, runner in list(self._runners.items())}

    @ray.method(num_returns=2)
    def run(self, packed: bytes, *blocks: Block) -> tuple[Block | None, Report | None]:
        token, job, profiled, trail = pickle.loads(packed)

        def note_row(context: Context) -> None:
            at = pickle.dumps((context.node, context.step, context.tag))
            internal_kv._internal_kv_put(trail.encode(), at, namespace=_TRAILS)

        out, err = io.StringIO(), io.StringIO()
        try:
            with self._running, contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
                if (runner := self._runners.get(token)) is None:
                    return None, None
                block, report = runner.run(job, blocks, profiled, note_row if trail else None)
        except Cancelled:
            return None, None
        if trail:
            read_trail(trail)
        for fault in filter(None, [block.error, *report.faults, *report.fallbacks]):
            _make_portable(fault)
        report.printed, report.host = (out.getvalue(), err.getvalue()), self._node
        return block, report
