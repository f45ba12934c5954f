"""The usual ending of an image chain as one pass over uint8 pixels: in the tail, or as a step of a map.

An ending is steps that treat each level of each channel on its own or put the channels first, such as `ToTensor` and
`Normalize`, and then any erasing. The first kind become a table of 256 results for each channel. The plain transforms
compute that table, so the values are theirs.
"""

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.blocks import columns, memory
from feedline.blocks.columns import Column
from feedline.blocks.deferred import Deferred, Stacked, Value, made
from feedline.blocks.keys import Rng
from feedline.common.errors import Blame
from feedline.native import _image
from feedline.ops.steps import FUSION_RULES, TAIL_RULES, Split, Step, TailRule, in_steps
from feedline.ops.tail import Offloadable, TailOp, TorchDevice, on_torch
from feedline.ops.transform import Transform, is_pil
from feedline.ops.transforms.general.elements import TypeCast
from feedline.ops.transforms.vision.convert import ToTensor, ToType
from feedline.ops.transforms.vision.decode import Decode
from feedline.ops.transforms.vision.edit import Shape
from feedline.ops.transforms.vision.erasing import Eraser, Patch
from feedline.ops.transforms.vision.image import ImageOp, rows_contiguous
from feedline.ops.transforms.vision.normalize import HWC2CHW, Normalize, Rescale
from feedline.ops.transforms.vision.offloading import Offloaded, offloads

_WIDENING = (ToTensor, Normalize, Rescale)
_BY_LEVEL = (*_WIDENING, HWC2CHW, TypeCast, ToType)
_WORTH_DEFERRING = 16 << 10  # values. Smaller images are cheaper as one array for all of a block's rows
_MOST_CHANNELS = 4


class Levels(NamedTuple):
    """What each channel's 256 levels become, and whether the channels come first.

    `formulas` are a guess at the arithmetic behind a float32 table. The kernel takes them if they give all its bits.
    """

    table: np.ndarray
    planes: bool
    formulas: np.ndarray | None

    def shape(self, pixels: tuple[int, ...]) -> tuple[int, ...]:
        return (*pixels[:-3], pixels[-1], *pixels[-3:-1]) if self.planes else pixels

    def canvas(self, out: Any) -> Any:
        """A result with its channels last."""
        return out.swapaxes(-3, -1).swapaxes(-3, -2) if self.planes else out

    def into(self, images: Sequence[np.ndarray], out: np.ndarray) -> None:
        """Write images or clips of one rank one after the other."""
        while images[0].ndim > 3:
            images = [frame for clip in images for frame in clip]
        _image.expand(list(map(rows_contiguous, images)), self.table, self.formulas, self.planes, out)

    def on_torch(self, pixels: Any, device: TorchDevice) -> Any:
        starts = np.arange(0, self.table.size, 256, dtype=np.int32)
        starts = device.constant(("starts", len(starts), self.planes), starts[:, None, None] if self.planes else starts)
        places = ((pixels.movedim(-1, -3) if self.planes else pixels) + starts).contiguous()
        table = device.constant((self.table.dtype, self.table.tobytes()), self.table.ravel())
        return table.index_select(0, places.view(-1)).view(places.shape)


class Widened(Offloadable):
    """An image or a clip whose ending has not run yet."""

    __slots__ = ("levels", "patches", "pixels")

    def __init__(self, pixels: Value, levels: Levels, patches: Sequence[Patch]) -> None:
        self.pixels, self.levels, self.patches = pixels, levels, patches

    def __reduce__(self) -> tuple[Any, ...]:
        return Widened, (self.pixels, self.levels, self.patches)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.levels.shape(self.pixels.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.levels.table.dtype

    @property
    def held_bytes(self) -> int:
        return columns.nbytes(self.pixels)

    def into(self, out: np.ndarray) -> None:
        self.all_into([self], out[None])

    @classmethod
    def all_into(cls, rows: Sequence["Widened"], out: np.ndarray) -> None:
        start = 0
        for _, run in itertools.groupby(rows, lambda row: id(row.levels)):  # each block has its own
            images = [row.pixels for row in run]
            if any(isinstance(image, Deferred) for image in images):
                for index, image in enumerate(images, start):
                    rows[start].levels.into([made(image)], out[index])
            else:
                rows[start].levels.into(images, out[start : start + len(images)])  # type: ignore[arg-type]
            start += len(images)
        for index, row in enumerate(rows):
            for patch in row.patches:
                patch.paint(row.levels.canvas(out[index]))

    @classmethod
    def on_torch(cls, rows: Sequence["Widened"], device: TorchDevice) -> Any:
        out = rows[0].levels.on_torch(on_torch(Stacked([row.pixels for row in rows]), device), device)
        for index, row in enumerate(rows):
            for patch in row.patches:
                patch.paint_on_torch(row.levels.canvas(out[index]), row.dtype, device)
        return out

    @classmethod
    def on_jax(cls, rows: Sequence["Widened"], send: Callable[[Value], Any]) -> Any:
        if any(row.patches for row in rows):
            return None
        table, planes, _ = rows[0].levels
        result = send(table)[np.arange(len(table)), send(Stacked([row.pixels for row in rows]))]
        return result.swapaxes(-3, -1).swapaxes(-2, -1) if planes else result


class _WidenedRows(list[Widened]):
    """A column with one `Levels`. Pixels that are one array cross processes as that, and not row by row."""

    def __init__(self, pixels: Column, levels: Levels, patches: Sequence[Sequence[Patch]]) -> None:
        super().__init__(map(Widened, pixels, itertools.repeat(levels), patches))
        self._parts = pixels, levels, patches

    def __reduce__(self) -> tuple[Any, ...]:
        return _WidenedRows, self._parts


def _formulas(steps: Sequence[Step], channels: int) -> np.ndarray:
    """For each channel, the a, b, c and d of `(level * a + b + c) * d`. They are right for the usual endings."""
    formulas = np.tile([1.0, 0.0, 0.0, 1.0], (channels, 1))
    for transform, _ in steps:
        if isinstance(transform, ToTensor):
            formulas[:, 0] = 1 / 255
        elif isinstance(transform, Rescale):
            formulas[:, :2] = np.array([transform.rescale, transform.shift], np.float32)
        elif isinstance(transform, Normalize) and len(transform.mean) in (1, channels):
            mean, std = transform.per_channel(channels).astype(np.float64)
            formulas[:, 2], formulas[:, 3] = -mean, 1 / np.maximum(std, 1e-30)
    return formulas


def _is_eraser(transform: Transform) -> bool:
    return isinstance(transform, Eraser) and type(transform).__module__.startswith("feedline.")


def _ending_at(steps: Sequence[Step]) -> int:
    """How many steps the ending has that these begin with, or 0."""
    kinds, count = [type(step.transform) for step in steps], 0
    while count < len(steps) and kinds[count] in _BY_LEVEL:
        count += 1
    if not set(kinds[:count]) & set(_WIDENING):
        return 0
    while count < len(steps) and (_is_eraser(steps[count].transform) or kinds[count] is HWC2CHW):
        count += 1
    return count


def is_ending(steps: Sequence[Step]) -> bool:
    """Whether the steps move no pixel, since each is one that an ending may have."""
    return all(type(step.transform) in _BY_LEVEL or _is_eraser(step.transform) for step in steps)


class Ending(ImageOp):
    """The steps of an ending. If it `defers`, it only checks and draws for a uint8 image that is large or offloaded."""

    takes_array = True

    def __init__(self, steps: Sequence[Step], defers: bool = False, offload: bool = False) -> None:
        self.steps, self.defers, self.offload = list(steps), defers, offload
        self._erasers = [step for step in steps if _is_eraser(step.transform)]
        self._levels: dict[int, Levels | None] = {}

    @property
    def name(self) -> str:
        return "+".join(step.transform.name for step in self.steps)

    def unfused(self) -> Sequence[Transform]:
        return [step.transform for step in self.steps]

    def remarks(self) -> list[str]:
        return [] if self.defers else [f"{self.name} is not in the tail, since something later reads its result"]

    def _tabled(self, channels: int) -> Levels | None:
        """None if the steps fail, or treat the axes of such an image as something else."""
        width = 67  # no list of means is this long
        image = np.empty((256, width, channels), np.uint8)
        image[...] = np.arange(256)[:, None, None]
        for step in self.steps:
            if isinstance(step.transform, Eraser):
                if step.transform.is_hwc != (len(image) == 256):
                    return None
                continue
            try:
                image = in_steps([step], [image], 0)
            except Blame:
                return None
        if image.dtype.kind not in "biuf" or image.shape not in ((256, width, channels), (channels, 256, width)):
            return None
        planes = len(image) != 256
        table = np.ascontiguousarray(image[:, :, 0] if planes else image[:, 0].T)
        return Levels(table, planes, _formulas(self.steps, channels) if table.dtype == np.float32 else None)

    def _levels_for(self, image: Any) -> Levels | None:
        if not isinstance(image, np.ndarray | Deferred) or image.dtype != np.uint8 or len(image.shape) < 3:
            return None
        if not all(image.shape):
            return None
        if (channels := image.shape[-1]) not in self._levels:
            self._levels[channels] = self._tabled(channels) if channels <= _MOST_CHANNELS else None
        return self._levels[channels]

    def _patches(self, image: Value, levels: Levels, row: int) -> list[Patch]:
        patches: list[Patch] = []
        for eraser, draw in self._erasers:
            shape = Shape(image.shape[-3], image.shape[-2], False, image.shape[-1])
            try:
                patches += eraser.patches(shape, levels.table.dtype, Rng(row, draw))  # type: ignore[attr-defined]
            except ValueError as error:
                raise Blame(eraser.name) from error
        return patches

    def _is_deferred(self, image: Any) -> bool:
        return self.offload or (self.defers and image.size >= _WORTH_DEFERRING)

    def apply_block(self, working: Sequence[Column], row_keys: np.ndarray) -> Sequence[Column] | None:
        images, first = working[0], working[0][0]
        alike = isinstance(images, np.ndarray) or columns.alike(images)
        if len(working) > 1 or not alike or (levels := self._levels_for(first)) is None:
            return None
        patches = [self._patches(first, levels, row) for row in row_keys.tolist()]
        rows = _WidenedRows(images, levels, patches)
        if self._is_deferred(first):
            return [rows]
        Stacked(rows).into(out := memory.empty((len(rows), *rows[0].shape), rows[0].dtype))
        return [out]

    def apply(self, *args: Any) -> Any:
        *images, rng = args
        image = np.asarray(images[0]) if is_pil(images[0]) else images[0]
        if len(images) == 1 and (levels := self._levels_for(image)) is not None:
            widened = Widened(image, levels, self._patches(image, levels, rng.row))
            return widened if self._is_deferred(image) else made(widened)
        return in_steps(self.steps, list(map(made, images)), rng.row)


def _fuse(steps: Sequence[Step]) -> list[Step]:
    fused, at = [], 0
    while at < len(steps):
        count = _ending_at(steps[at:])
        fused.append(Step(Ending(steps[at : at + count])) if count else steps[at])
        at += count or 1
    return fused


def with_deferred_ending(steps: Sequence[Step], offload: bool) -> tuple[list[Step], list[TailOp]]:
    """The steps with their ending, if they have one, as a step that defers it."""
    for start in range(len(steps)):
        if _ending_at(steps[start:]) == len(steps) - start:
            ending = Ending(steps[start:], True, offload)
            return [*steps[:start], Step(ending)], [TailOp(ending.name, offload)]
    return list(steps), []


def _split(steps: Sequence[Step], outputs: Collection[int], offload: bool, device_takes: str) -> Split:
    if own := getattr(steps[-1].transform, "with_tails", None):  # a transform with chains of its own
        transform, tails = own(outputs, offload)
        why = f"{transform.name} stays on the host, as a device makes one column from one image"
        tails = {index: [op._replace(held_back=why * offload) for op in ops] for index, ops in tails.items()}
        return [*steps[:-1], steps[-1]._replace(transform=transform)], tails
    steps, ops = with_deferred_ending(steps, offload)
    start = end = len(steps) - len(ops)
    while offload and start and offloads(steps[start - 1].transform):
        start -= 1
    decode = steps[start - 1].transform if offload and start and type(steps[start - 1].transform) is Decode else None
    if not offload or not (ops or decode or start < end):
        return steps, {0: ops} if ops else {}
    why = ""
    if decode is not None and device_takes != "files":
        why, decode = "Decode stays on the host, as decoding on a device needs CUDA and torchvision", None
    elif decode is None and start:
        why = f"{steps[start - 1].transform.name} and the steps before it stay on the host, as it has no device form"
    if device_takes and (decode or start < end):
        edits = Offloaded(decode, steps[start:end])  # type: ignore[arg-type]
        steps, ops = [*steps[: start - bool(decode)], Step(edits), *steps[end:]], [TailOp(edits.name, True), *ops]
    return steps, {0: [op._replace(held_back=why) for op in ops[:1]] + ops[1:]}


FUSION_RULES.insert(0, _fuse)  # before an eraser at its end is taken for an edit of its own
TAIL_RULES.append(TailRule(_split, "a decode, a crop, a resize, a flip, a colour change, a blur or a Normalize"))
