"""The decode and the edits of a chain, left to the consumer's device. A worker only checks each file and draws."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.blocks.columns import Column
from feedline.native import _image
from feedline.ops.steps import Step
from feedline.ops.tail import Offloadable, TorchDevice
from feedline.ops.transform import Transform
from feedline.ops.transforms.vision.decode import Decode, through_pillow
from feedline.ops.transforms.vision.edit import Code, Editor, Kind, is_editing
from feedline.ops.transforms.vision.filters import Gaussian
from feedline.ops.transforms.vision.fused import Fused
from feedline.ops.transforms.vision.image import rows_contiguous
from feedline.ops.transforms.vision.kernel import Picture, Recipe
from feedline.ops.transforms.vision.moves import Border
from feedline.ops.transforms.vision.on_device import DeviceStep, edited_on_device
from feedline.ops.transforms.vision.separable import Separable

_RAMP = np.arange(256, dtype=np.uint8)[None, :, None].repeat(3, axis=2)
_BY_NUMBER = (Kind.BRIGHTNESS, Kind.CONTRAST, Kind.SATURATION, Kind.HUE, Kind.GREY)
_BY_TABLE = (Kind.SOLARIZE, Kind.POSTERIZE, Kind.TABLE)


def _on_host(data: np.ndarray, codes: Sequence[Code], out: np.ndarray) -> np.ndarray:
    if _image.edit([(data, [(codes, out)])])[0]:
        _image.edit([(through_pillow(data, False), [(codes, out)])])
    return out


def _program(height: int, width: int, codes: Sequence[Code]) -> list[DeviceStep] | None:
    """The same edits as steps of a device, or None if it does not know one. Neighbouring moves make one step."""
    steps = [DeviceStep(Kind.SCALE, moves := Separable(height, width))]
    for kind, *numbers in codes:
        if kind in _BY_NUMBER:
            steps.append(DeviceStep(kind, numbers[0] if numbers else 0))
            continue
        if kind in _BY_TABLE:
            steps.append(DeviceStep(Kind.TABLE, _on_host(_RAMP, [(kind, *numbers)], np.empty_like(_RAMP))[0]))
            continue
        fill = tuple(numbers[5:]) if kind == Kind.CUT else ()
        blends = kind in (Kind.SCALE, Kind.BLUR) and not moves.only_picks
        if steps[-1].value is not moves or blends or (fill and moves.fill not in (None, fill)):
            steps.append(DeviceStep(Kind.SCALE, moves := Separable(*moves.size)))
        if kind == Kind.CUT:
            top, left, height, width = numbers[:4]
            border = list(Border)[numbers[4]] if len(numbers) > 4 else Border.CONSTANT
            moves.rows, moves.columns = moves.rows.cut(top, height, border), moves.columns.cut(left, width, border)
            moves.fill = fill or moves.fill
        elif kind == Kind.SCALE:
            moves.scale(*numbers[:3])
        elif kind == Kind.BLUR:
            moves.columns = moves.columns.then(*Gaussian(*numbers[:2]).taps(moves.size[1]))
            moves.rows = moves.rows.then(*Gaussian(*numbers[2:]).taps(moves.size[0]))
        elif kind == Kind.MIRROR:
            moves.columns = moves.columns.reversed()
        elif kind == Kind.UPEND:
            moves.rows = moves.rows.reversed()
        else:
            return None
    return steps


class Unedited(Offloadable):
    """A JPEG file or an RGB image, with its edits: as `codes` for the host, and as a `program` for a device."""

    __slots__ = ("codes", "data", "part", "program", "size")

    def __init__(self, data: np.ndarray, codes: Sequence[Code], program: list[DeviceStep]) -> None:
        self.data, self.codes, self.program = data, codes, program
        self.part = program[0].value.trim()
        self.size = next(step.value.size for step in reversed(program) if step.kind == Kind.SCALE)

    @classmethod
    def finished(cls, image: np.ndarray) -> "Unedited":
        return cls(image, [], [DeviceStep(Kind.SCALE, Separable(*image.shape[:2]))])

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.size, 3

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8)

    @property
    def held_bytes(self) -> int:
        return self.data.nbytes

    def into(self, out: np.ndarray) -> None:
        _on_host(self.data if self.data.ndim == 1 else rows_contiguous(self.data), self.codes, out)

    def _pixels(self) -> np.ndarray:
        """The part that the device needs, decoded by the host if it is a file."""
        if self.data.ndim > 1:
            return self.data[self.part]
        (top, bottom), (left, right) = ((span.start, span.stop) for span in self.part)
        out = np.empty((bottom - top, right - left, 3), np.uint8)
        return _on_host(self.data, [(Kind.CUT, top, left, *out.shape[:2])], out)

    @classmethod
    def on_torch(cls, rows: Sequence["Unedited"], device: TorchDevice) -> Any:
        files = [row for row in rows if row.data.ndim == 1]
        decoded = device.decode_jpegs([row.data for row in files]) if files else None
        sources = {id(row): image.movedim(0, 2)[row.part] for row, image in zip(files, decoded or ())}
        others = [row for row in rows if id(row) not in sources]
        sources |= zip(map(id, others), device.send_many([row._pixels() for row in others]))
        return edited_on_device([sources[id(row)] for row in rows], [row.program for row in rows], device)


class Offloaded(Fused):
    """Gives each row as `Unedited`. The host makes one that the device cannot take, and that then joins its batch."""

    defers = True

    def __init__(self, decode: Decode | None, members: Sequence[Step]) -> None:
        super().__init__(decode, members, keeps_pil=False)

    @property
    def name(self) -> str:
        return "+".join(step.transform.name for step in self.plain)

    def remarks(self) -> list[str]:
        return super().remarks() if self.members else []

    def _unedited(self, picture: Picture, row: int) -> Any:
        assert picture.shape is not None
        data, recipe = picture.data, Recipe(picture.shape, self.members, row)
        fits = _image.is_plain_jpeg(data) if data.ndim == 1 else self.decode is None and data.shape[2:] == (3,)
        if fits and not recipe.rest and (program := _program(*picture.shape[:2], recipe.codes)):
            return Unedited(data, recipe.codes, program)
        made = super().native([picture], (), [row])
        assert made is not None
        image = made[0][0]
        return Unedited.finished(image) if image.shape[2:] == (3,) else image

    def native(self, pictures: list[Picture], others: Sequence[Column], rows: list[int]) -> Sequence[Column] | None:
        return None if others else [[self._unedited(picture, row) for picture, row in zip(pictures, rows)]]


def offloads(transform: Transform) -> bool:
    """Whether a device knows all the edits that it may make."""
    if not is_editing(transform):
        return False
    return transform.offloads if isinstance(transform, Editor) else all(map(offloads, transform.nested()))
