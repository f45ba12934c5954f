"""DINO's views: two of 224 and eight of 96, each a bicubic crop with flip, jitter, greying and blur; one is solarised.

A row is one photograph with its ten views, normalised, in batches of 16.
"""

from harness import loader
from jobs.images import EPOCH, MEAN, STD, link_photos, rows_of, torch_batches

# The size, the share of the area, and the probabilities of blur and of solarising.
VIEWS = [(224, (0.4, 1.0), 1.0, 0.0), (224, (0.4, 1.0), 0.1, 0.2), *[(96, (0.05, 0.4), 0.5, 0.0)] * 8]
JITTER, BLUR, BATCH = (0.4, 0.4, 0.2, 0.1), 9, 16


def prepare(work, data):
    link_photos(work / "photos", data, EPOCH)


@loader("feedline")
def feedline(work):
    import feedline as ds
    from feedline import transforms, vision

    def view(size, scale, blur, solarize):
        return [
            vision.RandomResizedCrop(size, scale, interpolation=vision.Inter.BICUBIC, antialias=True),
            vision.RandomHorizontalFlip(),
            transforms.RandomApply([vision.RandomColorAdjust(*JITTER)], 0.8),
            vision.RandomGrayscale(0.2),
            vision.RandomGaussianBlur(BLUR, (0.1, 2.0), blur),
            *[transforms.RandomApply([vision.Solarize(128)], solarize)] * bool(solarize),
            vision.Normalize(MEAN, STD),
            vision.HWC2CHW(),
        ]

    chain = [vision.Decode(), vision.MultiView([view(*one) for one in VIEWS])]
    names = [f"view{number}" for number in range(len(VIEWS))]
    return rows_of(ds.ImageFolderDataset(work / "photos", shuffle=True).map(chain, "image", names).batch(BATCH))


def _torchvision(work, decoder):
    import torch
    from PIL import ImageFilter
    from torchvision.transforms import InterpolationMode, v2

    def pillows_blur(image):
        return image.filter(ImageFilter.GaussianBlur(float(torch.empty(()).uniform_(0.1, 2.0))))

    def view(size, scale, blur, solarize):
        chain = [
            v2.RandomResizedCrop(size, scale, interpolation=InterpolationMode.BICUBIC, antialias=True),
            v2.RandomHorizontalFlip(),
            v2.RandomApply([v2.ColorJitter(*JITTER)], 0.8),
            v2.RandomGrayscale(0.2),
            v2.RandomApply([v2.GaussianBlur(BLUR, (0.1, 2.0)) if decoder else pillows_blur], blur),
            *[v2.RandomSolarize(128, solarize)] * bool(solarize),
        ]
        return v2.Compose([*chain, v2.ToImage(), v2.ToDtype(torch.float32), v2.Normalize(MEAN, STD, inplace=True)])

    views = [view(*one) for one in VIEWS]
    return torch_batches(work / "photos", lambda image: [one(image) for one in views], BATCH, decoder)


@loader("torch")
def pytorch(work):
    return _torchvision(work, decoder=True)


@loader("torch")
def pytorch_pillow(work):
    """With Pillow's blur too, as DINO has it."""
    return _torchvision(work, decoder=False)
