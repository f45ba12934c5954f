"""YOLO-style detection on COCO files: decode, random resized crop to 416 and flip with the boxes, jitter of brightness,
saturation and hue, CHW float32, boxes and categories padded to 100, shuffled, in batches of 16."""

import json
import random

from harness import CORES, loader
from jobs.images import EPOCH, link_photos

SIZE, SCALE, MOST_BOXES, BATCH = 416, (0.3, 1.0), 100, 16
JITTER = {"brightness": 0.4, "saturation": 0.7, "hue": 0.015}


def prepare(work, data):
    """The photographs get made-up boxes: seven on average, as in COCO."""
    from PIL import Image

    link_photos(work / "photos", data, EPOCH)
    draws, images, objects = random.Random(0), [], []
    for index, path in enumerate(sorted(work.glob("photos/*/*"))):
        with Image.open(path) as image:
            width, height = image.size
        images.append({"id": index, "file_name": f"{path.parent.name}/{path.name}", "width": width, "height": height})
        for _ in range(draws.randint(1, 13)):
            (left, right), (top, bottom) = (sorted(draws.sample(range(side), 2)) for side in (width, height))
            entry = {"id": len(objects), "image_id": index, "category_id": draws.randint(1, 80), "iscrowd": 0}
            objects.append({**entry, "bbox": [left, top, right - left, bottom - top]})
    categories = [{"id": number, "name": str(number), "supercategory": "thing"} for number in range(1, 81)]
    (work / "coco.json").write_text(json.dumps({"images": images, "annotations": objects, "categories": categories}))


def _chains(vision):
    move = [vision.RandomResizedCropWithBBox(SIZE, SCALE), vision.RandomHorizontalFlipWithBBox()]
    return move, [vision.RandomColorAdjust(**JITTER), vision.Normalize([0] * 3, [255] * 3), vision.HWC2CHW()]


def _counts(train):
    iterator = train.batch(BATCH).create_tuple_iterator(output_numpy=True, do_copy=False)
    while True:
        for images, *_ in iterator:
            yield len(images)


@loader("feedline")
def feedline(work):
    import feedline as ds
    from feedline import transforms, vision

    (move, colour), columns = _chains(vision), ["image", "bbox", "category_id"]
    train = ds.CocoDataset(work / "photos", work / "coco.json", shuffle=True).project(columns)
    train = train.map(vision.Decode(), "image").map(move, columns).map(colour, "image")
    train = train.map(transforms.PadEnd([MOST_BOXES, 4]), "bbox")
    return _counts(train.map(transforms.PadEnd([MOST_BOXES, 1]), "category_id"))


@loader("mindspore")
def mindspore(work):
    """It leaves the categories out, since only a Python function could keep them in step with the boxes."""
    import mindspore.dataset as ds
    from mindspore.dataset import transforms, vision

    (move, colour), columns, workers = _chains(vision), ["image", "bbox"], {"num_parallel_workers": CORES}
    train = ds.CocoDataset(str(work / "photos"), str(work / "coco.json"), shuffle=True, decode=True, **workers)
    train = train.project(columns).map(move, columns, **workers).map(colour, "image", **workers)
    return _counts(train.map(transforms.PadEnd([MOST_BOXES, 4]), "bbox"))


def _pytorch(work, read):
    import torch
    from torchvision import tv_tensors
    from torchvision.transforms import v2

    coco = json.loads((work / "coco.json").read_text())
    objects = [[] for _ in coco["images"]]
    for entry in coco["annotations"]:
        objects[entry["image_id"]].append([*entry["bbox"], entry["category_id"]])
    move = v2.Compose([v2.RandomResizedCrop(SIZE, SCALE), v2.RandomHorizontalFlip()])
    colour = v2.Compose([v2.ColorJitter(**JITTER), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])

    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return len(objects)

        def __getitem__(self, index):
            image = read(work / "photos" / coco["images"][index]["file_name"])
            table = torch.tensor(objects[index], dtype=torch.float32)
            boxes = tv_tensors.BoundingBoxes(table[:, :4], format="XYWH", canvas_size=v2.functional.get_size(image))
            image, boxes = move(image, boxes)
            table = torch.cat([boxes, table[:, 4:]], 1)[(boxes[:, 2:] > 0).all(1)]
            return colour(image), torch.nn.functional.pad(table, (0, 0, 0, MOST_BOXES - len(table)))

    train = torch.utils.data.DataLoader(Rows(), BATCH, shuffle=True, num_workers=CORES, persistent_workers=True)
    while True:
        for images, _ in train:
            yield len(images)


@loader("torch")
def pytorch(work):
    from torchvision import io

    return _pytorch(work, lambda path: io.decode_image(path, mode="RGB"))


@loader("torch")
def pytorch_pillow(work):
    from PIL import Image

    return _pytorch(work, lambda path: Image.open(path).convert("RGB"))
