"""A profile's folder: a JSON file and a trace for each rank, and one report."""

import json
from pathlib import Path
from typing import Any

from feedline.storage.disk_cache import write_then_rename

FORMAT, VERSION = "feedline-profile", 1
REPORT = "report.html"


def write(path: Path, text: str) -> Path:
    """All at once, because other ranks read the folder meanwhile."""
    with write_then_rename(path) as file:
        file.write(text.encode("utf-8", "backslashreplace"))
    return path


def _load(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise ValueError(f"{path} is not a feedline profile.")
    if record.get("version") != VERSION:
        raise ValueError(f"{path} has version {record.get('version')!r}, and this feedline reads version {VERSION}.")
    return record


def load(folder: Path) -> list[dict[str, Any]]:
    """The ranks of the latest job that was saved here. Files left by a job of another size are passed over."""
    records = [_load(path) for path in folder.glob("profile-*.json") if path.stem.removeprefix("profile-").isdigit()]
    if not records:
        raise FileNotFoundError(f"{folder} holds no profile-RANK.json. Make one with `feedline profile`.")
    latest = max(records, key=lambda record: record["started"])
    return sorted((one for one in records if one["world_size"] == latest["world_size"]), key=lambda one: one["rank"])
