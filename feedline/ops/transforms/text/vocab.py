"""The mapping between tokens and ids."""

import collections
import functools
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any, Self

import numpy as np

from feedline.blocks import values
from feedline.common.checks import INT32_MAX, Count, Names, PathLike, Positive, Rule, between, checked
from feedline.common.hashing import short_digest
from feedline.ops.transform import op
from feedline.ops.transforms.general.columnar import numeric_name
from feedline.ops.transforms.text.common import Lazy, PerString, read_lines

Specials = Annotated[list[str] | None, Rule(lambda tokens: len(set(tokens)) == len(tokens), "not repeat a token")]
FrequencyRange = Annotated[
    tuple[Count | None, ...] | None,
    Rule(lambda pair: len(pair) == 2, "have 2 items"),
    Rule(lambda pair: None in pair or pair[0] <= pair[1], "be given as (smallest, largest)"),
]


def strings_of(owner: str, dataset: Any, columns: Names | None) -> Iterator[list[str]]:
    """The strings of each value in one epoch of a dataset."""
    if not hasattr(dataset, "create_tuple_iterator"):
        raise TypeError(f"{owner}: dataset must be a Dataset, got {type(dataset).__name__}.")
    if dataset.get_repeat_count() == -1:
        raise RuntimeError(f"{owner}: the dataset repeats without end.")
    names = [columns] if isinstance(columns, str) else columns or dataset.get_col_names()
    with dataset.create_tuple_iterator(names, num_epochs=1, output_numpy=True) as rows:
        for row in rows:
            for name, value in zip(names, row):
                if not isinstance(value, np.ndarray) or (value.size and value.dtype.kind != "U"):
                    raise RuntimeError(f'{owner}: column "{name}" holds {values.describe(value)}, not strings.')
                yield value.ravel().tolist()


class Vocab(Lazy):
    """Tokens and their ids. Make one with `from_list`, `from_dict`, `from_file` or `from_dataset`.

    >>> vocab = Vocab.from_list(["to", "be"], special_tokens=["<unk>"])
    >>> vocab.tokens_to_ids(["be", "not"]), vocab.ids_to_tokens(0)
    ([2, -1], '<unk>')
    """

    def __init__(self) -> None:
        self._ids: dict[str, int] = {}

    @classmethod
    @checked
    def from_dict(cls, word_dict: dict[str, Annotated[int, between(0, INT32_MAX)]]) -> Self:
        """Tokens with the given ids."""
        vocab = cls()
        vocab._ids = word_dict
        return vocab

    @classmethod
    def _numbered(cls, owner: str, words: Iterable[str], specials: Specials, first: bool, error: type) -> Self:
        tokens = [*(specials or ()), *words] if first else [*words, *(specials or ())]
        vocab = cls()
        vocab._ids = dict(zip(tokens, itertools.count()))
        if len(vocab._ids) < len(tokens):
            twice = collections.Counter(tokens).most_common(1)[0][0]
            where = (
                "among both the tokens and the special tokens" if twice in (specials or ()) else "there more than once"
            )
            raise error(f"{owner}: {twice!r} is {where}.")
        return vocab

    @classmethod
    @checked
    def from_list(cls, word_list: list[str], special_tokens: Specials = None, special_first: bool = True) -> Self:
        """Tokens numbered from 0 in the given order, with the special tokens before or after them."""
        return cls._numbered("Vocab.from_list", word_list, special_tokens, special_first, ValueError)

    @classmethod
    @checked
    def from_file(
        cls,
        file_path: PathLike,
        delimiter: str = "",
        vocab_size: Positive | None = None,
        special_tokens: Specials = None,
        special_first: bool = True,
    ) -> Self:
        """A token per line of a UTF-8 file, up to any character of `delimiter`, from the first `vocab_size` lines."""
        lines = itertools.islice(read_lines("Vocab.from_file", file_path), vocab_size)
        words = [line if len(line) == 1 else line.rstrip(" \t") for line in lines]  # a lone space is a token
        while words and not words[-1]:
            words.pop()
        owner = f"Vocab.from_file: {file_path}"
        if not words:
            raise RuntimeError(f"{owner} holds no tokens.")
        if "" in words:
            raise RuntimeError(
                f"{owner}: line {words.index('') + 1} is empty, so the ids after it are in doubt. "
                "Delete the line, or put a token on it."
            )
        if delimiter:
            head = re.compile(f".[^{re.escape(delimiter)}]*").findall
            words = [head(line)[0] for line in words]
        return cls._numbered(owner, words, special_tokens, special_first, RuntimeError)

    @classmethod
    @checked
    def from_dataset(
        cls,
        dataset: Any,
        columns: Names | None = None,
        freq_range: FrequencyRange = None,
        top_k: Positive | None = None,
        special_tokens: Specials = None,
        special_first: bool = True,
    ) -> Self:
        """The strings of some columns, by default all: the most frequent first, and ties in code point order.

        `freq_range` keeps those seen at least and at most so often, and then `top_k` keeps the first of them.
        """
        owner = "Vocab.from_dataset"
        counts = collections.Counter(itertools.chain.from_iterable(strings_of(owner, dataset, columns)))
        least, most = freq_range or (None, None)
        kept = [word for word, count in counts.items() if count >= (least or 0) and (most is None or count <= most)]
        kept.sort(key=lambda word: (-counts[word], word))
        return cls._numbered(owner, kept[:top_k], special_tokens, special_first, RuntimeError)

    def vocab(self) -> dict[str, int]:
        """Each token's id."""
        return dict(self._ids)

    @checked
    def tokens_to_ids(self, tokens: str | np.ndarray | Sequence[str]) -> int | list[int]:
        """The id of each token, or -1. One token, even in a list, gives a bare id."""
        if isinstance(tokens, np.ndarray):
            return self.tokens_to_ids(tokens.ravel().tolist())
        ids = [self._ids.get(token, -1) for token in ([tokens] if isinstance(tokens, str) else tokens)]
        return ids[0] if len(ids) == 1 else ids

    @checked
    def ids_to_tokens(self, ids: Count | np.ndarray | Sequence[Count]) -> str | list[str]:
        """The token of each id, or "". One id, even in a list, gives a bare token."""
        if isinstance(ids, np.ndarray):
            return self.ids_to_tokens(ids.ravel().tolist())
        tokens = [self._tokens.get(number, "") for number in ([ids] if isinstance(ids, int) else ids)]
        return tokens[0] if len(tokens) == 1 else tokens

    @functools.cached_property
    def _tokens(self) -> dict[int, str]:
        return {number: token for token, number in self._ids.items()}

    @functools.cached_property
    def _digest(self) -> str:
        return short_digest(json.dumps(self._ids, sort_keys=True).encode())

    def __repr__(self) -> str:
        return f"Vocab({len(self._ids)} tokens, {self._digest})"

    def to_plain(self) -> dict[str, int]:
        """A JSON value that `from_plain` reads."""
        return self.vocab()

    @classmethod
    def from_plain(cls, value: dict[str, int]) -> Self:
        return cls.from_dict(value)


def example_vocab() -> Vocab:
    return Vocab.from_list(["[UNK]", "the", "quick", "fox", "jump", "##s", "cafe", "4", "##2"])


@op
class Lookup(PerString):
    """Replace each token by its id. One that `vocab` lacks gets the id of `unknown_token`, or else is an error.

    >>> Lookup(Vocab.from_list(["<unk>", "to", "be"]), "<unk>")(["to", "see"]).tolist()
    [1, 0]
    """

    vocab: Vocab
    unknown_token: str | None = None
    data_type: Any = "int32"

    @staticmethod
    def example() -> dict[str, Any]:  # type: ignore[override]
        return {"vocab": example_vocab(), "unknown_token": "[UNK]"}

    def validate(self) -> None:
        self.data_type = numeric_name(self.name, self.data_type)
        if self.unknown_token is not None and self.unknown_token not in self.vocab._ids:
            raise RuntimeError(f"{self.name}: the unknown_token {self.unknown_token!r} is not in the vocabulary.")

    def convert(self, strings: list[str]) -> np.ndarray:
        known = self.vocab._ids
        unknown = -1 if self.unknown_token is None else known[self.unknown_token]
        ids = np.fromiter(map(known.get, strings, itertools.repeat(unknown)), np.int32, len(strings))
        if ids.size and ids.min() < 0:
            raise ValueError(f"{strings[ids.argmin()]!r} is not in the vocabulary. Give an unknown_token.")
        cast = ids.astype(self.data_type, copy=False)
        if cast is not ids and (changed := cast != ids).any():
            raise ValueError(f"{self.data_type} cannot hold the id {ids[changed][0]}.")
        return cast
