"""Lines of text to BERT batches: bert-base-uncased's ids, type ids and mask, padded to 128, shuffled, in batches of 64.

The text is made up: lines of 10 to 110 words, with capitals, punctuation and a Zipf tail of words that BERT must split.
It has about twice as many distinct words as feedline remembers, so that no loader can learn it by heart.
"""

import shutil

from harness import CORES, loader

LINES, LENGTH, BATCH = 100_000, 128, 64
OUTPUTS = ["input_ids", "token_type_ids", "attention_mask"]


def prepare(work, data):
    import numpy as np
    from huggingface_hub import hf_hub_download

    for name in ("vocab.txt", "tokenizer.json"):
        shutil.copy(hf_hub_download("google-bert/bert-base-uncased", name), work / name)
    tokens = (work / "vocab.txt").read_text("utf-8").split("\n")[1996:]  # from "the" on, by falling frequency
    words = [token for token in tokens if token.isalpha()]
    endings = [token[2:] for token in tokens if token.startswith("##") and token[2:].isalpha()]
    rng = np.random.default_rng(0)
    lengths = rng.integers(10, 111, LINES)
    ranks = np.exp(np.log1p(-rng.random(lengths.sum()) * 0.999) / -0.3).astype(np.int64) - 1
    ranks = ranks * 6 + rng.integers(0, 6, len(ranks))
    forms = ["{}", "{},", "{}.", '"{}"', "{} 2024", "{} café"]
    shapes = rng.choice(len(forms), len(ranks), p=[0.885, 0.055, 0.045, 0.008, 0.005, 0.002])
    capitals = rng.random(len(ranks)) < 0.08
    text = []
    for rank, shape, capital in zip(ranks.tolist(), shapes.tolist(), capitals.tolist()):
        ending, stem = divmod(rank, len(words))
        word = words[stem] + (endings[ending % len(endings)] if ending else "")
        text.append(forms[shape].format(word.capitalize() if capital else word))
    lines = (" ".join(text[end - length : end]) for end, length in zip(lengths.cumsum(), lengths))
    (work / "text.txt").write_text("\n".join(lines) + "\n", "utf-8")


def _rows(dataset):
    iterator = dataset.create_tuple_iterator(output_numpy=True, do_copy=False)
    while True:
        for ids, _, _ in iterator:
            yield len(ids)


def _recipe(ds, int32, work, workers):
    """MindSpore's BERT recipe, which feedline runs as it is."""
    text, transforms = ds.text, ds.transforms
    vocab = text.Vocab.from_file(str(work / "vocab.txt"))
    chain = [
        text.BertTokenizer(vocab, lower_case=True),
        text.Truncate(LENGTH - 2),
        text.AddToken("[CLS]"),
        text.AddToken("[SEP]", begin=False),
        text.Lookup(vocab, "[UNK]"),
        transforms.PadEnd([LENGTH], 0),
        transforms.Duplicate(),
    ]
    train = ds.TextFileDataset(str(work / "text.txt"), shuffle=True, num_parallel_workers=workers)
    train = train.map(chain, "text", ["input_ids", "attention_mask"], num_parallel_workers=workers).batch(BATCH)
    mask = [transforms.Mask(transforms.Relational.NE, 0, int32), transforms.Duplicate()]
    train = train.map(mask, "attention_mask", ["attention_mask", "token_type_ids"], num_parallel_workers=1)
    return _rows(train.map(transforms.Fill(0), "token_type_ids", num_parallel_workers=1))


@loader("feedline")
def feedline(work):
    import feedline as ds

    encode = ds.text.HuggingFaceTokenizer(work / "tokenizer.json", LENGTH, padding=True, outputs=OUTPUTS)
    return _rows(ds.TextFileDataset(work / "text.txt", shuffle=True).map(encode, "text", OUTPUTS).batch(BATCH))


@loader("feedline")
def feedline_recipe(work):
    import feedline as ds

    return _recipe(ds, "int32", work, None)


@loader("mindspore")
def mindspore(work):
    import mindspore
    import mindspore.dataset.text

    return _recipe(mindspore.dataset, mindspore.int32, work, CORES)


def _pytorch(work, workers):
    """The lines in memory, and one call of `tokenizers` per batch, read through DLPack into one tensor."""
    import numpy as np
    import tokenizers
    import torch

    tokenizer = tokenizers.Tokenizer.from_file(work / "tokenizer.json")
    tokenizer.truncation, tokenizer.padding = tokenizers.Truncation(LENGTH), tokenizers.Padding(length=LENGTH)
    tokenizer = tokenizer.compile()
    tokenizers.set_max_threads(1 if workers else CORES)

    def collate(lines):
        ids = np.array([np.from_dlpack(one.ids_dlpack) for one in tokenizer.encode_batch(lines)])
        return torch.from_numpy(np.array([ids, np.zeros_like(ids), ids != 0], np.int32))

    lines = (work / "text.txt").read_text("utf-8").splitlines()
    options = {"num_workers": workers, "persistent_workers": workers > 0}
    train = torch.utils.data.DataLoader(lines, BATCH, shuffle=True, collate_fn=collate, **options)
    while True:
        for ids, _, _ in train:
            yield len(ids)


@loader("torch")
def pytorch_workers(work):
    return _pytorch(work, CORES)


@loader("torch")
def pytorch_threads(work):
    return _pytorch(work, 0)
