"""`PerFileDataset` over folders, tables and shards, and the audio columns of the other sources."""

import json
import os

import numpy as np
import pyarrow as pa
import pytest
from media_support import sound, tone, write_files, write_tar
from pyarrow import parquet
from s3_support import bucket, s3_server  # noqa: F401
from support import rows

import feedline as ds
from feedline import audio
from feedline.extend import FileReader, PerFileDataset

FILES = {"cat/1.note": "c1", "cat/deep/2.NOTE": "c2", "dog/é 3.note": "d3", "dog/.hidden.note": "", "dog/4.txt": ""}


class Note(FileReader):
    parts: int = 1

    extensions = (".note",)

    def prepare(self):
        self.rows_per_file = self.parts

    def columns(self):
        return ["note"]

    def read(self, file, part, row, rng):
        file.seek(part)
        return file.read().decode()


def table_of(files, reader=None, **options):
    dataset = PerFileDataset(files, reader or Note(), shuffle=False, **options)
    return [tuple(value.tolist() for value in row.values()) for row in rows(dataset)]


@pytest.fixture
def root(tmp_path):
    return write_files(tmp_path, FILES)


def test_a_folder_of_classes(root):
    (root / "ant").mkdir()
    assert table_of(root, with_path=True) == [
        ("c1", 1, "cat/1.note"),
        ("c2", 1, "cat/deep/2.NOTE"),
        ("d3", 2, "dog/é 3.note"),
    ]
    assert table_of(root, Note(2), class_indexing={"dog": 7}) == [("d3", 7), ("3", 7)]
    assert table_of(root, extensions=["TXT"], columns_list=[]) == [("",)]
    notes = PerFileDataset(root, Note(2), sampler=ds.PKSampler(2))
    assert (notes.get_class_indexing(), notes.num_classes()) == ({"ant": 0, "cat": 1, "dog": 2}, 3)
    assert [(note.item()[-1] == "3", label) for note, label in notes] == [(False, 1)] * 2 + [(True, 2)] * 2


def test_a_flat_folder_and_a_glob_have_no_labels(root):
    assert table_of(root / "dog") == [("d3",)]
    assert table_of(root / "**" / "*.note", with_path=True) == [("c1", "cat/1.note"), ("d3", "dog/é 3.note")]


@pytest.mark.parametrize("name", ["list.csv", "list.TSV", "list.jsonl", "list.parquet"])
def test_a_table_of_paths(name, root):
    records = [{"words": "b", "path": "dog/é 3.note"}, {"words": "a", "path": str(root / "cat" / "1.note")}]
    separator = "\t" if name.endswith("TSV") else ","
    lines = (
        map(json.dumps, records) if "json" in name else map(separator.join, [records[0], *map(dict.values, records)])
    )
    write_files(root, {name: "\r\n".join(lines)})
    if "parquet" in name:
        parquet.write_table(pa.Table.from_pylist(records), root / name)
    assert table_of(root / name) == [("d3", "b"), ("c1", "a")]


def test_a_tables_options_and_its_bad_rows(root):
    write_files(root, {"lists/a.csv": "1.note;5\nnone.note;6\n;7\nmemory://elsewhere/1.note;8\n"})
    options = {"field_delim": ";", "column_names": ["file", "label"], "column_defaults": ["", 0]}
    notes = PerFileDataset(
        root / "lists/a.csv", Note(), path_column="file", root=root / "cat", table_options=options, shuffle=False
    )
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    with notes.create_tuple_iterator() as iterator:
        assert [(note.item(), label.item()) for note, label in iterator] == [("c1", 5)]
        missing, empty, outside = iterator.bad_rows
    assert missing.origin == f"row 1 ({root}/cat/none.note, listed in {root}/lists/a.csv, line 2)"
    assert "no file" in missing.cause
    assert "has no path" in empty.cause and "outside the store" in outside.cause


@pytest.mark.parametrize("ending", ["tar", "tar.gz", "tar.xz"])
def test_tar_shards(ending, tmp_path):
    write_tar(
        tmp_path / f"s0.{ending}", {"a.cls": b"4", "a.note": b"one", "a.txt": b"x", "b.cls": b"5", "b.note": b"two"}
    )
    write_tar(tmp_path / f"s1.{ending}", {"c.cls": b"6", "c.NOTE": b"three"})
    shards = tmp_path / f"s{{0..1}}.{ending}"
    expected = [("one", 4, "a.note"), ("two", 5, "b.note"), ("three", 6, "c.note")]
    assert table_of(shards, columns_list=["cls"], with_path=True) == expected
    with pytest.raises(ds.OpError, match=r'(?s)b in .*s0\.tar.*no member "txt"'):
        table_of(shards)


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ("", {"extensions": [".wav"]}, "has no files ending in .wav"),
        ("cat", {}, "1.note lies beside the subfolders"),
        ("", {"path_column": "x"}, "path_column does not apply to a folder"),
        ("*/*.note", {"class_indexing": {"cat": 0}}, "class_indexing does not apply to a list of files"),
        ("t.csv", {}, r"has no column \"path\", only \['file'\]"),
        ("t.csv", {"table_options": {"shuffle": True}}, "pass shuffle as an argument of its own"),
        ("t.*", {}, "t.csv is a table or an archive"),
        ("t.csv", {"path_column": "file", "columns_list": ["x"]}, 'has no column "x"'),
        ("nothing", {}, "^PerFileDataset: there is no file"),
    ],
)
def test_refusals(files, options, message, root):
    write_files(root, {"t.csv": "file\ncat/1.note\n"})
    with pytest.raises((ValueError, ds.OpError), match=message):
        table_of(root / files, **options)


@pytest.mark.parametrize("files", ["", "t.csv"])
def test_a_cache_notices_a_changed_file_and_other_arguments(files, tmp_path):
    write_files(tmp_path, {"t.csv": "path\na.wav\n", "a.wav": sound(tone(0.1), kind="WAV")})
    cache = ds.DatasetCache(1)

    def shapes(rate):
        return [wave.shape for (wave,) in audio.AudioDataset(tmp_path / files, audio.Decode(rate), cache=cache)]

    assert (shapes(8000), shapes(4000)) == ([(1, 800)], [(1, 400)])
    write_files(tmp_path, {"a.wav": sound(tone(0.2), kind="WAV")})
    assert shapes(8000) == [(1, 1600)]
    with pytest.raises(ds.OpError, match="draws random numbers"):
        rows(audio.AudioDataset(tmp_path, audio.Decode(duration=0.1), cache=cache))


def test_a_state_outlasts_a_move_and_not_other_files(root, tmp_path_factory):
    with PerFileDataset(root, Note()).create_tuple_iterator() as iterator:
        state, rest = (next(iterator), iterator.state_dict())[1], [note.item() for note, _ in iterator]
    moved = write_files(tmp_path_factory.mktemp("moved"), FILES)
    with PerFileDataset(moved, Note()).create_tuple_iterator() as iterator:
        iterator.load_state_dict(state)
        assert [note.item() for note, _ in iterator] == rest
    os.rename(moved / "cat/1.note", moved / "cat/9.note")
    with PerFileDataset(moved, Note()).create_tuple_iterator() as iterator, pytest.raises(ValueError, match="state"):
        iterator.load_state_dict(state)


def test_segments_of_a_long_recording(tmp_path):
    wave = tone(2)
    write_files(
        tmp_path, {"a.flac": sound(wave), "t.csv": "path,at,length\na.flac,0.5,0.25\na.flac,1.5,0.52\na.flac,1,5\n"}
    )
    parts = audio.AudioDataset(tmp_path / "t.csv", True, segment=["at", "length"], shuffle=False)
    first, second = rows(parts.take(2))
    np.testing.assert_array_equal(first["audio"], wave[:, 8000:12000])
    np.testing.assert_array_equal(second["audio"], wave[:, 24000:])
    with pytest.raises(ds.OpError, match="lasts 2 s, and has no 5 s from 1 s on"):
        rows(parts)


def test_the_audio_columns_of_parquet_and_shards(tmp_path):
    data = sound(wave := tone(0.1))
    parquet.write_table(pa.table({"a": [{"bytes": data, "path": "x.flac"}], "b": [data]}), tmp_path / "t.parquet")
    table, shard = (
        ds.ParquetDataset(tmp_path / "t.parquet"),
        ds.WebDataset(write_tar(tmp_path / "s.tar", {"x.flac": data})),
    )
    for source, column in [(table, "a"), (table, "b"), (shard, "flac")]:
        np.testing.assert_array_equal(rows(source.map(audio.Decode(), column))[0][column], wave)


def test_files_in_a_store(root, bucket):  # noqa: F811
    write_files(root, {"t.csv": f"path\ncat/1.note\ns3://{bucket.name}/data/cat/deep/2.NOTE\n"})
    write_tar(root / "s.tar", {"a.cls": b"4", "a.note": b"one"})
    bucket.upload(root, "data")
    assert table_of(bucket.uri("data"), with_path=True) == table_of(root, with_path=True)
    assert table_of(bucket.uri("data/t.csv")) == [("c1",), ("c2",)]
    assert table_of(bucket.uri("data/s.tar")) == [("one", 4)]
    assert table_of(bucket.uri("data/*/*.note"), with_path=True) == [("c1", "cat/1.note"), ("d3", "dog/é 3.note")]
