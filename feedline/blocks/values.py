"""One value of one row: how it enters a pipeline, and how it is shown to user code.

Inside a pipeline a value is an array, a dict or a `Plain`. Text is an object array of `str` or of `bytes`, because
NumPy's fixed-width text types drop trailing NULs. An array of no strings keeps its `U` or `S` dtype.
"""

import functools
import pickle
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from feedline.blocks import memory
from feedline.blocks.plain import Plain


class Tensor(np.ndarray):
    """A NumPy array that also has MindSpore's `asnumpy()`."""

    def asnumpy(self) -> np.ndarray:
        return self.view(np.ndarray)

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        plain = array.view(np.ndarray)
        return plain[()] if plain.ndim == 0 else plain

    def __contains__(self, part: Any) -> bool:
        """For a single string, whether `part` occurs in it. NumPy would ask whether the two are equal."""
        if self.ndim == 0 and self.dtype.kind in "US":
            return (part.item() if isinstance(part, np.ndarray) else part) in self.item()
        return super().__contains__(part)

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))


class ExactText(Tensor):
    """A `U` or `S` array in which a value ends in NUL: `item`, `tolist` and indexing keep the whole value."""

    exact: np.ndarray | None = None

    def asnumpy(self) -> np.ndarray:
        return self

    def _source(self) -> np.ndarray:
        return self.view(np.ndarray) if self.exact is None else self.exact

    def item(self, *index: Any) -> Any:
        return self._source().item(*index)

    def tolist(self) -> Any:
        return self._source().tolist()

    def __getitem__(self, index: Any) -> Any:
        part = self._source()[index]
        return shown(part) if isinstance(part, np.ndarray) else part

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, value)
        self._source()[index] = value

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))


def is_text(value: np.ndarray) -> bool:
    return value.dtype.kind in "OUS"


@functools.lru_cache
def _name_of(dtype: np.dtype) -> str:
    """NumPy works it out anew each time, in microseconds."""
    return dtype.name


def kind(value: Any) -> str:
    """The name of a value's type: a dtype's name, "string", "bytes", "dict" or "a Python value"."""
    if not isinstance(value, np.ndarray):
        return "a Python value" if isinstance(value, Plain) else type(value).__name__
    if not is_text(value):
        return _name_of(value.dtype)
    holds_bytes = value.dtype.kind == "S" or (value.size > 0 and isinstance(value.flat[0], bytes))
    return "bytes" if holds_bytes else "string"


def describe(value: Any) -> str:
    return f"{kind(value)} of shape {value.shape}" if isinstance(value, np.ndarray) else kind(value)


def checksum(row: Iterable[Any]) -> int:
    """32 bits that change with any of some values."""
    total = 0
    for value in row:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
            total = zlib.crc32(f"{value.dtype.str}{value.shape}".encode(), total)
            total = zlib.crc32(np.ascontiguousarray(value).data, total)
        else:
            total = zlib.crc32(pickle.dumps(value), total)
    return total


def text(items: Any, dtype: type = str) -> np.ndarray:
    """A text value from a string or from nested lists of them. `dtype` is the type of an empty one."""
    array = np.array(items, dtype=object)
    return array if array.size else array.astype(dtype)


def as_value(value: Any) -> Any:
    """A private copy of what user code gave, as a pipeline value."""
    if type(value) in (int, float, bool):
        array = np.array(value)
    elif isinstance(value, str | bytes):
        return text(value.item() if isinstance(value, np.generic) else value)
    elif isinstance(value, ExactText) and value.exact is not None:
        return value.exact.copy()
    elif isinstance(value, np.ndarray | np.generic):
        array = np.array(value, order="C")
    elif isinstance(value, Mapping):
        return {key: _as_item(item) for key, item in value.items()}
    elif isinstance(value, Plain):
        return value
    elif type(value) is list and value and type(value[0]) is dict:  # such as a chat's messages
        return Plain(value)
    elif value is None:
        raise TypeError("got None where a value was expected; return an array, a number, a string or a dict")
    elif isinstance(value, bytearray | memoryview):
        return text(bytes(value))
    elif hasattr(value, "detach"):
        array = np.array(value.detach().cpu().numpy(), order="C")
    elif hasattr(value, "asnumpy"):
        array = np.array(value.asnumpy(), order="C")
    else:
        try:
            array = np.array(value, order="C")
        except ValueError:
            raise ValueError(f"the items of a {type(value).__name__} differ in shape, so it is no array") from None
        if array.dtype.kind in "US" and array.size:
            items = np.array(value, dtype=object)
            array = items if all(type(item) in (str, bytes) for item in items.flat) else array
    if array.dtype.kind in "biufc":
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    return _as_text(array, value) if array.dtype.kind in "OUST" else array


def _as_text(array: np.ndarray, given: Any) -> np.ndarray:
    if not array.size:
        return array.astype("S1" if array.dtype.kind == "S" else "U1")
    array = array.astype(object, copy=False)
    first = type(array.flat[0])
    if not issubclass(first, str | bytes) or not all(isinstance(item, first) for item in array.flat):
        inside = "" if array.ndim == 0 else f" of {first.__name__} items"
        raise TypeError(f"a {type(given).__name__}{inside} cannot become an array; to pass it on, put it in a dict")
    return array


def _as_item(item: Any) -> Any:
    """An item of a dict: converted if it can be, otherwise passed on as it is."""
    try:
        return item if type(item) is list and item and type(item[0]) is dict else as_value(item)
    except (TypeError, ValueError):
        return Opaque(item) if isinstance(item, np.ndarray) else item


class Opaque:
    """An object array inside a dict, wrapped so that it is not taken for text."""

    def __init__(self, item: Any) -> None:
        self.item = item


def bare(value: Any) -> Any:
    """A value without the wrappers around Python's own objects. Its arrays are the pipeline's."""
    if isinstance(value, dict):
        return {key: bare(item) for key, item in value.items()}
    return value.get() if isinstance(value, Plain) else value.item if isinstance(value, Opaque) else value


def shown(value: Any, copy: bool = True) -> Any:
    """A value as user code sees it: writable, its own, and with text as `U` or `S`."""
    if isinstance(value, dict):
        return {key: shown(item, copy) for key, item in value.items()}
    if not isinstance(value, np.ndarray):
        return bare(value)
    if value.dtype != object:
        return value.copy() if copy else value
    if not value.ndim and type(one := value.item()) is str and not one.endswith("\0"):  # the usual case, made quick
        return np.array(one).view(Tensor)
    nul: Any = b"\0" if kind(value) == "bytes" else "\0"
    longest = max(map(len, value.flat), default=0)
    array = memory.empty(value.shape, (type(nul), max(1, longest)))
    array[...] = value
    if not any(item.endswith(nul) for item in value.flat):
        return array if array.ndim else array.view(Tensor)
    exact = array.view(ExactText)
    exact.exact = value.copy()
    return exact


def as_tensor(value: Any) -> Any:
    """A shown value with `asnumpy()`."""
    if type(value) is np.ndarray:
        return value.view(Tensor)
    return {key: as_tensor(item) for key, item in value.items()} if type(value) is dict else value
