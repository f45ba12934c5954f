"""A contact sheet of a pipeline's first images, clips or sounds, with their boxes and labels."""

import colorsys
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from feedline.ops.transforms.vision.decode import Decode

Row = dict[str, Any]

_CHANNELS = (1, 3, 4)
_SMALLEST_UNNAMED = 8  # a smaller matrix is not taken for an image unless its name says so
_SMALLEST_FILE = 64
_IMAGE_WORDS = ("image", "img", "jpg", "jpeg", "png", "pixel")
_LABEL_WORDS = ("label", "category", "class", "cls", "caption", "target")
_TEXT_WORDS = ("text", "txt", "sentence", "transcript")  # what captions a sound or a clip that has no label
_STRIP = 6  # the most frames that are drawn of a clip
_PAPER, _INK, _GAP, _CAPTION = (255, 255, 255), (32, 32, 32), 8, 18


def _numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def _is_file(value: Any) -> bool:
    if not isinstance(value, np.ndarray):
        return False
    return (value.dtype == np.uint8 and value.ndim == 1) or (value.dtype.kind == "S" and value.size == 1)


def _is_stack(value: Any) -> bool:
    """Whether it is several images along a first axis."""
    if not _numeric(value):
        return isinstance(value, np.ndarray) and value.dtype.kind == "S" and value.size > 1
    return value.ndim > 3 or (value.ndim == 3 and value.shape[0] not in _CHANNELS and value.shape[2] not in _CHANNELS)


def _shape(value: Any) -> tuple[int, ...]:
    return (len(value),) if isinstance(value, list) else getattr(value, "shape", ())


def _item(value: Any, index: int) -> Any:
    return value[index] if isinstance(value, list) else value[index, ...]


def _apart(row: Row, count: int) -> Iterator[Row]:
    """The rows of a batch. A column that does not have the batch's length goes with each of them."""
    for i in range(count):
        yield {name: _item(value, i) if _shape(value)[:1] == (count,) else value for name, value in row.items()}


def unbatched(row: Row, times: int) -> Iterator[Row]:
    lengths = [len(value) for value in row.values() if isinstance(value, np.ndarray) and value.ndim]
    if not times or not lengths:
        yield row
        return
    for inner in _apart(row, max(lengths, key=lengths.count)):
        yield from unbatched(inner, times - 1)


def _named(row: Row, words: Sequence[str]) -> list[str]:
    arrays = [name for name, value in row.items() if isinstance(value, np.ndarray)]
    return [name for word in words for name in arrays if word in name.lower()]


def _find_image(row: Row) -> str:
    for name in _named(row, _IMAGE_WORDS):
        if _is_file(row[name]) or _is_stack(row[name]) or (_numeric(row[name]) and row[name].ndim > 1):
            return name
    for name, value in row.items():
        if _numeric(value) and value.ndim > 1 and sorted(value.shape)[-2] >= _SMALLEST_UNNAMED:
            return name
    if files := [name for name, value in row.items() if _is_file(value)]:
        return files[0]
    found = ", ".join(f"{name} {_shape(value)}" for name, value in row.items())
    raise ValueError(f"preview: no column looks like an image: {found}. Name one with image_column.")


def _as_bytes(pixels: np.ndarray, normalized: bool) -> np.ndarray:
    """Values from 0 to 1 or to 255 as they are, and any others stretched to fill that range."""
    if pixels.dtype == np.uint8:
        return pixels
    finite = pixels[np.isfinite(pixels)].astype(np.float64)
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    if normalized:  # noise that was added afterwards may leave the range
        low, high = 0, 1 if high < 4 else 255
    elif low >= 0 and high <= 255:
        low, high = 0, 1 if high <= 1.001 else 255
    scaled = np.nan_to_num((pixels.astype(np.float64) - low) * (255 / ((high - low) or 1)))
    return np.rint(scaled.clip(0, 255)).astype(np.uint8)


def _picture(value: Any, normalize: Any) -> Image.Image:
    """An RGB image from a file or from pixels in either layout. `normalize` is the transform to undo, or None."""
    if _is_file(value):
        return Image.fromarray(Decode()(value))
    if not _numeric(value) or value.ndim not in (2, 3) or not value.size:
        raise ValueError(f"expected an image, got {getattr(value, 'dtype', type(value))} of shape {_shape(value)}.")
    pixels = np.atleast_3d(value)
    if pixels.shape[2] not in _CHANNELS:
        pixels = pixels.transpose(1, 2, 0)
    pixels = pixels[..., :3]
    undo = normalize is not None and pixels.dtype.kind == "f" and len(normalize.mean) in (1, pixels.shape[2])
    if undo:
        pixels = pixels * np.array(normalize.std) + np.array(normalize.mean)
    return Image.fromarray(np.broadcast_to(_as_bytes(pixels, undo), (*pixels.shape[:2], 3)).copy())


def _strip(frames: list[Image.Image]) -> Image.Image:
    """Frames of one size side by side."""
    step = frames[0].width + _GAP // 4
    strip = Image.new("RGB", (len(frames) * step - _GAP // 4, frames[0].height), _PAPER)
    for index, frame in enumerate(frames):
        strip.paste(frame, (index * step, 0))
    return strip


def _corners(boxes: np.ndarray, box_format: str, size: tuple[int, int]) -> np.ndarray:
    """Left, top, right and bottom as fractions of the image."""
    boxes = boxes[:, :4].astype(np.float64)
    first, second = boxes[:, :2], boxes[:, 2:]
    corners = np.hstack(
        {
            "xywh": [first, first + second],
            "xyxy": [first, second],
            "cxcywh": [first - second / 2, first + second / 2],
        }[box_format]
    )
    return corners if (boxes <= 1).all() else corners / (size * 2)


def _colour(label: Any) -> tuple[int, ...]:
    turn = sum(label.encode()) if isinstance(label, str) else label if label and math.isfinite(label) else 0
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.33 + 0.618 * turn) % 1, 0.75, 1))


@dataclass
class Sheet:
    """How to draw rows. A column that is None is looked for in the first row."""

    size: int
    image_column: str | None
    box_column: str | None
    label_column: str | None
    box_format: str
    classes: Mapping[float, str]
    normalizers: Mapping[str, Any]  # by column
    drawers: Mapping[str, Callable[[np.ndarray], np.ndarray]]  # by column: what makes an image or frames of a value

    def __post_init__(self) -> None:
        self.font = ImageFont.load_default(12)

    def _singles(self, rows: Iterable[Row]) -> Iterator[Row]:
        for row in rows:
            for name in (self.image_column, self.box_column, self.label_column):
                if name is not None and name not in row:
                    raise ValueError(f'preview: there is no column "{name}", only {", ".join(row)}.')
            self.image_column = self.image_column or next(filter(self.drawers.get, row), None) or _find_image(row)
            several = _is_stack(image := row[self.image_column]) and self.image_column not in self.drawers
            yield from self._singles(_apart(row, len(image))) if several else [row]

    def _boxes(self, row: Row) -> np.ndarray | None:
        for name in [self.box_column] if self.box_column else _named(row, ["box"]):
            value = row[name]
            if _numeric(value) and value.ndim in (1, 2) and (value.shape[-1] >= 4 or not value.size):
                return value.reshape(-1, max(4, value.shape[-1]))
            if self.box_column:
                raise ValueError(f'preview: "{name}" has the shape {_shape(value)}, and boxes have (count, 4).')
        return None

    def _labels(self, row: Row) -> np.ndarray | None:
        if self.label_column:
            return np.asarray(row[self.label_column])
        named = [row[name] for name in _named(row, _LABEL_WORDS + _TEXT_WORDS * bool(self.drawers))]
        masks = [one.squeeze().ndim > 1 or (_is_file(one) and one.size > _SMALLEST_FILE) for one in named]
        return next((one for one, mask in zip(named, masks) if not mask), None)

    def _name(self, label: Any) -> str:
        if isinstance(label, int | float) and not isinstance(label, bool):
            return f"{label:.0f}: {self.classes[label]}" if label in self.classes else f"{label:.7g}"
        return " ".join((label.decode(errors="replace") if isinstance(label, bytes) else str(label)).split())

    def _caption(self, labels: np.ndarray) -> str:
        flat = labels.ravel()
        if not (_numeric(flat) and flat.size > 1 and flat.min() >= 0 and abs(flat.sum() - 1) < 1e-2):
            return ", ".join(map(self._name, flat[:32].tolist()))
        first, second = np.argsort(-flat.astype(float), kind="stable")[:2].tolist()  # one-hot, smoothed or mixed
        if flat[second] - flat.min() < 0.005 and flat[first] > 0.5:
            return self._name(first)
        return ", ".join(f"{self._name(index)} ({flat[index]:.0%})" for index in (first, second))

    def _cut(self, text: str, width: float) -> str:
        kept = text[:200]
        while kept and self.font.getlength(kept if kept == text else kept + "...") > width:
            kept = kept[:-1]
        return kept if kept == text else kept + "..."

    def _draw_boxes(self, picture: Image.Image, corners: np.ndarray, labels: Sequence[Any]) -> None:
        pen = ImageDraw.Draw(picture)
        edges = np.nan_to_num(corners).clip(0, 1) * (picture.size * 2)
        for (left, top, right, bottom), label in zip(edges.tolist(), labels):
            if right <= left or bottom <= top:  # padding, or outside the image
                continue
            colour = _colour(label if isinstance(label, str | int | float) else None)
            pen.rectangle((left, top, max(left, right - 1), max(top, bottom - 1)), outline=colour, width=2)
            if label is not None:
                text = self._cut(self._name(label), picture.width - 4)
                width = self.font.getlength(text) + 4
                x, y = min(left, picture.width - width), top - 14 if top >= 14 else top
                pen.rectangle((x, y, x + width, y + 13), fill=colour)
                pen.text((x + 2, y - 1), text, fill=_INK, font=self.font)

    def _scaled(self, whole: Image.Image) -> Image.Image:
        scale = self.size / max(whole.size)
        width, height = (max(1, round(side * scale)) for side in whole.size)
        return whole.resize((width, height), Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.LANCZOS)

    def _frames(self, column: str, value: Any) -> list[Image.Image]:
        """One image, or some evenly spaced frames of a clip."""
        frames = [value := self.drawers[column](value) if column in self.drawers else value]
        if np.ndim(value) == 4 and len(value):
            if value.shape[1] not in _CHANNELS and value.shape[3] not in _CHANNELS:  # the channels come before time
                value = np.moveaxis(value, 0, -1)
            frames = value[np.linspace(0, len(value) - 1, min(len(value), _STRIP)).round().astype(int)]
        return [_picture(frame, self.normalizers.get(column)) for frame in frames]

    def _cell(self, row: Row) -> tuple[Image.Image, str]:
        column = self.image_column or ""
        try:
            frames = self._frames(column, row[column])
        except (ValueError, RuntimeError) as error:
            raise ValueError(f'preview: cannot draw the column "{column}": {error}') from None
        whole, picture = frames[0], self._scaled(frames[0])
        boxes, labels = self._boxes(row), self._labels(row)
        if boxes is not None:
            own = boxes[:, 4].tolist() if boxes.shape[1] > 4 else [None] * len(boxes)
            if labels is not None and labels.ndim and labels.size == len(boxes):
                own, labels = labels.ravel().tolist(), None
            self._draw_boxes(picture, _corners(boxes, self.box_format, whole.size), own)
        picture = _strip([picture, *map(self._scaled, frames[1:])])
        return picture, "" if labels is None else self._cut(self._caption(labels), max(self.size, picture.width))

    def draw(self, rows: Iterable[Row], count: int) -> Image.Image:
        cells = [self._cell(row) for _, row in zip(range(count), self._singles(rows))]
        if not cells:
            raise ValueError("preview: the dataset has no rows.")
        widest = max(self.size, *(picture.width for picture, _ in cells))
        across = math.ceil(math.sqrt(len(cells) * self.size / widest))
        tallest = max(picture.height for picture, _ in cells)
        width, height = widest + _GAP, tallest + _GAP + _CAPTION * any(caption for _, caption in cells)
        sheet = Image.new("RGB", (_GAP + across * width, _GAP + -(-len(cells) // across) * height), _PAPER)
        pen = ImageDraw.Draw(sheet)
        for index, (picture, caption) in enumerate(cells):
            x, y = _GAP + index % across * width, _GAP + index // across * height
            top = y + (tallest - picture.height) // 2
            sheet.paste(picture, (x + (widest - picture.width) // 2, top))
            pen.text((x + widest / 2, top + picture.height + 2), caption, fill=_INK, font=self.font, anchor="ma")
        return sheet
