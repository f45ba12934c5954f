"""The file sources give MindSpore's rows, on files that avoid its traps."""

import json
import subprocess

import pytest
from sources_support import (
    panoptic_content,
    write,
    write_cifar,
    write_coco,
    write_manifest,
    write_mnist,
    write_voc,
)
from support import rows, write_photos

import feedline as ds

CALLS = {
    "folder": ("ImageFolderDataset", ["photos"], {}),
    **{
        task: ("CocoDataset", ["images", "coco.json", task], {})
        for task in ("Detection", "Stuff", "Keypoint", "Captioning")
    },
    "Panoptic": ("CocoDataset", ["images", "panoptic.json", "Panoptic"], {}),
    "boxes": ("VOCDataset", ["voc", "Detection", "all"], {}),
    "some boxes": ("VOCDataset", ["voc", "Detection", "train", {"cat": 5}], {}),
    "masks": ("VOCDataset", ["voc"], {}),
    "manifest": ("ManifestDataset", ["data.manifest"], {}),
    "mnist": ("MnistDataset", ["mnist"], {}),
    "cifar10": ("Cifar10Dataset", ["cifar10", "test"], {"num_samples": 3}),
    "cifar100": ("Cifar100Dataset", ["cifar100", "test"], {"num_samples": 3}),
    "text": ("TextFileDataset", [["b.csv", "a.csv"]], {}),
    "text shard": ("TextFileDataset", ["*.csv"], {"num_shards": 3, "shard_id": 1}),
    "csv": ("CSVDataset", ["*.csv", ",", [0, "", 0.0]], {}),
}

SCRIPT = """
import json, sys
import mindspore.dataset as ds

found = {}
for name, (kind, arguments, options) in json.loads(sys.argv[1]).items():
    dataset = getattr(ds, kind)(*arguments, shuffle=False, num_parallel_workers=1, **options)
    rows = dataset.create_dict_iterator(num_epochs=1, output_numpy=True)
    found[name] = [[[key, value.dtype.str, value.tolist()] for key, value in row.items()] for row in rows]
json.dump(found, open("found.json", "w"))
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory, mindspore_python):
    root = tmp_path_factory.mktemp("sources")
    write_photos(root / "photos", 6)
    write_coco(root)
    write(root / "panoptic.json", json.dumps(panoptic_content()))
    write(write_voc(root / "voc") / "ImageSets/Main/all.txt", "c\na\nb\n")
    write_manifest(root)
    write_mnist(root / "mnist")
    for path, labels in {"cifar10/test_batch.bin": [[3], [9]], "cifar100/test.bin": [[3, 70], [9, 1]]}.items():
        write_cifar(root / path, labels)
        write(root / path, (root / path).read_bytes() * 5000)  # MindSpore reads only files of the original size
    write(root / "a.csv", 'n,s,x\n1,"a, ""b""",2.5\n\n2,null,-1e3\n')
    write(root / "b.csv", "n,s,x\n3,007,4\n4,é,5\n5, ,6")
    done = subprocess.run([mindspore_python, "-c", SCRIPT, json.dumps(CALLS)], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return root


@pytest.mark.parametrize("name", CALLS)
def test_rows_equal_mindspores(root, name, monkeypatch):
    monkeypatch.chdir(root)
    kind, arguments, options = CALLS[name]
    ours = rows(getattr(ds, kind)(*arguments, shuffle=False, **options))
    theirs = json.loads((root / "found.json").read_text())[name]
    assert theirs and [[[key, value.dtype.str, value.tolist()] for key, value in row.items()] for row in ours] == theirs
