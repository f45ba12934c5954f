"""Encoding word by word gives the ids of the `tokenizers` package, for each family of tokenizers that has a rule.

The models here have a token for each character at the start of a word and another within one, so that any cut in a
wrong place shows. tests/peers/test_hub_tokenizers.py has real models.
"""

import base64
import functools
import itertools
import json

import numpy as np
import pytest
import sentencepiece
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from sentencepiece import sentencepiece_model_pb2
from text_support import KINDS, TEXTS, library_ids

from feedline import text
from feedline.native._words import WordCache
from feedline.ops.transforms.text import by_word

BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
BERT = {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True, "lowercase": True}
ALPHABET = [*map(chr, range(0x180)), *"▁中\u0301\u0338\u0600\u2003\u3000٣"]


def in_turn(*splitters):
    return {"type": "Sequence", "pretokenizers": list(splitters)}


def split_by(pattern):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def precompiled(**rules):

    spec = sentencepiece.SentencePieceNormalizer(**rules).serialized_model_proto()
    table = sentencepiece_model_pb2.ModelProto.FromString(spec).normalizer_spec.precompiled_charsmap
    return {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(table).decode()}


def marking():
    pieces = ["[UNK]", *ALPHABET, *(f"##{letter}" for letter in ALPHABET)]
    options = {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    return {"type": "WordPiece", "vocab": dict(zip(pieces, itertools.count())), **options}


def merging():
    """Byte-level BPE, in which the bytes of each kind merge in pairs."""
    letters = [chr(code) for code in [*range(33, 127), *range(161, 173), *range(174, 324)]]
    merges = list(itertools.product("ĠĊčĉas1'.ÃÂ©ł", repeat=2))
    return {"type": "BPE", "vocab": dict(zip([*letters, *map("".join, merges)], itertools.count())), "merges": merges}


def unigram():
    pieces = ["<unk>", *"▁as1'.é", *map("".join, itertools.product("▁as1'.é", repeat=2))]
    return {"type": "Unigram", "unk_id": 0, "vocab": [[piece, -1 - n / 100] for n, piece in enumerate(pieces)]}


def sentence_pieces(model, **rules):
    return precompiled(**rules), in_turn({"type": "WhitespaceSplit"}, METASPACE), model


FAMILIES = {
    "bert": lambda: (BERT | {"strip_accents": None}, {"type": "BertPreTokenizer"}, marking()),
    "gpt2": lambda: (None, split_by(by_word._GPT2), marking()),
    "gpt2 on bytes": lambda: (None, BYTE_LEVEL, merging()),
    "smollm": lambda: (None, in_turn({"type": "Digits", "individual_digits": True}, BYTE_LEVEL), merging()),
    "llama3": lambda: (None, split_by(by_word._LLAMA3), marking()),
    "qwen2": lambda: ({"type": "NFC"}, split_by(by_word._QWEN2), marking()),
    "qwen2 on bytes": lambda: (
        {"type": "NFC"},
        in_turn(split_by(by_word._QWEN2), BYTE_LEVEL | {"use_regex": False}),
        merging(),
    ),
    "t5": lambda: sentence_pieces(unigram(), rule_name="nmt_nfkc"),
}


def tokenizer_of(normalizer, splitter, model, **changes):
    size, flags = len(model["vocab"]), {"special": True, "normalized": False, "single_word": False, "rstrip": False}
    added = [{"id": size + n, "content": word, "lstrip": n == 1, **flags} for n, word in enumerate(["<s>", "<mask>"])]
    framing = {"type": "BertProcessing", "cls": ["<s>", size], "sep": ["<s>", size]}
    spec = {"version": "1.0", "added_tokens": added, "normalizer": normalizer, "pre_tokenizer": splitter}
    return json.dumps(spec | {"model": model, "post_processor": framing} | changes)


@functools.cache
def both(content, max_length=None):
    """Functions from texts to their ids: feedline's and the library's. Then whether the first goes word by word."""
    encode = text.HuggingFaceTokenizer(tokenizers.Tokenizer.from_str(content), max_length)

    def ours(texts):
        return [row.tolist() for row in encode.apply_block([np.array(texts, object)], None)[0]]

    return ours, library_ids(content, max_length), encode._encoder.by_word is not None


@pytest.fixture(scope="module", params=FAMILIES)
def content(request):
    return tokenizer_of(*FAMILIES[request.param]())


def test_every_short_text(content):
    ours, theirs, is_by_word = both(content)
    texts = ["".join(letters) for size in range(5) for letters in itertools.product(KINDS, repeat=size)]
    assert is_by_word
    assert [line for line, one, other in zip(texts, ours(texts), theirs(texts)) if one != other] == []


@given(texts=st.lists(TEXTS, min_size=1, max_size=6), max_length=st.sampled_from([None, 9]))
def test_any_text(content, texts, max_length):
    ours, theirs, _ = both(content, max_length)
    assert ours(texts) == theirs(texts)


def test_tokenizers_that_a_cut_could_change_get_whole_texts(tmp_path):
    (tmp_path / "rules.tsv").write_text("A\t\n")  # drops line feeds
    token = {"id": len(marking()["vocab"]), "content": "é a", "special": False, "normalized": True}
    token |= {"single_word": False, "lstrip": False, "rstrip": False}
    for content in [
        tokenizer_of(None, BYTE_LEVEL | {"add_prefix_space": True}, merging()),
        tokenizer_of(None, BYTE_LEVEL | {"use_regex": False}, merging()),
        tokenizer_of(None, METASPACE, unigram()),
        tokenizer_of(*sentence_pieces(unigram(), rule_tsv=str(tmp_path / "rules.tsv"))),
        tokenizer_of(*FAMILIES["qwen2"](), added_tokens=[token], post_processor=None),
        tokenizer_of(*FAMILIES["bert"](), added_tokens=[token], post_processor=None),
    ]:
        ours, theirs, is_by_word = both(content)
        texts = ["a\na.  s 1", "e\u0301 a"]
        assert not is_by_word
        assert ours(texts) == theirs(texts)


def cache_of_spaced_words(most_words):
    kinds = bytes(byte == ord(" ") for byte in range(256))
    return WordCache(kinds, bytes(context >> 4 & 15 for context in range(4096)), most_words)


@given(st.lists(st.lists(st.text("abé  ", max_size=700), max_size=5), max_size=8), st.integers(0, 1500))
def test_the_word_cache_forgets_safely(calls, room):
    cache = cache_of_spaced_words(6)
    for texts in calls:
        cache.learn(np.frombuffer(cache.read(tuple(texts)).encode(), np.uint8), 0)
        ids, lengths = cache.write([-1], [-2], room)
        expected = [[-1, *line.encode()[:room], -2] for line in texts]
        assert (ids.tolist(), lengths.tolist()) == ([n for row in expected for n in row], list(map(len, expected)))


def test_the_word_cache_refuses_wrong_answers():
    cache = cache_of_spaced_words(100)
    assert cache.read(("a b b",)) == "a\0 b\0"
    with pytest.raises(ValueError, match="not those of the new words"):
        cache.learn(np.array([1, 0]), 0)
    with pytest.raises(ValueError, match="no ids yet"):
        cache.write([], [], 9)
    assert cache.read((" b",)) == " b\0"
