"""Transforms that choose among others: the published augmentation policies, and the user's own."""

import enum
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple

from feedline.blocks.keys import Rng
from feedline.common.checks import NOT_EMPTY, Positive, Probability, at_least
from feedline.ops.transform import Transform, as_transform, op
from feedline.ops.transforms.general.compose import Chooser
from feedline.ops.transforms.vision import colour, tones, warps
from feedline.ops.transforms.vision.colour import Brightness, Contrast, Enhancer, Saturation
from feedline.ops.transforms.vision.edit import Edit, Shape
from feedline.ops.transforms.vision.filters import Sharpness
from feedline.ops.transforms.vision.image import Fill, ImageOp, Inter, Offset
from feedline.ops.transforms.vision.moves import Cut
from feedline.ops.transforms.vision.warps import WarpInter

Bins = Annotated[int, at_least(2)]


class AutoAugmentPolicy(enum.StrEnum):
    """The data set that a policy of `AutoAugment` was learned on.

    >>> AutoAugment(AutoAugmentPolicy.CIFAR10)(np.zeros((32, 32, 3), np.uint8)).shape
    (32, 32, 3)
    """

    IMAGENET = "imagenet"
    CIFAR10 = "cifar10"
    SVHN = "svhn"


# The results of the AutoAugment paper (arXiv:1805.09501): pairs of a change, its probability and its magnitude.
_LEARNED = {
    AutoAugmentPolicy.IMAGENET: """
        Posterize 0.4 8, Rotate 0.6 9;        Solarize 0.6 5, AutoContrast 0.6 0;
        Equalize 0.8 0, Equalize 0.6 0;       Posterize 0.6 7, Posterize 0.6 6;
        Equalize 0.4 0, Solarize 0.2 4;       Equalize 0.4 0, Rotate 0.8 8;
        Solarize 0.6 3, Equalize 0.6 0;       Posterize 0.8 5, Equalize 1.0 0;
        Rotate 0.2 3, Solarize 0.6 8;         Equalize 0.6 0, Posterize 0.4 6;
        Rotate 0.8 8, Color 0.4 0;            Rotate 0.4 9, Equalize 0.6 0;
        Equalize 0.0 0, Equalize 0.8 0;       Invert 0.6 0, Equalize 1.0 0;
        Color 0.6 4, Contrast 1.0 8;          Rotate 0.8 8, Color 1.0 2;
        Color 0.8 8, Solarize 0.8 7;          Sharpness 0.4 7, Invert 0.6 0;
        ShearX 0.6 5, Equalize 1.0 0;         Color 0.4 0, Equalize 0.6 0;
        Equalize 0.4 0, Solarize 0.2 4;       Solarize 0.6 5, AutoContrast 0.6 0;
        Invert 0.6 0, Equalize 1.0 0;         Color 0.6 4, Contrast 1.0 8;
        Equalize 0.8 0, Equalize 0.6 0;
    """,
    AutoAugmentPolicy.CIFAR10: """
        Invert 0.1 0, Contrast 0.2 6;         Rotate 0.7 2, TranslateX 0.3 9;
        Sharpness 0.8 1, Sharpness 0.9 3;     ShearY 0.5 8, TranslateY 0.7 9;
        AutoContrast 0.5 0, Equalize 0.9 0;   ShearY 0.2 7, Posterize 0.3 7;
        Color 0.4 3, Brightness 0.6 7;        Sharpness 0.3 9, Brightness 0.7 9;
        Equalize 0.6 0, Equalize 0.5 0;       Contrast 0.6 7, Sharpness 0.6 5;
        Color 0.7 7, TranslateX 0.5 8;        Equalize 0.3 0, AutoContrast 0.4 0;
        TranslateY 0.4 3, Sharpness 0.2 6;    Brightness 0.9 6, Color 0.2 8;
        Solarize 0.5 2, Invert 0.0 0;         Equalize 0.2 0, AutoContrast 0.6 0;
        Equalize 0.2 0, Equalize 0.6 0;       Color 0.9 9, Equalize 0.6 0;
        AutoContrast 0.8 0, Solarize 0.2 8;   Brightness 0.1 3, Color 0.7 0;
        Solarize 0.4 5, AutoContrast 0.9 0;   TranslateY 0.9 9, TranslateY 0.7 9;
        AutoContrast 0.9 0, Solarize 0.8 3;   Equalize 0.8 0, Invert 0.1 0;
        TranslateY 0.7 9, AutoContrast 0.9 0;
    """,
    AutoAugmentPolicy.SVHN: """
        ShearX 0.9 4, Invert 0.2 0;           ShearY 0.9 8, Invert 0.7 0;
        Equalize 0.6 0, Solarize 0.6 6;       Invert 0.9 0, Equalize 0.6 0;
        Equalize 0.6 0, Rotate 0.9 3;         ShearX 0.9 4, AutoContrast 0.8 0;
        ShearY 0.9 8, Invert 0.4 0;           ShearY 0.9 5, Solarize 0.2 6;
        Invert 0.9 0, AutoContrast 0.8 0;     Equalize 0.6 0, Rotate 0.9 3;
        ShearX 0.9 4, Solarize 0.3 3;         ShearY 0.8 8, Invert 0.7 0;
        Equalize 0.9 0, TranslateY 0.6 6;     Invert 0.9 0, Equalize 0.6 0;
        Contrast 0.3 3, Rotate 0.8 4;         Invert 0.8 0, TranslateY 0.0 2;
        ShearY 0.7 6, Solarize 0.4 8;         Invert 0.6 0, Rotate 0.8 4;
        ShearY 0.3 7, TranslateX 0.9 3;       ShearX 0.1 6, Invert 0.6 0;
        Solarize 0.7 2, TranslateY 0.6 7;     ShearY 0.8 4, Invert 0.8 0;
        ShearX 0.7 9, TranslateY 0.8 3;       ShearY 0.8 5, AutoContrast 0.7 0;
        ShearX 0.7 2, Invert 0.1 0;
    """,
}

_ENHANCE = {"Brightness": Brightness, "Color": Saturation, "Contrast": Contrast, "Sharpness": Sharpness}
_GEOMETRIC = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
_CHANGES = (*_GEOMETRIC, *_ENHANCE, "Posterize", "Solarize", "Identity", "AutoContrast", "Equalize")


class _Reach(NamedTuple):
    """How far each kind of change goes at the greatest magnitude."""

    shear: float = 0.3
    degrees: float = 30
    enhance: float = 0.9
    bits: int = 4
    pixels: int | None = None  # None is 150 of every 331


class _Policy(Enhancer):
    random: ClassVar[bool] = True
    cost: ClassVar[float] = 3e-4
    offloads: ClassVar[bool] = False
    reach: ClassVar[_Reach] = _Reach()

    def _draw(self, rng: Rng) -> list[tuple[str, float]]:
        """The changes to make, each with its strength from 0 to 1."""
        raise NotImplementedError

    def _change(self, shape: Shape, name: str, strength: float, sign: int) -> Edit:
        reach, amount = self.reach, sign * strength
        if name in _ENHANCE:
            return _ENHANCE[name](1 + reach.enhance * amount)
        if name == "Posterize":
            return tones.Posterized(8 - round(reach.bits * strength))
        if name in ("Solarize", "Invert"):
            return tones.Inverted(round(255 * (1 - strength), 6) if name == "Solarize" else 0, 255)
        if name in ("AutoContrast", "Equalize"):
            return tones.Stretched() if name == "AutoContrast" else tones.Equalized(shape.pil)
        inter, fill = self.interpolation, self.fill_value  # type: ignore[attr-defined]
        if name == "Rotate":
            return warps.rotation(shape, reach.degrees * amount, inter, fill)
        axis, along = "XY".index(name[-1]), [0.0, 0.0]
        if name.startswith("Shear"):
            along[axis] = math.degrees(math.atan(reach.shear * amount))
            return warps.affine(shape, inter, fill, shear=along)
        back = -int((reach.pixels or 150 / 331 * shape[1 - axis]) * amount)
        return Cut(back * axis, back * (1 - axis), shape.height, shape.width, fill=fill)

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        changes = [(name, strength, rng.choice((1, -1))) for name, strength in self._draw(rng)]
        return [self._change(shape, *change) for change in changes if change[0] != "Identity"]

    def apply(self, *args: Any) -> Any:
        tones.as_bytes(args[0][0] if getattr(args[0], "ndim", 0) == 4 else args[0], 1, 3)  # whatever is drawn
        return super().apply(*args)


@op
class RandAugment(_Policy):
    """Make `num_ops` random changes to a uint8 image, each as strong as `magnitude` of `num_magnitude_bins - 1`.

    There are 14: none, shear and translation along each axis, rotation, brightness, saturation, contrast, sharpness,
    `Posterize`, `Solarize`, `AutoContrast` and `Equalize`. At full strength they shear by 0.3, shift by 45% of the
    side, turn by 30 degrees, scale by 0.1 or 1.9, keep 4 bits and invert all values.

    >>> RandAugment(num_ops=2, magnitude=9)(np.zeros((8, 8, 3), np.uint8)).shape
    (8, 8, 3)
    """

    num_ops: Offset = 2
    magnitude: Offset = 9
    num_magnitude_bins: Bins = 31
    interpolation: WarpInter = Inter.NEAREST
    fill_value: Fill = 0

    def validate(self) -> None:
        if self.magnitude >= self.num_magnitude_bins:
            raise ValueError(
                f"{self.name}: magnitude must be below num_magnitude_bins, {self.num_magnitude_bins}, "
                f"got {self.magnitude}."
            )

    def _draw(self, rng: Rng) -> list[tuple[str, float]]:
        return [(rng.choice(_CHANGES), self.magnitude / (self.num_magnitude_bins - 1)) for _ in range(self.num_ops)]


@op
class TrivialAugmentWide(_Policy):
    """Make one of the changes of `RandAugment`, at a random one of `num_magnitude_bins` strengths.

    At full strength they shear by 0.99, shift by 32 pixels, turn by 135 degrees, scale by 0.01 or 1.99 and keep 2 bits.

    >>> TrivialAugmentWide()(np.zeros((8, 8, 3), np.uint8)).shape
    (8, 8, 3)
    """

    num_magnitude_bins: Bins = 31
    interpolation: WarpInter = Inter.NEAREST
    fill_value: Fill = 0

    reach: ClassVar[_Reach] = _Reach(shear=0.99, degrees=135, enhance=0.99, bits=6, pixels=32)

    def _draw(self, rng: Rng) -> list[tuple[str, float]]:
        return [(rng.choice(_CHANGES), rng.integer(0, self.num_magnitude_bins - 1) / (self.num_magnitude_bins - 1))]


@op
class AutoAugment(_Policy):
    """Apply a random one of the 25 pairs of changes that the AutoAugment paper learned for `policy`, to a uint8 image.

    >>> AutoAugment()(np.zeros((8, 8, 3), np.uint8)).shape
    (8, 8, 3)
    """

    policy: AutoAugmentPolicy = AutoAugmentPolicy.IMAGENET
    interpolation: WarpInter = Inter.NEAREST
    fill_value: Fill = 0

    def validate(self) -> None:
        self._pairs = [[change.split() for change in pair.split(",")] for pair in _LEARNED[self.policy].split(";")[:-1]]

    def _draw(self, rng: Rng) -> list[tuple[str, float]]:
        return [(name, int(level) / 9) for name, prob, level in rng.choice(self._pairs) if rng.random() < float(prob)]


class _Chooser(ImageOp, Chooser):
    """Applies some of the user's transforms in turn."""

    random: ClassVar[bool] = True
    cost: ClassVar[float] = 3e-4

    def _draw(self, rng: Rng) -> Sequence[tuple[Transform, float]]:
        """Transforms, each with the probability that it is applied."""
        raise NotImplementedError

    def chosen(self, rng: Rng) -> Iterator[Transform]:
        return (transform for transform, prob in self._draw(rng) if rng.random() < prob)


@op
class UniformAugment(_Chooser):
    """Pick `num_ops` different `transforms`, in a random order, and apply each with probability one half.

    >>> UniformAugment([Invert(), Equalize(), RandomRotation(10)])(np.zeros((8, 8, 3), np.uint8)).shape
    (8, 8, 3)
    """

    transforms: Annotated[Sequence[Callable[..., Any]], NOT_EMPTY]
    num_ops: Positive = 2

    example: ClassVar[dict[str, Any]] = {"transforms": [tones.Invert(), tones.Equalize(), colour.RandomColor()]}

    def validate(self) -> None:
        if self.num_ops > len(self.transforms):
            raise ValueError(
                f"{self.name}: num_ops is {self.num_ops}, but there are {len(self.transforms)} transforms."
            )
        self._inner = [as_transform(transform) for transform in self.transforms]

    def nested(self) -> Sequence[Transform]:
        return self._inner

    def _draw(self, rng: Rng) -> Sequence[tuple[Transform, float]]:
        return [(inner, 0.5) for inner in sorted(self._inner, key=lambda _: rng.random())[: self.num_ops]]


@op
class RandomSelectSubpolicy(_Chooser):
    """Pick one list of `policy` at random. It holds (transform, probability) pairs, which are applied in turn.

    >>> RandomSelectSubpolicy([[(Invert(), 1.0), (Posterize(1), 1.0)]])(np.zeros((1, 1), np.uint8)).tolist()
    [[128]]
    """

    policy: Annotated[Sequence[Annotated[Sequence[tuple[Callable[..., Any], Probability]], NOT_EMPTY]], NOT_EMPTY]

    example: ClassVar[dict[str, Any]] = {"policy": [[(tones.Invert(), 0.5)], [(colour.RandomColor(), 1.0)]]}

    def validate(self) -> None:
        self._inner = [[(as_transform(transform), prob) for transform, prob in option] for option in self.policy]

    def nested(self) -> Sequence[Transform]:
        return [transform for option in self._inner for transform, _ in option]

    def _draw(self, rng: Rng) -> Sequence[tuple[Transform, float]]:
        return rng.choice(self._inner)
