"""The methods for text pipelines."""

from typing import TYPE_CHECKING, Any, cast

from feedline.api.pipeline import Node, recorded
from feedline.common.checks import Name, Names, Positive, as_names
from feedline.ops.batching.packing import Pack
from feedline.ops.transforms.text.sentence_piece import SentencePieceModel, SentencePieceVocab
from feedline.ops.transforms.text.vocab import FrequencyRange, Specials, Vocab

if TYPE_CHECKING:
    from feedline.api.dataset import Dataset
else:
    Dataset = Any  # argument checks evaluate annotations, and that module imports this one


class Tokens(Node):
    def build_vocab(
        self,
        columns: Names | None = None,
        freq_range: FrequencyRange = None,
        top_k: int | None = None,
        special_tokens: Specials = None,
        special_first: bool = True,
    ) -> Vocab:
        """`text.Vocab.from_dataset` on this dataset."""
        return Vocab.from_dataset(self, columns, freq_range, top_k, special_tokens, special_first)

    def build_sentencepiece_vocab(
        self,
        columns: list[Name],
        vocab_size: int,
        character_coverage: float,
        model_type: SentencePieceModel,
        params: dict[str, Any],
    ) -> SentencePieceVocab:
        """`text.SentencePieceVocab.from_dataset` on this dataset."""
        return SentencePieceVocab.from_dataset(self, columns, vocab_size, character_coverage, model_type, params)

    @recorded
    def pack(
        self,
        length: Positive,
        columns: Names | None = None,
        *,
        pad_value: float | dict[Name, float] = 0,
        split: bool = True,
        drop_remainder: bool = False,
    ) -> Dataset:
        """Put the vectors of some columns, by default all, end to end into rows of `length` items, in order.

        A sequence that does not fit goes on in the next row; without `split`, it starts there. Spare room is filled
        with `pad_value`, which may be a dict by column, and `drop_remainder` drops a last row that is not full. Other
        columns are dropped and two int32 ones are added: `segment_ids` numbers the sequences of a row from 1, with 0
        for padding, and `position_ids` counts from 0 in each segment.
        """
        return cast(Dataset, self)._then(Pack(length, as_names(columns), pad_value, split, drop_remainder))
