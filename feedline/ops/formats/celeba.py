"""CelebA: images, and a table of their attributes."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from feedline.ops.formats.image_files import AnnotatedImages, Decrypt
from feedline.storage.index import Index, pack_texts
from feedline.storage.paths import Location
from feedline.storage.reading import read_whole

log = logging.getLogger("feedline")

_PARTS = {"train": "0", "valid": "1", "test": "2"}
_LARGEST_TABLE = 1 << 30


def _table(place: Location) -> Iterator[tuple[int, list[str]]]:
    """The number and the fields of each line that has any."""
    try:
        lines = read_whole(place, _LARGEST_TABLE).tobytes().decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise ValueError(f"{place} is not UTF-8 text.") from None
    return ((number, line.split()) for number, line in enumerate(lines, 1) if line.strip())


class CelebA(AnnotatedImages):
    name = "CelebADataset"

    def __init__(self, root: Location, usage: str, endings: Sequence[str], decrypt: Decrypt | None) -> None:
        super().__init__(root, decrypt)
        self.usage, self.endings = usage, tuple(endings)

    def _attributes(self) -> dict[str, list[bool]]:
        """The table has the number of images, the names of the attributes, and then a line for each image."""
        place, found = self.root / "list_attr_celeba.txt", {}
        lines = _table(place)
        (_, count), (_, names) = next(lines, (0, [])), next(lines, (0, []))
        if len(count) != 1 or not count[0].isdecimal():
            raise ValueError(f"{place} must start with the number of images.")
        for number, (file, *marks) in lines:
            if len(marks) != len(names) or not {"1", "-1", "0"}.issuperset(marks) or file in found:
                raise ValueError(f"line {number} of {place} must have a new file and {len(names)} times 1 or -1.")
            found[file] = [mark == "1" for mark in marks]
        if len(found) != int(count[0]):
            log.warning("%s: %s says %s images, and lists %d.", self.title, place, count[0], len(found))
        return found

    def _in_usage(self, files: list[str]) -> list[str]:
        place, parts = self.root / "list_eval_partition.txt", {}
        for number, fields in _table(place):
            if len(fields) != 2 or fields[1] not in _PARTS.values():
                raise ValueError(f"line {number} of {place} must have a file and 0, 1 or 2.")
            parts[fields[0]] = fields[1]
        if missing := [file for file in files if file not in parts]:
            raise ValueError(f"{place} has no line for {missing[0]}.")
        return [file for file in files if parts[file] == _PARTS[self.usage]]

    def build(self) -> Index:
        attributes = self._attributes()
        files = [file for file in attributes if file.lower().endswith(self.endings or "")]
        if not (files := files if self.usage == "all" else self._in_usage(files)):
            raise ValueError(f'{self.root} has no images for usage="{self.usage}" and extensions={list(self.endings)}.')
        table = np.array([attributes[file] for file in files])
        return {"rows": np.arange(len(files)), "attr": table, **pack_texts("files", files)}

    def annotation_names(self) -> list[str]:
        return ["attr"]

    def annotations(self, image: int) -> Sequence[Any]:
        return [self.index["attr"][image].astype(np.uint32)]
