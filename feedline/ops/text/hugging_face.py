"""Any Hugging Face tokenizer as a transform."""

import array
import functools
import json
import os
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np

from feedline.ops.checks import DISTINCT, NOT_EMPTY, Positive
from feedline.ops.columns import Column
from feedline.ops.general.columnar import Columnar
from feedline.ops.text.common import Lazy, Memo, cut, digest, library, texts
from feedline.ops.text.engine import Engine
from feedline.ops.transform import op

_Output = Literal["input_ids", "token_type_ids", "attention_mask"]
_ID = 4  # bytes


class TokenizerFile:
    """The text of a `tokenizer.json`. It travels with the pipeline, so that no worker needs the file or the hub."""

    def __init__(self, content: str) -> None:
        self.content = content

    @classmethod
    def of(cls, owner: str, given: Any) -> "TokenizerFile":
        if isinstance(given, TokenizerFile):
            return given
        if isinstance(given, str | os.PathLike):
            given = _load(owner, given)
        backend = getattr(given, "backend_tokenizer", given)
        if not hasattr(backend, "to_str"):
            raise TypeError(
                f"{owner}: tokenizer must be a name on the hub, a path, a tokenizers.Tokenizer (not compiled) or a "
                f"fast tokenizer of transformers, got {type(given).__name__}."
            )
        return cls(backend.to_str())

    def __repr__(self) -> str:
        return f"TokenizerFile({digest(self.content.encode())})"

    def to_plain(self) -> str:
        return self.content

    @classmethod
    def from_plain(cls, value: str) -> Self:
        return cls(value)


def _load(owner: str, given: str | os.PathLike[str]) -> Any:
    kind, name = library("tokenizers").Tokenizer, os.fspath(given)
    local = not isinstance(given, str) or os.path.exists(name) or name.endswith(".json") or name[:1] in "./"
    try:
        if not local:
            return kind.from_pretrained(name)
        with open(os.path.join(name, "tokenizer.json") if os.path.isdir(name) else name, encoding="utf-8-sig") as file:
            return kind.from_str(file.read())
    except Exception as error:  # the library raises plain Exception
        raise ValueError(f"{owner}: cannot load {name}{'' if local else ' from the hub'}: {error}") from error


def _packed(ids: list[int]) -> bytes:
    return array.array("i", ids).tobytes()


class _Encoder:
    """Encodes rows to the bytes of their int32 ids, which are quick to join and to cut."""

    def __init__(self, content: str, max_length: int | None, specials: bool) -> None:
        self.parse = functools.partial(library("tokenizers").Tokenizer.from_str, content)
        self.whole, self.max_length, self.specials = Engine(self.parse()), max_length, specials
        spec = json.loads(content)
        self.random = bool(spec["model"].get("dropout"))
        self.pad_token = (spec.get("padding") or {}).get("pad_token")
        self.frame = self._frame() if _ends_tokens_at_spaces(spec) else None
        ids = self.whole.ids
        self.words = Memo(lambda word: _packed(ids(word)))

    @functools.cached_property
    def cutting(self) -> Engine:
        return Engine(self.parse(), self.max_length) if self.max_length else self.whole

    def added(self, count: int) -> int:
        """How many special tokens `count` texts get."""
        return len(self.whole.encode(("",) * count, self.specials).ids)

    def _frame(self) -> tuple[bytes, bytes] | None:
        """The special tokens before and after a single text, if that is all that the post-processor does."""
        inner, framed = self.whole.ids("a"), self.whole.encode(["a"], self.specials)
        if len(inner) != 1 or framed.ids.count(inner[0]) != 1 or any(framed.type_ids):
            return None
        at = framed.ids.index(inner[0])
        return _packed(framed.ids[:at]), _packed(framed.ids[at + 1 :])

    def encode(self, given: list[list[str]], typed: bool) -> tuple[list[bytes], list[bytes] | None]:
        """Each row's ids, and its type ids if they are wanted and may be other than 0."""
        if self.max_length and self.max_length <= (added := self.added(len(given))):
            raise ValueError(f"max_length is {self.max_length}, which leaves no room beside {added} special tokens.")
        if self.frame is None or len(given) == 2:
            found = [self.cutting.encode(row, self.specials) for row in zip(*given)]
            return [_packed(one.ids) for one in found], [_packed(one.type_ids) for one in found] if typed else None
        (before, after), word, join = self.frame, self.words.__getitem__, b"".join
        room = self.max_length and self.max_length * _ID - len(before) - len(after)
        return [before + join(map(word, text.split(" ")))[:room] + after for text in given[0]], None


def _ends_tokens_at_spaces(spec: dict[str, Any]) -> bool:
    """Whether a text's ids are those of its words, each encoded alone. So it is for BERT and its relatives."""
    kinds = [(spec.get(part) or {}).get("type") for part in ("normalizer", "piece_normalizer", "pre_tokenizer")]
    plain = all(re.fullmatch("[!-~]+", token["content"]) for token in spec["added_tokens"])
    return plain and kinds == ["BertNormalizer", None, "BertPreTokenizer"]


_encoder = functools.lru_cache(maxsize=4)(_Encoder)  # a worker is sent the same tokenizer again for each run


@op
class HuggingFaceTokenizer(Lazy, Columnar):
    """Encode a column of strings, or two columns as pairs, with a Hugging Face tokenizer.

    `tokenizer` is a name on the hub, the path of a `tokenizer.json` or of its folder, a `tokenizers.Tokenizer`, or a
    fast tokenizer of `transformers`. Each of `outputs` is an int32 column. Rows are cut at the end to `max_length`,
    special tokens included, and with `padding` filled up to it at the end; the tokenizer's own settings for these play
    no part. `pad_token` is by default the tokenizer's, or else `[PAD]` or `<pad>`.

    >>> from tokenizers import Tokenizer, models, pre_tokenizers
    >>> words = Tokenizer(models.WordPiece({"[PAD]": 0, "[UNK]": 1, "to": 2, "be": 3}, unk_token="[UNK]"))
    >>> words.pre_tokenizer = pre_tokenizers.Whitespace()
    >>> encode = HuggingFaceTokenizer(words, max_length=4, padding=True, outputs=["input_ids", "attention_mask"])
    >>> [part.tolist() for part in encode("to be")]
    [[2, 3, 0, 0], [1, 1, 0, 0]]
    """

    tokenizer: TokenizerFile | Any
    max_length: Positive | None = None
    padding: bool = False
    outputs: Annotated[Sequence[_Output], NOT_EMPTY, DISTINCT] = ("input_ids",)
    add_special_tokens: bool = True
    pad_token: str | None = None

    reads = 0
    keeps_columns = False
    sample = "text"
    cost = 3e-5

    @staticmethod
    def example() -> dict[str, Any]:  # type: ignore[override]
        package = library("tokenizers")
        words = package.Tokenizer(package.models.WordPiece({"[UNK]": 0, "the": 1, "fox": 2}, unk_token="[UNK]"))
        words.pre_tokenizer = package.pre_tokenizers.Whitespace()
        return {"tokenizer": words, "max_length": 3, "outputs": ["input_ids", "attention_mask"]}

    def validate(self) -> None:
        given, self.outputs = self.tokenizer, tuple(self.outputs)
        if self.padding and self.max_length is None:
            raise ValueError(f"{self.name}: padding needs max_length. To pad to a batch's longest, use padded_batch.")
        if self.pad_token is not None and not self.padding:
            raise ValueError(f"{self.name}: pad_token needs padding=True.")
        self.tokenizer = TokenizerFile.of(self.name, given)
        if self._encoder.random:
            raise ValueError(f"{self.name}: the tokenizer has BPE dropout, whose draws cannot be seeded. Turn it off.")
        if self.padding:
            self.pad_token = self._pad_token(self.pad_token or getattr(given, "pad_token", None))

    def _pad_token(self, named: str | None) -> str:
        named = named or self._encoder.pad_token
        options = [named] if named else ["[PAD]", "<pad>"]
        for token in options:
            if self._encoder.whole.token_to_id(token) is not None:
                return token
        raise ValueError(f"{self.name}: the tokenizer has no token {' or '.join(options)}. Name one as pad_token.")

    @functools.cached_property
    def _encoder(self) -> _Encoder:
        return _encoder(self.tokenizer.content, self.max_length, self.add_special_tokens)

    def compute(self, *given: Column) -> tuple[Column, ...]:
        if len(given) not in (1, 2):
            raise ValueError(f"it takes 1 or 2 columns, got {len(given)}.")
        ids, types = self._encoder.encode(list(map(texts, given)), "token_type_ids" in self.outputs)
        lengths = np.fromiter(map(len, ids), np.int64, len(ids)) // _ID
        filled = np.arange(self.max_length or 0) < lengths[:, None] if self.padding else None

        def column(rows: list[bytes] | None, blank: int = 0, value: int = 0) -> Column:
            """Without `rows`, each token gets `value`."""
            if filled is None:
                flat = np.full(lengths.sum(), value, np.int32) if rows is None else _unpacked(rows)
                return cut(flat, lengths.tolist())
            if rows is None:
                return np.multiply(filled, value, dtype=np.int32)
            made = np.full(filled.shape, blank, np.int32)
            made[filled] = _unpacked(rows)
            return made

        pad = self._encoder.whole.token_to_id(self.pad_token) if self.padding else 0
        recipes = {"input_ids": (ids, pad, 0), "token_type_ids": (types, 0, 0), "attention_mask": (None, 0, 1)}
        return tuple(column(*recipes[name]) for name in self.outputs)


def _unpacked(rows: list[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(rows), np.int32)
