"""Reading, writing and encoding single images, outside a pipeline."""

import contextlib
import enum
import io
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np

from feedline.blocks import values
from feedline.common import settings
from feedline.common.checks import PathLike, between, checked
from feedline.ops.transform import is_pil
from feedline.ops.transforms.vision.convert import Grayscale
from feedline.ops.transforms.vision.decode import Decode, as_pil, load_image
from feedline.ops.transforms.vision.edit import shape_of
from feedline.ops.transforms.vision.image import as_pixels

F = TypeVar("F", bound=Callable[..., Any])
Quality = Annotated[int, between(1, 100, RuntimeError)]
Compression = Annotated[int, between(0, 9, RuntimeError)]


class ImageReadMode(enum.IntEnum):
    """What `read_image` gives: the file's own channels, one grey channel, or RGB.

    >>> write_png("grey.png", np.zeros((2, 4), np.uint8))
    >>> read_image("grey.png", ImageReadMode.COLOR).shape
    (2, 4, 3)
    """

    UNCHANGED = 0
    GRAYSCALE = 1
    COLOR = 2


@contextlib.contextmanager
def _failing_as(subject: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise RuntimeError(f"{subject}: {getattr(error, 'strerror', None) or error}") from error


def _array(owner: str, value: Any) -> np.ndarray:
    if not (isinstance(value, np.ndarray) or is_pil(value) or hasattr(value, "asnumpy") or hasattr(value, "detach")):
        raise TypeError(f"{owner}: expected an array, a tensor or a PIL image, got {type(value).__name__}.")
    return values.as_value(value)


def _read(filename: PathLike) -> np.ndarray:
    if os.path.exists(filename) and not os.path.isfile(filename):
        raise ValueError("this is not a regular file.")
    return np.fromfile(filename, np.uint8)


def _write(owner: str, filename: PathLike, data: np.ndarray) -> None:
    with _failing_as(f"{owner}: {filename}"):
        if data.dtype != np.uint8 or data.ndim != 1:
            raise ValueError(f"expected 1-D uint8 data, got {values.describe(data)}.")
        Path(filename).write_bytes(data.data)


def _encode(owner: str, image: Any, kind: str, **options: int) -> np.ndarray:
    with _failing_as(owner):
        pixels = as_pixels(_array(owner, image), *((1, 3) if kind == "JPEG" else (1, 3, 4)))
        if pixels.dtype != np.uint8:
            raise ValueError(f"expected a uint8 image, got {pixels.dtype}.")
        as_pil(pixels if pixels.shape[2] > 1 else pixels[:, :, 0]).save(file := io.BytesIO(), kind, **options)
    return np.array(file.getbuffer())


@checked
def read_file(filename: PathLike) -> np.ndarray:
    """A file's bytes, as a 1-D uint8 array.

    >>> write_file("three.bin", np.array([1, 2, 3], np.uint8))
    >>> read_file("three.bin").tolist()
    [1, 2, 3]
    """
    with _failing_as(f"read_file: {filename}"):
        return _read(filename)


@checked
def read_image(filename: PathLike, mode: ImageReadMode = ImageReadMode.UNCHANGED) -> np.ndarray:
    """An image file as an array of shape (height, width, channels).

    `UNCHANGED` keeps alpha, 16-bit grey levels and a palette's indices. The other modes give uint8.

    >>> write_png("colour.png", np.zeros((2, 4, 3), np.uint8))
    >>> read_image("colour.png", ImageReadMode.GRAYSCALE).shape
    (2, 4, 1)
    """
    with _failing_as(f"read_image: {filename}"):
        data = _read(filename)
        if mode != ImageReadMode.UNCHANGED:
            rgb = Decode().apply(data, None)  # type: ignore[arg-type]
            return rgb if mode == ImageReadMode.COLOR else Grayscale()(rgb)[:, :, None]
        image = load_image(data, settings.current.apply_exif)
        plain = {"1": "L", "CMYK": "RGB", "YCbCr": "RGB"}.get(image.mode)
        return np.atleast_3d(values.as_value(image.convert(plain) if plain else image))


@checked
def write_file(filename: PathLike, data: Any) -> None:
    """Write a 1-D uint8 array to a file.

    >>> write_file("black.png", encode_png(np.zeros((2, 4), np.uint8)))
    >>> read_image("black.png").shape
    (2, 4, 1)
    """
    _write("write_file", filename, _array("write_file", data))


@checked
def encode_jpeg(image: Any, quality: Quality = 75) -> np.ndarray:
    """The bytes of a JPEG file of a grey or RGB uint8 image, as a 1-D uint8 array.

    >>> Decode()(encode_jpeg(np.zeros((2, 4, 3), np.uint8))).shape
    (2, 4, 3)
    """
    return _encode("encode_jpeg", image, "JPEG", quality=quality)


@checked
def encode_png(image: Any, compression_level: Compression = 6) -> np.ndarray:
    """The bytes of a PNG file of a grey, RGB or RGBA uint8 image, as a 1-D uint8 array.

    >>> Decode()(encode_png(np.array([[[1, 2, 3]]], np.uint8))).tolist()
    [[[1, 2, 3]]]
    """
    return _encode("encode_png", image, "PNG", compress_level=compression_level)


@checked
def write_jpeg(filename: PathLike, image: Any, quality: Quality = 75) -> None:
    """Write what `encode_jpeg` gives to a file.

    >>> write_jpeg("black.jpg", np.zeros((2, 4, 3), np.uint8), quality=90)
    >>> read_image("black.jpg").shape
    (2, 4, 3)
    """
    _write("write_jpeg", filename, _encode("write_jpeg", image, "JPEG", quality=quality))


@checked
def write_png(filename: PathLike, image: Any, compression_level: Compression = 6) -> None:
    """Write what `encode_png` gives to a file.

    >>> write_png("dot.png", np.array([[[1, 2, 3]]], np.uint8))
    >>> read_image("dot.png").tolist()
    [[[1, 2, 3]]]
    """
    _write("write_png", filename, _encode("write_png", image, "PNG", compress_level=compression_level))


def _measures(owner: str, image: Any) -> list[int]:
    if not isinstance(image, np.ndarray) and not is_pil(image):
        raise TypeError(f"{owner}: expected a NumPy array or a PIL image, got {type(image).__name__}.")
    with _failing_as(owner):
        height, width, pil, _ = shape_of(image)
    return [height, width, len(image.getbands()) if pil else np.atleast_3d(image).shape[-1]]  # type: ignore[union-attr]


def get_image_size(image: Any) -> list[int]:
    """The [height, width] of an array or a PIL image.

    >>> get_image_size(np.zeros((2, 4, 3)))
    [2, 4]
    """
    return _measures("get_image_size", image)[:2]


def get_image_num_channels(image: Any) -> int:
    """The number of channels of an array or a PIL image.

    >>> get_image_num_channels(np.zeros((2, 4)))
    1
    """
    return _measures("get_image_num_channels", image)[2]
