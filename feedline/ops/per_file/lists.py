"""Numbered files, each with the values that come with it: from folders and from tar shards."""

import contextlib
import os
import posixpath
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from feedline.blocks import columns
from feedline.blocks.columns import Column
from feedline.common.hashing import digest_of
from feedline.ops.formats.webdataset import Shards, member_value
from feedline.ops.per_file.opening import open_at, open_stretch
from feedline.storage import File, Location


class Entry(NamedTuple):
    """One file of a list: its name as the list has it, the file itself, which the caller closes, and its values."""

    name: str
    file: BinaryIO
    row: dict[str, Any]


class FileList:
    """What all kinds share. `load` comes first, and may be called again."""

    store = ""  # that of the files
    classes: dict[str, int] | None = None

    def load(self) -> None:
        """Raise `ValueError` or `OSError` if the files cannot be listed."""

    def __len__(self) -> int:
        raise NotImplementedError

    def columns(self) -> list[str]:
        raise NotImplementedError

    def row(self, number: int, names: Sequence[str]) -> dict[str, Any]:
        raise NotImplementedError

    def open(self, number: int, names: Sequence[str]) -> Entry:
        raise NotImplementedError

    def rows(self, numbers: np.ndarray, names: Sequence[str]) -> list[Column] | None:
        """`row` for many files, as columns, or None if that is no quicker."""
        return None

    def classes_of_rows(self, column: str) -> np.ndarray:
        if column not in self.columns():
            raise ValueError(f'PKSampler needs the column "{column}", and the files come with {self.columns()}.')
        return np.array([self.row(number, [column])[column].item() for number in range(len(self))])

    # These are as in `ops.base.Source`.

    def identity(self) -> Any:
        raise NotImplementedError

    def origin(self, number: int) -> str:
        raise NotImplementedError

    def stamp(self, number: int) -> int:
        raise NotImplementedError

    def paths(self) -> list[str]:
        raise NotImplementedError


class Loose(FileList):
    """Files by their paths from `root`, which are kept as one array of bytes. `labels` are the column `label_name`."""

    def __init__(
        self,
        root: Location,
        names: Sequence[str],
        labels: np.ndarray | None = None,
        classes: dict[str, int] | None = None,
        label_name: str = "label",
    ) -> None:
        self.root, self.store, self.classes, self.label_name = root, root.store, classes, label_name
        encoded = list(map(os.fsencode, names))
        self.names, self.ends = np.frombuffer(b"".join(encoded), np.uint8), np.cumsum([0, *map(len, encoded)])
        self.labels = np.zeros(0, np.int32) if labels is None else labels
        self.digest = digest_of([self.names, self.ends, self.labels])

    @classmethod
    def in_folder(cls, root: Location, endings: tuple[str, ...], class_indexing: dict[str, int] | None) -> "Loose":
        """The subfolders are classes, unless all the files lie directly in the folder."""
        names, subfolders = [], dict[str, None]()
        for path, is_folder, _ in root.entries(class_indexing.__contains__) if class_indexing else root.entries():
            if is_folder or "/" in path:
                subfolders[path.partition("/")[0]] = None
            if not is_folder and path.lower().endswith(endings) and ("/" in path or not class_indexing):
                names.append(path)
        if not names:
            among = f" in the subfolders {list(class_indexing)[:8]}" if class_indexing else ""
            raise ValueError(
                f"{root} has no files ending in {', '.join(endings)}{among}. `extensions` picks other files; name tar "
                f"shards or a table as {root / '*.tar'} or {root / 'list.csv'}."
            )
        beside = [name for name in names if "/" not in name]
        if len(beside) == len(names):
            return cls(root, names)
        if beside:
            raise ValueError(
                f"{root / beside[0]} lies beside the subfolders, so it has no class. Move it, name the classes in "
                f"class_indexing, or read the files without labels as {root / ('**/*' + endings[0])}."
            )
        classes = class_indexing or {name: label for label, name in enumerate(subfolders)}
        return cls(root, names, np.array([classes[name.partition("/")[0]] for name in names], np.int32), classes)

    @classmethod
    def of_files(cls, files: Sequence[File]) -> "Loose":
        root = common_folder(files)
        return cls(root, [posixpath.relpath(file.path, root.path) for file in files])

    def __len__(self) -> int:
        return len(self.ends) - 1

    def name(self, number: int) -> str:
        return os.fsdecode(self.names[self.ends[number] : self.ends[number + 1]].tobytes())

    def place(self, number: int) -> Location:
        """Or `ValueError`, for a name that stands for none."""
        return self.root / self.name(number)

    def columns(self) -> list[str]:
        return [self.label_name] if len(self.labels) else []

    def rows(self, numbers: np.ndarray, names: Sequence[str]) -> list[Column]:
        return [self.labels[numbers] for _ in names]

    def row(self, number: int, names: Sequence[str]) -> dict[str, Any]:
        return {name: columns.row(column, 0) for name, column in zip(names, self.rows(np.array([number]), names))}

    def classes_of_rows(self, column: str) -> np.ndarray:
        return self.labels if column == self.label_name and len(self.labels) else super().classes_of_rows(column)

    def open(self, number: int, names: Sequence[str]) -> Entry:
        return Entry(self.name(number), open_at(self.place(number)), self.row(number, names))

    def identity(self) -> Any:
        return self.digest

    def origin(self, number: int) -> str:
        with contextlib.suppress(ValueError):
            return str(self.place(number))
        return ""

    def stamp(self, number: int) -> int:
        with contextlib.suppress(ValueError):
            return file.stamp if (file := self.place(number).file()) else 0
        return 0

    def paths(self) -> list[str]:
        return [] if self.store else [self.root.path]


def common_folder(files: Sequence[File]) -> Location:
    if other := next((file for file in files if file.store != files[0].store), None):
        raise ValueError(f"{files[0]} and {other} are in different stores. Make a dataset of each, and join them.")
    return files[0].parent / posixpath.commonpath([posixpath.dirname(file.path) for file in files])


class Members(FileList):
    """The member of each row of tar shards that has one of some endings. It is read in place, by seeking."""

    def __init__(self, source: Shards, endings: tuple[str, ...], store: str) -> None:
        self.source, self.endings, self.store = source, endings, store

    def load(self) -> None:
        self.source.prepare()

    def __len__(self) -> int:
        return len(self.source)

    def _is_wanted(self, extension: str) -> bool:
        return f".{extension}".endswith(self.endings)

    def columns(self) -> list[str]:
        return [name for name in self.source.first_extensions() if not self._is_wanted(name)]

    def row(self, number: int, names: Sequence[str]) -> dict[str, Any]:
        members, row = self.source.members(number), {}
        for name in names:
            if name not in members:
                raise ValueError(f'the row has no member "{name}", only {list(members)}. Leave it out of columns_list.')
            with open_stretch(*members[name]) as member:
                row[name] = member_value(name, member.read())
        return row

    def open(self, number: int, names: Sequence[str]) -> Entry:
        members, row = self.source.members(number), self.row(number, names)
        if len(found := list(filter(self._is_wanted, members))) != 1:
            raise ValueError(f"expected one member ending in {', '.join(self.endings)}, and it has {list(members)}.")
        return Entry(f"{self.source.key(number)}.{found[0]}", open_stretch(*members[found[0]]), row)

    def identity(self) -> Any:
        return self.source.identity(), self.endings

    def origin(self, number: int) -> str:
        return self.source.origin(number)

    def stamp(self, number: int) -> int:
        return self.source.stamp(number)

    def paths(self) -> list[str]:
        return self.source.paths()
