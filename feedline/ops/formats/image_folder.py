"""A folder with one subfolder of images per class."""

import itertools
import logging
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from feedline.common.hashing import array_digest
from feedline.ops.formats.image_files import Decrypt, ImageFiles
from feedline.storage.paths import PATH_ENCODING, PATH_ERRORS, Location, warn_left_out
from feedline.storage.splits import SPLIT_OF_WORD

log = logging.getLogger("feedline")

IMAGE_EXTENSIONS = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".pbm",
    ".pnm", ".avif", ".jp2",
)  # fmt: skip
_UNREAD_IMAGES = (".heic", ".heif", ".jxl", ".dng", ".dcm", ".exr")


class Listing:
    """The files, listed once. Their names are one byte array, which workers share."""

    def __init__(self, root: Location, extensions: Sequence[str], class_indexing: dict[str, int] | None) -> None:
        self.root, self.extensions, self.given = root, tuple(extensions), class_indexing
        self.prefix = os.path.join(root.path, "")
        self.classes: dict[str, int] | None = None

    def _subfolders(self) -> Iterator[tuple[str, list[bytes]]]:
        """The name of each subfolder, and the relative paths of the images under it. Unwanted ones are not walked."""
        entries = self.root.entries(self.given.__contains__) if self.given else self.root.entries()
        name, inside, images = "", "/", list[bytes]()
        classless, unread = [], []
        for path, is_folder, _ in entries:  # a plain loop, since it runs for each of millions of files
            if not path.startswith(inside):
                if not is_folder and "/" not in path:  # a file beside the subfolders has no class
                    classless += [path] * path.lower().endswith(self.extensions)
                    continue
                if name:
                    yield name, images
                name = path.partition("/")[0]
                inside, images = f"{name}/", []
            if not is_folder and path.lower().endswith(self.extensions):
                images.append(path.encode(PATH_ENCODING, PATH_ERRORS))
            elif not is_folder and self.extensions == IMAGE_EXTENSIONS and path.lower().endswith(_UNREAD_IMAGES):
                unread.append(path)
        if name:
            yield name, images
            warn_left_out("ImageFolderDataset", self.root, classless, "an image needs the folder of a class")
            warn_left_out("ImageFolderDataset", self.root, unread, "Decode does not read that format")

    def load(self) -> dict[str, int]:
        """List the files if that is not done yet. Returns the label of each class."""
        if self.classes is not None:
            return self.classes
        classes = self.given or {}
        blob, lengths, labels = bytearray(), [np.zeros(1, np.int64)], [np.zeros(0, np.int32)]
        for name, paths in self._subfolders():
            if not self.given:
                classes[name] = len(classes)
            if name in classes:
                blob += b"".join(paths)
                lengths.append(np.fromiter(map(len, paths), np.int64, len(paths)))
                labels.append(np.full(len(paths), classes[name], np.int32))
        if not blob:
            among = f" among {list(itertools.islice(classes, 8))}" if self.given else ""
            raise OSError(
                f"{self.root} has no subfolder{among} with files ending in {', '.join(self.extensions)}. "
                "Each class needs a subfolder of its own; `extensions` picks other files."
            )
        if len(classes) > 1 and not self.given and all(name.lower() in SPLIT_OF_WORD for name in classes):
            log.warning(
                "ImageFolderDataset: the classes of %s are %s. If those are splits, pass one of them.",
                self.root,
                list(classes),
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

    def labels(self, column: str) -> np.ndarray:
        if column != "label":
            raise ValueError(f'the classes of {self.name} are in the column "label", not "{column}".')
        return self.listing.labels

    def read_row(self, record: int) -> Sequence[Any]:
        return self.fetch(self.listing.location(record)), self.listing.labels[record, ...]
