"""BERT's tokenizer and its two halves."""

import functools
import itertools
import re
import string
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any

from feedline.blocks import columns, values
from feedline.blocks.columns import Column
from feedline.common.checks import between
from feedline.ops.transform import op
from feedline.ops.transforms.text.common import Memo, library, require_strings
from feedline.ops.transforms.text.engine import Engine
from feedline.ops.transforms.text.splitters import SPACES, Span, Tokenizer, end_to_end
from feedline.ops.transforms.text.strings import NormalizeForm, compiled, normalized
from feedline.ops.transforms.text.vocab import Vocab, example_vocab

_Bytes = Annotated[int, between(0, 2**32 - 1)]
_RESERVED = re.compile(r"(\[(?:CLS|SEP|UNK|PAD|MASK|unused[0-9]+)\])")
_HAN = (
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002b81f\U0002b920-\U0002ceaf"
    "\U0002f800-\U0002fa1f"
)
_ALONE = rf"\p{{P}}{re.escape(string.punctuation)}{_HAN}"


def _plain(letter: str, lower_case: bool) -> str:
    """A character as BERT sees it."""
    if letter == "\ufffd" or (unicodedata.category(letter) in ("Cc", "Cf", "Co") and letter not in "\t\n\r"):
        return ""
    if not lower_case:
        return letter
    return "".join(part.lower() for part in unicodedata.normalize("NFD", letter) if unicodedata.category(part) != "Mn")


@op
class BasicTokenizer(Tokenizer):
    """BERT's first step: drop control characters, split at white space, and set punctuation and Han characters apart.

    The text is first brought into `normalization_form`. `lower_case` also strips accents. `preserve_unused_token`
    keeps `[CLS]`, `[SEP]`, `[UNK]`, `[PAD]`, `[MASK]` and `[unused7]` whole. `with_offsets` adds each token's start
    and end in the original string, in UTF-8 bytes.

    >>> BasicTokenizer(lower_case=True)("Café,北京[SEP]").tolist()
    ['cafe', ',', '北', '京', '[SEP]']
    """

    lower_case: bool = False
    keep_whitespace: bool = False
    normalization_form: NormalizeForm = NormalizeForm.NONE
    preserve_unused_token: bool = True
    with_offsets: bool = False

    @functools.cached_property
    def _token(self) -> Any:
        return compiled(self.name, f"[^{SPACES}{_ALONE}]+|[{_ALONE}]" + f"|[{SPACES}]+" * self.keep_whitespace)

    @functools.cached_property
    def _cluster(self) -> Any:
        return compiled(self.name, r"\X")

    @functools.cached_property
    def _forms(self) -> Memo:
        form, lower_case = self.normalization_form, self.lower_case
        return Memo(lambda unit: "".join(_plain(letter, lower_case) for letter in normalized(form, unit)))

    @functools.cached_property
    def _known(self) -> Memo:
        return Memo(lambda word: tuple(self.split(word)))

    def _parts(self, text: str) -> list[str]:
        """Plain text and reserved tokens in turn."""
        return _RESERVED.split(text) if self.preserve_unused_token and "[" in text else [text]

    def _units(self, text: str) -> Sequence[str]:
        """What is normalised as one: a character, or where forms may join or reorder them, a cluster."""
        return self._cluster.findall(text) if self.normalization_form else text

    def split(self, text: str) -> list[str]:
        found = []
        for index, part in enumerate(self._parts(text)):
            if index % 2:
                found.append(part)
            else:
                found += self._token.findall("".join(map(self._forms.__getitem__, self._units(part))))
        return found

    def traced(self, text: str) -> Iterator[tuple[str, list[Span]]]:
        """Each token of `split`, with the span that each of its characters comes from."""
        for index, (part, base, _) in enumerate(end_to_end(self._parts(text))):
            units = [(unit, base + start, base + end) for unit, start, end in end_to_end(self._units(part))]
            if index % 2:
                yield part, units
                continue
            letters = [(letter, start, end) for unit, start, end in units for letter in self._forms[unit]]
            for match in self._token.finditer("".join([letter[0] for letter in letters])):
                yield match[0], letters[match.start() : match.end()]

    def spans(self, text: str) -> Iterable[Span]:
        return ((token, letters[0][1], letters[-1][2]) for token, letters in self.traced(text))

    def tokens(self, text: str) -> Sequence[str]:
        return _by_word(self._known, text, self.keep_whitespace)


def _by_word(known: Memo, text: str, keep_whitespace: bool) -> Sequence[str]:
    """A space ends every token, so the words between spaces can be tokenized one by one, and remembered."""
    if keep_whitespace:
        return known.function(text)
    return list(itertools.chain.from_iterable(map(known.__getitem__, text.split(" "))))


@op
class WordpieceTokenizer(Tokenizer):
    """Split a word, or each word of a vector, into the longest pieces that `vocab` has, from the left.

    A word that cannot be split, or has more than `max_bytes_per_token` bytes, becomes `unknown_token`, or stays as it
    is if that is "". `with_offsets` adds each piece's start and end in its word, in UTF-8 bytes.

    >>> WordpieceTokenizer(Vocab.from_list(["play", "##ing"]))(["playing", "chess"]).tolist()
    ['play', '##ing', '[UNK]']
    """

    vocab: Vocab
    suffix_indicator: str = "##"
    max_bytes_per_token: _Bytes = 100
    unknown_token: str = "[UNK]"
    with_offsets: bool = False

    sample = "tokens"

    @staticmethod
    def example() -> dict[str, Any]:  # type: ignore[override]
        return {"vocab": example_vocab(), "with_offsets": True}

    @functools.cached_property
    def _model(self) -> tuple[Engine, list[str]]:
        """The library's WordPiece, and its pieces by id. Id 0 is an unknown word, under a name that no piece has."""
        package = library("tokenizers")
        pieces = [piece for piece in self.vocab._ids if piece]
        pieces.insert(0, next(name for n in itertools.count(1) if (name := f"\0{n}\0") not in self.vocab._ids))
        model = package.models.WordPiece(
            dict(zip(pieces, itertools.count())),
            unk_token=pieces[0],
            continuing_subword_prefix=self.suffix_indicator,
            max_input_chars_per_word=self.max_bytes_per_token + 1,
        )
        return Engine(package.Tokenizer(model)), pieces

    @functools.cached_property
    def _known(self) -> Memo:
        return Memo(self.split)

    def _pieces(self, word: str) -> list[str] | None:
        if len(word.encode()) > self.max_bytes_per_token:
            return None
        if word in self.vocab._ids:
            return [word] if word else []
        engine, pieces = self._model
        ids = engine.ids(word)
        return None if 0 in ids else [pieces[number] for number in ids]

    def split(self, word: str) -> list[str]:
        pieces = self._pieces(word)
        return [self.unknown_token or word] if pieces is None else pieces

    def pieces_of(self, column: Column) -> Iterable[Sequence[str]]:
        for row in columns.rows(column):
            require_strings(row)
            if row.ndim > 1:
                raise ValueError(f"expected a word or a vector of words, got {values.describe(row)}.")
            yield row.ravel().tolist()

    def spans(self, text: str) -> Iterator[Span]:
        pieces, start = self._pieces(text), 0
        if pieces is None:
            yield self.unknown_token or text, 0, len(text)
        for piece in pieces or ():
            yield piece, start, (start := start + len(piece) - (len(self.suffix_indicator) if start else 0))

    def tokens(self, text: str) -> Sequence[str]:
        return self._known[text]


@op
class BertTokenizer(Tokenizer):
    """`BasicTokenizer`, then `WordpieceTokenizer`, with their arguments. The tokens are those of Hugging Face's BERT.

    `with_offsets` adds each token's start and end in the original string, in UTF-8 bytes.

    >>> BertTokenizer(Vocab.from_list(["cafe", "##s", "!"]), lower_case=True)("Cafés!").tolist()
    ['cafe', '##s', '!']
    """

    vocab: Vocab
    suffix_indicator: str = "##"
    max_bytes_per_token: _Bytes = 100
    unknown_token: str = "[UNK]"
    lower_case: bool = False
    keep_whitespace: bool = False
    normalization_form: NormalizeForm = NormalizeForm.NONE
    preserve_unused_token: bool = True
    with_offsets: bool = False

    cost = 3e-5

    @staticmethod
    def example() -> dict[str, Any]:  # type: ignore[override]
        return {"vocab": example_vocab(), "lower_case": True}

    def validate(self) -> None:
        super().validate()
        self._basic = BasicTokenizer(
            self.lower_case, self.keep_whitespace, self.normalization_form, self.preserve_unused_token
        )
        self._wordpiece = WordpieceTokenizer(
            self.vocab, self.suffix_indicator, self.max_bytes_per_token, self.unknown_token
        )

    @functools.cached_property
    def _known(self) -> Memo:
        words, pieces = self._basic.split, self._wordpiece.split
        return Memo(lambda text: tuple([piece for word in words(text) for piece in pieces(word)]))

    def spans(self, text: str) -> Iterable[Span]:
        for word, letters in self._basic.traced(text):
            for piece, start, end in self._wordpiece.spans(word):
                yield piece, letters[start][1], letters[end - 1][2]

    def tokens(self, text: str) -> Sequence[str]:
        return _by_word(self._known, text, self.keep_whitespace)
