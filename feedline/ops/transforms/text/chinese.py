"""Chinese word segmentation with `jieba`, on dictionaries and models in cppjieba's formats."""

import copy
import dataclasses
import enum
import functools
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar, Self

from feedline.common.checks import Count, Name, PathLike, checked
from feedline.ops.transform import op
from feedline.ops.transforms.text.common import library, read_lines
from feedline.ops.transforms.text.splitters import Span, Tokenizer, end_to_end

_OWNER = "JiebaTokenizer"
_STATES = "BEMS"  # begin, end, middle and single, in the order of a model file
_CLAUSE = re.compile("[^ \t\n，。]+|.", re.DOTALL)
# The decoder's time grows with the square of a run's length, so a run is cut where no sentence would still go on.
_RUN = re.compile(r"[a-zA-Z][a-zA-Z0-9]*|[0-9][0-9.]*|[^\x00-\x7f]{1,1000}|.", re.DOTALL)

_Model = tuple[dict[str, float], dict[str, dict[str, float]], dict[str, dict[str, float]]]


class JiebaMode(enum.IntEnum):
    """How `JiebaTokenizer` finds words: by the dictionary (`MP`), by the hidden Markov model (`HMM`), or by both."""

    MIX = 0
    MP = 1
    HMM = 2


def _read_model(path: PathLike) -> _Model:
    """The start, transition and emission log probabilities."""
    lines = [line for line in read_lines(_OWNER, path, ValueError) if line.strip() and not line.startswith("#")]
    try:
        if len(lines) != 9:
            raise ValueError(f"expected 9 lines of numbers, got {len(lines)}")
        start, *moves = (dict(zip(_STATES, map(float, line.split()), strict=True)) for line in lines[:5])
        pairs = ([item.rpartition(":") for item in line.rstrip().split(",")] for line in lines[5:])
        emissions = [{letter: float(chance) for letter, _, chance in items} for items in pairs]
    except ValueError as error:
        raise ValueError(f"{_OWNER}: {path} is no hidden Markov model in cppjieba's format: {error}.") from None
    return start, dict(zip(_STATES, moves)), dict(zip(_STATES, emissions))


def _read_dictionary(path: PathLike) -> bytes:
    """The lines "word frequency", as `jieba` reads them."""
    entries = []
    for number, line in enumerate(read_lines(_OWNER, path, ValueError), 1):
        fields = line.split()
        if fields and not (len(fields) > 1 and fields[1].isdecimal()):
            raise ValueError(f"{_OWNER}: {path}, line {number}: expected a word and its frequency, got {line!r:.60}.")
        if fields:
            entries.append(f"{fields[0]} {fields[1]}\n")
    if not entries:
        raise ValueError(f"{_OWNER}: {path} holds no words.")
    return "".join(entries).encode()


@functools.lru_cache(maxsize=1)
def _segmenter(dictionary: bytes | None) -> Any:
    """Set up by hand, since `initialize` would load a marshalled cache from the shared temporary folder."""
    jieba = library("jieba")
    made = jieba.Tokenizer()
    content = dictionary or Path(jieba.__file__).with_name("dict.txt").read_bytes()
    made.FREQ, made.total = made.gen_pfdict(io.BytesIO(content))
    made.initialized = True
    return made


@op
class JiebaTokenizer(Tokenizer):
    """Split Chinese text into words. `with_offsets` adds each one's start and end, in UTF-8 bytes.

    `hmm_path` and `mp_path` are cppjieba's model and dictionary; None stands for the one that comes with `jieba`.
    `words` are those of `add_word` and `add_dict`.

    >>> JiebaTokenizer(None, None, JiebaMode.HMM)("我们在北京").tolist()
    ['我们', '在', '北京']
    """

    hmm_path: PathLike | None
    mp_path: PathLike | None
    mode: JiebaMode = JiebaMode.MIX
    with_offsets: bool = False
    words: dict[Name, Count | None] = dataclasses.field(default_factory=dict, kw_only=True)

    cost = 3e-4
    example: ClassVar[dict[str, Any]] = {"hmm_path": None, "mp_path": None, "mode": JiebaMode.HMM}

    def validate(self) -> None:
        super().validate()
        self._model = None if self.hmm_path is None else _read_model(self.hmm_path)
        self._dictionary = None if self.mp_path is None else _read_dictionary(self.mp_path)
        self._add({})

    def _add(self, words: dict[str, int | None]) -> Self:
        self.words = self.words | words
        if self.words and self.mode == JiebaMode.HMM:
            raise ValueError(f"{self.name}: JiebaMode.HMM uses no dictionary, so words cannot be added.")
        vars(self).pop("_segmenter", None)
        return self

    @checked
    def add_word(self, word: Name, freq: Count | None = None) -> Self:
        """Add a word to the dictionary. Without `freq`, it is made just frequent enough to be kept whole."""
        return self._add({word: freq})

    @checked
    def add_dict(self, user_dict: PathLike | dict[Name, Count]) -> Self:
        """Add words with their frequencies, or those of a file with lines "word [frequency [tag]]"."""
        if isinstance(user_dict, dict):
            return self._add(dict(user_dict))
        entries = filter(None, (line.split() for line in read_lines(self.name, user_dict, ValueError)))
        return self._add({word: int(rest[0]) if rest and rest[0].isdecimal() else None for word, *rest in entries})

    @functools.cached_property
    def _segmenter(self) -> Any:
        made = _segmenter(self._dictionary)
        if self.words:
            made = copy.copy(made)
            made.FREQ = dict(made.FREQ)
        for word, frequency in self.words.items():
            made.add_word(word, frequency or None)
        return made

    def _by_dictionary(self, clause: str) -> Iterator[str]:
        route: dict[int, tuple[float, int]] = {}
        self._segmenter.calc(clause, self._segmenter.get_DAG(clause), route)
        start = 0
        while start < len(clause):
            yield clause[start : (start := route[start][1] + 1)]

    def _by_model(self, clause: str) -> Iterator[str]:
        decoder = library("jieba.finalseg")
        model = self._model or (decoder.start_P, decoder.trans_P, decoder.emit_P)
        for run in _RUN.findall(clause):
            states = "E".rjust(len(run)) if run.isascii() else decoder.viterbi(run, _STATES, *model)[1]
            ends = [index for index, state in enumerate(states, 1) if state in "ES"]
            yield from (run[start:end] for start, end in itertools.pairwise([0, *ends]))

    def _by_both(self, clause: str) -> Iterator[str]:
        """The model gets the runs of characters that the dictionary left single."""
        found = self._by_dictionary(clause)
        for single, run in itertools.groupby(found, lambda word: len(word) == 1 and word not in self.words):
            words = list(run)
            yield from self._by_model("".join(words)) if single else words

    def spans(self, text: str) -> Iterable[Span]:
        split = (self._by_both, self._by_dictionary, self._by_model)[self.mode]
        return end_to_end(word for clause in _CLAUSE.findall(text) for word in split(clause))
