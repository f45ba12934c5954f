"""Contact sheets, checked by their pixels and by the text that is drawn."""

import numpy as np
import pytest
from PIL import Image, ImageDraw
from support import MEAN, STD, encode, firsts, numbers, picture

import feedline as ds
from feedline import transforms, vision

IMAGES = np.stack([picture(64, 64, seed) for seed in range(5)])


def source(**columns):
    return ds.NumpySlicesDataset(columns or {"image": IMAGES}, shuffle=False)


def first_cell(dataset, **options):
    return np.asarray(dataset.preview(count=1, size=64, **options))[8:72, 8:72].astype(int)


@pytest.fixture
def texts(monkeypatch):
    drawn, draw = [], ImageDraw.ImageDraw.text

    def text(self, place, words, **options):
        drawn.extend([words] * bool(words))
        draw(self, place, words, **options)

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", text)
    return drawn


FORMS = {
    "plain": source,
    "batches": lambda: source().batch(3),
    "batches of batches": lambda: source().batch(1).batch(3),
    "stacked by the source": lambda: source(x=[IMAGES[:2], IMAGES[2:]]),
    "normalised": lambda: source().map([vision.Normalize(MEAN, STD), vision.HWC2CHW()]).rename("image", "x").batch(4),
    "padded channel": lambda: source().map(vision.NormalizePad(MEAN, STD)),
    "tensor": lambda: source().map(vision.ToTensor()),
    "normalised tensor": lambda: source().map([vision.ToTensor(), vision.Normalize([0.5] * 3, [0.2] * 3, False)]),
    "floats": lambda: source(pixels=IMAGES.astype(np.float16)),
    "files": lambda: source(data=[np.frombuffer(encode(image, "PNG"), np.uint8) for image in IMAGES]),
    "bytes": lambda: source(data=[encode(image, "PNG") for image in IMAGES]).batch(2),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_an_image_gives_its_pixels(form):
    sheet = np.asarray(FORMS[form]().preview(size=64))
    assert sheet.shape == (152, 224, 3)
    for index, image in enumerate(IMAGES):
        top, left = 8 + index // 3 * 72, 8 + index % 3 * 72
        assert np.array_equal(sheet[top : top + 64, left : left + 64], image)


def test_grey_batches_and_values_of_an_unknown_range():
    assert np.array_equal(first_cell(source(x=IMAGES[..., 0]).batch(3))[..., 2], IMAGES[0, ..., 0])
    ramp = np.tile(np.linspace(-3, 3, 64), (1, 64, 1))
    ramp[0, 5, 5] = np.nan
    assert first_cell(source(x=ramp))[0, [0, 21, 63], 0].tolist() == [0, 85, 255]


@pytest.mark.parametrize(
    ("box", "box_format"),
    [([20, 40, 60, 50], "xywh"), ([20, 40, 80, 90], "xyxy"), (np.array([50, 65, 60, 50]) / 128, "cxcywh")],
)
def test_a_box_is_drawn_where_it_lies_and_padding_is_not(box, box_format):
    dataset = source(image=np.zeros((2, 128, 128, 3), np.uint8), bbox=np.array([[box, [0] * 4]] * 2)).batch(2)
    drawn = first_cell(dataset, box_format=box_format).any(axis=2)
    expected = np.zeros((64, 64), bool)
    expected[20:45, 10:40] = True
    expected[22:43, 12:38] = False
    assert np.array_equal(drawn, expected)


def test_labels_are_named(inputs, texts):
    folder = ds.ImageFolderDataset("photos", sampler=[0, 5])
    folder.preview()
    folder.map(transforms.OneHot(3, 0.1), "label").preview()
    assert texts == ["0: class0", "2: class2"] * 2
    texts.clear()
    ds.CocoDataset("coco/images", "coco/coco.json", shuffle=False).preview()
    assert texts == ["7: dog", "2: sky", "2: sky"]
    texts.clear()
    source(image=IMAGES[:1], label=[[0.25, 0, 0.75]]).preview()
    source(image=IMAGES[:1], boxes=[[[1, 1, 9, 9, 42]]], note=["long " * 99]).preview(label_column="note")
    assert texts[:2] == ["2 (75%), 0 (25%)", "42"] and texts[2].endswith("...") and len(texts[2]) < 60


def test_it_saves_the_sheet_ends_on_an_endless_dataset_and_uses_up_no_epoch(tmp_path):
    dataset, twin = (ds.NumpySlicesDataset({"n": range(5), "image": IMAGES}) for _ in range(2))
    sheet = dataset.repeat().preview(tmp_path / "sheet.png", 9, size=32)
    assert sheet.size == (128, 128) and Image.open(tmp_path / "sheet.png").tobytes() == sheet.tobytes()
    dataset.preview()
    assert firsts(dataset) == firsts(twin)


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (lambda: numbers(9).batch(3), {}, r"no column looks like an image: x \(\)"),
        (lambda: numbers(9), {"image_column": "x"}, 'cannot draw the column "x": expected an image'),
        (lambda: source(image=[b"hello"]), {}, 'cannot draw the column "image".*no image'),
        (source, {"label_column": "y"}, 'no column "y", only image'),
        (source, {"box_column": "image"}, r"boxes have \(count, 4\)"),
        (lambda: source().skip(9), {}, "no rows"),
        (source, {"count": 1000, "size": 4000}, "pixels"),
    ],
)
def test_what_cannot_be_drawn_is_explained(build, options, message):
    with pytest.raises(ValueError, match=message):
        build().preview(**options)
