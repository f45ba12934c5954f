"""TensorFlow and MindSpore read what feedline writes, and the other way round."""

import json
import subprocess
import textwrap

import numpy as np
from records_support import plain, varied, varied_dataset

import feedline as ds
from feedline.mindrecord import FileReader, FileWriter

COUNT = 50


def run(python, folder, source):
    """The value that the script leaves in `result`."""
    script = textwrap.dedent(source) + "\nimport json\njson.dump(result, open('result.json', 'w'))"
    done = subprocess.run([python, "-c", script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "result.json").read_text())


def flat(row):
    text = {"name": list(row["name"].encode()), "raw": list(row["raw"])}
    return {name: np.ravel(value).tolist() for name, value in row.items()} | text


def test_tensorflow(tensorflow_python, tmp_path):
    varied_dataset(COUNT).save(tmp_path / "ours.tfrecord", 3, "tfrecord")
    script = """
        import glob
        import tensorflow as tf
        result = []
        with tf.io.TFRecordWriter("theirs", "GZIP") as writer:
            for record in tf.data.TFRecordDataset(sorted(glob.glob("ours-*"))):
                example = tf.train.Example.FromString(record.numpy())
                writer.write(example.SerializeToString())
                result.append({
                    name: [*one.int64_list.value, *one.float_list.value, *b"".join(one.bytes_list.value)]
                    for name, one in example.features.feature.items()
                })
                parsed = tf.io.parse_single_example(record, {"tokens": tf.io.RaggedFeature(tf.int64)})
                assert parsed["tokens"].numpy().tolist() == result[-1]["tokens"]
    """
    want = [flat(varied(index)) for index in range(COUNT)]
    assert run(tensorflow_python, tmp_path, script) == want
    assert plain(ds.TFRecordDataset(tmp_path / "theirs", shuffle=False, compression_type="GZIP")) == want


def test_mindspore_reads_what_save_writes(mindspore_python, tmp_path):
    varied_dataset(COUNT).save(tmp_path / "a.mindrecord", 3)
    varied_dataset(2).save(tmp_path / "few", 3)
    varied_dataset(COUNT).project(["id", "boxes", "pixels"]).save(tmp_path / "a.tfrecord", 1, "tfrecord")
    script = """
        import mindspore.dataset as ds

        def rows(dataset):
            def flat(value):
                if value.dtype.kind in "US":
                    return list(value.item().encode() if value.dtype.kind == "U" else value.tobytes())
                return value.ravel().tolist()
            return [{k: flat(v) for k, v in row.items()} for row in dataset.create_dict_iterator(1, True)]

        options = dict(shuffle=False, num_parallel_workers=1)
        result = [
            rows(ds.MindDataset("a.mindrecord0", **options)),
            rows(ds.MindDataset("few0", **options)),
            rows(ds.MindDataset("a.mindrecord1", ["id", "name"], **options)),
            rows(ds.TFRecordDataset("a.tfrecord", **options)),
        ]
    """
    want = [flat(varied(index)) for index in range(COUNT)]
    parts = [
        [{name: row[name] for name in names} for row in want] for names in (["id", "name"], ["id", "boxes", "pixels"])
    ]
    assert run(mindspore_python, tmp_path, script) == [want, want[:2], *parts]


def test_both_append_to_one_file(mindspore_python, tmp_path):
    def rows(numbers):
        return [{"id": n, "note": "n" * (n % 7 * 900), "data": b"d" * (n % 5 * 2000 + 1)} for n in numbers]

    writer = FileWriter(tmp_path / "set")
    writer.add_schema({"id": {"type": "int32"}, "note": {"type": "string"}, "data": {"type": "bytes"}})
    writer.add_index(["id"])
    writer.set_header_size(1 << 16)
    writer.set_page_size(1 << 15)
    writer.write_raw_data(rows(range(40)))
    writer.commit()
    script = """
        from mindspore.mindrecord import FileReader, FileWriter
        result = list(FileReader("set", 1).get_next())
        writer = FileWriter.open_for_append("set")
        for start in range(0, 40, 10):
            writer.write_raw_data([dict(row) for row in result[start : start + 10]])
        writer.commit()
        result = [row | {"data": row["data"].decode()} for row in result]
    """
    for _ in range(2):
        before = list(FileReader(tmp_path / "set").get_next())
        assert run(mindspore_python, tmp_path, script) == [row | {"data": row["data"].decode()} for row in before]
        writer = FileWriter.open_for_append(tmp_path / "set")
        writer.write_raw_data(rows(range(40, 60)))
        writer.commit()
        assert list(FileReader(tmp_path / "set").get_next()) == before + rows(range(40)) + rows(range(40, 60))
