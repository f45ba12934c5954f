"""What a finished save leaves in the cache folder, so that a script with several saves can be run again from its top.

A receipt is a JSON object with its `version`, the save's `provenance`, and the stamp of each of its `files` by name.
"""

import contextlib
import json
from pathlib import Path
from typing import Any

from feedline.common.hashing import digest_of
from feedline.storage.disk_cache import SAVES, write_then_rename
from feedline.storage.paths import File, Location

VERSION = 1


def _path(target: Location) -> Path:
    return SAVES.path(digest_of([str(target)]))


def _stamps(files: list[File]) -> dict[str, int]:
    return {file.name: file.stamp for file in files}


def write(target: Location, provenance: dict[str, Any], files: list[File], count: int) -> None:
    """`count` leaves out the files that only go with another, such as MindRecord's indexes."""
    receipt = {"version": VERSION, "provenance": provenance, "files": _stamps(files), "count": count}
    _path(target).parent.mkdir(parents=True, exist_ok=True)
    with write_then_rename(_path(target)) as file:
        file.write(json.dumps(receipt).encode())


def read(target: Location) -> dict[str, Any] | None:
    with contextlib.suppress(OSError, ValueError):
        if (receipt := json.loads(_path(target).read_bytes()))["version"] == VERSION:
            return dict(receipt)
    return None


def is_for(receipt: dict[str, Any], files: list[File]) -> bool:
    """Whether these are the very files that its save made."""
    return bool(receipt["files"] == _stamps(files))
