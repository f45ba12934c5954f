"""What image transforms share."""

import enum
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import numpy as np

from feedline.ops import values
from feedline.ops.checks import between, length
from feedline.ops.transform import Transform, is_pil

MOST_PIXELS = 2**27

Side = Annotated[int, between(1, 2**24)]
Size = Side | Annotated[Sequence[Side], length(2)]


class Inter(enum.IntEnum):
    """How pixels are interpolated."""

    NEAREST = 0
    ANTIALIAS = 1
    BILINEAR = LINEAR = 2
    BICUBIC = CUBIC = 3
    AREA = 4
    PILCUBIC = 5


class ImageOp(Transform):
    """A transform of an array of shape (height, width) or (height, width, channels), or of a PIL image."""

    cost: ClassVar[float] = 1e-4

    @property
    def keeps_rgb(self) -> bool:
        """Whether, given a uint8 RGB image, it always returns one. `Normalize` is deferred only after such steps."""
        return False

    def accept(self, value: Any) -> Any:
        if is_pil(value):
            return value
        if not isinstance(value, np.ndarray):
            raise TypeError(f"{self.name}: expected a NumPy array or a PIL image, got {type(value).__name__}.")
        return np.asarray(value)


def pair(size: int | Sequence[int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def as_array(image: Any, stacked: bool = False) -> np.ndarray:
    """An image as a numeric array. With `stacked`, leading axes are allowed."""
    array = np.asarray(image) if is_pil(image) else image
    fits = isinstance(array, np.ndarray) and array.dtype.kind in "biuf" and array.size and array.ndim >= 2
    if not fits or (array.ndim > 3 and not stacked):
        encoded = isinstance(array, np.ndarray) and array.ndim <= 1 and values.kind(array) in ("uint8", "bytes")
        advice = " Put Decode first." if encoded else ""
        raise ValueError(
            f"expected an image of shape (height, width[, channels]), got {values.describe(array)}.{advice}"
        )
    return array


def rows_contiguous(image: np.ndarray) -> np.ndarray:
    """A 2-D or 3-D image in the form that the kernels take: three axes, and each row contiguous."""
    image = image if image.ndim == 3 else image[:, :, None]
    fits = image.strides[0] >= image[0].nbytes and image[0].flags.c_contiguous
    return image if fits else np.ascontiguousarray(image)


def require_small(height: int, width: int) -> None:
    if height * width > MOST_PIXELS:
        raise ValueError(f"the image would have {width} x {height} pixels; the limit is {MOST_PIXELS:,}.")
