"""Compressed text, which is read as a stream."""

import bz2
import gzip
import json
import lzma
import random

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from records_support import ids, plain
from sources_support import column, write
from support import check_contract, flat, rows

import feedline as ds
from feedline.common.settings import cache_folder
from feedline.ops.formats import line_windows, lines, row_finder
from feedline.storage import compression

PACK = {
    "gz": gzip.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "bz2": lambda data: bz2.compress(data, 1),
    "xz": lambda data: lzma.compress(data, preset=0),
}
COUNTS = [30, 0, 1, 55, 14]


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    ds.config.set_executor("inline")
    for name, value in {"WINDOW": 3000, "_STEP": 1000, "_OPEN_FILES": 3, "_PIECE": 301}.items():
        monkeypatch.setattr(line_windows, name, value)
    monkeypatch.setattr(lines, "_BLOCK", 301)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """The ids 0 to 99, in files of every codec."""
    folder, numbers = tmp_path_factory.mktemp("corpus"), iter(range(100))
    for file, (count, ending) in enumerate(zip(COUNTS, [*PACK, "gz"])):
        text = "".join(json.dumps({"id": (n := next(numbers)), "text": "é" * (n % 9)}) + "\n" for _ in range(count))
        write(folder / f"{file}.jsonl.{ending}", PACK[ending](text.encode()))
    return folder


@pytest.mark.parametrize("ending", PACK)
def test_every_format_in_every_codec_with_several_streams_in_a_file(tmp_path, ending):
    def packed(name, text, encoding="utf-8"):
        data = text.encode(encoding)
        return write(tmp_path / f"{name}.{ending}", PACK[ending](data[:7]) + PACK[ending](data[7:]))

    texts = [f"line {n} é" for n in range(200)]
    for encoding in ("utf-8-sig", "utf-16", "utf-16-be"):
        path = packed("a.txt", "\r\n\r\n".join(texts), encoding)
        assert column(ds.TextFileDataset(path, shuffle=False, encoding=encoding), "text") == texts
    packed("a.csv", 'n,s\n1,"two\nlines"\n,\n')
    packed("b.csv", "n,s,\n,x,\n")
    found = plain(ds.CSVDataset(tmp_path, column_defaults=[-1], shuffle=False))
    assert found == [{"n": 1, "s": "two\nlines"}, {"n": -1, "s": "x"}]
    packed("a.json", json.dumps([{"id": n} for n in range(200)], indent=1))
    assert ids(ds.JsonLinesDataset(tmp_path, shuffle=False)) == list(range(200))
    assert not (cache_folder() / "unpacked").exists()


def test_the_shuffle_levels(corpus):
    def order(shuffle):
        found = ids(ds.JsonLinesDataset(corpus, shuffle=shuffle))
        assert sorted(found) == list(range(100))
        return found, [sum(n >= end for end in (30, 31, 86)) for n in found]

    assert order(False)[0] == list(range(100))
    ds.config.set_seed(3)
    found, files = order(ds.Shuffle.FILES)
    assert files != sorted(files) and found == sorted(found, key=lambda n: (files.index(files[found.index(n)]), n))
    found, files = order(ds.Shuffle.INFILE)
    assert files == sorted(files) and found != sorted(found)
    found, files = order(True)
    assert len(set(files[:20])) > 1


def test_the_order_is_the_one_that_saved_states_count_on(corpus):
    assert ids(ds.JsonLinesDataset(corpus, num_samples=6)) == [1, 6, 7, 3, 30, 8]


def test_the_contract(corpus, monkeypatch):
    monkeypatch.undo()  # workers have the real sizes

    def build():
        return (
            ds.JsonLinesDataset(corpus, ["id"], num_shards=3, shard_id=2).map(lambda n: n + ds.rng().random()).batch(4)
        )

    check_contract(build, varies=True, hosts=[("inline", True, 1), ("inline", False, 2), ("processes", True, 2)])


def test_shards_take_every_nth_row_of_one_order_and_are_padded(corpus):
    order = ids(ds.JsonLinesDataset(corpus))
    for rank in range(3):
        found = plain(ds.JsonLinesDataset(corpus, num_shards=3, shard_id=rank).mark_padding("padding"))
        assert len(found) == 34 and [row["id"] for row in found if not row["padding"]] == order[rank::3]
    assert ids(ds.JsonLinesDataset(corpus, num_shards=3, shard_id=1, num_samples=4)) == order[1:12:3]
    whole_files = [ids(ds.JsonLinesDataset(corpus, num_shards=2, shard_id=k, shard_equal_rows=False)) for k in (0, 1)]
    assert sorted(whole_files[1]) == list(range(31, 86)) and sorted(sum(whole_files, [])) == list(range(100))  # noqa: RUF017


@settings(max_examples=12)
@given(
    st.booleans(), st.lists(st.tuples(st.integers(1, 4), st.integers(0, 6)), min_size=1, max_size=2), st.integers(1, 3)
)
def test_a_state_resumes_on_any_number_of_ranks(corpus, shuffle, worlds, last):
    def loader(ranks, rank):
        dataset = ds.JsonLinesDataset(corpus, ["id"], shuffle=shuffle, num_shards=ranks, shard_id=rank)
        return dataset.mark_padding("padding").batch(2).create_tuple_iterator()

    seen, state = [], None
    for ranks, steps in [*worlds, (last, 100)]:
        saved = state
        for rank in range(ranks):
            with loader(ranks, rank) as iterator:
                if saved:
                    iterator.load_state_dict(saved)
                for _, (numbers, padding) in zip(range(steps), iterator):
                    seen += numbers[~padding].tolist()
                state = json.loads(json.dumps(iterator.state_dict()))
    assert sorted(seen) == list(range(100))


def test_neither_the_first_batch_nor_a_resume_reads_the_whole_corpus(tmp_path, monkeypatch):
    for number in range(40):
        write(tmp_path / f"{number:02}.txt.gz", gzip.compress(b"".join(b"%d\n" % (number * 50 + n) for n in range(50))))
    opened = set()
    monkeypatch.setattr(lines, "unpacked", lambda file, *rest: opened.add(file) or compression.unpacked(file, *rest))
    with ds.TextFileDataset(tmp_path).batch(10).create_tuple_iterator() as iterator:
        for _ in range(150):
            next(iterator)
        state, rest = iterator.state_dict(), flat(iterator)
    opened.clear()
    assert ds.TextFileDataset(tmp_path).batch(10).output_shapes() == [[10]] and len(opened) <= 6
    with ds.TextFileDataset(tmp_path).batch(10).create_tuple_iterator() as iterator:
        opened.clear()
        iterator.load_state_dict(state)
        assert flat(iterator) == rest and len(opened) < 20
    write(tmp_path / "17.txt.gz", gzip.compress(b"other"))
    with pytest.raises(ValueError, match="data has changed"):
        ds.TextFileDataset(tmp_path).batch(10).create_tuple_iterator().load_state_dict(state)


def test_a_split_keeps_its_rows_and_a_sampler_replaces_the_order(corpus):
    train, test = ds.JsonLinesDataset(corpus).split([80, 20])
    held_out = sorted(ids(test))
    assert sorted(ids(test)) == held_out and sorted(ids(train) + held_out) == list(range(100))
    with pytest.raises(ValueError, match="a cache cannot hold"):
        ds.JsonLinesDataset(corpus, cache=ds.DatasetCache(16))
    dataset = ds.JsonLinesDataset(corpus)
    dataset.use_sampler(ds.SequentialSampler())
    assert ids(dataset) == list(range(100))


@pytest.mark.parametrize("ending", PACK)
def test_damage_is_named(tmp_path, ending):
    data = PACK[ending](random.Random(0).randbytes(2000).hex("\n", 20).encode())
    for content, cause in [
        (data[:-9], rf"at offset {len(data) - 9}, the \w+ data is cut short"),
        (b"", "at offset 0.*cut short"),
        (b"plain text, whatever the name says\n", "damaged, or is not"),
        (data + b"something else than a stream", "damaged"),
    ]:
        with pytest.raises(RuntimeError, match=rf"TextFileDataset.*a\.txt\.{ending}: .*{cause}"):
            rows(ds.TextFileDataset(write(tmp_path / f"a.txt.{ending}", content)))


def test_limits_hold_before_all_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(row_finder, "LONGEST_ROW", 1000)
    endless = write(tmp_path / "a.txt.gz", gzip.compress(b"one\n" + b"x" * 10**6)[:-20])  # its cut end is not reached
    with pytest.raises(RuntimeError, match=r"line 2 of .*a\.txt\.gz is above the limit"):
        rows(ds.TextFileDataset(endless))
    monkeypatch.setattr(compression, "_LARGEST_DICTIONARY", 1000)
    with pytest.raises(RuntimeError, match="XZ window is above the limit"):
        rows(ds.TextFileDataset(write(tmp_path / "a.txt.xz", PACK["xz"](b"one"))))


def test_a_bad_row_is_named_or_skipped(tmp_path):
    text = "".join("{\n" if n == 300 else f'{{"id": {n}}}\n\n' for n in range(400))
    path = write(tmp_path / "a.jsonl.gz", gzip.compress(text.encode()))
    with pytest.raises(RuntimeError, match=r"JsonLinesDataset.*a\.jsonl\.gz, line 601.*no JSON"):
        rows(ds.JsonLinesDataset(path))
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    assert ids(ds.JsonLinesDataset(path, shuffle=False)) == [n for n in range(400) if n != 300]


def test_every_files_header_is_checked(tmp_path):
    for number in range(20):
        write(tmp_path / f"{number:02}.csv.gz", gzip.compress(b"b,a\n2,1\n" if number == 1 else b"a,b\n1,2\n"))
    with pytest.raises(RuntimeError, match=r"01\.csv\.gz has the columns \['b', 'a'\]"):
        rows(ds.CSVDataset(tmp_path))


@pytest.mark.parametrize("file", [0, 1])
@pytest.mark.parametrize(
    "form, place", [('{{"n": {}}}\n\n{{"n": {}}}', "line 3"), ('[{{"n": {}}}, {{"n": {}}}]', "item 2")]
)
def test_a_bad_row_is_named_by_its_place_alone(tmp_path, file, form, place):
    for number in range(2):
        write(tmp_path / f"{number}.json.gz", gzip.compress(form.format(1, int(number != file)).encode()))
    with pytest.raises(ds.OpError) as caught:
        rows(ds.JsonLinesDataset(tmp_path, shuffle=False).map(lambda n: 1 // int(n)))
    assert f'failed on column "n" of {tmp_path}/{file}.json.gz, {place}: ' in str(caught.value)


def test_the_stream_stays_beside_the_scheduler_unless_workers_are_forced(tmp_path):
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"a\n"))
    words = ds.TextFileDataset(tmp_path / "a.txt.gz").map(ds.text.BasicTokenizer())
    for executor, stage in {"auto": "1 thread in this process", "processes": "1 process"}.items():
        ds.config.set_executor(executor)
        assert f"{stage}\n  TextFileDataset" in words.explain()
        assert "one process per core" in words.explain()
