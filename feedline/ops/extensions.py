"""The classes that `feedline.extend` publishes, and the ops that stand for their subclasses in a pipeline."""

import contextlib
import dataclasses
import enum
import functools
import importlib
import inspect
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO, ClassVar, Self, dataclass_transform

import numpy as np

from feedline.blocks import values
from feedline.blocks.block import Block
from feedline.blocks.keys import Rng
from feedline.common.checks import Names, as_names, check, check_fields, hints_of
from feedline.ops import base, transform
from feedline.ops.context import Context
from feedline.ops.signature import signature
from feedline.ops.snapshot import Watch
from feedline.ops.sources.python import RowReader

DECLARED: dict[str, type["Declared"]] = {}  # every subclass of the published classes so far, by `declared_name`


def is_bundled(kind: type) -> bool:
    """Whether a class comes with feedline, as those of `feedline.audio` do, so that any worker can import it."""
    return kind.__module__.startswith("feedline.")


def is_final(declared: "Declared", result: Any) -> bool:
    """Whether a result needs no copy. An op from outside may write to the same array again; a bundled one does not."""
    return is_bundled(type(declared)) and type(result) is np.ndarray and result.flags.c_contiguous


def declared_name(kind: type) -> str:
    """How pipeline files name a class. The module, for a bundled class the public one, keeps it apart from others."""
    module = ".".join(kind.__module__.split(".")[:2]) if is_bundled(kind) else kind.__module__
    return f"{module}:{kind.__qualname__}"


def import_bundled(module: str) -> None:
    """Define the classes of a module that a pipeline file names, if it is one that `import feedline` leaves out."""
    if module in ("feedline.audio", "feedline.video"):
        importlib.import_module(module)


def _is_string_enum(hint: Any) -> bool:
    return isinstance(hint, enum.EnumMeta) and issubclass(hint, str)


@dataclass_transform(eq_default=False)
class Declared:
    """A class whose annotated fields are its arguments: checks, `repr` and JSON derive from them."""

    _required: ClassVar[tuple[str, ...]] = ()  # the methods that a subclass must define

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "__init__" in vars(cls):
            raise TypeError(
                f"{cls.__name__}: declare the arguments as annotated fields, and move __init__ to prepare()."
            )
        for name in inspect.get_annotations(cls):
            if any(inspect.isfunction(vars(kind).get(name)) for kind in cls.__mro__ if kind.__module__ == __name__):
                raise TypeError(f"{cls.__name__}: the field {name} would hide the method {name}(). Rename the field.")
        dataclasses.dataclass(eq=False)(cls)
        if Declared not in cls.__bases__:
            DECLARED[declared_name(cls)] = cls

    def __post_init__(self) -> None:
        kind = type(self)
        if missing := [name for name in self._required if getattr(kind, name).__module__ == __name__]:
            raise TypeError(f"{kind.__name__} must define {' and '.join(f'{name}()' for name in missing)}.")
        for name, value in self._given().items():
            if type(value) is str and _is_string_enum(hint := hints_of(kind)[name]):
                if value not in (known := [member.value for member in hint]):
                    raise ValueError(f"{kind.__name__}: {name} must be a {hint.__name__} or in {known}, got {value!r}.")
                setattr(self, name, hint(value))
        check_fields(self)
        self.prepare()
        vars(self)["_frozen"] = True

    def __setattr__(self, name: str, value: Any) -> None:
        if "_frozen" in vars(self):
            raise AttributeError(
                f"{type(self).__name__} cannot change once it is made, since each worker has a copy. Set {name} in "
                "prepare(), or make another with dataclasses.replace()."
            )
        super().__setattr__(name, value)

    def prepare(self) -> None:
        """Called once the arguments are checked. Raise for a bad combination, and derive what the other methods need.

        The attributes that it sets are pickled for the workers. None can be set afterwards.
        """

    def _given(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.init}  # type: ignore[arg-type]

    def _arguments(self) -> dict[str, Any]:
        """The arguments as a pipeline file holds them."""
        hints = hints_of(type(self))
        return {name: one.value if _is_string_enum(hints[name]) else one for name, one in self._given().items()}

    def _fingerprint(self) -> str:
        """A hash of the arguments that is the same in every process."""

        def stable(value: Any) -> Any:
            if isinstance(value, os.PathLike):
                return os.fspath(value)
            if isinstance(value, Declared):
                return type(value).__name__, value._fingerprint()
            if isinstance(value, list | tuple):
                return list(map(stable, value))
            return transform.function_name(value) if callable(value) else value

        return signature({name: stable(value) for name, value in self._given().items()})


class Transform(Declared):
    """The base class for transforms of your own. Declare the arguments as annotated fields, and define `apply`.

    Unlike a plain function in `map`, it runs wherever the built-in transforms do, on all cores, and is written to
    pipeline files. So `apply` must depend on nothing but the fields, its inputs and `rng`.

    Set `random = False` in one that never draws, so that its results can be cached. `cost` is a guess at the seconds
    per row, and only decides whether a pipeline is worth worker processes. `keeps_columns = True` promises as many
    results as inputs, which lets it leave the process of a plain function later in its map. `prepare` may set all
    three.

    >>> class Scale(Transform):
    ...     factor: float = 2.0
    ...     random = False
    ...     def apply(self, x, rng):
    ...         return x * self.factor
    >>> Scale(3.0)(np.array([1, 2])).tolist()
    [3.0, 6.0]
    """

    random = True
    cost = 1e-4
    keeps_columns = False
    _required = ("apply",)

    def apply(self, *args: Any, **kwargs: Any) -> Any:
        """Define it as `apply(self, value, rng)`, with one value per input column. Return a value or a tuple of them.

        The values are one row's, as read-only arrays, and `rng` is that row's `Rng`.
        """
        raise NotImplementedError

    def preview_image(self, value: np.ndarray) -> np.ndarray:
        """How `preview` draws its first output: return an image, or a stack of frames for a strip.

        Define it for values that are no images. It gets the column as the later ops of the pipeline have left it.
        """
        return value

    def __call__(self, *inputs: Any) -> Any:
        return self._as_transform()(*inputs)

    def _as_transform(self) -> "ExternalTransform":
        return ExternalTransform(self)


class Source(Declared):
    """The base class for sources of your own, such as a file format. `CustomDataset` makes a dataset of one.

    Declare the arguments as annotated fields, and define `columns`, `__len__` and `read`. Rows are read in any order,
    on any worker, and more than once, so `read` must give the same row for an index every time. `cost` is a guess at
    the seconds per row, and only decides whether a pipeline is worth worker processes.
    """

    cost: ClassVar[float] = 1e-4
    _required = ("columns", "__len__", "read")

    def columns(self) -> Sequence[str]:
        """The names of the columns."""
        raise NotImplementedError

    def __len__(self) -> int:
        raise NotImplementedError

    def open(self) -> Any:
        """Return what `read` needs and cannot be pickled, such as an open file. Each reading thread gets its own."""
        return None

    def read(self, index: int, resource: Any, /) -> Any:
        """One row: a tuple with a value per column, or a dict by column name. `resource` is what `open` returned.

        With one column, any other value is that column's, a list included.
        """
        raise NotImplementedError

    def close(self, resource: Any, /) -> None:
        """Free what `open` returned, when the pipeline stops. By default this calls its `close` method.

        No `read` is using the resource by then, and the call comes on the thread that called `open`.
        """
        if hasattr(resource, "close"):
            resource.close()

    def identity(self) -> Any:
        """A string, a number or a tuple of them that changes whenever the rows do, such as a file's size and time.

        A state is refused if it has changed, and cached rows are kept under it. Without one the source is not cached.
        """
        return None

    def origin(self, index: int) -> str:
        """Where a row is, for error messages: "data.bin, offset 4096". It must be quick."""
        return ""


class FileReader(Declared):
    """The base class for formats in which each file makes a row, or a few. `PerFileDataset` finds the files.

    Declare the arguments as annotated fields, set `extensions`, such as `(".ply",)`, and define `columns` and `read`.
    `rows_per_file` is 1 unless it is set. `cost` is a guess at the seconds per row. `prepare` may set all three.
    """

    extensions = tuple[str, ...]()
    rows_per_file = 1
    cost = 1e-3
    _required = ("columns", "read")

    def columns(self) -> Sequence[str]:
        """The names of the values that `read` gives."""
        raise NotImplementedError

    def read(self, file: BinaryIO, part: int, row: Mapping[str, Any], rng: Rng, /) -> Any:
        """A value, or a tuple with one per column. `file` can seek, and is closed afterwards.

        `part` counts the file's rows from 0, and `row` has the other columns, such as its label.
        """
        raise NotImplementedError

    def preview_image(self, value: np.ndarray) -> np.ndarray:
        """How `preview` draws the first column, as in a `Transform`."""
        return value


def _read_only(value: Any) -> Any:
    """Arrays may be shared with other rows, a cache or another process."""
    if isinstance(value, dict):
        return {key: _read_only(item) for key, item in value.items()}
    if isinstance(value := values.shown(value, copy=False), np.ndarray) and value.flags.writeable:
        value = value if isinstance(value, values.ExactText) else value.view()
        value.flags.writeable = False
    return value


class ExternalTransform(transform.Transform):
    """Runs a `Transform` from outside among the built-in ones."""

    def __init__(self, declared: Transform) -> None:
        self.declared = declared
        vars(self).update(random=declared.random, cost=declared.cost, keeps_columns=declared.keeps_columns)

    @property
    def name(self) -> str:
        return type(self.declared).__name__

    @functools.cached_property
    def _fingerprint(self) -> str:
        return self.declared._fingerprint()

    def __repr__(self) -> str:
        return f"{self.name}({self._fingerprint})"

    def functions(self) -> list[Any]:
        return [] if is_bundled(type(self.declared)) else [self.declared]

    def apply(self, *args: Any) -> Any:
        rng: Rng = args[-1]
        result = self.declared.apply(*map(_read_only, args[:-1]), rng)
        if rng.used and not self.random:
            raise ValueError("it draws random numbers, and its class says random = False.")
        if self.keeps_columns and (count := len(result) if isinstance(result, tuple) else 1) != len(args) - 1:
            raise ValueError(f"it gave {count} values for {len(args) - 1}, and its class says keeps_columns = True.")
        return result if is_final(self.declared, result) else transform.taken(result)


def _is_plain(value: Any) -> bool:
    """Whether its `repr` shows all of it, and is the same in every process."""
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return isinstance(value, str | bytes | int | float | np.number | os.PathLike | None)


class ExternalSource(base.Source):
    """Runs a `Source` from outside. What the scheduler needs of it is asked once per plan, on the trainer's thread."""

    third_party = holds_resources = drops_gil = True
    length, names, stated = 0, list[str](), None

    def __init__(self, declared: Source) -> None:
        self.declared, self.name, self.cost = declared, type(declared).__name__, declared.cost
        self.watch = Watch(files=True)

    def resolved(self, inputs: Sequence[list[str]]) -> Self:
        names = as_names(check(self.name, "the result of columns()", self.declared.columns(), Names))
        if not names:
            raise ValueError(f"{self.name}: columns() must give at least one name.")
        if not _is_plain(stated := self.declared.identity()):
            raise TypeError(
                f"{self.name}: identity() must give a string, a number or a tuple of them, got {stated!r:.80}."
            )
        return super().resolved(inputs).replace(length=len(self.declared), names=names, stated=stated)

    def __len__(self) -> int:
        return self.length

    def columns(self) -> list[str]:
        return self.names

    def identity(self) -> Any:
        return self.length, self.names, self.stated

    @property
    def identified(self) -> bool:
        return self.stated is not None

    def functions(self) -> list[Any]:
        return [self.declared]

    def origin(self, record: int) -> str:
        return self.declared.origin(record)

    def kernel(self) -> base.Kernel:
        return _ExternalSourceKernel(self)


class _ExternalSourceKernel(base.Kernel):
    def __init__(self, op: ExternalSource) -> None:
        self._op, self._to_values = op, RowReader(op.names, None)
        self._resources: dict[int, Any] = {}  # by thread

    def read(self, block: Block, records: np.ndarray, context: Context) -> Block:
        source, thread, numbers = self._op.declared, threading.get_ident(), records.tolist()
        if thread not in self._resources:
            context.step = "open"
            self._resources[thread] = source.open()

        def one_row(index: int, rng: Rng) -> list[Any]:
            row, names = source.read(numbers[index], self._resources[thread]), self._op.names
            if isinstance(row, Mapping) and all(name in row for name in names):
                return self._to_values([row[name] for name in names])
            return self._to_values((row,) if len(names) == 1 and isinstance(row, list) else row)

        rows, block = context.each_row(self._op.name, block, one_row, user_code=True)
        return block.with_columns(dict(zip(self._op.names, map(list, zip(*rows)))))

    def leave_thread(self) -> None:
        if (thread := threading.get_ident()) in self._resources:
            self._op.declared.close(self._resources.pop(thread))

    def close(self) -> None:
        with contextlib.ExitStack() as closing:  # one that fails does not keep the others open
            while self._resources:
                closing.callback(self._op.declared.close, self._resources.popitem()[1])
