"""Conversions between containers, dtypes and colour spaces."""

import enum
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from feedline.blocks import values
from feedline.blocks.keys import Rng
from feedline.common.checks import Probability, as_dtype
from feedline.native import _image
from feedline.ops.transform import is_pil, op
from feedline.ops.transforms.general.elements import TypeCast
from feedline.ops.transforms.vision.decode import as_pil
from feedline.ops.transforms.vision.edit import BYTE, Code, Edit, Editor, Kind, Shape
from feedline.ops.transforms.vision.image import ImageOp, as_array, as_pixels, like, rows_contiguous, saturated


class ConvertMode(enum.IntEnum):
    """The conversions of `ConvertColor`, named and numbered as in OpenCV.

    >>> ConvertColor(ConvertMode.COLOR_RGB2RGBA)(np.array([[[1, 2, 3]]], np.uint8)).tolist()
    [[[1, 2, 3, 255]]]
    """

    COLOR_BGR2BGRA = COLOR_RGB2RGBA = 0
    COLOR_BGRA2BGR = COLOR_RGBA2RGB = 1
    COLOR_BGR2RGBA = COLOR_RGB2BGRA = 2
    COLOR_RGBA2BGR = COLOR_BGRA2RGB = 3
    COLOR_BGR2RGB = COLOR_RGB2BGR = 4
    COLOR_BGRA2RGBA = COLOR_RGBA2BGRA = 5
    COLOR_BGR2GRAY = 6
    COLOR_RGB2GRAY = 7
    COLOR_GRAY2BGR = COLOR_GRAY2RGB = 8
    COLOR_GRAY2BGRA = COLOR_GRAY2RGBA = 9
    COLOR_BGRA2GRAY = 10
    COLOR_RGBA2GRAY = 11


_SPACES = {mode: mode.name.removeprefix("COLOR_").split("2") for mode in ConvertMode}


@functools.cache
def _order(source: str, target: str, channels: int) -> list[int]:
    """Which of the source's channels each of the target's is, or -1 for an alpha that it lacks."""
    return [-(name == "A") if source == "GRAY" else source[:channels].find(name) for name in target]


def grey(pixels: np.ndarray) -> np.ndarray:
    """The luma of contiguous RGB or grey pixels, as one channel."""
    if pixels.shape[2] != 3:
        return pixels
    if pixels.dtype == np.uint8:
        _image.to_grey(pixels, out := np.empty((*pixels.shape[:2], 1), np.uint8))
        return out
    return saturated(pixels[:, :, :1] * 0.299 + pixels[:, :, 1:2] * 0.587 + pixels[:, :, 2:] * 0.114, pixels.dtype)


def to_hsv(rgb: np.ndarray) -> np.ndarray:
    """Over the last axis. Hue and saturation run from 0 to 1, and the value keeps the input's scale."""
    red, green, blue = np.moveaxis(rgb.astype(np.float64), -1, 0)
    most = np.maximum(np.maximum(red, green), blue)
    chroma = most - np.minimum(np.minimum(red, green), blue)
    sixths = np.select([most == red, most == green], [green - blue, blue - red + 2 * chroma], red - green + 4 * chroma)
    return np.stack([sixths / np.where(chroma, 6 * chroma, 1) % 1, chroma / np.where(most, most, 1), most], -1)


def from_hsv(hsv: np.ndarray) -> np.ndarray:
    hue, saturation, value = np.split(hsv.astype(np.float64), 3, -1)
    sector = (6 * hue + np.array([5, 3, 1])) % 6
    return value * (1 - saturation * np.minimum(sector, 4 - sector).clip(0, 1))


@dataclass(slots=True)
class Greyed(Edit):
    channels: int
    flat: bool = False  # whether one channel has no axis of its own

    def code(self, shape: Shape) -> Code | None:
        return (Kind.GREY,) if self.channels == shape.channels == 3 and not shape.pil else None

    def general(self, image: Any) -> Any:
        if is_pil(image) and self.channels in (1, 3):
            return image.convert("L").convert("RGB" if self.channels == 3 else "L")
        pixels = grey(as_pixels(image, 1, 3))
        return pixels[:, :, 0] if self.flat else like(image, pixels.repeat(self.channels, 2))


@op
class Grayscale(Editor):
    """Turn grey, with 1 channel or 3 equal ones. One channel has no axis of its own.

    >>> Grayscale()(np.array([[[255, 0, 0]]], np.uint8)).tolist()
    [[76]]
    """

    num_output_channels: Literal[1, 3] = 1

    uses_pillow: ClassVar[bool] = True

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        return [Greyed(self.num_output_channels, self.num_output_channels == 1)]

    @property
    def offloads(self) -> bool:  # type: ignore[override]
        return self.num_output_channels == 3


@op
class RandomGrayscale(Editor):
    """Turn grey with probability `prob`, keeping the number of channels.

    >>> RandomGrayscale(1.0)(np.array([[[255, 0, 0]]], np.uint8)).tolist()
    [[[76, 76, 76]]]
    """

    prob: Probability = 0.1

    random: ClassVar[bool] = True
    uses_pillow: ClassVar[bool] = True
    example: ClassVar[dict[str, Any]] = {"prob": 0.5}

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        return [Greyed(shape.channels)] if rng.random() < self.prob else []


@op
class ConvertColor(ImageOp):
    """Reorder the channels, add or drop alpha, or convert to or from grey. The result is an array.

    >>> ConvertColor(ConvertMode.COLOR_BGR2RGB)(np.array([[[1, 2, 3]]], np.uint8)).tolist()
    [[[3, 2, 1]]]
    """

    convert_mode: ConvertMode

    example: ClassVar[dict[str, Any]] = {"convert_mode": ConvertMode.COLOR_RGB2BGRA}

    def apply(self, image: Any, rng: Rng) -> np.ndarray:
        source, target = _SPACES[self.convert_mode]
        pixels = as_pixels(image, 1) if source == "GRAY" else as_pixels(image, 3, 4)
        if pixels.dtype == BYTE and target != "GRAY":
            height, width, channels = pixels.shape
            order = _order(source, target, channels)
            _image.reorder(pixels, order, out := np.empty((height, width, len(order)), BYTE))
            return out
        planes = dict(zip("RGB", [pixels[:, :, 0]] * 3) if source == "GRAY" else zip(source, np.moveaxis(pixels, 2, 0)))
        if target == "GRAY":
            is_rgb = source.startswith("RGB") and pixels.shape[2] == 3
            return grey(pixels if is_rgb else np.stack([planes[name] for name in "RGB"], 2))[:, :, 0]
        opaque = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else 1
        planes.setdefault("A", np.broadcast_to(pixels.dtype.type(opaque), pixels.shape[:2]))
        return np.stack([planes[name] for name in target], 2)


@op
class RgbToHsv(ImageOp):
    """Convert an RGB array, or a batch of them, to float64 hue, saturation and value. The first two run from 0 to 1.

    >>> RgbToHsv(is_hwc=True)(np.array([[[0, 0.5, 0.5]]])).tolist()
    [[[0.5, 1.0, 0.5]]]
    """

    is_hwc: bool = False

    cost: ClassVar[float] = 3e-3
    sample: ClassVar[str] = "chw"

    def _converted(self, channels_last: np.ndarray) -> np.ndarray:
        return to_hsv(channels_last)

    def apply(self, image: Any, rng: Rng) -> np.ndarray:
        image, axis = as_array(image, stacked=True), -1 if self.is_hwc else -3
        if image.ndim == 2 or image.shape[axis] != 3:
            wanted = "(height, width, 3)" if self.is_hwc else "(3, height, width)"
            raise ValueError(f"with is_hwc={self.is_hwc}, expected the shape {wanted}, got {values.describe(image)}.")
        return np.ascontiguousarray(np.moveaxis(self._converted(np.moveaxis(image, axis, -1)), -1, axis))


@op
class HsvToRgb(RgbToHsv):
    """The inverse of `RgbToHsv`.

    >>> HsvToRgb(is_hwc=True)(np.array([[[0.5, 1.0, 0.5]]])).tolist()
    [[[0.0, 0.5, 0.5]]]
    """

    def _converted(self, channels_last: np.ndarray) -> np.ndarray:
        return from_hsv(channels_last)


@op
class ToTensor(ImageOp):
    """Divide by 255 and put the channels first, as an array of `output_type`.

    >>> ToTensor()(np.array([[0, 255]], np.uint8)).tolist()
    [[[0.0, 1.0]]]
    """

    output_type: Any = np.float32

    def validate(self) -> None:
        dtype = as_dtype(self.name, self.output_type)
        if dtype.kind not in "biuf":
            raise TypeError(f"{self.name}: output_type must be a type of number, got {self.output_type!r}.")
        self.output_type = dtype.name

    def apply(self, image: Any, rng: Rng) -> np.ndarray:
        pixels = np.atleast_3d(as_array(image, stacked=True))
        if pixels.ndim > 3:
            return np.stack([self.apply(frame, rng) for frame in pixels])
        if pixels.dtype != np.uint8 or self.output_type != "float32" or pixels.shape[2] > 64:
            return np.ascontiguousarray(pixels.transpose(2, 0, 1) / 255, self.output_type)
        zeros, out = np.zeros(pixels.shape[2], np.float32), np.empty(pixels.transpose(2, 0, 1).shape, np.float32)
        _image.normalize(rows_contiguous(pixels), zeros, zeros + 255, True, out)
        return out


@dataclass(slots=True)
class _Held(Edit):
    """Tells the fused kernel whether the edits after it are those of a PIL image. It changes no pixel."""

    as_pil: bool

    def after(self, shape: Shape) -> Shape:
        return shape._replace(pil=self.as_pil)

    def code(self, shape: Shape) -> Code | None:
        return (Kind.CUT, 0, 0, shape.height, shape.width) if shape.channels == 3 else None


@op
class ToPIL(Editor):
    """Turn an array into a PIL image, so that the following transforms of the same map run on Pillow.

    >>> ToPIL()(np.zeros((2, 4, 3), np.uint8)).size
    (4, 2)
    """

    @property
    def gives_pil(self) -> bool:
        return True

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        return [_Held(True)]

    def apply(self, image: Any, rng: Rng) -> Any:
        if is_pil(image):
            return image
        pixels = as_pixels(image, 1, 2, 3, 4)
        if pixels.shape[2] > 1 and pixels.dtype != np.uint8:
            raise TypeError(f"a PIL image of several channels must be uint8, got {values.describe(image)}.")
        return as_pil(pixels if pixels.shape[2] > 1 else pixels[:, :, 0])


@op
class ToNumpy(Editor):
    """Turn a PIL image into an array.

    >>> ToNumpy()(ToPIL()(np.array([[1, 2]], np.uint8))).tolist()
    [[1, 2]]
    """

    def accept(self, value: Any) -> Any:
        return value if is_pil(value) else values.as_value(value)

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        return [_Held(False)]

    def apply(self, image: Any, rng: Rng) -> Any:
        return image if isinstance(image, np.ndarray) else values.as_value(image)


@op
class ToType(TypeCast):
    """Convert to `data_type`, as `feedline.transforms.TypeCast` does.

    >>> ToType(np.float32)(np.array([[1, 2]], np.uint8)).tolist()
    [[1.0, 2.0]]
    """
