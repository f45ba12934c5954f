"""`ImageTableDataset`, against `ImageFolderDataset` on the same files."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from media_support import sound, tone, write_files
from support import digests, rows

import feedline as ds
from feedline import audio, extend, vision


@pytest.fixture
def frame(photos):
    files = sorted(photos.glob("*/*.jpg"))
    names = {"path": [str(file.relative_to(photos)) for file in files], "label": [file.parent.name for file in files]}
    return pd.DataFrame(names, index=range(len(files), 0, -1))


def stored(write, name):
    return lambda frame, folder: (write(frame, folder / name), folder / name)[1]


FORMS = {
    "frame": lambda frame, _: frame,
    "categories": lambda frame, _: frame.astype({"label": "category"}),
    "arrow": lambda frame, _: pa.Table.from_pandas(frame, preserve_index=False),
    "columns": lambda frame, _: frame.to_dict("list"),
    "dicts": lambda frame, _: frame.to_dict("records"),
    "pairs": lambda frame, _: list(zip(frame["path"], frame["label"])),
    "csv": stored(lambda frame, path: frame.to_csv(path, index=False), "t.csv"),
    "jsonl": stored(lambda frame, path: frame.to_json(path, orient="records", lines=True), "t.jsonl"),
    "parquet": stored(lambda frame, path: frame.to_parquet(path, index=False), "t.parquet"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_gives_the_batches_of_the_folder(form, frame, photos, tmp_path):
    table = ds.ImageTableDataset(FORMS[form](frame, tmp_path), root=photos, decode=True)
    folder = ds.ImageFolderDataset(photos, decode=True)
    ours, theirs = (one.map(vision.RandomResizedCrop(16)).batch(8) for one in (table, folder))
    assert digests(ours) == digests(theirs) and "fused[Decode+" in ours.explain()
    assert (table.get_class_indexing(), table.num_classes()) == (folder.get_class_indexing(), 3)


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        (["10", " 2", "-1"], {}, np.array([10, 2, -1], np.int32)),
        (np.array([10, 2, 2]), {}, np.array([10, 2, 2], np.int32)),
        (["10", "02", "b"], {}, np.array([1, 0, 2], np.int32)),
        (["0.5", "2", "1e1"], {}, np.array([0.5, 2, 10], np.float32)),
        ([0.5, 2.0, 1.0], {}, np.array([0.5, 2, 1])),
        ([True, False, True], {}, np.array([1, 0, 1], np.int32)),
        ([[0, 1], [1, 1], [0, 0]], {}, np.array([[0, 1], [1, 1], [0, 0]])),
        (["b", "a", "b"], {"class_indexing": {"a": 7, "b": 3, "c": 1}}, np.array([3, 7, 3], np.int32)),
    ],
)
def test_labels(labels, options, expected, photos):
    table = {"kind": labels, "file": sorted(photos.glob("*/*.jpg"))[:3]}
    images = ds.ImageTableDataset(table, "file", label_column="kind", shuffle=False, **options)
    np.testing.assert_array_equal(np.stack([label for _, label in images]), expected, strict=True)


def test_labels_that_look_alike_get_a_warning(caplog):
    assert ds.ImageTableDataset([("a", "cat"), ("b", "cat "), ("c", "Cat.")]).num_classes() == 2
    assert "'Cat.' and 'cat' count as two classes" in caplog.text


def test_other_columns_a_sampler_and_the_contract(frame, photos, tmp_path):
    frame.assign(size=range(24), note="x").to_csv(tmp_path / "t.csv", index=False)
    options = {"columns_list": ["size", "label"], "table_options": {"column_defaults": ["", "", 0]}, "with_path": True}
    images = ds.ImageTableDataset(tmp_path / "t.csv", root=photos, sampler=ds.PKSampler(2, shuffle=True), **options)
    assert images.get_col_names() == ["image", "size", "label", "path"]
    assert sorted(row["label"] for row in rows(images)) == [0, 0, 1, 1, 2, 2]
    for image, size, _, path in images:
        assert image.tobytes() == (photos / path.item()).read_bytes() and frame["path"].iloc[int(size)] == path
    extend.check_contract(images, executors=["inline"])


def test_missing_files_are_bad_rows(frame, photos):
    frame.iloc[1, 0], frame.iloc[2, 0] = "gone.jpg", None
    images = ds.ImageTableDataset(frame, root=photos, shuffle=False)
    with pytest.raises(ds.OpError, match=r"row 1 .*gone\.jpg"):
        rows(images)
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    assert len(rows(images)) == 22


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ([("a", "cat"), ("b", None)], {}, "row 1 of the table has no label"),
        (pd.DataFrame({"path": ["a", "b"], "label": [1, None]}), {}, "row 1 of the table has no label"),
        ([("a", "cat")], {"class_indexing": {"dog": 0}}, "the label 'cat', which class_indexing lacks"),
        ([("a", 1, 2)], {}, "expected pairs"),
        ({"file": ["a"]}, {}, r"no column \"path\", only \['file'\]. See path_column"),
        ({"path": ["a"], "label": []}, {}, "must have one length"),
        ({"path": [1]}, {}, "holds no paths"),
        ({"path": ["a"], "note": [None]}, {}, 'in the column "note"'),
        ("t.xlsx", {}, "must end in .csv"),
        ("t.csv", {}, "t.csv, line 4: the line has 3 fields"),
        ("t.jsonl", {}, "t.jsonl, line 1 has no label"),
    ],
)
def test_refusals(table, options, message, tmp_path, monkeypatch):
    files = {"t.csv": "path,label\na,x\nb,y\nc,x,z\nd,y\n", "t.jsonl": json.dumps({"path": "a", "label": ""})}
    monkeypatch.chdir(write_files(tmp_path, files))
    with pytest.raises(ValueError, match=f"^ImageTableDataset: .*{message}"):
        ds.ImageTableDataset(table, **options)


def test_recordings_from_a_table_in_memory(tmp_path):
    write_files(tmp_path, {"a.flac": sound(tone(0.1))})
    waves = audio.AudioDataset([(tmp_path / "a.flac", "yes")], decode=True)
    assert [(wave.shape, label) for wave, label in waves] == [((1, 1600), 0)] and waves.num_classes() == 1
