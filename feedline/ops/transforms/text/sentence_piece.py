"""SentencePiece models: training one, and tokenizing with it."""

import base64
import enum
import functools
import io
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np

from feedline.blocks.columns import Column
from feedline.common.checks import NOT_EMPTY, Name, PathLike, Positive, between, checked
from feedline.common.hashing import short_digest
from feedline.ops.transform import op
from feedline.ops.transforms.general.columnar import Columnar
from feedline.ops.transforms.text.common import Lazy, library, read_lines, string_vector, texts
from feedline.ops.transforms.text.vocab import strings_of

Coverage = Annotated[float, between(0.98, 1, RuntimeError)]


class SentencePieceModel(enum.IntEnum):
    """How a `SentencePieceVocab` finds its pieces."""

    UNIGRAM = 0
    BPE = 1
    CHAR = 2
    WORD = 3


class SPieceTokenizerOutType(enum.IntEnum):
    """Whether `SentencePieceTokenizer` gives pieces or their ids."""

    STRING = 0
    INT = 1


class SPieceTokenizerLoadType(enum.IntEnum):
    """Where a SentencePiece model comes from. `SentencePieceTokenizer` tells by its argument's type."""

    FILE = 0
    MODEL = 1


class SentencePieceVocab:
    """A trained SentencePiece model. Make one with `from_file` or `from_dataset`.

    `params` are further options of `sentencepiece`'s trainer, such as `{"pad_id": 3}`.

    >>> import feedline
    >>> lines = feedline.NumpySlicesDataset({"text": ["to be", "or not to be"]}, shuffle=False)
    >>> vocab = SentencePieceVocab.from_dataset(lines, ["text"], 7, 1.0, SentencePieceModel.WORD, {})
    >>> SentencePieceTokenizer(vocab, SPieceTokenizerOutType.STRING)("not to").tolist()
    ['▁not', '▁to']
    """

    def __init__(self, model: bytes = b"") -> None:
        self._model = model

    @classmethod
    def _trained(
        cls, lines: Iterable[str], size: int, coverage: float, kind: SentencePieceModel, params: dict[str, Any]
    ) -> Self:
        failures = []

        def sentences() -> Iterator[str]:
            try:
                yield from lines
            except Exception as error:  # the trainer would hide it behind one of its own
                failures.append(error)

        model = io.BytesIO()
        params = {name: value for name, value in params.items() if name != "model_prefix"}  # no file is written
        options = {"vocab_size": size, "character_coverage": coverage, "model_type": kind.name.lower()}
        train = library("sentencepiece").SentencePieceTrainer.train
        try:
            train(sentence_iterator=sentences(), model_writer=model, **{**options, "minloglevel": 2, **params})
        except (OSError, RuntimeError, ValueError) as error:
            failures.append(RuntimeError(f"SentencePieceVocab: training failed: {error}"))
        if failures:
            raise failures[0]
        return cls(model.getvalue())

    @classmethod
    @checked
    def from_file(
        cls,
        file_path: Annotated[list[PathLike], NOT_EMPTY],
        vocab_size: Positive,
        character_coverage: Coverage,
        model_type: SentencePieceModel,
        params: dict[str, Any],
    ) -> Self:
        """Train on the lines of some UTF-8 files."""
        lines = (line for path in file_path for line in read_lines("SentencePieceVocab.from_file", path))
        return cls._trained(lines, vocab_size, character_coverage, model_type, params)

    @classmethod
    @checked
    def from_dataset(
        cls,
        dataset: Any,
        col_names: list[Name],
        vocab_size: Positive,
        character_coverage: Coverage,
        model_type: SentencePieceModel,
        params: dict[str, Any],
    ) -> Self:
        """Train on the strings of some columns."""
        lines = itertools.chain.from_iterable(strings_of("SentencePieceVocab.from_dataset", dataset, col_names))
        return cls._trained(lines, vocab_size, character_coverage, model_type, params)

    @classmethod
    def save_model(cls, vocab: "SentencePieceVocab", path: PathLike, filename: str) -> None:
        """Write the model to the file `filename` in the folder `path`."""
        if not isinstance(vocab, SentencePieceVocab):
            raise TypeError(f"save_model: vocab must be SentencePieceVocab, got {type(vocab).__name__}.")
        Path(path, filename).write_bytes(vocab._model)

    def __repr__(self) -> str:
        return f"SentencePieceVocab({short_digest(self._model)})"

    def to_plain(self) -> str:
        """A JSON value that `from_plain` reads."""
        return base64.b64encode(self._model).decode()

    @classmethod
    def from_plain(cls, value: str) -> Self:
        return cls(base64.b64decode(value))


@op
class SentencePieceTokenizer(Lazy, Columnar):
    """Split a string into SentencePiece's pieces, or their int32 ids. `mode` is a model, or the path of its file.

    >>> import feedline
    >>> lines = feedline.NumpySlicesDataset({"text": ["abba"]})
    >>> vocab = lines.build_sentencepiece_vocab(["text"], 6, 1.0, SentencePieceModel.CHAR, {})
    >>> SentencePieceTokenizer(vocab, SPieceTokenizerOutType.STRING)("ab").tolist()
    ['▁', 'a', 'b']
    """

    mode: PathLike | SentencePieceVocab
    out_type: SPieceTokenizerOutType

    sample = "text"
    cost = 1e-4

    @staticmethod
    def example() -> dict[str, Any]:  # type: ignore[override]
        rule = {"normalization_rule_name": "identity"}
        vocab = SentencePieceVocab._trained(["the quick fox"], 15, 1.0, SentencePieceModel.CHAR, rule)
        return {"mode": vocab, "out_type": SPieceTokenizerOutType.INT}

    def validate(self) -> None:
        try:
            given = self.mode
            self._model = given._model if isinstance(given, SentencePieceVocab) else Path(given).read_bytes()
            self._processor.encode("")
        except (OSError, RuntimeError, ValueError) as error:
            raise RuntimeError(f"{self.name}: cannot load {self.mode} as a SentencePiece model: {error}") from None

    @functools.cached_property
    def _processor(self) -> Any:
        return library("sentencepiece").SentencePieceProcessor(model_proto=self._model, num_threads=1)

    def compute(self, column: Column) -> Column:
        if self.out_type == SPieceTokenizerOutType.INT:
            return [np.array(self._processor.encode(text), np.int32) for text in texts(column)]
        return [string_vector(self._processor.encode(text, out_type=str)) for text in texts(column)]
