"""A folder with a small input for every kind of source, and ways to compare pipelines."""

import io
import json
import shutil
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
from public_support import write_public
from sources_support import write, write_cifar, write_coco, write_manifest, write_mnist, write_voc
from support import digests, write_photos
from test_contract import SAMPLES

import feedline as ds

DATA = Path(__file__).parents[1] / "data"


def write_inputs(root):
    write_photos(root / "photos", 6, size=(12, 16))
    write_coco(root / "coco")
    write_voc(root / "voc")
    write_manifest(root / "manifest", f"{root}/manifest/")
    write_mnist(root / "mnist")
    write_public(root)
    write_cifar(root / "cifar10" / "data_batch_1.bin", [[1], [2], [3]])
    write_cifar(root / "cifar100" / "train.bin", [[1, 4], [2, 5], [3, 6]])
    write(root / "table.csv", "a,b\n1,x\n2,y\n3,z\n")
    write(root / "lines.jsonl", '{"a": 1}\n{"a": 2}\n{"a": 3}\n')
    write(root / "schema.json", '{"columns": {"id": {"type": "int64", "rank": 1}}}')
    for name in ("tfrecord/plain.tfrecord", "tfrecord/gzip.tfrecord", "mindrecord/scalars-only.mindrecord"):
        for file in DATA.glob(name + "*"):
            shutil.copy(file, root)
    pa.parquet.write_table(pa.table({"a": range(9)}), root / "table.parquet")
    pa.feather.write_feather(pa.table({"a": range(9)}), root / "table.arrow")
    with tarfile.open(root / "shard.tar", "w") as shard:
        for index in range(4):
            member = tarfile.TarInfo(f"{index}.cls")
            member.size = 1
            shard.addfile(member, io.BytesIO(b"%d" % index))
    return root


def mapped(sample, operations, outputs=None):
    """A few rows of one of the contract test's samples, through a map."""
    columns = {name: values[:6] for name, values in zip("ab", SAMPLES[sample]())}
    return ds.NumpySlicesDataset(columns, shuffle=False).map(operations, list(columns), outputs)


def two_epochs(dataset):
    with dataset.create_dict_iterator(num_epochs=2, output_numpy=True) as iterator:
        return [digests(iterator), digests(iterator)]


def reloaded(dataset, **options):
    """By way of strict JSON text, with its keys sorted as many tools do."""
    text = json.dumps(json.loads(dataset.to_json()), allow_nan=False, sort_keys=True)
    return ds.deserialize(json.loads(text), **options)
