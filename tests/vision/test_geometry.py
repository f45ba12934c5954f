"""Resizes, borders, crops and warps against OpenCV, Pillow and NumPy."""

import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import digests, encode, picture, use

import feedline as ds
from feedline import vision
from feedline.vision import Border, Inter

IMAGE = picture(36, 44)
PIL = Image.fromarray(IMAGE)
SQUARE, SKEWED = [[0, 0], [43, 0], [43, 35], [0, 35]], [[3, 2], [38, 5], [41, 33], [1, 29]]
OPENCV = {Inter.NEAREST: 0, Inter.BILINEAR: 1, Inter.BICUBIC: 2, Inter.AREA: 3}
PILLOW = {Inter.NEAREST: 0, Inter.BILINEAR: 2, Inter.BICUBIC: 3, Inter.PILCUBIC: 3, Inter.ANTIALIAS: 1}
WARPS = [Inter.NEAREST, Inter.BILINEAR, Inter.BICUBIC]
sizes = st.tuples(st.integers(1, 70), st.integers(1, 70))


@pytest.mark.parametrize("inter", OPENCV)
@given(before=sizes, after=sizes, channels=st.sampled_from([1, 3, 4]), dtype=st.sampled_from(["u1", "u2", "f4", "f8"]))
def test_resize_follows_opencv(inter, before, after, channels, dtype):
    image = np.random.default_rng(0).integers(0, 256, (*before, channels)).astype(dtype)
    expected = cv2.resize(image, after[::-1], interpolation=OPENCV[inter]).reshape(*after, channels)
    tolerance = 0 if inter == Inter.NEAREST else 1 if dtype[0] == "u" else 0.01
    np.testing.assert_allclose(vision.Resize(after, inter)(image), expected, rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize("inter", PILLOW)
@pytest.mark.parametrize("size", [(13, 20), (50, 31)])
def test_resize_follows_pillow(inter, size):
    expected = PIL.resize(size[::-1], PILLOW[inter])
    assert vision.Resize(size, inter)(PIL) == expected
    if inter not in (Inter.NEAREST, Inter.BILINEAR):
        assert np.array_equal(vision.Resize(size, inter, antialias=True)(IMAGE), expected)


def test_antialiased_floats_follow_pillow():
    plane = IMAGE[:, :, 0].astype(np.float32)
    expected = Image.fromarray(plane).resize((9, 50), Image.BILINEAR)
    np.testing.assert_allclose(vision.Resize((50, 9), antialias=True)(plane), expected, atol=1e-3)


def test_resized_crop_and_random_resize():
    assert np.array_equal(vision.ResizedCrop(2, 3, 10, 20, 15)(IMAGE), cv2.resize(IMAGE[2:12, 3:23], (15, 15)))
    results = {vision.RandomResize((9, 8))(IMAGE).tobytes() for _ in range(50)}
    assert results == {vision.Resize((9, 8), inter)(IMAGE).tobytes() for inter in OPENCV}
    assert len({vision.RandomResize(9)(PIL).tobytes() for _ in range(50)}) == 3


@pytest.mark.parametrize("border", Border)
@given(padding=st.lists(st.integers(0, 9), min_size=4, max_size=4), height=st.integers(1, 5))
def test_pad_equals_numpys(border, padding, height):
    image, (left, top, right, bottom) = IMAGE[:height, :4], padding
    options = {"constant_values": 7} if border == Border.CONSTANT else {}
    expected = np.pad(image, [(top, bottom), (left, right), (0, 0)], border.value, **options)
    pad = vision.Pad(padding, 7, border)
    assert np.array_equal(pad(image), expected)
    assert np.array_equal(pad(image[:, :, 0]), expected[:, :, 0])
    assert np.array_equal(pad(np.stack([image, image]))[1], expected)
    assert pad(Image.fromarray(image)) == Image.fromarray(expected)


def test_pad_to_size_and_colours():
    expected = cv2.copyMakeBorder(IMAGE, 2, 3, 1, 2, cv2.BORDER_CONSTANT, value=(1, 2, 3))
    assert np.array_equal(vision.PadToSize((41, 47), fill_value=(1, 2, 3))(IMAGE), expected)
    assert np.array_equal(vision.PadToSize(50, (4, 0))(IMAGE), np.pad(IMAGE, [(4, 10), (0, 6), (0, 0)]))


@pytest.mark.parametrize("mode", ["P", "1", "L", "RGBA", "I", "F"])
def test_a_padded_pil_image_keeps_its_mode(mode):
    image = PIL.convert(mode)
    padded = vision.Pad(2, padding_mode=Border.EDGE)(image)
    assert padded.crop((2, 2, 46, 38)) == image
    assert padded.getpixel((0, 0)) == image.getpixel((0, 0))


def test_random_crop_reaches_every_place():
    row = np.array([[1, 2, 3]])

    def seen(*arguments, **options):
        return {tuple(vision.RandomCrop(*arguments, **options)(row)[0]) for _ in range(60)}

    assert seen((1, 2)) == {(1, 2), (2, 3)}
    assert seen((1, 2), (1, 0), fill_value=9) == {(9, 1), (1, 2), (2, 3), (3, 9)}
    assert seen((1, 1), (2, 0), fill_value=9) == {(9,), (1,), (2,), (3,)}
    assert seen((1, 4), pad_if_needed=True, padding_mode=Border.REFLECT) == {(2, 1, 2, 3), (1, 2, 3, 2)}


@pytest.mark.parametrize("to_pil", [False, True])
@pytest.mark.parametrize(
    "chain",
    [
        [vision.Resize(30), vision.RandomCrop(28, 2, fill_value=(9, 8, 7)), vision.RandomHorizontalFlip()],
        [vision.RandomHorizontalFlip(), vision.RandomCrop(30, 3, padding_mode=Border.REFLECT), vision.Pad(1, 5)],
        [vision.ResizedCrop(1, 2, 30, 20, 16), vision.RandomVerticalFlip(), vision.RandomResize(12)],
        [vision.RandomResizedCrop(16, interpolation=Inter.BICUBIC), vision.RandAugment(), vision.Grayscale(3)],
    ],
)
def test_fusion_changes_no_pixel(chain, to_pil):
    files = [np.frombuffer(encode(IMAGE), np.uint8)] * 24
    results = []
    for fusion in (True, False):
        use("inline", fusion)
        steps = [vision.Decode(to_pil), *chain, vision.Normalize([9], [3]), vision.HWC2CHW()]
        results.append(digests(ds.NumpySlicesDataset({"image": files}, shuffle=False).map(steps)))
    assert results[0] == results[1]
    assert len(set(results[0])) > 5


def test_an_image_and_its_mask_move_alike():
    chain = [
        vision.RandomResizedCrop(30),
        vision.RandomCrop(24, 4),
        vision.RandomHorizontalFlip(),
        vision.RandomVerticalFlip(),
    ]
    pairs = ds.NumpySlicesDataset({"image": [IMAGE] * 12, "mask": [IMAGE[:, :, 1]] * 12}).map(chain, ["image", "mask"])
    rows = list(pairs)
    assert all(np.array_equal(image[:, :, 1], mask) for image, mask in rows)
    assert len(set(digests(rows))) == 12


def test_ten_crops_and_patches():
    boxes = [(0, 0), (34, 0), (0, 28), (34, 28), (17, 14)]
    expected = [side.crop((x, y, x + 10, y + 8)) for side in (PIL, PIL.transpose(1)) for x, y in boxes]
    assert list(vision.TenCrop((8, 10), use_vertical_flip=True)(PIL)) == expected
    patches = vision.SlicePatches(2, 3, fill_value=5)(IMAGE)
    whole = np.vstack([np.hstack(patches[:3]), np.hstack(patches[3:])])
    assert np.array_equal(whole, np.pad(IMAGE, [(0, 0), (0, 1), (0, 0)], constant_values=5))
    assert np.array_equal(np.hstack(vision.SlicePatches(1, 3, vision.SliceMode.DROP)(IMAGE)), IMAGE[:, :42])


def assert_warped(result, image, matrix, inter, fill=0):
    """Within a level of OpenCV, but for pixels that lie halfway between two nearest ones."""
    matrix = np.vstack([matrix, [0, 0, 1]])[:3]
    expected = cv2.warpPerspective(image, matrix, result.shape[1::-1], flags=OPENCV[inter], borderValue=fill)
    assert (result.shape, result.dtype) == (expected.shape, image.dtype)
    assert (np.abs(result.astype(float) - expected) > 1).mean() <= (0.005 if inter == Inter.NEAREST else 0)


def about_centre(linear, shift=(0, 0), centre=(21.5, 17.5)):
    return np.c_[linear, np.add(centre, shift) - np.dot(linear, centre)]


@pytest.mark.parametrize("inter", WARPS)
@pytest.mark.parametrize("image", [IMAGE, IMAGE[:, :, 0], IMAGE.astype("f4"), IMAGE.astype("u2")])
def test_warps_follow_opencv(inter, image):
    fill = (10, 20, 30) if image.ndim == 3 else 10
    rotated = vision.Rotate(-37, inter, center=(10, 5), fill_value=fill)(image)
    assert_warped(rotated, image, cv2.getRotationMatrix2D((10, 5), -37, 1), inter, fill)
    x, y = math.tan(math.radians(10)), math.tan(math.radians(-5))
    linear = cv2.getRotationMatrix2D((0, 0), -20, 1.2)[:, :2] @ [[1, 0], [-y, 1]] @ [[1, -x], [0, 1]]
    moved = vision.Affine(20, (0.1, -0.2), 1.2, (10, -5), inter, fill)(image)
    assert_warped(moved, image, about_centre(linear, (4.4, -7.2)), inter, fill)
    skew = cv2.getPerspectiveTransform(np.float32(SQUARE), np.float32(SKEWED))
    assert_warped(vision.Perspective(SQUARE, SKEWED, inter)(image), image, skew, inter)


@pytest.mark.parametrize("inter", WARPS)
def test_warps_of_pil_images_are_pillows(inter):
    kind = PILLOW[inter]
    assert vision.Rotate(33, inter, True, fill_value=9)(PIL) == PIL.rotate(33, kind, True, fillcolor=(9, 9, 9))
    assert vision.Rotate(33, inter, center=(3, 4))(PIL) == PIL.rotate(33, kind, center=(3, 4))
    moved = PIL.transform(PIL.size, Image.AFFINE, (0.5, 0, 5.5, 0, 0.5, 9), kind)
    assert vision.Affine(0, (0.25, 0), 2, 0, inter)(PIL) == moved
    back = cv2.getPerspectiveTransform(np.float32(SKEWED), np.float32(SQUARE)).ravel()[:8]
    skewed = np.asarray(PIL.transform(PIL.size, Image.PERSPECTIVE, back, kind))
    assert (np.asarray(vision.Perspective(SQUARE, SKEWED, inter)(PIL)) != skewed).mean() < 0.001


@pytest.mark.parametrize("inter", WARPS)
@pytest.mark.parametrize("quarters", range(-1, 5))
def test_right_angles_are_exact(inter, quarters):
    image = IMAGE[:35]
    assert np.array_equal(vision.Rotate(90 * quarters, inter, expand=True)(image), np.rot90(image, quarters))


def test_rotation_keeps_labels_and_the_whole_image():
    labels = np.arange(36 * 44).reshape(36, 44) + 2**60
    assert set(vision.Rotate(20)(np.stack([labels] * 2)).flat) <= {0, *labels.flat}
    turned = vision.Rotate(30, Inter.BILINEAR, expand=True)(np.ones((36, 44), np.float32))
    assert turned.shape == (53, 56)
    assert turned.sum() == pytest.approx(36 * 44, rel=0.002)


def test_random_warps_draw_from_their_ranges():
    dot = np.zeros((41, 41), np.uint8)
    dot[20, 20] = dot[20, 36] = 255

    def dots(transform):
        return np.array(
            [np.argwhere(result)[[0, -1]] for result in (transform(dot) for _ in range(80)) if result.any()]
        )

    heights = dots(vision.RandomRotation(30))[:, :, 0] - 20
    assert -8 <= heights.min() <= -6 and 6 <= heights.max() <= 8
    shifted = dots(vision.RandomAffine(0, translate=(-0.1, 0, 0.1, 0.2)))[:, 0] - 20
    assert (set(shifted[:, 0]), set(shifted[:, 1])) == (set(range(4, 9)), set(range(-4, 1)))
    random = vision.RandomAffine((20, 20), (0.1, 0.1), (1.2, 1.2), (10, 10, 5, 5), Inter.BILINEAR, 7)
    assert np.array_equal(random(IMAGE), vision.Affine(20, (0.1, 0), 1.2, (10, 5), Inter.BILINEAR, 7)(IMAGE))
    white = np.ones((41, 41), np.uint8)
    pulled = np.array([vision.RandomPerspective(0.5, 1.0, Inter.NEAREST)(white) for _ in range(50)])
    assert pulled[:, 10:31, 10:31].all()
    assert 0.45 < pulled.mean() < 0.7
    assert np.array_equal(vision.RandomPerspective(0.0, 1.0)(IMAGE), IMAGE)
