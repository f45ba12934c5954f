"""Helpers for sources of your own."""

from feedline.api.drawing import imshow_det_bbox
from feedline.api.line_reader import LineReader

__all__ = ["LineReader", "imshow_det_bbox"]
