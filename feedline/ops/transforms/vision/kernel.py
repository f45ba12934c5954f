"""The fused kernel: the edits of a block's images in one native call, which decodes only what they need."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.blocks import memory
from feedline.blocks.columns import Column
from feedline.blocks.keys import Rng
from feedline.blocks.shared import SharedFile
from feedline.common.limits import available_memory, usable_cores
from feedline.native import _image
from feedline.ops import meter
from feedline.ops.steps import Step
from feedline.ops.transforms.vision.decode import Decode, encoded, through_pillow
from feedline.ops.transforms.vision.edit import Code, Edit, Shape, drawn, shape_of
from feedline.ops.transforms.vision.image import rows_contiguous

_INDEX_SHARE = 64  # the seek index grows to this fraction of the available memory, at most


class SeekIndex:
    """Where decoding can start within the JPEG files seen so far, by their content. It changes no pixel.

    A process and its local workers share one, for as long as any dataset uses it. A Ray worker has its own.
    """

    _latest: "weakref.ref[SeekIndex] | None" = None

    def __init__(self, file: SharedFile) -> None:
        self._file, self.memory = file, np.frombuffer(file.map(), np.uint8)

    @classmethod
    def shared(cls, file: SharedFile | None = None, sharers: int = 1) -> "SeekIndex":
        if (index := cls._latest() if cls._latest else None) is None:
            index = cls(file or SharedFile.create(max(4096, available_memory() // (_INDEX_SHARE * sharers))))
            cls._latest = weakref.ref(index)
        return index

    @classmethod
    def of(cls, decode: Decode) -> "SeekIndex":
        """The shared one, which now lives as long as that transform. A plan may last only for one epoch."""
        return _holders.setdefault(decode, cls.shared())

    def __reduce__(self) -> tuple[Any, ...]:
        return _received_index, (self._file,)


_holders: "weakref.WeakKeyDictionary[Decode, SeekIndex]" = weakref.WeakKeyDictionary()


def _received_index(file: SharedFile | None) -> SeekIndex:
    return SeekIndex.shared(file, usable_cores())


class Picture:
    """What the kernel starts from: a JPEG file, an image or a clip. `shape` is None if it cannot take the value."""

    __slots__ = ("data", "decode", "shape")

    def __init__(self, value: Any, decode: Decode | None) -> None:
        self.data, self.decode = value, decode
        self.shape: Shape | None = None
        if decode is not None:
            self.data = encoded(value)
            if (size := decode.native_size(self.data)) is None:
                self.data = through_pillow(self.data, decode.upright)
            self.shape = (
                shape_of(self.data)._replace(pil=decode.to_pil) if size is None else Shape(*size, decode.to_pil)
            )
        elif isinstance(value, np.ndarray) and value.dtype == np.uint8 and 2 <= value.ndim <= 4 and value.size:
            self.shape = shape if (shape := shape_of(value)).channels in (1, 3) else None

    def result(self, shape: Shape) -> tuple[int, ...]:
        """The axes of an array that is made from it."""
        axes = self.data.shape
        return (
            (shape.height, shape.width, 3)
            if len(axes) == 1
            else (*axes[:-3], shape.height, shape.width, *axes[2:][-1:])
        )


class Recipe:
    """The edits that some steps draw for one row, as far as the kernel knows them. `rest` are the steps left over."""

    __slots__ = ("codes", "rest", "shape")

    def __init__(self, shape: Shape, steps: Sequence[Step] = (), row: int = 0) -> None:
        codes: list[Code] = []
        self.codes, self.shape, self.rest = codes, shape, steps[:0]
        for index, (transform, draw) in enumerate(steps):
            known = len(codes)
            for edit, before, shape in drawn(transform, self.shape, Rng(row, draw)):  # noqa: B007
                if (code := edit.code(before)) is None:
                    self.codes, self.rest = codes[:known], steps[index:]
                    return
                codes.append(code)
            self.shape = shape

    def add(self, edit: Edit) -> bool:
        """Returns False for one that the kernel does not know."""
        if (code := edit.code(self.shape)) is not None:
            self.codes.append(code)
            self.shape = edit.after(self.shape)
        return code is not None


def _room(shapes: list[tuple[int, ...]]) -> Column:
    """One array if the shapes are alike, which then needs no stacking."""
    if len(set(shapes)) == 1:
        return memory.empty((len(shapes), *shapes[0]), np.uint8)
    return [np.empty(shape, np.uint8) for shape in shapes]


def _jobs(data: np.ndarray, views: list[Any]) -> list[Any]:
    if data.ndim < 4:
        return [(data if data.ndim == 1 else rows_contiguous(data), views)]
    return [(rows_contiguous(frame), [(codes, out[at]) for codes, out in views]) for at, frame in enumerate(data)]


def edited(pictures: Sequence[Picture], views: Sequence[Sequence[Recipe]], index: SeekIndex | None) -> list[Column]:
    """A column for each view, which has a recipe for each picture. A file is decoded once for all its views."""
    made = [_room([picture.result(recipe.shape) for picture, recipe in zip(pictures, view)]) for view in views]
    jobs: list[Any] = []
    for picture, recipes, outs in zip(pictures, zip(*views), zip(*made)):
        jobs += _jobs(picture.data, [(recipe.codes, out) for recipe, out in zip(recipes, outs)])
    phases = meter.phases()
    refused, ends, resizing, editing = _image.edit(jobs, None if index is None else index.memory, phases is not None)
    decode = pictures[0].decode
    if phases is not None and decode is not None:
        meter.rows_done(ends)
        for name, seconds in (("resize", resizing), ("edit", editing)):
            phases[name] = phases.get(name, 0.0) + seconds
    for number in refused:  # damaged or unusual
        assert decode is not None
        _image.edit([(through_pillow(jobs[number][0], decode.upright), jobs[number][1])])
    return made
