"""Worker processes as PyTorch's datasets expect them: numbered, set up once, and kept between epochs if asked."""

import collections
import functools
import multiprocessing
import multiprocessing.reduction
import signal
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data._utils import collate
from torch.utils.data._utils import worker as torch_worker

from feedline.actors.executors.base import Executor, Listener
from feedline.actors.executors.choice import Executors
from feedline.actors.executors.processes import fork_server, worker
from feedline.actors.executors.processes.executor import ProcessExecutor
from feedline.actors.job import Handle, Position, Report
from feedline.actors.plan.placement import Stage
from feedline.actors.scheduler.tickets import Task
from feedline.blocks import memory
from feedline.torch import generators, parcels
from feedline.torch.fetching import Recipe

_WORTH_REUSING = 16 << 20  # bytes. The allocator reuses less by itself


class Setup(NamedTuple):
    """What makes a process one of a loader's workers. `adapt` gives the dataset to read, once it has been set up."""

    numbers: range  # of the workers that one executor keeps
    num_workers: int
    seed: int
    worker_init_fn: Callable[[int], None] | None
    adapt: Callable[[Any], Any] | None = None

    def load(self, shipment: worker.Shipment, number: int, files: Any) -> worker.Shipment:
        recipe: Recipe = shipment.nodes[0].op.recipe  # type: ignore[attr-defined]
        recipe.worker, seed = number, self.seed + number
        generators.seed_globals(seed)
        info = torch_worker.WorkerInfo(id=number, num_workers=self.num_workers, seed=seed, dataset=recipe.dataset)
        torch_worker._worker_info = info
        stack = collate.default_collate_fn_map[torch.Tensor]
        collate.default_collate_fn_map[torch.Tensor] = functools.partial(_stacked, stack)
        try:
            if self.worker_init_fn is not None:
                self.worker_init_fn(number)
            if self.adapt is not None:
                recipe.dataset = self.adapt(recipe.dataset)
        except Exception as error:
            recipe.failure = error
        return shipment


def _stacked(stack: Callable[..., Any], tensors: Sequence[Any], **options: Any) -> Any:
    """In a worker, PyTorch's `stack` fills a new file of /dev/shm for each batch. Memory that is reused is faster."""
    first = tensors[0]
    if parcels.is_plain_memory(first) and (nbytes := first.nbytes * len(tensors)) > _WORTH_REUSING:
        if all(one.dtype == first.dtype and one.shape == first.shape and not one.requires_grad for one in tensors):
            out = torch.from_numpy(memory.empty((nbytes,), np.uint8)).view(first.dtype).view(-1, *first.shape)
            return torch.stack(list(tensors), out=out)
    info, torch_worker._worker_info = torch_worker._worker_info, None
    try:
        return stack(tensors, **options)
    finally:
        torch_worker._worker_info = info


class _Descriptor(NamedTuple):
    number: int

    def __reduce__(self) -> tuple[Any, ...]:
        return _detached, (multiprocessing.reduction.DupFd(self.number),)


def _detached(passed: Any) -> int:
    return passed.detach()


def _work(number: int, descriptors: Sequence[int], load: worker.Load) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    worker.main(number, descriptors, load)


class _Spawner:
    """Starts each worker through a `multiprocessing` context that does not fork, and so pickles the dataset."""

    alive = True

    def __init__(self, context: Any, load: worker.Load) -> None:
        self._context, self._load = context, load

    def start_worker(self, number: int, descriptors: Sequence[int]) -> None:
        arguments = number, list(map(_Descriptor, descriptors)), self._load
        self._context.Process(target=_work, args=arguments, name="feedline", daemon=True).start()

    def kill(self) -> None:
        pass

    def close(self) -> None:
        pass


class _DatasetWorkers(ProcessExecutor):
    most_failed_starts = 1

    def __init__(self, stage: Stage, listener: Listener, setup: Setup, context: Any) -> None:
        self._setup, self._context = setup, context
        super().__init__(stage, listener)

    def places(self) -> Sequence[Hashable]:
        return self._setup.numbers

    def _fork(self) -> fork_server.Starter:
        load = functools.partial(self._setup.load, self._shipment)
        chosen = self._context or multiprocessing.get_context(multiprocessing.get_start_method(True) or "fork")
        if chosen.get_start_method() == "fork":
            return fork_server.forked(load, keep_connections=True)
        return _Spawner(chosen, load)


def executors(setup: Setup, context: Any) -> Callable[[Listener], Callable[[Stage], Executor]]:
    """The `executors` of a run whose one stage calls a dataset."""

    def make(listener: Listener, stage: Stage) -> Executor:
        workers = _DatasetWorkers(stage, listener, setup, context)
        listener.post(workers.tick)
        return workers

    return lambda listener: functools.partial(make, listener)


class Kept:
    """One executor for a series of runs, each with one stage of the same ops: `persistent_workers`.

    The executor takes this for its run. What it posts waits here until a run is there to call it, so the answers to a
    run that was left early reach the next, which ignores them.
    """

    def __init__(self) -> None:
        self._executor: Any = None
        self._run: Any = None
        self._posts: collections.deque[Callable[[], None]] = collections.deque()
        self._asked: Future[Any] | None = None  # of a consumer, which may have gone without answering

    def executors(self, make: Callable[[Listener], Callable[[Stage], Executor]] = Executors) -> Callable[..., Any]:
        return lambda run: functools.partial(self._lend, run, make)

    def _lend(self, run: Any, make: Callable[[Any], Callable[[Stage], Executor]], stage: Stage) -> Executor:
        if self._run is not None and not self._run.inherited:
            self._run.close()
            self._run.join()
        if self._run is not None and (self._run.inherited or (self._asked and not self._asked.done())):
            self.close()
        self._run, self.plan = run, run.plan
        self._executor = self._executor or make(self)(stage)
        run.post(self._drain)
        return _Lent(self._executor)  # type: ignore[return-value]

    def close(self) -> None:
        """It waits for nothing, so a finalizer may call it."""
        executor, run, self._executor, self._asked = self._executor, self._run, None, None
        if executor is not None and not run.inherited:
            run.close()
            executor.close()

    def _drain(self) -> None:
        try:
            while self._posts:
                self._posts.popleft()()
        finally:
            if self._posts:
                self._run.post(self._drain)

    def post(self, function: Callable[..., None], *args: Any) -> None:
        self._posts.append(functools.partial(function, *args))
        self._run.post(self._drain)

    def on_consumers_thread(self, function: Callable[[], Any]) -> Future[Any]:
        self._asked = future = self._run.on_consumers_thread(function)
        return future

    def finished(self, task: Task, handle: Handle, report: Report) -> None:
        self._run.finished(task, handle, report)

    def died(self, task: Task, running: bool, at: Position | None) -> None:
        self._run.died(task, running, at)


class _Lent:
    """An executor that its run does not get to close."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def __getattr__(self, name: str) -> Any:
        return getattr(self._executor, name)

    def close(self) -> None:
        pass

    def join(self, timeout: float) -> None:
        pass
