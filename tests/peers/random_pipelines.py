"""Seeded programs that chain a random source and random ops of the documented API, and give the size and the rows.

Nothing in them is shuffled, as the random streams differ. Some are invalid, and must fail alike.
"""

import random


def _sampler(rng, depth=0):
    made = rng.choice(
        [
            f"ds.SequentialSampler({rng.randrange(3)}, {rng.choice([None, 2, 3])})",
            f"ds.SubsetSampler({rng.choices(range(5), k=5)})",
            f"ds.DistributedSampler(2, {rng.randrange(2)}, False)",
        ][: 3 - depth]
    )
    if depth or rng.random() < 0.7:
        return made
    below = rng.choice([f"ds.SubsetSampler({rng.choices(range(8), k=6)})", "ds.SequentialSampler(1, 6)", "Backwards()"])
    return f"child({made}, {below})"


def _source(rng):
    """One with the int64 column "x"."""
    shards = rng.randint(1, 4)
    order = rng.choice(
        [
            "shuffle=False",
            f"shuffle=False, num_samples={rng.randint(1, 12)}",
            f"shuffle=False, num_shards={shards}, shard_id={rng.randrange(shards)}",
            f"sampler={_sampler(rng)}",
        ]
    )
    as_x = '.map(T.TypeCast(ms.int64), "{}", "x").project("x")'.format
    in_order = "shuffle=False" if order.startswith("sampler") else order
    return rng.choice(
        [
            f"N({rng.randint(9, 14)}, {order})",
            f"G({rng.randint(1, 9)})",
            f'ds.NumpySlicesDataset({{"x": list(range(11))}}, {order})',
            f"F({order})" + as_x("label"),
            f'ds.MnistDataset("mnist", {order})' + as_x("label"),
            f"M({in_order})" + as_x("id"),
            f'ds.TFRecordDataset(TF, schema(i=("int32", [])), shard_equal_rows=True, {in_order})' + as_x("i"),
            f'ds.CSVDataset("a.csv", ",", [0, 0.0, ""], {in_order})' + as_x("a"),
        ]
    )


def _row_op(rng):
    """It keeps one int64 number to a row."""
    n = rng.randint(1, 4)
    return rng.choice(
        [
            f".skip({n - 1})",
            f".take({2 * n})",
            f".repeat({n})",
            f".filter(lambda x: x % {n + 1} > 0)",
            f".map(lambda x: x * {n} + 1, python_multiprocessing={rng.random() < 0.1})",
            '.map(T.Duplicate(), "x", ["y", "x"]).map(lambda x, y: x + y, ["x", "y"], "x")',
            '.rename("x", "y").rename("y", "x")',
            f".concat({_source(rng)})",
            f'.zip({_source(rng)}.rename("x", "z")).map(lambda x, z: x - z, ["x", "z"], "x")',
        ]
    )


def _ending(rng):
    n, drop = rng.randint(1, 4), rng.random() < 0.3
    ragged = ".map(lambda x: np.arange(abs(x) % 4 + 1))"
    dtype = rng.choice(["int8", "uint16", "int32", "float16", "float32", "float64", "bool_"])
    return rng.choice(
        [
            f".map(abs).map(T.TypeCast(ms.{dtype})).batch({n}, {drop})",
            f".batch({n}).repeat(2)",
            f".batch({n}).batch(2, {drop})",
            f".batch(lambda info: info.get_batch_num() + {n}, {drop})",
            f'.batch({n}, per_batch_map=lambda x, i: (x, [i.get_batch_num()] * len(x)), output_columns=["x", "n"])',
            f'.map(lambda x: {{"n": int(x), "s": str(x), "a": A([x, x])}}).batch({n})',
            f".map(abs).map(T.OneHot({10 * n}))",
            f".map(lambda x: str(x)).map(text.UnicodeCharTokenizer()).map(T.PadEnd([3], '_')).batch({n})",
            f"{ragged}.batch({n})",
            f"{ragged}.padded_batch({n}, {drop}, pad_info={rng.choice([{}, {'x': ([3], -1)}, {'x': (None, 7)}])})",
            f'{ragged}.bucket_batch_by_length(["x"], [2, 4], [{n}, 2, 3], drop_remainder={drop})',
            f"{ragged}.map([T.Concatenate(0, A([9])), T.Slice(slice(0, {n})), T.Mask(T.Relational.GT, 0)])",
            '.project("missing")',
            f".batch({rng.choice(['0', '1.5', 'None'])})",
        ]
    )


def program(seed):
    rng = random.Random(seed)
    chain = _source(rng) + "".join(_row_op(rng) for _ in range(rng.randint(0, 4))) + _ending(rng)
    return f"d = {chain}; d.get_dataset_size(), d.get_col_names(), d"
