"""The public functions."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from feedline.api.dataset import Dataset
from feedline.api.pipeline_json.from_mindspore import Translator
from feedline.api.pipeline_json.limits import LARGEST, TOO_DEEP, VERSION, require_shallow
from feedline.api.pipeline_json.reading import Builder, wanted_objects
from feedline.api.pipeline_json.writing import Likeness, Names, Summary, written
from feedline.common.checks import Count, PathLike, checked


@checked
def serialize(dataset: Dataset, json_filepath: PathLike = "") -> dict[str, Any]:
    """A pipeline as a dict that `deserialize` reads, also written to `json_filepath` if that is given.

    Your own functions and objects are written by name only.

    >>> serialize(ds.FakeImageDataset().batch(8))["op_type"]
    'Batch'
    """
    return written(dataset, json_filepath)[0]


def _parsed(path: PathLike) -> Any:
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size  # 0 for a pipe
        if size > LARGEST or len(content := file.read((size or LARGEST) + 1)) > LARGEST:
            raise ValueError(f"it is over {LARGEST >> 20} MiB.")
    try:
        return json.loads(content)
    except ValueError as error:
        raise ValueError(f"it is not JSON: {error}.") from None


def _built(document: Any, objects: Mapping[str, Any], builder: type[Builder]) -> Dataset:
    if not isinstance(document, dict):
        raise ValueError(f'expected an object with "op_type", got {document!r:.80}.')
    require_shallow(document)
    if "version" not in document:
        document = Translator().node(document)
    elif document["version"] != VERSION:
        raise ValueError(f"it is of version {document['version']!r:.20}, and this feedline reads version {VERSION}.")
    if missing := [name for name in dict.fromkeys(wanted_objects(document)) if name not in objects]:
        example = ", ".join(f"{json.dumps(name)}: ..." for name in missing)
        raise ValueError(f"it uses Python code, which a file never holds. Call deserialize(functions={{{example}}}).")
    return builder(objects).node({key: value for key, value in document.items() if key != "version"})


@checked
def deserialize(
    input_dict: dict | None = None,
    json_filepath: PathLike | None = None,
    *,
    functions: Mapping[str, Any] | Sequence[Any] = (),
) -> Dataset:
    """The pipeline that a dict or a file describes, whether feedline or MindSpore wrote it.

    Loading imports nothing and runs no code from the file. `functions` supplies your own functions and objects, as a
    list or as a dict by the names in the file. What cannot be loaded raises `RuntimeError`.

    >>> def double(x):
    ...     return 2 * x
    >>> saved = serialize(ds.NumpySlicesDataset([1, 2], shuffle=False).map(double))
    >>> [int(x) for (x,) in deserialize(saved, functions=[double])]
    [2, 4]
    """
    return load(Builder, input_dict, json_filepath, functions)


def load(builder: type[Builder], input_dict: dict | None, json_filepath: PathLike | None, functions: Any) -> Dataset:
    """`deserialize`, with the classes that `builder` knows."""
    if (input_dict is None) == (not json_filepath):
        raise ValueError("deserialize: give either input_dict or json_filepath.")
    names = Names()
    objects = functions if isinstance(functions, Mapping) else {names.of(one): one for one in functions}
    try:
        return _built(_parsed(json_filepath) if json_filepath else input_dict, objects, builder)
    except (ValueError, RecursionError) as error:
        reason = TOO_DEEP if isinstance(error, RecursionError) else error
        raise RuntimeError(f"cannot load {json_filepath or 'the pipeline'}: {reason}") from error.__cause__


@checked
def show(dataset: Dataset, indentation: Count | None = 2) -> None:
    """Print a pipeline as JSON, with tables and large arrays given by their hashes.

    >>> show(ds.FakeImageDataset().skip(5), None)  # doctest: +ELLIPSIS
    {"op_type": "Skip", "count": 5, "children": [{"op_type": "FakeImageDataset", ...}]}
    """
    sys.stdout.write(json.dumps(Summary().node(dataset), indent=indentation) + "\n")


@checked
def compare(pipeline1: Dataset, pipeline2: Dataset) -> bool:
    """Whether two pipelines are made of the same calls with the same arguments.

    Your own functions are the same if their code and the values that it refers to are.

    >>> compare(ds.FakeImageDataset().batch(8), ds.FakeImageDataset().batch(8, drop_remainder=False))
    True
    """
    return json.dumps(Likeness().node(pipeline1)) == json.dumps(Likeness().node(pipeline2))
