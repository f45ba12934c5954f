"""`imshow_det_bbox`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedline.common.checks import PathLike

_Colour = tuple[int, int, int]


def _require(holds: bool, wanted: str) -> None:
    if not holds:
        raise AssertionError(f"imshow_det_bbox: {wanted}.")


def _has_rank(array: Any, rank: int) -> bool:
    return isinstance(array, np.ndarray) and array.ndim == rank


def imshow_det_bbox(
    image: np.ndarray,
    bboxes: np.ndarray,
    labels: np.ndarray,
    segm: np.ndarray | None = None,
    class_names: Sequence[str] | Mapping[int, str] | None = None,
    score_threshold: float = 0,
    bbox_color: _Colour = (0, 255, 0),
    text_color: _Colour = (203, 192, 255),
    mask_color: _Colour = (128, 0, 128),
    thickness: int = 2,
    font_size: float = 0.8,
    show: bool = True,
    win_name: str = "win",
    wait_time: int = 2000,
    out_file: PathLike | None = None,
) -> np.ndarray:
    """Draw boxes (x, y, width, height and perhaps a score), their labels and masks on an RGB image, HWC or CHW.

    The colours and the array that it returns are BGR. `show` opens Pillow's viewer, which stays until you close it, so
    `wait_time` has nothing to do. See also `Dataset.preview`.
    """
    from PIL import Image, ImageDraw, ImageFont

    _require(_has_rank(image, 3) and 3 in image.shape[::2], "image must have the shape (H, W, 3) or (3, H, W)")
    _require(_has_rank(bboxes, 2) and bboxes.shape[1] in (4, 5), "bboxes must have the shape (N, 4) or (N, 5)")
    _require(_has_rank(labels, 2) and labels.shape == (len(bboxes), 1), "labels must have the shape (N, 1)")
    _require(segm is None or _has_rank(segm, 3), "segm must have the shape (M, H, W)")
    _require(isinstance(class_names, list | tuple | dict | None), "class_names must be a list, a tuple or a dict")
    colours = bbox_color, text_color, mask_color
    _require(all(isinstance(one, tuple) and len(one) == 3 for one in colours), "colours must be (B, G, R) tuples")

    pixels = (image if image.shape[2] == 3 else image.transpose(1, 2, 0)).clip(0, 255).astype(np.uint8)
    if segm is not None:
        masked = segm.any(axis=0)
        pixels[masked] = (pixels[masked] + np.array(mask_color[::-1])) // 2
    picture = Image.fromarray(pixels)
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(24 * font_size)
    names = class_names if isinstance(class_names, Mapping) else dict(enumerate(class_names or ()))
    for (x, y, width, height, *score), (label,) in zip(bboxes.tolist(), labels.tolist()):
        if all(one >= score_threshold for one in score):
            pen.rectangle((x, y, x + width, y + height), outline=bbox_color[::-1], width=thickness)
            caption = " ".join([str(names.get(int(label), int(label))), *(f"{one:.2f}" for one in score)])
            pen.text((x + thickness + 1, y + thickness), caption, text_color[::-1], font)
    if out_file:
        picture.save(out_file)
    if show:
        picture.show(win_name)
    return np.array(picture)[..., ::-1].copy()
