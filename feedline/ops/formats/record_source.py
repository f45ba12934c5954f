"""What the sources of record files share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.blocks import columns
from feedline.blocks.columns import Column
from feedline.ops.formats.file_source import FileSource
from feedline.storage.paths import File

ROW = "__row__"  # in `columns_list`, the whole row as one dict of Python values
PythonColumns = bool | list[str]  # which columns are `Plain` values: all, none or those named

_LABELS_AT_ONCE = 1024


class RecordSource(FileSource):
    """Implement `read_columns`, and in `check` fill `fields`, which all copies of a source share."""

    cost = 3e-6

    def __init__(self, files: Sequence[File], wanted: Sequence[str]) -> None:
        super().__init__(files)
        self.wanted = list(wanted)
        self.fields: dict[str, Any] = {}
        self._labels: dict[str, np.ndarray] = {}

    def read_columns(self, records: np.ndarray, names: Sequence[str]) -> list[Column]:
        raise NotImplementedError

    def columns(self) -> list[str]:
        return list(self.fields)

    def identity(self) -> Any:
        chunked = self.chunks(0) is not None
        return super().identity(), self.fields, chunked and self.window

    def read_block(self, records: np.ndarray) -> Sequence[Column]:
        return self.read_columns(records, self.columns())

    def labels(self, column: str) -> np.ndarray:
        if column not in self.fields:
            raise ValueError(f'PKSampler needs the column "{column}", and the columns are {self.columns()}.')
        if column not in self._labels:
            parts = []
            for start in range(0, len(self), _LABELS_AT_ONCE):
                records = np.arange(start, min(start + _LABELS_AT_ONCE, len(self)))
                part = columns.dense(self.read_columns(records, [column])[0])
                if part is None or part.size != len(records):
                    raise ValueError(f'PKSampler needs one value per row in the column "{column}".')
                parts.append(part.reshape(-1))
            self._labels[column] = np.concatenate(parts) if parts else np.arange(0)
        return self._labels[column]


def require_known(wanted: Sequence[str], known: Sequence[str], argument: str, holder: str) -> None:
    """Raise `ValueError` for a wanted column that is unknown. `holder` is a phrase such as "the files have"."""
    for name in wanted:
        if name not in known:
            raise ValueError(f'{argument} names "{name}", but {holder} only {list(known)}.')
