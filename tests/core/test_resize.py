"""The states of all ranks, loaded on another number of ranks."""

import collections
import gzip
import json
import random
from pathlib import Path

import numpy as np
import pytest
from support import firsts, numbers, streamed

import feedline as ds
from feedline.ops.formats import line_windows

DOCUMENTS = 103


def tokens_of(number):
    """Every token of the corpus is another number. Some documents are empty, and some fill several packs."""
    return 100 * int(number) + 1 + np.arange(int(number) * 7 % 23)


def tokens_in(batches):
    return [token for batch in batches for token in np.ravel(batch[0]).tolist() if token]


def kept(number):
    return number % 7 > 1


ALL_TOKENS = sorted(token for number in range(DOCUMENTS) if kept(number) for token in tokens_of(number).tolist())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The numbers of the documents in 7 files of unequal length, plain and compressed."""
    root = tmp_path_factory.mktemp("corpus")
    for index, part in enumerate(np.split(np.arange(DOCUMENTS), [5, 30, 34, 50, 72, 80])):
        text = "".join(f'{{"x": {number}}}\n' for number in part)
        (root / f"{index}.jsonl").write_text(text)
        (root / f"{index}.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    return root


def lines(pattern, **options):
    return lambda folder, **shard: ds.JsonLinesDataset(str(folder / pattern), **options, **shard)


SOURCES = {
    "indexed": lambda folder, **shard: numbers(DOCUMENTS, **shard),
    "iterable": lambda folder, **shard: streamed(DOCUMENTS, **shard),
    "lines": lines("*.jsonl"),
    "lines by file": lines("*.jsonl", shard_equal_rows=False),
    "compressed": lines("*.gz"),
    "compressed by file": lines("*.gz", shard_equal_rows=False),
}


def packed(world, rank, source="indexed", folder=None, shuffle=True):
    rows = SOURCES[source](folder, num_shards=world, shard_id=rank, shuffle=shuffle)
    return rows.filter(kept).map(tokens_of).pack(8).batch(2)


def loader_at(dataset, states=None):
    iterator = dataset.create_tuple_iterator(output_numpy=True)
    if states is not None:
        iterator.load_state_dict(states)
    return iterator


def stopped(build, steps, states=None):
    """Each rank takes its number of steps. Returns all their batches, and their states."""
    batches, saved = [], []
    for rank, count in enumerate(steps):
        with loader_at(build(len(steps), rank), states) as iterator:
            batches += [next(iterator) for _ in range(count)]
            saved.append(json.loads(json.dumps(iterator.state_dict())))
    return batches, saved


@pytest.mark.parametrize("source", SOURCES)
def test_four_ranks_that_filter_and_pack_resume_as_three_and_as_six(source, folder):
    def build(world, rank):
        return packed(world, rank, source, folder)

    before, states = stopped(build, [3, 3, 3, 3])
    last_tokens = [batch[0][-1, -1] for batch in before[2::3]]
    assert any(token != tokens_of(token // 100)[-1] for token in last_tokens), "no document is half read"
    for world in (3, 6):
        ranks = [loader_at(build(world, rank), states) for rank in range(world)]
        rests = [tokens_in(iterator) for iterator in ranks]
        assert sorted(tokens_in(before) + [token for rest in rests for token in rest]) == ALL_TOKENS
        assert min(map(len, rests)) > 0
    (ordinary := build(6, 1)).set_epoch(1)
    assert firsts(ranks[1]) == firsts(ordinary)


OPTIONAL = ["shuffle", "second filter", "repeat", "flat_map", "model", "filter packs", "shuffle packs", "repeat packs"]
OPTIONAL += ["level", "shuffle batches"]
BATCHINGS = {
    "fixed": lambda rows: rows.batch(2),
    "computed": lambda rows: rows.batch(lambda info: 1 + info.get_batch_num() % 3),
    "bucket": lambda rows: rows.bucket_batch_by_length("x", [1, 2], [2, 3, 7], lambda x: x[0] % 3),
    "by length": lambda rows: rows.batch_by_length(66, "x", window=7),
}


class RandomJob:
    """A pipeline that leaves out the padding of shards and of `level`, and the tokens of one of its epochs."""

    def __init__(self, rng, folder):
        self.folder, self.shuffle, self.windows = folder, rng.random() < 0.6, rng.sample(range(2, 20), 3)
        self.join, self.batching = rng.choice([None, None, None, "concat", "mix"]), rng.choice(list(BATCHINGS))
        self.sources = rng.choices(list(SOURCES), k=1 + bool(self.join))
        self.has = {name for name in OPTIONAL if rng.random() < 0.22}
        self.pack = rng.choice([None, (22, False), *((length, True) for length in (5, 13, 22))])
        documents = [tokens_of(x) for x in range(DOCUMENTS) if kept(x)]
        once = np.concatenate([x for x in documents if len(x) != 5 or "second filter" not in self.has])
        every = [token + 100_000 * index for token in once.tolist() for index in range(len(self.sources))]
        self.tokens = sorted(every * 2 ** len(self.has & {"repeat", "repeat packs"}))

    def documents(self, index, world, rank):
        rows = SOURCES[self.sources[index]](self.folder, num_shards=world, shard_id=rank, shuffle=self.shuffle)
        rows = rows.mark_padding().filter(lambda x, is_padding: kept(x) and not is_padding).project("x")
        return rows.map(lambda x: tokens_of(x) + 100_000 * index)

    def build(self, world, rank):
        has, inputs = self.has, [self.documents(index, world, rank) for index in range(len(self.sources))]
        rows = ds.mix(inputs) if self.join == "mix" else inputs[0] + inputs[1] if self.join else inputs[0]
        rows = rows.shuffle(self.windows[0]) if "shuffle" in has else rows
        rows = rows.filter(lambda x: len(x) != 5) if "second filter" in has else rows
        rows = rows.repeat(2) if "repeat" in has else rows
        rows = rows.flat_map(in_three) if "flat_map" in has else rows
        rows = rows.map(lambda x: x, batched=True, batch_size=3) if "model" in has else rows
        if self.pack:
            rows = rows.pack(self.pack[0], split=self.pack[1]).project("x")
        else:
            rows = rows.map(lambda x: np.pad(x, (0, 22 - len(x))))
        rows = rows.filter(lambda x: True) if "filter packs" in has else rows
        rows = rows.shuffle(self.windows[1]) if "shuffle packs" in has else rows
        rows = rows.repeat(2) if "repeat packs" in has else rows
        if "level" in has:
            rows = rows.level().mark_padding().map(lambda x, is_padding: x * ~is_padding, ["x", "is_padding"], "x")
        rows = BATCHINGS[self.batching](rows)
        return rows.shuffle(self.windows[2]) if "shuffle batches" in has else rows


def in_three(x):
    return ds.GeneratorDataset([x[:4], x[4:9], x[9:]], ["x"], shuffle=False)


def check_resizes(seed, folder):
    """Ranks stop anywhere, even in the next epoch, and their job is resized three times."""
    rng = random.Random(seed)
    job, read, states = RandomJob(rng, folder), collections.defaultdict(list), None
    worlds = [rng.randint(1 + bool(job.join), 5) for _ in range(4)]
    for stage, world in enumerate(worlds):
        saved = []
        for rank in range(world):
            with loader_at(job.build(world, rank), states) as iterator:
                iterator.set_epoch(epoch := iterator.state_dict()["epoch"])
                steps = rng.choice([0, 1, 2, 3, 5, 8, 13, 30]) if stage < 3 else 10**6
                while steps and epoch < 2:
                    if (batch := next(iterator, None)) is None:
                        epoch += 1
                    else:
                        read[epoch] += tokens_in([batch])
                        steps -= 1
                saved.append(json.loads(json.dumps(iterator.state_dict())))
        states = rng.sample(saved, world)
    assert sorted(read[0]) == sorted(read[1]) == job.tokens, (vars(job) | {"tokens": ...}, worlds)


@pytest.mark.parametrize("seed", range(1, 5))
def test_each_token_comes_once_however_often_a_job_is_resized(seed, folder):
    check_resizes(seed, folder)


def rest_of(build, world, states):
    return [token for rank in range(world) for token in tokens_in(loader_at(build(world, rank), states))]


def test_a_stored_state_of_version_3_still_resumes():
    """Three ranks, which had taken over from four, with packs that are half read behind a shuffle."""
    stored = json.loads((Path(__file__).parents[1] / "data" / "state-v3.json").read_text())
    assert {state["version"] for state in stored["states"]} == {3} and "rest" in stored["states"][0]
    assert tokens_in(loader_at(shuffled_packs(3, 1), stored["states"][1])) == stored["rest of rank 1"]
    assert sorted(stored["read"] + rest_of(shuffled_packs, 2, stored["states"])) == ALL_TOKENS


def shuffled_packs(world, rank):
    rows = numbers(DOCUMENTS, num_shards=world, shard_id=rank).filter(kept)
    return rows.map(tokens_of).pack(8).shuffle(5).batch(2)


def test_on_as_many_ranks_a_list_gives_each_its_own_batches():
    _, states = stopped(packed, [1, 4, 2])
    assert firsts(loader_at(packed(3, 1), tuple(states[::-1]))) == firsts(packed(3, 1))[4:]


def test_the_state_of_a_lone_rank_needs_no_list():
    before, (state,) = stopped(packed, [5])
    assert sorted(tokens_in(before) + rest_of(packed, 3, state)) == ALL_TOKENS


def test_the_rest_of_a_document_is_a_segment_and_draws_stay_with_their_rows():
    def build(world, rank):
        rows = numbers(4, shuffle=False, num_shards=world, shard_id=rank)
        return rows.map(lambda x: 10 * x + np.arange(5) + ds.rng().random()).pack(4)

    _, states = stopped(build, [1, 0])
    whole = np.concatenate(firsts(build(1, 0)))
    x, segments, positions = next(loader_at(build(1, 0), states))
    assert (x.tolist(), segments.tolist(), positions.tolist()) == (whole[4:8].tolist(), [1, 2, 2, 2], [0, 0, 1, 2])


@pytest.mark.parametrize("mode", ["SKIP", "REPLACE"])
def test_bad_rows_before_between_and_after_filters(mode):
    def build(world, rank):
        rows = numbers(300, num_shards=world, shard_id=rank).map(lambda x: x + 0 // int(x % 47 > 0))
        rows = rows.filter(lambda x: kept(x) + 0 // int(x % 53 > 0)).map(lambda x: x + 0 // int(x % 59 > 0))
        return rows.filter(lambda x: x % 5).batch(3)

    ds.config.set_error_samples_mode(ds.ErrorSamplesMode[mode])
    ds.config.set_error_samples_limit(0.5)
    ds.config.set_fusion(False)
    ds.config.set_executor("inline")
    before, states = stopped(build, [9, 2, 12, 5])
    read = tokens_in(before) + rest_of(build, 3, states)
    good = [x for x in range(300) if x % 47 and x % 53 and x % 59 and x % 5 and kept(x)]
    assert sorted(read if mode == "SKIP" else set(read)) == good


@pytest.mark.parametrize("rows", [None, 20])
def test_level_keeps_the_new_ranks_in_step(rows):
    def build(world, rank):
        shard = numbers(100, shuffle=False, num_shards=world, shard_id=rank)
        return shard.filter(lambda x: x % 4 or x < 20).level(rows=rows)

    _, states = stopped(build, [10] * 4)
    assert len({len(firsts(loader_at(build(3, rank), states))) for rank in range(3)}) == 1
    assert len(firsts(loader_at(build(3, 0), states))) == (15 if rows is None else 14)


def test_a_stream_without_a_filter_is_padded_and_keeps_its_limit(folder):
    def build(world, rank):
        return SOURCES["compressed"](folder, num_shards=world, shard_id=rank, shuffle=False, num_samples=5)

    _, states = stopped(lambda *shard: build(*shard).mark_padding(), [1, 3])
    rests = [list(loader_at(build(4, rank).mark_padding(), states)) for rank in range(4)]
    found = [[(x.item(), is_padding.item()) for x, is_padding in rest] for rest in rests]
    assert found == [
        [(2, False), (8, False)],
        [(4, False), (9, False)],
        [(6, False), (9, True)],
        [(7, False), (9, True)],
    ]


def test_a_weighted_mix_of_endless_corpora_repeats_no_token_within_a_pass():
    def build(world, rank):
        first, second = (numbers(240, num_shards=world, shard_id=rank).filter(kept) for _ in range(2))
        mixed = ds.mix([first.map(tokens_of).repeat(), second.map(lambda x: -tokens_of(x)).repeat()], [3, 1])
        return mixed.pack(16)

    before, states = stopped(build, [9, 12, 7, 10])
    after, _ = stopped(build, [14] * 3, states)
    read = tokens_in(before + after)
    assert len(set(read)) == len(read) == 80 * 16 and min(read) < 0


def test_later_loops_over_the_dataset_leave_out_what_a_rank_had_read_of_their_epoch():
    with loader_at(packed(2, 0)) as ahead, loader_at(packed(2, 1)) as behind:
        list(ahead), next(behind)
        early = tokens_in([next(ahead), next(ahead)])
        states = [ahead.state_dict(), behind.state_dict()]
    dataset = packed(1, 0)
    list(loader_at(dataset, states))
    assert sorted(early + tokens_in(dataset)) == sorted(tokens_in(dataset)) == ALL_TOKENS


def test_on_a_device_a_look_costs_nothing_and_set_epoch_starts_again():
    _, states = stopped(packed, [3] * 4)
    expected = firsts(loader_at(packed(3, 2), states))
    with packed(3, 2).to_device("cpu") as loader:
        loader.load_state_dict(states)
        next(iter(loader))
        batches = iter(loader)
        assert [next(batches)[0].tolist() for _ in range(2)] == expected[:2]
        assert loader.state_dict() == stopped(packed, [0, 0, 2], states)[1][2]
        assert firsts(batches) == expected[2:]
        loader.set_epoch(0)
        assert firsts(loader) == firsts(packed(3, 2))


def test_a_missing_repeated_or_foreign_state_is_refused_by_name():
    _, states = stopped(packed, [2] * 4)
    _, other_pipeline = stopped(shuffled_packs, [2] * 4)
    _, other_world = stopped(packed, [2] * 3)
    _, resumed = stopped(packed, [1] * 4, other_world)
    for given, words in [
        ([], "is empty"),
        (states[:2] + states[3:], "lacks the state of rank 2: the job had 4 ranks"),
        ([*states, states[1]], "rank 1 twice, as items 1 and 4"),
        ([*states[:3], other_pipeline[3]], "Item 3 .* another pipeline"),
        ([other_world[0], *states[1:]], r"Item 0 .* rank 0, is from another job: .* shards \[3\]"),
        ([*states[:3], states[3] | {"seed": 77}], "Item 3 .* the seed 77"),
        ([*states[:3], resumed[3]], "rank 3 .* not resumed from the same states"),
        ([*states[:3], states[3] | {"epoch": 10**9}], "rank 0 and rank 3 are not from one job"),
        ([*states[:3], "state"], "Item 3 .* not a feedline state"),
        ([*states[:3], states[3] | {"progress": [[[0, 2**50, ""], 0, None], ""]}], "damaged"),
        ([*states[:3], states[3] | {"progress": None}], "rank 3 does not say which rows were read"),
        (states[0], "list with the state of every rank"),
        (resumed[0], "list with the state of every rank"),
    ]:
        with loader_at(packed(6, 0)) as iterator:
            with pytest.raises(ValueError, match=words):
                iterator.load_state_dict(given)
            assert iterator.state_dict()["position"] == 0 and "rest" not in iterator.state_dict()


@pytest.mark.parametrize(
    ("finish", "words"),
    [
        (lambda rows: rows.take(9), "take at .* follows the sharding"),
        (lambda rows: rows.batch(2).pack(3), "pack at .* takes apart what batch at .* has put together"),
        (lambda rows: rows.zip(rows.rename("x", "y")), "zip at .* pairs rows that were .* filtered"),
        (lambda rows: rows + numbers(3), "not all sharded alike"),
    ],
)
def test_a_pipeline_that_cannot_be_traced_is_refused_by_name(finish, words):
    def build(world, rank):
        return finish(numbers(60, num_shards=world, shard_id=rank).filter(kept))

    with pytest.raises(ValueError, match=f"from 2 ranks to 3: .*{words}"):
        loader_at(build(3, 0), stopped(build, [2, 2])[1])


def test_even_shards_take_a_list_if_the_ranks_are_in_step():
    def build(world, rank):
        return numbers(24, num_shards=world, shard_id=rank).map(lambda x: x + 1).batch(2)

    before, states = stopped(build, [3, 3])
    assert sorted(tokens_in(before) + rest_of(build, 3, states)) == list(range(1, 25))
    with pytest.raises(ValueError, match="same number of steps"):
        loader_at(build(3, 0), stopped(build, [3, 2])[1])


def test_zipped_rows_keep_their_partners(folder):
    def build(world, rank, other="iterable"):
        shard = {"num_shards": world, "shard_id": rank, "shuffle": False}
        pairs = numbers(DOCUMENTS, **shard).zip(SOURCES[other](folder, **shard).rename("x", "y"))
        return pairs.filter(lambda x, y: kept(x)).shuffle(4)

    before, states = stopped(build, [3, 9, 0, 6])
    pairs = before + [row for rank in range(3) for row in loader_at(build(3, rank), states)]
    assert sorted((x.item(), y.item()) for x, y in pairs) == [(x, x) for x in range(DOCUMENTS) if kept(x)]
    _, states = stopped(lambda *shard: build(*shard, "lines"), [3, 3])
    with pytest.raises(ValueError, match=r"inputs of zip at .* are not dealt alike"):
        loader_at(build(3, 0, "lines"), states)


def test_one_state_still_carries_a_plain_stream_from_world_to_world(folder):
    def build(world, rank):
        return SOURCES["compressed"](folder, num_shards=world, shard_id=rank, shuffle=False)

    _, (state,) = stopped(build, [4])
    _, states = stopped(build, [2, 2, 2], state)
    assert firsts(loader_at(build(2, 1), states[0]))[:2] == firsts(loader_at(build(2, 1), states))[:2] == [11, 13]


@pytest.mark.parametrize("source", ["compressed", "compressed by file"])
def test_a_stream_resumes_from_a_later_window_with_workers_that_filter(source, folder, monkeypatch):
    def build(world, rank):
        rows = SOURCES[source](folder, num_shards=world, shard_id=rank).filter(kept, python_multiprocessing=rank == 1)
        return rows.map(tokens_of).pack(8)

    monkeypatch.setattr(line_windows, "WINDOW", 600)
    first, states = stopped(build, [12, 9, 7])
    second, states = stopped(build, [13, 8], states)
    assert sorted(tokens_in(first + second) + rest_of(build, 4, states)) == ALL_TOKENS
