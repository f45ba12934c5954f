"""Normalising, and the channel-first layout."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from feedline.blocks import values
from feedline.blocks.keys import Rng
from feedline.common.checks import NOT_EMPTY, above, between
from feedline.native import _image
from feedline.ops.transform import op
from feedline.ops.transforms.vision.image import ImageOp, as_array, rows_contiguous


@op
class Normalize(ImageOp):
    """`(image - mean) / std` per channel, as float32. One mean and one std serve for all channels.

    >>> Normalize([1], [2])(np.array([[1, 5]], np.uint8)).tolist()
    [[0.0, 2.0]]
    """

    mean: Annotated[Sequence[Annotated[float, between(0, 255)]], NOT_EMPTY]
    std: Sequence[Annotated[float, above(0), between(0, 255)]]
    is_hwc: bool = True

    example: ClassVar[dict[str, Any]] = {"mean": [120, 110, 100], "std": [60, 55, 50]}

    def validate(self) -> None:
        if len(self.mean) != len(self.std):
            raise ValueError(f"{self.name}: mean has {len(self.mean)} values and std has {len(self.std)}.")
        self._table = np.array([self.mean, self.std], np.float32)

    def per_channel(self, channels: int) -> np.ndarray:
        """The means and the stds, as two float32 rows."""
        if len(self.mean) not in (1, channels):
            raise ValueError(f"mean and std have {len(self.mean)} values, and the image has {channels} channels.")
        return self._table if len(self.mean) == channels else self._table.repeat(channels, axis=1)

    def apply(self, image: Any, rng: Rng) -> np.ndarray:
        image = as_array(image, stacked=True)
        mean, std = self.per_channel(1 if image.ndim == 2 else image.shape[-1 if self.is_hwc else -3])
        if image.dtype == np.uint8 and image.ndim == 3 and self.is_hwc and len(mean) <= 64:
            out = np.empty(image.shape, np.float32)
            _image.normalize(rows_contiguous(image), mean, std, False, out)
            return out
        if image.ndim > 2 and not self.is_hwc:
            mean, std = mean[:, None, None], std[:, None, None]
        result = np.subtract(image, mean, dtype=np.float32)
        return np.divide(result, std, out=result)


@op
class NormalizePad(ImageOp):
    """`Normalize`, then one more channel of zeros. `dtype` is "float32" or "float16".

    >>> NormalizePad([1], [2])(np.array([[5]], np.uint8)).tolist()
    [[[2.0, 0.0]]]
    """

    mean: Sequence[float]
    std: Sequence[float]
    dtype: Literal["float32", "float16"] = "float32"
    is_hwc: bool = True

    example: ClassVar[dict[str, Any]] = Normalize.example

    def validate(self) -> None:
        self._normalize = Normalize(self.mean, self.std, self.is_hwc)

    def apply(self, image: Any, rng: Rng) -> np.ndarray:
        axis = 2 if self.is_hwc else 0
        image = self._normalize.apply(as_array(image), rng)
        image = image if image.ndim == 3 else np.expand_dims(image, axis)
        return np.concatenate([image, np.zeros_like(image.take([0], axis))], axis, dtype=self.dtype)


@op
class Rescale(ImageOp):
    """`image * rescale + shift`, as float32.

    >>> Rescale(0.5, -1)(np.array([[4]], np.uint8)).tolist()
    [[1.0]]
    """

    rescale: Annotated[float, between(-(2**24), 2**24)]
    shift: Annotated[float, between(-(2**24), 2**24)]

    example: ClassVar[dict[str, Any]] = {"rescale": 1 / 255, "shift": -0.5}

    def apply(self, image: Any, rng: Rng) -> np.ndarray:
        if (image := as_array(image, stacked=True)).dtype == np.uint8:
            _image.rescale(
                np.ascontiguousarray(image), self.rescale, self.shift, out := np.empty(image.shape, np.float32)
            )
            return out
        result = np.multiply(image, self.rescale, dtype=np.float32)
        return np.add(result, self.shift, out=result)


@op
class LinearTransformation(ImageOp):
    """Flatten an array, subtract `mean_vector`, multiply by `transformation_matrix`, and restore the shape.

    >>> LinearTransformation(2 * np.eye(2), np.ones(2))(np.array([[[3, 4]]])).tolist()
    [[[4.0, 6.0]]]
    """

    transformation_matrix: np.ndarray
    mean_vector: np.ndarray

    cost: ClassVar[float] = 1e-3
    sample: ClassVar[str] = "numbers"
    example: ClassVar[dict[str, Any]] = {"transformation_matrix": np.tri(6), "mean_vector": np.ones(6)}

    def validate(self) -> None:
        if self.transformation_matrix.shape != (self.mean_vector.size,) * 2:
            raise ValueError(
                f"{self.name}: expected a square matrix and a vector as long as its side, got the shapes "
                f"{self.transformation_matrix.shape} and {self.mean_vector.shape}."
            )

    def apply(self, image: Any, rng: Rng) -> np.ndarray:
        image = np.asarray(image)
        if image.size != self.mean_vector.size:
            raise ValueError(f"expected {self.mean_vector.size} values, got {values.describe(image)}.")
        work = np.result_type(image, self.mean_vector, np.float32)
        centred = np.subtract(image.ravel(), self.mean_vector.ravel(), dtype=work)
        # A BLAS product would round differently from one number of threads to the next.
        return np.einsum("i,ij->j", centred, self.transformation_matrix).reshape(image.shape)


@op
class HWC2CHW(ImageOp):
    """Move the channels to the front, of each frame in a clip. An image without a channel axis stays as it is.

    >>> HWC2CHW()(np.zeros((4, 5, 3))).shape
    (3, 4, 5)
    """

    def apply(self, image: Any, rng: Rng) -> np.ndarray:
        image = as_array(image, stacked=True)
        if image.ndim == 2:
            return image
        if image.itemsize not in (1, 4) or image.ndim > 3:
            return np.ascontiguousarray(np.moveaxis(image, -1, -3))
        out = np.empty((image.shape[2], *image.shape[:2]), image.dtype)
        _image.to_planes(np.ascontiguousarray(image), out)
        return out
