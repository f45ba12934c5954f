"""The version of pipeline files, and how large and deep one may be."""

from typing import Any

VERSION = 1
LARGEST = 256 << 20
DEEPEST = 200  # an op takes two levels: its object, and the list of its children
TOO_DEEP = f"it is nested over {DEEPEST} levels deep, which is about {DEEPEST // 2} ops in a row."


def require_shallow(document: Any) -> None:
    level = [document]
    for _ in range(DEEPEST):
        items = (item for one in level for item in (one.values() if isinstance(one, dict) else one))
        level = list({id(item): item for item in items if isinstance(item, dict | list)}.values())
        if not level:
            return
    raise ValueError(TOO_DEEP)
