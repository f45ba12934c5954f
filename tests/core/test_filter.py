"""`filter` on whole columns and in workers, and the pieces in which a batched function gets text."""

import os
import random

import numpy as np
import pytest
from support import firsts, numbers, rows, use

import feedline as ds


def documents(texts, **others):
    return ds.GeneratorDataset(list(zip(texts, *others.values())), ["text", *others], shuffle=False)


def is_even(x):
    return x % 2 == 0


@pytest.mark.parametrize("batched", [False, True])
def test_a_predicate_runs_where_it_is_sent(host, batched):
    use(host)
    here = os.getpid()

    def even_and_elsewhere(x):
        return is_even(x) & (os.getpid() != here)

    sent = numbers(50).filter(even_and_elsewhere, python_multiprocessing=True, batched=batched)
    assert firsts(sent) == ([] if host == "inline" else list(range(0, 50, 2)))
    assert firsts(numbers(50).filter(even_and_elsewhere, batched=batched)) == []


def test_a_batched_predicate_gets_arrays_or_lists_of_its_own():
    def keeps(ids, number):
        assert isinstance(number, np.ndarray) and (isinstance(ids, list) or ids.ndim == 2)
        mask = [len(one) > 2 and n != 4 for one, n in zip(ids, number.tolist())]
        number[:] = -1
        return mask

    source = ds.GeneratorDataset([(np.arange(n % 5), n) for n in range(15)], ["ids", "n"], shuffle=False)
    assert [int(row["n"]) for row in rows(source.filter(keeps, batched=True))] == [3, 8, 9, 13, 14]


@pytest.mark.parametrize(
    "wrong", [lambda x: len(x) > 0, lambda x: np.arange(len(x)), lambda x: None, lambda x: [x > 0]]
)
def test_what_is_no_mask_is_refused(wrong):
    with pytest.raises(RuntimeError, match=r"(?s)filter.*True or False for each row"):
        firsts(numbers(8).filter(wrong, batched=True))


def test_a_batched_predicate_cannot_draw():
    with pytest.raises(RuntimeError, match="for one row"):
        firsts(numbers(8).filter(lambda x: ds.rng().random(len(x)) < 0.5, batched=True))


def test_only_the_bad_row_of_a_block_is_skipped():
    def dislikes_six(x):
        if 6 in x:
            raise ValueError("six")
        return is_even(x)

    ds.config.set_error_samples_mode(ds.config.ErrorSamplesMode.SKIP)
    assert firsts(numbers(200).filter(dislikes_six, batched=True)) == [x for x in range(0, 200, 2) if x != 6]


def test_the_options_are_kept_in_json():
    def listed(x):
        return [one % 3 == 0 for one in x]

    written = ds.serialize(numbers(9).filter(listed, python_multiprocessing=True, batched=True))
    assert written["python_multiprocessing"] is True
    assert firsts(ds.deserialize(written, functions={"listed": listed})) == [0, 3, 6]


@pytest.mark.parametrize("seed", range(4))
def test_long_texts_pad_no_others(seed):
    rng = random.Random(seed)
    texts, titles = (
        [f"{n}é" + "x" * rng.choices([0, 40, 3000, 300_000], [50, 50, 10, 1])[0] for n in range(600)] for _ in "ab"
    )
    seen = []

    def lengths(text, title):
        for column in (text, title):
            assert column.dtype.kind == "U" and column.nbytes // 4 <= 3 * sum(map(len, column.tolist())) + 200_000
        seen.extend(text.tolist())
        return np.char.str_len(text), np.char.str_len(title)

    source = documents(texts, title=titles)
    kept = source.filter(lambda *both: lengths(*both)[0] > 10, batched=True)
    assert [row[0].item() for row in kept] == [text for text in texts if len(text) > 10]
    assert seen == texts
    measured = source.map(lengths, ["text", "title"], batched=True)
    assert [tuple(map(int, row)) for row in measured] == [(len(a), len(b)) for a, b in zip(texts, titles)]
