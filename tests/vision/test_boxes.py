"""Boxes follow their pixels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import picture

import feedline as ds
from feedline import vision

MOVES = [
    vision.ResizeWithBBox((70, 45)),
    vision.RandomResizeWithBBox(61),
    vision.RandomCropWithBBox((20, 25)),
    vision.RandomCropWithBBox((50, 30), (1, 2, 3, 4), pad_if_needed=True),
    vision.RandomResizedCropWithBBox((64, 56)),
    vision.RandomHorizontalFlipWithBBox(),
    vision.RandomVerticalFlipWithBBox(),
]


def span(limit):
    return st.lists(st.integers(0, limit), min_size=2, max_size=2, unique=True).map(sorted)


@pytest.mark.parametrize("transform", MOVES, ids=lambda transform: transform.name)
@given(rows=span(36), columns=span(44), pil=st.booleans(), seed=st.integers(0, 999))
def test_a_box_follows_its_painted_rectangle(transform, rows, columns, pil, seed):
    ds.config.set_seed(seed)
    image = np.zeros((36, 44, 3), np.uint8)
    image[slice(*rows), slice(*columns)] = 255
    boxes = np.array([[columns[0], rows[0], columns[1] - columns[0], rows[1] - rows[0], 7]], np.float32)
    boxes.flags.writeable = False
    image, boxes = transform(Image.fromarray(image) if pil else image, boxes)
    painted = np.argwhere(np.asarray(image)[:, :, 0] > 100)
    assert (boxes.shape, boxes.dtype) == ((min(len(painted), 1), 5), np.float32)
    if len(painted):
        (top, left), (bottom, right), (x, y, width, height, label) = painted.min(0), painted.max(0) + 1, boxes[0]
        tolerance = 1.1 if "Resize" in transform.name else 0
        np.testing.assert_allclose([x, y, x + width, y + height], [left, top, right, bottom], rtol=0, atol=tolerance)
        assert label == 7


def test_further_columns_lose_the_rows_of_dropped_boxes():
    image = np.arange(1, 5, dtype=np.uint8).repeat(10)[None].repeat(10, axis=0)
    boxes = np.array([[10 * index, 0, 10, 10] for index in range(4)])
    columns = {"image": [image] * 20, "bbox": [boxes] * 20, "label": [np.arange(1, 5)] * 20}
    crops = ds.NumpySlicesDataset(columns).map(vision.RandomCropWithBBox(10), list(columns))
    seen = set()
    for crop, kept, labels in crops:
        assert labels.tolist() == np.unique(crop).tolist()
        assert kept[:, 2].tolist() == [(crop[0] == label).sum() for label in labels]
        seen.update(labels.tolist())
    assert seen == {1, 2, 3, 4}


@pytest.mark.parametrize("transform", [*MOVES, vision.BoundingBoxAugment(vision.Invert())], ids=lambda t: t.name)
def test_no_boxes_and_bad_boxes(transform):
    image = picture(36, 44)
    assert transform(image, np.zeros((0, 4), np.float32))[1].shape == (0, 4)
    for box in ([30, 20, 40, 30], [5, 5, -2, 3], [-3, 0, 5, 5], [np.nan, 0, 1, 1]):
        with pytest.raises(RuntimeError, match=r"does not lie in an image 44 wide.*\(x, y, width, height\)"):
            transform(image, np.array([box]))
    with pytest.raises(RuntimeError, match="count, 4 or more"):
        transform(image, np.ones(4))
    with pytest.raises(RuntimeError, match="Name both columns"):
        transform(image)
    with pytest.raises(RuntimeError, match="there are 1 boxes"):
        transform(image, np.ones((1, 4)), np.ones(2))


def test_augmenting_inside_boxes():
    image, boxes = picture(20, 24), np.array([[2, 3, 5, 4], [10, 10, 14.5, 10]], np.float32)
    expected = image.copy()
    expected[3:7, 2:7], expected[10:, 10:] = 255 - image[3:7, 2:7], 255 - image[10:, 10:]
    for inner in (vision.Invert(), lambda region: 255 - region):
        result, same = vision.BoundingBoxAugment(inner, 1.0)(image, boxes)
        assert np.array_equal(result, expected) and np.array_equal(same, boxes)
    assert (vision.BoundingBoxAugment(vision.Crop((0, 0), 1), 1.0)(image, boxes)[0][3:7, 2:7] == image[3, 2]).all()
    sometimes = vision.BoundingBoxAugment(vision.Invert(), 0.3)
    assert 40 < sum(sometimes(image, boxes)[0][3, 2, 0] != image[3, 2, 0] for _ in range(200)) < 80
    with pytest.raises(RuntimeError, match=r"Rescale turned uint8 .* into float32"):
        vision.BoundingBoxAugment(vision.Rescale(1, 0), 1.0)(image, boxes)
