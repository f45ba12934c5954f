import csv
import gzip
import io
import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sources_support import column, write
from support import rows

import feedline as ds
from feedline.native._lines import RowScanner, flat_values
from feedline.ops.formats import lines, row_finder


@pytest.fixture
def read(tmp_path):
    """The rows of a file with some content, as Python values."""
    ds.config.set_executor("inline")

    def plain(value):
        return {key: plain(item) for key, item in value.items()} if isinstance(value, dict) else value.tolist()

    def read(kind, content, **options):
        path = write(tmp_path / f"{len(list(tmp_path.iterdir()))}.data", content)
        return [plain(row) for row in rows(kind(path, shuffle=False, **options))]

    return read


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "gb18030"])
def test_lines_in_any_encoding_and_with_any_line_end(read, end, encoding):
    text = ["one", "", "  ", '"上\u0a0d\u2028 é', "nul\0", "last"]
    found = read(ds.TextFileDataset, end.join(text).encode(encoding), encoding=encoding)
    assert found == [{"text": line} for line in text if line]


@pytest.mark.parametrize("kind", [ds.TextFileDataset, ds.CSVDataset, ds.JsonLinesDataset])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": 1}\n{"a": 2}\n'.encode("utf-16"), 'Pass encoding="utf-16"'),
        ('{"a": 1}\n{"a": 2}\n'.encode("utf-16-le"), "full of NULs"),
        ('{"a": ""}\r\n\r\n{"a": "café"}\n'.encode("cp1252"), r"0\.data, line 3.* not utf-8. Pass the file's encoding"),
        (gzip.compress(b"a\n"), "is compressed"),
    ],
    ids=["marked", "unmarked", "cp1252", "gzip"],
)
def test_another_encoding_is_named(read, kind, content, message):
    with pytest.raises(RuntimeError, match=message):
        read(kind, content)


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "nope"},
        {"encoding": "hex"},
        {"field_delim": "ab"},
        {"field_delim": '"'},
        {"column_defaults": [2**31]},
    ],
)
def test_wrong_arguments(tmp_path, options):
    with pytest.raises(ValueError, match=f"CSVDataset: .*{next(iter(options))}"):
        ds.CSVDataset(write(tmp_path / "a.csv", "a\n"), **options)


def test_rows_across_scanned_blocks_and_the_limit_on_a_row(tmp_path, monkeypatch, read):
    monkeypatch.setattr(lines, "_BLOCK", 16)
    text = ["x" * (n % 40) + str(n) for n in range(200)]
    path = write(tmp_path / "a.txt", "\r\n\r\n".join(text))
    assert column(ds.TextFileDataset(path, shuffle=False), "text") == text
    assert sorted(column(ds.TextFileDataset(path), "text")) == sorted(text)
    monkeypatch.setattr(row_finder, "LONGEST_ROW", 30)
    with pytest.raises(RuntimeError, match=r"line 59 of .* above the limit"):
        read(ds.TextFileDataset, path.read_bytes())


@given(st.text('a,"\n\r', max_size=30), st.integers(0, 30))
def test_the_scanner_ends_rows_where_pythons_reader_does(text, cut):
    scanner, units = RowScanner(ord(","), False), np.frombuffer(text.encode(), np.uint8)
    found = np.concatenate([scanner.feed(units[:cut]), scanner.feed(units[cut:]), scanner.finish()]).tolist()
    pieces = [next(csv.reader(io.StringIO(text[start : start + length], newline=""))) for start, length, _ in found]
    assert pieces == [row for row in csv.reader(io.StringIO(text, newline="")) if row]
    assert [line for *_, line in found] == [len(re.split("\r\n|\r|\n", text[:start])) for start, *_ in found]


CLEAN = 'id,"na,me"\n007,null\nNA,"say ""hi""\nagain"\n5" nail,é\n'
ROWS = [{"id": "007", "na,me": "null"}, {"id": "NA", "na,me": 'say "hi"\nagain'}, {"id": '5" nail', "na,me": "é"}]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        ("\ufeff" + CLEAN.rstrip(), {}),
        (re.sub("\n(?!again)", "\r\n", CLEAN), {}),
        ("\n" + CLEAN.replace("null\n", "null\n\n,\n  \n"), {}),
        (re.sub(",(?!me)", "\t", CLEAN).encode("utf-16"), {"field_delim": "\t", "encoding": "utf-16"}),
        (re.sub(",(?!me)", ";", CLEAN).encode("cp1252"), {"field_delim": ";", "encoding": "cp1252"}),
        (re.sub("\n(?!again)", ",\n", CLEAN).replace("id", " id "), {}),
        (CLEAN.partition("\n")[2], {"column_names": ["id", "na,me"]}),
    ],
)
def test_csv_text_stays_text_however_it_was_saved(read, content, options):
    assert read(ds.CSVDataset, content, **options) == ROWS


def test_csv_defaults_give_types_and_fill_empty_fields(tmp_path):
    path = write(tmp_path / "a.csv", ',f,s,t\n1,2.5,x,y\n,"",,z\n-3,1e2,w,\n')
    (batch,) = rows(ds.CSVDataset(path, column_defaults=[9, np.float32(0.5), "none"], shuffle=False).batch(3))
    assert [value.dtype.name for value in batch.values()][:2] == ["int32", "float32"]
    assert {name: value.tolist() for name, value in batch.items()} == {
        "column_0": [1, 9, -3], "f": [2.5, 0.5, 100], "s": ["x", "none", "w"], "t": ["y", "z", ""],
    }  # fmt: skip


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a;b\n1,5;2\n", {}, "field_delim=';'"),
        ("a\tb\n", {}, r"field_delim='\\t'"),
        ("Sales\na;b\n1;2\n3;4\n", {}, "field_delim=';'"),
        ("a,b\n1,2\n", {"field_delim": ";"}, "field_delim=','"),
        ("1;2\n3;4\n", {"column_names": ["a", "b"]}, "field_delim=';'"),
        ("Sales\na,b\n1,2\n", {}, "line 1 is a title"),
        ("# Sales\n# 2024\na,b\n1,2\n3,4\n", {}, "line 3 has 2. If line 1 is a title"),
        ("Sales,,\na,b,c\n1,2,3\n", {}, "line 1 is a title"),
        ("a,a\n1,2\n", {}, '"a" twice'),
        ('a,b\n"1\n",2\n3,4,5\n', {}, "line 4.* 3 fields instead of 2"),
        ('a,b\n1,2\n3,"4\n5,6\n', {}, "quote that opens on line 3"),
        ("a,b\n1,1.7\n", {"column_defaults": [0, 0]}, "line 2.* column \"b\" holds '1.7'"),
        ("a\n2x\n", {"column_defaults": [0.0]}, "holds '2x'"),
        ("a\n3000000000\n", {"column_defaults": [0]}, "no int32"),
        ("a\n1\n", {"column_defaults": [0, 0]}, "column_defaults has 2 items"),
        ("1,2\n", {"column_names": ["a"]}, "column_names has 1"),
        ("", {}, "no header"),
        pytest.param("a," * 200_000, {}, "100,000 columns", id="wide"),
    ],
)
def test_csv_errors_name_the_cause(read, content, options, message):
    with pytest.raises(RuntimeError, match=f"CSVDataset.*{message}"):
        read(ds.CSVDataset, content, **options)


def test_csv_files_must_have_one_header(tmp_path):
    for name, content in {"a": "x,y\n1,2\n", "b": "", "c": "x,y\n", "d": "x,y\n3,4\n"}.items():
        write(tmp_path / f"{name}.csv", content)
    assert column(ds.CSVDataset(tmp_path, shuffle=False), "y") == ["2", "4"]
    write(tmp_path / "e.csv", "x,z\n5,6\n")
    with pytest.raises(RuntimeError, match=r"e\.csv has the columns \['x', 'z'\], and .*a\.csv"):
        len(ds.CSVDataset(tmp_path))


def test_bad_rows_can_be_skipped(read):
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    content = "a\n" + "".join("x\n" if n == 7 else f"{n}\n" for n in range(40))
    assert read(ds.CSVDataset, content, column_defaults=[0]) == [{"a": n} for n in range(40) if n != 7]


def json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_json_values_keep_one_type_per_column(tmp_path, read):
    records = [
        {"n": 2**60 + 1, "x": 1, "ok": True, "day": "2024-01-02", "ids": [], "box": [[1, 2]], "meta": {"w": 1}},
        {"x": 0.5, "n": -1, "ok": False, "day": "007", "ids": [4, 5], "box": [[0.5, 2]], "meta": {"w": 0.5}},
    ]
    assert read(ds.JsonLinesDataset, "\ufeff" + json_lines(*records).replace("\n", "\r\n \r\n")) == records
    for row in rows(ds.JsonLinesDataset(write(tmp_path / "a.jsonl", json_lines(*records)))):
        types = [row[name].dtype.name for name in ("n", "x", "ok", "ids", "box")] + [row["meta"]["w"].dtype.name]
        assert types == ["int64", "float64", "bool", "int64", "float64", "float64"]


def test_json_columns_defaults_and_lists_of_objects(read):
    chat = [{"role": "user", "content": "hi"}, {"role": "bot", "content": "yes"}]
    content = json_lines({"chat": chat, "score": None, "odd": [1, "a"]}, {"chat": chat[:1], "score": 3}, {"chat": []})
    assert read(ds.JsonLinesDataset, content, columns_list=["score", "chat"], column_defaults={"score": -1}) == [
        {"score": -1, "chat": {"role": ["user", "bot"], "content": ["hi", "yes"]}},
        {"score": 3, "chat": {"role": ["user"], "content": ["hi"]}},
        {"score": -1, "chat": {"role": [], "content": []}},
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{}", '"a" is missing or null'),
        ('{"a": 1.5}', re.escape('column_defaults={"a": 0.0}')),
        ('{"a": "1"}', "holds '1' among values of the type int"),
        ('{"a": 1, "b": 2}', 'the key "b"'),
        (f'{{"a": {2**70}}}', "64 bits"),
        ('{"a": 1', "no JSON"),
        ("[1]", "one JSON object"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_json_errors_name_the_line(read, line, message):
    with pytest.raises(RuntimeError, match=f"data, line 999.*{message}"):
        read(ds.JsonLinesDataset, '{"a": 1}\n' * 998 + line + '\n{"a": 1}')


def test_a_stray_json_value_is_the_one_at_fault(read):
    with pytest.raises(RuntimeError, match=r"line 2.*holds 'n/a' among values of the type float"):
        read(ds.JsonLinesDataset, json_lines({"a": 1}, {"a": "n/a"}, {"a": 2.5}))


def test_a_json_document_is_refused(read):
    with pytest.raises(RuntimeError, match="does not have one JSON object to a line"):
        read(ds.JsonLinesDataset, json.dumps({"rows": [{"a": 1}, {"a": 2}]}, indent=1))


def test_a_tab_separated_file_whose_quotes_are_text(read, caplog):
    texts = ['"It opens here', "goes on", 'and closes here"', '"Jaws" is good']
    content = "text\tn\n" + "".join(f"{text}\t1\n" for text in texts)
    assert [row["text"] for row in read(ds.CSVDataset, content, field_delim="\t")] == texts
    assert "kept as text" in caplog.text
    content = content.rpartition('"Jaws"')[0]
    with pytest.raises(RuntimeError, match=r'line 2.*quotes join lines.*quoting="none"'):
        read(ds.CSVDataset, content, field_delim="\t")
    assert [row["text"] for row in read(ds.CSVDataset, content, field_delim="\t", quoting="none")] == texts[:3]


def test_quotes_that_break_the_standard_need_a_word_on_how_to_read_them(read):
    spark = 'a,b\n"say \\"hi\\",\n\\\\",C:\\dir\n'
    with pytest.raises(RuntimeError, match=r"text follows a closing quote on line 2 of .*backslash"):
        read(ds.CSVDataset, spark)
    assert read(ds.CSVDataset, spark, quoting="backslash") == [{"a": 'say "hi",\n\\', "b": "C:\\dir"}]
    stray = 'a,b\n"Jaws" is good,1\n'
    assert read(ds.CSVDataset, stray, quoting="double") == list(csv.DictReader(io.StringIO(stray)))


def test_one_column_may_hold_other_separators(read, caplog):
    assert read(ds.CSVDataset, "code\na = 1;\nreturn a;\n") == [{"code": "a = 1;"}, {"code": "return a;"}]
    assert read(ds.CSVDataset, "tags\na|b\n1|2\n", column_defaults=[""]) == [{"tags": "a|b"}, {"tags": "1|2"}]
    assert not caplog.text
    assert read(ds.CSVDataset, "tags\na|b\nc|d\n") == [{"tags": "a|b"}, {"tags": "c|d"}]
    assert "seems to be separated by '|'" in caplog.text


def test_numbers_as_pandas_and_r_write_them_around_gaps(read):
    found = read(ds.CSVDataset, "n,x,s\n1.0,NA,NA\nNA,N/A,\n-3,2,null\n", column_defaults=[-1, 0.5, "none"])
    assert [list(row.values()) for row in found] == [[1, 0.5, "NA"], [-1, 0.5, "none"], [-3, 2.0, "null"]]
    with pytest.raises(RuntimeError, match=r"holds '1\.000', which is no int32"):
        read(ds.CSVDataset, "n\n1.000\n", column_defaults=[0])


@pytest.mark.parametrize(
    "value", ["-0", "1e400", "0.1e-320", str(2**70), "-Infinity", '"\\ud800\\u0000"', '"é"', "true"]
)
def test_flat_rows_have_the_values_that_pythons_parser_gives(read, value):
    """The native parser takes such rows where it can."""
    usual = value if value[0] in '"t' else "0.5"
    want = json.loads(value)
    found = read(ds.JsonLinesDataset, f'{{"a": {usual}, "b": [1]}}\n{{"a": {value}}}', columns_list=["a"])[1]["a"]
    assert repr(found) == repr(float(want) if usual == "0.5" else want)


KINDS = {"s": "str", "é": "int", "x": "float", "b": "bool"}
SCALARS = [st.text(), st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False, allow_infinity=False), st.booleans()]
ANY_JSON = st.recursive(
    st.one_of(st.none(), *SCALARS), lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=6
)


def natively(row, has_others=True):
    found = flat_values((row,), [(name.encode(), kind) for name, kind in KINDS.items()], has_others)
    return found and [value for (value,) in found]


@given(st.tuples(*SCALARS), ANY_JSON, st.booleans(), st.sampled_from([None, 1]), st.randoms(use_true_random=True))
def test_the_native_json_parser_agrees_with_pythons(wanted, other, ascii, indent, rng):
    items = [*zip(KINDS, wanted), ("other", other)]
    row = json.dumps(dict(rng.sample(items, len(items))), ensure_ascii=ascii, indent=indent).encode()
    assert repr(natively(row)) == repr(list(wanted))
    assert natively(row, has_others=False) is None
    for _ in range(200):  # a damaged row is either left to Python, or read as Python reads it
        at = rng.randrange(len(row))
        damaged = row[:at] + bytes(rng.choices(b'"\\,:{}[] \t\0ud80e+-.\xc3\xa9', k=rng.randrange(3))) + row[at + 1 :]
        if (found := natively(damaged)) is not None:
            record = json.loads(damaged.decode())
            assert repr(found) == repr([record["s"], record["é"], float(record["x"]), record["b"]])


@pytest.mark.parametrize(
    "rest", ['"s": "again"', f'"o": {"[" * 100_000}', f'"o": {"1" * 5000}', '"o": NaN', '"o": 1} {"s": ""'], ids=len
)
def test_the_native_json_parser_leaves_odd_rows_to_python(rest):
    row = '{"s": "", "é": 1, "x": 2, "b": true, %s}'
    assert natively((row % '"o": 1').encode()) == ["", 1, 2.0, True]
    assert natively((row % rest).encode()) is None
