"""The same unshuffled pipelines through MindSpore and through feedline."""

import pickle
import subprocess

import numpy as np
import pytest

SCRIPT = """
import numpy as np

def pipelines(ds, vision, photos):
    def numbers(n=10, **options):
        return ds.GeneratorDataset([(np.array(i),) for i in range(n)], ["x"], **(options or {"shuffle": False}))

    def ragged():
        rows = [(np.arange(n, dtype=np.int32), np.array(["w" * n] * n)) for n in (1, 4, 2, 6, 3, 1, 5)]
        return ds.GeneratorDataset(lambda: iter(rows), ["x", "s"])

    def abcd():
        return ds.NumpySlicesDataset({k: [i + 0.25, i + 0.5] for i, k in enumerate("abcd")}, shuffle=False)

    def folder(**options):
        return ds.ImageFolderDataset(photos, shuffle=False, **options)

    def child():
        sampler = ds.SequentialSampler(1, 3)
        sampler.add_child(ds.SequentialSampler(4, 5))
        return numbers(sampler=sampler)

    def dealt():
        joined = numbers() + ds.PaddedDataset([{"x": np.array(-1)}, {"x": np.array(-2)}])
        joined.use_sampler(ds.DistributedSampler(3, 1, shuffle=False))
        return joined

    evaluation = [vision.Decode(), vision.Resize(40), vision.CenterCrop(33), vision.Normalize([120] * 3, [60] * 3)]
    return {
        "batch_repeat": lambda: numbers(7).batch(3).repeat(2),
        "repeat_batch": lambda: numbers(7).repeat(2).batch(3, True),
        "skip_take_filter": lambda: numbers().skip(1).filter(lambda x: x % 2).take(3),
        "shard": lambda: numbers(shuffle=False, num_shards=3, shard_id=2),
        "offset": lambda: ds.ImageFolderDataset(photos, sampler=ds.DistributedSampler(5, 0, False, offset=1)),
        "child": child,
        "indices": lambda: numbers(sampler=[3, 3, 0]),
        "dealt": dealt,
        "map_columns": lambda: abcd().map(lambda c: (c, c * 2), ["c"], ["y", "z"]),
        "map_merge": lambda: abcd().map(lambda b, d: b + d, ["b", "d"], ["e"]).rename("a", "f").project(["f", "e"]),
        "zip": lambda: ds.zip((abcd(), numbers())),
        "split": lambda: numbers(7).split([0.5, 0.5], randomize=False)[1],
        "computed": lambda: numbers().batch(lambda info: info.get_batch_num() + 1),
        "per_batch": lambda: numbers().batch(4, per_batch_map=lambda x, i: ([v + i.get_batch_num() for v in x],)),
        "pad_all": lambda: ragged().padded_batch(3, pad_info={}),
        "pad_some": lambda: ragged().padded_batch(3, pad_info={"x": ([3], -1), "s": (None, "_")}),
        "buckets": lambda: ragged().bucket_batch_by_length(["x"], [2, 5], [2, 2, 3]),
        "flat_map": lambda: numbers(3).flat_map(lambda x: numbers(int(x) + 1)),
        "files": lambda: folder(num_samples=5, class_indexing={"class1": 4, "class2": 9}),
        "evaluation": lambda: folder().map([*evaluation, vision.HWC2CHW()], "image").batch(5),
    }

def run(ds, vision, photos):
    built = {name: build() for name, build in pipelines(ds, vision, photos).items()}
    return {name: list(d.create_dict_iterator(num_epochs=1, output_numpy=True)) for name, d in built.items()}
"""


@pytest.fixture(scope="module")
def both(mindspore_python, photos, tmp_path_factory):
    import feedline
    import feedline.vision

    out = tmp_path_factory.mktemp("peer") / "rows.pickle"
    main = "import pickle, sys, mindspore.dataset as ds\n"
    main += "pickle.dump(run(ds, ds.vision, sys.argv[1]), open(sys.argv[2], 'wb'))"
    subprocess.run([mindspore_python, "-c", SCRIPT + main, photos, out], check=True)
    exec(SCRIPT, namespace := {})
    return namespace["run"](feedline, feedline.vision, str(photos)), pickle.loads(out.read_bytes())


def test_values_dtypes_and_shapes_agree(both):
    ours, theirs = both
    for name, expected in theirs.items():
        assert [list(row) for row in ours[name]] == [list(row) for row in expected], name
        for got, wanted in zip(ours[name], expected):
            for column, value in wanted.items():
                assert (got[column].shape, got[column].dtype) == (value.shape, value.dtype), (name, column)
                if name == "evaluation" and column == "image":  # two levels of 255, over a std of 60
                    np.testing.assert_allclose(got[column], value, atol=2.01 / 60)
                else:
                    np.testing.assert_array_equal(got[column], value, name)
