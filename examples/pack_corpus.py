"""Tokenise a corpus of JSON Lines, drop its short documents, and save it as packed rows in Parquet.

python examples/pack_corpus.py OUT/train.parquet ['corpus/*.jsonl.gz'] [--tokenizer NAME --end-token TOKEN]

Each line needs the key "text". Without files, it reads the language reference that comes with Python. If it is stopped,
the same command carries on. With RAY_ADDRESS set it runs on that cluster.
"""

import argparse
import functools
import gzip
import json
from pathlib import Path

import feedline as ds
from feedline import text


def write_reference(file):
    from pydoc_data.topics import topics

    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        lines = "".join(json.dumps({"text": topic}) + "\n" for topic in topics.values())
        file.write_bytes(gzip.compress(lines.encode()))
    return file


def is_long(documents, shortest):
    return [len(ids) >= shortest for ids in documents]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--tokenizer", default="openai-community/gpt2", help="a name on the hub, or a tokenizer.json")
    parser.add_argument("--end-token", default="<|endoftext|>")
    parser.add_argument("--length", type=int, default=2048, help="tokens in a row")
    parser.add_argument("--shortest", type=int, default=64, help="tokens in the shortest document that is kept")
    options = parser.parse_args()
    files = options.files or write_reference(options.out.with_name("reference.jsonl.gz"))

    ds.config.set_seed(0)  # the documents are shuffled, in the same way on every run
    encode = text.HuggingFaceTokenizer(options.tokenizer, end_token=options.end_token)
    documents = ds.JsonLinesDataset(files, ["text"]).map(encode, "text", "input_ids")
    keep = functools.partial(is_long, shortest=options.shortest)
    rows = documents.filter(keep, batched=True, python_multiprocessing=True).pack(options.length)
    saved = rows.save(options.out, file_type="parquet", file_size=512 << 20, resume=True)

    print(f"{len(ds.ParquetDataset(saved)):,} rows of {options.length:,} tokens in", *saved)


if __name__ == "__main__":
    main()
