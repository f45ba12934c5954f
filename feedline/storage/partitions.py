"""Columns that are stored in the names of folders, as Hive, Spark and pyarrow write them: `year=2024/lang=en/`."""

import re
import urllib.parse
from collections.abc import Sequence
from typing import Any

from feedline.storage.places import File

_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"-?[0-9]{1,10}")


def partition_of(name: str) -> str:
    """The folders of a relative path that hold a value: "all/year=2024/a.csv" gives "year=2024/"."""
    return "".join(f"{folder}/" for folder in name.split("/")[:-1] if "=" in folder[1:]) if "=" in name else ""


def partition_values(file: File) -> dict[str, str | None]:
    pairs = (map(urllib.parse.unquote, folder.split("=", 1)) for folder in file.partition.split("/")[:-1])
    return {key: None if value == _NULL else value for key, value in pairs}


def partition_columns(files: Sequence[File], typed: bool = True) -> dict[str, list[Any]]:
    """The value of each key for each file, or None. If `typed`, a key whose values all fit in int32 has numbers."""
    if not any(file.partition for file in files):
        return {}
    rows = list(map(partition_values, files))
    found: dict[str, list[Any]] = {}
    for key in dict.fromkeys(key for row in rows for key in row):
        texts = [row.get(key) for row in rows]
        whole = typed and all(_INTEGER.fullmatch(text) and abs(int(text)) < 2**31 for text in texts if text is not None)
        found[key] = [int(text) if whole and text is not None else text for text in texts]
    return found
