"""CLUE's classification tasks: files with a JSON object to a line, and fixed columns for each task."""

import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.blocks import values
from feedline.blocks.columns import Column
from feedline.ops.formats.json_lines import _record
from feedline.ops.formats.lines import Lines
from feedline.storage.paths import File

# The keys that all files of a task have, and those that only the labelled ones have. Test files have "id" instead.
_SPANS = ["target.span1_index", "target.span1_text", "target.span2_index", "target.span2_text"]
_KEYS = {
    "AFQMC": (["sentence1", "sentence2"], ["label"]),
    "CMNLI": (["sentence1", "sentence2"], ["label"]),
    "TNEWS": (["keywords", "sentence"], ["label", "label_desc"]),
    "IFLYTEK": (["sentence"], ["label", "label_des"]),
    "WSC": (["idx", "text", *_SPANS], ["label"]),
    "CSL": (["abst", "id", "keyword"], ["label"]),
}


def _value(record: Any, key: str) -> np.ndarray:
    for step in key.split("."):
        if not isinstance(record, dict) or step not in record:
            raise ValueError(f'the line has no "{key}". Check task and usage.')
        record = record[step]
    if isinstance(record, str) or (isinstance(record, list) and all(isinstance(item, str) for item in record)):
        return values.text(record)
    if type(record) is float or (type(record) is int and -(2**31) <= record < 2**32):
        return np.array(record, np.float32 if type(record) is float else np.int32 if record < 0 else np.uint32)
    raise ValueError(f'"{key}" must be text, a list of texts or a 32-bit number, and is {reprlib.repr(record)}.')


class Clue(Lines):
    name = "CLUEDataset"
    cost = 2e-5

    def __init__(self, files: Sequence[File], task: str, usage: str) -> None:
        super().__init__(files, "utf-8")
        common, labels = _KEYS[task]
        keys = [*common, *(labels if usage != "test" else [] if task == "WSC" else ["id"])]
        self.keys = dict(sorted((key.rpartition(".")[2], key) for key in keys))

    def identity(self) -> Any:
        return super().identity(), self.keys

    def columns(self) -> list[str]:
        return list(self.keys)

    def parse(self, lines: list[str]) -> Sequence[Column]:
        records = [_record(line) for line in lines]
        return [[_value(record, key) for record in records] for key in self.keys.values()]
