"""`Dataset.pack`."""

import json
import random
from pathlib import Path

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


@pytest.mark.parametrize("names", [["x"], ["position_ids", "x"], ["segment_ids"]])
def test_any_of_its_columns_can_be_projected(names):
    packed = sequences([2, 0, 5]).pack(4)
    assert listed(packed.project(names)) == [[row[name].tolist() for name in names] for row in rows(packed)]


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


def packed_by_hand(vectors, length, split):
    """Each pack as its segments."""
    packs, room = [], 0
    for vector in vectors:
        while vector:
            if not room or (not split and len(vector) > room):
                packs.append([])
                room = length
            packs[-1].append(vector[:room])
            vector, room = vector[room:], max(0, room - len(vector))
    return packs


@pytest.mark.parametrize("seed", range(12))
def test_bad_and_filtered_rows_against_a_model(seed):
    rng = random.Random(seed)
    length, split, mode = rng.randint(2, 9), seed % 2 == 0, ["SKIP", "REPLACE"][seed // 6]
    vectors = [[100 * i + n for n in range(rng.randint(0, 20 if split else length))] for i in range(200)]
    raises, scalar, floats = 3 * rng.randint(1, 20), 3 * rng.randint(21, 40), 3 * rng.randint(41, 60)
    vectors[1], vectors[floats] = [1], [1]

    def vector(x):
        return 1 // 0 if x == raises else x if x == scalar else np.array(vectors[x], "f4" if x == floats else "i4")

    ds.config.set_error_samples_mode(ds.ErrorSamplesMode[mode])
    kept = [x + (x == raises) for x in range(200) if x % 3 < 2 and (x != raises or mode == "REPLACE")]
    expected = packed_by_hand([vectors[x] for x in kept if x not in (scalar, floats)], length, split)
    iterator = numbers(200).filter(lambda x: x % 3 < 2).map(vector).pack(length, split=split).create_tuple_iterator()
    assert [[x[ids == n].tolist() for n in range(1, ids.max() + 1)] for x, ids, _ in iterator] == expected
    assert len(iterator.bad_rows) == 3


STORED = {
    "indexed": lambda: numbers(40, shuffle=True).map(lambda x: np.full(x % 9, x)).pack(4).batch(2),
    "filtered": lambda: sequences(range(12)).filter(lambda x: len(x) % 3).pack(11, split=False),
    "shuffled": lambda: sequences(range(12)).pack(5).shuffle(3),
}


@pytest.mark.parametrize("name", STORED)
def test_a_stored_state_of_version_2_still_resumes(name):
    stored = json.loads((Path(__file__).parents[1] / "data" / "state-v2-pack.json").read_text())[name]
    iterator = STORED[name]().create_tuple_iterator()
    iterator.load_state_dict(stored["state"])
    assert [row[0].tolist() for row in iterator] == stored["rest"]


def test_a_bad_row_that_no_pack_needs_is_no_error():
    iterator = sequences([2] * 7 + [9]).pack(4, split=False).take(3).create_tuple_iterator()
    assert [len(list(iterator)) for _ in range(3)] == [3, 3, 3]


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
