"""A folder with one subfolder of images per class."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from feedline.common.hashing import array_digest
from feedline.ops.base import Lap
from feedline.ops.formats.image_files import Decrypt, ImageFiles
from feedline.storage.paths import Location, is_hidden

IMAGE_EXTENSIONS = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".pbm",
    ".pnm", ".avif", ".jp2",
)  # fmt: skip
_DEEPEST = 32


def _visible(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        shown = [entry for entry in entries if not is_hidden(entry.name)]
    return sorted(shown, key=lambda entry: os.fsencode(entry.name))


class Listing:
    """The files, listed once. Their names are one byte array, which workers share."""

    def __init__(self, root: Location, extensions: Sequence[str], class_indexing: dict[str, int] | None) -> None:
        self.root, self.extensions, self.given = root, tuple(extensions), class_indexing
        self.prefix = os.path.join(root.path, "")
        self.classes: dict[str, int] | None = None

    def _files(self, folder: str, depth: int) -> Iterator[bytes]:
        if depth > _DEEPEST:
            raise OSError(f"{folder} is more than {_DEEPEST} folders deep; is there a loop of links?")
        for entry in _visible(folder):
            if entry.is_dir():
                yield from self._files(entry.path, depth + 1)
            elif entry.name.lower().endswith(self.extensions):
                yield os.fsencode(entry.path[len(self.prefix) :])

    def _folders(self) -> dict[str, Iterable[bytes]]:
        """The files of each subfolder. A store gives them in the same order as a disk."""
        if not self.root.store:
            return {entry.name: self._files(entry.path, 1) for entry in _visible(self.prefix) if entry.is_dir()}
        folders: dict[str, Any] = {}
        for path, info in sorted(self.root.remote_entries(True), key=lambda entry: entry[0].split("/")):
            if "/" in path or not info.is_file:
                files = folders.setdefault(path.partition("/")[0], [])
                files += [os.fsencode(path)] * (info.is_file and path.lower().endswith(self.extensions))
        return folders

    def load(self) -> dict[str, int]:
        """List the files if that is not done yet. Returns the label of each class."""
        if self.classes is not None:
            return self.classes
        folders = self._folders()
        classes = self.given or {name: label for label, name in enumerate(folders)}
        blob, lengths, labels = bytearray(), [np.zeros(1, np.int64)], [np.zeros(0, np.int32)]
        for name in filter(classes.__contains__, folders):
            paths = list(folders[name])
            blob += b"".join(paths)
            lengths.append(np.fromiter(map(len, paths), np.int64, len(paths)))
            labels.append(np.full(len(paths), classes[name], np.int32))
        if not blob:
            among = f" among {list(itertools.islice(classes, 8))}" if self.given else ""
            raise OSError(
                f"{self.root} has no subfolder{among} with files ending in {', '.join(self.extensions)}. "
                "Each class needs a subfolder of its own; `extensions` picks other files."
            )
        self.names, self.ends = np.frombuffer(blob, np.uint8), np.cumsum(np.concatenate(lengths))
        self.labels = np.concatenate(labels)
        self.digest = array_digest(self.names) + array_digest(self.labels)
        self.classes = classes
        return classes

    def location(self, record: int) -> Location:
        name = os.fsdecode(self.names[self.ends[record] : self.ends[record + 1]].tobytes())
        return Location(self.prefix + name, self.root.store)


class ImageFolder(ImageFiles):
    name = "ImageFolderDataset"

    def __init__(self, listing: Listing, decrypt: Decrypt | None) -> None:
        super().__init__(listing.root, decrypt)
        self.listing = listing

    def load(self) -> None:
        self.listing.load()

    def __len__(self) -> int:
        return len(self.listing.labels)

    def columns(self) -> list[str]:
        return ["image", "label"]

    def identity(self) -> Any:
        return self.listing.digest

    def locations(self, record: int) -> list[Location]:
        return [self.listing.location(record)]

    def labels(self, lap: Lap, column: str) -> np.ndarray:
        if column != "label":
            raise ValueError(f'the classes of {self.name} are in the column "label", not "{column}".')
        return self.listing.labels

    def read_row(self, record: int) -> Sequence[Any]:
        return self.fetch(self.listing.location(record)), self.listing.labels[record, ...]
