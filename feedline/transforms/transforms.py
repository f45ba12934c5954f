"""Transforms of any column, under MindSpore's longer import path."""

from feedline.ops.transforms.general.compose import Compose, RandomApply, RandomChoice, RandomOrder
from feedline.ops.transforms.general.elements import Fill, Mask, OneHot, Relational, TypeCast
from feedline.ops.transforms.general.shapes import Concatenate, Duplicate, PadEnd, Slice, Unique

__all__ = [
    "Compose",
    "Concatenate",
    "Duplicate",
    "Fill",
    "Mask",
    "OneHot",
    "PadEnd",
    "RandomApply",
    "RandomChoice",
    "RandomOrder",
    "Relational",
    "Slice",
    "TypeCast",
    "Unique",
]
