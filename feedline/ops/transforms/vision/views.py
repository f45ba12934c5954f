"""Several views of one image, each through a chain of its own."""

import copy
from collections.abc import Callable, Collection, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np

from feedline.blocks import columns, keys
from feedline.blocks.columns import Column
from feedline.common.checks import NOT_EMPTY
from feedline.ops.steps import Step, fused, in_steps, numbered_steps
from feedline.ops.tail import TailOp
from feedline.ops.transform import Transform, op
from feedline.ops.transforms.general.compose import Members
from feedline.ops.transforms.vision.decode import Decode
from feedline.ops.transforms.vision.fused import Fusing, editing, finished, pillow_remarks, wants_pil
from feedline.ops.transforms.vision.geometry import HorizontalFlip, RandomResizedCrop
from feedline.ops.transforms.vision.image import ImageOp
from feedline.ops.transforms.vision.kernel import Picture, Recipe, edited
from feedline.ops.transforms.vision.trailing import with_deferred_ending


@op
class MultiView(ImageOp):
    """Make one view of an image for each entry of `views`, which is a transform or a list of them.

    Each view becomes a column and has draws of its own, so a chain can be listed several times. Right after `Decode`,
    the file is decoded once, and only as far as the views need it.

    >>> large, small = [RandomResizedCrop(8), RandomHorizontalFlip()], [RandomResizedCrop(4)]
    >>> [view.shape for view in MultiView([large, small, small])(np.zeros((9, 9, 3), np.uint8))]
    [(8, 8, 3), (4, 4, 3), (4, 4, 3)]
    """

    views: Annotated[Sequence[Callable[..., Any] | Members], NOT_EMPTY]

    keeps_columns: ClassVar[bool] = False
    example: ClassVar[dict[str, Any]] = {"views": [RandomResizedCrop(8), [RandomResizedCrop(8), HorizontalFlip()]]}

    def validate(self) -> None:
        self.chains = [numbered_steps(self.name, view) for view in self.views]
        self.cost = sum(inner.cost for inner in self.nested())  # type: ignore[misc]

    def __repr__(self) -> str:
        return f"{self.name}({[[step.transform for step in chain] for chain in self.chains]})"

    def nested(self) -> Sequence[Transform]:
        return [inner for chain in self.chains for step in chain for inner in step.transform.unfused()]

    def apply(self, image: Any, rng: keys.Rng) -> Any:
        views = tuple(in_steps(chain, [image], rng.bits()) for chain in self.chains)
        if any(isinstance(view, tuple) for view in views):
            raise ValueError("each view must be one value.")
        return views if len(views) > 1 else views[0]

    def with_tails(self, outputs: Collection[int], offload: bool) -> tuple[Transform, dict[int, list[TailOp]]]:
        deferring, tails = copy.copy(self), {}
        deferring.chains = list(self.chains)
        for index in outputs:
            if index < len(self.chains):
                deferring.chains[index], tails[index] = with_deferred_ending(self.chains[index], offload)
        return deferring, {index: ops for index, ops in tails.items() if ops}

    def fused(self, decode: Decode | None, draw: int) -> Transform | None:
        return None if self.functions() else _FusedViews(decode, self, draw)


class _FusedViews(Fusing):
    def __init__(self, decode: Decode | None, views: MultiView, draw: int) -> None:
        super().__init__(decode, [Step(views, draw)])
        self._draw = draw
        self._heads = [editing(chain) for chain in views.chains]
        self._rests = [fused(chain[len(head) :]) for chain, head in zip(views.chains, self._heads)]

    def remarks(self) -> list[str]:
        start = [self.decode] if self.decode else []
        found = [remark for head in self._heads for remark in pillow_remarks(start + [step.transform for step in head])]
        found += [remark for rest in self._rests for step in rest for remark in step.transform.remarks()]
        return list(dict.fromkeys(found))

    def native(self, pictures: list[Picture], others: Sequence[Column], rows: list[int]) -> Sequence[Column] | None:
        if others:
            return None
        ours = keys.derive_many(np.array(rows, np.uint64), self._draw)
        view_keys = [keys.derive_many(ours, number).tolist() for number in range(len(self._heads))]
        recipes = [
            [Recipe(picture.shape, head, key) for picture, key in zip(pictures, own)]  # type: ignore[arg-type]
            for head, own in zip(self._heads, view_keys)
        ]
        views: list[Column] = []
        for made, view, own, rest in zip(edited(pictures, recipes, self.index), recipes, view_keys, self._rests):
            made = finished(made, view, own, wants_pil(rest) or not rest)
            views.append(
                [in_steps(rest, [image], key) for image, key in zip(columns.rows(made), own)] if rest else made
            )
        return None if any(isinstance(view[0], tuple) for view in views) else views
