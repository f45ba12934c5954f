"""Sources of rows that are in memory or made up."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.blocks import columns, values
from feedline.blocks.columns import Column
from feedline.blocks.keys import derive
from feedline.common.checks import as_dtype
from feedline.common.hashing import array_digest
from feedline.ops.base import RunsIn, Source

_PROBES = 256


def as_column(data: Any) -> Column:
    """Data sliced along its first axis. A numeric array is used as it is, without a copy."""
    if isinstance(data, np.ndarray) and data.dtype.kind in "biufc" and data.dtype.isnative:
        return np.asarray(data) if type(data) is not np.memmap else data
    with contextlib.suppress(TypeError, ValueError):
        if isinstance(whole := values.as_value(data), np.ndarray):
            return whole
    return [values.as_value(item) for item in data]  # rows of different shapes, or dicts


class Arrays(Source):
    """Columns in memory."""

    runs_in = RunsIn.NEAR_DATA
    drops_gil = True

    def __init__(self, name: str, data: dict[str, Column]) -> None:
        self.name, self.data = name, data

    def __len__(self) -> int:
        return len(next(iter(self.data.values())))

    def columns(self) -> list[str]:
        return list(self.data)

    def identity(self) -> Any:
        """The size, and a digest of evenly spaced rows: reading them all would make resuming slow."""
        probes = np.linspace(0, len(self) - 1, min(len(self), _PROBES)).astype(np.int64)
        rows = [columns.rows(columns.take(column, probes)) for column in self.data.values()]
        arrays = [values.shown(v.flat[:_PROBES]) for row in rows for v in row if isinstance(v, np.ndarray)]
        return self.columns(), len(self), array_digest(np.frombuffer(b"".join(a.tobytes() for a in arrays), np.uint8))

    def stamp(self, record: int) -> int:
        return values.checksum([columns.row(column, record) for column in self.data.values()])

    def data_stamps(self, most: int | None) -> list[int]:
        step = max(1, len(self) // most) if most else 1
        return [
            values.checksum(column[::step] if isinstance(column, list) else [column[::step]])
            for column in self.data.values()
        ]

    def read_block(self, records: np.ndarray) -> Sequence[Column]:
        return [columns.take(column, records) for column in self.data.values()]

    def labels(self, column: str) -> np.ndarray:
        found = columns.dense(self.data[column]) if column in self.data else None
        if found is None or found.size != len(self):
            raise ValueError(f'PKSampler needs a column "{column}" with one value per row.')
        return found.reshape(-1)


class Made(Source):
    """Rows of random values, the same in every epoch."""

    def __init__(self, name: str, count: int, seed: int, specs: list[dict[str, Any]]) -> None:
        self.name, self.count, self.seed, self.specs = name, count, seed, specs
        self.cost = 1e-5 + 1e-9 * sum(abs(math.prod(spec.get("shape", [1]))) for spec in specs)

    def __len__(self) -> int:
        return self.count

    def columns(self) -> list[str]:
        return [spec["name"] for spec in self.specs]

    def identity(self) -> Any:
        return self.count, self.seed, self.specs

    def read_row(self, record: int) -> Sequence[Any]:
        rng = np.random.Generator(np.random.PCG64(derive(self.seed, record)))
        return [_random_value(rng, spec) for spec in self.specs]


def _random_value(rng: np.random.Generator, spec: dict[str, Any]) -> np.ndarray:
    shape = tuple(int(rng.integers(1, 33)) if size < 0 else size for size in spec.get("shape", [-1]))
    dtype, count = as_dtype("RandomDataset", spec["type"]), math.prod(shape)
    if dtype.kind in "iu":
        return np.frombuffer(rng.bytes(count * dtype.itemsize), dtype).reshape(shape)
    if dtype.kind in "US":
        return values.as_value(rng.integers(0, 10**8, shape).astype(dtype.kind))
    return np.asarray(rng.random(shape) < 0.5 if dtype.kind == "b" else rng.random(shape), dtype)


class FakeImages(Made):
    def __init__(self, count: int, shape: Sequence[int], classes: int, seed: int) -> None:
        super().__init__("FakeImageDataset", count, seed, [{"name": "image", "type": "uint8", "shape": list(shape)}])
        self.classes = classes

    def columns(self) -> list[str]:
        return ["image", "label"]

    def identity(self) -> Any:
        return super().identity(), self.classes

    def _label(self, record: int) -> int:
        return derive(self.seed, record, 1) % self.classes

    def read_row(self, record: int) -> Sequence[Any]:
        return [*super().read_row(record), np.array(self._label(record), np.uint32)]

    def labels(self, column: str) -> np.ndarray:
        if column != "label":
            raise ValueError(f'the classes of {self.name} are in the column "label", not "{column}".')
        return np.array([self._label(record) for record in range(self.count)])
