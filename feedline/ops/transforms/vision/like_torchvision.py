"""Built-in ops where torchvision's draw or round otherwise than MindSpore's. Only `feedline.torch` uses them."""

import math
from collections.abc import Sequence
from typing import Any

from feedline.blocks.keys import Rng
from feedline.ops.transforms.vision import erasing, geometry, policies, tones, warps
from feedline.ops.transforms.vision.image import pair
from feedline.ops.transforms.vision.moves import Cut, Shape


class CenterCrop(geometry.CenterCrop):
    """An odd pixel of padding goes after the image."""

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Cut]:
        height, width = pair(self.size)
        spare = shape.height - height, shape.width - width
        top, left = (round(room / 2) if room > 0 else -(-room // 2) for room in spare)
        return [Cut(top, left, height, width)]


class RandomErasing(erasing.RandomErasing):
    """The logarithm of the ratio is uniform."""

    def _ratio(self, rng: Rng) -> float:
        return math.exp(rng.uniform(*map(math.log, self.ratio)))


class _Policy(policies._Policy):
    """It shears about the top left corner, and equalizes as Pillow does."""

    def _change(self, shape: Shape, name: str, strength: float, sign: int) -> Any:
        if name == "Equalize":
            return tones.Equalized(True)
        if not name.startswith("Shear"):
            return super()._change(shape, name, strength, sign)
        axis, slope = "XY".index(name[-1]), sign * strength * self.reach.shear
        shear, shift = [0.0, 0.0], [0.0, 0.0]
        shear[axis], shift[axis] = math.degrees(math.atan(slope)), -slope * shape[axis] / 2
        return warps.affine(shape, self.interpolation, self.fill_value, shift=shift, shear=shear)  # type: ignore[attr-defined]


class AutoAugment(_Policy, policies.AutoAugment):
    pass


class RandAugment(_Policy, policies.RandAugment):
    pass


class TrivialAugmentWide(_Policy, policies.TrivialAugmentWide):
    pass
