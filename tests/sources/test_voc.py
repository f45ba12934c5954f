import numpy as np
import pytest
from PIL import Image
from sources_support import HEIGHT, WIDTH, column, voc_mask, voc_object, voc_xml, write, write_voc
from support import rows

import feedline as ds


@pytest.fixture
def voc(tmp_path):
    return write_voc(tmp_path)


def detection(root, usage="train", **options):
    return ds.VOCDataset(root, "Detection", usage, shuffle=False, **options)


def test_boxes_are_floats_and_flags_default_to_0(voc):
    first, second = rows(detection(voc, extra_metadata=True).rename("_meta-filename", "name"))
    assert first.pop("image").tobytes() == (voc / "JPEGImages" / "b.jpg").read_bytes()
    assert [(name, value.dtype.name, value.tolist()) for name, value in first.items()] == [
        ("bbox", "float32", [[1, 2, 10, 20], [5, 12.5, 1, 7.5]]),
        ("label", "uint32", [[2], [1]]),
        ("difficult", "uint32", [[1], [0]]),
        ("truncate", "uint32", [[0], [0]]),
        ("name", "str32", "b"),
    ]
    assert second["truncate"].tolist() == [[1]]


def test_all_lists_number_the_classes_alike(voc):
    classes = {"ant": 0, "cat": 1, "dog": 2}
    assert detection(voc).get_class_indexing() == detection(voc, "val").get_class_indexing() == classes
    assert column(detection(voc, "val"), "label") == [[[0], [2]]]


def test_class_indexing_drops_objects_and_then_images(voc):
    assert column(detection(voc, class_indexing={"cat": 9}), "bbox") == [[[5, 12.5, 1, 7.5]]]
    assert column(detection(voc, class_indexing={"cat": 9}, keep_empty=True), "label") == [[[9]], []]


def test_files_as_people_make_them(voc, caplog):
    hand = "<part><name>hand</name><bndbox><xmin>7</xmin></bndbox></part>"
    write(voc / "Annotations" / "a.xml", voc_xml())
    write(voc / "Annotations" / "b.xml", "\ufeff" + voc_xml(voc_object(" dog ", (0, 0, 4, 4), hand)))
    write(voc / "Annotations" / "c.xml", "not in the list, and broken")
    write(voc / "ImageSets" / "Main" / "train.txt", "\ufeffb \r\n\r\na")
    (voc / "JPEGImages" / "b.jpg").rename(voc / "JPEGImages" / "b.JPEG")
    assert column(detection(voc), "bbox") == [[[0, 0, 4, 4]]]
    assert "left out 1 of the 2 images" in caplog.text
    assert rows(detection(voc, keep_empty=True))[1]["bbox"].shape == (0, 4)


def test_a_changed_annotation_is_read_again(voc):
    assert len(column(detection(voc), "label")[1]) == 1
    write(voc / "Annotations" / "a.xml", voc_xml(*[voc_object("dog")] * 3))
    assert len(column(detection(voc), "label")[1]) == 3


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        (voc_xml(voc_object("dog"))[:90], "line 3, column"),
        (voc_xml(voc_object("dog", (1, "x", 3, 4))), "<ymin> must be a number"),
        (voc_xml(voc_object("dog", (5, 2, 3, 4))), "ends before it starts"),
        (voc_xml("<object><name>dog</name></object>"), "no <bndbox>"),
        (f'<!DOCTYPE a [<!ENTITY e0 "ha">{LAUGHS}]>' + voc_xml(voc_object("&e12;")), "entities are not allowed"),
        ('<!DOCTYPE a [<!ENTITY e SYSTEM "b.xml">]>' + voc_xml(voc_object("&e;")), "entities are not allowed"),
        ("<a>" * 6_000_000, "the limit is"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_annotation_is_named(voc, xml, message):
    write(voc / "Annotations" / "a.xml", xml)
    with pytest.raises(RuntimeError, match=rf"VOCDataset.*a\.xml.*{message}"):
        len(detection(voc))


def test_masks_keep_their_class_indices(voc):
    raw, decoded = (rows(ds.VOCDataset(voc, usage="val", decode=decode))[0] for decode in (False, True))
    assert raw["target"].tobytes() == (voc / "SegmentationClass" / "c.png").read_bytes()
    assert decoded["image"].shape == (HEIGHT, WIDTH, 3)
    np.testing.assert_array_equal(decoded["target"], voc_mask(), strict=True)


@pytest.mark.parametrize("options", [{"usage": "test"}, {"task": "Action"}, {"class_indexing": {"dog": 0}}])
def test_wrong_arguments(voc, options):
    with pytest.raises(ValueError, match="VOCDataset"):
        ds.VOCDataset(voc, **options)


def test_masks_that_are_saved_as_colours(tmp_path):
    def target(*colours):
        Image.fromarray(np.uint8([colours])).save(tmp_path / "SegmentationClass" / "c.png")
        return column(ds.VOCDataset(tmp_path, usage="val", decode=True), "target")[0]

    write_voc(tmp_path)
    assert target([0, 0, 0], [192, 128, 128], [224, 224, 192]) == [[0, 15, 255]]  # VOC's person, and its void
    assert target([3, 3, 3], [0, 0, 0]) == [[3, 0]]
    with pytest.raises(RuntimeError, match=r"c\.jpg.*#010203 is none of VOC's"):
        target([1, 2, 3])
    write(tmp_path / "labelmap.txt", "# label:color_rgb:parts:actions\r\nbackground:0,0,0::\r\ncat:1,2,3::\r\n")
    assert target([1, 2, 3], [0, 0, 0]) == [[1, 0]]


def test_the_list_of_one_class_gives_the_images_that_show_it(tmp_path):
    write(write_voc(tmp_path) / "ImageSets/Main/cat_train.txt", "a -1\nb  1\nc  0\n")
    assert column(ds.VOCDataset(tmp_path, "Detection", "cat_train", shuffle=False), "label") == [[[2], [1]], [[0], [2]]]
