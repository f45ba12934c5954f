"""Check an installed feedline: the image job must give the same batches on Ray as in this process."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import feedline as ds
from feedline import vision

with tempfile.TemporaryDirectory() as folder:
    (Path(folder) / "class").mkdir()
    for index in range(8):
        pixels = np.random.default_rng(index).integers(0, 256, (90, 120, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(Path(folder) / "class" / f"{index}.jpg")
    chain = [vision.Decode(), vision.RandomResizedCrop(64), vision.Normalize([120], [60]), vision.HWC2CHW()]
    batches = []
    for executor in ("inline", "ray"):
        ds.config.set_seed(0)
        ds.config.set_executor(executor)
        batches.append(next(iter(ds.ImageFolderDataset(folder).map(chain).batch(8)))[0])
assert batches[0].shape == (8, 3, 64, 64) and np.array_equal(*batches)
print(f"feedline {ds.__version__} at {Path(ds.__file__).parent} works.")
