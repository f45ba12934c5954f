"""What image transforms share."""

import enum
from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from feedline.blocks import values
from feedline.common.checks import ASCENDING, at_least, between, check, length
from feedline.ops.transform import Transform, is_pil

MOST_PIXELS = 2**27

Side = Annotated[int, between(1, 2**24)]
Size = Side | Annotated[Sequence[Side], length(2)]
Offset = Annotated[int, at_least(0)]
Level = Annotated[int, between(0, 255)]
Fill = Level | Annotated[Sequence[Level], length(3)]
Factor = Annotated[float, between(0, 2**24)]
Factors = Annotated[Sequence[Factor], length(2, error=ValueError), ASCENDING]


class Inter(enum.IntEnum):
    """How pixels are interpolated. `ANTIALIAS` is Pillow's Lanczos filter, and `PILCUBIC` its bicubic one.

    >>> Resize((1, 4), Inter.NEAREST)(np.array([[1, 2]])).tolist()
    [[1, 1, 2, 2]]
    """

    NEAREST = 0
    ANTIALIAS = 1
    BILINEAR = LINEAR = 2
    BICUBIC = CUBIC = 3
    AREA = 4
    PILCUBIC = 5


class ImageOp(Transform):
    """A transform of an array of shape (height, width) or (height, width, channels), or of a PIL image."""

    cost: ClassVar[float] = 1e-4

    def remarks(self) -> list[str]:
        return [f"{self.name} runs row by row, outside the fused kernel"]

    def accept(self, value: Any) -> Any:
        if type(value) is np.ndarray or is_pil(value):
            return value
        if not isinstance(value, np.ndarray):
            raise TypeError(f"{self.name}: expected a NumPy array or a PIL image, got {type(value).__name__}.")
        return np.asarray(value)

    def device(self, device_target: str = "CPU") -> Self:
        """Choose where the transform runs, which can only be "CPU". Returns the transform."""
        if check(self.name, "device_target", device_target, str) != "CPU":
            raise ValueError(f'{self.name}: device_target must be "CPU", got "{device_target}".')
        return self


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


def as_pixels(image: Any, *channels: int) -> np.ndarray:
    """An image as a contiguous array of three axes, with one of these numbers of channels if any are given."""
    if is_pil(image) and image.mode not in ("L", "RGB", "RGBA", "F", "I", "I;16"):
        raise ValueError(f'a PIL image of mode {image.mode} holds no plain colours. Call its convert("RGB") first.')
    array = np.ascontiguousarray(array if (array := as_array(image)).ndim == 3 else array[:, :, None])
    if channels and array.shape[2] not in channels:
        wanted = " or ".join(map(str, channels))
        raise ValueError(f"expected {wanted} channels on the last axis, got {values.describe(as_array(image))}.")
    return array


def like(image: Any, pixels: np.ndarray) -> Any:
    """The inverse of `as_pixels`: pixels in the form that `image` has."""
    if pixels.shape[2] == 1 and (is_pil(image) or image.ndim == 2):
        pixels = pixels[:, :, 0]
    if not is_pil(image):
        return pixels
    from PIL import Image

    return Image.fromarray(pixels)


def saturated(result: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Floats as `dtype`: rounded and clipped if that holds integers."""
    if dtype.kind in "iu":
        result = np.clip(np.rint(result), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return (result >= 0.5) if dtype.kind == "b" else result.astype(dtype, copy=False)


def colour_of(fill: Any, channels: int) -> tuple[Any, ...]:
    """One number, or one for each of R, G and B, as a value per channel."""
    if isinstance(fill, int | float):
        return (fill,) * channels
    colour = tuple(fill) if isinstance(fill, Sequence) else (fill,)
    if len(set(colour)) > 1 and len(colour) != channels:
        raise ValueError(f"the colour {colour} has {len(colour)} values, and the image has {channels} channels.")
    return colour if len(colour) == channels else colour[:1] * channels


def pil_colour(fill: Any, image: Any) -> Any:
    colour = colour_of(fill, len(image.getbands()))
    return colour if len(colour) > 1 else colour[0]


def rows_contiguous(image: np.ndarray) -> np.ndarray:
    """A 2-D or 3-D image in the form that the kernels take: three axes, and each row contiguous."""
    image = image if image.ndim == 3 else image[:, :, None]
    if image.flags.c_contiguous:
        return image
    fits = image.strides[0] >= image[0].nbytes and image[0].flags.c_contiguous
    return image if fits else np.ascontiguousarray(image)


def require_small(height: int, width: int) -> None:
    if height * width > MOST_PIXELS:
        raise ValueError(f"the image would have {width} x {height} pixels; the limit is {MOST_PIXELS:,}.")


def not_random(func: Callable[..., Any]) -> Callable[..., Any]:
    """Return `func`. MindSpore caches only functions that are marked so; feedline needs no mark.

    >>> not_random(np.flipud) is np.flipud
    True
    """
    return func
