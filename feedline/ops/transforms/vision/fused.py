"""Kernel fusion: a decode and the crops, resize and mirrors after it as one call, with the same pixels."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.blocks import columns, memory
from feedline.blocks.columns import Column
from feedline.blocks.keys import Rng
from feedline.common.errors import Blame
from feedline.native import _image
from feedline.ops import meter
from feedline.ops.steps import FUSION_RULES, Step
from feedline.ops.transforms.vision.decode import Decode, as_pil, encoded
from feedline.ops.transforms.vision.image import MOST_PIXELS, ImageOp, Inter, rows_contiguous
from feedline.ops.transforms.vision.moves import Cut, Geometric, Mirror, Move, Scale, Shape
from feedline.ops.transforms.vision.trailing import NormalizeToPlanes, normalizing_at


class _Frame:
    """Moves folded into: a crop, a resize of it, a window of that, and a mirror."""

    def __init__(self, height: int, width: int) -> None:
        self.crop = self.window = Cut(0, 0, height, width)
        self.scale: Scale | None = None
        self.mirror = False
        self.rest: list[Move] = []  # left to Pillow

    def add(self, move: Move) -> bool:
        """Returns False for a move that does not fold."""
        window = self.window
        if isinstance(move, Mirror):
            self.mirror = not self.mirror
            return True
        if isinstance(move, Cut):
            left = window.width - move.left - move.width if self.mirror else move.left
            self.window = Cut(window.top + move.top, window.left + left, move.height, move.width)
            return move.inside(window.height, window.width)
        folds = self.scale is None and not self.mirror and move.inter == Inter.BILINEAR
        self.crop, self.scale, self.window = window, move, Cut(0, 0, move.height, move.width)
        return folds and move.height * move.width <= MOST_PIXELS


class Fused(ImageOp):
    """Geometric transforms, each with its number for draws, after a decode or on uint8 arrays.

    A row that the kernel cannot take goes through the plain transforms, which also name any failure. It does not
    count as random itself, so it gets each row's own key, and derives its members' draws from that.
    """

    def __init__(self, decode: Decode | None, members: Sequence[tuple[Geometric, int]]) -> None:
        self.decode, self.members = decode, list(members)
        self.pil = decode is not None and decode.to_pil
        self.plain: list[tuple[ImageOp, int]] = [(decode, 0), *members] if decode else [*members]

    @property
    def name(self) -> str:
        return "fused[" + "+".join(transform.name for transform, _ in self.plain) + "]"

    def unfused(self) -> Sequence[ImageOp]:
        return [transform for transform, _ in self.plain]

    def _frame(self, height: int, width: int, row: int) -> _Frame | None:
        frame, shape = _Frame(height, width), Shape(height, width, self.pil)
        for transform, draw in self.members:
            for move in transform.moves(shape, Rng(row, draw)):
                shape = shape if isinstance(move, Mirror) else Shape(move.height, move.width, self.pil)
                # Pillow picks the order of its two passes by version and shape, so only it gives its exact result.
                if frame.rest or (self.pil and isinstance(move, Scale)):
                    frame.rest.append(move)
                elif not frame.add(move):
                    return None
        return frame

    def _planned(self, value: Any, row: int) -> tuple[Any, _Frame] | None:
        """The kernel's input and what to make of it, or None if the kernel cannot take this row."""
        try:
            if self.decode is not None:
                size = self.decode.native_size(value := encoded(value))
            else:
                fits = isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim == 3 and value.size
                size = value.shape[:2] if fits else None
            return None if size is None or (frame := self._frame(size[0], size[1], row)) is None else (value, frame)
        except ValueError:
            return None

    def _shape(self, value: np.ndarray, frame: _Frame) -> tuple[int, int, int]:
        return frame.window.height, frame.window.width, 3 if self.decode else value.shape[2]

    def _run_kernel(self, value: np.ndarray, frame: _Frame, out: np.ndarray) -> bool:
        """Returns False for a row that it refuses after all, such as a damaged file."""
        crop = frame.crop
        scale = frame.scale or Scale(crop.height, crop.width)
        arguments = scale[:2], frame.window[:2], frame.mirror, scale.antialias
        try:
            if self.decode is None:
                part = value[crop.top : crop.top + crop.height, crop.left : crop.left + crop.width]
                _image.resize(rows_contiguous(part), *arguments, out)
                return True
            phases = meter.phases()
            resizing = _image.decode_resize(value, crop, *arguments, out, phases is not None)
        except ValueError:
            return False
        if phases is not None and resizing:
            phases["resize"] = phases.get("resize", 0.0) + resizing
        return resizing is not None

    def apply_block(self, working: Sequence[Column], row_keys: np.ndarray) -> Sequence[Column] | None:
        """The same pixels, in one array that needs no stacking.

        All the draws come first: between two calls of the kernel, Python would find the CPU's caches cold.
        """
        if len(working) > 1 or self.pil:
            return None
        rows = list(zip(columns.rows(working[0]), row_keys.tolist()))
        plans, shapes = [], set()
        for row in rows:
            plans.append(plan := self._planned(*row))
            shapes |= {self._shape(*plan)} if plan else set()
            if len(shapes) > 1:
                return None
        if not shapes:
            return None
        made = memory.empty((len(rows), *shapes.pop()), np.uint8)
        for (value, key), plan, out in zip(rows, plans, made):
            if plan is None or not self._run_kernel(*plan, out):
                image = self._apply_plain([value], key)
                if not isinstance(image, np.ndarray) or (image.shape, image.dtype) != (out.shape, out.dtype):
                    return None
                out[...] = image
            meter.row_done()
        return [made]

    def apply(self, *args: Any) -> Any:
        *values, rng = args
        plan = self._planned(values[0], rng.row) if len(values) == 1 else None
        if plan is None or not self._run_kernel(*plan, out := np.empty(self._shape(*plan), np.uint8)):
            return self._apply_plain(values, rng.row)
        if not self.pil:
            return out
        with contextlib.suppress(ValueError):
            return functools.reduce(lambda image, move: move(image), plan[1].rest, as_pil(out))
        return self._apply_plain(values, rng.row)

    def _apply_plain(self, values: list[Any], row: int) -> Any:
        for transform, draw in self.plain:
            try:
                result = transform.apply(*values, Rng(row, draw))
            except Exception as error:
                raise Blame(transform.name) from error
            values = list(result) if isinstance(result, tuple) else [result]
        return result


def _run_of(steps: Sequence[Step]) -> list[tuple[Geometric, int]]:
    """The leading geometric steps that fold: at most one bilinear resize, with no mirror before it."""
    run: list[tuple[Geometric, int]] = []
    for transform, draw in steps:
        if not isinstance(transform, Geometric) or not transform.folds or len(transform.flattened()) > 1:
            break
        late = any(earlier.scales or earlier.mirrors for earlier, _ in run)
        if transform.scales and (late or getattr(transform, "interpolation", Inter.BILINEAR) != Inter.BILINEAR):
            break
        run.append((transform, draw))
    return run


def _fuse(steps: Sequence[Step]) -> list[Step]:
    fused, at = [], 0
    while at < len(steps):
        first = steps[at].transform
        decode = first if type(first) is Decode else None
        run = _run_of(steps[at + bool(decode) :])
        pixels = normalizing_at([step.transform for step in steps[at : at + 2]])
        if run and (decode or (len(run) > 1 and any(transform.scales for transform, _ in run))):
            fused.append(Step(Fused(decode, run)))
            at += len(run) + bool(decode)
        elif pixels is not None and pixels.planes:
            fused.append(Step(NormalizeToPlanes(pixels)))
            at += 2
        else:
            fused.append(steps[at])
            at += 1
    return fused


FUSION_RULES.append(_fuse)
