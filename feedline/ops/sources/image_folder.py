"""A folder with one subfolder of images per class."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from feedline.ops.base import Home, Lap, Source
from feedline.ops.errors import OpError
from feedline.ops.samplers import digest
from feedline.ops.vision.decode import LARGEST_FILE

IMAGE_EXTENSIONS = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".pbm",
    ".pnm", ".avif", ".jp2",
)  # fmt: skip
_DEEPEST = 32


def _visible(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        shown = [entry for entry in entries if not entry.name.startswith(".") and entry.name != "__MACOSX"]
    return sorted(shown, key=lambda entry: os.fsencode(entry.name))


class Listing:
    """The files, listed once. Their names are one byte array, which workers share."""

    def __init__(self, root: str, extensions: Sequence[str], class_indexing: dict[str, int] | None) -> None:
        self.root, self.extensions, self.given = root, tuple(extensions), class_indexing
        self.classes: dict[str, int] | None = None

    def _files(self, folder: str, depth: int) -> Iterator[bytes]:
        if depth > _DEEPEST:
            raise OSError(f"{folder} is more than {_DEEPEST} folders deep; is there a loop of links?")
        for entry in _visible(folder):
            if entry.is_dir():
                yield from self._files(entry.path, depth + 1)
            elif entry.name.lower().endswith(self.extensions):
                yield os.fsencode(entry.path[len(self.root) :])

    def load(self) -> dict[str, int]:
        """List the files if that is not done yet. Returns the label of each class."""
        if self.classes is not None:
            return self.classes
        folders = [entry.name for entry in _visible(self.root) if entry.is_dir()]
        classes = self.given or {name: label for label, name in enumerate(folders)}
        blob, lengths, labels = bytearray(), [np.zeros(1, np.int64)], [np.zeros(0, np.int32)]
        for name in filter(classes.__contains__, folders):
            paths = list(self._files(os.path.join(self.root, name), 1))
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
        self.digest = digest(self.names) + digest(self.labels)
        self.classes = classes
        return classes

    def name(self, record: int) -> str:
        return os.fsdecode(self.names[self.ends[record] : self.ends[record + 1]].tobytes())


def read_file(path: str) -> np.ndarray:
    with open(path, "rb", buffering=0) as file:
        if (size := os.fstat(file.fileno()).st_size) > LARGEST_FILE:
            raise ValueError(f"the file has {size:,} bytes; the limit is {LARGEST_FILE:,}.")
        return np.frombuffer(file.readall(), np.uint8)


class ImageFolder(Source):
    name = "ImageFolderDataset"
    cost = 3e-5

    def __init__(self, listing: Listing, decrypt: Callable[[str], bytes] | None) -> None:
        self.listing, self.decrypt = listing, decrypt
        self.user_code = decrypt is not None
        self.home = Home.CALLER if self.user_code else Home.ANY

    def prepare(self) -> None:
        try:
            self.listing.load()
        except OSError as error:
            raise OpError(f"{self.title}: {error}") from None

    def __len__(self) -> int:
        return len(self.listing.labels)

    def columns(self) -> list[str]:
        return ["image", "label"]

    def identity(self) -> Any:
        return self.listing.digest

    def paths(self) -> list[str]:
        return [self.listing.root]

    def origin(self, record: int) -> str:
        return self.listing.root + self.listing.name(record)

    def labels(self, lap: Lap, column: str) -> np.ndarray:
        if column != "label":
            raise ValueError(f'the classes of {self.name} are in the column "label", not "{column}".')
        return self.listing.labels

    def read_row(self, record: int) -> Sequence[Any]:
        path = self.origin(record)
        data = read_file(path) if self.decrypt is None else np.frombuffer(self.decrypt(path), np.uint8)
        return data, self.listing.labels[record, ...]
