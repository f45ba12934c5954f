"""`HuggingFaceTokenizer` and `BertTokenizer` against the `tokenizers` package."""

import gzip
import json
import re
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from support import firsts, rows, run_script
from text_support import library_encoder

import feedline as ds
from feedline import text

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
    theirs = library_encoder((bert / "tokenizer.json").read_text("utf-8"), 32)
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
    expected = library_encoder((bert / "tokenizer.json").read_text("utf-8"))(line).ids
    assert text.HuggingFaceTokenizer(bert)(line).tolist() == expected
    vocab = text.Vocab.from_file(bert / "vocab.txt")
    assert text.Lookup(vocab)(text.BertTokenizer(vocab, lower_case=True)(line)).tolist() == expected[1:-1]


PARTS = st.sampled_from([*"aAb ,.-_[]\t\n\0\u200b\u0301é中", "[SEP]", "a-b", "ba", "aaaaaaaa"])


@pytest.fixture(scope="module")
def small():
    return encoder(small_bert(), 12), library_encoder(small_bert(), 12)


@given(st.lists(st.lists(PARTS, max_size=14).map("".join), min_size=1, max_size=8))
def test_remembered_words_give_the_librarys_ids(small, texts):
    ours, theirs = small
    assert ours._encoder.by_word is not None
    (ids,) = ours.apply_block([np.array(texts, object)], None)
    assert [row.tolist() for row in ids] == [theirs(line).ids for line in texts]


@pytest.mark.parametrize("splitter", ["BertPreTokenizer", "Whitespace"])
def test_the_end_token(splitter):
    content = small_bert(pre_tokenizer={"type": splitter})
    texts = lines(["a b", "", "b b b b b"], ["b"] * 3)
    bare = encoder(content, add_special_tokens=False, end_token=".")
    assert firsts(texts.map(bare, "a")) == [[6, 7, 9], [9], [7, 7, 7, 7, 7, 9]]
    cut = encoder(content, 5, True, end_token=".")
    assert firsts(texts.map(cut, "a")) == [[2, 6, 7, 3, 9], [2, 3, 9, 0, 0], [2, 7, 7, 3, 9]]
    assert encoder(content, end_token="[SEP]")("a").tolist() == [2, 6, 3]
    assert encoder(content, end_token="[CLS]")("a").tolist() == [2, 6, 3, 2]
    pair = encoder(content, outputs=NAMES, end_token=".")("a", "b")
    assert [part.tolist() for part in pair] == [[2, 6, 3, 7, 3, 9], [0, 0, 0, 1, 1, 1], [1] * 6]
    assert "end_token" not in repr(encoder(content))  # as in saved states
    assert "end_token='.'" in repr(cut)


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
        (lambda: encoder(small_bert(), 3, end_token=".")("a"), RuntimeError, "no room"),
        (lambda: encoder(small_bert(), end_token="</s>"), ValueError, r"no token '</s>'.*\[SEP\]"),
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


def test_the_example_of_packing(tmp_path):
    source = (Path(__file__).parents[2] / "examples" / "pack_corpus.py").read_text()
    documents = ["a " * count + "b" for count in range(30)]
    (tmp_path / "tokenizer.json").write_text(small_bert(), "utf-8")
    with gzip.open(tmp_path / "text.jsonl.gz", "wt") as file:
        file.writelines(json.dumps({"text": document}) + "\n" for document in documents)
    options = ["--tokenizer=tokenizer.json", "--end-token=[SEP]", "--length=16", "--shortest=8"]
    run_script(source, tmp_path, "out/train.parquet", "text.jsonl.gz", *options)
    table = pq.read_table(tmp_path / "out")
    ids, segments = (np.array(table[name].to_pylist()) for name in ("input_ids", "segment_ids"))
    found = np.split(used := ids[segments > 0], np.flatnonzero(used == 3) + 1)[:-1]
    assert ids.shape[1] == 16
    assert sorted((one.tolist() for one in found), key=len) == [[2, *[6] * count, 7, 3] for count in range(5, 30)]
