"""A file format and a random transform from outside feedline, made with public names alone.

python examples/extension.py
"""

import math
import os
import struct
import tempfile
from pathlib import Path
from typing import Annotated, BinaryIO

import numpy as np

import feedline as ds
from feedline.extend import CustomDataset, Rng, Source, Transform, at_least, between, check_contract

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


class Idx(Source):
    """The slices of an IDX file, the format of MNIST, along its first axis.

    The file has two zero bytes, a byte for the type, a byte for the number of axes, each axis's size in four bytes,
    and then the values. All numbers are big-endian.
    """

    path: str | Path
    column: str = "image"

    def prepare(self) -> None:
        with open(self.path, "rb") as file:
            head = file.read(4 + 4 * 255)
        if len(head) < 4 or head[:2] != b"\0\0" or head[2] not in IDX_TYPES or not 0 < 4 * head[3] <= len(head) - 4:
            raise ValueError(f"Idx: {self.path} is not an IDX file.")
        self.count, *self.shape = struct.unpack_from(f">{head[3]}I", head, 4)
        self.dtype, self.start = np.dtype(IDX_TYPES[head[2]]), 4 + 4 * head[3]
        self.row_bytes = self.dtype.itemsize * math.prod(self.shape)

    def columns(self) -> list[str]:
        return [self.column]

    def __len__(self) -> int:
        return self.count

    def open(self) -> BinaryIO:
        return open(self.path, "rb")

    def read(self, index: int, file: BinaryIO) -> np.ndarray:
        file.seek(self.start + index * self.row_bytes)
        if len(data := file.read(self.row_bytes)) < self.row_bytes:
            raise ValueError("the file ends early.")
        return np.frombuffer(data, self.dtype).reshape(self.shape)

    def identity(self) -> tuple[int, int]:
        status = os.stat(self.path)
        return status.st_size, status.st_mtime_ns

    def origin(self, index: int) -> str:
        return f"{os.path.basename(self.path)}, offset {self.start + index * self.row_bytes}"


class RandomShift(Transform):
    """With probability `prob`, move an image by up to `pixels` along each axis, and fill the gap with zeros."""

    pixels: Annotated[int, at_least(0)] = 2
    prob: Annotated[float, between(0, 1)] = 1.0

    def apply(self, image: np.ndarray, rng: Rng) -> np.ndarray:
        if image.ndim < 2:
            raise ValueError(f"expected an image, got an array of shape {image.shape}.")
        if rng.random() >= self.prob:
            return image
        padded = np.pad(image, [(self.pixels, self.pixels)] * 2 + [(0, 0)] * (image.ndim - 2))
        top, left = rng.integer(0, 2 * self.pixels), rng.integer(0, 2 * self.pixels)
        return padded[top : top + image.shape[0], left : left + image.shape[1]]


def main() -> None:
    images = np.random.default_rng(0).integers(0, 256, (40, 28, 28), np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "images.idx")
        path.write_bytes(struct.pack(">4B3I", 0, 0, 0x08, 3, *images.shape) + images.tobytes())
        ds.config.set_seed(0)
        dataset = CustomDataset(Idx(path)).map(RandomShift(3)).batch(8)
        check_contract(dataset)
        print(f"{len(dataset)} batches of shape {dataset.output_shapes()[0]} keep the contract.")


if __name__ == "__main__":
    main()
