"""The check that a pipeline keeps feedline's guarantees, for the tests of anyone who adds an op."""

import contextlib
import dataclasses
import itertools
import json
import os
import signal
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from feedline.actors.executors.ray import cluster
from feedline.actors.job import Report
from feedline.actors.plan.placement import EXECUTORS
from feedline.actors.plan.planner import plan_to_run
from feedline.actors.reader import Reader
from feedline.actors.scheduler import watch
from feedline.api.dataset import Dataset
from feedline.api.pipeline_json.functions import deserialize
from feedline.api.pipeline_json.limits import VERSION
from feedline.api.pipeline_json.writing import Writer
from feedline.common import settings
from feedline.common.checks import NOT_EMPTY, Rule, checked
from feedline.ops.signature import signature

_MOST_STEPS = 10_000
_END = "the end of an epoch"
_NAMED = tuple(name for name in EXECUTORS if name != "auto")
_Executor = Annotated[str, Rule(lambda name: name in _NAMED, f"be one of {_NAMED}")]


def _reader(dataset: Dataset, seed: int, **overrides: Any) -> Reader:
    tree, chosen = dataset._tree(), dataclasses.replace(settings.current, **overrides)
    reader = Reader(lambda seed: plan_to_run(tree, seed, chosen), seed, 0)
    reader.work_up_to(1)
    return reader


def _steps(reader: Reader) -> Iterator[str]:
    """A hash of each batch, and `_END` after each epoch, up to the end of the second."""
    with contextlib.closing(reader):
        for _ in range(_MOST_STEPS):
            if reader.epoch > 1:
                return
            yield _END if (row := reader.next_row()) is None else signature(row)
    raise ValueError(f"check_contract: two epochs have over {_MOST_STEPS:,} batches. Use less data, or take().")


def _compare(found: Iterator[str], expected: Sequence[str], case: str, first: int = 0) -> None:
    for step, (one, other) in enumerate(itertools.zip_longest(list(found), expected[first:]), first):
        if one != other:
            epoch = expected[:step].count(_END)
            batch = step - (expected.index(_END) + 1 if epoch else 0)
            raise AssertionError(
                f"Batch {batch} of epoch {epoch} differs {case}. An op must depend only on its arguments, its row and "
                "the row's rng: not on a global generator, the clock, or the rows that it saw before."
            )


class _Killer(watch.Observer):
    """Kills the worker process that finishes the first task of a reader's run."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._done = reader, False

    def task_done(self, run: watch.Observed, stage: int, replicas: int, report: Report) -> None:
        ours = report.pid != os.getpid() and (not report.host or cluster.is_private())
        if ours and run.plan is self._reader.plan and not self._done:
            self._done = True
            os.kill(report.pid, signal.SIGKILL)


@checked
def check_contract(
    dataset: Dataset, *, executors: Annotated[Sequence[_Executor], NOT_EMPTY] = _NAMED, kill: bool = True
) -> None:
    """Raise `AssertionError` unless a small dataset gives the same two epochs in every way of running it.

    That is: on each of `executors`, with one worker and with two, fused and unfused; resumed from several states; and
    written to JSON and loaded again. With `kill`, also while a worker process is killed, unless it is on a cluster.
    The dataset and the settings are left as they are.

    >>> check_contract(ds.NumpySlicesDataset([1, 2, 3]).batch(2), executors=["inline"])
    """
    seed, here = dataset._seed(), {"executor": "inline"}
    reader, expected, states = _reader(dataset, seed, **here, fusion=True, workers=1), [], []
    for step in _steps(reader):
        expected.append(step)
        states.append(json.dumps(reader.state()))
    if (size := expected.index(_END)) == 0:
        raise ValueError("check_contract: the dataset has no rows.")
    for executor, (fusion, workers) in itertools.product(executors, [(True, 1), (True, 2), (False, 1)]):
        case = f'on the executor "{executor}", with fusion={fusion} and num_parallel_workers={workers}'
        _compare(_steps(_reader(dataset, seed, executor=executor, fusion=fusion, workers=workers)), expected, case)
    for taken in sorted({1, size // 2, size - 1} - {0, size}):
        (reader := _reader(dataset, seed, **here)).seek(json.loads(states[taken - 1]))
        _compare(_steps(reader), expected, f"after a resume at batch {taken}", taken)
    writer = Writer()
    document = json.loads(json.dumps({"version": VERSION, **writer.node(dataset)}))
    loaded = deserialize(document, functions=writer.names.objects())
    _compare(_steps(_reader(loaded, seed, **here)), expected, "after the pipeline is written to JSON and loaded")
    for executor in [name for name in executors if kill and name != "inline"]:
        reader = _reader(dataset, seed, executor=executor, fusion=True, workers=2)
        watch.observers.append(killer := _Killer(reader))
        try:
            _compare(_steps(reader), expected, f'when a worker of the executor "{executor}" is killed')
        finally:
            watch.observers.remove(killer)
