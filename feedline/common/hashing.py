"""Hashes of content, as hexadecimal text.

Their values are in saved states and in the names of cached files, so none of the three may change, and one cannot
stand in for another.
"""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np


def digest_of(parts: Iterable[Any]) -> str:
    """Hash a series of arrays, bytes and values with a stable `repr` to 32 digits. An array counts as its bytes."""
    hashed = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            part = np.ascontiguousarray(part).reshape(-1).view(np.uint8).data
        hashed.update(part if isinstance(part, bytes | memoryview) else ascii(part).encode())
    return hashed.hexdigest()[:32]


def array_digest(array: np.ndarray) -> str:
    """Hash one array's bytes, without its shape or dtype, to 16 digits."""
    return hashlib.blake2b(np.ascontiguousarray(array).data, digest_size=8).hexdigest()


def short_digest(*buffers: Any) -> str:
    """Hash bytes and contiguous arrays to 12 digits, which is short enough to show in a `repr`."""
    return digest_of(map(memoryview, buffers))[:12]
