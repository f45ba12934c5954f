"""Policies, erasing and mixing."""

import collections
import itertools

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from support import picture

from feedline import vision
from feedline.vision import ImageBatchFormat

IMAGE = (picture(40, 50) * 0.7 + 20).astype(np.uint8)
PIL = Image.fromarray(IMAGE)
GREY = (128, 128, 128)


def by_pillow(shear, shift, degrees, factor, bits, threshold):
    """Every result of one change of this strength."""
    results = [PIL, ImageOps.autocontrast(PIL), ImageOps.equalize(PIL)]
    results += [ImageOps.posterize(PIL, bits), ImageOps.solarize(PIL, threshold)]
    for sign in (1, -1):
        for name in ("Brightness", "Color", "Contrast", "Sharpness"):
            results.append(getattr(ImageEnhance, name)(PIL).enhance(1 + sign * factor))
        s = sign * shear
        for back in [(1, s, -20 * s, 0, 1, 0), (1, 0, 0, s, 1, -25 * s), (1, 0, sign * shift[0], 0, 1, 0)]:
            results.append(PIL.transform(PIL.size, Image.AFFINE, back, fillcolor=GREY))
        results.append(PIL.rotate(0, translate=(0, sign * shift[1]), fillcolor=GREY))
        results.append(PIL.rotate(sign * degrees, fillcolor=GREY))
    return {result.tobytes() for result in results}


def test_rand_augment_makes_the_fourteen_changes():
    augment = vision.RandAugment(1, 21, fill_value=128)
    counts = collections.Counter(augment(PIL).tobytes() for _ in range(700))
    assert set(counts) == by_pillow(0.21, (15, 12), 21, 0.63, 5, 76.5)
    assert 30 < counts[PIL.tobytes()] < 70


def test_trivial_augment_at_its_weakest_and_strongest():
    augment = vision.TrivialAugmentWide(2, fill_value=128)
    expected = by_pillow(0.99, (32, 32), 135, 0.99, 2, 0) | by_pillow(0, (0, 0), 0, 0, 8, 255)
    assert {augment(PIL).tobytes() for _ in range(1000)} == expected


def test_arrays_get_the_changes_that_pil_images_get():
    augment, distances = vision.RandAugment(1, 21, fill_value=128), []
    results = np.array([np.frombuffer(one, np.uint8) for one in by_pillow(0.21, (15, 12), 21, 0.63, 5, 76.5)], int)
    for result in {augment(IMAGE).tobytes() for _ in range(400)}:
        distances.append(np.abs(results - np.frombuffer(result, np.uint8)).mean(axis=1))
    assert sorted(np.argmin(distances, axis=1)) == list(range(23))
    assert np.sort(np.min(distances, axis=1))[-2] < 0.6  # OpenCV equalises in another way


def test_the_number_of_changes():
    assert np.array_equal(vision.RandAugment(0)(IMAGE), IMAGE)
    assert len({vision.RandAugment(2)(IMAGE).tobytes() for _ in range(200)}) > 100


@pytest.mark.parametrize(
    ("policy", "pair"),
    [
        ("IMAGENET", lambda: ImageOps.equalize(ImageOps.posterize(PIL, 6))),
        ("CIFAR10", lambda: ImageOps.solarize(ImageOps.autocontrast(PIL), 170)),
        ("SVHN", lambda: ImageOps.equalize(PIL).rotate(10)),
    ],
)
def test_auto_augment_applies_its_pairs(policy, pair):
    augment = vision.AutoAugment(vision.AutoAugmentPolicy[policy])
    results = {augment(PIL).tobytes() for _ in range(500)}
    assert pair().tobytes() in results
    assert len(results) > 30


def digit(number):
    return lambda x: 10 * x + number


def test_choosing_among_the_users_transforms():
    zero = np.zeros((1, 1), int)
    uniform = vision.UniformAugment([digit(1), digit(2), digit(3)], 2)
    counts = collections.Counter(uniform(zero).item() for _ in range(400))
    assert set(counts) == {0, 1, 2, 3, *(10 * a + b for a, b in itertools.permutations((1, 2, 3), 2))}
    assert 70 < counts[0] < 130
    select = vision.RandomSelectSubpolicy([[(digit(1), 1.0), (digit(2), 0.5)], [(digit(3), 0.0), (digit(4), 1)]])
    assert {select(zero).item() for _ in range(50)} == {1, 12, 4}


def test_erase():
    expected, own = IMAGE.copy(), IMAGE.copy()
    expected[35:, 2:6] = (1, 2, 3)
    assert np.array_equal(vision.Erase(35, 2, 30, 4, (1, 2, 3))(own), expected)
    assert np.array_equal(own, IMAGE)
    assert vision.Erase(35, 2, 30, 4, (1, 2, 3))(PIL) == Image.fromarray(expected)
    assert type(vision.Erase(35, 2, 30, 4, (1, 2, 3), inplace=True)(own)) is np.ndarray
    assert np.array_equal(own, expected)


def test_random_erasing():
    erase, blank = vision.RandomErasing(1.0, (0.1, 0.2), (2, 3), (1, 2, 3)), np.zeros((3, 60, 80), np.float32)
    for _ in range(30):
        result = erase(blank)
        rows, columns = result[0].any(axis=1).sum(), result[0].any(axis=0).sum()
        assert result.sum(axis=(1, 2)).tolist() == [rows * columns * value for value in (1, 2, 3)]
        assert 0.09 < rows * columns / 4800 < 0.21 and 1.9 < rows / columns < 3.2
    noise = vision.RandomErasing(1.0, (0.3, 0.3), value="random")(blank)
    assert noise[noise != 0].std() == pytest.approx(1, abs=0.05)
    assert not vision.RandomErasing(1.0, (2, 3), value=1)(blank).any()
    assert not blank.any()


def test_cut_out():
    areas = {int((vision.CutOut(3)(np.ones((6, 8, 3))) == 0).sum()) for _ in range(100)}
    assert areas == {3 * 4, 3 * 6, 3 * 9}
    planes = vision.CutOut(2, 5, is_hwc=False)(np.ones((3, 30, 30)))
    assert (planes == planes[0]).all() and 4 < (planes[0] == 0).sum() <= 20


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize(
    "mix",
    [
        vision.MixUpBatch(),
        vision.MixUp(8, 1.0),
        vision.CutMixBatch(ImageBatchFormat.NHWC),
        vision.CutMixBatch(ImageBatchFormat.NCHW),
    ],
    ids=repr,
)
def test_labels_say_how_much_of_each_image_went_in(mix, dtype):
    levels = np.arange(6) * 50
    shape = (6, 3, 12, 10) if "NCHW" in repr(mix) else (6, 12, 10, 3)
    batch = np.broadcast_to(levels[:, None, None, None], shape).astype(dtype)
    kept = []
    for _ in range(20):
        images, labels = mix(batch, np.eye(6, dtype=np.int32))
        assert (images.dtype, labels.dtype) == ((float, float) if mix.name == "MixUp" else (dtype, np.float32))
        np.testing.assert_allclose(
            images.mean(axis=(1, 2, 3)), labels @ levels, atol=0.51 if dtype == np.uint8 else 0.01
        )
        np.testing.assert_allclose(labels.sum(axis=1), 1, atol=1e-6)
        kept += labels.diagonal().tolist()
    assert 0.35 < np.mean(kept) < 0.85


def test_alpha_and_prob():
    batch, labels = np.zeros((40, 8, 8, 3), np.uint8), np.eye(40)

    def shares(mix):
        return np.array([mix(batch, labels)[1].diagonal().min() for _ in range(60)])

    assert shares(vision.MixUpBatch(50)).std() < 0.1
    assert shares(vision.MixUpBatch(0.1)).std() > 0.35
    assert (shares(vision.CutMixBatch(ImageBatchFormat.NHWC, prob=0.0)) == 1).all()
