"""MNIST and CIFAR, which are small enough to be held in memory."""

import gzip
import math
import re
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.blocks.columns import Column
from feedline.blocks.keys import derive
from feedline.common.errors import OpError
from feedline.common.hashing import digest_of
from feedline.ops.sources.arrays import Arrays
from feedline.storage.paths import File, Location
from feedline.storage.reading import open_file, read_whole

LARGEST_FILE = 8 << 30
_DEFLATE_RATIO = 1032  # the most that gzip can shrink anything
_IDX_NAME = re.compile(r"(train|t10k)-(images|labels)[-.]idx[13]-ubyte(\.gz)?", re.IGNORECASE)

Part = tuple[File, list[np.ndarray]]  # a file of images, and the columns of its rows


class SmallImages(Arrays):
    """The rows of a few files, which `load` reads when they are first needed."""

    def __init__(self, name: str, names: list[str], load: Callable[[], list[Part]]) -> None:
        super().__init__(name, {})  # `data` and `counts` are filled in place, for all copies
        self.names, self.load = names, load
        self.counts: list[tuple[File, int]] = []

    def prepare(self) -> None:
        if self.data:
            return
        try:
            parts = self.load()
        except (OSError, ValueError) as error:
            raise OpError(f"{self.title}: {error}") from None
        self.counts[:] = [(file, len(columns[0])) for file, columns in parts]
        joined: list[Column] = [
            np.concatenate(pieces, out=np.empty((sum(map(len, pieces)), *pieces[0].shape[1:]), dtype))
            for pieces, dtype in zip(zip(*(columns for _, columns in parts)), (np.uint8, np.uint32, np.uint32))
        ]
        self.data.update(zip(self.names, joined))

    def identity(self) -> Any:
        return super().identity(), digest_of([self.data[self.names[-1]]])

    def stamp(self, record: int) -> int:
        return derive(0, *(file.stamp for file, _ in self.counts))

    def data_stamps(self, most: int | None) -> list[int]:
        return [self.stamp(0)]

    def files(self) -> np.ndarray:
        return np.array([count for _, count in self.counts])

    def origin(self, record: int) -> str:
        for file, count in self.counts:
            if record < count:
                return f"{file}, image {record}"
            record -= count
        return ""


def _idx(file: File, rank: int) -> np.ndarray:
    """An IDX file of bytes: a magic number and the sizes, each of 4 bytes, and then the values."""
    with open_file(file) as raw:
        packed = raw.read(2) == b"\x1f\x8b"
        raw.seek(0)
        stream: Any = gzip.GzipFile(fileobj=raw) if packed else raw
        try:
            header = stream.read(4 + 4 * rank)
            if len(header) < 4 + 4 * rank or header[:4] != bytes([0, 0, 8, rank]):
                raise ValueError(f"{file} is no IDX file of bytes with {rank} axes: it starts with {header[:8]!r}.")
            shape = np.frombuffer(header, ">u4")[1:].tolist()
            if (size := math.prod(shape)) > LARGEST_FILE:
                raise ValueError(f"{file} claims the shape {shape}; the limit is {LARGEST_FILE:,} bytes.")
            data = stream.read(min(size + 1, file.size * (_DEFLATE_RATIO if packed else 1)))
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{file} is cut short or damaged before offset {raw.tell():,}: {error}.") from None
    if len(data) != size:
        ends = f"ends at offset {len(header) + len(data):,}" if len(data) < size else "goes on after them"
        raise ValueError(f"{file} claims {size:,} values of the shape {shape}, and {ends}.")
    return np.frombuffer(data, np.uint8).reshape(shape)


def load_mnist(folder: Location, usage: str) -> list[Part]:
    found: dict[tuple[str, str], File] = {}
    for file in folder.walk(recursive=False):
        if name := _IDX_NAME.fullmatch(file.name):
            found.setdefault((name[1].lower(), name[2].lower()), file)
    parts: list[Part] = []
    splits = {"train": ["train"], "test": ["t10k"], "all": ["t10k", "train"]}[usage]
    for split in splits:
        pair = [found[split, kind] for kind in ("images", "labels") if (split, kind) in found]
        if len(pair) == 1:
            raise ValueError(f"{folder} needs both the images and the labels of {split}, and has only {pair[0].name}.")
        if pair:
            images, labels = _idx(pair[0], 3)[..., None], _idx(pair[1], 1)
            if len(images) != len(labels):
                raise ValueError(f"{pair[0]} has {len(images):,} images, and {pair[1]} has {len(labels):,} labels.")
            if parts and parts[0][1][0].shape[1:] != images.shape[1:]:
                raise ValueError(f"the images of {parts[0][0]} and {pair[0]} differ in size.")
            parts.append((pair[0], [images, labels]))
    if not parts:
        raise ValueError(f"{folder} has no file named {splits[-1]}-images-idx3-ubyte, with or without .gz.")
    return parts


def _cifar_file(file: File, classes: tuple[int, ...]) -> Part:
    """Each record is a byte per label, and then three planes of 32 x 32."""
    width = len(classes) + 3 * 32 * 32
    data = read_whole(file, LARGEST_FILE)
    if len(data) % width or not len(data):
        start = len(data) - len(data) % width
        raise ValueError(
            f"{file} is cut short or not CIFAR-{classes[-1]}: the record at offset {start:,} is incomplete."
        )
    records = data.reshape(-1, width)
    if len(wrong := np.flatnonzero((records[:, : len(classes)] >= classes).any(axis=1))):
        raise ValueError(f"{file} is not CIFAR-{classes[-1]}: the label at offset {wrong[0] * width:,} is too large.")
    images = records[:, len(classes) :].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return file, [images, *records[:, : len(classes)].T]


def load_cifar(folder: Location, usage: str, classes: tuple[int, ...]) -> list[Part]:
    train, test = ("data_batch", "test_batch") if classes == (10,) else ("train", "test")
    starts = {"train": (train,), "test": (test,), "all": (train, test)}[usage]
    named = [file for file in folder.walk(recursive=False) if file.name.lower().startswith(starts)]
    if not (files := [file for file in named if file.name.lower().endswith(".bin")]):
        advice = " The Python version is pickled, which could run code: download the binary version." if named else ""
        raise ValueError(f"{folder} has no file named {starts[0]}*.bin.{advice}")
    return [_cifar_file(file, classes) for file in files]
