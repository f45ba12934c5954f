"""Resizing an image by each kind of interpolation."""

from typing import Any

import numpy as np

from feedline.native import _augment, _image
from feedline.ops.transform import is_pil
from feedline.ops.transforms.vision.image import Inter, as_array, as_pixels, require_small, rows_contiguous, saturated

Taps = tuple[np.ndarray, np.ndarray]

_PILLOW = {Inter.NEAREST: 0, Inter.ANTIALIAS: 1, Inter.BILINEAR: 2, Inter.BICUBIC: 3, Inter.PILCUBIC: 3}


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
        _augment.resample(as_pixels(image), *down, *across, np.atleast_3d(out))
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
    image = as_array(image, stacked=True)
    if image.ndim > 3:
        return np.stack([resize(one, size, inter, antialias) for one in image])
    if inter == Inter.BILINEAR and image.dtype == np.uint8 and image[0, 0].size <= 64:
        source = rows_contiguous(image)
        out = np.empty((*size, source.shape[2]), np.uint8)
        _image.resize(source, size, (0, 0), False, antialias, out)
        return out.reshape(size + image.shape[2:])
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
