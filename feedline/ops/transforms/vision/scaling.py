"""Resizing an image by each kind of interpolation."""

import enum
import functools
from typing import Any

import numpy as np

from feedline.native import _image
from feedline.ops.transform import is_pil
from feedline.ops.transforms.vision.edit import Shape
from feedline.ops.transforms.vision.image import Inter, as_pixels, require_small, rows_contiguous, saturated

Taps = tuple[np.ndarray, np.ndarray]

_PILLOW = {Inter.NEAREST: 0, Inter.ANTIALIAS: 1, Inter.BILINEAR: 2, Inter.BICUBIC: 3, Inter.PILCUBIC: 3}


class Way(enum.IntEnum):
    """The kernel's interpolations, as native/image/taps.h lists them."""

    NEAREST, LINEAR, CUBIC, AREA, CENTRE, FINE_LINEAR, FINE_CUBIC, LANCZOS = range(8)


_OPENCVS = {Inter.NEAREST: Way.NEAREST, Inter.BILINEAR: Way.LINEAR, Inter.BICUBIC: Way.CUBIC, Inter.AREA: Way.AREA}
_ANTIALIASED = {Inter.NEAREST: Way.NEAREST, Inter.BILINEAR: Way.FINE_LINEAR, Inter.AREA: Way.AREA}
_PILLOWS = {0: Way.CENTRE, 1: Way.LANCZOS, 2: Way.FINE_LINEAR, 3: Way.FINE_CUBIC}
_TALLEST = 100  # times its width. Some versions of Pillow resize a taller image in two steps


@functools.cache
def _pillow_may_go_down_first() -> bool:
    """Pillow rounds between its two passes, so their order shows. Later versions choose it by the sizes."""
    from PIL import Image

    image = Image.frombytes("L", (9, 40), bytes(index * index % 251 for index in range(360)))
    return image.resize((8, 8)) != image.resize((8, 40)).resize((8, 8))


def native_way(shape: Shape, height: int, width: int, inter: Inter, antialias: bool) -> tuple[Way, bool] | None:
    """How the kernel gives what `resize` does for a uint8 image, and whether it goes down first. None if it cannot."""
    if not shape.pil and (way := (_ANTIALIASED if antialias else _OPENCVS).get(inter)) is not None:
        return way, False
    if inter not in _PILLOW or shape.height > _TALLEST * shape.width:
        return None
    down_first = shape.height - height > max(0, 2 * (shape.width - width)) and _pillow_may_go_down_first()
    return _PILLOWS[_PILLOW[inter]], down_first


def _taps(size: int, to_size: int, inter: Inter, antialias: bool, shrinking: bool) -> Taps:
    """For each output position along an axis, the source positions and their weights."""
    scale = 1 / (to_size / size)
    at = np.arange(to_size)[:, None]
    centre = (at + 0.5) * scale - 0.5
    if inter == Inter.AREA and shrinking:
        source = np.floor(at * scale) + np.arange(int(np.ceil(scale)) + 1)
        weights = np.clip(np.minimum(source + 1, (at + 1) * scale) - np.maximum(source, at * scale), 0, None)
    elif inter == Inter.AREA:
        source = np.floor(at * scale) + np.arange(2)
        spill = np.clip((at + 1) - (source[:, :1] + 1) / scale, 0, None) % 1
        weights = np.hstack([1 - spill, spill])
    elif inter == Inter.BICUBIC:
        source = np.floor(centre) + np.arange(-1, 3)
        x = np.abs(source - centre)
        weights = np.where(x <= 1, (1.25 * x - 2.25) * x * x + 1, ((-0.75 * x + 3.75) * x - 6) * x + 3)
    else:
        reach = max(scale, 1) if antialias else 1
        source = np.floor(centre) + np.arange(1 - int(np.ceil(reach)), 1 + int(np.ceil(reach)))
        weights = np.clip(1 - np.abs(source - centre) / reach, 0, None) * ((source >= 0) & (source < size))
    return np.clip(source, 0, size - 1).astype(np.int64), weights / weights.sum(axis=1, keepdims=True)


def filtered(image: np.ndarray, rows: Taps, columns: Taps) -> np.ndarray:
    """Weighted sums of an image's rows, and then of its columns."""
    if image.dtype in (np.uint8, np.float32):
        out = np.empty((len(rows[0]), len(columns[0]), *image.shape[2:]), image.dtype)
        down, across = ((at.astype(np.int32, "C"), weights.astype(np.float32, "C")) for at, weights in (rows, columns))
        _image.resample(as_pixels(image), *down, *across, np.atleast_3d(out))
        return out
    result: Any = image
    for axis, (source, weights) in enumerate((rows, columns)):
        weights = weights.reshape(weights.shape + (1,) * (image.ndim - axis - 1))
        result = sum(result.take(source[:, k], axis) * weights[:, k] for k in range(source.shape[1]))
    return saturated(result, image.dtype)


def resize(image: Any, size: tuple[int, int], inter: Inter, antialias: bool = False) -> Any:
    """Arrays follow OpenCV. PIL images follow Pillow, as do `antialias`, `Inter.PILCUBIC` and `Inter.ANTIALIAS`."""
    require_small(*size)
    if is_pil(image):
        if inter not in _PILLOW:
            raise TypeError(f"Inter.{inter.name} works on arrays only, and this is a PIL image.")
        return image.resize(size[::-1], _PILLOW[inter])
    if inter == Inter.NEAREST:
        rows, columns = (
            np.minimum((np.arange(n) * (1 / (n / m))).astype(int), m - 1) for n, m in zip(size, image.shape)
        )
        return image.take(rows, 0).take(columns, 1)
    if inter in (Inter.PILCUBIC, Inter.ANTIALIAS) or (antialias and inter == Inter.BICUBIC):
        from PIL import Image

        if image.dtype not in (np.uint8, np.float32):
            raise TypeError(f"Pillow's filters need a uint8 or float32 image, got {image.dtype.name}.")
        planes = np.moveaxis(rows_contiguous(image), 2, 0)
        resized = [np.asarray(resize(Image.fromarray(plane), size, inter)) for plane in planes]
        return np.stack(resized, axis=2).reshape(size + image.shape[2:])
    shrinking = image.shape[0] >= size[0] and image.shape[1] >= size[1]
    return filtered(image, *(_taps(image.shape[axis], size[axis], inter, antialias, shrinking) for axis in (0, 1)))
