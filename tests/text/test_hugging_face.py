"""`HuggingFaceTokenizer` and `BertTokenizer` against the `tokenizers` package."""

import json
import re
import string
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from support import firsts, rows, run_script

import feedline as ds
from feedline import text
from feedline.native._words import WordCache

NAMES = ["input_ids", "token_type_ids", "attention_mask"]
LINES = [
    "Hello, World! It's 3.14 (or so)...",
    "Café naïve ÅNGSTRÖM Straße İstanbul ΟΔΟΣ.Α e\u0301 ﬁn",
    "我爱北京，天安门。ひらがな カタカナ 한국어 ＡＢＣ",
    "emoji 😀 ok👍🏽 👨\u200d👩\u200d👧 ❤\ufe0f",
    "[CLS] a[MASK]b [mask] <s> tab\there\r\nzero\u200bwidth\0nul\x1c\x85\xa0end",
    "नमस्ते مرحبا สวัสดี " + "x" * 101,
    "",
    "word " * 300,
]


def reference(content, max_length=None):
    """The library's own encoding of a text or a pair, in either major version."""
    tokenizer = tokenizers.Tokenizer.from_str(content)
    if not hasattr(tokenizer, "compile"):
        tokenizer.enable_truncation(max_length or 10**6)
        return tokenizer.encode
    tokenizer.truncation = tokenizers.Truncation(max_length or 10**6)
    compiled = tokenizer.compile()
    return lambda *texts: compiled.encode(texts if len(texts) == 2 else texts[0])


@pytest.fixture(scope="module")
def bert():
    """The folder of bert-base-uncased's tokenizer files."""
    hub = pytest.importorskip("huggingface_hub")
    try:
        paths = [hub.hf_hub_download("google-bert/bert-base-uncased", name) for name in ("vocab.txt", "tokenizer.json")]
    except Exception as error:
        pytest.skip(f"the Hugging Face hub cannot be reached: {error!r:.200}")
    return Path(paths[0]).parent


def small_bert(**changes):
    """A tokenizer.json with a piece for each letter, and added tokens that hold punctuation."""
    added = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a-b", "ba"]
    pieces = [*added, *"ab,.-_[]中", "##a", "##b", "aa"]
    flags = {"lstrip": False, "rstrip": False}
    spec = {
        "version": "1.0",
        "added_tokens": [
            {"id": n, "content": token, "special": n < 4, "normalized": n >= 4, "single_word": n == 5, **flags}
            for n, token in enumerate(added)
        ],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "lowercase": True,
            "strip_accents": None,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {piece: n for n, piece in enumerate(pieces)},
        },
    }
    return json.dumps(spec | changes)


def encoder(content, *arguments, **options):
    return text.HuggingFaceTokenizer(tokenizers.Tokenizer.from_str(content), *arguments, **options)


def lines(*columns):
    return ds.GeneratorDataset(lambda: zip(*columns), ["a", "b"][: len(columns)])


def test_ids_of_bert_base_uncased(bert):
    theirs = reference((bert / "tokenizer.json").read_text("utf-8"), 32)
    expected = [theirs(line).ids for line in LINES]
    assert expected[0][:5] == [101, 7592, 1010, 2088, 999]
    assert firsts(lines(LINES).map(text.HuggingFaceTokenizer("google-bert/bert-base-uncased", 32))) == expected
    vocab = text.Vocab.from_file(bert / "vocab.txt")
    recipe = [text.BertTokenizer(vocab, lower_case=True), text.Truncate(30), text.AddToken("[CLS]")]
    assert firsts(lines(LINES).map([*recipe, text.AddToken("[SEP]", False), text.Lookup(vocab)])) == expected


def test_bert_on_characters_of_every_script(bert):
    """Only those whose category has held since Unicode 3.2, since the library's tables are not Python's."""
    old = unicodedata.ucd_3_2_0.category
    letters = map(chr, [*range(0x3400), *range(0x3400, sys.maxunicode, 37)])
    stable = [c for c in letters if old(c) == unicodedata.category(c) and old(c) not in ("Cn", "Cs")]
    line = " ".join(f"a{letter}b" for letter in stable)
    expected = reference((bert / "tokenizer.json").read_text("utf-8"))(line).ids
    assert text.HuggingFaceTokenizer(bert)(line).tolist() == expected
    vocab = text.Vocab.from_file(bert / "vocab.txt")
    assert text.Lookup(vocab)(text.BertTokenizer(vocab, lower_case=True)(line)).tolist() == expected[1:-1]


PARTS = st.sampled_from([*"aAb ,.-_[]\t\n\0\u200b\u0301é中", "[SEP]", "a-b", "ba", "aaaaaaaa"])


@pytest.fixture(scope="module")
def small():
    return encoder(small_bert(), 12), reference(small_bert(), 12)


@given(st.lists(st.lists(PARTS, max_size=14).map("".join), min_size=1, max_size=8))
def test_remembered_words_give_the_librarys_ids(small, texts):
    ours, theirs = small
    assert ours._encoder.by_word is not None
    (ids,) = ours.apply_block([np.array(texts, object)], None)
    assert [row.tolist() for row in ids] == [theirs(line).ids for line in texts]


@given(st.lists(st.lists(st.text("ab\0é ,", max_size=40), max_size=5), max_size=8), st.integers(0, 30))
def test_the_word_cache_forgets_safely(calls, room):
    cache = WordCache(",", 6)
    for texts in calls:
        cache.learn(list(cache.read(tuple(texts)).encode()), ord("\n"))
        ids, lengths = cache.write([-1], [-2], room)
        expected = [[-1, *line.replace(" ", "").encode()[:room], -2] for line in texts]
        assert (ids.tolist(), lengths.tolist()) == ([n for row in expected for n in row], list(map(len, expected)))


def test_the_word_cache_refuses_wrong_answers():
    cache = WordCache(string.punctuation, 100)
    assert cache.read(("a b a",)) == "a\nb\n"
    with pytest.raises(ValueError, match="not those of the new words"):
        cache.learn([1, 0], 0)
    with pytest.raises(ValueError, match="no ids yet"):
        cache.write([], [], 9)
    assert cache.read(("b",)) == "b\n"


@pytest.mark.parametrize("splitter", ["BertPreTokenizer", "Whitespace"])
def test_padded_texts_and_pairs(splitter):
    saved = {"strategy": "BatchLongest", "direction": "Left", "pad_id": 1, "pad_type_id": 0, "pad_token": "[UNK]"}
    encode = encoder(small_bert(pre_tokenizer={"type": splitter}, padding=saved), 6, True, NAMES)
    (batch,) = rows(lines(["a", "b b b b b"]).map(encode, "a", NAMES).batch(2))
    assert {name: value.tolist() for name, value in batch.items()} == {
        "input_ids": [[2, 6, 3, 1, 1, 1], [2, 7, 7, 7, 7, 3]],
        "token_type_ids": [[0] * 6] * 2,
        "attention_mask": [[1, 1, 1, 0, 0, 0], [1] * 6],
    }
    assert {value.dtype.name for value in batch.values()} == {"int32"}
    (pair,) = rows(lines(["a"], ["b"]).map(encode, ["a", "b"], NAMES))
    assert [value.tolist() for value in pair.values()] == [[2, 6, 3, 7, 3, 1], [0, 0, 0, 1, 1, 0], [1, 1, 1, 1, 1, 0]]


def test_a_wrapper_as_transformers_has():
    class Fast:
        backend_tokenizer, pad_token = tokenizers.Tokenizer.from_str(small_bert()), "[SEP]"

    assert text.HuggingFaceTokenizer(Fast(), 3, True, add_special_tokens=False)("a").tolist() == [6, 3, 3]


def test_refusals(tmp_path):
    for call, error, words in [
        (lambda: encoder(small_bert(), padding=True), ValueError, "needs max_length"),
        (lambda: encoder(small_bert(), 4, True, pad_token="x"), ValueError, "no token x"),
        (lambda: encoder(small_bert(), outputs=["ids"]), ValueError, "input_ids"),
        (lambda: encoder(small_bert(), 3)("a", "b"), RuntimeError, "no room"),
        (lambda: encoder(small_bert())(1), RuntimeError, "expected strings"),
        (lambda: text.HuggingFaceTokenizer(tmp_path), ValueError, "tokenizer.json"),
        (lambda: text.HuggingFaceTokenizer(len), TypeError, "a name on the hub"),
    ]:
        with pytest.raises(error, match=words):
            call()


def test_the_example(tmp_path):
    source = (Path(__file__).parents[2] / "examples" / "bert.py").read_text()
    (tmp_path / "text.txt").write_text("The quick brown fox jumps over the lazy dog.\n" * 330)
    output = run_script(source, tmp_path, "text.txt").stdout
    batches, tokens, predicted = map(int, re.findall(r"\d+", output))
    assert (batches, tokens) == (10, 320 * 12)
    assert predicted == pytest.approx(320 * 10 * 0.15, rel=0.3)
