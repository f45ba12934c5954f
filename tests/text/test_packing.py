"""`Dataset.pack`."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import check_contract, digests, numbers, rows

import feedline as ds


def sequences(lengths):
    return ds.GeneratorDataset(lambda: (np.arange(n, dtype="i2") + 100 * i + 1 for i, n in enumerate(lengths)), ["x"])


def listed(dataset):
    return [[value.tolist() for value in row.values()] for row in rows(dataset)]


def test_by_hand():
    assert listed(sequences([2, 0, 5]).pack(4, pad_value=-1)) == [
        [[1, 2, 201, 202], [1, 1, 2, 2], [0, 1, 0, 1]],
        [[203, 204, 205, -1], [1, 1, 1, 0], [0, 1, 2, 0]],
    ]
    assert len(rows(sequences([2, 5]).pack(4, drop_remainder=True))) == 1
    whole = listed(sequences([2, 3, 1]).pack(4, split=False))
    assert [row[0] for row in whole] == [[1, 2, 0, 0], [101, 102, 103, 201]]


def test_columns_side_by_side():
    data = sequences([1, 2]).map(lambda x: (x, x / 2, "dropped"), "x", ["x", "y", "z"])
    (row,) = rows(data.pack(4, ["y", "x"], pad_value={"y": -100}))
    assert list(row) == ["y", "x", "segment_ids", "position_ids"]
    assert (row["y"].tolist(), row["x"].tolist()) == ([0.5, 50.5, 51, -100], [1, 101, 102, 0])
    assert [value.dtype.name for value in row.values()] == ["float64", "int16", "int32", "int32"]


@settings(max_examples=25)
@given(st.lists(st.integers(0, 20), max_size=60), st.integers(1, 9), st.booleans(), st.floats(0, 1))
def test_nothing_is_lost_and_any_point_resumes(lengths, length, split, point):
    lengths = lengths if split else [min(size, length) for size in lengths]

    def build():
        return sequences(lengths).pack(length, split=split)

    packed = rows(build())
    kept = [item for row in packed for item in row["x"][row["segment_ids"] > 0].tolist()]
    assert kept == [100 * i + 1 + n for i, size in enumerate(lengths) for n in range(size)]
    if split:
        assert len(packed) == -(-sum(lengths) // length)
    done = int(point * max(len(packed) - 1, 0))
    with build().create_dict_iterator(output_numpy=True) as iterator:
        for _ in range(done):
            next(iterator)
        state = json.loads(json.dumps(iterator.state_dict()))
    with build().create_dict_iterator(output_numpy=True) as iterator:
        iterator.load_state_dict(state)
        assert digests(iterator) == digests(packed[done:])


def test_contract():
    def build():
        ragged = numbers(200, shuffle=True).map(lambda x: np.arange(x % 23))
        return ragged.pack(8).map(lambda x: x + ds.rng().random()).batch(4)

    check_contract(build, varies=True, hosts=[("inline", True, 1), ("ray", True, 2)])


def test_rows_from_one_sequence_draw_differently():
    draws = rows(sequences([12]).pack(3).map(lambda x: ds.rng().random()))
    assert len({row["x"].item() for row in draws}) == 4


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: sequences([1, 9]).pack(4, split=False), "9 items do not fit in 4"),
        (lambda: numbers(3).pack(4), "expected vectors"),
        (lambda: sequences([2]).map(lambda x: (x, x[1:]), "x", ["x", "y"]).pack(4), 'has 2 items and "y" has 1'),
        (lambda: sequences([1, 2]).map(lambda x: x if len(x) == 1 else x / 2).pack(4), "float64 here, and int16"),
        (lambda: sequences([1]).pack(4, pad_value=10**6), "cannot hold"),
        (lambda: sequences([1]).pack(4, pad_value={"y": 1}), 'no column "y"'),
    ],
)
def test_refusals(build, words):
    with pytest.raises(RuntimeError, match=words):
        rows(build())
