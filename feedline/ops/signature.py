"""A hash of what a user's function does: its code, and the values and functions that the code refers to."""

import functools
import hashlib
import pickle
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

_DEEPEST = 24
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def _names(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)))


def _is_installed(owner: Any) -> bool:
    module = owner if isinstance(owner, types.ModuleType) else sys.modules.get(getattr(owner, "__module__", ""))
    name = getattr(module, "__name__", "__main__")
    return name != "__main__" and (getattr(module, "__file__", None) or _INSTALLED[0]).startswith(_INSTALLED)


def _referred(function: types.FunctionType) -> list[Any]:
    """The globals that a function names, and of the user's own modules the attributes that it names."""
    names = sorted(_names(function.__code__))
    found = [function.__globals__[name] for name in names if name in function.__globals__]
    modules = [value for value in found if isinstance(value, types.ModuleType) and not _is_installed(value)]
    return found + [vars(module)[name] for module in modules for name in names if name in vars(module)]


def _parts(value: Any) -> list[Any] | bytes:
    """What a value consists of, or its bytes if it is simple."""
    if isinstance(value, str | bytes | int | float | complex | None):
        return repr(value).encode()
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return repr((value.dtype, value.shape)).encode() + hashlib.blake2b(value.tobytes()).digest()
    if isinstance(value, types.ModuleType):
        return repr((value.__name__, vars(value).get("__version__"))).encode()
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, types.FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()]
        own = [] if _is_installed(value) else _referred(value)
        return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, own]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, staticmethod | classmethod | property):
        return [getattr(value, "__func__", None) or getattr(value, "fget", None)]
    if isinstance(value, type):
        members = {name: one for name, one in vars(value).items() if callable(one) or not name.startswith("__")}
        return [value.__qualname__] + ([] if _is_installed(value) else [members, value.__bases__])
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if hasattr(value, "__dict__") and not _is_installed(type(value)):
        return [type(value), vars(value)]
    try:
        return pickle.dumps(value, 5)
    except Exception:  # a lock, a connection, or an object that holds a lambda
        return [type(value), getattr(value, "__dict__", None)]


def _walk(value: Any, seen: dict[int, Any], depth: int) -> Iterator[bytes]:
    parts = _parts(value) if id(value) not in seen and depth < _DEEPEST else b"again"
    if isinstance(parts, bytes):
        yield b"%d:%s" % (len(parts), parts)
        return
    if not isinstance(value, tuple):  # equal tuples may or may not be one object
        seen[id(value)] = value
    yield b"("
    for part in parts:
        yield from _walk(part, seen, depth + 1)
    yield b")"


def signature(value: Any) -> str:
    """The same in another process that has the same code and values."""
    digest = hashlib.blake2b(digest_size=16)
    for chunk in _walk(value, {}, 0):
        digest.update(chunk)
    return digest.hexdigest()
