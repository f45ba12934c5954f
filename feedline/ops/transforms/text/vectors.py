"""Pre-trained word vectors."""

import base64
import functools
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from feedline.common.checks import Count, PathLike, check, checked
from feedline.common.hashing import short_digest
from feedline.ops.transform import op
from feedline.ops.transforms.text.common import Lazy, PerString, read_lines


def _entries(owner: str, path: PathLike) -> Iterator[tuple[str, np.ndarray]]:
    numbered = enumerate(read_lines(owner, path), 1)
    lines = ((number, line.replace("\t", " ").rstrip(" ").split(" ")) for number, line in numbered if line.strip(" \t"))
    head = list(itertools.islice(lines, 2))
    if not head:
        return
    first = head[0][1]
    width = len(first) - 1
    if width == 1 and first[0].isdecimal() and first[1] == str(len(head[-1][1]) - 1):  # "count width"
        width, head = int(first[1]), head[1:]
    for number, fields in itertools.chain(head, lines):
        token = fields[:-width]  # some tokens of GloVe hold spaces
        try:
            if not token or (len(token) > 1 and token[-1].lstrip("-").replace(".", "", 1).isdecimal()):
                raise ValueError(f"expected a token and {width or 'some'} numbers, got {len(fields)} fields")
            yield " ".join(token), np.array(fields[-width:], np.float32)
        except ValueError as error:
            raise RuntimeError(f"{owner}: {path}, line {number}: {error}.") from None


class Vectors(Lazy):
    """A table of word vectors, for `ToVectors`. Make one with `from_file`.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = (path := pathlib.Path(folder, "words.txt")).write_text("cat 0.5 1\\ndog 2 3\\n")
    ...     ToVectors(Vectors.from_file(path))("dog").tolist()
    [2.0, 3.0]
    """

    def __init__(self, tokens: list[str], table: np.ndarray) -> None:
        self._tokens, self._table = tokens, table

    @classmethod
    @checked
    def from_file(cls, file_path: PathLike, max_vectors: Count | None = None) -> Self:
        """Read lines of a token and its numbers, with spaces between, after an optional line "count width".

        `max_vectors` reads only the first ones; 0 reads all. A repeated token keeps its first vector.
        """
        owner = f"{cls.__name__}.from_file"
        tokens, numbers = [], bytearray()
        for token, vector in itertools.islice(_entries(owner, file_path), max_vectors or None):
            tokens.append(token)
            numbers += vector.data
        if not tokens:
            raise RuntimeError(f"{owner}: {file_path} holds no vectors.")
        return cls(tokens, np.frombuffer(numbers, np.float32).reshape(len(tokens), -1))

    @functools.cached_property
    def _rows(self) -> dict[str, int]:
        return dict(zip(reversed(self._tokens), reversed(range(len(self._tokens)))))

    def _find(self, token: str) -> np.ndarray | None:
        row = self._rows.get(token)
        return None if row is None else self._table[row]

    @functools.cached_property
    def _digest(self) -> str:
        return short_digest(json.dumps(self._tokens).encode(), self._table)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self._tokens)} x {self._table.shape[1]}, {self._digest})"

    def to_plain(self) -> dict[str, Any]:
        """A JSON value that `from_plain` reads. It holds the whole table."""
        table = base64.b64encode(self._table.astype("<f4").tobytes()).decode()
        return {"kind": type(self).__name__, "tokens": self._tokens, "float32": table}

    @classmethod
    def from_plain(cls, value: dict[str, Any]) -> "Vectors":
        kind = {kind.__name__: kind for kind in (GloVe, FastText, CharNGram)}.get(value["kind"], Vectors)
        tokens = check("Vectors", "tokens", value["tokens"], list[str])
        return kind(tokens, np.frombuffer(base64.b64decode(value["float32"]), "<f4").reshape(len(tokens), -1))


class GloVe(Vectors):
    """The vectors of a GloVe text file, whatever its name.

    >>> issubclass(GloVe, Vectors)
    True
    """


class FastText(Vectors):
    """The vectors of a fastText `.vec` file, whatever its name.

    >>> issubclass(FastText, Vectors)
    True
    """


class CharNGram(Vectors):
    """Vectors of character n-grams, with tokens such as `2gram-#BEGIN#a`. A word gets the mean of its 2- to 4-grams.

    >>> issubclass(CharNGram, Vectors)
    True
    """

    def _find(self, token: str) -> np.ndarray | None:
        letters = ["#BEGIN#", *token, "#END#"]
        grams = (f"{n}gram-{''.join(letters[i : i + n])}" for n in (2, 3, 4) for i in range(len(letters) - n + 1))
        rows = [self._rows[gram] for gram in grams if gram in self._rows]
        return self._table[rows].mean(axis=0) if rows else None


@op
class ToVectors(PerString):
    """Replace each token by its float32 vector, along a new last axis. An unknown one gets `unk_init`, or zeros.

    With `lower_case_backup`, an unknown token is first tried again in lower case.

    >>> vectors = Vectors(["cat"], np.array([[1, 2]], np.float32))
    >>> ToVectors(vectors, lower_case_backup=True)(["Cat", "cow"]).tolist()
    [[1.0, 2.0], [0.0, 0.0]]
    """

    vectors: Vectors
    unk_init: Sequence[float] | None = None
    lower_case_backup: bool = False

    @staticmethod
    def example() -> dict[str, Any]:  # type: ignore[override]
        return {"vectors": Vectors(["the", "brown", "fox"], np.eye(3, dtype=np.float32)), "lower_case_backup": True}

    def validate(self) -> None:
        width = self.vectors._table.shape[1]
        self._unknown = np.zeros(width, np.float32) if self.unk_init is None else np.array(self.unk_init, np.float32)
        if len(self._unknown) != width:
            raise RuntimeError(f"{self.name}: unk_init has {len(self._unknown)} values, and the vectors have {width}.")

    def convert(self, strings: list[str]) -> np.ndarray:
        made = np.empty((len(strings), len(self._unknown)), np.float32)
        for index, token in enumerate(strings):
            found = self.vectors._find(token)
            if found is None and self.lower_case_backup:
                found = self.vectors._find(token.lower())
            made[index] = self._unknown if found is None else found
        return made
