"""Tokenizers that cut a string at patterns, and the base of all tokenizers with offsets."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from feedline.blocks import values
from feedline.blocks.columns import Column
from feedline.blocks.keys import Rng
from feedline.ops.transform import Transform, function_name, op
from feedline.ops.transforms.general.columnar import Columnar
from feedline.ops.transforms.text.common import Lazy, library, string_vector, texts
from feedline.ops.transforms.text.strings import compiled

Span = tuple[str, int, int]  # a token, and where it starts and ends in its text, in characters

# Unicode's White_Space, for a character class. Python's \s has four more characters.
SPACES = "\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
_WORD = re.compile(f"[^{SPACES}]+")


def in_bytes(text: str, spans: Iterable[Span]) -> list[Span]:
    """The spans with offsets in the text's UTF-8 bytes."""
    if text.isascii():
        return list(spans)
    at = list(itertools.accumulate((len(letter.encode(errors="surrogatepass")) for letter in text), initial=0))
    return [(token, at[start], at[end]) for token, start, end in spans]


def matches(pattern: Any, text: str) -> Iterator[Span]:
    return ((match[0], *match.span()) for match in pattern.finditer(text))


def end_to_end(tokens: Iterable[str]) -> Iterator[Span]:
    """The spans of tokens that together are the text."""
    start = 0
    for token in tokens:
        yield token, start, (start := start + len(token))


class Tokenizer(Lazy, Columnar):
    """Turns a string into a vector of tokens. `with_offsets` adds two columns: their first and past-the-end bytes."""

    with_offsets: bool

    sample = "text"
    cost = 2e-5

    def validate(self) -> None:
        self.keeps_columns = not self.with_offsets  # type: ignore[misc]

    def spans(self, text: str) -> Iterable[Span]:
        raise NotImplementedError

    def tokens(self, text: str) -> Sequence[str]:
        """The tokens of `spans`. Override it where there is a quicker way."""
        return [span[0] for span in self.spans(text)]

    def pieces_of(self, column: Column) -> Iterable[Sequence[str]]:
        """For each row, the strings to tokenize."""
        return zip(texts(column))

    def compute(self, column: Column) -> Column | tuple[Column, ...]:
        rows = self.pieces_of(column)
        if not self.with_offsets:
            chain = itertools.chain.from_iterable
            return [string_vector(self.tokens(r[0]) if len(r) == 1 else [*chain(map(self.tokens, r))]) for r in rows]
        made = []
        for row in rows:
            spans = [span for text in row for span in in_bytes(text, self.spans(text))]
            tokens, starts, ends = zip(*spans) if spans else ((), (), ())
            made.append((string_vector(tokens), np.array(starts, np.uint32), np.array(ends, np.uint32)))
        return tuple(map(list, zip(*made)))


@op
class WhitespaceTokenizer(Tokenizer):
    """Split a string at Unicode white space. `with_offsets` adds each token's start and end, in UTF-8 bytes.

    >>> [part.tolist() for part in WhitespaceTokenizer(with_offsets=True)("café  noir")]
    [['café', 'noir'], [0, 7], [5, 11]]
    """

    with_offsets: bool = False

    cost = 1e-5

    def spans(self, text: str) -> Iterable[Span]:
        return matches(_WORD, text)

    def tokens(self, text: str) -> Sequence[str]:
        return text.split() if text.isprintable() else _WORD.findall(text)


@op
class UnicodeCharTokenizer(Tokenizer):
    """Split a string into its code points. `with_offsets` adds each one's start and end, in UTF-8 bytes.

    >>> UnicodeCharTokenizer()("北京!").tolist()
    ['北', '京', '!']
    """

    with_offsets: bool = False

    cost = 1e-5
    example: ClassVar[dict[str, Any]] = {"with_offsets": True}

    def spans(self, text: str) -> Iterable[Span]:
        return end_to_end(text)

    def tokens(self, text: str) -> Sequence[str]:
        return text


@functools.cache
def _script_runs(keep_whitespace: bool) -> Any:
    # `regex` has no public list of the scripts that it knows.
    scripts = library("regex._regex").get_properties()["SCRIPT"][1]
    names = {number: name for name, number in scripts.items()}
    runs = [rf"[\p{{Script={names[number]}}}--[{SPACES}]]+" for number in sorted(names)]
    return compiled("UnicodeScriptTokenizer", "|".join([f"[{SPACES}]+"] * keep_whitespace + runs))


@op
class UnicodeScriptTokenizer(Tokenizer):
    """Split a string at white space and wherever the Unicode script changes. Digits and punctuation are one script.

    `with_offsets` adds each token's start and end, in UTF-8 bytes.

    >>> UnicodeScriptTokenizer()("Hi北京, 42").tolist()
    ['Hi', '北京', ',', '42']
    """

    keep_whitespace: bool = False
    with_offsets: bool = False

    cost = 1e-4

    def spans(self, text: str) -> Iterable[Span]:
        return matches(_script_runs(self.keep_whitespace), text)


@op
class RegexTokenizer(Tokenizer):
    r"""Split a string at the matches of `delim_pattern`. Those that `keep_delim_pattern` matches whole are tokens too.

    `with_offsets` adds each token's start and end, in UTF-8 bytes.

    >>> RegexTokenizer(r"\s+|\p{P}", r"\p{P}")("Yes, no").tolist()
    ['Yes', ',', 'no']
    """

    delim_pattern: str
    keep_delim_pattern: str = ""
    with_offsets: bool = False

    cost = 5e-5
    example: ClassVar[dict[str, Any]] = {"delim_pattern": r"\s+|u", "keep_delim_pattern": "u"}

    def validate(self) -> None:
        super().validate()
        self._delimiter = compiled(self.name, self.delim_pattern)
        self._kept = compiled(self.name, self.keep_delim_pattern)

    def spans(self, text: str) -> Iterable[Span]:
        done = 0
        for delimiter, start, end in itertools.chain(matches(self._delimiter, text), [("", len(text), len(text))]):
            if start > done:
                yield text[done:start], done, start
            if delimiter and self._kept.fullmatch(delimiter):
                yield delimiter, start, end
            done = end


@op
class PythonTokenizer(Transform):
    """Split a string with a function that takes a `str` and returns a list of them. Bytes are decoded as UTF-8.

    >>> PythonTokenizer(str.split)("to be").tolist()
    ['to', 'be']
    """

    tokenizer: Callable[[str], Iterable[str]]

    sample = "text"
    example: ClassVar[dict[str, Any]] = {"tokenizer": str.split}

    @property
    def user_code(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"{self.name}({function_name(self.tokenizer)})"

    def _as_token(self, token: Any) -> Any:
        return token

    def apply(self, value: Any, rng: Rng) -> np.ndarray:
        text = value.tolist() if isinstance(value, np.ndarray) else value
        if not isinstance(text, str | bytes):
            raise ValueError(f"expected one string per row, got {values.describe(value)}.")
        result = self.tokenizer(text.decode() if isinstance(text, bytes) else text)
        tokens = [None] if isinstance(result, str) or not isinstance(result, Iterable) else result
        tokens = list(map(self._as_token, tokens))
        if not all(isinstance(token, str) for token in tokens):
            raise TypeError(f"the tokenizer must return a list of strings, got {result!r:.80}.")
        return string_vector(list(map(str, tokens)))
