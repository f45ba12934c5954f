"""An ImageNet recipe: random crops, RandAugment and MixUp for training, a central crop for evaluation.

python examples/classification.py [FOLDER]

FOLDER holds a folder of photographs per class. Without it, some are made up.
"""

import argparse
import tempfile
import time
from pathlib import Path

from made_up import write_photos

import feedline as ds
from feedline import transforms, vision

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
FINISH = [vision.Normalize(MEAN, STD), vision.HWC2CHW()]


def training(folder: Path, size: int = 224, batch_size: int = 64) -> ds.Dataset:
    """Batches of float32 images (N, 3, size, size) and of soft labels (N, classes)."""
    photos = ds.ImageFolderDataset(folder, shuffle=True)
    augment = [
        vision.Decode(),
        vision.RandomResizedCrop(size),
        vision.RandomHorizontalFlip(),
        vision.RandAugment(num_ops=2, magnitude=9, fill_value=128),
    ]
    return (
        photos.map(augment + FINISH, "image")
        .map(transforms.OneHot(photos.num_classes(), smoothing_rate=0.1), "label")
        .batch(batch_size, drop_remainder=True)
        .map(vision.MixUpBatch(alpha=0.2), ["image", "label"])
    )


def evaluation(folder: Path, size: int = 224, batch_size: int = 64) -> ds.Dataset:
    """Batches of float32 images (N, 3, size, size) and of class numbers (N,), in file order."""
    crop = [vision.Decode(), vision.Resize(size * 8 // 7), vision.CenterCrop(size)]
    return ds.ImageFolderDataset(folder, shuffle=False).map(crop + FINISH, "image").batch(batch_size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--batch-size", type=int, default=16)
    options = parser.parse_args()
    ds.config.set_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or write_photos(Path(scratch), 64)
        for recipe in (training, evaluation):
            began, count = time.perf_counter(), 0
            for images, labels in recipe(folder, options.size, options.batch_size):
                if not count:
                    print(f"{recipe.__name__}: images {images.shape}, labels {labels.shape}")
                count += len(images)  # the model's step goes here
            print(f"{recipe.__name__}: {count} images in {time.perf_counter() - began:.1f} s")


if __name__ == "__main__":
    main()
