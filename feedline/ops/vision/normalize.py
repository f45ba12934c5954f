"""Normalising, and the channel-first layout."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import numpy as np

from feedline.native import _image
from feedline.ops.checks import NOT_EMPTY, above, between
from feedline.ops.keys import Rng
from feedline.ops.transform import op
from feedline.ops.vision.image import ImageOp, as_array, rows_contiguous


@op
class Normalize(ImageOp):
    """`(image - mean) / std` per channel, as float32. One mean and one std serve for all channels.

    >>> import numpy as np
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
class HWC2CHW(ImageOp):
    """Move the channels to the front. An image without a channel axis stays as it is.

    >>> import numpy as np
    >>> HWC2CHW()(np.zeros((4, 5, 3))).shape
    (3, 4, 5)
    """

    def apply(self, image: Any, rng: Rng) -> np.ndarray:
        image = as_array(image)
        if image.ndim == 2:
            return image
        if image.itemsize not in (1, 4) or image.shape[2] > 64:
            return np.ascontiguousarray(image.transpose(2, 0, 1))
        out = np.empty((image.shape[2], *image.shape[:2]), image.dtype)
        _image.to_planes(np.ascontiguousarray(image), out)
        return out
