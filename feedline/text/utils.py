"""What the text transforms take as arguments, under MindSpore's longer import path."""

from feedline.ops.transforms.text.chinese import JiebaMode
from feedline.ops.transforms.text.sentence_piece import (
    SentencePieceModel,
    SentencePieceVocab,
    SPieceTokenizerLoadType,
    SPieceTokenizerOutType,
)
from feedline.ops.transforms.text.strings import NormalizeForm, to_bytes, to_str
from feedline.ops.transforms.text.vectors import CharNGram, FastText, GloVe, Vectors
from feedline.ops.transforms.text.vocab import Vocab

__all__ = [
    "CharNGram",
    "FastText",
    "GloVe",
    "JiebaMode",
    "NormalizeForm",
    "SPieceTokenizerLoadType",
    "SPieceTokenizerOutType",
    "SentencePieceModel",
    "SentencePieceVocab",
    "Vectors",
    "Vocab",
    "to_bytes",
    "to_str",
]
