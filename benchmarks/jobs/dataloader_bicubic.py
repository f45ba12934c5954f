"""The recipe of `bicubic`, written in torchvision, with either import of `DataLoader`."""

from harness import loader
from jobs.dataloader import MEAN, STD, prepare, with_feedline, with_pytorch  # noqa: F401 - `prepare` is this job's too


def _recipe(work):
    import torch
    from torchvision import datasets
    from torchvision.transforms import InterpolationMode, v2

    chain = [
        v2.RandomResizedCrop(224, interpolation=InterpolationMode.BICUBIC, antialias=True),
        v2.RandomHorizontalFlip(),
        v2.TrivialAugmentWide(interpolation=InterpolationMode.BILINEAR),
        v2.PILToTensor(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(MEAN, STD),
        v2.RandomErasing(0.1),
    ]
    return datasets.ImageFolder(work / "photos", v2.Compose(chain))


@loader("trainers-client")
def feedline(work):
    return with_feedline(_recipe(work))


@loader("trainers-client")
def pytorch(work):
    return with_pytorch(_recipe(work))
