"""Segmentation from PASCAL VOC's layout: scale by 0.5 to 2, crop to 512 with padding, flip, jitter, normalise, CHW.

The PNG masks follow, with 255 for padding. Batches have 16 rows.
"""

import os

from harness import CORES, loader
from jobs.images import MEAN, STD, rows_of

SIZE, SCALE, JITTER, BATCH, EPOCH = 512, (0.5, 2.0), (0.4, 0.4, 0.4, 0.1), 16, 3200


def prepare(work, data):
    """A mask is made up from its photograph: regions of 8 classes, which pack to about the size of VOC's masks."""
    from PIL import Image, ImageFilter

    for folder in ("JPEGImages", "SegmentationClass", "ImageSets/Segmentation", "masks"):
        (work / folder).mkdir(parents=True)
    photos = sorted(path for path in data.glob("*/*") if path.suffix.lower() in (".jpg", ".jpeg"))
    for index in range(EPOCH):
        photo, mask = photos[index % len(photos)], work / "masks" / f"{index % len(photos)}.png"
        if not mask.exists():
            image = Image.open(photo).convert("RGB")
            smooth = image.resize((12, 12), Image.BOX).resize(image.size, Image.BICUBIC).filter(ImageFilter.BoxBlur(2))
            smooth.quantize(8, Image.Quantize.FASTOCTREE).save(mask, bits=8)
        (work / "JPEGImages" / f"{index}.jpg").symlink_to(photo)
        (work / "SegmentationClass" / f"{index}.png").symlink_to(mask)
    (work / "ImageSets/Segmentation/train.txt").write_text("".join(f"{index}\n" for index in range(EPOCH)))


@loader("feedline")
def feedline(work):
    import feedline as ds
    from feedline import vision

    chain = [vision.Decode(), vision.RandomScale(SCALE), vision.RandomCrop(SIZE, pad_if_needed=True)]
    chain += [vision.RandomHorizontalFlip(), vision.RandomColorAdjust(*JITTER)]
    joint = vision.WithTargets([*chain, vision.Normalize(MEAN, STD), vision.HWC2CHW()], ["mask"], mask_fill=255)
    return rows_of(ds.VOCDataset(work, shuffle=True).map(joint, ["image", "target"]).batch(BATCH))


def _batches(work, load):
    import torch

    class Pairs:
        def __len__(self):
            return EPOCH

        def __getitem__(self, index):
            return load(f"{work}/JPEGImages/{index}.jpg", f"{work}/SegmentationClass/{index}.png")

    return rows_of(torch.utils.data.DataLoader(Pairs(), BATCH, True, num_workers=CORES, persistent_workers=True))


def _torchvision(work, read):
    import torch
    from torchvision import io, tv_tensors
    from torchvision.transforms import v2

    crop = v2.RandomCrop(SIZE, pad_if_needed=True, fill={tv_tensors.Mask: 255, "others": 0})
    moves = v2.Compose([crop, v2.RandomHorizontalFlip()])
    colour = [v2.ColorJitter(*JITTER), v2.ToImage(), v2.ToDtype(torch.float32), v2.Normalize(MEAN, STD, inplace=True)]
    colour = v2.Compose(colour)

    def load(photo, mask):
        mask = tv_tensors.Mask(io.decode_image(mask))
        factor = float(torch.empty(()).uniform_(*SCALE))
        image, mask = moves(*v2.Resize([round(side * factor) for side in mask.shape[1:]])(read(photo), mask))
        return colour(image).as_subclass(torch.Tensor), mask.as_subclass(torch.Tensor)

    return _batches(work, load)


@loader("torch")
def pytorch(work):
    from torchvision import io

    return _torchvision(work, lambda path: io.decode_image(path, mode="RGB"))


@loader("torch")
def pytorch_pillow(work):
    from PIL import Image

    return _torchvision(work, lambda path: Image.open(path).convert("RGB"))


@loader("albumentations")
def albumentations(work):
    """With OpenCV's decoder and its threads off, as its performance notes advise."""
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as a
    import cv2
    import numpy as np
    from PIL import Image

    cv2.setNumThreads(0)
    chain = [a.RandomScale((SCALE[0] - 1, SCALE[1] - 1), p=1), a.RandomCrop(SIZE, SIZE, True, fill_mask=255)]
    chain += [a.HorizontalFlip(), a.ColorJitter(*JITTER, p=1), a.Normalize(), a.ToTensorV2()]
    transform = a.Compose(chain)

    def load(photo, mask):
        image = cv2.imread(photo, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
        made = transform(image=image, mask=np.asarray(Image.open(mask)))
        return made["image"], made["mask"]

    return _batches(work, load)
