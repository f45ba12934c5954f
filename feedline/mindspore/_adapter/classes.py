"""Making the adapter's subclass of one of feedline's classes."""

import copy
import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any, ClassVar, TypeVar

from feedline.mindspore._adapter.arguments import check_arguments
from feedline.mindspore._adapter.seed import follow_seed
from feedline.ops.transform import Function, Transform

T = TypeVar("T")


def guarded(owner: str, function: Callable[..., T]) -> Callable[..., T]:
    """A function that first follows MindSpore's seed, and checks its arguments as MindSpore's `owner` does."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> T:
        follow_seed()
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{owner}: {error}.") from None
        check_arguments(owner, bound)
        return function(*bound.args, **bound.kwargs)

    return wrapper


def subclass(plain: type, module: str, bases: tuple[type, ...]) -> Any:
    """A subclass with the same name and signature, and a guarded constructor, for a module to hold under that name."""
    names = {"__module__": module, "__doc__": plain.__doc__, "_adapts": plain}
    made: Any = type(plain.__name__, bases, names)
    made.__init__ = guarded(plain.__name__, made.__init__)
    return made


def as_kind(instance: Any, kind: type[T]) -> T:
    """An object with the same attributes, of a related class."""
    made = copy.copy(instance)
    object.__setattr__(made, "__class__", kind)
    return made


class AdaptedTransform(Transform):
    """In a pipeline it is the transform that it adapts, which fusion rules know, unless it computes otherwise."""

    _adapts: ClassVar[type[Transform]]
    computes_otherwise: ClassVar[bool] = False

    def __call__(self, *inputs: Any) -> Any:
        follow_seed()
        return self._called(*inputs)

    def _called(self, *inputs: Any) -> Any:
        return super().__call__(*inputs)

    def plain(self) -> Transform:
        return as_kind(self, self._adapts) if "_adapts" in vars(type(self)) else self

    def _as_transform(self) -> Transform:
        if type(self).__call__ is not AdaptedTransform.__call__:  # a user's subclass
            return Function(self)
        return self if self.computes_otherwise else self.plain()


def adapted_names(plain: ModuleType, module: str, mixins: dict[str, type]) -> dict[str, Any]:
    """A module's public names, with a subclass for each transform. `mixins` are for those that behave otherwise."""
    found = {name: getattr(plain, name) for name in plain.__all__}
    return found | {
        name: subclass(one, module, (mixins.get(name, AdaptedTransform), one))
        for name, one in found.items()
        if isinstance(one, type) and issubclass(one, Transform)
    }
