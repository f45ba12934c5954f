"""`batch_by_length`: what is in each batch, and resuming at every step."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import digest, digests, rows

import feedline as ds


def sequences(lengths):
    columns = {"x": [np.full((2, n), i + 1, np.float32) for i, n in enumerate(lengths)], "id": range(len(lengths))}
    columns |= {"tokens": [np.arange(i % 3 + 1) for i in range(len(lengths))], "name": [f"n{n}" for n in lengths]}
    return ds.NumpySlicesDataset({name: list(column) for name, column in columns.items()}, shuffle=False)


def test_a_small_example():
    first, second = rows(sequences([2, 5, 3, 5]).batch_by_length(10, ["x", "tokens"], pad_value={"tokens": -1}))
    assert first["x"][:, 0].tolist() == [[1, 1, 0], [3, 3, 3]] and first["x_length"].tolist() == [2, 3]
    assert first["tokens"].tolist() == [[0, -1, -1], [0, 1, 2]] and first["tokens_length"].tolist() == [1, 3]
    assert first["name"].tolist() == ["n2", "n3"] and first["x_length"].dtype == np.int32
    assert second["id"].tolist() == [1, 3]


@settings(max_examples=25)
@given(st.lists(st.integers(0, 12), min_size=1, max_size=40), st.integers(12, 50), st.integers(1, 20))
def test_every_row_comes_once_and_only_a_windows_shortest_batch_has_room(lengths, total, window):
    batches = rows(sequences(lengths).batch_by_length(total, "x", window=window))
    assert sorted(i for batch in batches for i in batch["id"]) == list(range(len(lengths)))
    roomy = []
    for batch in batches:
        count, _, longest = batch["x"].shape
        assert count * longest <= total and batch["x_length"].tolist() == [lengths[i] for i in batch["id"]]
        assert batch["x"][:, 1].sum(-1).tolist() == [(i + 1) * lengths[i] for i in batch["id"]]
        (its_window,) = set(batch["id"] // window)
        roomy += [its_window] * ((count + 1) * max(longest, 1) <= total)
    assert len(roomy) == len(set(roomy))


def test_a_resume_at_any_batch_also_past_rows_that_are_too_long():
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    ds.config.set_error_samples_limit(0.5)
    dataset = sequences([i * 7 % 13 for i in range(40)]).batch_by_length(11, "x", window=6)
    with dataset.create_tuple_iterator() as iterator:
        steps = [(digest(batch), json.dumps(iterator.state_dict())) for batch in iterator]
        assert len(iterator.bad_rows) == 3
    for taken, (_, state) in enumerate(steps[:-1], 1):
        with dataset.create_tuple_iterator() as iterator:
            iterator.load_state_dict(json.loads(state))
            assert digests(iterator) == [batch for batch, _ in steps[taken:]]


@pytest.mark.parametrize(
    ("column", "message"), [("x", "its length 9 is over the 8 of"), ("id", "has no length"), ("y", 'no column "y"')]
)
def test_refusals(column, message):
    with pytest.raises(ds.OpError, match=message):
        rows(sequences([3, 9]).batch_by_length(8, column))
