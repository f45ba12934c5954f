import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as reference
from pycocotools.coco import COCO
from sources_support import HEIGHT, WIDTH, coco_content, column, panoptic_content, write, write_coco, write_jpeg
from support import encode, picture, rows

import feedline as ds
from feedline.native import _masks

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")


def coco(root, content=None, task="Detection", **options):
    return ds.CocoDataset(*write_coco(root, content), task, shuffle=False, **options)


def described(row):
    return {name: (value.dtype.name, value.tolist()) for name, value in row.items() if name != "image"}


DETECTION = {
    "bbox": ("float32", [[1, 2.5, 3, 4], [0, 0, 9, 9]]),
    "category_id": ("uint32", [[7], [2]]),
    "iscrowd": ("uint32", [[0], [1]]),
}
POLYGONS = [[2.5, 3, 20, 4.25, 9, 18, -1, -1], [22, 2, 30, 2, 30, 9, 22, 9], [30, 10, 728, *[-1] * 5]]
FIRST_ROWS = {
    "Detection": DETECTION,
    "Panoptic": DETECTION | {"area": ("uint32", [[5], [5]])},
    "Stuff": {"segmentation": ("float32", POLYGONS), "iscrowd": DETECTION["iscrowd"]},
    "Keypoint": {
        "keypoints": ("float32", [[0, 1, 2, 0, 0, 0], [2, 1, 2, 0, 0, 0]]),
        "num_keypoints": ("uint32", [[1], [1]]),
    },
    "Captioning": {"captions": ("str192", [["café 0"], ["café 2"]])},
}


@pytest.mark.parametrize("task", FIRST_ROWS)
def test_tasks_and_images_without_objects(tmp_path, task, caplog):
    content = panoptic_content() if task == "Panoptic" else None
    first, second = rows(coco(tmp_path, content, task))
    assert list(described(first).items()) == list(FIRST_ROWS[task].items())
    assert second["image"].tobytes() == (tmp_path / "images" / "20.jpg").read_bytes()
    assert caplog.text.count("left out 1 of the 3 images") == 1
    _, empty, _ = rows(coco(tmp_path, content, task, keep_empty=True))
    for name in FIRST_ROWS[task]:
        assert empty[name].shape == (0, 0 if name == "segmentation" else first[name].shape[1])
        assert empty[name].dtype.kind == first[name].dtype.kind


def test_classes_names_decoding_and_decrypt(tmp_path):
    assert coco(tmp_path).batch(1).get_class_indexing() == {"dog": [7], "sky": [2]}
    assert coco(tmp_path, panoptic_content(), "Panoptic").get_class_indexing() == {"dog": [7, 1], "sky": [2, 0]}
    dataset = coco(tmp_path, extra_metadata=True, decode=True)
    assert [(list(row), row["image"].shape) for row in rows(dataset)] == [
        (["image", *DETECTION], (HEIGHT, WIDTH, 3))
    ] * 2
    assert column(dataset.rename("_meta-filename", "name"), "name") == ["30", "20"]
    assert rows(coco(tmp_path, decrypt=str.encode))[0]["image"].tobytes() == bytes(tmp_path / "images" / "30.jpg")


def test_string_ids_and_missing_fields(tmp_path, caplog):
    content = coco_content()
    for image in content["images"]:
        image["id"] = str(image["id"])
    for item in content["annotations"]:
        del item["iscrowd"], item["num_keypoints"]
        item["image_id"] = float(item["image_id"])
        item["category_id"] = f"c{item['category_id']}"
    for category in content["categories"]:
        category["id"] = f"c{category['id']}"
    content["annotations"].append(content["annotations"][0] | {"image_id": "gone"})
    dataset = coco(tmp_path, content)
    assert described(rows(dataset)[0]) == DETECTION | {
        "category_id": ("uint32", [[1], [2]]),
        "iscrowd": ("uint32", [[0], [0]]),
    }
    assert dataset.get_class_indexing() == {"dog": [1], "sky": [2]}
    assert "1 annotations in" in caplog.text
    assert column(coco(tmp_path, content, "Keypoint"), "num_keypoints") == [[[1], [1]], [[1]]]


def test_masks_and_boxes_equal_pycocotools(tmp_path):
    rng, content = np.random.default_rng(0), coco_content()
    for n in range(300):
        packed = reference.encode(np.asfortranarray(rng.random((HEIGHT, WIDTH)) < rng.random() ** 3, np.uint8))
        polygons = [
            rng.uniform(-9, 41, 2 * rng.integers(3, 9)).round(n % 3).tolist() for _ in range(rng.integers(1, 4))
        ]
        shape = polygons if n % 5 else packed | {"counts": packed["counts"].decode()}
        box = rng.uniform(0, 20, 4).round(2).tolist()
        item = {
            "id": n + 9,
            "image_id": int(rng.choice([20, 30])),
            "category_id": 7,
            "bbox": box,
            "segmentation": shape,
        }
        content["annotations"].append(item)
    content["annotations"].append(item | {"id": 999, "image_id": 10, "segmentation": []})
    found = dict(zip((30, 10, 20), rows(coco(tmp_path, content, masks=True)), strict=True))
    assert found.pop(10)["masks"].tolist() == np.zeros((1, HEIGHT, WIDTH)).tolist()
    theirs = COCO(tmp_path / "coco.json")
    for image, row in found.items():
        items = theirs.imgToAnns[image]
        np.testing.assert_array_equal(row["masks"], np.stack([theirs.annToMask(item) for item in items]), strict=True)
        np.testing.assert_array_equal(row["bbox"], np.float32([item["bbox"] for item in items]))


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(-300, 700), st.integers(-300, 700)), min_size=3, max_size=8), st.integers(1, 40))
def test_any_polygon_has_the_pixels_that_pycocotools_gives_it(corners, height):
    polygon, mask = np.ravel(corners) / 10, np.zeros((height, 37), np.uint8)
    _masks.fill_polygon((polygon * _masks.FINE + 0.5).astype(np.int32), mask)
    np.testing.assert_array_equal(mask, reference.decode(reference.frPyObjects([polygon.tolist()], height, 37))[..., 0])


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("annotations", {"category_id": 99}, 'id 1 needs an id from "categories" .* has 99'),
        ("annotations", {"bbox": [1, 2, 3]}, "id 1 needs four numbers"),
        ("annotations", {"bbox": [1, 2, 3, None]}, "id 1 needs four numbers"),
        ("annotations", {"iscrowd": -1}, "id 1 needs 0 or 1"),
        ("annotations", {"segmentation": [[1, 2, 3]]}, "odd count"),
        ("annotations", {"segmentation": {"size": [24, 32], "counts": [2**60]}}, "do not add up"),
        ("annotations", {"segmentation": {"size": [24, 32], "counts": "~"}}, "malformed"),
        ("annotations", {"segmentation": {"size": [2, 2], "counts": [4]}}, r"one of its masks \[2, 2\]"),
        ("images", {"id": 20}, "two images have the id 20"),
        ("images", {"file_name": None}, "id 30 needs a path"),
        ("images", {"file_name": "gone.jpg"}, r"gone\.jpg"),
        ("images", {"height": 60_000, "width": 60_000}, "the limit is"),
    ],
)
def test_bad_annotations_are_named(tmp_path, part, change, message):
    content = coco_content()
    content[part][0] |= change
    with pytest.raises(RuntimeError, match=f"CocoDataset.*{message}"):
        rows(coco(tmp_path, content, masks=True))


@pytest.mark.parametrize(
    ("text", "message"),
    [(json.dumps(coco_content())[:200], r"cut short.*char \d+"), ("[" * 100_000, "no JSON"), ("[]", '"images"')],
    ids=["cut", "deep", "results"],
)
def test_a_file_that_is_no_annotation_file(tmp_path, text, message):
    with pytest.raises(RuntimeError, match=rf"bad\.json.*{message}"):
        len(ds.CocoDataset(tmp_path, write(tmp_path / "bad.json", text)))


def test_a_size_that_disagrees_with_the_annotation_is_reported(tmp_path, caplog, host):
    images, file = write_coco(tmp_path)
    exif = Image.Exif()
    exif[0x0112] = 6
    write(images / "30.jpg", encode(picture(WIDTH, HEIGHT), exif=exif))
    rows(ds.CocoDataset(images, file).repeat(2))
    assert caplog.text.count("30.jpg is 32 high and 24 wide, and its annotation says 24 and 32. See config") == 1
    caplog.clear()
    ds.config.set_exif_orientation(True)
    write_jpeg(images / "20.jpg", size=(8, 8))
    rows(ds.CocoDataset(images, file))
    assert "30.jpg" not in caplog.text and "20.jpg is 8 high" in caplog.text


@pytest.mark.parametrize("options", [{"task": "detection"}, {"task": "Panoptic", "masks": True}])
def test_wrong_arguments(tmp_path, options):
    with pytest.raises(ValueError, match="CocoDataset"):
        coco(tmp_path, **options)
