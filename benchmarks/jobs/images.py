"""The main job: decode, random resized crop to 224, flip, normalise, CHW float32, shuffled, in batches of 64."""

import gc
import itertools
import os

from harness import CORES, loader, start_ray

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
EPOCH = 6400  # links to the photographs make an epoch at least this long, so that its end counts for little
CACHED = 1280


def link_photos(folder, data, count):
    photos = sorted(path for path in data.glob("*/*") if path.suffix.lower() in (".jpg", ".jpeg"))
    if not photos:
        raise SystemExit(f"{data} has no JPEG files in class folders.")
    for index, photo in zip(range(count or len(photos)), itertools.cycle(photos)):
        (folder / photo.parent.name).mkdir(parents=True, exist_ok=True)
        (folder / photo.parent.name / f"{index:07}.jpg").symlink_to(photo)


def prepare(work, data):
    link_photos(work / "photos", data, EPOCH)
    link_photos(work / "cached", data, CACHED)


def rows_of(batches):
    """Epochs without end. The last column has an entry for each row."""
    while True:
        for batch in batches:
            yield len(batch[-1])


def torch_batches(folder, transform, size, decoder):
    """With torchvision's own decoder, or else with Pillow's."""
    import torch
    from torchvision import datasets, io

    reading = {"loader": lambda path: io.decode_image(path, mode="RGB")} if decoder else {}
    photos = datasets.ImageFolder(folder, transform, **reading)
    return rows_of(torch.utils.data.DataLoader(photos, size, shuffle=True, num_workers=CORES, persistent_workers=True))


def _pipeline(folder, antialias=False, cache=False):
    import feedline as ds
    from feedline import vision

    crop = vision.RandomResizedCrop(224, antialias=antialias)
    chain = [crop, vision.RandomHorizontalFlip(), vision.Normalize(MEAN, STD), vision.HWC2CHW()]
    if cache:
        train = ds.ImageFolderDataset(folder, shuffle=True, decode=True, cache=ds.DatasetCache(1)).map(chain, "image")
    else:
        train = ds.ImageFolderDataset(folder, shuffle=True).map([vision.Decode(), *chain], "image")
    return train.batch(64)


@loader("feedline")
def feedline(work):
    return rows_of(_pipeline(work / "photos"))


@loader("feedline")
def feedline_first_epoch(work):
    """No two files are alike, and each epoch is a new pipeline's, so the seek index is built and never used."""
    if not (work / "distinct").exists():
        for link in work.glob("photos/*/*"):
            (folder := work / "distinct" / link.parent.name).mkdir(parents=True, exist_ok=True)
            (folder / link.name).write_bytes(link.read_bytes() + link.name.encode())
        os.sync()
    while True:
        for _, labels in _pipeline(work / "distinct").create_tuple_iterator(num_epochs=1):
            yield len(labels)
        gc.collect()


@loader("feedline")
def feedline_antialiased(work):
    return rows_of(_pipeline(work / "photos", antialias=True))


@loader("feedline")
def feedline_cached(work):
    """The epochs that fill the cache are not timed."""
    batches = rows_of(_pipeline(work / "cached", cache=True))
    yield next(batches)
    yield sum(itertools.islice(batches, 4 * CACHED // 64))
    yield from batches


@loader("mindspore")
def mindspore_fused(work):
    import mindspore.dataset as ds
    from mindspore.dataset import vision

    chain = [vision.RandomCropDecodeResize(224), vision.RandomHorizontalFlip(), vision.Normalize(MEAN, STD)]
    train = ds.ImageFolderDataset(str(work / "photos"), shuffle=True, num_parallel_workers=CORES)
    train = train.map([*chain, vision.HWC2CHW()], "image", num_parallel_workers=CORES).batch(64)
    iterator = train.create_tuple_iterator(output_numpy=True, do_copy=False)
    while True:
        for images, _ in iterator:
            yield len(images)


@loader("dali")
def dali_cpu(work):
    from nvidia.dali import fn, pipeline_def, types

    @pipeline_def(batch_size=64, num_threads=CORES, device_id=None)
    def pipeline():
        files, labels = fn.readers.file(file_root=str(work / "photos"), random_shuffle=True)
        images = fn.decoders.image_random_crop(files, device="cpu", output_type=types.RGB, random_area=[0.08, 1.0])
        images = fn.resize(images, size=[224, 224])
        mirror = fn.random.coin_flip()
        return fn.crop_mirror_normalize(images, dtype=types.FLOAT, mean=MEAN, std=STD, mirror=mirror), labels

    train = pipeline()
    train.build()
    while True:
        yield len(train.run()[0])


@loader("torch")
def pytorch(work):
    """torchvision's own decoder, and v2 transforms on uint8 tensors, as its performance notes advise."""
    import torch
    from torchvision.transforms import v2

    chain = [v2.RandomResizedCrop(224, antialias=True), v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32)]
    return torch_batches(work / "photos", v2.Compose([*chain, v2.Normalize(MEAN, STD, inplace=True)]), 64, decoder=True)


@loader("tensorflow")
def tf_data(work):
    import tensorflow as tf

    def load(path, label):
        data = tf.io.read_file(path)
        corner, size, _ = tf.image.sample_distorted_bounding_box(
            tf.image.extract_jpeg_shape(data),
            tf.zeros([0, 0, 4]),
            min_object_covered=0,
            area_range=(0.08, 1.0),
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )
        window = tf.concat([corner[:2], size[:2]], 0)
        image = tf.image.decode_and_crop_jpeg(data, window, channels=3, dct_method="INTEGER_ACCURATE")
        image = tf.image.random_flip_left_right(tf.image.resize(image, [224, 224]))
        return tf.transpose((image - MEAN) / STD, [2, 0, 1]), label

    paths = sorted(map(str, work.glob("photos/*/*")))
    train = tf.data.Dataset.from_tensor_slices((paths, [0] * len(paths))).shuffle(len(paths)).repeat()
    for images, _ in train.map(load, tf.data.AUTOTUNE, deterministic=False).batch(64).prefetch(tf.data.AUTOTUNE):
        yield len(images)


def _pillow_batch(batch):
    import io
    import math
    import random

    import numpy as np
    from PIL import Image

    out = np.empty((len(batch["bytes"]), 3, 224, 224), np.float32)
    for index, data in enumerate(batch["bytes"]):
        image = Image.open(io.BytesIO(data)).convert("RGB")
        box = (0, 0, *image.size)
        for _ in range(10):
            area = image.width * image.height * random.uniform(0.08, 1)
            ratio = math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
            width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < width <= image.width and 0 < height <= image.height:
                left, top = random.randint(0, image.width - width), random.randint(0, image.height - height)
                box = (left, top, left + width, top + height)
                break
        pixels = np.asarray(image.resize((224, 224), Image.BILINEAR, box))
        out[index] = (pixels[:, ::-1] if random.random() < 0.5 else pixels).transpose(2, 0, 1)
    out -= np.float32(MEAN)[:, None, None]
    out /= np.float32(STD)[:, None, None]
    return {"image": out}


@loader("raydata")
def ray_data(work):
    ray = start_ray(work)
    files = ray.data.read_binary_files(str(work / "photos"), shuffle="files", override_num_blocks=EPOCH // 128)
    train = files.map_batches(_pillow_batch, batch_size=64)
    while True:
        for batch in train.iter_batches(batch_size=64):
            yield len(batch["image"])
