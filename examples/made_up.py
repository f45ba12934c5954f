"""Made-up photographs, for trying feedline without data. They are about the size of ImageNet's."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw


def write_photos(root: Path, count: int = 256) -> Path:
    """Write JPEGs of discs, squares and triangles on noisy gradients, in a folder per shape."""
    rng = np.random.default_rng(0)
    for index in range(count):
        shape, corners = [("disc", 40), ("square", 4), ("triangle", 3)][index % 3]
        size = (500, 375) if index % 4 else (375, 500)
        image = Image.fromarray(rng.integers(40, 220, (3, 3, 3), dtype=np.uint8)).resize(size, Image.BICUBIC)
        for _ in range(5):
            circle = (*rng.integers(60, np.array(size) - 60).tolist(), int(rng.integers(30, 110)))
            colour = tuple(rng.integers(0, 256, 3).tolist())
            ImageDraw.Draw(image).regular_polygon(circle, corners, rotation=int(rng.integers(90)), fill=colour)
        noisy = np.asarray(image) + rng.standard_normal((size[1], size[0], 1), np.float32) * 10
        (root / shape).mkdir(parents=True, exist_ok=True)
        Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(root / shape / f"{index:04}.jpg", quality=95)
    return root
