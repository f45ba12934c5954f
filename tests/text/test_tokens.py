"""Vocabularies, vectors, and the transforms of strings and of sequences."""

import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import digests, rows

import feedline as ds
from feedline import text

A = np.array
NOTHING = np.empty(0, "U1")
VOCAB = text.Vocab.from_dict({"?": 0, "a": 7, "b": 300})


@pytest.mark.parametrize(
    ("transform", "value", "expected"),
    [
        (text.Lookup(VOCAB, "?"), [["a", "x"]], A([[7, 0]], "i4")),
        (text.Lookup(VOCAB, data_type=np.int64), "b", A(300)),
        (text.Lookup(VOCAB), NOTHING, A([], "i4")),
        (text.CaseFold(), ["ＡΣς", "a\xadẞ", "OK"], A(["aσσ", "ass", "ok"])),
        (text.CaseFold(), NOTHING, NOTHING),
        (text.NormalizeUTF8(text.NormalizeForm.NFD), "é", A("e\u0301")),
        (text.NormalizeUTF8(text.NormalizeForm.NONE), "ﬁ", A("ﬁ")),
        (text.RegexReplace("(a)(b)", r"$21\$\1\\\u00e9"), ["abab", "c"], A(["b1$1\\éb1$1\\é", "c"])),
        (text.RegexReplace("(?<x>a)", "${x}$0", False), "aba", A("aaba")),
        (text.RegexReplace(r"[\p{L}--[a-z]]", ""), "aÉb", A("ab")),
        (text.ToNumber("uint64"), [str(2**64 - 1), " +1"], A([2**64 - 1, 1], "u8")),
        (text.ToNumber("float32"), ["1e3", "-inf"], A([1000, -np.inf], "f4")),
        (text.Truncate(1), [[1, 2], [3, 4]], A([[1], [3]])),
        (text.AddToken("x"), [["a"], ["b"]], A([["x", "a"], ["x", "b"]])),
        (text.AddToken("x", False), NOTHING, A(["x"])),
        (text.SlidingWindow(2, -1), ["a", "b", "c"], A([["a", "b"], ["b", "c"]])),
        (text.SlidingWindow(3), [1], np.empty((0, 3), int)),
        (text.Ngram([3, 1], ("<", 5), (">", 1), "-"), ["a", "b"], A(["<-<-a", "<-a-b", "a-b->", "a", "b"])),
        (text.Ngram(3), ["a"], A([""])),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_values(transform, value, expected):
    np.testing.assert_array_equal(transform(value), expected, strict=True)
    for count in (1, 3):
        mapped = ds.NumpySlicesDataset({"x": np.stack([A(value)] * count)}).map(transform)
        assert digests(row["x"] for row in rows(mapped)) == digests([expected] * count)


@given(st.lists(st.lists(st.sampled_from(["a", "B", "b\0"]), max_size=3), min_size=1, max_size=5))
def test_ragged_rows(lists):
    column = [A(items, object) if items else NOTHING for items in lists]
    (ids,) = text.Lookup(VOCAB, "?").apply_block([column], None)
    assert [row.tolist() for row in ids] == [[7 * (item == "a") for item in items] for items in lists]
    (folded,) = text.CaseFold().apply_block([column], None)
    assert [row.tolist() for row in folded] == [[item.lower() for item in items] for items in lists]


@given(st.integers(0, 8), st.integers(0, 8), st.integers(0, 12))
def test_a_pair_loses_one_item_at_a_time(first, second, most):
    pair = list(range(first)), list(range(second))
    results = text.TruncateSequencePair(most)(*pair)
    while sum(map(len, pair)) > most:
        pair[len(pair[0]) <= len(pair[1])].pop()
    assert tuple(result.tolist() for result in results) == pair


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: text.Lookup(VOCAB)("x"), RuntimeError, "'x' is not in the vocabulary"),
        (lambda: text.Lookup(VOCAB, "x"), RuntimeError, "unknown_token"),
        (lambda: text.Lookup(VOCAB, None, "uint8")("b"), RuntimeError, "cannot hold the id 300"),
        (lambda: text.Lookup({"a": 1}), TypeError, "Vocab"),
        (lambda: text.ToNumber("int32")("1.7"), RuntimeError, "not an integer"),
        (lambda: text.ToNumber("int32")("1_0"), RuntimeError, "not an integer"),
        (lambda: text.ToNumber("uint8")("-1"), RuntimeError, "cannot hold"),
        (lambda: text.ToNumber("float32")("1e50"), RuntimeError, "cannot hold"),
        (lambda: text.ToNumber(bool), TypeError, "numeric"),
        (lambda: text.RegexReplace("(", ""), RuntimeError, "no regular expression"),
        (lambda: text.RegexReplace("a", "$1"), RuntimeError, "no group"),
        (lambda: text.Truncate(2)("abc"), RuntimeError, "Tokenize it first"),
        (lambda: text.Truncate(0), ValueError, "max_seq_len"),
        (lambda: text.AddToken("a")([1]), RuntimeError, "expected strings"),
        (lambda: text.Ngram(2, ("a", -1)), ValueError, "left_pad"),
        (lambda: text.Vocab.from_list(["a", "a"]), ValueError, "more than once"),
        (lambda: text.Vocab.from_list(["a"], ["a"]), ValueError, "special"),
        (lambda: text.Vocab.from_dict({"a": -1}), ValueError, "between"),
        (lambda: text.Vocab.from_dataset(["a"]), TypeError, "Dataset"),
        (lambda: VOCAB.ids_to_tokens(A([-1])), ValueError, "between"),
        (lambda: ds.NumpySlicesDataset([1]).build_vocab(), RuntimeError, "not strings"),
        (lambda: ds.NumpySlicesDataset(["a"]).repeat().batch(1).build_vocab(), RuntimeError, "without end"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_vocab_from_a_dataset():
    data = ds.NumpySlicesDataset({"t": [["b", "a", "c"], ["c", "b", "c"], ["x", "d", "d"]], "u": ["z", "z", "z"]})
    assert list(data.build_vocab().vocab()) == ["c", "z", "b", "d", "a", "x"]
    assert data.build_vocab("t", (None, 2), 3, ["p"], False).vocab() == {"b": 0, "d": 1, "a": 2, "p": 3}
    assert text.Vocab.from_dataset(data, ["t"], (3, None), special_tokens=["p"]).vocab() == {"p": 0, "c": 1}


def test_vocab_from_a_file(tmp_path):
    file = tmp_path / "vocab.txt"
    file.write_bytes("\ufeffa,1\r\n,,2\r\n\u2028,3\r\n\r\n".encode())
    assert text.Vocab.from_file(file, ",").vocab() == {"a": 0, ",": 1, "\u2028": 2}
    assert text.Vocab.from_file(file, "", 1, ["s"]).vocab() == {"s": 0, "a,1": 1}
    file.write_text("a \n \nb\t\n   \n")
    assert text.Vocab.from_file(file).vocab() == {"a": 0, " ": 1, "b": 2}
    for content, words in [
        (b"", "no tokens"),
        (b"a\n\nb", "line 2 is empty"),
        (b"a\na", "more than once"),
        (b"caf\xe9", "UTF-8"),
    ]:
        file.write_bytes(content)
        with pytest.raises(RuntimeError, match=rf"vocab\.txt.*{words}"):
            text.Vocab.from_file(file)


def test_vocab_look_ups():
    assert VOCAB.tokens_to_ids(A(["a", "x"])) == [7, -1]
    assert VOCAB.ids_to_tokens([300, 1]) == ["b", ""]
    assert (VOCAB.tokens_to_ids(["b"]), VOCAB.ids_to_tokens(np.int32(7))) == (300, "a")


def test_vectors(tmp_path):
    file = tmp_path / "words.vec"
    file.write_bytes(b"\xef\xbb\xbf4 2\r\na 1 2 \r\n. . 3 4\r\n\r\na 0 0\r\n7\t5\t6\r\n")
    vectors = text.FastText.from_file(file)
    assert text.ToVectors(vectors)([["a", ". .", "7", "A"]]).tolist() == [[[1, 2], [3, 4], [5, 6], [0, 0]]]
    first = text.GloVe.from_file(file, 1)
    assert text.ToVectors(first, [8, 9], True)(["A", "7"]).tolist() == [[1, 2], [8, 9]]
    with pytest.raises(RuntimeError, match="unk_init has 1"):
        text.ToVectors(first, [8])
    for content in ("a 1 2\nb 1", "a 1 2\nb 1 2 3", "a 1 2\nb 1,5 2"):
        file.write_text(content)
        with pytest.raises(RuntimeError, match=r"words\.vec, line 2"):
            text.Vectors.from_file(file)


def test_character_ngrams(tmp_path):
    (tmp_path / "grams").write_text("2gram-#BEGIN#a 4 0\n2gram-ab 0 4\n1gram-z 9 9\n")
    grams = text.CharNGram.from_plain(text.CharNGram.from_file(tmp_path / "grams").to_plain())
    assert text.ToVectors(grams)(["ab", "cab", "z"]).tolist() == [[2, 2], [0, 4], [0, 0]]


def test_a_repr_follows_the_content():
    table = np.eye(2, dtype="f4")
    for one, other in [
        (VOCAB, text.Vocab.from_dict({"?": 0, "a": 7, "b": 301})),
        (text.Vectors(["a", "b"], table), text.Vectors(["a", "b"], table * 2)),
    ]:
        copies = one.from_plain(json.loads(json.dumps(one.to_plain()))), pickle.loads(pickle.dumps(one))
        assert {*map(repr, copies)} == {repr(one)} != {repr(other)}
