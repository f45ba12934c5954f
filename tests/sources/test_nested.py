"""Nested and missing values, in each format."""

import datetime
import decimal
import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from records_support import ids, write_tar
from sources_support import write
from support import check_contract, rows

import feedline as ds
from feedline.native._lines import ItemScanner

CALL = {"name": "add", "arguments": {"a": 2, "b": [2, None]}}
CHATS = [
    {"id": 1, "messages": [{"role": "user", "content": "2+2?"}, {"role": "bot", "content": None, "calls": [CALL]}]},
    {"id": 2, "messages": [{"role": "user", "content": "hi", "weight": 0}], "system": "Be brief."},
    {"id": 3, "messages": []},
]
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text('a"\\[],{}\né', max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=8,
)


@pytest.fixture(autouse=True)
def inline():
    ds.config.set_executor("inline")


def as_lists(value):
    if isinstance(value, dict):
        return {key: as_lists(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, np.ndarray) else value


def json_rows(path, records, **options):
    write(path, "".join(json.dumps(record) + "\n" for record in records))
    return rows(ds.JsonLinesDataset(path, shuffle=False, **options))


def table_rows(path, table, **options):
    table = pa.table(table)
    if path.suffix == ".parquet":
        pq.write_table(table, path)
        return rows(ds.ParquetDataset(path, shuffle=False, **options))
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)
    return rows(ds.ArrowDataset(path, shuffle=False, **options))


def test_chats_come_as_they_were_written(tmp_path):
    path = tmp_path / "a.jsonl"
    assert json_rows(path, CHATS, as_python=True) == [{"system": None} | chat for chat in CHATS]
    assert json_rows(path, CHATS, columns_list=["__row__"]) == [{"__row__": chat} for chat in CHATS]
    table = pa.Table.from_pylist([{"system": None} | chat for chat in CHATS])
    for name in ("a.parquet", "a.arrow"):
        assert table_rows(tmp_path / name, table, as_python=True) == table.to_pylist()
        found = table_rows(tmp_path / name, table, columns_list=["id", "__row__"])
        assert [(row["id"].item(), row["__row__"]) for row in found] == list(enumerate(table.to_pylist(), 1))
    shard = write_tar(
        tmp_path / "a.tar", [(f"{n}.json", json.dumps(one["messages"]).encode()) for n, one in enumerate(CHATS)]
    )
    assert rows(ds.WebDataset(shard, shuffle=False, as_python=True)) == [{"json": one["messages"]} for one in CHATS]
    assert rows(ds.WebDataset(shard, shuffle=False))[0] == {"json": CHATS[0]["messages"]}


def test_python_values_pass_through_maps_caches_batches_and_workers(tmp_path):
    json_rows(path := tmp_path / "a.jsonl", CHATS, as_python=True)

    def greet(messages):
        messages.insert(0, {"role": "system"})  # in its own copy
        return messages

    def build():
        dataset = ds.JsonLinesDataset(
            path, ["id", "messages"], shuffle=False, as_python="messages", cache=ds.DatasetCache(3)
        )
        return dataset.map(greet, "messages").batch(2)

    check_contract(build, hosts=[("inline", True, 1), ("processes", False, 1)])
    assert rows(build())[0]["messages"] == [[{"role": "system"}, *chat["messages"]] for chat in CHATS[:2]]


@settings(max_examples=40)
@given(
    st.lists(st.dictionaries(st.sampled_from("xy"), JSON_VALUES), min_size=1, max_size=4), st.sampled_from([None, 1])
)
def test_any_json_array_gives_its_objects(tmp_path_factory, records, indent):
    text = json.dumps(records, indent=indent, ensure_ascii=False)
    path = write(tmp_path_factory.mktemp("array") / "a.json", text)
    assert [row["__row__"] for row in rows(ds.JsonLinesDataset(path, ["__row__"], shuffle=False))] == records
    scanner, data = ItemScanner(), text.encode()
    spans = np.concatenate([scanner.feed(np.array([byte], np.uint8)) for byte in data]).tolist()
    assert [json.loads(data[start : start + length]) for start, length, _ in spans] == records


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"a": 1},\n{"a": 2}', "array in .* is cut short or damaged from line 2"),
        ('[{"a": 1}]\n[{"a": 2}]', "has more on line 2"),
        ('[{"a": 1}, {"a": 2},\n{"a": 3} {"a": 4}]', "line 2, item 3.*no JSON"),
        ("[1, 2, 3]", "nor an array of them"),
        ('[{"a": 1}, {"a": ' + "[" * 700 + "]" * 700 + "}]", "item 2.*nested too deeply"),
    ],
    ids=range(5),
)
def test_a_bad_array_is_named(tmp_path, text, message):
    with pytest.raises(RuntimeError, match=message):
        rows(ds.JsonLinesDataset(write(tmp_path / "a.json", text), as_python=True))


def test_what_makes_no_array_stays_a_list_within_the_usual_form(tmp_path):
    records = [
        {"m": [{"r": "a"}, {"r": "b", "w": 1}], "l": [[1], [2, 3]]},
        {"m": [{"r": "c", "w": 2}], "l": [[4, None]]},
    ]
    first, second = json_rows(tmp_path / "a.jsonl", records)
    assert as_lists(first) == {"m": {"r": ["a", "b"], "w": [None, 1]}, "l": [[1], [2, 3]]}
    assert isinstance(second["m"]["w"], np.ndarray) and second["l"] == [[4, None]]
    first, second = table_rows(tmp_path / "a.parquet", pa.Table.from_pylist(records))
    assert as_lists(first) == {"m.r": ["a", "b"], "m.w": [None, 1], "l": [[1], [2, 3]]}
    assert isinstance(second["m.w"], np.ndarray) and second["l"] == [[4, None]]
    with pytest.raises(RuntimeError, match=r'"m\.w" holds a Python value.*default'):
        rows(ds.ParquetDataset(tmp_path / "a.parquet", ["m.w"], shuffle=False).batch(2))
    defaults = {"m.w": -1, "l": 0}
    for found in (
        json_rows(tmp_path / "a.jsonl", records, column_defaults=defaults),
        table_rows(tmp_path / "a.parquet", pa.Table.from_pylist(records), defaults=defaults),
    ):
        assert (found[0].get("m") or {"w": found[0]["m.w"]})["w"].tolist() == [-1, 1]
        assert found[1]["l"].tolist() == [[4, 0]]
    found = table_rows(tmp_path / "a.parquet", pa.Table.from_pylist(records), defaults=defaults, as_python=True)
    assert found == [{"m": [{"r": "a", "w": -1}, {"r": "b", "w": 1}], "l": [[1], [2, 3]]}, records[1] | {"l": [[4, 0]]}]


def test_every_advice_for_a_late_key_works(tmp_path):
    records, path = [{"a": 1}] * 998 + [{"a": 2, "b": "late"}, {"a": 3}], tmp_path / "a.jsonl"
    with pytest.raises(RuntimeError, match=r'line 999.*the key "b"'):
        json_rows(path, records)
    packed = write(tmp_path / "a.jsonl.gz", gzip.compress(path.read_bytes()))
    for file, options, missing in [
        (path, {"as_python": True}, None),
        (path, {"column_defaults": {"b": ""}}, ""),
        (packed, {"as_python": ["b"]}, None),
    ]:
        found = rows(ds.JsonLinesDataset(file, shuffle=False, **options).skip(998))
        assert [as_lists(row["b"]) for row in found] == ["late", missing]


DAY, NOON = datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, 12)


@pytest.mark.parametrize(
    ("array", "default", "filled"),
    [
        (pa.array([True, None]), False, False),
        (pa.array([b"a", None]), b"", b""),
        (pa.array([DAY, None]), DAY, DAY),
        (pa.array([NOON, None]), "2020-01-02T12:00", NOON),
        (pa.array([datetime.timedelta(1), None]), 0, datetime.timedelta(0)),
        (pa.array([decimal.Decimal(1), None]), -1, -1),
        (pa.nulls(2), "none", "none"),
        (pa.nulls(2), [], []),
        (pa.array([["a"], None]), [], []),
        (pa.array([[[1.0, 2.0]], None]), [], []),
        (pa.array([[[1, 2]], None]), [[0, 0]], [[0, 0]]),
        (pa.array([[DAY], None]), [], []),
        (pa.array([[DAY], [None]]), DAY, [DAY]),
        (pa.array([[None], [None, None]]), "", ["", ""]),
        (pa.array([{"bytes": b"a", "path": "a"}, None]), b"", []),
        (pa.array([[{"bytes": b"a", "path": "a"}], [None]]), b"", [b""]),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_a_default_fills_a_null_of_any_type(tmp_path, array, default, filled):
    found = table_rows(tmp_path / "a.arrow", {"x": array}, defaults={"x": default})
    assert found[1]["x"].tolist() == filled
    assert table_rows(tmp_path / "a.arrow", {"x": array}, as_python=True)[1]["x"] == array[1].as_py()


def test_whole_decimals_are_exact(tmp_path):
    def table(*numbers):
        return {"id": pa.array(map(decimal.Decimal, numbers), pa.decimal128(38, 0))}

    assert [row["id"].item() for row in table_rows(tmp_path / "a.parquet", table(2**53, 2**53 + 1))] == [
        2**53,
        2**53 + 1,
    ]
    with pytest.raises(RuntimeError, match=r"row 1.*does not fit in 64 bits\. Pass as_python"):
        table_rows(tmp_path / "a.parquet", table(1, 2**70))
    assert table_rows(tmp_path / "a.parquet", table(2**70), as_python=True) == [{"id": 2**70}]


def test_arrows_rarer_types(tmp_path):
    views = pa.array([[1], [], [2, 3]] * 4, pa.list_view(pa.int8())).take(np.arange(12)[::-1])
    assert [row["x"].tolist() for row in table_rows(tmp_path / "a.arrow", {"x": views})] == views.to_pylist()
    table = {
        "map": pa.array([[("k", 1)]] * 12, pa.map_(pa.string(), pa.int8())),
        "json": pa.array(['{"a": [1]}'] * 12, pa.json_()),
        "view": pa.array(["text"] * 12, pa.string_view()),
        "clock": [datetime.time(1)] * 12,
    }
    want = {"map": {"k": 1}, "json": {"a": [1]}, "view": "text", "clock": datetime.time(1)}
    assert table_rows(tmp_path / "a.arrow", table, as_python=True) == [want] * 12
    kind = pa.struct([("data", pa.list_(pa.int8())), ("shape", pa.list_(pa.int32(), 2))])
    about = {"ARROW:extension:name": "arrow.variable_shape_tensor", "ARROW:extension:metadata": '{"permutation":[1,0]}'}
    turned = pa.table({"x": [{"data": [1, 2], "shape": [1, 2]}]}, pa.schema([pa.field("x", kind, metadata=about)]))
    with pytest.raises(RuntimeError, match=r"permutation.*no array"):
        table_rows(tmp_path / "a.arrow", turned)


def test_files_whose_types_conflict_are_read_as_python_values(tmp_path):
    for name, value in {"a": {"n": 1}, "b": {"n": "one", "late": True}}.items():
        pq.write_table(pa.table({"id": [ord(name)], "meta": [value]}), tmp_path / f"{name}.parquet")
    dataset = ds.ParquetDataset(tmp_path, shuffle=False, as_python="meta")
    assert [row["meta"] for row in rows(dataset)] == [{"n": 1}, {"n": "one", "late": True}] and ids(dataset) == [97, 98]
    with pytest.raises(RuntimeError, match='as_python names "mtea"'):
        len(ds.ParquetDataset(tmp_path, as_python="mtea"))
