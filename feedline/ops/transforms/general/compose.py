"""Transforms that apply other transforms."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any

from feedline.blocks.keys import Rng
from feedline.common.checks import NOT_EMPTY, Probability
from feedline.common.errors import Blame
from feedline.ops.transform import Transform, as_transform, op
from feedline.ops.transforms.general.elements import Fill, TypeCast

Members = Annotated[list[Callable[..., Any]], NOT_EMPTY]


def in_turn(members: Iterable[Transform], row: tuple[Any, ...], rng: Rng) -> Any:
    """Give each transform what the one before it returned."""
    for member in members:
        try:
            result = member.apply(*row, rng.child())
        except Blame:
            raise
        except Exception as error:
            raise Blame(member.name) from error
        row = result if isinstance(result, tuple) else (result,)
    return row[0] if len(row) == 1 else row


class Chooser(Transform):
    """A transform that applies some of its `nested` ones in turn, each with a child of its generator."""

    def chosen(self, rng: Rng) -> Iterable[Transform]:
        raise NotImplementedError

    def remarks(self) -> list[str]:
        return [remark for inner in self.nested() for remark in inner.remarks()]

    def apply(self, *args: Any) -> Any:
        return in_turn(self.chosen(args[-1]), args[:-1], args[-1])


class Holder(Chooser):
    """A transform made of the transforms and functions in its field `transforms`."""

    transforms: Members
    sample = "numbers"

    def __init_subclass__(cls) -> None:
        cls.__repr__ = Holder.__repr__  # type: ignore[method-assign]  # a function's own repr holds its address

    def __repr__(self) -> str:
        given = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # type: ignore[arg-type]
        given["transforms"] = self._members
        return f"{self.name}({', '.join(f'{name}={value!r}' for name, value in given.items())})"

    @staticmethod
    def example() -> dict[str, Any]:  # type: ignore[override]
        return {"transforms": [Fill(3), TypeCast("float32"), Fill(0.5)]}

    def validate(self) -> None:
        for member in self.transforms:
            if isinstance(member, type):
                raise TypeError(f"{self.name}: got the class {member.__name__}. Call it, to make a transform.")
        self._members = [as_transform(member) for member in self.transforms]
        self.passes_deferred = all(member.passes_deferred for member in self._members)  # type: ignore[misc]
        self.cost = sum(member.cost for member in self._members)  # type: ignore[misc]
        self.keeps_columns = all(member.keeps_columns for member in self._members)  # type: ignore[misc]

    def nested(self) -> Sequence[Transform]:
        return self._members


@op
class Compose(Holder):
    """Apply transforms and functions in turn. A tuple that one returns is the arguments of the next.

    >>> Compose([lambda x: x + 1, OneHot(3)])(1).tolist()
    [0, 0, 1]
    """

    transforms: Members

    def flattened(self) -> Sequence[Transform]:
        return [part for member in self._members for part in member.flattened()]

    def accept(self, value: Any) -> Any:
        return self._members[0].accept(value)

    def chosen(self, rng: Rng) -> Iterable[Transform]:
        return self._members


@op
class RandomApply(Holder):
    """With probability `prob` apply all the transforms in turn, and otherwise none.

    >>> RandomApply([Fill(7)], prob=1.0)([1, 2]).tolist()
    [7, 7]
    """

    transforms: Members
    prob: Probability = 0.5

    random = True

    def chosen(self, rng: Rng) -> Iterable[Transform]:
        return self._members if rng.random() < self.prob else ()


@op
class RandomChoice(Holder):
    """Apply one of the transforms, each with the same chance.

    >>> RandomChoice([Fill(1), Fill(2)])([0]).tolist() in ([1], [2])
    True
    """

    transforms: Members

    random = True

    def chosen(self, rng: Rng) -> Iterable[Transform]:
        return [rng.choice(self._members)]


@op
class RandomOrder(Holder):
    """Apply all the transforms, in a random order.

    >>> RandomOrder([lambda x: x + 1, lambda x: x * 10])(1).item() in (11, 20)
    True
    """

    transforms: Members

    random = True

    def chosen(self, rng: Rng) -> Iterable[Transform]:
        return sorted(self._members, key=lambda _: rng.bits())
