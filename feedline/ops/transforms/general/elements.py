"""Transforms that turn each element into something else."""

import enum
from typing import Any, ClassVar

import numpy as np

from feedline.blocks import values
from feedline.common.checks import Positive, Probability, as_dtype
from feedline.ops.transform import op
from feedline.ops.transforms.general.columnar import (
    Scalar,
    Stacked,
    described,
    filled,
    numeric_name,
    require_same_family,
)


@op
class TypeCast(Stacked):
    """Convert to `data_type`: a NumPy or MindSpore dtype, or its name. Floats become integers by truncation.

    >>> TypeCast(np.int32)([1.7, -1.7])
    array([ 1, -1], dtype=int32)
    """

    data_type: Any

    example: ClassVar[dict[str, Any]] = {"data_type": "float32"}

    def validate(self) -> None:
        to_text = as_dtype(self.name, self.data_type).kind == "U"
        self.data_type = "str" if to_text else numeric_name(self.name, self.data_type)

    def stacked(self, rows: np.ndarray) -> np.ndarray:
        if values.is_text(rows):
            if (values.kind(rows), self.data_type) == ("string", "str"):
                return rows
            raise ValueError(f"cannot cast {values.kind(rows)} to {self.data_type}. text.ToNumber parses numbers.")
        cast = rows.astype(self.data_type, copy=False)
        return values.as_value(cast) if self.data_type == "str" else cast


@op
class OneHot(Stacked):
    """Turn a label into a vector of `num_classes` values, or several labels into a matrix.

    Axes of size 1 are dropped first. A negative label is in no class. The result has the label's dtype; with a
    `smoothing_rate`, which is spread evenly over all classes, it is float64.

    >>> OneHot(3)(1).tolist()
    [0, 1, 0]
    >>> OneHot(2, smoothing_rate=0.5)([0, 1]).tolist()
    [[0.75, 0.25], [0.25, 0.75]]
    """

    num_classes: Positive
    smoothing_rate: Probability = 0.0

    sample = "label"
    example: ClassVar[dict[str, Any]] = {"num_classes": 4, "smoothing_rate": 0.1}

    def stacked(self, rows: np.ndarray) -> np.ndarray:
        shape = [size for size in rows.shape[1:] if size != 1]
        if rows.dtype.kind not in "iu" or len(shape) > 1:
            raise ValueError(f"expected an integer label or a vector of them, got {described(rows)}.")
        labels = rows.reshape(-1)
        if labels.size and labels.max() >= self.num_classes:
            raise ValueError(f"the label {labels.max()} is not below num_classes, {self.num_classes}.")
        share = self.smoothing_rate / self.num_classes
        hot = np.full((labels.size, self.num_classes), share, np.float64 if share else rows.dtype)
        classed = np.flatnonzero(labels >= 0)
        hot[classed, labels[classed]] = 1 - self.smoothing_rate + share
        return hot.reshape(len(rows), *shape, self.num_classes)


@op
class Fill(Stacked):
    """Replace every element by `fill_value`, keeping the shape and the type.

    >>> Fill(3)([1.5, 2.5]).tolist()
    [3.0, 3.0]
    """

    fill_value: Scalar

    example: ClassVar[dict[str, Any]] = {"fill_value": 3}

    def stacked(self, rows: np.ndarray) -> np.ndarray:
        return filled(rows.shape, "fill_value", self.fill_value, rows)


class Relational(enum.IntEnum):
    """The comparisons of `Mask`."""

    EQ = 0
    NE = 1
    GT = 2
    GE = 3
    LT = 4
    LE = 5


_COMPARISONS = (np.equal, np.not_equal, np.greater, np.greater_equal, np.less, np.less_equal)


@op
class Mask(Stacked):
    """Compare every element with `constant`, and give the answers as `dtype`.

    >>> Mask(Relational.NE, 0, np.int32)([5, 9, 0]).tolist()
    [1, 1, 0]
    """

    operator: Relational
    constant: Scalar
    dtype: Any = "bool"

    example: ClassVar[dict[str, Any]] = {"operator": Relational.GT, "constant": 2}

    def validate(self) -> None:
        self.dtype = numeric_name(self.name, self.dtype)

    def stacked(self, rows: np.ndarray) -> np.ndarray:
        require_same_family("constant", self.constant, rows)
        constant = values.text(self.constant) if values.is_text(rows) else self.constant
        return _COMPARISONS[self.operator](rows, constant).astype(self.dtype, copy=False)
