"""Batches for fine-tuning a chat model: a chat template, labels for the assistant's turns alone, packed, on two ranks.

python examples/fine_tuning.py [--data CHATS] [--tokenizer tokenizer.json] [--stop-after 7]

CHATS is JSON Lines, compressed or not, whose rows have "messages". Without it, made-up chats are used. Stop the run and
start it again: each rank goes on from its state, and ends with the digest of an unbroken run.
"""

import argparse
import gzip
import hashlib
import json
import multiprocessing
import random
import sys
from pathlib import Path

import numpy as np

import feedline as ds

RANKS, LENGTH, BATCH = 2, 512, 4
IGNORED = -100  # the label of a token that is not to be predicted
START, END = "<|im_start|>", "<|im_end|>"


def turns(messages):
    """The chat template: pieces of text, each with whether the model is to learn it."""
    for message in messages:
        text = message.get("content") or ""
        text += "".join(json.dumps(call) for call in message.get("tool_calls") or [])
        yield f"{START}{message['role']}\n", False
        yield f"{text}{END}\n", message["role"] == "assistant" and message.get("weight") != 0


class Tokenize:
    """A chat's token ids and labels, cut to `LENGTH`."""

    def __init__(self, file):
        self.tokenizer = None
        if file:
            from tokenizers import Tokenizer

            self.tokenizer = Tokenizer.from_file(str(file))

    def encode(self, text):
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids if self.tokenizer else text.encode())

    def __call__(self, messages):
        ids, labels = [], []
        for text, is_learned in turns(messages):
            tokens = self.encode(text)
            ids += tokens
            labels += tokens if is_learned else [IGNORED] * len(tokens)
        return np.array(ids[:LENGTH], np.int64), np.array(labels[:LENGTH], np.int64)


def batches(chats, tokenizer, rank):
    """Each has `input_ids`, `labels`, and the `segment_ids` and `position_ids` that keep a row's chats apart."""
    return (
        ds.JsonLinesDataset(chats, ["messages"], as_python=True, num_shards=RANKS, shard_id=rank)
        .map(Tokenize(tokenizer), "messages", ["input_ids", "labels"])
        .pack(LENGTH, pad_value={"labels": IGNORED}, split=False)
        .batch(BATCH, drop_remainder=True)
        .level()  # the ranks pack different numbers of rows, and must take as many steps
    )


def train(rank, options):
    ds.config.set_seed(0)
    loader = batches(options.data, options.tokenizer, rank).create_dict_iterator()
    checkpoint, model = options.out / f"rank-{rank}.json", {"steps": 0, "learned": 0, "digest": ""}
    if checkpoint.exists():
        model, state = json.loads(checkpoint.read_text())
        loader.load_state_dict(state)
    with loader:
        for batch in loader:
            seen = model["digest"].encode() + batch["input_ids"].tobytes() + batch["labels"].tobytes()
            model["digest"] = hashlib.sha256(seen).hexdigest()[:16]  # stands for the weights
            model["learned"] += int((batch["labels"] != IGNORED).sum())
            model["steps"] += 1
            if model["steps"] == options.stop_after:
                checkpoint.write_text(json.dumps([model, loader.state_dict()]))
                sys.stdout.write(f"rank {rank}: stopped after {model['steps']} steps\n")
                return
    checkpoint.unlink(missing_ok=True)
    sys.stdout.write("rank {}: {steps} steps, {learned} tokens to learn, digest {digest}\n".format(rank, **model))


def write_chats(folder):
    rng = random.Random(0)
    folder.mkdir(parents=True)
    for part in range(4):
        with gzip.open(folder / f"part-{part}.jsonl.gz", "wt") as file:
            for _ in range(300):
                a, b = rng.randrange(100), rng.randrange(100)
                messages = [{"role": "user", "content": f"What is {a} + {b}?"}]
                if rng.random() < 0.3:
                    call = {"name": "add", "arguments": {"a": a, "b": b}}
                    messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
                    messages.append({"role": "tool", "name": "add", "content": str(a + b)})
                messages.append({"role": "assistant", "content": f"It is {a + b}."})
                print(json.dumps({"messages": messages}), file=file)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", help="a file, folder, glob or URI")
    parser.add_argument("--tokenizer", type=Path, help="a model's tokenizer.json; without one, a byte is a token")
    parser.add_argument("--out", type=Path, default=Path("fine-tuning"), help="a folder for the checkpoints")
    parser.add_argument("--stop-after", type=int, metavar="STEPS")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    if options.data is None:
        options.data = options.out / "chats"
        if not options.data.exists():
            write_chats(options.data)
    spawn = multiprocessing.get_context("spawn")  # as torchrun would
    ranks = [spawn.Process(target=train, args=(rank, options)) for rank in range(RANKS)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    raise SystemExit(any(process.exitcode for process in ranks))


if __name__ == "__main__":
    main()
