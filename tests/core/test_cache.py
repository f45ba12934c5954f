import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import MEAN, STD, check_contract, digests, encode, firsts, picture, run_script, use, write_photos

import feedline as ds
from feedline import cli, vision
from feedline.ops.signature import signature

SESSIONS = itertools.count(100)
KINDS = pytest.mark.parametrize("spilling", [False, True], ids=["memory", "spilled"])


def job(root, cache, **options):
    chain = [vision.RandomResizedCrop(16), vision.RandomHorizontalFlip(), vision.Normalize(MEAN, STD), vision.HWC2CHW()]
    return ds.ImageFolderDataset(root, **options).map(vision.Decode(), cache=cache).map(chain).batch(5)


def held(cache):
    stat = cache.get_stat()
    return stat.num_mem_cached, stat.num_disk_cached


@KINDS
def test_a_cache_changes_no_batch(photos, spilling):
    cache = ds.DatasetCache(next(SESSIONS), spilling=spilling)
    assert check_contract(lambda: job(photos, cache), varies=True) == digests(job(photos, None))
    assert "fused with the copy" in job(photos, cache).explain()


def counted(root, cache, log):
    def size(image):
        with open(log, "a") as file:
            file.write("x")
        return len(image)

    return ds.ImageFolderDataset(root, shuffle=False).map(size, python_multiprocessing=True, cache=cache)


@KINDS
def test_rows_are_computed_once_until_their_file_changes(tmp_path, host, spilling):
    root, log = write_photos(tmp_path / "photos", 6, classes=1), str(tmp_path / "log")
    cache = ds.DatasetCache(next(SESSIONS), spilling=spilling)
    sizes = [path.stat().st_size for path in sorted(root.glob("*/*"))]
    assert [firsts(counted(root, cache, log)) for _ in range(3)] == [sizes] * 3
    assert os.path.getsize(log) == 6
    assert held(cache) == ((0, 6) if spilling else (6, 0))
    (root / "class0" / "002.jpg").write_bytes(b"new")
    assert [firsts(counted(root, cache, log)) for _ in range(2)] == [[*sizes[:2], 3, *sizes[3:]]] * 2
    assert os.path.getsize(log) == 7


def test_changed_code_gives_new_rows(photos):
    def scaled(function):
        return firsts(ds.ImageFolderDataset(photos, shuffle=False).map(function, "label", cache=cache).project("label"))

    def times(factor):
        return lambda label: label * factor

    cache = ds.DatasetCache(next(SESSIONS))
    assert [scaled(f)[-1] for f in (times(2), times(3), lambda label: label + 5, lambda label: label + 6)] == [
        4,
        6,
        7,
        8,
    ]


def test_signatures_follow_helpers_and_state():
    def build(source):
        exec(source, namespace := {"__name__": "__main__"})
        return signature(namespace["f"])

    source = "import numpy\nK = numpy.ones(2)\ndef g(x): return x + K\n"
    source += "class F:\n n = 1\n def __call__(s, x): return g(x)\nf = F()"
    changes = [("ones", "zeros"), ("x + K", "x - K"), ("n = 1", "n = 2"), ("F()", "F(); f.m = 1")]
    assert build(source) == build("\n" + source)
    assert len({build(source), *(build(source.replace(*change)) for change in changes)}) == 5


@pytest.mark.parametrize(
    ("build", "named"),
    [
        (
            lambda d, c: d.map([vision.Decode(), vision.RandomHorizontalFlip()], cache=c),
            "RandomHorizontalFlip is random",
        ),
        (lambda d, c: d.map(vision.RandomCropDecodeResize(4)).map(vision.HWC2CHW(), cache=c), "is random"),
        (lambda d, c: d.map(lambda x: ds.rng().random(), cache=c), "draws random numbers"),
        (lambda d, c: d.map(len).batch(2).map(abs, cache=c), "comes from batch"),
        (lambda d, c: d.map(len, cache=c).map(abs, cache=c), "cached already"),
    ],
)
def test_refusals(photos, build, named):
    with pytest.raises(RuntimeError, match=named):
        digests(build(ds.ImageFolderDataset(photos), ds.DatasetCache(next(SESSIONS))))


@KINDS
def test_a_full_cache_serves_what_it_has(spilling):
    use("inline", workers=1)
    cache = ds.DatasetCache(next(SESSIONS), size=1, spilling=spilling)
    expected = digests(ds.FakeImageDataset(40, (128, 128, 3), shuffle=False))
    assert [digests(ds.FakeImageDataset(40, (128, 128, 3), shuffle=False, cache=cache)) for _ in range(2)] == [
        expected
    ] * 2
    assert 15 <= sum(held(cache)) <= 21
    assert 49_000 < cache.get_stat().avg_cache_sz < 52_000


def test_bad_rows_among_cached_ones(tmp_path):
    root, cache = write_photos(tmp_path, 9, classes=1), ds.DatasetCache(next(SESSIONS))
    (root / "class0" / "006.jpg").write_bytes(encode(picture(20, 20))[:300])
    for mode in (ds.ErrorSamplesMode.SKIP, ds.ErrorSamplesMode.REPLACE):
        ds.config.set_error_samples_mode(mode)
        assert digests(job(root, cache)) == digests(job(root, None))
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.RETURN)
    iterator = iter(job(root, cache, shuffle=False))
    next(iterator)
    with pytest.raises(RuntimeError, match=r"Decode.*006\.jpg"):
        next(iterator)


def test_a_dead_cache_actor_costs_only_time(photos):
    use("ray")
    cache = ds.DatasetCache(next(SESSIONS))
    expected, iterator = job(photos, None).create_tuple_iterator(), job(photos, cache).create_tuple_iterator()
    assert digests(iterator) == digests(expected)
    import ray

    ray.kill(ray.get_actor(f"cache-{cache.session_id}", "feedline"))
    assert [digests(iterator) for _ in range(3)] == [digests(expected) for _ in range(3)]
    assert digests(job(photos, cache)) == digests(job(photos, None))


def test_torn_files_cost_only_time(photos):
    use("inline")
    cache, expected = ds.DatasetCache(next(SESSIONS), spilling=True), digests(job(photos, None))
    list(job(photos, cache).create_tuple_iterator(num_epochs=1))
    for index, path in enumerate(Path(os.environ["FEEDLINE_CACHE_DIR"]).rglob("*.arrow")):
        data = path.read_bytes()
        half = len(data) // 2
        path.write_bytes([data[:half], data[:half] + bytes(99) + data[half + 99 :], b""][index % 3])
    assert digests(job(photos, cache)) == expected
    assert held(cache) == (0, 24)


def test_a_stored_cache_of_version_1_is_used_listed_and_cleared(capsys):
    root = Path(os.environ["FEEDLINE_CACHE_DIR"])
    shutil.copytree(Path(__file__).parents[1] / "data" / "cache-v1", root, dirs_exist_ok=True)
    stored = sorted(root.rglob("*.arrow"))
    cached = ds.FakeImageDataset(3, (2, 2, 3), shuffle=False, cache=ds.DatasetCache(7, spilling=True))
    assert digests(cached) == digests(ds.FakeImageDataset(3, (2, 2, 3), shuffle=False))
    assert sorted(root.rglob("*.arrow")) == stored
    assert (
        cli.main(["cache", "list", "7"]) == cli.main(["cache", "clear", "7"]) == cli.main(["cache", "list", "7"]) == 0
    )
    _, listed, cleared, nothing = capsys.readouterr().out.splitlines()
    assert listed.split() == ["7", "3", "0.0", "disk", "FakeImageDataset"]
    assert cleared.startswith("Cleared 3 rows") and nothing.startswith("Nothing")


def test_jobs_on_one_cluster_share_a_cache(tmp_path, photos):
    script = """
        import os, subprocess, sys
        import feedline as ds
        from cluster_support import local_cluster

        def size(image):
            with open("log", "a") as file:
                file.write("x")
            return len(image)

        if "RAY_ADDRESS" in os.environ:
            rows = ds.ImageFolderDataset(sys.argv[1]).map(size, python_multiprocessing=True, cache=ds.DatasetCache(5))
            print(sum(int(size) for size, _ in rows), os.path.getsize("log"))
        else:
            with local_cluster([{"num_cpus": 1}], connect=False) as cluster:
                for command in ([*sys.argv], [*sys.argv], ["-m", "feedline", "cache", "list"]):
                    subprocess.run([sys.executable, *command], env={**os.environ, "RAY_ADDRESS": cluster.address})
    """
    first, second, _, listed = run_script(script, tmp_path, photos).stdout.splitlines()
    assert first == second == f"{np.sum([path.stat().st_size for path in photos.glob('*/*')])} 24"
    assert listed.split()[:2] == ["5", "24"]
