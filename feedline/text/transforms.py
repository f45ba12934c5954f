"""The text transforms, under MindSpore's longer import path."""

from feedline.ops.text.bert import BasicTokenizer, BertTokenizer, WordpieceTokenizer
from feedline.ops.text.chinese import JiebaTokenizer
from feedline.ops.text.hugging_face import HuggingFaceTokenizer
from feedline.ops.text.sentence_piece import SentencePieceTokenizer
from feedline.ops.text.sequences import AddToken, Ngram, SlidingWindow, Truncate, TruncateSequencePair
from feedline.ops.text.splitters import (
    PythonTokenizer,
    RegexTokenizer,
    UnicodeCharTokenizer,
    UnicodeScriptTokenizer,
    WhitespaceTokenizer,
)
from feedline.ops.text.strings import CaseFold, NormalizeUTF8, RegexReplace, ToNumber
from feedline.ops.text.vectors import ToVectors
from feedline.ops.text.vocab import Lookup

__all__ = [
    "AddToken",
    "BasicTokenizer",
    "BertTokenizer",
    "CaseFold",
    "HuggingFaceTokenizer",
    "JiebaTokenizer",
    "Lookup",
    "Ngram",
    "NormalizeUTF8",
    "PythonTokenizer",
    "RegexReplace",
    "RegexTokenizer",
    "SentencePieceTokenizer",
    "SlidingWindow",
    "ToNumber",
    "ToVectors",
    "Truncate",
    "TruncateSequencePair",
    "UnicodeCharTokenizer",
    "UnicodeScriptTokenizer",
    "WhitespaceTokenizer",
    "WordpieceTokenizer",
]
