"""The op of `ImageTableDataset`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.blocks import values
from feedline.blocks.columns import Column
from feedline.ops.formats.image_files import ImageFiles
from feedline.ops.maps import require_distinct
from feedline.ops.per_file.tables import Table
from feedline.ops.transforms.vision.decode import LARGEST_FILE
from feedline.storage import read_files


class ImageTable(ImageFiles):
    """It reads each file whole, in one call, and the table's other columns a block at a time."""

    name = "ImageTableDataset"

    def __init__(self, table: Table, with_path: bool) -> None:
        super().__init__(table.root, None)
        self.table, self.with_path = table, with_path

    def load(self) -> None:
        require_distinct(self, self.columns())

    def __len__(self) -> int:
        return len(self.table)

    def columns(self) -> list[str]:
        return ["image", *self.table.columns(), *["path"] * self.with_path]

    def identity(self) -> Any:
        return self.table.identity(), self.columns()

    def origin(self, record: int) -> str:
        return self.table.origin(record)

    def stamp(self, record: int) -> int:
        return self.table.stamp(record)

    def paths(self) -> list[str]:
        return self.table.paths()

    def labels(self, column: str) -> np.ndarray:
        return self.table.classes_of_rows(column)

    def read_block(self, records: np.ndarray) -> Sequence[Column]:
        numbers = records.tolist()
        images = read_files(list(map(self.table.place, numbers)), LARGEST_FILE)
        names = [values.text(list(map(self.table.name, numbers)))] if self.with_path else []
        return [images, *self.table.rows(records, self.table.columns()), *names]
