"""Mixing the images of a batch with one another, and their one-hot labels in the same proportion."""

import enum
import math
from typing import Annotated, Any, ClassVar

import numpy as np

from feedline.blocks import memory, values
from feedline.common.checks import Positive, Probability, above
from feedline.ops.transform import op
from feedline.ops.transforms.vision.colour import combined
from feedline.ops.transforms.vision.erasing import span_around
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

    def apply(self, *args: Any) -> tuple[np.ndarray, np.ndarray]:
        if len(args) != 3:
            raise ValueError(f"expected two columns, the images and their labels, got {len(args) - 1}.")
        images, labels, rng = args
        if np.ndim(images) != 4 or images.dtype.kind not in "iuf" or not images.size:
            raise ValueError(f"expected a batch of images, with four axes, got {values.describe(images)}. Batch first.")
        if np.ndim(labels) not in (2, 3) or len(labels) != len(images) or labels.dtype.kind not in "biuf":
            raise ValueError(f"expected {len(images)} one-hot labels, got {values.describe(labels)}. Use OneHot first.")
        return self._mixed(np.ascontiguousarray(images), labels, rng.numpy())

    def _mixed(self, images: np.ndarray, labels: np.ndarray, draws: np.random.Generator) -> tuple[Any, Any]:
        raise NotImplementedError


def _blend(rows: np.ndarray, partners: np.ndarray, shares: Any) -> np.ndarray:
    """Each row keeps its share of itself, and takes the rest from its partner."""
    out = memory.empty(rows.shape, rows.dtype)
    for row, partner, share, place in zip(rows, partners, np.broadcast_to(shares, len(rows)).tolist(), out):
        combined(row, share, rows[partner], 1 - share, out=place)
    return out


@op
class MixUpBatch(_Mix):
    """Blend each image of a batch with a random other, all in one proportion drawn from Beta(alpha, alpha).

    It takes the images and their one-hot labels. The images keep their dtype, and the labels become float32.

    >>> images, labels = MixUpBatch(0.2)(np.zeros((2, 8, 8, 3), np.uint8), np.eye(2))
    >>> labels.sum(axis=1).round(3).tolist()
    [1.0, 1.0]
    """

    alpha: Alpha = 1.0

    def _mixed(self, images: np.ndarray, labels: np.ndarray, draws: np.random.Generator) -> tuple[Any, Any]:
        partners, share = draws.permutation(len(images)), draws.beta(self.alpha, self.alpha)
        return _blend(images, partners, share), _blend(np.ascontiguousarray(labels, np.float32), partners, share)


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

    example: ClassVar[dict[str, Any]] = {"batch_size": 4, "alpha": 0.4}

    def validate(self) -> None:
        if not self.is_single:
            raise ValueError(
                f"{self.name}: is_single=False would make a batch depend on which one its worker made before. "
                "Leave it True, or use MixUpBatch."
            )

    def _mixed(self, images: np.ndarray, labels: np.ndarray, draws: np.random.Generator) -> tuple[Any, Any]:
        if len(images) > self.batch_size:
            raise ValueError(f"batch_size is {self.batch_size}, and the batch has {len(images)} images.")
        partners, shares = np.roll(np.arange(len(images)), -1), draws.beta(self.alpha, self.alpha, len(images))
        return _blend(images.astype(float), partners, shares), _blend(labels.astype(float), partners, shares)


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

    def _mixed(self, images: np.ndarray, labels: np.ndarray, draws: np.random.Generator) -> tuple[Any, Any]:
        out, partners = memory.empty(images.shape, images.dtype), draws.permutation(len(images))
        out[...], shares = images, np.ones(len(images))
        axis = 1 if self.image_batch_format == ImageBatchFormat.NCHW else 3
        source, target = np.moveaxis(images, axis, 3), np.moveaxis(out, axis, 3)
        if source.shape[3] > 4 >= min(source.shape[1:3]):
            raise ValueError(f"a batch of shape {images.shape} is not {self.image_batch_format.name}.")
        for index in np.flatnonzero(draws.random(len(images)) < self.prob):
            part = math.sqrt(1 - draws.beta(self.alpha, self.alpha))
            box = tuple(span_around(int(draws.integers(side)), int(side * part)) for side in source.shape[1:3])
            target[index][box] = patch = source[partners[index]][box]
            shares[index] = 1 - patch.size / source[0].size
        return out, _blend(np.ascontiguousarray(labels, np.float32), partners, shares)
