"""The main job with RandAugment(2, 9) after the flip, one-hot labels of 1,000 classes, and MixUp on each batch."""

from harness import CORES, loader
from jobs.images import EPOCH, MEAN, STD, link_photos

CLASSES = 1000


def prepare(work, data):
    link_photos(work / "photos", data, EPOCH)


def _recipe(ds, work, crop, **workers):
    """feedline and MindSpore run the same code."""
    vision = ds.vision
    chain = [*crop, vision.RandomHorizontalFlip(), vision.RandAugment(2, 9), vision.Normalize(MEAN, STD)]
    train = ds.ImageFolderDataset(str(work / "photos"), shuffle=True, **workers)
    train = train.map([*chain, vision.HWC2CHW()], "image", **workers).map(ds.transforms.OneHot(CLASSES), "label")
    train = train.batch(64).map(vision.MixUpBatch(0.2), ["image", "label"], **workers)
    iterator = train.create_tuple_iterator(output_numpy=True, do_copy=False)
    while True:
        for images, _ in iterator:
            yield len(images)


@loader("feedline")
def feedline(work):
    import feedline as ds

    return _recipe(ds, work, [ds.vision.Decode(), ds.vision.RandomResizedCrop(224)])


@loader("mindspore")
def mindspore_fused(work):
    import mindspore.dataset as ds

    return _recipe(ds, work, [ds.vision.RandomCropDecodeResize(224)], num_parallel_workers=CORES)


def _pytorch(work, **reading):
    import torch
    from torchvision import datasets
    from torchvision.transforms import v2

    chain = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.RandAugment(2, 9), v2.ToImage()]
    chain += [v2.ToDtype(torch.float32), v2.Normalize(MEAN, STD, inplace=True)]
    mix = v2.MixUp(alpha=0.2, num_classes=CLASSES)
    train = torch.utils.data.DataLoader(
        datasets.ImageFolder(work / "photos", v2.Compose(chain), **reading),
        64,
        shuffle=True,
        num_workers=CORES,
        persistent_workers=True,
        collate_fn=lambda rows: mix(*torch.utils.data.default_collate(rows)),
    )
    while True:
        for images, _ in train:
            yield len(images)


@loader("torch")
def pytorch(work):
    from torchvision import io

    return _pytorch(work, loader=lambda path: io.decode_image(path, mode="RGB"))


@loader("torch")
def pytorch_pillow(work):
    return _pytorch(work)
