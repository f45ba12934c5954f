"""Documents of about 2 kB with an id and a URL, from gzipped JSON Lines, as Python strings in batches of 256."""

import gzip
import json
import random

from harness import CORES, loader

FILES, ROWS, BATCH = 8, 12_000, 256  # about 200 MB of text


def packed_documents(count):
    """Passages of the language reference that comes with Python, drawn at random."""
    from pydoc_data.topics import topics

    rng, words = random.Random(0), " ".join(topics.values()).split()
    lines = []
    for number in range(count):
        starts = rng.choices(range(len(words)), k=1 + int(rng.expovariate(1 / 40)))
        text = " ".join(word for start in starts for word in words[start : start + 8]).replace(". ", ".\n")
        lines.append(json.dumps({"id": number, "url": f"https://example.org/{number}", "text": text}))
    return gzip.compress("\n".join([*lines, ""]).encode(), 6)


def prepare(work, data):
    content = packed_documents(ROWS)
    for number in range(FILES):
        (work / f"part-{number}.jsonl.gz").write_bytes(content)


def _feedline(work, **options):
    import feedline as ds

    train = ds.JsonLinesDataset(work / "*.jsonl.gz", **options).batch(BATCH)
    while True:
        for batch in train:
            yield len(batch[0])


@loader("feedline")
def feedline(work):
    yield from _feedline(work, shuffle=False, as_python=["url", "text"])


@loader("feedline")
def feedline_shuffled(work):
    yield from _feedline(work, as_python=["url", "text"])


@loader("feedline")
def feedline_arrays(work):
    """NumPy's text arrays, which pad every document of a batch to the longest."""
    yield from _feedline(work, shuffle=False)


def _stream(work):
    import os

    os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=str(work / "hf"))
    import datasets

    return datasets.load_dataset("json", data_files=str(work / "*.jsonl.gz"), split="train", streaming=True)


def _batches(stream):
    while True:
        for batch in stream.iter(BATCH):
            yield len(batch["id"])


@loader("datasets")
def datasets_streaming(work):
    yield from _batches(_stream(work))


@loader("datasets")
def datasets_arrow(work):
    """Its Arrow format, which is its fastest, with the text then taken out as strings."""
    stream = _stream(work).with_format("arrow")
    while True:
        for batch in stream.iter(BATCH):
            yield len(batch.to_pydict()["id"])


@loader("datasets")
def datasets_workers(work):
    from torch.utils.data import DataLoader

    batches = DataLoader(_stream(work).batch(BATCH), None, num_workers=CORES, persistent_workers=True, collate_fn=dict)
    while True:
        for batch in batches:
            yield len(batch["id"])
