"""Padding, and the crops that may need it."""

import enum
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

from feedline.blocks.keys import Rng
from feedline.common.checks import Positive, length
from feedline.ops.transform import op
from feedline.ops.transforms.vision.edit import Shape, shape_of
from feedline.ops.transforms.vision.geometry import CenterCrop, cut_within
from feedline.ops.transforms.vision.image import Fill, ImageOp, Level, Offset, Size, pair
from feedline.ops.transforms.vision.moves import Border, Cut, Geometric, Mirror, Move

Padding = Offset | Annotated[Sequence[Offset], length(2, 4, error=ValueError)]


class SliceMode(enum.IntEnum):
    """What `SlicePatches` does with an image that does not divide evenly: pad it, or drop the rest.

    >>> SlicePatches(1, 2, SliceMode.DROP)(np.array([[1, 2, 3]]))
    (array([[1]]), array([[2]]))
    """

    PAD = 0
    DROP = 1


def _padded(shape: Shape, padding: int | Sequence[int], border: Border, fill: Any) -> Cut:
    left, top, right, bottom = ([padding] * 4 if isinstance(padding, int) else [*padding, *padding])[:4]
    return Cut(-top, -left, top + shape.height + bottom, left + shape.width + right, border, fill)


@op
class Pad(Geometric):
    """Add a border. `padding` is one width, (left and right, top and bottom), or (left, top, right, bottom).

    >>> Pad((1, 0), fill_value=9)(np.array([[1, 2]])).tolist()
    [[9, 1, 2, 9]]
    """

    padding: Padding
    fill_value: Fill = 0
    padding_mode: Border = Border.CONSTANT

    example: ClassVar[dict[str, Any]] = {"padding": (1, 2), "fill_value": (1, 2, 3)}

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Move]:
        return [_padded(shape, self.padding, self.padding_mode, self.fill_value)]


@op
class PadToSize(Geometric):
    """Pad to `size`, with the image at `offset`, which is (top, left), or else in the centre.

    >>> PadToSize((1, 4), offset=0)(np.array([[1, 2]])).tolist()
    [[1, 2, 0, 0]]
    """

    size: Size
    offset: Offset | Annotated[Sequence[Offset], length(0, 2, error=ValueError)] | None = None
    fill_value: Fill = 0
    padding_mode: Border = Border.CONSTANT

    example: ClassVar[dict[str, Any]] = {"size": 30}

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Move]:
        height, width = pair(self.size)
        spare = height - shape.height, width - shape.width
        top, left = (spare[0] // 2, spare[1] // 2) if self.offset in (None, (), []) else pair(self.offset or 0)
        if not (0 <= top <= spare[0] and 0 <= left <= spare[1]):
            at = f" at {(top, left)}" if self.offset else ""
            raise ValueError(f"an image of {shape[:2]}{at} does not fit into {(height, width)}. Resize it first.")
        return [Cut(-top, -left, height, width, self.padding_mode, self.fill_value)]


@op
class RandomCrop(Geometric):
    """Cut out `size` at a random place, after `padding` as in `Pad`.

    An image that is still too small is an error. With `pad_if_needed`, it lands at a random place in the result.

    >>> RandomCrop(32, padding=4)(np.zeros((32, 32, 3), np.uint8)).shape
    (32, 32, 3)
    """

    size: Size
    padding: Padding | None = None
    pad_if_needed: bool = False
    fill_value: Fill = 0
    padding_mode: Border = Border.CONSTANT

    random: ClassVar[bool] = True
    example: ClassVar[dict[str, Any]] = {"size": 16, "padding": 2, "fill_value": 7}

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Move]:
        height, width = pair(self.size)
        full = _padded(shape, self.padding or 0, self.padding_mode, self.fill_value)
        spare = full.height - height, full.width - width
        if min(spare) < 0 and not self.pad_if_needed:
            raise ValueError(
                f"cannot cut {(height, width)} out of {full.height, full.width}. Pass pad_if_needed=True, or resize."
            )
        top, left = (rng.integer(min(0, room), max(0, room)) for room in spare)
        return [Cut(full.top + top, full.left + left, height, width, self.padding_mode, self.fill_value)]


@op
class FiveCrop(ImageOp):
    """Five crops of `size`: top left, top right, bottom left, bottom right and centre.

    >>> [crop.item() for crop in FiveCrop(1)(np.arange(9).reshape(3, 3))]
    [0, 2, 6, 8, 4]
    """

    size: Size

    keeps_columns: ClassVar[bool] = False
    example: ClassVar[dict[str, Any]] = {"size": 8}

    def validate(self) -> None:
        self._centre = CenterCrop(self.size)

    def apply(self, image: Any, rng: Rng) -> tuple[Any, ...]:
        shape, (height, width) = shape_of(image), pair(self.size)
        corners = [(top, left) for top in (0, shape.height - height) for left in (0, shape.width - width)]
        crops = [cut_within(shape, top, left, height, width)(image) for top, left in corners]
        return *crops, self._centre.apply(image, rng)


@op
class TenCrop(FiveCrop):
    """`FiveCrop` of the image, then of its mirror image.

    >>> [crop.item() for crop in TenCrop(1)(np.arange(9).reshape(3, 3))]
    [0, 2, 6, 8, 4, 2, 0, 8, 6, 4]
    """

    use_vertical_flip: bool = False

    def apply(self, image: Any, rng: Rng) -> tuple[Any, ...]:
        flip = Mirror(self.use_vertical_flip)
        return super().apply(image, rng) + super().apply(flip(image), rng)


@op
class SlicePatches(ImageOp):
    """Cut an image into a grid of patches, row by row. Each becomes a column.

    >>> SlicePatches(1, 2)(np.array([[1, 2, 3]]))
    (array([[1, 2]]), array([[3, 0]]))
    """

    num_height: Positive = 1
    num_width: Positive = 1
    slice_mode: SliceMode = SliceMode.PAD
    fill_value: Level = 0

    keeps_columns: ClassVar[bool] = False
    example: ClassVar[dict[str, Any]] = {"num_height": 3, "num_width": 2}

    def apply(self, image: Any, rng: Rng) -> Any:
        shape, grid = shape_of(image), (self.num_height, self.num_width)
        if shape.height < grid[0] or shape.width < grid[1]:
            raise ValueError(f"an image of {shape[:2]} is too small for {grid[0]} by {grid[1]} patches.")
        height, width = ((side + (n - 1) * (self.slice_mode == SliceMode.PAD)) // n for side, n in zip(shape, grid))
        corners = [(y * height, x * width) for y in range(grid[0]) for x in range(grid[1])]
        patches = tuple(Cut(*corner, height, width, fill=self.fill_value)(image) for corner in corners)
        return patches if len(patches) > 1 else patches[0]
