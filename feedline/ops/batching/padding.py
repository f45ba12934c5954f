"""Padding the rows of a batch to one shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.blocks import columns, values
from feedline.common.checks import Positive, check
from feedline.ops.joins import Group

# Per column: the shape and the value to pad with, either of which may be None. Empty means every column.
PadInfo = dict[str, tuple[Sequence[int | None] | None, Any]]


def as_pad_info(owner: str, given: dict[str, Any]) -> PadInfo:
    info: PadInfo = {}
    for name, pair in given.items():
        if pair is not None and (not isinstance(pair, tuple) or len(pair) != 2):
            raise ValueError(f"{owner}: pad_info[{name!r}] must be None or a (shape, value) tuple, got {pair!r}.")
        shape, value = pair or (None, None)
        info[name] = (
            check(owner, f"the shape in pad_info[{name!r}]", shape, Sequence[Positive | None] | None) or None,
            check(owner, f"the value in pad_info[{name!r}]", value, bool | float | str | bytes | None),
        )
    return info


def pad(name: str, column: columns.Column, shape: Sequence[int | None] | None, fill: Any) -> np.ndarray:
    """The rows as one batch, padded or cut at the end of each axis."""
    items = columns.rows(column)
    if not all(isinstance(item, np.ndarray) for item in items):
        raise ValueError(f'column "{name}" holds dicts, which cannot be padded.')
    # An empty Python list arrives as float64, so a row without values has no say in the type.
    filled = [item for item in items if item.size] or items[:1]
    first, kind = filled[0], values.kind(filled[0])
    text = values.is_text(first)
    same = all(values.kind(i) == kind for i in filled) if text else all(i.dtype == first.dtype for i in filled)
    if not same or any(item.ndim != first.ndim for item in items):
        forms = dict.fromkeys(f"{values.kind(item)} of rank {item.ndim}" for item in items)
        raise ValueError(f'column "{name}" holds {" and ".join(forms)}, which padding cannot reconcile.')
    if shape is not None and len(shape) != first.ndim:
        raise ValueError(f'pad_info gives column "{name}" the shape {list(shape)}, but it has rank {first.ndim}.')
    blank: Any = {"string": "", "bytes": b""}.get(kind, 0)
    fill = blank if fill is None else fill
    if isinstance(fill, str | bytes) != text or (text and type(fill) is not type(blank)):
        raise ValueError(f'pad_info gives column "{name}" the value {fill!r}, but it holds {kind}.')
    if first.dtype.kind in "iu" and not np.iinfo(first.dtype).min <= fill <= np.iinfo(first.dtype).max:
        raise ValueError(f'pad_info gives column "{name}" the value {fill!r}, which {kind} cannot hold.')
    largest = map(max, zip(*(item.shape for item in items)))
    target = tuple(size or most for size, most in zip(shape or [None] * first.ndim, largest))
    batch = np.empty((len(items), *target), object if text and all(target) else first.dtype)
    batch.fill(fill)
    for index, item in enumerate(items):
        window: tuple[slice, ...] = tuple([slice(size) for size in map(min, item.shape, target)])
        batch[index, ...][window] = item[window]
    return batch


@dataclass
class PaddedGroup(Group):
    info: PadInfo

    def stack(self, name: str, column: columns.Column) -> object:
        if name in self.info or (not self.info and isinstance(columns.row(column, 0), np.ndarray)):
            return pad(name, column, *self.info.get(name, (None, None)))
        return super().stack(name, column)
