"""Any Hugging Face tokenizer as a transform."""

import dataclasses
import functools
import json
import os
import reprlib
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np

from feedline.blocks.columns import Column
from feedline.common.checks import DISTINCT, NOT_EMPTY, Positive
from feedline.common.hashing import short_digest
from feedline.ops.transform import op
from feedline.ops.transforms.general.columnar import Columnar
from feedline.ops.transforms.text.by_word import SEPARATOR, ByWord, boundaries_of
from feedline.ops.transforms.text.common import Lazy, cut, library, spread, texts
from feedline.ops.transforms.text.engine import Engine

_Output = Literal["input_ids", "token_type_ids", "attention_mask"]
# Each kind of white space between letters: a SentencePiece normalizer has a table of its own, which may drop one.
_PROBE = "a b\tc\nd\re\r\nf  1"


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


class _Encoder:
    """What a process keeps for one tokenizer."""

    def __init__(self, content: str, max_length: int | None, specials: bool, end_token: str | None) -> None:
        self.parse = functools.partial(library("tokenizers").Tokenizer.from_str, content)
        self.max_length, self.specials = max_length, specials
        spec = json.loads(content)
        self.random = bool(spec["model"].get("dropout"))
        self.pad_token = (spec.get("padding") or {}).get("pad_token")
        self.boundaries = boundaries_of(spec)
        tokenizer = self.parse()
        if self.boundaries:
            tokenizer.add_special_tokens([SEPARATOR])
        # Compiling takes up to a second, so this one serves for all but the texts that may hold a `SEPARATOR`.
        self.uncut = Engine(tokenizer)
        self.end: list[int] = []  # what is put after the tokenizer's own ids
        if end_token is not None:
            if (end := self.uncut.token_to_id(end_token)) is None:
                added = [token["content"] for token in spec["added_tokens"]]
                raise ValueError(
                    f"HuggingFaceTokenizer: the tokenizer has no token {end_token!r}. "
                    f"Its added tokens are {reprlib.repr(added)}."
                )
            after = self.frame[1] if self.frame else self.uncut.encode([""], specials).ids
            self.end = [] if after[-1:] == [end] else [end]
        # How many special tokens a text and a pair get. A cut would hide that, or fail.
        self.framing = [len(self.uncut.encode(texts, specials).ids + self.end) for texts in ([""], ("", ""))]

    @functools.cached_property
    def frame(self) -> tuple[list[int], list[int]] | None:
        """The ids that the post-processor puts before and after a text's own. None unless that is plainly all."""
        around = self.uncut.encode([""], self.specials).ids
        inner, framed = self.uncut.ids(_PROBE), self.uncut.encode([_PROBE], self.specials).ids
        places = [at for at in range(len(around) + 1) if framed == around[:at] + inner + around[at:]]
        return (around[: places[0]], around[places[0] :]) if len(places) == 1 else None

    @functools.cached_property
    def plain(self) -> Engine:
        return Engine(self.parse()) if self.boundaries else self.uncut

    @functools.cached_property
    def engine(self) -> Engine:
        return Engine(self.parse(), self.max_length - len(self.end)) if self.max_length else self.plain

    def _whole(self, text: str) -> np.ndarray:
        engine = self.plain if SEPARATOR in text else self.uncut
        return engine.array(engine.encode([text], False))

    @functools.cached_property
    def by_word(self) -> ByWord | None:
        if self.boundaries is None or self.frame is None:
            return None
        expected = self.uncut.encode([_PROBE], self.specials)
        by_word = ByWord(self.uncut, self._whole, self.boundaries, self.frame[0], self.frame[1] + self.end)
        agrees = by_word.encode([_PROBE], None)[0].tolist() == expected.ids + self.end
        return by_word if agrees and not any(expected.type_ids) else None

    def encode(self, given: list[list[str]], typed: bool) -> tuple[np.ndarray, np.ndarray | int, np.ndarray]:
        """All rows' ids end to end, their type ids if `typed`, and the rows' lengths."""
        if self.max_length and self.max_length <= (framing := self.framing[len(given) - 1]):
            raise ValueError(f"max_length is {self.max_length}, which leaves no room beside {framing} special tokens.")
        if len(given) == 1 and self.by_word is not None:
            ids, lengths = self.by_word.encode(given[0], self.max_length)
            return ids, 0, lengths
        found = [self.engine.encode(row, self.specials) for row in zip(*given)]
        lengths = np.array([len(one) for one in found])

        def joined(field: str, end: Any) -> np.ndarray:
            flat = np.concatenate([self.engine.array(one, field) for one in found], dtype=np.int32)
            return np.insert(flat, lengths.cumsum(), end) if self.end else flat

        types = joined("type_ids", [(one.type_ids or [0])[-1] for one in found]) if typed else 0
        return joined("ids", self.end), types, lengths + len(self.end)


_encoder = functools.lru_cache(maxsize=4)(_Encoder)  # a worker is sent the same tokenizer again for each run
os.register_at_fork(after_in_child=_encoder.cache_clear)  # a thread that stayed behind may hold one's lock


@op
class HuggingFaceTokenizer(Lazy, Columnar):
    """Encode a column of strings, or two columns as pairs, with a Hugging Face tokenizer.

    `tokenizer` is a name on the hub, the path of a `tokenizer.json` or of its folder, a `tokenizers.Tokenizer`, or a
    fast tokenizer of `transformers`. Each of `outputs` is an int32 column. Rows are cut at the end to `max_length`,
    special tokens included, and with `padding` filled up to it at the end; the tokenizer's own settings for these play
    no part. `pad_token` is by default the tokenizer's, or else `[PAD]` or `<pad>`. Every row ends with
    `end_token`, such as `<|endoftext|>`, which is added unless the tokenizer puts it there itself.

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
    end_token: str | None = None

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

    def __repr__(self) -> str:
        """Saved states hold this, and those from before there was an `end_token` do not name it."""
        names = [one.name for one in dataclasses.fields(self) if one.name != "end_token" or self.end_token is not None]  # type: ignore[arg-type]
        return f"{type(self).__qualname__}({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    def _pad_token(self, named: str | None) -> str:
        named = named or self._encoder.pad_token
        options = [named] if named else ["[PAD]", "<pad>"]
        for token in options:
            if self._encoder.uncut.token_to_id(token) is not None:
                return token
        raise ValueError(f"{self.name}: the tokenizer has no token {' or '.join(options)}. Name one as pad_token.")

    @functools.cached_property
    def _encoder(self) -> _Encoder:
        return _encoder(self.tokenizer.content, self.max_length, self.add_special_tokens, self.end_token)

    def compute(self, *given: Column) -> tuple[Column, ...]:
        if len(given) not in (1, 2):
            raise ValueError(f"it takes 1 or 2 columns, got {len(given)}.")
        ids, types, lengths = self._encoder.encode(list(map(texts, given)), "token_type_ids" in self.outputs)
        flat: dict[str, Any] = {"input_ids": ids, "token_type_ids": types, "attention_mask": 1}
        if not self.padding:
            made = (ids if name == "input_ids" else np.full(ids.shape, flat[name], np.int32) for name in self.outputs)
            return tuple(cut(column, lengths.tolist()) for column in made)
        used = np.arange(self.max_length or 0) < lengths[:, None]
        pad = self._encoder.uncut.token_to_id(self.pad_token)
        return tuple(spread(flat[name], used, np.int32(pad if name == "input_ids" else 0)) for name in self.outputs)
