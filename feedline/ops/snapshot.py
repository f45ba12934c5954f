"""Hashes of the user's functions and objects for cache keys, which follow the changes that are made to them."""

import contextlib
import copyreg
import dis
import functools
import hashlib
import io
import os
import pickle
import sys
import threading
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from feedline.ops.signature import is_installed, names_in

_NO_DATA = {"lock", "RLock", "_abc_data", "getset_descriptor", "member_descriptor"}  # types, by name
_SIMPLE = {str, bytes, int, float, complex, bool, type(None)}
_PLAIN = {*_SIMPLE, list, tuple, dict} - {complex}
_BASES = (dict, list, tuple, set, frozenset, str, bytes, int, float)
_SMALL = 64  # the most items of a container that is always taken apart


class _Variable(NamedTuple):
    """An attribute, a global, a variable of a closure or an entry of a small dict."""

    name: str
    value: Any


def _variables(values: Mapping[Any, Any]) -> list[_Variable]:
    return [_Variable(str(name), value) for name, value in list(values.items())]


def _is_library(owner: Any) -> bool:
    name = owner.__name__ if isinstance(owner, types.ModuleType) else getattr(owner, "__module__", None)
    return str(name).partition(".")[0] == "feedline" or is_installed(owner)


def _release(module: str) -> str:
    return f"{module} {getattr(sys.modules.get(module.partition('.')[0]), '__dict__', {}).get('__version__')}"


@functools.lru_cache(4096)
def _globals_and_strings(code: types.CodeType) -> tuple[set[str], set[str]]:
    names = {one.argval for one in dis.get_instructions(code) if one.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    strings = {one for one in code.co_consts if isinstance(one, str)}
    inner = [_globals_and_strings(one) for one in code.co_consts if isinstance(one, types.CodeType)]
    return names.union(*(one[0] for one in inner)), strings.union(*(one[1] for one in inner))


def _referred(function: types.FunctionType, enclosed: dict[str, Any]) -> dict[str, Any]:
    """The globals, the attributes of the user's modules and the environment variables that a function names."""
    (loaded, strings), names = _globals_and_strings(function.__code__), sorted(names_in(function.__code__))
    found = {name: function.__globals__[name] for name in sorted(loaded) if name in function.__globals__}
    candidates = [*found.values(), *enclosed.values(), *map(sys.modules.get, names)]  # the last for a local import
    visited = set()
    for module in candidates:  # which grows, so that `package.module.LIMIT` is found
        if isinstance(module, types.ModuleType) and module not in visited and not _is_library(module):
            visited.add(module)
            named = {f"{module.__name__}.{name}": vars(module)[name] for name in names if name in vars(module)}
            found |= named
            candidates += named.values()
    if {"environ", "getenv"} & set(names):
        found |= {f"${name}": value for name, value in os.environ.items() if name in strings}
    return found


def _attributes(value: Any) -> dict[str, Any]:
    """Those in its `__dict__` and in its slots."""
    slots = [one for kind in type(value).__mro__ if "__slots__" in vars(kind) for one in vars(kind).values()]
    names = [slot.__name__ for slot in slots if isinstance(slot, types.MemberDescriptorType)]
    return {**getattr(value, "__dict__", {}), **{name: getattr(value, name, None) for name in names}}


class _Pickler(pickle.Pickler):
    """Hashes an object of a library. What it holds of the user's, which `pickle` gives by name, is set aside."""

    def __init__(self, root: Any) -> None:
        self.digest, self.aside, self._root = hashlib.sha256(), list[Any](), root
        super().__init__(types.SimpleNamespace(write=self.digest.update), 4)

    def persistent_id(self, value: Any) -> int | None:
        owner = value if isinstance(value, type | types.FunctionType) else type(value)
        if value is self._root or (_is_library(owner) and not isinstance(value, str | np.memmap)):
            return None
        self.aside.append(value)
        return len(self.aside)


class _PlainPickler(pickle.Pickler):
    """Hashes a long table of built-in values quickly, and collects its strings. It raises for any other value."""

    def __init__(self) -> None:
        self.digest, self.strings = hashlib.sha256(), dict[str, None]()
        super().__init__(types.SimpleNamespace(write=self.digest.update), 4)
        self.fast = True  # so that it does not matter which equal values are one object

    def persistent_id(self, value: Any) -> None:
        if (kind := type(value)) is str:
            self.strings[value] = None
        elif kind not in _PLAIN:
            raise TypeError(kind)


class Snapshot:
    """A hash of each variable that some objects hold or that their code refers to, however indirectly.

    With `files`, a string or a path that names a file counts by the file's size and time too. `unhashable` names the
    values, such as a connection, that do not show what they stand for. The dicts are by variable.
    """

    def __init__(self, objects: list[Any], files: bool) -> None:
        self._files = files
        self._path_starts: set[str] | None = None  # what a path can have before its first slash
        with contextlib.suppress(OSError):
            self._path_starts = {"", ".", "..", *map(str.casefold, os.listdir() if files else ())}
        self.hashes: dict[bytes, bytes] = {}
        self.names: dict[bytes, str] = {}
        self.unhashable: dict[bytes, str] = {}
        seen: dict[int, tuple[bytes, Any]] = {}  # holding a value keeps its id from being used again
        variables = [(b"", objects)]
        for variable, root in variables:  # which grows
            digest, stack, count = hashlib.sha256(), [root], 0
            while stack:
                if id(value := stack.pop()) in seen:
                    digest.update(b"@" + seen[id(value)][0])
                elif isinstance(parts := self._parts(value, variable), bytes):
                    digest.update(b"%d:%s" % (len(parts), parts))
                else:
                    place, count = b"%s%d" % (variable, count), count + 1
                    if type(value) is not tuple:  # equal tuples may or may not be one object
                        seen[id(value)] = place, value
                    plain = [part for part in parts if type(part) is not _Variable]
                    for part in parts:
                        if type(part) is _Variable:
                            self.names[inner := hashlib.sha256(place + part.name.encode()).digest()[:16]] = part.name
                            variables.append((inner, part.value))
                    digest.update(b"%s(%d" % (type(value).__name__.encode(), len(plain)))
                    stack += reversed(plain)
            self.hashes[variable] = digest.digest()

    def differences(self, other: "Snapshot") -> set[bytes]:
        return {variable for variable, _ in self.hashes.items() ^ other.hashes.items()}

    def hash(self) -> str:
        return hashlib.sha256(b"".join(map(b"".join, sorted(self.hashes.items())))).hexdigest()

    def _parts(self, value: Any, variable: bytes) -> list[Any] | bytes:
        """What a value consists of, or its bytes if it is simple."""
        kind = type(value)
        if kind in _SIMPLE:
            return repr(value).encode() + (self._file(value) if kind is str else b"")
        if kind in (list, tuple, dict) and len(value) > _SMALL:
            with contextlib.suppress(TypeError, ValueError, RuntimeError):  # the last two for one that holds itself
                (plain_pickler := _PlainPickler()).dump(value)
                return plain_pickler.digest.digest() + b"".join(map(self._file, plain_pickler.strings))
        if kind in (list, tuple):
            return list(value)
        if kind is dict:
            named = len(value) <= _SMALL and all(type(key) is str for key in list(value))
            return [*value, *_variables(value)] if named else list(value.items())
        if kind in (set, frozenset):
            return sorted(value, key=repr)
        if kind in (np.ndarray, np.memmap):
            return self._array(value)
        if (parts := self._code(value)) is not None:
            return parts
        if kind.__name__ in _NO_DATA and _is_library(kind):
            return b""
        if isinstance(value, os.PathLike):
            return [kind, os.fspath(value)]
        if not _is_library(kind):
            return [kind, _content(value), *_variables(_attributes(value))]
        with contextlib.suppress(Exception):
            make, arguments, state, *items = value.__reduce_ex__(4)
            plain = make is copyreg.__newobj__ or kind is types.SimpleNamespace  # type: ignore[attr-defined]
            if plain and type(state) is dict and not any(items):
                return [kind, arguments, *_variables(state)]
        with contextlib.suppress(Exception):
            (pickler := _Pickler(value)).dump(value)
            return [kind, pickler.digest.digest(), *pickler.aside]
        if isinstance(value, io.IOBase) or not getattr(value, "__dict__", None):
            self.unhashable[variable] = f"a {kind.__name__}"
            return [kind, getattr(value, "name", None) if isinstance(value, io.IOBase) else None]
        return [kind, list(value.items()) if isinstance(value, dict) else None, *_variables(vars(value))]

    def _file(self, name: str) -> bytes:
        """A folder counts only by where it is: the string may be "/", so it is not searched."""
        may_exist = self._path_starts is None or name.partition("/")[0].casefold() in self._path_starts
        if not (self._files and may_exist and os.path.exists(name)):
            return b""
        status = os.stat(name) if os.path.isfile(name) else None
        return repr(
            (os.path.abspath(name), status.st_size, status.st_mtime_ns) if status else os.path.realpath(name)
        ).encode()

    def _array(self, array: np.ndarray) -> list[Any] | bytes:
        form = repr((array.dtype, array.shape)).encode()
        if array.dtype.hasobject:
            return [form, *array.ravel().tolist()]
        if self._files and isinstance(array, np.memmap) and array.mode == "r" and os.path.isfile(array.filename or ""):
            whole = array
            while isinstance(whole.base, np.memmap):
                whole = whole.base
            return [form, array.filename, whole.offset + array.ctypes.data - whole.ctypes.data, array.strides]
        return form + hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).digest()

    def _code(self, value: Any) -> list[Any] | bytes | None:
        """The parts of a module, a class or a function, and None for any other value."""
        if isinstance(value, types.ModuleType):
            return _release(value.__name__).encode()
        if isinstance(value, types.CodeType):
            return [value.co_code, value.co_consts, repr(value.co_names).encode()]
        if isinstance(value, type):
            if _is_library(value):
                return f"{value.__qualname__} {_release(value.__module__)}".encode()
            members = {name: one for name, one in vars(value).items() if callable(one) or not name.startswith("__")}
            return [value.__qualname__.encode(), value.__bases__, *_variables(members)]
        if isinstance(value, types.FunctionType):
            cells = zip(value.__code__.co_freevars, value.__closure__ or ())
            held = {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}
            if not _is_library(value) or hasattr(value, "__wrapped__"):
                held |= {f".{name}": one for name, one in vars(value).items()}
            if not _is_library(value):
                held = _referred(value, held) | held
            return [value.__code__, *_variables(held | {"=": value.__defaults__, "*=": value.__kwdefaults__})]
        if isinstance(value, types.MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, property | functools.cached_property):
            return [value.fget if isinstance(value, property) else value.func]
        if isinstance(value, staticmethod | classmethod | functools._lru_cache_wrapper):
            return [value.__wrapped__]
        return None


def _content(value: Any) -> Any:
    """What an object of the user's holds beside its attributes, if its class derives from a list or the like."""
    base: Any = next((base for base in _BASES if isinstance(value, base)), None)
    if base is dict:
        return list(dict.items(value))
    if base in (list, tuple, set, frozenset):
        return base(base.__iter__(value))
    if base is not None:
        return base.__repr__(value)
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if (type(value).__reduce__, type(value).__reduce_ex__) != (object.__reduce__, object.__reduce_ex__):
        with contextlib.suppress(Exception):  # such as a `deque`
            return [list(part) if isinstance(part, Iterator) else part for part in value.__reduce_ex__(4)]
    return None


class Watch:
    """Keeps the hash of one op's functions and objects current. All copies of the op share it, on any thread.

    A change from outside, such as `source.scale = 2` between epochs, gives a new hash. But code also changes variables
    of its own as it runs, as in `self.reads += 1`, and would then never find its rows again. So the variables that its
    first task changes count as its own, and their changes are passed over if it has run since the last look.
    """

    def __init__(self, files: bool) -> None:
        self.changes = 0  # how many new hashes there have been since the first
        self._files, self._lock = files, threading.RLock()
        self._hash, self._unhashable = "", ""
        self._last: Snapshot | None = None  # None until a cache asks
        self._own: set[bytes] = set()
        self._knows_own = self._has_run = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Watch, (self._files,)

    def look(self, objects: list[Any], again: bool = True) -> tuple[str, str]:
        """The hash, and what it had to leave out, or "". Without `again`, those of the last look will do."""
        with self._lock:
            if again or self._last is None:
                now, passed_over = Snapshot(objects, self._files), self._own if self._has_run else set()
                if self._last is None or now.differences(self._last) - passed_over:
                    self.changes += self._last is not None
                    self._hash, self._knows_own = now.hash(), False
                    self._unhashable = next((what for at, what in now.unhashable.items() if at not in self._own), "")
                self._last, self._has_run = now, False
            return self._hash, self._unhashable

    def has_changed(self, objects: list[Any], since: int) -> bool:
        """Whether `changes` is now past `since`. This costs nothing for an op that is not cached."""
        if self._last is not None:
            self.look(objects)
        return self.changes != since

    @contextlib.contextmanager
    def running(self, objects: list[Any], excused: bool) -> Iterator[None]:
        """Goes around each task that calls the code. Unless `excused`, even its own changes give a new hash."""
        with self._lock:
            before = None if self._knows_own else Snapshot(objects, self._files)
            self._knows_own = True
        try:
            yield
        finally:
            with self._lock:
                if before is not None:
                    self._own |= before.differences(Snapshot(objects, self._files))
                self._has_run = excused

    def finished(self, objects: list[Any]) -> None:
        """Pass over the code's own changes so far, and no later ones."""
        with self._lock:
            self._has_run = True
            self.look(objects)
