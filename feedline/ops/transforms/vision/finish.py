"""A trailing `Normalize`, with or without `HWC2CHW`, as one pass. The consumer's copy can be that pass."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.blocks import values
from feedline.blocks.keys import Rng
from feedline.common.errors import Blame
from feedline.native import _image
from feedline.ops.maps import Step
from feedline.ops.transform import Transform
from feedline.ops.transforms.vision.decode import Decode
from feedline.ops.transforms.vision.image import ImageOp, as_array, rows_contiguous
from feedline.ops.transforms.vision.normalize import HWC2CHW, Normalize


class Finish(ImageOp):
    """`offload` says that a device may do it instead: `(image - mean) / std`, then the channels first if `planes`."""

    def __init__(self, normalize: Normalize, planes: bool, offload: bool = False) -> None:
        self.normalize, self.planes, self.offload = normalize, planes, offload

    @property
    def name(self) -> str:
        return "Normalize+HWC2CHW" if self.planes else "Normalize"

    def result(self, shape: tuple[int, ...]) -> tuple[tuple[int, ...], np.dtype]:
        """The shape and type that it gives for uint8 images of the shape (..., height, width, channels)."""
        return (*shape[:-3], shape[-1], *shape[-3:-1]) if self.planes else shape, np.dtype(np.float32)

    def into(self, images: np.ndarray, out: np.ndarray) -> None:
        if images.ndim > 3:
            for image, place in zip(images, out):
                self.into(image, place)
            return
        mean, std = self.normalize.per_channel(images.shape[2])
        _image.normalize(rows_contiguous(images), mean, std, self.planes, out)

    def apply(self, image: Any, rng: Rng) -> np.ndarray:
        try:
            image = as_array(image, stacked=True)
            if image.dtype == np.uint8 and image.ndim == 3 and image.shape[2] <= 64:
                self.into(image, out := np.empty(*self.result(image.shape)))
                return out
            image = self.normalize.apply(image, rng)
        except ValueError as error:
            raise Blame("Normalize") from error
        try:
            return HWC2CHW().apply(image, rng) if self.planes else image
        except ValueError as error:
            raise Blame("HWC2CHW") from error


class Ready(ImageOp):
    """Stands where an offloaded `Normalize` stood, so that a row that it would fail on is named."""

    cost = 0.0

    def __init__(self, normalize: Normalize) -> None:
        self.normalize = normalize

    @property
    def name(self) -> str:
        return "Normalize (offloaded)"

    def apply(self, image: Any, rng: Rng) -> np.ndarray:
        image = as_array(image)
        if image.dtype != np.uint8 or image.ndim != 3:
            raise ValueError(f"offload needs uint8 of shape (height, width, channels), got {values.describe(image)}.")
        self.normalize.per_channel(image.shape[2])
        return image


def finish_at(transforms: Sequence[Transform], offload: bool = False) -> Finish | None:
    """The finish that these transforms begin with."""
    if not transforms or type(first := transforms[0]) is not Normalize or not first.is_hwc:
        return None
    return Finish(first, len(transforms) > 1 and type(transforms[1]) is HWC2CHW, offload)


def _gives_rgb(transforms: Sequence[Transform]) -> bool:
    for transform in reversed(transforms):
        if not getattr(transform, "keeps_rgb", False):
            return isinstance(transform, Decode)
    return False


def split_finish(earlier: Sequence[Step], steps: list[Step], offload: bool) -> tuple[list[Step], Finish | None]:
    """The steps that stay in a map, and the finish that leaves it. `earlier` are the column's steps before the map."""
    transforms = [step.transform for step in (*earlier, *steps)]
    for count in (2, 1):
        finish = finish_at(transforms[-count:], offload) if len(steps) >= count else None
        if finish is not None and 1 + finish.planes == count:
            if offload:
                return [*steps[:-count], Step(Ready(finish.normalize))], finish
            if _gives_rgb(transforms[:-count]) and len(finish.normalize.mean) in (1, 3):
                return steps[:-count], finish
    return steps, None
