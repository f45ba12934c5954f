"""A YOLO-style recipe on COCO files: crops and flips that carry the boxes along, colour jitter, and padded targets.

python examples/detection.py [IMAGE_FOLDER ANNOTATION_FILE] [--picture batch.png]

Without data, some is made up.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import feedline as ds
from feedline import transforms, vision

MOST_BOXES = 100
COLUMNS = ["image", "bbox", "category_id"]


def training(folder: Path, annotations: Path, size: int = 416, batch_size: int = 16) -> ds.Dataset:
    """Batches of images (N, 3, size, size) from 0 to 1, boxes (N, MOST_BOXES, 4) and categories, padded with -1."""
    move = [vision.RandomResizedCropWithBBox(size, scale=(0.3, 1.0)), vision.RandomHorizontalFlipWithBBox()]
    jitter = vision.RandomColorAdjust(brightness=0.4, saturation=0.7, hue=0.015)
    return (
        ds.CocoDataset(folder, annotations, task="Detection", shuffle=True)
        .project(COLUMNS)
        .map(vision.Decode(), "image")
        .map(move, COLUMNS)  # a box that is cropped away takes its category with it
        .map([jitter, vision.Normalize([0], [255]), vision.HWC2CHW()], "image")
        .map(transforms.PadEnd([MOST_BOXES, 4], 0), "bbox")
        .map([transforms.TypeCast(np.int32), transforms.PadEnd([MOST_BOXES, 1], -1)], "category_id")
        .batch(batch_size)
    )


def targets(boxes: np.ndarray, categories: np.ndarray, size: int) -> np.ndarray:
    """What YOLO's loss takes. A row per object: its image, category, centre x and y, width and height, from 0 to 1."""
    image, slot = np.nonzero(categories[:, :, 0] >= 0)
    corner, extent = np.split(boxes[image, slot] / size, 2, axis=1)
    return np.column_stack([image, categories[image, slot], corner + extent / 2, extent]).astype(np.float32)


def draw(images: np.ndarray, objects: np.ndarray, path: Path) -> None:
    """The first images of a batch side by side, with their objects."""
    size = images.shape[-1]
    sheet = Image.fromarray(np.rint(np.hstack(list(images[:4].transpose(0, 2, 3, 1))) * 255).astype(np.uint8))
    pen = ImageDraw.Draw(sheet)
    for image, category, x, y, width, height in objects:
        box = np.array([image + x - width / 2, y - height / 2, image + x + width / 2, y + height / 2]) * size
        pen.rectangle(box.tolist(), outline="white", width=2)
        pen.text((box[0] + 4, box[1] + 3), f"{category:.0f}", fill="white")
    sheet.save(path)


def write_coco(folder: Path, count: int = 32) -> tuple[Path, Path]:
    """Made-up images of ellipses (category 1) and rectangles (category 2), and their annotation file."""
    rng = np.random.default_rng(0)
    images, objects = [], []
    for index in range(count):
        image = Image.fromarray(rng.integers(0, 90, (3, 4, 3), dtype=np.uint8)).resize((640, 480), Image.BICUBIC)
        pen = ImageDraw.Draw(image)
        for category in rng.integers(1, 3, 1 + index % 5).tolist():
            x, y, width, height = rng.integers([0, 0, 40, 40], [480, 320, 160, 160]).tolist()
            shape = pen.ellipse if category == 1 else pen.rectangle
            shape((x, y, x + width - 1, y + height - 1), fill=tuple(rng.integers(100, 256, 3).tolist()))
            entry = {"id": len(objects), "image_id": index, "category_id": category, "iscrowd": 0}
            objects.append({**entry, "bbox": [x, y, width, height]})
        image.save(folder / f"{index}.jpg", quality=90)
        images.append({"id": index, "file_name": f"{index}.jpg", "width": 640, "height": 480})
    categories = [{"id": 1, "name": "ellipse"}, {"id": 2, "name": "rectangle"}]
    (folder / "coco.json").write_text(json.dumps({"images": images, "annotations": objects, "categories": categories}))
    return folder, folder / "coco.json"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="*", type=Path, help="the image folder and the annotation file")
    parser.add_argument("--size", type=int, default=416)
    parser.add_argument("--picture", type=Path, help="draw the first batch into this file")
    options = parser.parse_args()
    if len(options.data) not in (0, 2):
        parser.error("give both the image folder and the annotation file")
    ds.config.set_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        folder, annotations = options.data or write_coco(Path(scratch))
        for step, (images, boxes, categories) in enumerate(training(folder, annotations, options.size)):
            objects = targets(boxes, categories, options.size)
            print(f"step {step}: images {images.shape}, {len(objects)} objects")  # the model's step goes here
            if options.picture and step == 0:
                draw(images, objects, options.picture)


if __name__ == "__main__":
    main()
