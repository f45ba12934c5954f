"""What `save` writes comes back equal, and its bytes follow from the rows alone."""

import bz2
import datetime
import decimal
import gzip
import io
import itertools
import json
import lzma
import os
import random
import tarfile
import time
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from records_support import DATA, QUICK_HOSTS, write_tar
from support import encode, numbers, picture, rows, use

import feedline as ds
from feedline.blocks import columns
from feedline.blocks.block import Block
from feedline.blocks.plain import Plain
from feedline.extend import FileReader, PerFileDataset
from feedline.ops.formats import parquet
from feedline.ops.formats.encoding import Encode
from feedline.storage import compressing

SEEDS = range(int(os.environ.get("FEEDLINE_TEST_SEEDS", 8)))  # ask for hundreds after a change to a format
TEXTS = ["", "a", 'é "\\\n\x01\u2028', "😀" * 40, "\ufeffb", "1", "null"]
DTYPES = ["?", "i1", "u1", "i4", "i8", "u8", "f2", "f4", "f8", "U"]
SPANS = [[], [[1], [2]], [[1], [2, 3]], [[None]]]
SCALARS = [[True, False], [0, -1, 2**63 - 1], [0.0, -0.0, 1.0, 0.1, 1e22, 5e-324], TEXTS, [2**70, 1, "x", 0.5]]
BEYOND_JSON = [
    [b"", b"\0\xff\0"],
    [float("nan"), float("-inf")],
    [(1, 2), ()],
    [{1: "a"}, {"__feedline__": "bytes"}, {}],
    [datetime.date(2020, 2, 29), datetime.date(1, 1, 1)],
    [datetime.datetime(2020, 1, 2, 3, 4, 5, 6, datetime.UTC), datetime.timedelta(3, 4), datetime.time(1, 2)],
    [decimal.Decimal("1.50"), decimal.Decimal("-0.01")],
    [uuid.UUID(int=5), np.float32(0.1), np.arange(3, dtype="i2"), np.array(["2020-01", "NaT"], "M8[M]")],
]


@pytest.fixture(autouse=True)
def inline():
    ds.config.set_executor("inline")


def dataset_of(**given):
    return ds.GeneratorDataset(list(zip(*given.values())), list(given), shuffle=False)


def described(value, exact):
    """A value with its types, so that 1, 1.0 and True differ. Unless it is `exact`, arrays are lists."""
    if isinstance(value, np.ndarray | np.generic):
        kind = value.dtype.kind if value.dtype.kind in "US" else value.dtype.name
        items = described(value.tolist(), exact)
        return (kind, value.shape, isinstance(value, np.generic), items) if exact else items
    if isinstance(value, dict):
        return {key: described(item, exact) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(described(item, exact) for item in value)
    return str(value) + " in UTC" if getattr(value, "tzinfo", None) else repr(value)


def seen(dataset, exact=True):
    return described(rows(dataset), exact)


# A maker gives a column's next value each time that it is called.


def arrays(rng, beyond_json):
    dtype, rank, least = rng.choice(DTYPES + ["S", "M8[s]"] * beyond_json), rng.randrange(4), rng.randrange(3)

    def make():
        shape = [rng.randint(least, 2) for _ in range(rank)]
        if dtype in "US":
            items = [rng.choice(TEXTS if dtype == "U" else [b"", b"\0\xff"]) for _ in range(int(np.prod(shape)))]
            return np.array(items, dtype).reshape(shape)
        drawn = np.random.default_rng(rng.getrandbits(32)).integers(-3, 100, shape)
        return np.asarray(drawn / 4 if dtype[0] == "f" else drawn).astype(dtype)

    return make


def python_values(rng, beyond_json, depth=0):
    choice = rng.randrange(5 if depth < 3 else 2)
    if choice < 2:
        pool = rng.choice(SCALARS + BEYOND_JSON * (beyond_json and rng.random() < 0.5))
        return at_times(rng, lambda: rng.choice(pool), lambda: None)
    inner = [python_values(rng, beyond_json, depth + 1) for _ in range(1 if choice < 4 else rng.randint(1, 3))]
    if choice < 4:
        return at_times(rng, lambda: [inner[0]() for _ in range(rng.randrange(3))], rng.choice([list, lambda: None]))
    whole = lambda: {key: make() for key, make in zip(("role", "a.b", "é"), inner)}  # noqa: E731
    return at_times(rng, whole, rng.choice([lambda: None, lambda: dict(reversed(whole().items())), lambda: {"z": 1}]))


def at_times(rng, usual, other):
    """Makes `other` values never, now and then, in the first rows or in the last."""
    calls, turn = iter(range(10**9)), rng.randrange(12)
    is_other = rng.choice([lambda n: False, lambda n: rng.random() < 0.3, lambda n: n < turn, lambda n: n > turn])
    return lambda: other() if is_other(next(calls)) else usual()


def column(rng, beyond_json):
    """A maker, and whether Parquet and tar must give back even its dtypes and shapes."""
    choice, array, python = rng.randrange(7), arrays(rng, beyond_json), python_values(rng, beyond_json)
    if choice == 0:
        return at_times(rng, lambda: np.arange(rng.randrange(3), dtype="i4"), list), False
    if choice == 1:
        return at_times(rng, array, lambda: Plain(python())), False
    if choice == 2:
        lists = [[], np.zeros(0, "i8"), [[1], [2]], [[1], [2, 3]], [[4, None]], None]
        return (lambda: {"a": array(), "spans": rng.choice(lists), "b": {"c": Plain(python())}}), False
    return (array, True) if choice < 5 else ((lambda: Plain(python())), True)


def random_rows(seed, beyond_json):
    """A dataset, and its columns that must come back exactly."""
    rng = random.Random(seed)
    makers = {f"c{number}": column(rng, beyond_json) for number in range(8)}
    made = {name: [make() for _ in range(14)] for name, (make, _) in makers.items()}
    return dataset_of(id=range(14), **made), ["id", *(name for name, (_, is_exact) in makers.items() if is_exact)]


@pytest.fixture
def save_three_ways(tmp_path, monkeypatch):
    """Saves with blocks of one row, of random sizes and as they come, and returns the files if the bytes agree."""
    monkeypatch.setattr(parquet, "_ROW_GROUP", 1500)
    monkeypatch.setattr(compressing, "_STEP", 300)
    apply, rng = Encode.apply, random.Random(0)

    def save(dataset, name, kind, count=3):
        found = []
        for largest in (1, 6, 100):

            def in_pieces(self, block, context, largest=largest):
                pieces, start = [], 0
                while start < len(block):
                    piece = block.take(slice(start, start := start + rng.randint(1, largest)))
                    dense = {name: columns.dense(one) for name, one in piece.columns.items() if rng.random() < 0.5}
                    kept = piece.columns | {name: one for name, one in dense.items() if one is not None}
                    pieces.append(apply(self, piece.with_columns(kept), context))
                return Block.concat(pieces)

            monkeypatch.setattr(Encode, "apply", in_pieces)
            files = dataset.save(tmp_path / str(largest) / name, count, kind)
            found.append([Path(file).read_bytes() for file in files])
        assert found[0] == found[1] == found[2]
        return files

    return save


@pytest.mark.parametrize("seed", SEEDS)
def test_random_rows_in_parquet(save_three_ways, seed):
    dataset, exact = random_rows(seed, beyond_json=True)
    back = ds.ParquetDataset(files := save_three_ways(dataset, "a.parquet", "parquet"), shuffle=False)
    assert pq.read_schema(files[0]).equals(pq.read_schema(files[2]), check_metadata=True)
    assert seen(back, exact=False) == seen(dataset, exact=False)
    assert seen(back.project(exact)) == seen(dataset.project(exact))


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_random_rows_in_json_lines(save_three_ways, seed):
    dataset, _ = random_rows(seed, beyond_json=False)
    files = save_three_ways(dataset, "a.jsonl.gz", "jsonl")
    lines = b"".join(gzip.decompress(Path(file).read_bytes()) for file in files).splitlines()
    assert described(list(map(json.loads, lines)), False) == seen(dataset, exact=False)
    assert seen(ds.JsonLinesDataset(files, as_python=True, shuffle=False), exact=False) == seen(dataset, exact=False)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_random_rows_in_tar_shards(save_three_ways, seed):
    dataset, exact = random_rows(seed, beyond_json=False)
    back = ds.WebDataset(save_three_ways(dataset, "a.tar", "tar"), shuffle=False)
    assert seen(back, exact=False) == seen(dataset, exact=False)
    assert seen(back.project(exact)) == seen(dataset.project(exact))


@pytest.mark.parametrize("seed", SEEDS[::4])
@pytest.mark.parametrize(("reader", "kind"), [(ds.MindDataset, "mindrecord"), (ds.TFRecordDataset, "tfrecord")])
def test_random_rows_in_records(save_three_ways, reader, kind, seed):
    rng = np.random.default_rng(seed)
    given = {
        "number": [np.array(rng.integers(-200, 200), rng.choice(["i2", "i4"])) for _ in range(14)],
        "real": rng.random(14, "f4"),
        "tokens": [rng.integers(-(2**40), 2**40, rng.integers(3)) >> rng.integers(40) for _ in range(14)],
        "boxes": [rng.random((rng.integers(3), 4), "f4") for _ in range(14)],
        "text": [TEXTS[number] for number in rng.integers(len(TEXTS), size=14)],
    }
    back = rows(reader(save_three_ways(dataset_of(**given), "a", kind), shuffle=False))
    texts = [row.pop("text") for row in back]
    assert [text.item() if kind == "mindrecord" else bytes(text).decode() for text in texts] == given.pop("text")
    for name, made in given.items():
        assert [row[name].ravel().tolist() for row in back] == [one.ravel().tolist() for one in made]


def chats():
    """The rows of the stored samples."""
    turn = {"role": "user", "content": None}
    return dataset_of(
        id=np.arange(4, dtype="i4"),
        messages=[[], [turn], [turn, {"role": "bot", "content": "é"}], [turn]],
        calls=[[{"name": "add"}], [{"name": "add", "arguments": [2, None]}], [], []],
        meta=[{"lang": lang, "spans": spans} for lang, spans in zip([None, None, "en", "de"], SPANS)],
        tokens=[[], [], [1, 2], [3]],
        image=[np.frombuffer(start + b"\0", "u1") for start in (b"\xff\xd8\xff", b"\x89PNG\r\n", b"", b"")],
        text=["a", "", "\ufeffc", "d\n"],
    )


@pytest.mark.parametrize("cut", [{}, {"rows_per_file": 1}])
def test_nested_values_have_arrows_own_types(tmp_path, cut):
    """The first row has only None and empty lists, and its file gets the types of the later ones."""
    table = pq.read_table(chats().save(tmp_path / "a.parquet", file_type="parquet", **cut))
    assert table.schema.types[1:5] == [
        pa.list_(pa.struct({"role": pa.string(), "content": pa.string()})),
        pa.list_(pa.json_()),
        pa.struct({"lang": pa.large_string(), "spans": pa.list_(pa.list_(pa.int64()))}),
        pa.large_list(pa.int64()),
    ]
    assert table["messages"][2].as_py() == [{"role": "user", "content": None}, {"role": "bot", "content": "é"}]
    assert [meta["spans"] for meta in table["meta"].to_pylist()] == SPANS
    assert table["calls"][1].as_py() == ['{"name":"add","arguments":[2,null]}']


@pytest.mark.parametrize(
    ("reader", "sample", "kind"),
    [(ds.ParquetDataset, "parquet/saved-v2.parquet", "parquet"), (ds.WebDataset, "tar/saved-v1.tar", "tar")],
)
@pytest.mark.parametrize("as_python", [False, ["messages", "calls", "meta", "tokens"]])
def test_the_stored_samples_open(tmp_path, reader, sample, kind, as_python):
    for files in (DATA / sample, chats().save(tmp_path / "a", 6, kind)):
        back = reader(files, shuffle=False, as_python=as_python)
        assert seen(back, exact=False) == seen(chats(), exact=False)
        assert seen(back.project(["id", "image", "text"])) == seen(chats().project(["id", "image", "text"]))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_sources_uneven_lists_are_saved_as_lists(tmp_path, order):
    """The source gives an array where a row makes one, and the saved file does so again."""
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"x": SPANS[number]}) + "\n" for number in order))
    source = ds.JsonLinesDataset(tmp_path / "a.jsonl", shuffle=False)
    files = source.save(tmp_path / "a.parquet", 3, "parquet")
    assert pq.read_table(files)["x"].to_pylist() == [SPANS[number] for number in order]
    assert seen(ds.ParquetDataset(files, shuffle=False)) == seen(source)


@pytest.mark.parametrize("stop", [0, 2])
def test_a_save_that_failed_while_it_rewrote_files_resumes(tmp_path, monkeypatch, stop):
    def save(folder):
        dataset = dataset_of(x=[Plain(None)] * 3 + [Plain("a")])
        dataset.save(tmp_path / folder / "a", file_type="parquet", rows_per_file=1, resume=True)
        return {file.name: file.read_bytes() for file in (tmp_path / folder).iterdir()}

    def failing(self, path, earlier, totals, real=parquet.ParquetOutput.rewrite):
        if totals.first_row == stop:
            raise OSError("no space")
        real(self, path, earlier, totals)

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="no space"):
        patch.setattr(parquet.ParquetOutput, "rewrite", failing)
        save("broken")
    assert save("broken") == save("whole")
    assert pq.read_table(tmp_path / "broken")["x"].to_pylist() == [None, None, None, "a"]


@pytest.mark.parametrize("kind", ["parquet", "tar"])
def test_nested_values_give_the_same_files_on_every_host(tmp_path, kind):
    found = []
    for number, host in enumerate([QUICK_HOSTS[0], ("processes", True, 2)]):
        use(*host)
        files = chats().repeat(50).save(tmp_path / str(number) / "a", 2, kind)
        found.append([Path(file).read_bytes() for file in files])
    assert found[0] == found[1]


def test_a_later_layout_is_refused(tmp_path):
    pq.write_table(pa.table({"x": [1]}, metadata={"feedline": "3"}), tmp_path / "a.parquet")
    write_tar(tmp_path / "a.tar", [("__feedline__", b'{"version": 2}'), ("0.cls", b"1")])
    write_tar(tmp_path / "b.tar", [("__feedline__", b'{"version": 1, "columns": {"x": {"cls": "O"}}}')])
    for reader, name, cause in [
        (ds.ParquetDataset, "a.parquet", "later feedline"),
        (ds.WebDataset, "a.tar", "later feedline"),
        (ds.WebDataset, "b.tar", "damaged"),
    ]:
        with pytest.raises((RuntimeError, ValueError), match=f"{name}.*{cause}"):
            rows(reader(tmp_path / name))


def test_a_form_counts_only_while_it_fits_the_column(tmp_path):
    """Another program may keep a field's metadata and change its type."""
    forms = ['{"python":"str"}', '{"type":"int64","rank":1000000000000}', '{"type":"S999999999999","rank":0}', "["]
    schema = pa.schema([pa.field(f"c{n}", pa.int64(), metadata={"feedline": form}) for n, form in enumerate(forms)])
    pq.write_table(pa.table([[7]] * 4, schema=schema), tmp_path / "a.parquet")
    assert seen(ds.ParquetDataset(tmp_path / "a.parquet")) == seen(dataset_of(**dict.fromkeys(schema.names, (7,))))


def test_the_text_of_json_lines(tmp_path):
    dataset = dataset_of(
        n=np.array([1, 2**64 - 1], "u8"),
        x=np.array([[1, 0.1], [1e22, -0.0]]),
        grid=[np.eye(2, dtype="?"), np.zeros((2, 0), "?")],
        text=['é"\n', "\0"],
        chat=[[{"a": None}], []],
    )
    assert Path(dataset.save(tmp_path / "a.jsonl", 1, "jsonl")[0]).read_bytes().decode() == (
        '{"n":1,"x":[1.0,0.1],"grid":[[true,false],[false,true]],"text":"é\\"\\n","chat":[{"a":null}]}\n'
        '{"n":18446744073709551615,"x":[1e+22,-0.0],"grid":[[],[]],"text":"\\u0000","chat":[]}\n'
    )


def _zstd(data):
    return pa.CompressedInputStream(pa.BufferReader(data), "zstd").read()


@pytest.mark.parametrize(
    ("kind", "ending", "unpack"),
    [
        ("jsonl", ".jsonl.gz", gzip.decompress),
        ("jsonl", ".JSON.ZST", _zstd),
        ("jsonl", ".ndjson.bz2", bz2.decompress),
        ("tar", ".tar.xz", lzma.decompress),
        ("tar", ".tgz", gzip.decompress),
    ],
)
def test_the_ending_picks_the_compression(tmp_path, kind, ending, unpack, monkeypatch):
    plain = numbers(2).save(tmp_path / "plain", 3, kind)
    files = numbers(2).save(tmp_path / f"a{ending}", 3, kind)
    assert Path(files[2]).name == f"a-00002-of-00003{ending}"
    assert [unpack(Path(file).read_bytes()) for file in files] == [Path(file).read_bytes() for file in plain]
    reader = ds.WebDataset if kind == "tar" else ds.JsonLinesDataset
    assert seen(reader(files, shuffle=False)) == seen(numbers(2))
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 1000)
    later = numbers(2).save(tmp_path / f"b{ending}", 3, kind)
    assert Path(later[0]).read_bytes() == Path(files[0]).read_bytes()


@pytest.mark.parametrize(("name", "kind"), [("a.jsonl.lz4", "jsonl"), ("a.jsonl.gz", "tar"), ("a.parquet", "tar")])
def test_a_name_that_would_mislead_is_refused(tmp_path, name, kind):
    with pytest.raises(ValueError, match=f"save: {name} would"):
        numbers(2).save(tmp_path / name, 1, kind)


def test_an_ending_that_was_free_for_any_format_gets_a_warning(tmp_path, caplog):
    assert len(ds.MindDataset(numbers(2).save(tmp_path / "a.jsonl"))) == 2
    assert 'Pass file_type="jsonl"' in caplog.text


def members_of(file):
    with tarfile.open(file) as tar:
        assert {(one.mtime, one.uid, one.uname, one.mode) for one in tar} == {(0, 0, "", 0o644)}
        return {one.name: tar.extractfile(one).read() for one in tar if one.name != "__feedline__"}


def test_the_members_of_a_shard(tmp_path):
    jpeg, png = encode(picture(8, 8)), encode(picture(8, 8), "PNG")
    dataset = dataset_of(
        Image=[np.frombuffer(data, "u1") for data in (jpeg, png)],
        label=np.array([3, 4], "i4"),
        id=["x", "y"],
        text=[b"a", b"b"],
        mask=np.ones((2, 1, 2), "f4"),
        meta=[{"a": 1}, Plain(None)],
    )
    files = dataset.save(tmp_path / "a.tar", 2, "tar")
    first, second = map(members_of, files)
    assert np.load(io.BytesIO(first.pop("000000000.mask.npy"))).tolist() == [[1, 1]]
    want = {"image.jpg": jpeg, "label.cls": b"3", "id.txt": b"x", "text.bin": b"a", "meta.json": b'{"a":1}'}
    assert first == {f"000000000.{extension}": data for extension, data in want.items()}
    assert list(second) == [f"000000001.{one}" for one in ("image.png", "label.cls", "id.txt", "text.bin", "mask.npy")]
    assert seen(ds.WebDataset(files, shuffle=False)) == seen(dataset)
    by_extension = ds.WebDataset(
        files, ["image.jpg;image.png", "label.cls", "meta"], defaults={"meta": 0}, shuffle=False
    )
    assert [(image.tobytes(), label, meta) for image, label, meta in by_extension] == [(jpeg, 3, {"a": 1}), (png, 4, 0)]


@pytest.mark.parametrize("as_python", [False, True])
def test_copied_shards_keep_their_members(tmp_path, as_python):
    stems = ["a/1", "é" * 120, "b.c/2"]
    kinds = {"jpg": b"\x89PNG\r\n", "cls": b"7", "txt": b"a", "json": b"[1,2]", "seg.png": b"", "mp4": b"x"}
    members = {f"{stem}.{extension}": data for stem in stems for extension, data in kinds.items()}
    source = write_tar(tmp_path / "a.tar", members.items())
    dataset = ds.WebDataset(source, ["__key__", *kinds], as_python=as_python, shuffle=False)
    (copy,) = dataset.save(tmp_path / "b.tar", 1, "tar")
    assert members_of(copy) == members
    assert seen(ds.WebDataset(copy, as_python=as_python, shuffle=False)) == seen(dataset)


def test_a_saved_shard_that_was_packed_again(tmp_path):
    with tarfile.open(numbers(2).save(tmp_path / "a.tar", 1, "tar")[0]) as tar:
        contents = "__feedline__", tar.extractfile("__feedline__").read()
    added = write_tar(tmp_path / "b.tar", [contents, ("0.x.cls", b"5"), ("0.txt", b"a")])
    assert seen(ds.WebDataset(added)) == seen(dataset_of(x=[5], txt=["a"]))
    with pytest.raises(RuntimeError, match='no member for "x"'):
        rows(ds.WebDataset(write_tar(tmp_path / "c.tar", [contents, ("0.txt", b"a")])))


class Size(FileReader):
    extensions = (".jpg",)

    def columns(self):
        return ["size"]

    def read(self, file, part, row, rng):
        return len(file.read())


def test_a_saved_shard_is_read_file_by_file(tmp_path, photos):
    files = ds.ImageFolderDataset(photos, shuffle=False).take(3).save(tmp_path / "a.tar", 1, "tar")
    sizes = PerFileDataset(files, Size(), shuffle=False)
    want = [(len(image), label) for image, label in ds.ImageFolderDataset(photos, shuffle=False).take(3)]
    assert [(row["size"], row["label.cls"]) for row in rows(sizes)] == want


@pytest.mark.parametrize(
    ("kinds", "good", "bad", "cause"),
    [
        ("jsonl", np.float32(1), np.float32("nan"), "nan, which JSON cannot store"),
        ("jsonl", "a", b"a", "bytes, which JSON"),
        ("jsonl", np.zeros(1), np.zeros(1, "M8[s]"), r"datetime64\[s\], which JSON"),
        ("jsonl tar", [{"a": 1}], [{"a": float("inf")}], "inf, which JSON"),
        ("jsonl tar", [{"a": 1}], [{1: 1}], "a dict with the key 1"),
        ("jsonl tar", [{"a": 1}], [{"a": (1,)}], "a tuple"),
        ("tar", ["a"], ["a\0"], "text that ends in NUL"),
        ("jsonl parquet", 1.0, 1j, "complex128"),
        ("jsonl parquet tar", [{"a": 1}], [{"a": {1}}], "a set"),
        ("jsonl parquet tar mindrecord tfrecord", "a", "\udc80", "a lone surrogate"),
        ("jsonl parquet tar", [{"a": "a"}], [{"a": "\udc80"}], "a lone surrogate"),
        ("mindrecord tfrecord", 1, {"a": 1}, "dict"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_by_row_and_column(tmp_path, kinds, good, bad, cause):
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    for kind in kinds.split():
        with pytest.raises(RuntimeError, match=f'save.* row 2\\b.*the column "y" holds {cause}'):
            dataset_of(x=range(4), y=[good, good, bad, good]).save(tmp_path / "a", 1, kind)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        *(({"__key__": ["a", key], "x": [1, 2]}, "row 1.*A key is") for key in ("a.b", "", "/a", "../a", "__a", 1.0)),
        ({"__key__": ["a", "b", "a"], "x": [1, 2, 3]}, "'a' in the rows 0 and 2"),
        ({"_meta-x": [1]}, "only _meta- columns"),
        ({"a/b": [1]}, "cannot be part of a member's name"),
        ({"x": [1], "X.cls": [1]}, '"x" and "X.cls" both give'),
        ({"x": [1, Plain(None)]}, "row 1.*only None"),
    ],
)
def test_rows_whose_members_cannot_be_named_are_refused(tmp_path, given, cause):
    with pytest.raises(RuntimeError, match=cause):
        dataset_of(**given).save(tmp_path / "a", 1, "tar")


def test_arrays_that_change_their_type_are_refused_in_parquet(tmp_path):
    with pytest.raises(RuntimeError, match=r'"x" is .*int64.* and .*float64.* in row 2'):
        dataset_of(x=[1, 2, 0.5]).save(tmp_path / "a", 1, "parquet")
