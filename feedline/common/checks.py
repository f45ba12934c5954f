"""Argument checks, derived from annotations: `TypeError` for a wrong type, `ValueError` for a wrong value."""

import collections.abc
import dataclasses
import enum
import functools
import inspect
import numbers
import os
import reprlib
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, Literal, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
R = TypeVar("R")
INT32_MAX = 2**31 - 1


@dataclasses.dataclass(frozen=True)
class Rule:
    """A condition on a value, for use in `Annotated`. `wanted` completes "x must ...", and `error` is raised."""

    holds: Callable[[Any], bool]
    wanted: str
    error: type[Exception] = ValueError


def between(low: float, high: float, error: type[Exception] = ValueError) -> Rule:
    """The rule that a number is from `low` to `high`, both included: `Annotated[float, between(0, 1)]`."""
    return Rule(lambda x: low <= x <= high, f"be between {low} and {high}", error)


def at_least(low: float, error: type[Exception] = ValueError) -> Rule:
    """The rule that a number is `low` or more."""
    return Rule(lambda x: x >= low, f"be at least {low}", error)


def above(low: float, error: type[Exception] = ValueError) -> Rule:
    return Rule(lambda x: x > low, f"be above {low}", error)


def length(*allowed: int, error: type[Exception] = TypeError) -> Rule:
    return Rule(lambda x: len(x) in allowed, f"have {' or '.join(map(str, allowed))} items", error)


NOT_EMPTY = Rule(lambda x: len(x) > 0, "not be empty")
DISTINCT = Rule(lambda x: len(set(x)) == len(x), "not repeat a name")
ASCENDING = Rule(lambda x: x[0] <= x[-1], "be given as (smallest, largest)")

Positive = Annotated[int, between(1, INT32_MAX)]
Count = Annotated[int, between(0, 2**63 - 1)]
Probability = Annotated[float, between(0, 1)]
Name = Annotated[str, NOT_EMPTY]
Names = Name | Annotated[collections.abc.Sequence[Name], DISTINCT]
PathLike = str | os.PathLike

_SEQUENCES = (list, tuple, collections.abc.Sequence)


def _is_a(value: object, hint: Any) -> bool:
    """Whether the value has the hint's outer type."""
    origin = typing.get_origin(hint) or hint
    if origin is Annotated:
        return _is_a(value, typing.get_args(hint)[0])
    if origin in (typing.Union, types.UnionType):
        return any(_is_a(value, option) for option in typing.get_args(hint))
    if origin is Literal:
        return any(_is_a(value, type(option)) for option in typing.get_args(hint))
    if origin is Any:
        return True
    if origin is None:
        return value is None
    if origin is bool:
        return isinstance(value, bool | np.bool_)
    if origin in (int, float):
        number = numbers.Integral if origin is int else numbers.Real
        return isinstance(value, number) and not isinstance(value, bool | enum.Enum)
    if origin is collections.abc.Sequence:
        return isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim > 0)
    return isinstance(value, origin)


def _describe(hint: Any) -> str:
    origin = typing.get_origin(hint) or hint
    arguments = typing.get_args(hint)
    if origin is Annotated:
        return _describe(arguments[0])
    if origin in (typing.Union, types.UnionType):
        return " or ".join(dict.fromkeys(map(_describe, arguments)))
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if origin is collections.abc.Sequence:
        return "a list or tuple"
    return "None" if origin in (None, type(None)) else origin.__name__


def check(owner: str, name: str, value: Any, hint: Any) -> Any:
    """Return the value if it fits the annotation, with NumPy numbers and arrays of them as plain Python."""
    if not _is_a(value, hint):
        raise TypeError(f"{owner}: {name} must be {_describe(hint)}, got {type(value).__name__} {reprlib.repr(value)}.")
    origin = typing.get_origin(hint) or hint
    arguments = typing.get_args(hint)
    if origin is Annotated:
        value = check(owner, name, value, arguments[0])
        for rule in arguments[1:]:
            if isinstance(rule, Rule) and value is not None and not rule.holds(value):
                raise rule.error(f"{owner}: {name} must {rule.wanted}, got {reprlib.repr(value)}.")
    elif origin in (typing.Union, types.UnionType):
        failures = []
        for option in arguments:
            if _is_a(value, option):
                try:
                    return check(owner, name, value, option)
                except (TypeError, ValueError) as failure:
                    failures.append(failure)
        raise failures[0]
    elif origin is Literal and value not in arguments:
        raise ValueError(f"{owner}: {name} must be {_describe(hint)}, got {reprlib.repr(value)}.")
    elif origin in _SEQUENCES and arguments and arguments[0] is not Any:
        hints = arguments if origin is tuple and arguments[-1] is not ... else arguments[:1] * len(value)
        if len(hints) != len(value):
            raise TypeError(f"{owner}: {name} must have {len(hints)} items, got {reprlib.repr(value)}.")
        items = [check(owner, f"{name}[{i}]", item, hints[i]) for i, item in enumerate(value)]
        return tuple(items) if isinstance(value, tuple) else items
    elif origin is dict and arguments:
        return {
            check(owner, f"a key of {name}", key, arguments[0]): check(owner, f"{name}[{key!r}]", item, arguments[1])
            for key, item in value.items()
        }
    elif origin in (int, float, bool) and isinstance(value, np.generic):
        return value.item()
    return value


hints_of: Callable[[Any], dict[str, Any]] = functools.cache(
    functools.partial(typing.get_type_hints, include_extras=True)
)


def check_fields(instance: Any) -> None:
    """Check a dataclass's arguments against the annotations of its fields."""
    kind = type(instance)
    for field in dataclasses.fields(kind):
        if field.init:
            value = check(kind.__name__, field.name, getattr(instance, field.name), hints_of(kind)[field.name])
            setattr(instance, field.name, value)


def check_call(owner: str, function: Callable[..., Any], args: Any, kwargs: Any) -> inspect.BoundArguments:
    """Bind a call to the function's signature and check every argument given."""
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{owner}: {error}.") from None
    hints = hints_of(function)
    for name, value in bound.arguments.items():
        if name in hints:
            bound.arguments[name] = check(owner, name, value, hints[name])
    return bound


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Check a function's arguments against its annotations on every call."""
    owner = function.__qualname__.removesuffix(".__init__").rpartition(".")[2]

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        bound = check_call(owner, function, args, kwargs)
        return function(*bound.args, **bound.kwargs)

    return wrapper


def as_names(names: str | collections.abc.Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def as_dtype(owner: str, dtype: Any) -> np.dtype:
    """A NumPy dtype from a dtype, a scalar type, or anything whose `str()` is a dtype's name in any letter case."""
    if isinstance(dtype, np.dtype) or (isinstance(dtype, type) and issubclass(dtype, np.generic | int | float | str)):
        return np.dtype(dtype)
    name = str(dtype).lower()
    name = {"string": "str", "bool_": "bool"}.get(name, name)
    if name not in np.sctypeDict or name.startswith(("object", "void")) or len(name) < 3:
        error = ValueError if isinstance(dtype, str) else TypeError
        raise error(f'{owner}: expected a dtype such as numpy.int32 or "int32", got {dtype!r}.')
    return np.dtype(name)
