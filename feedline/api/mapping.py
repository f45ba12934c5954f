"""Which op a call of `map` stands for: a chain of transforms and functions, or a model."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

from feedline.ops.extensions import Declared
from feedline.ops.maps import Batched
from feedline.ops.model_map import ModelMap, is_model_class
from feedline.ops.resources import Resources
from feedline.ops.steps import Step
from feedline.ops.transform import Function, Transform, as_transform

_CLASSES = (Transform, Declared)  # callable, and yet a mistake where their instances are meant
_OWN_ARGUMENT = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}


class ModelArguments(NamedTuple):
    """The arguments of `map` that only a model takes."""

    init_args: Sequence[Any] | None
    init_kwargs: dict[str, Any] | None
    batch_size: int | None
    num_cpus: float | None
    num_gpus: float | None
    memory: int | None
    resources: dict[str, float] | None

    def given(self) -> list[str]:
        return [name for name, value in self._asdict().items() if value is not None]

    @property
    def cause(self) -> str:
        """What makes the map a model's, for messages."""
        return next(iter(self.given()), "a class that is built once")

    def asked(self) -> Resources:
        for name in (self.resources or {}).keys() & _OWN_ARGUMENT.keys():
            raise ValueError(f'map: resources is for custom resources. Pass "{name}" as {_OWN_ARGUMENT[name]}.')
        for name, amount in {"num_cpus": self.num_cpus, "num_gpus": self.num_gpus, **(self.resources or {})}.items():
            if amount and not (1e-4 <= amount < 1 or amount % 1 == 0):  # Ray's rule
                raise ValueError(f"map: {name} must be a whole number or a fraction from 0.0001 to 1, got {amount}.")
        return Resources(self.num_cpus, self.num_gpus or 0, self.memory or 0, self.resources or {})


def as_operations(operations: Any) -> list[Any]:
    listed = list(operations) if isinstance(operations, list | tuple) else [operations]
    for operation in listed:
        if not callable(operation) or (isinstance(operation, type) and issubclass(operation, _CLASSES)):
            raise ValueError(f"map: operations must be transforms or functions, got {operation!r}.")
    return listed


def as_steps(operations: Sequence[Any], batched: bool) -> list[Step]:
    steps = []
    for operation in operations:
        for transform in as_transform(operation).flattened():
            steps.append(
                Step(Batched(transform.function) if batched and isinstance(transform, Function) else transform)
            )
    if not steps:
        raise ValueError("map: operations must not be empty.")
    return steps


def _why_not_callable(kind: Any, args: Sequence[Any], kwargs: dict[str, Any], partly: bool = False) -> str:
    try:
        signature = inspect.signature(kind)
    except (TypeError, ValueError):  # one that is written in C
        return ""
    try:
        (signature.bind_partial if partly else signature.bind)(*args, **kwargs)
    except TypeError as error:
        return str(error)
    return ""


def is_model(operations: Sequence[Any], arguments: ModelArguments) -> bool:
    """Before another function, a class that takes a value is called for each row, and hands that its instance."""
    *earlier, last = operations or [None]
    unfit = [one for one in earlier if is_model_class(one) and _why_not_callable(one, [None], {}, partly=True)]
    return bool(arguments.given() or unfit) or is_model_class(last)


def as_model(
    operations: Sequence[Any],
    reads: list[str],
    writes: list[str],
    arguments: ModelArguments,
    batched: bool,
    processes: bool,
) -> ModelMap:
    if len(operations) != 1:
        raise ValueError(f"map: {arguments.cause} needs one operation, got {len(operations)}. Chain several maps.")
    (function,), given = operations, arguments.given()
    if not isinstance(as_transform(function), Function):
        raise ValueError(f"map: {given[0]} is for a class or a function of your own, got {function!r}.")
    builds = is_model_class(function) or given[0].startswith("init_")
    if builds:
        if not isinstance(function, type) or not any("__call__" in vars(base) for base in function.__mro__):
            raise ValueError(f"map: {given[0]} needs a class that defines __call__, got {function!r}.")
        args, kwargs = arguments.init_args or (), arguments.init_kwargs or {}
        if problem := _why_not_callable(function, args, kwargs):
            raise TypeError(f"map: {function.__name__} cannot be built: {problem}. Check init_args and init_kwargs.")
        function = functools.partial(function, *args, **kwargs)
    resources = arguments.asked() if builds or given != ["batch_size"] else None
    return ModelMap(
        function,
        reads,
        writes,
        builds=builds,
        batched=batched,
        rows_per_call=arguments.batch_size,
        resources=resources,
        processes=processes,
    )
