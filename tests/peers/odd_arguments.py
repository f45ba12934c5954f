"""Programs that make a valid call with one argument replaced by an odd value."""

import inspect

import feedline

VALUES = ["None", "True", "-1", "0", "1", "2", "300", "2**31", "2**64", "-0.5", "0.5", "1.5", '""', '"a"', "[]", "()"]
VALUES += [
    "[1]",
    '["a"]',
    "(1, 2)",
    "[1, 2]",
    "(2, 1)",
    "(0.2, 0.8)",
    "(-1, 1)",
    "(1, 2, 3)",
    "(1, 2, 3, 4)",
    "{}",
    "abs",
]
OURS_ONLY = {"self", "batched", "device_id", "picks", "slices"}

_VOCAB = 'text.Vocab.from_list(["a", "[UNK]"])'
_TRAINING = {
    "vocab_size": "40",
    "character_coverage": "1.0",
    "model_type": "text.SentencePieceModel.BPE",
    "params": "{}",
}
# The arguments that calls need, by name. `NEEDED` has those that depend on the callable.
USUAL = {
    "size": "4", "degrees": "10", "padding": "1", "mean": "[1, 2, 3]", "std": "[1, 2, 3]", "kernel_size": "3",
    "brightness_factor": "1", "contrast_factor": "1", "saturation_factor": "1", "sharpness_factor": "1", "degree": "1",
    "hue_factor": "0.1", "gamma": "1", "translate": "[0, 0]", "scale": "1", "shear": "[0, 0]", "coordinates": "(0, 0)",
    "top": "0", "left": "0", "height": "4", "width": "2", "length": "2", "bits": "2", "threshold": "3", "alpha": "0.5",
    "rescale": "1.0", "shift": "0.0", "batch_size": "2", "convert_mode": "vision.ConvertMode.COLOR_BGR2RGB",
    "transform": "vision.Invert()", "policy": "[[(vision.Invert(), 0.5)]]", "transforms": "[abs]", "fill_value": "1",
    "start_points": "[[0, 0], [9, 0], [9, 9], [0, 9]]", "end_points": "[[1, 0], [9, 0], [9, 9], [0, 9]]",
    "image_batch_format": "vision.ImageBatchFormat.NHWC", "data_type": "ms.int32", "num_classes": "3",
    "transformation_matrix": "np.eye(12)", "mean_vector": "np.zeros(12)", "operator": "T.Relational.EQ",
    "constant": "1", "pad_shape": "[4]", "vocab": _VOCAB, "token": '"t"', "n": "2", "pattern": '"a"', "replace": '"b"',
    "max_length": "2", "delim_pattern": '" "', "max_seq_len": "2", "tokenizer": "str.split", "hmm_path": '"hmm.txt"',
    "mp_path": '"words.txt"', "vectors": 'text.Vectors.from_file("vectors.txt")', "num_shards": "2", "shard_id": "0",
    "num_val": "1", "indices": "[0]", "weights": "[1] * 9", "operations": "abs", "predicate": "bool", "count": "1",
    "columns": '"x"', "input_columns": '"x"', "output_columns": '"y"', "buffer_size": "2", "sizes": "[4, 6]",
    "column_names": '["x"]', "bucket_boundaries": "[2]", "bucket_batch_sizes": "[2, 2]", "condition_name": '"c"',
    "datasets": "F()", "func": "lambda x: N(1)", "apply_func": "lambda d: d", "file_name": 'TMP + "/a"',
    "init_step": "1", "source": "Numbers()", "data": "[1, 2]", "padded_samples": '[{"a": 1}]',
    "annotation_file": '"coco.json"', "dataset_file": '"list.manifest"', "word_list": '["b"]', "word_dict": '{"b": 1}',
    "dataset": 'S({"t": ["b"]})', "name": '"a"', "de_type": '"int32"', "word": '"b"', "user_dict": "{}",
    "col_names": '["t"]', "session_id": "1", "out_type": "text.SPieceTokenizerOutType.INT", **_TRAINING,
}  # fmt: skip
NEEDED = {
    "ds.GeneratorDataset": {"column_names": '"x"'},
    "ds.ImageFolderDataset": {"dataset_dir": '"images"'},
    "ds.MnistDataset": {"dataset_dir": '"mnist"'},
    "ds.CelebADataset": {"dataset_dir": '"celeba"'},
    "ds.CityscapesDataset": {"dataset_dir": '"city"'},
    "ds.VOCDataset": {"dataset_dir": '"voc"'},
    "ds.CocoDataset": {"dataset_dir": '"images/a"'},
    "ds.MindDataset": {"dataset_files": '"set.mr0"'},
    "ds.TFRecordDataset": {"dataset_files": "TF"},
    "ds.TextFileDataset": {"dataset_files": '"a.txt"'},
    "ds.CSVDataset": {"dataset_files": '"a.csv"'},
    "ds.CLUEDataset": {"dataset_files": '"clue.json"'},
    "ds.RandomDataset": {"total_rows": "2", "schema": 'schema(a=("int32", [1]))'},
    "ds.FakeImageDataset": {"num_images": "2", "image_size": "(2, 2, 3)"},
    "ds.NumpySlicesDataset": {},
    "ds.PaddedDataset": {},
    "ds.ManifestDataset": {},
    "text.Vocab.from_file": {"file_path": '"vocab.txt"'},
    "text.Vectors.from_file": {"file_path": '"vectors.txt"'},
    "text.SentencePieceVocab.from_file": {"file_path": '["corpus.txt"]'},
    "text.SentencePieceTokenizer": {"mode": '"pieces.model"'},
    "vision.RandomSelectSubpolicy": {},
    "vision.UniformAugment": {"transforms": "[vision.Invert(), vision.Invert()]"},
}
_WORDS, _BOXES = 'A(["a", "a"])', 'IMAGE, A([[1, 1, 4, 4]], "f4")'
_PIL, _FLOATS = "Image.fromarray(IMAGE)", 'np.ones((3, 2, 2), "f4")'
INPUTS = {
    "vision": "IMAGE", "T": "A([1, 2])", "text": 'A("a")', "Decode": "PNG", "RandomCropDecodeResize": "PNG",
    "Grayscale": _PIL, "RandomGrayscale": _PIL, "FiveCrop": _PIL, "TenCrop": _PIL, "RandomPerspective": _PIL,
    "RandomErasing": 'np.ones((3, 9, 9), "f4")', "LinearTransformation": _FLOATS, "HsvToRgb": _FLOATS,
    "RgbToHsv": _FLOATS, "MixUpBatch": "A([IMAGE] * 2), np.eye(2)", "CutMixBatch": "A([IMAGE] * 2), np.eye(2)",
    "MixUp": "A([IMAGE] * 2), np.eye(2)", "BoundingBoxAugment": _BOXES, "AddToken": _WORDS, "Ngram": _WORDS,
    "SlidingWindow": _WORDS, "Truncate": _WORDS, "TruncateSequencePair": f"{_WORDS}, {_WORDS}", "ToNumber": 'A("1")',
}  # fmt: skip
METHODS = "map filter flat_map project rename apply batch padded_batch bucket_batch_by_length shuffle repeat take skip"
METHODS += " sync_wait concat zip split create_tuple_iterator create_dict_iterator output_shapes set_init_step"
SAMPLERS = "Sequential Random Subset SubsetRandom WeightedRandom PK Distributed"
OURS = {"HuggingFaceTokenizer", "MultiView", "RandomGaussianBlur", "RandomScale", "WithTargets"}
OUR_SETTINGS = "executor fusion memory_budget error_samples_limit stall_timeout node_timeout exif_orientation"


def _calls():
    """The area, the callable as programs name it, the callable, and what to do with its result."""
    for name in METHODS.split():
        yield "core", f"N().{name}", getattr(feedline.Dataset, name), "ran({})"
    for name in vars(feedline.config):
        if name.startswith("set_") and name[4:] not in OUR_SETTINGS.split():
            yield "core", f"ds.config.{name}", getattr(feedline.config, name), "{}"
    yield "core", "ds.DSCallback", feedline.DSCallback, "ran({})"
    yield "sources", "ds.Schema().add_column", feedline.Schema.add_column, "{}"
    for name in SAMPLERS.split():
        yield "samplers", f"ds.{name}Sampler", getattr(feedline, f"{name}Sampler"), "ran(F(sampler={}))"
    for name in NEEDED:
        if name.startswith("ds.") and hasattr(feedline, name[3:]):
            yield "sources", name, getattr(feedline, name[3:]), "ran({})"
    for name in ["Vocab.from_list", "Vocab.from_dict", "Vocab.from_file", "Vocab.from_dataset", "Vectors.from_file"]:
        yield "text", f"text.{name}", eval(f"feedline.text.{name}"), "ran({})"
    yield "text", "text.SentencePieceVocab.from_file", feedline.text.SentencePieceVocab.from_file, "ran({})"
    for area, short in ("transforms", "T"), ("text", "text"), ("vision", "vision"):
        module = getattr(feedline, area).transforms
        for name in module.__all__:
            if hasattr(kind := getattr(module, name), "apply") and name not in OURS:
                given = _BOXES if name.endswith("WithBBox") else INPUTS.get(name, INPUTS[short])
                yield area, f"{short}.{name}", kind, f"ran({{}}, {given})"


def programs():
    """Each program with its area, its callable, the argument that is odd, and that argument's value."""
    for area, call, function, use in _calls():
        given = inspect.signature(function).parameters.values()
        keywords = call in ("N().map", "N().batch")
        parameters = [one for one in given if one.name not in OURS_ONLY and (keywords or one.kind != one.KEYWORD_ONLY)]
        needed = {one.name: USUAL.get(one.name, "True") for one in parameters if one.default is one.empty}
        for name in (one.name for one in parameters):
            partner = {"num_shards": {"shard_id": "0"}, "shard_id": {"num_shards": "2"}}.get(name, {})
            for value in VALUES:
                if value in ("300", "2**31") and call.startswith(("vision.SlicePatches", "ds.Fake")):
                    continue
                arguments = needed | NEEDED.get(call, {}) | partner | {name: value}
                written = ", ".join(f"{key}={item}" for key, item in arguments.items())
                yield area, call, name, value, use.format(f"{call}({written})")


IMAGES = {
    "rgb": "IMAGE", "grey": "IMAGE[..., 0]", "one channel": "IMAGE[..., :1]", "two channels": "IMAGE[..., :2]",
    "four channels": "IMAGE[..., [0, 1, 2, 0]]", "channels first": "IMAGE.transpose(2, 0, 1)",
    "vector": "IMAGE[0, :, 0]", "float32": 'IMAGE.astype("f4") / 255', "float64": "IMAGE / 255",
    "int32": 'IMAGE.astype("i4")', "int64": 'IMAGE.astype("i8")', "stack": "A([IMAGE] * 2)", "text": 'A([["a"]])',
    "list": "IMAGE.tolist()", "tensor": "ms.Tensor(IMAGE)", "PIL": _PIL, "grey PIL": f'{_PIL}.convert("L")',
}  # fmt: skip
CHAINS = {
    "after ToPIL": "S([IMAGE]).map([vision.ToPIL(), {}, kind])",
    "after Decode": "F().take(1).project('image').map([vision.Decode(True), {}, kind])",
    "after PIL code": "S([IMAGE]).map([Image.fromarray, {}, kind])",
    "after array code": "S([IMAGE]).map([np.flipud, {}, kind])",
    "after a map": "S([IMAGE]).map(vision.ToPIL()).map([{}, kind])",
}


def image_programs():
    """Each image transform on each kind of input, for the form of its result, in the same shape as `programs`."""
    for area, call, function, use in _calls():
        if area == "vision" and use.count(",") == 1 and "PNG" not in use:
            given = inspect.signature(function).parameters.values()
            arguments = {one.name: USUAL.get(one.name, "True") for one in given if one.default is one.empty}
            arguments |= NEEDED.get(call, {}) | {one.name: "1.0" for one in given if one.name == "prob"}
            made = f"{call}({', '.join(f'{key}={item}' for key, item in arguments.items())})"
            for name, image in IMAGES.items():
                yield area, call, "input", name, f"form({made}({image}))"
            for name, chain in CHAINS.items():
                yield area, call, "input", name, f"V({chain.format(made)})"
