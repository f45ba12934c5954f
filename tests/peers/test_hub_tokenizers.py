"""`HuggingFaceTokenizer` against the `tokenizers` package, with real tokenizers from the hub."""

import random
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from text_support import KINDS, TEXTS, library_ids

from feedline import text

NAMES = [
    "openai-community/gpt2",
    "FacebookAI/roberta-base",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "google-t5/t5-small",
    "FacebookAI/xlm-roberta-base",
]


@pytest.fixture(scope="module", params=NAMES)
def differing(request):
    """A function that gives the texts whose ids are not the library's."""
    hub = pytest.importorskip("huggingface_hub")
    try:
        path = Path(hub.hf_hub_download(request.param, "tokenizer.json"))
    except Exception as error:
        pytest.skip(f"the Hugging Face hub cannot be reached: {error!r:.200}")
    encode, theirs = text.HuggingFaceTokenizer(path), library_ids(path.read_text("utf-8"))
    assert encode._encoder.by_word is not None

    def compare(texts):
        (ours,) = encode.apply_block([np.array(texts, object)], None)
        return [line for line, one, other in zip(texts, ours, theirs(texts)) if one.tolist() != other]

    return compare


def test_prose(differing):
    assert differing([*topics.values(), "a<|endoftext|> b </s> [MASK]<extra_id_1> <mask>."]) == []


def test_each_character_between_others(differing):
    rng = random.Random(0)
    codes = [*range(0x3400), *range(0x3400, 0xD800, 37), *range(0xE000, sys.maxunicode, 37)]
    texts = [chr(code).join("".join(rng.choices(KINDS, k=2)) for _ in range(8)) for code in codes]
    assert differing(texts) == []


@settings(max_examples=300)
@given(texts=st.lists(TEXTS, min_size=1, max_size=6))
def test_any_text(differing, texts):
    assert differing(texts) == []
