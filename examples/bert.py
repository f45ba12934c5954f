"""Batches for BERT's masked language modelling, from a text file with a passage per line.

python examples/bert.py [TEXT_FILE [VOCAB_FILE]]

Without a vocabulary, such as bert-base-uncased's vocab.txt, one is built from the text. Without a text, it reads the
language reference that comes with Python.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import feedline as ds
from feedline import text, transforms

SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
IGNORED = -100  # the label of a token that is not to be predicted


def vocab_of(file):
    words = ds.TextFileDataset(file, shuffle=False).map(text.BasicTokenizer(lower_case=True))
    return text.Vocab.from_dataset(words, top_k=30_000, special_tokens=SPECIALS)


class MaskTokens:
    """Choose 15% of the tokens, anew each epoch. Of those, 80% become [MASK] and 10% a random token."""

    def __init__(self, vocab):
        self.specials, self.size = vocab.tokens_to_ids(SPECIALS), len(vocab.vocab())

    def __call__(self, ids):
        rng = ds.rng()
        chosen = (rng.random(len(ids)) < 0.15) & ~np.isin(ids, self.specials)
        fate = rng.random(len(ids))
        others = np.where(fate < 0.8, self.specials[-1], rng.integers(self.size, size=len(ids), dtype=ids.dtype))
        return np.where(chosen & (fate < 0.9), others, ids), np.where(chosen, ids, IGNORED)


def bert_batches(file, vocab, length=128, batch_size=32):
    pad = vocab.tokens_to_ids("[PAD]")
    to_ids = [
        text.BertTokenizer(vocab, lower_case=True),
        text.Truncate(length - 2),
        text.AddToken("[CLS]"),
        text.AddToken("[SEP]", begin=False),
        text.Lookup(vocab, unknown_token="[UNK]"),
        transforms.PadEnd([length], pad),
        transforms.Duplicate(),
    ]
    return (
        ds.TextFileDataset(file)
        .map(to_ids, "text", ["input_ids", "attention_mask"])
        .map(transforms.Mask(transforms.Relational.NE, pad, np.int32), "attention_mask")
        .map(MaskTokens(vocab), "input_ids", ["input_ids", "labels"])
        .batch(batch_size, drop_remainder=True)
    )


def main(file=None, vocab_file=None):
    with tempfile.TemporaryDirectory() as folder:
        if file is None:
            from pydoc_data.topics import topics

            file = Path(folder, "reference.txt")
            passages = "\n\n".join(topics.values()).split("\n\n")
            file.write_text("\n".join(" ".join(passage.split()) for passage in passages), "utf-8")
        vocab = text.Vocab.from_file(vocab_file) if vocab_file else vocab_of(file)
        batches = tokens = predicted = 0
        for batch in bert_batches(file, vocab).create_dict_iterator(num_epochs=1):
            batches += 1
            tokens += batch["attention_mask"].sum()
            predicted += (batch["labels"] != IGNORED).sum()
        print(f"{batches} batches with {tokens} tokens, {predicted} of them to predict")


if __name__ == "__main__":
    main(*sys.argv[1:])
