from collections.abc import Sequence
from typing import Any

import numpy as np

def set_simd(level: int) -> int:
    """Use at most portable code (0), AVX2 (1) or AVX-512 (2). Returns the level that was in use."""

def jpeg_size(data: np.ndarray) -> tuple[int, int] | None: ...
def is_plain_jpeg(data: np.ndarray) -> bool: ...
def taps(size: int, to_size: int, interpolation: int, shrinking: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each output of a resize along one axis, the source positions and their weights."""

def edit(
    jobs: list[tuple[np.ndarray, list[tuple[Sequence[tuple[Any, ...]], np.ndarray]]]],
    index: np.ndarray | None = None,
    timed: bool = False,
) -> tuple[list[int], list[float], float, float]:
    """A job is a uint8 image or a JPEG file, with the codes of the edits and the output of each image to make of it.

    Returns the numbers of the files that are damaged or unusual. If `timed`, it also returns when each job ended, in
    seconds from the start, and the CPU seconds of resizing and of the other edits.
    """

def edited(image: np.ndarray, code: tuple[Any, ...]) -> np.ndarray:
    """A new array: a uint8 image after one edit."""

def to_grey(image: np.ndarray, out: np.ndarray) -> None: ...
def reorder(image: np.ndarray, order: Sequence[int], out: np.ndarray) -> None: ...
def rescale(image: np.ndarray, factor: float, shift: float, out: np.ndarray) -> None: ...
def to_planes(image: np.ndarray, out: np.ndarray) -> None: ...
def normalize(image: np.ndarray, mean: np.ndarray, std: np.ndarray, planes: bool, out: np.ndarray) -> None: ...
def expand(
    images: list[np.ndarray], tables: np.ndarray, formulas: np.ndarray | None, planes: bool, out: np.ndarray
) -> bool:
    """Look each uint8 image up in a table for each channel, and write the results one after the other.

    `formulas` may have a `Formula` of image/kernels.h for each channel. Returns whether they served for the tables.
    """

def combine(a: np.ndarray, weight_a: float, b: np.ndarray, weight_b: float, offset: float, out: np.ndarray) -> None: ...
def warp(image: np.ndarray, matrix: np.ndarray, taps: int, fill: np.ndarray, out: np.ndarray) -> None: ...
def resample(
    image: np.ndarray,
    rows: np.ndarray,
    row_weights: np.ndarray,
    columns: np.ndarray,
    column_weights: np.ndarray,
    out: np.ndarray,
) -> None: ...
