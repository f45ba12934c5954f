"""Encoding a text word by word, so that a Hugging Face tokenizer is asked only about words that it has not had lately.

The ids are the library's as long as a text is cut only where the tokenizer would cut it too, and where neither side's
tokens depend on the other. Each family of tokenizers has a rule for such places. A rule is a regular expression over
three letters, the kinds of the bytes before, at and after the start of a word:

    s  a space     a  an ASCII letter    p  other ASCII punctuation
    t  a tab       d  an ASCII digit     w  part of a character beyond ASCII that is surely no white space
    n  CR or LF    q  an apostrophe      u  any other byte, and the end of the text

So "as." begins a word at a space that follows a letter. A rule may miss places: that only makes the words longer.
"""

import itertools
import re
import string
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from feedline.native import _words
from feedline.ops.transforms.text.common import cut
from feedline.ops.transforms.text.engine import Engine

_KINDS = "stnadqpwu"
_WIDE_SPACES = "\x85\xa0\u1680\u180e\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
SEPARATOR = "\0"  # between the new words
_MOST_WORDS = 450_000  # with those of one more block, they still fit in a table of 16 MiB

# The regular expressions by which byte-level tokenizers split a text: GPT-2's, and that of Llama 3 and Qwen 2.
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
_QWEN2 = _LLAMA3.replace("{1,3}", "")

# Where letters, digits or punctuation end, but not after an apostrophe, as in "it's"; and where white space begins.
_GPT2_RUNS = "a[dqp].|d[aqp].|p[ad].|[adqpw][stn]."
# Here punctuation goes with the letters after it and with line ends, and only a space or a tab goes with a word.
_LLAMA3_RULE = "a[stndqp].|d[stnaqp].|[qpw][st].|n[adqpw].|.[st][adqpw]"
# SentencePiece's normalizer works on graphemes, so the characters on both sides of the white space must be ASCII.
_METASPACE_RULE = "[adqp][stn][stnadqp]|[stn]s[adqp]"

_BERT = ("BertNormalizer", "BertPreTokenizer")
# By what a tokenizer does before its model, as `_steps` names it. Versions 0.x and 1.x of the library may differ.
_RULES = {
    _BERT: "[^stn][stn].|.[stn][^stn]|[^stn][qp].|[qp]..",
    # The last of a run of white space goes with what follows, unless that is a digit and has been split off.
    (_GPT2,): f"{_GPT2_RUNS}|.[stn][adqpw]",
    ("single digits", _GPT2): f"{_GPT2_RUNS}|.[stn][aqp]|.d.|d..",
    (_LLAMA3,): _LLAMA3_RULE,
    ("NFC", _QWEN2): _LLAMA3_RULE,
    ("Precompiled", "WhitespaceSplit", "Metaspace"): _METASPACE_RULE,
}


def _steps(part: dict[str, Any] | None) -> Iterator[str]:
    """Names for what a part of a tokenizer.json does to a text. One with unusual settings gets a name of no rule."""
    match part:
        case None | {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}:
            pass
        case {"type": "Sequence", "pretokenizers": inner} | {"type": "Sequence", "normalizers": inner}:
            yield from itertools.chain.from_iterable(map(_steps, inner))
        case {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}:
            yield _GPT2
        case {"type": "Split", "pattern": {"Regex": {"pattern": str(pattern)} | str(pattern)}}:
            yield pattern if part.get("behavior", "Isolated") == "Isolated" and not part.get("invert") else "Split"
        case {"type": "Digits", "individual_digits": True}:
            yield "single digits"
        case {"type": "Metaspace", "replacement": "▁", "prepend": "always", "whitespace_match": "any_unicode"}:
            yield "WhitespaceSplit"
        case {"type": "Split", "pattern": {"String": "▁"}, "behavior": "MergedWithNext", "invert": False}:
            yield "Metaspace"
        case {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}:
            yield "Metaspace"
        case {"type": "BertNormalizer" | "BertPreTokenizer" | "NFC" | "Precompiled" | "WhitespaceSplit" as kind}:
            yield kind
        case _:
            yield "unknown"


class Boundaries(NamedTuple):
    """Where one tokenizer's texts may be cut."""

    rule: str
    letters: str  # punctuation that counts as letters
    whole: list[str]  # a text that holds one of these is not cut at all


def boundaries_of(spec: dict[str, Any]) -> Boundaries | None:
    """Those of a parsed tokenizer.json, or None if it is of no known family."""
    parts = (spec.get(part) for part in ("normalizer", "piece_normalizer", "pre_tokenizer"))
    steps = tuple(itertools.chain.from_iterable(map(_steps, parts)))
    added = [token["content"] for token in spec["added_tokens"]]
    if steps not in _RULES:
        return None
    if steps == _BERT:  # no cut falls within an added token, and "_" counts as a letter beside one
        letters = "".join(added) + "_"
        return Boundaries(_RULES[steps], letters, [SEPARATOR]) if re.fullmatch("[!-~]*", letters) else None
    if spec.get("normalizer") and any(token["normalized"] for token in spec["added_tokens"]):
        return None  # such a token may appear only once the text is normalized
    return Boundaries(_RULES[steps], "", [SEPARATOR, *added])


def _tables(boundaries: Boundaries) -> tuple[bytes, bytes]:
    """The kind of each byte and the verdict on each three kinds, as `WordCache` takes them."""
    members = {"s": " ", "t": "\t", "n": "\r\n", "p": string.punctuation, "q": "'", "d": string.digits}
    members |= {"a": string.ascii_letters + boundaries.letters, "u": _WIDE_SPACES}
    kinds = bytearray([_KINDS.index("u")] * 128 + [_KINDS.index("w")] * 128)
    for kind, characters in members.items():
        for byte in characters.encode():
            kinds[byte] = _KINDS.index(kind)
    contexts = map("".join, itertools.product(_KINDS.ljust(16, "u"), repeat=3))
    return bytes(kinds), bytes(map(bool, map(re.compile(boundaries.rule).fullmatch, contexts)))


class ByWord:
    """Encodes single texts, and puts the ids `before` and `after` around each.

    `engine` has `SEPARATOR` as an added token. `whole` gives the ids of a text that must not be cut.
    """

    def __init__(
        self,
        engine: Engine,
        whole: Callable[[str], np.ndarray],
        boundaries: Boundaries,
        before: list[int],
        after: list[int],
    ) -> None:
        self._engine, self._whole, self._before, self._after = engine, whole, before, after
        self._separator = self._engine.token_to_id(SEPARATOR)
        self._cache = _words.WordCache(*_tables(boundaries), _MOST_WORDS)
        self._lock = threading.Lock()
        # Looking for one character is many times as quick as a regular expression, so that comes first.
        self._searches = [
            (first, re.compile("|".join(map(re.escape, tokens))).search)
            for first, tokens in itertools.groupby(sorted(boundaries.whole), lambda token: token[:1])
        ]

    def encode(self, given: list[str], max_length: int | None) -> tuple[np.ndarray, np.ndarray]:
        """All texts' ids end to end, and the number of each's."""
        room = (max_length or 2**62) - len(self._before + self._after)
        whole = {
            row for first, search in self._searches for row, text in enumerate(given) if first in text and search(text)
        }
        texts = tuple("" if row in whole else text for row, text in enumerate(given)) if whole else tuple(given)
        with self._lock:
            new = self._engine.encode([self._cache.read(texts)], False)
            self._cache.learn(self._engine.array(new), self._separator)
            ids, lengths = self._cache.write(self._before, self._after, room)
        if not whole:
            return ids, lengths
        rows = cut(ids, lengths.tolist())
        for row in whole:
            inner = self._whole(given[row])[:room]
            rows[row] = np.concatenate([self._before, inner, self._after], dtype=np.int32, casting="unsafe")
        return np.concatenate(rows), np.array(list(map(len, rows)))
