"""Colour, tone and filter transforms against OpenCV, Pillow and arithmetic."""

import colorsys

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageEnhance, ImageOps
from support import picture

from feedline import vision

IMAGE = (picture(37, 45) * 0.7 + 20).astype(np.uint8)
PIL = Image.fromarray(IMAGE)
FLOAT = IMAGE.astype(np.float32) / 255
images = arrays(np.uint8, st.tuples(st.integers(1, 9), st.integers(1, 40), st.just(3)))

ENHANCERS = [
    (vision.AdjustBrightness, ImageEnhance.Brightness),
    (vision.AdjustContrast, ImageEnhance.Contrast),
    (vision.AdjustSaturation, ImageEnhance.Color),
    (vision.AdjustSharpness, ImageEnhance.Sharpness),
]


def assert_near(result, expected, levels=0):
    np.testing.assert_allclose(np.asarray(result), np.asarray(expected), rtol=0, atol=levels, strict=True)


@pytest.mark.parametrize(("ours", "pillows"), ENHANCERS)
@given(image=images, factor=st.floats(0, 2))
def test_enhancers_follow_pillow(ours, pillows, image, factor):
    expected = pillows(Image.fromarray(image)).enhance(factor)
    assert ours(factor)(Image.fromarray(image)) == expected
    assert_near(ours(factor)(image), expected, 1)


@pytest.mark.parametrize(("ours", "pillows"), ENHANCERS)
def test_enhancers_on_other_forms(ours, pillows):
    expected = np.asarray(pillows(PIL).enhance(0.6))
    assert_near(ours(0.6)(FLOAT) * 255, expected.astype(np.float32), 1.3)
    assert_near(ours(0.6)(IMAGE.astype(np.uint16) * 256) // 256, expected.astype(np.uint16), 1)
    assert_near(ours(0.6)(IMAGE[:, :, 0]), pillows(PIL.getchannel(0)).enhance(0.6), 1)


@given(image=images, factor=st.floats(0, 8))
def test_enhancers_round_to_the_nearest_level(image, factor):
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[:, :, None].astype(float)
    for (ours, _), base in zip(ENHANCERS, [0.0, grey.mean(), grey]):
        assert_near(ours(factor)(image).astype(float), (base + (image - base) * factor).clip(0, 255), 0.62)


def test_floats_are_not_clipped_and_bytes_saturate():
    assert vision.AdjustBrightness(4)(np.full((1, 1), 100.0)).item() == 400
    assert vision.AdjustBrightness(2**24)(np.array([[0, 1, 255]], np.uint8)).tolist() == [[0, 255, 255]]
    assert vision.AdjustContrast(2**24)(np.array([[0, 255]], np.uint8)).tolist() == [[0, 255]]


@given(image=images, turn=st.floats(-0.5, 0.5))
def test_hue_follows_opencv(image, turn):
    hsv = cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2HSV)
    hsv[:, :, 0] = (hsv[:, :, 0] + 360 * turn) % 360
    expected = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
    assert_near(vision.AdjustHue(turn)(image).astype(np.float32), expected, 0.55)
    assert_near(vision.AdjustHue(turn)(image.astype(np.float32)), expected, 0.01)


@pytest.mark.parametrize(("turn", "steps"), [(0.2, 51), (-0.3, 180)])
def test_hue_of_a_pil_image(turn, steps):
    hue, *rest = PIL.convert("HSV").split()
    turned = Image.merge("HSV", [Image.fromarray(np.asarray(hue) + np.uint8(steps)), *rest])
    assert vision.AdjustHue(turn)(PIL) == turned.convert("RGB")


@given(image=images, cutoff=st.floats(0, 49), bits=st.integers(1, 8), level=st.integers(0, 255))
def test_tables_equal_pillows(image, cutoff, bits, level):
    pil = Image.fromarray(image)
    for transform, expected in [
        (vision.Invert(), ImageOps.invert(pil)),
        (vision.Posterize(bits), ImageOps.posterize(pil, bits)),
        (vision.Solarize(level), ImageOps.solarize(pil, level)),
        (vision.AutoContrast(), ImageOps.autocontrast(pil)),
        (vision.AutoContrast(cutoff, [level, 0]), ImageOps.autocontrast(pil, cutoff, [level, 0])),
    ]:
        assert_near(transform(image), expected)
        assert transform(pil) == expected


@pytest.mark.parametrize("image", [IMAGE, IMAGE[:3, :4], IMAGE // 64, np.full((20, 20, 3), 7, np.uint8)])
def test_equalize_follows_opencv_and_pillow(image):
    assert_near(vision.Equalize()(image), np.dstack([cv2.equalizeHist(plane) for plane in cv2.split(image)]))
    assert vision.Equalize()(Image.fromarray(image)) == ImageOps.equalize(Image.fromarray(image))


def test_gamma_and_a_solarized_range():
    exact = (0.9 * FLOAT**0.7).astype(np.float32)
    assert_near(vision.AdjustGamma(0.7, 0.9)(FLOAT), exact, 1e-6)
    assert_near(vision.AdjustGamma(0.7, 0.9)(np.stack([IMAGE] * 2))[1].astype(np.float32), exact * 255, 1)
    assert_near(vision.AdjustGamma(0.7, 0.9)(PIL), vision.AdjustGamma(0.7, 0.9)(IMAGE))
    for dtype in (np.uint8, np.float32):
        assert vision.Solarize((10, 20))(np.array([[9, 10, 20, 21]], dtype)).tolist() == [[9, 245, 235, 21]]
    assert not vision.Posterize(0)(IMAGE).any()


@pytest.mark.parametrize(
    ("arguments", "size", "sigmas"), [((5,), (5, 5), (1.1, 1.1)), (((3, 9), (1, 2.5)), (3, 9), (1, 2.5))]
)
@pytest.mark.parametrize("image", [IMAGE, FLOAT, FLOAT.astype(float), IMAGE[:, :, 0], IMAGE[:2, :1]])
def test_blur_follows_opencv(arguments, size, sigmas, image):
    expected = cv2.GaussianBlur(image, size, sigmas[0], sigmaY=sigmas[1])
    assert_near(vision.GaussianBlur(*arguments)(image), expected, 1 if image.dtype == np.uint8 else 1e-5)


@pytest.mark.parametrize("name", vision.ConvertMode.__members__)
@pytest.mark.parametrize("image", [IMAGE, FLOAT])
def test_convert_color_follows_opencv(name, image):
    source = name.removeprefix("COLOR_").split("2")[0]
    image = image[:, :, 0] if source == "GRAY" else np.dstack([image, image[::-1, :, :1]])[:, :, : len(source)]
    assert_near(vision.ConvertColor(vision.ConvertMode[name])(image), cv2.cvtColor(image, getattr(cv2, name)), 1e-6)


def test_grey():
    expected = cv2.cvtColor(IMAGE, cv2.COLOR_RGB2GRAY)
    assert_near(vision.Grayscale()(IMAGE), expected)
    assert_near(vision.Grayscale(3)(expected), np.dstack([expected] * 3))
    assert vision.Grayscale()(PIL) == PIL.convert("L")
    assert vision.RandomGrayscale(1.0)(PIL) == PIL.convert("L").convert("RGB")


def test_hsv_follows_colorsys():
    rgb = np.concatenate([FLOAT[:4, :5], np.zeros((1, 5, 3)), np.ones((1, 5, 3))])
    expected = np.array([[colorsys.rgb_to_hsv(*pixel) for pixel in row] for row in rgb])
    assert_near(vision.RgbToHsv(is_hwc=True)(rgb), expected, 1e-12)
    assert_near(vision.HsvToRgb()(expected.transpose(2, 0, 1)[None]), rgb.transpose(2, 0, 1)[None], 1e-12)


def test_conversions():
    planes = IMAGE.transpose(2, 0, 1)
    assert_near(vision.ToTensor()(PIL), planes / np.float32(255))
    assert_near(vision.ToTensor(np.float16)(IMAGE), (planes / 255).astype(np.float16))
    assert_near(vision.ToType("int32")(PIL), IMAGE.astype(np.int32))
    assert_near(vision.Rescale(2, -3)(PIL), IMAGE.astype(np.float32) * 2 - 3)
    assert vision.ToPIL()(IMAGE) == PIL
    assert vision.ToPIL()(IMAGE[:, :, :1]) == PIL.getchannel(0)
    assert_near(vision.ToNumpy()(PIL), IMAGE)
    padded = vision.NormalizePad([1, 2, 3], [2, 4, 8], "float16", is_hwc=False)(planes)
    expected = np.dstack([(IMAGE - [1, 2, 3]) / [2, 4, 8], np.zeros(IMAGE.shape[:2])])
    assert_near(padded, expected.transpose(2, 0, 1).astype(np.float16))
    swap = vision.LinearTransformation(np.array([[0, 1], [2, 0]]), np.array([5, 1], np.uint8))
    assert swap(np.array([[[3, 4]]], np.uint8)).tolist() == [[[6, -2]]]


@pytest.mark.parametrize(
    ("random", "fixed"),
    [
        (vision.RandomInvert(0.25), vision.Invert()),
        (vision.RandomEqualize(0.25), vision.Equalize()),
        (vision.RandomAutoContrast(2, prob=0.25), vision.AutoContrast(2)),
        (vision.RandomAdjustSharpness(2, 0.25), vision.AdjustSharpness(2)),
        (vision.RandomGrayscale(0.25), vision.Grayscale(3)),
        (vision.RandomVerticalFlip(0.25), vision.VerticalFlip()),
    ],
    ids=lambda transform: transform.name,
)
def test_a_random_twin_acts_with_its_probability(random, fixed):
    results = [random(IMAGE).tobytes() for _ in range(200)]
    assert set(results) == {IMAGE.tobytes(), fixed(IMAGE).tobytes()}
    assert 30 < results.count(fixed(IMAGE).tobytes()) < 70


@pytest.mark.parametrize("image", [IMAGE, PIL], ids=["array", "pil"])
def test_a_range_of_one_value_gives_the_fixed_twin(image):
    for random, fixed in [
        (vision.RandomColor((1.5, 1.5)), vision.AdjustSaturation(1.5)),
        (vision.RandomSharpness((1.5, 1.5)), vision.AdjustSharpness(1.5)),
        (vision.RandomPosterize(3), vision.Posterize(3)),
        (vision.RandomSolarize((90, 90)), vision.Solarize(90)),
        (vision.RandomColorAdjust(contrast=(1.5, 1.5)), vision.AdjustContrast(1.5)),
        (vision.RandomColorAdjust(saturation=(0.5, 0.5)), vision.AdjustSaturation(0.5)),
        (vision.RandomColorAdjust(hue=(0.1, 0.1)), vision.AdjustHue(0.1)),
    ]:
        assert_near(random(image), fixed(image))


def test_draws_cover_their_ranges():
    ten = np.full((1, 1, 3), 10, np.uint8)
    assert {vision.RandomColorAdjust(0.4)(ten).max() for _ in range(200)} == set(range(6, 15))
    assert {vision.RandomPosterize((1, 3))(ten + 245).max() for _ in range(50)} == {128, 192, 224}
    ramp = np.arange(256, dtype=np.uint8)[None]
    spans = [np.flatnonzero(vision.RandomSolarize((50, 53))(ramp) != ramp).tolist() for _ in range(200)]
    assert {tuple(span) for span in spans} == {tuple(range(a, b + 1)) for a in range(50, 54) for b in range(a, 54)}
    both = vision.RandomColorAdjust(brightness=(2, 2), contrast=(0, 0))
    assert {both(np.array([[0, 200]], np.uint8))[0, 0] for _ in range(30)} == {128, 200}


def test_lighting_adds_one_colour_along_the_main_component():
    lit = np.array([vision.RandomLighting(0.1)(np.zeros((2, 2, 3))) for _ in range(400)])
    assert (lit == lit[:, :1, :1]).all()
    np.testing.assert_allclose(lit[:, 0, 0].std(axis=0), 0.1 * 55.46 * 0.577, rtol=0.12)
    assert np.corrcoef(lit[:, 0, 0].T).min() > 0.97
