"""Kernel fusion: a decode and the edits after it as one step, with the same pixels."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from feedline.blocks import columns
from feedline.blocks.columns import Column
from feedline.common.errors import Blame
from feedline.ops.steps import FUSION_RULES, Step, in_steps
from feedline.ops.transform import Transform
from feedline.ops.transforms.vision.convert import ToNumpy
from feedline.ops.transforms.vision.decode import Decode, as_pil
from feedline.ops.transforms.vision.edit import Editor, is_editing
from feedline.ops.transforms.vision.image import ImageOp
from feedline.ops.transforms.vision.kernel import Picture, Recipe, SeekIndex, edited


class Fusing(ImageOp):
    """A step that a fusion rule made of the `plain` ones. It takes whole blocks.

    A row that the kernel cannot take goes through the plain steps, which also name any failure. It does not count as
    random itself, so it gets each row's own key, and derives its members' draws from that.
    """

    def __init__(self, decode: Decode | None, plain: Sequence[Step]) -> None:
        self.decode, self.plain = decode, [Step(decode), *plain] if decode else list(plain)
        self.index = SeekIndex.of(decode) if decode and plain else None

    @property
    def name(self) -> str:
        names = [step.transform.name for step in self.plain]
        return f"fused[{'+'.join(names)}]" if len(names) > 1 else names[0]

    def unfused(self) -> Sequence[Transform]:
        return [step.transform for step in self.plain]

    def native(self, pictures: list[Picture], others: Sequence[Column], rows: list[int]) -> Sequence[Column] | None:
        """The result for the first column's pictures, and the other columns, of the rows with these keys."""
        raise NotImplementedError

    def apply_block(self, working: Sequence[Column], row_keys: np.ndarray) -> Sequence[Column] | None:
        pictures = [Picture(value, self.decode) for value in columns.rows(working[0])]
        if any(picture.shape is None for picture in pictures):
            return None
        return self.native(pictures, working[1:], row_keys.tolist())

    def apply(self, *args: Any) -> Any:
        *values, rng = args
        try:
            made = self.apply_block([[value] for value in values], np.array([rng.row], np.uint64))
        except (ValueError, TypeError, Blame):
            made = None
        if made is None:
            return in_steps(self.plain, values, rng.row)
        return made[0][0] if len(made) == 1 else tuple(column[0] for column in made)


def finished(made: Column, recipes: Sequence[Recipe], rows: Sequence[int], keeps_pil: bool) -> Column:
    """The kernel's images after the steps that it left over. Unless `keeps_pil`, it makes no PIL image for nothing."""
    if not any(recipe.rest or (keeps_pil and recipe.shape.pil) for recipe in recipes):
        return made
    images = []
    for image, recipe, row in zip(made, recipes, rows):
        image = in_steps(recipe.rest, [as_pil(image) if recipe.shape.pil else image], row)
        images.append(image if keeps_pil else np.asarray(image))
    return images


def _left_to_pillow(transforms: Sequence[Transform], pil: bool) -> Iterator[Transform]:
    for transform in transforms:
        if pil and isinstance(transform, Editor) and transform.uses_pillow:
            yield transform
        yield from _left_to_pillow(transform.nested(), pil)
        pil = transform.gives_pil or (pil and not isinstance(transform, ToNumpy))


def pillow_remarks(transforms: Sequence[Transform]) -> list[str]:
    slow = next(_left_to_pillow(transforms, False), None)
    advice = "gets a PIL image, so Pillow runs it and what follows, row by row. Put ToNumpy() before it"
    return [f"{slow.name} {advice}"] if slow else []


class Fused(Fusing):
    """Steps that only edit, after a decode or on uint8 arrays. `keeps_pil` says that a PIL image is of use after it."""

    def __init__(self, decode: Decode | None, members: Sequence[Step], keeps_pil: bool = True) -> None:
        super().__init__(decode, members)
        self.members, self.keeps_pil = list(members), keeps_pil

    def remarks(self) -> list[str]:
        whole = ["Decode makes whole images, as no built-in crop follows it in this map"]
        return pillow_remarks(self.unfused()) if self.members else whole

    def native(self, pictures: list[Picture], others: Sequence[Column], rows: list[int]) -> Sequence[Column] | None:
        if others:
            return None
        recipes = [Recipe(picture.shape, self.members, row) for picture, row in zip(pictures, rows)]  # type: ignore[arg-type]
        (made,) = edited(pictures, [recipes], self.index)
        return [finished(made, recipes, rows, self.keeps_pil)]


def editing(steps: Sequence[Step]) -> list[Step]:
    """The leading steps that only edit."""
    count = next((index for index, step in enumerate(steps) if not is_editing(step.transform)), len(steps))
    return list(steps[:count])


def wants_pil(later: Sequence[Step]) -> bool:
    """Whether the next step can tell a PIL image from its array."""
    return bool(later) and not getattr(later[0].transform, "takes_array", False)


def _fuse(steps: Sequence[Step]) -> list[Step]:
    fused, at = [], 0
    while at < len(steps):
        decode = first if type(first := steps[at].transform) is Decode else None
        at += bool(decode)
        run = editing(steps[at:])
        at += len(run)
        # Some transforms have a fused form of their own, which may take the decode.
        own = getattr(steps[at].transform, "fused", None) if not run and at < len(steps) else None
        if (
            own
            and type(steps[at].transform).__module__.startswith("feedline.")
            and (made := own(decode, steps[at].draw))
        ):
            fused.append(Step(made))
            at += 1
        elif decode or run:
            fused.append(Step(Fused(decode, run, wants_pil(steps[at:]))))
        else:
            fused.append(steps[at])
            at += 1
    return fused


FUSION_RULES.append(_fuse)
