"""Bicubic antialiased crop to 224, flip, TrivialAugment with bilinear warps, normalise and erasing, 64 a batch."""

from harness import loader
from jobs.images import EPOCH, link_photos, rows_of, torch_batches

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def prepare(work, data):
    link_photos(work / "photos", data, EPOCH)


@loader("feedline")
def feedline(work):
    import feedline as ds
    from feedline import vision

    chain = [
        vision.Decode(),
        vision.RandomResizedCrop(224, interpolation=vision.Inter.BICUBIC, antialias=True),
        vision.RandomHorizontalFlip(),
        vision.TrivialAugmentWide(interpolation=vision.Inter.BILINEAR),
        vision.ToTensor(),
        vision.Normalize(MEAN, STD, is_hwc=False),
        vision.RandomErasing(0.1),
    ]
    return rows_of(ds.ImageFolderDataset(work / "photos", shuffle=True).map(chain, "image").batch(64))


def _torchvision(work, decoder):
    import torch
    from torchvision.transforms import InterpolationMode, v2

    chain = [
        v2.RandomResizedCrop(224, interpolation=InterpolationMode.BICUBIC, antialias=True),
        v2.RandomHorizontalFlip(),
        v2.TrivialAugmentWide(interpolation=InterpolationMode.BILINEAR),
        v2.ToImage(),
        v2.ToDtype(torch.float32),
        v2.Normalize([255 * mean for mean in MEAN], [255 * std for std in STD], inplace=True),
        v2.RandomErasing(0.1, inplace=True),
    ]
    return torch_batches(work / "photos", v2.Compose(chain), 64, decoder)


@loader("torch")
def pytorch(work):
    return _torchvision(work, decoder=True)


@loader("torch")
def pytorch_pillow(work):
    return _torchvision(work, decoder=False)
