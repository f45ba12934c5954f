"""Where MindSpore turns a PIL image into an array. `feedline.vision` keeps it a PIL image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.common.errors import OpError
from feedline.mindspore._adapter.classes import AdaptedTransform
from feedline.ops.steps import Step
from feedline.ops.transform import Transform, is_pil
from feedline.ops.transforms.vision.image import ImageOp, Inter

_ARRAYS_ONLY = {
    "AdjustSharpness", "Affine", "AutoAugment", "Crop", "CutOut", "Erase", "GaussianBlur", "HorizontalFlip",
    "PadToSize", "Posterize", "RandAugment", "RandomAdjustSharpness", "RandomAutoContrast", "RandomEqualize",
    "RandomInvert", "RandomPosterize", "RandomResize", "RandomSelectSubpolicy", "RandomSolarize", "ResizedCrop",
    "Rotate", "SlicePatches", "Solarize", "TrivialAugmentWide", "VerticalFlip",
}  # fmt: skip
_PIL_ONLY = {"FiveCrop", "Grayscale", "RandomGrayscale", "RandomPerspective", "TenCrop"}
_IN_PYTHON = _PIL_ONLY | {"HsvToRgb", "LinearTransformation", "MixUp", "RandomErasing", "RgbToHsv", "ToNumpy"}


def _arrays(values: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(np.array(value) if is_pil(value) else value for value in values)


class _ArraysOnly(AdaptedTransform):
    """It works on a PIL image's pixels, and returns an array."""

    computes_otherwise = True

    def apply(self, *args: Any) -> Any:
        return super().apply(*_arrays(args))


class _ToArrays(Transform):
    def __repr__(self) -> str:
        return "ToArrays()"

    def apply(self, *args: Any) -> Any:
        return _arrays(args[:-1])


def _needs_pil(transform: Transform) -> bool:
    return transform.name in _PIL_ONLY or getattr(transform, "interpolation", None) is Inter.ANTIALIAS


def _needs_array(transform: Transform) -> bool:
    return transform.name in _ARRAYS_ONLY or getattr(transform, "interpolation", None) in (Inter.AREA, Inter.PILCUBIC)


def with_conversions(steps: Sequence[Step]) -> list[Step]:
    """The steps of a map as MindSpore runs them.

    Transforms work on PIL images from `ToPIL` or the like on, up to one that needs arrays or to a function of the
    user's. A PIL image that such a function returns becomes an array, unless the next transform needs it as it is.
    """
    made, may_be_pil, keeps_pil = [], False, False
    for step in steps:
        transform = step.transform.plain() if isinstance(step.transform, _ArraysOnly) else step.transform
        if transform.gives_pil or _needs_pil(transform):
            may_be_pil = keeps_pil = may_be_pil or transform.gives_pil
        elif may_be_pil and isinstance(transform, ImageOp) and (_needs_array(transform) or not keeps_pil):
            made.append(Step(_ToArrays()))
            may_be_pil = keeps_pil = False
        elif transform.user_code:
            may_be_pil, keeps_pil = True, keeps_pil and bool(transform.nested())
        made.append(step._replace(transform=transform))
    return made


class _ToPIL(AdaptedTransform):
    """Called directly, it tells a wrong shape and a wrong dtype by the type of the exception."""

    def _called(self, *inputs: Any) -> Any:
        try:
            return super()._called(*inputs)
        except OpError as error:
            if len(inputs) != 1:
                raise
            is_image = np.ndim(inputs[0]) == 2 or (np.ndim(inputs[0]) == 3 and np.shape(inputs[0])[2] <= 4)
            raise (TypeError if is_image else ValueError)(*error.args) from None


class Compose(AdaptedTransform):
    """Called directly on a PIL image, or with a member that MindSpore runs in Python, it returns a tuple."""

    def _called(self, *inputs: Any) -> Any:
        result = super()._called(*inputs)
        in_python = any(one.gives_pil or one.name in _IN_PYTHON for one in self.flattened())
        return (result,) if not isinstance(result, tuple) and (in_python or any(map(is_pil, inputs))) else result


MIXINS: dict[str, type] = {**dict.fromkeys(_ARRAYS_ONLY, _ArraysOnly), "ToPIL": _ToPIL}
