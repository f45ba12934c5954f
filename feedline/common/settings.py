"""The values behind `feedline.config`. A pipeline takes a copy of them when it starts."""

import contextlib
import enum
import itertools
import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

DEFAULT_SEED = 5489


class ErrorSamplesMode(enum.IntEnum):
    """What a pipeline does with a row that a source or a map fails on."""

    RETURN = 0
    REPLACE = 1
    SKIP = 2


@dataclass
class Settings:
    seed: int | None = None
    seeded_at: int = 0  # the `tick` of the last `set_seed`, at which every dataset's epochs start again
    executor: str = field(default_factory=lambda: os.environ.get("FEEDLINE_EXECUTOR", "").strip().lower() or "auto")
    fusion: bool = True
    workers: int | None = None
    prefetch: int = 16
    memory_budget: int | None = None
    served: bool = False  # set by `serve`: this one pipeline feeds every rank
    checks_replay: bool = False  # set by `save`: a Python iterable that is read again must give the same rows
    # What the consumer can do of an offloaded chain besides its ending: nothing, the "edits", or with "files" the
    # decoding too. It is set by `to_device`.
    offload: str = ""
    auto_offload: bool = False
    debug: bool = False
    error_mode: ErrorSamplesMode = ErrorSamplesMode.RETURN
    error_limit: float = 0.1
    error_limit_is_set: bool = False
    callback_timeout: int = 60
    stall_interval: int = 300
    stall_timeout: float | None = None
    node_timeout: float = 15.0
    apply_exif: bool = False
    sampling_interval: int = 1000
    autotune: bool = False
    autotune_prefix: str | None = None
    autotune_interval: int = 0
    noted: dict[str, object] = field(default_factory=dict)  # the settings that have nothing to do, as they were set


current = Settings()
tick = itertools.count(1).__next__  # tells which of two calls, such as `set_seed` and `set_epoch`, came later


def _can_hold_files(folder: Path) -> bool:
    nearest = next(place for place in (folder, *folder.parents) if os.path.exists(place))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def cache_folder() -> Path:
    """Where indexes, unpacked copies and spilled caches are kept. Without a writable home it is a temporary folder."""
    if chosen := os.environ.get("FEEDLINE_CACHE_DIR"):
        return Path(chosen)
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "feedline")
    if usual.is_absolute() and _can_hold_files(usual):
        return usual
    with contextlib.suppress(OSError):
        (spare := Path(tempfile.gettempdir(), f"feedline-{os.getuid()}")).mkdir(0o700, exist_ok=True)
        if spare.lstat().st_uid == os.getuid():  # one that another user made could hold false indexes
            return spare
    return usual if usual.is_absolute() else Path(os.devnull, "feedline")


def default_budget(replicas: int) -> int:
    """The bytes that a pipeline may hold when no budget is set. Past 160 replicas, each one's tasks are larger."""
    return (256 << 20) + (min(max(replicas, 160), 1000) << 27) // 160 * replicas
