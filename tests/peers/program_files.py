"""Writes the files that the programs read. Run it with MindSpore's interpreter, in an empty folder."""

import json
import struct
from pathlib import Path

import numpy as np
from mindspore.dataset import text
from mindspore.mindrecord import FileWriter
from PIL import Image

rng = np.random.RandomState(0)


def put(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)


def image(path, shape=(8, 6, 3), dtype=np.uint8):
    put(path, b"")
    Image.fromarray(rng.randint(0, np.iinfo(dtype).max, shape).astype(dtype)).save(path)


for number in range(9):
    image(f"images/{'abc'[number // 3]}/{number}.png")

writer = FileWriter("set.mr", 3)
fields = {"id": "int32", "label": "int64", "name": "string", "data": "bytes", "score": "float64"}
writer.add_schema({name: {"type": kind} for name, kind in fields.items()} | {"v": {"type": "int64", "shape": [-1]}})
writer.add_index(["id", "label", "name"])
rows = [{"id": i, "label": i % 3, "name": f"n{i % 4}", "data": b"ab" * (i + 1), "score": i / 2} for i in range(12)]
writer.write_raw_data([row | {"v": np.arange(row["id"] % 3 + 1)} for row in rows])
writer.commit()

put("a.txt", "This is a text file.\n\nBe happy every day.\nGood luck to everyone.\n")
put("b.txt", "Another file.\nEnd of file.\n")
put("vocab.txt", "home,1\nis,2\nbehind,3\nthe,4\nworld,5\nahead,6\n")
put("corpus.txt", "".join(f"I saw a {a} with a {b}.\n" for a in ("girl", "boy", "cat") for b in ("telescope", "hat")))
pieces = text.SentencePieceVocab.from_file(["corpus.txt"], 40, 1.0, text.SentencePieceModel.BPE, {})
text.SentencePieceVocab.save_model(pieces, ".", "pieces.model")
put("vectors.txt", "ok 0.5 1 2\n! 1 2 3\nthis 4 5 6\n")
put("a.csv", "a,b,c\n1,2.5,x\n4,5,y\n7,8,z\n")
put("voc/ImageSets/Main/train.txt", "one\n")
put("voc/ImageSets/Segmentation/train.txt", "one\n")
image("voc/JPEGImages/one.jpg")
image("voc/SegmentationClass/one.png")
box = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>4</xmax><ymax>6</ymax></bndbox>"
put("voc/Annotations/one.xml", f"<annotation><object><name>cat</name>{box}</object></annotation>")
thing = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], "iscrowd": 0, "area": 12}
kinds = [{"id": 1, "name": "cat", "supercategory": "animal"}]
put("coco.json", json.dumps({"images": [{"id": 1, "file_name": "0.png"}], "annotations": [thing], "categories": kinds}))
entry = {"usage": "train", "annotation": [{"name": "cat"}]}
put("list.manifest", "".join(json.dumps({"source": f"images/a/{i}.png", **entry}) + "\n" for i in range(3)))

for part, size in ("train", 6), ("t10k", 3):
    put(f"mnist/{part}-images-idx3-ubyte", struct.pack(">4i", 2051, size, 28, 28) + rng.bytes(size * 784))
    put(f"mnist/{part}-labels-idx1-ubyte", struct.pack(">2i", 2049, size) + bytes(range(size)))

names = ["b.png", "a.png", "c.PNG", "d.png"]
put(
    "celeba/list_attr_celeba.txt",
    "4\nBald Young Male\n" + "".join(f"{n}  1 -1 {i % 2 * 2 - 1}\n" for i, n in enumerate(names)),
)
put("celeba/list_eval_partition.txt", "".join(f"{name} {part}\n" for name, part in zip(names, "0012")))
for name in names:
    image(f"celeba/{name}")

for part, city in ("train", "ulm"), ("train", "bonn"), ("val", "kiel"), ("test", "mainz"), ("train_extra", "jena"):
    for stem in f"{city}_000001_000019", f"{city}_000000_000019":
        image(f"city/leftImg8bit/{part}/{city}/{stem}_leftImg8bit.png")
        for quality in "gtFine", "gtCoarse":
            prefix = f"city/{quality}/{part}/{city}/{stem}_{quality}"
            image(f"{prefix}_color.png", (8, 6, 4))
            image(f"{prefix}_labelIds.png", (8, 6))
            image(f"{prefix}_instanceIds.png", (8, 6), np.uint16)
            put(f"{prefix}_polygons.json", json.dumps({"imgWidth": 6, "objects": [{"label": "é", "x": 1.5}], "a": 8}))

keys = ["sentence1", "sentence2", "label", "label_des", "label_desc", "sentence", "keywords", "text", "abst"]
spans = {"span1_index": 1, "span2_index": 2, "span1_text": "他", "span2_text": "b"}
row = {key: f"{key}文" for key in keys} | {"keyword": ["k", "l"], "target": spans}
put("clue.json", "".join(json.dumps(row | {"id": i, "idx": i + 5}) + "\n" for i in range(3)))

put("words.txt", "今天 100 t\n天气 80 n\n太好了 20 l\n今 5 t\n天 30 n\n太 20 d\n好 50 a\n了 90 u\n")
emissions = "".join(",".join(f"{c}:{-1 - rng.rand() * 3:.3f}" for c in "今天气太好了") + "\n" for _ in range(4))
moves = "-3.14e+100 -0.5 -0.9 -3.14e+100\n-0.6 -3.14e+100 -3.14e+100 -0.8\n"
put("hmm.txt", "-0.3 -3.14e+100 -3.14e+100 -1.4\n" + moves * 2 + emissions)


def field(number, body):
    return bytes([number << 3 | 2, len(body)]) + body


def masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def example(i):
    features = {
        b"i": field(3, field(1, bytes([i]))),
        b"m": field(3, field(1, bytes([i, 1, 2, 3]))),
        b"f": field(2, field(1, struct.pack("<2f", i, 0.5))),
        b"b": field(1, field(1, b"abc%d" % i)),
        b"s": field(1, field(1, b"ab") + field(1, b"cd")),
    }
    body = field(1, b"".join(field(1, field(1, name) + field(2, value)) for name, value in features.items()))
    size = struct.pack("<Q", len(body))
    return size + masked_crc(size) + body + masked_crc(body)


put("a.tfrecord", b"".join(map(example, range(4))))
