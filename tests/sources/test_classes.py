"""Manifests, MNIST and CIFAR."""

import gzip
import json
import struct

import numpy as np
import pytest
from sources_support import column, write, write_cifar, write_manifest, write_mnist
from support import rows

import feedline as ds


def test_a_manifest_numbers_classes_alike_for_every_usage(tmp_path):
    path = write_manifest(tmp_path)
    found = rows(ds.ManifestDataset(path, shuffle=False))
    assert [(row["label"].dtype, row["label"].tolist()) for row in found] == [("i4", 2), ("i4", [1, 2]), ("i4", 0)]
    assert found[2]["image"].tobytes() == (tmp_path / "pictures" / "3.jpg").read_bytes()
    assert column(ds.ManifestDataset(path, "eval"), "label") == [2]
    assert column(ds.ManifestDataset(path, "inference"), "label") == [[]]
    assert ds.ManifestDataset(path, "eval").get_class_indexing() == {"ant": 0, "cat": 1, "dog": 2}
    picked = ds.ManifestDataset(path, class_indexing={"dog": 7, "ant": -1}, sampler=ds.PKSampler(2))
    assert (column(picked, "label"), picked.num_classes()) == ([-1, -1, 7, 7], 2)


def test_two_spellings_of_a_class_are_reported(tmp_path, caplog):
    path = write_manifest(tmp_path)
    write(path, path.read_text().replace('"dog"', '"Dog "', 1))
    assert ds.ManifestDataset(path).num_classes() == 4
    assert "'Dog ' and 'dog' count as two classes" in caplog.text


def test_manifest_sources_may_be_absolute_or_start_from_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for prefix in ("set/", f"{tmp_path}/set/"):
        assert len(rows(ds.ManifestDataset(write_manifest(tmp_path / "set", prefix), decode=True))) == 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{", "no JSON"),
        (json.dumps({"source": "a.jpg"}), '"usage"'),
        (json.dumps({"source": "a.jpg", "usage": "eval", "annotation": [{}]}), '"name"'),
        (json.dumps({"source": "fsspec+memory://a.jpg", "usage": "eval"}), "must be a path"),
    ],
)
def test_a_bad_manifest_line_is_named(tmp_path, line, message):
    path = write_manifest(tmp_path)
    write(path, path.read_text() + "\n" + line)
    with pytest.raises(RuntimeError, match=rf"line 7 of .*data\.manifest.*{message}"):
        len(ds.ManifestDataset(path))


def whole(dataset):
    (batch,) = rows(dataset.batch(100))
    return batch


@pytest.mark.parametrize("packed", [False, True])
def test_mnist(tmp_path, packed):
    parts = write_mnist(tmp_path)
    for path in list(tmp_path.iterdir()) if packed else ():
        write(path.with_suffix(".gz"), gzip.compress(path.read_bytes()))
        path.unlink()
    for usage, names in {"train": ["train"], "test": ["t10k"], None: ["t10k", "train"]}.items():
        batch = whole(ds.MnistDataset(tmp_path, usage, shuffle=False))
        images, labels = (np.concatenate([parts[name][n] for name in names]) for n in range(2))
        np.testing.assert_array_equal(batch["image"], images, strict=True)
        np.testing.assert_array_equal(batch["label"], labels.astype(np.uint32), strict=True)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:1000], "ends at offset 1,000"),
        (lambda data: data + b"x", "goes on"),
        (lambda data: gzip.compress(data)[:1000], "cut short"),
        (lambda data: b"<html>" + data, "no IDX file"),
        (lambda data: struct.pack(">4I", 2051, 2**31, 60_000, 60_000), "the limit"),
        (lambda data: struct.pack(">4I", 2051, 1, 28, 28) + bytes(784), "1 images, and .* 6 labels"),
    ],
)
def test_a_bad_mnist_file_is_named(tmp_path, spoil, message):
    write_mnist(tmp_path)
    path = tmp_path / "train-images-idx3-ubyte"
    write(path, spoil(path.read_bytes()))
    with pytest.raises(RuntimeError, match=f"MnistDataset.*train-images.*{message}"):
        len(ds.MnistDataset(tmp_path))


def test_cifar(tmp_path):
    names = ("data_batch_1", "data_batch_2", "test_batch")
    images = [write_cifar(tmp_path / "10" / f"{name}.bin", [[n], [9]], n) for n, name in enumerate(names)]
    batch = whole(ds.Cifar10Dataset(tmp_path / "10", shuffle=False))
    np.testing.assert_array_equal(batch["image"], np.concatenate(images), strict=True)
    assert (batch["label"].dtype, batch["label"].tolist()) == (np.uint32, [0, 9, 1, 9, 2, 9])
    assert column(ds.Cifar10Dataset(tmp_path / "10", "train", sampler=ds.PKSampler(1)), "label") == [0, 1, 9]
    write_cifar(tmp_path / "100" / "train.bin", [[1, 2]])
    images = write_cifar(tmp_path / "100" / "test.bin", [[19, 99]], 1)
    batch = whole(ds.Cifar100Dataset(tmp_path / "100", "test"))
    assert [(name, value.tolist()) for name, value in batch.items()] == [
        ("image", images.tolist()), ("coarse_label", [19]), ("fine_label", [99]),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("data_batch_1.bin", bytes(4000), "offset 3,073 is incomplete"),
        ("data_batch_1.bin", b"\x0a" * 3073, "label at offset 0"),
        ("data_batch_1", b"\x80\x02", "download the binary version"),
    ],
    ids=["cut", "label", "pickled"],
)
def test_a_bad_cifar_file_is_named(tmp_path, name, content, message):
    write(tmp_path / name, content)
    with pytest.raises(RuntimeError, match=f"Cifar10Dataset.*{message}"):
        len(ds.Cifar10Dataset(tmp_path))
    with pytest.raises(ValueError, match="Cifar10Dataset: usage"):
        ds.Cifar10Dataset(tmp_path, "val")
