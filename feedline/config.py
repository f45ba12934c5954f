"""Settings. A pipeline reads them when an iterator is made. Each `set_x` has a `get_x`."""

import logging as _logging
from typing import Annotated as _Annotated
from typing import Literal as _Literal

from feedline.blocks import keys as _keys
from feedline.common import checks as _checks
from feedline.common import limits as _limits
from feedline.common import settings as _settings
from feedline.common.settings import ErrorSamplesMode as ErrorSamplesMode

_Seconds = _Annotated[float, _checks.above(0)]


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
def set_debug_mode(debug_mode_flag: bool, debug_hook_list: list | None = None) -> None:
    """Run every op in this process, one thread each, with no kernels fused, and print the plan of each iterator."""
    if debug_hook_list:
        raise NotImplementedError("set_debug_mode: debug hooks are not supported. Put a function in a map instead.")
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
    _settings.current.error_limit = share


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
