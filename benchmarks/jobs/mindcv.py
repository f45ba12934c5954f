"""The ImageNet recipe that mindcv builds by default, giving `mindspore.Tensor`, with only the import changed."""

from harness import CORES, loader
from jobs.images import EPOCH, MEAN, STD, link_photos


def prepare(work, data):
    link_photos(work / "photos", data, EPOCH)


def _recipe(ds, work, workers):
    import mindspore as ms

    vision, parallel = ds.vision, {"num_parallel_workers": workers}
    chain = [vision.RandomCropDecodeResize(224, (0.08, 1.0), (0.75, 1.333)), vision.RandomHorizontalFlip(0.5)]
    chain += [vision.Normalize(MEAN, STD), vision.HWC2CHW()]
    train = ds.ImageFolderDataset(str(work / "photos"), shuffle=True, **parallel)
    train = train.map(ds.transforms.TypeCast(ms.int32), "label", **parallel).map(chain, "image", **parallel)
    iterator = train.batch(64, drop_remainder=True).create_tuple_iterator(do_copy=False)
    while True:
        for images, _ in iterator:
            yield images.shape[0]


@loader("mindspore-client")
def feedline(work):
    import feedline.mindspore as ds

    return _recipe(ds, work, CORES)


@loader("mindspore")
def mindspore(work):
    import mindspore.dataset as ds

    return _recipe(ds, work, CORES)
