"""The main job, ending on a CUDA device, in batches of 256. Each loader waits for the device before a batch counts."""

from harness import CORES, loader
from jobs.images import EPOCH, MEAN, STD, link_photos

BATCH = 256


def prepare(work, data):
    link_photos(work / "photos", data, 8 * EPOCH)


def _arrived(batches):
    import torch

    while True:
        for images, _ in batches():
            torch.cuda.current_stream().synchronize()
            yield len(images)


def _feedline(work, offload):
    import feedline as ds
    from feedline import vision

    chain = [vision.Decode(), vision.RandomResizedCrop(224, antialias=True), vision.RandomHorizontalFlip()]
    chain += [vision.Normalize(MEAN, STD), vision.HWC2CHW()]
    train = ds.ImageFolderDataset(work / "photos", shuffle=True).map(chain, "image", offload=offload).batch(BATCH)
    on_device = train.to_device("cuda")
    return _arrived(lambda: on_device)


@loader("trainers-client")
def feedline_offloaded(work):
    return _feedline(work, offload=True)


@loader("trainers-client")
def feedline(work):
    return _feedline(work, offload=False)


@loader("dali")
def dali_gpu(work):
    from nvidia.dali import fn, pipeline_def, types

    @pipeline_def(batch_size=BATCH, num_threads=CORES, device_id=0)
    def pipeline():
        files, labels = fn.readers.file(file_root=str(work / "photos"), random_shuffle=True)
        images = fn.decoders.image_random_crop(files, device="mixed", output_type=types.RGB, random_area=[0.08, 1.0])
        images, mirror = fn.resize(images, size=[224, 224]), fn.random.coin_flip()
        return fn.crop_mirror_normalize(images, dtype=types.FLOAT, mean=MEAN, std=STD, mirror=mirror), labels

    train = pipeline()
    train.build()
    while True:
        yield len(train.run()[0])


@loader("torch")
def pytorch(work):
    """torchvision's decoder and uint8 transforms in the workers, pinned batches, and normalising on the device."""
    import torch
    from torchvision import datasets, io
    from torchvision.transforms import v2

    transform = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])
    photos = datasets.ImageFolder(work / "photos", transform, loader=lambda path: io.decode_image(path, mode="RGB"))
    options = {"num_workers": CORES, "pin_memory": True, "persistent_workers": True}
    train = torch.utils.data.DataLoader(photos, BATCH, shuffle=True, **options)
    mean, std = (torch.tensor(values, device="cuda")[:, None, None] for values in (MEAN, STD))
    return _arrived(lambda: (((images.cuda(non_blocking=True) - mean) / std, labels) for images, labels in train))
