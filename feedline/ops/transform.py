"""Transforms: the functions of one row that `map` applies."""

import dataclasses
import functools
import random
import sys
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar, dataclass_transform

import numpy as np

from feedline.blocks import keys, values
from feedline.blocks.columns import Column
from feedline.common.checks import check_fields
from feedline.common.errors import Blame, OpError
from feedline.ops import meter

T = TypeVar("T", bound="type[Transform]")

REGISTRY: list[type["Transform"]] = []


class Transform:
    """A built-in function of one row. Its fields are the only description of its arguments."""

    random: ClassVar[bool] = False  # whether it draws
    cost: ClassVar[float] = 2e-6  # a rough guess at the seconds per row
    keeps_columns: ClassVar[bool] = True  # whether it returns as many values as it takes
    passes_deferred: ClassVar[bool] = False  # whether its first value may be a `Deferred`, and then stays one
    defers = False  # whether it leaves its work to the tail
    sample: ClassVar[str] = "image"  # the kind of input that the contract test feeds it
    example: ClassVar[dict[str, Any]] = {}  # the arguments that the contract test builds it with

    def __post_init__(self) -> None:
        check_fields(self)
        self.validate()

    def validate(self) -> None:
        """Check what the annotations cannot, and derive what `apply` needs."""

    @property
    def name(self) -> str:
        return type(self).__name__

    def apply(self, *args: Any, **kwargs: Any) -> Any:
        """`apply(*values, rng)`: return a value or a tuple of them, and leave the inputs unchanged."""
        raise NotImplementedError

    def apply_block(self, columns: Sequence[Column], row_keys: np.ndarray) -> Sequence[Column] | None:
        """The same for many rows at once, or None to go row by row. Draw with `keys.uniform_many(row_keys, n)`."""
        return None

    def nested(self) -> Sequence["Transform"]:
        """The transforms that this one may call."""
        return ()

    def flattened(self) -> Sequence["Transform"]:
        """Transforms that, applied in turn, are this one."""
        return (self,)

    def unfused(self) -> Sequence["Transform"]:
        """The transforms that the user wrote, if a fusion rule made this one of them."""
        return (self,)

    def remarks(self) -> list[str]:
        """What keeps it off its family's fast path, for `explain`."""
        return []

    def functions(self) -> list[Any]:
        """The functions and objects from outside feedline that it calls."""
        return [function for inner in self.nested() for function in inner.functions()]

    @property
    def user_code(self) -> bool:
        return any(inner.user_code for inner in self.nested())

    @property
    def draws(self) -> bool:
        return self.random or (bool(nested := self.nested()) and any(inner.draws for inner in nested))

    @property
    def gives_pil(self) -> bool:
        """Whether it turns an array into a PIL image, which cannot leave the map."""
        return any(inner.gives_pil for inner in self.nested())

    def accept(self, value: Any) -> Any:
        """An argument of a direct call as a pipeline value. Raises `TypeError` for the wrong kind of object."""
        return value if is_pil(value) else values.as_value(value)

    def __call__(self, *inputs: Any) -> Any:
        """Apply the transform now, to one row's values."""
        accepted = (*map(self.accept, inputs),)
        try:
            result = self.apply(*accepted, _direct_rng(self.draws))
        except Exception as error:
            cause = error.__cause__ if isinstance(error, Blame) else error
            raise OpError(f"{self.name}: {cause}") from cause
        return tuple(map(_returned, result)) if isinstance(result, tuple) else _returned(result)


def _direct_rng(draws: bool) -> keys.Rng:
    """The generator for a direct call.

    A `DataLoader`'s workers all inherit one seed and one count of calls, in every epoch. So there it follows `random`,
    which the loader seeds for each worker and epoch.
    """
    data = sys.modules.get("torch.utils.data") if draws else None
    if data is not None and keys.active.rng is None and data.get_worker_info() is not None:
        return keys.Rng(random.getrandbits(64), 0)
    return keys.eager_rng(draws)


def _returned(value: Any) -> Any:
    if type(value) is np.ndarray and not value.dtype.hasobject and value.flags.carray:
        return value
    value = np.asarray(value) if isinstance(value, np.generic) else value
    return values.shown(value, copy=isinstance(value, np.ndarray) and not value.flags.carray)


def is_pil(value: Any) -> bool:
    return hasattr(value, "getbands")


@dataclass_transform(field_specifiers=(dataclasses.field,))
def op(cls: T) -> T:
    """Make a transform's annotated fields its checked arguments, and enrol it in the contract test and in JSON."""
    made: Any = dataclasses.dataclass(eq=False)(cls)
    REGISTRY.append(made)
    return made


def function_name(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


class Function(Transform):
    """A user's callable as a transform. It gets copies, so it may edit them and may reuse its own buffers."""

    random = True
    keeps_columns = False

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @property
    def name(self) -> str:
        return function_name(self.function)

    @property
    def user_code(self) -> bool:
        return True

    def functions(self) -> list[Any]:
        return [self.function]

    def __repr__(self) -> str:
        return self.name

    def apply(self, *args: Any) -> Any:
        return taken(meter.call(self.function, *map(values.shown, args[:-1])))


def taken(result: Any) -> Any:
    """What code from outside returned, as one pipeline value or a tuple of them."""
    return tuple(map(_taken, result)) if isinstance(result, tuple) else _taken(result)


def _taken(result: Any) -> Any:
    """What is no array, such as a PIL image, reaches the next function of the map as it is."""
    plain = isinstance(result, np.ndarray | np.generic | int | float | str | bytes | list | dict) or result is None
    return values.as_value(result) if plain else result


def as_transform(operation: Callable[..., Any]) -> Transform:
    if hasattr(type(operation), "_as_transform"):  # one from `feedline.extend`
        return operation._as_transform()  # type: ignore[attr-defined]
    built_in = isinstance(operation, Transform) and type(operation).__call__ is Transform.__call__
    return operation if built_in else Function(operation)  # type: ignore[return-value]
