"""Items of a dict that stay the Python objects that they were, until rows are stacked."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.blocks import values


class Verbatim(values.Opaque):
    """An item that later functions get as it was given, and not as an array."""


def stacked(name: str, items: Sequence[Any]) -> np.ndarray:
    """The items that some rows have under one key, as one array. `name` is for error messages."""
    try:
        return values.as_value([values.shown(item, copy=False) for item in items])
    except (TypeError, ValueError) as error:
        raise ValueError(f'"{name}" cannot be stacked: {error}. Use per_batch_map to batch it.') from None
