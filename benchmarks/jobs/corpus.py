"""Gzipped JSON Lines through GPT-2's tokenizer, a filter and packing to Parquet: a whole job. A row is a document.

Each document gets an end-of-text token, those of under 64 tokens are dropped, and the rest are packed into rows of
2,048 int32 and written with zstd, or by `datasets` with its fixed choice, snappy. Spare room holds -1. The time runs
from after the imports, and after Ray has started, until the files are whole. Each output must hold exactly the
documents that the tokenizer alone gives.

`--data` is a folder of UTF-8 text files, by default the source of the installed packages. They are cut into documents
of about 3 kB, and no text comes twice. The variable TOKENIZER names another of `END_TOKENS`.
"""

import functools
import gzip
import hashlib
import json
import multiprocessing
import os
import random
import shutil
import sysconfig
from pathlib import Path

from harness import CORES, loader, start_ray

RUNS_ONCE = True
FILES, SHORTEST, LENGTH, PAD = 8, 64, 2048, -1
END_TOKENS = {
    "openai-community/gpt2": "<|endoftext|>",
    "FacebookAI/roberta-base": "</s>",
    "google-bert/bert-base-uncased": "[SEP]",
    "google-t5/t5-small": "</s>",
}
TOKENIZER = os.environ.get("TOKENIZER", "openai-community/gpt2")
PARQUET = {"compression": "zstd", "use_dictionary": False, "write_statistics": False}


def default_data():
    return Path(sysconfig.get_path("purelib"))


def documents_in(folder, rng):
    """Runs of whole lines, whose sizes have a long tail."""
    for path in sorted(folder.rglob("*")):
        if path.suffix in (".txt", ".md", ".rst", ".py"):
            text, start = path.read_text("utf-8", "replace"), 0
            while start < len(text):
                stop = text.find("\n", start + int(rng.lognormvariate(7.5, 1.2))) + 1 or len(text)
                yield text[start:stop]
                start = stop


def write_corpus(work, data):
    """The tokenizer's file and the shards. Returns the documents."""
    from huggingface_hub import hf_hub_download

    shutil.copy(hf_hub_download(TOKENIZER, "tokenizer.json"), work / "tokenizer.json")
    rng = random.Random(0)
    documents = list(dict.fromkeys(documents_in(data, rng)))
    rng.shuffle(documents)
    for part in range(FILES):
        with gzip.open(work / f"part-{part}.jsonl.gz", "wt", 6, "utf-8") as file:
            for number in range(part, len(documents), FILES):
                record = {"id": number, "url": f"https://example.org/{number}", "text": documents[number]}
                print(json.dumps(record, ensure_ascii=False), file=file)
    return documents


def digest_of_documents(batches, end):
    """A number for arrays of ids that are cut at each `end`. It does not depend on the order of the parts."""
    import numpy as np

    total, rest = 0, np.empty(0, np.int32)
    for ids in batches:
        ids = np.concatenate([rest, ids[ids != PAD]], dtype=np.int32)
        *parts, rest = np.split(ids, np.flatnonzero(ids == end) + 1)
        total += sum(int.from_bytes(hashlib.sha256(part).digest()) for part in parts)
    return total, len(rest)


def prepare(work, data):
    documents = write_corpus(work, data)
    batches = (packed(work, documents[start : start + 1000]) for start in range(0, len(documents), 1000))
    expected = digest_of_documents(map(ids_of, batches), _tokenizer(work)[1])
    (work / "facts.json").write_text(json.dumps({"documents": len(documents), "digest": expected}))
    print(f"{len(documents):,} documents, {sum(len(text.encode()) for text in documents) / 1e6:,.0f} MB")


def ids_of(table):
    import numpy as np

    assert table.column_names == ["input_ids"]
    ids = table["input_ids"].combine_chunks().flatten().to_numpy()
    assert (ids.dtype, len(ids)) == (np.int32, len(table) * LENGTH)
    return ids


def check(work, name):
    import pyarrow.parquet as pq

    if name != "floor":
        files = sorted((work / "out").glob("*.parquet"))
        found = digest_of_documents((ids_of(pq.read_table(file)) for file in files), _tokenizer(work)[1])
        if list(found) != _facts(work)["digest"]:
            raise SystemExit(f"{name} wrote other tokens than the tokenizer gives.")
        shutil.rmtree(work / "out")


def _facts(work):
    return json.loads((work / "facts.json").read_text())


def is_long(ids):
    return [len(row) >= SHORTEST for row in ids]


def save_with_feedline(work, files):
    import feedline as ds

    encode = ds.text.HuggingFaceTokenizer(work / "tokenizer.json", end_token=END_TOKENS[TOKENIZER])
    rows = ds.JsonLinesDataset(files, ["text"], shuffle=False).map(encode, "text", "input_ids")
    rows = rows.filter(is_long, batched=True, python_multiprocessing=True).pack(LENGTH, pad_value=PAD)
    rows.project(["input_ids"]).save(work / "out" / "train.parquet", file_type="parquet", file_size=32 << 20)


@loader("feedline")
def feedline(work):
    import pyarrow.parquet  # noqa: F401
    import tokenizers  # noqa: F401

    import feedline.text  # noqa: F401

    yield 0
    save_with_feedline(work, work / "*.jsonl.gz")
    yield _facts(work)["documents"]


@functools.cache
def _tokenizer(work):
    """The tokenizer, the id of its end token, and that id as an array unless the tokenizer adds it."""
    import numpy as np
    import tokenizers

    tokenizers.set_max_threads(1)
    tokenizer = tokenizers.Tokenizer.from_file(work / "tokenizer.json").compile()
    end = tokenizer.token_to_id(END_TOKENS[TOKENIZER])
    return tokenizer, end, np.array([] if tokenizer.encode("").ids else [end], np.int64)


def packed(work, texts):
    """The peers' one function, which encodes, filters and packs a batch. No id becomes a Python object."""
    import numpy as np
    import pyarrow as pa

    tokenizer, _, end = _tokenizer(work)
    kept = [np.from_dlpack(one.ids_dlpack) for one in tokenizer.encode_batch(texts) if len(one) + len(end) >= SHORTEST]
    parts = [part for ids in kept for part in (ids, end)]
    ids = np.concatenate([*parts, np.full(-sum(map(len, parts)) % LENGTH, PAD)], dtype=np.int32)
    return pa.table({"input_ids": pa.ListArray.from_arrays(np.arange(0, len(ids) + 1, LENGTH, np.int32), ids)})


def _packed_table(table, work):
    return packed(work, table["text"].to_pylist())


def _in_processes(function, *arguments):
    """Call `function(*arguments, rank)` in a fork for each core."""
    forks = [multiprocessing.get_context("fork").Process(target=function, args=(*arguments, n)) for n in range(CORES)]
    for fork in forks:
        fork.start()
    for fork in forks:
        fork.join()
        assert fork.exitcode == 0


@loader("feedline")
def floor(work):
    """The tokenizer alone, in a process for each core, on texts that are in memory. Nothing is read or written."""
    texts = [json.loads(line)["text"] for file in work.glob("*.jsonl.gz") for line in gzip.open(file)]  # noqa: SIM115
    tokenizer = _tokenizer(work)[0]

    def encode(rank):
        for start in range(rank * 1000, len(texts), CORES * 1000):
            tokenizer.encode_batch(texts[start : start + 1000])

    yield 0
    _in_processes(encode)
    yield len(texts)


def _datasets(work):
    shutil.rmtree(work / "hf", ignore_errors=True)
    os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=str(work / "hf"), HF_DATASETS_DISABLE_PROGRESS_BARS="1")
    import datasets
    import tokenizers  # noqa: F401

    (work / "out").mkdir()
    return functools.partial(datasets.load_dataset, "json", data_files=str(work / "*.jsonl.gz"), split="train")


def _mapped(rows, work, **options):
    function = functools.partial(_packed_table, work=work)
    return rows.with_format("arrow").map(function, batched=True, remove_columns=["id", "url", "text"], **options)


def _write_shard(rows, work, rank):
    rows.to_parquet(work / "out" / f"{rank}.parquet", use_content_defined_chunking=False, write_statistics=False)


@loader("datasets-tokenizers")
def datasets_map(work):
    """Its usual form, through Arrow files, with a process for each core in every step."""
    load = _datasets(work)
    yield 0
    rows = _mapped(load(num_proc=CORES), work, num_proc=CORES)
    _in_processes(lambda rank: _write_shard(rows.shard(CORES, rank), work, rank))
    yield _facts(work)["documents"]


@loader("datasets-tokenizers")
def datasets_streaming(work):
    """A stream of its own files for each core, so that nothing passes between processes."""
    load = _datasets(work)
    yield 0
    rows = load(streaming=True)
    _in_processes(lambda rank: _write_shard(_mapped(rows.shard(CORES, rank), work), work, rank))
    yield _facts(work)["documents"]


@loader("raydata")
def ray_data(work):
    """Reading, the function and writing fuse into one task for each file."""
    ray = start_ray(work, runtime_env={"env_vars": {"PYTHONPATH": str(Path(__file__).parents[1])}})
    ray.data.range(CORES, override_num_blocks=CORES).materialize()  # so that its workers are up
    yield 0
    rows = ray.data.read_json(sorted(map(str, work.glob("*.jsonl.gz"))), override_num_blocks=FILES)
    rows = rows.map_batches(_packed_table, batch_format="pyarrow", fn_kwargs={"work": work})
    rows.write_parquet(str(work / "out"), **PARQUET)
    yield _facts(work)["documents"]
