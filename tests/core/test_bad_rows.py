import pytest
from support import check_contract, firsts, numbers, streamed, write_photos

import feedline as ds
from feedline import vision

SKIP, REPLACE = ds.ErrorSamplesMode.SKIP, ds.ErrorSamplesMode.REPLACE


def failing_on(*bad):
    def check(x):
        if x in bad:
            raise ValueError(f"bad {x}")
        return x

    return check


@pytest.mark.parametrize("source", [numbers, streamed])
def test_skip_and_replace(host, source):
    def build():
        return source(10).map(failing_on(0, 4, 5)).map(failing_on(9), python_multiprocessing=True)

    ds.config.set_error_samples_mode(SKIP)
    assert firsts(build().batch(4)) == [[1, 2, 3, 6], [7, 8]]
    ds.config.set_error_samples_mode(REPLACE)
    assert firsts(build()) == [1, 1, 2, 3, 6, 6, 6, 7, 8, 8]


@pytest.mark.parametrize(("mode", "expected"), [(SKIP, [0, 1, 3, 5]), (REPLACE, [0, 1, 3, 3, 5, 5])])
def test_zip_keeps_its_pairs(host, mode, expected):
    ds.config.set_error_samples_mode(mode)
    zipped = numbers(6).map(failing_on(2)).zip(numbers(6).map(failing_on(2, 4)).rename("x", "y"))
    assert [(x.item(), y.item()) for x, y in zipped] == list(zip(expected, expected))


def test_bad_rows_of_sources():
    ds.config.set_error_samples_mode(SKIP)
    items = [0, None, 2]
    assert (
        firsts(ds.GeneratorDataset(items, "x", shuffle=False))
        == firsts(ds.GeneratorDataset(iter(items), "x"))
        == [0, 2]
    )


@pytest.mark.parametrize("mode", [SKIP, REPLACE])
def test_the_contract_holds(mode):
    ds.config.set_error_samples_mode(mode)
    check_contract(
        lambda: numbers(90, shuffle=True).map(failing_on(*range(0, 90, 11))).shuffle(8).batch(3), varies=True
    )


def test_replacing_resumes_among_the_last_rows():
    ds.config.set_error_samples_mode(REPLACE)
    for taken in range(1, 6):
        first, second = (numbers(6).map(failing_on(1, 3, 4, 5)).create_tuple_iterator() for _ in range(2))
        before = [next(first)[0].item() for _ in range(taken)]
        second.load_state_dict(first.state_dict())
        assert before + firsts(second) == [0, 2, 2, 2, 2, 2]


@pytest.mark.parametrize(("mode", "counts"), [(SKIP, [8, 10]), (REPLACE, [10, 10])])
def test_bad_files_are_listed(tmp_path, host, caplog, mode, counts):
    folder = write_photos(tmp_path, 20, classes=1) / "class0"
    (folder / "004.jpg").write_bytes((folder / "004.jpg").read_bytes()[:900])
    (folder / "010.jpg").write_bytes(b"")
    ds.config.set_error_samples_mode(mode)
    shards = [ds.ImageFolderDataset(tmp_path, shuffle=False, num_shards=2, shard_id=rank) for rank in range(2)]
    iterators = [
        shard.map([vision.Decode(), vision.Resize((8, 8))]).batch(3).create_tuple_iterator() for shard in shards
    ]
    assert [sum(len(images) for images, _ in iterator) for iterator in iterators] == counts
    cut, empty = iterators[0].bad_rows
    assert "004.jpg" in cut.origin and "cut short" in cut.cause and cut.op.startswith("Decode") and cut.epoch == 0
    assert "010.jpg" in empty.origin and "010.jpg" in caplog.text
    assert not iterators[1].bad_rows


def test_too_many_bad_rows_end_the_run():
    ds.config.set_error_samples_mode(SKIP)
    dataset = numbers(200).map(failing_on(*range(0, 200, 5)))
    with pytest.raises(RuntimeError, match="limit of 10%"):
        firsts(dataset)
    ds.config.set_error_samples_limit(0.2)
    assert len(firsts(dataset)) == 160
    with pytest.raises(RuntimeError, match="all of them"):
        firsts(numbers(2).map(failing_on(0, 1)))
