"""Made-up files in the layouts of CelebA, Cityscapes and CLUE."""

import json

import numpy as np
from PIL import Image

ATTRIBUTES = "3\nBald Young\nb.png  1 -1\na.png -1 -1\nc.jpg -1  1\n"
PARTITION = "b.png 0\na.png 1\nc.jpg 0\n"
IDS = np.array([[7, 26001], [26002, 0]], np.uint16)
SPANS = {"span1_index": 1, "span1_text": "他", "span2_index": 4, "span2_text": "b"}
CLUE = [{"idx": i, "text": f"文{i}", "target": SPANS, "label": "true"} for i in range(3)]


def _image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_public(folder):
    """Every image is of one grey level: its number in the order that the source should give."""
    for number, name in enumerate(["b.png", "a.png", "c.jpg"]):
        _image(folder / "celeba" / name, np.full((2, 2, 3), number, np.uint8))
    (folder / "celeba/list_attr_celeba.txt").write_text(ATTRIBUTES)
    (folder / "celeba/list_eval_partition.txt").write_text(PARTITION)
    for number, place in enumerate(["train/bonn/bonn_1", "train/ulm/ulm_0", "test/kiel/kiel_0", "val/jena/jena_0"]):
        _image(folder / f"city/leftImg8bit/{place}_leftImg8bit.png", np.full((2, 2, 3), number, np.uint8))
        _image(folder / f"city/gtFine/{place}_gtFine_instanceIds.png", IDS)
        _image(folder / f"city/gtFine/{place}_gtFine_labelIds.png", np.full((2, 2), 20 + number, np.uint8))
        (folder / f"city/gtFine/{place}_gtFine_polygons.json").write_text(json.dumps({"n": number, "a": "é"}, indent=1))
    (folder / "clue.json").write_text("".join(json.dumps(row) + "\n" for row in CLUE))
    return folder
