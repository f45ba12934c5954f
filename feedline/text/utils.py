"""What the text transforms take as arguments, under MindSpore's longer import path."""

from feedline.ops.text.chinese import JiebaMode
from feedline.ops.text.sentence_piece import (
    SentencePieceModel,
    SentencePieceVocab,
    SPieceTokenizerLoadType,
    SPieceTokenizerOutType,
)
from feedline.ops.text.strings import NormalizeForm, to_bytes, to_str
from feedline.ops.text.vectors import CharNGram, FastText, GloVe, Vectors
from feedline.ops.text.vocab import Vocab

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
