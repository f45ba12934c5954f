"""The main image job, with the photographs in a folder and in each kind of record file."""

import tarfile

from harness import loader
from jobs.images import EPOCH, MEAN, STD, link_photos

FILES = 4


def prepare(work, data):
    import feedline as ds

    link_photos(work / "photos", data, EPOCH)
    photos = ds.ImageFolderDataset(work / "photos")
    photos.save(work / "train.tfrecord", FILES, "tfrecord")
    photos.save(work / "train.parquet", FILES, "parquet")
    photos.map(lambda image: image.tobytes(), "image").save(work / "train.mindrecord", FILES)
    paths = sorted(work.glob("photos/*/*"))
    (label := work / "label").write_text("0")
    for shard in range(FILES):
        with tarfile.open(work / f"train-{shard}.tar", "w", dereference=True) as tar:
            for path in paths[shard::FILES]:
                tar.add(path, f"{path.stem}.image")
                tar.add(label, f"{path.stem}.cls")


def _batches(source, path):
    import feedline as ds
    from feedline import vision

    chain = [vision.Decode(), vision.RandomResizedCrop(224), vision.RandomHorizontalFlip()]
    chain += [vision.Normalize(MEAN, STD), vision.HWC2CHW()]
    train = getattr(ds, source)(path, shuffle=True).map(chain, "image").batch(64)
    while True:
        for images, _ in train:
            yield len(images)


@loader("feedline")
def folder(work):
    return _batches("ImageFolderDataset", work / "photos")


@loader("feedline")
def tfrecord(work):
    return _batches("TFRecordDataset", work / "*.tfrecord")


@loader("feedline")
def mindrecord(work):
    return _batches("MindDataset", work / "train.mindrecord0")


@loader("feedline")
def parquet(work):
    return _batches("ParquetDataset", work / "*.parquet")


@loader("feedline")
def tar(work):
    return _batches("WebDataset", work / "*.tar")
