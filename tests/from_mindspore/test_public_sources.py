"""CelebA, Cityscapes and CLUE, and the helpers of `feedline.utils`."""

import pickle

import numpy as np
import pytest
from PIL import Image
from public_support import ATTRIBUTES, IDS, write_public

import feedline as ds


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(write_public(tmp_path))
    ds.config.set_executor("inline")


def column(dataset, name):
    return [row[name] for row in dataset.create_dict_iterator(num_epochs=1, output_numpy=True)]


def levels(dataset):
    return [int(image[0, 0, 0]) for image in column(dataset, "image")]


def test_celeba():
    faces = ds.CelebADataset("celeba", shuffle=False, decode=True)
    assert levels(faces) == [0, 1, 2]
    assert [(one.dtype, one.tolist()) for one in column(faces, "attr")] == [("u4", a) for a in ([1, 0], [0, 0], [0, 1])]
    assert levels(ds.CelebADataset("celeba", shuffle=False, decode=True, usage="train")) == [0, 2]
    assert levels(ds.CelebADataset("celeba", shuffle=False, decode=True, extensions=[".PNG"], usage="train")) == [0]
    with pytest.raises(RuntimeError, match='no images for usage="test"'):
        len(ds.CelebADataset("celeba", usage="test"))


def test_a_celeba_table_as_people_save_it(tmp_path, caplog):
    table = tmp_path / "celeba/list_attr_celeba.txt"
    table.write_text(ATTRIBUTES.replace("\n", " \r\n\r\n").replace("  ", "\t"), encoding="utf-8-sig")
    assert np.array(column(ds.CelebADataset("celeba", shuffle=False), "attr")).tolist() == [[1, 0], [0, 0], [0, 1]]
    for broken, cause in [
        (ATTRIBUTES.replace("a.png -1", "a.png"), "line 4 of .*list_attr_celeba.txt"),
        (ATTRIBUTES.replace("a.png", "b.png"), "line 4 of"),
        (ATTRIBUTES[2:], "must start with the number"),
    ]:
        table.write_text(broken)
        with pytest.raises(RuntimeError, match=cause):
            len(ds.CelebADataset("celeba"))
    table.write_text(ATTRIBUTES[:-12])
    assert len(ds.CelebADataset("celeba")) == 2 and "says 3 images, and lists 2" in caplog.text


def test_cityscapes(tmp_path):
    def city(usage="train", **options):
        return ds.CityscapesDataset("city", usage, shuffle=False, decode=True, **options)

    assert levels(city("all")) == [0, 1, 2, 3]
    assert [one.tolist() for one in column(city(task="semantic"), "task")] == [[[[n] * 3] * 2] * 2 for n in (20, 21)]
    np.testing.assert_array_equal(column(city("val"), "task"), [np.stack([IDS] * 3, -1)])
    assert [one.item() for one in column(city("val", task="polygon"), "task")] == ['{"a":"é","n":3}']
    with pytest.raises(ValueError, match='no part "train_extra"'):
        city("train_extra")
    with pytest.raises(RuntimeError, match="gtCoarse/train is missing"):
        len(city(quality_mode="coarse"))
    with pytest.raises(RuntimeError, match=r"bonn_1_gtFine_color\.png"):
        levels(city(task="color"))


def test_clue():
    (row,) = ds.CLUEDataset("clue.json", "WSC", "test", 1, shuffle=False).create_dict_iterator(num_epochs=1)
    assert [(name, value.dtype.kind, value.item()) for name, value in row.items()] == [
        ("idx", "u", 0),
        ("span1_index", "u", 1),
        ("span1_text", "U", "他"),
        ("span2_index", "u", 4),
        ("span2_text", "U", "b"),
        ("text", "U", "文0"),
    ]
    assert column(ds.CLUEDataset("clue.json", "WSC").batch(3), "label")[0].tolist() == ["true"] * 3
    with pytest.raises(RuntimeError, match=r'clue\.json, line 1.*no "sentence1"'):
        column(ds.CLUEDataset("clue.json", shuffle=False), "label")


@pytest.mark.parametrize("content", ["é\n\nb \nc\n", "\ufeffé\r\n\r\nb \r\nc"])
def test_line_reader(tmp_path, content):
    (tmp_path / "lines.txt").write_bytes(content.encode())
    reader = pickle.loads(pickle.dumps(ds.utils.LineReader("lines.txt")))
    assert [reader.readline(line + 1) for line in range(reader.len())] == ["é", "", "b ", "c"]
    for line in (0, 5):
        with pytest.raises(ValueError, match="between 1 and 4"):
            reader[line]


def test_drawing_boxes(tmp_path):
    boxes, mask = np.array([[2, 2, 50, 40, 0.9], [70, 2, 20, 20, 0.1]]), np.zeros((1, 60, 100), bool)
    mask[0, 50:] = True
    options = {"score_threshold": 0.5, "bbox_color": (1, 2, 3), "show": False, "out_file": "out.png"}
    drawn = ds.utils.imshow_det_bbox(np.zeros((3, 60, 100)), boxes, np.array([[0], [1]]), mask, ["a", "b"], **options)
    assert [drawn[y, x].tolist() for y, x in [(42, 30), (2, 80), (55, 5)]] == [[1, 2, 3], [0, 0, 0], [64, 0, 64]]
    np.testing.assert_array_equal(Image.open("out.png"), drawn[..., ::-1])
    with pytest.raises(AssertionError, match="labels"):
        ds.utils.imshow_det_bbox(np.zeros((3, 60, 100)), boxes, np.zeros(2), show=False)
