"""The bases of sources whose rows each start with the bytes of an image file."""

import contextlib
import logging
import posixpath
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from feedline.blocks import values
from feedline.blocks.block import RECORD, Block
from feedline.blocks.columns import Column
from feedline.blocks.keys import derive
from feedline.common.errors import OpError
from feedline.common.hashing import digest_of
from feedline.native import _image
from feedline.ops.base import RunsIn, Source
from feedline.ops.context import Context
from feedline.ops.transforms.vision.decode import LARGEST_FILE, open_image
from feedline.storage.index import Index, text_at, texts
from feedline.storage.paths import Location, local_paths
from feedline.storage.reading import read_files, read_whole
from feedline.storage.stores import stays_in_process

log = logging.getLogger("feedline")

Decrypt = Callable[[str], bytes]

_ORIENTATION = 0x0112
_MOST_WARNINGS = 10


class ImageFiles(Source):
    """Images under `root`. Implement `load`, `locations` and `read_row`. Rows in a store are fetched many at a time."""

    _fetched: Mapping[Location, np.ndarray] = {}  # in a copy of the op that reads one block

    def __init__(self, root: Location, decrypt: Decrypt | None) -> None:
        self.root, self.decrypt = root, decrypt
        self.user_code = decrypt is not None
        self.runs_in = RunsIn.TRAINER if self.user_code or stays_in_process(root.store) else RunsIn.ANY
        self.cost = 1e-3 if root.store else 3e-5

    def load(self) -> None:
        """Find the rows, unless a copy of this op has. Raise `ValueError` or `OSError`, naming the file."""
        raise NotImplementedError

    def locations(self, record: int) -> list[Location]:
        """The files that a row reads, its image first."""
        raise NotImplementedError

    def origin(self, record: int) -> str:
        return str(self.locations(record)[0])

    def stamp(self, record: int) -> int:
        return derive(0, *[place.present_stamp() for place in self.locations(record)])

    def prepare(self) -> None:
        try:
            self.load()
        except (OSError, ValueError) as error:
            raise OpError(f"{self.title}: {error}") from None

    def paths(self) -> list[str]:
        return local_paths([self.root])

    def fetch(self, place: Location) -> np.ndarray:
        if self.decrypt is not None:
            return np.frombuffer(self.decrypt(str(place)), np.uint8)
        return self._fetched[place] if self._fetched and place in self._fetched else read_whole(place, LARGEST_FILE)

    @property
    def remote(self) -> bool:
        return bool(self.root.store)

    def read_block(self, records: np.ndarray) -> Sequence[Column] | None:
        if self.user_code or not self.remote:
            return None
        places = [place for record in records.tolist() for place in self.locations(record)]
        reader = self.replace(_fetched=dict(zip(places, read_files(places, LARGEST_FILE))))
        return [list(column) for column in zip(*map(reader.read_row, records.tolist()))]


def _size_of(data: np.ndarray, upright: bool) -> tuple[int, int] | None:
    """The height and width that `Decode` will give, or None for a file that it will refuse."""
    if not upright and (size := _image.jpeg_size(data)):
        return size
    with contextlib.suppress(Exception):
        image = open_image(data)
        turned = upright and image.getexif().get(_ORIENTATION, 1) > 4
        return image.size if turned else image.size[::-1]
    return None


class AnnotatedImages(ImageFiles):
    """Images that an index describes. Implement `build`, `annotation_names` and `annotations`.

    The index has the texts "files", relative to `root`, and `rows`, the images that are rows. It may have the texts
    "classes", and `sizes`, the height and width that each image is said to have, or 0.
    """

    given: dict[str, int] | None = None  # the user's `class_indexing`

    def __init__(self, root: Location, decrypt: Decrypt | None = None, with_name: bool = False) -> None:
        super().__init__(root, decrypt)
        self.with_name = with_name
        self.index: Index = {}  # filled in place, for all copies
        self._warned: set[int] = set()

    def build(self) -> Index:
        raise NotImplementedError

    def annotation_names(self) -> list[str]:
        raise NotImplementedError

    def annotations(self, image: int) -> Sequence[Any]:
        raise NotImplementedError

    def load(self) -> None:
        if not self.index:
            index = self.build()
            self.index.update(index, digest=np.array(digest_of(index.values())))
            spellings: dict[str, str] = {}
            for name in texts(index, "classes") if "classes" in index else ():
                plain = unicodedata.normalize("NFKC", name).casefold().strip(" .")
                if (first := spellings.setdefault(plain, name)) != name:
                    log.warning("%s: %a and %a count as two classes.", self.title, first, name)

    def classes(self) -> dict[str, Any]:
        names = texts(self.index, "classes") if "classes" in self.index else []
        return dict(self.given or {name: label for label, name in enumerate(names)})

    def with_objects(self, counts: np.ndarray, keep_empty: bool, where: Location) -> np.ndarray:
        """Which images are rows, given how many objects each has."""
        rows = np.arange(len(counts)) if keep_empty else np.flatnonzero(counts)
        if not len(rows):
            raise ValueError(
                f"{where} has no images{' with objects; keep_empty=True keeps the others' if len(counts) else ''}."
            )
        if len(rows) < len(counts):
            message = "%s: left out %d of the %d images of %s, which have no objects. keep_empty=True keeps them."
            log.warning(message, self.title, len(counts) - len(rows), len(counts), where)
        return rows

    def __len__(self) -> int:
        return len(self.index["rows"])

    def columns(self) -> list[str]:
        return ["image", *self.annotation_names(), *["_meta-filename"] * self.with_name]

    def identity(self) -> Any:
        return str(self.index["digest"]), self.columns()

    def location(self, image: int) -> Location:
        return self.root / text_at(self.index, "files", image)

    def locations(self, record: int) -> list[Location]:
        return [self.location(self.index["rows"][record])]

    def read_row(self, record: int) -> Sequence[Any]:
        image = int(self.index["rows"][record])
        row = [self.fetch(self.location(image)), *self.annotations(image)]
        if self.with_name:
            row.append(values.text(posixpath.splitext(text_at(self.index, "files", image))[0]))
        return row

    def read(self, block: Block, records: np.ndarray, context: Context) -> Block:
        block = super().read(block, records, context)
        if "sizes" in self.index and len(block):
            for record, data in zip(block.tags[:, RECORD].tolist(), block.columns["image"]):
                said = tuple(self.index["sizes"][self.index["rows"][record]].tolist())
                if all(said) and (size := _size_of(data, context.settings.apply_exif)) and size != said:
                    context.note((record, size, said))
        return block

    def noted(self, note: Any) -> None:
        record, size, said = note
        if record not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(record)
            advice = " See config.set_exif_orientation." * (size[::-1] == said)
            advice += " Further such images are not reported." * (len(self._warned) == _MOST_WARNINGS)
            message = "%s: %s is %d high and %d wide, and its annotation says %d and %d.%s"
            log.warning(message, self.title, self.origin(record), *size, *said, advice)
