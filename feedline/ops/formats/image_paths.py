"""Reading the image files that a column names, so that `Decode` gives what Pillow's `convert("RGB")` would."""

import io
from typing import Any

import numpy as np

from feedline.blocks.block import Block
from feedline.ops.base import Map
from feedline.ops.context import Context
from feedline.ops.transforms.vision.decode import LARGEST_FILE, open_image


def read_image(path: Any) -> np.ndarray:
    """A file's bytes. `Decode` scales deep pixels and Pillow clips them, so such a file is converted here."""
    with open(path, "rb", buffering=0) as file:
        if (size := file.seek(0, io.SEEK_END)) > LARGEST_FILE:
            raise ValueError(f"{path} has {size:,} bytes; the limit is {LARGEST_FILE:,}.")
        file.seek(0)
        data = file.read()
    if not data.startswith(b"\xff\xd8") and (image := open_image(np.frombuffer(data, np.uint8))).mode[0] in "IF":
        image.convert("RGB").save(converted := io.BytesIO(), "PPM")
        data = converted.getvalue()
    return np.frombuffer(data, np.uint8)


class ReadImages(Map):
    """From lists of paths in "image" and of integers in "label" to the files' bytes and an int64 column."""

    name = "read files"
    cost = 3e-5

    def apply(self, block: Block, context: Context) -> Block:
        paths = block.columns["image"]
        block = block.with_columns({"label": np.array(block.columns["label"], np.int64)})
        files, block = context.each_row(self.name, block, lambda index, rng: read_image(paths[index]))
        return block.with_columns({"image": files, "label": block.columns["label"]})
