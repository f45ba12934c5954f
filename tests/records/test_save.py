import contextlib
import gzip
import itertools
import json
import math
import os
import re
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pyarrow.parquet as pq
import pytest
from records_support import DATA, QUICK_HOSTS, example, ids, plain, varied, varied_dataset
from s3_support import bucket, s3_server  # noqa: F401
from support import check_contract, digests, numbers, rows, streamed, use

import feedline as ds
from feedline import vision
from feedline.api.saving import journal, writers
from feedline.common import progress
from feedline.ops.formats import line_windows, parquet, parts
from feedline.storage import staging

READERS = {"mindrecord": ds.MindDataset, "parquet": ds.ParquetDataset, "tfrecord": ds.TFRecordDataset}
every_format = pytest.mark.parametrize("kind", READERS)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_parquet_keeps_every_type_and_shape(tmp_path):
    files = varied_dataset(7).save(tmp_path / "a.parquet", 2, "parquet")
    assert names_in(tmp_path) == ["a-00000-of-00002.parquet", "a-00001-of-00002.parquet"]
    assert pq.read_table(files[1])["tokens"].to_pylist() == [varied(i)["tokens"].tolist() for i in (4, 5, 6)]
    for source in (files, DATA / "parquet" / "saved-v1.parquet"):
        assert digests(ds.ParquetDataset(source, shuffle=False)) == digests(varied_dataset(7))
    odd = [
        (np.zeros((n, 4), "f2"), np.zeros((n, 0), "u1"), np.full(n, "a"), np.full((n, 1), b"b"), np.zeros(n, "u1"))
        for n in (0, 2)
    ]
    dataset = ds.GeneratorDataset(odd, list("abcde"), shuffle=False)
    assert digests(ds.ParquetDataset(dataset.save(tmp_path / "b", 3, "parquet"), shuffle=False)) == digests(dataset)


def test_mindrecord_widens_types_as_mindspore_does(tmp_path):
    varied_dataset(7).save(tmp_path / "a", 2)
    assert names_in(tmp_path) == ["a0", "a0.db", "a1", "a1.db"]
    schema = ds.mindrecord.FileReader(tmp_path / "a0").schema()
    assert (schema["flag"], schema["pixels"]) == ({"type": "int32"}, {"type": "int32", "shape": [-1, 2, 3]})
    want = [row | {"raw": [row["raw"]]} for row in plain(varied_dataset(7))]
    assert plain(ds.MindDataset(tmp_path / "a0", shuffle=False)) == want
    again = ds.MindDataset(tmp_path / "a0", shuffle=False).save(tmp_path / "b", 9)
    assert plain(ds.MindDataset(again[0], shuffle=False)) == want


def test_tfrecord_bytes(tmp_path):
    varied_dataset(7).save(tmp_path / "a", file_type="tfrecord")

    def features(row):
        flat = {name: np.ravel(value).tolist() for name, value in row.items()}
        return flat | {"name": [row["name"].encode()], "raw": [row["raw"]], "pixels": [row["pixels"].tobytes()]}

    assert (tmp_path / "a").read_bytes() == b"".join(example(**features(varied(i))) for i in range(7))


@every_format
def test_the_same_files_on_every_host(tmp_path, photos, kind, monkeypatch):
    def noisy(label):
        return label + ds.rng().random()

    found = []
    for host in [*QUICK_HOSTS, ("inline", False, 2)]:
        use(*host)
        dataset = ds.ImageFolderDataset(photos, decode=True).map(vision.RandomResizedCrop(16), "image").repeat(13)
        dataset.map(noisy, "label").save((folder := tmp_path / str(len(found))) / "a", 3, kind)
        found.append({path.name: path.read_bytes() for path in folder.iterdir()})
    assert found[0] == found[1] == found[2]
    assert len(READERS[kind](str(tmp_path / "0" / "a*"))) == 24 * 13


@every_format
def test_reading_keeps_the_contract(tmp_path, kind):
    files = numbers(40).save(tmp_path / "a", 3, kind)
    check_contract(lambda: READERS[kind](files).batch(4), varies=True, hosts=QUICK_HOSTS)
    assert ids(READERS[kind](files, shuffle=False), "x") == list(range(40))


def test_row_groups_follow_from_the_rows_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_ROW_GROUP", 1600)
    ds.config.set_executor("inline")
    footer = pq.read_metadata(streamed(450).save(tmp_path / "a", 1, "parquet")[0])
    assert [footer.row_group(i).num_rows for i in range(footer.num_row_groups)] == [100] * 4 + [50]
    data = bytearray((tmp_path / "a").read_bytes())
    data[100] ^= 1
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(RuntimeError, match=r"offset 4 .*checksum"):
        rows(ds.ParquetDataset(tmp_path / "a"))


def test_a_worker_that_dies_changes_nothing(tmp_path):
    marker = tmp_path / "died"

    def dies_once(x):
        if x == 300 and not marker.exists():
            marker.touch()
            os._exit(1)
        return x

    use("ray")
    files = numbers(600).map(dies_once, python_multiprocessing=True).save(tmp_path / "a", 2, "tfrecord")
    assert marker.exists()
    assert ids(ds.TFRecordDataset(files, shuffle=False), "x") == list(range(600))


def test_a_failed_save_lets_the_parts_under_way_arrive_before_it_tidies(tmp_path, monkeypatch):
    write, begun, ended, is_writing = parts.Parts.write, [], [], threading.Event()

    def slow_write(self, arrays):
        begun.append(1)
        if len(begun) > 1:
            is_writing.set()
            time.sleep(0.1)
        ended.append(1)
        return write(self, arrays)

    def fail(*arguments):
        assert is_writing.wait(60)
        raise KeyboardInterrupt

    monkeypatch.setattr(parts.Parts, "write", slow_write)
    monkeypatch.setattr("feedline.api.saving.ledger.Ledger.add", fail)
    ds.config.set_executor("inline")
    with pytest.raises(KeyboardInterrupt):
        numbers(1000).save(tmp_path / "a", file_type="parquet")
    assert len(ended) == len(begun) > 1 and not names_in(tmp_path)


@every_format
def test_nothing_is_overwritten_unasked(tmp_path, kind):
    files = numbers(4).save(tmp_path / "a", 2, kind)
    with pytest.raises(RuntimeError, match="exists already"):
        numbers(5).save(tmp_path / "a", 3, kind)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        numbers(5).map(lambda x: 1 // (3 - int(x))).save(tmp_path / "a", 2, kind, overwrite=True)
    assert ids(READERS[kind](files, shuffle=False), "x") == [0, 1, 2, 3]
    READERS[kind](files, shuffle=False).repeat(2).save(tmp_path / "a", 3, kind, overwrite=True)
    assert ids(READERS[kind](tmp_path / "a*", shuffle=False), "x") == [0, 1, 2, 3] * 2
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_save_leaves_no_file(tmp_path, stop):
    script = f"""if True:
        import os, signal, feedline as ds
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def rows():
            for x in range(10**9):
                if x == 3000:
                    os.kill(os.getpid(), {int(stop)})
                yield x
        ds.config.set_executor("inline")
        ds.GeneratorDataset(rows, ["x"]).save("a", 2)
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stderr.endswith("KeyboardInterrupt\n") if stop == signal.SIGINT else done.returncode == -stop
    assert [name[:11] for name in names_in(tmp_path)] == [".a.lock", ".a.writing-"] * (stop == signal.SIGKILL)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: numbers(3).repeat(), "without end"),
        (lambda: streamed(3).repeat(), "without end"),
        (lambda: numbers(3).skip(5), "no rows"),
        (lambda: numbers(3).map(lambda x: {"a": x}), '"x" holds dict'),
        (lambda: numbers(3).map(lambda x: np.zeros((1, x + 1))), r'"x" is .* in row 0, and .* in row 1'),
        (lambda: numbers(3).map(lambda x: np.uint64(2**63)), "out of range"),
        (lambda: numbers(3).map(lambda x: ["a", "b"]), "one text per field"),
        (lambda: numbers(3).rename("x", "a-b"), "only letters"),
    ],
)
def test_what_cannot_be_saved(tmp_path, build, cause):
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    with pytest.raises(RuntimeError, match=f"save.*{cause}"):
        build().save(tmp_path / "a")
    assert not names_in(tmp_path)


@pytest.mark.parametrize(
    ("limits", "counts"),
    [
        ({"rows_per_file": 4}, [4, 4, 2]),
        ({"rows_per_file": 5}, [5, 5]),
        ({"rows_per_file": 50}, [10]),
        ({"file_size": 10_000}, [5, 2, 2, 1]),  # rows of 0, 1000, 2000, ... bytes
        ({"file_size": 10_000, "rows_per_file": 3}, [3, 3, 2, 2]),
    ],
)
def test_files_end_by_count_or_by_size(tmp_path, limits, counts):
    dataset = streamed(10).map(lambda x: np.full(1000 * x, x, np.uint8))
    files = dataset.save(tmp_path / "a.parquet", file_type="parquet", **limits)
    assert [pq.read_metadata(file).num_rows for file in files] == counts
    assert names_in(tmp_path) == [f"a-{n:05}-of-{len(counts):05}.parquet" for n in range(len(counts))]
    assert digests(ds.ParquetDataset(files, shuffle=False)) == digests(dataset)


def test_finished_files_take_the_place_of_their_parts(tmp_path, monkeypatch):
    """The source goes on only when the folder holds little more than the rows that it has given."""
    monkeypatch.setattr(journal, "_SHORTEST_INTERVAL", 0)
    monkeypatch.setattr(journal, "_TIME_SHARE", math.inf)
    seen = []

    def source():
        for x in itertools.count():
            if len(list(tmp_path.glob(".a.*/files/*"))) >= 12:
                seen.extend([x, sum(size_or_zero(part) for part in tmp_path.glob(".a.*/scratch/*.part"))])
                return
            time.sleep(0.002)
            yield np.random.default_rng(x).integers(0, 256, 10_000, np.uint8)

    def size_or_zero(path):
        with contextlib.suppress(FileNotFoundError):
            return path.stat().st_size
        return 0

    ds.config.set_executor("inline")
    ds.GeneratorDataset(source, ["x"]).save(tmp_path / "a", file_type="tfrecord", rows_per_file=20)
    given, part_bytes = seen
    assert part_bytes < (given - 40) * 10_000


def test_rows_wait_for_slow_writers(tmp_path, monkeypatch):
    def only_if_awaited(self, wait):
        waiting.append(self.unfinished)
        return finished(self, wait) if wait else ()

    finished, waiting = writers.Writers.finished, []
    monkeypatch.setattr(writers.Writers, "finished", only_if_awaited)
    ds.config.set_executor("inline")
    ds.config.set_num_parallel_workers(2)
    ds.config.set_memory_budget(4000)  # so that a block has the rows of about one file
    files = numbers(1200).save(tmp_path / "a", file_type="tfrecord", rows_per_file=20)
    assert len(files) == 60
    assert max(waiting) <= 2 * os.cpu_count() + 4


def test_a_file_system_with_real_folders(tmp_path):
    pytest.importorskip("fsspec")
    numbers(9).save(f"local://{tmp_path}/new/a", 2, "parquet")
    assert pq.read_table(tmp_path / "new")["x"].to_pylist() == list(range(9))
    assert len(names_in(tmp_path / "new")) == 2


def test_a_name_as_long_as_a_disk_allows(tmp_path):
    for _ in range(2):
        numbers(3).save(tmp_path / ("語" * 82), file_type="parquet", overwrite=True)
    assert names_in(tmp_path) == ["語" * 82]


@every_format
def test_a_set_of_one_file_is_numbered_too(tmp_path, kind):
    (file,) = numbers(3).save(tmp_path / "a", file_type=kind, rows_per_file=5)
    assert os.path.basename(file) == ("a0" if kind == "mindrecord" else "a-00000-of-00001")
    assert ids(READERS[kind](file, shuffle=False), "x") == [0, 1, 2]


def test_a_log_gets_progress_a_summary_the_profile_and_the_bad_rows(tmp_path, monkeypatch, capsys, caplog):
    monkeypatch.setattr(progress, "_LOG_INTERVAL", 0)
    monkeypatch.setattr(line_windows, "_STEP", 20_000)
    ds.config.set_executor("inline")
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    for number in range(4):
        lines = [f'{{"x": {x}}}' if (number, x) != (2, 2500) else "{" for x in range(3000)]
        (tmp_path / f"{number}.jsonl.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    odd = ds.JsonLinesDataset(tmp_path / "*.gz", shuffle=False).filter(lambda x: x % 2)
    odd.save(tmp_path / "out/a", 2, "parquet", progress=True)
    said = capsys.readouterr().err
    estimates = re.findall(r"Saving a: about (\d+)%, ([\d,]+) rows, .* rows/s, .* left\n", said)
    assert estimates
    assert all(abs(int(share) - int(rows.replace(",", "")) / 60) <= 25 for share, rows in estimates)
    assert re.search(r"Saved a: 6,000 rows in 2 files, .* Bad rows: 1\.\nop .*\n(.*\n)*filter", said)
    assert "\r" not in said and "training step" not in said and "trainer waited" not in said
    (bad,) = map(json.loads, (listed := tmp_path / "out/.a.bad-rows.jsonl").read_text().splitlines())
    assert bad["origin"].endswith("2.jsonl.gz, line 2501")
    assert str(listed) in caplog.text
    numbers(3).save(tmp_path / "out/a", 1, "parquet", overwrite=True)
    assert (names_in(tmp_path / "out"), capsys.readouterr().err) == (["a"], "")


def test_wrong_arguments(tmp_path):
    with pytest.raises(ValueError, match="either num_files"):
        numbers(3).save(tmp_path / "a", 2, rows_per_file=1)
    for arguments in [(tmp_path / "a", 0), (tmp_path / "a", 1, "csv"), (tmp_path / "a.parquet",), (tmp_path,)]:
        with pytest.raises(ValueError, match="save"):
            numbers(3).save(*arguments)


@every_format
def test_object_store(bucket, kind, monkeypatch):  # noqa: F811
    monkeypatch.setattr(staging, "_LARGEST_COPY", 20_000)
    ds.config.set_executor("inline")
    files = numbers(300).save(bucket.uri("out/a"), 2, kind)
    before = len(bucket.reads())
    bucket.server.failures = 1
    assert sorted(order := ids(READERS[kind](files), "x")) == list(range(300)) != order
    assert len(bucket.reads()) - before < 30
    assert all(span for _, span in bucket.reads()[before:])
    with pytest.raises(RuntimeError, match="exists already"):
        numbers(3).save(bucket.uri("out/a"), 2, kind)
    assert bucket.filesystem.get_file_info(f"{bucket.name}/out").type.name == "Directory"
