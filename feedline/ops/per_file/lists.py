"""Numbered files, each with the values that come with it: from folders, from a table of paths, or from tar shards."""

import os
import posixpath
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from feedline.blocks import values
from feedline.common.hashing import digest_of
from feedline.ops.base import Source
from feedline.ops.formats.webdataset import KEY, Shards, member_value
from feedline.ops.per_file.opening import open_at, open_stretch
from feedline.storage import File, Location, locate


class Entry(NamedTuple):
    """One file of a list: its name as the list has it, the file itself, which the caller closes, and its values."""

    name: str
    file: BinaryIO
    row: dict[str, Any]


class FileList:
    """What the three kinds share. `load` comes first, and may be called again."""

    remote = False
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
    """Files by their paths below `root`, which are kept as one array of bytes. With `classes`, each has a label."""

    def __init__(self, root: Location, names: Sequence[str], classes: dict[str, int] | None = None) -> None:
        self.root, self.classes, self.remote = root, classes, bool(root.store)
        encoded = list(map(os.fsencode, names))
        self.names, self.ends = np.frombuffer(b"".join(encoded), np.uint8), np.cumsum([0, *map(len, encoded)])
        self.labels = np.array([classes[name.partition("/")[0]] for name in names] if classes else [], np.int32)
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
        return cls(root, names, class_indexing or {name: label for label, name in enumerate(subfolders)})

    @classmethod
    def of_files(cls, files: Sequence[File]) -> "Loose":
        root = common_folder(files)
        return cls(root, [posixpath.relpath(file.path, root.path) for file in files])

    def __len__(self) -> int:
        return len(self.ends) - 1

    def _name(self, number: int) -> str:
        return os.fsdecode(self.names[self.ends[number] : self.ends[number + 1]].tobytes())

    def columns(self) -> list[str]:
        return ["label"] if self.classes else []

    def row(self, number: int, names: Sequence[str]) -> dict[str, Any]:
        return {name: self.labels[number, ...] for name in names}

    def open(self, number: int, names: Sequence[str]) -> Entry:
        name = self._name(number)
        return Entry(name, open_at(self.root / name), self.row(number, names))

    def identity(self) -> Any:
        return self.digest

    def origin(self, number: int) -> str:
        return str(self.root / self._name(number))

    def stamp(self, number: int) -> int:
        return file.stamp if (file := (self.root / self._name(number)).file()) else 0

    def paths(self) -> list[str]:
        return [] if self.remote else [self.root.path]


def common_folder(files: Sequence[File]) -> Location:
    if other := next((file for file in files if file.store != files[0].store), None):
        raise ValueError(f"{files[0]} and {other} are in different stores. Make a dataset of each, and join them.")
    return files[0].parent / posixpath.commonpath([posixpath.dirname(file.path) for file in files])


class _OverSource(FileList):
    """A list with a file for each row of a built-in source."""

    def __init__(self, source: Source) -> None:
        self.source = source

    def load(self) -> None:
        self.source.prepare()

    def __len__(self) -> int:
        return len(self.source)

    def identity(self) -> Any:
        return self.source.identity()

    def origin(self, number: int) -> str:
        return self.source.origin(number)

    def stamp(self, number: int) -> int:
        return self.source.stamp(number)

    def paths(self) -> list[str]:
        return self.source.paths()


class Table(_OverSource):
    """The files that a column names. A path starts from `root`, and cannot lead out of the store that it is in."""

    def __init__(self, source: Source, column: str, root: Location) -> None:
        super().__init__(source)
        self.column, self.root, self.remote = column, root, bool(root.store)

    def load(self) -> None:
        super().load()
        if self.column not in (known := self.source.columns()):
            raise ValueError(f'the table has no column "{self.column}", only {known}. Name one with path_column.')

    def columns(self) -> list[str]:
        return [name for name in self.source.columns() if name != self.column]

    def row(self, number: int, names: Sequence[str]) -> dict[str, Any]:
        whole = dict(zip(self.source.columns(), self.source.read_row(number)))
        return {name: whole[name] for name in names}

    def _path(self, value: Any) -> str:
        if values.kind(value) != "string" or value.size != 1 or not value.item():
            raise ValueError(f'the column "{self.column}" must hold a path, and has {values.shown(value)!r:.80}.')
        return value.item()

    def _place(self, path: str) -> Location:
        if "://" not in path:
            return self.root / path
        if not (self.remote and path.startswith(top := str(self.root / "/"))):
            raise ValueError(f"{locate(path)} is outside the store of {self.root}. Pass its bucket as root.")
        return self.root / f"/{path.removeprefix(top)}"

    def _place_of(self, number: int) -> Location | None:
        try:
            return self._place(self._path(self.row(number, [self.column])[self.column]))
        except (OSError, ValueError):  # `open` reports it
            return None

    def open(self, number: int, names: Sequence[str]) -> Entry:
        row = self.row(number, [self.column, *names])
        path = self._path(row.pop(self.column))
        return Entry(path, open_at(self._place(path)), row)

    def identity(self) -> Any:
        return super().identity(), self.column

    def origin(self, number: int) -> str:
        place, line = self._place_of(number), super().origin(number)
        return line if place is None else f"{place}, listed in {line}"

    def stamp(self, number: int) -> int:
        file = place.file() if (place := self._place_of(number)) else None
        return super().stamp(number) ^ (file.stamp if file else 0)

    def paths(self) -> list[str]:
        return super().paths() + ([] if self.remote else [self.root.path])


class Members(_OverSource):
    """The member of each row of tar shards that has one of some endings. It is read in place, by seeking."""

    source: Shards

    def __init__(self, source: Shards, endings: tuple[str, ...], remote: bool) -> None:
        super().__init__(source)
        self.endings, self.remote = endings, remote

    def _is_wanted(self, extension: str) -> bool:
        return f".{extension}".endswith(self.endings)

    def columns(self) -> list[str]:
        return [name for name in self.source.columns() if name != KEY and not self._is_wanted(name)]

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
        return super().identity(), self.endings
