"""Small data sets in the layouts that the annotated sources read."""

import json
import struct

import numpy as np
from PIL import Image
from support import encode, picture, rows

HEIGHT, WIDTH = 24, 32


def column(dataset, name):
    return [row[name].tolist() for row in rows(dataset)]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_jpeg(path, seed=0, size=(HEIGHT, WIDTH)):
    return write(path, encode(picture(*size, seed)))


def coco_content():
    """Images 30, 10 and 20 with 2, 0 and 1 objects, and the fields of every task but Panoptic."""
    images = [{"id": n, "file_name": f"{n}.jpg", "height": HEIGHT, "width": WIDTH} for n in (30, 10, 20)]
    triangle, square = [2.5, 3, 20, 4.25, 9, 18], [22, 2, 30, 2, 30, 9, 22, 9]
    runs = {"size": [HEIGHT, WIDTH], "counts": [30, 10, HEIGHT * WIDTH - 40]}
    objects = [
        {"image_id": 30, "category_id": 7, "bbox": [1, 2.5, 3, 4], "iscrowd": 0, "segmentation": [triangle, square]},
        {"image_id": 20, "category_id": 2, "bbox": [5, 6, 7, 8], "iscrowd": 0, "segmentation": [square]},
        {"image_id": 30, "category_id": 2, "bbox": [0, 0, 9, 9], "iscrowd": 1, "segmentation": runs},
    ]
    for n, item in enumerate(objects):
        item |= {"id": n + 1, "keypoints": [n, 1, 2, 0, 0, 0], "num_keypoints": 1, "caption": f"café {n}", "area": 5}
    categories = [
        {"id": 7, "name": "dog", "supercategory": "pet", "isthing": 1},
        {"id": 2, "name": "sky", "supercategory": "air", "isthing": 0},
    ]
    return {"images": images, "annotations": objects, "categories": categories}


def panoptic_content():
    content = coco_content()
    groups = {n: [item for item in content["annotations"] if item["image_id"] == n] for n in (20, 30)}
    return content | {"annotations": [{"image_id": n, "segments_info": items} for n, items in groups.items()]}


def write_coco(root, content=None):
    """Returns the folder of the images, and the annotation file."""
    for n in (10, 20, 30):
        write_jpeg(root / "images" / f"{n}.jpg", n)
    return root / "images", write(root / "coco.json", json.dumps(content or coco_content()))


def voc_object(name, box=(1, 2, 11, 22), extra=""):
    corners = "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), box))
    return f"<object><name>{name}</name>{extra}<bndbox>{corners}</bndbox></object>"


def voc_xml(*objects):
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    return f"<annotation>\n{size}\n{''.join(objects)}\n</annotation>\n"


def voc_mask():
    return np.array([0, 1, 255], np.uint8)[np.arange(HEIGHT * WIDTH).reshape(HEIGHT, WIDTH) % 3]


def write_voc(root):
    """The list train has b (dog, cat) and a (dog); val has c (ant, dog)."""
    flags = "<difficult>1</difficult><truncated>0</truncated><pose>Left</pose>"
    objects = {
        "a": [voc_object("dog", (3, 4, 8, 9), "<truncated>1</truncated>")],
        "b": [voc_object("dog", extra=flags), voc_object("cat", (5, 12.5, 6, 20))],
        "c": [voc_object("ant"), voc_object("dog")],
    }
    mask = Image.fromarray(voc_mask())
    mask.putpalette(bytes(range(255, -1, -1)) * 3)
    for seed, (name, items) in enumerate(objects.items()):
        write_jpeg(root / "JPEGImages" / f"{name}.jpg", seed)
        write(root / "Annotations" / f"{name}.xml", voc_xml(*items))
        write(root / "SegmentationClass" / f"{name}.png", encode(mask, "PNG"))
    for task in ("Main", "Segmentation"):
        write(root / "ImageSets" / task / "train.txt", "b\na\n")
        write(root / "ImageSets" / task / "val.txt", "c\n")
    return root


def write_manifest(root, prefix=""):
    entries = [("TRAIN", ["dog"]), ("train", ["cat", "dog"]), ("eval", ["dog"]), ("train", ["ant"]), ("inference", [])]
    lines = []
    for n, (usage, names) in enumerate(entries):
        write_jpeg(root / "pictures" / f"{n}.jpg", n)
        annotation = [{"type": "modelarts/image_classification", "name": name} for name in names]
        lines.append(json.dumps({"source": f"{prefix}pictures/{n}.jpg", "usage": usage, "annotation": annotation}))
    return write(root / "data.manifest", "\n".join(lines) + "\n")


def write_mnist(root):
    """Returns the images and labels of each part."""
    rng, parts = np.random.default_rng(0), {}
    for name, count in (("train", 6), ("t10k", 3)):
        images, labels = rng.integers(0, 256, (count, 28, 28, 1), np.uint8), rng.integers(0, 10, count, np.uint8)
        write(root / f"{name}-images-idx3-ubyte", struct.pack(">4i", 2051, count, 28, 28) + images.tobytes())
        write(root / f"{name}-labels-idx1-ubyte", struct.pack(">2i", 2049, count) + labels.tobytes())
        parts[name] = images, labels
    return parts


def write_cifar(path, labels, seed=0):
    """`labels` has a row of one or two labels per image. Returns the images."""
    images = np.random.default_rng(seed).integers(0, 256, (len(labels), 32, 32, 3), np.uint8)
    planes = [b"".join(image[:, :, channel].tobytes() for channel in range(3)) for image in images]
    write(path, b"".join(bytes(label) + data for label, data in zip(labels, planes)))
    return images
