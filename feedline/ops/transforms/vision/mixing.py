"""Mixing the images of a batch with one another, and their one-hot labels in the same proportion."""

import enum
import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import numpy as np

from feedline.blocks import columns, memory, values
from feedline.blocks.deferred import Deferred, Stacked, Value, made, write
from feedline.common.checks import Positive, Probability, above
from feedline.ops.tail import Offloadable, TorchDevice, on_torch
from feedline.ops.transform import op
from feedline.ops.transforms.vision.colour import combined
from feedline.ops.transforms.vision.image import Factor, ImageOp

Alpha = Annotated[Factor, above(0)]


class ImageBatchFormat(enum.IntEnum):
    """The axes of a batch of images: N rows, H height, W width, C channels.

    >>> CutMixBatch(ImageBatchFormat.NCHW)(np.zeros((2, 3, 8, 8)), np.eye(2))[0].shape
    (2, 3, 8, 8)
    """

    NHWC = 0
    NCHW = 1


class _Mix(ImageOp):
    random: ClassVar[bool] = True
    cost: ClassVar[float] = 1e-2
    sample: ClassVar[str] = "batch"
    passes_deferred: ClassVar[bool] = True

    def apply(self, *args: Any) -> tuple[Value, np.ndarray]:
        if len(args) != 3:
            raise ValueError(f"expected two columns, the images and their labels, got {len(args) - 1}.")
        images, labels, rng = args
        if isinstance(images, Deferred) and len(images.shape) != 4:
            images = made(images)
        shape: Sequence[int] = getattr(images, "shape", ())
        if len(shape) != 4 or images.dtype.kind not in "iuf" or not all(shape):
            raise ValueError(f"expected a batch of images, with four axes, got {values.describe(images)}. Batch first.")
        if np.ndim(labels) not in (2, 3) or len(labels) != shape[0] or labels.dtype.kind not in "biuf":
            raise ValueError(f"expected {shape[0]} one-hot labels, got {values.describe(labels)}. Use OneHot first.")
        mixed, labels = self._mixed(images, labels, rng.numpy())
        return mixed if isinstance(images, Deferred) else made(mixed), labels

    def _mixed(self, images: Any, labels: np.ndarray, draws: np.random.Generator) -> tuple[Value, np.ndarray]:
        raise NotImplementedError

    def remarks(self) -> list[str]:
        return []


def _blend(rows: np.ndarray, partners: np.ndarray, shares: Any) -> np.ndarray:
    """Each row keeps its share of itself, and takes the rest from its partner."""
    out = memory.empty(rows.shape, rows.dtype)
    for row, partner, share, place in zip(rows, partners, np.broadcast_to(shares, len(rows)).tolist(), out):
        combined(row, share, rows[partner], 1 - share, out=place)
    return out


class _Mixed(Offloadable):
    """A batch whose rows are still to be mixed, each with the one that `partners` names."""

    def __init__(self, images: Value, partners: np.ndarray) -> None:
        self.images, self.partners = images, partners

    @property
    def shape(self) -> tuple[int, ...]:
        return self.images.shape

    @property
    def dtype(self) -> np.dtype:
        return self.images.dtype

    @property
    def held_bytes(self) -> int:
        return columns.nbytes(self.images)

    def mix_on_torch(self, images: Any, device: TorchDevice) -> Any:
        raise NotImplementedError

    @classmethod
    def on_torch(cls, rows: Sequence["_Mixed"], device: TorchDevice) -> Any:
        batches = [row.mix_on_torch(on_torch(row.images, device), device) for row in rows]
        return batches[0] if len(batches) == 1 else device.torch.stack(batches)


class _Blended(_Mixed):
    def __init__(self, images: Value, partners: np.ndarray, share: float) -> None:
        super().__init__(images, partners)
        self.share = share

    def into(self, out: np.ndarray) -> None:
        """It goes from each row to its partner, so that each is made once and is blended while it is in the cache."""
        rows = self.images.rows if isinstance(self.images, Stacked) else made(self.images)
        mine, other = np.empty((2, *out.shape[1:]), out.dtype)
        left = dict(enumerate(self.partners.tolist()))
        while left:
            write(rows[at := next(iter(left))], mine)
            while (partner := left.pop(at, None)) is not None:
                write(rows[partner], other)
                combined(mine, self.share, other, 1 - self.share, out=out[at])
                at, mine, other = partner, other, mine

    def mix_on_torch(self, images: Any, device: TorchDevice) -> Any:
        mixed = images * self.share + images.index_select(0, device.send(self.partners)) * (1 - self.share)
        return mixed if self.dtype.kind == "f" else mixed.round().to(images.dtype)


class _Pasted(_Mixed):
    def __init__(self, images: Value, partners: np.ndarray, regions: dict[int, tuple[slice, ...]]) -> None:
        super().__init__(images, partners)
        self.regions = regions

    def into(self, out: np.ndarray) -> None:
        write(self.images, out)
        patches = [out[self.partners[index]][region].copy() for index, region in self.regions.items()]
        for (index, region), patch in zip(self.regions.items(), patches):
            out[index][region] = patch

    def mix_on_torch(self, images: Any, device: TorchDevice) -> Any:
        spans = np.zeros((3, 2, len(self.partners), 1, 1, 1), np.int32)
        for index, region in self.regions.items():
            spans[:, :, index, 0, 0, 0] = [part.indices(side)[:2] for part, side in zip(region, self.shape[1:])]
        bounds, inside = device.send(spans), None
        for axis, side in enumerate(self.shape[1:]):
            at = device.constant(("places", axis, side), np.arange(side, dtype=np.int32).reshape(-1, *[1] * (2 - axis)))
            along = (at >= bounds[axis, 0]) & (at < bounds[axis, 1])
            inside = along if inside is None else inside & along
        return device.torch.where(inside, images.index_select(0, device.send(self.partners)), images)


@op
class MixUpBatch(_Mix):
    """Blend each image of a batch with a random other, all in one proportion drawn from Beta(alpha, alpha).

    It takes the images and their one-hot labels. The images keep their dtype, and the labels become float32.

    >>> images, labels = MixUpBatch(0.2)(np.zeros((2, 8, 8, 3), np.uint8), np.eye(2))
    >>> labels.sum(axis=1).round(3).tolist()
    [1.0, 1.0]
    """

    alpha: Alpha = 1.0

    def _mixed(self, images: Any, labels: np.ndarray, draws: np.random.Generator) -> tuple[Value, np.ndarray]:
        partners, share = draws.permutation(len(labels)), draws.beta(self.alpha, self.alpha)
        return _Blended(images, partners, share), _blend(np.ascontiguousarray(labels, np.float32), partners, share)


@op
class MixUp(_Mix):
    """Blend each image of a batch with the next, each in its own proportion from Beta(alpha, alpha), as float64.

    A batch may be shorter than `batch_size`. `is_single=False`, which mixes with the batch before, is refused.

    >>> images, labels = MixUp(2, 0.2)(np.zeros((2, 3, 8, 8)), np.eye(2))
    >>> labels.sum(axis=1).round(3).tolist()
    [1.0, 1.0]
    """

    batch_size: Positive
    alpha: Alpha
    is_single: bool = True

    passes_deferred: ClassVar[bool] = False
    example: ClassVar[dict[str, Any]] = {"batch_size": 4, "alpha": 0.4}

    def validate(self) -> None:
        if not self.is_single:
            raise ValueError(
                f"{self.name}: is_single=False would make a batch depend on which one its worker made before. "
                "Leave it True, or use MixUpBatch."
            )

    def _mixed(self, images: Any, labels: np.ndarray, draws: np.random.Generator) -> tuple[Value, np.ndarray]:
        if len(images) > self.batch_size:
            raise ValueError(f"batch_size is {self.batch_size}, and the batch has {len(images)} images.")
        partners, shares = np.roll(np.arange(len(images)), -1), draws.beta(self.alpha, self.alpha, len(images))
        return _blend(images.astype(float, "C"), partners, shares), _blend(labels.astype(float), partners, shares)


@op
class CutMixBatch(_Mix):
    """Paste into each image of a batch, with probability `prob`, a rectangle of a random other.

    The share of the area that stays is drawn from Beta(alpha, alpha), before the rectangle is cut to the image. The
    one-hot labels become float32, and are mixed by the area that was really pasted.

    >>> images, labels = CutMixBatch(ImageBatchFormat.NHWC)(np.zeros((2, 8, 8, 3), np.uint8), np.eye(2))
    >>> labels.sum(axis=1).round(3).tolist()
    [1.0, 1.0]
    """

    image_batch_format: ImageBatchFormat
    alpha: Alpha = 1.0
    prob: Probability = 1.0

    example: ClassVar[dict[str, Any]] = {"image_batch_format": ImageBatchFormat.NHWC}

    def _mixed(self, images: Any, labels: np.ndarray, draws: np.random.Generator) -> tuple[Value, np.ndarray]:
        count, *sides = images.shape
        partners, shares, regions = draws.permutation(count), np.ones(count), {}
        planes = self.image_batch_format == ImageBatchFormat.NCHW
        channels = sides.pop(0 if planes else 2)
        if channels > 4 >= min(sides):
            raise ValueError(f"a batch of shape {images.shape} is not {self.image_batch_format.name}.")
        for index in np.flatnonzero(draws.random(count) < self.prob).tolist():
            part = math.sqrt(1 - draws.beta(self.alpha, self.alpha))
            box = [_span_around(int(draws.integers(side)), int(side * part), side) for side in sides]
            regions[index] = (slice(None), *box) if planes else (*box, slice(None))
            shares[index] = 1 - math.prod(span.stop - span.start for span in box) / math.prod(sides)
        return _Pasted(images, partners, regions), _blend(np.ascontiguousarray(labels, np.float32), partners, shares)


def _span_around(centre: int, size: int, side: int) -> slice:
    return slice(max(0, centre - size // 2), min(side, centre - size // 2 + size))
