"""Hashes of the user's functions and objects: of their code alone, or of the values that it refers to as well."""

import functools
import hashlib
import itertools
import pickle
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

_DEEPEST = 24
_FIRST_FEW, _MOST_REACHED = 64, 20_000
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def names_in(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*(names_in(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)))


def is_installed(owner: Any) -> bool:
    module = owner if isinstance(owner, types.ModuleType) else sys.modules.get(getattr(owner, "__module__", ""))
    name = getattr(module, "__name__", "__main__")
    return name != "__main__" and (getattr(module, "__file__", None) or _INSTALLED[0]).startswith(_INSTALLED)


def _is_library(owner: Any) -> bool:
    return is_installed(owner) or str(getattr(owner, "__module__", "")).startswith("feedline.")


def _referred(function: types.FunctionType) -> list[Any]:
    """The globals that a function names, and of the user's own modules the attributes that it names."""
    names = sorted(names_in(function.__code__))
    found = [function.__globals__[name] for name in names if name in function.__globals__]
    modules = [value for value in found if isinstance(value, types.ModuleType) and not is_installed(value)]
    return found + [vars(module)[name] for module in modules for name in names if name in vars(module)]


def _enclosed(function: types.FunctionType) -> list[Any]:
    return [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]


class _Values:
    """Hashes a value by taking it apart, down to numbers, strings and byte code."""

    def __init__(self) -> None:
        self._seen: dict[int, Any] = {}

    def parts(self, value: Any) -> list[Any] | bytes:
        """What a value consists of, or its bytes if it is simple."""
        if isinstance(value, str | bytes | int | float | complex | None):
            return repr(value).encode()
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            data = np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
            return repr((value.dtype, value.shape)).encode() + hashlib.blake2b(data).digest()
        if isinstance(value, types.ModuleType):
            return repr((value.__name__, vars(value).get("__version__"))).encode()
        if isinstance(value, types.CodeType):
            return [value.co_code, value.co_consts, value.co_names]
        if isinstance(value, types.FunctionType):
            own = [] if is_installed(value) else _referred(value)
            return [value.__code__, value.__defaults__, value.__kwdefaults__, _enclosed(value), own]
        if isinstance(value, types.MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, staticmethod | classmethod | property):
            return [getattr(value, "__func__", None) or getattr(value, "fget", None)]
        if isinstance(value, type):
            if _is_library(value):
                return [value.__qualname__]
            members = {name: one for name, one in vars(value).items() if callable(one) or not name.startswith("__")}
            return [value.__qualname__, members, value.__bases__]
        if isinstance(value, dict):
            return list(value.items())
        if isinstance(value, list | tuple):
            return list(value)
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if hasattr(value, "__dict__") and not is_installed(type(value)):
            return [type(value), vars(value)]
        try:
            return pickle.dumps(value, 5)
        except Exception:  # a lock, a connection, or an object that holds a lambda
            return [type(value), getattr(value, "__dict__", None)]

    def chunks(self, value: Any, depth: int = 0) -> Iterator[bytes]:
        parts = self.parts(value) if id(value) not in self._seen and depth < _DEEPEST else b"again"
        if isinstance(parts, bytes):
            yield b"%d:%s" % (len(parts), parts)
            return
        if not isinstance(value, tuple):  # equal tuples may or may not be one object
            self._seen[id(value)] = value
        yield b"("
        for part in parts:
            yield from self.chunks(part, depth + 1)
        yield b")"

    def hash(self, value: Any) -> str:
        digest = hashlib.blake2b(digest_size=16)
        for chunk in self.chunks(value):
            digest.update(chunk)
        return digest.hexdigest()


class _Code(_Values):
    """Follows functions and classes, and passes over all data but the constants in their code."""

    def parts(self, value: Any) -> list[Any] | bytes:
        if isinstance(value, types.FunctionType) and not is_installed(value):
            return [value.__code__, *filter(callable, _enclosed(value) + _referred(value))]
        if isinstance(value, types.CodeType):
            return signature(value).encode()
        if isinstance(value, types.MethodType | functools.partial):
            return [value.__func__ if isinstance(value, types.MethodType) else value.func]
        if isinstance(value, type) and not _is_library(value):
            return [*(one for one in vars(value).values() if isinstance(one, types.FunctionType)), *value.__bases__]
        if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
            return value.__qualname__.encode()
        return [type(value)]


def signature(value: Any) -> str:
    """A hash of code and of the values that it refers to. It is the same in another process that has the same."""
    return _Values().hash(value)


def code_signature(values: list[Any]) -> str:
    """A hash of code alone: `lambda x: x > limit` differs from `lambda x: x < limit`, whatever `limit` is."""
    return signature([_Code().hash(value) for value in values])


def reachable(values: list[Any]) -> Iterator[Any]:
    """The user's code, and what it and its objects refer to. Of each collection it takes only the first few items."""
    seen: dict[int, Any] = {}
    pending = [(value, 0) for value in values]
    while pending and len(seen) < _MOST_REACHED:
        value, depth = pending.pop()
        if id(value) in seen or depth > _DEEPEST:
            continue
        yield seen.setdefault(id(value), value)
        parts: list[Any] = []
        if isinstance(value, dict | list | tuple):
            parts = list(itertools.islice(value.values() if isinstance(value, dict) else value, _FIRST_FEW))
        elif isinstance(value, types.CodeType):
            parts = list(value.co_consts)
        elif isinstance(value, types.FunctionType) and is_installed(value):
            parts = _enclosed(value)
        elif isinstance(value, types.FunctionType):
            parts = [value.__code__, value.__defaults__, *_enclosed(value), *_referred(value)]
        elif isinstance(value, types.MethodType | functools.partial | type):
            parts = list(_Values().parts(value))
        elif not isinstance(value, types.ModuleType):
            parts = [type(value), getattr(value, "__dict__", None)]
        pending += [(part, depth + 1) for part in parts]
