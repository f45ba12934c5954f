"""Inputs and comparisons that many tests share."""

import hashlib
import io
import json
import os
import subprocess
import sys
import textwrap
import time

import numpy as np
from PIL import Image

import feedline as ds

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]

# executor, fusion, workers
HOSTS = [
    ("inline", True, 1),
    ("inline", False, 2),
    ("processes", True, 3),
    ("processes", False, 1),
    ("ray", True, 2),
    ("ray", False, 1),
]


def picture(height, width, seed=0):
    """Smooth colours with noise and an edge, so that it compresses like a photograph."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 256, (4, 4, 3), dtype=np.uint8)).resize((width, height), Image.BICUBIC)
    image = np.asarray(coarse) + rng.normal(0, 12, (height, width, 3))
    image[height // 3 :, : width // 2] *= 0.5
    return image.clip(0, 255).astype(np.uint8)


def encode(image, kind="JPEG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def write_photos(root, count, classes=3, size=(48, 64)):
    for index in range(count):
        folder = root / f"class{index % classes}"
        folder.mkdir(parents=True, exist_ok=True)
        image = picture(size[0] + index % 7, size[1] - index % 5, index)
        (folder / f"{index:03}.jpg").write_bytes(encode(image, quality=90))
    return root


def numbers(count, **options):
    """The rows 0 to count - 1 in the column "x", in order unless `options` say otherwise."""
    return ds.NumpySlicesDataset({"x": np.arange(count)}, **(options or {"shuffle": False}))


def streamed(count, **options):
    """The same from a generator."""
    return ds.GeneratorDataset(lambda: iter(range(count)), ["x"], **options)


def rows(dataset):
    """One epoch, as dicts of arrays."""
    return list(dataset.create_dict_iterator(num_epochs=1, output_numpy=True))


def firsts(source):
    """The first column of one epoch of a dataset or an iterator, as Python values."""
    return [row[0].tolist() for row in source]


def flat(source):
    """The same, with the values of all batches in one list."""
    return [value for row in source for value in np.ravel(row[0]).tolist()]


def digest(value):
    if isinstance(value, dict):
        return digest([[key, item] for key, item in value.items()])
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{value.shape}{hashlib.md5(value.tobytes()).hexdigest()[:12]}"
    return " ".join(map(digest, value)) if isinstance(value, list | tuple) else repr(value)


def digests(source):
    return [digest(row) for row in source]


def executors_of(iterator):
    """Those of its run, by stage."""
    return iterator._reader.run._scheduler.dispatcher.executors


def workers_of(iterator):
    """The replicas of its run that are at work in other processes."""
    executors = [getattr(one, "workers", one) for stage, one in executors_of(iterator).items() if stage.remote]
    return [replica for executor in executors for replica in list(getattr(executor, "_replicas", ())) if replica.ready]


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def use(executor, fusion=True, workers=2):
    ds.config.set_executor(executor)
    ds.config.set_fusion(fusion)
    ds.config.set_num_parallel_workers(workers)


def check_contract(build, varies=None, hosts=HOSTS):
    """The pipeline that `build` makes gives the same two epochs on every host, and after a resume.

    `varies` says whether the second epoch must differ from the first. Returns the first epoch's digests.
    """
    expected = None
    for host in hosts:
        use(*host)
        with build().create_tuple_iterator(num_epochs=2) as iterator:
            epochs = [digests(iterator), digests(iterator)]
        expected = expected or epochs
        assert epochs == expected, host
    assert expected[0]
    if varies is not None:
        assert (expected[0] != expected[1]) == varies
    use("inline")
    with build().create_tuple_iterator() as iterator:
        before = [digest(next(iterator)) for _ in range(len(expected[0]) // 2)]
        state = json.loads(json.dumps(iterator.state_dict()))
    with build().create_tuple_iterator() as iterator:
        iterator.load_state_dict(state)
        assert [before + digests(iterator), digests(iterator)] == expected
    return expected[0]


def script_environment(env=None):
    """An environment in which scripts can import these helpers."""
    env = dict(os.environ if env is None else env)
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), os.path.dirname(__file__)]))
    return env


def run_script(source, folder, *arguments, env=None, timeout=120):
    """Run Python source as a user's script, and return the finished process, which must have succeeded."""
    script = folder / "script.py"
    script.write_text(textwrap.dedent(source))
    command = [sys.executable, str(script), *map(str, arguments)]
    done = subprocess.run(
        command, cwd=folder, env=script_environment(env), capture_output=True, text=True, timeout=timeout
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done
