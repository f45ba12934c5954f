"""Masks, boxes and keypoints follow their image. The image itself is the witness: each object is painted into it."""

import random

import numpy as np
import pytest
from PIL import Image
from support import MEAN, STD, check_contract, digests, encode, picture, rows, use

import feedline as ds
from feedline import transforms, vision
from feedline.vision import Inter

MOVES = [
    vision.RandomResizedCrop((70, 90), (0.5, 1), interpolation=Inter.BICUBIC, antialias=True),
    vision.RandomScale((0.8, 1.6)),
    vision.RandomCrop(80, 10, True),
    vision.RandomHorizontalFlip(),
    vision.RandomVerticalFlip(),
    vision.RandomRotation(60, Inter.BILINEAR, expand=True),
    vision.RandomAffine(20, (-0.2, 0.2, -0.2, 0.2), (0.9, 1.3), 15, Inter.BICUBIC),
    vision.RandomPerspective(0.3, 1.0),
    transforms.RandomChoice([vision.Pad((3, 9)), vision.CenterCrop(70)]),
]


def scene():
    """A red rectangle, and a green dot at its centre."""
    image, mask = np.zeros((90, 110, 3), np.uint8), np.zeros((90, 110), np.uint8)
    image[30:56, 40:74, 0], mask[30:56, 40:74], image[40:46, 54:60, 1] = 255, 7, 255
    return image, mask, np.array([[40, 30, 34, 26]]), np.array([[[57, 43, 2]]])


@pytest.mark.parametrize("move", MOVES, ids=lambda move: move.name)
def test_targets_lie_where_the_image_shows_them(move):
    for seed in range(8):
        ds.config.set_seed(seed)
        chain = [move, random.Random(seed).choice(MOVES[1:5:2])]
        image, mask, boxes, points = vision.WithTargets(chain, ["mask", "boxes", "keypoints"], 255)(*scene())
        red = image[..., 0] > 127
        assert set(np.unique(mask)) <= {0, 7, 255} and np.mean(mask[image[..., 0] > 190] == 7) > 0.995
        assert np.mean(image[..., 0][mask == 7] > 65) > 0.995
        ys, xs = np.nonzero(red)
        np.testing.assert_allclose(boxes[0, :2], [xs.min(), ys.min()], atol=2)
        np.testing.assert_allclose(boxes[0, :2] + boxes[0, 2:], [xs.max() + 1, ys.max() + 1], atol=2)
        green = image[..., 1].astype(float)
        centre = [(green * (places + 0.5)).sum() / green.sum() for places in np.indices(green.shape)[::-1]]
        np.testing.assert_allclose(points[0, 0], [*centre, 2], atol=0.2)


def test_the_image_gets_what_it_would_alone_and_the_mask_pillows_nearest():
    image, mask = picture(33, 47), np.random.default_rng(0).integers(0, 300, (33, 47))
    for kind in (np.uint8, np.int32):
        chain = [vision.Resize((50, 21), Inter.PILCUBIC), vision.Invert(), vision.Pad(1, 9), vision.Erase(0, 0, 4, 4)]
        made, moved = vision.WithTargets(chain, ["mask"], 200)(image, mask.astype(kind))
        assert np.array_equal(made, transforms.Compose(chain)(image))
        nearest = Image.fromarray(mask.astype(kind)).resize((21, 50), Image.NEAREST)
        np.testing.assert_array_equal(moved, np.pad(nearest, 1, constant_values=200), strict=True)


def test_what_belongs_to_a_box_goes_with_it():
    boxes, masks = np.array([[0, 0, 2, 2], [5, 0, 4, 2]]), np.zeros((2, 2, 9), np.uint8)
    masks[1, :, 5:] = 1
    coco = np.array([[1, 1, 2, 0, 0, 0], [5.5, 1, 2, 8.5, 1, 1]], np.float32)
    chain = [vision.Crop((0, 4), (2, 4)), vision.HorizontalFlip()]
    joint = vision.WithTargets(chain, ["labels", "boxes", "masks", "keypoints"], flip_pairs=[(0, 1)])
    _, labels, boxes, masks, points = joint(np.zeros((2, 9, 3), np.uint8), np.array(["a", "b"]), boxes, masks, coco)
    assert (labels.tolist(), boxes.tolist()) == (["b"], [[0, 0, 3, 2]])
    assert masks.tolist() == [[[1, 1, 1, 0]] * 2] and points.tolist() == [[-0.5, 1, 0, 2.5, 1, 2]]
    none = joint(np.zeros((2, 9, 3), np.uint8), labels[:0], np.zeros(0), np.zeros((0, 2, 9), np.uint8), coco[:0])
    assert [part.shape for part in none[1:]] == [(0,), (0, 4), (0, 2, 4), (0, 6)]


def segmentation():
    classes = [Image.fromarray(picture(70, 90, seed)).quantize(5) for seed in range(8)]
    files = {
        "image": [encode(picture(70, 90, seed)) for seed in range(8)],
        "mask": [encode(one, "PNG") for one in classes],
    }
    chain = [vision.Decode(), vision.RandomScale(), vision.RandomCrop(80, pad_if_needed=True), vision.RandAugment()]
    joint = vision.WithTargets([*chain, vision.Normalize(MEAN, STD), vision.HWC2CHW()], ["mask"], 255)
    return ds.NumpySlicesDataset(files).map(joint, ["image", "mask"]).batch(4)


def test_files_give_a_palettes_indices_fused_or_not():
    check_contract(segmentation, varies=True)
    results = []
    for fusion in (False, True):
        use("inline", fusion)
        results.append(digests(segmentation()))
    assert results[0] == results[1] and "fused with the copy" in segmentation().explain()
    assert set(np.unique([row["mask"] for row in rows(segmentation())])) == {0, 1, 2, 3, 4, 255}


@pytest.mark.parametrize(
    ("arguments", "values", "words"),
    [
        (([np.fliplr], ["mask"]), (), "cannot tell how targets would follow fliplr"),
        (([vision.ToTensor(), vision.Resize(3)], ["mask"]), (), "cannot tell"),
        (([vision.ToPIL()], ["mask"]), (), "not on PIL images"),
        (([vision.Pad(1)], ["mask"]), (np.zeros((3, 4)),), r"its mask is float64 of shape \(3, 4\)"),
        (([vision.Pad(1)], ["mask"], -1), (np.zeros((4, 4), np.uint8),), "uint8 cannot hold"),
        (([vision.Pad(1)], ["mask"]), (encode(picture(4, 4)),), "JPEG"),
        (([vision.Pad(1)], ["mask", "boxes"]), (np.zeros((4, 4)),), "2 more columns"),
        (([vision.Pad(1)], ["keypoints"]), (np.zeros((4, 2)),), "expected keypoints"),
        (([vision.Pad(1)], ["boxes", "labels"]), (np.zeros((1, 4)), np.zeros(2)), "there are 1 boxes"),
    ],
)
def test_what_would_go_wrong_is_refused(arguments, values, words):
    with pytest.raises((ValueError, ds.OpError), match=words):
        vision.WithTargets(*arguments)(picture(4, 4), *values)


def test_a_box_may_reach_a_little_past_the_edge():
    _, boxes = vision.RandomHorizontalFlipWithBBox(1.0)(np.zeros((480, 640), np.uint8), np.array([[604, 200, 38, 20]]))
    assert boxes.tolist() == [[-2, 200, 38, 20]]
