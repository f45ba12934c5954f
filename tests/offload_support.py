"""The checks of offloading that hold on any PyTorch device. Each takes the device."""

import json

import numpy as np
import pytest
from PIL import Image
from support import MEAN, STD, encode, picture

import feedline as ds
from feedline import transforms, vision
from feedline.vision import Border, Inter

JITTER = vision.RandomColorAdjust(0.4, 0.4, 0.4, 0.1)
CHAINS = {
    "train": [vision.RandomResizedCrop(40), vision.RandomHorizontalFlip()],
    "eval": [vision.Resize(44, Inter.BICUBIC, antialias=True), vision.CenterCrop(40)],
    "dino": [
        vision.RandomResizedCrop(40, interpolation=Inter.PILCUBIC),
        transforms.RandomApply([JITTER], 0.8),
        vision.RandomGrayscale(0.3),
        vision.RandomGaussianBlur(9, prob=0.5),
        transforms.RandomApply([vision.AdjustGamma(0.7), vision.Invert()], 0.3),
    ],
    "solarised": [vision.Resize((40, 40), Inter.AREA), transforms.RandomApply([vision.Solarize(128)])],
    "borders": [
        vision.RandomScale(interpolation=Inter.NEAREST),
        JITTER,
        vision.RandomCrop(70, 4, True, (200, 100, 9)),
        vision.RandomVerticalFlip(),
        vision.Pad(5, padding_mode=Border.REFLECT),
        vision.Resize(40, Inter.BICUBIC),
    ],
    "partly": [vision.RandomResizedCrop(50), vision.RandAugment(), vision.RandomCrop(40), JITTER],
}
ENDING = [vision.Normalize(MEAN, STD), vision.HWC2CHW(), vision.RandomErasing()]
MIX = transforms.RandomChoice([vision.MixUpBatch(0.8), vision.CutMixBatch(vision.ImageBatchFormat.NCHW)])


def files():
    """Baseline JPEGs of each sampling, one of them large, and the kinds that a device's decoder does not take."""
    plain = [
        encode(picture(60 + 9 * seed, 150 - 7 * seed, seed), subsampling=seed % 3, quality=90) for seed in range(7)
    ]
    image = picture(70, 90, 9)
    others = [encode(image, "PNG"), encode(image, progressive=True), encode(Image.fromarray(image).convert("CMYK"))]
    return [*plain, encode(image[..., 0]), encode(picture(520, 90, 3)), *others]


def pipeline(name, mixed=False, offload=True, workers=None):
    ds.config.set_seed(5)
    rows = ds.NumpySlicesDataset({"image": files(), "label": np.eye(12, dtype=np.float32)})
    batches = rows.map([vision.Decode(), *CHAINS[name], *ENDING], "image", None, workers, offload=offload).batch(4)
    return batches.map(MIX, ["image", "label"]) if mixed else batches


def arrays(loader):
    return [[tensor.cpu().numpy() for tensor in batch] for batch in loader]


def check_near_the_host(device, name, mixed=False):
    """Each image is within 2 levels of the host's on average. Returns the largest such difference."""
    found, expected = arrays(pipeline(name, mixed).to_device(device)), list(pipeline(name, mixed, offload=False))
    assert len(found) == len(expected) == 3
    errors = []
    for (images, labels), (hosts, hosts_labels) in zip(found, expected):
        assert (images.shape, images.dtype) == (hosts.shape, hosts.dtype) and np.array_equal(labels, hosts_labels)
        errors += (np.abs(images - hosts) * np.reshape(STD, (3, 1, 1))).mean(axis=(1, 2, 3)).tolist()
    assert max(errors) <= 2, errors
    return max(errors)


def check_exact_for_any_workers_and_after_a_resume(device):
    loader = pipeline("dino", True, workers=1).to_device(device)
    states, whole = [], []
    for _ in range(2):
        for batch in loader:
            whole += arrays([batch])
            states.append(json.dumps(loader.state_dict()))
    for step in (0, 3):
        resumed = pipeline("dino", True, workers=2).to_device(device)
        resumed.load_state_dict(json.loads(states[step]))
        rest = arrays(resumed)
        np.testing.assert_equal(rest, whole[step + 1 : step + 3])


def check_damaged_files(device, folder):
    (folder / "a").mkdir()
    for index in range(9):
        data = encode(picture(64, 64, index))
        (folder / "a" / f"{index}.jpg").write_bytes(data[:-300] if index == 5 else data)

    def loader():
        chain = [vision.Decode(), vision.Crop((0, 0), 8)]
        return ds.ImageFolderDataset(folder, shuffle=False).map(chain, offload=True).batch(4).to_device(device)

    with pytest.raises(ds.OpError, match=r"Decode \(map at .*5\.jpg.*cut short"):
        arrays(loader())
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    found = np.concatenate([images for images, _ in arrays(loader())]).astype(int)
    expected = [Image.open(folder / "a" / f"{index}.jpg").crop((0, 0, 8, 8)) for index in range(9) if index != 5]
    assert np.abs(found - np.stack(expected)).mean(axis=(1, 2, 3)).max() <= 2
