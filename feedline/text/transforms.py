"""The text transforms, under MindSpore's longer import path."""

from feedline.ops.transforms.text.bert import BasicTokenizer, BertTokenizer, WordpieceTokenizer
from feedline.ops.transforms.text.chinese import JiebaTokenizer
from feedline.ops.transforms.text.hugging_face import HuggingFaceTokenizer
from feedline.ops.transforms.text.sentence_piece import SentencePieceTokenizer
from feedline.ops.transforms.text.sequences import AddToken, Ngram, SlidingWindow, Truncate, TruncateSequencePair
from feedline.ops.transforms.text.splitters import (
    PythonTokenizer,
    RegexTokenizer,
    UnicodeCharTokenizer,
    UnicodeScriptTokenizer,
    WhitespaceTokenizer,
)
from feedline.ops.transforms.text.strings import CaseFold, FilterWikipediaXML, NormalizeUTF8, RegexReplace, ToNumber
from feedline.ops.transforms.text.vectors import ToVectors
from feedline.ops.transforms.text.vocab import Lookup

__all__ = [
    "AddToken",
    "BasicTokenizer",
    "BertTokenizer",
    "CaseFold",
    "FilterWikipediaXML",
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
