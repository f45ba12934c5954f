"""Reading sets of MindRecord files. The `.db` files are not needed, and never opened."""

import json
import os
import posixpath
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.blocks.block import PADDING, SOURCE, Block
from feedline.blocks.columns import Column
from feedline.blocks.fields import Field, filled
from feedline.ops.context import Context
from feedline.ops.formats.mindrecord.format import BLOB, RAW, Layout, layout_of, locate_rows, read_header
from feedline.ops.formats.record_source import require_known
from feedline.ops.formats.spans import Advance, SpanSource
from feedline.storage.index import Index
from feedline.storage.paths import File, Paths, find_files, locate
from feedline.storage.requests import concurrently


def whole_set(owner: str, file: File) -> list[File]:
    """The files of the set that one belongs to. The set may have been moved, and renamed if the numbers were kept."""
    try:
        header = read_header(file)
    except ValueError as error:
        raise RuntimeError(f"{owner}: {file}: {error}") from None
    names = [posixpath.basename(name) for name in header["shard_addresses"]]
    if len(names) == 1:
        return [file]
    stem = names[0][: -len(str(len(names) - 1))]
    new_stem = file.name.removesuffix(names[header["shard_id"]][len(stem) :])
    places = [file.parent / (new_stem + name[len(stem) :]) for name in names]
    found = concurrently(lambda place: place.file(), places, 16 if file.store else 1)
    if None in found:
        raise RuntimeError(
            f"{owner}: {file} is one of {len(names)} files, and {places[found.index(None)]} is missing. "
            "To read only some files, or renamed ones, pass a list."
        )
    return [one for one in found if one]


def find_set(owner: str, paths: Paths) -> list[File]:
    """One path stands for its whole set. A list or a glob stands for just those files, a list in its own order."""
    single = isinstance(paths, str | os.PathLike)
    if single and (file := locate(paths).file()):  # type: ignore[arg-type]
        return whole_set(owner, file)
    found = [file for path in ([paths] if single else paths) for file in find_files(owner, path)]  # type: ignore[arg-type,union-attr]
    names = {file.path for file in found}
    return [file for file in found if not (file.path.endswith(".db") and file.path[:-3] in names)]


def _padding(field: Field, given: Any) -> np.ndarray:
    """The value of a padded row. Bytes may be given as an array of uint8."""
    is_bytes = field.type == "bytes" and isinstance(given, np.ndarray) and given.dtype == np.uint8
    return field.value(given.tobytes() if is_bytes else given)


class MindRecords(SpanSource):
    """The files' rows, and then `padded` copies of `sample`. `name` is the public class that messages name."""

    shards = 1  # among which the padding must divide the rows evenly

    def __init__(
        self,
        files: Sequence[File],
        wanted: Sequence[str],
        sample: dict[str, Any] | None = None,
        padded: int = 0,
        name: str = "MindDataset",
    ) -> None:
        self.name = name
        super().__init__(files, wanted)
        self.sample, self.padded = dict(sample or {}), padded
        self._layout: list[Layout] = []

    @property
    def layout(self) -> Layout:
        return self._layout[0]

    def scan(self, file: File, advance: Advance) -> Index:
        header = read_header(file)
        layout = json.dumps([layout_of(header).schema(), header["version"]])
        return {"spans": locate_rows(file, header, advance), "layout": np.array(layout.encode())}

    def check(self) -> None:
        files, layouts = self.catalog.files, [index["layout"].item().decode() for index in self.catalog.indexes]
        for file, layout in zip(files, layouts):
            if layout != layouts[0]:
                raise ValueError(f"{file} has the schema and version {layout}, but {files[0]} has {layouts[0]}.")
        self._layout[:] = [Layout(*json.loads(layouts[0]))]
        require_known(self.wanted, list(self.layout.fields), "columns_list", "the files have")
        self.fields.update({name: self.layout.fields[name] for name in self.wanted or self.layout.fields})
        self.sample.update(
            {name: _padding(self.fields[name], self.sample[name]) for name in self.fields if self.sample}
        )
        if self.padded and len(self) % self.shards:
            raise ValueError(
                f"{self.stored} rows and num_padded={self.padded} do not divide by {self.shards}. "
                f"num_padded={-self.stored % self.shards} would."
            )

    def labels(self, column: str) -> np.ndarray:
        """The classes may be in any field of the files, and not only among the wanted ones."""
        return SpanSource.labels(self.replace(fields=self.layout.fields), column)

    @property
    def stored(self) -> int:
        return super().__len__()

    def __len__(self) -> int:
        return self.stored + self.padded

    def identity(self) -> Any:
        return (
            super().identity(),
            self.padded,
            {name: value.tolist() for name, value in self.sample.items() if name in self.fields},
        )

    def files(self) -> np.ndarray:
        return np.append(super().files(), self.padded) if self.padded else super().files()

    def origin(self, record: int) -> str:
        return super().origin(record) if record < self.stored else "padded_sample"

    def stamp(self, record: int) -> int:
        return super().stamp(record) if record < self.stored else 0

    def read(self, block: Block, records: np.ndarray, context: Context) -> Block:
        if self.padded:
            block = Block({}, block.tags.copy())
            block.tags[records >= self.stored, SOURCE] |= np.uint64(PADDING)
        return super().read(block, records, context)

    def read_columns(self, records: np.ndarray, names: Sequence[str]) -> list[Column]:
        if not (real := records < self.stored).all():
            some: list[Column] = self.read_columns(records[real], names) if real.any() else [[] for _ in names]
            return [filled(column, real, self.sample[name]) for name, column in zip(names, some)]
        found: dict[str, Column] = {}
        if scalars := [name for name in names if name in self.layout.scalars]:
            found |= self.layout.read_scalars(*self.fetch(records, RAW), scalars)
        if len(scalars) < len(names):
            found |= self.layout.read_blobs(*self.fetch(records, BLOB), names)
        return [found[name] for name in names]
