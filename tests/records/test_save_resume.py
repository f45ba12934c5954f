"""A save that was stopped, and is run again with `resume=True`."""

import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest
from records_support import DATA
from support import eventually, firsts, numbers, script_environment, streamed, write_photos

import feedline as ds
from feedline.api.saving import journal
from feedline.common import settings
from feedline.storage.paths import locate
from feedline.storage.staging import Staging


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def saved(files):
    return [x for file in files for x in pq.read_table(file)["x"].to_pylist()]


@pytest.fixture(autouse=True)
def on_threads():
    ds.config.set_executor("inline")


@pytest.fixture
def stop(tmp_path, monkeypatch):
    """Saves a dataset to out/a, as far as its first block."""

    def interrupt(self):
        raise KeyboardInterrupt

    def stopped(dataset, **options):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as caught:
            patch.setattr(journal.Journal, "is_due", property(interrupt))
            dataset.save(tmp_path / "out/a", file_type="parquet", resume=True, **options)
        (folder,) = tmp_path.glob("out/.a.writing-*")
        assert f"the work so far is in {folder}" in caught.value.__notes__[-1]
        return folder

    return stopped


@pytest.fixture
def resume(tmp_path):
    return lambda dataset, resume=True, **more: dataset.save(
        tmp_path / "out/a", file_type="parquet", resume=resume, **more
    )


def test_killed_at_any_step_it_ends_with_the_bytes_of_an_unbroken_run():
    script = [sys.executable, DATA.parent / "save_kills.py", "--trials", "2"]
    done = subprocess.run(script, capture_output=True, text=True, env=script_environment())
    assert done.returncode == 0, done.stderr
    assert int(done.stdout.split()[0]) >= 7


def test_killed_at_three_quarters_it_redoes_little(tmp_path):
    (tmp_path / "job.py").write_text(
        """if True:
        import contextlib, json, os, pathlib, signal, sys, time, feedline as ds
        from feedline.api.saving import journal
        from support import eventually, numbers

        journal._SHORTEST_INTERVAL, journal._TIME_SHARE = 0, float("inf")
        pathlib.Path("pids").mkdir(exist_ok=True)
        pathlib.Path(f"pids/{os.getpid()}").touch()

        def is_recorded():  # so that a busy machine loses no more than an idle one
            with contextlib.suppress(OSError, ValueError):
                ledger = json.loads(max(pathlib.Path().glob("out/.a*/*.json")).read_text())["ledger"]
                return ledger["rows"] > 1100 and ledger["written"]

        def work(x):
            time.sleep(0.002)
            if x >= 1500 and sys.argv[1:]:
                eventually(is_recorded)
                os.kill(int(os.listdir("pids")[0]), signal.SIGKILL)
            os.write(1, b".")
            return x + ds.rng().random()

        ds.config.set_seed(1)
        ds.config.set_executor("processes")
        rows = numbers(2000).map(work, python_multiprocessing=True, num_parallel_workers=2)
        rows.save("out/a", 8, "parquet", resume=True)
        """
    )

    def run(*arguments):
        command = [sys.executable, "job.py", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=script_environment(), capture_output=True)

    assert (killed := run("kill")).returncode == -signal.SIGKILL
    finished = {path.name: path.stat().st_ino for path in tmp_path.glob("out/.a*/files/*")}
    assert len(killed.stdout) + len(run().stdout) - 2000 < 2000 / 4
    assert (tmp_path / "out" / min(finished)).stat().st_ino == finished[min(finished)]
    numbers(2000).map(lambda x: x + ds.rng().random()).save(tmp_path / "whole/a", 8, "parquet")
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


def test_a_changed_pipeline_is_refused_by_name(stop, resume, tmp_path):
    def build(scale=2, size=500, function=None, **options):
        return numbers(size, **options).map(function or (lambda x: x * scale))

    folder = stop(build(), rows_per_file=100)
    before = contents(folder)
    (later := build()).set_epoch(1)
    for dataset, options, cause in [
        (build(), {"rows_per_file": 50}, "it had rows_per_file=100"),
        (build(size=501), {}, "data of NumpySlicesDataset at .* have changed"),
        (build(shuffle=True), {}, "SequentialSampler in the place of RandomSampler"),
        (build().take(400), {}, "it had no take at test_save_resume.py"),
        (build(scale=3), {}, '"scale", which map at test_save_resume.py:.* uses, has changed'),
        (build(function=lambda x: x + 2), {}, "map at test_save_resume.py"),
        (build(function=abs), {}, "called <lambda>, and a mended function must keep its name"),
        (later, {}, "it had the epoch 0"),
    ]:
        with pytest.raises(ValueError, match=f"{folder} cannot resume: .*{cause}"):
            resume(dataset, **{"rows_per_file": 100} | options)
    ds.config.set_seed(2)
    with pytest.raises(ValueError, match="it had the seed 1"):
        resume(build(), rows_per_file=100)
    assert contents(folder) == before
    ds.config.set_seed(1)
    assert saved(resume(build(), rows_per_file=100)) == list(range(0, 1000, 2))


def rewritten(path, data):
    """The file gets other bytes of the same length, a second later."""
    before = path.stat()
    path.write_bytes(data)
    assert len(data) == before.st_size
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns + 10**9))


@pytest.mark.parametrize("kind", ["array", "text", "compressed", "images", "opened by a map"])
def test_a_change_of_one_byte_of_the_input_is_refused(stop, resume, tmp_path, kind):
    text, array, path = (
        b"row\n" * 50_000,
        np.zeros(50_000),
        tmp_path / ("a.txt.gz" if kind == "compressed" else "a.txt"),
    )
    stored = (lambda data: gzip.compress(data, 0)) if kind == "compressed" else bytes
    path.write_bytes(stored(text))
    write_photos(tmp_path / "photos", 6)
    build = {
        "array": lambda: ds.NumpySlicesDataset({"x": array}),
        "images": lambda: ds.ImageFolderDataset(tmp_path / "photos"),
        "opened by a map": lambda: numbers(9).map(lambda x: path.read_bytes()[x]),
    }.get(kind, lambda: ds.TextFileDataset(path))
    stop(build())
    array[31_337] = 1
    rewritten(path, stored(text[:123_456] + b"n" + text[123_457:]))
    rewritten(photo := max(tmp_path.glob("photos/*/*")), photo.read_bytes()[:-3] + b"\0\xff\xd9")
    with pytest.raises(ValueError, match=r"cannot resume: (the .*data of \w+Dataset|a file in \"path\")"):
        resume(build())


def test_a_generator_that_gives_other_rows_is_refused(stop, resume, tmp_path):
    def lines():
        yield from map(int, (tmp_path / "numbers").read_text().split())

    def build():
        return ds.GeneratorDataset(lines, ["x"])

    (tmp_path / "numbers").write_text("1 2 3 4 5")
    stop(build())
    (tmp_path / "numbers").write_text("0 1 2 3 4 5")
    with pytest.raises(RuntimeError, match=r"GeneratorDataset .* not those of the earlier run"):
        resume(build())
    (tmp_path / "numbers").write_text("1 2 3 4 5")
    assert saved(resume(build())) == [1, 2, 3, 4, 5]


def test_force_accepts_mended_code(tmp_path, resume):
    def parse(x):
        return 1000 // int(x - 700)

    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        resume(numbers(1000).map(parse))

    def parse(x):
        return 5

    with pytest.raises(ValueError, match=r'the code of map .* pass resume="force"'):
        resume(numbers(1000).map(parse))
    kept = (found := saved(resume(numbers(1000).map(parse), "force"))).index(5)
    assert kept
    assert found == [1000 // (x - 700) for x in range(kept)] + [5] * (1000 - kept)
    assert os.listdir(tmp_path / "out") == ["a"]


def test_what_the_code_changes_itself_is_no_change_but_is_pointed_out(stop, resume, tmp_path, caplog):
    class Counting:
        def __init__(self):
            self.calls, self.lock, self.log = 0, threading.Lock(), str(tmp_path / "log")

        def __call__(self, x):
            with self.lock, open(self.log, "a") as log:
                self.calls += log.write(".")
            return x

    stop(numbers(300).map(Counting()))
    assert saved(resume(numbers(300).map(Counting()))) == list(range(300))
    assert 'changes "calls" as it runs, which a resume does not restore' in caplog.text


def test_an_iterator_resumes_if_it_gives_the_same_rows(stop, resume):
    def build(first=0):
        return ds.GeneratorDataset((x for x in range(first, 300)), ["x"])

    stop(build())
    with pytest.raises(RuntimeError, match="not those of the earlier run"):
        resume(build(1))
    assert saved(resume(build())) == list(range(300))
    with pytest.raises(RuntimeError, match=r"exists already, .* may give other rows"):
        resume(build(1))


def test_a_sampler_that_shuffles_by_itself_keeps_its_order(stop, resume):
    class Shuffling(ds.Sampler):
        def __init__(self, rows=3000):
            super().__init__()
            self.rows = rows

        def __iter__(self):
            return iter(np.random.default_rng().permutation(self.rows))

    def build(*rows):
        return ds.NumpySlicesDataset({"x": np.arange(3000)}, sampler=Shuffling(*rows)).repeat(2)

    stop(build())
    with pytest.raises(ValueError, match='"rows", which Shuffling'):
        resume(build(2000))
    order = saved(resume(build()))
    assert sorted(order[:3000]) == sorted(order[3000:]) == list(range(3000))


def test_another_offset_is_refused(stop, resume):
    def build(offset):
        return ds.NumpySlicesDataset({"x": np.arange(300)}, sampler=ds.DistributedSampler(2, 0, False, offset=offset))

    stop(build(0))
    with pytest.raises(ValueError, match="arguments"):
        resume(build(1))


def test_a_folder_counts_by_the_weights_in_it(stop, resume, tmp_path, monkeypatch):
    def build():
        return numbers(300).map(lambda x: x + len(f"{model}/x".split(".")) * 0 * len("out"))

    (model := tmp_path / "model").mkdir()
    (weights := model / "model.safetensors").write_bytes(b"old")
    monkeypatch.chdir(tmp_path)
    stop(build())
    before = weights.stat()
    rewritten(weights, b"new")
    with pytest.raises(ValueError, match='a file in "model"'):
        resume(build())
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    (model / "notes.txt").touch()
    monkeypatch.chdir(model)  # so that "." and "out" name other folders
    assert saved(resume(build())) == list(range(300))


@pytest.mark.parametrize("filtered", [False, True])
def test_force_skips_the_row_that_failed(resume, filtered):
    def build():
        rows = numbers(1000).map(lambda x: x + 0 // int(x - 700))
        return rows.filter(lambda x: x >= 0) if filtered else rows

    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        resume(build(), num_files=3)
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    assert saved(resume(build(), "force", num_files=3)) == [x for x in range(1000) if x != 700]


def test_force_refuses_an_error_mode_that_its_place_does_not_fit(stop, resume):
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    stop(numbers(3000))
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.RETURN)
    with pytest.raises(
        ValueError, match=r"set_error_samples_mode has changed\. To start afresh, delete that folder\.$"
    ):
        resume(numbers(3000), "force")


def test_a_bad_row_is_listed_once_though_its_line_has_moved(tmp_path):
    (first := journal.Journal(Staging.create(locate(tmp_path / "a")))).bad_rows["f (map at a.py:3)", "row 7"] = "why"
    first.write()
    (second := journal.Journal(first.staging)).load()
    second.add_bad_rows(SimpleNamespace(op="f (map at a.py:4)", origin=f"row {row}", cause="why") for row in (7, 8))
    assert [json.loads(line)["origin"] for line in second.bad_rows_text().splitlines()] == ["row 7", "row 8"]


def test_a_save_resumes_behind_one_that_is_written_anew(stop, resume, tmp_path):
    def first_step():
        files = numbers(3000).save(tmp_path / "first", 2, "parquet", overwrite=True, resume=True)
        return ds.ParquetDataset(files, shuffle=False)

    stop(first_step())
    assert saved(resume(first_step())) == list(range(3000))
    assert not list(tmp_path.glob(".*"))


def test_the_same_save_twice_at_once_is_done_once(resume, tmp_path, caplog):
    def held_up(self):
        if not second.ident:
            second.start()
            eventually(lambda: "waiting for another save" in caplog.text)
        return True

    results = []
    second = threading.Thread(target=lambda: results.append(resume(numbers(3000), rows_per_file=1000)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(journal.Journal, "is_due", property(held_up))
        files = resume(numbers(3000), rows_per_file=1000)
        second.join()
    assert results == [files]
    assert "finished by an earlier run" in caplog.text
    assert saved(sorted((tmp_path / "out").iterdir())) == list(range(3000))


def test_without_a_seed_it_keeps_the_one_that_it_drew(stop, resume):
    ds.config._settings.current.seed = None
    stop(numbers(3000, shuffle=True))
    assert sorted(order := saved(resume(numbers(3000, shuffle=True)))) == list(range(3000)) != order


def test_a_damaged_folder(stop, resume):
    folder = stop(streamed(300))
    (folder / "journal-9.json").write_text('{"version": 1, "na')
    (part := next(folder.glob("scratch/*"))).parent.rename(folder / "away")
    with pytest.raises(ValueError, match=r"\.part is missing"):
        resume(streamed(300))
    (folder / "away").rename(part.parent)
    assert saved(resume(streamed(300))) == list(range(300))


def test_an_unfinished_save_is_pointed_out(stop, resume, caplog):
    folder = stop(numbers(300))
    resume(numbers(300), False)
    assert f"{folder} is from an unfinished save" in caplog.text


def test_a_finished_save_is_not_done_again(resume, tmp_path):
    def build(scale=2):
        return numbers(300).map(lambda x: x * scale)

    files = resume(build(), rows_per_file=100)
    times = [os.stat(file).st_mtime_ns for file in files]
    assert resume(build(), rows_per_file=100) == files == resume(build(3), "force", rows_per_file=100)
    assert [os.stat(file).st_mtime_ns for file in files] == times
    with pytest.raises(RuntimeError, match=r'exists already, from another save: "scale", which map'):
        resume(build(3), rows_per_file=100)
    os.remove(files[1])
    with pytest.raises(RuntimeError, match=r"exists already\. Pass"):
        resume(build(), rows_per_file=100)
    assert saved(resume(build(3), rows_per_file=100, overwrite=True)) == list(range(0, 900, 3))


def test_a_journal_and_a_receipt_of_version_1_open(tmp_path, resume):
    """The sample has one finished file, and parts for the next."""
    shutil.copytree(DATA / "save-v1/unfinished", folder := tmp_path / "out/.a.writing-0123abcd")
    entry = json.loads((path := next(folder.glob("journal-*"))).read_text())
    path.write_text(json.dumps(entry | {"version": 2}))
    with pytest.raises(ValueError, match="has format version 2"):
        resume(dataset := numbers(100, shuffle=True), rows_per_file=30)
    path.write_text(json.dumps(entry))
    assert saved(files := resume(dataset, rows_per_file=30)) == firsts(numbers(100, shuffle=True))
    (path,) = settings.cache_folder().glob("saves/*")
    stored = json.loads((DATA / "save-v1/receipt.json").read_text())
    path.write_text(json.dumps(stored | {"files": json.loads(path.read_text())["files"]}))
    assert resume(numbers(100, shuffle=True), rows_per_file=30) == files
