"""A trailing `Normalize`, with or without `HWC2CHW`, as one pass: in the tail, or as a step of a map."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.blocks import values
from feedline.blocks.keys import Rng
from feedline.common.errors import Blame
from feedline.native import _image
from feedline.ops.steps import TAIL_RULES, Step, TailRule
from feedline.ops.tail import Form, TailOp, TorchDevice
from feedline.ops.transform import Transform
from feedline.ops.transforms.vision.decode import Decode
from feedline.ops.transforms.vision.image import ImageOp, as_array, rows_contiguous
from feedline.ops.transforms.vision.normalize import HWC2CHW, Normalize


class NormalizePixels(TailOp):
    """`(image - mean) / std` from uint8 to float32, and then the channels first if `planes`."""

    def __init__(self, normalize: Normalize, planes: bool, offload: bool = False) -> None:
        self.normalize, self.planes, self.offload = normalize, planes, offload

    @property
    def name(self) -> str:
        return "Normalize+HWC2CHW" if self.planes else "Normalize"

    def result(self, shape: tuple[int, ...], dtype: np.dtype) -> Form:
        return (*shape[:-3], shape[-1], *shape[-3:-1]) if self.planes else shape, np.dtype(np.float32)

    def into(self, values: np.ndarray, out: np.ndarray) -> None:
        if values.ndim > 3:
            for image, place in zip(values, out):
                self.into(image, place)
            return
        mean, std = self.normalize.per_channel(values.shape[2])
        _image.normalize(rows_contiguous(values), mean, std, self.planes, out)

    def on_torch(self, values: Any, device: TorchDevice) -> Any:
        channels = values.shape[-1]

        def constant(row: int) -> Any:
            vector = self.normalize.per_channel(channels)[row]
            return device.constant((self, channels, row), vector[:, None, None] if self.planes else vector)

        source = values.movedim(-1, -3) if self.planes else values
        result = device.empty(source.shape, device.torch.float32)
        return device.torch.sub(source, constant(0), out=result).div_(constant(1))

    def on_jax(self, values: Any) -> Any:
        """Through a table of all 256 results, since XLA may turn a division into a product that rounds otherwise."""
        mean, std = self.normalize.per_channel(values.shape[-1])
        return _jax_look_up()(values, (np.arange(256, dtype=np.float32)[:, None] - mean) / std, self.planes)


@functools.cache
def _jax_look_up() -> Any:
    import jax

    def look_up(images: Any, table: Any, planes: bool) -> Any:
        result = table[images, np.arange(images.shape[-1])]
        return jax.numpy.moveaxis(result, -1, -3) if planes else result

    return jax.jit(look_up, static_argnums=2)


class NormalizeToPlanes(ImageOp):
    """`Normalize` and `HWC2CHW` as one step of a map, in one pass where the image allows it."""

    def __init__(self, pixels: NormalizePixels) -> None:
        self.pixels = pixels

    @property
    def name(self) -> str:
        return self.pixels.name

    def apply(self, image: Any, rng: Rng) -> np.ndarray:
        try:
            image = as_array(image, stacked=True)
            if image.dtype == np.uint8 and image.ndim == 3 and image.shape[2] <= 64:
                self.pixels.into(image, out := np.empty(*self.pixels.result(image.shape, image.dtype)))
                return out
            image = self.pixels.normalize.apply(image, rng)
        except ValueError as error:
            raise Blame("Normalize") from error
        try:
            return HWC2CHW().apply(image, rng)
        except ValueError as error:
            raise Blame("HWC2CHW") from error


class _OffloadCheck(ImageOp):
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


def normalizing_at(transforms: Sequence[Transform], offload: bool = False) -> NormalizePixels | None:
    """The `Normalize`, with the `HWC2CHW` after it if there is one, that these transforms begin with."""
    if not transforms or type(first := transforms[0]) is not Normalize or not first.is_hwc:
        return None
    return NormalizePixels(first, len(transforms) > 1 and type(transforms[1]) is HWC2CHW, offload)


def _gives_rgb(transforms: Sequence[Transform]) -> bool:
    for transform in reversed(transforms):
        if not getattr(transform, "keeps_rgb", False):
            return isinstance(transform, Decode)
    return False


def _split_tail(earlier: Sequence[Step], steps: Sequence[Step], offload: bool) -> tuple[list[Step], list[TailOp]]:
    """Unless it is offloaded, a `Normalize` leaves its map only where it cannot fail: after a decode to RGB."""
    transforms = [step.transform for step in (*earlier, *steps)]
    for count in (2, 1):
        pixels = normalizing_at(transforms[-count:], offload) if len(steps) >= count else None
        if pixels is not None and 1 + pixels.planes == count:
            if offload:
                return [*steps[:-count], Step(_OffloadCheck(pixels.normalize))], [pixels]
            if _gives_rgb(transforms[:-count]) and len(pixels.normalize.mean) in (1, 3):
                return list(steps[:-count]), [pixels]
    return list(steps), []


TAIL_RULES.append(TailRule(_split_tail, "Normalize, or in Normalize and HWC2CHW"))
