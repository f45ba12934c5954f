import json
import random
from pathlib import Path

import numpy as np
import pytest
from support import firsts, numbers, run_script, streamed, write_photos

import feedline as ds


def state_after(dataset, count, state=None):
    with dataset.create_tuple_iterator() as iterator:
        if state:
            iterator.load_state_dict(state)
        taken = [next(iterator)[0].tolist() for _ in range(count)]
        return taken, json.loads(json.dumps(iterator.state_dict()))


def resumed(dataset, state):
    iterator = dataset.create_tuple_iterator()
    iterator.load_state_dict(state)
    return iterator


def test_resume_in_a_new_process_that_has_no_seed(tmp_path):
    script = """
        import json, sys
        from support import firsts, numbers
        iterator = numbers(200).shuffle(50).create_tuple_iterator()
        if len(sys.argv) > 1:
            iterator.load_state_dict(json.loads(sys.argv[1]))
        else:
            [next(iterator) for _ in range(20)]
        print(json.dumps([iterator.state_dict(), firsts(iterator), firsts(iterator)]))
    """
    first = json.loads(run_script(script, tmp_path).stdout)
    assert len(first[1]) == 180
    assert json.loads(run_script(script, tmp_path, json.dumps(first[0])).stdout) == first


def stored_pipeline():
    kept = numbers(60, shuffle=True).filter(lambda x: x % 4).shuffle(7)
    return ds.mix([kept.repeat(2), streamed(20) + numbers(5, num_shards=2, shard_id=1)], [3, 1]).batch(4)


def test_a_stored_state_of_version_1_still_resumes():
    stored = json.loads((Path(__file__).parents[1] / "data" / "state-v1.json").read_text())
    ds.config.set_seed(99)
    assert firsts(resumed(stored_pipeline(), stored["state"])) == stored["rest"]


@pytest.mark.parametrize("source", [numbers, streamed])
def test_a_state_after_the_last_batch_resumes_at_the_next_epoch(source):
    def build():
        return source(6).shuffle(6).batch(2)

    unbroken = build().create_tuple_iterator()
    firsts(unbroken)
    assert firsts(resumed(build(), state_after(build(), 3)[1])) == firsts(unbroken)


def test_resuming_reads_no_earlier_row():
    class Rows:
        read = []  # noqa: RUF012

        def __len__(self):
            return 10_000_000

        def __getitem__(self, index):
            self.read.append(index)
            return index

    def build():
        return ds.GeneratorDataset(Rows(), "x", shuffle=False).map(lambda x: x).shuffle(100).batch(10)

    dataset = build()
    dataset.set_init_step(900_000)
    _, state = state_after(dataset, 1)
    assert all(9_000_000 <= x < 9_000_100 for x in next(resumed(build(), state))[0].tolist())
    assert min(Rows.read) >= 9_000_000


def test_set_init_step():
    unbroken = numbers(6, shuffle=True).create_tuple_iterator()
    epochs = [firsts(unbroken) for _ in range(3)]
    dataset = numbers(6, shuffle=True)
    dataset.set_init_step(8)
    iterator = dataset.create_tuple_iterator(num_epochs=3)
    assert [firsts(iterator), firsts(iterator)] == [epochs[1][2:], epochs[2]]
    with pytest.raises(RuntimeError, match="all its epochs"):
        next(iterator)
    filtered = streamed(10).filter(lambda x: x % 2)
    filtered.set_init_step(3)
    assert firsts(filtered) == [7, 9]


def test_a_foreign_state_is_refused_by_name(tmp_path):
    _, state = state_after(numbers(20).shuffle(4).batch(2), 1)
    for other, named in [
        (numbers(21).shuffle(4).batch(2), "NumpySlicesDataset"),
        (ds.NumpySlicesDataset({"x": np.arange(1, 21)}, shuffle=False).shuffle(4).batch(2), "NumpySlicesDataset"),
        (numbers(20).shuffle(5).batch(2), "shuffle at"),
        (numbers(20).shuffle(4), "number of ops"),
    ]:
        with pytest.raises(ValueError, match=named):
            resumed(other, state)
    for damage, named in [({"version": 9}, "version 9"), ({"position": "1"}, "damaged"), ({"mark": [1]}, "damaged")]:
        with pytest.raises(ValueError, match=named):
            resumed(numbers(20).shuffle(4).batch(2), {**state, **damage})
    write_photos(tmp_path, 4)
    _, state = state_after(ds.ImageFolderDataset(tmp_path), 1)
    write_photos(tmp_path, 5)
    with pytest.raises(ValueError, match=r"data has changed: ImageFolderDataset"):
        resumed(ds.ImageFolderDataset(tmp_path), state)


@pytest.mark.parametrize("seed", range(25))
def test_other_world_sizes_give_the_unread_rows_once(seed):
    rng = random.Random(seed)
    total, windows = rng.randint(90, 130), [rng.randint(2, 40) for _ in range(seed % 3)]
    repeats = 1 + seed % 2

    def build(world, rank, batch):
        dataset = numbers(total, shuffle=True, num_shards=world, shard_id=rank).map(lambda x: x + ds.rng().random())
        for window in windows:
            dataset = dataset.shuffle(window)
        marked = dataset.repeat(repeats).mark_padding().map(lambda x, pad: -1.0 if pad else x, ["x", "is_padding"], "x")
        return marked.batch(batch)

    read, state = [], None
    for _ in range(3):
        world, batch, steps = rng.randint(1, 5), rng.randint(1, 3), rng.randint(1, 2) * repeats
        ranks = [state_after(build(world, rank, batch), steps, state) for rank in range(world)]
        read += [x for batches, _ in ranks for one in batches for x in one]
        state = rng.choice(ranks)[1]
    world = rng.randint(1, 5)
    rest = [firsts(resumed(build(world, rank, 4), state)) for rank in range(world)]
    assert len({len(batches) for batches in rest}) == 1
    read += [x for batches in rest for one in batches for x in one]
    assert sorted(x for x in read if x >= 0) == sorted(x for one in firsts(build(1, 0, 9)) for x in one)


def test_a_move_that_cannot_be_exact_is_refused():
    def build(world):
        return numbers(40, num_shards=world, shard_id=0).filter(lambda x: x % 3).batch(2)

    with pytest.raises(ValueError, match=r"another world size.*filter at.*serve"):
        resumed(build(3), state_after(build(2), 2)[1])


def test_a_mix_without_weights_cannot_move():
    def build(world):
        return ds.mix([numbers(24, num_shards=world, shard_id=0)] * 2)

    with pytest.raises(ValueError, match="no weights"):
        resumed(build(4), state_after(build(2), 8)[1])


def test_another_batch_size_behind_a_filter():
    _, state = state_after(streamed(20).filter(lambda x: x % 2).batch(3), 1)
    assert firsts(resumed(streamed(20).filter(lambda x: x % 2).batch(4), state)) == [[7, 9, 11, 13], [15, 17, 19]]


def test_evaluation_counts_each_row_once():
    ranks = [list(numbers(7, num_shards=2, shard_id=rank).mark_padding().batch(2)) for rank in range(2)]
    assert [len(batches) for batches in ranks] == [2, 2]
    assert sorted(x for batches in ranks for xs, padding in batches for x in xs[~padding].tolist()) == list(range(7))


def test_level_ranks_behind_a_filter(caplog):
    def shard(rank):
        return numbers(12, shuffle=False, num_shards=2, shard_id=rank).filter(lambda x: x % 2 or x < 4)

    padded = [[(x.item(), pad.item()) for x, pad in shard(rank).level().mark_padding()] for rank in range(2)]
    assert padded == [[(0, False), (2, False), *[(0, True), (2, True)] * 2], [(x, False) for x in range(1, 12, 2)]]
    assert "pads 4 rows" in caplog.text and "Add level()" not in caplog.text
    assert [firsts(shard(rank).level("drop")) for rank in range(2)] == [[0, 2], [1, 3]]
    assert [firsts(shard(rank).level(rows=3)) for rank in range(2)] == [[0, 2, 0], [1, 3, 5]]
    firsts(shard(0))
    assert "Add level()" in caplog.text


def test_a_stored_state_of_version_2_still_resumes():
    stored = json.loads((Path(__file__).parents[1] / "data" / "state-v2.json").read_text())
    ds.config.set_seed(99)
    assert stored["state"]["version"] == 2
    assert firsts(resumed(stored_pipeline(), stored["state"])) == stored["rest"]


UNEVEN = {
    "filter": lambda **shard: numbers(400, **shard).filter(lambda x: x % 5 > 1),
    "bucket": lambda **shard: numbers(400, **shard).bucket_batch_by_length("x", [1], [1, 3], lambda x: x % 2).map(sum),
    "level": lambda **shard: numbers(400, **shard).filter(lambda x: x % 5 > 1).level(),
    "stream": lambda **shard: streamed(400, **shard).filter(lambda x: x % 5).shuffle(8),
}


@pytest.mark.parametrize("name", UNEVEN)
def test_another_ranks_state_is_exact_or_refused_by_name(name, caplog):
    def build(rank, batch=4):
        return UNEVEN[name](num_shards=3, shard_id=rank).batch(batch)

    _, state = state_after(build(0), 7)
    assert state["ranks"] == [0]
    for rank in (1, 2):
        assert firsts(resumed(build(rank), state)) == firsts(build(rank))[7:]
    assert "This state is from rank 0" in caplog.text
    with pytest.raises(ValueError, match="from rank 0, and cannot move to rank 1"):
        resumed(build(1, batch=2), state)


def test_a_state_of_even_shards_suits_every_rank_without_a_word(caplog):
    _, state = state_after(numbers(40, num_shards=2, shard_id=0).batch(2), 3)
    theirs = firsts(resumed(numbers(40, num_shards=2, shard_id=1).batch(2), state))
    assert state["any_rank"] and theirs == firsts(numbers(40, num_shards=2, shard_id=1).batch(2))[3:]
    assert not caplog.text


def test_a_state_knows_a_filter_by_its_code(caplog):
    _, state = state_after(numbers(40).filter(lambda x: x % 2 == 0).map(lambda x: x), 3)
    with pytest.raises(ValueError, match=r"the code of filter at .* has changed"):
        resumed(numbers(40).filter(lambda x: x > 10).map(lambda x: x), state)
    assert next(resumed(numbers(40).filter(lambda x: x % 2 == 0).map(lambda x: -x), state))[0] == -6
    assert "The code of map at" in caplog.text
    del state["code"]
    assert next(resumed(numbers(40).filter(lambda x: not x % 2).map(lambda x: x), state))[0] == 6


def test_a_state_that_is_saved_before_a_streams_end_is_known():
    """Step 4 lies in the second pass, but no row has been read to show that the first has three batches."""

    def build():
        return streamed(9).batch(3).map(np.sum).repeat(3)

    dataset = build()
    dataset.set_init_step(4)
    assert firsts(resumed(build(), state_after(dataset, 0)[1])) == [12, 21, 3, 12, 21]


def test_a_state_is_refused_under_an_error_mode_that_would_misread_it():
    with numbers(300).create_tuple_iterator(num_epochs=1) as iterator:
        next(iterator)
        state = iterator.state_dict()
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    with pytest.raises(ValueError, match="another error_samples_mode"):
        numbers(300).create_tuple_iterator(num_epochs=1).load_state_dict(state)
