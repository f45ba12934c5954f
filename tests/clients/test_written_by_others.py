"""Folders that `datasets`, pyarrow, pandas and `webdataset` wrote give the rows that those libraries read back."""

import datetime
import decimal
import ssl
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pytest
from records_support import plain
from store_support import store  # noqa: F401
from support import rows

import feedline as ds
from feedline.storage import find_files
from feedline.storage.reading import read_range
from feedline.storage.stores import connections, gcs

# ruff: noqa: F811

CALL = {"name": "add", "arguments": [2, None]}
CHATS = [
    {
        "id": n,
        "lang": ["en", "é/f"][n % 2],
        "score": None if n % 3 else n / 2,
        "messages": [{"role": "user", "content": f"{n}?\n"}, {"role": "bot", "content": None, "calls": [CALL]}][
            : n % 3
        ],
        "spans": [[1], [2, 3]][: n % 4],
    }
    for n in range(12)
]


def read(kind, path, **options):
    return rows(kind(path, shuffle=False, as_python=True, **options))


def test_save_to_disk_after_a_map(datasets, tmp_path):
    whole = datasets.Dataset.from_list(CHATS)
    datasets.DatasetDict(train=whole.select(range(9)), test=whole.select(range(9, 12))).save_to_disk(
        tmp_path / "set", num_shards={"train": 3, "test": 1}
    )
    saved = datasets.load_from_disk(tmp_path / "set")
    saved.map(lambda row: {"id": -1}).shuffle(seed=0)
    assert list((tmp_path / "set").rglob("cache-*"))
    for split in saved:
        assert read(ds.ArrowDataset, tmp_path / "set", split=split) == saved[split].to_list()
        assert read(ds.ArrowDataset, tmp_path / "set" / split) == saved[split].to_list()


def test_the_json_feature(datasets, tmp_path):
    features = datasets.Features(messages=datasets.List(datasets.Json()))
    written = datasets.Dataset.from_list([{"messages": chat["messages"]} for chat in CHATS], features)
    written.save_to_disk(tmp_path / "disk")
    written.to_parquet(tmp_path / "a.parquet")
    assert read(ds.ArrowDataset, tmp_path / "disk") == read(ds.ParquetDataset, tmp_path / "a.parquet") == list(written)


LAYOUTS = {
    "shards": ["data/train-00000-of-00002", "data/train-00001-of-00002", "data/test-00000-of-00001"],
    "folders": ["train/a", "train/b", "testing/c"],
    "files": ["my_train_0", "training-1", "eval"],
    "card": ["en/a-1", "en/a-2", "en/b"],
}
CARD = """---
configs:
- config_name: other
  data_files: en/a-1.*
- config_name: en
  default: true
  data_files:
  - {split: train, path: en/a-*}
  - {split: test, path: en/b.*}
---
"""


@pytest.mark.parametrize("ending", ["parquet", "jsonl.gz"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_hub_layouts(datasets, tmp_path, layout, ending):
    whole, root = datasets.Dataset.from_list(CHATS).remove_columns("score"), tmp_path / "repo"
    for number, name in enumerate(LAYOUTS[layout]):
        (path := root / f"{name}.{ending}").parent.mkdir(parents=True, exist_ok=True)
        part = whole.shard(3, number, contiguous=True)
        part.to_parquet(path) if ending == "parquet" else part.to_json(path, compression="gzip")
    (root / "README.md").write_text(CARD if layout == "card" else "# Chats\n")
    loaded = datasets.load_dataset(str(root), cache_dir=str(tmp_path / ".hf"))
    assert list(loaded) == ["train", "test"]
    for split in loaded:
        kind = ds.ParquetDataset if ending == "parquet" else ds.JsonLinesDataset
        assert read(kind, root, split=split) == list(loaded[split])


@pytest.mark.parametrize(("form", "kind"), [("parquet", ds.ParquetDataset), ("ipc", ds.ArrowDataset)])
def test_pyarrows_partitioned_folders(tmp_path, form, kind):
    table = pa.Table.from_pylist(CHATS).append_column("year", pa.array([2024, None, 7] * 4))
    table = table.append_column("price", pa.array([decimal.Decimal("0.10")] * 12))
    pa.dataset.write_dataset(table, tmp_path, format=form, partitioning=["year", "lang"], partitioning_flavor="hive")
    assert read(kind, tmp_path) == pa.dataset.dataset(tmp_path, format=form, partitioning="hive").to_table().to_pylist()


def test_pandas_files(tmp_path):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"n": [1, None, 3], "text": ['say "hi",\nagain', "é\t", "NA"], "kind": ["a", "b", "a"]})
    want = frame.fillna(-1).to_dict("records")
    for ending in ("csv", "csv.gz", "csv.bz2", "csv.xz", "tsv"):
        frame.to_csv(path := tmp_path / f"a.{ending}", index=False, sep=(separator := "\t" if ending == "tsv" else ","))
        back = pandas.read_csv(path, sep=separator, keep_default_na=False, na_values={"n": ""}).fillna(-1)
        assert plain(ds.CSVDataset(path, separator, [-1], shuffle=False)) == back.to_dict("records") == want
    for name, options in {"a.json": {}, "b.json.gz": {"indent": 2}, "c.jsonl.xz": {"lines": True}}.items():
        frame.to_json(path := tmp_path / name, orient="records", **options)
        assert read(ds.JsonLinesDataset, path, column_defaults={"n": -1}) == want
    frame = frame.assign(day=pandas.Timestamp(datetime.date(2024, 1, 2))).set_axis([5, 3, 9])
    frame.to_parquet(tmp_path / "parts", partition_cols=["kind"])
    back = pandas.read_parquet(tmp_path / "parts").fillna({"n": -1}).to_dict("records")
    assert read(ds.ParquetDataset, tmp_path / "parts", defaults={"n": -1}) == back


@pytest.mark.parametrize("ending", ["tar", "tar.gz"])
def test_webdatasets_shards(tmp_path, ending):
    webdataset = pytest.importorskip("webdataset")
    with webdataset.ShardWriter(str(tmp_path / f"s-%02d.{ending}"), maxcount=5, verbose=0) as writer:
        for n, chat in enumerate(CHATS):
            sample = {"__key__": f"dir/{n}", "cls": n, "json": chat, "npy": np.arange(n), "bin": bytes(n)}
            writer.write(sample | ({"txt.gz": "late", "inx": 3} if n == 7 else {}))
    pattern = f"{tmp_path}/s-{{00..02}}.{ending}"
    back = list(webdataset.WebDataset(pattern, shardshuffle=False).decode())
    found = read(ds.WebDataset, pattern)
    assert [key.item() for (key,) in ds.WebDataset(pattern, "__key__", shuffle=False)] == [
        one["__key__"] for one in back
    ]
    for mine, theirs in zip(found, back, strict=True):
        present = {name: value for name, value in mine.items() if value is not None}
        np.testing.assert_equal(present, {name: value for name, value in theirs.items() if not name.startswith("__")})


def test_https_needs_a_trusted_certificate(store, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = "-x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", "req", *options.split(), "-keyout", key, "-out", certificate], check=True)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    store.socket = context.wrap_socket(store.socket, server_side=True)
    store.put("a.txt", b"one")
    url = store.uri("http", "a.txt").replace("http:", "https:")
    with pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
        ds.TextFileDataset(url)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    monkeypatch.setattr(connections, "_tls", ssl.create_default_context)
    assert plain(ds.TextFileDataset(url)) == [{"text": "one"}]


def test_google_credentials_are_refreshed_when_they_have_run_out():
    pytest.importorskip("google.auth")
    credentials, options = (
        mock.Mock(valid=False),
        dict.fromkeys(["target_service_account", "anonymous", "access_token"]),
    )
    credentials.refresh.side_effect = lambda request: credentials.configure_mock(valid=True, token="new")
    with mock.patch("google.auth.default", return_value=(credentials, "project")):
        token = gcs._source_of_tokens(options)
    assert [token(), token(), credentials.refresh.call_count] == ["new", "new", 1]


def test_s3_keys_from_a_profile_sign_the_reads(store, tmp_path, monkeypatch):
    pytest.importorskip("botocore")
    (tmp_path / "keys").write_text("[default]\naws_access_key_id = filed\naws_secret_access_key = secret\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID", raising=False)
    store.put("a", b"data")
    (file,) = find_files("Test", store.uri("s3", "a").replace("user:secret@", ""))
    store.requests.clear()
    assert read_range(file) == b"data"
    assert ["Credential=filed/" in request.headers["authorization"] for request in store.requests] == [True]


@pytest.mark.parametrize("executor", ["processes", "ray"])
def test_workers_reach_a_file_system_object_and_a_stream_in_it(store, executor):
    options = {"endpoint_override": store.address, "scheme": "http", "region": "us-east-1"}
    filesystem = pa.fs.S3FileSystem(access_key="mine", secret_key="secret", **options)
    store.put(
        "a.jsonl.zst", pa.compress(b"".join(b'{"a": [{"n": %d}]}\n' % n for n in range(99)), "zstd", asbytes=True)
    )
    ds.config.set_executor(executor)
    assert read(ds.JsonLinesDataset, ds.StorePath(filesystem, store.bucket)) == [{"a": [{"n": n}]} for n in range(99)]


def test_the_fine_tuning_example_resumes_exactly_on_two_ranks(tmp_path):
    def run(*options):
        example = Path(__file__).parents[2] / "examples" / "fine_tuning.py"
        command = [sys.executable, example, "--out", tmp_path, *options]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return sorted(done.stdout.splitlines())

    unbroken = run()
    assert len(unbroken) == 2 and unbroken[0].split(",")[0].split()[-2:] == unbroken[1].split(",")[0].split()[-2:]
    assert all("stopped" in line for line in run("--stop-after", "7"))
    assert run() == unbroken
