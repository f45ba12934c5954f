"""The edits of a batch of images as PyTorch ops, which run alike on CUDA, on other accelerators and on the CPU.

The images lie in one float32 canvas of (rows, height, width, 3), each in its top left corner. Every row has steps of
its own, so each round takes the rows whose next step is of one kind. Values are rounded to levels after each step, as
on the host. No op adds floats in an order that may vary, so the same batch always gets the same pixels.
"""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.ops.tail import TorchDevice
from feedline.ops.transforms.vision.edit import Kind
from feedline.ops.transforms.vision.separable import Axis, Separable

_MOST_GATHERED = 1 << 26  # pixels of the sources that are laid side by side at once


class DeviceStep(NamedTuple):
    """`Kind.SCALE` has a `Separable`, `Kind.TABLE` has uint8 levels of shape (256, 3), and the others a number."""

    kind: Kind
    value: Any


def _levels(images: Any) -> Any:
    return images.round_().clamp_(0, 255)


def _luma(images: Any) -> Any:
    return (images[..., :1] * 0.299 + images[..., 1:2] * 0.587 + images[..., 2:] * 0.114).round_()


def _sums(images: Any, axes: Sequence[Axis], dimension: int, device: TorchDevice) -> tuple[Any, Any]:
    """The weighted sums along dimension 1 or 2, and the sums of their weights."""
    count, taps = max(len(axis.places) for axis in axes), max(axis.places.shape[1] for axis in axes)
    places, weights = np.zeros((taps, len(axes), count), np.int64), np.zeros((taps, len(axes), count), np.float32)
    for index, axis in enumerate(axes):
        own = slice(axis.places.shape[1]), index, slice(len(axis.places))
        places[own], weights[own] = axis.places.T, axis.weights.T
    along = (len(axes), count, 1, 1) if dimension == 1 else (len(axes), 1, count, 1)
    shape = [count if at == dimension else side for at, side in enumerate(images.shape)]
    at, shares = device.send(places.reshape(taps, *along)), device.send(weights.reshape(taps, *along))
    sums = images.gather(dimension, at[0].expand(shape)) * shares[0]
    for tap in range(1, taps):
        sums.addcmul_(images.gather(dimension, at[tap].expand(shape)), shares[tap])
    return sums, weights.sum(axis=0).reshape(along)


def _separable(images: Any, steps: Sequence[Separable], device: TorchDevice) -> Any:
    images, down = _sums(images, [step.rows for step in steps], 1, device)
    images, across = _sums(images, [step.columns for step in steps], 2, device)
    if any(step.fill and any(step.fill) for step in steps):
        fills = np.array([step.fill or (0, 0, 0) for step in steps], np.float32)[:, None, None]
        images.addcmul_(1 - device.send(down) * device.send(across), device.send(fills))
    return _levels(images)


def _turned(images: Any, turns: Any, device: TorchDevice) -> Any:
    """The hue is held as a multiple of the chroma, six chromas to a full turn, as in the host's kernel."""
    torch = device.torch
    red, green, blue = images[..., :1], images[..., 1:2], images[..., 2:]
    most = images.amax(-1, True)
    chroma = most - images.amin(-1, True)
    by_others = torch.where(most == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    starts = device.constant("hues", np.array([5, 3, 1], np.float32))
    hues = torch.where(most == red, green - blue, by_others) + chroma * (6 * turns + starts)
    hues = hues.remainder((6 * chroma).clamp_(min=1))
    return most - torch.minimum(torch.minimum(hues, 4 * chroma - hues), chroma).clamp_(min=0)


def _recoloured(images: Any, kind: Kind, values: list[Any], sizes: np.ndarray, device: TorchDevice) -> Any:
    if kind == Kind.GREY:
        return _luma(images).expand(images.shape)
    if kind == Kind.TABLE:
        tables = device.send(np.array(values, np.float32))
        return tables.gather(1, images.reshape(len(values), -1, 3).long()).view(images.shape)
    amounts = device.send(np.array(values, np.float32)[:, None, None, None])
    if kind == Kind.HUE:
        return _levels(_turned(images, amounts, device))
    if kind == Kind.BRIGHTNESS:
        return _levels(images * amounts)
    grey = _luma(images)
    if kind == Kind.CONTRAST:  # whole numbers add up alike in any order
        down, across = (np.arange(side) < sizes[:, axis, None] for axis, side in enumerate(images.shape[1:3]))
        inside = device.send(down[:, :, None, None]) & device.send(across[:, None, :, None])
        counts = device.send(sizes.prod(axis=1).astype(np.float32)[:, None, None, None])
        grey = (grey.long() * inside).sum((1, 2), keepdim=True) / counts
    return _levels(grey + (images - grey) * amounts)


def _placed(canvas: Any, rows: list[int], images: Any, device: TorchDevice) -> Any:
    """The canvas with some rows replaced. It grows to hold them."""
    count, height, width, _ = canvas.shape
    if len(rows) == count:
        return images.contiguous()
    pad = device.torch.nn.functional.pad
    size = max(height, images.shape[1]), max(width, images.shape[2])
    canvas, images = (
        part if part.shape[1:3] == size else pad(part, (0, 0, 0, size[1] - part.shape[2], 0, size[0] - part.shape[1]))
        for part in (canvas, images)
    )
    return canvas.index_copy_(0, device.send(np.array(rows)), images)


def _first_round(sources: Sequence[Any], steps: Sequence[Separable], device: TorchDevice) -> Any:
    """Sources of about one size are worked on together, so that one large image does not pad all the others."""
    groups = collections.defaultdict(list)
    for row, source in enumerate(sources):
        groups[tuple(1 << max(side - 1, 511).bit_length() for side in source.shape[:2])].append(row)
    canvas = device.zeros((len(sources), 0, 0, 3), device.torch.float32)
    for (most_height, most_width), members in groups.items():
        count = max(1, _MOST_GATHERED // (most_height * most_width))
        for rows in (members[start : start + count] for start in range(0, len(members), count)):
            height, width = (max(sources[row].shape[axis] for row in rows) for axis in (0, 1))
            gathered = device.zeros((len(rows), height, width, 3), device.torch.uint8)
            for index, row in enumerate(rows):
                gathered[index, : sources[row].shape[0], : sources[row].shape[1]].copy_(sources[row])
            canvas = _placed(canvas, rows, _separable(gathered, [steps[row] for row in rows], device), device)
    return canvas


def edited_on_device(sources: Sequence[Any], programs: Sequence[Sequence[DeviceStep]], device: TorchDevice) -> Any:
    """uint8 images of one size, from tensors of (height, width, 3) and steps that each begin with a `Separable`."""
    firsts = [program[0].value for program in programs]
    canvas, sizes = _first_round(sources, firsts, device), np.array([first.size for first in firsts])
    left = {row: collections.deque(program[1:]) for row, program in enumerate(programs) if len(program) > 1}
    while left:
        longest = max(left.values(), key=len)  # the row with most to do sets the number of rounds
        kind = longest[0].kind
        rows = [row for row, steps in left.items() if steps[0].kind == kind]
        values = [left[row].popleft().value for row in rows]
        left = {row: steps for row, steps in left.items() if steps}
        images = canvas if len(rows) == len(programs) else canvas.index_select(0, device.send(np.array(rows)))
        if kind == Kind.SCALE:
            images, sizes[rows] = _separable(images, values, device), [step.size for step in values]
        else:
            images = _recoloured(images, kind, values, sizes[rows], device)
        canvas = _placed(canvas, rows, images, device)
    return canvas[:, : sizes[0, 0], : sizes[0, 1]].to(device.torch.uint8)
