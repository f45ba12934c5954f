"""`feedline run`, `serve` and `preview`."""

import io
import os
import re
import sys
from pathlib import Path

import pyarrow.parquet
import pytest
from PIL import Image
from support import firsts, numbers, run_script, streamed

import feedline as ds
from feedline.api.saving import journal
from feedline.cli import main
from feedline.common import progress


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Saves a pipeline, runs a command on it, and returns the exit status and all that was printed."""
    monkeypatch.chdir(tmp_path)

    def run(name, dataset, *options):
        dataset.to_json("p.json")
        return main([name, "p.json", *options]), "".join(capsys.readouterr())

    return run


def test_run_counts_rows_and_batches(command):
    status, printed = command("run", numbers(10).batch(4), "--epochs", "2", "--workers", "1")
    assert status == 0 and printed.startswith("Read 20 rows in 6 batches in ")
    assert re.search(r"[\d,.]+ rows/s, [\d,.]+ batches/s", printed)
    assert command("run", numbers(3).repeat(), "--steps", "7")[1].startswith("Read 7 rows in ")
    assert command("run", numbers(3).skip(3)) == (0, "The pipeline gives no rows.\n")


def test_run_shows_progress_on_a_terminal(command, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress, "_DELAY", 0)
    command("run", numbers(10).batch(4), "--epochs", "2")
    assert "Reading: 100%, 6 of 6 batches" in terminal.getvalue()


def test_run_saves_in_the_format_of_the_ending_with_the_seed_given(command):
    assert command("run", numbers(9, shuffle=True), "--save", "rows.parquet", "--seed", "5")[0] == 0
    ds.config.set_seed(5)
    assert pyarrow.parquet.read_table("rows.parquet")["x"].to_pylist() == firsts(numbers(9, shuffle=True))
    assert command("run", numbers(2), "--save", "rows.parquet")[0] == 1
    assert command("run", numbers(2).repeat(), "--save", "rows.parquet", "--overwrite", "--steps", "3")[0] == 0
    assert pyarrow.parquet.read_table("rows.parquet")["x"].to_pylist() == [0, 1, 0]
    assert command("run", numbers(4), "--save", "mind", "--num-files", "2")[1].endswith("mind1\n")
    assert firsts(ds.MindDataset("mind0", shuffle=False)) == [0, 1, 2, 3]


def test_run_says_where_a_stopped_save_is_and_can_force_it(command, monkeypatch):
    def interrupt(self):
        raise KeyboardInterrupt

    Path("a.txt").write_text("row\n" * 50)
    lines, save = ds.TextFileDataset("a.txt"), ("--save", "rows.parquet")
    with monkeypatch.context() as patch:
        patch.setattr(journal.Journal, "is_due", property(interrupt))
        status, printed = command("run", lines, *save, "--resume")
    assert status == 130 and "the work so far is in" in printed
    os.utime("a.txt", (1, 1))
    assert command("run", lines, *save, "--resume")[0] == 1
    assert command("run", lines, *save, "--force")[0] == 0
    assert pyarrow.parquet.read_table("rows.parquet")["text"].to_pylist() == ["row"] * 50


def test_preview_writes_a_sheet(command, photos):
    result = command("preview", ds.ImageFolderDataset(photos), "--count", "4", "--size", "50")
    assert result == (0, "Wrote preview.png\n") and Image.open("preview.png").width == 124


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", streamed(3)], "cannot load p.json: it uses Python code"),
        (["run", numbers(3), "--overwrite"], "need --save"),
        (["run", numbers(3), "--save", "x", "--epochs", "2"], "one epoch"),
        (["preview", numbers(3)], "no column looks like an image"),
        (["serve", numbers(3), "--name", "a", "--world-size", "2"], "set RAY_ADDRESS"),
    ],
)
def test_a_fault_is_one_line(command, arguments, message):
    status, printed = command(*arguments)
    assert status == 1 and message in printed and printed.count("\n") == 1


def test_serve_feeds_a_rank_until_it_is_interrupted(tmp_path):
    numbers(6).batch(2).to_json(tmp_path / "p.json")
    script = """
        import os, signal, subprocess, sys
        from cluster_support import local_cluster
        import feedline as ds

        signal.signal(signal.SIGINT, signal.default_int_handler)  # an ignored signal would be inherited
        with local_cluster([{"num_cpus": 1}]) as cluster:
            command = [sys.executable, "-m", "feedline", "serve", "p.json", "--name", "train", "--world-size", "1"]
            server = subprocess.Popen(command, env={**os.environ, "RAY_ADDRESS": cluster.address})
            try:
                with ds.connect("train", 0) as connection:
                    print([x.tolist() for x, in connection])
                server.send_signal(signal.SIGINT)
                print("status", server.wait(60))
            finally:
                server.kill()
    """
    printed = run_script(script, tmp_path).stdout
    assert 'Serving "train"' in printed and "[[0, 1], [2, 3], [4, 5]]\n" in printed and "status 130" in printed
