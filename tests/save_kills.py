"""Kill saves before seeded steps of their writing, resume them, and compare the folder with an unbroken run's.

python tests/save_kills.py --trials 100
"""

import argparse
import contextlib
import gzip
import itertools
import math
import os
import random
import shutil
import signal
import tempfile
import traceback
from pathlib import Path

import pyarrow as pa
from support import numbers, streamed

import feedline as ds
from feedline.api.saving import job, journal  # noqa: F401 - loaded once, and not by each fork
from feedline.storage import staging


def tokens(x):
    return ds.rng().integers(0, 99, 1 + x % 7)


def with_bad_rows(mode):
    ds.config.set_error_samples_mode(mode)
    ds.config.set_error_samples_limit(0.5)
    return numbers(90, shuffle=True).map(lambda x: 1 // int(x % 9 != 4) + ds.rng().random())


SAVES = [
    (lambda: numbers(90, shuffle=True).map(tokens), {"num_files": 3, "file_type": "parquet"}),
    (lambda: numbers(90).map(tokens), {"num_files": 2, "file_type": "mindrecord"}),
    (lambda: numbers(90).filter(lambda x: x % 3 > 0).map(tokens), {"file_type": "tfrecord"}),
    (lambda: streamed(90).shuffle(16).map(tokens), {"file_size": 1200, "file_type": "tfrecord"}),
    (lambda: ds.JsonLinesDataset("x.jsonl.gz").map(tokens).pack(16), {"rows_per_file": 9, "file_type": "parquet"}),
    (lambda: with_bad_rows(ds.ErrorSamplesMode.SKIP), {"num_files": 3, "file_type": "parquet"}),
    (lambda: with_bad_rows(ds.ErrorSamplesMode.REPLACE), {"rows_per_file": 40, "file_type": "parquet"}),
]


def save(case, folder, kill_at=None, seed=1, **options):
    """Save in a process of its own. Returns the steps that it took, or None if it was killed before step `kill_at`."""
    (result := Path("steps")).unlink(missing_ok=True)
    if child := os.fork():
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in (0, -signal.SIGKILL)
        return int(result.read_text()) if result.exists() else None
    steps = itertools.count()

    def mortal(step):
        return lambda *args: os.kill(os.getpid(), signal.SIGKILL) if next(steps) == kill_at else step(*args)

    os.fsync, os.replace, staging.filesystem_of = map(mortal, (id, os.replace, staging.filesystem_of))
    try:
        ds.config.set_seed(seed)
        case[0]().save(f"{folder}/a", **case[1], **options)
        result.write_text(str(next(steps)))
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in Path(folder).iterdir()}


def kills_of(case, draws, trials):
    """Half of the kills come as the files are put in place, and half of the saves replace older files."""
    kills, steps = 0, save(case, "whole", resume=True, overwrite=True)
    save(case, "old", seed=2, overwrite=True)
    for trial in range(trials):
        shutil.rmtree("out", ignore_errors=True)
        if overwrite := draws.random() < 0.5:
            shutil.copytree("old", "out")
        kill_at = steps - draws.randrange(1, 20) if trial % 2 else draws.randrange(steps)
        while save(case, "out", kill_at, resume=True, overwrite=overwrite) is None:
            kills, kill_at = kills + 1, draws.choice([None, draws.randrange(30)])
        assert contents("out") == contents("whole"), (case[1], trial, list(contents("out")))
    return kills


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100, help="for each pipeline")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    journal._SHORTEST_INTERVAL, journal._TIME_SHARE = 0, math.inf  # a journal after each block
    ds.config.set_executor("inline")
    ds.config.set_memory_budget(4000)  # so that there are many blocks
    pa.array([0])  # loads what pyarrow loads late
    draws, kills = random.Random(options.seed), 0
    for case in SAVES:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            os.environ["FEEDLINE_CACHE_DIR"] = folder
            Path("x.jsonl.gz").write_bytes(gzip.compress(b"".join(b'{"x": %d}\n' % x for x in range(90))))
            kills += kills_of(case, draws, options.trials)
    print(kills, "kills changed no byte, and left nothing behind.")


if __name__ == "__main__":
    main()
