"""Expressions that mean the same in MindSpore and in feedline.

Run by MindSpore's interpreter, in a folder that `inputs.write_inputs` has filled, it writes what MindSpore makes of
them to written.json, of which tests/data/pipeline-json/mindspore.json is a copy, and their rows to rows.json.
"""

import json

import numpy as np

IMAGE = """
V.AdjustBrightness(1.3); V.AdjustContrast(1.5); V.AdjustGamma(1.5, 2); V.AdjustHue(0.2); V.AdjustSaturation(1.5)
V.AdjustSharpness(1.5); V.Affine(10, [0.1, 0.2], 1.5, [1, 2], V.Inter.BILINEAR, (1, 2, 3)); V.AutoAugment()
V.AutoAugment(V.AutoAugmentPolicy.SVHN, V.Inter.BICUBIC, 3); V.AutoAugment(V.AutoAugmentPolicy.CIFAR10)
V.AutoContrast(2.0, [1, 2]); V.AutoContrast(); V.CenterCrop(8); V.CenterCrop((8, 5)); V.Crop((1, 2), (8, 9))
V.ConvertColor(V.ConvertMode.COLOR_RGB2GRAY); V.ConvertColor(V.ConvertMode.COLOR_BGR2RGBA); V.CutOut(4, 2); V.Equalize()
V.Erase(1, 2, 3, 4, 5); V.Erase(1, 2, 3, 4, (5, 6, 7)); V.GaussianBlur(3); V.GaussianBlur((3, 5), (1.0, 2.0))
V.HorizontalFlip(); V.HWC2CHW(); V.Invert(); V.Normalize([123.675, 116.28, 103.53], [58.395, 57.12, 57.375])
V.NormalizePad([1.0, 2.0, 3.0], [2.0, 3.0, 4.0], "float16"); V.Pad((1, 2), 3); V.Pad(1, (1, 2, 3))
V.Pad(2, 0, V.Border.EDGE); V.Pad(2, 0, V.Border.REFLECT); V.Pad((1, 2, 3, 4), 0, V.Border.SYMMETRIC)
V.PadToSize(30); V.PadToSize((30, 31), (1, 2), 3); V.Posterize(3); V.RandAugment(3, 4, 20, V.Inter.BILINEAR, 5)
V.Perspective([[0, 0], [9, 0], [9, 9], [0, 9]], [[1, 0], [9, 0], [9, 9], [0, 9]]); V.RandomAdjustSharpness(2.0, 0.7)
V.RandomAffine(10); V.RandomAffine(10, (0.1, 0.2), (0.5, 1.5), (1, 2), V.Inter.BILINEAR, 3)
V.RandomAffine((0, 5), (-0.1, 0.2, 0.0, 0.3), shear=5); V.RandomAutoContrast(1.0, 2, 0.7); V.RandomAutoContrast()
V.RandomColor(); V.RandomColorAdjust(); V.RandomColorAdjust(0.25, 0.5, (0.3, 0.7), 0.4); V.RandomCrop(8)
V.RandomCrop(28, (1, 2), True, 3); V.RandomEqualize(); V.RandomHorizontalFlip(0.7); V.RandomInvert()
V.RandomLighting(); V.RandomPosterize((2, 4)); V.RandomResize(8); V.RandomResizedCrop(8, ratio=(0.75, 1.25))
V.RandomRotation(10); V.RandomRotation(10, V.Inter.BILINEAR, False, (1, 2), 3); V.RandomSharpness()
V.RandomSelectSubpolicy([[(V.Invert(), 0.5), (V.Equalize(), 1)], [(V.Resize(8), 0.25)]]); V.RandomSolarize((1, 99))
V.RandomVerticalFlip(); V.Rescale(0.1, 1); V.Resize(8); V.Resize(8, V.Inter.PILCUBIC); V.Resize(8, V.Inter.CUBIC)
V.Resize((8, 9), V.Inter.NEAREST); V.Resize(8, V.Inter.AREA); V.ResizedCrop(1, 2, 3, 4, 8); V.Rotate(10)
V.Rotate(10, V.Inter.BILINEAR, False, (1, 2), 3); V.SlicePatches(1, 1, V.SliceMode.DROP, 4); V.Solarize(100)
V.Solarize((50, 100)); V.ToTensor(); V.ToTensor(np.float16); V.ToType(np.float32); V.TrivialAugmentWide(20)
V.UniformAugment([V.Invert(), V.Equalize()], 1); V.VerticalFlip(); T.Compose([V.Invert(), V.Resize(8)])
T.RandomApply([V.Invert()], 0.25); T.RandomChoice([V.Invert(), V.Resize(8)]); T.RandomOrder([V.Invert(), V.Resize(8)])
[V.ToTensor(), V.RandomErasing(0.9)]; [V.ToTensor(), V.RgbToHsv(), V.HsvToRgb()]
"""
# Between ToPIL and ToTensor, MindSpore writes an op's Python attributes instead.
PILLOW = """
V.Resize(8); V.Resize((8, 9), V.Inter.ANTIALIAS); V.CenterCrop(8); V.RandomCrop(8, 2, padding_mode=V.Border.EDGE)
V.RandomResizedCrop(8); V.RandomHorizontalFlip(); V.RandomVerticalFlip(); V.Pad(2, 9); V.RandomRotation(10)
V.RandomAffine(10); V.RandomAffine(10, (0.1, 0.2), (0.5, 1.5), 5); V.RandomColorAdjust(0.25, 0.5); V.RandomColor()
V.RandomSharpness(); V.Grayscale(3); V.RandomGrayscale(0.7); V.RandomPerspective(); V.AutoContrast(); V.Invert()
V.Equalize(); V.AdjustGamma(1.5); V.AdjustHue(0.2); V.RandomLighting(); T.RandomApply([V.Grayscale(3)])
V.UniformAugment([V.Invert(), V.Grayscale(3)], 1)
V.Perspective([[0, 0], [9, 0], [9, 9], [0, 9]], [[1, 0], [9, 0], [9, 9], [0, 9]])
"""


def _each(text):
    return [case.strip() for line in text.strip().splitlines() for case in line.split(";")]


# By the kind of input, as in the contract test.
TRANSFORMS = {
    "image": _each(IMAGE) + [f"[V.ToPIL(), {case}, V.ToTensor()]" for case in _each(PILLOW)],
    "encoded": _each("""
        V.Decode(); V.RandomCropDecodeResize(8, ratio=(0.75, 1.25)); [V.Decode(True), V.ToNumpy()]
        [V.Decode(True), V.Resize(8), V.ToTensor(), V.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.4], False)]
    """),
    "boxes": _each("""
        V.BoundingBoxAugment(V.Invert(), 0.5); V.RandomCropWithBBox(16); V.RandomHorizontalFlipWithBBox()
        V.RandomVerticalFlipWithBBox(); V.RandomResizeWithBBox(8); V.ResizeWithBBox(8)
        V.RandomResizedCropWithBBox(8, (0.8, 1.0), (0.75, 1.25))
    """),
    "batch": ["V.CutMixBatch(V.ImageBatchFormat.NHWC, 2.0, 0.5)", "V.MixUpBatch(0.5)"],
    "label": ["T.OneHot(4)", "T.OneHot(4, 0.1)"],
    "numbers": [
        *_each("T.Concatenate(0, np.int32([1, 2]), np.int32([3])); T.Fill(3); T.PadEnd([8], 2); T.TypeCast(np.int8)"),
        *(f"T.Mask(T.Relational.{name}, 2)" for name in ("EQ", "NE", "LT", "LE", "GT", "GE")),
        *(f"T.Mask(T.Relational.GT, 2, dtype({name!r}))" for name in ("int8", "uint8", "int32", "uint64", "float32")),
        "X.Truncate(2)",
    ],
    "text": _each("""
        X.CaseFold(); X.WhitespaceTokenizer(); X.UnicodeCharTokenizer(); T.Fill("a")
        X.BertTokenizer(X.Vocab.from_list(["[UNK]", "the", "brown", "cafe"]), lower_case=True)
        X.BertTokenizer(X.Vocab.from_list(["[UNK]", "the", "café"]), normalization_form=X.NormalizeForm.NFD)
    """),
    "tokens": ['X.AddToken("a", False)'],
    "digits": ['X.ToNumber(dtype("int32"))'],
}

# These give the same rows in both.
ORDERED = _each("""
    folder(shuffle=False); folder(shuffle=False, extensions=[".jpg"], class_indexing={"class1": 7}, num_samples=2)
    folder(shuffle=False, num_shards=4, shard_id=3); folder(sampler=[3, 1, 1]); folder(sampler=chained())
    folder(sampler=ds.DistributedSampler(4, 1, False, offset=1)); folder(shuffle=False).split([4, 2], False)[1]
    ds.MnistDataset("mnist", "test", shuffle=False)
    ds.ManifestDataset(MANIFEST, shuffle=False)
    ds.CocoDataset(*COCO, shuffle=False)
    ds.VOCDataset("voc", "Detection", class_indexing={"cat": 4, "dog": 1}, shuffle=False)
    ds.CSVDataset("table.csv", shuffle=False); ds.CSVDataset("table.csv", "|", column_names=["all"], shuffle=False)
    ds.TextFileDataset("table.csv", shuffle=False, num_shards=2, shard_id=1); records(columns_list=["id"])
    records(schema()); records("schema.json", num_samples=2); ids().batch(4).repeat(2); ids().batch(4, True)
    ds.TFRecordDataset("gzip.tfrecord", columns_list=["id"], shuffle=False, compression_type="GZIP")
    ids().skip(1).take(2); ids() + ids().take(1); ids().zip(ids().rename("id", "other")).project("other")
    ids().take(2).map(T.Duplicate(), "id", ["a", "b"]); ids().map(lambda x: x * 2).map(lambda x: -x)
    dealt(ds.DistributedSampler(5, 1, False)); ids().map(double).map(double); ids().filter(odd)
    folder(shuffle=False).project("label").batch(3, per_batch_map=backwards, input_columns=["label"])
""")
SHUFFLED = _each("""
    folder(); folder(decode=True, num_shards=2, shard_id=1); folder(sampler=ds.RandomSampler(True, 4))
    folder(sampler=ds.SubsetRandomSampler([1, 2, 5])); folder(sampler=ds.PKSampler(2, shuffle=True))
    folder(sampler=ds.WeightedRandomSampler([1, 2, 0.5], 2, False)); folder(cache=ds.DatasetCache(7))
    ds.FakeImageDataset(5, (4, 4, 3), 3, 1); ds.TextFileDataset("table.csv"); ids().shuffle(4)
    ds.TextFileDataset("table.csv", shuffle=ds.Shuffle.FILES); dealt(ds.RandomSampler())
    ids().map(T.Unique(), "id", ["x", "y", "z"]); ds.Cifar10Dataset("cifar10"); ds.Cifar100Dataset("cifar100", "train")
""")
# MindSpore's file does not hold enough to rebuild these.
REFUSED = _each("""
    ds.NumpySlicesDataset([1]); ds.RandomDataset(3); ids().sync_wait("a"); folder().split([3, 3])[0]
    ids().split([3, 3])[0]; ids().bucket_batch_by_length(["id"], [2], [1, 2]); ids().map(T.Slice(0))
    ids().map(X.NormalizeUTF8()); ids().map(X.BasicTokenizer(True)); folder(sampler=own_sampler())
""")


def double(x):
    return x * 2


def odd(x):
    return bool(x.sum() % 2)


def backwards(xs, info):
    return (xs[::-1],)


FUNCTIONS = {
    "double": double,
    "predicate": odd,
    "per_batch_map": backwards,
    "<lambda>": double,
    "<lambda>#2": np.negative,
}


def evaluate(case, ds, dtype=np.dtype):
    """The value of an expression, where `ds` is either package."""

    def folder(**options):
        return ds.ImageFolderDataset("photos", **options)

    def records(*schema, **options):
        return ds.TFRecordDataset("plain.tfrecord", *schema, shuffle=False, **options)

    def chained():
        sampler = ds.SequentialSampler(1, 2)
        sampler.add_child(ds.SubsetSampler([5, 4, 3, 0]))
        return sampler

    def schema():
        made = ds.Schema()
        made.add_column("id", "int64", [1])
        made.add_column("box", "float32", [2, 2])
        return made

    def dealt(sampler):
        joined = folder(shuffle=False) + folder(shuffle=False).map(ds.transforms.Fill(9), "label")
        joined.use_sampler(sampler)
        return joined

    def own_sampler():
        return type("Own", (ds.Sampler,), {"__iter__": lambda self: iter([0])})()

    names = {"V": ds.vision, "T": ds.transforms, "X": ds.text, "ids": lambda: records(columns_list=["id"])}
    return eval(case, {**globals(), **locals(), **names})


COCO, MANIFEST = ("coco/images", "coco/coco.json"), "manifest/data.manifest"


def plain_rows(dataset):
    rows = dataset.create_dict_iterator(num_epochs=1, output_numpy=True)
    return [[[name, value.dtype.kind, value.tolist()] for name, value in row.items()] for row in rows]


if __name__ == "__main__":
    import mindspore
    import mindspore.dataset

    def value_of(case):
        return evaluate(case, mindspore.dataset, lambda name: getattr(mindspore, name))

    mindspore.dataset.config.set_num_parallel_workers(1)
    written = {case: mindspore.dataset.serialize(value_of(case)) for case in ORDERED + SHUFFLED + REFUSED}
    for cases in TRANSFORMS.values():
        for case in cases:
            written[case] = mindspore.dataset.serialize(value_of("folder()").map(value_of(case)))["operations"]
    with open("written.json", "w") as file:
        lines = [f"{json.dumps(case)}: {json.dumps(value, sort_keys=True)}" for case, value in written.items()]
        file.write("{\n" + ",\n".join(lines) + "\n}\n")
    with open("rows.json", "w") as file:
        json.dump({case: plain_rows(value_of(case)) for case in ORDERED}, file)
