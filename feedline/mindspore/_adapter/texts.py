"""Text transforms with MindSpore's results, where those of `feedline.text` are Hugging Face's or keep their rank."""

import functools
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from feedline.blocks import columns, values
from feedline.blocks.columns import Column
from feedline.blocks.keys import Rng
from feedline.mindspore._adapter.classes import AdaptedTransform
from feedline.ops.transforms.text import bert
from feedline.ops.transforms.text.chinese import JiebaMode
from feedline.ops.transforms.text.splitters import Span, matches
from feedline.ops.transforms.text.strings import CaseFold, compiled, normalized


class _Otherwise(AdaptedTransform):
    computes_otherwise = True


class _NeverEmpty(_Otherwise):
    """A text without tokens gives one token, "", from 0 to 0."""

    def compute(self, column: Column) -> Any:
        made = super().compute(column)  # type: ignore[misc]
        tokens, *offsets = made if isinstance(made, tuple) else (made,)
        for row in [row for row, found in enumerate(tokens) if not found.size]:
            tokens[row] = values.text([""])
            for places in offsets:
                places[row] = np.zeros(1, np.uint32)
        return made


class _BasicRules(bert.BasicTokenizer):
    """The text is normalised as a whole, and offsets count in the result. Control characters become spaces."""

    @functools.cached_property
    def _fold(self) -> CaseFold:
        return CaseFold()

    @functools.cached_property
    def _control(self) -> Any:
        return compiled(self.name, r"[\p{Cc}\p{Cf}]")

    def _plain(self, part: str) -> str:
        if self.lower_case:
            letters = unicodedata.normalize("NFD", self._fold.convert([part])[0])
            part = "".join(letter for letter in letters if unicodedata.category(letter) != "Mn")
        else:
            part = normalized(self.normalization_form, part)
        return self._control.sub(" ", part)

    def normalised(self, text: str) -> str:
        return "".join(part if index % 2 else self._plain(part) for index, part in enumerate(self._parts(text)))

    def spans(self, text: str) -> Iterator[Span]:
        """The tokens of a text that is normalised already."""
        base = 0
        for index, part in enumerate(self._parts(text)):
            for token, start, end in [(part, 0, len(part))] if index % 2 else matches(self._token, part):
                yield token, base + start, base + end
            base += len(part)


class _Basic(_NeverEmpty):
    @functools.cached_property
    def _rules(self) -> _BasicRules:
        fields: Any = self
        return _BasicRules(
            fields.lower_case, fields.keep_whitespace, fields.normalization_form, fields.preserve_unused_token
        )

    def pieces_of(self, column: Column) -> Iterable[Sequence[str]]:
        return ([self._rules.normalised(text)] for (text,) in super().pieces_of(column))  # type: ignore[misc]

    def spans(self, text: str) -> Iterable[Span]:
        return self._rules.spans(text)

    def tokens(self, text: str) -> Sequence[str]:
        return [span[0] for span in self.spans(text)]


class _Bert(_Basic):
    _wordpiece: bert.WordpieceTokenizer

    def spans(self, text: str) -> Iterable[Span]:
        for word, base, _ in super().spans(text):
            for piece, start, end in self._wordpiece.spans(word):
                yield piece, base + start, base + end

    def tokens(self, text: str) -> Sequence[str]:
        return [piece for word, _, _ in super().spans(text) for piece in self._wordpiece.tokens(word)]


class _Jieba(_NeverEmpty):
    """Without a dictionary, added words have no effect."""

    mode: JiebaMode

    def _add(self, words: dict[str, int | None]) -> Any:
        return super()._add({} if self.mode == JiebaMode.HMM else words)  # type: ignore[misc]


class _SlidingWindow(_Otherwise):
    """A sequence that is too short gives an empty vector."""

    def compute(self, column: Column) -> Column:
        return [row if len(row) else row.reshape(0) for row in super().compute(column)]  # type: ignore[misc]


class _ToVectors(_Otherwise):
    """One token gives a vector, and any other number a matrix, whatever their shape."""

    def compute(self, column: Column) -> Column:
        rows = (row.reshape(-1, row.shape[-1]) for row in columns.rows(super().compute(column)))  # type: ignore[misc]
        return [row[0] if len(row) == 1 else row for row in rows]


class _PythonTokenizer(_Otherwise):
    """An array of strings is split string by string, into as many tokens each. Numbers become their digits."""

    def _as_token(self, token: Any) -> Any:
        return str(token) if isinstance(token, int | float) else token

    def apply(self, value: Any, rng: Rng) -> np.ndarray:
        split = super().apply
        if not isinstance(value, np.ndarray) or not value.ndim:
            return split(value, rng)
        return np.stack([self.apply(row, rng) for row in columns.rows(value)])


_SPLITTERS = ["Regex", "UnicodeChar", "UnicodeScript", "Whitespace", "Wordpiece"]
MIXINS: dict[str, type] = {f"{name}Tokenizer": _NeverEmpty for name in _SPLITTERS} | {
    "BasicTokenizer": _Basic,
    "BertTokenizer": _Bert,
    "JiebaTokenizer": _Jieba,
    "PythonTokenizer": _PythonTokenizer,
    "SlidingWindow": _SlidingWindow,
    "ToVectors": _ToVectors,
}
