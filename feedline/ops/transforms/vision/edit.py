"""Edits: changes to an image as data, with everything drawn.

A transform says which edits it makes, and that is its only definition. They can then be made one by one, on any image,
or many at once by the fused kernel, and masks and boxes can follow them.
"""

import enum
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from feedline.blocks.keys import Rng
from feedline.native import _image
from feedline.ops.transform import Transform, is_pil
from feedline.ops.transforms.general.compose import Chooser
from feedline.ops.transforms.vision.image import ImageOp, as_array, as_pixels, colour_of, like

MOST_CHANNELS = 64  # of the kernels
BYTE = np.dtype(np.uint8)

Code = tuple[Any, ...]  # a `Kind` and its numbers, as native/image/chain.h lists them
Kind = enum.IntEnum(  # type: ignore[misc]
    "Kind",
    "CUT SCALE MIRROR UPEND WARP BRIGHTNESS CONTRAST SATURATION HUE SHARPNESS GREY SOLARIZE POSTERIZE TABLE "
    "AUTO_CONTRAST EQUALIZE BLUR PAINT",
    start=0,
)


_new_tuple = tuple.__new__  # takes half the time of a named tuple's own constructor


class Shape(NamedTuple):
    height: int
    width: int
    pil: bool = False
    channels: int = 3

    def sized(self, height: int, width: int) -> "Shape":
        return _new_tuple(Shape, (height, width, self[2], self[3]))


def shape_of(image: Any) -> Shape:
    """That of one frame, for a clip."""
    if type(image) is np.ndarray and image.ndim == 3 and image.dtype is BYTE and image.size:  # the usual case
        height, width, channels = image.shape
        return _new_tuple(Shape, (height, width, False, channels))
    if is_pil(image):
        return Shape(image.height, image.width, True, len(image.getbands()))
    shape = as_array(image, stacked=True).shape
    return Shape(shape[0], shape[1], False, 1) if len(shape) == 2 else Shape(shape[-3], shape[-2], False, shape[-1])


def three(fill: Any, shape: Shape) -> tuple[Any, ...]:
    """A colour as a code has it."""
    return (colour_of(fill, shape.channels) * 3)[:3]


class Edit:
    """Calling it makes the change, on an image or on each frame of a clip."""

    __slots__ = ()

    def code(self, shape: Shape) -> Code | None:
        """The same change for the kernel, of a uint8 image. None if the kernel would not give the same pixels."""
        raise NotImplementedError

    def after(self, shape: Shape) -> Shape:
        return shape

    def general(self, image: Any) -> Any:
        """The change of one image that the kernel does not take, such as a float one. It names what is wrong."""
        raise NotImplementedError

    def __call__(self, image: Any) -> Any:
        return self.made(image, shape_of(image))

    def made(self, image: Any, shape: Shape) -> Any:
        """The changed image, given the `shape_of` this one."""
        if shape.pil:
            return self.general(image)
        if image.ndim > 3:
            return np.stack([self.made(frame, shape) for frame in image])
        if image.dtype != BYTE or shape.channels > MOST_CHANNELS or (code := self.code(shape)) is None:
            return self.general(image)
        return _image.edited(image, code)

    def through_array(self, image: Any, *channels: int) -> Any:
        """The change of a PIL image, by way of its array."""
        return like(image, self(as_pixels(image, *channels)))


class Editor(ImageOp):
    """A transform that only says which edits to make. Runs of them fuse, with a `Decode` before them."""

    only_edits: ClassVar[bool] = True  # whether its `apply` does nothing else to a uint8 image
    offloads: ClassVar[bool] = True  # whether a device knows its edits
    uses_pillow: ClassVar[bool] = False  # whether the kernel leaves its edits of a PIL image to Pillow

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        raise NotImplementedError

    def apply(self, *args: Any) -> Any:
        if len(args) != 2:
            raise ValueError(f"expected one image, got {len(args) - 1} columns. For masks and boxes, see WithTargets.")
        image, rng = args
        known: Shape | None = shape_of(image)
        for edit in self.edits(known, rng):  # type: ignore[arg-type]
            image, known = edit.made(image, known or shape_of(image)), None
        return image


def is_editing(transform: Transform) -> bool:
    """Whether edits are all that it does. A user's subclass may do more."""
    if not type(transform).__module__.startswith("feedline."):
        return False
    if isinstance(transform, Chooser):
        return all(map(is_editing, transform.nested()))
    return isinstance(transform, Editor) and transform.only_edits


def drawn(transform: Any, shape: Shape, rng: Rng) -> Iterator[tuple[Edit, Shape, Shape]]:
    """The edits of a transform that `is_editing`, each with the image's shape before and after it."""
    if isinstance(transform, Editor):
        for edit in transform.edits(shape, rng):
            yield edit, shape, (shape := edit.after(shape))
        return
    for member in transform.chosen(rng):
        for found in drawn(member, shape, rng.child()):
            yield found
            shape = found[2]
