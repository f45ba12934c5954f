"""Any Hugging Face tokenizer as a transform."""

import functools
import itertools
import json
import os
import re
import string
import threading
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np

from feedline.blocks.columns import Column
from feedline.common.checks import DISTINCT, NOT_EMPTY, Positive
from feedline.common.hashing import short_digest
from feedline.native import _words
from feedline.ops.transform import op
from feedline.ops.transforms.general.columnar import Columnar
from feedline.ops.transforms.text.common import MOST_WORDS, Lazy, cut, library, spread, texts
from feedline.ops.transforms.text.engine import Engine

_Output = Literal["input_ids", "token_type_ids", "attention_mask"]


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
        return f"TokenizerFile({short_digest(self.content.encode())})"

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


class _ByWord:
    """Encodes single texts for BERT and its relatives, where no token spans a space or ASCII punctuation.

    The library is asked only about the words that have not come up lately, which in most text is one in twenty.
    """

    def __init__(self, tokenizer: Any, added: str, before: list[int], after: list[int]) -> None:
        tokenizer.add_special_tokens(["\n"])
        self.engine, self.before, self.after = Engine(tokenizer), before, after
        # An added token may hold punctuation, and "_" counts as a letter beside one.
        self.cache = _words.WordCache("".join(set(string.punctuation) - set(added + "_")), MOST_WORDS)
        self.lock = threading.Lock()

    def encode(self, given: list[str], max_length: int | None) -> tuple[np.ndarray, np.ndarray]:
        with self.lock:
            self.cache.learn(self.engine.ids(self.cache.read(tuple(given))), self.engine.token_to_id("\n"))
            return self.cache.write(self.before, self.after, (max_length or 2**62) - len(self.before + self.after))


class _Encoder:
    """What a process keeps for one tokenizer."""

    def __init__(self, content: str, max_length: int | None, specials: bool) -> None:
        self.parse = functools.partial(library("tokenizers").Tokenizer.from_str, content)
        self.engine, self.max_length, self.specials = Engine(self.parse(), max_length), max_length, specials
        spec = json.loads(content)
        self.random = bool(spec["model"].get("dropout"))
        self.pad_token = (spec.get("padding") or {}).get("pad_token")
        self.kinds = [
            (spec.get(part) or {}).get("type") for part in ("normalizer", "piece_normalizer", "pre_tokenizer")
        ]
        self.added = "".join(token["content"] for token in spec["added_tokens"])
        # How many special tokens a text and a pair get. A cut would hide that, or fail.
        uncut = Engine(self.parse()) if max_length else self.engine
        self.framing = [len(uncut.encode(texts, specials).ids) for texts in ([""], ("", ""))]

    @functools.cached_property
    def by_word(self) -> _ByWord | None:
        if self.kinds != ["BertNormalizer", None, "BertPreTokenizer"] or not re.fullmatch("[!-~]*", self.added):
            return None
        inner, framed = self.engine.ids("a"), self.engine.encode(["a"], self.specials)
        if len(inner) != 1 or framed.ids.count(inner[0]) != 1 or any(framed.type_ids):
            return None  # the post-processor does more than put tokens before and after a text
        at = framed.ids.index(inner[0])
        return _ByWord(self.parse(), self.added, framed.ids[:at], framed.ids[at + 1 :])

    def encode(self, given: list[list[str]], typed: bool) -> tuple[np.ndarray, np.ndarray | int, np.ndarray]:
        """All rows' ids end to end, their type ids if `typed`, and the rows' lengths."""
        if self.max_length and self.max_length <= (framing := self.framing[len(given) - 1]):
            raise ValueError(f"max_length is {self.max_length}, which leaves no room beside {framing} special tokens.")
        if len(given) == 1 and self.by_word is not None:
            ids, lengths = self.by_word.encode(given[0], self.max_length)
            return ids, 0, lengths
        found = [self.engine.encode(row, self.specials) for row in zip(*given)]
        types = _joined(one.type_ids for one in found) if typed else 0
        return _joined(one.ids for one in found), types, np.array([len(one) for one in found])


def _joined(rows: Iterable[list[int]]) -> np.ndarray:
    return np.fromiter(itertools.chain.from_iterable(rows), np.int32)


_encoder = functools.lru_cache(maxsize=4)(_Encoder)  # a worker is sent the same tokenizer again for each run
os.register_at_fork(after_in_child=_encoder.cache_clear)  # a thread that stayed behind may hold one's lock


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
            if self._encoder.engine.token_to_id(token) is not None:
                return token
        raise ValueError(f"{self.name}: the tokenizer has no token {' or '.join(options)}. Name one as pad_token.")

    @functools.cached_property
    def _encoder(self) -> _Encoder:
        return _encoder(self.tokenizer.content, self.max_length, self.add_special_tokens)

    def compute(self, *given: Column) -> tuple[Column, ...]:
        if len(given) not in (1, 2):
            raise ValueError(f"it takes 1 or 2 columns, got {len(given)}.")
        ids, types, lengths = self._encoder.encode(list(map(texts, given)), "token_type_ids" in self.outputs)
        flat: dict[str, Any] = {"input_ids": ids, "token_type_ids": types, "attention_mask": 1}
        if not self.padding:
            return tuple(cut(np.full(ids.shape, flat[name], np.int32), lengths.tolist()) for name in self.outputs)
        used = np.arange(self.max_length or 0) < lengths[:, None]
        pad = self._encoder.engine.token_to_id(self.pad_token)
        return tuple(spread(flat[name], used, np.int32(pad if name == "input_ids" else 0)) for name in self.outputs)
