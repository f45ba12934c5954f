"""torchvision's ImageNet script with either import of `DataLoader`: random resized crop, flip, normalise, by Pillow.

PyTorch's loader gets persistent workers, which is its fastest form. feedline's gets the script as it is.
"""

from harness import CORES, loader
from jobs.images import EPOCH, link_photos, rows_of

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def prepare(work, data):
    link_photos(work / "photos", data, EPOCH)


def with_feedline(dataset, **options):
    from feedline.torch import DataLoader

    return rows_of(DataLoader(dataset, 64, shuffle=True, num_workers=CORES, **options))


def with_pytorch(dataset):
    from torch.utils.data import DataLoader

    return rows_of(DataLoader(dataset, 64, shuffle=True, num_workers=CORES, persistent_workers=True))


def imagenet(work):
    from torchvision import datasets, transforms

    chain = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    return datasets.ImageFolder(work / "photos", transforms.Compose([*chain, transforms.Normalize(MEAN, STD)]))


@loader("trainers-client")
def feedline(work):
    return with_feedline(imagenet(work))


@loader("trainers-client")
def feedline_uncompiled(work):
    return with_feedline(imagenet(work), compile=False, persistent_workers=True)


@loader("trainers-client")
def pytorch(work):
    return with_pytorch(imagenet(work))
