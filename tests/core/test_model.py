"""Random chains of ops against a model made of plain lists."""

import json
import random

import pytest
from model_support import chunks, pipeline
from support import firsts, use

import feedline as ds


@pytest.mark.parametrize(
    ("executor", "seeds"), [("inline", range(150)), ("ray", range(150, 175)), ("processes", range(175, 200))]
)
def test_chains_match_the_model(executor, seeds):
    use(executor)
    for seed in seeds:
        rng = random.Random(seed)
        dataset, items = pipeline(rng)
        size = rng.randint(1, 5)
        dataset = dataset.batch(size)
        expected = chunks(items, size, False)
        with dataset.create_tuple_iterator(num_epochs=2) as iterator:
            assert [firsts(iterator), firsts(iterator)] == [expected, expected], seed
        assert len(dataset) == len(expected), seed


def shuffled_pipeline(seed):
    rng = random.Random(seed)
    dataset, items = pipeline(rng)
    other, more = pipeline(rng, 1)
    dataset = dataset.shuffle(rng.randint(2, 12))
    if rng.random() < 0.5:
        dataset, items = ds.mix([dataset, other]), items + more
    if rng.random() < 0.5:
        dataset, items = dataset.filter(lambda x: x % 3).repeat(2).shuffle(5), [x for x in items if x % 3] * 2
    return dataset.batch(rng.randint(1, 4)), items


def test_resuming_at_every_few_rows_changes_nothing():
    use("inline")
    for seed in range(25):
        dataset, items = shuffled_pipeline(seed)
        with dataset.create_tuple_iterator() as iterator:
            expected = firsts(iterator) + firsts(iterator)
        assert sorted(x for batch in expected for x in batch) == sorted(items * 2), seed
        got, state, rng = [], None, random.Random(seed)
        while len(got) < len(expected):
            with shuffled_pipeline(seed)[0].create_tuple_iterator() as iterator:
                if state:
                    iterator.load_state_dict(json.loads(state))
                for _ in range(min(rng.randint(1, 1 + len(expected) // 3), len(expected) - len(got))):
                    got.append((next(iterator, None) or next(iterator))[0].tolist())
                state = json.dumps(iterator.state_dict())
            assert len(state) < 2000
        assert got == expected, seed
