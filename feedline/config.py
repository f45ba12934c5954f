"""Settings. A pipeline reads them when an iterator is made. Each `set_x` has a `get_x`."""

import json as _json
import logging as _logging
from pathlib import Path as _Path
from typing import Annotated as _Annotated
from typing import Any as _Any
from typing import Literal as _Literal

from feedline.blocks import keys as _keys
from feedline.common import checks as _checks
from feedline.common import limits as _limits
from feedline.common import settings as _settings
from feedline.common.settings import ErrorSamplesMode as ErrorSamplesMode
from feedline.ops import debugging as _debugging

_Seconds = _Annotated[float, _checks.above(0)]
_LARGEST_FILE = 1 << 20


@_checks.checked
def set_seed(seed: _Annotated[int, _checks.between(0, 2**32 - 1)]) -> None:
    """Fix every order and every random draw. Datasets that exist start again from their first epoch."""
    _settings.current.seed = seed
    _settings.current.seeded_at = _settings.tick()
    _keys.restart_eager_draws()


def get_seed() -> int:
    """The seed, or 5489 if none is set: the seed that sharded pipelines then use, so that ranks agree."""
    return _settings.DEFAULT_SEED if _settings.current.seed is None else _settings.current.seed


@_checks.checked
def set_executor(executor: _Literal["auto", "processes", "ray", "inline"]) -> None:
    """Where ops run: in local processes, on Ray, or on threads of this process. No batch depends on it.

    "auto" takes Ray if the program has joined one or `RAY_ADDRESS` names one, and otherwise local processes. It keeps a
    plainly small pipeline in this process. The default is the environment variable `FEEDLINE_EXECUTOR`, or else "auto".
    """
    _settings.current.executor = executor


def get_executor() -> str:
    return _settings.current.executor


@_checks.checked
def set_fusion(enable: bool) -> None:
    """Whether neighbouring ops share a process and known chains become one kernel. Off, each has its own process."""
    _settings.current.fusion = enable


def get_fusion() -> bool:
    return _settings.current.fusion


@_checks.checked
def set_num_parallel_workers(num: _checks.Positive) -> None:
    """The replicas of ops that do not ask for a number. The default is one per core."""
    _settings.current.workers = num


def get_num_parallel_workers() -> int:
    return _settings.current.workers or _limits.usable_cores()


@_checks.checked
def set_prefetch_size(size: _checks.Positive) -> None:
    """How many finished rows, which after `batch` are batches, are kept ready within the memory budget."""
    _settings.current.prefetch = size


def get_prefetch_size() -> int:
    return _settings.current.prefetch


@_checks.checked
def set_memory_budget(num_bytes: _Annotated[int, _checks.at_least(1)] | None) -> None:
    """The bytes that one pipeline may hold in blocks. None means 256 MiB, and 128 MiB or more per replica."""
    _settings.current.memory_budget = num_bytes


def get_memory_budget() -> int | None:
    return _settings.current.memory_budget


@_checks.checked
def set_debug_mode(debug_mode_flag: bool, debug_hook_list: list[_debugging.DebugHook] | None = None) -> None:
    """Run every op in this process, one thread each, with no kernels fused, and print the plan of each iterator.

    The hooks see the values before and after each step of every `map`.
    """
    _debugging.hooks[:] = debug_hook_list or ()
    _settings.current.debug = debug_mode_flag
    _logging.getLogger("feedline").setLevel(_logging.INFO if debug_mode_flag else _logging.NOTSET)


def get_debug_mode() -> bool:
    return _settings.current.debug


@_checks.checked
def set_error_samples_mode(error_samples_mode: ErrorSamplesMode) -> None:
    """What happens to a row that a source or a map fails on: raise, replace it by the next good row, or skip it."""
    _settings.current.error_mode = error_samples_mode


def get_error_samples_mode() -> ErrorSamplesMode:
    return _settings.current.error_mode


@_checks.checked
def set_error_samples_limit(share: _checks.Probability) -> None:
    """The share of an epoch's rows, judged over at least 100, that may be skipped or replaced. The default is 0.1."""
    _settings.current.error_limit, _settings.current.error_limit_is_set = share, True


def get_error_samples_limit() -> float:
    return _settings.current.error_limit


@_checks.checked
def set_callback_timeout(timeout: _checks.Positive) -> None:
    """The seconds that a loop waits at a `sync_wait` before it raises."""
    _settings.current.callback_timeout = timeout


def get_callback_timeout() -> int:
    return _settings.current.callback_timeout


@_checks.checked
def set_multiprocessing_timeout_interval(interval: _checks.Positive) -> None:
    """The seconds between warnings that name the op and row a stalled loop waits for. The first comes within 30."""
    _settings.current.stall_interval = interval


def get_multiprocessing_timeout_interval() -> int:
    return _settings.current.stall_interval


@_checks.checked
def set_stall_timeout(seconds: _Seconds | None) -> None:
    """Raise when a loop has waited this long for one batch. The default, None, waits for ever."""
    _settings.current.stall_timeout = seconds


def get_stall_timeout() -> float | None:
    return _settings.current.stall_timeout


@_checks.checked
def set_node_timeout(seconds: _Seconds) -> None:
    """How long a worker or node may fail to answer before its work is done elsewhere. The default is 15."""
    _settings.current.node_timeout = seconds


def get_node_timeout() -> float:
    return _settings.current.node_timeout


@_checks.checked
def set_exif_orientation(enable: bool) -> None:
    """Whether decoding turns images upright by their EXIF tag. Off by default; set it before building a pipeline."""
    _settings.current.apply_exif = enable


def get_exif_orientation() -> bool:
    return _settings.current.apply_exif


@_checks.checked
def set_monitor_sampling_interval(interval: _checks.Positive) -> None:
    """The milliseconds between the profiler's samples."""
    _settings.current.sampling_interval = interval


def get_monitor_sampling_interval() -> int:
    return _settings.current.sampling_interval


@_checks.checked
def set_enable_autotune(enable: bool, filepath_prefix: _checks.Name | None = None) -> None:
    """Tune replicas and prefetch while pipelines run. With a prefix, what was found is saved as JSON."""
    from feedline.profiling import autotune

    _settings.current.autotune, _settings.current.autotune_prefix = enable, filepath_prefix
    autotune.switch(enable)


def get_enable_autotune() -> bool:
    return _settings.current.autotune


@_checks.checked
def set_autotune_interval(interval: _Annotated[int, _checks.between(0, _checks.INT32_MAX)]) -> None:
    """The batches between autotune's decisions. With 0, the default, it decides by time."""
    _settings.current.autotune_interval = interval


def get_autotune_interval() -> int:
    return _settings.current.autotune_interval


def load(file: _checks.PathLike) -> None:
    """Read `seed`, `numParallelWorkers`, `opConnectorSize` (the prefetch size) and `monitorSamplingInterval` from JSON.

    Other keys have nothing to do.
    """
    file = _checks.check("load", "file", file, _checks.PathLike)
    setters: dict[str, _Any] = {
        "seed": set_seed,
        "numParallelWorkers": set_num_parallel_workers,
        "opConnectorSize": set_prefetch_size,
        "monitorSamplingInterval": set_monitor_sampling_interval,
    }
    before = dict(vars(_settings.current))
    try:
        with _Path(file).open("rb") as stream:
            given = _checks.check("load", "the content", _json.loads(stream.read(_LARGEST_FILE)), dict)
        for key in setters.keys() & given.keys():
            setters[key](given[key])
    except (OSError, TypeError, ValueError, RecursionError) as error:
        vars(_settings.current).update(before)
        raise RuntimeError(f"load: {file} is no JSON file of settings, of 1 MiB at most: {error}") from None


# Settings that MindSpore's programs make, and that have nothing to do here. Each getter gives what was set.


def _note(name: str, value: _Any) -> None:
    _settings.current.noted = _settings.current.noted | {name: value}


def _noted(name: str, default: _Any) -> _Any:
    return _settings.current.noted.get(name, default)


@_checks.checked
def set_numa_enable(numa_enable: bool) -> None:
    """Has nothing to do: workers run on the cores that your process may use, so bind it with `numactl`."""
    _note("numa_enable", numa_enable)


def get_numa_enable() -> bool:
    return _noted("numa_enable", False)


@_checks.checked
def set_enable_shared_mem(enable: bool) -> None:
    """Has nothing to do: workers use nameless shared memory, which `/dev/shm` does not limit."""
    _note("enable_shared_mem", enable)


def get_enable_shared_mem() -> bool:
    return _noted("enable_shared_mem", True)


@_checks.checked
def set_enable_watchdog(enable: bool) -> None:
    """Has nothing to do: a worker that dies or freezes is always replaced."""
    _note("enable_watchdog", enable)


def get_enable_watchdog() -> bool:
    return _noted("enable_watchdog", True)


@_checks.checked
def set_multiprocessing_start_method(start_method: _Literal["fork", "spawn"] = "fork") -> None:
    """Has nothing to do: workers are forked for your code, and started afresh for built-in ops."""
    _note("multiprocessing_start_method", start_method)


def get_multiprocessing_start_method() -> str:
    return _noted("multiprocessing_start_method", "fork")


@_checks.checked
def set_auto_num_workers(enable: bool) -> None:
    """Has nothing to do: built-in ops get a replica per core. See also `set_enable_autotune`."""
    _note("auto_num_workers", enable)


def get_auto_num_workers() -> bool:
    return _noted("auto_num_workers", False)


@_checks.checked
def set_auto_offload(offload: bool) -> None:
    """Whether `to_device` treats every map that has something to offload as if it had `offload=True`."""
    _settings.current.auto_offload = offload


def get_auto_offload() -> bool:
    return _settings.current.auto_offload


@_checks.checked
def set_fast_recovery(fast_recovery: bool) -> None:
    """Has nothing to do: a resume is always both instant and exact."""
    _note("fast_recovery", fast_recovery)


def get_fast_recovery() -> bool:
    return _noted("fast_recovery", True)


@_checks.checked
def set_dynamic_shape(is_dynamic: bool) -> None:
    """Has nothing to do: the shapes of batches may always vary."""
    _note("dynamic_shape", is_dynamic)


def get_dynamic_shape() -> bool:
    return _noted("dynamic_shape", False)


@_checks.checked
def set_video_backend(backend: _Literal["CPU"]) -> None:
    """Has nothing to do: video is decoded on the CPU."""
    _note("video_backend", backend)


def get_video_backend() -> str:
    return _noted("video_backend", "CPU")


@_checks.checked
def set_iterator_mode(do_copy: bool = False, parallel_convert: bool = False) -> None:
    """Has nothing to do: every batch is your own, and becomes a tensor without a copy."""
    _note("iterator_mode", {"do_copy": do_copy, "parallel_convert": parallel_convert})


def get_iterator_mode() -> dict[str, bool]:
    return dict(_noted("iterator_mode", {"do_copy": False, "parallel_convert": False}))


@_checks.checked
def set_sending_batches(batch_num: int) -> None:
    """Has nothing to do, and no getter: it limits the queue of MindSpore's sink mode."""
